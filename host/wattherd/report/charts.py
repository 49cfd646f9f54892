"""Where a chart's marks go: the scales, ticks and paths that every chart uses, and the report's own charts.

Templates draw them as SVG, with no script and no inline style.
"""

import datetime
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from wattherd.common.formatting import power
from wattherd.loads import Recording
from wattherd.series.localtime import DAY, Series

WIDTH, LEFT, RIGHT, TOP = 960, 74, 944, 12
MAX_STEPS = 700
LABEL_WIDTH, LABEL_HEIGHT = 70, 22
TICK_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 240, 360, 720, *(1440 * days for days in (1, 2, 7, 14, 28, 91, 364)))


class Tick(NamedTuple):
    at: float
    label: str


class Scale(NamedTuple):
    """Maps values to positions."""

    low: float
    high: float
    first: float
    last: float

    def __call__(self, value: float) -> float:
        return round(self.first + (value - self.low) / (self.high - self.low) * (self.last - self.first), 2)


class Axes(NamedTuple):
    bottom: float
    across: list[Tick]
    up: list[Tick]
    width: float = WIDTH
    left: float = LEFT
    right: float = RIGHT


class PowerChart(NamedTuple):
    """The report's chart of power, in which each mark is an SVG path."""

    frame: Axes
    office: str
    cluster: str
    uncontrolled: str
    limit: str


class LoadChart(NamedTuple):
    """The small chart of what an export holds."""

    frame: Axes
    area: str


class Dot(NamedTuple):
    x: float
    y: float
    label: str
    """It is empty where there is no room for one."""
    marked: bool


class TradeChart(NamedTuple):
    frame: Axes
    title: str
    dots: list[Dot]


class Curves(NamedTuple):
    """Window means, in watts. `limit` is NaN where there is none."""

    starts: Series
    ends: Series
    office: Series
    building: Series
    uncontrolled: Series
    limit: Series


def round_levels(low: float, high: float, steps: int, from_zero: bool = True) -> list[float]:
    """Return round values, about so many steps apart, that span the range and, unless told otherwise, zero."""
    if from_zero:
        low, high = min(0.0, low), max(0.0, high)
    rough = max(high - low, 0.002 * abs(high)) / steps or 1.0
    size = 10.0 ** math.floor(math.log10(rough))
    step = next(size * factor for factor in (1, 2, 2.5, 5, 10) if size * factor >= rough * 0.999)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def round_times(start: float, end: float, timezone: datetime.tzinfo, most: int) -> list[datetime.datetime]:
    """Return up to about so many round times on the wall clock within a span."""
    minutes = next((each for each in TICK_MINUTES if (end - start) / 60 <= most * each), TICK_MINUTES[-1])
    wall = datetime.datetime.fromtimestamp(start, timezone).replace(hour=0, minute=0, second=0, microsecond=0)
    if minutes >= 7 * 1440:
        wall -= datetime.timedelta(days=wall.weekday())
    times = []
    while wall.timestamp() <= end:
        # An hour that a clock change skips has no place on the axis.
        if wall.timestamp() >= start and datetime.datetime.fromtimestamp(wall.timestamp(), timezone).hour == wall.hour:
            times.append(wall)
        wall += datetime.timedelta(minutes=minutes)
    return times


def line_path(stretches: Iterable[Sequence[str]]) -> str:
    """Return the SVG path of a line with gaps, from the points of each stretch."""
    return "".join(f"M{' '.join(points)}" for points in stretches)


def area_path(lower: Iterable[Sequence[str]], upper: Iterable[Sequence[str]]) -> str:
    """Return the SVG path of the area between two such lines."""
    return "".join(f"M{' '.join([*above, *reversed(below)])}Z" for below, above in zip(lower, upper, strict=True))


def _axis(
    values: Sequence[float],
    first: float,
    last: float,
    label: Callable[[float], str],
    steps: int = 5,
    from_zero: bool = True,
) -> tuple[Scale, list[Tick]]:
    levels = round_levels(min(values), max(values), steps, from_zero)
    scale = Scale(levels[0], levels[-1], first, last)
    return scale, [Tick(scale(level), label(level)) for level in levels]


