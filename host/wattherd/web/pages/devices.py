"""The Devices page, which shows meters, boards and where alerts go."""

import flask
from werkzeug import Response

from wattherd.model.describe import describe_finding
from wattherd.web.api import status
from wattherd.web.auth.access import requires_role
from wattherd.web.context import host
from wattherd.web.layout import names_with_alarms

blueprint = flask.Blueprint("devices", __name__)


@blueprint.get("/devices")
@requires_role("viewer")
def page() -> str:
    return flask.render_template(
        "devices.html",
        meters=sorted(status.meters(), key=lambda meter: not meter.error),
        findings={each.name: describe_finding(each) for each in host().snapshot().status.meter_findings},
        boards=sorted(status.boards(), key=lambda board: board.silent_seconds is not None and not board.errors),
        meters_with_alarms=names_with_alarms(host().snapshot().alarms, "meter"),
        boards_with_alarms=names_with_alarms(host().snapshot().alarms, "board"),
        channels=status.alerts(),
    )


@blueprint.post("/devices/test-alert")
@requires_role("manager")
def test_alert() -> Response:
    for channel in status.test_alerts():
        if channel.error:
            flask.flash(f"The {channel.name} could not be sent: {channel.error}", "bad")
        else:
            flask.flash(f"The {channel.name} was sent.", "good")
    return flask.redirect("/devices", 303)
