"""A long run, estimated from the real controller's play on a sample of its hours.

The period is cut into spans of about two hours. `ideal` gives every span's work and energy in closed form, and the
real controller falls a few per cent short of that. Only this shortfall is estimated, so an error of a tenth in it is
one of a few thousandths in the work.

A peak is an extreme, which no mean can estimate. The spans that are likeliest to hold each bill's peak, and the whole
period's, are therefore always played. From the rest, a `survey` draws spans until the work is known well enough.
"""

from collections.abc import Iterable

import numpy as np

from wattherd.report.costs import billed_windows
from wattherd.report.ideal import CLOSED_FORM_RULES, Ideal, IdealCluster
from wattherd.report.scenarios import PlayedSpans, Progress, Run, times_of
from wattherd.report.spans import SpanPlayer, step_means, whole_windows
from wattherd.report.survey import Fit, Survey
from wattherd.series import localtime
from wattherd.series.localtime import DAY, HOUR, Series
from wattherd.simulation import Load, Outcome
from wattherd.simulation.meters import stated_timing
from wattherd.simulation.outcome import Windows, work_curve
from wattherd.simulation.run import resample
from wattherd.site import Site
from wattherd.tariffs import bill
from wattherd.tariffs.market import Market
from wattherd.tariffs.peaks import PeakRule

MIN_DAYS = 21
"""A shorter load is played whole in about the time that its sample would take."""
MAX_WINDOW_SECONDS = HOUR
MIN_SAMPLE_SECONDS = 10.0
SPAN_SECONDS = 2 * HOUR
STEP_CHOICES_SECONDS = (900, 600, 300, 180, 120, 60, 30, 20, 10)
PERIOD_PEAKS, MAX_BILL_PEAKS = 4, 16
"""How many spans are played for the period's peak, and at most for the bills' together."""
MIN_DRAWS = 14
"""With fewer, the standard error is itself so uncertain that drawing can end too soon."""
SHARED_DRAWS = 30
"""The draws beyond the least that a report's runs may make in all, which bounds its time. One may take half."""
TARGET_ERROR = 0.0025
"""The standard error at which drawing ends, as a share of the work."""
FEATURE_SHARES = np.array([0.2, 0.4, 0.4])
"""The part of the draws that each of the `_features` guides."""
NEAR_LIMIT_SHARE = 0.2
"""A limit begins to cost work when the room beyond the nodes' full draw is under this share of the building's peak."""


def can_estimate(site: Site, has_jobs: bool, seconds: float) -> bool:
    """Say whether the period is long enough, and its hours independent enough, to be sampled.

    A queue of jobs, a daily count of node-hours and a long window all carry over from one span to the next.
    """
    return (
        seconds >= MIN_DAYS * DAY
        and not has_jobs
        and all(rule.kind in CLOSED_FORM_RULES for rule in site.rules)
        and whole_windows(site, 60) <= MAX_WINDOW_SECONDS
        and site.settings.sample_seconds <= SPAN_SECONDS / 20
    )


