"""The load profile: what the load beside the nodes drew in each quarter of an hour of the last four weeks.

It is the one forecast by time of day and week. The controller corrects it with the present load for the next hour,
and the deadline planner reads it for the days ahead.
"""

from collections.abc import Iterable, Sequence

from wattherd.intervals import DAYS_BACK, IntervalSeries
from wattherd.localtime import DAY, QUARTER


class LoadProfile:
    """Sums energy by the quarter of an hour. `rows` are what `dump_state` gave."""

    def __init__(self, rows: Iterable[Sequence[float]] = ()) -> None:
        self._quarters = {int(quarter): (float(joules), float(seconds)) for quarter, joules, seconds in rows}
        """The energy and the measured seconds of each quarter, which is counted from the epoch."""

    def record(self, end: float, seconds: float, watts: float) -> None:
        """Add a mean load that was measured over the `seconds` before `end`."""
        start = end - seconds
        while start < end:
            quarter = int(start // QUARTER)
            piece = min(end, (quarter + 1) * QUARTER) - start
            if quarter not in self._quarters:
                self._forget_before(quarter - DAYS_BACK * DAY // QUARTER)
            joules, measured = self._quarters.get(quarter, (0.0, 0.0))
            self._quarters[quarter] = (joules + watts * piece, measured + piece)
            start = (quarter + 1) * QUARTER

    def fill_gaps(self, other: "LoadProfile") -> None:
        """Take the quarters of another profile that this one lacks."""
        self._quarters = dict(sorted((other._quarters | self._quarters).items()))

    def series(self) -> IntervalSeries:
        """Return the mean watts of each quarter. Another thread may call this while the profile is recorded."""
        quarters = list(self._quarters.items())
        return IntervalSeries.of(
            (n * QUARTER, (n + 1) * QUARTER, joules / seconds) for n, (joules, seconds) in quarters if seconds
        )

    def dump_state(self) -> list[list[float]]:
        """Return the profile as JSON."""
        return [[quarter, round(joules, 1), round(seconds, 3)] for quarter, (joules, seconds) in self._quarters.items()]

    def _forget_before(self, oldest: int) -> None:
        while self._quarters and (first := next(iter(self._quarters))) < oldest:
            del self._quarters[first]
