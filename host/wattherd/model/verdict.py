"""The verdict on the whole site, which the page, the API, the metrics and `wattherd status` all give."""

import datetime
from collections.abc import Iterator
from typing import Literal, NamedTuple

from wattherd.common.formatting import count, power
from wattherd.control.calendar import window_around
from wattherd.model.compliance import find_breaches
from wattherd.model.describe import expected_watts, limit_verdict
from wattherd.model.snapshot import Snapshot
from wattherd.site import Site
from wattherd.site.limits import Limit


class Verdict(NamedTuple):
    """How the site stands, in a few words and a colour."""

    tone: Literal["good", "info", "warn", "bad"]
    """It is "good" only if every rule is met on fresh readings, and "info" outside every limit's hours."""
    text: str


def site_verdict(site: Site, snapshot: Snapshot, healthy: bool, needs_attention: bool) -> Verdict:
    """Return the verdict. `healthy` says whether the snapshot is recent."""
    status = snapshot.status
    if not healthy:
        return Verdict("bad", "Control has stopped")
    if status.building_watts is None:
        return Verdict("bad", "The load is unknown")
    is_uncontrolled = snapshot.paused or snapshot.dry_run
    if broken := next(_broken_rules(site, snapshot), None):
        return Verdict("bad", f"{broken.text}, and not under control") if is_uncontrolled else broken
    state = _state(site, snapshot)
    if is_uncontrolled or needs_attention:
        joint = "but" if state.tone == "good" else "and"
        return Verdict("warn", f"{state.text}, {joint} {'not under control' if is_uncontrolled else 'needs attention'}")
    has_limit = any(limit.active for limit in status.limits)
    return Verdict("good", f"Safe: {state.text.lower()}") if state.tone == "good" and has_limit else state


def _broken_rules(site: Site, snapshot: Snapshot) -> Iterator[Verdict]:
    for over in filter(None, map(limit_verdict, snapshot.status.limits)):
        yield Verdict("bad", over.capitalize())
    alarms = {alarm.key for alarm in snapshot.alarms}
    for breach in find_breaches(site, snapshot.status, snapshot.overrides):
        is_settling = not (breach.is_lasting or breach.key in alarms)
        yield Verdict("warn" if is_settling else "bad", breach.title)


def _state(site: Site, snapshot: Snapshot) -> Verdict:
    """Return how a site that breaks no rule stands."""
    status = snapshot.status
    if active := [limit for limit in status.limits if limit.active]:
        if any(expected_watts(each) is None or (each.ends and each.forecast_watts is None) for each in active):
            return Verdict("warn", "The load under a limit is unknown")
        return Verdict("good", "Within the limit")
    if site.bands:
        return Verdict("good", "Following the bands")
    if not site.limits:
        return Verdict("warn", "No limit is set")
    begins = min(next_start(limit, site, status.time) for limit in site.limits)
    return Verdict("info", f"No limit applies until {weekday_time(begins, site, status.time)}")


def next_start(limit: Limit, site: Site, now: float) -> float:
    """Return when a limit that is outside its hours next applies. A window counts whole if it touches them."""
    zone = site.settings.zone
    today = datetime.datetime.fromtimestamp(now, zone).date()
    days = (today + datetime.timedelta(days=n) for n in range(9))
    opening = datetime.timedelta(minutes=limit.from_minute)
    starts = (datetime.datetime.combine(day, datetime.time(), zone) + opening for day in days)
    start = next(each.timestamp() for each in starts if each.weekday() in limit.days and each.timestamp() > now)
    if limit.rolling or limit.window_minutes * 60 <= site.settings.sample_seconds:
        return start
    return window_around(start, limit.window_minutes * 60, zone)[0]


def weekday_time(time: float, site: Site, now: float) -> str:
    """Return a time of the coming week, as "08:00" today and otherwise as "Mon 08:00"."""
    then, today = (datetime.datetime.fromtimestamp(each, site.settings.zone) for each in (time, now))
    return f"{then:%H:%M}" if then.date() == today.date() else f"{then:%a %H:%M}"


def describe_allowance(site: Site, snapshot: Snapshot) -> str:
    """Return what the cluster may use now, such as "1.2 kW", "3 nodes" or "All it needs"."""
    status = snapshot.status
    if snapshot.paused or snapshot.dry_run:
        return "Not enforced"
    nodes, budget = status.band_nodes, status.budget_watts
    if nodes == 0:
        return "No node"
    parts = [power(budget)] if budget is not None and budget < site.full_watts else []
    if nodes is not None and nodes < len(site.nodes):
        parts.append(count(nodes, "node"))
    return " on ".join(parts) or "All it needs"
