"""Previews of new limits and bands: the last week's load, replayed under the old rules and under the new."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wattherd.control.messages import MeterFinding
from wattherd.errors import UserError
from wattherd.report import scenarios
from wattherd.report.costs import peak_of
from wattherd.report.formatting import meters_words
from wattherd.report.tables import PlayedMeterReply, meters_reply
from wattherd.simulation import Load, Outcome, summarise
from wattherd.simulation.meters import played_meters, with_meters
from wattherd.site import Site, parse_site
from wattherd.store.history import History
from wattherd.store.records import Point
from wattherd.tariffs.feeds import past_market
from wattherd.tariffs.peaks import PeakRule
from wattherd.web.background import ReportProgress, RunKind
from wattherd.web.rules import Rules

REPLAYED_SECONDS = 7 * 86400
CHART_POINTS = 168
MIN_STEP_SECONDS = 10.0
"""A site that samples faster than this default is replayed in these steps, so that its preview takes no longer."""


class PreviewTask(NamedTuple):
    site_path: Path
    text_before: str
    text_after: str
    """The site file's text with the new rules in it."""
    rules_before: Rules
    rules_after: Rules
    data: Path
    end: float
    """The time at which the replayed week ends."""
    meter_findings: tuple[MeterFinding, ...]


class PreviewFigures(NamedTuple):
    peak_watts: float
    """The building's highest window that the bill counts."""
    work: float
    """The work done, as a share of what the nodes would do if they never stopped or slowed."""
    starts: int
    over: int
    """How many windows, or readings, went over a limit."""
    nodes_over: int
    """How many of those the nodes caused. The report calls it `windows_over`."""
    office_over: int
    """In how many the office and standby alone were over. The report calls it `office_windows_over`."""


class PreviewResult(NamedTuple):
    start: float
    end: float
    window_minutes: float
    before: PreviewFigures
    after: PreviewFigures
    points: list[Point]
    """The chart of the week under the new rules."""
    meters: list[PlayedMeterReply]
    notes: list[str]
    """How the meters were simulated, in words, and any warning about prices or carbon."""
    peak_words: str
    """What the peaks are the highest of, such as "30-minute mean (Mon-Fri)"."""


def make_preview(task: PreviewTask, progress: ReportProgress) -> PreviewResult:
    """Replay the recorded load under both versions of the site file. This runs in the child process."""
    before, after = parse_site(task.text_before, task.site_path), parse_site(task.text_after, task.site_path)
    times, watts = History(task.data).office_load(task.end - REPLAYED_SECONDS, task.end)
    if not times or task.end - times[0] < 3 * _step_seconds(before):
        raise UserError("There are no readings to replay yet. You can still save the change, and undo it later.")
    return compare(before, after, Load(times, watts, task.end), task.meter_findings, task.data, progress)


RUN_KIND = RunKind(
    "preview",
    make_preview,
    max_seconds=1800,
    timeout_cure="you can still save the change, and undo it later",
    max_unfinished=20,
    max_finished=20,
)


def compare(
    before: Site, after: Site, load: Load, findings: Sequence[MeterFinding], data: Path, progress: ReportProgress
) -> PreviewResult:
    """Simulate both sites as the report does. Both peaks are taken by the same rule, so that they compare."""
    rule = PeakRule.of(after if after.limits else before)
    meters = played_meters(after, findings, {})
    market, warnings = past_market(after, load.times[0], load.end or load.times[-1], data, live=True)
    stage = scenarios.stages(2, progress)

    def simulate(site: Site) -> Outcome:
        site = with_meters(site, meters).with_settings(sample_seconds=_step_seconds(site))
        return scenarios.simulate_site(market._replace(site=site), load, progress=stage()).outcome

    old, new = simulate(before), simulate(after)
    return PreviewResult(
        start=new.start,
        end=new.start + new.seconds,
        window_minutes=rule.terms.window_minutes,
        before=_figures(old, rule),
        after=_figures(new, rule),
        points=_chart_points(new),
        meters=meters_reply(meters),
        notes=[meters_words(meters), *warnings],
        peak_words=rule.words,
    )


def _step_seconds(site: Site) -> float:
    return max(site.settings.sample_seconds, MIN_STEP_SECONDS)


def _chart_points(outcome: Outcome) -> list[Point]:
    site, step, points = outcome.site, math.ceil(len(outcome.office) / CHART_POINTS), []
    lowest = scenarios.lowest_limit(outcome)
    for first in range(0, len(outcome.office), step):
        time, part = outcome.start + first * outcome.sample_seconds, slice(first, first + step)
        limit = None if math.isnan(lowest[first]) else float(lowest[first])
        office, cluster, running = outcome.office[part], outcome.cluster[part], outcome.running[part]
        means = (float(office.mean()), float(cluster.mean()), site.full_watts, float(running.mean()))
        points.append(Point(time, len(office) * outcome.sample_seconds, *means, limit, float((office + cluster).max())))
    return points


def _figures(outcome: Outcome, rule: PeakRule) -> PreviewFigures:
    summary = summarise(outcome)
    return PreviewFigures(
        peak_watts=peak_of(rule, outcome),
        work=summary.always_on_work_pct / 100,
        starts=outcome.starts,
        over=sum(score.all_windows_over for score in summary.limits),
        nodes_over=sum(score.windows_over for score in summary.limits),
        office_over=sum(score.office_windows_over for score in summary.limits),
    )
