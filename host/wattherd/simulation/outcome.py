"""What a simulation did, and what that is worth."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wattherd.control.calendar import Timetable, window_around
from wattherd.control.power_limits import node_curve
from wattherd.series.localtime import Series
from wattherd.site import Site
from wattherd.site.limits import Limit
from wattherd.site.nodes import NodeGroup

TOLERANCE = 0.001
"""A window counts as over when it is above the limit by more than this share, which a billing meter can resolve."""


class Outcome(NamedTuple):
    """A simulated or recorded run, in which each series has one value for each sample."""

    site: Site
    start: float
    sample_seconds: float
    office: Series
    cluster: Series
    work_rate: Series
    running: Series
    starts: int
    free_peak: Series | None = None
    """The window mean that was on the bill already, which a limit with `follow_bill` rises to."""

    @property
    def seconds(self) -> float:
        return len(self.office) * self.sample_seconds


class Windows(NamedTuple):
    """The windows in which a limit applies, as sample numbers."""

    first: NDArray[np.int64]
    after: NDArray[np.int64]

    def means(self, series: Series) -> Series:
        sums = np.append(0.0, np.cumsum(series))
        means: Series = (sums[self.after] - sums[self.first]) / (self.after - self.first)
        return means


class WorkCurve(NamedTuple):
    """The corners of the most work a second against the watts above standby, with the nodes that are on at each."""

    watts: Series
    rates: Series
    nodes: Series


class LimitScore(NamedTuple):
    name: str
    watts: float
    peak_watts: float
    uncontrolled_peak_watts: float
    """The peak with every node on at full duty."""
    office_peak_watts: float
    windows: int
    windows_over: int
    """The windows that the nodes put over the limit. What the office exceeds by itself is not counted."""
    office_windows_over: int
    worst_excess_pct: float
    all_windows_over: int = 0
    """The windows that were over the limit for any cause."""


class Summary(NamedTuple):
    """A run in figures. The peaks are on the windows of `Site.main_limit`, or of single samples without one."""

    days: float
    peak_watts: float
    uncontrolled_peak_watts: float
    office_peak_watts: float
    work: float
    """The work done, in hours of a node of speed 1."""
    work_pct: float
    """The work's share of a bound that knows the future and boots in no time. Energy over a limit earns nothing."""
    always_on_work_pct: float
    """The work's share of what every node at full duty would do."""
    cluster_kwh: float
    starts_per_node_day: float
    limits: tuple[LimitScore, ...]


def windows_of(limit: Limit, outcome: Outcome, rolling: bool = True) -> Windows:
    """Return a limit's windows. Where `rolling` is false, a rolling limit gives only those that lie end to end."""
    sample, samples, zone = outcome.sample_seconds, len(outcome.office), outcome.site.settings.zone
    span = limit.window_minutes * 60
    if span <= sample or limit.rolling:
        length = min(samples, max(1, round(span / sample)))
        first = np.arange(0, samples - length + 1, 1 if rolling else length)
        after = first + length
    else:
        edges = [outcome.start]
        while (edge := window_around(edges[-1], span, zone)[1]) <= outcome.start + outcome.seconds + 1e-6:
            edges.append(edge)
        marks = np.unique(np.round((np.array(edges) - outcome.start) / sample).astype(np.int64))
        first, after = (marks[:-1], marks[1:]) if len(marks) > 1 else (np.array([0]), np.array([samples]))
    if not limit.always:
        timetable, times = Timetable(limit, zone), outcome.start + sample * np.stack([first, after], axis=1)
        if limit.rolling:
            applies = [timetable.touches(a, a) and timetable.touches(b - sample, b) for a, b in times.tolist()]
        else:
            applies = [timetable.touches(a, b) for a, b in times.tolist()]
        first, after = first[applies], after[applies]
    return Windows(first, after)


def summarise(outcome: Outcome) -> Summary:
    site = outcome.site
    limits = site.building_limits
    scores = tuple(score_limit(limit, outcome) for limit in limits)
    main_one = site.main_limit
    main = scores[limits.index(main_one)] if main_one else score_limit(Limit(watts=0), outcome)
    work = float(outcome.work_rate.sum()) * outcome.sample_seconds
    always_on = sum(node.group.speed for node in site.nodes.values()) * outcome.seconds
    bounds = [_bound(limit, outcome, always_on) for limit in limits]
    bound = min((most for most, _ in bounds), default=always_on)
    unearned = max((stolen for _, stolen in bounds), default=0.0)
    days = outcome.seconds / 86400
    return Summary(
        days=round(days, 2),
        peak_watts=main.peak_watts,
        uncontrolled_peak_watts=main.uncontrolled_peak_watts,
        office_peak_watts=main.office_peak_watts,
        work=round(work / 3600, 2),
        work_pct=round(100 * max(0.0, work - unearned) / bound, 2) if bound > 1e-6 * always_on else 0.0,
        always_on_work_pct=round(100 * work / always_on, 2),
        cluster_kwh=round(float(outcome.cluster.sum()) * outcome.sample_seconds / 3.6e6, 2),
        starts_per_node_day=round(outcome.starts / len(site.nodes) / days, 2),
        limits=scores,
    )


