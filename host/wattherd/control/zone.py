"""A place where power is limited: the building, a phase or a circuit, with its meters and its nodes."""

import math
from collections.abc import Mapping, Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

from wattherd.control.energy import CounterTracker, EnergyAccount
from wattherd.control.forecast import LoadForecast
from wattherd.control.meters import MeterMonitor
from wattherd.control.nodes import NodeClass
from wattherd.control.power_model import NAMEPLATE_ERROR, PowerModel

STALE_SHED_S = 60.0
"""Without readings, duty falls at once. After this long nodes are stopped too, until the worst other load fits."""
STALE_OFF_S = 600.0
"""After this long nothing is known of the other load, and every node is stopped."""
INTERPOLATION_ERROR = 0.3
"""Between two readings that differ by Δ, the other load's mean is uncertain by this share of Δ. A single step at an
unknown moment gives 1/√12."""


class Source(NamedTuple):
    """Lists meters whose sum, less the nodes, is a zone's other load."""

    needed: Sequence[MeterMonitor]
    optional: Sequence[MeterMonitor] = ()
    """These are left out while they are faulty."""


class Zone:
    """Follows the other load and the energy of one place, and sums what its nodes draw."""

    def __init__(
        self,
        model: PowerModel,
        classes: list[NodeClass],
        sources: Sequence[Source],
        sample_s: float,
        timezone: tzinfo,
        max_other_load_w: float | None = None,
    ) -> None:
        self.classes, self.sources, self.sample_s = classes, sources, sample_s
        self.max_other_load_w = max_other_load_w
        """The site promises that the other load is never above this."""
        self.highest_limit_w = 0.0
        self.forecast = LoadForecast(sample_s, timezone)
        self.account, self.counter = EnergyAccount(), CounterTracker()
        self.meters: Sequence[MeterMonitor] = ()
        """The meters that are in use."""
        self.slowest_meter: MeterMonitor | None = None
        self.may_export = any(meter.max_export_w for source in sources for meters in source for meter in meters)
        self.is_counted = False
        """This observation has held the account to the energy counters."""
        self.other_load_w = self.measured_w = 0.0
        """The other load, and the whole zone's draw, at the last reading."""
        self.readings_above_max = 0
        self.heard_at = self.changed_at = self.measured_until = -math.inf
        self.is_fresh = False
        """This observation brought a reading, and no meter has missed one."""
        self.is_stale, self.stale_s = True, math.inf
        self.age_s = 0.0
        """The last seconds, of which the meters have told nothing yet."""
        self.next_reading_s = self.refresh_s = sample_s
        """The time until the next new value is due, and the usual time between two."""
        self.blind_s = sample_s
        """The time from the start of a jump to the reading that shows it, in all but the worst tenth of the gaps."""
        self.timing_doubt_s = 0.0
        """How much earlier or later than it is booked a reading's energy may have been drawn."""
        self.interpolation_error_j = 0.0
        """The standard deviation that this observation adds to the booked energy."""
        self.draw_w = 0.0
        """What the nodes have drawn since the last decision."""
        self.zero_duty_w = self.steady_zero_duty_w = 0.0
        """The nodes' draw at duty 0: now, and once no node is pending."""
        self.min_w = self.max_w = 0.0
        """The nodes' draw with all off that may be stopped, and with all at full load."""
        self.booting_w = 0.0
        self.pending_j = self.shed_j = 0.0
        """The energy above `steady_zero_duty_w` until no node is pending, and above `min_w` until all are off."""
        self.model_error = NAMEPLATE_ERROR
        """The share by which the nodes' real draw may exceed the model."""
        self._next_sample = self._stale_at = -math.inf
        self._counter_epoch = 0
        self._model, self._mask = model, model.mask(dict.fromkeys(classes, 1.0))
        self._standby_w = sum(each.off_w * len(each.names) for each in classes)

    def read(self, now: float) -> None:
        """Sum the first source whose meters are all good, and book the time since the last observation."""
        self.account.bookings = []
        self.interpolation_error_j, self.is_fresh, self.is_counted = 0.0, False, False
        for needed, optional in self.sources:
            for meter in needed:
                if now > meter.usable_until:
                    break
            else:
                good = [meter for meter in optional if now <= meter.usable_until]
                self._read_meters(needed, [*needed, *good] if good else needed, now)
                return
        self.is_stale, self.stale_s, self._stale_at = True, now - self.heard_at, now
        self.age_s, self.next_reading_s = 0.0, self.sample_s
        self.forecast.advance(now)
        worst_w = self.worst_w(self.stale_s, self.highest_limit_w)
        self._extend(now, worst_w)
        self.account.revise(now, worst_w, close=True)

    def worst_w(self, seconds: float, limit_w: float) -> float:
        """Return the highest mean of the other load to be ready for over the coming seconds."""
        if self.max_other_load_w is not None:
            return max(self.max_other_load_w, self.other_load_w)
        room_w = max(0.0, limit_w - self.min_w)
        if self.stale_s >= STALE_OFF_S:
            return max(room_w, self.forecast.peak_w)
        worst_w = self.forecast.worst_w(seconds, room_w)
        # Without readings, the load may have gone where it does on a busy day.
        return max(worst_w, self.forecast.day_ahead.busy_now_w()) if self.is_stale else worst_w

    def least_j(self, seconds: float) -> float:
        """Return the least energy that the nodes can be held to over the coming seconds, by duty or by stops."""
        return min(
            self.zero_duty_w * seconds,
            self.steady_zero_duty_w * seconds + self.pending_j,
            self.min_w * seconds + self.shed_j,
        )

    def uses_counter(self, meter: MeterMonitor) -> bool:
        """Say whether the account is held to a meter's energy counter."""
        has_counted = self.counter.is_trusted and self.counter.counted_at > -math.inf
        return has_counted and meter in self.meters and meter.counter_wh is not None

    def note_draw(self) -> None:
        """Bring `draw_w` up to date."""
        self.draw_w = self._standby_w + float((self._mask * self._model.theta_w) @ self._model.counts)

    def follow_model(self) -> None:
        """Take in that the power model has changed, which moves watts between the nodes and the other load."""
        before_w = self.draw_w
        self.note_draw()
        self.account.shift_nodes(self.draw_w - before_w)

    def sum_nodes(self, now: float) -> None:
        """Bring the other sums over the nodes up to date."""
        zero_duty_w = steady_w = min_w = max_w = booting_w = pending_j = shed_j = error_w = size_w = 0.0
        for each in self.classes:
            count, idle_w, transition_w = len(each.names), each.idle_w, each.transition_w
            off_w = each.off_w * count
            zero_duty_w += off_w + idle_w * len(each.running) + transition_w * (len(each.booting) + len(each.stopping))
            steady_w += off_w + idle_w * each.on
            min_w += off_w + idle_w * each.kept
            shed_j += transition_w * each.stop_s * (each.on - each.kept)
            if each.booting or each.stopping:
                boots_s = sum(max(self.sample_s, deadline - now) for deadline in each.booting.values())
                stops_s = sum(max(self.sample_s, deadline - now) for deadline in each.stopping.values())
                booting_w += transition_w * len(each.booting)
                pending_j += max(0.0, transition_w - idle_w) * boots_s + transition_w * stops_s
                shed_j += transition_w * (boots_s + stops_s)
            error_w += count * 2 * math.sqrt(each.variance_w2)
            size_w += count * each.full_w
            max_w += off_w + count * each.full_w
        self.zero_duty_w, self.steady_zero_duty_w, self.min_w, self.max_w = zero_duty_w, steady_w, min_w, max_w
        self.booting_w, self.pending_j, self.shed_j = booting_w, pending_j, shed_j
        self.model_error = min(NAMEPLATE_ERROR, error_w / size_w) if size_w else 0.0

    def forget_times(self) -> None:
        """Start afresh after the clock was set back."""
        self.heard_at = self.changed_at = self.measured_until = self._next_sample = self._stale_at = -math.inf

    def dump_state(self) -> dict[str, Any]:
        """Return the forecast and the end of the account, as JSON."""
        account = self.account
        ends = {"time": account.booked_until, "last_total": account.last_total_w}
        return {**self.forecast.dump_state(), **ends, "counter": self.counter.dump_state(account)}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `dump_state` gave."""
        self.forecast.load_state(state)
        if state["time"] is not None:
            self.account.booked_until, self.account.last_total_w = float(state["time"]), float(state["last_total"])
        if state["counter"]:
            self.counter.load_state(state["counter"])

    def _read_meters(self, needed: Sequence[MeterMonitor], meters: Sequence[MeterMonitor], now: float) -> None:
        other_w = residual_w = 0.0
        heard_at = changed_at = -math.inf
        for meter in meters:
            other_w += meter.other_load_w
            residual_w += meter.residual_w
            heard_at, changed_at = max(heard_at, meter.heard_at), max(changed_at, meter.changed_at)
        oldest = needed[0] if len(needed) == 1 else min(needed, key=lambda meter: meter.measured_until)
        is_new = changed_at == now or self.is_stale or other_w != self.other_load_w
        self._extend(now, other_w if is_new else self.other_load_w)
        if is_new:
            self._book_reading(oldest, residual_w, other_w, now)
            self._take_load(other_w, now)
        elif oldest.measured_until > self.measured_until:
            self.account.close(oldest.measured_until)
        self.measured_until = max(self.measured_until, oldest.measured_until)
        if heard_at == now:
            if self._sees_all_nodes(meters):
                self.measured_w = residual_w + sum(
                    [meter.reading_w - meter.residual_w for meter in meters if meter.shares]
                )
                self._count_energy(meters, oldest, now)
            else:
                self.measured_w = other_w + self.draw_w
            self.is_fresh = all(now - meter.heard_at < meter.arrivals.longest_s for meter in needed)
        if now >= self._next_sample:
            self.forecast.record(now)
            self._next_sample = now + 0.75 * self.sample_s
        self.meters, self.heard_at, self.is_stale, self.stale_s = meters, heard_at, False, 0.0
        self.slowest_meter, refresh, doubt_s = oldest, oldest.refresh, oldest.age_doubt_s
        self.refresh_s = refresh.usual_s
        self.age_s = max(0.0, now - self.measured_until) + doubt_s
        self.next_reading_s = max(self.sample_s, oldest.changed_at + refresh.longest_s - now)
        delay = oldest.delay
        self.blind_s = delay.delay_s + max(0.0, delay.average_s - refresh.usual_s) / 2 + doubt_s + refresh.longest_s
        self.timing_doubt_s = (delay.younger_s + doubt_s + delay.average_s - self.sample_s) / 2

    def _extend(self, now: float, other_w: float) -> None:
        since = self.account.booked_until
        if since is not None and (now - since > 3 * self.sample_s or not self.meters):
            self.account.extend_unwatched(now, self.draw_w + other_w)
            self._stale_at = now
        else:
            self.account.extend(now, self.draw_w, other_w)

    def _book_reading(self, meter: MeterMonitor, residual_w: float, other_w: float, now: float) -> None:
        """Book the gap before a reading at the mean of its two sides, its own span at its value, and the rest too."""
        account, until = self.account, meter.measured_until
        gap_s = until - meter.measured_s - self.measured_until
        if gap_s > self.sample_s / 2 and not self.is_stale:
            account.revise(until - meter.measured_s, (self.other_load_w + other_w) / 2, close=True)
            self.interpolation_error_j = INTERPOLATION_ERROR * abs(other_w - self.other_load_w) * gap_s
            account.revise(until, other_w, close=True)
        else:
            # Where readings cover all time, errors of the timing cancel out in the sum of the plain residuals.
            account.revise(until, residual_w, close=True)
        if until < now:
            account.revise(now, other_w, close=False)

    def _take_load(self, other_w: float, now: float) -> None:
        self.other_load_w, self.changed_at = other_w, now
        if self.max_other_load_w is not None:
            is_above = other_w > self.max_other_load_w + self.model_error * self.draw_w
            self.readings_above_max = self.readings_above_max + 1 if is_above else 0
        self.forecast.follow(other_w if self.may_export else max(0.0, other_w))

    def _sees_all_nodes(self, meters: Sequence[MeterMonitor]) -> bool:
        return abs(sum([sum(meter.shares.values()) for meter in meters]) - len(self.classes)) < 1e-6

    def _count_energy(self, meters: Sequence[MeterMonitor], oldest: MeterMonitor, now: float) -> None:
        """Hold the account to the meters' counters, if each has one and none measures solar."""
        total_wh = 0.0
        for meter in meters:
            if meter.counter_wh is None or meter.heard_at < now or meter.measures == "solar":
                return
            total_wh += meter.counter_wh
        time, max_w = now - oldest.delay.delay_s, 10 * (self.highest_limit_w + self.max_w + self.forecast.peak_w)
        if (epoch := sum([meter.counter_epoch for meter in meters])) != self._counter_epoch:
            self._counter_epoch = epoch
            self.counter.forget_offset()
        was_measured = self._stale_at <= self.counter.moved_at + oldest.delay.delay_s
        self.counter.take(self.account, 3600 * total_wh, time, max_w, was_measured)
        self.is_counted = self.counter.counted_at == time
