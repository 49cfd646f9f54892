"""Packs tasks onto the instances that there are, and orders more within the caps. It is pure."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from wattherd.cloud.estimates import OfferEstimator
from wattherd.cloud.gangs import GangLaunch, Place, group_by_location, possible_launches, whole_gang
from wattherd.cloud.lifecycle import Lifecycle
from wattherd.cloud.offers import Offer
from wattherd.cloud.state import LIVE, Instance
from wattherd_scheduler.api.cloud import CloudJob, RunningTask
from wattherd_scheduler.util.hostlist import compress

FREE_IF_REVOKED_SECONDS = 3600.0
"""EC2 charges nothing for an instance that it takes back within this time."""


class WaitReason(NamedTuple):
    """Why a job has no instance yet."""

    text: str = ""
    capped_pool: str = ""
    """The pool whose daily or monthly cap is the cause, if one is."""


AT_INSTANCE_CAP = WaitReason("the cloud is at its cap on instances")


class Allocator:
    """Gives tasks their places for one round. Jobs are served in the order in which they ask."""

    def __init__(
        self,
        lifecycle: Lifecycle,
        jobs: Sequence[CloudJob],
        priced: Collection[str],
        new_token: Callable[[], str],
        now: float,
    ) -> None:
        self._lifecycle, self._priced, self._new_token, self._now = lifecycle, priced, new_token, now
        self._instances = lifecycle.state.instances
        self._budgets = lifecycle.budgets(now)
        self._occupants: dict[str, list[CloudJob]] = {name: [] for name in self._instances}
        """For each instance, the job of every task that runs there or is meant to."""
        self._reserved: dict[str, str] = {}
        """For each pool in which a gang waits for room, its job. Later jobs get nothing new there."""
        for job in jobs:
            for attempt in job.running:
                live = {name for name in attempt.nodes if name in self._instances and self._is_live(name)}
                survivors = live if len(live) < len(attempt.nodes) else set()  # free for the task's next attempt
                for name in set(attempt.nodes) - survivors:
                    self._occupants.get(name, []).append(job)

    def is_open(self, offer: Offer, count: int = 1) -> bool:
        """Return whether so many of the offer may be launched, if its pool has room for them."""
        return not self._obstacle(offer, count).text

    def has_room_for(self, job: CloudJob) -> bool:
        """Return whether the job could get any instance, or reserve some. This spares a long queue the comparisons."""
        may_launch = job.width > 1 or not all(budget.is_full for budget in self._budgets.values())
        return may_launch or any(self._room(instance, job) for instance in self._instances.values())

    def allocate(
        self,
        estimator: OfferEstimator,
        offers: Sequence[Offer],
        unplaced: int,
        moving: Sequence[RunningTask] = (),
        urgent: bool = False,
    ) -> tuple[list[Place], WaitReason]:
        """Return a place for as many of the unplaced and the moving tasks as can have one, and why the job waits."""
        if not offers or not (unplaced or moving):
            return [], WaitReason()
        if estimator.job.width == 1:
            places, reason = self._place_on_single_instances(estimator, offers, unplaced + len(moving), urgent)
        else:
            places, reason = self._place_gangs(estimator, offers, unplaced, moving, urgent)
        if coming := [each for place in places for each in place if each.phase != "running"]:
            names = {instance.name for instance in coming if instance.launch == coming[0].launch}
            subject = f"{compress(names)} are" if len(names) > 1 else f"{coming[0].name} is"
            return places, WaitReason(f"{subject} starting ({coming[0].offer})")
        return places, reason

    def finish(self) -> None:
        """Record which jobs each instance is for, and retire those that no job has needed for a while."""
        for instance in self._instances.values():
            occupants, pool = self._occupants[instance.name], self._lifecycle.pools.get(instance.offer.pool)
            if occupants:
                instance.needed, cores = self._now, Counter[str]()
                for job in occupants:
                    cores[job.id] += job.cores
                instance.jobs = dict(cores)
            elif pool and instance.phase in LIVE:
                if pool.name in self._reserved:
                    self._lifecycle.retire(instance, f"job {self._reserved[pool.name]} needs its place", self._now)
                elif self._now >= instance.needed + pool.idle_seconds:
                    self._lifecycle.retire(instance, "no job needs it", self._now)

    def _place_on_single_instances(
        self, estimator: OfferEstimator, offers: Sequence[Offer], tasks: int, urgent: bool
    ) -> tuple[list[Place], WaitReason]:
        job = estimator.job
        places: list[Place] = []

        def fill(instance: Instance) -> None:
            for _ in range(min(self._room(instance, job), tasks - len(places))):
                places.append(self._occupy((instance,), job))

        for market in dict.fromkeys(offer.market for offer in offers):
            usable = self._usable(estimator, [offer for offer in offers if offer.market == market])
            for instance in sorted(usable, key=lambda instance: instance.phase != "running"):
                fill(instance)
        for offer in (offer for offer in offers if offer.pool not in self._reserved):
            while len(places) < tasks and self.is_open(offer) and self._budgets[offer.pool].free_names:
                fill(*self._launch(offer, 1, offer.zone, job))
        if len(places) == tasks:
            return places, WaitReason()
        pools = {offer.pool for offer in offers if self.is_open(offer)}
        if urgent and not places:
            self._preempt(job, pools, 1)
        return places, AT_INSTANCE_CAP if pools else self._obstacle(offers[0], 1)

    def _place_gangs(
        self,
        estimator: OfferEstimator,
        offers: Sequence[Offer],
        unplaced: int,
        moving: Sequence[RunningTask],
        urgent: bool,
    ) -> tuple[list[Place], WaitReason]:
        places: list[Place] = []
        for number in range(unplaced + len(moving)):
            present = moving[number - unplaced].nodes if number >= unplaced else ()
            place, reason = self._place_gang(estimator, offers, self._instances.keys() & present, urgent)
            if not place:
                return places, reason
            places.append(place)
        return places, WaitReason()

    def _place_gang(
        self, estimator: OfferEstimator, offers: Sequence[Offer], present: Collection[str], urgent: bool
    ) -> tuple[Place, WaitReason]:
        """Return all of one task's instances or none. It runs on those named in `present`, and may keep them."""
        job = estimator.job
        free = (each for each in self._usable(estimator, offers) if each.name in present or self._room(each, job))
        groups = group_by_location(free)
        if gang := whole_gang(groups, job.width):
            return self._occupy(gang, job, present), WaitReason()
        if job.id in self._reserved.values():
            return (), AT_INSTANCE_CAP
        launches = list(possible_launches(groups, offers, job.width))
        obstacles = [self._gang_obstacle(launch, job) for launch in launches]
        allowed = [launch for launch, obstacle in zip(launches, obstacles, strict=True) if not obstacle.text]
        if not allowed:
            return (), obstacles[0]
        best = min(
            allowed,
            key=lambda each: (not self._has_room_soon(each, job), each.offer.market != "spot", -each.survivors(job.id)),
        )
        if len(self._budgets[best.offer.pool].free_names) < best.missing:
            self._wait_for_room(best, job, present, urgent)
            return (), AT_INSTANCE_CAP
        gang = (*best.kept, *self._launch(best.offer, best.missing, best.zone, job))
        return self._occupy(gang, job, present), WaitReason()

    def _gang_obstacle(self, launch: GangLaunch, job: CloudJob) -> WaitReason:
        obstacle = self._obstacle(launch.offer, launch.missing, launch.zone, bool(launch.survivors(job.id)))
        return AT_INSTANCE_CAP if launch.offer.pool in self._reserved and not obstacle.text else obstacle

    def _has_room_soon(self, launch: GangLaunch, job: CloudJob) -> bool:
        """Return whether the pool has room for the launch, once what is leaving or stands idle has gone."""
        budget, kept = self._budgets[launch.offer.pool], {instance.name for instance in launch.kept}
        live = (each for each in budget.instances if each.phase in LIVE)
        staying = sum(each.name in kept or job.id in each.jobs or bool(self._occupants[each.name]) for each in live)
        return staying + launch.missing <= budget.pool.max_instances

    def _wait_for_room(self, launch: GangLaunch, job: CloudJob, present: Collection[str], urgent: bool) -> None:
        """Keep the room that comes free in a full pool for this launch, so that small jobs cannot starve a gang."""
        budget = self._budgets[launch.offer.pool]
        if present and (not urgent or len(present) + launch.missing > budget.pool.max_instances):
            return
        for instance in budget.instances:
            if urgent or self._now > instance.ordered + FREE_IF_REVOKED_SECONDS:
                self._lifecycle.end_before_revocation(instance, self._now)
        if urgent:
            self._preempt(job, {budget.pool.name}, launch.missing - len(budget.free_names), launch.kept)
        is_served = any(each.id == job.id for instance in budget.instances for each in self._occupants[instance.name])
        if self._has_room_soon(launch, job):
            self._occupy(launch.kept, job, present)
        elif is_served:
            return
        self._reserved[budget.pool.name] = job.id

    def _usable(self, estimator: OfferEstimator, offers: Sequence[Offer]) -> list[Instance]:
        """Return the instances that would serve the job as well as one of the offers, whether or not they are full."""
        markets, slowest = {offer.market for offer in offers}, min(offer.speed for offer in offers)
        return [
            each
            for each in self._instances.values()
            if each.offer.market in markets and each.offer.speed >= slowest and estimator.suits(each.offer)
        ]

    def _launch(self, offer: Offer, count: int, zone: str, job: CloudJob) -> Place:
        budget = self._budgets[offer.pool]
        names = budget.free_names[:count]
        instances = self._lifecycle.request_launch(names, self._new_token(), offer, job.owner, self._now, zone)
        budget.instances += instances
        self._occupants |= {name: [] for name in names}
        return tuple(instances)

    def _occupy(self, place: Place, job: CloudJob, present: Collection[str] = ()) -> Place:
        for instance in place:
            if instance.name not in present:
                self._occupants[instance.name].append(job)
        return place

    def _is_live(self, name: str) -> bool:
        return self._instances[name].phase in LIVE

    def _room(self, instance: Instance, job: CloudJob) -> int:
        is_reserved = self._reserved.get(instance.offer.pool, job.id) != job.id and job.id not in instance.jobs
        if instance.phase not in LIVE or instance.owner != job.owner or is_reserved:
            return 0
        occupants = self._occupants[instance.name]
        cores, memory_mb = sum(each.cores for each in occupants), sum(each.memory_mb for each in occupants)
        return instance.offer.kind.slots(job, cores, memory_mb, sum(each.resources.get("gpu", 0) for each in occupants))

    def _preempt(self, job: CloudJob, pools: set[str], count: int, kept: Place = ()) -> None:
        """Have `count` instances leave these full pools, of those whose jobs have no deadline, if there are enough.

        Jobs that can checkpoint go first.
        """
        among = [instance for instance in self._instances.values() if instance.offer.pool in pools]
        live = [instance for instance in among if instance.phase in LIVE]
        spare = [each for each in live if each not in kept and not any(j.deadline for j in self._occupants[each.name])]
        spare.sort(key=lambda each: sum(1 if other.movable else 1001 for other in self._occupants[each.name]))
        if 0 < (missing := count - (len(among) - len(live))) <= len(spare):
            for instance in spare[:missing]:
                self._lifecycle.retire(instance, f"job {job.id} needs its place to meet a deadline", self._now)

    def _obstacle(self, offer: Offer, count: int, zone: str = "", is_replacement: bool = False) -> WaitReason:
        budget, in_zone = self._budgets[offer.pool], offer._replace(zone=zone) if zone else offer
        if self._lifecycle.paused:
            return WaitReason("nothing is launched while control is paused")
        if offer.key not in self._priced:
            return WaitReason(f"the price of {offer} is not known")
        if backoff := self._lifecycle.state.backoff_for(in_zone, self._now, count, is_replacement):
            return WaitReason(backoff.why)
        if why := budget.over_hourly_cap(offer):
            return WaitReason(why)
        return WaitReason() if budget.can_afford(offer, count) else WaitReason(budget.cap_message, offer.pool)
