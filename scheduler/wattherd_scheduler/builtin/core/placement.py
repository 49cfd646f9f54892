"""Placement, which decides whose turn it is and which node gets the task."""

import heapq
from collections.abc import Iterator, Sequence

from wattherd_scheduler.api.nodes import Shape
from wattherd_scheduler.builtin.core import gangs
from wattherd_scheduler.builtin.core.arrays import ArrayPlanner
from wattherd_scheduler.builtin.core.model import Job, Node, Task
from wattherd_scheduler.builtin.core.state import SchedulerState

OVERDUE_SECONDS = 60.0
"""A large job that has been first in its owner's line for this long goes before every owner's turn."""
LONG_SECONDS = 300.0
"""A task that may take longer and cannot move goes on the node that is shed last."""
TINY_SECONDS = 0.005
"""Shorter tasks are started in the queue's order, since planning would cost more than it gains."""
AHEAD_SECONDS = 0.05
"""So much work for each core is sent ahead, to hide the round trip and the sync."""
MAX_AHEAD = 250
_MAX_AHEAD_WAIT_SECONDS = 0.25
"""Nothing is sent ahead that would wait longer on its node."""


class PlacementPass:
    """One pass over the ready jobs, in which the owner with the fewest cores in use goes next.

    A job that finds no room reserves some for the rest of the pass, so that those after it cannot starve it.
    """

    def __init__(self, state: SchedulerState, last_served: dict[str, float], now: float) -> None:
        self._state = state
        self._last_served = last_served
        self._now = now
        self._full: set[Shape] = set()
        self._held: list[tuple[Node, Shape, int]] = []
        self._reserved: set[Node] = set()

    def run(self) -> None:
        ready_jobs = self._state.ready_jobs
        turns = {owner: self._turns(owner) for owner in ready_jobs.by_owner}
        heap = [self._overdue(ready_jobs.first(owner)) or self._rank(owner) for owner in turns]
        heapq.heapify(heap)
        while heap:
            owner = heap[0][-1]
            if next(turns[owner], False):
                heapq.heapreplace(heap, self._rank(owner))
            else:
                heapq.heappop(heap)
        for node, shape, cores in self._held:
            node.hold(shape, cores, -1)

    def _rank(self, owner: str) -> tuple[int, float, str]:
        return self._state.cores_in_use[owner], self._last_served.get(owner, 0.0), owner

    def _overdue(self, job: Job) -> tuple[int, float, str] | None:
        """Return a rank ahead of every owner's for a large job that has been blocked for long, or else None."""
        since = job.blocked_since
        is_small = (job.shape.cores, job.shape.memory_mb, job.shape.width) == (1, 0, 1)
        if since is None or self._now - since < OVERDUE_SECONDS or is_small:
            return None
        return -1, since, job.request.owner

    def _turns(self, owner: str) -> Iterator[bool]:
        """Place the owner's tasks, and yield after each."""
        for job in self._state.ready_jobs.in_order(owner, self._full):
            nodes = self._state.safe_nodes(job.shape)
            eligible = [node for node in nodes if node.takes_work and job.shape.features <= node.features]
            if job.shape.width > 1:
                yield from self._place_gangs(job, eligible)
                continue
            yield from self._place_quarantined(job, eligible)
            yield from self._place_tasks(job, eligible)
            if job.is_ready and not any(node.slots(job.shape) for node in eligible):
                job.blocked_since = self._now if job.blocked_since is None else job.blocked_since
                self._full.add(job.shape)
                self._reserve(job.shape, eligible, whole=job.shape.is_exclusive)
                yield True

    def _place_gangs(self, job: Job, eligible: list[Node]) -> Iterator[bool]:
        """Give each task all its nodes or none. Room is reserved only if enough nodes are up for it to be of use."""
        shape = job.shape
        while job.is_ready:
            is_alone = bool(job.quarantined)
            offers = [node for node in eligible if node.slots(shape) and not (is_alone and node.used_cores)]
            if gang := gangs.choose(shape, sorted(offers, key=lambda node: _preference(job, node))):
                self._start((job.quarantined or job.queue.tasks)[-1], gang[0], gang[1:])
                yield True
                continue
            job.blocked_since = self._now if job.blocked_since is None else job.blocked_since
            self._full.add(shape)
            free = [node for node in eligible if node not in self._reserved]
            for node in gangs.choose(shape, sorted(free, key=lambda node: (not node.slots(shape), -node.free_cores))):
                self._reserve(shape, [node], whole=is_alone or shape.is_exclusive)
            yield True
            return

    def _place_quarantined(self, job: Job, eligible: list[Node]) -> Iterator[bool]:
        while job.quarantined and job.is_ready:
            node = next((node for node in eligible if not node.used_cores), None)
            if node is None:
                self._reserve(job.shape, eligible, whole=True)
                return
            self._start(job.quarantined[0], node)
            yield True

    def _place_tasks(self, job: Job, eligible: list[Node]) -> Iterator[bool]:
        offers = sorted((node for node in eligible if node.slots(job.shape)), key=lambda node: _preference(job, node))
        usable = self._state.safe_nodes(job.shape)
        planner = ArrayPlanner(job, usable, self._state.nodes, self._now)
        for node in offers:
            while _has_more(job) and node.slots(job.shape) and (task := self._choose(job, planner, node)):
                self._start(task, node)
                yield True
        needs_room = job.shape.memory_mb or job.shape.resources or job.shape.is_exclusive
        if job.runtime.seconds and not (needs_room or job.request.units):
            yield from self._send_ahead(job, planner, eligible)

    def _send_ahead(self, job: Job, planner: ArrayPlanner, eligible: list[Node]) -> Iterator[bool]:
        """Queue short tasks on busy nodes, one node after another, so that a small array is spread over them all."""
        while eligible:
            taking, eligible = eligible, []
            for node in taking:
                if not _has_more(job):
                    return
                is_open = node not in self._reserved and _takes_ahead(job, planner, node)
                if is_open and (task := self._choose(job, planner, node)):
                    self._start(task, node)
                    eligible.append(node)
                    yield True

    def _choose(self, job: Job, planner: ArrayPlanner, node: Node) -> Task | None:
        if not job.queue.tasks:
            return self._state.cut(job, planner.chunk_units(node))
        if _is_tiny(job) or not job.is_array or job.request.units or job.request.at_once or job.request.deadline:
            return job.queue.tasks[-1]
        if _needs_stable_node(job) and planner.is_shed_last(node):
            return job.queue.tasks[-1]
        if probe := planner.probe(node):
            return probe
        return planner.by_stealing(node) if self._state.options.policy == "work-stealing" else planner.from_master(node)

    def _start(self, task: Task, node: Node, peers: Sequence[Node] = ()) -> None:
        task.job.blocked_since = None
        self._last_served[task.job.request.owner] = self._now
        self._state.start(task, node, self._now, peers)

    def _reserve(self, shape: Shape, eligible: list[Node], whole: bool) -> None:
        candidates = [node for node in eligible if node not in self._reserved]
        if candidates:
            node = max(candidates, key=lambda node: (node.free_cores, -node.used_memory_mb))
            cores = node.spec.cores if whole else shape.cores
            node.advance(self._now)
            node.hold(shape, cores)
            self._held.append((node, shape, cores))
            self._reserved.add(node)


