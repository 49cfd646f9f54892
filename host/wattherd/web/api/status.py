"""The routes that tell the present state: health, status, meters, boards, alerts and metrics."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import flask
from prometheus_client import generate_latest

from wattherd.alerts.notifier import ChannelStatus, current_alarms
from wattherd.control.messages import LimitStatus, MeterFinding, NodeStatus, Status
from wattherd.errors import UserError
from wattherd.model.cloud_status import CloudStatus
from wattherd.model.describe import describe_finding, limit_verdict, lowest_limit_in_force, mean_title, summarize_status
from wattherd.model.hardware import DeviceStatus, device_statuses
from wattherd.model.interfaces import BoardHealth
from wattherd.model.overrides import Override, period
from wattherd.model.snapshot import Incident, MeterState, Snapshot
from wattherd.model.verdict import Verdict, describe_allowance, next_start, site_verdict
from wattherd.rpc.control_client import ControlClient
from wattherd.store.records import HistoryError
from wattherd.store.totals import read_totals
from wattherd.web.api import openapi
from wattherd.web.api.metrics import SnapshotCollector, TotalsCollector
from wattherd.web.api.routing import api
from wattherd.web.auth.access import current_user
from wattherd.web.context import host, services
from wattherd_scheduler.api.jobs import JobError

blueprint = flask.Blueprint("state", __name__)


class Health(NamedTuple):
    ok: bool


class LimitReply(NamedTuple):
    base: LimitStatus
    mean_title: str
    verdict: str | None
    begins: float | None
    """When a limit that is outside its hours next applies."""


class NodeReply(NamedTuple):
    base: NodeStatus
    busy: float


class MeterFindingReply(NamedTuple):
    base: MeterFinding
    text: str


class OverrideReply(NamedTuple):
    base: Override
    title: str
    period: str


class StatusReply(NamedTuple):
    """The controller's status with the rest of the snapshot. In JSON, a `base` is merged with the fields beside it."""

    base: Status
    site: str
    timezone: str
    summary: str
    verdict: Verdict
    allowance: str
    """What the cluster may use, in words."""
    limit_watts: float | None
    paused: bool
    dry_run: bool
    limits: list[LimitReply]
    nodes: list[NodeReply]
    meter_findings: list[MeterFindingReply]
    overrides: list[OverrideReply]
    alarms: tuple[Incident, ...]
    meters: tuple[MeterState, ...]
    boards: tuple[BoardHealth, ...]
    cloud: CloudStatus | None


def verdict_on(snapshot: Snapshot) -> Verdict:
    is_failing = any(channel.error for channel in services().notifier.channels())
    return site_verdict(host().site, snapshot, host().healthy(), bool(snapshot.alarms) or is_failing)


@functools.lru_cache(maxsize=1000)
def _stored_contact(of: ControlClient, meter: str) -> float | None:
    """Return when a meter that this host has not heard yet was last heard before it started."""
    last = of.history.last_reading(meter)
    return last.time if last else None


def _with_stored_contacts(snapshot: Snapshot) -> tuple[MeterState, ...]:
    try:
        return tuple(
            each._replace(last_contact=each.last_contact or _stored_contact(host(), each.name))
            for each in snapshot.meters
        )
    except HistoryError:
        return snapshot.meters


def _limit_replies(status: Status) -> list[LimitReply]:
    site = host().site
    return [
        LimitReply(
            each,
            mean_title(site, each),
            limit_verdict(each),
            None if each.active else next_start(spec, site, status.time),
        )
        for spec, each in zip(site.limits, status.limits, strict=False)
    ]


@api(blueprint, "GET /healthz", "anyone")
def health() -> Health:
    """Tell whether the control loop is turning. Answers 503 if it is not."""
    if not host().healthy():
        flask.abort(503, "The control loop is not turning.")
    return Health(True)


@api(blueprint, "GET /api/status", "viewer")
def status() -> StatusReply:
    """Return watts, limits, nodes, meters, boards, alarms and overrides, with reasons."""
    site, snapshot = host().site, host().snapshot()
    base, limit = snapshot.status, lowest_limit_in_force(site, snapshot.status)
    return StatusReply(
        base,
        site=site.settings.name,
        timezone=site.settings.timezone,
        summary=summarize_status(site, snapshot),
        verdict=verdict_on(snapshot),
        allowance=describe_allowance(site, snapshot),
        limit_watts=limit.watts if limit else None,
        paused=snapshot.paused,
        dry_run=snapshot.dry_run,
        limits=_limit_replies(base),
        nodes=[NodeReply(node, snapshot.busy.get(node.name, 0.0)) for node in base.nodes],
        meter_findings=[MeterFindingReply(each, describe_finding(each)) for each in base.meter_findings],
        overrides=[OverrideReply(each, each.title, period(each, site, base.time)) for each in snapshot.overrides],
        alarms=current_alarms(host()),
        meters=_with_stored_contacts(snapshot),
        boards=snapshot.boards,
        cloud=snapshot.cloud,
    )


@api(blueprint, "GET /api/meters", "viewer")
def meters() -> tuple[MeterState, ...]:
    """List each meter's last reading, last contact and errors."""
    return _with_stored_contacts(host().snapshot())


@api(blueprint, "GET /api/hardware", "viewer")
def hardware() -> list[DeviceStatus]:
    """List each running node's cards and processors, with their draw and the power limit in force."""
    return list(device_statuses(host().snapshot().hardware))


@api(blueprint, "GET /api/boards", "viewer")
def boards() -> tuple[BoardHealth, ...]:
    """List each board's last contact, version and errors."""
    return host().snapshot().boards


@api(blueprint, "GET /api/alerts", "viewer")
def alerts() -> list[ChannelStatus]:
    """List the webhook, e-mail and heartbeat that are set up, and how the last sending went."""
    return services().notifier.channels()


@api(blueprint, "POST /api/alerts/test", "manager")
def test_alerts() -> list[ChannelStatus]:
    """Send a test through each alert channel now."""
    return services().notifier.send_test(current_user().name)


@api(blueprint, "GET /metrics", "viewer", media="text/plain")
def metrics() -> flask.Response:
    """Return the metrics for Prometheus."""
    healthy = host().healthy()
    jobs: Mapping[str, int] = {}
    with contextlib.suppress(UserError, JobError):
        jobs = host().jobs.counts() if healthy else {}
    snapshot = host().snapshot()
    verdict, snapshot = verdict_on(snapshot), snapshot._replace(meters=_with_stored_contacts(snapshot))
    text = generate_latest(SnapshotCollector(snapshot, healthy, jobs, verdict))
    text += generate_latest(TotalsCollector(read_totals(host().data), host().site))
    return flask.Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")


@api(blueprint, "GET /api/openapi.json", "viewer")
def description() -> dict[str, Any]:
    """Return this OpenAPI document."""
    return openapi.build_document(flask.current_app)
