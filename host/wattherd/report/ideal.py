"""A cluster that knows each window's load and switches in no time, in closed form.

It costs a few operations on arrays for a whole year. It is no controller: `estimate` measures how far the real one
falls short of it, and uses it to choose the hours that are worth playing.
"""

from typing import NamedTuple

import numpy as np

from wattherd.report.scenarios import times_of
from wattherd.series import localtime
from wattherd.series.localtime import Series
from wattherd.simulation import Outcome
from wattherd.simulation.outcome import Windows, thriftiest_first, windows_of, work_curve
from wattherd.site import Site
from wattherd.site.limits import Limit
from wattherd.site.tariffs import Rule
from wattherd.tariffs import bill
from wattherd.tariffs.market import Market

CLOSED_FORM_RULES = ("price", "carbon", "solar")
"""The rules that keep no count from one hour to the next."""


class Ideal(NamedTuple):
    """The ideal cluster's run, with one value for each step. Watts are the nodes', above their standby."""

    watts: Series
    work_rate: Series
    budget_watts: Series
    """What the rules leave the nodes, which may be more than they can draw, or less than nothing."""
    greedy_watts: Series
    """What nodes would draw that filled each step up to the limit, and knew nothing of the rest of its window."""


class IdealCluster:
    """Holds what does not depend on the limits' watts. `office` is a run of which only the office's load is read."""

    def __init__(self, market: Market, office: Outcome) -> None:
        self._office, site = office.office, market.site
        times = times_of(office)
        shown = localtime.local(times, site.settings.zone)
        self._windows: dict[Limit, Windows] = {}
        self._like = office
        self.free_peak_watts = _free_peaks(office, shown) if any(limit.follow_bill for limit in site.limits) else None
        self._cap_watts = _band_watts(site, self._office)
        for rule in site.rules:
            cap_watts = _rule_watts(rule, market, times, self._office) - site.standby_watts
            self._cap_watts = np.minimum(self._cap_watts, np.where(localtime.covered(rule, shown), cap_watts, np.inf))

    def under(self, site: Site) -> Ideal:
        """Work out each step under the site's limits: budget = limit - standby - the window's mean office load."""
        budget, greedy = self._cap_watts.copy(), self._cap_watts.copy()
        for limit in site.building_limits:
            windows = self._windows_of(limit)
            lengths = windows.after - windows.first
            steps = np.arange(lengths.sum()) + np.repeat(windows.after - np.cumsum(lengths), lengths)
            room = np.full(len(steps), limit.watts) - site.standby_watts
            if limit.follow_bill and self.free_peak_watts is not None:
                room = np.maximum(room, self.free_peak_watts[steps] - site.standby_watts)
            budget[steps] = np.minimum(budget[steps], room - np.repeat(windows.means(self._office), lengths))
            greedy[steps] = np.minimum(greedy[steps], room - self._office[steps])
        watts, rates, _ = work_curve(site)
        return Ideal(budget.clip(0, watts[-1]), np.interp(budget, watts, rates), budget, greedy.clip(0, watts[-1]))

    def _windows_of(self, limit: Limit) -> Windows:
        shape = limit.model_copy(update={"watts": 0.0})
        if shape not in self._windows:
            self._windows[shape] = windows_of(shape, self._like, rolling=False)
        return self._windows[shape]


def _band_watts(site: Site, office: Series) -> Series:
    if not site.bands:
        return np.full(len(office), np.inf)
    bands = sorted(site.bands, key=lambda band: band.up_to_watts)
    nodes = np.array([*(band.nodes for band in bands), 0])[np.searchsorted([b.up_to_watts for b in bands], office)]
    steps = [(len(g.names), len(g.names) * (g.full_watts - g.off_watts)) for g in thriftiest_first(site)]
    watts: Series = np.interp(nodes, *np.cumsum([(0, 0.0), *steps], axis=0).T)
    return watts


def _rule_watts(rule: Rule, market: Market, times: Series, office: Series) -> Series:
    if rule.signal is None:
        return np.maximum(0.0, rule.import_watts - office)
    surplus = np.maximum(0.0, -office) if rule.or_solar else 0.0
    return np.where(market.known(rule.signal, times) >= rule.below, surplus, np.inf)


def _free_peaks(office: Outcome, shown: Series) -> Series:
    """Return, for each step, the window mean that the office alone has put on the bill by then."""
    terms = bill.demand_terms(office.site)
    windows = windows_of(terms.window, office, rolling=False)
    means = np.where(localtime.covered(terms, shown[windows.first]), windows.means(office.office), 0.0)
    days = localtime.days(shown[windows.first])
    periods = bill.months(terms, days) // (12 if terms.peak == "year" and terms.top_days == 1 else 1)
    day_peaks: dict[int, dict[int, float]] = {}
    free = np.zeros(len(shown))
    for first, period, day, mean in zip(
        *(each.tolist() for each in (windows.first, periods, days, means)), strict=True
    ):
        peaks = day_peaks.setdefault(period, {})
        free[first] = bill.free_peak(terms, peaks.values())
        peaks[day] = max(mean, peaks.get(day, 0.0))
    return free[windows.first[np.searchsorted(windows.first, np.arange(len(shown)), "right") - 1]]
