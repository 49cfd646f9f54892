"""One quantity over time, as every kind of file is turned into."""

from dataclasses import dataclass, field
from datetime import UTC, timedelta, timezone, tzinfo
from typing import NamedTuple

import numpy as np

from wattherd.loads import timestamps
from wattherd.loads.columns import Bools, Floats, Ints
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.timestamps import DAY, Side, Timestamps


@dataclass
class RawSeries:
    """As the file has it: in its order, and by its clock."""

    name: str
    stamps: Timestamps
    values: Floats
    unit: str | None = None
    side: Side | None = None
    ends: Timestamps | None = None
    counter: bool | None = None
    column: int | None = None
    warnings: list[str] = field(default_factory=list)
    """Warnings that matter only if this series is used."""


class SortedSeries(NamedTuple):
    """Oldest first, one to a moment, in seconds since the epoch."""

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
            raise context.error("some of its times name a known zone, and others do not; give --timezone")
        zone, real[local] = _zone_for(wall[local], values[local], zone, context)
        offset[local] = timestamps.ordered_offsets(wall[local], zone)
    else:
        context.note("times with their own offsets" if offset.any() else "times in UTC")
    times = wall - offset
    kept = _one_each(times, values, real, series, context)
    ends = _ends(series.ends.pick(rows[kept]), times[kept], offset[kept], zone) if series.ends else None
    return SortedSeries(times[kept], values[kept], offset[kept], ends)


def _zone_for(wall: Floats, values: Floats, zone: tzinfo | None, context: ParseContext) -> tuple[tzinfo, Bools]:
    """The zone of times that name none, and which rows are real: some files pad the hour that the clocks skip."""
    if zone is None:
        context.warn("The file names no time zone, so its times were read as UTC; if they are local, give --timezone.")
        zone = UTC
    never = timestamps.skipped(wall, zone)
    if _ignores_changes(wall, never & (np.nan_to_num(values) != 0), zone):
        zone, never = timezone(timedelta(seconds=timestamps.standard_offset(wall[0], zone))), np.zeros_like(never)
        context.warn(f"It has readings in the hour that the clocks skip, so it was read in {zone}; check --timezone.")
    context.note(f"times in {zone}")
    return zone, ~never | (np.nan_to_num(values) != 0)


def _ignores_changes(wall: Floats, odd: Bools, zone: tzinfo) -> bool:
    """Whether readings fill the hour that the clocks skip. One alone may only mark the moment of the jump."""
    if not odd.any() or len(wall) < 2:
        return False
    if (step := np.median(abs(np.diff(wall)))) < 3600:
        return bool(np.count_nonzero(odd) * step > 1800 or not step)
    times = wall - timestamps.offsets(wall, zone)
    return bool(np.isin(times[odd], times[~odd]).any())


def _one_each(times: Floats, values: Floats, real: Bools, series: RawSeries, context: ParseContext) -> Ints:
    """The rows to keep, in order of time. Of rows with one time, that is the one with the highest value."""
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
            cure = "keep one meter to a file, and the time of day in full"
            raise context.error(f"{quoted(series.name)} has several values for {first} and {count - 1:,} more; {cure}")
        context.warn(
            f"Times with two different values: {count:,}, the first {first}. The higher was kept;"
            " if the clocks went back then, give the right --timezone."
        )
    elif repeated.any():
        context.warn(f"Rows that repeat another were counted once: {np.count_nonzero(repeated):,}.")
    return rows[~twice]


def _ends(stamps: Timestamps, starts: Floats, offsets: Floats, zone: tzinfo | None) -> Floats | None:
    """When each interval ends, or NaN where the file's word for it makes no sense."""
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


# JOINED: From stamped values to intervals: which end a stamp marks, how long an interval is, and where the gaps are.


# A value that was sampled, not summed, holds through a hiccup this long, and in a log of changes for this long.
HICCUP_SECONDS = 300
UNCHANGED_SECONDS = 6 * 3600


