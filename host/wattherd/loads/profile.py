"""A load profile for the last four weeks, made from a meter export of any age."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from wattherd.series import localtime
from wattherd.series.intervals import DAYS_BACK, IntervalSeries
from wattherd.series.localtime import DAY, QUARTER, Series

PROFILE_FILE = "export-profile.json"
"""The file in the data folder in which `wattherd learn` leaves a profile until the host has taken it in."""
WEEK = 7 * DAY
WEEKS_A_YEAR = 365.25 / 7
ENOUGH_COVERAGE = 0.9
"""Weeks are chosen by their season among those with at least this share of the fullest weeks' readings."""


class MovedProfile(NamedTuple):
    quarters: IntervalSeries
    """The mean watts of each quarter of an hour, at its new time."""
    weeks: int
    """The number of weeks by which the load was moved forward."""
    start: float
    end: float
    """`start` and `end` bound the part of the export that was used, in the export's own time."""


def quarter_means(
    times: Sequence[float], watts: Sequence[float], end: float, gaps: Sequence[tuple[float, float]]
) -> IntervalSeries:
    """Return the mean of each quarter of an hour of a stepped load. Gaps and quarters under half full are left out."""
    edges = np.unique(np.concatenate([times, [end], np.ravel(gaps)]))
    held = np.asarray(watts)[np.searchsorted(times, edges[:-1], "right") - 1]
    in_gap = ~np.isnan(IntervalSeries.of((first, last, 1.0) for first, last in gaps).at(edges[:-1]))
    seconds = np.where(in_gap, 0.0, np.diff(edges))
    grid = np.arange(edges[0] // QUARTER * QUARTER, edges[-1] + QUARTER, QUARTER)
    measured, joules = (
        np.diff(np.interp(grid, edges, np.append(0.0, np.cumsum(each)))) for each in (seconds, seconds * held)
    )
    full = measured >= QUARTER / 2
    return IntervalSeries(grid[:-1][full], grid[1:][full], joules[full] / measured[full])


def move_to_present(quarters: IntervalSeries, now: float, zone: tzinfo) -> MovedProfile | None:
    """Move the load forward by whole weeks into the four before `now`, or return None if none of it is past.

    Each quarter keeps its weekday and its time on the wall clock. The weeks nearest to the present season are used.
    """
    targets = (now // QUARTER - np.arange(DAYS_BACK * DAY // QUARTER, 0, -1)) * QUARTER
    shown = localtime.local(targets, zone)

    def sources(weeks: int) -> Series:
        # The time at which the wall clock showed the same, so many weeks earlier.
        earlier = targets - weeks * WEEK
        same_clock: Series = earlier + (shown - weeks * WEEK) - localtime.local(earlier, zone)
        return same_clock

    if not len(quarters.starts):
        return None
    moves = range(max(0, int((targets[0] - quarters.ends[-1]) // WEEK)), int((now - quarters.starts[0]) // WEEK) + 1)
    coverage = {weeks: int(np.count_nonzero(~np.isnan(quarters.at(sources(weeks))))) for weeks in moves}
    if not (fullest := max(coverage.values(), default=0)):
        return None
    weeks = min((weeks for weeks in moves if coverage[weeks] >= ENOUGH_COVERAGE * fullest), key=weeks_out_of_season)
    # A short export goes into the latest weeks, which the profile keeps longest.
    while weeks and np.isnan(quarters.at(sources(weeks)[-WEEK // QUARTER :])).all():
        weeks += 1
    watts = quarters.at(sources(weeks))
    found = ~np.isnan(watts)
    used = sources(weeks)[found]
    moved = IntervalSeries(targets[found], targets[found] + QUARTER, watts[found])
    return MovedProfile(moved, weeks, float(used.min()), float(used.max()) + QUARTER)


def weeks_out_of_season(weeks: int) -> int:
    """Return how far a move by so many weeks is from a whole number of years."""
    return round(abs(weeks - round(weeks / WEEKS_A_YEAR) * WEEKS_A_YEAR))
