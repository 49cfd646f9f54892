"""Which instances to launch and to end, and which job may use which. It has no clock, socket or disk."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from wattherd.cloud.estimates import OfferEstimator, platform
from wattherd.cloud.job_plan import JobNeeds, JobPlan, MarketRule, choose_markets
from wattherd.cloud.lifecycle import CloudOrders, Lifecycle
from wattherd.cloud.offers import Offer
from wattherd.cloud.state import LIVE, Instance
from wattherd_scheduler.api.cloud import CloudJob, Placement, RunningTask

ASK_AGAIN_SECONDS = 30.0
"""A task that has been told to move is left so long to do it."""
FIRST_SAVE_SECONDS = 60.0
"""A job's first checkpoint on spot capacity comes no later, so that its cost is known."""
MOST_WEIGHED = 100
"""So many waiting jobs have the offers weighed for them in one round."""
MOST_REFUSALS = 1000


class Allocator:
    def __init__(
        self,
        keeper: Lifecycle,
        jobs: Sequence[CloudJob],
        priced: Collection[str],
        new_token: Callable[[], str],
        now: float,
    ) -> None:
        self._keeper, self._priced, self._new_token, self._now = keeper, priced, new_token, now
        self._instances = keeper.memory.instances
        self._purses = keeper.purses(now)
        self._seated: dict[str, list[CloudJob]] = {name: [] for name in self._instances}
        """By instance, the job of each task that runs there or is meant to."""
        for job in jobs:
            for stint in job.running:
                self._seated.get(stint.node, []).append(job)

    def is_open(self, offer: Offer) -> bool:
        return not self._objection(offer)

    def has_room_for(self, job: CloudJob) -> bool:
        """A quick look, which spares a long queue the weighing of every offer."""
        may_launch = not all(purse.is_full for purse in self._purses.values())
        return may_launch or any(self._room(instance, job) for instance in self._instances.values())

    def seat(
        self, cart: OfferEstimator, offers: Sequence[Offer], tasks: int, urgent: bool
    ) -> tuple[list[Instance], str]:
        """An instance for each of as many of the tasks as can have one, and what the job's owner is to be told."""
        seats: list[Instance] = []
        for market in dict.fromkeys(offer.market for offer in offers):
            self._take_free(cart, [offer for offer in offers if offer.market == market], tasks, seats)
        for offer in offers:
            while len(seats) < tasks and self.is_open(offer) and (names := self._purses[offer.pool].free_names):
                instance = self._keeper.order(names[0], self._new_token(), offer, cart.job.owner, self._now)
                self._purses[offer.pool].instances.append(instance)
                self._seated[instance.name] = []
                self._fill(instance, cart.job, tasks, seats)
        if urgent and tasks and not seats:
            self._make_way(cart.job, {offer.pool for offer in offers if self.is_open(offer)})
        if coming := next((seat for seat in seats if seat.phase != "running"), None):
            return seats, f"{coming.name} is starting ({coming.offer})"
        if len(seats) >= tasks or not offers:
            return seats, ""
        objections = [self._objection(offer) for offer in offers]
        return seats, objections[0] if all(objections) else "the cloud is at its cap on instances"

    def close(self) -> None:
        """Note whom each instance is for, and end those that nobody has needed for a while."""
        for instance in self._instances.values():
            seated = self._seated[instance.name]
            if seated:
                instance.needed, cores = self._now, Counter[str]()
                for job in seated:
                    cores[job.id] += job.cores
                instance.jobs = dict(cores)
            pool = self._keeper.pools.get(instance.offer.pool)
            if pool and not seated and instance.phase in LIVE and self._now >= instance.needed + pool.idle_seconds:
                self._keeper.retire(instance, "no job needs it", self._now)

    def _take_free(self, cart: OfferEstimator, offers: Sequence[Offer], tasks: int, seats: list[Instance]) -> None:
        slowest = min(offer.speed for offer in offers)
        ready_first = sorted(self._instances.values(), key=lambda instance: instance.phase != "running")
        for instance in ready_first:
            offer = instance.offer
            if offer.market == offers[0].market and offer.speed >= slowest and cart.suits(offer):
                self._fill(instance, cart.job, tasks, seats)

    def _fill(self, instance: Instance, job: CloudJob, tasks: int, seats: list[Instance]) -> None:
        count = min(self._room(instance, job), tasks - len(seats))
        seats += [instance] * count
        self._seated[instance.name] += [job] * count

    def _room(self, instance: Instance, job: CloudJob) -> int:
        if instance.phase not in LIVE or instance.owner != job.owner:
            return 0
        seated = self._seated[instance.name]
        cores, memory_mb = sum(each.cores for each in seated), sum(each.memory_mb for each in seated)
        return instance.offer.kind.slots(job, cores, memory_mb, sum(each.resources.get("gpu", 0) for each in seated))

    def _make_way(self, job: CloudJob, pools: set[str]) -> None:
        """A full pool gives up an instance whose jobs have no deadline, one that can move if there is one."""
        among = [instance for instance in self._instances.values() if instance.offer.pool in pools]
        spare = [each for each in among if not any(other.deadline for other in self._seated[each.name])]
        if spare and all(instance.phase in LIVE for instance in among):
            chosen = min(spare, key=lambda each: sum(1 + 1000 * (not j.movable) for j in self._seated[each.name]))
            self._keeper.retire(chosen, f"job {job.id} needs its place to meet a deadline", self._now)

    def _objection(self, offer: Offer) -> str:
        if self._keeper.paused:
            return "nothing is launched while control is paused"
        if offer.key not in self._priced:
            return f"the price of {offer} is not known"
        bar = self._keeper.memory.bar_on(offer, self._now)
        return bar.why if bar else self._purses[offer.pool].objection(offer)


