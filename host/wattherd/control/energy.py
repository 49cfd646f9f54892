"""The account of the energy that a zone has drawn.

Time that the meters have not yet reported on is booked at the present load, and corrected when they do. Between two
readings the other load is interpolated. Where the meters have energy counters, those have the last word.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

MAX_OPEN_S = 1800.0
"""An entry that is older than this is not corrected by a reading any more."""
TRUSTED_RATIO = (0.8, 2.0)
"""A counter is believed while its energy, over the last `TRUST_S`, is within these multiples of the readings'."""
TRUST_S = 3600.0
PROOF_S = 600.0
"""A counter is called wrong only once it has been compared for so long. Over less, a late meter can explain the gap."""


class Booking(NamedTuple):
    """Says that the zone drew so many watts from `start` to `end`, on top of what was booked for that time before."""

    start: float
    end: float
    watts: float


class EnergyAccount:
    """Keeps the entries that may still be corrected. `bookings` collects every change, for the windows to apply."""

    def __init__(self) -> None:
        self.bookings: list[Booking] = []
        self.booked_until: float | None = None
        self.last_total_w = 0.0
        self.total_j = 0.0
        """All that has been booked."""
        self._open: list[list[float]] = []
        """Each open entry has its start, its end, the nodes' watts and the total watts that are booked for it."""

    def extend(self, now: float, nodes_w: float, other_w: float) -> None:
        """Book the time since the last call. Export earns no credit, since a demand meter counts only imports."""
        start, self.booked_until = self.booked_until, now
        if start is None or now < start:
            self._open = []
        elif now > start:
            self.last_total_w = total_w = max(0.0, nodes_w + other_w)
            self._open.append([start, now, nodes_w, total_w])
            self._book(start, now, total_w)
            if self._open[0][1] < now - MAX_OPEN_S:
                del self._open[0]

    def extend_unwatched(self, now: float, total_w: float) -> None:
        """Book a time in which the controller did not run, at the higher of the draws on its two sides."""
        self.extend(now, max(total_w, self.last_total_w), 0.0)
        self._open = []

    def revise(self, until: float, other_w: float, close: bool) -> None:
        """Set the other load of the open entries up to `until`. Closed entries are not revised again."""
        entries, done = self._open, 0
        for entry in entries:
            start, end, nodes_w, booked_w = entry
            if start >= until - 1e-6:
                break
            total_w = max(0.0, nodes_w + other_w)
            if total_w != booked_w:
                self._book(start, min(end, until), total_w - booked_w)
            if end > until + 1e-6:
                entry[0] = until
            else:
                entry[3] = total_w
                done += 1
        if close:
            del entries[:done]

    def close(self, until: float) -> None:
        """Leave the entries up to `until` as they are booked."""
        self._open = [[max(start, until), end, *watts] for start, end, *watts in self._open if end > until + 1e-6]

    def shift_nodes(self, shift_w: float) -> None:
        """Follow a change of the power model, which moves watts between the nodes and the other load."""
        for entry in self._open:
            entry[2] += shift_w

    def is_open_at(self, time: float) -> bool:
        """Say whether the entries reach back to a time, so that the energy up to it is known."""
        start = self._open[0][0] if self._open else self.booked_until
        return start is not None and time >= start - 1e-6

    def total_at_j(self, time: float) -> float:
        """Return the energy that is booked up to a time within the open entries."""
        later_j = sum((end - max(start, time)) * watts for start, end, _, watts in self._open if end > time)
        return self.total_j - later_j

    def correct(self, start: float, end: float, joules: float) -> None:
        """Spread a correction evenly over a span."""
        if joules and end > start:
            self._book(start, end, joules / (end - start))

    def _book(self, start: float, end: float, watts: float) -> None:
        self.bookings.append(Booking(start, end, watts))
        self.total_j += watts * (end - start)


class CounterTracker:
    """Holds an account to an energy counter.

    A counter that has just moved to c says that the true energy lies in [c, c + slack]. The slack is the counter's
    resolution, or one reading's energy for a counter that does not move at every reading. The account is corrected by
    the least amount that brings it into that range.
    """

    def __init__(self) -> None:
        self.slack_j = 0.0
        self.counted_at = -math.inf
        """The time that the last believed value of the counter stands for."""
        self.ratio = 1.0
        """The counter's energy as a multiple of the readings'."""
        self._counter_j: float | None = None
        self.moved_at = self._read_at = 0.0
        self._offset_j: float | None = None
        """The account's total less the true counter."""
        self._booked_j = 0.0
        self._resolution_j = 0.0
        self._counted_sum_j = self._booked_sum_j = self._compared_s = 0.0

    @property
    def is_trusted(self) -> bool:
        """Say whether the counter agrees with the readings well enough to be the same quantity."""
        return TRUSTED_RATIO[0] <= self.ratio <= TRUSTED_RATIO[1]

    @property
    def is_wrong(self) -> bool:
        """Say whether the counter has disagreed with the readings for long enough to tell a person."""
        return not self.is_trusted and self._compared_s >= PROOF_S

    def take(self, account: EnergyAccount, counter_j: float, time: float, max_w: float, was_measured: bool) -> None:
        """Take in the counter as of `time`. `was_measured` says that readings have covered the time since the last."""
        if not account.is_open_at(time):
            return
        before_j, read_at, self._read_at = self._counter_j, self._read_at, time
        if counter_j == before_j:
            return
        booked_j, since = account.total_at_j(time), self.moved_at
        self._counter_j, self.moved_at = counter_j, time
        if before_j is None or not (time > since and 0 < counter_j - before_j <= max_w * (time - since)):
            self._offset_j = None
            return
        self._resolution_j = _common_divisor(self._resolution_j, counter_j - before_j)
        self.slack_j = self._resolution_j if read_at <= since else account.last_total_w * (time - read_at)
        if self._offset_j is not None and was_measured:
            self._compared_s += time - since
            keep = math.exp(-(time - since) / TRUST_S)
            self._counted_sum_j = self._counted_sum_j * keep + counter_j - before_j
            self._booked_sum_j = self._booked_sum_j * keep + booked_j - self._booked_j
            self.ratio = (self._counted_sum_j + self.slack_j) / max(self._booked_sum_j + self.slack_j, 1e-9)
        if self._offset_j is None or not self.is_trusted:
            self._offset_j, self._booked_j = booked_j - counter_j - self.slack_j / 2, booked_j
            return
        estimate_j = booked_j - self._offset_j
        correction_j = min(max(estimate_j, counter_j), counter_j + self.slack_j) - estimate_j
        account.correct(since, time, correction_j)
        self._booked_j, self.counted_at = booked_j + correction_j, time

    def forget_offset(self) -> None:
        """Leave the account as it stands, and hold it to the counter from the counter's next value on."""
        self._offset_j = None

    def dump_state(self, account: EnergyAccount) -> dict[str, Any] | None:
        """Return the last value, and how the account stands against it, so that an outage of the host is counted."""
        if self._offset_j is None or not self.is_trusted:
            return None
        offset_j = self._offset_j - account.total_j
        return {"joules": self._counter_j, "time": self.moved_at, "offset": offset_j, "step": self._resolution_j}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `dump_state` gave, for an account that begins at zero."""
        self._counter_j, self._offset_j = float(state["joules"]), float(state["offset"])
        self.moved_at = self._read_at = float(state["time"])
        self._resolution_j = float(state["step"])


def _common_divisor(a: float, b: float) -> float:
    """Return the greatest common divisor of two energies, to within a joule."""
    while b > 1.0:
        a, b = b, abs(math.remainder(a, b))
    return a
