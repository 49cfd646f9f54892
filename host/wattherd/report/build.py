"""A report on a simulated period, or on a real one."""

import math
import os
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from wattherd.common.formatting import duration
from wattherd.control.messages import MeterFinding
from wattherd.errors import UserError
from wattherd.loads import Recording
from wattherd.report import notes, scenarios, sweep
from wattherd.report.charts import Curves
from wattherd.report.costs import CostModel, Figures, peak_limit, peak_of
from wattherd.report.estimate import Estimator, can_estimate
from wattherd.report.job_list import JobList, ListedJob
from wattherd.report.scenarios import NIGHT, Estimate, Progress, Run
from wattherd.report.sweep import Sweep, SweepRunner
from wattherd.series import localtime
from wattherd.series.localtime import QUARTER, Series
from wattherd.simulation import Load, Outcome, Summary
from wattherd.simulation.meters import PlayedMeter, played_meters, with_meters
from wattherd.simulation.outcome import windows_of
from wattherd.simulation.run import resample
from wattherd.site import Site
from wattherd.site.hours import Hours
from wattherd.site.limits import Limit
from wattherd.store.history import MAX_POINTS, History
from wattherd.tariffs import bill
from wattherd.tariffs.feeds import past_market
from wattherd.tariffs.market import Market

MAX_FINE_SAMPLES = 400_000
MAX_PLAYED_DAYS = 45
"""Beyond this, a report that is in a hurry estimates the site's own run too, and not only the sweep's."""
DEFAULT_DAYS, MAX_DAYS = 30, 1000


class ReportOptions(NamedTuple):
    jobs: JobList | None = None
    night: Hours = NIGHT
    compare: bool = True
    """The report sets the run beside the three other ways to run a cluster."""
    sweep: bool = False
    hurry: bool = False
    """A long load may be estimated from some of its hours, or else be played in longer samples than the site's."""
    whole: bool = False
    """Every run plays the whole period in the site's own samples, however long that takes."""
    meter_timing: Mapping[str, float] = MappingProxyType({})
    """Fields of `MeterTiming` to play on every meter, in place of the site's own."""
    meter_findings: tuple[MeterFinding, ...] = ()
    """What the host has learnt of the site's meters."""


class Report(NamedTuple):
    site: Site
    source: str
    """The load's name and how it was read. Empty for a real period."""
    start: float
    end: float
    office_peak_watts: float
    office_kwh: float
    ways: dict[str, Figures]
    curves: Curves
    warnings: list[str]
    assumptions: list[str]
    sweep: Sweep | None = None
    summary: Summary | None = None
    unguaranteed: Summary | None = None
    """The same run without `office_max_watts`."""
    meters: tuple[PlayedMeter, ...] = ()
    """How the meters were played. Empty where nothing was simulated."""
    estimate: Estimate | None = None
    """This is set where wattherd's own figures are estimated from some of the period's hours."""


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "wattherd"


