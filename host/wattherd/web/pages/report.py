"""The report: on a real period, or on an uploaded export."""

from collections.abc import Callable
from typing import TypeVar

import flask
from markupsafe import Markup
from werkzeug import Response
from werkzeug.datastructures import MultiDict

from wattherd.errors import UserError
from wattherd.loads.context import CHOICES
from wattherd.report import page as report_page
from wattherd.report.formatting import meters_words
from wattherd.simulation.meters import played_meters
from wattherd.site.meters import MAX_TIMING_SECONDS
from wattherd.web.api import reports
from wattherd.web.api.reports import MOST_UPLOAD_BYTES, Doubts, Period, SweepQuery
from wattherd.web.api.routing import RequestModel, validate
from wattherd.web.auth.access import requires_role
from wattherd.web.context import host, services
from wattherd.web.layout import local_time
from wattherd.web.studies import Study

blueprint = flask.Blueprint("report", __name__)
blueprint.url_value_preprocessor(reports.allow_upload)
Model = TypeVar("Model", bound=RequestModel)
DOUBTS = {
    "unit": "Unit",
    "values": "Energy per",
    "stamps": "A time marks the",
    "dates": "Order in dates",
    "decimal": "Decimal mark",
    "drawn": "Power drawn is",
}
METER_FIELDS = [
    ("meter_delay", "Delay, seconds", MAX_TIMING_SECONDS["delay_seconds"]),
    ("meter_refresh", "Seconds between new values", MAX_TIMING_SECONDS["refresh_seconds"]),
    ("meter_average", "Averaging, seconds", MAX_TIMING_SECONDS["average_seconds"]),
]


def _filled(model: type[Model], fields: MultiDict[str, str]) -> Model:
    return validate(model, {key: text for key, value in fields.items() if key != "csrf" and (text := value.strip())})


def _meter_form() -> dict[str, object]:
    """Return what the template of the meter's fields needs."""
    own = played_meters(host().site, host().snapshot().status.meter_findings, {})
    return {"meter_fields": METER_FIELDS, "own_meters": meters_words(own)}


def _download(body: Markup) -> Response:
    html = report_page.standalone(host().site.settings.name, body)
    return flask.Response(html, headers={"Content-Disposition": 'attachment; filename="wattherd-report.html"'})


def _begin(start: Callable[[], Study]) -> Response:
    try:
        return flask.redirect(flask.url_for(".study", key=start().id), 303)
    except UserError as error:
        flask.flash(str(error)[:1500], "bad")
        return flask.redirect(flask.url_for(".exports"), 303)


@blueprint.get("/report")
@requires_role("viewer")
def page() -> str:
    period = _filled(Period, flask.request.args)
    start, end = period.span()
    try:
        body, trouble = report_page.body(reports.measured(period)), ""
    except UserError as error:
        body, trouble = Markup(), str(error)
    days = {"from": local_time(start).date(), "to": local_time(end - 1).date()}
    return flask.render_template("report.html", body=body, trouble=trouble, days=days, **_meter_form())


@blueprint.get("/report.html")
@requires_role("viewer")
def download() -> Response:
    return _download(report_page.body(reports.measured(_filled(Period, flask.request.args))))


@blueprint.post("/report/sweep")
@requires_role("user")
def sweep() -> Response:
    return _begin(lambda: reports.sweep(_filled(SweepQuery, flask.request.form)))


@blueprint.get("/report/exports")
@requires_role("viewer")
def exports() -> str:
    doubts = [(name, title, CHOICES[name]) for name, title in DOUBTS.items()]
    studies, megabytes = services().studies.recent(), MOST_UPLOAD_BYTES // 10**6
    return flask.render_template(
        "report_upload.html", doubts=doubts, studies=studies, megabytes=megabytes, **_meter_form()
    )


@blueprint.post("/report/exports")
@requires_role("user")
def upload() -> Response:
    return _begin(lambda: reports.upload(_filled(Doubts, flask.request.form)))


@blueprint.get("/report/exports/<key>")
@requires_role("viewer")
def study(key: str) -> str | Response:
    found, body = reports.study(key), Markup(services().studies.body(key) or "")
    if body and "download" in flask.request.args:
        return _download(body)
    return flask.render_template("report_study.html", study=found, body=body)
