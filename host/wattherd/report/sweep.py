"""The same load under other limits, and which of them to set."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from wattherd.common.formatting import money, power
from wattherd.report.costs import CostModel, Figures, peak_limit, peak_of
from wattherd.report.estimate import Estimator
from wattherd.report.job_list import ListedJob
from wattherd.report.scenarios import Estimate, Progress, Run, simulate_site, with_settings
from wattherd.series.localtime import DAY
from wattherd.simulation import Load, Outcome
from wattherd.site import Site
from wattherd.site.tariffs import Tariff
from wattherd.tariffs.market import Market

BELOW, ABOVE = (0.8, 0.9, 0.95), (0.15, 0.4, 0.7, 1.0)
"""The limits to try: shares of the office's own peak, and shares of the nodes' full draw on top of it."""
RUNS = len(BELOW) + len(ABOVE) + 3
SAME_WORK, SAME_PEAK = 0.995, 1.005
NO_WORK = 0.01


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

    @property
    def best(self) -> SweepPoint:
        return next(trial for trial in self.trials if trial.recommended)


def coarser(site: Site, seconds: float) -> Site:
    """Return the site with longer samples for a long run: a minute, or three for half a year, if windows allow."""
    longest = min((limit.window_minutes * 60 / 5 or 60.0 for limit in site.limits), default=math.inf)
    sample = min(longest, 180.0 if seconds > 180 * DAY else 60.0, seconds / 100)
    return with_settings(site, sample_seconds=max(site.settings.sample_seconds, sample))


class SweepRunner:
    """Runs one load under sites that differ in their limits: by `estimator` where there is one, and else in whole."""

    def __init__(
        self, market: Market, load: Load, jobs: Sequence[ListedJob] | None, estimator: Estimator | None
    ) -> None:
        self.market, self._load, self._jobs, self._estimator = market, load, jobs, estimator
        self.sample_seconds = estimator.sample_seconds if estimator else market.site.settings.sample_seconds

    def run(self, site: Site, progress: Progress) -> Run:
        if self._estimator:
            return self._estimator.run(site, progress)
        return simulate_site(self.market._replace(site=site), self._load, self._jobs, progress)


def sweep(runner: SweepRunner, like: Outcome, own: Run | None, progress: Callable[[], Progress]) -> Sweep:
    """Try a range of limits on the office load of `like`. `own` is a run under the present limit, if one is at hand."""
    market, site, limit = runner.market, runner.market.site, peak_limit(runner.market.site)
    others = tuple(other for other in site.limits if other is not limit)
    present = limit.watts if len(others) < len(site.limits) else None
    office = max(0.0, peak_of(like, like.office))
    ceiling = (office + site.standby_watts) * SAME_PEAK
    accounts: dict[tuple[float, float], CostModel] = {}

    def trial(watts: float, most: float | None = None) -> SweepPoint:
        other = dataclasses.replace(site, limits=(limit.model_copy(update={"watts": watts}), *others))
        other = with_settings(other, office_max_watts=most) if most else other
        is_present = watts == present and not most
        run = own if own and is_present else runner.run(other, progress())
        if (samples := (run.outcome.start, run.outcome.sample_seconds)) not in accounts:
            accounts[samples] = CostModel(market, run.outcome)
        estimate = run.sample.estimate if run.sample else None
        return SweepPoint(watts, most, is_present, accounts[samples].figures(run), estimate=estimate)

    rungs = {_round(office * share, math.floor) for share in (*BELOW, 1.0)}
    rungs |= {_round(office + share * site.full_watts, math.ceil) for share in ABOVE}
    # An estimator gives its first runs most time, and the limit to recommend is likeliest near the office's peak.
    nearest_first = sorted(rungs if present is None else {*rungs, present}, key=lambda watts: abs(watts - office))
    trials = sorted(map(trial, nearest_first), key=lambda tried: tried.limit_watts)
    highest = [tried for tried in trials if tried.limit_watts <= office][-1]
    if highest.figures.peak_watts > ceiling and site.settings.office_max_watts is None:
        trials.insert(trials.index(highest), trial(highest.limit_watts, _round(float(like.office.max()), math.ceil)))
    best, reason = recommend(trials, office, ceiling, market.tariff)
    marked = tuple(tried._replace(recommended=tried is best) for tried in trials)
    return Sweep(marked, reason, runner.sample_seconds)


def _round(watts: float, how: Callable[[float], int]) -> float:
    """Round watts to three figures."""
    size = 10.0 ** (math.floor(math.log10(max(watts, 100.0))) - 2)
    return how(watts / size) * size


def recommend(trials: Sequence[SweepPoint], office: float, ceiling: float, tariff: Tariff) -> tuple[SweepPoint, str]:
    """Pick the most profit where work has a stated value, and else the most work with no peak above `ceiling`."""
    value, currency = tariff.work_value_per_hour, tariff.currency
    most = max(trial.figures.work for trial in trials) or 1.0
    if value is not None and trials[0].figures.cost is not None:
        best = max(trials, key=lambda trial: value * trial.figures.work - (trial.figures.cost or 0.0))
        why = f"With work worth {money(value, currency)} a node-hour, it leaves the most after the bill."
    else:
        useful = [trial for trial in trials if trial.figures.work >= NO_WORK * most] or list(trials)
        lower = [trial for trial in useful if trial.limit_watts <= office] or useful
        nearest = max(ceiling, min(trial.figures.peak_watts for trial in lower))
        safe = [trial for trial in lower if trial.figures.peak_watts <= nearest]
        top = max(trial.figures.work for trial in safe)
        best = next(trial for trial in safe if trial.figures.work >= SAME_WORK * top)
        why = f"It gives the most work with no new peak: within 0.5% of the office's {power(office)} plus standby."
        if best.figures.peak_watts > ceiling:
            why = f"No limit that was tried lets the nodes work within the office's own peak of {power(office)}."
            why += f" This one comes nearest, with {power(best.figures.peak_watts)}."
    if best.office_max_watts:
        why += " This office jumps so fast that a limit holds best with office_max_watts set."
    why += f" The nodes do {best.figures.work / most:.0%} of the most work in this table."
    higher = (trial for trial in trials if trial.limit_watts > best.limit_watts and not trial.office_max_watts)
    above = next((trial for trial in higher if trial.figures.work > 1.01 * best.figures.work), None)
    if above and above.figures.cost_per_year is not None and best.figures.cost_per_year is not None:
        more = money(above.figures.cost_per_year - best.figures.cost_per_year, currency)
        why += f" At {power(above.limit_watts)} they would do {above.figures.work / most:.0%}, for {more} more a year."
    return best, why
