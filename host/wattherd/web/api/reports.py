"""The report: on a real period at once, and with a simulation in the background."""

import dataclasses
import datetime
import re
from typing import Annotated, Any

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
from wattherd.web.api.routing import RequestModel, api
from wattherd.web.auth.access import current_user
from wattherd.web.context import host, services
from wattherd.web.studies import Study

blueprint = flask.Blueprint("reports_api", __name__)
MOST_UPLOAD_BYTES = 200_000_000
Word = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class Period(RequestModel):
    first: datetime.date | None = Field(default=None, alias="from", description="30 days in all by default.")
    last: datetime.date | None = Field(default=None, alias="to", description="Today by default.")

    def span(self) -> tuple[float, float]:
        return build.period_of_days(host().site, self.first, self.last, host().now())


def _seconds(key: str, description: str) -> Any:
    return Field(default=None, ge=0, le=MAX_TIMING_SECONDS[key], allow_inf_nan=False, description=description)


class MeterChoice(RequestModel):
    """The meter to play. What is left out is as the site states it, or as the host has learnt it."""

    meter_delay: float | None = _seconds("delay_seconds", "Seconds until a value arrives.")
    meter_refresh: float | None = _seconds("refresh_seconds", "Seconds between new values.")
    meter_average: float | None = _seconds("average_seconds", "Seconds that a value is the mean of.")

    def timing(self) -> dict[str, float]:
        """Return the fields of `MeterTiming` that were chosen."""
        seconds = (self.meter_delay, self.meter_refresh, self.meter_average)
        return {key: value for key, value in zip(MeterTiming._fields, seconds, strict=True) if value is not None}


class SweepQuery(Period, MeterChoice):
    """A real period, and the meter to play on it."""


class Doubts(MeterChoice):
    """The flags of `wattherd load`, and the meter to play."""

    timezone: Annotated[Word, AfterValidator(known_timezone)] | None = None
    unit: Word | None = None
    values: Word | None = None
    stamps: Word | None = None
    dates: Word | None = None
    decimal: Word | None = None
    drawn: Word | None = None
    column: Word = Field(default="", description="Several are joined by a +.")
    sheet: Word | None = None
    encoding: Word | None = None

    def options(self) -> LoadOptions:
        columns = tuple(filter(None, map(str.strip, self.column.split("+"))))
        return LoadOptions(
            columns=columns, **self.model_dump(exclude={"timezone", "column", *MeterChoice.model_fields})
        )


def allow_upload(endpoint: str | None, values: object) -> None:
    """Runs before the check of the form's CSRF token, which reads the whole form."""
    if endpoint and endpoint.endswith(".upload"):
        flask.request.max_content_length = MOST_UPLOAD_BYTES


blueprint.url_value_preprocessor(allow_upload)


def measured(period: Period) -> Report:
    return build.recorded(host().site, host().data, *period.span(), ReportOptions())


def _name(file: FileStorage) -> str:
    return "".join(filter(str.isprintable, re.split(r"[/\\]", file.filename or "")[-1]))[-100:] or "upload"


@api(blueprint, "GET /api/report", "viewer")
def report(query: Period) -> dict[str, Any]:
    """Peak, energy, money, CO2 and work of a real period, beside three other ways to run the cluster."""
    return tables.report_json(measured(query))


@api(blueprint, "POST /api/reports/sweep", "user", status=202)
def sweep(query: SweepQuery) -> Study:
    """Try other limits on a real period, in the background."""
    task = {"span": query.span(), "meter_timing": query.timing()}
    return services().studies.start(current_user().name, "Other limits on a real period", task, {})


@api(blueprint, "POST /api/reports/upload", "user", status=202)
def upload(query: Doubts) -> Study:
    """Simulate the site on the meter export in the form's file `load`, with any job list in `jobs`."""
    files = {key: file for key in ("load", "jobs") if (file := flask.request.files.get(key))}
    if "load" not in files:
        raise UserError("no export came with the form; choose a file, or send one as load")
    task = {
        "load": _name(files["load"]),
        "jobs": _name(files["jobs"]) if "jobs" in files else None,
        "timezone": query.timezone,
        "meter_timing": query.timing(),
        "options": dataclasses.asdict(query.options()),
    }
    return services().studies.start(current_user().name, _name(files["load"]), task, files)


@api(blueprint, "GET /api/reports/<key>", "viewer")
def study(key: str) -> Study:
    """A report's progress, and its result once it has one."""
    return services().studies.get(key) or flask.abort(404, "That report is gone; make it again.")