def _has_more(job: Job) -> bool:
    return job.is_ready and bool(job.queue.tasks or job.uncut)


def _is_tiny(job: Job) -> bool:
    return (job.runtime.seconds or TINY_SECONDS) < TINY_SECONDS


def _takes_ahead(job: Job, planner: ArrayPlanner, node: Node) -> bool:
    """Say whether the node may be sent a task that must wait there for a core.

    It may only behind tasks of the same kind, and not toward an array's end, when it matters which node gets what.
    """
    last = next(reversed(node.tasks.values()), None)
    if last is None or node.members or last.job.runtime is not job.runtime or node.last_runtime is not job.runtime:
        return False
    size, pace = job.queue.tasks[-1].size, job.runtime.seconds or 0.0
    seconds = size * job.unit_seconds / node.present_speed if job.unit_seconds and size else pace / node.duty
    depth = -node.free_cores / node.spec.cores
    if depth >= min(AHEAD_SECONDS / seconds, MAX_AHEAD):
        return False
    is_soon = seconds * job.shape.cores / node.spec.cores < _MAX_AHEAD_WAIT_SECONDS
    return is_soon and (_is_tiny(job) or (depth + 3) * size / node.present_speed < planner.min_time_left())


def _needs_stable_node(job: Job) -> bool:
    """Say whether the job's tasks cannot move, and nothing shows that they are short or that speed matters more."""
    request, tasks = job.request, job.queue.tasks
    if job.shape.span or (tasks and tasks[-1].losses > 1):
        return True
    if request.is_movable or request.units or (tasks and (tasks[0].size != tasks[-1].size or tasks[-1].hurried)):
        return False
    measured = job.runtime.seconds if job.counts.get("done") else None
    return min(measured or LONG_SECONDS, request.time_limit or LONG_SECONDS) >= LONG_SECONDS


def _preference(job: Job, node: Node) -> tuple[float, ...]:
    """Return a sort key: the best node first, cloud nodes last, and among equals the fullest, so others can go off."""
    if _needs_stable_node(job):
        return node.spec.rented, -node.spec.keep, node.safety_rank, -node.present_speed, node.free_cores
    keep = node.spec.keep if job.request.is_movable else -node.spec.keep
    leaves_safe_room = -node.safe_seconds if not job.request.is_movable else node.safe_seconds
    return node.spec.rented, -node.present_speed, keep, leaves_safe_room, node.free_cores
