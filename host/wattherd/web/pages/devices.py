"""Boards, meters, and where alerts go."""

import flask
from werkzeug import Response

from wattherd.meter_words import describe_finding
from wattherd.web import api_state
from wattherd.web.access import needs
from wattherd.web.context import host
from wattherd.web.layout import alarmed

blueprint = flask.Blueprint("devices", __name__)


@blueprint.get("/devices")
@needs("viewer")
def page() -> str:
    return flask.render_template(
        "devices.html",
        meters=sorted(api_state.meters(), key=lambda meter: not meter.error),
        findings={each.name: describe_finding(each) for each in host().snapshot().status.meter_findings},
        boards=sorted(api_state.boards(), key=lambda board: board.silent_seconds is not None and not board.errors),
        faulty_meters=alarmed(host().snapshot().alarms, "meter"),
        faulty_boards=alarmed(host().snapshot().alarms, "board"),
        channels=api_state.alerts(),
    )


@blueprint.post("/devices/test-alert")
@needs("manager")
def test_alert() -> Response:
    for channel in api_state.test_alerts():
        if channel.error:
            flask.flash(f"The {channel.name} could not be sent: {channel.error}", "bad")
        else:
            flask.flash(f"The {channel.name} was sent.", "good")
    return flask.redirect("/devices", 303)
