"""The Report pages, for a real period and for an uploaded export."""

import dataclasses
import datetime
from collections.abc import Callable
from typing import TypeVar

import flask
from markupsafe import Markup
from werkzeug import Response
from werkzeug.datastructures import MultiDict

from wattherd.errors import UserError
from wattherd.loads.context import CHOICES
from wattherd.report import notes
from wattherd.report import page as report_page
from wattherd.report.formatting import meters_words
from wattherd.simulation.meters import played_meters
from wattherd.site.meters import MAX_TIMING_SECONDS
from wattherd.tariffs.peaks import PeakRule
from wattherd.web.api import reports
from wattherd.web.api import rules as api_rules
from wattherd.web.api.reports import MAX_UPLOAD_BYTES, DaysQuery, SweepQuery, UploadQuery
from wattherd.web.api.routing import RequestModel, validate
from wattherd.web.auth.access import requires_role
from wattherd.web.context import host, services
from wattherd.web.layout import local_time
from wattherd.web.pages import tariff
from wattherd.web.simulated_reports import OPTION_LABELS, ReportTask, Upload

blueprint = flask.Blueprint("report", __name__)
blueprint.url_value_preprocessor(reports.allow_upload)
blueprint.add_url_rule("/report/tariff", "tariff", tariff.page)
blueprint.add_url_rule("/report/tariff", "save_tariff", tariff.save, methods=["POST"])
Model = TypeVar("Model", bound=RequestModel)
METER_FIELDS = [
    ("meter_delay", "Delay, seconds", MAX_TIMING_SECONDS["delay_seconds"]),
    ("meter_refresh", "Seconds between new values", MAX_TIMING_SECONDS["refresh_seconds"]),
    ("meter_average", "Averaging, seconds", MAX_TIMING_SECONDS["average_seconds"]),
]


def _read_form(model: type[Model], fields: MultiDict[str, str]) -> Model:
    """Return the model made from the fields that are not blank."""
    names = {field.alias or name for name, field in model.model_fields.items()}
    return validate(model, {key: text for key, value in fields.items() if key in names and (text := value.strip())})


def _meter_form() -> dict[str, object]:
    """Return what the template of the meter's fields needs."""
    own = played_meters(host().site, host().snapshot().status.meter_findings, {})
    return {"meter_fields": METER_FIELDS, "own_meters": meters_words(own)}


def _upload_form(earlier: ReportTask | None = None) -> dict[str, object]:
    """Return what the template of the upload form needs. It is filled in as it was for an earlier upload."""
    given: dict[str, object] = {}
    if earlier and isinstance(source := earlier.source, Upload):
        given = dataclasses.asdict(source.options)
        given |= {"timezone": source.timezone, "column": " + ".join(source.options.columns)}
    return {"labels": OPTION_LABELS, "choices": CHOICES, "given": given, **_meter_form()}


def _bills() -> dict[str, dict[str, datetime.date]]:
    """Return the first and last day of the present bill and of the one before, by their titles."""
    rule, day = PeakRule.of(host().site), datetime.timedelta(days=1)
    present = rule.month_around(local_time(host().now()).date())
    months = {"This bill": present, "The last bill": rule.month_around(present[0] - day)}
    return {title: {"from": first, "to": following - day} for title, (first, following) in months.items()}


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
    return flask.render_template(
        "report.html", body=body, error_text=error_text, days=days, bills=_bills(), **_meter_form()
    )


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
    site = host().site
    return flask.render_template(
        "report_upload.html",
        runs=services().report_runner.recent(),
        megabytes=MAX_UPLOAD_BYTES // 10**6,
        tariff=notes.on_tariff(site),
        has_demand_charge=bool(site.tariff and site.tariff.demand),
        **_upload_form(),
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
    before, _, after = body.partition(report_page.ACTIONS)
    return flask.render_template(
        "report_run.html",
        key=key,
        title=run.task.title,
        run=latest,
        before=before,
        after=after,
        is_upload=isinstance(run.task.source, Upload),
        **_upload_form(run.task),
    )


@blueprint.post("/report/exports/<key>/apply")
@requires_role("manager")
def apply(key: str) -> Response:
    """Begin the usual preview of the rules with the recommended limit in them."""
    result = reports.find_run(key).latest.result
    if not (result and result.proposal):
        flask.abort(404, "That report recommends no change.")
    try:
        preview = api_rules.start_preview(api_rules.NewRules(**result.proposal._asdict()))
    except UserError as error:
        flask.flash(f"{str(error)[:1500]} Make the report again.", "bad")
        return flask.redirect(flask.url_for(".simulated", key=key), 303)
    return flask.redirect(flask.url_for("limits.preview", key=preview.id), 303)
