"""From a meter's readings in each state of a node to its figures. Pure."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from wattherd.common.formatting import power
from wattherd.errors import UserError
from wattherd.site import Node, Site

MOST_DOUBT = 0.15
"""As a share of the step from off to full."""


class Reading(NamedTuple):
    time: float
    watts: float


class Vantage(NamedTuple):
    """The meters that see a node."""

    meters: tuple[str, ...]
    others: tuple[str, ...]
    """The other nodes that they see."""
    only_nodes: bool


class Trace(NamedTuple):
    """Watts with the other nodes' taken off."""

    off: Sequence[Reading]
    idle: Sequence[Reading]
    full: Sequence[Reading]
    stopping: Sequence[Reading]
    off_again: Sequence[Reading]
    boot_seconds: float
    stop_ordered: float
    standby: float | None
    """The node's draw while off, where the meters can tell."""


class Figures(NamedTuple):
    off_watts: float | None
    idle_watts: float
    full_watts: float
    boot_seconds: float
    stop_seconds: float
    doubt_watts: float

    @property
    def keys(self) -> dict[str, float]:
        """For the site file."""
        return {key: value for key, value in self._asdict().items() if value is not None and key != "doubt_watts"}


def vantage(node: Node, site: Site) -> Vantage:
    """The view that holds the least beside this node."""
    everyone = tuple(site.nodes)
    views: dict[tuple[bool, tuple[str, ...]], list[str]] = {}
    for meter in site.meters:
        behind = meter.nodes or (everyone if meter.measures in ("nodes", "building") else ())
        if node.name in behind:
            shared = meter.measures != "nodes"
            views.setdefault((shared, tuple(name for name in behind if name != node.name)), []).append(meter.name)
    if not views:
        cure = 'add a [[meters]] table with measures = "nodes" or "building"; a metering plug will do'
        raise UserError(f"{site.path}: no meter sees {node.name}; {cure}")
    shared, others = min(views, key=lambda view: (view[0], len(view[1])))
    return Vantage(tuple(views[shared, others]), others, not shared)


def figures(trace: Trace, node: Node) -> Figures:
    """The two spells of being off give the drift of all else that the meters see, which is taken out."""
    (first, before), (last, after) = _middle(trace.off), _middle(trace.off_again)

    def step(reading: Reading) -> float:
        return reading.watts - before - (after - before) * (reading.time - first) / (last - first)

    idle, full = step(_middle(trace.idle)), step(_middle(trace.full))
    doubt = max(abs(after - before) / 2, *map(_doubt, (trace.off, trace.idle, trace.full, trace.off_again)))
    if idle <= doubt or full < idle - doubt or doubt > MOST_DOUBT * full:
        seen = f"rose by {power(idle)} when {node.name} was idle and by {power(full)} when it was busy"
        cure = "check that it is the node's meter, and try when the building is quiet"
        raise UserError(f"the meter {seen}, give or take {power(doubt)}, which is too unsure to use; {cure}")
    drawing = [reading.time for reading in trace.stopping if step(reading) > idle / 2]
    dark = next((r.time for r in (*trace.stopping, *trace.off_again) if r.time > max(drawing, default=0)), last)
    base = node.group.off_watts if trace.standby is None else max(0.0, trace.standby)
    return Figures(
        None if trace.standby is None else round(base, 1),
        round(base + idle, 1),
        round(base + max(idle, full), 1),
        math.ceil(trace.boot_seconds),
        max(1, math.ceil(dark - trace.stop_ordered)),
        round(doubt, 1),
    )


def _middle(readings: Sequence[Reading]) -> Reading:
    return Reading(statistics.median(r.time for r in readings), statistics.median(r.watts for r in readings))


def _doubt(readings: Sequence[Reading]) -> float:
    """About two standard errors of the median, by a measure that one kettle does not sway."""
    middle = _middle(readings).watts
    return 3.7 * statistics.median(abs(r.watts - middle) for r in readings) / math.sqrt(len(readings))
