"""All that the pools must still know after a restart: instances, money, and what has been learnt."""

import functools
import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from wattherd.cloud.offers import Offer
from wattherd.control.messages import Alarm
from wattherd.errors import UserError
from wattherd.site.pools import Pool
from wattherd.store.state_file import StateFile

Phase = Literal["launching", "booting", "running", "leaving", "ending"]
LIVE: tuple[Phase, ...] = ("launching", "booting", "running")
KEPT_DAYS, KEPT_JOBS = 400, 20_000
PRIOR_HOURS = 2.0
"""A stated revocation rate counts for so many hours of experience."""
REMEMBERED_HOURS = 200.0


class AccountRegion(NamedTuple):
    """A region of an account."""

    region: str
    profile: str | None = None
    endpoint_url: str | None = None

    @classmethod
    def of(cls, pool: Pool, region: str) -> "AccountRegion":
        return cls(region, pool.profile, pool.endpoint_url)


@dataclass
class Instance:
    name: str
    token: str
    """Names the launch to EC2, so that asking twice gives one instance."""
    offer: Offer
    place: AccountRegion
    owner: str
    """It runs one person's jobs only."""
    ordered: float
    charged: float
    """The time up to which it has been paid for."""
    contact: float
    """When its lease was last renewed."""
    lease_seconds: float
    """This and the next four are the pool's at the launch, since the instance keeps them if the site file changes."""
    poll_seconds: float
    ssh_port: int
    python: str
    metadata_url: str
    phase: Phase = "launching"
    reason: str = ""
    id: str = ""
    address: str = ""
    listed: float = 0.0
    """When EC2 last showed it. A new one can be missing from listings for a while."""
    usd: float = 0.0
    jobs: dict[str, int] = field(default_factory=dict)
    """The cores of each job that it is for, by which they share its cost."""
    needed: float = 0.0
    """When a job last ran on it or waited for it."""
    due: float = 0.0
    """When its phase ends, or is to be tried again."""
    revoked: bool = False
    at_risk: bool = False
    """EC2 has advised moving its work."""
    trouble: str = ""

    @classmethod
    def of(cls, pool: Pool, name: str, token: str, offer: Offer, owner: str, now: float) -> "Instance":
        kept = pool.lease_seconds, pool.poll_seconds, pool.ssh_port, pool.python, pool.metadata_url
        return cls(name, token, offer, AccountRegion.of(pool, offer.region), owner, now, now, now, *kept, needed=now)


@dataclass
class Cost:
    usd: float = 0.0
    on_demand_usd: float = 0.0

    @property
    def saved_usd(self) -> float:
        return max(0.0, self.on_demand_usd - self.usd)


@dataclass
class Spending:
    days: dict[str, dict[date, Cost]] = field(default_factory=dict)
    """By pool, and by the site's day."""
    jobs: dict[str, Cost] = field(default_factory=dict)

    def charge(self, instance: Instance, until: float, zone: tzinfo) -> None:
        offer, days = instance.offer, self.days.setdefault(instance.offer.pool, {})
        cores = sum(instance.jobs.values())
        while instance.charged < until:
            day = datetime.fromtimestamp(instance.charged, zone).date()
            midnight = datetime.combine(day + timedelta(days=1), datetime.min.time(), zone).timestamp()
            end = min(until, max(midnight, instance.charged + 1))
            hours, instance.charged = (end - instance.charged) / 3600, end
            instance.usd += hours * offer.usd_per_hour
            shares = [(self.jobs.setdefault(id, Cost()), held / cores) for id, held in instance.jobs.items()]
            for bill, share in [(days.setdefault(day, Cost()), 1.0), *shares]:
                bill.usd += share * hours * offer.usd_per_hour
                bill.on_demand_usd += share * hours * (offer.on_demand_usd_per_hour or offer.usd_per_hour)
        for table, most in ((days, KEPT_DAYS), (self.jobs, KEPT_JOBS)):
            while len(table) > most:
                del table[next(iter(table))]  # type: ignore[arg-type]

    def spent(self, pool: str, today: date) -> tuple[Cost, Cost]:
        """On that day, and in its month."""
        days = self.days.get(pool, {})
        month = [bill for day, bill in days.items() if day.month == today.month and day.year == today.year]
        total = Cost(sum(bill.usd for bill in month), sum(bill.on_demand_usd for bill in month))
        return days.get(today, Cost()), total


