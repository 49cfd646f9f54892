"""Which instances to launch and to end, and which job may use which. It has no clock, socket or disk."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from wattherd.cloud.deadline import Rule, choose
from wattherd.cloud.keeper import Keeper, Orders
from wattherd.cloud.memory import LIVE, Instance
from wattherd.cloud.needs import Case, Need
from wattherd.cloud.offers import Offer
from wattherd.cloud.seating import Seating
from wattherd.cloud.shopping import Shopping, platform
from wattherd_scheduler.api.cloud import CloudJob, Placement, RunningTask

ASK_AGAIN_SECONDS = 30.0
"""A task that has been told to move is left so long to do it."""
FIRST_SAVE_SECONDS = 60.0
"""A job's first checkpoint on spot capacity comes no later, so that its cost is known."""
MOST_WEIGHED = 100
"""So many waiting jobs have the offers weighed for them in one round."""
MOST_REFUSALS = 1000


class Planner:
    def __init__(self, keeper: Keeper, new_token: Callable[[], str], rule: Rule = choose) -> None:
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

    def plan(self, jobs: Sequence[CloudJob], offers: Sequence[Offer], up: Collection[str], now: float) -> Orders:
        """The orders that follow from this state, and from the keeper's events since the last plan."""
        keeper = self.keeper
        priced = {offer.key: offer for offer in offers}
        keeper.tend(priced, up, now)
        seating = Seating(keeper, jobs, priced, self._new_token, now)
        # What is already rented stays of use while its price is not known, as just after a restart.
        rented = (each.offer for each in keeper.memory.instances.values() if each.offer.pool in keeper.pools)
        offers = list(({offer.key: offer for offer in rented} | priced).values())
        for job in jobs:
            self._note_refusals(job)
        carts = [Shopping(job, offers, keeper.pools, keeper.memory) for job in jobs]
        peers = Counter[tuple[str, int]]()
        for job in jobs:
            peers[job.owner, job.cores] += max(1, job.waiting)
        self.why, self._weighed, deadlines = {}, 0, self._staggered(carts)
        for cart in sorted(carts, key=lambda cart: cart.job.deadline or math.inf):
            self._serve(cart, seating, peers[cart.job.owner, cart.job.cores], deadlines.get(cart.job.id), now)
        seating.close()
        self._forget(jobs)
        orders, keeper.orders = keeper.orders, Orders()
        return orders

    def _serve(self, cart: Shopping, seating: Seating, peers: int, deadline: float | None, now: float) -> None:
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
        case = Case(cart, keeper.memory.instances, seating.is_open, peers)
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

    def _place(self, case: Case, need: Need, seating: Seating, now: float) -> None:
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

    def _homeward(self, case: Case, need: Need, now: float) -> list[RunningTask]:
        """The tasks for which there has been room at home for a while, the dearest first."""
        job = case.job
        if not (need.home_will_do and job.movable and case.staying):
            self._home_since.pop(job.id, None)
            return []
        since = self._home_since.setdefault(job.id, now)
        pool = self.keeper.pools[self.keeper.memory.instances[case.staying[0].node].offer.pool]
        room = max(0, job.home_slots - case.unplaced) * (now - since >= pool.wait_seconds / 2)
        return [*case.on("on-demand"), *sorted(case.on("spot"), key=lambda stint: stint.node)][:room]

    def _save(self, case: Case, now: float) -> None:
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

    def _staggered(self, carts: Sequence[Shopping]) -> dict[str, float]:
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


def _is_timed(cart: Shopping) -> bool:
    return cart.job.deadline is not None and bool(cart.fitting)
