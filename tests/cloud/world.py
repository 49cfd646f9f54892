"""The real planner on a virtual clock, with a model of EC2, of the building and of jobs of one task each."""

import itertools
import math
from dataclasses import dataclass
from datetime import UTC

from wattherd.cloud.job_plan import choose_markets
from wattherd.cloud.lifecycle import Ec2Error, Lifecycle, ListedInstance
from wattherd.cloud.offers import InstanceType, Offer
from wattherd.cloud.planner import CloudPlanner
from wattherd.cloud.state import CloudState, instance_token
from wattherd.site.pools import Pool
from wattherd_scheduler.api.cloud import CloudJob, Placement, RunningTask

HOUR = 3600.0
HOME = "home"
SMALL = InstanceType(1, 4096, "x86_64")


def pool(**keys):
    given = {"name": "cloud", "regions": "eu-west-1", "types": "*", "max_usd_per_day": 1e6, "max_usd_per_month": 1e6}
    return Pool(**given | keys)


def offer(market, usd_per_hour, zone="eu-west-1a", type="c5.large", full=1.0, kind=SMALL, speed=1.0, rate=0.1):
    where, rate = (zone, rate) if market == "spot" else ("", 0.0)
    return Offer("cloud", type, zone[:-1], where, market, usd_per_hour, full, kind, speed, rate)


@dataclass
class Job:
    """`seconds` includes `prepare`, in which there is no checkpoint. With `reuse`, its end is one."""

    seconds: float
    deadline: float | None = None
    movable: bool = True
    owner: str = "ann"
    checkpoint_cost: float = 5.0
    prepare: float = 0.0
    reuse: bool = True
    width: int = 1

    node: str | None = None
    peers: tuple = ()
    done: float = 0.0
    saved: float = 0.0
    unsaved_seconds: float = 0.0
    pause: float = 0.0
    """Seconds of saving, restoring or preparing again that come before any more work."""
    measured_cost: float | None = None
    lost: float = 0.0
    ended: float | None = None
    placement: Placement = Placement()  # noqa: RUF009

    @property
    def nodes(self):
        return (self.node, *self.peers)


@dataclass
class Machine:
    id: str
    name: str
    token: str
    offer: Offer
    zone: str
    ready: float
    noticed: bool = False


