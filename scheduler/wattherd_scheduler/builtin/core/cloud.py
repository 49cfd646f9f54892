"""Jobs that allow the cloud: what the pools need to know of them, and how the pools' word is kept."""

import math
from collections.abc import Mapping
from itertools import islice

from wattherd_scheduler.api.cloud import CloudJob, Placement, RunningTask
from wattherd_scheduler.builtin.core.model import Job, Order, Task
from wattherd_scheduler.builtin.core.state import SchedulerState

_MOVE_GRACE_SECONDS = 120.0
_MOST_LOOKED_AT = 1000
_LEAST_LEFT = 0.02
"""A task that has outrun its estimate is taken to have this share of it left."""


def cloud_jobs(book: SchedulerState, now: float) -> list[CloudJob]:
    """Of a long queue, the oldest, and all that have a deadline or a task on a cloud node."""
    ready = (job for job in book.cloudy.values() if not job.awaits)
    timed = (job for job in book.timed.values() if job.request.cloud and not job.awaits)
    away = (task.job for node in book.nodes.values() if node.spec.rented for task in node.tasks.values())
    chosen = dict.fromkeys([*islice(ready, _MOST_LOOKED_AT), *islice(timed, _MOST_LOOKED_AT), *away])
    return [_describe(book, job, now) for job in chosen]


def steer(book: SchedulerState, courses: Mapping[str, Placement], now: float) -> None:
    for id, course in courses.items():
        job = book.cloudy.get(int(id))
        if job is None:
            continue
        # A cloud node's name passes to other instances, so a refusal ends with the node.
        barred = frozenset(name for name in job.shape.barred if name in book.nodes)
        shape = job.shape._replace(rented=course.rented, home=course.home, barred=barred)
        if shape != job.shape:
            job.shape = shape
            book.backlog.update(job)


def save(book: SchedulerState, id: str, now: float) -> None:
    if task := _running(book, id):
        task.save_asked = now
        book.orders.append(Order("save", task.node or "", id, task.attempt))


def move(book: SchedulerState, id: str, now: float) -> None:
    if task := _running(book, id):
        book.orders.append(Order("evict", task.node or "", id, task.attempt, _MOVE_GRACE_SECONDS))


def _running(book: SchedulerState, id: str) -> Task | None:
    task = book.tasks.get(id)
    return task if task and task.state == "running" else None


def _describe(book: SchedulerState, job: Job, now: float) -> CloudJob:
    request = job.request
    shape = job.shape.at_home
    home = book.able(shape)
    roomy = [node for node in home if node.takes_work and node.slots(shape)]
    seconds, task_seconds = _left(book, job)
    return CloudJob(
        id=str(job.number),
        owner=request.owner,
        cores=request.cores,
        memory_mb=request.memory_mb,
        resources=request.resources,
        arch=shape.arch,
        deadline=request.deadline,
        waiting=max(0, int(min(len(job.pile.tasks) + len(job.suspects) + job.uncut, job.room))),
        running=tuple(_stint(book, task) for task in job.running.values() if not _is_ahead(book, task)),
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


def _is_ahead(book: SchedulerState, task: Task) -> bool:
    return task.id in book.nodes[task.node or ""].ahead


def _stint(book: SchedulerState, task: Task) -> RunningTask:
    node = book.nodes[task.node or ""]
    speed = 0.0 if node.state == "off" else node.speed * node.duty
    return RunningTask(task.id, node.name, speed, max(0.0, node.run_clock - task.saved_mark))


def _left(book: SchedulerState, job: Job) -> tuple[float | None, float]:
    """The run time that is left at speed 1: of all its tasks, and of the longest."""
    request = job.request
    each = request.expected_seconds or request.time_limit
    if each is None:
        return None, 0.0
    if request.units:
        return each * max(_LEAST_LEFT, 1 - job.units_done / request.units), 0.0
    some = [*job.running.values(), *job.suspects, *islice(job.pile.tasks, _MOST_LOOKED_AT)]
    left = [max(_LEAST_LEFT * each, each - _done(book, task)) for task in some]
    unseen = max(0, len(job.pile.tasks) - _MOST_LOOKED_AT)
    return math.fsum(left) + each * unseen, each if unseen else max(left, default=0.0)


def _done(book: SchedulerState, task: Task) -> float:
    """A CRIU image is seldom of use on a cloud node, so it does not count while the task waits."""
    if task.state != "running":
        return 0.0 if task.checkpoint.endswith(".image") else task.saved_seconds + task.saved_gain
    node = book.nodes[task.node or ""]
    return task.saved_seconds + task.saved_gain + max(0.0, node.run_clock - task.saved_mark) * node.speed
