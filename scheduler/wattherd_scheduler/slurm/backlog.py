"""Slurm's jobs in the terms of the estimates. As in Slurm's own, a job is taken to run until its time limit."""

import heapq
import math
import re
from collections.abc import Mapping

from wattherd_scheduler.api.estimates import MAX_JOBS, Backlog, NodeSet, RunningWork, WaitingWork
from wattherd_scheduler.api.outlook import Outlook
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, SlurmJob

_ALL_NODES = NodeSet("", math.inf)
_AWAITED = re.compile(r":([0-9]+(?:_[0-9]+)?)")


def backlog(snapshot: ClusterSnapshot, outlook: Outlook, now: float) -> Backlog:
    """Return the running jobs and the first of the pending ones, which all stand in one line by Slurm's priority."""
    running = [
        RunningWork(job.label, str(job.number), "", _ALL_NODES, _cores(job), _seconds_left(job, job.used))
        for job in snapshot.running
    ]
    parts: dict[int, list[SlurmJob]] = {}
    for job in snapshot.jobs:
        if job.state == "PENDING":
            parts.setdefault(job.number, []).append(job)
    first = heapq.nsmallest(MAX_JOBS, parts, key=lambda number: (-parts[number][0].priority, number))
    waiting = [_waiting(parts, number) for number in first]
    return Backlog(now, outlook, running, waiting, frozenset(map(str, parts.keys() - set(first))))


def _waiting(parts: Mapping[int, list[SlurmJob]], number: int) -> WaitingWork:
    job, tasks = parts[number][0], sum(part.tasks for part in parts[number])
    after = tuple(_AWAITED.findall(job.dependency))
    is_held = not job.priority or (job.dependency and not after)
    needs = _ALL_NODES, _cores(job), _seconds_left(job, 0)
    return WaitingWork(str(number), "", *needs, tasks, job.at_once, math.inf if is_held else job.eligible, after)


def _cores(job: SlurmJob) -> float:
    return max(job.needs.total_cpus, job.needs.cpus * job.needs.width)


def _seconds_left(job: SlurmJob, used: float) -> float:
    return math.inf if job.limit is None else max(0.0, job.limit - used)
