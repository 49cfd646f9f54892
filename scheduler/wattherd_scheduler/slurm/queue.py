"""Slurm's jobs, as `squeue` tells of them."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from wattherd_scheduler.slurm.parse import counts, exit_status, given, indices, megabytes, seconds
from wattherd_scheduler.util.hostlist import expand

_NEEDS = (
    *("Partition", "NumNodes", "NumCPUs", "MinCpus", "tres-alloc", "Feature", "tres-per-node", "tres-per-job"),
    *("ReqNodes", "ExcNodes", "Reservation", "OverSubscribe"),
)
_REST = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "State", "Reason", "Dependency", "PriorityLong", "Nice"),
    *("UserID", "UserName", "Name", "Command", "Comment", "STDOUT", "WorkDir", "NodeList", "Requeue", "BatchFlag"),
    *("RestartCnt", "TimeLimit", "TimeUsed", "SubmitTime", "StartTime", "EndTime", "exit_code", "Deadline"),
    "EligibleTime",
)
FIELDS = (*_REST, *_NEEDS)
ON_NODES = frozenset({"RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "STAGE_OUT"})
WAITING = frozenset({"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"})
_WANTS_NODES = ("None", "Resources", "Priority", "ReqNodeNotAvail", "Nodes required", "NodeDown", "WaitingForSched")
"""Any other reason, such as a hold, a licence or an account's limit, would outlast the waking of a node."""


class Needs(NamedTuple):
    """What a job asks of each of `width` nodes."""

    partitions: frozenset[str]
    width: int = 1
    cpus: int = 1
    memory_mb: int = 0
    gres: tuple[tuple[str, int], ...] = ()
    constraint: str = ""
    required: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    reservation: str = ""
    is_exclusive: bool = False
    total_cpus: int = 1


class SlurmJob(NamedTuple):
    """A job, one task of an array, or all of an array's tasks that are in the same state and have never run."""

    id: int
    """Slurm's own, as in SLURM_JOB_ID."""
    state: str
    needs: Needs
    array: int = 0
    indices: tuple[range, ...] = ()
    at_once: int = 0
    leader: int = 0
    """The first part of a heterogeneous job."""
    reason: str = "None"
    dependency: str = ""
    priority: int = 1
    nice: int = 0
    uid: int = 0
    user: str = ""
    name: str = ""
    command: str = ""
    marks: frozenset[str] = frozenset()
    """The words of its comment."""
    output: str = ""
    folder: str = ""
    nodes: tuple[str, ...] = ()
    may_requeue: bool = True
    restarts: int = 0
    limit: int | None = None
    used: int = 0
    """Both in seconds, with the time asleep."""
    submitted: float = 0.0
    started: float | None = None
    ended: float | None = None
    exit_code: int = 0
    deadline: float | None = None
    begins: float = 0.0
    """When it may start, if later than its submission. Slurm gives `BeginTime` as the reason only at its next pass."""

    @property
    def tasks(self) -> int:
        return sum(map(len, self.indices)) or 1

    @property
    def saves(self) -> bool:
        return "checkpoint" in self.marks

    @property
    def label(self) -> str:
        return f"{self.array}_{self.indices[0][0]}" if self.indices else str(self.id)

    def wants_nodes(self, now: float) -> bool:
        is_free = self.state == "PENDING" and self.priority > 0 and not self.dependency and self.begins <= now
        return is_free and self.reason.startswith(_WANTS_NODES)


def parse_jobs(rows: Iterable[tuple[str, ...]]) -> list[SlurmJob]:
    return [_job(row) for row in rows]


def _job(row: tuple[str, ...]) -> SlurmJob:
    id, array, tasks, leader, state, reason, dependency, priority, nice, uid, user, name, command = row[:13]
    comment, output, folder, nodes, requeue, batch, restarts, limit, used, submit, start, end, status = row[13:26]
    deadline, eligible = row[26:28]
    tasks, _, at_once = given(tasks).partition("%")
    return SlurmJob(
        int(id),
        state,
        _needs(row[len(_REST) :]),
        int(array) if tasks else 0,
        indices(tasks) if tasks else (),
        int(at_once or 0),
        int(given(leader) or 0),
        reason,
        given(dependency),
        int(priority),
        int(nice),
        int(uid),
        user,
        name,
        given(command),
        _marks(comment),
        given(output),
        folder,
        _names(nodes),
        requeue == "1" and batch != "0",
        int(restarts),
        seconds(limit),
        seconds(used) or 0,
        float(submit),
        float(start) if start.isdigit() else None,
        float(end) if end.isdigit() else None,
        exit_status(status),
        float(deadline) if deadline.isdigit() else None,
        float(eligible) if eligible.isdigit() and eligible != submit else 0.0,
    )


@lru_cache(1024)
def _marks(comment: str) -> frozenset[str]:
    return frozenset(re.findall(r"[\w.-]+", given(comment).lower()))


def _names(text: str) -> tuple[str, ...]:
    try:
        return expand(text) if given(text) else ()
    except ValueError:  # an owner's own list, which Slurm has yet to refuse
        return (text,)


def _count(text: str) -> int:
    """The least of a range such as `2-4`. Large numbers may come as `2K`."""
    found = re.match(r"([0-9.]+)(K?)", text)
    return max(1, round(float(found[1]) * (1024 if found[2] else 1))) if found else 1


@lru_cache(20_000)
def _needs(row: tuple[str, ...]) -> Needs:
    partitions, nodes, cpus, least_cpus, resources, constraint, node_gres, job_gres, required, excluded = row[:10]
    width = max(_count(nodes), len(_names(required)))
    return Needs(
        frozenset(partitions.split(",")),
        width,
        max(_count(least_cpus), _count(cpus) // width),
        megabytes(resources) // width,
        counts(node_gres) or tuple((name, math.ceil(count / width)) for name, count in counts(job_gres)),
        given(constraint),
        _names(required),
        _names(excluded),
        given(row[10]),
        row[11] == "NO",
        _count(cpus),
    )