class Intervals(NamedTuple):
    """In order, with no overlap. Where one does not end at the start of the next, there is a gap."""

    starts: Floats
    ends: Floats
    values: Floats


def to_intervals(series: RawSeries, points: SortedSeries, context: ParseContext, held: bool = True) -> Intervals:
    """`held` says that a value is a level, such as watts or a price, and not an amount such as kWh."""
    times, values, stated = points.times, points.values, points.ends
    known = ~np.isnan(values)
    if stated is None and np.count_nonzero(known) > 2 and _usual(times[known]) > 1.5 * _usual(times):
        times, values = times[known], values[known]  # an hourly column in a table of quarter-hours
    if len(times) < 2 and (stated is None or np.isnan(stated).any()):
        raise context.error(f"{quoted(series.name)} has only one reading; export a longer period")
    if stated is None and _side(series, points, context) == "end":
        starts, ends = -_reach(-times[::-1], held)[::-1], times
    elif stated is None:
        starts, ends = times, _reach(times, held)
    else:
        context.note("each with its start and end")
        ends = np.where(np.isnan(stated), _reach(times, held), stated) if len(times) > 1 else stated
        starts, ends = times, np.minimum(ends, np.append(times[1:], np.inf))
    known = ~np.isnan(values)
    return Intervals(starts[known], ends[known], values[known])


def _usual(times: Floats) -> float:
    return float(np.quantile(np.diff(times), 0.5, method="lower"))


def _reach(times: Floats, held: bool) -> Floats:
    """Where each interval ends: at the next one, unless rows are missing. The step may change along the file."""
    apart, usual = np.diff(times), _usual(times)
    alike = abs(np.diff(apart)) <= 0.1 * apart[1:]
    steady = np.zeros(len(apart), bool)
    if len(apart) > 3:
        runs = np.flatnonzero(alike[:-2] & alike[1:-1] & alike[2:])
        steady[np.concatenate([runs + n for n in range(4)])] = True
    latest = np.maximum.accumulate(np.where(steady, np.arange(len(apart)), np.argmax(steady)))
    step = apart[latest] if steady.any() else np.full_like(apart, usual)
    if steady.mean() > 0.5 or np.mean(abs(apart - usual) <= 0.1 * usual) > 0.6:
        longest = np.maximum(1.5 * step, HICCUP_SECONDS if held else 0)
    else:
        step, longest = (
            np.full_like(apart, usual),
            np.full_like(apart, max(3 * usual, UNCHANGED_SECONDS if held else 0)),
        )
    return np.append(np.where(apart > longest, times[:-1] + step, times[1:]), times[-1] + step[-1])


def _side(series: RawSeries, points: SortedSeries, context: ParseContext) -> str:
    side = series.side if series.column is None else context.options.stamps or series.side
    if side is None and series.name.lower() == "watts":  # wattherd's own format
        side = "start"
    side = side or _likeliest_side(points, context)
    context.note(f"stamped at the {side}")
    return side


def _likeliest_side(points: SortedSeries, context: ParseContext) -> Side:
    """An export covers whole days: from midnight if it stamps starts, and up to midnight if it stamps ends."""
    times = points.times
    first_step, last_step = _usual(times[:10]), _usual(times[-10:])
    if first_step >= DAY - 3600:
        return "start"
    edges = times[[0, -1]]
    walls = [edges + points.offsets[[0, -1]]]
    if context.zone:
        walls.append(edges + np.array([timestamps.offset_at(time, context.zone) for time in edges]))
    for_start = max(int(first % DAY == 0) + int((last + last_step) % DAY == 0) for first, last in walls)
    for_end = max(int((first - first_step) % DAY == 0) + int(last % DAY == 0) for first, last in walls)
    if for_end > for_start:
        context.warn("Each time was read as the end of its interval, as the days suggest; if not, give --stamps start.")
        return "end"
    if for_start < 2 and first_step >= HICCUP_SECONDS:
        context.warn("Each time was read as the start of its interval; if it is the end, give --stamps end.")
    return "start"
