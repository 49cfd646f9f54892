"""The present in words, and as the JSON of `status`."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from wattherd.common.formatting import count, power
from wattherd.control.messages import LimitStatus, MeterFinding, Status
from wattherd.model.meter_timing import describe_finding
from wattherd.model.overrides import period
from wattherd.model.snapshot import Snapshot
from wattherd.site import Site

WINDOW_NAMES = {15.0: "quarter of an hour", 30.0: "half hour", 60.0: "hour"}
TOLERANCE = 0.001
"""Less than a billing meter can resolve."""


def lowest_limit_in_force(site: Site, status: Status) -> LimitStatus | None:
    """Return the status of the lowest limit on the whole building that applies now."""
    pairs = zip(site.limits, status.limits, strict=False)
    return min(
        (now for limit, now in pairs if now.active and limit in site.building_limits),
        key=lambda now: now.watts,
        default=None,
    )


def expected_watts(limit: LimitStatus) -> float | None:
    """The figure that counts against the limit."""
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
    return "mean so far" if limit.ends else "rolling mean" if limit.window_minutes else "last reading"


def count_running(status: Status) -> int:
    return sum(node.state == "running" for node in status.nodes)


def summarize_status(site: Site, snapshot: Snapshot) -> str:
    """4.1 of 6 kW; 9 of 12 nodes running; this half hour will end at 5.8 kW"""
    status = snapshot.status
    limit = lowest_limit_in_force(site, status)
    parts = [
        _draw(status.building_watts, limit),
        f"{count_running(status):,} of {count(len(status.nodes), 'node')} running",
    ]
    if limit and limit.ends and limit.forecast_watts is not None and status.building_watts is not None:
        window = WINDOW_NAMES.get(limit.window_minutes, f"{limit.window_minutes:g}-minute window")
        parts.append(f"this {window} will end at {power(limit.forecast_watts)}")
    return "; ".join(parts)


def _draw(watts: float | None, limit: LimitStatus | None) -> str:
    if watts is None:
        return "No reading from the meters"
    if limit is None:
        return power(watts)
    unit = " " + power(limit.watts).split()[-1]
    return f"{power(watts).removesuffix(unit)} of {power(limit.watts)}"


def why_work_waits(site: Site, status: Status) -> str:
    """The controller's reason, for a researcher who knows nothing of the site's limits and bands."""
    is_short = status.budget_watts is not None and status.budget_watts < site.full_watts
    by_limit = is_short and any(limit.name in status.reason for limit in status.limits)
    by_bands = bool(site.bands) and " band" in status.reason and count_running(status) < len(status.nodes)
    is_full = status.building_watts is not None and (by_limit or by_bands)
    return f"the building is at its limit: {status.reason}" if is_full else status.reason


def describe(site: Site, snapshot: Snapshot) -> dict[str, Any]:
    status = snapshot.status
    limit = lowest_limit_in_force(site, status)
    return {
        "site": site.settings.name,
        "timezone": site.settings.timezone,
        "summary": summarize_status(site, snapshot),
        **status._asdict(),
        "limit_watts": limit.watts if limit else None,
        "paused": snapshot.paused,
        "dry_run": snapshot.dry_run,
        "limits": [
            {**each._asdict(), "mean_title": mean_title(site, each), "verdict": limit_verdict(each)}
            for each in status.limits
        ],
        "meter_findings": [_finding(each) for each in status.meter_findings],
        "nodes": [{**node._asdict(), "busy": snapshot.busy.get(node.name, 0.0)} for node in status.nodes],
        "alarms": [alarm._asdict() for alarm in snapshot.alarms],
        "overrides": [
            {**each._asdict(), "title": each.title, "period": period(each, site, status.time)}
            for each in snapshot.overrides
        ],
        "meters": [meter._asdict() for meter in snapshot.meters],
        "boards": [{**board._asdict(), "detail": dict(board.detail)} for board in snapshot.boards],
        "cloud": asdict(snapshot.cloud) if snapshot.cloud else None,
    }


def _finding(finding: MeterFinding) -> dict[str, Any]:
    return {**finding._asdict(), "timing": finding.timing._asdict(), "text": describe_finding(finding)}
