"""The pools as people see them: plain JSON for `status` and the page, and the alarms."""

from collections.abc import Iterator, Mapping

from wattherd.cloud.lifecycle import Lifecycle, PoolBudget
from wattherd.cloud.state import LIVE, Instance
from wattherd.common.formatting import count, money
from wattherd.control.messages import Alarm
from wattherd.model.cloud_status import CloudStatus, InstanceStatus, PoolStatus

AFTER_BAR_SECONDS = 60.0
"""An alarm stands while the next try is under way."""


def describe(keeper: Lifecycle, price_errors: Mapping[str, str], now: float) -> CloudStatus:
    """Return the status of all pools and instances. `price_errors` says, by pool, why its prices are missing."""
    pools = tuple(
        _pool(purse, price_errors.get(name) or _held_back(keeper, purse, now))
        for name, purse in keeper.purses(now).items()
    )
    instances = tuple(map(_instance, keeper.memory.instances.values()))
    rate = sum(instance.usd_per_hour for instance in instances)
    today, month = sum(pool.today_usd for pool in pools), sum(pool.month_usd for pool in pools)
    saved = sum(pool.month_saved_usd for pool in pools)
    summary = (
        f"{count(len(instances), 'cloud instance')} at {money(rate)} an hour" if instances else "No cloud instance"
    )
    summary += f"; {money(today)} today, {money(month)} this month"
    if saved:
        summary += f", which saved {money(saved)} against on-demand"
    return CloudStatus(summary, rate, today, month, saved, pools, instances)


def alarms(keeper: Lifecycle, why: Mapping[str, str], now: float) -> Iterator[Alarm]:
    for start, bar in keeper.memory.bars.items():
        if bar.needs_person and now < bar.until + AFTER_BAR_SECONDS:
            yield Alarm(f"cloud:{'/'.join(start.split('/')[:2])}", f"The cloud cannot be used as planned: {bar.why}.")
    for instance in keeper.memory.instances.values():
        if instance.phase == "running" and instance.trouble:
            yield Alarm(f"node:{instance.name}", f"{instance.name} {instance.trouble}.")
    for name, purse in keeper.purses(now).items():
        if held := [id for id, words in why.items() if purse.at_cap in words]:
            yield Alarm(f"cloud-cap:{name}", f"{purse.at_cap}, and holds back {count(len(held), 'job')}.")


def _held_back(keeper: Lifecycle, purse: PoolBudget, now: float) -> str:
    if purse.left_usd <= 0:
        return purse.at_cap
    mine = [bar for start, bar in keeper.memory.bars.items() if start.partition("/")[0] in ("", purse.pool.name)]
    return next((bar.why for bar in mine if bar.needs_person and bar.until > now), "")


def _pool(purse: PoolBudget, reason: str) -> PoolStatus:
    pool = purse.pool
    return PoolStatus(
        name=pool.name,
        max_usd_per_day=pool.max_usd_per_day,
        max_usd_per_month=pool.max_usd_per_month,
        max_instances=pool.max_instances,
        today_usd=purse.today.usd,
        month_usd=purse.month.usd,
        month_saved_usd=purse.month.saved_usd,
        reason=reason,
    )


def _instance(instance: Instance) -> InstanceStatus:
    offer, jobs, is_running = instance.offer, tuple(instance.jobs), instance.phase == "running"
    purpose = f"for job {', '.join(jobs[:5])}"
    if instance.trouble:
        purpose += f"; it {instance.trouble}"
    elif instance.at_risk:
        purpose += "; EC2 may soon take it back"
    return InstanceStatus(
        name=instance.name,
        pool=offer.pool,
        state="running" if is_running else "pending",
        heading=None if is_running else "up" if instance.phase in LIVE else "down",
        id=instance.id,
        type=offer.type,
        zone=offer.zone or offer.region,
        market=offer.market,
        usd_per_hour=offer.usd_per_hour,
        cost_usd=instance.usd,
        jobs=jobs,
        reason=instance.reason or purpose,
    )
