"""Jobs that allow the cloud: what the pools need to know of them, and how the pools' word is kept."""

import math
from collections.abc import Mapping
from itertools import islice

from wattherd_scheduler.api.cloud import CloudJob, Placement, RunningTask
from wattherd_scheduler.builtin.core.model import Job, Order, Task
from wattherd_scheduler.builtin.core.state import SchedulerState

_MOVE_GRACE_SECONDS = 120.0
_MAX_LOOKED_AT = 1000
_MIN_LEFT = 0.02
"""A task that has outrun its estimate is taken to have this share of it left."""


def cloud_jobs(state: SchedulerState, now: float) -> list[CloudJob]:
    """Of a long queue, the oldest, and all that have a deadline or a task on a cloud node."""
    ready = (job for job in state.cloud_jobs.values() if not job.awaits)
    timed = (job for job in state.deadline_jobs.values() if job.request.cloud and not job.awaits)
    away = (task.job for node in state.nodes.values() if node.spec.rented for task in node.tasks.values())
    chosen = dict.fromkeys([*islice(ready, _MAX_LOOKED_AT), *islice(timed, _MAX_LOOKED_AT), *away])
    return [_describe(state, job, now) for job in chosen]


def steer(state: SchedulerState, courses: Mapping[str, Placement], now: float) -> None:
    for id, course in courses.items():
        job = state.cloud_jobs.get(int(id))
        if job is None:
            continue
        # A cloud node's name passes to other instances, so a refusal ends with the node.
        barred = frozenset(name for name in job.shape.barred if name in state.nodes)
        shape = job.shape._replace(rented=course.rented, home=course.home, barred=barred)
        if shape != job.shape:
            job.shape = shape
            state.ready_jobs.update(job)


def save(state: SchedulerState, id: str, now: float) -> None:
    if task := _running(state, id):
        task.save_asked = now
        state.orders.append(Order("save", task.node or "", id, task.attempt))


def move(state: SchedulerState, id: str, now: float) -> None:
    if task := _running(state, id):
        state.orders.append(Order("evict", task.node or "", id, task.attempt, _MOVE_GRACE_SECONDS))


def _running(state: SchedulerState, id: str) -> Task | None:
    task = state.tasks.get(id)
    return task if task and task.state == "running" else None


def _describe(state: SchedulerState, job: Job, now: float) -> CloudJob:
    request = job.request
    shape = job.shape.at_home
    home = state.eligible_nodes(shape)
    roomy = [node for node in home if node.takes_work and node.slots(shape)]
    seconds, task_seconds = _left(state, job)
    return CloudJob(
        id=str(job.number),
        owner=request.owner,
        cores=request.cores,
        memory_mb=request.memory_mb,
        resources=request.resources,
        arch=shape.arch,
        deadline=request.deadline,
        waiting=max(0, int(min(len(job.queue.tasks) + len(job.quarantined) + job.uncut, job.room))),
        running=tuple(_stint(state, task) for task in job.running.values() if not _is_ahead(state, task)),
        seconds=seconds,
        task_seconds=task_seconds,
        movable=request.checkpoint,
        checkpoint_cost=job.checkpoint_cost,
        home_able=bool(home),
        home_slots=sum(node.slots(shape) for node in roomy),
        home_speed=min((node.present_speed for node in roomy), default=0.0),
        home_coming=any(node.state == "off" and node.expected_until > now for node in home),
        refused=job.shape.barred,
    )


def _is_ahead(state: SchedulerState, task: Task) -> bool:
    return task.id in state.nodes[task.node or ""].ahead


def _stint(state: SchedulerState, task: Task) -> RunningTask:
    node = state.nodes[task.node or ""]
    speed = 0.0 if node.state == "off" else node.speed * node.duty
    return RunningTask(task.id, node.name, speed, max(0.0, node.run_clock - task.saved_mark))


def _left(state: SchedulerState, job: Job) -> tuple[float | None, float]:
    """The run time that is left at speed 1: of all its tasks, and of the longest."""
    request = job.request
    each = request.expected_seconds or request.time_limit
    if each is None:
        return None, 0.0
    if request.units:
        return each * max(_MIN_LEFT, 1 - job.units_done / request.units), 0.0
    some = [*job.running.values(), *job.quarantined, *islice(job.queue.tasks, _MAX_LOOKED_AT)]
    left = [max(_MIN_LEFT * each, each - _done(state, task)) for task in some]
    unseen = max(0, len(job.queue.tasks) - _MAX_LOOKED_AT)
    return math.fsum(left) + each * unseen, each if unseen else max(left, default=0.0)


def _done(state: SchedulerState, task: Task) -> float:
    """A CRIU image is seldom of use on a cloud node, so it does not count while the task waits."""
    if task.state != "running":
        return 0.0 if task.checkpoint.endswith(".image") else task.saved_seconds + task.saved_gain
    node = state.nodes[task.node or ""]
    return task.saved_seconds + task.saved_gain + max(0.0, node.run_clock - task.saved_mark) * node.speed