class Estimator:
    """Estimates runs of one load that differ only in their limits' watts and in `office_max_watts`."""

    def __init__(self, market: Market, load: Load) -> None:
        self.sample_seconds = max(market.site.settings.sample_seconds, MIN_SAMPLE_SECONDS)
        site = market.site.with_settings(sample_seconds=self.sample_seconds)
        step = _step_seconds(site, load)
        start, means = resample(site.with_settings(sample_seconds=step), load)
        zeros = np.zeros(len(means))
        self._office = office = Outcome(site, start, step, np.asarray(means), zeros, zeros, zeros, 0)
        self._ideal = IdealCluster(market, office)
        self._player = SpanPlayer(
            market._replace(site=site), load, office._replace(free_peak=self._ideal.free_peak_watts)
        )
        # The last span takes the odd steps at the end.
        span_steps = round(whole_windows(site, SPAN_SECONDS) / step)
        first = np.arange(0, len(means) - span_steps + 1, span_steps)
        self._spans = Windows(first, np.append(first[1:], len(means)))
        self._billed_windows = billed_windows(PeakRule.of(site), office)
        self._days = localtime.days(localtime.local(times_of(office), site.settings.zone)[first])
        self._draws_left = SHARED_DRAWS

    def run(self, site: Site, progress: Progress) -> Run:
        """Return a run over the whole load, in which the played spans are as played and the rest is estimated."""
        site, office = site.with_settings(sample_seconds=self.sample_seconds), self._office
        ideal = self._ideal.under(site)
        played = {span: self._play(site, span) for span in self._peak_spans(site, ideal)}
        features = _features(site, ideal, office.office) * self._unplayed(played)
        survey = Survey(
            np.add.reduceat(features, self._spans.first, axis=1), FEATURE_SHARES, self._spans.means(ideal.watts)
        )
        work, energy, starts = self._draw(site, ideal, survey, played, progress)
        features *= self._unplayed(played)
        work_rate = ideal.work_rate - _spread(work, features, ideal.work_rate)
        cluster = site.standby_watts + ideal.watts - _spread(energy, features, ideal.watts)
        for span, outcome in played.items():
            work_rate[self._steps(span)] = self._in_steps(outcome.work_rate, span)
            cluster[self._steps(span)] = self._in_steps(outcome.cluster, span)
        curve = work_curve(site)
        whole = office._replace(
            site=site,
            cluster=cluster,
            work_rate=work_rate,
            running=np.interp(work_rate, curve.rates, curve.nodes),
            starts=sum(outcome.starts for outcome in played.values()) + max(0, round(starts.total)),
            free_peak=self._ideal.free_peak_watts,
        )
        error_pct = 100 * work.standard_error / float(work_rate.sum()) if work_rate.any() else 0.0
        return Run(whole, sample=PlayedSpans(tuple(played[span] for span in sorted(played)), error_pct))

    def _draw(
        self, site: Site, ideal: Ideal, survey: Survey, played: dict[int, Outcome], progress: Progress
    ) -> list[Fit]:
        """Play drawn spans into `played`. Return the other spans' shortfalls of work and energy, and their starts."""
        found: dict[int, tuple[float, float, float]] = {}
        most, ideal_work = MIN_DRAWS + self._draws_left // 2, float(ideal.work_rate.sum())
        while not survey.empty and len(survey.drawn) < most:
            if (span := survey.draw()) not in found:
                outcome = played[span] = self._play(site, span)
                steps = self._steps(span)
                lost_work = ideal.work_rate[steps] - self._in_steps(outcome.work_rate, span)
                lost_watts = site.standby_watts + ideal.watts[steps] - self._in_steps(outcome.cluster, span)
                found[span] = (float(lost_work.sum()), float(lost_watts.sum()), outcome.starts)
            progress(len(survey.drawn) / most)
            if len(survey.drawn) >= MIN_DRAWS:
                work = survey.fit([found[span][0] for span in survey.drawn])
                if work.standard_error <= TARGET_ERROR * (ideal_work - work.total):
                    break
        self._draws_left -= max(0, len(survey.drawn) - MIN_DRAWS)
        fits = [survey.fit([found[span][n] for span in survey.drawn]) for n in range(3)]
        return [fit._replace(total=fit.total - sum(each[n] for each in found.values())) for n, fit in enumerate(fits)]

    def _peak_spans(self, site: Site, ideal: Ideal) -> set[int]:
        """Choose the spans that are likeliest to hold the period's peak, and each bill's.

        A peak is where the office is high and the nodes were busy just before, since they give way only after a lag:
        building = office + max(greedy now, a mix of that and greedy a step before).
        """
        office, terms = self._office, bill.demand_terms(site)
        lag_seconds = self.sample_seconds + max(group.stop_seconds for group in site.groups)
        lag_seconds += max((sum(stated_timing(meter)) for meter in site.meters), default=0.0)
        fall = np.maximum(0.0, -np.diff(ideal.greedy_watts, prepend=ideal.greedy_watts[0]))
        building = office.office + ideal.greedy_watts + fall * min(1.0, lag_seconds / office.sample_seconds)
        order = np.argsort(-self._highest(self._billed_windows, building))
        chosen = set(order[:PERIOD_PEAKS].tolist())
        chosen.add(int(np.argmax(self._highest(self._billed_windows, office.office))))
        if site.tariff and site.tariff.demand:
            day_peaks = order[np.sort(np.unique(self._days[order], return_index=True)[1])]
            months = bill.months(terms, self._days[day_peaks])
            ranked = [day_peaks[months == month][: terms.top_days].tolist() for month in dict.fromkeys(months.tolist())]
            by_rank = [spans[rank] for rank in range(terms.top_days) for spans in ranked if rank < len(spans)]
            chosen.update(by_rank[:MAX_BILL_PEAKS])
        return chosen

    def _highest(self, windows: Windows, watts: Series) -> Series:
        """Return each span's highest mean of the windows that end in it."""
        highest = np.full(len(self._spans.first), -np.inf)
        np.maximum.at(highest, np.searchsorted(self._spans.first, windows.after) - 1, windows.means(watts))
        return highest

    def _play(self, site: Site, span: int) -> Outcome:
        office, steps = self._office, self._steps(span)
        start, end = (office.start + office.sample_seconds * step for step in (steps.start, steps.stop))
        return self._player.play(site, start, end)

    def _steps(self, span: int) -> slice:
        return slice(int(self._spans.first[span]), int(self._spans.after[span]))

    def _in_steps(self, samples: Series, span: int) -> Series:
        steps = self._steps(span)
        return step_means(samples, self.sample_seconds, self._office.sample_seconds, steps.stop - steps.start)

    def _unplayed(self, played: Iterable[int]) -> Series:
        """Return 1 for each step outside the played spans, and 0 for each within."""
        unplayed = np.ones(len(self._office.office))
        for span in played:
            unplayed[self._steps(span)] = 0.0
        return unplayed


