"""The highest window means of a stepped load. Time that was not measured counts as no draw."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlite_utils import Database

from wattherd.control.calendar import window_around
from wattherd.store.records import Window
from wattherd.store.schema import HOUR, QUARTER
from wattherd.store.sums import floor

SLACK = 1e-4
"""Seconds within which two times are the same."""


class Shape(NamedTuple):
    """A kind of window. One of 0 minutes is a single reading."""

    minutes: float
    rolling: bool = False

    @property
    def longest_seconds(self) -> float:
        """How long such a window can be, even in the night on which clocks go back."""
        return self.minutes * 60 + (HOUR if self.minutes > 60 else 0)


def quarters_without_peaks(db: Database, shape: Shape, start: float, end: float) -> list[float]:
    """Return the measured quarters of an hour that no stored window of this shape reaches, in order."""
    sql = (
        "SELECT time FROM quarters WHERE time >= ? AND time < ? AND NOT EXISTS (SELECT 1 FROM peaks"
        " WHERE series = 'building' AND minutes = ? AND rolling = ? AND quarter > time - ? AND quarter <= time)"
        " ORDER BY time"
    )
    return [time for (time,) in db.execute(sql, (start, end, *shape, shape.longest_seconds + QUARTER))]


class Steps:
    """A load as (start, seconds, watts), in order and without overlap."""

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

    def _spans(self, shape: Shape, zone: ZoneInfo) -> Iterator[tuple[float, float]]:
        length = shape.minutes * 60
        covered = -math.inf
        for start, seconds, _ in self._steps:
            end = start + seconds
            if shape.rolling:
                # A rolling mean turns only where one of the window's ends meets the edge of a step.
                yield from ((start, start + length), (end - length, end))
                continue
            while covered < end - SLACK:
                first, covered = window_around(max(start, covered) + SLACK, length, zone)
                yield first, covered

    def _windows(self, shape: Shape, zone: ZoneInfo) -> Iterator[Window]:
        if not shape.minutes:
            return (Window(start, watts) for start, _, watts in self._steps)
        return (
            Window(start, (self._joules_until(end) - self._joules_until(start)) / (end - start))
            for start, end in self._spans(shape, zone)
        )

    def highest(self, shape: Shape, zone: ZoneInfo) -> dict[float, Window]:
        """For each quarter of an hour, the highest window that begins in it."""
        best: dict[float, Window] = {}
        for window in self._windows(shape, zone):
            quarter = floor(window.start, QUARTER)
            if quarter not in best or window.watts > best[quarter].watts:
                best[quarter] = window
        return best