class CloudPlanner:
    def __init__(self, keeper: Lifecycle, new_token: Callable[[], str], rule: MarketRule = choose_markets) -> None:
        self.keeper, self._new_token, self._rule = keeper, new_token, rule
        self.why: dict[str, str] = {}
        """By job: what the cloud is doing about it, or why nothing."""
        self._weighed = 0
        self._wanting_since: dict[str, float] = {}
        self._home_since: dict[str, float] = {}
        self._asked: dict[tuple[str, str, str], float] = {}
        self._warned: set[str] = set()
        self._out: set[str] = set()
        """The jobs that last ran in the cloud."""

    def plan(self, jobs: Sequence[CloudJob], offers: Sequence[Offer], up: Collection[str], now: float) -> CloudOrders:
        """The orders that follow from this state, and from the keeper's events since the last plan."""
        keeper = self.keeper
        priced = {offer.key: offer for offer in offers}
        keeper.tend(priced, up, now)
        seating = Allocator(keeper, jobs, priced, self._new_token, now)
        # What is already rented stays of use while its price is not known, as just after a restart.
        rented = (each.offer for each in keeper.memory.instances.values() if each.offer.pool in keeper.pools)
        offers = list(({offer.key: offer for offer in rented} | priced).values())
        for job in jobs:
            self._note_refusals(job)
        carts = [OfferEstimator(job, offers, keeper.pools, keeper.memory) for job in jobs]
        peers = Counter[tuple[str, int]]()
        for job in jobs:
            peers[job.owner, job.cores] += max(1, job.waiting)
        self.why, self._weighed, deadlines = {}, 0, self._staggered(carts)
        for cart in sorted(carts, key=lambda cart: cart.job.deadline or math.inf):
            self._serve(cart, seating, peers[cart.job.owner, cart.job.cores], deadlines.get(cart.job.id), now)
        seating.close()
        self._forget(jobs)
        orders, keeper.orders = keeper.orders, CloudOrders()
        return orders

    def _serve(self, cart: OfferEstimator, seating: Allocator, peers: int, deadline: float | None, now: float) -> None:
        job, keeper = cart.job, self.keeper
        if not (job.running or deadline or (self._weighed < MOST_WEIGHED and seating.has_room_for(job))):
            keeper.orders.courses[job.id] = Placement()
            self._wanting_since.setdefault(job.id, now)
            self.why[job.id] = "it waits its turn for a cloud instance"
            return
        if not cart.fitting:
            keeper.orders.courses[job.id] = Placement()
            refused = job.id in keeper.memory.refusals
            self.why[job.id] = "it cannot start in the cloud" if refused else "no cloud offer that suits it is known"
            return
        self._weighed += not job.running
        case = JobPlan(cart, keeper.memory.instances, seating.is_open, peers)
        waited, expects_home = now - self._wanting_since.get(job.id, now), job.home_able and job.id not in self._out
        if deadline is None:
            need = case.without_deadline(keeper.pools, waited, expects_home)
        else:
            is_early = waited < min(pool.wait_seconds for pool in keeper.pools.values())
            need = case.with_deadline(deadline - now, self._rule, expects_home and (is_early or job.home_coming))
        if need.places or need.lagging:
            self._wanting_since.setdefault(job.id, now)
        else:
            self._wanting_since.pop(job.id, None)
        if job.running:
            (self._out.add if case.away else self._out.discard)(job.id)
        self._place(case, need, seating, now)
        self._save(case, now)

    def _place(self, case: JobPlan, need: JobNeeds, seating: Allocator, now: float) -> None:
        job, orders = case.job, self.keeper.orders
        homeward = self._homeward(case, need, now)
        spot = [offer for offer in need.offers if offer.market == "spot"]
        lagging = [stint for stint in need.lagging if stint not in homeward]
        overpaying = [stint for stint in need.overpaying if stint not in homeward]
        seats, why = seating.seat(case.shopping, need.offers, need.places + len(lagging), need.urgent)
        markets = {offer.market for offer in need.offers}
        if need.last_resort and len(seats) < need.places:
            seats += seating.seat(case.shopping, need.last_resort, need.places - len(seats), urgent=False)[0]
            markets.add("spot")
        cheaper, _ = seating.seat(case.shopping, spot, len(overpaying), urgent=False)
        ready = sum(seat.phase == "running" for seat in seats) - need.places
        moving = lagging[: max(0, ready)] + overpaying[: sum(seat.phase == "running" for seat in cheaper)]
        moving += need.released
        for stint in (*homeward, *moving):
            self._ask(orders.move, "move", stint, now)
        held = {each.name for each in case.held if each.offer.market in markets and each.phase == "running"}
        held &= {stint.node for stint in case.staying}
        left = {stint.node for stint in (*homeward, *moving)}
        rented = frozenset(held - left | {seat.name for seat in (*seats, *cheaper)})
        too_slow = bool(lagging and moving) or bool(job.home_slots and not need.home_will_do and (seats or case.away))
        orders.courses[job.id] = Placement(rented, home=bool(homeward) or not too_slow)
        self.why[job.id] = "; ".join(filter(None, (need.why, why)))

    def _homeward(self, case: JobPlan, need: JobNeeds, now: float) -> list[RunningTask]:
        """The tasks for which there has been room at home for a while, the dearest first."""
        job = case.job
        if not (need.home_will_do and job.movable and case.staying):
            self._home_since.pop(job.id, None)
            return []
        since = self._home_since.setdefault(job.id, now)
        pool = self.keeper.pools[self.keeper.memory.instances[case.staying[0].node].offer.pool]
        room = max(0, job.home_slots - case.unplaced) * (now - since >= pool.wait_seconds / 2)
        return [*case.on("on-demand"), *sorted(case.on("spot"), key=lambda stint: stint.node)][:room]

    def _save(self, case: JobPlan, now: float) -> None:
        job = case.job
        for stint in case.on("spot") if job.movable else ():
            instance = self.keeper.memory.instances[stint.node]
            interval = case.shopping.interval(instance.offer)
            due = interval if job.checkpoint_cost else min(interval, FIRST_SAVE_SECONDS)
            if instance.at_risk and f"{instance.token}/{stint.task}" not in self._warned:
                self._warned.add(f"{instance.token}/{stint.task}")
                self.keeper.orders.save.append(stint.task)
            elif stint.unsaved_seconds >= due:
                self._ask(self.keeper.orders.save, "save", stint, now, interval)

    def _ask(
        self, orders: list[str], what: str, stint: RunningTask, now: float, pause: float = ASK_AGAIN_SECONDS
    ) -> None:
        if now >= self._asked.get((what, stint.task, stint.node), -math.inf) + pause:
            self._asked[what, stint.task, stint.node] = now
            orders.append(stint.task)

    def _staggered(self, carts: Sequence[OfferEstimator]) -> dict[str, float]:
        """Deadlines, brought forward where the cap on instances makes jobs take turns."""
        cap = max(1, sum(pool.max_instances for pool in self.keeper.pools.values()))
        timed = [(cart.job.deadline, cart, min(cart.fitting, key=cart.run)) for cart in carts if _is_timed(cart)]
        must_queue = sum(cart.instances(offer) for _, cart, offer in timed) > cap
        deadlines, free_until = {}, math.inf
        for deadline, cart, offer in sorted(timed, key=lambda each: -(each[0] or 0.0)):
            deadlines[cart.job.id] = min(deadline or 0.0, free_until)
            if must_queue:
                turn = (cart.run(offer) + cart.restart(offer)) * min(1.0, cart.instances(offer) / cap)
                free_until = deadlines[cart.job.id] - turn
        return deadlines

    def _note_refusals(self, job: CloudJob) -> None:
        memory = self.keeper.memory
        refusers: list[Instance] = [each for name, each in memory.instances.items() if name in job.refused]
        for instance in refusers:
            if instance.phase in LIVE and job.id in instance.jobs:
                known = memory.refusals.setdefault(job.id, [])
                known += {platform(instance.offer)} - set(known)
        if len(memory.refusals) > MOST_REFUSALS:
            del memory.refusals[next(iter(memory.refusals))]

    def _forget(self, jobs: Sequence[CloudJob]) -> None:
        ids = {job.id for job in jobs}
        self._wanting_since = {id: since for id, since in self._wanting_since.items() if id in ids}
        self._home_since = {id: since for id, since in self._home_since.items() if id in ids}
        self._out &= ids
        stints = {(stint.task, stint.node) for job in jobs for stint in job.running}
        self._asked = {key: when for key, when in self._asked.items() if key[1:] in stints}
        tokens = {instance.token for instance in self.keeper.memory.instances.values()}
        self._warned = {key for key in self._warned if key.partition("/")[0] in tokens}


def _is_timed(cart: OfferEstimator) -> bool:
    return cart.job.deadline is not None and bool(cart.fitting)