def _step_seconds(site: Site, load: Load) -> float:
    """Return the longest step that keeps the load's detail and every window's edges."""
    windows = [*site.limits, bill.demand_terms(site).window]
    longest = float(np.median(np.diff(load.times))) if len(load.times) > 1 else HOUR
    if all(limit.window_minutes for limit in windows):
        longest = 60.0 if any(limit.rolling for limit in windows) else max(60.0, longest)
    fitting = (step for step in STEP_CHOICES_SECONDS if all(limit.window_minutes * 60 % step == 0 for limit in windows))
    return float(next((step for step in fitting if step <= longest), STEP_CHOICES_SECONDS[-1]))


def _features(site: Site, ideal: Ideal, office: Series) -> Series:
    """Return three causes of lost work for each step: work at all, a budget that is tight, and one that moves."""
    full_watts = site.full_watts - site.standby_watts
    margin_watts = NEAR_LIMIT_SHARE * (float(np.abs(office).max()) + site.full_watts)
    tight = np.clip(1 - (ideal.budget_watts - full_watts) / margin_watts, 0, 1) * (ideal.watts > 0)
    moves = np.abs(np.diff(ideal.greedy_watts, prepend=ideal.greedy_watts[0]))
    return np.stack([ideal.work_rate, tight, moves])


def _spread(shortfall: Fit, features: Series, ideal: Series) -> Series:
    """Share a shortfall out over the steps, as its fit has it. No step gets above the ideal, or below nothing."""
    spread = np.zeros(len(ideal))
    # What the steps that lose most cannot take goes to all others alike.
    for shape in (np.clip(shortfall.coefficients @ features, 0, ideal), ideal * features.any(axis=0)):
        if (left := shortfall.total - spread.sum()) > 0 and shape.any():
            spread = np.minimum(ideal, spread + left * shape / shape.sum())
    return spread
