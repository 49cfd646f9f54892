"""The life of each instance, from the decision to launch it until EC2 says that it is gone, and the pools' budgets."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo
from typing import Literal, NamedTuple

from wattherd.cloud.estimates import MIN_BILLED_SECONDS
from wattherd.cloud.offers import Offer
from wattherd.cloud.state import (
    LIVE,
    AccountRegion,
    CloudState,
    Instance,
    Launch,
    LaunchBackoff,
    RevocationStats,
    Spending,
    instance_token,
)
from wattherd.common.formatting import money
from wattherd.site.pools import Pool
from wattherd_scheduler.api.cloud import Placement
from wattherd_scheduler.util.backoff import backoff_delay

GRACE_SECONDS = 90.0
RETRY_SECONDS = 10.0
UNANSWERED_LAUNCH_SECONDS = 180.0
"""A launch with no answer is repeated for this long. If it shows up later still, it is ended as a stray."""
UNLISTED_SECONDS = 300.0
AFTER_NOTICE_SECONDS = 60.0
"""A revoked instance is left to EC2, which makes its first hour free, until this long past the stated time."""
LEAVING_SECONDS = 120.0
"""The time for an instance's work to move away and for the instance to end."""
MIN_USEFUL_SECONDS = 600.0
SHORTAGE_SECONDS = 180.0
BACK_OFF_SECONDS = {"throttled": (2.0, 300.0), "quota": (300.0, 3600.0), "refused": (60.0, 3600.0)}
"""The first pause and the longest after each kind of failure. The pause doubles with each failure in a row."""


FailureKind = Literal["capacity", "quota", "throttled", "refused", "unknown"]


class Ec2Error(Exception):
    """A call to EC2 failed. If `kind` is "unknown", it may have been carried out even so. `code` is AWS's own."""

    def __init__(self, kind: FailureKind, why: str, code: str = "") -> None:
        super().__init__(why)
        self.kind, self.why, self.code = kind, why, code


class ListedInstance(NamedTuple):
    """One of the site's instances, as EC2 shows it."""

    id: str
    token: str
    address: str = ""
    private_address: str = ""
    ended: bool = False
    revoked: bool = False
    failure: Ec2Error | None = None
    """EC2's own reason for ending it."""
    zone: str = ""


@dataclass
class CloudOrders:
    """What the service must do, once the state is on disk."""

    launch: list[Instance] = field(default_factory=list)
    """One instance of each launch that is to be asked for."""
    vacate: list[tuple[Instance, float]] = field(default_factory=list)
    """The instances whose work is to move away, each with its grace in seconds."""
    end: list[tuple[AccountRegion, str]] = field(default_factory=list)
    placements: dict[str, Placement] = field(default_factory=dict)
    save: list[str] = field(default_factory=list)
    """The tasks that are to checkpoint."""
    move: list[str] = field(default_factory=list)


