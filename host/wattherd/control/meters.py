"""One meter as the controller sees it: what it shows beside the nodes, and as of when."""

import math
from collections.abc import Mapping
from typing import Any

from wattherd.common.formatting import duration, power
from wattherd.control.learning import Comparison, WattsLearner
from wattherd.control.messages import MeterFinding, MeterTiming
from wattherd.control.meter_faults import LARGE_STEP, SMALL_STEP, PlausibilityCheck, ResponseCheck, Sample
from wattherd.control.metered_draw import MeteredDraw
from wattherd.control.nodes import NodeClass
from wattherd.control.timing import ASSUMED_REFRESH_S, ASSUMED_REPEATS, DelayEstimator, ReadingTimes, RefreshEstimator
from wattherd.series.localtime import Series
from wattherd.site.meters import Meter

GRACE_SAMPLES, GRACE_S = 2.5, 15.0
"""Beyond its timing, a meter has the longer of these to show a change."""
FIRST_PATIENCE_S = 90.0
"""A meter of unknown timing has this long."""
UNLEARNABLE_DELAY_S = 10.0
"""A meter with no nodes behind it cannot be timed by their steps. A reserve is kept for the delay of the site's best
known meter, or for this delay if it has none that can be timed."""
MAX_UNPROVEN_REFRESH_S = 120.0
"""Where such a meter repeats a value for longer than this, or long and irregularly, the load is taken to be steady."""
RECHECK_S, RECHECK_SHARE = 3600.0, 0.15
"""A timing that is known is checked during this share of every hour, which saves processor time."""


