"""What the pools must still know after a restart, and its files. Every field's name is a key in cloud.json."""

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
FILE, ID_FILE, KEYS = "cloud.json", "cloud-id.json", "cloud-keys"
VERSION = 2
"""The number of cloud.json's format. In version 1 each instance was launched alone, and had no `launch`."""
AFTER_DAMAGE_SECONDS = 86400.0
MAX_DAYS, MAX_JOBS = 400, 20_000
PRIOR_HOURS = 2.0
"""A stated revocation rate weighs as much as this many hours of experience."""
REMEMBERED_HOURS = 200.0


class AccountRegion(NamedTuple):
    """A region of one AWS account."""

    region: str
    profile: str | None = None
    endpoint_url: str | None = None

    @classmethod
    def of(cls, pool: Pool, region: str) -> "AccountRegion":
        return cls(region, pool.profile, pool.endpoint_url)


class Launch(NamedTuple):
    """One request to EC2, which gives all of its instances or none."""

    token: str = ""
    """The request's idempotency token, so that asking twice gives the same instances."""
    names: tuple[str, ...] = ()
    """The instances' names, in the order of EC2's launch index."""
    zone: str = ""
    """The zone that is asked for. If it is empty, EC2 chooses one for all."""


def instance_token(launch_token: str, index: int) -> str:
    """Return the token of the instance that has this launch index."""
    return f"{launch_token}-{index}" if index else launch_token


@dataclass
class Instance:
    """One rented machine. Times are in seconds since the epoch."""

    name: str
    token: str
    """Tells it from every other instance, also before EC2 has given it an id."""
    offer: Offer
    place: AccountRegion
    owner: str
    """The one person whose jobs it runs."""
    ordered: float
    charged: float
    """The time up to which it has been paid for."""
    contact: float
    """When its lease was last renewed."""
    lease_seconds: float
    """This and the next four are the pool's values at the launch, which a changed site file does not alter."""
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
    """Whether EC2 has advised moving its work."""
    trouble: str = ""
    """The monitor's last error, in words that follow the instance's name."""
    launch: Launch = field(default_factory=Launch)
    zone: str = ""
    """Where it is, once that is known."""
    private_address: str = ""

    def __post_init__(self) -> None:
        if not self.launch.token:
            self.launch = Launch(self.token, (self.name,), self.offer.zone)

    @classmethod
    def of(cls, pool: Pool, name: str, token: str, offer: Offer, owner: str, now: float) -> "Instance":
        kept = pool.lease_seconds, pool.poll_seconds, pool.ssh_port, pool.python, pool.metadata_url
        return cls(name, token, offer, AccountRegion.of(pool, offer.region), owner, now, now, now, *kept, needed=now)


@dataclass
class Cost:
    """What was spent, and what the same hours would have cost on demand."""

    usd: float = 0.0
    on_demand_usd: float = 0.0

    @property
    def saved_usd(self) -> float:
        return max(0.0, self.on_demand_usd - self.usd)


@dataclass
class Spending:
    days: dict[str, dict[date, Cost]] = field(default_factory=dict)
    """The cost for each pool and each day on the site's clock."""
    jobs: dict[str, Cost] = field(default_factory=dict)

    def charge(self, instance: Instance, until: float, timezone: tzinfo) -> None:
        """Charge the instance's time up to `until` to its pool's days and to its jobs."""
        offer, days = instance.offer, self.days.setdefault(instance.offer.pool, {})
        cores = sum(instance.jobs.values())
        while instance.charged < until:
            day = datetime.fromtimestamp(instance.charged, timezone).date()
            midnight = datetime.combine(day + timedelta(days=1), datetime.min.time(), timezone).timestamp()
            end = min(until, max(midnight, instance.charged + 1))
            hours, instance.charged = (end - instance.charged) / 3600, end
            instance.usd += hours * offer.usd_per_hour
            shares = [(self.jobs.setdefault(id, Cost()), held / cores) for id, held in instance.jobs.items()]
            for cost, share in [(days.setdefault(day, Cost()), 1.0), *shares]:
                cost.usd += share * hours * offer.usd_per_hour
                cost.on_demand_usd += share * hours * (offer.on_demand_usd_per_hour or offer.usd_per_hour)
        for table, max_size in ((days, MAX_DAYS), (self.jobs, MAX_JOBS)):
            while len(table) > max_size:
                del table[next(iter(table))]  # type: ignore[arg-type]

    def spent(self, pool: str, today: date) -> tuple[Cost, Cost]:
        """Return what the pool has spent on that day, and in that day's month."""
        days = self.days.get(pool, {})
        month = [cost for day, cost in days.items() if day.month == today.month and day.year == today.year]
        total = Cost(sum(cost.usd for cost in month), sum(cost.on_demand_usd for cost in month))
        return days.get(today, Cost()), total


