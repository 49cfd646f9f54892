"""The Report pages, for a real period and for an uploaded export."""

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
from wattherd.web.api.reports import MAX_UPLOAD_BYTES, DaysQuery, SweepQuery, UploadQuery
from wattherd.web.api.routing import RequestModel, validate
from wattherd.web.auth.access import requires_role
from wattherd.web.context import host, services
from wattherd.web.layout import local_time

blueprint = flask.Blueprint("report", __name__)
blueprint.url_value_preprocessor(reports.allow_upload)
Model = TypeVar("Model", bound=RequestModel)
LOAD_OPTION_TITLES = {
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


def _read_form(model: type[Model], fields: MultiDict[str, str]) -> Model:
    """Return the model made from the fields that are not blank."""
    return validate(model, {key: text for key, value in fields.items() if key != "csrf" and (text := value.strip())})


def _meter_form() -> dict[str, object]:
    """Return what the template of the meter's fields needs."""
    own = played_meters(host().site, host().snapshot().status.meter_findings, {})
    return {"meter_fields": METER_FIELDS, "own_meters": meters_words(own)}


def _download(body: Markup) -> Response:
    html = report_page.standalone(host().site.settings.name, body)
    return flask.Response(html, headers={"Content-Disposition": 'attachment; filename="wattherd-report.html"'})


def _start_and_redirect(start: Callable[[], reports.SimulatedReport]) -> Response:
    try:
        return flask.redirect(flask.url_for(".simulated", key=start().id), 303)
    except UserError as error:
        flask.flash(str(error)[:1500], "bad")
        return flask.redirect(flask.url_for(".exports"), 303)


@blueprint.get("/report")
@requires_role("viewer")
def page() -> str:
    period = _read_form(DaysQuery, flask.request.args)
    start, end = period.span()
    try:
        body, error_text = report_page.body(reports.measured_report(period)), ""
    except UserError as error:
        body, error_text = Markup(), str(error)
    days = {"from": local_time(start).date(), "to": local_time(end - 1).date()}
    return flask.render_template("report.html", body=body, error_text=error_text, days=days, **_meter_form())


@blueprint.get("/report.html")
@requires_role("viewer")
def download() -> Response:
    return _download(report_page.body(reports.measured_report(_read_form(DaysQuery, flask.request.args))))


@blueprint.post("/report/sweep")
@requires_role("user")
def sweep() -> Response:
    return _start_and_redirect(lambda: reports.sweep(_read_form(SweepQuery, flask.request.form)))


@blueprint.get("/report/exports")
@requires_role("viewer")
def exports() -> str:
    load_options = [(name, title, CHOICES[name]) for name, title in LOAD_OPTION_TITLES.items()]
    runs, megabytes = services().report_runner.recent(), MAX_UPLOAD_BYTES // 10**6
    return flask.render_template(
        "report_upload.html", load_options=load_options, runs=runs, megabytes=megabytes, **_meter_form()
    )


@blueprint.post("/report/exports")
@requires_role("user")
def upload() -> Response:
    return _start_and_redirect(lambda: reports.upload(_read_form(UploadQuery, flask.request.form)))


@blueprint.get("/report/exports/<key>")
@requires_role("viewer")
def simulated(key: str) -> str | Response:
    run = reports.find_run(key)
    latest = run.latest
    body = Markup(latest.result.html if latest.result else "")
    if body and "download" in flask.request.args:
        return _download(body)
    return flask.render_template("report_run.html", title=run.task.title, run=latest, body=body)
