"""What one run adds to the office's own bill and emissions."""

from typing import NamedTuple

import numpy as np

from wattherd.report.scenarios import Run, times_of
from wattherd.report.workload import Waits
from wattherd.series import localtime
from wattherd.series.localtime import DAY, HOUR, Series
from wattherd.simulation import Outcome
from wattherd.simulation.outcome import windows_of
from wattherd.site import Site
from wattherd.site.limits import Limit
from wattherd.site.tariffs import Signal
from wattherd.tariffs import bill
from wattherd.tariffs.market import Market

YEAR = 365 * DAY
ONE_BILL_DAYS = 45
"""A shorter period stands for one billing month, wherever the calendar cuts it."""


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


def peak_limit(site: Site) -> Limit:
    """Return the limit on whose windows peaks are given: the main one, or else the bill's window."""
    return site.main_limit or bill.demand_terms(site).window


def peak_of(outcome: Outcome, watts: Series) -> float:
    means = windows_of(peak_limit(outcome.site), outcome).means(watts)
    return round(float(means.max()), 1) if len(means) else 0.0


class CostModel:
    """Prices any run over the same samples as `like`. `measured` is the share of each sample that is known."""

    def __init__(self, market: Market, like: Outcome, measured: Series | None = None) -> None:
        self._like, self._tariff = like, market.tariff
        self._measured = np.ones(len(like.office)) if measured is None else measured
        self.seconds = float(self._measured.sum()) * like.sample_seconds
        times, zone = times_of(like), like.site.settings.zone
        self.unknown: dict[Signal, float] = {}
        """For each signal that is known at all, the share of the time for which its mean stands in."""
        self._price, self._carbon = (self._filled(market, signal, times) for signal in ("price", "carbon"))
        self._peak_windows = windows_of(peak_limit(like.site), like)
        self._terms = bill.demand_terms(like.site)
        shown = localtime.local(times, zone)
        windows = windows_of(self._terms.window, like)
        counted = localtime.covered(self._terms, shown[windows.first])
        self._windows = type(windows)(windows.first[counted], windows.after[counted])
        self._days = localtime.days(shown)
        self._months = bill.months(self._terms, self._days)
        if like.seconds < ONE_BILL_DAYS * DAY:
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
        energy = demand = cost = None
        if self._price is not None:
            energy = float(bought @ self._price) + (kwh - float(bought.sum())) * self._tariff.export_per_kwh
        if self._tariff.demand:
            demand = self._demand_charge(building) - self._demand_charge(office)
        if energy is not None or demand is not None:
            cost = (energy or 0.0) + (demand or 0.0)
        return Figures(
            peak_watts=self._peak_watts(run, building),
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

    def _peak_watts(self, run: Run, building: Series) -> float:
        """Return the highest window. A sample's spans are finer than its run's steps, and so can show a higher one."""
        spans = run.sample.spans if run.sample else ()
        means = [self._peak_windows.means(building)]
        means += [windows_of(peak_limit(span.site), span).means(span.office + span.cluster) for span in spans]
        return round(max((float(each.max()) for each in means if len(each)), default=0.0), 1)

    def _demand_charge(self, watts: Series) -> float:
        """Return the demand charge, in which each month counts with the share of it that the period has."""
        first, means = self._windows.first, self._windows.means(watts)
        _, firsts = np.unique(self._days[first], return_index=True)
        day_peaks, day_months = np.maximum.reduceat(means, firsts) if len(means) else means, self._months[first][firsts]
        months, places = np.unique(self._months, return_inverse=True)
        peaks = {
            month: bill.month_peak(self._terms, day_peaks[day_months == month].tolist()) for month in months.tolist()
        }
        charges = [
            bill.monthly_charge(self._terms, billed) for billed in bill.billed_watts(self._terms, peaks).values()
        ]
        return float(np.bincount(places, self._measured) @ charges) * self._like.sample_seconds * 12 / YEAR


def _rounded(money: float | None) -> float | None:
    return None if money is None else round(money, 2) + 0.0
