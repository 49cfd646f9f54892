"""The first page, which says whether the building is safe and whether anything needs a person."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import flask

from wattherd.alerts.notifier import current_alarms
from wattherd.control.messages import LimitStatus, NodeStatus, Status
from wattherd.model.describe import (
    expected_watts,
    is_over,
    lowest_limit_in_force,
    mean_title,
    summarize_status,
)
from wattherd.model.hardware import device_statuses
from wattherd.model.verdict import describe_allowance, next_start
from wattherd.store.records import HistoryError
from wattherd.web.api.status import verdict_on
from wattherd.web.auth.access import requires_role
from wattherd.web.context import host, services
from wattherd.web.layout import names_with_alarms
from wattherd.web.pages import chart

blueprint = flask.Blueprint("now", __name__)
SPANS = {"10m": ("10 min", 600), "1h": ("1 h", 3600), "6h": ("6 h", 6 * 3600), "24h": ("24 h", 86400)}
POINTS = 180
NODES_SHOWN = 60
STATES = ("pending", "running", "stopped")


class PowerBar(NamedTuple):
    """The bar under the summary. Each figure is in percent of its width."""

    office: float
    cluster: float
    limit: float | None


def _power_bar(status: Status, limit: LimitStatus | None) -> PowerBar:
    office = max(status.office_watts or 0, 0)
    building = max(status.building_watts or 0, office)
    full = max(building, limit.watts if limit else office + host().site.full_watts, 1)
    return PowerBar(100 * office / full, 100 * (building - office) / full, limit and 100 * limit.watts / full)


def _chart(span: str, limit: LimitStatus | None) -> tuple[str, chart.Chart | None]:
    """Return the span and its chart. With none chosen, take the shortest that holds all of the last day's readings."""
    history, now = host().history, host().now()
    if fitted := span not in SPANS:
        measured = history.energy(now - 86400, now).measured_seconds
        span = next((key for key, (_, seconds) in SPANS.items() if measured <= seconds), "24h")
    start = now - SPANS[span][1]
    points = history.series(start, now, POINTS)
    if points and limit:  # a step has its lowest limit, and the last one is to have the present one
        points[-1] = points[-1]._replace(limit_watts=limit.watts)
    return span, chart.areas(points, min(points[0].time, now - SPANS["10m"][1]) if fitted and points else start, now)


def _nodes(nodes: tuple[NodeStatus, ...], with_alarms: set[str]) -> dict[str, object]:
    """Return one page of nodes. Those in one state for one reason are grouped, so that the reason is said once."""
    asked = flask.request.args
    state, part = asked.get("state", ""), asked.get("find", "").strip().lower()
    found = [node for node in nodes if state in ("", node.state) and part in node.name.lower()]
    found.sort(key=lambda node: (node.name not in with_alarms, STATES.index(node.state)))
    pages = max(1, math.ceil(len(found) / NODES_SHOWN))
    page = min(max(asked.get("page", 1, int), 1), pages)
    groups = defaultdict(list)
    for node in found[(page - 1) * NODES_SHOWN : page * NODES_SHOWN]:
        groups[node.name in with_alarms, node.state, node.heading, node.reason].append(node)
    return {
        "groups": list(groups.values()),
        "counts": Counter(node.state for node in nodes),
        "many": len(nodes) > NODES_SHOWN,
        "with_alarms": with_alarms,
        "page": page,
        "pages": pages,
    }


@blueprint.get("/")
@requires_role("viewer")
def page() -> str:
    site, snapshot, alarms = host().site, host().snapshot(), current_alarms(host())
    failing = [channel for channel in services().notifier.channels() if channel.error]
    limit = lowest_limit_in_force(site, snapshot.status)
    span, drawn, history_error = flask.request.args.get("span", ""), None, ""
    try:
        span, drawn = _chart(span, limit)
    except HistoryError as error:
        history_error = str(error)
    return flask.render_template(
        "now.html",
        status=snapshot.status,
        unbound=(budget := snapshot.status.budget_watts) is None or budget >= site.full_watts,
        cloud=snapshot.cloud,
        devices=list(device_statuses(snapshot.hardware)),
        alarms=alarms,
        failing=failing,
        verdict=verdict_on(snapshot),
        allowance=describe_allowance(site, snapshot),
        next_start=next_start,
        summary=summarize_status(site, snapshot),
        limit=limit,
        expected_watts=expected_watts,
        is_over=is_over,
        mean_title=mean_title,
        power_bar=_power_bar(snapshot.status, limit),
        spans=SPANS,
        span=span,
        chart=drawn,
        history_error=history_error,
        **_nodes(snapshot.status.nodes, names_with_alarms(alarms, "node", "switch", "agent")),
    )
