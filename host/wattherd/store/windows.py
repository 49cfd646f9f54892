"""The history's window means as arrays: those that are stored, and any others worked out from its roll-ups."""

import sqlite3
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from wattherd.control.calendar import window_around
from wattherd.series.localtime import MINUTE, QUARTER, Mask, Series
from wattherd.store.aggregates import EPSILON_SECONDS, WindowSpec, ceil, floor, quarters_without_peaks
from wattherd.store.records import Peaks, WindowMean

_ROLLED_UP = (
    "SELECT time, seconds, office + cluster, office + uncontrolled, office FROM {} WHERE time >= ? AND time < ?"
)


class WindowMeans(NamedTuple):
    """Windows of one kind, in any order, with the start and the mean draw of each."""

    starts: Series
    watts: Series

    @classmethod
    def join(cls, *parts: "WindowMeans") -> "WindowMeans":
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def where(self, mask: Mask) -> "WindowMeans":
        return WindowMeans(self.starts[mask], self.watts[mask])

    def between(self, start: float, end: float) -> "WindowMeans":
        """Return the windows that begin in the period."""
        return self.where((self.starts >= start) & (self.starts < end))

    def highest(self) -> WindowMean | None:
        """Return the highest window, and of several as high the earliest."""
        if not len(self.watts):
            return None
        watts = float(self.watts.max())
        return WindowMean(float(self.starts[self.watts >= watts - 1e-6].min()), watts)


class CoarseSpan(NamedTuple):
    """A time for which only means of `step_seconds` could be had, so that a window in it may have been higher."""

    start: float
    end: float
    step_seconds: float


class RecordedWindows(NamedTuple):
    """A period's windows. The highest that began in each quarter of an hour is among them."""

    building: WindowMeans
    uncontrolled: WindowMeans
    office: WindowMeans
    coarse: CoarseSpan | None = None

    def peaks(self) -> Peaks | None:
        found = [each.highest() for each in (self.building, self.uncontrolled, self.office)]
        return Peaks(*filter(None, found)) if all(found) else None


def read_windows(db: sqlite3.Connection, spec: WindowSpec, zone: tzinfo, start: float, end: float) -> RecordedWindows:
    """Return the windows that begin in the period, also for the time before the site had such a window."""
    sql = "SELECT start, watts FROM peaks WHERE (series, minutes, rolling) = (?, ?, ?) AND quarter > ? AND quarter < ?"
    stored = (db.execute(sql, (series, *spec, start - QUARTER, end)).fetchall() for series in Peaks._fields)
    found, coarse = [WindowMeans(*np.array(rows, dtype=float).reshape(-1, 2).T) for rows in stored], None
    if spec.minutes >= 1 and (missing := quarters_without_peaks(db, spec, floor(start, QUARTER), end)):
        margin = ceil(spec.longest_seconds, QUARTER) + QUARTER
        rolled_up, minutes_from = _rolled_up(db, missing[0] - margin, missing[-1] + margin)
        found = list(map(WindowMeans.join, found, _windows(rolled_up, spec, zone)))
        if minutes_from > missing[0] and (spec.rolling or spec.minutes * 60 % QUARTER):
            coarse = CoarseSpan(missing[0], min(minutes_from, missing[-1] + QUARTER), QUARTER)
        elif spec.rolling or spec.minutes % 1:
            coarse = CoarseSpan(missing[0], missing[-1] + QUARTER, MINUTE)
    building, uncontrolled, office = (each.between(start, end) for each in found)
    return RecordedWindows(building, uncontrolled, office, coarse)


def _rolled_up(db: sqlite3.Connection, start: float, end: float) -> tuple[Series, float]:
    """Return a row for each minute, or for each quarter where minutes are no longer kept, and when minutes begin."""
    (oldest,) = db.execute("SELECT coalesce(min(time), ?) FROM minutes", (end,)).fetchone()
    (pruned,) = db.execute("SELECT count(*) FROM quarters WHERE time <= ?", (oldest - QUARTER,)).fetchone()
    minutes_from = max(start, ceil(oldest, QUARTER)) if pruned else start
    rows = db.execute(_ROLLED_UP.format("quarters"), (start, min(minutes_from, end))).fetchall()
    rows += db.execute(_ROLLED_UP.format("minutes"), (minutes_from, end))
    return np.array(rows, dtype=float), minutes_from


def _windows(rolled_up: Series, spec: WindowSpec, zone: tzinfo) -> list[WindowMeans]:
    """Return the windows of each column of watts. Time that was not measured counts as no draw."""
    times, seconds, length = rolled_up[:, 0], rolled_up[:, 1], spec.minutes * 60
    if spec.rolling:
        starts = np.union1d(times, times + seconds - length)
        ends = starts + length
    else:
        edges = list(window_around(times[0] + EPSILON_SECONDS, length, zone))
        while edges[-1] < times[-1] + seconds[-1]:
            edges.append(window_around(edges[-1] + EPSILON_SECONDS, length, zone)[1])
        starts, ends = np.array(edges[:-1]), np.array(edges[1:])
    corners = np.maximum.accumulate(np.stack([times, times + seconds], axis=1).ravel())

    def integral(watts: Series) -> Series:
        joules = np.append(0.0, np.cumsum(watts * seconds)).repeat(2)[1:-1]
        within: Series = np.interp(ends, corners, joules) - np.interp(starts, corners, joules)
        return within

    measured = integral(np.ones(len(times))) > EPSILON_SECONDS
    return [WindowMeans(starts, integral(watts) / (ends - starts)).where(measured) for watts in rolled_up[:, 2:].T]


def limit_during(db: sqlite3.Connection, start: float, end: float) -> float | None:
    """Return the limit that held throughout the span: where it changed, the highest, and None if it ever lapsed."""
    for table, step in (("minutes", MINUTE), ("quarters", QUARTER)):
        sql = f"SELECT count(*), count(limit_watts), max(limit_watts) FROM {table} WHERE time >= ? AND time < ?"
        rows, limited, watts = db.execute(sql, (floor(start, step), max(end, start + EPSILON_SECONDS))).fetchone()
        if rows:
            return float(watts) if limited == rows else None
    return None
