"""What the rules remember: the office's present load, its peaks, and the node-hours of the day."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from wattherd.control.calendar import window_around
from wattherd.series import localtime
from wattherd.series.localtime import DAY, HOUR
from wattherd.site import Site
from wattherd.tariffs import bill
from wattherd_scheduler.api.engine import Demand

SMOOTH_SECONDS = 120.0
"""The office's present load is a mean over about so long, so that a passing cloud stops no node."""


def working_nodes(duty: Mapping[str, float], demand: Demand | None) -> float:
    """A node counts with its duty and with the share of its cores that has a job."""
    if demand is None:
        return sum(duty.values())
    return sum(duty.get(name, 0.0) * share for name, share in demand.busy.items())


class UsageTracker:
    def __init__(self, site: Site, memory: Mapping[str, Any] | None = None) -> None:
        self._zone, self._terms = site.settings.zone, bill.demand_terms(site)
        self._longest = max(3 * site.settings.sample_seconds, 60.0)
        """A longer time between two decisions counts as no draw and no work. A slow meter does not space them."""
        self.office: float | None = None
        self.node_hours = 0.0
        """Of today."""
        self.free_peak_watts = 0.0
        self._heard = self._day = self._window_start = self._window_end = -math.inf
        self._joules = 0.0
        self._day_peaks: dict[int, float] = {}
        if memory:
            self._day, self.node_hours = memory["day"] or -math.inf, memory["node_hours"]
            if memory["terms"] == self._counted():
                self._day_peaks = dict(memory["day_peaks"])
                if memory["window"]:
                    self._window_start, self._window_end, self._joules = memory["window"]

    def memory(self) -> dict[str, Any]:
        window = [self._window_start, self._window_end, self._joules]
        return {
            "day": self._day if math.isfinite(self._day) else None,
            "node_hours": self.node_hours,
            "terms": self._counted(),
            "day_peaks": list(self._day_peaks.items()),
            "window": window if math.isfinite(self._window_end) else None,
        }

    def _counted(self) -> list[Any]:
        """Peaks that were taken on other windows or hours say nothing of this bill."""
        terms = self._terms
        return [terms.window_minutes, sorted(terms.days), terms.from_minute, terms.to_minute, list(terms.months)]

    def record(self, now: float, office: float | None, working: float) -> None:
        """The office's watts and the `working_nodes`, since the last call."""
        seconds = now - self._heard
        fresh, self._heard = not 0 <= seconds <= self._longest, now
        seconds = 0.0 if fresh else seconds
        self.node_hours += working * seconds / HOUR
        if office is None:
            self.office = None
        else:
            last = office if self.office is None or fresh else self.office
            self.office = last + (office - last) * min(1.0, seconds / SMOOTH_SECONDS)
        watts = office or 0.0
        self._joules += watts * max(0.0, min(now, self._window_end) - (now - seconds))
        if not self._window_start <= now < self._window_end:
            self._close_window()
            self._window_start, self._window_end = window_around(now, self._terms.window_minutes * 60, self._zone)
            self._joules = watts * min(seconds, now - self._window_start)
            self._take_stock(now)
        elif fresh:
            self._take_stock(now)

    def _close_window(self) -> None:
        if self._joules > 0:
            shown = localtime.local(np.array([self._window_start]), self._zone)
            if localtime.covered(self._terms, shown)[0]:
                day, mean = int(shown[0] // DAY), self._joules / (self._window_end - self._window_start)
                self._day_peaks[day] = max(mean, self._day_peaks.get(day, 0.0))

    def _take_stock(self, now: float) -> None:
        today = int((now + localtime.utc_offset(now, self._zone)) // DAY)
        if today != self._day:
            self._day, self.node_hours = today, 0.0
            self._day_peaks = {day: watts for day, watts in self._day_peaks.items() if today - 366 <= day <= today}
        *months, month = bill.months(self._terms, np.array([*self._day_peaks, today])).tolist()
        size = 12 if self._terms.peak == "year" and self._terms.top_days == 1 else 1
        peaks = zip(months, self._day_peaks.values(), strict=True)
        self.free_peak_watts = bill.free_peak(self._terms, (w for other, w in peaks if other // size == month // size))