class PoolBudget:
    """What one pool's caps leave at one moment.

    Money is reserved for every instance to outlive a lost host by its lease, so the caps also hold with no host.
    """

    def __init__(self, pool: Pool, ledger: Spending, today: date, instances: Sequence[Instance]) -> None:
        self.pool = pool
        self.instances = [instance for instance in instances if instance.offer.pool == pool.name]
        self.today, self.month = ledger.spent(pool.name, today)
        day = pool.max_usd_per_day - self.today.usd, f"{money(pool.max_usd_per_day)} a day"
        month = pool.max_usd_per_month - self.month.usd, f"{money(pool.max_usd_per_month)} a month"
        self.left_usd, cap = min(day, month)
        self.cap_message = f"{pool.name} is at its cap of {cap}"

    @property
    def free_names(self) -> list[str]:
        taken = {instance.name for instance in self.instances}
        return [] if self.is_full else [name for name in self.pool.node_names if name not in taken]

    @property
    def is_full(self) -> bool:
        return len(self.instances) >= self.pool.max_instances

    def can_afford(self, offer: Offer, count: int) -> bool:
        """Return whether the money left pays for so many more such instances to boot and do some useful work."""
        return self._covers(count * offer.usd_per_hour, self.pool.boot_seconds + MIN_USEFUL_SECONDS)

    def reason_to_end(self, instance: Instance) -> str:
        """Return why a live instance cannot be kept, or "" if it can."""
        live = [other for other in self.instances if other.phase in LIVE]
        if len(live) > self.pool.max_instances and instance.name not in self.pool.node_names:
            return f"{self.pool.name} is over its cap of {self.pool.max_instances} instances"
        return self.over_hourly_cap(instance.offer) or ("" if self._covers(0.0, 0.0) else self.cap_message)

    def over_hourly_cap(self, offer: Offer) -> str:
        cap = self.pool.max_usd_per_hour
        if cap is None or offer.usd_per_hour <= cap:
            return ""
        return f"{offer} costs {money(offer.usd_per_hour)} an hour, over the cap of {money(cap)}"

    def _covers(self, more_usd_per_hour: float, more_seconds: float) -> bool:
        rate = more_usd_per_hour + sum(instance.offer.usd_per_hour for instance in self.instances)
        lease = max([self.pool.lease_seconds, *(instance.lease_seconds for instance in self.instances)])
        return rate * (lease + LEAVING_SECONDS + more_seconds) / 3600 <= self.left_usd


