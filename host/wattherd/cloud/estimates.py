"""What a whole job costs on an offer, when revocations come as a Poisson process."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from wattherd.cloud.offers import Offer
from wattherd.cloud.state import CloudState
from wattherd.site.pools import CloudMarket, Pool
from wattherd_scheduler.api.cloud import CloudJob

LEAST_BILLED_SECONDS = 60.0
_HOPELESS = 50.0
"""More revocations than this in one stretch of work, and the stretch is taken never to end."""


class JobTimes(NamedTuple):
    seconds: float
    """Run time at speed 1."""
    checkpoint_cost: float | None
    """Seconds for one checkpoint. None for work that starts again from its beginning."""
    start_seconds: float
    """From a launch until the work goes on."""
    prepare_seconds: float = 0.0
    """Run time of a step that comes first, and is kept once it has finished."""


class CostEstimate(NamedTuple):
    """Expected seconds on one offer."""

    offer: Offer
    run_seconds: float
    checkpoint_seconds: float
    lost_seconds: float
    """Starts, and work that is done twice."""
    interval_seconds: float | None

    @property
    def seconds(self) -> float:
        return self.run_seconds + self.checkpoint_seconds + self.lost_seconds

    @property
    def usd(self) -> float:
        return max(self.seconds, LEAST_BILLED_SECONDS) / 3600 * self.offer.usd_per_hour


def checkpoint_interval(cost: float, revocations_per_hour: float) -> float:
    """Young's rule, which balances the checkpoints against the work that a loss undoes. At most half goes to them."""
    return max(cost, math.sqrt(2 * cost * 3600 / revocations_per_hour))


def estimate(work: JobTimes, offer: Offer) -> CostEstimate:
    """Every revocation is taken to come with no notice."""
    run, prepare = work.seconds / offer.speed, work.prepare_seconds / offer.speed
    rate = offer.revocations_per_hour / 3600
    if not rate:
        return CostEstimate(offer, run + prepare, 0.0, work.start_seconds, None)

    def expected(stretch: float) -> float:
        """The time to get through a stretch that must be begun again after each revocation and restart."""
        if rate * (stretch + work.start_seconds) > _HOPELESS:
            return math.inf
        return math.exp(rate * work.start_seconds) * math.expm1(rate * stretch) / rate

    cost = work.checkpoint_cost
    interval = None if cost is None else checkpoint_interval(max(cost, 0.01), offer.revocations_per_hour)
    saves = max(0.0, run / interval - 1) if interval else 0.0
    saving = saves * (cost or 0.0)
    total = work.start_seconds + expected(prepare) + (saves + 1) * expected((run + saving) / (saves + 1))
    return CostEstimate(offer, run + prepare, saving, total - run - prepare - saving, interval)


def ranking(work: JobTimes, offers: Iterable[Offer]) -> list[CostEstimate]:
    """Cheapest first, with only the best zone of each type, region and market."""
    best: dict[tuple[str, str, str], CostEstimate] = {}
    for one in sorted((estimate(work, offer) for offer in offers), key=lambda one: (one.usd, one.offer.key)):
        if math.isfinite(one.usd):
            best.setdefault((one.offer.type, one.offer.region, one.offer.market), one)
    return list(best.values())


GUESSED_SECONDS = 3600.0
"""The run time of a task of which nothing is known."""
GUESSED_CHECKPOINT_SECONDS = 5.0
LEAST_CHECKPOINT_SECONDS = 0.1


def platform(offer: Offer) -> str:
    """Instances of one platform have the same programs."""
    return f"{offer.pool}/{offer.kind.arch}"


class OfferEstimator:
    def __init__(self, job: CloudJob, offers: Sequence[Offer], pools: Mapping[str, Pool], memory: CloudState) -> None:
        self.job, self._offers, self._pools, self._memory = job, offers, pools, memory
        self.tasks = max(1, job.waiting + len(job.running))
        self.checkpoint_cost = max(job.checkpoint_cost or GUESSED_CHECKPOINT_SECONDS, LEAST_CHECKPOINT_SECONDS)
        self.seconds = GUESSED_SECONDS * self.tasks if job.seconds is None else job.seconds
        self.task_seconds = GUESSED_SECONDS if job.seconds is None else job.task_seconds

    @cached_property
    def fitting(self) -> list[Offer]:
        return [offer for offer in self._offers if self.suits(offer)]

    def suits(self, offer: Offer) -> bool:
        return bool(offer.kind.slots(self.job)) and platform(offer) not in self._memory.refusals.get(self.job.id, ())

    def restart(self, offer: Offer) -> float:
        """From a launch until the job goes on."""
        boot = self._memory.boot_seconds.get(offer.pool, self._pools[offer.pool].boot_seconds)
        return boot + self.checkpoint_cost * self.job.movable

    def instances(self, offer: Offer) -> int:
        """How many of these it could keep busy."""
        return max(1, min(math.ceil(self.tasks / offer.kind.slots(self.job)), self._pools[offer.pool].max_instances))

    def run(self, offer: Offer) -> float:
        """How long the rest would take on as many of these as it could use."""
        width = min(self.tasks, self.instances(offer) * offer.kind.slots(self.job))
        if not self.task_seconds:
            return self.seconds / width / offer.speed
        rounds = math.ceil(self.tasks / width)
        return max(self.task_seconds, min(rounds * self.task_seconds, self._dealt(width))) / offer.speed

    def rate(self, offer: Offer) -> float:
        """Revocations an hour."""
        return self._memory.revocations_per_hour(offer) if offer.market == "spot" else 0.0

    def interval(self, offer: Offer) -> float:
        """Run time between checkpoints on spot capacity."""
        return checkpoint_interval(self.checkpoint_cost, self.rate(offer))

    def exposure(self, offer: Offer) -> float:
        """The most that one revocation can undo."""
        whole = (self.task_seconds or self.seconds / self.tasks) / offer.speed
        return min(whole, self.interval(offer)) if self.job.movable else whole

    def usd(self, offer: Offer, tasks: int) -> float:
        """What one task costs there, if so many like it want a place."""
        cost = self.checkpoint_cost if self.job.movable else None
        work = JobTimes(self.seconds / self.tasks, cost, self.restart(offer))
        sharing = min(offer.kind.slots(self.job), max(1, tasks))
        return estimate(work, offer._replace(revocations_per_hour=self.rate(offer))).usd / sharing

    def ranked(self, market: CloudMarket, tasks: int) -> list[Offer]:
        """Cheapest first. Among equals the larger, which takes less of the cap on instances."""
        offers = [offer for offer in self.fitting if offer.market == market]
        return sorted(offers, key=lambda offer: (float(f"{self.usd(offer, tasks):.3g}"), -offer.kind.slots(self.job)))

    def _dealt(self, width: int) -> float:
        """Graham's bound for tasks that are dealt out as places come free."""
        return self.seconds / width + self.task_seconds * (1 - 1 / width)
