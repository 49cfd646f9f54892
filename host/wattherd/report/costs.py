"""What one run adds to the office's own bill and emissions."""

from typing import NamedTuple

import numpy as np

from wattherd.control.calendar import window_around
from wattherd.report.scenarios import Run, times_of
from wattherd.report.workload import Waits
from wattherd.series import localtime
from wattherd.series.localtime import DAY, HOUR, Series
from wattherd.simulation import Outcome
from wattherd.simulation.outcome import Windows, windows_of
from wattherd.site.tariffs import Signal
from wattherd.store.windows import WindowMeans
from wattherd.tariffs import bill
from wattherd.tariffs.market import Market
from wattherd.tariffs.peaks import PeakRule

YEAR = 365 * DAY
ONE_BILL_DAYS = 45
"""A shorter period stands for one billing month, wherever the calendar cuts it."""
NO_WORK = 0.01
"""A cluster that does less than this share of its work counts as not running."""


class Figures(NamedTuple):
    """A run's results. The peak is the building's, the rest is the cluster's, and None is what cannot be priced."""

    peak_watts: float
    kwh: float
    work: float
    """The work done, in hours of a node of speed 1."""
    energy_cost: float | None
    demand_cost: float | None
    cost: float | None
    cost_per_year: float | None
    demand_cost_per_year: float | None
    cost_per_work: float | None
    co2_kg: float | None
    waits: Waits | None


def does_work(ours: Figures, always_on: Figures) -> bool:
    """Say whether the cluster does enough of the work that there is, for a saving to mean anything."""
    return ours.work > NO_WORK * always_on.work


def yearly_saving(ours: Figures, always_on: Figures) -> float | None:
    """Return the demand charge that a run saves in a year. A cluster that does not run saves nothing."""
    if ours.demand_cost_per_year is None or always_on.demand_cost_per_year is None or not does_work(ours, always_on):
        return None
    return _rounded(max(0.0, always_on.demand_cost_per_year - ours.demand_cost_per_year))


def billed_windows(rule: PeakRule, outcome: Outcome) -> Windows:
    """Return the whole windows of a run that the bill counts."""
    windows, terms = windows_of(rule.terms.window, outcome), rule.terms
    counted = localtime.covered(terms, localtime.local(times_of(outcome)[windows.first], rule.zone))
    if terms.window_minutes and not terms.rolling and len(counted) > 1:
        opened = window_around(outcome.start + 1e-3, terms.window_minutes * 60, rule.zone)[0]
        counted[0] &= outcome.start - opened <= outcome.sample_seconds
    return Windows(windows.first[counted], windows.after[counted])


def peak_of(rule: PeakRule, outcome: Outcome) -> float:
    """Return the building's highest window that the bill counts."""
    return _highest(_means(billed_windows(rule, outcome), outcome, with_cluster=True))


def _means(windows: Windows, outcome: Outcome, with_cluster: bool) -> WindowMeans:
    watts = outcome.office + outcome.cluster if with_cluster else outcome.office
    return WindowMeans(outcome.start + outcome.sample_seconds * windows.first.astype(float), windows.means(watts))


def _highest(windows: WindowMeans) -> float:
    return round(peak.watts, 1) if (peak := windows.highest()) else 0.0


