"""Where a chart's marks go. The template draws them as SVG, with no script and no inline style."""

import datetime
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from wattherd.common.formatting import power
from wattherd.series.localtime import Series

WIDTH, LEFT, RIGHT, TOP = 960, 74, 944, 12
MOST_STEPS = 700
TICK_MINUTES = (1, 5, 15, 60, 180, 360, 720, 1440, 2 * 1440, 7 * 1440, 14 * 1440, 28 * 1440, 91 * 1440, 364 * 1440)


class Tick(NamedTuple):
    at: float
    label: str


class Scale(NamedTuple):
    """From values to pixels."""

    low: float
    high: float
    first: float
    last: float

    def __call__(self, value: float) -> float:
        return round(self.first + (value - self.low) / (self.high - self.low) * (self.last - self.first), 1)


class Frame(NamedTuple):
    bottom: float
    across: list[Tick]
    up: list[Tick]
    width: float = WIDTH
    left: float = LEFT
    right: float = RIGHT


class PowerChart(NamedTuple):
    """Each mark is an SVG path."""

    frame: Frame
    office: str
    cluster: str
    uncontrolled: str
    limit: str


class Dot(NamedTuple):
    x: float
    y: float
    label: str


class TradeChart(NamedTuple):
    frame: Frame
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


def axis(values: Iterable[float], first: float, last: float, label: Callable[[float], str]) -> tuple[Scale, list[Tick]]:
    """A scale that holds zero and the values, and ends on round numbers."""
    values = [0.0, *values]
    low, high = min(values), max(values)
    rough = (high - low) / 5 or 1.0
    size = 10.0 ** math.floor(math.log10(rough))
    step = next(size * factor for factor in (1, 2, 5, 10) if size * factor >= rough * 0.999)
    marks = range(math.floor(low / step), max(math.ceil(high / step), math.floor(low / step) + 1) + 1)
    scale = Scale(marks[0] * step, marks[-1] * step, first, last)
    return scale, [Tick(scale(n * step), label(n * step)) for n in marks]


def power_chart(
    curves: Curves,
    zone: datetime.tzinfo,
) -> PowerChart:
    curves, bottom = _thinned(curves), 220
    x = Scale(float(curves.starts[0]), float(curves.ends[-1]), LEFT, RIGHT)
    heights = np.concatenate(curves[2:])
    y, up = axis((float(np.nanmin(heights)), float(np.nanmax(heights))), bottom, TOP, power)

    def stretches(watts: Series) -> list[list[str]]:
        found: list[list[str]] = []
        reached = math.nan
        for start, end, value in zip(curves.starts.tolist(), curves.ends.tolist(), watts.tolist(), strict=True):
            if not math.isnan(value):
                found += [] if abs(start - reached) < 1e-3 else [[]]
                found[-1] += [f"{x(start):g} {y(value):g}", f"{x(end):g} {y(value):g}"]
                reached = end
        return found

    def line(watts: Series) -> str:
        return "".join(f"M{' '.join(points)}" for points in stretches(watts))

    def area(lower: Series, upper: Series) -> str:
        pairs = zip(stretches(lower), stretches(upper), strict=True)
        return "".join(f"M{' '.join([*above, *reversed(below)])}Z" for below, above in pairs)

    return PowerChart(
        Frame(bottom, _time_ticks(x, zone), up),
        area(0 * curves.office, curves.office),
        area(curves.office, curves.building),
        line(curves.uncontrolled),
        line(curves.limit),
    )


def trade_chart(
    points: Sequence[tuple[float, float, str]], title: str, across: Callable[[float], str], up: Callable[[float], str]
) -> TradeChart:
    width, left, right, top, bottom = 440, 52, 416, 26, 220
    x, x_ticks = axis((point[0] for point in points), left, right, across)
    y, y_ticks = axis((point[1] for point in points), bottom, top, up)
    dots = [Dot(x(first), y(second), label) for first, second, label in points]
    return TradeChart(Frame(bottom, x_ticks, y_ticks, width, left, right), title, dots)


def _thinned(curves: Curves) -> Curves:
    """Each step of a long chart shows its highest means, so that no peak is averaged away."""
    size = math.ceil(len(curves.starts) / MOST_STEPS)
    firsts = np.arange(0, len(curves.starts), size)
    return Curves(curves.starts[firsts], *(np.fmax.reduceat(series, firsts) for series in curves[1:]))


def _time_ticks(x: Scale, zone: datetime.tzinfo) -> list[Tick]:
    minutes = next((m for m in TICK_MINUTES if (x.high - x.low) / 60 / m <= 9), TICK_MINUTES[-1])
    wall = datetime.datetime.fromtimestamp(x.low, zone).replace(hour=0, minute=0, second=0, microsecond=0)
    wall -= datetime.timedelta(days=wall.weekday() if minutes >= 7 * 1440 else 0)
    ticks = []
    while (time := wall.timestamp()) <= x.high:
        day = f"{wall:%b %Y}" if minutes > 28 * 1440 else f"{wall:%a} {wall.day} {wall:%b}"
        if time >= x.low and x(time) < RIGHT - 25:
            ticks.append(Tick(x(time), f"{wall:%H:%M}" if wall.hour or wall.minute else day))
        wall += datetime.timedelta(minutes=minutes)
    return ticks
