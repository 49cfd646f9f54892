"""Finds when each row of a table is, from whichever columns say so."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from wattherd.loads import timestamps, vocabulary
from wattherd.loads.columns import Bools, Column, Floats, bare, evidence, number, numbered, parse_numbers
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.tables import DataTable
from wattherd.loads.timestamps import (
    DAY,
    EARLIEST,
    LATEST,
    ZONES,
    Side,
    Timestamps,
    days_since_1970,
    kind_of,
    numeric_kind,
    numeric_stamps,
    parse_stamps,
)


@dataclass(eq=False)
class TimeAxis:
    stamps: Timestamps
    columns: list[Column]
    side: Side | None = None
    """Which end of its interval a stamp is, if the file says."""
    ends: Timestamps | None = None
    spent: list[Column] = field(default_factory=list)
    """Every column that holds a time, and so holds no value."""

    @property
    def name(self) -> str:
        return " ".join(column.name for column in self.columns)


def find_axis(table: DataTable, context: ParseContext) -> TimeAxis | None:
    kinds = {column: _kind(column) for column in table.columns}
    dated = [column for column, kind in kinds.items() if kind in ("stamp", "date")]
    axes = [TimeAxis(parse_stamps(column, context), [column]) for column in dated[:4]]
    if not any(np.ptp(axis.stamps.wall[~np.isnan(axis.stamps.wall)]) for axis in axes if _known(axis)):
        axes = _from_numbers(table) or axes
    axes = [axis for axis in axes if _known(axis)]
    if not axes:
        return None
    clocks = [column for column, kind in kinds.items() if kind == "clock"]
    spent = [*dated, *clocks, *(column for axis in axes for column in axis.columns)]
    days = [axis for axis in axes if not np.nanmax(axis.stamps.wall % DAY)]
    if days and clocks:
        axes = [axis for axis in axes if axis not in days] + _with_clocks(days, clocks[:4], context)
    elif days and len(days) == len(axes):
        _add_slots(days[0], [column for column in table.columns if column not in spent], context)
    for axis in axes:
        _name_side(axis)
        name_zone(axis.stamps, axis.name, table)
    for axis in axes:
        axis.stamps.wall[(axis.stamps.wall < EARLIEST) | (axis.stamps.wall >= LATEST)] = np.nan
    if not (axes := list(filter(_known, axes))):
        return None
    axis = _best(axes)
    axis.spent = spent + axis.columns
    return axis


def _known(axis: TimeAxis) -> bool:
    return not np.isnan(axis.stamps.wall).all()


def _kind(column: Column) -> str | None:
    kinds = Counter(filter(None, map(kind_of, column.sample)))
    return kinds.most_common(1)[0][0] if kinds and kinds.total() >= len(column.sample) / 2 else None


def _values(column: Column) -> Floats:
    return parse_numbers(column, evidence(column).mark or ".")[0]


def _from_numbers(table: DataTable) -> list[TimeAxis]:
    named = {
        words: next((column for column in table.columns if words(column.name)), None)
        for words in (vocabulary.YEAR, vocabulary.MONTH, vocabulary.DAY_OF_MONTH)
    }
    if len(parts := [column for column in dict.fromkeys(named.values()) if column]) == 3:
        wall = days_since_1970(*map(_values, parts)) * DAY
        return [TimeAxis(Timestamps(wall, np.full_like(wall, np.nan)), parts)]
    axes = []
    for column in table.columns[:40]:
        kinds = Counter(numeric_kind(number(cell, ".")) for cell in column.sample)
        timed = vocabulary.TIME(column.name) or (column.number == 1 and not vocabulary.IDENTITY(column.name))
        if timed and not vocabulary.unit_of(column.name) and kinds[None] < len(column.sample) / 2:
            values = _values(column)
            if not np.isnan(values).all() and numeric_kind(float(np.nanmedian(values))):
                axes.append(TimeAxis(numeric_stamps(values), [column]))
    return axes


def _with_clocks(days: list[TimeAxis], clocks: list[Column], context: ParseContext) -> list[TimeAxis]:
    """Each time of day, joined to its own date, or else to the one date that there is."""
    days = [day for day in days if np.nanmax(day.stamps.wall) > np.nanmin(day.stamps.wall)] or days
    axes = []
    for n, column in enumerate(clocks):
        day = days[n] if len(days) == len(clocks) else days[0]
        times = parse_stamps(column, context, dated=False)
        dates = _filled_down(day.stamps.wall, day.columns[0])
        wall = dates + times.wall
        if np.nanmean(np.append(np.sign(np.diff(wall)), 0)) > 0:
            # Midnight at the end of a day is often written as 00:00 of that same day.
            closing = (times.wall[1:] == 0) & (times.wall[:-1] >= DAY - 3600) & (dates[1:] == dates[:-1])
            wall[1:][closing & (np.append(dates[2:], np.inf) != dates[1:])] += DAY
        offset = np.where(np.isnan(times.offset), day.stamps.offset, times.offset)
        axes.append(TimeAxis(Timestamps(wall, offset, times.ranges), [*day.columns, column]))
    return axes


def _filled_down(dates: Floats, column: Column) -> Floats:
    """A date that is written only on its day's first row holds for the rows below."""
    if not np.isnan(dates).any():
        return dates
    written = np.array([bool(bare(cell)) for cell in column])
    filled: Floats = dates[np.maximum.accumulate(np.where(written, np.arange(len(dates)), 0))]
    return filled


