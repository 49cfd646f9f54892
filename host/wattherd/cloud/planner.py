"""The cloud's planner, which decides what to launch and end and where each job may run. It is pure."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from wattherd.cloud.estimates import OfferEstimator, platform
from wattherd.cloud.job_plan import JobNeeds, JobPlan, MarketRule, choose_markets
from wattherd.cloud.lifecycle import CloudOrders, Lifecycle
from wattherd.cloud.offers import Offer
from wattherd.cloud.state import LIVE, Instance
from wattherd_scheduler.api.cloud import CloudJob, Placement, RunningTask

ASK_AGAIN_SECONDS = 30.0
"""A task that has been told to move has this long before it is told again."""
FIRST_SAVE_SECONDS = 60.0
"""A job's first checkpoint on spot capacity comes no later than this, so that its cost is known."""
MAX_ESTIMATED_JOBS = 100
"""Offers are compared for at most this many waiting jobs in one round."""
MAX_REFUSED_JOBS = 1000


class WaitReason(NamedTuple):
    """Why a job has no instance yet."""

    text: str = ""
    capped_pool: str = ""
    """The pool whose daily or monthly cap is the cause, if one is."""


class Allocator:
    """Packs tasks onto instances for one round: onto those with room first, and then onto new ones, within the caps."""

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
        for job in jobs:
            for attempt in job.running:
                self._occupants.get(attempt.node, []).append(job)

    def is_open(self, offer: Offer) -> bool:
        """Return whether the offer may be launched, if its pool has room for another instance."""
        return not self._obstacle(offer).text

    def has_room_for(self, job: CloudJob) -> bool:
        """Return whether the job could get any instance. This spares a long queue the comparison of every offer."""
        may_launch = not all(budget.is_full for budget in self._budgets.values())
        return may_launch or any(self._room(instance, job) for instance in self._instances.values())

    def allocate(
        self, estimator: OfferEstimator, offers: Sequence[Offer], tasks: int, urgent: bool
    ) -> tuple[list[Instance], WaitReason]:
        """Return an instance for each of as many of the tasks as can have one, and why the job waits."""
        job = estimator.job
        assigned: list[Instance] = []
        for market in dict.fromkeys(offer.market for offer in offers):
            self._take_free(estimator, [offer for offer in offers if offer.market == market], tasks, assigned)
        for offer in offers:
            while len(assigned) < tasks and self.is_open(offer) and (names := self._budgets[offer.pool].free_names):
                instance = self._lifecycle.request_launch(names[0], self._new_token(), offer, job.owner, self._now)
                self._budgets[offer.pool].instances.append(instance)
                self._occupants[instance.name] = []
                self._fill(instance, job, tasks, assigned)
        if urgent and tasks and not assigned:
            self._preempt(job, {offer.pool for offer in offers if self.is_open(offer)})
        if coming := next((instance for instance in assigned if instance.phase != "running"), None):
            return assigned, WaitReason(f"{coming.name} is starting ({coming.offer})")
        if len(assigned) >= tasks or not offers:
            return assigned, WaitReason()
        if any(map(self.is_open, offers)):
            return assigned, WaitReason("the cloud is at its cap on instances")
        return assigned, self._obstacle(offers[0])

    def finish(self) -> None:
        """Record which jobs each instance is for, and retire those that no job has needed for a while."""
        for instance in self._instances.values():
            occupants = self._occupants[instance.name]
            if occupants:
                instance.needed, cores = self._now, Counter[str]()
                for job in occupants:
                    cores[job.id] += job.cores
                instance.jobs = dict(cores)
            pool = self._lifecycle.pools.get(instance.offer.pool)
            if pool and not occupants and instance.phase in LIVE and self._now >= instance.needed + pool.idle_seconds:
                self._lifecycle.retire(instance, "no job needs it", self._now)

    def _take_free(
        self, estimator: OfferEstimator, offers: Sequence[Offer], tasks: int, assigned: list[Instance]
    ) -> None:
        slowest = min(offer.speed for offer in offers)
        ready_first = sorted(self._instances.values(), key=lambda instance: instance.phase != "running")
        for instance in ready_first:
            offer = instance.offer
            if offer.market == offers[0].market and offer.speed >= slowest and estimator.suits(offer):
                self._fill(instance, estimator.job, tasks, assigned)

    def _fill(self, instance: Instance, job: CloudJob, tasks: int, assigned: list[Instance]) -> None:
        count = min(self._room(instance, job), tasks - len(assigned))
        assigned += [instance] * count
        self._occupants[instance.name] += [job] * count

    def _room(self, instance: Instance, job: CloudJob) -> int:
        if instance.phase not in LIVE or instance.owner != job.owner:
            return 0
        occupants = self._occupants[instance.name]
        cores, memory_mb = sum(each.cores for each in occupants), sum(each.memory_mb for each in occupants)
        return instance.offer.kind.slots(job, cores, memory_mb, sum(each.resources.get("gpu", 0) for each in occupants))

    def _preempt(self, job: CloudJob, pools: set[str]) -> None:
        """Retire an instance of a full pool whose jobs have no deadline, preferring jobs that can checkpoint."""
        among = [instance for instance in self._instances.values() if instance.offer.pool in pools]
        spare = [each for each in among if not any(other.deadline for other in self._occupants[each.name])]
        if spare and all(instance.phase in LIVE for instance in among):
            chosen = min(spare, key=lambda each: sum(1 if j.movable else 1001 for j in self._occupants[each.name]))
            self._lifecycle.retire(chosen, f"job {job.id} needs its place to meet a deadline", self._now)

    def _obstacle(self, offer: Offer) -> WaitReason:
        budget = self._budgets[offer.pool]
        if self._lifecycle.paused:
            return WaitReason("nothing is launched while control is paused")
        if offer.key not in self._priced:
            return WaitReason(f"the price of {offer} is not known")
        if backoff := self._lifecycle.state.backoff_for(offer, self._now):
            return WaitReason(backoff.why)
        if why := budget.over_hourly_cap(offer):
            return WaitReason(why)
        return WaitReason() if budget.can_afford(offer) else WaitReason(budget.cap_message, offer.pool)


