"""What the deadline planner and the cloud pools are told of jobs, and how their decisions are applied."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from wattherd_scheduler.api.cloud import CloudJob, Placement, RunningTask
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob
from wattherd_scheduler.builtin.core import gangs
from wattherd_scheduler.builtin.core.gang_groups import gang_groups
from wattherd_scheduler.builtin.core.model import UNLIMITED, Job, Task
from wattherd_scheduler.builtin.core.state import SchedulerState

FIRST_SECONDS, LEASE_SECONDS = 30.0, 300.0
"""A deadline job is freed when the planner has said nothing of it for so long, at first and later."""
_PAUSE_GRACE_SECONDS = 30.0
_MOVE_GRACE_SECONDS = 120.0
_MAX_LOOKED_AT = 1000
_MIN_SHARE_LEFT = 0.02
"""The pools take a task that has outrun its estimate to have this share of it left."""


class WorkLeft(NamedTuple):
    seconds: float
    """The run time that is left, summed over the job's tasks."""
    task_seconds: float
    """The most that any one task has left. It is 0 for divisible work."""


def work_left(state: SchedulerState, job: Job, each: float, for_cloud: bool) -> WorkLeft:
    """Return the work left of a job whose tasks take `each` seconds, less what is saved or under way.

    The deadline planner counts seconds as the site's nodes run them, and frees a job that has none left. The pools
    compare machines, so `for_cloud` counts seconds at speed 1 and always leaves a little.
    """
    least = _MIN_SHARE_LEFT * each if for_cloud else 0.0
    if job.request.units:
        return WorkLeft(max(least, each * (1 - job.units_done / job.request.units)), 0.0)
    some = [*job.running.values(), *job.quarantined, *islice(job.queue.tasks, _MAX_LOOKED_AT)]
    left = [max(least, each - _seconds_done(state, task, for_cloud)) for task in some]
    unseen = max(0, len(job.queue.tasks) - _MAX_LOOKED_AT)
    return WorkLeft(math.fsum(left) + each * unseen, each if unseen else max(left, default=0.0))


def _seconds_done(state: SchedulerState, task: Task, for_cloud: bool) -> float:
    saved = task.saved_seconds + task.saved_gain if for_cloud else task.saved_seconds
    if task.state != "running":
        is_usable = not (for_cloud and task.checkpoint.endswith(".image"))  # CRIU seldom restores on a cloud node
        return saved if is_usable else 0.0
    node = state.node_of(task)
    unsaved = max(0.0, node.run_clock - task.saved_mark)
    return saved + (unsaved * node.speed if for_cloud else unsaved)


def deadline_jobs(state: SchedulerState) -> list[DeadlineJob]:
    cores = sum(node.spec.cores for node in state.home_nodes)
    return [_deadline_job(state, job, cores) for job in state.deadline_jobs.values() if not job.is_blocked]


