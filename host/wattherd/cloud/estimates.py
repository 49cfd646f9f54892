"""What a job costs on an offer and how long it takes there, when revocations come as a Poisson process."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from wattherd.cloud.offers import Offer
from wattherd.cloud.state import CloudState
from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.site.pools import CloudMarket, Pool
from wattherd_scheduler.api.cloud import CloudJob

MIN_BILLED_SECONDS = 60.0
GUESSED_SECONDS = 3600.0
"""The run time that is assumed for a task of which nothing is known."""
GUESSED_CHECKPOINT_SECONDS = 5.0
MIN_CHECKPOINT_SECONDS = 0.1
_MAX_EXPECTED_REVOCATIONS = 50.0
"""A stretch of work in which more revocations than this are expected is taken never to end."""


class JobTimes(NamedTuple):
    """The durations that a job's cost depends on, in seconds."""

    seconds: float
    """The run time at speed 1."""
    checkpoint_cost: float | None
    """The time of one checkpoint. It is None for work that starts again from its beginning."""
    start_seconds: float
    """The time from a launch until the work goes on."""
    prepare_seconds: float = 0.0
    """The run time of a step that comes first, and is kept once it has finished."""
    width: int = 1
    """How many instances it runs on at once. The revocation of any of them stops it."""


class CostEstimate(NamedTuple):
    """The seconds that a job is expected to take on one offer, and their cost."""

    offer: Offer
    run_seconds: float
    checkpoint_seconds: float
    lost_seconds: float
    """The time that goes to starts and to work that is done twice."""
    interval_seconds: float | None
    instances: int = 1

    @property
    def seconds(self) -> float:
        return self.run_seconds + self.checkpoint_seconds + self.lost_seconds

    @property
    def usd(self) -> float:
        return max(self.seconds, MIN_BILLED_SECONDS) / 3600 * self.offer.usd_per_hour * self.instances


def checkpoint_interval(cost: float, revocations_per_hour: float) -> float:
    """Return the run time between checkpoints by Young's rule, but spend at most half of the time on them."""
    return max(cost, math.sqrt(2 * cost * 3600 / revocations_per_hour))


def estimate(work: JobTimes, offer: Offer) -> CostEstimate:
    """Estimate the work on the offer, assuming that every revocation comes with no notice.

    The other instances of a gang are paid for while they wait for a replacement.
    """
    run, prepare = work.seconds / offer.speed, work.prepare_seconds / offer.speed
    rate = work.width * offer.revocations_per_hour / 3600
    if not rate:
        return CostEstimate(offer, run + prepare, 0.0, work.start_seconds, None, work.width)

    def expected(stretch: float) -> float:
        """Return the time to get through a stretch that begins again after each revocation and restart."""
        if rate * (stretch + work.start_seconds) > _MAX_EXPECTED_REVOCATIONS:
            return math.inf
        return math.exp(rate * work.start_seconds) * math.expm1(rate * stretch) / rate

    cost = work.checkpoint_cost
    interval = None if cost is None else checkpoint_interval(max(cost, 0.01), rate * 3600)
    saves = max(0.0, run / interval - 1) if interval else 0.0
    saving = saves * (cost or 0.0)
    total = work.start_seconds + expected(prepare) + (saves + 1) * expected((run + saving) / (saves + 1))
    return CostEstimate(offer, run + prepare, saving, total - run - prepare - saving, interval, work.width)


def rank_offers(work: JobTimes, offers: Iterable[Offer]) -> list[CostEstimate]:
    """Return the estimates, cheapest first, with only the best zone of each type, region and market."""
    best: dict[tuple[str, str, str], CostEstimate] = {}
    for one in sorted((estimate(work, offer) for offer in offers), key=lambda one: (one.usd, one.offer.key)):
        if math.isfinite(one.usd):
            best.setdefault((one.offer.type, one.offer.region, one.offer.market), one)
    return list(best.values())


class Choice(NamedTuple):
    """One line of `cloud advise`."""

    estimate: CostEstimate
    on_demand_usd: float | None
    """What the job costs on the same type on demand, if that price is known."""

    @property
    def saving(self) -> float | None:
        return 1 - self.estimate.usd / self.on_demand_usd if self.on_demand_usd else None


