"""A limit on every reading.

A jump of the other load shows on the meter before anything can answer it, so a margin stays free:

    budget = limit − the other load − margin

The margin is the least, on average, that keeps the time over the limit to `OVER_SHARE`. It is wide when a jump is
likely, and narrow when the building is quiet. With `office_max_watts`, budget = limit − that figure.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Mapping
from typing import Any

from wattherd.control.messages import LimitStatus
from wattherd.control.nodes import NodeClass
from wattherd.control.power_model import NAMEPLATE_ERROR
from wattherd.control.rules import LimitRule, start_lead_s
from wattherd.control.zone import Zone
from wattherd.site.limits import Limit
from wattherd.site.settings import Settings

OVERSHED = 0.3
"""A jump that duty cannot take may not be over, so stops also make room for this share of the worst further rise."""
BACK_OFF, BACK_OFF_S = 1.0, 120.0
"""A lasting excess is cut once more by this share of itself, which fades with this time constant."""
SUSTAINED_S = 600.0
OVER_SHARE = 0.01
MARGINS = [0.0, *(0.002 * 1.3**n for n in range(22))]
"""The margins to choose from, as shares of the limit."""
DIPS = [0.004, 0.012, 0.03, 0.06, 0.1, 0.16, 0.25]
"""Situations: how far the load is below its recent high, as a share of the limit. Appliances tend to come back on."""
RECENT_HIGH_S = 900.0
FIRST_MARGIN = 0.05
REVIEW_SAMPLES = 180
MEMORY_SAMPLES = 60_000


class Breaker(LimitRule):
    """Holds every reading under a limit."""

    def __init__(self, zone: Zone, spec: Limit, settings: Settings) -> None:
        super().__init__(zone, spec, settings)
        self._margin = Margin(self._sample_s)
        self._size_w = max(spec.watts, sum(each.full_w * len(each.names) for each in zone.classes) / 4, 1.0)
        self._next_sample = -math.inf
        self._typical_margin_w = 0.0
        self._read_at = self._backed_off_at = -math.inf
        self._was_over = False
        self._back_off_w = self._stop_budget_w = 0.0

    def update(self, now: float) -> None:
        zone, forecast, limit_w = self.zone, self.zone.forecast, self.limit_w
        self._listening_since = min(self._listening_since, now)
        self._learn_margin(now)
        worst_w = zone.worst_w(self.stop_lead_s + zone.age_s, limit_w)
        hidden_w = sum([meter.hidden_load_w for meter in zone.meters])
        self.other_load_w = worst_w if zone.is_stale else forecast.level_w + hidden_w
        if zone.max_other_load_w is not None:
            self.budget_w = self.sustained_w = (limit_w - worst_w) / (1 + zone.model_error)
            # A stop is brief, so it has half the margin. Nodes with no room for one could never be stopped again.
            self._stop_budget_w = (limit_w - worst_w) / (1 + zone.model_error / 2)
            stop_w = max([each.transition_w - each.idle_w for each in zone.classes if each.on > each.kept], default=0.0)
            self.excess_w = zone.steady_zero_duty_w - min(self.budget_w, self._stop_budget_w - stop_w)
        else:
            margin_w = self._margin.share * self._size_w
            self._typical_margin_w += (margin_w - self._typical_margin_w) * 0.02
            next_w = max(self.other_load_w, forecast.scheduled_w(now, now + self._sample_s))
            back_off_w = self._back_off(now)
            self.budget_w = limit_w - next_w - margin_w - back_off_w
            self.sustained_w = limit_w - forecast.expected_w(SUSTAINED_S) - self._typical_margin_w
            self.excess_w = zone.steady_zero_duty_w + self.other_load_w - limit_w
            # The later the meter, the longer it takes to see that too few were stopped.
            lateness = 1 - self._sample_s / zone.blind_s
            self.excess_w += lateness * NAMEPLATE_ERROR * (zone.steady_zero_duty_w - zone.min_w)
            if self.excess_w > 0:
                self.excess_w += (1 + lateness) * OVERSHED * max(0.0, worst_w - self.other_load_w)
            soon = now + self.stop_lead_s
            soon_w = forecast.scheduled_w(soon, soon + self._sample_s)
            self.excess_w = max(self.excess_w, zone.steady_zero_duty_w + soon_w - limit_w)
        if zone.is_stale:
            self._hold_without_readings(now)
        if not self._timetable.always:
            self.active = self._timetable.touches(now, now)
            if not self._timetable.touches(now, now + self.stop_lead_s):
                self._lift()

    def may_start(self, node_class: NodeClass, now: float) -> float:
        zone, limit_w, boot_w = self.zone, self.limit_w, node_class.transition_w
        if not self._timetable.touches(now, now + node_class.boot_s + self.stop_lead_s):
            return math.inf
        later = now + start_lead_s(node_class)
        other_w = max(self.other_load_w, zone.forecast.scheduled_w(later, later + self._sample_s))
        fits = (min(self.budget_w, limit_w - other_w) - zone.zero_duty_w) / boot_w
        at_worst = (limit_w - zone.worst_w(node_class.boot_s, limit_w) - zone.min_w - zone.booting_w) / boot_w
        return min(fits, max(at_worst, 0 if zone.booting_w else 1))

    def may_stop(self, node_class: NodeClass, now: float) -> float:
        if self.budget_w == math.inf:
            return math.inf
        is_guaranteed = self.zone.max_other_load_w is not None
        if not is_guaranteed and self.zone.measured_w > self.limit_w:
            return 0.0  # a stop draws more than duty 0 does, and the load may still be climbing
        room_w = self._stop_budget_w if is_guaranteed else self.limit_w - self.other_load_w
        return (room_w - self.zone.zero_duty_w) / max(node_class.transition_w - node_class.idle_w, 1e-9)

    def status(self, now: float, is_controlled: bool) -> LimitStatus:
        zone = self.zone
        if zone.is_stale:
            return self._status(None, None)
        return self._status(zone.measured_w, zone.other_load_w + zone.draw_w)

    def meter_cost_w(self) -> float:
        """Return the margin's part that is owed to the meter, taking it to grow with the root of the blind time."""
        return self._typical_margin_w * (1 - math.sqrt(self._sample_s / self.zone.blind_s))

    def dump_state(self) -> dict[str, Any]:
        return self._margin.dump_state()

    def load_state(self, state: Mapping[str, Any]) -> None:
        self._margin.load_state(state)

    def _back_off(self, now: float) -> float:
        """Return the watts to cut beyond the margin after two readings in a row were over the limit.

        The load is then still climbing, or duty gives back less than the model says.
        """
        zone = self.zone
        back_off_w = self._back_off_w * math.exp(min(0.0, self._backed_off_at - now) / BACK_OFF_S)
        if zone.changed_at != self._read_at:
            over_w = zone.measured_w - self.limit_w
            is_lasting = self._was_over or zone.refresh_s > 1.5 * self._sample_s
            if is_lasting and BACK_OFF * over_w > back_off_w:
                back_off_w = self._back_off_w = BACK_OFF * over_w
                self._backed_off_at = now
            self._read_at, self._was_over = zone.changed_at, over_w > 0
        return back_off_w

    def _learn_margin(self, now: float) -> None:
        zone = self.zone
        if zone.is_stale:
            self._margin.waiting.clear()
        elif not self._next_sample - self._sample_s <= now < self._next_sample:
            self._next_sample = now + 0.75 * self._sample_s
            unused = max(0.0, self.budget_w - zone.draw_w) / self._size_w
            self._margin.score(zone.other_load_w / self._size_w, unused, zone.measured_until)
            self._margin.choose(zone.forecast.level_w / self._size_w, now)


