"""An engine's `Jobs`, with what the cloud adds: checks on new jobs, costs, and why a job waits."""

import time
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from wattherd.cloud.estimates import OfferEstimator
from wattherd.cloud.offers import Offer
from wattherd.cloud.service import CloudService
from wattherd.cloud.state import CloudState
from wattherd.common.formatting import count, duration
from wattherd.site import Site
from wattherd_scheduler.api import validation
from wattherd_scheduler.api.cloud import CloudJob
from wattherd_scheduler.api.jobs import ENDED, JobError, JobRequest, Jobs, JobView, State
from wattherd_scheduler.api.nodes import Capacity, Shape, arch_name


class CloudJobs:
    def __init__(self, jobs: Jobs, cloud: CloudService) -> None:
        self._jobs, self._cloud = jobs, cloud
        # The cloud has nothing to add to these.
        self.put_file, self.counts, self.collect = jobs.put_file, jobs.counts, jobs.collect
        self.result, self.log, self.outputs = jobs.result, jobs.log, jobs.outputs
        self.requeue, self.signal, self.listing = jobs.requeue, jobs.signal, jobs.listing
        self.mail_due, self.mail_sent, self.terminal = jobs.mail_due, jobs.mail_sent, jobs.terminal

    def submit(self, requests: Sequence[JobRequest]) -> list[str]:
        requests = validation.check_all(requests)
        for request in requests:
            if request.cloud or request.deadline:
                check_feasible(request, self._cloud.site, self._cloud.offers() if request.cloud else (), time.time())
        return self._jobs.submit(requests)

    def get(self, id: str) -> JobView:
        return self._priced(self._jobs.get(id))

    def wait(self, id: str, timeout: float) -> JobView:
        return self._priced(self._jobs.wait(id, timeout))

    def cancel(self, id: str, by: str) -> JobView:
        return self._priced(self._jobs.cancel(id, by))

    def update(self, id: str, changes: Mapping[str, Any]) -> JobView:
        return self._priced(self._jobs.update(id, changes))

    def find(
        self, owner: str | None = None, states: Sequence[State] = (), before: str | None = None, limit: int = 100
    ) -> list[JobView]:
        return [self._priced(job) for job in self._jobs.find(owner, states, before, limit)]

    def tasks(self, id: str, states: Sequence[State] = (), after: str | None = None, limit: int = 100) -> list[JobView]:
        return [self._priced(task) for task in self._jobs.tasks(id, states, after, limit)]

    def _priced(self, job: JobView) -> JobView:
        cost, why = self._cloud.cost(job.id), self._cloud.why.get(job.id)
        if why and job.state not in ENDED:
            job = job._replace(why=f"{job.why}; {why}" if job.why else why)
        return job._replace(cost_usd=cost.usd, saved_usd=cost.saved_usd) if cost.usd else job


def check_feasible(request: JobRequest, site: Site, offers: Sequence[Offer] | None, now: float) -> None:
    """Raise JobError if the job could not use the cloud that it allows, or not meet its deadline however things go.

    `offers` is None while they are not known, and the job then has the benefit of the doubt.
    """
    if request.cloud:
        _check_pools(request, site)
    if offers is None:
        return
    job, pools = _as_cloud_job(request), {pool.name: pool for pool in site.pools}
    estimator = OfferEstimator(job, offers, pools, CloudState())
    caps = {name: pool.max_usd_per_hour for name, pool in pools.items() if pool.max_instances}
    usable = [each for each in estimator.fitting if each.pool in caps and each.usd_per_hour <= (caps[each.pool] or 1e9)]
    if request.cloud and not usable:
        what = "is within the pool's caps" if estimator.fitting else "has the cores, memory, resources and architecture"
        raise JobError(f"no instance type that {what} suits the job; ask for less, or leave out --cloud")
    if request.deadline:
        _check_deadline(request, job, _rooms(request, job, site, usable), request.deadline - now)


def _check_pools(request: JobRequest, site: Site) -> None:
    if not site.pools:
        raise JobError("this site has no cloud pool; leave out --cloud, or add [[pools]] to the site file")
    if request.nodes:
        raise JobError("a job for named nodes cannot go to the cloud; leave out --nodelist or --cloud")
    if request.node_count > max(1, most := max(pool.max_instances for pool in site.pools)):
        cure = "ask for fewer, or have max_instances raised"
        raise JobError(f"--nodes={request.node_count}: a cloud pool may have at most {count(most, 'instance')}; {cure}")
    shared = [folder for pool in site.pools for folder in pool.shared_folders]
    if request.folder and not any(PurePosixPath(request.folder).is_relative_to(folder) for folder in shared):
        cure = "name its files with --send and --fetch" if request.command else "give the Executor folder=None"
        raise JobError(f"cloud instances do not have the folder {request.folder[:200]}; {cure}")


def _as_cloud_job(request: JobRequest) -> CloudJob:
    each, tasks = request.expected_seconds or request.time_limit or 0.0, request.units or len(request.items) or 1
    return CloudJob(
        "",
        request.owner,
        request.cores,
        request.memory_mb,
        request.resources,
        arch_name(request.arch),
        waiting=min(tasks, request.at_once or tasks),
        seconds=each if request.units else each * tasks,
        task_seconds=0.0 if request.units else each,
        width=request.node_count,
    )


class _Room(NamedTuple):
    """Room for a job's tasks on one group of nodes or in one pool."""

    speed: float
    slots: int
    start_seconds: float


def _rooms(request: JobRequest, job: CloudJob, site: Site, offers: Sequence[Offer]) -> list[_Room]:
    found, shape = [], Shape.of(request)._replace(nodes=frozenset())
    for group in site.groups:
        memory_mb, arch = round((group.memory_gb or 0) * 1024), arch_name(group.arch or "")
        slots = Capacity("", group.cores, memory_mb, group.all_resources, arch).slots(shape)
        nodes = sum(name in request.nodes for name in group.names) if request.nodes else len(group.names)
        found.append(_Room(group.speed, nodes * slots, 0.0))
    if job.width > 1:  # a gang may span groups
        fastest = max((room.speed for room in found if room.slots), default=0.0)
        found = [_Room(fastest, sum(room.slots for room in found) // job.width, 0.0)]
    for pool in site.pools:
        if mine := [offer for offer in offers if offer.pool == pool.name]:
            slots = max(offer.kind.slots(job) for offer in mine) * (pool.max_instances // job.width)
            found.append(_Room(max(offer.speed for offer in mine), slots, pool.boot_seconds))
    return [each for each in found if each.slots]


def _check_deadline(request: JobRequest, job: CloudJob, rooms: list[_Room], left: float) -> None:
    if not rooms:
        return  # the engine says what no node has
    longest = min(start + job.task_seconds / speed for speed, _, start in rooms)
    rate, tasks = 0.0, job.waiting
    for speed, slots, _ in sorted(rooms, reverse=True):
        rate, tasks = rate + speed * min(slots, tasks), tasks - min(slots, tasks)
    least = max(longest, min(start for _, _, start in rooms) + (job.seconds or 0.0) / rate)
    if least > left:
        where = "the fastest nodes and instances" if request.cloud else "the fastest nodes"
        cure = "give a later deadline" + ("" if request.expected_seconds else ", or its likely run time with --expect")
        needs = f"the job needs {duration(least)} on {where} at full power"
        raise JobError(f"the deadline cannot be met: it is {duration(max(left, 0))} away, and {needs}; {cure}")
