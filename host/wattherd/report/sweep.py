"""The same load under other limits, and which of them to set."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wattherd.common.formatting import money, power
from wattherd.report.costs import NO_WORK, CostModel, Figures
from wattherd.report.estimate import Estimator
from wattherd.report.job_list import ListedJob
from wattherd.report.scenarios import (
    NIGHT,
    Estimate,
    Progress,
    Run,
    modelled_baselines,
    replayed_baselines,
    simulate_site,
)
from wattherd.series.localtime import DAY, Series
from wattherd.simulation import Load, Outcome
from wattherd.site import Site
from wattherd.site.limits import Limit
from wattherd.site.tariffs import Tariff
from wattherd.tariffs.market import Market
from wattherd.tariffs.peaks import PeakRule

BELOW, ABOVE = (0.8, 0.9, 0.95), (0.15, 0.4, 0.7, 1.0)
"""The limits to try: shares of the office's own peak, and shares of the nodes' full draw on top of it."""
RUNS = len(BELOW) + len(ABOVE) + 4
SAME_WORK, SAME_PEAK = 0.995, 1.005


class SweepPoint(NamedTuple):
    limit_watts: float
    office_max_watts: float | None
    """This is set where the point adds the key. It is not below the limit, so it gives a reserve and no guarantee."""
    present: bool
    """This is the limit that the site file has."""
    figures: Figures
    recommended: bool = False
    estimate: Estimate | None = None
    """How much was played, or None where the whole period was."""


class Sweep(NamedTuple):
    trials: tuple[SweepPoint, ...]
    reason: str
    sample_seconds: float


class SweptLimit(NamedTuple):
    """The limit whose watts a sweep varies. It has the bill's window and hours."""

    site: Site
    """The site with this limit in it."""
    place: int
    """The limit's index among the site's."""
    replaces: Limit | None

    @property
    def is_present(self) -> bool:
        """Say whether the site file has this limit as it is, so that only its watts are in question."""
        return self.site.limits[self.place] == self.replaces

    def at(self, watts: float) -> Site:
        limits = list(self.site.limits)
        limits[self.place] = limits[self.place].model_copy(update={"watts": watts})
        return dataclasses.replace(self.site, limits=tuple(limits))


class Recommendation(NamedTuple):
    """The limit to set, and the run under it."""

    limit: Limit
    replaces: Limit | None
    outcome: Outcome
    """Its site is the one to have, with the recommended limit."""
    figures: Figures
    always_on: Figures
    """The figures of the same load and work with every node always on, beside which a saving is told."""
    always_on_watts: Series
    """What the cluster draws then, in each of the outcome's samples."""
    rough_work: float | None
    """The work that the sweep's own run gave, where the limit was then played again more exactly."""


def swept_limit(site: Site) -> SweptLimit:
    """Choose the limit that guards the bill. A breaker, or a limit for other hours, stays and gets one beside it."""
    terms, main = PeakRule.of(site).terms, site.main_limit
    shape = {key: getattr(terms, key) for key in ("window_minutes", "rolling", "days", "from_minute", "to_minute")}
    if main and not (site.tariff and site.tariff.demand):
        shape = {}
    elif not (main and main.window_minutes and (main.always or main.window_minutes == terms.window_minutes)):
        added = Limit(watts=0.0).model_copy(update=shape)
        return SweptLimit(dataclasses.replace(site, limits=(*site.limits, added)), len(site.limits), None)
    limits = tuple(main.model_copy(update=shape) if limit is main else limit for limit in site.limits)
    return SweptLimit(dataclasses.replace(site, limits=limits), site.limits.index(main), main)


def coarser(site: Site, seconds: float) -> Site:
    """Return the site with longer samples for a long run: a minute, or three for half a year, if windows allow."""
    longest = min((limit.window_minutes * 60 / 5 or 60.0 for limit in site.limits), default=math.inf)
    sample = min(longest, 180.0 if seconds > 180 * DAY else 60.0, seconds / 100)
    return site.with_settings(sample_seconds=max(site.settings.sample_seconds, sample))


