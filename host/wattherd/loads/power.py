"""Converting one series to watts, after deciding its unit and whether it is a running counter."""

import re
from typing import NamedTuple

import numpy as np

from wattherd.common.formatting import duration
from wattherd.loads import vocabulary
from wattherd.loads.columns import Bools, Floats
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.series import Intervals, RawSeries, SortedSeries, sort_series, to_intervals
from wattherd.loads.totals import without_period_totals
from wattherd.loads.vocabulary import UNITS

MAX_WATTS = 1e10
# A counter that falls and is back within so many rows had a glitch, and did not restart.
GLITCH_ROWS = 12


class PowerSeries(NamedTuple):
    series: RawSeries
    watts: Intervals
    unit: str
    counter: bool
    offset: float
    """The file's own offset from UTC at its start, in seconds."""
    context: ParseContext
    """The notes and warnings about this series, which are shown only if it is used."""

    @property
    def kwh(self) -> float:
        return float(np.dot(self.watts.values, self.watts.ends - self.watts.starts)) / 3.6e6


def to_power(series: RawSeries, shared: ParseContext, sibling: PowerSeries | None = None) -> PowerSeries:
    """Convert a series to watts. A `sibling` from the same file settles what this one leaves open, such as its unit."""
    context = shared.child()
    context.warnings += series.warnings
    context.understood += series.notes
    points = _without_markers(sort_series(without_period_totals(series, context), context), context)
    unit = context.options.unit or series.unit or (sibling.unit if sibling and not sibling.series.unit else None)
    counter = _is_counter(series, points, unit, sibling, context)
    if counter and unit and not UNITS[unit].is_energy and not (context.options.unit or series.unit):
        unit = None
    unit = unit or _likeliest_unit(series, points, counter, context)
    factor, energy = UNITS[unit]
    if counter and not energy:
        raise context.error(
            f"a running counter cannot be in {unit};"
            f" give {context.option('unit', unit + 'h')}, or {context.option('values', 'interval')}"
        )
    found = (
        _counter_intervals(series, points, context)
        if counter
        else to_intervals(series, points, context, is_level=not energy)
    )
    watts = found.values * factor * (context.options.scale or 1)
    if energy:
        watts *= 3600 / (found.ends - found.starts)
    if not len(watts):
        raise context.error(f"{quoted(series.name)} needs two readings to give a load; export a longer period")
    if (absurd := abs(watts) > MAX_WATTS).any():
        when = context.format_time(found.starts[absurd][0])
        raise context.error(
            f"{quoted(series.name)} comes to over 10 GW at {when}; check that row, or give {context.option('unit')}"
        )
    if energy and not counter:
        _check_steps(found, watts, context)
    return PowerSeries(series, found._replace(values=watts), unit, counter, float(points.offsets[0]), context)


def _check_steps(found: Intervals, watts: Floats, context: ParseContext) -> None:
    """Warn where the peak is an energy over an interval that is far shorter than those around it."""
    lengths, peak = found.ends - found.starts, int(np.argmax(watts))
    usual = float(np.median(lengths[max(0, peak - 5) : peak + 6]))
    if lengths[peak] < 0.6 * usual:
        context.warn(
            f"The peak at {context.format_time(found.starts[peak])} is over {duration(lengths[peak])}, where the steps"
            f" are {duration(usual)}, and so may be too high; check that row's time and the next."
        )


def _without_markers(points: SortedSeries, context: ParseContext) -> SortedSeries:
    """Blank out a value such as -9999, which loggers write for no reading, if it is the only negative value."""
    below = points.values < 0
    marks = set(points.values[below][:10000].tolist())
    if len(marks) != 1 or below.mean() > 0.5 or not re.fullmatch(r"-999+(\.9*0?)", str(mark := marks.pop())):
        return points
    context.warn(f"The value {mark:g} was read as a missing reading.")
    return points._replace(values=np.where(points.values == mark, np.nan, points.values))


