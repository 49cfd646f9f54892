"""One meter as the controller sees it: what it shows beside the nodes, as of when, and whether it can be believed."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from wattherd.common.formatting import duration, power
from wattherd.control.learning import Comparison, WattsLearner
from wattherd.control.messages import MeterFinding, MeterTiming
from wattherd.control.nodes import NodeClass
from wattherd.control.power_model import SWING, TRANSITION, PowerModel
from wattherd.control.timing import ASSUMED_REFRESH_S, ASSUMED_REPEATS, DelayEstimator, RefreshEstimator
from wattherd.series.localtime import Series
from wattherd.site.meters import Meter

ABSURD_ABOVE, ABSURD_BELOW = 100.0, -10.0
"""No reading lies beyond these multiples of the site's size in watts."""
LEAST_DRAW = (0.5, 0.25, 0.0)
"""The nodes surely draw these shares of their modelled idle, swing and transition watts. A wake may have been lost."""
SMALL_STEP, LARGE_STEP = 0.002, 0.02
"""As shares of the site's size: a step of the nodes that a meter can resolve, and one that it cannot miss."""
GRACE_SAMPLES, GRACE_S = 2.5, 15.0
"""Beyond its timing, a meter has the longer of these to show a change."""
FIRST_PATIENCE_S = 90.0
"""A meter of unknown timing has this long."""
UNLEARNABLE_DELAY_S = 10.0
"""A meter with no nodes behind it cannot be timed by their steps. A reserve is kept for the delay of the site's best
known meter, or for this delay if it has none that can be timed."""
MAX_UNPROVEN_REFRESH_S = 120.0
"""Where such a meter repeats a value for longer than this, or long and irregularly, the load is taken to be steady."""
IGNORED_STEPS = 4
"""A meter that moves, but not with this many large steps of the nodes in a row, is not wired to them."""
RETRY_S = 1800.0
RECHECK_S, RECHECK_SHARE = 3600.0, 0.15
"""A timing that is known is checked during this share of every hour, which saves processor time."""


