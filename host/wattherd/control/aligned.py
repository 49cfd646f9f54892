"""A limit on the mean of clock-aligned windows, which is what a utility bills.

With E joules and T seconds left, and a reserve of R(t) joules that must still be there t seconds before the end:

    budget = min(min over t of (E − R(t)) / (T − t) − the expected other load, the safe budget of `windows.py`)
"""

import math
from collections.abc import Mapping, Sequence
from datetime import tzinfo
from typing import Any

from wattherd.control.calendar import window_around
from wattherd.control.energy import Booking
from wattherd.control.messages import LimitStatus, PastLoad, Reason
from wattherd.control.nodes import NodeClass
from wattherd.control.rules import literal, start_lead_s
from wattherd.control.windows import WindowRule, covered
from wattherd.control.zone import Zone
from wattherd.site.limits import Limit, guaranteed_seconds
from wattherd.site.settings import Settings

EAGER_SHARE = 0.4
"""Until this share of a window is left, duty counts on the load's next dip: energy left to the end is lost."""
EAGER_SWINGS = 1.4
"""That dip is this many of the load's typical swings."""
DEBT_LEAD = 30.0
"""No dip is counted on in a window's last seconds, which are this many times the meter's lateness."""
TREND_SHARE = 0.22
"""The number of nodes follows the load that is expected over this share of a window."""
BANKED_SHARE = 0.4
"""It also follows this share of what the window has saved. The rest is left to duty, which costs no boot."""
REPLAN_SAMPLES = 6


