"""Previews of new rules. Each runs in a process of its own at a low priority, one at a time."""

import datetime
import logging
import math
import secrets
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wattherd.control.messages import MeterFinding
from wattherd.errors import UserError
from wattherd.report import scenarios
from wattherd.report.costs import peak_limit
from wattherd.report.formatting import meters_words
from wattherd.report.tables import meters_json
from wattherd.rpc.control_client import ControlClient
from wattherd.simulation import Load, Outcome, summarise
from wattherd.simulation.meters import played_meters, with_meters
from wattherd.simulation.outcome import score_limit
from wattherd.site import Site, parse_site
from wattherd.site.limits import Limit
from wattherd.store.history import History
from wattherd.store.records import Point
from wattherd.tariffs.feeds import past_market
from wattherd.web import background
from wattherd.web.background import carry_out, meter_findings, tell_progress
from wattherd.web.rules import Rules, differences

WEEK = 7 * 86400
KEPT = 20


class PreviewFigures(NamedTuple):
    peak_watts: float
    """The building's highest window mean."""
    work: float
    """As a share of what the nodes would do if they never stopped or slowed."""
    starts: int
    over: int
    """How many windows, or readings, went over a limit."""
    nodes_over: int
    """How many did so through the nodes' doing, which is the report's `windows_over`."""
    office_over: int
    """In how many the office and standby alone were over, which is the report's `office_windows_over`."""


class PreviewResult(NamedTuple):
    start: float
    end: float
    window_minutes: float
    before: PreviewFigures
    after: PreviewFigures
    points: list[Point]
    """The week under the new rules."""
    meters: list[dict[str, Any]]
    """How each meter was played, as in the report's JSON."""
    notes: list[str]
    """The same in words, and any warning about prices or carbon."""


class Preview(NamedTuple):
    id: str
    who: str
    revision: str
    """That of the rules which the new ones were made from."""
    rules: Rules
    changes: list[str]
    state: background.State = "waiting"
    progress: float = 0.0
    result: PreviewResult | None = None
    error: str = ""


class Previews:
    def __init__(self, host: ControlClient) -> None:
        self._host = host
        self._all: dict[str, Preview] = {}
        self._lock, self._turn = threading.Lock(), threading.Lock()

    def get(self, key: str) -> Preview | None:
        return self._all.get(key)

    def start(self, who: str, before: Rules, after: Rules, texts: tuple[str, str]) -> Preview:
        """`texts` are the site file's, before and after. An unfinished preview of the same person gives way."""
        preview = Preview(secrets.token_hex(8), who, before.revision, after, differences(before, after, done=False))
        with self._lock:
            earlier = [old.id for old in self._all.values() if old.who == who]
            self._all = dict([*self._all.items(), (preview.id, preview)][-KEPT:])
        for key in earlier:
            self._update(key, state="failed", error="A newer preview took its place.")
        threading.Thread(target=self._run, args=(preview.id, texts), name="preview", daemon=True).start()
        return preview

    def _update(self, key: str, **fields: Any) -> bool:
        """False if the preview has ended, or is no longer kept."""
        with self._lock:
            going = key in self._all and self._all[key].state in background.UNFINISHED
            if going:
                self._all[key] = self._all[key]._replace(**fields)
            return going

    def _run(self, key: str, texts: tuple[str, str]) -> None:
        with self._turn:
            try:
                if self._update(key, state="running"):
                    self._replay(key, texts)
            except (OSError, ValueError):
                logging.getLogger(__name__).exception("a preview failed")
            self._update(key, state="failed", error="The replay stopped before its end; see the host's log.")

    def _replay(self, key: str, texts: tuple[str, str]) -> None:
        host, end = self._host, self._host.now()
        task = {"data": str(host.data), "path": str(host.site.path), "texts": texts, "start": end - WEEK, "end": end}
        task["meter_findings"] = host.snapshot().status.meter_findings

        def hear(**news: Any) -> bool:
            if "result" in news:
                news["result"] = _result(*news["result"])
            return self._update(key, **news)

        background.follow("wattherd.web.previews", task, hear)