def _add_slots(axis: TimeAxis, columns: list[Column], context: ParseContext) -> None:
    """Adds a time of day that is written as a number: a part of a day, an hour, HHMM(SS), or an interval's number."""
    timed = (
        c for c in columns if vocabulary.TIME(c.name) and not vocabulary.unit_of(c.name) and len(set(c.sample)) > 1
    )
    days = axis.stamps.wall
    if len(np.unique(days)) > len(days) / 2 or not (column := next(timed, None)):
        return
    values = _values(column)
    if np.isnan(values).all():
        return
    least, most = np.nanmin(values), np.nanmax(values)
    minutes = next((c for c in columns if c is not column and vocabulary.MINUTE(c.name)), None)
    if minutes:
        seconds = values * 3600 + _values(minutes) * 60
        axis.columns.append(minutes)
    elif most <= 1:
        seconds = np.round(values * 1440) * 60
    elif most > 300 or (most <= 24 and _hundredths_are_minutes(values)):
        digits = np.round(values * (1 if most > 2400 else 100 if most > 300 else 10000))
        seconds = digits // 10000 * 3600 + digits // 100 % 100 * 60 + digits % 100
    else:
        step = 3600 if most <= 25 else 1800 if most <= 50 else 900 if most <= 100 else 300
        seconds, axis.side = (values - (least >= 1)) * step, "start"
        if least >= 1:
            _count_from_midnight(axis.stamps, seconds + step, context)
    axis.stamps.wall = days + seconds
    axis.columns.append(column)


def _hundredths_are_minutes(hours: Floats) -> bool:
    """Whether times are like 13.45, and not like 13.75."""
    hundredths = set(np.round(hours[~np.isnan(hours)] % 1 * 100).tolist())
    return max(hundredths) < 60 and not hundredths <= {0, 50}


def _count_from_midnight(days: Timestamps, ends: Floats, context: ParseContext) -> None:
    """Numbered intervals run on through a clock change, if their day has just as many as it is long."""
    for day, length, offset in odd_days(days.wall, context):
        if np.nanmax(ends[rows := days.wall == day], initial=0) == length:
            days.offset[rows] = offset


def odd_days(midnights: Floats, context: ParseContext) -> list[tuple[float, float, float]]:
    """The days on which the clocks change: each one's midnight, its length, and its offset at the start."""
    days = np.unique(midnights[~np.isnan(midnights)])
    if context.zone is None or not len(days):
        return []
    early, late = timestamps.offsets(days, context.zone), timestamps.offsets(days + DAY, context.zone)
    return [(day, DAY + a - b, a) for day, a, b in zip(days, early, late, strict=True) if a != b]


def _name_side(axis: TimeAxis) -> None:
    starts, ends = vocabulary.START(axis.name), vocabulary.END(axis.name)
    times = axis.stamps.wall[~np.isnan(axis.stamps.wall)]
    if len(times) > 3 and (times % 300 == 299).all():  # 00:14:59 is the last second of its interval
        axis.stamps.wall += 1
        axis.side = "end"
    if axis.stamps.ranges or starts or ends:
        axis.side = axis.side or ("start" if axis.stamps.ranges or starts else "end")