class CostModel:
    """Prices any run over the same samples as `like`.

    For a real period, `measured` is the share of each sample that is known, and `office` has the history's windows.
    """

    def __init__(
        self, market: Market, like: Outcome, measured: Series | None = None, office: WindowMeans | None = None
    ) -> None:
        self._like, self._tariff, self._recorded_office = like, market.tariff, office
        self._measured = np.ones(len(like.office)) if measured is None else measured
        self.seconds = float(self._measured.sum()) * like.sample_seconds
        times = times_of(like)
        self.unknown: dict[Signal, float] = {}
        """For each signal that is known at all, the share of the time for which its mean stands in."""
        self._price, self._carbon = (self._filled(market, signal, times) for signal in ("price", "carbon"))
        self._rule = PeakRule.of(market.site)
        self._windows = billed_windows(self._rule, like)
        self._months = bill.months(self._rule.terms, localtime.days(localtime.local(times, self._rule.zone)))
        self._is_one_bill = like.seconds < ONE_BILL_DAYS * DAY
        if self._is_one_bill:
            self._months = np.full(len(times), self._months[len(times) // 2])

    def _filled(self, market: Market, signal: Signal, times: Series) -> Series | None:
        values = market.known(signal, times + self._like.sample_seconds / 2)
        missing = np.isnan(values)
        if missing.all():
            return None
        self.unknown[signal] = float(missing @ self._measured / self._measured.sum())
        return np.where(missing, np.nanmean(values), values)

    def figures(self, run: Run) -> Figures:
        outcome, hours = run.outcome, run.outcome.sample_seconds / HOUR
        office, building = outcome.office, outcome.office + outcome.cluster
        bought = (np.maximum(0.0, building) - np.maximum(0.0, office)) * hours / 1000
        kwh, work = float(outcome.cluster.sum()) * hours / 1000, float(outcome.work_rate.sum()) * hours
        windows, energy, demand, cost = self._building_windows(run), None, None, None
        if self._price is not None:
            energy = float(bought @ self._price) + (kwh - float(bought.sum())) * self._tariff.export_per_kwh
        if self._tariff.demand:
            demand = self._demand_charge(windows) - self._demand_charge(self._office_windows(run))
        if energy is not None or demand is not None:
            cost = (energy or 0.0) + (demand or 0.0)
        return Figures(
            peak_watts=_highest(windows),
            kwh=round(kwh, 2),
            work=round(work, 2),
            energy_cost=_rounded(energy),
            demand_cost=_rounded(demand),
            cost=_rounded(cost),
            cost_per_year=None if cost is None else round(cost * YEAR / self.seconds, 2),
            demand_cost_per_year=None if demand is None else _rounded(demand * YEAR / self.seconds),
            cost_per_work=None if cost is None or work <= 0 else round(cost / work, 6),
            co2_kg=None if self._carbon is None else round(float(bought @ self._carbon) / 1000, 2),
            waits=run.waits,
        )

    def office_peak_watts(self, run: Run) -> float | None:
        """Return the office's highest window, or None if the period has no window that the bill counts."""
        windows = self._office_windows(run)
        return _highest(windows) if len(windows.watts) else None

    def _office_windows(self, run: Run) -> WindowMeans:
        return self._played(run, with_cluster=False) if self._recorded_office is None else self._recorded_office

    def _building_windows(self, run: Run) -> WindowMeans:
        if run.windows is not None:
            return run.windows
        # A way that is modelled on the history's means would hide the office's own peak.
        return WindowMeans.join(self._played(run, with_cluster=True), *filter(None, [self._recorded_office]))

    def _played(self, run: Run, with_cluster: bool) -> WindowMeans:
        """Return a run's windows. A sample's spans are finer than its run's steps, and so can show a higher one."""
        spans = run.sample.spans if run.sample else ()
        finer = (_means(billed_windows(self._rule, span), span, with_cluster) for span in spans)
        return WindowMeans.join(_means(self._windows, run.outcome, with_cluster), *finer)

    def _demand_charge(self, windows: WindowMeans) -> float:
        """Return the demand charge, in which each month counts with the share of it that the period has."""
        terms, by_day = self._rule.terms, self._rule.day_peaks(windows)
        months, places = np.unique(self._months, return_inverse=True)
        day_peaks, day_months = np.array(list(by_day.values())), bill.months(terms, np.array(list(by_day), np.int64))
        peaks = {
            month: bill.month_peak(terms, day_peaks[self._is_one_bill | (day_months == month)].tolist())
            for month in months.tolist()
        }
        charges = [bill.monthly_charge(terms, billed) for billed in bill.billed_watts(terms, peaks).values()]
        return float(np.bincount(places, self._measured) @ charges) * self._like.sample_seconds * 12 / YEAR


def _rounded(money: float | None) -> float | None:
    return None if money is None else round(money, 2) + 0.0
