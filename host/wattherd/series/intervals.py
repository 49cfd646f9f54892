"""A figure for each stretch of time, and what to expect of it where it is not known."""

from collections.abc import Iterable
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from wattherd.series import localtime
from wattherd.series.localtime import DAY, QUARTER, Series

Row = tuple[float, float, float]
"""An interval's start, end and value."""
DAYS_BACK = 28
HALF_LIFE_DAYS = 7
OTHER_KIND_OF_DAY = 0.01
"""The weight of a weekend in what is expected of a weekday, and the other way round."""
SAME_WEEKDAY = 2.0


class IntervalSeries(NamedTuple):
    """Intervals in order of time that do not overlap, each with a value."""

    starts: Series
    ends: Series
    values: Series

    @classmethod
    def of(cls, rows: Iterable[Row] = ()) -> "IntervalSeries":
        """Sort the rows. Of two with one start the later counts, and each holds only until the next begins."""
        table = np.array(sorted({row[0]: row for row in rows}.values()), dtype=float).reshape(-1, 3)
        return cls(table[:, 0], np.minimum(table[:, 1], np.append(table[1:, 0], np.inf)), table[:, 2])

    def rows(self) -> list[Row]:
        return list(zip(self.starts.tolist(), self.ends.tolist(), self.values.tolist(), strict=True))

    def between(self, start: float, end: float) -> "IntervalSeries":
        """Return the intervals that touch the period."""
        part = slice(np.searchsorted(self.ends, start, "right"), np.searchsorted(self.starts, end))
        return IntervalSeries(self.starts[part], self.ends[part], self.values[part])

    def at(self, times: Series) -> Series:
        """Return the value at each time, or NaN where no interval covers it."""
        if not len(self.starts):
            return np.full(times.shape, np.nan)
        index = np.searchsorted(self.starts, times, "right") - 1
        return np.where((index >= 0) & (times < self.ends[index]), self.values[index], np.nan)

    def typical(self, times: Series, zone: tzinfo, quantile: float | None = None) -> Series:
        """Return the mean, or a quantile, at the same time on earlier days. Recent days of the same kind weigh most."""
        back = np.arange(1, DAYS_BACK + 1)[:, None]
        shown, earlier = localtime.local(times, zone), times - DAY * back
        earlier += shown - DAY * back - localtime.local(earlier, zone)
        values = self.at(earlier)
        alike = localtime.weekends(shown - DAY * back) == localtime.weekends(shown)
        weights = 0.5 ** (back / HALF_LIFE_DAYS) * np.where(alike, 1.0, OTHER_KIND_OF_DAY) * ~np.isnan(values)
        weights[6::7] *= SAME_WEEKDAY
        total = np.where(weights.any(axis=0), weights.sum(axis=0), np.nan)
        if quantile is None:
            mean: Series = np.nansum(weights * values, axis=0) / total
            return mean
        order, columns = np.argsort(values, axis=0), np.arange(len(times))
        reached = np.cumsum(weights[order, columns], axis=0) >= quantile * total
        found: Series = values[order[reached.argmax(axis=0), columns], columns]
        return found

    def expected(self, times: Series, zone: tzinfo, memory_seconds: float, quantile: float | None = None) -> Series:
        """Return the value where it is known, and else the typical one, or NaN.

        How far the last known hours were from typical is carried on, and fades in `memory_seconds`.
        """
        values = self.at(times)
        unknown = np.isnan(values)
        if not len(self.starts) or not unknown.any():
            return values
        end = float(self.ends[-1])
        lately = end - np.arange(QUARTER / 2, max(QUARTER, min(DAY, memory_seconds / 2)), QUARTER)
        usual = self.typical(np.append(lately, times[unknown]), zone, quantile)
        surprises = self.at(lately) - usual[: len(lately)]
        surprise = np.nanmean(surprises) if not np.isnan(surprises).all() else 0.0
        values[unknown] = usual[len(lately) :] + surprise * np.exp(-abs(times[unknown] - end) / memory_seconds)
        return values