def _result(
    start: float, end: float, minutes: float, before: Any, after: Any, points: Any, *rest: Any
) -> PreviewResult:
    """From the lists that JSON made of it."""
    return PreviewResult(
        start, end, minutes, PreviewFigures(*before), PreviewFigures(*after), list(map(Point._make, points)), *rest
    )


POINTS = 168
MAX_SECONDS = 1800
LEAST_STEP_SECONDS = 10.0
"""The default pace. A site that samples faster is replayed in these steps, so that its preview takes no longer."""


def _step(site: Site) -> float:
    return max(site.settings.sample_seconds, LEAST_STEP_SECONDS)


def _points(outcome: Outcome) -> list[Point]:
    site, step, points = outcome.site, math.ceil(len(outcome.office) / POINTS), []
    for first in range(0, len(outcome.office), step):
        time, part = outcome.start + first * outcome.sample_seconds, slice(first, first + step)
        wall = datetime.datetime.fromtimestamp(time, site.settings.zone)
        free = 0.0 if outcome.free_peak is None else float(outcome.free_peak[part].max())
        limits = [limit for limit in site.building_limits if limit.cover(wall)]
        limit = min((max(limit.watts, free) if limit.follow_bill else limit.watts for limit in limits), default=None)
        office, cluster, running = outcome.office[part], outcome.cluster[part], outcome.running[part]
        means = (float(office.mean()), float(cluster.mean()), site.full_watts, float(running.mean()))
        points.append(Point(time, len(office) * outcome.sample_seconds, *means, limit, float((office + cluster).max())))
    return points


def _figures(outcome: Outcome, window: Limit) -> PreviewFigures:
    summary = summarise(outcome)
    return PreviewFigures(
        peak_watts=score_limit(window, outcome).peak_watts,
        work=summary.always_on_work_pct / 100,
        starts=outcome.starts,
        over=sum(score.all_windows_over for score in summary.limits),
        nodes_over=sum(score.windows_over for score in summary.limits),
        office_over=sum(score.office_windows_over for score in summary.limits),
    )


def compare(
    before: Site, after: Site, load: Load, findings: Sequence[MeterFinding], data: Path, progress: scenarios.Progress
) -> PreviewResult:
    """Play both sites as the report does. Both peaks are told by the same window, so that they can be compared."""
    main = peak_limit(after if after.limits else before)
    window = Limit(watts=0, window_minutes=main.window_minutes, rolling=main.rolling)
    meters = played_meters(after, findings, {})
    market, warnings = past_market(after, load.times[0], load.end or load.times[-1], data, live=True)
    stage = scenarios.stages(2, progress)

    def play(site: Site) -> Outcome:
        site = scenarios.with_settings(with_meters(site, meters), sample_seconds=_step(site))
        return scenarios.simulate_site(market._replace(site=site), load, progress=stage()).outcome

    old, new = play(before), play(after)
    return PreviewResult(
        start=new.start,
        end=new.start + new.seconds,
        window_minutes=window.window_minutes,
        before=_figures(old, window),
        after=_figures(new, window),
        points=_points(new),
        meters=meters_json(meters),
        notes=[meters_words(meters), *warnings],
    )


def _preview(task: dict[str, Any]) -> dict[str, PreviewResult]:
    before, after = (parse_site(text, Path(task["path"])) for text in task["texts"])
    times, watts = History(Path(task["data"])).office_load(task["start"], task["end"])
    if not times or task["end"] - times[0] < 3 * _step(before):
        raise UserError("There are no readings to replay yet. You can still save the change, and undo it later.")
    load = Load(times, watts, task["end"])
    return {"result": compare(before, after, load, meter_findings(task), Path(task["data"]), tell_progress)}


if __name__ == "__main__":
    carry_out(_preview, MAX_SECONDS, "you can still save the change, and undo it later")
