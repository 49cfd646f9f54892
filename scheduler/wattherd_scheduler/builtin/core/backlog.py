"""The scheduler's work in the terms of the estimates. Only the front of a long queue is read."""

import heapq
import math
from itertools import chain, islice

from wattherd_scheduler.api.estimates import MAX_JOBS, Backlog, NodeSet, RunningWork, WaitingWork, run_time_left
from wattherd_scheduler.api.nodes import Shape
from wattherd_scheduler.builtin.core.model import Job, Node, Task
from wattherd_scheduler.builtin.core.safe_nodes import safe_from
from wattherd_scheduler.builtin.core.state import SchedulerState

_MIN_PROGRESS = 0.05
_CHUNKS = 1000


def backlog(state: SchedulerState, now: float) -> Backlog:
    """Return the work that runs and waits."""
    if not state.outlook.after(now):
        return Backlog(now, state.outlook)
    reader = _Reader(state, now)
    tasks = [(task, node) for node in state.home_nodes for task in node.tasks.values()]
    begun = dict.fromkeys(task.job for task, _ in tasks)
    jobs = sorted({*_front(state), *islice(begun, MAX_JOBS)}, key=lambda job: job.order)
    waiting = [reader.waiting(job) for job in jobs if job.waiting or job.parked]
    away = (task.job for node in state.nodes.values() if node.spec.rented for task in node.tasks.values())
    partial = chain(away, (job for job in islice(begun, MAX_JOBS, None) if job.waiting or job.parked))
    running = [reader.running(task, node) for task, node in tasks]
    return Backlog(now, state.outlook, running, waiting, frozenset(str(job.number) for job in partial))


def _front(state: SchedulerState) -> list[Job]:
    """Return each owner's next jobs, and of the oldest and the newest jobs those that await something."""
    ends = chain(islice(state.jobs.values(), MAX_JOBS // 2), islice(reversed(state.jobs.values()), MAX_JOBS // 2))
    found, by_owner = [job for job in ends if not job.is_ready], state.ready_jobs.by_owner
    for by_shape in islice(by_owner.values(), MAX_JOBS):
        found += islice(heapq.merge(*by_shape.values(), key=lambda job: job.order), MAX_JOBS // len(by_owner) + 1)
    return found


class _Reader:
    """Turns the scheduler's tasks and jobs into work, and looks up each shape's nodes once."""

    def __init__(self, state: SchedulerState, now: float) -> None:
        self._state, self._now = state, now
        self._places: dict[Shape, tuple[NodeSet, float, float]] = {}

    def running(self, task: Task, node: Node) -> RunningWork:
        job, request = task.job, task.job.request
        done = task.saved_seconds + max(0.0, node.run_clock - task.saved_mark)
        likely = self._state.run_times.likely(job)
        if request.units:
            likely = likely and likely * task.size / request.units
        elif (task.progress or 0.0) >= _MIN_PROGRESS:
            likely = done / (task.progress or 1.0)
        node_set, cores, _ = self._place(job)
        left = run_time_left(likely, request.time_limit, done)
        return RunningWork(task.id, str(job.number), request.owner, node_set, cores, left)

    def waiting(self, job: Job) -> WaitingWork:
        request, likely = job.request, self._state.run_times.likely(job)
        tasks, done = job.waiting + len(job.parked), 0.0
        if request.units:
            units = job.uncut + job.queue.size
            tasks = min(math.ceil(units), _CHUNKS) or 1
            likely = likely and likely * units / request.units / tasks
        elif not job.is_array:
            done = self._state.tasks[str(job.number)].saved_seconds
        node_set, cores, not_before = self._place(job)
        if job.gate in ("held", "singleton") or (job.concurrency.tasks == 0 and not job.running):
            not_before = math.inf
        elif job.parked and not job.waiting:
            not_before = max(not_before, next(iter(job.parked.values())).rests_until)
        followed = [id for id in request.after_corr if job.parked and int(id) in self._state.jobs]
        return WaitingWork(
            *(str(job.number), request.owner, node_set, cores, run_time_left(likely, request.time_limit, done), tasks),
            at_once=min(filter(None, (request.at_once, job.concurrency.tasks)), default=0),
            not_before=max(not_before, request.begin or 0.0),
            after=(*job.awaits, *followed),
        )

    def _place(self, job: Job) -> tuple[NodeSet, float, float]:
        """Return the nodes for the job, the share of them that a task takes in cores, and when one could take it."""
        shape = job.shape.at_home
        if shape not in self._places:
            nodes = [node for node in self._state.eligible_nodes(shape) if node.name not in self._state.unavailable]
            node_set = NodeSet(frozenset(node.name for node in nodes), sum(node.spec.cores for node in nodes))
            cores = node_set.cores / sum(node.capacity.slots(shape) for node in nodes) if nodes else shape.cores
            has_room = any(node.state == "up" and node.slots(shape) for node in nodes)
            must_boot = not has_room and any(node.state == "off" for node in nodes)
            woken = self._now + self._state.outlook.boot_seconds if must_boot else 0.0
            safe = safe_from(nodes, shape, self._state.ranked_at) if len(nodes) >= shape.width else math.inf
            self._places[shape] = node_set, cores * shape.width, max(woken, safe)
        return self._places[shape]