@dataclass
class RevocationStats:
    """Of one spot offer."""

    revocations: float = 0.0
    hours: float = 0.0

    def ran(self, hours: float) -> None:
        """Old experience fades."""
        self.hours += hours
        if self.hours > REMEMBERED_HOURS:
            self.revocations *= REMEMBERED_HOURS / self.hours
            self.hours = REMEMBERED_HOURS


class LaunchBackoff(NamedTuple):
    """Offers that are not to be launched for a while."""

    until: float
    why: str
    failures: int = 1
    needs_person: bool = False


@dataclass
class CloudState:
    instances: dict[str, Instance] = field(default_factory=dict)
    """By name."""
    ledger: Spending = field(default_factory=Spending)
    records: dict[str, RevocationStats] = field(default_factory=dict)
    """By `Offer.key`."""
    bars: dict[str, LaunchBackoff] = field(default_factory=dict)
    """By the start of `Offer.key`."""
    boot_seconds: dict[str, float] = field(default_factory=dict)
    """As measured, by pool."""
    refusals: dict[str, list[str]] = field(default_factory=dict)
    """For each job, the pools and architectures ("cloud/aarch64") on which it could not start."""

    def revocations_per_hour(self, offer: Offer) -> float:
        record = self.records.get(offer.key)
        if record is None:
            return offer.revocations_per_hour
        return (offer.revocations_per_hour * PRIOR_HOURS + record.revocations) / (PRIOR_HOURS + record.hours)

    def bar_on(self, offer: Offer, now: float) -> LaunchBackoff | None:
        key = offer.key
        return next((bar for start, bar in self.bars.items() if bar.until > now and key.startswith(start)), None)


FILE, ID_FILE, KEYS = "cloud.json", "cloud-id.json", "cloud-keys"
AFTER_DAMAGE_SECONDS = 86400.0


class CloudStore:
    """The site's id has a file of its own, so that its strays are still found when the other is damaged."""

    def __init__(self, data: Path) -> None:
        self.keys, self._path = data.absolute() / KEYS, data / FILE
        self._memory = StateFile(self._path, "the cloud's instances and spending")
        self._id = StateFile(data / ID_FILE, "the tag of its cloud instances")
        stored = self._id.load()
        self._has_id, self._seed = stored is not None, stored or secrets.token_hex(16)
        # A copy of the folder, as for a trial of a backup, is another site, and must not take this one's for strays.
        self.site_id = hashlib.sha256(f"{self._seed} {data.resolve()}".encode()).hexdigest()[:20]

    def load(self, now: float) -> CloudState:
        stored = self._memory.load()
        if stored is not None:
            try:
                return _adapter().validate_python(stored)
            except ValidationError:
                raise UserError(f"{self._path} was written by another wattherd; upgrade, or move it away") from None
        why = "the record of what has been spent was damaged, so nothing is launched for a day"
        return CloudState(bars={"": LaunchBackoff(now + AFTER_DAMAGE_SECONDS, why)} if self._memory.alarms() else {})

    def save(self, memory: CloudState) -> bool:
        self._has_id = self._has_id or self._id.save(self._seed)
        return self._has_id and self._memory.save(_adapter().dump_python(memory, mode="json"))

    def alarms(self) -> Sequence[Alarm]:
        return [*self._id.alarms(), *self._memory.alarms()]


@functools.cache
def _adapter() -> TypeAdapter[CloudState]:
    return TypeAdapter(CloudState)