class Margin:
    """Learns the margin for each situation from how far the load rose above the level that was reckoned with.

    All loads are shares of the limit.
    """

    def __init__(self, sample_s: float) -> None:
        self.share = FIRST_MARGIN
        self.waiting: deque[tuple[float, int, float]] = deque(maxlen=1000)
        """The samples that no reading has told of yet, each with its start, its situation and the load that fitted."""
        self._rises = [[0.0] * (len(MARGINS) + 1) for _ in range(len(DIPS) + 1)]
        """For each situation, how often the load rose by each size."""
        self._shares = [FIRST_MARGIN] * len(self._rises)
        self._high = 0.0
        self._fade = min(1.0, sample_s / RECENT_HIGH_S)
        self._count = 0

    def score(self, load: float, unused: float, measured_until: float) -> None:
        """Count the samples that are now measured.

        `unused` is the room that the nodes left beyond the margin in the last sample, which took up some of a rise.
        """
        if self.waiting:
            start, situation, level = self.waiting.pop()
            self.waiting.append((start, situation, level + unused))
        while self.waiting and self.waiting[0][0] < measured_until:
            _, situation, fitted = self.waiting.popleft()
            self._rises[situation][bisect_left(MARGINS, load - fitted)] += 1

    def choose(self, level: float, now: float) -> None:
        """Set the margin for the sample that begins now."""
        self._high = max(level, self._high + (level - self._high) * self._fade)
        situation = bisect_left(DIPS, self._high - level)
        self.waiting.append((now, situation, level))
        self._count += 1
        if self._count % (REVIEW_SAMPLES if self._count < 50 * REVIEW_SAMPLES else 8 * REVIEW_SAMPLES) == 0:
            self._review()
        self.share = self._shares[situation]

    def dump_state(self) -> dict[str, Any]:
        """Return the counts as JSON."""
        return {"rises": [list(counts) for counts in self._rises]}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `dump_state` gave."""
        rises = [list(map(float, counts)) for counts in state["rises"]]
        if list(map(len, rises)) == list(map(len, self._rises)) and sum(map(sum, rises)) >= REVIEW_SAMPLES:
            self._rises = rises
            self._review()

    def _review(self) -> None:
        """Widen, again and again, the margin that prevents most time over the limit for its watts."""
        total = sum(map(sum, self._rises))
        if total > MEMORY_SAMPLES:
            self._rises = [[count * 0.9 for count in counts] for counts in self._rises]
            total *= 0.9
        chosen = [0] * len(self._rises)
        over = sum(sum(counts[1:]) for counts in self._rises)
        offers = [_best_widening(counts, 0) for counts in self._rises]
        while over > OVER_SHARE * total:
            n = max(range(len(offers)), key=offers.__getitem__)
            worth, size = offers[n]
            if not worth:
                break
            over -= sum(self._rises[n][chosen[n] + 1 : size + 1])
            chosen[n] = size
            offers[n] = _best_widening(self._rises[n], size)
        self._shares = [
            MARGINS[size] if sum(counts) > 30 else FIRST_MARGIN
            for size, counts in zip(chosen, self._rises, strict=True)
        ]


def _best_widening(counts: list[float], size: int) -> tuple[float, int]:
    """Return the most samples over the limit that a wider margin prevents for each watt, and that margin."""
    best, prevented, total = (0.0, size), 0.0, sum(counts) or 1.0
    for wider in range(size + 1, len(MARGINS)):
        prevented += counts[wider]
        if prevented:
            best = max(best, (prevented / total / (MARGINS[wider] - MARGINS[size]), wider))
    return best
