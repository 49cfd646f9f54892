"""Works out the history's aggregates: the means over any stretch of time, and the highest window means."""

import math
import sqlite3
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple
from zoneinfo import ZoneInfo

from wattherd.control.calendar import window_around
from wattherd.series.localtime import HOUR, MINUTE, QUARTER
from wattherd.store.records import Point, WindowMean
from wattherd.store.schema import ROLL_UPS

EPSILON_SECONDS = 1e-4
"""Two times that are this close are the same."""
_MEANS = ("office", "cluster", "uncontrolled", "running", "work")
_SUMS = f"sum(w), {', '.join(f'sum(w * {column})' for column in _MEANS)}, min(limit_watts), max(top)"
_ROLLED = f"SELECT {_SUMS} FROM (SELECT *, seconds AS w FROM {{}} WHERE time >= ?1 AND time < ?2)"
# The samples that touch ?1 to ?2. The first may have begun earlier.
TOUCHING = (
    "time >= coalesce((SELECT max(time) FROM samples WHERE time <= ?1), ?1) AND time < ?2"
    " AND time + seconds > ?1 + 1e-6"
)
_SAMPLED = (
    f"SELECT {_SUMS} FROM (SELECT *, min(time + seconds, ?2) - max(time, ?1) AS w, office + cluster AS top"
    f" FROM samples WHERE {TOUCHING})"
)


def floor(time: float, step: float) -> float:
    return math.floor(time / step) * step


def ceil(time: float, step: float) -> float:
    return math.ceil(time / step) * step


def _pieces(start: float, end: float, steps: tuple[int, ...]) -> Iterator[tuple[str, float, float]]:
    """Cover the period with queries, each on the coarsest table that fits its piece."""
    if start >= end:
        return
    if not steps:
        yield _SAMPLED, start, end
        return
    first, last = ceil(start, steps[0]), floor(end, steps[0])
    if first < last:
        yield from _pieces(start, first, steps[1:])
        yield _ROLLED.format(ROLL_UPS[steps[0]]), first, last
        yield from _pieces(last, end, steps[1:])
    else:
        yield from _pieces(start, end, steps[1:])


def mean(db: sqlite3.Connection, start: float, end: float, steps: tuple[int, ...] = (QUARTER, MINUTE)) -> Point | None:
    """Return the period's means, or None if nothing was measured. `steps` names the roll-ups that may be used."""
    rows = [db.execute(sql, span).fetchone() for sql, *span in _pieces(start, end, steps)]
    rows = [row for row in rows if row[0]]
    if not rows:
        return None
    seconds, *sums, limits, tops = zip(*rows, strict=True)
    measured = sum(seconds)
    office, cluster, uncontrolled, running, work = (sum(column) / measured for column in sums)
    limit = min((watts for watts in limits if watts is not None), default=None)
    return Point(start, measured, office, cluster, uncontrolled, running, limit, max(tops), work)


class WindowSpec(NamedTuple):
    """A kind of window. One of 0 minutes is a single reading."""

    minutes: float
    rolling: bool = False

    @property
    def longest_seconds(self) -> float:
        """Return how long such a window can be, even in the night on which clocks go back."""
        return self.minutes * 60 + (HOUR if self.minutes > 60 else 0)


def quarters_without_peaks(db: sqlite3.Connection, spec: WindowSpec, start: float, end: float) -> list[float]:
    """Return the measured quarters of an hour that no stored window of this kind reaches, in order."""
    sql = (
        "SELECT time FROM quarters WHERE time >= ? AND time < ? AND NOT EXISTS (SELECT 1 FROM peaks"
        " WHERE series = 'building' AND minutes = ? AND rolling = ? AND quarter > time - ? AND quarter <= time)"
        " ORDER BY time"
    )
    return [time for (time,) in db.execute(sql, (start, end, *spec, spec.longest_seconds + QUARTER))]


class SteppedLoad:
    """A load as (start, seconds, watts), in order and without overlap. Time between the steps counts as no draw."""

    def __init__(self, steps: Sequence[tuple[float, float, float]]) -> None:
        self._steps = steps
        self._starts = [start for start, _, _ in steps]
        self._before = [0.0, *accumulate(seconds * watts for _, seconds, watts in steps)]

    def _joules_until(self, time: float) -> float:
        index = bisect_right(self._starts, time) - 1
        if index < 0:
            return 0.0
        start, seconds, watts = self._steps[index]
        return self._before[index] + min(seconds, time - start) * watts

    def _spans(self, spec: WindowSpec, zone: ZoneInfo) -> Iterator[tuple[float, float]]:
        length = spec.minutes * 60
        covered = -math.inf
        for start, seconds, _ in self._steps:
            end = start + seconds
            if spec.rolling:
                # A rolling mean turns only where one of the window's ends meets the edge of a step.
                yield from ((start, start + length), (end - length, end))
                continue
            while covered < end - EPSILON_SECONDS:
                first, covered = window_around(max(start, covered) + EPSILON_SECONDS, length, zone)
                yield first, covered

    def _windows(self, spec: WindowSpec, zone: ZoneInfo) -> Iterator[WindowMean]:
        if not spec.minutes:
            return (WindowMean(start, watts) for start, _, watts in self._steps)
        return (
            WindowMean(start, (self._joules_until(end) - self._joules_until(start)) / (end - start))
            for start, end in self._spans(spec, zone)
        )

    def highest(self, spec: WindowSpec, zone: ZoneInfo) -> dict[float, WindowMean]:
        """Return, for each quarter of an hour, the highest window that begins in it."""
        best: dict[float, WindowMean] = {}
        for window in self._windows(spec, zone):
            quarter = floor(window.start, QUARTER)
            if quarter not in best or window.watts > best[quarter].watts:
                best[quarter] = window
        return best
