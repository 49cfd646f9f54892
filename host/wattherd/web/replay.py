"""A preview's own process."""

import datetime
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wattherd.control.messages import MeterFinding
from wattherd.errors import UserError
from wattherd.report import runs
from wattherd.report.figures import peak_limit
from wattherd.report.tables import meters_json
from wattherd.report.wording import meters_words
from wattherd.simulation import Load, Outcome, summarise
from wattherd.simulation.meters import played_meters, with_meters
from wattherd.simulation.outcome import score_limit
from wattherd.site import Site, parse_site
from wattherd.site.limits import Limit
from wattherd.store.history import History
from wattherd.store.records import Point
from wattherd.tariffs.past import past_market
from wattherd.web.background import carry_out, meter_findings, tell_progress
from wattherd.web.previews import Figures, Result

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


def _figures(outcome: Outcome, window: Limit) -> Figures:
    summary = summarise(outcome)
    return Figures(
        peak_watts=score_limit(window, outcome).peak_watts,
        work=summary.always_on_work_pct / 100,
        starts=outcome.starts,
        over=sum(score.all_windows_over for score in summary.limits),
        nodes_over=sum(score.windows_over for score in summary.limits),
        office_over=sum(score.office_windows_over for score in summary.limits),
    )


def compare(
    before: Site, after: Site, load: Load, findings: Sequence[MeterFinding], data: Path, progress: runs.Progress
) -> Result:
    """Play both sites as the report does. Both peaks are told by the same window, so that they can be compared."""
    main = peak_limit(after if after.limits else before)
    window = Limit(watts=0, window_minutes=main.window_minutes, rolling=main.rolling)
    meters = played_meters(after, findings, {})
    market, warnings = past_market(after, load.times[0], load.end or load.times[-1], data, live=True)
    stage = runs.stages(2, progress)

    def play(site: Site) -> Outcome:
        site = runs.with_settings(with_meters(site, meters), sample_seconds=_step(site))
        return runs.controlled(market._replace(site=site), load, progress=stage()).outcome

    old, new = play(before), play(after)
    return Result(
        start=new.start,
        end=new.start + new.seconds,
        window_minutes=window.window_minutes,
        before=_figures(old, window),
        after=_figures(new, window),
        points=_points(new),
        meters=meters_json(meters),
        notes=[meters_words(meters), *warnings],
    )


def _preview(task: dict[str, Any]) -> dict[str, Result]:
    before, after = (parse_site(text, Path(task["path"])) for text in task["texts"])
    times, watts = History(Path(task["data"])).office_load(task["start"], task["end"])
    if not times or task["end"] - times[0] < 3 * _step(before):
        raise UserError("There are no readings to replay yet. You can still save the change, and undo it later.")
    load = Load(times, watts, task["end"])
    return {"result": compare(before, after, load, meter_findings(task), Path(task["data"]), tell_progress)}


if __name__ == "__main__":
    carry_out(_preview, MAX_SECONDS, "you can still save the change, and undo it later")
