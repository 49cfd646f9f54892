"""The caps of one pool, at one moment."""

from collections.abc import Sequence
from datetime import date

from wattherd.cloud.memory import LIVE, Instance, Ledger
from wattherd.cloud.offers import Offer
from wattherd.common.formatting import money
from wattherd.site.pools import Pool

LEAVING_SECONDS = 120.0
"""For an instance's work to move away, and for the instance to end."""
WORTH_A_LAUNCH_SECONDS = 600.0


class Purse:
    """Money is kept back for every instance to outlive a lost host by its lease, so the caps hold with no host too."""

    def __init__(self, pool: Pool, ledger: Ledger, today: date, instances: Sequence[Instance]) -> None:
        self.pool = pool
        self.instances = [instance for instance in instances if instance.offer.pool == pool.name]
        self.today, self.month = ledger.spent(pool.name, today)
        day = pool.max_usd_per_day - self.today.usd, f"{money(pool.max_usd_per_day)} a day"
        month = pool.max_usd_per_month - self.month.usd, f"{money(pool.max_usd_per_month)} a month"
        self.left_usd, cap = min(day, month)
        self.at_cap = f"{pool.name} is at its cap of {cap}"

    @property
    def free_names(self) -> list[str]:
        taken = {instance.name for instance in self.instances}
        return [] if self.is_full else [name for name in self.pool.node_names if name not in taken]

    @property
    def is_full(self) -> bool:
        return len(self.instances) >= self.pool.max_instances

    def objection(self, offer: Offer) -> str:
        """Why the money does not allow one more of these, or nothing."""
        lasts = self.pool.boot_seconds + WORTH_A_LAUNCH_SECONDS
        return self._too_dear(offer) or ("" if self._covers(offer.usd_per_hour, lasts) else self.at_cap)

    def must_end(self, instance: Instance) -> str:
        """Why a live instance cannot be kept, or nothing."""
        live = [other for other in self.instances if other.phase in LIVE]
        if len(live) > self.pool.max_instances and instance.name not in self.pool.node_names:
            return f"{self.pool.name} is over its cap of {self.pool.max_instances} instances"
        return self._too_dear(instance.offer) or ("" if self._covers(0.0, 0.0) else self.at_cap)

    def _too_dear(self, offer: Offer) -> str:
        cap = self.pool.max_usd_per_hour
        if cap is None or offer.usd_per_hour <= cap:
            return ""
        return f"{offer} costs {money(offer.usd_per_hour)} an hour, over the cap of {money(cap)}"

    def _covers(self, more_usd_per_hour: float, more_seconds: float) -> bool:
        rate = more_usd_per_hour + sum(instance.offer.usd_per_hour for instance in self.instances)
        lease = max([self.pool.lease_seconds, *(instance.lease_seconds for instance in self.instances)])
        return rate * (lease + LEAVING_SECONDS + more_seconds) / 3600 <= self.left_usd
