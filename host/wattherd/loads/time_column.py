"""Finding the time of each row of a table, and its time zone, from whichever columns state them."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from wattherd.loads import timestamps, vocabulary
from wattherd.loads.columns import (
    Bools,
    Column,
    Floats,
    decimal_evidence,
    factorize,
    parse_number,
    parse_numbers,
    strip_cell,
)
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.tables import DataTable
from wattherd.loads.timestamps import (
    EARLIEST,
    LATEST,
    ZONES,
    Side,
    Timestamps,
    days_since_1970,
    kind_of,
    numeric_kind,
    numeric_timestamps,
    parse_timestamps,
)
from wattherd.series.localtime import DAY

_NUMBERED = re.compile(r"\D{0,15}([0-9]{1,4})(?:\D{1,8}[0-9]{1,4})?\D{0,8}")
SLOTS_A_DAY = (24, 48, 96, 144, 288, 1440)
_SHIFT = r" ?(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?"
_NAMED = re.compile(rf"(?<![a-z])(?P<word>utc|gmt|cet|mez|aest)(?![a-z])(?:{_SHIFT})?", re.IGNORECASE)
_CELL = re.compile(rf"(?P<word>[a-z]{{0,4}})(?:{_SHIFT})?", re.IGNORECASE)
_PLACE = re.compile(r"(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific|US)(?:/[A-Z][\w-]{1,30}){1,2}")
_SAYS_ZONE = re.compile(r"(?:zone\b|fuseau|\btz\b|\btimes\b|offset).*", re.IGNORECASE)
# The zones of Windows, such as "(UTC+01:00) Amsterdam", give the offset of the winter alone.
_WINDOWS = re.compile(r"\((?:UTC|GMT)[^()]*\) ?[A-Z][a-z]")


@dataclass(eq=False)
class TimeAxis:
    """The times of a table's rows, and the columns from which they were read."""

    stamps: Timestamps
    columns: list[Column]
    side: Side | None = None
    """Which end of its interval each time marks, if the file says."""
    ends: Timestamps | None = None
    time_columns: list[Column] = field(default_factory=list)
    """All the table's columns that hold times, used or not. None of them is read for values."""

    @property
    def name(self) -> str:
        return " ".join(column.name for column in self.columns)


def find_time_axis(table: DataTable, context: ParseContext) -> TimeAxis | None:
    kinds = {column: _kind(column) for column in table.columns}
    dated = [column for column, kind in kinds.items() if kind in ("stamp", "date")]
    axes = [TimeAxis(parse_timestamps(column, context), [column]) for column in dated[:4]]
    if not any(map(_varies, axes)):
        numeric = _from_numbers(table)
        # Beside the date of a single day, one number on every row is the meter's and not a time.
        if any(map(_varies, numeric)) or not any(map(_has_times, axes)):
            axes = numeric
    axes = [axis for axis in axes if _has_times(axis)]
    if not axes:
        return None
    clocks = [column for column, kind in kinds.items() if kind == "clock"]
    used = [*dated, *clocks, *(column for axis in axes for column in axis.columns)]
    days = [axis for axis in axes if not np.nanmax(axis.stamps.wall % DAY)]
    if days and clocks:
        axes = [axis for axis in axes if axis not in days] + _with_clocks(days, clocks[:4], context)
    elif days and len(days) == len(axes):
        _add_slots(days[0], [column for column in table.columns if column not in used], context)
    for axis in axes:
        _set_side(axis)
        _apply_named_zone(axis.stamps, axis.name, table)
    for axis in axes:
        axis.stamps.wall[(axis.stamps.wall < EARLIEST) | (axis.stamps.wall >= LATEST)] = np.nan
    if not (axes := list(filter(_has_times, axes))):
        return None
    axis = _best(axes)
    axis.time_columns = used + axis.columns
    return axis


def _has_times(axis: TimeAxis) -> bool:
    return not np.isnan(axis.stamps.wall).all()


def _varies(axis: TimeAxis) -> bool:
    return _has_times(axis) and bool(np.nanmax(axis.stamps.wall) > np.nanmin(axis.stamps.wall))


def _kind(column: Column) -> str | None:
    kinds = Counter(filter(None, map(kind_of, column.sample)))
    if kinds.total() < len(column.sample) and all(map(vocabulary.is_obis_code, column.sample)):
        return None  # 16.7.0 is no date beside 1.8.0
    return kinds.most_common(1)[0][0] if kinds and kinds.total() >= len(column.sample) / 2 else None


def _values(column: Column) -> Floats:
    return parse_numbers(column, decimal_evidence(column).mark or ".")[0]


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
        kinds = Counter(numeric_kind(parse_number(cell, ".")) for cell in column.sample)
        timed = vocabulary.TIME(column.name) or (column.number == 1 and not vocabulary.IDENTITY(column.name))
        if timed and not vocabulary.unit_of(column.name) and kinds[None] < len(column.sample) / 2:
            values = _values(column)
            if not np.isnan(values).all() and numeric_kind(float(np.nanmedian(values))):
                axes.append(TimeAxis(numeric_timestamps(values), [column]))
    return axes


