"""A report on a simulated period, or on a real one."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from wattherd.common.formatting import duration
from wattherd.control.messages import MeterFinding
from wattherd.errors import UserError
from wattherd.loads import Recording
from wattherd.report import measured, notes, scenarios, sweep
from wattherd.report.charts import Curves
from wattherd.report.costs import CostModel, Figures
from wattherd.report.estimate import Estimator, can_estimate
from wattherd.report.job_list import JobList, ListedJob
from wattherd.report.measured import LimitsHeld
from wattherd.report.scenarios import NIGHT, Estimate, Progress, Run
from wattherd.report.sweep import Recommendation, Sweep, SweepRunner
from wattherd.series import localtime
from wattherd.series.localtime import Series
from wattherd.simulation import Load, Outcome, Summary
from wattherd.simulation.meters import PlayedMeter, played_meters, with_meters
from wattherd.simulation.outcome import windows_of
from wattherd.simulation.run import resample
from wattherd.site import Site
from wattherd.site.hours import Hours
from wattherd.store.history import History
from wattherd.store.windows import WindowMeans
from wattherd.tariffs.feeds import past_market
from wattherd.tariffs.market import Market
from wattherd.tariffs.peaks import PeakRule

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
    office_peak_watts: float | None
    """The office's highest window. It is None if the period has none that the bill counts."""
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
    recording: Recording | None = None
    """The export that was read, if the report is on one."""
    recommended: Recommendation | None = None
    held: LimitsHeld | None = None
    """How a real period stood to the limits of its time."""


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
        free = runner.run(site.with_settings(office_max_watts=None), stage())
        peak_watts = CostModel(market, free.outcome).figures(free).peak_watts
        unguaranteed = scenarios.summary_of(free)._replace(peak_watts=peak_watts)
    whole = np.ones(len(outcome.office))
    if choices.compare and jobs:
        ways.update(scenarios.replayed_baselines(outcome, jobs, choices.night, stage))
    elif choices.compare:
        ways.update(scenarios.modelled_baselines(outcome, whole, whole, choices.night))
    report = _compare(market, ways, whole, choices)
    office_peak_watts = report.office_peak_watts or 0.0
    summary = scenarios.summary_of(own)._replace(
        peak_watts=report.ways["wattherd"].peak_watts,
        office_peak_watts=office_peak_watts,
        uncontrolled_peak_watts=round(office_peak_watts + site.full_watts, 1),
    )
    report = report._replace(
        source=f"{name}: {recording.understood}",
        recording=recording,
        office_kwh=round(recording.kwh, 2),
        warnings=[*warnings, *about_feeds, *report.warnings],
        assumptions=[*notes.on_simulation(outcome.site, choices.jobs, own_sampled), *report.assumptions],
        summary=summary,
        unguaranteed=unguaranteed,
        meters=meters,
        estimate=own.sample.estimate if own.sample else None,
    )
    if not choices.sweep:
        return report
    return _with_sweep(report, market, load, jobs, choices, stage, own, runner)