def power_chart(curves: Curves, timezone: datetime.tzinfo) -> PowerChart:
    """Chart the office and the cluster, stacked, with the limit and the draw without control."""
    curves, bottom = _thinned(curves), 200
    x = Scale(float(curves.starts[0]), float(curves.ends[-1]), LEFT, RIGHT)
    heights = np.concatenate(curves[2:])
    y, up = _axis((float(np.nanmin(heights)), float(np.nanmax(heights))), bottom, TOP, power)

    def stretches(watts: Series) -> list[list[str]]:
        return _stretches(curves.starts, curves.ends, watts, x, y)

    zero, office, building = map(stretches, (0 * curves.office, curves.office, curves.building))
    lines = (line_path(stretches(watts)) for watts in (curves.uncontrolled, curves.limit))
    return PowerChart(
        Axes(bottom, _time_ticks(x, timezone), up), area_path(zero, office), area_path(office, building), *lines
    )


def load_chart(recording: Recording) -> LoadChart:
    """Chart an export as it was read, with its gaps blank. Each step reaches its highest and its lowest interval."""
    starts, watts, bottom = np.asarray(recording.times), np.asarray(recording.watts), 78
    ends = np.append(starts[1:], recording.end)
    gap_starts = np.array([start for start, _ in recording.gaps])
    ends[np.searchsorted(starts, gap_starts) - 1] = gap_starts
    x = Scale(float(starts[0]), recording.end, LEFT, RIGHT)
    y, up = _axis((float(watts.min()), float(watts.max())), bottom, TOP, power, steps=2)
    steps = ((starts - x.low) / (x.high - x.low) * MAX_STEPS).astype(int)
    firsts = np.flatnonzero(np.diff(steps, prepend=-1))
    edges = starts[firsts], np.maximum.reduceat(ends, firsts)
    lower, upper = np.minimum.reduceat(watts, firsts).clip(max=0), np.maximum.reduceat(watts, firsts).clip(min=0)
    area = area_path(_stretches(*edges, lower, x, y), _stretches(*edges, upper, x, y))
    return LoadChart(Axes(bottom, _time_ticks(x, recording.zone), up), area)


def _stretches(starts: Series, ends: Series, watts: Series, x: Scale, y: Scale) -> list[list[str]]:
    """Return the points of a stepped line, in one list for each stretch between its gaps."""
    found: list[list[str]] = []
    reached = -math.inf
    for start, end, value in zip(starts.tolist(), ends.tolist(), watts.tolist(), strict=True):
        if not math.isnan(value):
            if abs(start - reached) >= 1e-3:
                found.append([])
            found[-1] += [f"{x(start):g} {y(value):g}", f"{x(end):g} {y(value):g}"]
            reached = end
    return found


def trade_chart(
    points: Sequence[Dot], title: str, across: Callable[[float], str], up: Callable[[float], str]
) -> TradeChart:
    """Chart points on two axes that span only their range. The marked one keeps its label, and others where it fits."""
    width, left, right, top, bottom = 440, 62, 410, 30, 220
    x, x_ticks = _axis([point.x for point in points], left, right, across, steps=4, from_zero=False)
    y, y_ticks = _axis([point.y for point in points], bottom, top, up, from_zero=False)
    dots = [point._replace(x=x(point.x), y=y(point.y)) for point in points]
    named = [dot for dot in dots if dot.marked]
    for dot in (*dots[:1], *dots[::-1]):
        if all(abs(dot.x - other.x) > LABEL_WIDTH or abs(dot.y - other.y) > LABEL_HEIGHT for other in named):
            named.append(dot)
    dots = [dot if dot in named else dot._replace(label="") for dot in dots]
    return TradeChart(Axes(bottom, x_ticks, y_ticks, width, left, right), title, dots)


def _thinned(curves: Curves) -> Curves:
    """Return fewer steps, each with its highest means, so that no peak is averaged away."""
    size = math.ceil(len(curves.starts) / MAX_STEPS)
    firsts = np.arange(0, len(curves.starts), size)
    return Curves(curves.starts[firsts], *(np.fmax.reduceat(series, firsts) for series in curves[1:]))


def _time_ticks(x: Scale, timezone: datetime.tzinfo) -> list[Tick]:
    ticks = []
    for wall in round_times(x.low, x.high, timezone, 9):
        day = f"{wall:%b %Y}" if x.high - x.low > 9 * 28 * DAY else f"{wall:%a} {wall.day} {wall:%b}"
        if (at := x(wall.timestamp())) < RIGHT - 25:
            ticks.append(Tick(at, f"{wall:%H:%M}" if wall.hour or wall.minute else day))
    return ticks
