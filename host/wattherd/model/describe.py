"""Puts the controller's status into words."""

from collections import defaultdict
from datetime import datetime

from wattherd.common.formatting import count, duration, power, some
from wattherd.control.messages import LimitStatus, MeterFinding, MeterTiming, Status
from wattherd.model.compliance import band_nodes
from wattherd.model.snapshot import Snapshot
from wattherd.site import Site

WINDOW_NAMES = {15.0: "quarter of an hour", 30.0: "half hour", 60.0: "hour"}
TOLERANCE = 0.001
"""A mean may pass its limit by this share, which is less than a billing meter can resolve."""


def lowest_limit_in_force(site: Site, status: Status) -> LimitStatus | None:
    """Return the status of the lowest limit on the whole building that applies now."""
    pairs = zip(site.limits, status.limits, strict=False)
    return min(
        (now for limit, now in pairs if now.active and limit in site.building_limits),
        key=lambda now: now.watts,
        default=None,
    )


def expected_watts(limit: LimitStatus) -> float | None:
    """Return the figure that counts against the limit: the window's forecast, or without one its mean."""
    return limit.mean_watts if limit.forecast_watts is None else limit.forecast_watts


def is_over(limit: LimitStatus) -> bool:
    return limit.active and (expected_watts(limit) or 0) > limit.watts * (1 + TOLERANCE)


def limit_verdict(limit: LimitStatus) -> str | None:
    """Return the verdict on a limit that is not held. A window that is open or partly measured is only heading over."""
    if not is_over(limit):
        return None
    return "heading over the limit" if limit.ends or limit.measured_since is not None else "over the limit"


def mean_title(site: Site, limit: LimitStatus) -> str:
    """Return what the limit's `mean_watts` is the mean of: "mean since 10:20" where the beginning was not measured."""
    if limit.measured_since is not None and limit.window_minutes:
        return f"mean since {datetime.fromtimestamp(limit.measured_since, site.settings.zone):%H:%M}"
    if limit.ends:
        return "mean so far"
    return "rolling mean" if limit.window_minutes else "last reading"


def count_running(status: Status) -> int:
    return sum(node.state == "running" for node in status.nodes)


def summarize_status(site: Site, snapshot: Snapshot) -> str:
    """Return one line such as "4.1 of 6 kW; 9 of 12 nodes running; this half hour will end at 5.8 kW"."""
    status = snapshot.status
    limit = lowest_limit_in_force(site, status)
    parts = [
        _describe_draw(status.building_watts, limit),
        f"{count_running(status):,} of {count(len(status.nodes), 'node')} running",
    ]
    if limit and limit.ends and limit.forecast_watts is not None and status.building_watts is not None:
        window = WINDOW_NAMES.get(limit.window_minutes, f"{limit.window_minutes:g}-minute window")
        parts.append(f"this {window} will end at {power(limit.forecast_watts)}")
    return "; ".join(parts)


def _describe_draw(watts: float | None, limit: LimitStatus | None) -> str:
    if watts is None:
        return "No reading from the meters"
    if limit is None:
        return power(watts)
    unit = " " + power(limit.watts).split()[-1]
    return f"{power(watts).removesuffix(unit)} of {power(limit.watts)}"


def why_work_waits(site: Site, status: Status) -> str:
    """Return the controller's reason, put for a researcher who knows nothing of the site's limits and bands."""
    is_short = status.budget_watts is not None and status.budget_watts < site.full_watts
    allowed = band_nodes(site, status)
    by_limit = status.reason_code == "limit" and is_short
    by_bands = status.reason_code == "bands" and count_running(status) < len(status.nodes)
    if status.building_watts is not None and (by_limit or by_bands):
        is_roomy = by_bands and allowed is not None and allowed >= len(status.nodes)
        return (is_roomy and _why_nodes_stay_off(status)) or f"the building is at its limit: {status.reason}"
    return _why_nodes_stay_off(status) if status.reason_code == "room" else status.reason


def unavailable_nodes(status: Status) -> dict[str, str]:
    """Return the reason of each node that is off for a cause of its own, such as a hold, and not for power."""
    return {node.name: node.reason for node in status.nodes if node.unavailable}


def _why_nodes_stay_off(status: Status) -> str:
    names = defaultdict(list)
    for name, reason in unavailable_nodes(status).items():
        names[reason].append(name)
    return "; ".join(f"{some(each)}: {reason}" for reason, each in list(names.items())[:3])


def describe_finding(finding: MeterFinding) -> str:
    """Return such words as "a new value every 60 s, 20 s late (learnt); this costs the nodes about 120 W"."""
    timing = finding.timing
    if finding.source == "assumed":
        # The refresh is measured even so.
        guess = describe_timing(timing._replace(refresh_seconds=0.0))
        unknown = "its delay is not known" + (f" (assumed: {guess})" if guess else "")
        parts = [describe_timing(MeterTiming(refresh_seconds=timing.refresh_seconds)), unknown]
    else:
        source = "learnt" if finding.source == "learnt" else "stated in the site file"
        parts = [f"{describe_timing(timing) or 'prompt'} ({source})"]
    if finding.reserve_watts >= 0.5:
        parts.append(f"this costs the nodes about {power(float(f'{finding.reserve_watts:.2g}'))}")
    if finding.has_counter:
        parts.append("windows are booked from its energy counter")
    return "; ".join(filter(None, parts))


def describe_timing(timing: MeterTiming) -> str:
    """Return such words as "a new value every 60 s, 20 s late", or none for a prompt meter."""
    phrases = (
        (timing.refresh_seconds, "a new value every {}"),
        (timing.delay_seconds, "{} late"),
        (timing.average_seconds, "averaged over {}"),
    )
    return ", ".join(text.format(_rounded(seconds)) for seconds, text in phrases if seconds)


def _rounded(seconds: float) -> str:
    return duration(round(seconds) if seconds >= 10 else seconds)