def _with_clocks(days: list[TimeAxis], clocks: list[Column], context: ParseContext) -> list[TimeAxis]:
    """Join each column of times of day to its own column of dates, or else to the first one."""
    days = [day for day in days if _varies(day)] or days
    axes = []
    for n, column in enumerate(clocks):
        day = days[n] if len(days) == len(clocks) else days[0]
        times = parse_timestamps(column, context, dated=False)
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
    """Copy a date that is written only on its day's first row into the empty cells below it."""
    if not np.isnan(dates).any():
        return dates
    written = np.array([bool(strip_cell(cell)) for cell in column])
    filled: Floats = dates[np.maximum.accumulate(np.where(written, np.arange(len(dates)), 0))]
    return filled


def _add_slots(axis: TimeAxis, columns: list[Column], context: ParseContext) -> None:
    """Add a time of day that is written as a number: a fraction of a day, an hour, HHMM(SS) or an interval's number."""
    timed = (
        c for c in columns if vocabulary.TIME(c.name) and not vocabulary.unit_of(c.name) and len(set(c.sample)) > 1
    )
    days = axis.stamps.wall
    if len(np.unique(days)) > len(days) / 2:
        return
    if not (column := next(timed, None)):
        if not (column := next((each for each in columns[:6] if _counts_through_each_day(each, days)), None)):
            return
        context.warn(f"Column {column.number} has the same steps on every day, so it was read as the time of day.")
    values = _values(column)
    if np.isnan(values).all():
        values = _first_numbers(column, days)
    if np.isnan(values).all():
        return
    lowest, highest = np.nanmin(values), np.nanmax(values)
    minutes = next((c for c in columns if c is not column and vocabulary.MINUTE(c.name)), None)
    if minutes:
        seconds = values * 3600 + _values(minutes) * 60
        axis.columns.append(minutes)
    elif highest <= 1:
        seconds = np.round(values * 1440) * 60
    elif highest > 300 or (highest <= 24 and _hundredths_are_minutes(values)):
        to_hhmmss = 100 if highest > 300 else 10000  # from 1345 or from 13.45
        digits = np.round(values if highest > 2400 else values * to_hhmmss)
        seconds = digits // 10000 * 3600 + digits // 100 % 100 * 60 + digits % 100
    else:
        step = next((step for step in (3600, 1800, 900) if highest * step <= 25 * 3600), 300)
        first_number = 1 if lowest >= 1 else 0
        seconds, axis.side = (values - first_number) * step, "start"
        if first_number == 1:
            _count_from_midnight(axis.stamps, seconds + step, context)
    axis.stamps.wall = days + seconds
    axis.columns.append(column)


def _counts_through_each_day(column: Column, days: Floats) -> bool:
    """Return whether a column has one numbered label for each of a day's intervals, whatever its heading."""
    if any(test(column.name) for test in (vocabulary.METER, vocabulary.SERIES, vocabulary.names_a_measure)):
        return False
    if not column.sample or np.mean([bool(_NUMBERED.fullmatch(cell)) for cell in column.sample]) < 0.9:
        return False
    dated = ~np.isnan(days)
    which = factorize(column)[1][dated]
    labels, pairs = len(np.unique(which)), len(np.unique(days[dated] + 1j * which))
    is_a_days_worth = any(slots <= labels <= slots * 25 / 24 for slots in SLOTS_A_DAY[:3])
    return is_a_days_worth and pairs > 0.7 * labels * len(np.unique(days[dated])) > labels


def _first_numbers(column: Column, days: Floats) -> Floats:
    """Return the number in each cell such as "H01", "Hour 1" or "0000-0100", and NaN for any other cell.

    Where the numbers come twice a day, as in "1-2 AM" and "1-2 PM", return each cell's place in a whole day instead.
    """
    cells, which = factorize(column)
    found = (_NUMBERED.fullmatch(strip_cell(cell)) for cell in cells)
    numbers: Floats = np.array([float(match[1]) if match else np.nan for match in found])[which]
    numbered = ~np.isnan(numbers + days)
    labels = len(np.unique(which[numbered]))
    if labels < 2 * len(np.unique(numbers[numbered])):
        return numbers
    places = np.full(len(cells), np.nan)
    for day in np.unique(days[numbered])[:10]:
        rows = np.flatnonzero(numbered & (days == day))
        if len(order := list(dict.fromkeys(which[rows].tolist()))) == labels and labels in SLOTS_A_DAY:
            places[order[:: 1 if np.sign(np.diff(numbers[rows])).sum() > 0 else -1]] = np.arange(labels)
            break
    return places[which]