def compare_offers(offers: Sequence[Offer], job: CloudJob, work: JobTimes) -> list[Choice]:
    """Rank the offers that suit the job for `cloud advise`. Raise UserError if there are none."""
    if not offers:
        raise UserError("no price is known for these types in these regions; name others with --type and --region")
    fitting = [offer for offer in offers if offer.kind.slots(job)]
    choices = []
    for one in rank_offers(work, fitting):
        price = one.offer.on_demand_usd_per_hour
        full = estimate(work, one.offer._replace(usd_per_hour=price, revocations_per_hour=0.0)).usd if price else None
        choices.append(Choice(one, full))
    if not choices:
        why = "ever finishes the job between revocations" if fitting else "has what the job needs"
        types = some(sorted({offer.type for offer in fitting or offers}))
        raise UserError(f"none of {types} {why}; ask for less, or name other types with --type")
    return choices


def platform(offer: Offer) -> str:
    """Return the offer's pool and architecture. Instances that share both have the same programs."""
    return f"{offer.pool}/{offer.kind.arch}"


class OfferEstimator:
    """Tells for one job which offers suit it, what each would cost, and how soon each would finish it."""

    def __init__(self, job: CloudJob, offers: Sequence[Offer], pools: Mapping[str, Pool], state: CloudState) -> None:
        self.job, self._offers, self._pools, self._state = job, offers, pools, state
        self.tasks = max(1, job.waiting + len(job.running))
        self.checkpoint_cost = max(job.checkpoint_cost or GUESSED_CHECKPOINT_SECONDS, MIN_CHECKPOINT_SECONDS)
        self.seconds = GUESSED_SECONDS * self.tasks if job.seconds is None else job.seconds
        self.task_seconds = GUESSED_SECONDS if job.seconds is None else job.task_seconds

    @cached_property
    def fitting(self) -> list[Offer]:
        return [offer for offer in self._offers if self.suits(offer)]

    def suits(self, offer: Offer) -> bool:
        job, pool = self.job, self._pools.get(offer.pool)
        if job.width > 1 and (pool is None or job.width > pool.max_instances):
            return False
        return bool(offer.kind.slots(job)) and platform(offer) not in self._state.refusals.get(job.id, ())

    def restart(self, offer: Offer) -> float:
        """Return the seconds from a launch until the job goes on."""
        boot = self._state.boot_seconds.get(offer.pool, self._pools[offer.pool].boot_seconds)
        return boot + self.checkpoint_cost if self.job.movable else boot

    def instances(self, offer: Offer) -> int:
        """Return how many such instances the job could keep busy."""
        most = self._pools[offer.pool].max_instances // self.job.width
        return self.job.width * max(1, min(math.ceil(self.tasks / offer.kind.slots(self.job)), most))

    def run(self, offer: Offer) -> float:
        """Return how long the rest of the job would take on as many such instances as it could use."""
        at_once = min(self.tasks, self.instances(offer) // self.job.width * offer.kind.slots(self.job))
        if not self.task_seconds:
            return self.seconds / at_once / offer.speed
        in_rounds = math.ceil(self.tasks / at_once) * self.task_seconds
        return max(self.task_seconds, min(in_rounds, self._list_schedule_seconds(at_once))) / offer.speed

    def rate(self, offer: Offer) -> float:
        """Return the revocations an hour that a task can expect on the offer, on all its instances together."""
        return self.job.width * self._state.revocations_per_hour(offer) if offer.market == "spot" else 0.0

    def interval(self, offer: Offer) -> float:
        """Return the run time between checkpoints on a spot offer."""
        return checkpoint_interval(self.checkpoint_cost, self.rate(offer))

    def exposure(self, offer: Offer) -> float:
        """Return the most run time that one revocation can undo."""
        whole = (self.task_seconds or self.seconds / self.tasks) / offer.speed
        return min(whole, self.interval(offer)) if self.job.movable else whole

    def usd(self, offer: Offer, tasks: int) -> float:
        """Return what one task costs on the offer, if `tasks` like it can share an instance."""
        cost = self.checkpoint_cost if self.job.movable else None
        work = JobTimes(self.seconds / self.tasks, cost, self.restart(offer), width=self.job.width)
        sharing = min(offer.kind.slots(self.job), max(1, tasks))
        return estimate(work, offer._replace(revocations_per_hour=self.rate(offer) / work.width)).usd / sharing

    def ranked(self, market: CloudMarket, tasks: int) -> list[Offer]:
        """Return the market's offers, cheapest first. Of equals the larger wins, to spare the instance cap."""
        offers = [offer for offer in self.fitting if offer.market == market]
        return sorted(offers, key=lambda offer: (float(f"{self.usd(offer, tasks):.3g}"), -offer.kind.slots(self.job)))

    def _list_schedule_seconds(self, at_once: int) -> float:
        """Return Graham's bound on the run time of tasks that are dealt out as places come free."""
        return self.seconds / at_once + self.task_seconds * (1 - 1 / at_once)
