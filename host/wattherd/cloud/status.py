"""The pools as people see them: plain JSON for `status` and the page, and the alarms."""

from collections.abc import Iterator, Mapping
from typing import Any

from wattherd.cloud.keeper import Keeper
from wattherd.cloud.memory import Instance
from wattherd.cloud.offers import dollars
from wattherd.cloud.purse import Purse
from wattherd.common.formatting import count
from wattherd.control.messages import Alarm

AFTER_BAR_SECONDS = 60.0
"""An alarm stands while the next try is under way."""


def describe(keeper: Keeper, troubles: Mapping[str, str], now: float) -> dict[str, Any]:
    """`troubles` are those of each pool's prices."""
    purses, instances = keeper.purses(now), list(keeper.memory.instances.values())
    pools = [_pool(purse, troubles.get(name) or _held_back(keeper, purse, now)) for name, purse in purses.items()]
    totals = {key: sum(pool[key] for pool in pools) for key in ("today_usd", "month_usd", "month_saved_usd")}
    rate = sum(instance.offer.usd_per_hour for instance in instances)
    running = f"{count(len(instances), 'cloud instance')} at {dollars(rate)} an hour" if instances else ""
    spent = f"{dollars(totals['today_usd'])} today, {dollars(totals['month_usd'])} this month"
    saved = f", which saved {dollars(totals['month_saved_usd'])} against on-demand" * bool(totals["month_saved_usd"])
    return {
        "summary": f"{running or 'No cloud instance'}; {spent}{saved}",
        "usd_per_hour": rate,
        **totals,
        "pools": pools,
        "instances": [_instance(instance) for instance in instances],
    }


def alarms(keeper: Keeper, why: Mapping[str, str], now: float) -> Iterator[Alarm]:
    for start, bar in keeper.memory.bars.items():
        if bar.needs_person and now < bar.until + AFTER_BAR_SECONDS:
            yield Alarm(f"cloud:{'/'.join(start.split('/')[:2])}", f"The cloud cannot be used as planned: {bar.why}.")
    for instance in keeper.memory.instances.values():
        if instance.phase == "running" and instance.trouble:
            yield Alarm(f"node:{instance.name}", f"{instance.name} {instance.trouble}.")
    for name, purse in keeper.purses(now).items():
        if held := [id for id, words in why.items() if purse.at_cap in words]:
            yield Alarm(f"cloud-cap:{name}", f"{purse.at_cap}, and holds back {count(len(held), 'job')}.")


def _held_back(keeper: Keeper, purse: Purse, now: float) -> str:
    if purse.left_usd <= 0:
        return purse.at_cap
    mine = [bar for start, bar in keeper.memory.bars.items() if start.partition("/")[0] in ("", purse.pool.name)]
    return next((bar.why for bar in mine if bar.needs_person and bar.until > now), "")


def _pool(purse: Purse, reason: str) -> dict[str, Any]:
    return {
        **{key: getattr(purse.pool, key) for key in ("name", "max_usd_per_day", "max_usd_per_month", "max_instances")},
        "today_usd": purse.today.usd,
        "month_usd": purse.month.usd,
        "month_saved_usd": purse.month.saved_usd,
        "reason": reason,
    }


def _instance(instance: Instance) -> dict[str, Any]:
    offer, jobs = instance.offer, list(instance.jobs)
    heading = {"launching": "up", "booting": "up", "running": None}.get(instance.phase, "down")
    news = f"; it {instance.trouble}" if instance.trouble else "; EC2 may soon take it back" * instance.at_risk
    return {
        "name": instance.name,
        "pool": offer.pool,
        "state": "pending" if heading else "running",
        "heading": heading,
        "id": instance.id,
        "type": offer.type,
        "zone": offer.zone or offer.region,
        "market": offer.market,
        "usd_per_hour": offer.usd_per_hour,
        "cost_usd": instance.usd,
        "jobs": jobs,
        "reason": instance.reason or f"for job {', '.join(jobs[:5])}{news}",
    }