class AlignedWindow(WindowRule):
    """Holds the mean of each window on one clock."""

    def __init__(self, zone: Zone, spec: Limit, settings: Settings, timezone: tzinfo) -> None:
        super().__init__(zone, spec, settings)
        self.key += f"/{timezone}"
        self._timezone = timezone
        self._start = self._end = 0.0
        self._used_j = 0.0
        self._measured_since = 0.0
        """Before this time, the window is taken to have been at the limit."""
        self._assumed_j = self._assumed_s = 0.0
        """The part of `_used_j` that was not measured, and the time that it stands for."""
        self._reserves: list[tuple[float, float]] = []
        """Seconds before the window's end, each with the energy that should still be there then."""
        self._planned_at = -math.inf
        self._set_aside_j = 0.0
        """The most energy that any reserve takes from the time before it."""
        self._guaranteed_s = self._span_s
        """How many seconds at a window's end are safe against `office_max_watts`."""
        self._clears_next_window = False

    def update(self, now: float) -> None:
        self._account(now)
        zone, limit_w, left_s = self.zone, self.limit_w, self._end - now
        left_j = limit_w * (self._end - self._start) - self._used_j - self._error_reserve_j()
        self._open, self.excess_w, self._clears_next_window = [(left_j, left_s)], 0.0, False
        if not self.active:
            self._lift()
            if left_s <= self.stop_lead_s and self._timetable.touches(self._end, self._end + self._span_s):
                self.budget_w = self.sustained_w = limit_w - self.other_load_w
                self.excess_w, self._shed_s = zone.steady_zero_duty_w - self.budget_w, math.inf
                self._open = [(limit_w * self._span_s, self._span_s)]
            return
        if not 0 <= now - self._planned_at < REPLAN_SAMPLES * self._sample_s:
            self._plan_reserves(now)
        self._guaranteed = zone.max_other_load_w is not None and left_s <= self._guaranteed_s + 1e-6
        safe_w = self._safe_w(left_j, left_s)
        self.budget_w = min(self._steady_w(left_j, left_s) - self._other_load_ahead_w(left_s), safe_w)
        self._plan_sustained(left_j, left_s)
        # A reserve that is a little short is made up by duty. Only the load itself stops nodes.
        self._guaranteed = self._guaranteed and not self._infeasible
        if self.budget_w < zone.zero_duty_w + (zone.zero_duty_w - zone.min_w):
            self._find_excess(left_j, left_s)
        if zone.is_stale:
            self._hold_without_readings(now)
        elif left_s <= self.stop_lead_s + self._sample_s:
            self._clear_next_window(left_s)

    def may_start(self, node_class: NodeClass, now: float) -> float:
        fits = super().may_start(node_class, now)
        if self._end - now <= start_lead_s(node_class):
            fits = min(fits, self._next_window_spare_j() / (node_class.transition_w * self._reaction_s(node_class)))
        if self._end - now < node_class.boot_s and self._next_window_may_be_lost(self._end - now):
            return 0.0
        return fits

    def shed_reason(self) -> Reason:
        if not self._clears_next_window:
            return self.reason()
        template = "the rest of the load tends to rise to {} at this time, which leaves no room under "
        return Reason(template + literal(self.title), (self._next_window_w(),), code="limit")

    def status(self, now: float, is_controlled: bool) -> LimitStatus:
        if self._time is None:
            return self._status(None, None)
        zone, span_s, left_s = self.zone, self._end - self._start, self._end - now
        planned_w = max(0.0, self.other_load_w + zone.draw_w)
        measured_s = now - self._start - self._assumed_s
        mean_w = max(0.0, self._used_j - self._assumed_j) / measured_s if measured_s > 1e-6 else None
        since = self._measured_since if self._measured_since > self._start else None
        if zone.is_stale:
            return self._status(mean_w, None, self._end, since)
        mean_w = planned_w if mean_w is None else mean_w
        used_j = mean_w * (now - self._start)
        forecast_w = (used_j + planned_w * left_s) / span_s
        if self.active and is_controlled:
            least_j = max(0.0, self.other_load_w * left_s + zone.least_j(left_s))
            forecast_w = max(min(forecast_w, self.limit_w), (used_j + least_j) / span_s)
        return self._status(mean_w, forecast_w, self._end, since)

    def dump_state(self) -> dict[str, Any]:
        assumed = [self._measured_since, self._assumed_j, self._assumed_s]
        return {"time": self._time, "used": self._used_j, "assumed": assumed}

    def load_state(self, state: Mapping[str, Any]) -> None:
        if state["time"] is not None:
            self._time = float(state["time"])
            self._open_window(self._time)
            self._used_j = float(state["used"])
            self._measured_since, self._assumed_j, self._assumed_s = map(float, state["assumed"])

    def _steady_w(self, left_j: float, left_s: float) -> float:
        """Return the highest steady draw of the zone that still leaves each reserve whole when its time comes."""
        steady_w = left_j / left_s
        for before_end_s, reserve_j in self._reserves:
            if before_end_s > left_s - self._sample_s / 2:
                break
            steady_w = min(steady_w, (left_j - reserve_j) / (left_s - before_end_s))
        return steady_w

    def _other_load_ahead_w(self, left_s: float) -> float:
        """Return the other load to spread the window's energy around: the expected, less a dip that fades."""
        zone = self.zone
        if zone.is_stale:
            return self.other_load_w
        is_saving_up = zone.max_other_load_w is not None and not self._guaranteed
        expected_w = zone.forecast.expected_w(left_s - self._guaranteed_s if is_saving_up else left_s)
        eagerness = (1 - self._sample_s / left_s) * min(1.0, left_s / (EAGER_SHARE * self._span_s))
        hoped_w = expected_w - EAGER_SWINGS * zone.forecast.swing_w * eagerness
        # Near the end, a late meter leaves no time to pay back what was spent in the hope that the load would fall.
        trust = min(1.0, (left_s / (DEBT_LEAD * (zone.blind_s - self._sample_s) + 1e-9)) ** 2)
        return hoped_w + (1 - trust) * max(0.0, zone.forecast.steady_level_w - hoped_w)

    def _plan_sustained(self, left_j: float, left_s: float) -> None:
        """Set sustained = limit − the expected other load − the reserve's mean + a share of the window's savings."""
        span_s = self._span_s
        self.sustained_w = self.limit_w - self.zone.forecast.expected_w(TREND_SHARE * span_s)
        if self._infeasible:
            self.sustained_w -= self._set_aside_j / (span_s - self._guaranteed_s)
        else:
            saved_j = left_j - self.limit_w * left_s - self._set_aside_j * (1 - left_s / span_s)
            savings_w = BANKED_SHARE * saved_j / (left_s + span_s / 2)
            self.sustained_w += savings_w - self._set_aside_j / span_s
            self.banked_w = max(0.0, savings_w)

    def _plan_reserves(self, now: float) -> None:
        """Set R(t) = worst(t) × t + least(t) + the energy of a jump that is not yet seen, for t = 1, 2, 4… samples."""
        zone, left_s = self.zone, self._end - now
        self._planned_at, self._guaranteed = now, zone.max_other_load_w is not None
        self._guaranteed_s = self._span_s
        if zone.max_other_load_w is not None and self._infeasible:
            reaction_j = (zone.draw_w - zone.min_w) * (zone.blind_s + self._lease_s)
            least_w, stop_j = zone.max_other_load_w + zone.min_w, reaction_j + zone.shed_j * self._model_factor
            self._guaranteed_s = guaranteed_seconds(self.limit_w, self._span_s, least_w, stop_j)
            self._reserves = [(self._guaranteed_s, self._need_j(self._guaranteed_s) + reaction_j)]
        else:
            unseen_j = self._unseen_j(zone.blind_s, max(0.0, left_s - zone.blind_s))
            self._last_jump_j = 0.0 if self._guaranteed else unseen_j
            unseen_j += (zone.draw_w - zone.min_w) * self._lease_s
            self._reserves = [(0.0, unseen_j)]
            for n in range(math.ceil(math.log2(self._span_s / self._sample_s))):
                seconds = self._sample_s * 2**n
                self._reserves.append((seconds, self._need_j(seconds, max(0.0, left_s - seconds)) + unseen_j))
        self._set_aside_j = max(reserve_j - self.limit_w * seconds for seconds, reserve_j in self._reserves)

    def _next_window_w(self) -> float:
        return self.zone.forecast.busy_day_w(self._end, self._end + self._span_s)

    def _next_window_may_be_lost(self, left_s: float) -> bool:
        """Say whether the other load could fill the next window by itself, so that no boot may reach into it."""
        worst_w = self.zone.forecast.worst_w(self._span_s, max(0.0, self.limit_w - self.zone.min_w), left_s)
        is_limited = self._timetable.touches(self._end, self._end + self._span_s)
        return is_limited and worst_w + self.zone.min_w > self.limit_w + 1.0

    def _reaction_s(self, node_class: NodeClass) -> float:
        return self.zone.blind_s + node_class.stop_s

    def _next_window_spare_j(self) -> float:
        """Return what the next window would have to spare on a busy day, if all nodes were stopped as it began.

        spare = (limit − the other load − the nodes' least draw) × span − Σ transition watts × (blind time + stop)
        """
        zone, other_w = self.zone, self._next_window_w()
        if other_w <= zone.forecast.level_w or not self._timetable.touches(self._end, self._end + self._span_s):
            return math.inf
        return max(0.0, self.limit_w - other_w - zone.min_w) * self._span_s - self._stop_all_j()

    def _stop_all_j(self) -> float:
        return sum(each.transition_w * self._reaction_s(each) * (each.on - each.kept) for each in self.zone.classes)

    def _clear_next_window(self, left_s: float) -> None:
        """Stop nodes now, where the time of day says that the next window will have no energy to stop them with."""
        zone, spare_j = self.zone, self._next_window_spare_j()
        if spare_j < 0:
            excess_w = -spare_j / self._stop_all_j() * (zone.steady_zero_duty_w - zone.min_w)
            if excess_w > self.excess_w:
                self.excess_w, self._shed_s, self._clears_next_window = excess_w, math.inf, True

    def _open_window(self, time: float) -> None:
        self._start, self._end = window_around(time, self._span_s, self._timezone)
        self.active = self._timetable.touches(self._start, self._end)
        self._used_j = self._assumed_j = self._assumed_s = self._interpolation_j2 = 0.0
        self._measured_since, self._planned_at = self._start, -math.inf

    def _begin(self, now: float) -> None:
        self._open_window(now)
        self._measured_since, self._assumed_s = now, now - self._start
        self._used_j = self._assumed_j = self.limit_w * self._assumed_s

    def _book(self, bookings: Sequence[Booking], now: float) -> None:
        if now >= self._end - 1e-6:
            self._open_window(max(now, self._end))
        added_j = 0.0
        for start, end, watts in bookings:
            if end > self._measured_since:
                added_j += watts * (end - max(start, self._measured_since))
        self._used_j += added_j
        if self.zone.is_stale:
            self._assumed_j += added_j
            self._assumed_s += now - max(self._time or now, self._start)
        elif self.zone.is_counted:
            # The counter has measured what the readings missed.
            self._assumed_s = self._measured_since - self._start
            self._assumed_j = self.limit_w * self._assumed_s

    def _fill(self, past: Sequence[PastLoad]) -> None:
        parts = covered(past, self._start, self._measured_since)
        if parts:
            known_j = sum(watts * (end - start) for start, end, watts in parts)
            known_s = sum(end - start for start, end, _ in parts)
            self._used_j += known_j - self.limit_w * known_s
            self._assumed_j -= self.limit_w * known_s
            self._assumed_s -= known_s
            self._measured_since, self._planned_at = parts[0].start, -math.inf
