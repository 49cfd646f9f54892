"""Which nodes are likely to stay on for long enough to finish a task that cannot move."""

import math
from bisect import bisect_right
from collections.abc import Container, Mapping

from wattherd_scheduler.api.nodes import Shape
from wattherd_scheduler.api.outlook import Outlook, Spell
from wattherd_scheduler.builtin.core.model import Job, Node

MIN_SPAN_SECONDS = 300.0
"""A shorter task loses too little to wait for a safer node."""
_STEP = math.sqrt(2)
"""Spans are rounded up in such steps, so that a long queue has few shapes."""
_GOOD_ENOUGH = 0.8
"""A task that is longer than any spell takes one that has this share of the longest."""


def raise_span(job: Job, seconds: float) -> None:
    """Have the job's tasks start only on nodes that are likely to stay on for so long, unless they can move."""
    if seconds >= MIN_SPAN_SECONDS and not (job.request.is_movable or job.request.units or job.shape.width > 1):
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

        for n, node in enumerate(sorted(stakes, key=order)):
            if now >= self._end:
                spells = [Spell(now, math.inf)]
            elif node.name in unavailable:
                spells = []
            elif node.spec.always_on or node.spec.suspends or node.can_dump:
                spells = [Spell(now, math.inf)]
            else:
                spells = self._spells[bisect_right(self._counts, n) - 1]
            node.safety_rank = n
            node.spells = [Spell(max(start, now), end) for start, end in spells if end > now]
            node.longest_spell = max([end - start for start, end in node.spells], default=0.0)
            node.safe_seconds = node.spells[0].end - now if node.spells and node.spells[0].start <= now else 0.0


def safe_among(nodes: list[Node], shape: Shape) -> list[Node]:
    """Return those of a shape's eligible nodes on which its tasks should start now."""
    if not shape.span:
        return nodes
    needed = _needed_seconds(nodes, shape)
    return [node for node in nodes if node.safe_seconds >= needed]


def safe_from(nodes: list[Node], shape: Shape) -> float:
    """Return when one of a shape's eligible nodes is next safe for it, or 0 if one is now."""
    if not nodes or safe_among(nodes, shape):
        return 0.0
    needed = _needed_seconds(nodes, shape)
    return min(start for node in nodes for start, end in node.spells if end - start >= needed)


def _needed_seconds(nodes: list[Node], shape: Shape) -> float:
    at_home = (node.longest_spell for node in nodes if not node.spec.rented)
    return min(shape.span, _GOOD_ENOUGH * max(at_home, default=0.0))
