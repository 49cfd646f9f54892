"""Jobs with a deadline: what a planner needs to know of them, and how its word is kept."""

from collections.abc import Mapping
from itertools import islice

from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob
from wattherd_scheduler.builtin.core.model import Job, Order, Task
from wattherd_scheduler.builtin.core.state import SchedulerState

FIRST_SECONDS, LEASE_SECONDS = 30.0, 300.0
"""A job is freed when the planner has said nothing of it for so long, at first and later."""
_GRACE_SECONDS = 30.0
_MAX_LOOKED_AT = 1000


def flexible(state: SchedulerState) -> list[DeadlineJob]:
    cores = sum(node.spec.cores for node in state.home_nodes)
    return [_flexible(state, job, cores) for job in state.deadline_jobs.values() if not job.awaits]


def _flexible(state: SchedulerState, job: Job, cores: int) -> DeadlineJob:
    request = job.request
    each = request.expected_seconds or request.time_limit or 0.0
    if request.units:
        tasks = min(request.units - job.units_done, max(1, cores // request.cores))
        seconds, longest = each * (1 - job.units_done / request.units), 0.0
    else:
        if job.counts.get("done"):
            each = job.runtime.seconds or each
        tasks = len(job.running) + len(job.queue.tasks) + len(job.quarantined)
        some = [*job.running.values(), *islice(job.queue.tasks, _MAX_LOOKED_AT)]
        left = [max(0.0, each - _done(state, task)) for task in some]
        unseen = tasks - len(some)
        seconds, longest = sum(left) + each * unseen, each if unseen else max(left, default=0.0)
    pausable = request.checkpoint or tasks > 1
    tasks = min(tasks, request.at_once or tasks)
    deadline = request.deadline or 0.0
    return DeadlineJob(str(job.number), deadline, request.cores, tasks, len(job.running), seconds, pausable, longest)


def _done(state: SchedulerState, task: Task) -> float:
    kept = task.run_seconds if task.checkpoint else 0.0
    return kept + (state.nodes[task.node or ""].run_clock - task.run_mark if task.state == "running" else 0.0)


def ration(state: SchedulerState, rations: Mapping[str, ConcurrencyLimit], now: float) -> None:
    """Running tasks over the ration go on, unless they can stop with no loss."""
    for id, given in rations.items():
        if job := state.deadline_jobs.get(int(id)):
            job.concurrency, job.concurrency_expires = given, now + LEASE_SECONDS
            state.ready_jobs.update(job)
            if job.request.checkpoint and given.tasks is not None:
                at_home = [task for task in job.running.values() if not state.nodes[task.node or ""].spec.rented]
                for task in at_home[given.tasks :]:
                    state.orders.append(Order("evict", task.node or "", task.id, task.attempt, _GRACE_SECONDS))


def lapse(state: SchedulerState, now: float) -> None:
    for job in state.deadline_jobs.values():
        if job.concurrency_expires is None:
            job.concurrency_expires = None if job.awaits else now + FIRST_SECONDS
        elif now >= job.concurrency_expires and job.concurrency.tasks is not None:
            job.concurrency = ConcurrencyLimit(None, "")
            state.ready_jobs.update(job)
