"""The cloud's planner, which decides what to launch and end and where each job may run. It is pure."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial

from wattherd.cloud.allocator import Allocator
from wattherd.cloud.estimates import OfferEstimator, platform
from wattherd.cloud.gangs import Place, group_by_location, is_ready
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
            self.why[job.id] = self._why_nothing_suits(job)
            return
        if not job.running:
            self._estimated += 1
        plan = JobPlan(estimator, lifecycle.state.instances, partial(allocator.is_open, count=job.width), peers)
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

    def _why_nothing_suits(self, job: CloudJob) -> str:
        if job.id in self.lifecycle.state.refusals:
            return "it cannot start in the cloud"
        if job.width > max([1, *(pool.max_instances for pool in self.lifecycle.pools.values())]):
            return f"it needs {job.width} instances, more than any pool's max_instances"
        return "no cloud offer that suits it is known"

    def _place(self, plan: JobPlan, needs: JobNeeds, allocator: Allocator, now: float) -> None:
        """Allocate instances to the job, move the tasks for which one is ready, and set where its tasks may start."""
        job, orders, allocate = plan.job, self.lifecycle.orders, partial(allocator.allocate, plan.estimator)
        returning = self._returning(plan, needs, now)
        spot = [offer for offer in needs.offers if offer.market == "spot"]
        lagging = [attempt for attempt in needs.lagging if attempt not in returning]
        overpaying = [attempt for attempt in needs.overpaying if attempt not in returning]
        assigned, reason = allocate(needs.offers, needs.places, lagging, needs.urgent)
        markets = {offer.market for offer in needs.offers}
        if needs.last_resort and len(assigned) < needs.places:
            assigned += allocate(needs.last_resort, needs.places - len(assigned))[0]
            markets.add("spot")
        cheaper, _ = allocate(spot, 0, overpaying)
        ready = sum(map(is_ready, assigned)) - needs.places
        moving = lagging[: max(0, ready)] + overpaying[: sum(map(is_ready, cheaper))]
        moving += needs.released
        for attempt in (*returning, *moving):
            self._ask(orders.move, "move", attempt, now)
        left = {attempt.node for attempt in (*returning, *moving)}
        held = [plan.place_of(attempt) for attempt in plan.staying if attempt.node not in left]
        held = [place for place in held if all(each.offer.market in markets for each in place)]
        rented = _nodes_to_start_on([*assigned, *cheaper, *held], job.width)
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
        dearest_first = [*plan.on("on-demand"), *sorted(plan.on("spot"), key=lambda attempt: attempt.node)]
        return list(dict.fromkeys(dearest_first))[:room]

    def _request_checkpoints(self, plan: JobPlan, now: float) -> None:
        job = plan.job
        for attempt in plan.on("spot") if job.movable else ():
            on_spot = [instance for instance in plan.place_of(attempt) if instance.offer.market == "spot"]
            interval = plan.estimator.interval(on_spot[0].offer)
            due = interval if job.checkpoint_cost else min(interval, FIRST_SAVE_SECONDS)
            if warnings := {f"{each.token}/{attempt.task}" for each in on_spot if each.at_risk} - self._warned:
                self._warned |= warnings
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


def _nodes_to_start_on(places: Sequence[Place], width: int) -> frozenset[str]:
    """Return the names for a job's placement. An engine takes any of them, so a gang gets whole ones of one zone."""
    instances: Sequence[Instance] = [each for place in places if width == 1 or is_ready(place) for each in place]
    if width > 1 and instances:
        instances = group_by_location(instances)[0]
    return frozenset(instance.name for instance in instances)
