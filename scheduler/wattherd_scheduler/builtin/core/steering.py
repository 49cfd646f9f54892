"""What an owner can do to a job once it is accepted: change its options, run its tasks again, or signal them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from wattherd_scheduler.api.jobs import ENDED, JobError, State
from wattherd_scheduler.api.nodes import Shape
from wattherd_scheduler.builtin.core.model import Job, Order, Task
from wattherd_scheduler.builtin.core.state import SchedulerState

_SIZES = {"cores", "memory_mb"}
_FOR_AGENTS = {"time_limit", *_SIZES}


class Revival(NamedTuple):
    """Ended tasks of one job that are to run again, as the store has them."""

    job: Job
    tasks: Sequence[Task]
    latest: Sequence[Task]
    """The other ended tasks whose ranks would lie beyond the number of ended ones. They fill the gaps."""
    exit_code: int
    why: str
    """This and `exit_code` are the job's, by the tasks that stay ended."""


def update(state: SchedulerState, number: int, changes: Mapping[str, Any], now: float) -> None:
    """Give a job new values for some options, or raise JobError."""
    job = state.jobs.get(number)
    if job is None:
        raise JobError(f"job {number} has ended, and cannot be changed")
    if job.running and changes.keys() & _SIZES:
        cure = "hold it, and wait for its tasks or stop them with wattherd requeue --running"
        raise JobError(f"job {number} is running, so its cores and memory cannot change; {cure}")
    if changes.keys() & _FOR_AGENTS:
        _require_new_agents(state, [task.node or "" for task in job.running.values()])
    if "account" in changes:  # what it has used so far stays with the old account
        state.charge_running(now)
    job.gate = "held"
    state.ready_jobs.update(job)  # it is filed by its shape and its priority, so it leaves before they change
    before, request = job.request, dataclasses.replace(job.request, **changes)
    if is_renamed := request.listed_name != before.listed_name:
        state.dependencies.leave_name(job, now)
    job.request, job.order = request, (-request.priority, number)
    if is_renamed:
        state.dependencies.enter_name(job)
    if changes.keys() & _FOR_AGENTS:
        job.shape = Shape.of(request)._replace(span=job.shape.span, features=request.agent_features | {"steering"})
    state.orders += [Order("describe", name, str(number)) for name, node in state.nodes.items() if node.state != "off"]
    state.dependencies.review(job, now)
    state.changed_jobs.add(job)
    state.changed_requests.add(job)


def revive(state: SchedulerState, revival: Revival, ended: Mapping[str, State], now: float) -> None:
    """Let ended tasks wait again, each with a fresh allowance of retries."""
    job, tasks = revival.job, list(revival.tasks)
    gaps = sorted(task.rank or 0 for task in tasks)
    for task, rank in zip(revival.latest, gaps, strict=False):
        task.rank = rank
    for task in tasks:
        job.counts[task.state] -= 1
        job.restarts += task.started is not None
        task.restarts += task.started is not None
        task.state, task.why, task.cause, task.checkpoint = "waiting", "", "", ""
        task.ended = task.rank = task.exit_code = task.progress = None
        task.failures = task.crashes = task.losses = 0
        task.saved_seconds, task.has_outputs = 0.0, False
    job.counts["waiting"] = job.counts.get("waiting", 0) + len(tasks)
    job.exit_code, job.why = revival.exit_code, revival.why
    state.changed_tasks.update(tasks, revival.latest)
    state.changed_jobs.add(job)
    if job.state in ENDED:
        job.state, job.ended = "waiting", None
        state.add(job, tasks, ended, now)
    else:
        state.add_tasks(job, tasks, ended, now)


def running_tasks(state: SchedulerState, id: str) -> list[Task]:
    """Return the running tasks of a job, or the one task, that the id names."""
    job = state.jobs.get(int(id.partition("_")[0]))
    return [task for task in job.running.values() if id in (task.id, str(job.number))] if job else []


def restart(state: SchedulerState, tasks: Sequence[Task]) -> None:
    """Stop running tasks and let them wait again. None starts anew before its node has ended it."""
    for task in tasks:
        task.must_restart = True
        state.order("evict", task)


def signal(state: SchedulerState, id: str, name: str, target: str) -> None:
    """Order a signal for the running tasks that the id names, or raise JobError."""
    tasks = running_tasks(state, id)
    if not tasks:
        raise JobError(f"job {id} is not running, so it cannot be signalled")
    _require_new_agents(state, [task.node or "" for task in tasks])
    if away := [task.node for task in tasks if state.node_of(task).state in ("away", "off")]:
        raise JobError(f"{away[0]} is suspended or does not answer, so job {id} cannot be signalled now")
    state.orders += [Order("signal", task.node or "", task.id, task.attempt, signal=(name, target)) for task in tasks]


def _require_new_agents(state: SchedulerState, nodes: Sequence[str]) -> None:
    if old := [name for name in nodes if "steering" not in state.nodes[name].features]:
        raise JobError(f"the agent on {old[0]} is too old for that; it is replaced when its tasks have ended")
