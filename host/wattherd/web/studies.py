"""Reports that need a simulation. Each runs in a process of its own at a low priority, one at a time."""

import functools
import logging
import secrets
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from werkzeug.datastructures import FileStorage

from wattherd.errors import UserError
from wattherd.loads import LoadOptions, parse_load
from wattherd.report import build, page, tables
from wattherd.report.build import Report, ReportOptions
from wattherd.report.job_list import parse_jobs
from wattherd.rpc.control_client import ControlClient
from wattherd.site import read_site
from wattherd.web import background
from wattherd.web.background import carry_out, meter_findings, tell_progress

KEPT, MOST_WAITING = 10, 5


class Study(NamedTuple):
    id: str
    who: str
    title: str
    state: background.State = "waiting"
    progress: float = 0.0
    result: dict[str, Any] | None = None
    """What `wattherd report --json` prints."""
    error: str = ""


class Studies:
    def __init__(self, host: ControlClient) -> None:
        self._host = host
        self._all: dict[str, Study] = {}
        self._bodies: dict[str, str] = {}
        self._lock, self._turn = threading.Lock(), threading.Lock()

    def get(self, key: str) -> Study | None:
        return self._all.get(key)

    def body(self, key: str) -> str | None:
        """The HTML of one that is done."""
        return self._bodies.get(key)

    def recent(self) -> list[Study]:
        with self._lock:
            return list(reversed(self._all.values()))

    def start(self, who: str, title: str, task: Mapping[str, Any], files: Mapping[str, FileStorage]) -> Study:
        """`files` are kept under their keys until it ends. An unfinished study of the same person gives way."""
        going = [old for old in self.recent() if old.state in background.UNFINISHED]
        if sum(old.who != who for old in going) >= MOST_WAITING:
            raise UserError(f"{MOST_WAITING} other reports are being made, which is the limit; try again later")
        try:
            folder = tempfile.TemporaryDirectory(prefix="wattherd-report-")
            for name, file in files.items():
                file.save(Path(folder.name) / name)
        except OSError as error:
            raise UserError(f"the host cannot keep the upload ({error.strerror}); check its disk") from None
        for old in going:
            if old.who == who:
                self._update(old.id, state="failed", error="A newer report took its place.")
        study = Study(secrets.token_hex(8), who, title)
        with self._lock:
            self._all[study.id] = study
            for key in [key for key, old in self._all.items() if old.state in ("done", "failed")][:-KEPT]:
                del self._all[key]
                self._bodies.pop(key, None)
        threading.Thread(target=self._run, args=(study.id, task, folder), name="report", daemon=True).start()
        return study

    def _update(self, key: str, body: str = "", **fields: Any) -> bool:
        """False if the study has ended."""
        with self._lock:
            if key not in self._all or self._all[key].state in ("done", "failed"):
                return False
            if body:
                self._bodies[key] = body
            self._all[key] = self._all[key]._replace(**fields)
            return True

    def _run(self, key: str, task: Mapping[str, Any], folder: "tempfile.TemporaryDirectory[str]") -> None:
        places = {"folder": folder.name, "data": str(self._host.data), "site": str(self._host.site.path)}
        with folder, self._turn:
            try:
                task = {**task, "meter_findings": self._host.snapshot().status.meter_findings}
                if self._update(key, state="running"):
                    background.follow("wattherd.web.studies", {**task, **places}, functools.partial(self._update, key))
            except (OSError, ValueError):
                logging.getLogger(__name__).exception("a report failed")
        self._update(key, state="failed", error="The report stopped before its end; see the host's log.")


MOST_SECONDS = 3600
CACHE = "reports"
"""In the data folder, apart from the live feeds' files, which only the host writes."""


def _report(task: dict[str, Any]) -> Report:
    site, data, folder = read_site(Path(task["site"])), Path(task["data"]), Path(task["folder"])
    choices = ReportOptions(
        sweep=True, hurry=True, meter_timing=task["meter_timing"], meter_findings=meter_findings(task)
    )
    if "span" in task:
        return build.recorded(site, data, task["span"][0], task["span"][1], choices, tell_progress)
    zone = ZoneInfo(task["timezone"] or site.settings.timezone)
    options = LoadOptions(**{**task["options"], "columns": tuple(task["options"]["columns"])})
    recording = parse_load((folder / "load").read_bytes(), task["load"], zone, options)
    if task["jobs"]:
        choices = choices._replace(jobs=parse_jobs((folder / "jobs").read_bytes(), task["jobs"]))
    return build.simulated(site, recording, task["load"], choices, data / CACHE, tell_progress)


def _study(task: dict[str, Any]) -> dict[str, object]:
    report = _report(task)
    return {"result": tables.report_json(report), "body": page.body(report)}


if __name__ == "__main__":
    carry_out(_study, MOST_SECONDS, "use a shorter period, or wattherd report")