def _deadline_job(state: SchedulerState, job: Job, cores: int) -> DeadlineJob:
    request = job.request
    each = request.expected_seconds or request.time_limit or 0.0
    if request.units:
        tasks = min(request.units - job.units_done, max(1, cores // request.cores))
    else:
        tasks = len(job.running) + job.waiting
        if job.counts.get("done"):
            each = job.runtime.seconds or each
    seconds, longest = work_left(state, job, each, for_cloud=False)
    pausable = request.checkpoint or tasks > 1
    tasks = min(tasks, request.at_once or tasks)
    deadline, task_cores = request.deadline or 0.0, request.cores * request.node_count
    return DeadlineJob(str(job.number), deadline, task_cores, tasks, len(job.running), seconds, pausable, longest)


def limit_concurrency(state: SchedulerState, limits: Mapping[str, ConcurrencyLimit], now: float) -> None:
    """Apply the planner's limits. Running tasks over a limit go on, unless they can stop with no loss."""
    for id, limit in limits.items():
        if job := state.deadline_jobs.get(int(id)):
            job.concurrency, job.concurrency_expires = limit, now + LEASE_SECONDS
            state.ready_jobs.update(job)
            if job.request.checkpoint and limit.tasks is not None:
                at_home = [task for task in job.running.values() if not state.node_of(task).spec.rented]
                for task in at_home[limit.tasks :]:
                    state.order("evict", task, _PAUSE_GRACE_SECONDS)


def expire_limits(state: SchedulerState, now: float) -> None:
    """Free the deadline jobs of which the planner has said nothing for too long."""
    for job in state.deadline_jobs.values():
        if job.concurrency_expires is None:
            job.concurrency_expires = None if job.is_blocked else now + FIRST_SECONDS
        elif now >= job.concurrency_expires and job.concurrency.tasks is not None:
            job.concurrency = UNLIMITED
            state.ready_jobs.update(job)


def cloud_jobs(state: SchedulerState, now: float) -> list[CloudJob]:
    """Return the jobs that allow the cloud: of a long queue the oldest, and those with a deadline or a task there."""
    ready = (job for job in state.cloud_jobs.values() if not job.is_blocked)
    timed = (job for job in state.deadline_jobs.values() if job.request.cloud and not job.is_blocked)
    away = (task.job for node in state.nodes.values() if node.spec.rented for task in node.tasks.values())
    chosen = dict.fromkeys([*islice(ready, _MAX_LOOKED_AT), *islice(timed, _MAX_LOOKED_AT), *away])
    return [_cloud_job(state, job, now) for job in chosen]


def _cloud_job(state: SchedulerState, job: Job, now: float) -> CloudJob:
    request, shape = job.request, job.shape.at_home
    home = state.eligible_nodes(shape)
    roomy = [node for node in home if node.takes_work and node.slots(shape)]
    each = request.expected_seconds or request.time_limit
    seconds, task_seconds = (None, 0.0) if each is None else work_left(state, job, each, for_cloud=True)
    on_cores = (task for task in job.running.values() if task.id not in state.node_of(task).ahead)
    return CloudJob(
        id=str(job.number),
        owner=request.owner,
        cores=request.cores,
        memory_mb=request.memory_mb,
        resources=request.resources,
        arch=shape.arch,
        deadline=request.deadline,
        waiting=max(0, int(min(job.waiting, job.room))),
        running=tuple(_running_task(state, task) for task in on_cores),
        seconds=seconds,
        task_seconds=task_seconds,
        movable=request.checkpoint,
        checkpoint_cost=job.checkpoint_cost,
        home_able=bool(gang_groups(shape, home)),
        home_slots=gangs.count_slots(shape, roomy),
        home_speed=min((node.present_speed for node in roomy), default=0.0),
        home_coming=any(node.is_starting(now) for node in home),
        refused=job.shape.barred,
        width=shape.width,
    )


def _running_task(state: SchedulerState, task: Task) -> RunningTask:
    node, slowest = state.node_of(task), gangs.slowest_node(state, task)
    speed = 0.0 if slowest.state == "off" else slowest.speed * slowest.duty
    return RunningTask(task.id, node.name, speed, max(0.0, node.run_clock - task.saved_mark), task.peers)


def set_placements(state: SchedulerState, placements: Mapping[str, Placement], now: float) -> None:
    for id, placement in placements.items():
        if job := state.cloud_jobs.get(int(id)):
            # A cloud node's name passes to other instances, so a refusal ends with the node.
            barred = frozenset(name for name in job.shape.barred if name in state.nodes)
            shape = job.shape._replace(rented=placement.rented, home=placement.home, barred=barred)
            if shape != job.shape:
                job.shape = shape
                state.ready_jobs.update(job)


def save(state: SchedulerState, id: str, now: float) -> None:
    """Order a running task to checkpoint and go on."""
    if (task := state.tasks.get(id)) and task.state == "running":
        task.save_asked = now
        state.order("save", task)


def move(state: SchedulerState, id: str, now: float) -> None:
    """Order a running task to checkpoint and leave its node."""
    if (task := state.tasks.get(id)) and task.state == "running":
        state.order("evict", task, _MOVE_GRACE_SECONDS)