def _allowed(limit: Limit, outcome: Outcome, windows: Windows) -> Series:
    if limit.follow_bill and outcome.free_peak is not None:
        return np.maximum(limit.watts, outcome.free_peak[windows.after - 1])
    return np.full(len(windows.first), limit.watts)


def _excess(limit: Limit, outcome: Outcome, windows: Windows) -> Series:
    unavoidable = windows.means(outcome.office) + outcome.site.standby_watts
    excess: Series = np.maximum(
        0.0,
        windows.means(outcome.office + outcome.cluster) - np.maximum(_allowed(limit, outcome, windows), unavoidable),
    )
    return excess


def score_limit(limit: Limit, outcome: Outcome) -> LimitScore:
    """Say how one limit held."""
    windows = windows_of(limit, outcome)
    office, total = windows.means(outcome.office), windows.means(outcome.office + outcome.cluster)
    excess, size = _excess(limit, outcome, windows), limit.watts or outcome.site.full_watts
    office_peak = float(office.max()) if len(office) else 0.0
    by_nodes = excess > TOLERANCE * size
    by_office = office + outcome.site.standby_watts > _allowed(limit, outcome, windows)
    return LimitScore(
        name=limit.title,
        watts=limit.watts,
        peak_watts=round(float(total.max()), 1) if len(total) else 0.0,
        uncontrolled_peak_watts=round(office_peak + outcome.site.full_watts, 1) if len(office) else 0.0,
        office_peak_watts=round(office_peak, 1),
        windows=len(office),
        windows_over=int(by_nodes.sum()),
        office_windows_over=int(by_office.sum()),
        worst_excess_pct=round(100 * float(excess.max(initial=0.0)) / size, 2),
        all_windows_over=int((by_nodes | by_office).sum()),
    )


def thriftiest_first(site: Site) -> list[NodeGroup]:
    """Return the groups of nodes, beginning with the one that does most work for a watt."""
    return sorted(site.groups, key=lambda group: (group.full_watts - group.off_watts) / group.speed)


def work_curve(site: Site) -> WorkCurve:
    """Return the most work that the nodes can do on any watts, with their power limits set as well as they can be."""
    steps = sorted((step for group in site.groups for step in _steps(group)), key=lambda step: step[0] / step[1])
    watts, rates, nodes = np.cumsum([(0.0, 0.0, 0.0), *steps], axis=0).T
    return WorkCurve(watts, rates, nodes)


def _steps(group: NodeGroup) -> list[tuple[float, float, float]]:
    """Return the watts, work and nodes of switching a group on at its best limit, and of each rise of that limit."""
    above_idle_w, speeds = node_curve(group)
    watts, count = group.idle_watts - group.off_watts + above_idle_w, len(group.names)
    best = int(np.argmax(speeds / watts))
    rises_w, gains = np.diff(watts[best:], prepend=0.0), np.diff(speeds[best:], prepend=0.0)
    steps = zip((count * rises_w).tolist(), (count * group.speed * gains).tolist(), strict=True)
    return [(rise_w, gain, 0 if n else count) for n, (rise_w, gain) in enumerate(steps) if gain > 0]


def _bound(limit: Limit, outcome: Outcome, always_on: float) -> tuple[float, float]:
    """Return the most work that the limit allows, and the most that the energy used over it could have done."""
    watts, rates, _ = work_curve(outcome.site)
    windows = windows_of(limit, outcome, rolling=False)
    seconds = (windows.after - windows.first) * outcome.sample_seconds
    off = sum(len(group.names) * group.off_watts for group in outcome.site.groups)
    possible = np.interp(_allowed(limit, outcome, windows) - off - windows.means(outcome.office), watts, rates)
    stolen = float(_excess(limit, outcome, windows) @ seconds) * rates[1] / watts[1]
    return always_on - float((rates[-1] - possible) @ seconds), float(stolen)
