"""A study's own process."""

from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from wattherd.loads import LoadOptions, parse_load
from wattherd.report import compose, page, tables
from wattherd.report.compose import Choices, Report
from wattherd.report.swf import parse_jobs
from wattherd.site import read_site
from wattherd.web.background import carry_out, meter_findings, tell_progress

MOST_SECONDS = 3600
CACHE = "reports"
"""In the data folder, apart from the live feeds' files, which only the host writes."""


def _report(task: dict[str, Any]) -> Report:
    site, data, folder = read_site(Path(task["site"])), Path(task["data"]), Path(task["folder"])
    choices = Choices(sweep=True, hurry=True, meter_timing=task["meter_timing"], meter_findings=meter_findings(task))
    if "span" in task:
        return compose.recorded(site, data, task["span"][0], task["span"][1], choices, tell_progress)
    zone = ZoneInfo(task["timezone"] or site.settings.timezone)
    options = LoadOptions(**{**task["options"], "columns": tuple(task["options"]["columns"])})
    recording = parse_load((folder / "load").read_bytes(), task["load"], zone, options)
    if task["jobs"]:
        choices = choices._replace(jobs=parse_jobs((folder / "jobs").read_bytes(), task["jobs"]))
    return compose.simulated(site, recording, task["load"], choices, data / CACHE, tell_progress)


def _study(task: dict[str, Any]) -> dict[str, object]:
    report = _report(task)
    return {"result": tables.report_json(report), "body": page.body(report)}


if __name__ == "__main__":
    carry_out(_study, MOST_SECONDS, "use a shorter period, or wattherd report")
