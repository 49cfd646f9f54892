"""What can be rented, and at what price."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from wattherd.site.pools import CloudMarket, Pool
from wattherd_scheduler.api.cloud import CloudJob
from wattherd_scheduler.api.nodes import count_slots

BURSTABLE = ("t2.*", "t3.*", "t3a.*", "t4g.*")
"""The instance types that cannot keep their cores busy at the listed price."""
USABLE_MEMORY = 0.9
"""The share of an instance's memory that is left after the kernel, the system and the agent."""


class InstanceType(NamedTuple):
    """An instance type's hardware."""

    vcpus: int
    memory_mb: int
    arch: str
    """The architecture as `uname -m` prints it."""
    gpus: int = 0

    @property
    def usable_mb(self) -> int:
        return int(self.memory_mb * USABLE_MEMORY)

    def slots(self, job: CloudJob, cores: int = 0, memory_mb: int = 0, gpus: int = 0) -> int:
        """Return how many of the job's tasks fit beside the cores, memory and GPUs that are in use."""
        if job.arch not in ("", self.arch):
            return 0
        free = self.vcpus - cores, self.usable_mb - memory_mb, {"gpu": self.gpus - gpus}
        return count_slots(job.cores, job.memory_mb, job.resources.items(), *free)


class Offer(NamedTuple):
    """One instance type in one market and availability zone, as a pool may rent it."""

    pool: str
    type: str
    region: str
    zone: str
    """The availability zone. It is empty where EC2 may choose."""
    market: CloudMarket
    usd_per_hour: float
    on_demand_usd_per_hour: float | None
    kind: InstanceType
    speed: float = 1.0
    revocations_per_hour: float = 0.0

    @property
    def key(self) -> str:
        return f"{self.pool}/{self.region}/{self.market}/{self.type}/{self.zone}"

    def __str__(self) -> str:
        return f"{self.type} {self.market} in {self.zone or self.region}"


@dataclass
class PriceList:
    """Prices in US dollars an hour and revocations an hour, by region and type. Spot prices are then by zone."""

    instance_types: dict[str, InstanceType] = field(default_factory=dict)
    on_demand: dict[tuple[str, str], float] = field(default_factory=dict)
    spot: dict[tuple[str, str], dict[str, float]] = field(default_factory=dict)
    revocations: dict[tuple[str, str], float] = field(default_factory=dict)

    def offers(self, pool: Pool) -> list[Offer]:
        """Return every offer that the pool allows, whatever its price."""
        known = sorted(self.on_demand.keys() | self.spot.keys())
        return [
            offer
            for region, type in known
            if region in pool.regions and type in self.instance_types and matches_any(type, pool.types)
            for offer in self._offers(pool, region, type)
            if offer.market in pool.markets
        ]

    def _offers(self, pool: Pool, region: str, type: str) -> Iterator[Offer]:
        zones = [zone for zone in pool.subnets if zone[:-1] == region]
        full = self.on_demand.get((region, type))
        base = Offer(
            pool.name, type, region, "", "on-demand", full or 0.0, full, self.instance_types[type], pool.speed_of(type)
        )
        if full:
            yield from (base._replace(zone=zone) for zone in zones or [""])
        rate = self.revocations.get((region, type), pool.revocations_per_hour)
        for zone, price in sorted(self.spot.get((region, type), {}).items()):
            if zone in zones or not zones:
                yield base._replace(zone=zone, market="spot", usd_per_hour=price, revocations_per_hour=rate)


def matches_any(type: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(type, pattern) for pattern in patterns)
