"""What the rules need to know of the site's use of power: the office's load, its peaks, and the day's node-hours."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from wattherd.control.calendar import window_around
from wattherd.series import localtime
from wattherd.series.localtime import DAY, HOUR
from wattherd.site import Site
from wattherd.tariffs import bill
from wattherd_scheduler.api.engine import Demand

SMOOTH_SECONDS = 120.0
"""The office's present load is a mean over about so long, so that a passing cloud stops no node."""
MAX_DAYS = 400
"""The days' peaks are bounded by their number and not by age, so that a wrong clock cannot delete them."""


def working_nodes(duty: Mapping[str, float], demand: Demand | None) -> float:
    """Return how many nodes are at work. Each counts with its duty and with the share of its cores that has a job."""
    if demand is None:
        return sum(duty.values())
    return sum(duty.get(name, 0.0) * share for name, share in demand.busy.items())


class Usage(NamedTuple):
    """What `UsageTracker` showed at one moment. It never changes, so another thread may plan from it."""

    office: float | None
    node_hours: float
    free_peak_watts: float


class BillHours(NamedTuple):
    """The window and hours on which a bill takes its peaks. Peaks that were taken on others say nothing of it."""

    window_minutes: float
    days: list[int]
    from_minute: int
    to_minute: int
    months: list[int]


class UsageState(BaseModel, defer_build=True):
    """The contents of rules.json. Days are counted from 1970 on the site's clock."""

    day: int | None
    node_hours: float
    terms: BillHours
    day_peaks: list[tuple[int, float]]
    window: tuple[float, float, float] | None
    """The start, end and joules so far of the bill's present window."""
    quarters: list[tuple[int, float, float]] = []
    """The rows of a `LoadProfile`, which an earlier release kept here."""


class UsageTracker:
    """Follows the office's load, the bill's peaks and the day's node-hours, sample by sample."""

    def __init__(self, site: Site, state: UsageState | None = None) -> None:
        terms = bill.demand_terms(site)
        self._zone, self._terms = site.settings.zone, terms
        self._hours = BillHours(
            terms.window_minutes, sorted(terms.days), terms.from_minute, terms.to_minute, list(terms.months)
        )
        self._max_gap_seconds = max(3 * site.settings.sample_seconds, 60.0)
        """A longer time between two decisions counts as no draw and no work. A slow meter does not space them."""
        self.office: float | None = None
        self.node_hours = 0.0
        """The node-hours that have been worked today."""
        self.free_peak_watts = 0.0
        self._recorded = self._window_start = self._window_end = -math.inf
        self._joules = 0.0
        self._day: int | None = None
        self._day_peaks: dict[int, float] = {}
        if state:
            self._day, self.node_hours = state.day, state.node_hours
            if state.terms == self._hours:
                self._day_peaks = dict(state.day_peaks)
                if state.window:
                    self._window_start, self._window_end, self._joules = state.window

    def dump_state(self) -> UsageState:
        window = (self._window_start, self._window_end, self._joules) if math.isfinite(self._window_end) else None
        peaks = list(self._day_peaks.items())
        return UsageState(day=self._day, node_hours=self.node_hours, terms=self._hours, day_peaks=peaks, window=window)

    def snapshot(self) -> Usage:
        return Usage(self.office, self.node_hours, self.free_peak_watts)

    def record(self, now: float, office: float | None, working: float) -> None:
        """Count the time since the last call, in which the office drew these watts and `working` nodes worked."""
        seconds = now - self._recorded
        after_gap, self._recorded = not 0 <= seconds <= self._max_gap_seconds, now
        seconds = 0.0 if after_gap else seconds
        self.node_hours += working * seconds / HOUR
        if office is None:
            self.office = None
        else:
            last = office if self.office is None or after_gap else self.office
            self.office = last + (office - last) * min(1.0, seconds / SMOOTH_SECONDS)
        watts = office or 0.0
        self._joules += watts * max(0.0, min(now, self._window_end) - (now - seconds))
        if not self._window_start <= now < self._window_end:
            self._close_window()
            self._window_start, self._window_end = window_around(now, self._terms.window_minutes * 60, self._zone)
            self._joules = watts * min(seconds, now - self._window_start)
            self._update_free_peak(now)
        elif after_gap:
            self._update_free_peak(now)

    def _close_window(self) -> None:
        if self._joules > 0:
            shown = localtime.local(np.array([self._window_start]), self._zone)
            if localtime.covered(self._terms, shown)[0]:
                day, mean = int(shown[0] // DAY), self._joules / (self._window_end - self._window_start)
                self._day_peaks[day] = max(mean, self._day_peaks.get(day, 0.0))

    def _update_free_peak(self, now: float) -> None:
        """Begin a new day if one has come, and work out the peak that adds nothing to the bill."""
        today = int((now + localtime.utc_offset(now, self._zone)) // DAY)
        if today != self._day:
            self._day, self.node_hours = today, 0.0
            self._day_peaks = dict(list(self._day_peaks.items())[-MAX_DAYS:])
        day_peaks = {day: watts for day, watts in self._day_peaks.items() if today - 366 <= day <= today}
        *months, month = bill.months(self._terms, np.array([*day_peaks, today])).tolist()
        size = 12 if self._terms.peak == "year" and self._terms.top_days == 1 else 1
        peaks = zip(months, day_peaks.values(), strict=True)
        self.free_peak_watts = bill.free_peak(self._terms, (w for other, w in peaks if other // size == month // size))
