"""Jobs with a deadline: what a planner needs to know of them, and how its word is kept."""

from collections.abc import Mapping
from itertools import islice

from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob
from wattherd_scheduler.builtin.core.model import Job, Order, Task
from wattherd_scheduler.builtin.core.state import SchedulerState

FIRST_SECONDS, LEASE_SECONDS = 30.0, 300.0
"""A job is freed when the planner has said nothing of it for so long, at first and later."""
_GRACE_SECONDS = 30.0
_MOST_LOOKED_AT = 1000


def flexible(book: SchedulerState) -> list[DeadlineJob]:
    cores = sum(node.spec.cores for node in book.home_nodes)
    return [_flexible(book, job, cores) for job in book.timed.values() if not job.awaits]


def _flexible(book: SchedulerState, job: Job, cores: int) -> DeadlineJob:
    request = job.request
    each = request.expected_seconds or request.time_limit or 0.0
    if request.units:
        tasks = min(request.units - job.units_done, max(1, cores // request.cores))
        seconds, longest = each * (1 - job.units_done / request.units), 0.0
    else:
        if job.counts.get("done"):
            each = job.pace.seconds or each
        tasks = len(job.running) + len(job.pile.tasks) + len(job.suspects)
        some = [*job.running.values(), *islice(job.pile.tasks, _MOST_LOOKED_AT)]
        left = [max(0.0, each - _done(book, task)) for task in some]
        unseen = tasks - len(some)
        seconds, longest = sum(left) + each * unseen, each if unseen else max(left, default=0.0)
    pausable = request.checkpoint or tasks > 1
    tasks = min(tasks, request.at_once or tasks)
    deadline = request.deadline or 0.0
    return DeadlineJob(str(job.number), deadline, request.cores, tasks, len(job.running), seconds, pausable, longest)


def _done(book: SchedulerState, task: Task) -> float:
    kept = task.run_seconds if task.checkpoint else 0.0
    return kept + (book.nodes[task.node or ""].run_clock - task.run_mark if task.state == "running" else 0.0)


def ration(book: SchedulerState, rations: Mapping[str, ConcurrencyLimit], now: float) -> None:
    """Running tasks over the ration go on, unless they can stop with no loss."""
    for id, given in rations.items():
        if job := book.timed.get(int(id)):
            job.ration, job.ration_ends = given, now + LEASE_SECONDS
            book.backlog.update(job)
            if job.request.checkpoint and given.tasks is not None:
                at_home = [task for task in job.running.values() if not book.nodes[task.node or ""].spec.rented]
                for task in at_home[given.tasks :]:
                    book.orders.append(Order("evict", task.node or "", task.id, task.attempt, _GRACE_SECONDS))


def lapse(book: SchedulerState, now: float) -> None:
    for job in book.timed.values():
        if job.ration_ends is None:
            job.ration_ends = None if job.awaits else now + FIRST_SECONDS
        elif now >= job.ration_ends and job.ration.tasks is not None:
            job.ration = ConcurrencyLimit(None, "")
            book.backlog.update(job)