class World:
    """`revoked_at(offer, now)` is when a spot instance that starts now is taken back; not after now, there is none.

    `home(now)` is the speed of the one node at home, or there is no such node; a gang takes it as all of its nodes.
    `refuse(offer, now)` may give a Failure, and `capacity(offer)` is the most instances that one launch can have.
    """

    def __init__(
        self, jobs, offers, pool, revoked_at=None, home=None, notice=120.0, rule=choose_markets, refuse=None, start=0
    ):
        self.jobs = {str(number): job for number, job in enumerate(jobs, 1)}
        self.offers, self.pool, self.home, self.notice, self.now = offers, pool, home, notice, float(start)
        self.revoked_at = revoked_at or (lambda offer, now: math.inf)
        self.refuse = refuse or (lambda offer, now: None)
        self.capacity = lambda offer: math.inf
        self.machines, self.ends, self.launches, self.tries, self.counts = {}, {}, [], [], []
        self.usd, self.revocations, self.most_machines = 0.0, 0, 0
        self.seconds = {HOME: 0.0, "spot": 0.0, "on-demand": 0.0}
        """For which jobs have run in each place."""
        self._numbers, self._rule = itertools.count(), rule
        self.start_host(CloudState())

    def start_host(self, state):
        self.lifecycle = Lifecycle(state, [self.pool], UTC)
        self.planner = CloudPlanner(self.lifecycle, lambda: f"token{next(self._numbers)}", self._rule)
        self.lifecycle.resume(self.now)

    def run(self, seconds=1000 * HOUR, step=30.0):
        """Until every job has ended and every instance is gone, or for so long."""
        end = self.now + seconds
        while self.now < end and (self.machines or any(job.ended is None for job in self.jobs.values())):
            self._revoke()
            while self._carry_out(self._plan()):
                pass
            self._advance(min(end, self.now + step, *self._coming_events()) - self.now)
        return self

    def _plan(self):
        self._start_jobs()
        for machine in self.machines.values():
            self.lifecycle.contact(machine.token, "", True, self.now)
        up = {machine.name for machine in self.machines.values() if machine.ready <= self.now and not machine.noticed}
        live = [self._describe(id, job) for id, job in self.jobs.items() if job.ended is None]
        return self.planner.plan(live, self.offers, up, self.now)

    def _carry_out(self, orders):
        for id, placement in orders.placements.items():
            self.jobs[id].placement = placement
        for id in orders.save:
            self._save(self.jobs[id])
        for id in orders.move:
            self._evict(self.jobs[id], save=True)
        for instance, _ in orders.vacate:
            self._clear(instance.name, save=True)
            self.lifecycle.vacated(instance.token, self.now)
        for _, id in orders.end:
            if machine := self.machines.pop(id, None):
                self._clear(machine.name, save=False)
            self.lifecycle.ended(id, self.now)
        for instance in orders.launch:
            self._launch(instance)
        self._start_jobs()
        return orders.launch or orders.vacate or orders.move

    def _launch(self, instance):
        offer, launch = instance.offer, instance.launch
        self.tries.append((self.now, offer))
        ends = [self.revoked_at(offer, self.now) if offer.market == "spot" else math.inf for _ in launch.names]
        is_short = min(ends) <= self.now or len(ends) > self.capacity(offer)
        if failure := self.refuse(offer, self.now) or (Ec2Error("capacity", "none") if is_short else None):
            self.lifecycle.launch_failed(launch.token, failure, self.now)
            return
        for index, name in enumerate(launch.names):
            token, zone = instance_token(launch.token, index), launch.zone or f"{offer.region}c"
            id = f"i-{token}"
            self.machines[id] = Machine(id, name, token, offer, zone, self.now + self.pool.boot_seconds)
            self.ends[id] = ends[index]
            self.lifecycle.launched(token, id)
        self.launches.append((self.now, offer))
        self.counts.append(len(launch.names))
        self.most_machines = max(self.most_machines, len(self.machines))
        self.lifecycle.listed(instance.place, self._listing(), self.now)

    def _listing(self):
        return [ListedInstance(machine.id, machine.token, zone=machine.zone) for machine in self.machines.values()]

    def _revoke(self):
        for machine in list(self.machines.values()):
            left = self.ends[machine.id] - self.now
            if left <= 0:
                self._clear(self.machines.pop(machine.id).name, save=False)
                self.revocations += 1
                row = ListedInstance(machine.id, machine.token, ended=True, revoked=True)
                rows = [row, *self._listing()]
                self.lifecycle.listed(self.lifecycle.state.instances[machine.name].place, rows, self.now)
            elif left <= self.notice + 1e-6 and not machine.noticed and machine.ready <= self.now:
                machine.noticed = True
                self.lifecycle.revocation_notice(machine.token, left, self.now)

    def _coming_events(self):
        times = [math.inf]
        for machine in self.machines.values():
            times += [machine.ready, self.ends[machine.id] - self.notice, self.ends[machine.id]]
        for job in self.jobs.values():
            if job.node and (speed := self._speed(job.node)):
                times += [self.now + job.pause + (goal - job.done) / speed for goal in (job.prepare, job.seconds)]
        return [time for time in times if time > self.now + 1e-7]

    def _advance(self, seconds):
        prices = {offer.key: offer.usd_per_hour for offer in self.offers}
        self.usd += sum(prices[machine.offer.key] for machine in self.machines.values()) * seconds / HOUR
        for job in [job for job in self.jobs.values() if job.node]:
            paused = min(job.pause, seconds)
            job.pause -= paused
            job.unsaved_seconds += seconds - paused
            job.done += (seconds - paused) * self._speed(job.node)
            self.seconds[HOME if job.node == HOME else self._machine(job.node).offer.market] += seconds
            if job.reuse and job.saved < job.prepare <= job.done + 1e-6:
                job.saved, job.unsaved_seconds = job.prepare, 0.0
            if job.done >= job.seconds - 1e-6:
                job.node, job.peers, job.ended = None, (), self.now + seconds
        self.now += seconds
        if self.home and not self.home(self.now):
            self._clear(HOME, save=True)

    def _start_jobs(self):
        for job in [job for job in self.jobs.values() if job.node is None and job.ended is None]:
            ready = [m for m in self.machines.values() if m.ready <= self.now and not m.noticed]
            running = {each.name for each in self.lifecycle.state.instances.values() if each.phase == "running"}
            gang = [m for m in ready if m.name in job.placement.rented & running and self._free(m)][: job.width]
            assert len({(machine.offer.type, machine.zone) for machine in gang}) <= 1
            place = [machine.name for machine in gang] if len(gang) == job.width else []
            if place := [HOME] if job.placement.home and self._home_slots() else place:
                job.node, job.peers, job.unsaved_seconds = place[0], tuple(place[1:]), 0.0
                again = job.prepare if job.saved and not job.reuse else 0.0
                job.pause = job.checkpoint_cost * bool(job.saved) + again

    def _save(self, job):
        if job.movable and job.done > job.prepare and job.done > job.saved:
            job.saved, job.unsaved_seconds, job.measured_cost = job.done, 0.0, job.checkpoint_cost
            job.pause += job.checkpoint_cost

    def _evict(self, job, save):
        if save:
            self._save(job)
        job.lost += job.done - job.saved
        job.node, job.peers, job.done = None, (), job.saved

    def _clear(self, node, save):
        for job in self.jobs.values():
            if node in job.nodes:
                self._evict(job, save)

    def _describe(self, id, job):
        left = job.seconds - job.done
        running = (
            (RunningTask(id, job.node, self._speed(job.node), job.unsaved_seconds, job.peers),) if job.node else ()
        )
        return CloudJob(
            id,
            job.owner,
            deadline=job.deadline,
            waiting=int(not running),
            running=running,
            seconds=left,
            task_seconds=left,
            movable=job.movable,
            checkpoint_cost=job.measured_cost,
            home_able=self.home is not None,
            home_slots=self._home_slots(),
            home_speed=self._speed(HOME) if self._home_slots() else 0.0,
            width=job.width,
        )

    def _home_slots(self):
        return int(bool(self.home and self.home(self.now)) and all(job.node != HOME for job in self.jobs.values()))

    def _free(self, machine):
        return sum(machine.name in job.nodes for job in self.jobs.values()) < machine.offer.kind.vcpus

    def _machine(self, name):
        return next(machine for machine in self.machines.values() if machine.name == name)

    def _speed(self, node):
        return self.home(self.now) if node == HOME else self._machine(node).offer.speed
