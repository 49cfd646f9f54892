"""The routes that tell the present state: health, status, meters, boards, alerts and metrics."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import flask
from prometheus_client import generate_latest

from wattherd.alerts.notifier import ChannelStatus
from wattherd.errors import UserError
from wattherd.model.interfaces import BoardHealth
from wattherd.model.snapshot import MeterState
from wattherd.web.api import openapi
from wattherd.web.api.metrics import SnapshotCollector
from wattherd.web.api.routing import api
from wattherd.web.api.status_reply import StatusReply, status_reply
from wattherd.web.auth.access import current_user
from wattherd.web.context import host, services
from wattherd_scheduler.api.jobs import JobError

blueprint = flask.Blueprint("state", __name__)


class Health(NamedTuple):
    ok: bool


@api(blueprint, "GET /healthz", "anyone")
def health() -> Health:
    """Tell whether the control loop is turning. Answers 503 if it is not."""
    if not host().healthy():
        flask.abort(503, "The control loop is not turning.")
    return Health(True)


@api(blueprint, "GET /api/status", "viewer")
def status() -> StatusReply:
    """Return watts, limits, nodes, meters, boards, alarms and overrides, with reasons."""
    return status_reply(host().site, host().snapshot())


@api(blueprint, "GET /api/meters", "viewer")
def meters() -> tuple[MeterState, ...]:
    """List each meter's last reading, last contact and errors."""
    return host().snapshot().meters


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
    text = generate_latest(SnapshotCollector(host().snapshot(), healthy, jobs))
    return flask.Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")


@api(blueprint, "GET /api/openapi.json", "viewer")
def description() -> dict[str, Any]:
    """Return this OpenAPI document."""
    return openapi.build_document(flask.current_app)
