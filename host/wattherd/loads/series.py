"""One quantity over time, from the file's own rows to intervals: sorted, in real time, and with the gaps found."""

from dataclasses import dataclass, field, replace
from datetime import UTC, timedelta, timezone, tzinfo
from typing import NamedTuple

import numpy as np

from wattherd.loads import timestamps
from wattherd.loads.columns import Bools, Floats, Ints
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.timestamps import Side, Timestamps
from wattherd.series.localtime import DAY, utc_offset

# A level such as watts holds through a short gap, and for much longer in a log that has a row only for each change.
BRIDGED_GAP_SECONDS = 300
UNCHANGED_SECONDS = 6 * 3600


@dataclass
class RawSeries:
    """A series as the file has it, in the file's order and with its wall-clock times. Every format yields these."""

    name: str
    stamps: Timestamps
    values: Floats
    unit: str | None = None
    side: Side | None = None
    ends: Timestamps | None = None
    counter: bool | None = None
    column: int | None = None
    warnings: list[str] = field(default_factory=list)
    """Warnings that are shown only if this series is used."""
    notes: list[str] = field(default_factory=list)
    meter: str = ""
    """The part of the name that says which of the file's several meters this is."""
    counter_side: Side | None = None
    """Which end of its interval each time marks, as a counter beside this series shows."""

    def pick(self, rows: Ints) -> "RawSeries":
        ends = self.ends and self.ends.pick(rows)
        return replace(self, stamps=self.stamps.pick(rows), ends=ends, values=self.values[rows])


class SortedSeries(NamedTuple):
    """A series that is oldest first, with one value for each time. Times are in seconds since the epoch."""

    times: Floats
    values: Floats
    offsets: Floats
    ends: Floats | None


def sort_series(series: RawSeries, context: ParseContext) -> SortedSeries:
    rows = np.flatnonzero(~np.isnan(series.stamps.wall))
    if series.ends and len(rows) > 3:
        lengths = series.ends.wall[rows] - series.stamps.wall[rows]
        totals = lengths > np.ptp(series.stamps.wall[rows])  # a row that spans all the others
        rows = rows[~totals] if np.count_nonzero(totals) == 1 else rows
    if np.sign(np.diff(series.stamps.wall[rows])).sum() < 0:
        rows = rows[::-1]
        context.note("newest first")
    wall, offset, values = series.stamps.wall[rows], series.stamps.offset[rows], series.values[rows]
    zone = series.stamps.zone or context.zone
    real = np.ones(len(rows), bool)
    if (local := np.isnan(offset)).any():
        if zone is None and not local.all():
            option = context.option("timezone")
            raise context.error(f"some of its times name a known zone, and others do not; give {option}")
        zone, real[local] = _zone_for(wall[local], values[local], zone, context)
        offset[local] = timestamps.ordered_offsets(wall[local], zone)
    else:
        context.note("times with their own offsets" if offset.any() else "times in UTC")
    times = wall - offset
    kept = _deduplicate(times, values, real, series, context)
    ends = _ends(series.ends.pick(rows[kept]), times[kept], offset[kept], zone) if series.ends else None
    return SortedSeries(times[kept], values[kept], offset[kept], ends)


def _zone_for(wall: Floats, values: Floats, zone: tzinfo | None, context: ParseContext) -> tuple[tzinfo, Bools]:
    """Return the zone of times that state none, and a mask of the real rows: some files pad the skipped hour."""
    if zone is None:
        option = context.option("timezone")
        context.warn(f"The file names no time zone, so its times were read as UTC; if they are local, give {option}.")
        zone = UTC
    never = timestamps.skipped_times(wall, zone)
    if _ignores_changes(wall, never & (np.nan_to_num(values) != 0), zone):
        zone, never = timezone(timedelta(seconds=timestamps.standard_offset(wall[0], zone))), np.zeros_like(never)
        option = context.option("timezone")
        context.warn(f"It has readings in the hour that the clocks skip, so it was read in {zone}; check {option}.")
    context.note(f"times in {zone}")
    return zone, ~never | (np.nan_to_num(values) != 0)


def _ignores_changes(wall: Floats, odd: Bools, zone: tzinfo) -> bool:
    """Return whether readings fill the hour that the clocks skip. One alone may only mark the moment of the jump."""
    if not odd.any() or len(wall) < 2:
        return False
    if (step := np.median(abs(np.diff(wall)))) < 3600:
        return bool(np.count_nonzero(odd) * step > 1800 or not step)
    times = wall - timestamps.offsets(wall, zone)
    return bool(np.isin(times[odd], times[~odd]).any())


def _deduplicate(times: Floats, values: Floats, real: Bools, series: RawSeries, context: ParseContext) -> Ints:
    """Return the rows to keep, in order of time. Of rows with the same time, the one with the highest value is kept."""
    rows: Ints = np.flatnonzero(real)
    if (np.diff(times[rows]) > 0).all():
        return rows
    rows = rows[np.lexsort((np.nan_to_num(values[rows], nan=-np.inf), times[rows]))]
    twice: Bools = np.append(np.diff(times[rows]) == 0, False)
    repeated = twice & ~np.isnan(values[rows])
    differing = repeated & (values[rows] != np.roll(values[rows], -1))
    if differing.any():
        count, first = np.count_nonzero(differing), context.format_time(times[rows[differing][0]])
        if count > max(0.2 * len(rows), 4):
            cure = "give each meter or table a label or a file of its own, and write the time of day in full"
            raise context.error(f"{quoted(series.name)} has several values for {first} and {count - 1:,} more; {cure}")
        context.warn(
            f"Times with two different values: {count:,}, the first {first}. The higher was kept;"
            f" if the clocks went back then, give the right {context.option('timezone')}."
        )
    elif repeated.any():
        context.warn(f"Rows that repeat another were counted once: {np.count_nonzero(repeated):,}.")
    return rows[~twice]