class SweepRunner:
    """Runs one load under sites that differ in their limits: by `estimator` where there is one, and else in whole."""

    def __init__(
        self, market: Market, load: Load, jobs: Sequence[ListedJob] | None, estimator: Estimator | None
    ) -> None:
        self.market, self._load, self._jobs, self._estimator = market, load, jobs, estimator
        self.estimates = estimator is not None
        self.sample_seconds = estimator.sample_seconds if estimator else market.site.settings.sample_seconds

    def run(self, site: Site, progress: Progress) -> Run:
        if self._estimator:
            return self._estimator.run(site, progress)
        site = site.with_settings(sample_seconds=self.sample_seconds)
        return simulate_site(self.market._replace(site=site), self._load, self._jobs, progress)

    def always_on(self, like: Outcome) -> Run:
        """Return the run on the same samples as `like` in which every node is always on."""
        if self._jobs:
            return next(replayed_baselines(like, self._jobs, NIGHT, lambda: lambda _: None))[1]
        whole = np.ones(len(like.office))
        return next(modelled_baselines(like, whole, whole, NIGHT))[1]


def sweep(
    swept: SweptLimit,
    office_peak_watts: float,
    runner: SweepRunner,
    progress: Callable[[], Progress],
    own: Run | None = None,
    exact: SweepRunner | None = None,
) -> tuple[Sweep, Recommendation]:
    """Try a range of watts for one limit, and recommend one.

    `own` is a run under the present limit, if one is at hand. `exact` plays the recommended limit again as `own` was
    played, so that its figures are those of a report with that limit in the site file.
    """
    market, site, office = runner.market, swept.site, max(0.0, office_peak_watts)
    present = swept.replaces.watts if swept.replaces and swept.is_present else None
    ceiling = (office + site.standby_watts) * SAME_PEAK
    accounts: dict[tuple[float, float], CostModel] = {}

    def figures(run: Run) -> Figures:
        if (samples := (run.outcome.start, run.outcome.sample_seconds)) not in accounts:
            accounts[samples] = CostModel(market, run.outcome)
        return accounts[samples].figures(run)

    def point(watts: float, run: Run, most: float | None = None) -> SweepPoint:
        if not most:
            runs[watts] = run
        estimate = run.sample.estimate if run.sample else None
        return SweepPoint(watts, most, watts == present and not most, figures(run), estimate=estimate)

    def trial(watts: float) -> SweepPoint:
        if own and watts == present and (not exact or exact.sample_seconds == runner.sample_seconds):
            return point(watts, own)
        return point(watts, runner.run(swept.at(watts), progress()))

    runs: dict[float, Run] = {}
    rungs = {_round(office * share, math.floor) for share in (*BELOW, 1.0)}
    rungs |= {_round(office + share * site.full_watts, math.ceil) for share in ABOVE}
    # An estimator gives its first runs most time, and the limit to recommend is likeliest near the office's peak.
    nearest_first = sorted(rungs if present is None else {*rungs, present}, key=lambda watts: abs(watts - office))
    trials = {tried.limit_watts: tried for tried in map(trial, nearest_first)}
    chosen = choose([trials[watts] for watts in sorted(trials)], office, ceiling, market.tariff)
    best, highest = chosen.limit_watts, trials[max(watts for watts in trials if watts <= office)]
    guarded = []
    if highest.figures.peak_watts > ceiling and site.settings.office_max_watts is None:
        most = _round(float(runs[best].outcome.office.max()), math.ceil)
        run = runner.run(swept.at(highest.limit_watts).with_settings(office_max_watts=most), progress())
        guarded.append(point(highest.limit_watts, run, most))
    if own and present is not None:
        trials[present] = point(present, own)
    if exact and best != present:
        trials[best] = point(best, exact.run(swept.at(best), progress()))
    trials[best] = trials[best]._replace(recommended=True)
    rows = sorted([*guarded, *trials.values()], key=lambda row: row.limit_watts)
    outcome, rough_work = runs[best].outcome, chosen.figures.work if exact else None
    limit, free = swept.at(best).limits[swept.place], runner.always_on(outcome)
    return (
        Sweep(tuple(rows), explain(rows, office, ceiling, market.tariff), runner.sample_seconds),
        Recommendation(
            limit, swept.replaces, outcome, trials[best].figures, figures(free), free.outcome.cluster, rough_work
        ),
    )


