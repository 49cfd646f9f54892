"""The geometry of the power chart: office and cluster stacked under the limit. Positions are in percent."""

import datetime
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from wattherd.common.formatting import power
from wattherd.report.charts import Scale, area_path, line_path, round_levels, round_times
from wattherd.store.records import Point
from wattherd.web.layout import format_time, local_time

BAR_SHARE = 0.68
LABEL_ROOM = 9
"""The height that a layer needs to carry its name."""


class ChartStep(NamedTuple):
    start: float
    end: float
    title: str
    means: Point
    peak: float | None = None
    """The highest window within a bar."""


class Mark(NamedTuple):
    x: float
    y: float
    text: str = ""


class Chart(NamedTuple):
    office: str
    cluster: str
    office_edge: str
    cluster_edge: str
    limit: str
    """These five are SVG paths."""
    peaks: list[Mark]
    names: list[Mark]
    limit_name: Mark | None
    """The latest limit, at the end of its line."""
    across: list[Mark]
    up: list[Mark]
    readout: list[tuple[float, float, str]]
    """Each has a left edge, a right edge, and the figures to show for a pointer between them."""
    summary: str


def _steps(points: Sequence[Point], end: float, title: Callable[[float], str]) -> list[ChartStep]:
    """Turn points into steps. Each reaches to the next, unless there is a gap in the readings between them."""
    usual = min((b.time - a.time for a, b in itertools.pairwise(points[1:])), default=0)
    found = []
    for point, following in zip(points, [*(point.time for point in points[1:]), end], strict=False):
        whole = following - point.time <= 1.5 * max(usual, point.seconds)
        found.append(
            ChartStep(point.time, following if whole else point.time + point.seconds, title(point.time), point)
        )
    return found


def _clock_ticks(start: float, end: float) -> dict[float, str]:
    """Return up to six round times of day or, over a longer span, each day's name at its noon."""
    if end - start > 36 * 3600:
        first = local_time(start).replace(hour=12, minute=0, second=0, microsecond=0)
        noons = (first + datetime.timedelta(days=n) for n in range(math.ceil((end - start) / 86400) + 1))
        return {noon.timestamp(): f"{noon:%a}" for noon in noons}
    times = round_times(start, end, local_time(start).tzinfo or datetime.UTC, 6)
    return {time.timestamp(): f"{time:%H:%M}" for time in times}


def _runs(shown: Sequence[ChartStep], bars: bool) -> Iterator[list[ChartStep]]:
    run: list[ChartStep] = []
    for step in shown:
        if run and (bars or step.start > run[-1].end):
            yield run
            run = []
        run.append(step)
    if run:
        yield run


class _Frame(NamedTuple):
    """Places a chart's layers, limit and labels."""

    x: Scale
    y: Scale
    bars: bool

    def edge(self, run: Sequence[ChartStep], watts: Callable[[Point], float]) -> list[str]:
        inset = (run[0].end - run[0].start) * (1 - BAR_SHARE) / 2 if self.bars else 0
        middles = [((step.start + step.end) / 2, step) for step in run]
        places = [(run[0].start + inset, run[0]), *middles, (run[-1].end - inset, run[-1])]
        return [f"{self.x(time):g},{self.y(watts(step.means)):g}" for time, step in places]

    def limit(self, shown: Sequence[ChartStep]) -> str:
        path, reached = "", None
        for step in shown:
            if (watts := step.means.limit_watts) is not None:
                path += f"V{self.y(watts):g}" if reached == step.start else f"M{self.x(step.start):g},{self.y(watts):g}"
                path, reached = f"{path}H{self.x(step.end):g}", step.end
        return path

    def name(self, shown: Sequence[ChartStep], text: str, *edges: Callable[[Point], float]) -> list[Mark]:
        """Return a layer's label, placed where the layer has the most room."""
        reach, best = max(1, len(shown) // 14), (0.0, 0.0, 0.0)
        lower, upper = ([edge(step.means) for step in shown] for edge in edges)
        for middle in range(reach, len(shown) - reach, 1 + reach // 6):
            near = slice(middle - reach, middle + reach + 1)
            bottom, top = self.y(max(lower[near])), self.y(min(upper[near]))
            if 10 < self.x(shown[middle].start) < 90:
                best = max(best, (bottom - top, self.x(shown[middle].start), (bottom + top) / 2))
        return [Mark(best[1], round(best[2], 2), text)] if best[0] >= LABEL_ROOM and not self.bars else []


def _figures(step: ChartStep) -> str:
    means = step.means
    rows = {"Office": means.office, "Cluster": means.cluster, "Together": means.office + means.cluster}
    optional = {"Highest window": step.peak, "Limit": means.limit_watts}
    return "\n".join([step.title, *(f"{k}: {power(v)}" for k, v in (rows | optional).items() if v is not None)])


def _draw(shown: Sequence[ChartStep], start: float, end: float, ticks: Mapping[float, str], bars: bool) -> Chart | None:
    """Return the chart, if there is anything to show. An office that exports lies below zero, under the cluster."""
    if not shown:
        return None
    layers: list[Callable[[Point], float]] = [lambda _: 0.0, lambda p: p.office, lambda p: p.office + p.cluster]
    zero, office, building = layers
    highest = max(shown, key=lambda step: building(step.means))
    top = max(max(building(step.means), step.peak or 0, step.means.limit_watts or 0) for step in shown)
    levels = round_levels(min(step.means.office for step in shown), max(10.0, 1.08 * top), 7)
    frame = _Frame(Scale(start, end, 0, 100), Scale(levels[0], levels[-1], 100, 0), bars)
    base, middle, upper = ([frame.edge(run, layer) for run in _runs(shown, bars)] for layer in layers)
    limits = [(step.end, watts) for step in shown if (watts := step.means.limit_watts) is not None]
    return Chart(
        office=area_path(([edge[0], edge[-1]] for edge in base), middle),
        cluster=area_path(middle, upper),
        office_edge=line_path(middle),
        cluster_edge=line_path(upper),
        limit=frame.limit(shown),
        peaks=[Mark(frame.x((s.start + s.end) / 2), frame.y(s.peak)) for s in shown if s.peak is not None],
        names=frame.name(shown, "Office", zero, office) + frame.name(shown, "Cluster", office, building),
        limit_name=next((Mark(frame.x(time), frame.y(w), f"Limit {power(w)}") for time, w in limits[-1:]), None),
        across=[Mark(frame.x(time), 100, text) for time, text in ticks.items() if 0 <= frame.x(time) <= 97],
        up=[Mark(0, frame.y(level), power(level) if level else "0") for level in levels],
        readout=[(frame.x(step.start), frame.x(step.end), _figures(step)) for step in shown],
        summary=f"Office and cluster, stacked. Together they were highest at {highest.title}, "
        f"with a mean of {power(building(highest.means))}.",
    )


def areas(points: Sequence[Point], start: float, end: float) -> Chart | None:
    steps = _steps(points, end, lambda time: format_time(time, seconds=end - start <= 3600))
    return _draw(steps, start, end, _clock_ticks(start, end), bars=False)


def columns(steps: Sequence[ChartStep], start: float, end: float, ticks: Mapping[float, str]) -> Chart | None:
    return _draw(steps, start, end, ticks, bars=True)
