"""The site's wall clock, for many times at once. Times are seconds since the epoch, so no hour is lost or doubled."""

import functools
from datetime import datetime, timedelta, tzinfo
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # `wattherd load` uses this module, and need not wait for the site's models
    from wattherd.site.hours import Hours

MINUTE, QUARTER, HOUR, DAY = 60, 900, 3600, 86400
_A_MONDAY, _WEEK_MINUTES = datetime(1970, 1, 5), 7 * DAY // MINUTE
Series = NDArray[np.float64]
Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def utc_offset(time: float, zone: tzinfo) -> float:
    """Return how many seconds the timezone's clock is ahead of UTC at that time."""
    return (datetime.fromtimestamp(time, zone).utcoffset() or timedelta()).total_seconds()


@functools.lru_cache(maxsize=4096)
def _offsets_of_day(day: int, zone: tzinfo) -> tuple[tuple[int, float], ...]:
    steady = utc_offset(day * DAY, zone) == utc_offset((day + 1) * DAY, zone)
    times = range(day * DAY, (day + 1) * DAY, DAY if steady else QUARTER)
    return tuple((time, utc_offset(time, zone)) for time in times)


def local(times: Series, zone: tzinfo) -> Series:
    """Return what the wall clock shows at each time, as seconds since it showed the start of 1970."""
    if not times.size:
        return times
    span = range(int(times.min() // DAY), int(times.max() // DAY) + 1)
    since, offsets = np.array([pair for day in span for pair in _offsets_of_day(day, zone)]).T
    shown: Series = times + offsets[np.searchsorted(since, times, "right") - 1]
    return shown


def days(shown: Series) -> Numbers:
    return (shown // DAY).astype(np.int64)


def months(day_numbers: Numbers) -> Numbers:
    """Return each day's month, counted from the start of 1970."""
    return day_numbers.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def weekends(shown: Series) -> Mask:
    return (days(shown) + 3) % 7 >= 5


@functools.lru_cache(maxsize=256)
def _week(hours: "Hours") -> Mask:
    return np.array([hours.cover(_A_MONDAY + timedelta(minutes=minute)) for minute in range(_WEEK_MINUTES)])


def covered(hours: "Hours", shown: Series) -> Mask:
    """Return which of the wall-clock times fall within the hours."""
    mask = np.ones(len(shown), dtype=bool)
    if not hours.always:
        mask &= _week(hours)[((shown - 4 * DAY) // 60).astype(np.int64) % _WEEK_MINUTES]
    if season := getattr(hours, "months", ()):
        mask &= np.isin(months(days(shown)) % 12 + 1, season)
    return mask


def format_time(time: float, now: float, zone: tzinfo) -> str:
    """Return "22:00 CET" for today, "Tue 02:00 CET" within the week, and "3 Mar 02:00 CET" after that.

    The clock is named, since the reader's shell may be on another.
    """
    then = datetime.fromtimestamp(time, zone)
    ahead = (then.date() - datetime.fromtimestamp(now, zone).date()).days
    day = "" if not ahead else f"{then:%a} " if 0 < ahead < 7 else f"{then.day} {then:%b} "
    return f"{day}{then:%H:%M %Z}"


def iso_time(time: float, zone: tzinfo) -> str:
    """Return a time to the second and with its offset, as JSON and CSV files have it."""
    return datetime.fromtimestamp(time, zone).isoformat(timespec="seconds")
