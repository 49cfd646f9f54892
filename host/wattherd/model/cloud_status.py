"""The cloud pools as `/api/status`, the first page and the metrics show them. Each field's name is a JSON key."""

from dataclasses import dataclass
from typing import Literal

from wattherd.site.pools import CloudMarket


@dataclass(frozen=True)
class PoolStatus:
    """One pool's caps, and what it has spent."""

    name: str
    max_usd_per_day: float
    max_usd_per_month: float
    max_instances: int
    today_usd: float
    month_usd: float
    month_saved_usd: float
    """How much less it has spent this month than the same instances cost on demand."""
    reason: str
    """Why the pool cannot launch as planned. Empty if it can."""


@dataclass(frozen=True)
class InstanceStatus:
    """One rented instance."""

    name: str
    pool: str
    state: Literal["pending", "running"]
    heading: Literal["up", "down"] | None
    """Whether a pending instance is starting or ending."""
    id: str
    """EC2's id for it. Empty until the launch has been answered."""
    type: str
    zone: str
    """Its availability zone, or its region where EC2 chose the zone."""
    market: CloudMarket
    usd_per_hour: float
    cost_usd: float
    """What it has cost so far."""
    jobs: tuple[str, ...]
    """The ids of the jobs that it is rented for."""
    reason: str
    """Why it is running or ending."""


@dataclass(frozen=True)
class CloudStatus:
    """All pools and instances, with their totals."""

    summary: str
    usd_per_hour: float
    today_usd: float
    month_usd: float
    month_saved_usd: float
    pools: tuple[PoolStatus, ...]
    instances: tuple[InstanceStatus, ...]
