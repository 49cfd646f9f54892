"""Puts dependencies, changes of options and requeues into the words of `sbatch` and `scontrol`."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from wattherd_scheduler.api.jobs import ENDED, NO_INDEX, JobError, JobView, State, parse_id, task_id
from wattherd_scheduler.slurm.batch import slurm_time
from wattherd_scheduler.slurm.commands import ScontrolCall
from wattherd_scheduler.slurm.store import SlurmStore
from wattherd_scheduler.util.batch_names import DEPENDENCY_OPTIONS

BY_DEPENDENCY = "the failure of a job before it"
"""This stands in `cancelled_by` for a job whose dependency had failed before it was submitted."""


def dependency_terms(options: Mapping[str, Any], state_of: Callable[[str], State]) -> tuple[list[str], bool]:
    """Return the terms of --dependency, and whether it can never be met. Slurm may have forgotten an ended job."""
    terms, is_doomed = ["singleton"] if options.get("singleton") else [], False
    for kind, option in DEPENDENCY_OPTIONS.items():
        for id in options.get(option, ()):
            state = state_of(id)
            if state not in ENDED or (kind == "aftercorr" and state != "done"):
                terms.append(f"{kind}:{id}")
            elif kind == ("afternotok" if state == "done" else "afterok"):
                is_doomed = True
    return terms, is_doomed


def update_calls(id: str, changes: Mapping[str, Any], options: Mapping[str, Any]) -> Iterator[ScontrolCall]:
    """Yield the calls for these changes. The host may do more than the job's owner, who gets no more through it."""
    limit = changes.get("time_limit") or math.inf
    if "cores" in changes or ("time_limit" in changes and limit > options.get("time_limit", 0)):
        raise JobError("under Slurm, a job's cores cannot be changed or its time limit raised here; submit it again")
    if changes.get("priority", 0) > 0:
        raise JobError("Slurm lets a priority only be lowered; give one of 0 or less")
    words: dict[str, Callable[[Any], str]] = {
        "name": lambda name: f"JobName={name}",
        "account": lambda account: f"Account={account}",
        "priority": lambda priority: f"Nice={-priority}",
        "memory_mb": lambda size: f"MinMemoryNode={size}",
        "time_limit": lambda seconds: f"TimeLimit={math.ceil(seconds / 60)}",
        "at_once": lambda count: f"ArrayTaskThrottle={count}",
        "begin": lambda moment: f"StartTime={slurm_time(moment or 0)}",
    }
    if settings := [words[name](value) for name, value in changes.items() if name not in ("hold", "tier")]:
        yield "update", f"JobId={id}", *settings
    if "hold" in changes:
        yield "uhold" if changes["hold"] else "release", id


def tasks_to_requeue(store: SlurmStore, named: Sequence[JobView], running: bool) -> dict[int, list[int]]:
    """Return the tasks to run again, by job and in order: those named, and their cancelled dependants."""
    found: dict[int, set[int]] = {}
    for view in named:
        job, task = parse_id(view.id)
        if not view.command:
            raise JobError(f"job {job} calls a function, which cannot be requeued under Slurm; submit it again")
        counts = view.tasks or {view.state: 1}
        states = ["failed" if counts.get("failed") else "cancelled", *(["running"] if running else [])]
        numbers = {number for state in states for number in _numbers(store, job, state)}
        found.setdefault(job, set()).update(numbers if task == NO_INDEX else numbers & {task})
    query = "SELECT job, options FROM jobs WHERE job > ? AND options LIKE '%after_%' AND cancelled_by IN ('', ?)"
    for job, text in store.query(f"{query} ORDER BY job", min(found), BY_DEPENDENCY):
        options, cancelled = json.loads(text), _numbers(store, job, "cancelled")
        if any(found.get(parse_id(id)[0]) for id in options.get("after_ok", ())):
            found.setdefault(job, set()).update(cancelled)
        for id in options.get("after_corr", ()):
            found.setdefault(job, set()).update(cancelled & found.get(int(id), set()))
    return {job: sorted(numbers) for job, numbers in sorted(found.items()) if numbers}


def requeue_calls(store: SlurmStore, tasks: Mapping[int, Sequence[int]]) -> Iterator[ScontrolCall]:
    """Yield the calls that requeue these tasks. A dependant is held until Slurm has its dependency again."""
    for job, numbers in tasks.items():
        options = json.loads(store.query("SELECT options FROM jobs WHERE job = ?", job)[0][0])
        ids = ",".join(task_id(job, number) for number in numbers)
        terms = [f"aftercorr:{id}" for id in options.get("after_corr", ()) if int(id) in tasks]
        for other, task in map(parse_id, options.get("after_ok", ())):
            # To Slurm an array stays failed, whatever becomes of its tasks, so each that is not done is named.
            query = "SELECT number FROM tasks WHERE job = ? AND state != 'done' AND ? IN (number, ?)"
            terms += [f"afterok:{task_id(other, row[0])}" for row in store.query(query, other, task, NO_INDEX)]
        if not terms:
            yield "requeue", ids
            continue
        yield "requeuehold", ids
        yield "update", f"JobId={ids}", f"Dependency={','.join(terms)}"
        yield "release", ids


def _numbers(store: SlurmStore, job: int, state: str) -> set[int]:
    return {row[0] for row in store.query("SELECT number FROM tasks WHERE job = ? AND state = ?", job, state)}
