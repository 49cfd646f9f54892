"""The report's routes. One on a real period answers at once, and one with a simulation runs in the background."""

import datetime
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import flask
from pydantic import AfterValidator, Field
from werkzeug.datastructures import FileStorage

from wattherd.control.messages import MeterTiming
from wattherd.errors import UserError
from wattherd.loads import LoadOptions
from wattherd.report import build, tables
from wattherd.report.build import Report, ReportOptions
from wattherd.site.meters import MAX_TIMING_SECONDS
from wattherd.site.settings import known_timezone
from wattherd.web.api.routing import FILE_SCHEMA, RawBody, RequestModel, api
from wattherd.web.auth.access import current_user
from wattherd.web.background import BackgroundRun, RunState
from wattherd.web.context import host, services
from wattherd.web.simulated_reports import FinishedReport, RecordedPeriod, ReportTask, Upload

blueprint = flask.Blueprint("reports_api", __name__)
MAX_UPLOAD_BYTES = 200_000_000
UPLOAD_FORM = RawBody(
    "multipart/form-data",
    {"type": "object", "properties": {"load": FILE_SCHEMA, "jobs": FILE_SCHEMA}, "required": ["load"]},
)
_PLUS_BETWEEN_NAMES = re.compile(r"(?<!\b[A-Za-z])\+|\+(?=\w)")
"""A plus that joins two columns, and is not the end of a name such as "A+"."""
ShortText = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class DaysQuery(RequestModel):
    first: datetime.date | None = Field(default=None, alias="from", description="30 days in all by default.")
    last: datetime.date | None = Field(default=None, alias="to", description="Today by default.")

    def span(self) -> tuple[float, float]:
        return build.period_of_days(host().site, self.first, self.last, host().now())


def _seconds(key: str, description: str) -> Any:
    return Field(default=None, ge=0, le=MAX_TIMING_SECONDS[key], allow_inf_nan=False, description=description)


class MeterChoice(RequestModel):
    """The meter to simulate. What is left out is as the site states it, or as the host has learnt it."""

    meter_delay: float | None = _seconds("delay_seconds", "Seconds until a value arrives.")
    meter_refresh: float | None = _seconds("refresh_seconds", "Seconds between new values.")
    meter_average: float | None = _seconds("average_seconds", "Seconds that a value is the mean of.")

    def timing(self) -> dict[str, float]:
        """Return the fields of `MeterTiming` that were chosen."""
        seconds = (self.meter_delay, self.meter_refresh, self.meter_average)
        return {key: value for key, value in zip(MeterTiming._fields, seconds, strict=True) if value is not None}


class SweepQuery(DaysQuery, MeterChoice):
    """A real period, and the meter to simulate on it."""


class UploadQuery(MeterChoice):
    """The flags of `wattherd load`, and the meter to simulate."""

    timezone: Annotated[ShortText, AfterValidator(known_timezone)] | None = None
    unit: ShortText | None = None
    values: ShortText | None = None
    stamps: ShortText | None = None
    dates: ShortText | None = None
    decimal: ShortText | None = None
    drawn: ShortText | None = None
    column: ShortText = Field(default="", description="Several are joined by a +.")
    sheet: ShortText | None = None
    scale: float | None = Field(default=None, allow_inf_nan=False)
    encoding: ShortText | None = None

    def options(self) -> LoadOptions:
        columns = tuple(filter(None, map(str.strip, _PLUS_BETWEEN_NAMES.split(self.column))))
        return LoadOptions(
            columns=columns, **self.model_dump(exclude={"timezone", "column", *MeterChoice.model_fields})
        )


def allow_upload(endpoint: str | None, values: object) -> None:
    """Raise an upload's size limit. This must run before the check of the CSRF token, which reads the whole form."""
    if endpoint and endpoint.endswith(".upload"):
        flask.request.max_content_length = MAX_UPLOAD_BYTES


blueprint.url_value_preprocessor(allow_upload)


class SimulatedReport(NamedTuple):
    id: str
    who: str
    title: str
    state: RunState
    progress: float
    result: tables.ReportReply | None
    error: str


def _reply(run: BackgroundRun[ReportTask, FinishedReport]) -> SimulatedReport:
    latest = run.latest
    figures = latest.result.figures if latest.result else None
    return SimulatedReport(run.id, run.who, run.task.title, latest.state, latest.progress, figures, latest.error)


def _start(
    title: str, source: RecordedPeriod | Upload, meter: MeterChoice, cleanup: Callable[[], None] = lambda: None
) -> SimulatedReport:
    findings = host().snapshot().status.meter_findings
    task = ReportTask(title, source, host().site.path, host().data, meter.timing(), findings)
    return _reply(services().report_runner.start(current_user().name, task, cleanup))


def find_run(key: str) -> BackgroundRun[ReportTask, FinishedReport]:
    return services().report_runner.get(key) or flask.abort(404, "That report is gone; make it again.")


def measured_report(period: DaysQuery) -> Report:
    return build.recorded(host().site, host().data, *period.span(), ReportOptions())


def _file_name(file: FileStorage) -> str:
    """Return the upload's name without its folders, short and printable."""
    return "".join(filter(str.isprintable, re.split(r"[/\\]", file.filename or "")[-1]))[-100:] or "upload"


@api(blueprint, "GET /api/report", "viewer")
def report(query: DaysQuery) -> tables.ReportReply:
    """Return peak, energy, money, CO2 and work of a real period, beside three other ways to run the cluster."""
    return tables.report_reply(measured_report(query))


@api(blueprint, "POST /api/reports/sweep", "user", status=202)
def sweep(query: SweepQuery) -> SimulatedReport:
    """Try other limits on a real period, in the background."""
    return _start("Other limits on a real period", RecordedPeriod(*query.span()), query)


@api(blueprint, "POST /api/reports/upload", "user", status=202, raw_body=UPLOAD_FORM)
def upload(query: UploadQuery) -> SimulatedReport:
    """Simulate the site on the meter export in the form's file `load`, with any job list in `jobs`."""
    files = {key: file for key in ("load", "jobs") if (file := flask.request.files.get(key))}
    if "load" not in files:
        raise UserError("no export came with the form; choose a file, or send one as load")
    services().report_runner.check_room(current_user().name)
    try:
        folder = tempfile.TemporaryDirectory(prefix="wattherd-report-")
        for name, file in files.items():
            file.save(Path(folder.name) / name)
    except OSError as error:
        raise UserError(f"the host cannot keep the upload ({error.strerror}); check its disk") from None
    names = {key: _file_name(file) for key, file in files.items()}
    source = Upload(Path(folder.name), names["load"], names.get("jobs"), query.timezone, query.options())
    return _start(source.load_name, source, query, folder.cleanup)


@api(blueprint, "GET /api/reports/<key>", "viewer")
def study(key: str) -> SimulatedReport:
    """Return a simulated report's progress, and its result once it has one."""
    return _reply(find_run(key))