def _is_counter(
    series: RawSeries, points: SortedSeries, unit: str | None, sibling: PowerSeries | None, context: ParseContext
) -> bool:
    if context.options.values:
        return context.options.values == "counter"
    if series.counter is not None or (unit and not UNITS[unit].is_energy):
        return bool(series.counter)
    values = points.values[~np.isnan(points.values)]
    steps = np.diff(values)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    named = vocabulary.COUNTER(series.name)
    if not rises + falls:
        return named or bool(sibling and sibling.counter)
    typical = float(np.median(steps[steps > 0])) if rises else np.inf
    towering = np.median(values) > 100 * typical
    collapses = np.count_nonzero(values[1:] < 0.5 * values[:-1])
    if falls > 0.15 * rises and not ((named or towering) and rises > falls == collapses):
        return False
    if not (named or towering or (sibling and sibling.counter) or (rises > 48 and not falls)):
        name = quoted(series.name)
        if rises < 6:
            context.warn(
                f"{name} rises, but was not read as a counter; if it is, give {context.option('values', 'counter')}."
            )
            return False
        context.warn(
            f"{name} was read as a running counter; if it is not, give {context.option('values', 'interval')}."
        )
    return True


def _likeliest_unit(series: RawSeries, points: SortedSeries, counter: bool, context: ParseContext) -> str:
    known = ~np.isnan(points.values)
    values, times = points.values[known], points.times[known]
    whole = bool((values == np.round(values)).all())
    if counter:
        hourly = np.maximum(np.diff(values), 0).sum() * 3600 / max(times[-1] - times[0], 1)
        unit = "Wh" if hourly > (100 if whole else 1000) else "kWh"
    else:
        step = float(np.median(np.diff(times))) if len(times) > 1 else 0
        size = np.mean(abs(values))
        summed = vocabulary.ENERGY(series.name) or step >= 80000 or (size < 100 and not whole and step >= 300)
        energy = summed and not vocabulary.POWER(series.name)
        if energy:
            kilo = size * 3600 / max(step, 1) < (40 if whole else 200)
        else:
            kilo = size < (200 if step >= 900 else 100) and not whole
        unit = ("k" if kilo else "") + ("Wh" if energy else "W")
    others = [other for other in ("W", "kW", "Wh", "kWh") if other != unit and (UNITS[other].is_energy or not counter)]
    flags = " or ".join(context.option("unit", other) for other in others)
    context.warn(f"The file names no unit, so it was read as {unit}; if that is wrong, give {flags}.")
    return unit


def _counter_intervals(series: RawSeries, points: SortedSeries, context: ParseContext) -> Intervals:
    """Return the energy between each two readings of a running counter."""
    known = ~np.isnan(points.values)
    read_at = points.times if points.ends is None else np.fmax(points.ends, points.times)
    times, totals = read_at[known], points.values[known]
    sound = _without_glitches(totals) & np.append(True, np.diff(times) > 0)
    if glitches := np.count_nonzero(~sound):
        first = context.format_time(times[~sound][0])
        context.warn(f"Readings out of line with {quoted(series.name)} were left out: {glitches:,}, the first {first}.")
    times, totals = times[sound], totals[sound]
    rises = np.diff(totals)
    if (fell := rises < 0).any():
        first = context.format_time(times[1:][fell][0])
        context.warn(
            f"The counter restarted {np.count_nonzero(fell):,}×, first by {first}; what it lost then is a gap."
        )
        since = totals[1:]
        rises = np.where(fell, np.where((since > 0) & (since <= 1.001 * rises.max()), since, np.nan), rises)
    known = ~np.isnan(rises)
    return Intervals(times[:-1][known], times[1:][known], rises[known])


def _without_glitches(totals: Floats) -> Bools:
    sound = np.ones(len(totals), bool)
    steps = np.diff(totals)
    typical = np.quantile(steps[steps > 0], 0.9, method="lower") if (steps > 0).any() else 0
    for row in np.flatnonzero(steps < 0):
        before, after = totals[row], totals[row + 1 : row + 1 + GLITCH_ROWS]
        if row and 0 < totals[row - 1] <= after[0] and sound[row - 1] and before - after[0] > 10 * typical:
            sound[row] = False
        elif sound[row] and (after >= before).any():
            back = int(np.argmax(after >= before))
            dip = before - after[0]
            if dip <= typical or after[back] - after[back - 1] > dip / 2:
                sound[row + 1 : row + 1 + back] = False
    if len(totals) > 2 and totals[0] == 0 and typical and steps[0] > 1000 * typical:
        sound[0] = False
    return sound
