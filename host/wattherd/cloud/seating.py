"""One round of finding places for tasks: on instances that have room, and else on new ones, within the caps."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from wattherd.cloud.keeper import Keeper
from wattherd.cloud.memory import LIVE, Instance
from wattherd.cloud.offers import Offer
from wattherd.cloud.shopping import Shopping
from wattherd_scheduler.api.cloud import CloudJob


class Seating:
    def __init__(
        self,
        keeper: Keeper,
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

    def seat(self, cart: Shopping, offers: Sequence[Offer], tasks: int, urgent: bool) -> tuple[list[Instance], str]:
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

    def _take_free(self, cart: Shopping, offers: Sequence[Offer], tasks: int, seats: list[Instance]) -> None:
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
