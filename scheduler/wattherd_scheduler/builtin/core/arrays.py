"""Chooses which of a job's tasks a node gets, so that all nodes finish together."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from wattherd_scheduler.builtin.core.model import Job, Node, Task, TaskQueue

MAX_CHUNK_SECONDS = 20.0
"""A chunk must be able to end within the grace of a node that is vacated."""
MIN_CHUNK_SECONDS = 0.05
_PROBES = 500
"""The first chunks, of unknown length, are this many times smaller than a node's share."""
_PLAN_BELOW_TASKS = 3
"""Planning begins when a node has time for fewer tasks than this."""
_MAX_PLANNED = 1000
_SPEED_STEP = 1.05
_EPSILON = 1e-12


class Lane(NamedTuple):
    """Room for one task at a time."""

    free: float
    """How long it is until the lane is free."""
    node: str
    speed: float


def size_done(task: Task, node: Node) -> float:
    """Return how much of its size a running task should have got through."""
    unit_seconds = task.job.unit_seconds
    return (node.run_clock - task.run_mark) * node.speed / unit_seconds if unit_seconds else 0.0


def size_left(task: Task, node: Node) -> float:
    """Return how much of its size a running task has left. One that is overdue is taken to need as long again."""
    return abs(task.size - size_done(task, node))


class ArrayPlanner:
    """Plans one job on its eligible nodes, for one pass of placement. Its times are sizes divided by speeds."""

    def __init__(self, job: Job, eligible: Sequence[Node], nodes: Mapping[str, Node], now: float) -> None:
        self._job = job
        self._eligible = eligible
        self._nodes = nodes
        self._now = now
        self._plan: dict[str, list[Task]] | None = None

    @cached_property
    def _working(self) -> list[Node]:
        return [node for node in self._eligible if node.takes_work]

    @cached_property
    def _capacity(self) -> float:
        return sum(node.present_speed * self._width(node) for node in self._working)

    @cached_property
    def _keeps(self) -> set[float]:
        return {node.spec.keep for node in self._working}

    def is_shed_last(self, node: Node) -> bool:
        return len(self._keeps) > 1 and node.spec.keep == max(self._keeps)

    def min_time_left(self) -> float:
        """Return the time that the waiting tasks would take if they kept every working node full."""
        return self._job.queue.size / self._capacity

    def chunk_units(self, node: Node) -> int:
        """Return the size of the node's next chunk: half its share of what is left, counting the starting nodes."""
        job = self._job
        coming = [n for n in self._eligible if n.is_starting(self._now)]
        capacity = self._capacity + sum(n.speed * self._width(n) for n in coming)
        share = job.uncut * node.present_speed / capacity
        if job.unit_seconds is None:
            return math.ceil(share / _PROBES)
        units_per_second = node.present_speed / job.unit_seconds
        units = min(max(share / 2, units_per_second * MIN_CHUNK_SECONDS), units_per_second * MAX_CHUNK_SECONDS)
        return min(math.ceil(units), job.uncut)

    def probe(self, node: Node) -> Task | None:
        """Return a task of middling size for a node whose speed has never been measured, if the largest can wait.

        The fastest nodes end theirs first, and so get the largest tasks.
        """
        tasks = self._job.queue.tasks
        if node.evidence or node.spec.rented or self._job.unit_seconds or len(self._working) < 2:
            return None
        middling, largest = tasks[len(tasks) // 2], tasks[-1]
        can_wait = (middling.size + largest.size) / node.present_speed < self.min_time_left()
        return middling if can_wait and middling.size < largest.size else None

    def from_master(self, node: Node) -> Task | None:
        """Return the largest task or, toward the job's end, the one that a plan for the rest gives this node."""
        if not self._is_near_end(node):
            return self._job.queue.tasks[-1]
        planned = self._planned(node)
        return planned.pop(0) if planned else None

    def by_stealing(self, node: Node) -> Task | None:
        """Return the largest task dealt to this node, or else to the node with most left. The end is planned."""
        if self._is_near_end(node):
            return self.from_master(node)
        queue = self._job.queue
        if queue.per_node is None:
            lanes = [Lane(0.0, n.name, n.present_speed) for n in self._working for _ in range(self._width(n))]
            dealt: dict[str, list[Task]] = {}
            for task, lane in _deal(reversed(queue.tasks), lanes):
                dealt.setdefault(lane.node, []).append(task)
            queue.per_node = {name: TaskQueue(tasks) for name, tasks in dealt.items()}
        own = queue.per_node.get(node.name)
        if not (own and own.tasks):
            victims = [
                (other.size / self._speed_of(name), name) for name, other in queue.per_node.items() if other.tasks
            ]
            own = queue.per_node[max(victims)[1]] if victims else queue
        return own.tasks[-1]

    def _is_near_end(self, node: Node) -> bool:
        return _PLAN_BELOW_TASKS * self._job.queue.tasks[-1].size / node.present_speed > self.min_time_left()

    def _width(self, node: Node) -> int:
        return node.capacity.slots(self._job.shape)

    def _speed_of(self, name: str) -> float:
        node = self._nodes.get(name)
        return node.present_speed * node.spec.cores if node and node.takes_work else 1e-9

    def _planned(self, node: Node) -> list[Task]:
        """Return the next task for each of the node's free lanes, and none for a lane that would delay the job."""
        if self._plan is None or any(task.state != "waiting" for task in self._plan.get(node.name, ())):
            lanes = [Lane(0.0, n.name, n.present_speed) for n in self._working for _ in range(n.slots(self._job.shape))]
            free, self._plan = len(lanes), {}
            for task, lane in _deal(islice(reversed(self._job.queue.tasks), _MAX_PLANNED + free), lanes + self._busy()):
                if not lane.free:
                    self._plan.setdefault(lane.node, []).append(task)
                    free -= 1
                if not free:
                    break
        return self._plan.get(node.name, [])

    def _busy(self) -> list[Lane]:
        lanes = []
        for task in self._job.running.values():
            node = self._nodes[task.node or ""]
            if node.takes_work:
                node.advance(self._now)
                lanes.append(Lane(size_left(task, node) / node.present_speed + _EPSILON, node.name, node.present_speed))
        return lanes


def _deal(tasks: Iterable[Task], lanes: list[Lane]) -> Iterator[tuple[Task, Lane]]:
    """Yield each task with the lane that would end it soonest. Speeds that are nearly equal count as equal."""
    by_speed: dict[float, list[Lane]] = {}
    for lane in sorted(lanes):
        by_speed.setdefault(_SPEED_STEP ** round(math.log(lane.speed, _SPEED_STEP)), []).append(lane)
    for task in tasks:
        heap = min(by_speed.values(), key=lambda heap: heap[0].free + task.size / heap[0].speed)
        lane = heap[0]
        heapq.heapreplace(heap, Lane(lane.free + task.size / lane.speed + _EPSILON, lane.node, lane.speed))
        yield task, lane