@dataclass
class RevocationStats:
    """How often one spot offer was revoked, and in how many hours of use."""

    revocations: float = 0.0
    hours: float = 0.0

    def add_hours(self, hours: float) -> None:
        """Count more hours of use. Old experience fades beyond `REMEMBERED_HOURS`."""
        self.hours += hours
        if self.hours > REMEMBERED_HOURS:
            self.revocations *= REMEMBERED_HOURS / self.hours
            self.hours = REMEMBERED_HOURS


class LaunchBackoff(NamedTuple):
    """A pause in the launching of some offers."""

    until: float
    why: str
    failures: int = 1
    needs_person: bool = False
    min_count: int = 1
    """Launches of fewer instances than this may still be tried."""
    is_precaution: bool = False
    """EC2 has refused nothing, so a gang that has lost an instance may still ask for its replacement."""


@dataclass
class CloudState:
    instances: dict[str, Instance] = field(default_factory=dict)
    """The instances by name."""
    ledger: Spending = field(default_factory=Spending)
    records: dict[str, RevocationStats] = field(default_factory=dict)
    """The revocations seen, by `Offer.key`."""
    bars: dict[str, LaunchBackoff] = field(default_factory=dict)
    """The back-offs, each under the prefix of `Offer.key` that it covers."""
    boot_seconds: dict[str, float] = field(default_factory=dict)
    """Each pool's measured time from a launch until the instance takes work."""
    refusals: dict[str, list[str]] = field(default_factory=dict)
    """For each job, the pools and architectures ("cloud/aarch64") on which it could not start."""

    def revocations_per_hour(self, offer: Offer) -> float:
        record = self.records.get(offer.key)
        if record is None:
            return offer.revocations_per_hour
        return (offer.revocations_per_hour * PRIOR_HOURS + record.revocations) / (PRIOR_HOURS + record.hours)

    def backoff_for(
        self, offer: Offer, now: float, count: int = 1, is_replacement: bool = False
    ) -> LaunchBackoff | None:
        """Return the back-off that holds up a launch of `count` instances of the offer, if one does."""
        key = offer.key
        pauses = (each for prefix, each in self.bars.items() if each.until > now and key.startswith(prefix))
        return next((p for p in pauses if count >= p.min_count and not (p.is_precaution and is_replacement)), None)


class CloudStore:
    """Loads and saves the state. The site's id has its own file, so strays are found even if the state is damaged."""

    def __init__(self, data: Path) -> None:
        self.keys, self._path = data.absolute() / KEYS, data / FILE
        self._state = StateFile(self._path, "the cloud's instances and spending", VERSION)
        self._id = StateFile(data / ID_FILE, "the tag of its cloud instances")
        stored = self._id.load()
        self._has_id, self._seed = stored is not None, stored or secrets.token_hex(16)
        # A copy of the folder, as for a trial of a backup, is another site, and must not take this one's for strays.
        self.site_id = hashlib.sha256(f"{self._seed} {data.resolve()}".encode()).hexdigest()[:20]

    def load(self, now: float) -> CloudState:
        stored = self._state.load()
        if stored is not None:
            try:
                return _adapter().validate_python(stored)
            except ValidationError:
                raise UserError(f"{self._path} was written by another wattherd; upgrade, or move it away") from None
        why = "the record of what has been spent was damaged, so nothing is launched for a day"
        return CloudState(bars={"": LaunchBackoff(now + AFTER_DAMAGE_SECONDS, why)} if self._state.alarms() else {})

    def save(self, state: CloudState) -> bool:
        self._has_id = self._has_id or self._id.save(self._seed)
        return self._has_id and self._state.save(_adapter().dump_python(state, mode="json"))

    def alarms(self) -> Sequence[Alarm]:
        return [*self._id.alarms(), *self._state.alarms()]


@functools.cache
def _adapter() -> TypeAdapter[CloudState]:
    return TypeAdapter(CloudState)
