"""One job before the offers: which suit it, what each would cost, and how soon each would finish it."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from wattherd.cloud.costs import Work, checkpoint_interval, estimate
from wattherd.cloud.memory import Memory
from wattherd.cloud.offers import Offer
from wattherd.site.pools import Market, Pool
from wattherd_scheduler.api.cloud import CloudJob

GUESSED_SECONDS = 3600.0
"""The run time of a task of which nothing is known."""
GUESSED_CHECKPOINT_SECONDS = 5.0
LEAST_CHECKPOINT_SECONDS = 0.1


def platform(offer: Offer) -> str:
    """Instances of one platform have the same programs."""
    return f"{offer.pool}/{offer.kind.arch}"


class Shopping:
    def __init__(self, job: CloudJob, offers: Sequence[Offer], pools: Mapping[str, Pool], memory: Memory) -> None:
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
        work = Work(self.seconds / self.tasks, cost, self.restart(offer))
        sharing = min(offer.kind.slots(self.job), max(1, tasks))
        return estimate(work, offer._replace(revocations_per_hour=self.rate(offer))).usd / sharing

    def ranked(self, market: Market, tasks: int) -> list[Offer]:
        """Cheapest first. Among equals the larger, which takes less of the cap on instances."""
        offers = [offer for offer in self.fitting if offer.market == market]
        return sorted(offers, key=lambda offer: (float(f"{self.usd(offer, tasks):.3g}"), -offer.kind.slots(self.job)))

    def _dealt(self, width: int) -> float:
        """Graham's bound for tasks that are dealt out as places come free."""
        return self.seconds / width + self.task_seconds * (1 - 1 / width)