def _with_sweep(
    report: Report,
    market: Market,
    load: Load,
    jobs: Sequence[ListedJob] | None,
    choices: ReportOptions,
    stage: Callable[[], Progress],
    own: Run | None = None,
    own_runner: SweepRunner | None = None,
) -> Report:
    """Add the other limits and the one to set. `own` is the run under the present limits, which `own_runner` made."""
    if report.office_peak_watts is None:
        return report
    swept, seconds = sweep.swept_limit(market.site), (load.end or load.times[-1]) - load.times[0]
    market, estimated = market._replace(site=swept.site), bool(own and own.sample)
    runner = own_runner if own_runner and estimated and swept.is_present else None
    runner = runner or _sweep_runner(market, load, jobs, seconds, choices)
    is_rough = runner.estimates or runner.sample_seconds != market.site.settings.sample_seconds
    exact = SweepRunner(market, load, jobs, None) if own and not estimated and is_rough else None
    tried, recommended = sweep.sweep(swept, report.office_peak_watts, runner, stage, own, exact)
    warnings = [*report.warnings, *notes.sweep_warnings(tried, recommended)]
    return report._replace(sweep=tried, recommended=recommended, warnings=warnings)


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
    history = History(data)
    period = measured.read_period(site, history, start, end)
    outcome, known, windows = period.outcome, period.known, period.windows
    market, about_feeds = past_market(site, outcome.start, outcome.start + outcome.seconds, data, live=True)
    idle = scenarios.idle_watts(site)
    offered = np.clip((period.uncontrolled - idle) / max(1e-9, site.full_watts - idle), 0, 1)
    ways = {"wattherd": Run(outcome, windows=windows.building)}
    ways.update(scenarios.modelled_baselines(outcome, offered, known, choices.night))
    ways["always_on"] = ways["always_on"]._replace(windows=windows.uncontrolled)
    report = _compare(market, ways, known, choices, windows.office, period.limit_watts)
    report = report._replace(
        warnings=[*about_feeds, *measured.warnings(period, start, end), *report.warnings],
        held=measured.limits_held(PeakRule.of(site), history, windows),
    )
    if choices.sweep:
        times = scenarios.times_of(outcome)[known > 0]
        load = Load(times.tolist(), (outcome.office[known > 0] / known[known > 0]).tolist(), report.end)
        meters = played_meters(site, choices.meter_findings, choices.meter_timing)
        played, stage = market._replace(site=with_meters(site, meters)), scenarios.stages(sweep.RUNS, progress)
        report = _with_sweep(report._replace(meters=meters), played, load, None, choices, stage)
    how = (
        f"wattherd's figures are from its history, in means of {duration(outcome.sample_seconds)}. The other ways are"
        " modelled, with the site file's watts and with all the work that ran or waited."
    )
    about_sweep = "The other limits are tried on the office's recorded load, with work always waiting."
    swept = [about_sweep] if report.sweep else []
    return report._replace(assumptions=[how, *swept, *report.assumptions])


def _compare(
    market: Market,
    ways: dict[str, Run],
    known: Series,
    choices: ReportOptions,
    recorded_office: WindowMeans | None = None,
    limit_watts: Series | None = None,
) -> Report:
    """Price each way. The last two arguments are the history's, for a real period."""
    outcome = ways["wattherd"].outcome
    about_baselines = [notes.on_baselines(choices.night)] if choices.compare else []
    costs = CostModel(market, outcome, known, recorded_office)
    office_peak_watts = costs.office_peak_watts(ways["wattherd"])
    return Report(
        site=market.site,
        source="",
        start=outcome.start,
        end=outcome.start + outcome.seconds,
        office_peak_watts=office_peak_watts,
        office_kwh=round(float(outcome.office.sum()) * outcome.sample_seconds / 3.6e6, 2),
        ways={way: costs.figures(run) for way, run in ways.items()},
        curves=curves_of(outcome, ways["always_on"].outcome.cluster if choices.compare else None, known, limit_watts),
        warnings=[notes.no_billed_window(PeakRule.of(market.site))] if office_peak_watts is None else [],
        assumptions=[*about_baselines, *notes.on_money(market, costs)],
    )


def curves_of(
    outcome: Outcome, uncontrolled: Series | None = None, known: Series | None = None, limit_watts: Series | None = None
) -> Curves:
    """Return a run's means on the bill's window. Unless the history gives `limit_watts`, the limits are its site's."""
    site, window = outcome.site, PeakRule.of(outcome.site).terms.window
    windows = windows_of(window, outcome)
    first = windows.after - 1 if window.rolling else windows.first
    starts, ends = (outcome.start + outcome.sample_seconds * index.astype(float) for index in (first, windows.after))
    lowest = (scenarios.lowest_limit(outcome) if limit_watts is None else limit_watts)[(first + windows.after) // 2]
    shown = 1.0 if known is None else np.where(windows.means(known) > 0, 1.0, math.nan)
    added = (0, outcome.cluster, site.full_watts if uncontrolled is None else uncontrolled)
    office, building, free = (windows.means(outcome.office + more) * shown for more in added)
    return Curves(starts, ends, office, building, free, lowest)