def simulated(
    site: Site, recording: Recording, name: str, choices: ReportOptions, cache: Path, progress: Progress | None = None
) -> Report:
    """Build the report on a recorded office load, played against the controller."""
    meters = played_meters(site, choices.meter_findings, choices.meter_timing)
    site = with_meters(site, meters)
    load = Load(recording.times, recording.watts, recording.end)
    warnings, seconds = list(notes.load_warnings(site, recording)), recording.end - recording.times[0]
    long = seconds > MAX_FINE_SAMPLES * site.settings.sample_seconds
    sampled = not choices.whole and can_estimate(site, bool(choices.jobs), seconds)
    own_sampled = sampled and (choices.hurry or choices.sweep) and (long or seconds > MAX_PLAYED_DAYS * localtime.DAY)
    if choices.hurry and long and not (sampled or choices.whole):
        site = sweep.coarser(site, seconds)
    start = resample(sweep.coarser(site, seconds) if own_sampled else site, load)[0]
    market, about_feeds = past_market(site, start, recording.end, cache, live=False)
    jobs = choices.jobs.placed(start, site.settings.zone) if choices.jobs else None
    guaranteed = site.settings.office_max_watts is not None
    own_runs, baseline_runs = 2 if guaranteed else 1, 3 if jobs and choices.compare else 0
    stage = scenarios.stages(own_runs + baseline_runs + (sweep.RUNS if choices.sweep else 0), progress)
    runner = SweepRunner(market, load, jobs, Estimator(market, load) if own_sampled else None)
    own = runner.run(site, stage())
    ways, outcome, unguaranteed = {"wattherd": own}, own.outcome, None
    if guaranteed:
        unguaranteed = scenarios.summary_of(runner.run(scenarios.with_settings(site, office_max_watts=None), stage()))
    whole = np.ones(len(outcome.office))
    if choices.compare and jobs:
        ways.update(scenarios.replayed_baselines(outcome, jobs, choices.night, stage))
    elif choices.compare:
        ways.update(scenarios.modelled_baselines(outcome, whole, whole, choices.night))
    report = _compare(market, ways, whole, choices)
    swept = None
    if choices.sweep:
        others = runner if own_sampled else _sweep_runner(market, load, jobs, seconds, choices)
        swept = sweep.sweep(others, outcome, own if others.sample_seconds == runner.sample_seconds else None, stage)
    about_sweep = notes.sweep_warnings(swept, report.ways["wattherd"].work) if swept else ()
    return report._replace(
        source=f"{name}: {recording.understood}",
        warnings=[*warnings, *about_feeds, *about_sweep],
        assumptions=[*notes.on_simulation(outcome.site, choices.jobs, own_sampled), *report.assumptions],
        sweep=swept,
        summary=scenarios.summary_of(own),
        unguaranteed=unguaranteed,
        meters=meters,
        estimate=own.sample.estimate if own.sample else None,
    )


def _sweep_runner(
    market: Market, load: Load, jobs: Sequence[ListedJob] | None, seconds: float, choices: ReportOptions
) -> SweepRunner:
    """Sample the load's hours where that is sound, and else play it whole in longer samples."""
    if choices.whole:
        return SweepRunner(market, load, jobs, None)
    if can_estimate(market.site, jobs is not None, seconds):
        return SweepRunner(market, load, jobs, Estimator(market, load))
    return SweepRunner(market._replace(site=sweep.coarser(market.site, seconds)), load, jobs, None)


def period_of_days(site: Site, first: date | None, last: date | None, now: float) -> tuple[float, float]:
    """Return the span from the start of the first day to the end of the last, or to now."""
    zone = site.settings.zone
    if any(day and not 1971 <= day.year <= 2999 for day in (first, last)):
        raise UserError("a date must be in the years 1971 to 2999")
    last = last or datetime.fromtimestamp(now, zone).date()
    first = first or last - timedelta(days=DEFAULT_DAYS - 1)
    start, end = (datetime.combine(day, time(), zone).timestamp() for day in (first, last + timedelta(days=1)))
    return start, min(end, now) if start < now else end


def recorded(
    site: Site, data: Path, start: float, end: float, choices: ReportOptions, progress: Progress | None = None
) -> Report:
    """Build the report on a period of the host's own history."""
    if not 0 < end - start <= MAX_DAYS * localtime.DAY:
        raise UserError(f"a period must end after it begins, and last {MAX_DAYS:,} days at most; change its dates")
    history, limit = History(data), peak_limit(site)
    outcome, uncontrolled, measured = _from_history(site, history, start, end)
    market, warnings = past_market(site, outcome.start, outcome.start + outcome.seconds, data, live=True)
    idle = scenarios.idle_watts(site)
    offered = np.clip((uncontrolled - idle) / max(1e-9, site.full_watts - idle), 0, 1)
    ways = {"wattherd": Run(outcome), **dict(scenarios.modelled_baselines(outcome, offered, measured, choices.night))}
    report = _compare(market, ways, measured, choices)
    if peaks := history.peaks(start, end, limit.window_minutes, limit.rolling) if limit.always else None:
        exact = (("wattherd", peaks.building), ("always_on", peaks.uncontrolled))
        report.ways.update({way: report.ways[way]._replace(peak_watts=round(peak.watts, 1)) for way, peak in exact})
        report = report._replace(office_peak_watts=round(peaks.office.watts, 1))
        for way in ("idle_off", "night"):  # modelled on means, which can hide the office's peak
            least = max(report.ways[way].peak_watts, report.office_peak_watts)
            report.ways[way] = report.ways[way]._replace(peak_watts=least)
    if (missing := float((1 - measured[1:-1]).sum()) * outcome.sample_seconds) > 0.01 * outcome.seconds:
        warnings.append(f"For {duration(missing)} of the period nothing was measured. That time counts as no draw.")
    if choices.sweep:
        times = scenarios.times_of(outcome)[measured > 0]
        load = Load(times.tolist(), (outcome.office[measured > 0] / measured[measured > 0]).tolist(), report.end)
        meters = played_meters(site, choices.meter_findings, choices.meter_timing)
        played = market._replace(site=with_meters(site, meters))
        tried = sweep.sweep(
            _sweep_runner(played, load, None, report.end - load.times[0], choices),
            outcome,
            None,
            scenarios.stages(sweep.RUNS, progress),
        )
        report = report._replace(sweep=tried, meters=meters)
    how = (
        f"wattherd's figures are from its history, in means of {duration(outcome.sample_seconds)}. The other ways are"
        " modelled, with the site file's watts and with all the work that ran or waited."
    )
    about_sweep = "The other limits are tried on the office's recorded load, with work always waiting."
    swept = [about_sweep] if choices.sweep else []
    return report._replace(warnings=warnings, assumptions=[how, *swept, *report.assumptions])


