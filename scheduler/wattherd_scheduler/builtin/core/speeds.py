"""Learns nodes' speeds from finished work: within one job, size over run time compares the nodes that shared it."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from wattherd_scheduler.builtin.core.model import Job, Node, Task

_MIN_SECONDS = 0.02
"""A shorter task is left out, since it measures only the cost of starting it."""
_FIRST_EVIDENCE, _MAX_EVIDENCE = 4.0, 30.0
_STATED_EVIDENCE = 0.25
"""The site file's figure counts for so many tasks. It is often only the default."""


@dataclass(slots=True)
class _Tally:
    tasks: int = 0
    size: float = 0.0
    seconds: float = 0.0


class Speeds:
    def __init__(self) -> None:
        self.has_first_news = False
        """Whether a node that has hardly been measured has ended a task. Its next should be chosen with that known."""
        self._tallies: dict[Job, dict[Node, _Tally]] = {}
        """What has been recorded, and not yet learnt from."""
        self._compared: dict[Job, dict[Node, _Tally]] = {}
        """The last tally of each node that has been learnt from, against which later ones are held."""

    def record(self, task: Task, node: Node, seconds: float) -> None:
        """Count a task that ran from start to end on this node."""
        job = task.job
        if not (job.is_array and task.size and seconds):
            return
        unit_seconds = seconds * node.speed / task.size
        weight = 0.5 if job.request.units else 0.2
        before = job.unit_seconds or unit_seconds
        job.unit_seconds = before ** (1 - weight) * unit_seconds**weight
        if seconds >= _MIN_SECONDS and not node.spec.rented:
            tally = self._tallies.setdefault(job, {}).setdefault(node, _Tally())
            tally.tasks += 1
            tally.size += task.size
            tally.seconds += seconds
            self.has_first_news |= node.evidence < _FIRST_EVIDENCE

    def learn(self, nodes: Collection[Node]) -> bool:
        """Update the nodes' speeds from what has been recorded, and return whether any changed."""
        self.has_first_news = False
        comparable = [job for job, new in self._tallies.items() if len(new) > 1 or job in self._compared]
        for job in comparable:
            _compare(self._tallies.pop(job), self._compared.setdefault(job, {}))
        self._tallies = {job: tallies for job, tallies in self._tallies.items() if job.ended is None}
        self._compared = {job: tallies for job, tallies in self._compared.items() if job.ended is None}
        if comparable:
            _keep_scale([node for node in nodes if node.evidence])
        return bool(comparable)


def _compare(new: dict[Node, _Tally], latest: dict[Node, _Tally]) -> None:
    """Hold the new tallies against every node's latest. Nodes of one speed tend to end their tasks together."""
    latest.update(new)
    surprises = {node: math.log(tally.size / tally.seconds / node.speed) for node, tally in latest.items()}
    common = sum(surprises.values()) / len(surprises)
    for node, tally in new.items():
        weight = tally.tasks / (tally.tasks + node.evidence + _STATED_EVIDENCE)
        node.speed *= math.exp((surprises[node] - common) * weight)
        node.evidence = min(node.evidence + tally.tasks, _MAX_EVIDENCE)


def _keep_scale(measured: list[Node]) -> None:
    """Keep the speeds' geometric mean at the site file's, since only their ratios can be measured."""
    drift = sum(math.log(node.speed / node.spec.speed) for node in measured) / max(len(measured), 1)
    for node in measured:
        node.speed /= math.exp(drift)