class MeterMonitor:
    """Turns a meter's readings into the other load: each reading, less what the nodes drew when it was made."""

    def __init__(self, meter: Meter, draw: MeteredDraw, sample_s: float, size_w: float, max_export_w: float) -> None:
        self.name, self.measures = meter.name, meter.measures
        self.shares = draw.shares
        """The node classes behind the meter, each with the share of its draw that the meter sees."""
        self.peers: list[MeterMonitor] = []
        """The site's meters that have nodes behind them."""
        self.max_export_w = max_export_w
        """How far below zero the other load can be."""
        self.refresh = RefreshEstimator(
            meter.refresh_seconds, sample_s, min(ASSUMED_REFRESH_S, ASSUMED_REPEATS * sample_s)
        )
        self.arrivals = RefreshEstimator(meter.refresh_seconds, sample_s, ASSUMED_REFRESH_S)
        self.delay = DelayEstimator(meter, sample_s)
        self.residual_w = 0.0
        """The last new reading, less the nodes' draw at the likeliest time of its measurement."""
        self.other_load_w = 0.0
        """The same, but only as far from the value before as no other plausible time can explain."""
        self.reading_w = math.nan
        self.heard_at = self.changed_at = -math.inf
        """When a believable reading last came, and when one last brought a new value."""
        self.usable_until = -math.inf
        """The meter is faulty after this time. One missed value is borne, and the second is not."""
        self.measured_until = -math.inf
        self.measured_s = sample_s
        """The other load is known up to that time, and the last reading stands for this many seconds before it."""
        self.counter_wh: float | None = None
        """The energy counter that came with the last reading."""
        self.problem: str | None = None
        self.counter_epoch = 0
        """Rises when the counter's values before and after cannot be compared: the meter has said what cannot be, and
        may have counted it, or the values are now taken to be of another age."""
        self.is_overdue = False
        """The reading should have moved with the nodes by now. Either the meter is stuck or a wake was lost."""
        self.learner = WattsLearner(draw.model, draw.mask, size_w, SMALL_STEP * size_w)
        self.learner.teaches = all(share == 1 for share in draw.shares.values())
        self._is_stated = meter.delay_seconds is not None
        self._draw, self._model, self._sample_s, self._size_w = draw, draw.model, sample_s, size_w
        self._plausibility = PlausibilityCheck(meter.measures, draw, size_w, max_export_w)
        self._response = ResponseCheck(size_w)
        self._last: Comparison | None = None
        """The last new value, with the counts that it was compared with. None breaks the chain of differences."""
        self._differs_since = self._stuck_since = math.inf
        self._arrived_at = -math.inf
        self._last_gap_s = 0.0
        self._stopping_w = 0.0
        """The last new value may already show so much of the nodes' later fall."""
        self._hidden_rise_w = self._lost_w = self._lost_at = 0.0
        self._model.history_s = max(self._model.history_s, self.delay.reach_s + 3 * self.refresh.longest_s + 300.0)

    @property
    def timeout_s(self) -> float:
        """Return the silence that makes the meter faulty."""
        if self.refresh.is_known:
            return max(self.refresh.timeout_s if self.shares else 0.0, self.arrivals.timeout_s)
        return self.arrivals.timeout_s

    @property
    def age_doubt_s(self) -> float:
        """Return how much older than `measured_until` says the readings may be."""
        if self.shares:
            return self.delay.older_s
        if self._is_stated:
            return 0.0
        if self.peers:
            best_known = min((peer.delay for peer in self.peers), key=lambda delay: delay.younger_s + delay.older_s)
            return best_known.age_s + best_known.older_s
        return UNLEARNABLE_DELAY_S

    @property
    def hidden_load_w(self) -> float:
        """Return how much other load may be hidden, because too much of the reading was put down to the nodes.

        The meter may be prompter than it seems, the nodes' duty before a restart is unknown, and a lost node may have
        been off long before that was known.
        """
        return max(self._hidden_rise_w, self._lost_w)

    def take(self, value_w: float, counter_wh: float | None, now: float) -> None:
        """Take in a reading that has just arrived."""
        self.problem = self._plausibility.absurd(value_w)
        if self.problem:
            self.counter_epoch += 1
            return
        self.arrivals.record(now - self._arrived_at)
        delay_s = self.delay.delay_s
        if now - delay_s - self.delay.average_s >= self._lost_at:
            self._lost_w = 0.0
        if value_w == self.reading_w:
            self._take_repeat(now)
        else:
            self._take_new(value_w, now)
        if now < self._response.failed_until:
            self.problem = "does not follow the nodes' draw; check that they are behind it"
        if self.problem or self.delay.delay_s != delay_s:
            self.counter_epoch += 1
        if not self.problem:
            self.heard_at, self.usable_until, self.counter_wh = now, now + self.timeout_s, counter_wh
        self._arrived_at = now

    def fault(self, now: float, listening_since: float) -> str | None:
        """Return why the meter cannot be used, if it cannot."""
        silence_s = now - max(self.heard_at, listening_since)
        if now <= self.usable_until or (
            self.heard_at == -math.inf and silence_s <= self.timeout_s and not self.problem
        ):
            return None
        return self.problem or f"has given no reading for {duration(silence_s)}"

    def reset(self) -> None:
        """Forget the last step, since the nodes did not do what the model had them do."""
        self._last = None
        self._response.reset()
        self._differs_since = self._stuck_since = math.inf
        self.is_overdue = False

    def allow_for_loss(self, node_class: NodeClass, now: float) -> None:
        """Take in that a node went off without an order, which the meter may have shown before it was known."""
        share = self.shares.get(node_class, 0.0)
        self._stopping_w += share * node_class.most_w
        self._lost_w += share * (node_class.idle_w + node_class.duty * node_class.swing_w)
        self._lost_at = now

    def forget_times(self) -> None:
        """Start afresh after the clock was set back."""
        self.reset()
        self.reading_w = math.nan
        self.heard_at = self.changed_at = self.measured_until = self._response.failed_until = -math.inf
        self.usable_until = self._arrived_at = self._lost_at = -math.inf

    def finding(self) -> MeterFinding:
        """Return what is known of the timing."""
        long_s = 1.5 * self._sample_s
        refresh_s = self.refresh.usual_s if self.refresh.is_known and self.refresh.usual_s > long_s else 0.0
        if not self._is_stated and not self.delay.is_known:
            return MeterFinding(self.name, MeterTiming(refresh_seconds=round(refresh_s, 1)), "assumed")
        average_s = self.delay.average_s if self.delay.average_s > long_s else 0.0
        timing = MeterTiming(round(self.delay.delay_s, 1), round(refresh_s, 1), round(average_s, 1))
        return MeterFinding(self.name, timing, "stated" if self._is_stated else "learnt")

    def dump_state(self) -> dict[str, Any]:
        """Return what was learnt of the timing, as JSON."""
        gaps, arrivals = ([round(gap_s, 2) for gap_s in each.gaps_s] for each in (self.refresh, self.arrivals))
        return {"gaps": gaps, "arrivals": arrivals, "delay": self.delay.dump_state()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `dump_state` gave."""
        for gap_s in state["gaps"]:
            self.refresh.record(float(gap_s))
        for gap_s in state.get("arrivals", ()):
            self.arrivals.record(float(gap_s))
        self.delay.load_state(state["delay"])

    def _take_new(self, value_w: float, now: float) -> None:
        """Compare a new value with the nodes' draw at its time, and learn from the difference to the value before."""
        gap_s, delay, draw = now - self.changed_at, self.delay, self._draw
        if self.shares and self._last and gap_s <= max(self.timeout_s, FIRST_PATIENCE_S) * 4:
            self._learn_timing(value_w - self.reading_w, now)
        counts, times = self._counts_at(now), self._reading_times(now)
        unsettled_w = draw.unsettled_w(times.start)
        less_w, more_w = draw.range_w(counts, times, unsettled_w)
        if value_w < draw.watts(counts):
            self.problem = self._plausibility.too_low(value_w + less_w, counts)
            if self.problem:
                return
        self._time_gap(gap_s, counts, now)
        reading = Comparison(value_w, counts, max(less_w, unsettled_w) + more_w, not unsettled_w)
        if self.shares:
            self._learn_watts(reading, now)
            before = Sample(self.reading_w, self.reading_w - self.residual_w) if self._last else None
            after = Sample(value_w, draw.watts(counts))
            self._response.take(before, after, now, self._patience_s(), self.learner.noise_w)
            self._stopping_w = draw.stopping_w(times.start)
            if self._stopping_w:
                # The reading may show them off already, whatever they drew at the time that it is compared with.
                self._stopping_w += draw.step_w(counts, self._model.counts)
        if self.measures == "solar":
            self.residual_w = self.other_load_w = -abs(value_w)
        else:
            self.residual_w = value_w - draw.watts(counts)
            before_w = self.other_load_w if gap_s < math.inf else self.residual_w
            self.other_load_w = min(max(before_w, self.residual_w - more_w), self.residual_w + less_w)
            if self.shares:
                self._hidden_rise_w = self._highest_load_w(reading, times, now) - self.other_load_w
        # Values whose spans overlap each stand for the middle of their own.
        self.measured_s = min(delay.average_s, max(gap_s, self._sample_s))
        self.measured_until = now - delay.delay_s - (delay.average_s - self.measured_s) / 2
        self.reading_w, self.changed_at, self._last = value_w, now, reading
        self._differs_since = self._stuck_since = math.inf
        self.is_overdue = False

    def _take_repeat(self, now: float) -> None:
        """Take in the same value again. It is no new reading, but while the nodes are steady it shows a steady load."""
        if now - self._arrived_at > 1.5 * self._sample_s:
            self.refresh.record(now - self._arrived_at)
        elif not self.shares and now - self.changed_at > MAX_UNPROVEN_REFRESH_S:
            self.refresh.record(self._sample_s)
        counts, began = self._counts_at(now), self._reading_times(now).start
        if self._moved_w(counts) < 1e-6 * self._size_w:
            self._last = (self._last or Comparison(self.reading_w, counts, 0.0, False))._replace(counts=counts)
            if self.learner.awaits_switch:
                is_settled = not self._draw.unsettled_w(began - self.refresh.longest_s)
                self.learner.take_switch(Comparison(self.reading_w, counts, 0.0, is_settled), now)
        # A stopping node goes off before it is known to, so the meter may have shown that already.
        moved_w = self._moved_w(counts) - self._stopping_w
        if moved_w > SMALL_STEP * self._size_w:
            self._differs_since = min(self._differs_since, now)
        # A wrong timing can make a steady reading look stuck, so the nodes must also have moved since it arrived.
        if moved_w > self._visible_w and self._model.changed_at >= self.changed_at:
            self._stuck_since = min(self._stuck_since, now)
        stuck_s = now - self._stuck_since
        self.is_overdue = stuck_s >= (self._patience_s() if self.refresh.is_known else 2 * self._sample_s)
        if now - self.changed_at > self._patience_s() and self._model.changed_at >= self.changed_at:
            # An old value is good for one step of the nodes. The next waits until the meter has shown that one.
            self.is_overdue |= self._moved_w(self._model.counts) - self._stopping_w > self._visible_w
        if stuck_s >= self._patience_s() and not any(each.booting for each in self.shares):
            self.usable_until = -math.inf
            self.problem = f"stays at {power(self.reading_w)} though the nodes' draw has changed"
        elif stuck_s < 0:
            confirmed = now - self.delay.age_s - (self.refresh.longest_s - self._sample_s)
            self.measured_until = max(self.measured_until, confirmed)
            is_renewed = self.refresh.longest_s < 1.5 * self._sample_s
            if self.shares and is_renewed and self.delay.is_known and not self._draw.unsettled_w(began):
                # This meter renews at every sample, so a small move that it does not show did not happen.
                self.residual_w = self.other_load_w = self.reading_w - self._draw.watts(counts)

    @property
    def _visible_w(self) -> float:
        """Return the least move of the nodes that the reading must show, whatever its resolution."""
        return max(SMALL_STEP * self._size_w, LARGE_STEP * abs(self.reading_w))

    def _patience_s(self) -> float:
        """Return how long after a step was due the meter may still not show it."""
        grace_s = max(GRACE_SAMPLES * self._sample_s, GRACE_S)
        if not self.refresh.is_known:
            return max(FIRST_PATIENCE_S, grace_s, self.refresh.longest_s + grace_s)
        return self.refresh.longest_s - self._sample_s + self.delay.older_s + grace_s

    def _time_gap(self, gap_s: float, counts: Series, now: float) -> None:
        """Count the gap between two new values, unless a steady load may explain why the value was repeated."""
        refresh = self.refresh
        was_repeated = self._arrived_at > self.changed_at
        is_usual = refresh.is_known and gap_s <= 1.3 * refresh.longest_s
        if not was_repeated or is_usual or now - self._differs_since > self.delay.older_s:
            refresh.record(gap_s)
        elif not self.shares:
            is_regular = abs(gap_s - self._last_gap_s) <= 1.5 * self._sample_s
            is_refresh = gap_s <= MAX_UNPROVEN_REFRESH_S and (
                is_regular or gap_s <= 2 * ASSUMED_REPEATS * self._sample_s
            )
            refresh.record(gap_s if is_refresh else self._sample_s)
        elif self._differs_since > now and self._moved_w(counts) > SMALL_STEP * self._size_w:
            # The meter has shown a step of the nodes in the first sample that it could.
            refresh.record(self._sample_s)
        self._last_gap_s = gap_s

    def _moved_w(self, counts: Series) -> float:
        """Return how far the nodes' draw has moved since the last new value."""
        return self._draw.step_w(self._last.counts, counts) if self._last else 0.0

    def _highest_load_w(self, reading: Comparison, times: ReadingTimes, now: float) -> float:
        """Return the other load if the meter is prompt after all, or if the nodes had no duty before a restart."""
        load_w = self.other_load_w
        if self.delay.may_be_prompt:
            end = now - self.delay.delay_s if self._is_stated else now
            prompt_w = self._draw.watts(self._model.mean_counts(end - self._sample_s, end))
            load_w = max(load_w, self.residual_w, reading.value_w - prompt_w)
        if times.start < self._model.known_since:
            load_w = max(load_w, self.residual_w + self._draw.swing_w(reading.counts))
        return load_w

    def _counts_at(self, now: float) -> Series:
        """Return the nodes' counts x at the likeliest time of a reading that has just arrived."""
        end = now - self.delay.delay_s
        return self._model.mean_counts(end - self.delay.average_s, end)

    def _reading_times(self, now: float) -> ReadingTimes:
        # A meter that renews on its own clock is out of step with the samples.
        slack_s = self._sample_s if self.refresh.usual_s > 1.5 * self._sample_s else 0.0
        return self.delay.reading_times(now, slack_s)

    def _learn_timing(self, seen_w: float, now: float) -> None:
        """Score the candidate timings, if the nodes have taken a step that they would see differently."""
        if self.delay.is_known and now % RECHECK_S > RECHECK_SHARE * RECHECK_S:
            return
        noise_w = 2 * self.learner.noise_w + SMALL_STEP * self._size_w / 2
        self.delay.compare(self._model, self._draw.weights_w, (self.changed_at, now), seen_w, noise_w)

    def _learn_watts(self, reading: Comparison, now: float) -> None:
        """Teach the power model from a new value."""
        learner = self.learner
        if self._last and now <= self.usable_until:
            learner.take_step(self._last, reading, now)
        else:
            learner.reset()
        learner.take_switch(reading, now)
        if self.residual_w < 0 and not self.max_export_w:
            learner.take_shortfall(reading, self._draw.standby_w)