def _from_history(site: Site, history: History, start: float, end: float) -> tuple[Outcome, Series, Series]:
    """Return what ran over the measured steps, the draw without control, and the share of each step that is known."""
    windows = (peak_limit(site), bill.demand_terms(site).window)
    # The highest reading is kept by itself, so only windows that cut across the quarters need the minutes for long.
    fine = any(window.rolling or window.window_minutes % 15 for window in windows)
    step = 60 if (end - start) / 60 < (MAX_POINTS if fine else 2000) else QUARTER
    points = history.totals(np.arange(start // step * step, end + step - 1e-3, step).tolist())
    if len(points) < 2:
        raise UserError("too little was recorded in this period; choose other dates")
    places = np.round((np.array([point.time for point in points]) - points[0].time) / step).astype(int)
    table = np.zeros((6, places[-1] + 1))
    table[:, places] = np.array([(p.seconds, p.office, p.cluster, p.work, p.running, p.uncontrolled) for p in points]).T
    measured = np.minimum(1.0, table[0] / step)
    office, cluster, work, running = table[1:5] * measured
    return Outcome(site, points[0].time, step, office, cluster, work, running, starts=0), table[5], measured


def _compare(market: Market, ways: dict[str, Run], measured: Series, choices: ReportOptions) -> Report:
    outcome = ways["wattherd"].outcome
    about_baselines = [notes.on_baselines(choices.night)] if choices.compare else []
    costs = CostModel(market, outcome, measured)
    uncontrolled = ways["always_on"].outcome.cluster if choices.compare else measured * market.site.full_watts
    return Report(
        site=market.site,
        source="",
        start=outcome.start,
        end=outcome.start + outcome.seconds,
        office_peak_watts=peak_of(outcome, outcome.office),
        office_kwh=round(float(outcome.office.sum()) * outcome.sample_seconds / 3.6e6, 2),
        ways={way: costs.figures(run) for way, run in ways.items()},
        curves=_curves(outcome, uncontrolled, measured),
        warnings=[],
        assumptions=[*about_baselines, *notes.on_money(market, costs)],
    )


def _curves(outcome: Outcome, uncontrolled: Series, measured: Series) -> Curves:
    site, limit = outcome.site, peak_limit(outcome.site)
    windows = windows_of(Limit(watts=0, window_minutes=limit.window_minutes, rolling=limit.rolling), outcome)
    first = windows.after - 1 if limit.rolling else windows.first
    starts, ends = (outcome.start + outcome.sample_seconds * index.astype(float) for index in (first, windows.after))
    shown, lowest = localtime.local(starts, site.settings.zone), np.full(len(starts), math.nan)
    for other in site.building_limits:
        if (other.window_minutes, other.rolling) == (limit.window_minutes, limit.rolling):
            watts = np.full(len(starts), other.watts)
            if other.follow_bill and outcome.free_peak is not None:
                watts = np.maximum(watts, outcome.free_peak[windows.after - 1])
            lowest = np.where(localtime.covered(other, shown), np.fmin(lowest, watts), lowest)
    known = np.where(windows.means(measured) > 0, 1.0, math.nan)
    office, building, free = (
        windows.means(outcome.office + more) * known for more in (0, outcome.cluster, uncontrolled)
    )
    return Curves(starts, ends, office, building, free, lowest)
