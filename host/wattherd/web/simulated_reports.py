"""Reports that need a simulation, and so are made in the background."""

from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from wattherd.control.messages import MeterFinding
from wattherd.loads import LoadOptions, parse_load
from wattherd.report import build, page, tables
from wattherd.report.build import ReportOptions
from wattherd.report.job_list import parse_jobs
from wattherd.site import read_site
from wattherd.web.background import ReportProgress, RunKind
from wattherd.web.rules import Rules, rules_of

CACHE_FOLDER = "reports"
"""Past prices are kept here in the data folder, apart from the live feeds' files, which only the host writes."""
OPTION_LABELS = {
    "unit": "Unit",
    "values": "Energy per",
    "stamps": "Times mark the",
    "dates": "Order in dates",
    "decimal": "Decimal mark",
    "drawn": "Power drawn is",
    "timezone": "Time zone",
    "column": "Columns",
    "sheet": "Sheet",
    "scale": "Scale",
    "encoding": "Encoding",
}
"""The upload form's field for each of the export reader's options."""


class RecordedPeriod(NamedTuple):
    start: float
    end: float


class Upload(NamedTuple):
    """A meter export and perhaps a job list, which lie in `folder` as "load" and "jobs"."""

    folder: Path
    load_name: str
    jobs_name: str | None
    timezone: str | None
    options: LoadOptions


class ReportTask(NamedTuple):
    title: str
    source: RecordedPeriod | Upload
    site_path: Path
    data: Path
    meter_timing: dict[str, float]
    """The fields of `MeterTiming` that the user chose."""
    meter_findings: tuple[MeterFinding, ...]


class FinishedReport(NamedTuple):
    figures: tables.ReportReply
    html: str
    proposal: Rules | None
    """The site's rules with the recommended limit in them, if that is a change, under the revision that they had."""


def as_field(name: str, value: str = "") -> str:
    """Return the words by which the reader's messages ask for a field of the upload form."""
    return f"“{OPTION_LABELS[name]}{f': {value}' if value else ''}” in the form"


def make_report(task: ReportTask, progress: ReportProgress) -> FinishedReport:
    """Make the report, with a sweep of other limits. This runs in the child process."""
    site, source = read_site(task.site_path), task.source
    options = ReportOptions(sweep=True, hurry=True, meter_timing=task.meter_timing, meter_findings=task.meter_findings)
    if isinstance(source, RecordedPeriod):
        report = build.recorded(site, task.data, source.start, source.end, options, progress)
    else:
        timezone = ZoneInfo(source.timezone or site.settings.timezone)
        data = (source.folder / "load").read_bytes()
        recording = parse_load(data, source.load_name, timezone, source.options, spell_option=as_field)
        if source.jobs_name:
            options = options._replace(jobs=parse_jobs((source.folder / "jobs").read_bytes(), source.jobs_name))
        report = build.simulated(site, recording, source.load_name, options, task.data / CACHE_FOLDER, progress)
    proposal = None
    if (recommended := report.recommended) and recommended.limit != recommended.replaces:
        proposal = rules_of(recommended.outcome.site)._replace(revision=rules_of(site).revision)
    return FinishedReport(tables.report_reply(report), page.body(report), proposal)


RUN_KIND = RunKind(
    "report",
    make_report,
    max_seconds=3600,
    timeout_cure="use a shorter period, or wattherd report",
    max_unfinished=5,
    max_finished=10,
)
