"""Which nodes are likely to stay on for long enough to finish a task that cannot move."""

import math
from bisect import bisect_right
from collections.abc import Container, Mapping

from wattherd_scheduler.api.nodes import Shape
from wattherd_scheduler.api.outlook import Outlook, Spell
from wattherd_scheduler.builtin.core.gang_groups import gang_groups
from wattherd_scheduler.builtin.core.model import Job, Node

MIN_SPAN_SECONDS = 300.0
"""A shorter task loses too little to wait for a safer node."""
_STEP = math.sqrt(2)
"""Spans are rounded up in such steps, so that a long queue has few shapes."""
_PATIENCE_SECONDS, _PATIENCE_SPANS = 86400.0, 2.0
"""A task waits for a good spell for a day, or for so many times its span."""
_GOOD_ENOUGH = 0.9
"""A task that is longer than any spell takes one that has this share of the longest."""


def raise_span(job: Job, seconds: float) -> None:
    """Have the job's tasks start only on nodes that are likely to stay on for so long, unless they can move."""
    if seconds >= MIN_SPAN_SECONDS and not (job.request.is_movable or job.request.units):
        span = MIN_SPAN_SECONDS * _STEP ** math.ceil(math.log(seconds / MIN_SPAN_SECONDS, _STEP))
        if span > job.shape.span:
            job.shape = job.shape._replace(span=span)


class Ranking:
    """Gives nodes their spells by one outlook. Without any, every node counts as safe."""

    def __init__(self, outlook: Outlook, now: float) -> None:
        self._counts = sorted({0, *(slot.nodes for slot in outlook.slots)})
        self._spells = [list(outlook.spells(count, now)) for count in self._counts]
        self._end = outlook.slots[-1].end if outlook.slots else -math.inf

    def rank(self, stakes: Mapping[Node, float], unavailable: Container[str], now: float) -> None:
        """Put the nodes in the reverse of the order in which the controller would stop them, by the work at stake."""

        def order(node: Node) -> tuple[float, ...]:
            return node.name in unavailable, -node.spec.keep, node.state == "off", -stakes[node]

        always = [Spell(now, math.inf)]
        ahead = [[spell for spell in spells if spell.end > now] for spells in self._spells]
        for n, node in enumerate(sorted(stakes, key=order)):
            if now < self._end and node.name in unavailable:
                node.spells = []
            elif now >= self._end or node.spec.always_on or node.spec.suspends or node.can_dump:
                node.spells = always
            else:
                node.spells = ahead[bisect_right(self._counts, n) - 1]
            is_on = node.spells and node.spells[0].start <= now
            node.safety_rank, node.safe_seconds = n, node.spells[0].end - now if is_on else 0.0


def safe_among(nodes: list[Node], shape: Shape, now: float) -> list[Node]:
    """Return those of a shape's eligible nodes on which its tasks should start now."""
    if not shape.span:
        return nodes
    if shape.width == 1:
        return _safe_in(nodes, shape, now)
    safe = {node for group in gang_groups(shape, nodes) for node in _safe_in(group, shape, now)}
    return [node for node in nodes if node in safe]


def _safe_in(nodes: list[Node], shape: Shape, now: float) -> list[Node]:
    is_met = sum(node.safe_seconds >= shape.span and not node.spec.rented for node in nodes) >= shape.width
    needed = shape.span if is_met else _needed_seconds(nodes, shape, now)
    return [node for node in nodes if node.safe_seconds >= needed]


def safe_from(nodes: list[Node], shape: Shape, now: float) -> float:
    """Return when enough of a shape's eligible nodes are next safe for it, or 0 if they are now."""
    if len(nodes) < shape.width or len(safe_among(nodes, shape, now)) >= shape.width:
        return 0.0
    needed = _needed_seconds(nodes, shape, now)
    spells = ([start for start, end in node.spells if end - max(start, now) >= needed] for node in nodes)
    return max(sorted(starts[0] for starts in spells if starts)[: shape.width], default=0.0)


def _needed_seconds(nodes: list[Node], shape: Shape, now: float) -> float:
    """Return the span, or nearly the longest spell that begins soon enough to be waited for if that is less."""
    latest = now + max(_PATIENCE_SECONDS, _PATIENCE_SPANS * shape.span)
    longest = [max((end - max(start, now) for start, end in n.spells if start <= latest), default=0.0) for n in nodes]
    return min(shape.span, _GOOD_ENOUGH * min(sorted(longest)[-shape.width :], default=0.0))