class MeterMonitor:
    """Turns a meter's readings into the other load: each reading, less what the nodes drew when it was made."""

    def __init__(
        self, meter: Meter, shares: Mapping[NodeClass, float], model: PowerModel, sample_s: float, size_w: float
    ) -> None:
        self.name, self.measures = meter.name, meter.measures
        self.shares = shares
        """The node classes behind the meter, each with the share of its draw that the meter sees."""
        self.peers: list[MeterMonitor] = []
        """The site's meters that have nodes behind them."""
        self.max_export_w = 0.0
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
        self._is_stated = meter.delay_seconds is not None
        self._model, self._sample_s, self._size_w = model, sample_s, size_w
        self._mask = model.mask(shares)
        self._least_mask = self._mask * np.resize(LEAST_DRAW, len(self._mask))
        self._standby_w = sum(share * each.off_w * len(each.names) for each, share in shares.items())
        self._weights_w, self._version = self._mask, -1
        self._counts: Series | None = None
        """The counts x that the last new reading was compared with. None breaks the chain of differences."""
        self.learner = WattsLearner(model, self._mask, size_w, SMALL_STEP * size_w)
        self.learner.teaches = all(share == 1 for share in shares.values())
        self._differs_since = self._stuck_since = math.inf
        self._arrived_at = -math.inf
        self._compared: Comparison | None = None
        self._hidden_rise_w = self._lost_w = self._lost_at = 0.0
        self._stopping_w = self._last_gap_s = 0.0
        self._step: tuple[float, float, float] | None = None
        self._ignored_steps, self._unresponsive_until = 0, -math.inf
        self._reads_zero = False
        model.history_s = max(model.history_s, self.delay.reach_s + 3 * self.refresh.longest_s + 300.0)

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
    def doubted_w(self) -> float:
        """Return how much higher than `other_load_w` the other load may well be.

        A meter of unknown timing may be prompt. Nobody knows what duty the nodes had before a restart. A lost node may
        have been off long before that was known.
        """
        return max(self._hidden_rise_w, self._lost_w)

    def take(self, value_w: float, counter_wh: float | None, now: float) -> None:
        """Take in a reading that has just arrived."""
        self.problem = self._implausible(value_w)
        if self.problem:
            self.counter_epoch += 1
            return
        self.arrivals.record(now - self._arrived_at)
        delay_s = self.delay.delay_s
        end = now - delay_s
        counts = self._model.mean_counts(end - self.delay.average_s, end)
        if end - self.delay.average_s >= self._lost_at:
            self._lost_w = 0.0
        if self._version != self._model.version:
            self._weights_w, self._version = self._mask * self._model.theta_w, self._model.version
        if value_w == self.reading_w:
            self._take_repeat(counts, now)
        else:
            self._take_new(value_w, counts, now)
        if now < self._unresponsive_until:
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
        self._counts = self._step = None
        self._ignored_steps = 0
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
        self.heard_at = self.changed_at = self.measured_until = self._unresponsive_until = -math.inf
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

    def _implausible(self, value_w: float) -> str | None:
        """Return what is wrong with a value that no state of the nodes could explain."""
        if value_w or self.measures != "building" or self.max_export_w:
            self._reads_zero = False
        elif any(each.on or each.stopping for each in self.shares):
            self._reads_zero = True
        if self._reads_zero or not ABSURD_BELOW * self._size_w <= value_w <= ABSURD_ABOVE * self._size_w:
            return f"reads {power(value_w) if math.isfinite(value_w) else value_w}, which cannot be right"
        return None

    def _impossible_export(self, value_w: float, counts: Series) -> str | None:
        """Return what is wrong with a value that is lower than the nodes' least draw and all export allow."""
        if self.measures == "solar":
            return None
        least_w = -self.max_export_w - 5 * SMALL_STEP * self._size_w
        if self.measures == "building":
            least_w += float(self._least_mask @ (self._model.theta_w * counts))
        if value_w >= least_w:
            return None
        if self.measures == "nodes":
            return f"reads {power(value_w)}, which cannot be right"
        cause = "is more export than the site has" if value_w < 0 else "is less than the nodes alone draw"
        return f"reads {power(value_w)}, which {cause}; check its wiring, or state solar_max_watts in [site]"

    def _take_new(self, value_w: float, counts: Series, now: float) -> None:
        """Compare a new value with the nodes' draw at its time, and learn from the difference to the value before."""
        gap_s, delay = now - self.changed_at, self.delay
        if self.shares and self._counts is not None and gap_s <= max(self.timeout_s, FIRST_PATIENCE_S) * 4:
            self._learn_timing(value_w - self.reading_w, now)
            end = now - delay.delay_s
            counts = self._model.mean_counts(end - delay.average_s, end)
        draw_w = self._standby_w + float(self._weights_w @ counts)
        times = self._reading_times(now)
        unsettled_w = self._unsettled_w(times[0] - delay.average_s)
        less_w, more_w = self._draw_range_w(counts, times, unsettled_w)
        if value_w < draw_w:
            self.problem = self._impossible_export(value_w + less_w, counts)
            if self.problem:
                return
        self._time_gap(gap_s, counts, now)
        if self.shares:
            reading = Comparison(value_w, counts, max(less_w, unsettled_w) + more_w, not unsettled_w)
            draw_w += self._learn_watts(reading, now)
            self._check_response(value_w, draw_w, now)
            self._stopping_w = self._model.stopping_w(self.shares)
            if self._stopping_w:
                # The reading may show them off already, whatever they drew at the time that it is compared with.
                self._stopping_w += abs(float(self._weights_w @ (counts - self._model.counts)))
        if self.measures == "solar":
            self.residual_w = self.other_load_w = -abs(value_w)
        else:
            self.residual_w = value_w - draw_w
            before_w = self.other_load_w if gap_s < math.inf else self.residual_w
            self.other_load_w = min(max(before_w, self.residual_w - more_w), self.residual_w + less_w)
            if self.shares:
                self._hidden_rise_w = max(0.0, self._highest_load_w(counts, value_w, times[0], now) - self.other_load_w)
        # Values whose spans overlap each stand for the middle of their own.
        self.measured_s = min(delay.average_s, max(gap_s, self._sample_s))
        self.measured_until = now - delay.delay_s - (delay.average_s - self.measured_s) / 2
        self.reading_w, self.changed_at, self._counts = value_w, now, counts
        self._differs_since = self._stuck_since = math.inf
        self.is_overdue = False

    def _take_repeat(self, counts: Series, now: float) -> None:
        """Take in the same value again. It is no new reading, but while the nodes are steady it shows a steady load."""
        if now - self._arrived_at > 1.5 * self._sample_s:
            self.refresh.record(now - self._arrived_at)
        elif not self.shares and now - self.changed_at > MAX_UNPROVEN_REFRESH_S:
            self.refresh.record(self._sample_s)
        if self._moved_w(counts) < 1e-6 * self._size_w:
            self._counts = counts
            if self.learner.awaits_switch:
                earliest = self._reading_times(now)[0] - self.refresh.longest_s - self.delay.average_s
                is_settled = not self._unsettled_w(earliest)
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
            if self.shares and self.refresh.longest_s < 1.5 * self._sample_s and self.delay.is_known:
                # This meter renews at every sample, so a small move that it does not show did not happen.
                self.residual_w = self.other_load_w = self.reading_w - self._standby_w - float(self._weights_w @ counts)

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
        return 0.0 if self._counts is None else abs(float(self._weights_w @ (counts - self._counts)))

    def _highest_load_w(self, counts: Series, value_w: float, earliest: float, now: float) -> float:
        """Return the other load if the timing, where it is unknown, or the duty before a restart is the worst."""
        load_w = self.other_load_w
        if not self.delay.is_known:
            end = now - self.delay.delay_s if self._is_stated else now
            prompt_w = self._standby_w + float(self._weights_w @ self._model.mean_counts(end - self._sample_s, end))
            load_w = max(load_w, self.residual_w, value_w - prompt_w)
        if earliest < self._model.known_since:
            load_w = max(load_w, self.residual_w + float(self._weights_w[SWING] @ counts[SWING]))
        return load_w

    def _reading_times(self, now: float) -> tuple[float, float]:
        """Return the earliest and the latest time at which the span of a reading that has just arrived may end."""
        delay = self.delay
        # A meter that renews on its own clock is out of step with the samples.
        slack_s = self._sample_s if self.refresh.usual_s > 1.5 * self._sample_s else 0.0
        end = now - delay.delay_s
        return end - delay.older_s - slack_s, min(now, end + delay.younger_s + slack_s)

    def _unsettled_w(self, since: float) -> float:
        """Return the most that the nodes draw which may not have drawn what their states said since a time."""
        return sum([share * each.unsettled(since) * each.most_w for each, share in self.shares.items()])

    def _draw_range_w(self, counts: Series, times: tuple[float, float], unsettled_w: float) -> tuple[float, float]:
        """Return by how much the nodes may have drawn less, and more, than `counts` say when a reading was made.

        Too little taken off passes for a fall of the other load, so the least is sought over all of `times`.
        """
        model, weights_w, average_s, (earliest, latest) = self._model, self._weights_w, self.delay.average_s, times
        if not self.shares or (earliest == latest and not unsettled_w):
            return 0.0, 0.0
        ends = np.linspace(earliest, latest, 1 + math.ceil((latest - earliest) / self._sample_s))
        draws_w = least_w = model.mean_draws_w(weights_w, ends - average_s, ends)
        if unsettled_w:
            sure_w = weights_w.copy()
            sure_w[TRANSITION] = 0.0
            least_w = np.maximum(draws_w - unsettled_w, model.mean_draws_w(sure_w, ends - average_s, ends))
        draw_w, low_w = float(weights_w @ counts), float(least_w.min())
        return max(0.0, draw_w - low_w), max(0.0, float(draws_w[0]) - draw_w, float(draws_w[-1]) - draw_w)

    def _learn_timing(self, seen_w: float, now: float) -> None:
        """Score the candidate timings, if the nodes have taken a step that they would see differently."""
        if self.delay.is_known and now % RECHECK_S > RECHECK_SHARE * RECHECK_S:
            return
        noise_w = 2 * self.learner.noise_w + SMALL_STEP * self._size_w / 2
        self.delay.compare(self._model, self._weights_w, (self.changed_at, now), seen_w, noise_w)

    def _learn_watts(self, reading: Comparison, now: float) -> float:
        """Teach the power model, and return by how much that changes the modelled draw at the reading's counts."""
        model, learner = self._model, self.learner
        if self._compared and self._counts is not None and now <= self.usable_until:
            learner.take_step(self._compared._replace(counts=self._counts), reading, now)
        else:
            learner.reset()
        learner.take_switch(reading, now)
        self._compared = reading
        if self.residual_w < 0 and not self.max_export_w:
            learner.take_shortfall(reading, self._standby_w)
        if self._version == model.version:
            return 0.0
        before_w = self._weights_w
        self._weights_w, self._version = self._mask * model.theta_w, model.version
        return float((self._weights_w - before_w) @ reading.counts)

    def _check_response(self, value_w: float, draw_w: float, now: float) -> None:
        """Count the large steps of the nodes in a row that the meter has ignored."""
        large_w = LARGE_STEP * self._size_w
        if self._step and now - self._step[0] >= self._patience_s():
            seen_w, expected_w, self._step = value_w - self._step[1], draw_w - self._step[2], None
            if abs(expected_w) >= large_w:
                self._ignored_steps = self._ignored_steps + 1 if abs(seen_w) < 0.15 * abs(expected_w) else 0
                if self._ignored_steps >= IGNORED_STEPS:
                    self._unresponsive_until = now + RETRY_S
        elif self._step is None and self._counts is not None:
            before_w = self.reading_w - self.residual_w
            if abs(draw_w - before_w) > max(large_w, 8 * self.learner.noise_w):
                self._step = (now, self.reading_w, before_w)