class CloudPlanner:
    """Plans all cloud jobs, earliest deadline first, once in each round."""

    def __init__(self, lifecycle: Lifecycle, new_token: Callable[[], str], rule: MarketRule = choose_markets) -> None:
        self.lifecycle, self._new_token, self._rule = lifecycle, new_token, rule
        self.why: dict[str, str] = {}
        """For each job, what the cloud is doing about it, or why it does nothing."""
        self.capped_jobs = Counter[str]()
        """For each pool, how many jobs its daily or monthly cap holds back."""
        self._estimated = 0
        self._wanting_since: dict[str, float] = {}
        self._home_since: dict[str, float] = {}
        self._asked: dict[tuple[str, str, str], float] = {}
        self._warned: set[str] = set()
        self._in_cloud: set[str] = set()
        """The jobs that last ran in the cloud."""

    def plan(self, jobs: Sequence[CloudJob], offers: Sequence[Offer], up: Collection[str], now: float) -> CloudOrders:
        """Return the orders that follow from this state and from the lifecycle's events since the last plan."""
        lifecycle = self.lifecycle
        priced = {offer.key: offer for offer in offers}
        lifecycle.tick(priced, up, now)
        allocator = Allocator(lifecycle, jobs, priced, self._new_token, now)
        # What is already rented stays of use while its price is not known, as just after a restart.
        rented = (each.offer for each in lifecycle.state.instances.values() if each.offer.pool in lifecycle.pools)
        offers = list(({offer.key: offer for offer in rented} | priced).values())
        for job in jobs:
            self._note_refusals(job)
        estimators = [OfferEstimator(job, offers, lifecycle.pools, lifecycle.state) for job in jobs]
        peers = Counter[tuple[str, int]]()
        for job in jobs:
            peers[job.owner, job.cores] += max(1, job.waiting)
        self.why, self.capped_jobs, self._estimated = {}, Counter(), 0
        deadlines = self._stagger_deadlines(estimators)
        for estimator in sorted(estimators, key=lambda estimator: estimator.job.deadline or math.inf):
            job = estimator.job
            self._plan_job(estimator, allocator, peers[job.owner, job.cores], deadlines.get(job.id), now)
        allocator.finish()
        self._prune(jobs)
        orders, lifecycle.orders = lifecycle.orders, CloudOrders()
        return orders

    def _plan_job(
        self, estimator: OfferEstimator, allocator: Allocator, peers: int, deadline: float | None, now: float
    ) -> None:
        job, lifecycle = estimator.job, self.lifecycle
        if not (job.running or deadline or (self._estimated < MAX_ESTIMATED_JOBS and allocator.has_room_for(job))):
            lifecycle.orders.placements[job.id] = Placement()
            self._wanting_since.setdefault(job.id, now)
            self.why[job.id] = "it waits its turn for a cloud instance"
            return
        if not estimator.fitting:
            lifecycle.orders.placements[job.id] = Placement()
            refused = job.id in lifecycle.state.refusals
            self.why[job.id] = "it cannot start in the cloud" if refused else "no cloud offer that suits it is known"
            return
        if not job.running:
            self._estimated += 1
        plan = JobPlan(estimator, lifecycle.state.instances, allocator.is_open, peers)
        waited = now - self._wanting_since.get(job.id, now)
        expects_home = job.home_able and job.id not in self._in_cloud
        if deadline is None:
            needs = plan.without_deadline(lifecycle.pools, waited, expects_home)
        else:
            is_early = waited < min(pool.wait_seconds for pool in lifecycle.pools.values())
            needs = plan.with_deadline(deadline - now, self._rule, expects_home and (is_early or job.home_coming))
        if needs.places or needs.lagging:
            self._wanting_since.setdefault(job.id, now)
        else:
            self._wanting_since.pop(job.id, None)
        if plan.away:
            self._in_cloud.add(job.id)
        elif job.running:
            self._in_cloud.discard(job.id)
        self._place(plan, needs, allocator, now)
        self._request_checkpoints(plan, now)

    def _place(self, plan: JobPlan, needs: JobNeeds, allocator: Allocator, now: float) -> None:
        """Allocate instances to the job, move the tasks for which one is ready, and set where its tasks may start."""
        job, orders, allocate = plan.job, self.lifecycle.orders, partial(allocator.allocate, plan.estimator)
        returning = self._returning(plan, needs, now)
        spot = [offer for offer in needs.offers if offer.market == "spot"]
        lagging = [attempt for attempt in needs.lagging if attempt not in returning]
        overpaying = [attempt for attempt in needs.overpaying if attempt not in returning]
        assigned, reason = allocate(needs.offers, needs.places + len(lagging), needs.urgent)
        markets = {offer.market for offer in needs.offers}
        if needs.last_resort and len(assigned) < needs.places:
            assigned += allocate(needs.last_resort, needs.places - len(assigned), urgent=False)[0]
            markets.add("spot")
        cheaper, _ = allocate(spot, len(overpaying), urgent=False)
        ready = sum(instance.phase == "running" for instance in assigned) - needs.places
        moving = lagging[: max(0, ready)] + overpaying[: sum(instance.phase == "running" for instance in cheaper)]
        moving += needs.released
        for attempt in (*returning, *moving):
            self._ask(orders.move, "move", attempt, now)
        held = {each.name for each in plan.held if each.offer.market in markets and each.phase == "running"}
        held &= {attempt.node for attempt in plan.staying}
        left = {attempt.node for attempt in (*returning, *moving)}
        rented = frozenset(held - left | {instance.name for instance in (*assigned, *cheaper)})
        shuns_home = job.home_slots and not needs.home_will_do and (assigned or plan.away)
        too_slow = (lagging and moving) or shuns_home
        orders.placements[job.id] = Placement(rented, home=bool(returning) or not too_slow)
        self.why[job.id] = "; ".join(filter(None, (needs.why, reason.text)))
        if reason.capped_pool:
            self.capped_jobs[reason.capped_pool] += 1

    def _returning(self, plan: JobPlan, needs: JobNeeds, now: float) -> list[RunningTask]:
        """Return the tasks for which there has been room at home for a while, the dearest first."""
        job = plan.job
        if not (needs.home_will_do and job.movable and plan.staying):
            self._home_since.pop(job.id, None)
            return []
        since = self._home_since.setdefault(job.id, now)
        pool = self.lifecycle.pools[self.lifecycle.state.instances[plan.staying[0].node].offer.pool]
        room = max(0, job.home_slots - plan.unplaced) if now - since >= pool.wait_seconds / 2 else 0
        return [*plan.on("on-demand"), *sorted(plan.on("spot"), key=lambda attempt: attempt.node)][:room]

    def _request_checkpoints(self, plan: JobPlan, now: float) -> None:
        job = plan.job
        for attempt in plan.on("spot") if job.movable else ():
            instance = self.lifecycle.state.instances[attempt.node]
            interval = plan.estimator.interval(instance.offer)
            due = interval if job.checkpoint_cost else min(interval, FIRST_SAVE_SECONDS)
            if instance.at_risk and f"{instance.token}/{attempt.task}" not in self._warned:
                self._warned.add(f"{instance.token}/{attempt.task}")
                self.lifecycle.orders.save.append(attempt.task)
            elif attempt.unsaved_seconds >= due:
                self._ask(self.lifecycle.orders.save, "save", attempt, now, interval)

    def _ask(
        self, orders: list[str], what: str, attempt: RunningTask, now: float, pause: float = ASK_AGAIN_SECONDS
    ) -> None:
        if now >= self._asked.get((what, attempt.task, attempt.node), -math.inf) + pause:
            self._asked[what, attempt.task, attempt.node] = now
            orders.append(attempt.task)

    def _stagger_deadlines(self, estimators: Sequence[OfferEstimator]) -> dict[str, float]:
        """Return each job's deadline, brought forward where the cap on instances makes jobs take turns."""
        cap = max(1, sum(pool.max_instances for pool in self.lifecycle.pools.values()))
        timed = [
            (each.job.deadline, each, min(each.fitting, key=each.run))
            for each in estimators
            if each.job.deadline is not None and each.fitting
        ]
        must_queue = sum(estimator.instances(offer) for _, estimator, offer in timed) > cap
        deadlines, free_until = {}, math.inf
        for deadline, estimator, offer in sorted(timed, key=lambda each: -each[0]):
            deadlines[estimator.job.id] = min(deadline, free_until)
            if must_queue:
                turn = (estimator.run(offer) + estimator.restart(offer)) * min(1.0, estimator.instances(offer) / cap)
                free_until = deadlines[estimator.job.id] - turn
        return deadlines

    def _note_refusals(self, job: CloudJob) -> None:
        state = self.lifecycle.state
        for name, instance in state.instances.items():
            if name in job.refused and instance.phase in LIVE and job.id in instance.jobs:
                known = state.refusals.setdefault(job.id, [])
                known += {platform(instance.offer)} - set(known)
        if len(state.refusals) > MAX_REFUSED_JOBS:
            del state.refusals[next(iter(state.refusals))]

    def _prune(self, jobs: Sequence[CloudJob]) -> None:
        ids = {job.id for job in jobs}
        self._wanting_since = {id: since for id, since in self._wanting_since.items() if id in ids}
        self._home_since = {id: since for id, since in self._home_since.items() if id in ids}
        self._in_cloud &= ids
        attempts = {(attempt.task, attempt.node) for job in jobs for attempt in job.running}
        self._asked = {key: when for key, when in self._asked.items() if key[1:] in attempts}
        tokens = {instance.token for instance in self.lifecycle.state.instances.values()}
        self._warned = {key for key in self._warned if key.partition("/")[0] in tokens}