def _best(axes: list[TimeAxis]) -> TimeAxis:
    """The column that tells most rows apart, with the ends of the intervals if another column has them."""
    if len(axes) == 1:
        return axes[0]
    distinct = [len(np.unique(axis.stamps.wall[:50000])) for axis in axes]
    axes = [axis for axis, count in zip(axes, distinct, strict=True) if count > 0.7 * max(distinct)]
    axes = [axis for axis in axes if not np.isnan(axis.stamps.offset).all()] or axes
    start = next((axis for axis in axes if axis.side == "start"), None)
    end = next((axis for axis in axes if axis.side == "end"), None)
    if start and end:
        start.ends = end.stamps
    return start or end or axes[0]


def check_rows(table: DataTable, axis: TimeAxis, valued: Bools, context: ParseContext) -> None:
    """Rows with a value and no time are left out. Totals and footnotes are expected; others are told of."""
    timeless = np.isnan(axis.stamps.wall)
    last = np.flatnonzero(~timeless)[-1]
    lost = np.flatnonzero(timeless & valued).tolist()
    column = axis.columns[0]
    if lost and lost[0] > last and len(lost) < 10 and not any(kind_of(column[row]) for row in lost):
        context.note("totals below the table left out")
    elif lost:
        row, cell = table.first_row + lost[0], quoted(" ".join(column[lost[0]] for column in axis.columns))
        if len(lost) > 0.2 * np.count_nonzero(valued):
            cure = "check --dates" if context.options.dates else "write times such as 2024-01-31 23:45"
            raise context.error(f"{cell} is not a time from 1990 to 2099, nor are {len(lost) - 1:,} more; {cure}", row)
        context.warn(f"Rows with no readable time were left out: {len(lost):,}, the first at row {row} ({cell}).")


# JOINED: The time zone that a table names: in the header of its times, in a column of its own, or in its title.


_SHIFT = r" ?(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?"
_NAMED = re.compile(rf"(?<![a-z])(?P<word>utc|gmt|cet|mez|aest)(?![a-z])(?:{_SHIFT})?", re.IGNORECASE)
_CELL = re.compile(rf"(?P<word>[a-z]{{0,4}})(?:{_SHIFT})?", re.IGNORECASE)
_PLACE = re.compile(r"(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific|US)(?:/[A-Z][\w-]{1,30}){1,2}")
_SAYS_ZONE = re.compile(r"(?:zone\b|fuseau|\btz\b|\btimes\b|offset).*", re.IGNORECASE)
# The zones of Windows, such as "(UTC+01:00) Amsterdam", give the offset of the winter alone.
_WINDOWS = re.compile(r"\((?:UTC|GMT)[^()]*\) ?[A-Z][a-z]")


def name_zone(stamps: Timestamps, header: str, table: DataTable) -> None:
    """Gives the stamps that name no zone the one that the table names, if it does."""
    if not np.isnan(stamps.offset).any() or _from_text(stamps, header):
        return
    if re.search("lo[ck]al", header, re.IGNORECASE) and "UTC" in " ".join(column.name for column in table.columns):
        return
    for column in table.columns[:40]:
        cells = set(column.sample)
        if _SAYS_ZONE.search(column.name.replace("_", " ")) and cells:
            if len(cells) == 1 and _from_text(stamps, min(cells)):
                return
            if not np.isnan([_offset(cell) for cell in cells]).any():
                texts, which = numbered(column)
                stated = np.array([_offset(bare(text)) for text in texts])[which]
                stamps.offset = np.where(np.isnan(stamps.offset), stated, stamps.offset)
                return
    if said := _SAYS_ZONE.search(table.title):
        _from_text(stamps, said[0])


def _from_text(stamps: Timestamps, text: str) -> bool:
    if place := _place(text):
        stamps.zone = place
    elif not (match := _NAMED.search(text)) or _WINDOWS.search(text):
        return False
    elif ZONES[match["word"].lower()] == 1 and not match["sign"]:
        stamps.zone = ZoneInfo("Europe/Brussels")  # people write CET for Central European time all year round
    else:
        stamps.offset[np.isnan(stamps.offset)] = _offset(match[0])
    return True


def _place(text: str) -> tzinfo | None:
    try:
        return ZoneInfo(match[0]) if (match := _PLACE.search(text)) else None
    except (KeyError, ValueError, OSError):
        return None


def _offset(text: str) -> float:
    """Seconds east of UTC, from "CEST", "UTC+2" or "+02:00". NaN if it is none of those."""
    match = _CELL.fullmatch(text)
    if match and match["sign"]:
        return (int(match["hours"]) * 3600 + int(match["minutes"] or 0) * 60) * (-1 if match["sign"] == "-" else 1)
    return 3600 * ZONES.get(text.lower(), np.nan)