def _hundredths_are_minutes(hours: Floats) -> bool:
    """Return whether the decimals are minutes, as in 13.45, and not a fraction of the hour, as in 13.75."""
    hundredths = set(np.round(hours[~np.isnan(hours)] % 1 * 100).tolist())
    return max(hundredths) < 60 and not hundredths <= {0, 50}


def _count_from_midnight(days: Timestamps, ends: Floats, context: ParseContext) -> None:
    """Count numbered intervals straight through a clock change, if they fill that longer or shorter day exactly."""
    for day, length, offset in clock_change_days(days.wall, context):
        if np.nanmax(ends[rows := days.wall == day], initial=0) == length:
            days.offset[rows] = offset


def clock_change_days(midnights: Floats, context: ParseContext) -> list[tuple[float, float, float]]:
    """Return the days on which the clocks change, each as its midnight, its length and its offset at the start."""
    days = np.unique(midnights[~np.isnan(midnights)])
    if context.zone is None or not len(days):
        return []
    early, late = timestamps.offsets(days, context.zone), timestamps.offsets(days + DAY, context.zone)
    return [(day, DAY + a - b, a) for day, a, b in zip(days, early, late, strict=True) if a != b]


def _set_side(axis: TimeAxis) -> None:
    starts, ends = vocabulary.START(axis.name), vocabulary.END(axis.name)
    if not (starts or ends) and len(leads := {re.sub(r"\d.*", "", cell) for cell in axis.columns[-1].sample}) == 1:
        ends = "ending" in vocabulary.words_of(leads.pop()).split()  # as in "Hour ending 01:00"
    times = axis.stamps.wall[~np.isnan(axis.stamps.wall)]
    if len(times) > 3 and (times % 300 == 299).all():  # 00:14:59 is the last second of its interval
        axis.stamps.wall += 1
        axis.side = "end"
    if axis.stamps.ranges or starts or ends:
        axis.side = axis.side or ("start" if axis.stamps.ranges or starts else "end")


def _best(axes: list[TimeAxis]) -> TimeAxis:
    """Return the axis that tells most rows apart, with the intervals' ends if another axis has them."""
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


def check_undated_rows(table: DataTable, axis: TimeAxis, valued: Bools, context: ParseContext) -> None:
    """Warn of rows with a value and no time, or refuse the file if they are many. Totals at the end are expected."""
    timeless = np.isnan(axis.stamps.wall)
    last = np.flatnonzero(~timeless)[-1]
    lost = np.flatnonzero(timeless & valued).tolist()
    column = axis.columns[0]
    if lost and lost[0] > last and len(lost) < 10 and not any(kind_of(column[row]) for row in lost):
        context.note("totals below the table left out")
    elif lost:
        row, cell = table.first_row + lost[0], quoted(" ".join(column[lost[0]] for column in axis.columns))
        if len(lost) > 0.2 * np.count_nonzero(valued):
            option = context.option("dates")
            cure = f"check {option}" if context.options.dates else "write times such as 2024-01-31 23:45"
            raise context.error(f"{cell} is not a time from 1990 to 2099, nor are {len(lost) - 1:,} more; {cure}", row)
        context.warn(f"Rows with no readable time were left out: {len(lost):,}, the first at row {row} ({cell}).")


def _apply_named_zone(stamps: Timestamps, header: str, table: DataTable) -> None:
    """Give times that state no offset the zone that the table names in their header, in a column or in its title."""
    if not np.isnan(stamps.offset).any() or _apply_zone_in(stamps, header):
        return
    if re.search("lo[ck]al", header, re.IGNORECASE) and "UTC" in " ".join(column.name for column in table.columns):
        return
    for column in table.columns[:40]:
        cells = set(column.sample)
        if _SAYS_ZONE.search(column.name.replace("_", " ")) and cells:
            if len(cells) == 1 and _apply_zone_in(stamps, min(cells)):
                return
            if not np.isnan([_offset(cell) for cell in cells]).any():
                texts, which = factorize(column)
                stated = np.array([_offset(strip_cell(text)) for text in texts])[which]
                stamps.offset = np.where(np.isnan(stamps.offset), stated, stamps.offset)
                return
    if said := _SAYS_ZONE.search(table.title):
        _apply_zone_in(stamps, said[0])


def _apply_zone_in(stamps: Timestamps, text: str) -> bool:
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
    """Return the seconds east of UTC for a text such as "CEST", "UTC+2" or "+02:00", or else NaN."""
    match = _CELL.fullmatch(text)
    if match and match["sign"]:
        return (int(match["hours"]) * 3600 + int(match["minutes"] or 0) * 60) * (-1 if match["sign"] == "-" else 1)
    return 3600 * ZONES.get(text.lower(), np.nan)