class Lifecycle:
    """The state machine of all instances. Its methods take events, and add to `orders` what must be done."""

    def __init__(self, state: CloudState, pools: Sequence[Pool], timezone: tzinfo) -> None:
        self.state, self.timezone = state, timezone
        self.pools = {pool.name: pool for pool in pools}
        self.orders = CloudOrders()
        self.paused = False
        """While this is true, nothing is launched."""
        self._first_tries: set[str] = set()
        self._down_since: dict[str, float] = {}
        self._lifted_by_boot: set[str] = set()
        """The back-offs after launches that EC2 accepted and then ended. Only an instance that is up lifts them."""

    def reconfigure(self, pools: Sequence[Pool], timezone: tzinfo) -> None:
        """Take up changed pools. The change may have mended a pool, so its back-offs end at once."""
        changed = tuple(f"{pool.name}/" for pool in pools if pool != self.pools.get(pool.name))
        self.state.bars = {key: each for key, each in self.state.bars.items() if not key.startswith(changed)}
        self.pools, self.timezone = {pool.name: pool for pool in pools}, timezone

    def budgets(self, now: float) -> dict[str, PoolBudget]:
        today, instances = datetime.fromtimestamp(now, self.timezone).date(), list(self.state.instances.values())
        return {name: PoolBudget(pool, self.state.ledger, today, instances) for name, pool in self.pools.items()}

    def request_launch(
        self, names: Sequence[str], token: str, offer: Offer, owner: str, now: float, zone: str = ""
    ) -> list[Instance]:
        """Order an instance for each name, in one launch. `zone` is for an offer that leaves the zone to EC2."""
        launch, pool = Launch(token, tuple(names), offer.zone or zone), self.pools[offer.pool]
        for index, name in enumerate(names):
            instance = Instance.of(pool, name, instance_token(token, index), offer, owner, now)
            instance.launch, instance.zone, instance.due = launch, launch.zone, now + UNANSWERED_LAUNCH_SECONDS / 2
            self.state.instances[name] = instance
        self._first_tries.add(token)
        self.orders.launch.append(self.state.instances[names[0]])
        return self._launched_with(token)

    def resume(self, now: float) -> None:
        """Go on from a saved state. Launches that were under way when the last host ended are repeated."""
        self.state.bars = {prefix: backoff for prefix, backoff in self.state.bars.items() if not backoff.needs_person}
        for instance in self.state.instances.values():
            if instance.phase == "launching":
                instance.due = now + 2 * instance.poll_seconds

    def launched(self, token: str, id: str) -> None:
        """Record an instance's id. Any further one with the token is a stray, which the next listing shows."""
        instance = self._by_token(token)
        if instance and not instance.id:
            instance.id, instance.phase = id, "booting"
            self._first_tries.discard(instance.launch.token)
            for prefix in set(_key_prefixes(instance.offer)[1:]) - self._lifted_by_boot:
                if (backoff := self.state.bars.get(prefix)) and backoff.min_count <= len(instance.launch.names):
                    del self.state.bars[prefix]

    def launch_failed(self, token: str, failure: Ec2Error, now: float) -> None:
        """Take in the failure of the launch that has this token. A smaller one might still have been granted."""
        unanswered = [instance for instance in self._launched_with(token) if not instance.id]
        if not unanswered:
            return
        launch, offer = unanswered[0].launch, unanswered[0].offer
        _, region, market, key = _key_prefixes(offer)
        if failure.kind == "capacity":
            self._avoid(offer._replace(zone=launch.zone), failure.why, now, len(launch.names))
        elif failure.kind in ("throttled", "unknown"):
            self._back_off(region, "throttled", failure.why, now)
        else:
            prefix = market if failure.kind == "quota" else key
            self._back_off(prefix, failure.kind, failure.why, now, len(launch.names))
        # Only EC2's word on capacity shows that an earlier try of this launch came to nothing, too.
        is_settled = failure.kind == "capacity" or (token in self._first_tries and failure.kind != "unknown")
        for instance in unanswered:
            if is_settled:
                del self.state.instances[instance.name]
            else:
                instance.due = now + 2 * instance.poll_seconds
        self._first_tries.discard(token)

    def listed(self, place: AccountRegion, rows: Sequence[ListedInstance], now: float) -> None:
        """Take in a listing of all instances in the region that bear this site's tag, and end the strays."""
        for one in sorted(rows, key=lambda row: row.ended):
            self.launched(one.token, one.id)
        known = {instance.id for instance in self.state.instances.values()}
        self.orders.end += [(place, row.id) for row in rows if not row.ended and row.id not in known]
        shown = {row.id: row for row in rows}
        for instance in [each for each in self.state.instances.values() if each.place == place and each.id]:
            row = shown.get(instance.id)
            for sibling in self._launched_with(instance.launch.token) if row and not instance.address else ():
                sibling.zone = sibling.zone or shown[instance.id].zone
            if row and not row.ended:
                instance.listed = now
                pool = self.pools.get(instance.offer.pool)
                address = row.private_address if pool and pool.private_address else row.address
                instance.address = instance.address or address
                instance.private_address = instance.private_address or row.private_address
            elif row or now > max(instance.listed, instance.contact) + UNLISTED_SECONDS:
                self._gone(instance, bool(row and row.revoked), now, row.failure if row else None)

    def revocation_notice(self, token: str, seconds_left: float, now: float) -> None:
        instance = self._by_token(token)
        if instance and not instance.revoked:
            self._revoked(instance, now)
            self.retire(instance, "EC2 is taking it back", now, max(1.0, seconds_left - 5))
            instance.due = now + seconds_left + AFTER_NOTICE_SECONDS

    def rebalance_recommended(self, token: str, now: float) -> None:
        """Record EC2's warning that a revocation is likely."""
        if instance := self._by_token(token):
            instance.at_risk = True
            self._take_precaution(instance.offer, f"{instance.offer} is running short", now)

    def contact(self, token: str, error: str, renewed: bool, now: float) -> None:
        if instance := self._by_token(token):
            instance.trouble = error
            instance.contact = now if renewed else instance.contact

    def vacated(self, token: str, now: float) -> None:
        instance = self._by_token(token)
        if instance and instance.phase == "leaving":
            instance.phase, instance.due = "ending", instance.due if instance.revoked else now

    def ended(self, id: str, now: float) -> None:
        """Forget an instance, since EC2 has accepted the order to end it."""
        for instance in [each for each in self.state.instances.values() if each.id == id]:
            self._gone(instance, False, now)

    def retire(self, instance: Instance, reason: str, now: float, grace_seconds: float = GRACE_SECONDS) -> None:
        """Move the instance's work away, if it has any, and then end it."""
        if instance.phase in ("running", "leaving"):
            instance.phase, instance.reason, instance.due = "leaving", reason, now + grace_seconds + RETRY_SECONDS
            self.orders.vacate.append((instance, grace_seconds))
        elif instance.phase == "booting":
            instance.phase, instance.reason, instance.due = "ending", reason, now

    def end_before_revocation(self, instance: Instance, now: float) -> None:
        """Wait no longer for EC2 to end an instance that is revoked and vacated."""
        if instance.phase == "ending" and instance.due > now + RETRY_SECONDS:
            instance.due = now

    def tick(self, offers: Mapping[str, Offer], up: Collection[str], now: float) -> None:
        """Charge for the time gone by, and act on caps and missed deadlines. `up` are the nodes that can take work."""
        for instance in list(self.state.instances.values()):
            _shift_for_clock_change(instance, now)
            self._charge(instance, now)
            if fresh := offers.get(instance.offer.key):
                instance.offer = fresh
            self._advance(instance, instance.name in up, now)
        budgets = self.budgets(now)
        for instance in self.state.instances.values():
            budget = budgets.get(instance.offer.pool)
            if instance.phase in LIVE and (why := budget.reason_to_end(instance) if budget else "its pool is gone"):
                self.retire(instance, why, now)

    def _advance(self, instance: Instance, is_up: bool, now: float) -> None:
        if instance.phase == "launching" and now >= instance.due:
            if now > instance.ordered + UNANSWERED_LAUNCH_SECONDS or instance.offer.pool not in self.pools:
                del self.state.instances[instance.name]
            else:
                instance.due = now + UNANSWERED_LAUNCH_SECONDS / 2
                self._first_tries.discard(instance.launch.token)
                if all(ordered.launch != instance.launch for ordered in self.orders.launch):
                    self.orders.launch.append(instance)
        elif instance.phase == "booting":
            self._advance_boot(instance, is_up, now)
        elif instance.phase == "running":
            if is_up:
                self._down_since.pop(instance.token, None)
            elif abs(now - self._down_since.setdefault(instance.token, now)) > GRACE_SECONDS:
                instance.phase, instance.reason, instance.due = "ending", "it does not answer", now
        if instance.phase in ("leaving", "ending") and now >= instance.due:
            instance.phase, instance.due = "ending", now + RETRY_SECONDS
            self.orders.end.append((instance.place, instance.id))

    def _advance_boot(self, instance: Instance, is_up: bool, now: float) -> None:
        pool = instance.offer.pool
        if is_up:
            took, before = now - instance.ordered, self.state.boot_seconds.get(pool)
            self.state.boot_seconds[pool] = took if before is None else 0.7 * before + 0.3 * took
            whole_pool, *others = _key_prefixes(instance.offer)
            for prefix in (whole_pool, *self._lifted_by_boot.intersection(others)):
                self.state.bars.pop(prefix, None)
                self._lifted_by_boot.discard(prefix)
            instance.phase = "running"
        elif now > instance.ordered + instance.lease_seconds:
            self._failed_to_boot(instance, f"gave no answer in {instance.lease_seconds:.0f} s", now)
            self.retire(instance, "it did not come up", now)

    def _failed_to_boot(self, instance: Instance, how: str, now: float) -> None:
        cause = instance.trouble or ("" if instance.address else "has no address; see private_address")
        cure = "check the pool's image, setup and security group, and the instance's console output"
        detail = f" (it {cause})" if cause else ""
        why = f"{instance.id} ({instance.offer}) {how}{detail}; {cure}"
        self._back_off(_key_prefixes(instance.offer)[0], "refused", why, now)

    def _ended_by_ec2(self, instance: Instance, failure: Ec2Error, now: float) -> None:
        """Pause only what the reason concerns. Disk quotas, snapshots and encryption keys belong to a region."""
        why, region = f"{instance.id} ({instance.offer}) failed, as {failure.why}", _key_prefixes(instance.offer)[1]
        if failure.kind == "capacity":
            self._avoid(instance.offer, why, now)
        else:
            self._back_off(region, failure.kind, why, now)
            self._lifted_by_boot.add(region)

    def _gone(self, instance: Instance, revoked: bool, now: float, failure: Ec2Error | None = None) -> None:
        if revoked and not instance.revoked:
            self._revoked(instance, now)
        elif instance.phase == "booting" and not revoked and failure:
            self._ended_by_ec2(instance, failure, now)
        elif instance.phase == "booting" and not revoked:
            self._failed_to_boot(instance, "ended before it came up", now)
        self._charge(instance, now)
        self.state.ledger.charge(instance, instance.ordered + MIN_BILLED_SECONDS, self.timezone)
        self._down_since.pop(instance.token, None)
        del self.state.instances[instance.name]

    def _revoked(self, instance: Instance, now: float) -> None:
        instance.revoked = True
        self.state.records.setdefault(instance.offer.key, RevocationStats()).revocations += 1
        self._take_precaution(instance.offer, f"{instance.offer} was revoked", now)

    def _charge(self, instance: Instance, now: float) -> None:
        """Charge the time since the last charge, but not past the lease, after which the instance has ended itself."""
        until = min(now, max(instance.listed, instance.contact + instance.lease_seconds) + MIN_BILLED_SECONDS)
        if instance.id and until > instance.charged:
            if instance.offer.market == "spot":
                stats = self.state.records.setdefault(instance.offer.key, RevocationStats())
                stats.add_hours((until - instance.charged) / 3600)
            self.state.ledger.charge(instance, until, self.timezone)

    def _avoid(self, offer: Offer, why: str, now: float, min_count: int = 1) -> None:
        self.state.bars[offer.key] = LaunchBackoff(now + SHORTAGE_SECONDS, why, min_count=min_count)

    def _take_precaution(self, offer: Offer, why: str, now: float) -> None:
        """Avoid an offer that is likely to be revoked. A refusal that is in force stays, for launches of any size."""
        before = self.state.bars.get(offer.key)
        if before and before.until > now and not before.is_precaution:
            self.state.bars[offer.key] = before._replace(min_count=1)
        else:
            self.state.bars[offer.key] = LaunchBackoff(now + SHORTAGE_SECONDS, why, is_precaution=True)

    def _back_off(self, prefix: str, kind: str, why: str, now: float, min_count: int = 1) -> None:
        before = self.state.bars.get(prefix)
        failures = before.failures + 1 if before else 1
        first, longest = BACK_OFF_SECONDS[kind]
        pause = backoff_delay(failures - 1, first, longest)
        needs_person = kind != "throttled" or pause == longest
        self.state.bars[prefix] = LaunchBackoff(now + pause, why, failures, needs_person, min_count)

    def _launched_with(self, launch_token: str) -> list[Instance]:
        return [instance for instance in self.state.instances.values() if instance.launch.token == launch_token]

    def _by_token(self, token: str) -> Instance | None:
        return next((instance for instance in self.state.instances.values() if instance.token == token), None)


def _shift_for_clock_change(instance: Instance, now: float) -> None:
    """Move the instance's times back with a clock that was set back, or it would run uncharged until that caught up."""
    if (back := max(instance.ordered, instance.charged, instance.needed) - now) > 0:
        instance.ordered -= back
        instance.charged -= back
        instance.needed -= back
        instance.due -= back
        instance.listed, instance.contact = min(instance.listed, now), min(instance.contact, now)


def _key_prefixes(offer: Offer) -> tuple[str, str, str, str]:
    """Return the prefixes of the offer's key that stand for its pool, its region, its market there, and itself."""
    region = f"{offer.pool}/{offer.region}/"
    return f"{offer.pool}/", region, f"{region}{offer.market}/", offer.key