def _ends(stamps: Timestamps, starts: Floats, offsets: Floats, zone: tzinfo | None) -> Floats | None:
    """Return the end of each interval as the file states it, or NaN where that is not after its start."""
    if np.isnan(stamps.wall).all():
        return None
    wall = np.where(stamps.wall <= starts + offsets - 2 * 3600, stamps.wall + DAY, stamps.wall)
    ends = wall - stamps.offset
    if np.isnan(stamps.offset).any():
        early, late = (wall - timestamps.offsets(wall, zone or UTC, late) for late in (False, True))
        by_zone = np.where(early > starts, early, late)
        ends = np.where(np.isnan(ends), np.where(by_zone > starts, by_zone, wall - offsets), ends)
    between = (starts[1:] - ends[:-1])[~np.isnan(ends[:-1])]
    if len(between) and (short := float(np.median(between))) in (1, 60, DAY):  # "00:00 to 00:14"
        ends = ends + short
    return np.where(ends > starts, ends, np.nan)


class Intervals(NamedTuple):
    """Intervals in order of time, with no overlap. Where one ends before the next starts, there is a gap."""

    starts: Floats
    ends: Floats
    values: Floats


def to_intervals(series: RawSeries, points: SortedSeries, context: ParseContext, is_level: bool = True) -> Intervals:
    """Return the interval of each value. `is_level` is true for such as watts or prices, and false for such as kWh."""
    times, values, stated = points.times, points.values, points.ends
    known = ~np.isnan(values)
    if stated is None and np.count_nonzero(known) > 2 and _usual_step(times[known]) > 1.5 * _usual_step(times):
        times, values = times[known], values[known]  # an hourly column in a table of quarter-hours
    if len(times) < 2 and (stated is None or np.isnan(stated).any()):
        raise context.error(f"{quoted(series.name)} has only one reading; export a longer period")
    if stated is None and _side(series, points, context) == "end":
        starts, ends = -_interval_ends(-times[::-1], is_level)[::-1], times
    elif stated is None:
        starts, ends = times, _interval_ends(times, is_level)
    else:
        context.note("each with its start and end")
        ends = np.where(np.isnan(stated), _interval_ends(times, is_level), stated) if len(times) > 1 else stated
        starts, ends = times, np.minimum(ends, np.append(times[1:], np.inf))
    known = ~np.isnan(values)
    return Intervals(starts[known], ends[known], values[known])


def _usual_step(times: Floats) -> float:
    return float(np.quantile(np.diff(times), 0.5, method="lower"))


def _interval_ends(times: Floats, is_level: bool) -> Floats:
    """Return the end of each interval, which is the next one's start unless rows are missing. The step may vary."""
    apart, usual = np.diff(times), _usual_step(times)
    alike = abs(np.diff(apart)) <= 0.1 * apart[1:]
    steady = np.zeros(len(apart), bool)
    if len(apart) > 3:
        runs = np.flatnonzero(alike[:-2] & alike[1:-1] & alike[2:])
        steady[np.concatenate([runs + n for n in range(4)])] = True
    latest = np.maximum.accumulate(np.where(steady, np.arange(len(apart)), np.argmax(steady)))
    step = apart[latest] if steady.any() else np.full_like(apart, usual)
    if steady.mean() > 0.5 or np.mean(abs(apart - usual) <= 0.1 * usual) > 0.6:
        longest = np.maximum(1.5 * step, BRIDGED_GAP_SECONDS if is_level else 0)
    else:
        step = np.full_like(apart, usual)
        longest = np.maximum(3 * step, UNCHANGED_SECONDS if is_level else 0)
    return np.append(np.where(apart > longest, times[:-1] + step, times[1:]), times[-1] + step[-1])


def _side(series: RawSeries, points: SortedSeries, context: ParseContext) -> str:
    side = series.side if series.column is None else context.options.stamps or series.side
    if side is None and series.name.lower() == "watts":  # wattherd's own format
        side = "start"
    if side is None and series.counter_side:
        context.note(f"stamped at the {series.counter_side}, as its counter shows")
        return series.counter_side
    side = side or _likeliest_side(points, context)
    context.note(f"stamped at the {side}")
    return side


def _midnights(*walls: float) -> int:
    return len([wall for wall in walls if wall % DAY == 0])


def _likeliest_side(points: SortedSeries, context: ParseContext) -> Side:
    """Guess which end the times mark. An export covers whole days, so starts begin at midnight and ends end there."""
    times = points.times
    first_step, last_step = _usual_step(times[:10]), _usual_step(times[-10:])
    if first_step >= DAY - 3600:
        return "start"
    edges = times[[0, -1]]
    walls = [edges + points.offsets[[0, -1]]]
    if context.zone:
        walls.append(edges + np.array([utc_offset(time, context.zone) for time in edges]))
    for_start = max(_midnights(first, last + last_step) for first, last in walls)
    for_end = max(_midnights(first - first_step, last) for first, last in walls)
    if for_end > for_start:
        option = context.option("stamps", "start")
        context.warn(f"Each time was read as the end of its interval, as the days suggest; if not, give {option}.")
        return "end"
    if for_start < 2 and first_step >= BRIDGED_GAP_SECONDS:
        option = context.option("stamps", "end")
        context.warn(f"Each time was read as the start of its interval; if it is the end, give {option}.")
    return "start"