def _round(watts: float, how: Callable[[float], int]) -> float:
    """Round watts to three figures."""
    size = 10.0 ** (math.floor(math.log10(max(watts, 100.0))) - 2)
    return how(watts / size) * size


def _is_valued(trials: Sequence[SweepPoint], tariff: Tariff) -> bool:
    return tariff.work_value_per_hour is not None and trials[0].figures.cost is not None


def choose(trials: Sequence[SweepPoint], office: float, ceiling: float, tariff: Tariff) -> SweepPoint:
    """Pick the most profit where work has a stated value, and else the most work with no peak above `ceiling`.

    Of limits that do as well, the present one is kept, and else the lowest is taken. `trials` are in rising order.
    """
    if _is_valued(trials, tariff):
        value = tariff.work_value_per_hour or 0.0
        return max(trials, key=lambda trial: value * trial.figures.work - (trial.figures.cost or 0.0))
    most = max(trial.figures.work for trial in trials)
    useful = [trial for trial in trials if trial.figures.work >= NO_WORK * most]
    lower = [trial for trial in useful if trial.limit_watts <= office] or useful
    least = min(trial.figures.peak_watts for trial in lower)
    safe = [
        trial for trial in lower if trial.figures.peak_watts <= (ceiling if least <= ceiling else least * SAME_PEAK)
    ]
    top = max(trial.figures.work for trial in safe)
    return min((trial for trial in safe if trial.figures.work >= SAME_WORK * top), key=lambda trial: not trial.present)


def explain(rows: Sequence[SweepPoint], office: float, ceiling: float, tariff: Tariff) -> str:
    """Say why the recommended row is the one, and what more the next one up or `office_max_watts` would give."""
    best, currency = next(row for row in rows if row.recommended), tariff.currency
    work, peak_watts = best.figures.work, best.figures.peak_watts
    if not any(row.figures.work for row in rows):
        return (
            "The nodes do no work under any limit that was tried, so another limit, a band or a rule holds them back."
        )
    if _is_valued(rows, tariff):
        worth = money(tariff.work_value_per_hour, currency)
        why = f"With work worth {worth} a node-hour, it leaves the most after the bill."
    elif peak_watts <= ceiling:
        why = f"It gives the most work with no new peak: within 0.5% of the office's {power(office)} plus standby."
    else:
        why = f"Its peak is {power(peak_watts - office)} above the office's own {power(office)}. No limit that lets"
        why += " the nodes work kept the peak notably lower."
    for row in rows:
        if row.office_max_watts and row.figures.peak_watts * SAME_PEAK < peak_watts:
            why += f" This office jumps fast: with office_max_watts = {row.office_max_watts:.0f} in the site file, a"
            why += f" limit of {power(row.limit_watts)} holds the peak to {power(row.figures.peak_watts)}."
    higher = (row for row in rows if row.limit_watts > best.limit_watts and not row.office_max_watts)
    above = next((row for row in higher if row.figures.work > 1.01 * work), None)
    if work and above and above.figures.cost_per_year is not None and best.figures.cost_per_year is not None:
        more = money(above.figures.cost_per_year - best.figures.cost_per_year, currency)
        why += f" At {power(above.limit_watts)} the nodes would do {above.figures.work / work - 1:.0%} more work,"
        why += f" for {more} more a year."
    return why
