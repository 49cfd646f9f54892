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

CACHE_FOLDER = "reports"
"""Past prices are kept here in the data folder, apart from the live feeds' files, which only the host writes."""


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


def make_report(task: ReportTask, progress: ReportProgress) -> FinishedReport:
    """Make the report, with a sweep of other limits. This runs in the child process."""
    site, source = read_site(task.site_path), task.source
    options = ReportOptions(sweep=True, hurry=True, meter_timing=task.meter_timing, meter_findings=task.meter_findings)
    if isinstance(source, RecordedPeriod):
        report = build.recorded(site, task.data, source.start, source.end, options, progress)
    else:
        timezone = ZoneInfo(source.timezone or site.settings.timezone)
        recording = parse_load((source.folder / "load").read_bytes(), source.load_name, timezone, source.options)
        if source.jobs_name:
            options = options._replace(jobs=parse_jobs((source.folder / "jobs").read_bytes(), source.jobs_name))
        report = build.simulated(site, recording, source.load_name, options, task.data / CACHE_FOLDER, progress)
    return FinishedReport(tables.report_reply(report), page.body(report))


RUN_KIND = RunKind(
    "report",
    make_report,
    max_seconds=3600,
    timeout_cure="use a shorter period, or wattherd report",
    max_unfinished=5,
    max_finished=10,
)
