"""The present, for programs."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import flask

from wattherd.alerts.channels import SendError, send
from wattherd.alerts.notifier import ChannelStatus
from wattherd.alerts.state import AlertEvent
from wattherd.errors import UserError
from wattherd.model.describe import describe
from wattherd.model.interfaces import BoardHealth
from wattherd.model.snapshot import MeterState
from wattherd.web.api import openapi
from wattherd.web.api.metrics import exposition
from wattherd.web.api.routing import api
from wattherd.web.auth.access import current_user
from wattherd.web.context import host, services
from wattherd_scheduler.api.jobs import JobError

blueprint = flask.Blueprint("state", __name__)


class Health(NamedTuple):
    ok: bool


@api(blueprint, "GET /healthz", "anyone")
def health() -> Health:
    """Whether the control loop is turning. Answers 503 if it is not."""
    if not host().healthy():
        flask.abort(503, "The control loop is not turning.")
    return Health(True)


@api(blueprint, "GET /api/status", "viewer")
def status() -> dict[str, Any]:
    """Watts, limits, nodes, meters, boards, alarms and overrides, with reasons."""
    return describe(host().site, host().snapshot())


@api(blueprint, "GET /api/meters", "viewer")
def meters() -> tuple[MeterState, ...]:
    """Each meter's last reading, last contact and errors."""
    return host().snapshot().meters


@api(blueprint, "GET /api/boards", "viewer")
def boards() -> tuple[BoardHealth, ...]:
    """Each board's last contact, version and errors."""
    return host().snapshot().boards


@api(blueprint, "GET /api/alerts", "viewer")
def alerts() -> list[ChannelStatus]:
    """The webhook, e-mail and heartbeat that are set up, and how the last sending went."""
    return services().notifier.channels()


@api(blueprint, "POST /api/alerts/test", "manager")
def test_alerts() -> list[ChannelStatus]:
    """Send a test through each of them now."""
    now, tried = host().now(), []
    text = f"{current_user().name} sent this"
    event = AlertEvent(incident="test", state="test", key="test", text=text, since=now, time=now)
    for channel in alerts():
        try:
            send(channel.name, host().site, [event])
            tried.append(ChannelStatus(channel.name, now))
        except SendError as error:
            tried.append(channel._replace(error=str(error)))
    return tried


@api(blueprint, "GET /metrics", "viewer", media="text/plain")
def metrics() -> flask.Response:
    """The present, for Prometheus."""
    healthy = host().healthy()
    jobs: Mapping[str, int] = {}
    with contextlib.suppress(UserError, JobError):
        jobs = host().jobs.counts() if healthy else {}
    text = exposition(host().snapshot(), healthy, jobs)
    return flask.Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")


@api(blueprint, "GET /api/openapi.json", "viewer")
def description() -> dict[str, Any]:
    """This description."""
    return openapi.describe(flask.current_app)
