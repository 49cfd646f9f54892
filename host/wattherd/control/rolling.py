"""A limit on the mean of every span of one length, wherever it begins."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from wattherd.control.energy import Booking
from wattherd.control.messages import LimitStatus, PastLoad
from wattherd.control.nodes import NodeClass
from wattherd.control.windows import WindowRule, covered
from wattherd.control.zone import Zone
from wattherd.site.limits import Limit
from wattherd.site.settings import Settings

MAX_SLICES = 180


class RollingWindow(WindowRule):
    """Cuts the past into slices. Each begins a window that is still open, and each of those must be held."""

    def __init__(self, zone: Zone, spec: Limit, settings: Settings) -> None:
        super().__init__(zone, spec, settings)
        self._slices: deque[tuple[float, float]] = deque()
        """When each slice began, and the total energy that had been booked by then."""
        self._total_j = 0.0
        self._slice_s = max(0.75 * self._sample_s, self._span_s / MAX_SLICES)
        self._switch_s = self.stop_lead_s + max((each.boot_s for each in zone.classes), default=0.0)

    def update(self, now: float) -> None:
        if not self._timetable.always:
            self.active = self._timetable.touches(now, now)
        self._account(now)
        zone, span_s = self.zone, self._span_s
        self._guaranteed = zone.max_other_load_w is not None and not self._infeasible
        while len(self._slices) > 1 and self._slices[1][0] <= now - span_s:
            self._slices.popleft()
        if not self._timetable.touches(now, now + self.stop_lead_s):
            self._lift()
            return
        whole_j = self.limit_w * span_s - self._error_reserve_j()
        windows = [(whole_j - (self._total_j - before_j), began + span_s - now) for began, before_j in self._slices]
        self._open = windows = [window for window in windows if window[1] > 1e-6] + [(whole_j, span_s)]
        # A rolling window is always about to end, so what a jump could need is never spent.
        ends_s = [seconds for seconds in (self._sample_s, self.stop_lead_s) if seconds < span_s]
        reserve_j = max([0.0, *(self._need_j(seconds) - self.limit_w * seconds for seconds in ends_s)])
        reserve_j += self._unseen_j(zone.blind_s) - self._unseen_j(self._sample_s)
        steady_w = min((left_j - reserve_j * left_s / span_s) / left_s for left_j, left_s in windows)
        safe_w = min(self._safe_w(left_j, left_s) for left_j, left_s in windows)
        self.budget_w = min(steady_w - self.other_load_w, safe_w)
        self.sustained_w = (whole_j - reserve_j) / span_s - zone.forecast.expected_w(span_s)
        self.excess_w = 0.0
        if self.budget_w < 2 * zone.zero_duty_w - zone.min_w:
            # A window that ends before any stop pays off must not hide the later ones, which stops can still hold.
            payoff_s = 0.0 if self._guaranteed else self._payoff_s()
            for left_j, left_s in windows:
                if left_s > payoff_s:
                    self._find_excess(left_j, left_s)
        if zone.is_stale:
            self._hold_without_readings(now)

    def status(self, now: float, is_controlled: bool) -> LimitStatus:
        if not self._slices:
            return self._status(None, None)
        zone, (began, before_j) = self.zone, self._slices[0]
        mean_w = (self._total_j - before_j) / (now - began) if now > began else None
        # Left alone, the mean comes to the present draw.
        forecast_w = None if is_controlled or zone.is_stale else max(0.0, self.other_load_w + zone.draw_w)
        return self._status(mean_w, forecast_w, since=began if began > now - self._span_s + self._slice_s else None)

    def dump_state(self) -> dict[str, Any]:
        return {"time": self._time, "total": self._total_j, "slices": [list(piece) for piece in self._slices]}

    def load_state(self, state: Mapping[str, Any]) -> None:
        if state["time"] is not None:
            self._time, self._total_j = float(state["time"]), float(state["total"])
            self._slices = deque((float(began), float(before_j)) for began, before_j in state["slices"])

    def saving_w(self, node_class: NodeClass) -> float:
        return node_class.idle_w if self._guaranteed else super().saving_w(node_class)

    def _worst_w(self, seconds: float, after_s: float = 0.0) -> float:
        """Return the worst, but above the load's record only as far as saving half of the room can make good.

        A window that has just begun has saved nothing, so the fear that the load fills it would stop all work.
        """
        zone, worst_w = self.zone, super()._worst_w(seconds, after_s)
        if self._guaranteed or zone.is_stale or not seconds:
            return worst_w
        room_w = max(0.0, self.limit_w - zone.min_w - self.other_load_w)
        reaction_s = min(self._span_s / 2, zone.blind_s + self._switch_s)
        saved_j = room_w * (max(0.0, self._span_s - seconds) / 2 - reaction_s)
        return min(worst_w, max(zone.forecast.peak_w, self.limit_w - zone.min_w + saved_j / seconds))

    def _payoff_s(self) -> float:
        """Return the least time after which stopping a running node has cost less energy than leaving it idle."""
        classes = [each for each in self.zone.classes if len(each.running) > each.kept and each.idle_w > 0]
        return min([each.transition_w * each.stop_s / each.idle_w for each in classes], default=0.0)

    def _least_j(self, seconds: float) -> float:
        """Under a guarantee, the stops that a later window needs must fit into every earlier one too."""
        return self.zone.min_w * seconds + self.zone.shed_j if self._guaranteed else super()._least_j(seconds)

    def _counted_s(self, seconds: float, left_s: float) -> float:
        if self._guaranteed:
            return min(self._span_s, seconds + self._sample_s + self.zone.blind_s + self._lease_s)
        return min(seconds, left_s)

    def _begin(self, now: float) -> None:
        self._slices, self._total_j = deque([(now, 0.0)]), 0.0

    def _book(self, bookings: Sequence[Booking], now: float) -> None:
        before = self._time or now
        if not self._timetable.touches(before, before):
            self._begin(now)
            return
        slices = self._slices
        self._interpolation_j2 *= math.exp((before - now) / self._span_s)
        for start, end, watts in bookings:
            self._total_j += watts * (end - start)
            for n in range(len(slices) - 1, -1, -1):
                began, before_j = slices[n]
                if began <= start:
                    break
                slices[n] = (began, before_j + watts * (min(end, began) - start))
        if now - slices[-1][0] >= self._slice_s:
            slices.append((now, self._total_j))

    def _fill(self, past: Sequence[PastLoad]) -> None:
        began, before_j = self._slices[0]
        for start, end, watts in reversed(covered(past, (self._time or began) - self._span_s, began)):
            if not self._timetable.touches(start, start):
                break
            # A gap in the history is taken to have been at the limit.
            began, before_j = start, before_j - self.limit_w * (began - end) - watts * (end - start)
            if self._slices[0][0] - began >= self._slice_s:
                self._slices.appendleft((began, before_j))
