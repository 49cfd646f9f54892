"""What limits on a mean share: spending a window's energy so that it holds even if the other load jumps.

An open window has E joules and T seconds left. The rule is safe while, should the worst come now, the nodes can still
be brought down in time:

    E ≥ (worst − level) × age + worst × T + budget × R + least(T − R)

`age` is the time that the meters have not yet told of, R is the time until the controller can next react, and
`least(t)` is the least energy that the nodes can be held to for t seconds. `_safe_w` solves this for the budget.
"""

import math
from collections import deque
from collections.abc import Sequence

from wattherd.control.energy import Booking
from wattherd.control.messages import PastLoad
from wattherd.control.nodes import NodeClass
from wattherd.control.rules import LimitRule
from wattherd.control.zone import Zone
from wattherd.site.limits import Limit
from wattherd.site.settings import Settings
from wattherd_scheduler.protocol.channel import LEASE_SECONDS

RESERVE_SIGMAS = 2.0
"""The error of a window's account is held back this many times."""
SHED_RISK_SHARE = 0.25
"""Nodes are stopped when duty could not hold the window with this share of the worst jump on top of the load."""


class WindowRule(LimitRule):
    """Is the base of the limits on a mean. A subclass keeps the account, and lists the open windows in `_open`."""

    def __init__(self, zone: Zone, spec: Limit, settings: Settings) -> None:
        super().__init__(zone, spec, settings)
        self._span_s = spec.window_minutes * 60
        self._time: float | None = None
        self._open = [(0.0, self._span_s)]
        """For each open window, the joules and the seconds that it has left."""
        self._applied: list[Booking] | None = None
        self._past: Sequence[PastLoad] = ()
        self._interpolation_j2 = 0.0
        """The variance of the account that comes from the gaps between readings."""
        self._readings: deque[tuple[float, float]] = deque()
        """Under a guarantee, the times and watts of the zone's readings in the last window's length."""
        self._timing_error_j = 0.0
        self._last_jump_j = 0.0
        """What is held back for a jump that comes too late in a window to be answered. It is 0 under a guarantee."""
        self._shed_s = self._span_s
        self._guaranteed = zone.max_other_load_w is not None
        """The worst to be ready for is `office_max_watts`, and not what has been learnt."""
        self._lease_s = LEASE_SECONDS if self._guaranteed else 0.0
        """If the host freezes, agents keep their duty for this long."""

    def backfill(self, past: Sequence[PastLoad]) -> None:
        if self._time is None:
            self._past = [span for span in past if span.start + span.seconds > past[-1].start - self._span_s]
        else:
            self._fill(past)

    def meter_cost_w(self) -> float:
        zone = self.zone
        extra_j = self._unseen_j(zone.blind_s) - self._unseen_j(self._sample_s)
        prompt_j = RESERVE_SIGMAS * zone.forecast.noise_w * math.sqrt(self._span_s * self._sample_s)
        return max(0.0, extra_j + self._error_reserve_j() - prompt_j) / self._span_s

    def saving_w(self, node_class: NodeClass) -> float:
        if self.excess_w == math.inf:
            return node_class.idle_w
        saved_w = node_class.idle_w - node_class.transition_w * min(1.0, node_class.stop_s / self._shed_s)
        return node_class.idle_w if self._guaranteed and saved_w > 0 else saved_w

    def may_start(self, node_class: NodeClass, now: float) -> float:
        zone, boot_w = self.zone, node_class.transition_w
        seconds = node_class.boot_s + node_class.stop_s
        if self.budget_w == math.inf:
            if not self._timetable.touches(now, now + seconds):
                return math.inf
            return (self.limit_w - self.other_load_w - zone.zero_duty_w) / boot_w
        fits = (max(self.budget_w, self.sustained_w) - zone.zero_duty_w) / boot_w
        # A node that boots sooner than a lease lapses would be shed as it arrives, unless there is room for that too.
        start_w, seconds = boot_w * self._model_factor, max(seconds, self._lease_s + self._sample_s + node_class.stop_s)
        for left_j, left_s in self._open:
            fits = min(fits, (left_j - self._need_j(left_s)) / (start_w * self._counted_s(seconds, left_s)))
        if zone.max_other_load_w is not None and not self._infeasible:
            # A new window has no savings, and must bear the worst from its first second.
            fresh_j = self.limit_w * self._span_s - self._error_reserve_j() - self._need_j(self._span_s)
            fresh_j -= (zone.zero_duty_w * self._model_factor - zone.min_w) * (zone.refresh_s + self._lease_s)
            fits = min(fits, fresh_j / (start_w * (min(seconds, self._span_s) + self._sample_s)))
        return fits

    def may_stop(self, node_class: NodeClass, now: float) -> float:
        if self.budget_w == math.inf:
            return math.inf
        most = math.inf
        for left_j, left_s in self._open:
            if (cost_j := node_class.transition_w * min(node_class.stop_s, left_s) - node_class.idle_w * left_s) > 0:
                most = min(most, (left_j - self._need_j(left_s)) / cost_j)
        return most

    def _begin(self, now: float) -> None:
        """Start an account with no history."""
        raise NotImplementedError

    def _book(self, bookings: Sequence[Booking], now: float) -> None:
        """Move the account on to `now`, and apply what the zone has booked."""
        raise NotImplementedError

    def _fill(self, past: Sequence[PastLoad]) -> None:
        """Take what the account lacks from the history."""
        raise NotImplementedError

    def _account(self, now: float) -> None:
        zone = self.zone
        self._listening_since = min(self._listening_since, now)
        self.other_load_w = zone.worst_w(zone.stale_s, self.limit_w) if zone.is_stale else zone.forecast.level_w
        if self._time is None or not 0 <= now - self._time < self._span_s:
            self._begin(now)
            self._fill(self._past)
            self._past = ()
        elif zone.account.bookings is not self._applied:
            self._book(zone.account.bookings, now)
            if zone.is_counted:
                self._interpolation_j2 = 0.0
            self._interpolation_j2 += zone.interpolation_error_j**2
        if zone.max_other_load_w is not None and zone.heard_at == now:
            self._weigh_timing(now)
        self._time, self._applied = now, zone.account.bookings

    def _weigh_timing(self, now: float) -> None:
        """Set the energy that readings of doubtful time may put into the wrong window: the doubt × their range."""
        zone, readings = self.zone, self._readings
        while readings and not now - self._span_s < readings[0][0] <= now:
            readings.popleft()
        self._timing_error_j = 0.0
        if zone.timing_doubt_s:
            readings.append((now, zone.measured_w))
            watts = [value_w for _, value_w in readings]
            self._timing_error_j = zone.timing_doubt_s * (max(watts) - min(watts))

    def _error_reserve_j(self) -> float:
        """Return the energy that is held back for errors of the account: k × √(noise² × span × sample + gaps).

        That and a jump in the window's last seconds are independent, so their reserves add up as squares.
        """
        zone = self.zone
        noise_j2 = zone.forecast.noise_w**2 * self._span_s * self._sample_s
        error_j = RESERVE_SIGMAS * math.sqrt(noise_j2 + self._interpolation_j2) + zone.counter.slack_j / 2
        return math.hypot(error_j, self._last_jump_j) - self._last_jump_j + self._timing_error_j

    @property
    def _infeasible(self) -> bool:
        """Say whether the stated most of the other load is over the limit by itself, so that no window is safe."""
        zone = self.zone
        return zone.max_other_load_w is not None and zone.max_other_load_w + zone.min_w > self.limit_w

    @property
    def _model_factor(self) -> float:
        """Return what the nodes' modelled draw is multiplied by to be safe."""
        return 1.0 if self.zone.max_other_load_w is None else 1 + self.zone.model_error

    def _worst_w(self, seconds: float, after_s: float = 0.0) -> float:
        zone = self.zone
        if self._guaranteed or zone.is_stale:
            return zone.worst_w(seconds, self.limit_w)
        return zone.forecast.worst_w(seconds, max(0.0, self.limit_w - zone.min_w), after_s)

    def _unseen_j(self, seconds: float, after_s: float = 0.0) -> float:
        """Return the energy that a jump can take in so many seconds before anything answers it."""
        seconds = min(seconds, self._span_s)
        return (self._worst_w(seconds, after_s) - self.other_load_w) * seconds

    def _least_j(self, seconds: float) -> float:
        return self.zone.least_j(seconds)

    def _counted_s(self, seconds: float, left_s: float) -> float:
        """Return how many of a boot's and a stop's seconds a window with so many left must have room for."""
        return min(seconds, left_s)

    def _need_j(self, seconds: float, after_s: float = 0.0) -> float:
        """Return the energy to keep for the last seconds of a window, in case the worst comes then."""
        return max(0.0, self._worst_w(seconds, after_s) * seconds + self._least_j(seconds) * self._model_factor)

    def _unmeasured_s(self, left_s: float) -> float:
        """Return the seconds that the meters have not yet told of, in a window with so many left."""
        return min(self.zone.age_s, max(0.0, self._span_s - left_s))

    def _safe_w(self, left_j: float, left_s: float) -> float:
        """Return the most that the nodes may draw until the next reaction, by the formula at the top of this file."""
        zone, factor = self.zone, self._model_factor
        reaction_s = min(zone.next_reading_s + self._lease_s, left_s)
        if not reaction_s:
            return math.inf
        age_s = self._unmeasured_s(left_s)
        worst_w = max(self._worst_w(left_s + age_s), -zone.min_w)
        other_j = worst_w * left_s + (worst_w - self.other_load_w) * age_s
        return (left_j - other_j - self._least_j(left_s - reaction_s) * factor) / (reaction_s * factor)

    def _find_excess(self, left_j: float, left_s: float) -> None:
        """Stop nodes when duty 0 cannot hold the window, and waiting would leave no time to if the worst came."""
        zone, forecast = self.zone, self.zone.forecast
        if self._guaranteed:
            # Just so many stop that the others can still wait for one more reading.
            excess_w = zone.zero_duty_w - self._safe_w(left_j, left_s)
        else:
            other_w = worst_w = self._worst_w(left_s)
            wait_s = min(left_s, self._sample_s + zone.next_reading_s)
            waiting_j = zone.zero_duty_w * wait_s + zone.least_j(left_s - wait_s)
            unseen_j = max(0.0, worst_w - self.other_load_w) * self._unmeasured_s(left_s)
            if waiting_j <= left_j - worst_w * left_s - unseen_j:
                return
            if not zone.is_stale:
                other_w = forecast.expected_w(left_s)
                other_w += SHED_RISK_SHARE * (worst_w - other_w + unseen_j / left_s)
                if waiting_j > left_j - forecast.level_w * left_s:
                    other_w = max(other_w, forecast.level_w)
            excess_w = zone.steady_zero_duty_w + other_w + (zone.pending_j - left_j) / left_s
        if excess_w > self.excess_w:
            self.excess_w, self._shed_s = excess_w, left_s


def covered(past: Sequence[PastLoad], start: float, end: float) -> list[Booking]:
    """Return the parts of the history that lie within a span, with the whole building's imported watts."""
    parts = []
    for span in past:
        first, last = max(start, span.start), min(end, span.start + span.seconds)
        if last > first:
            parts.append(Booking(first, last, max(0.0, span.office_watts + span.cluster_watts)))
            start = last
    return parts
