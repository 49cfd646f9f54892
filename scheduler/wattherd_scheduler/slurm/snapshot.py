"""A snapshot of Slurm's nodes, jobs and reservations, parsed from `sinfo`, `squeue` and `scontrol`.

Taking one needs two commands whatever the cluster's size, one more if there are reservations, and one more
under a Slurm whose `squeue --Format` has no column for excluded nodes.
"""

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from wattherd_scheduler.api.losses import STUCK_LOSSES
from wattherd_scheduler.api.tiers import NORMAL_TIER, TIER_RANKS, Tier
from wattherd_scheduler.slurm import parse
from wattherd_scheduler.slurm.commands import SlurmClient, reading
from wattherd_scheduler.slurm.parse import integer, optional
from wattherd_scheduler.slurm.settings import ClusterSettings
from wattherd_scheduler.util.hostlist import expand

REASON_PREFIX = "wattherd: "
"""This begins every reason that wattherd gives a node, which tells them from an administrator's."""
_NODE_COLUMNS = (
    *("NodeList", "PartitionName", "Available", "OverSubscribe", "StateComplete", "CPUsState", "Memory", "AllocMem"),
    *("Features", "Gres", "GresUsed", "Disk", "MaxCPUsPerNode", "Reason"),
)
_POWER_OFF_REASONS = ("Not responding", "Node unexpectedly rebooted", "ResumeTimeout reached")
"""Slurm gives these reasons to a node that was merely off."""
_SUFFIXES = {"*": "not_responding", "~": "powered_down", "#": "powering_up", "%": "powering_down", "!": "power_down"}
_SUFFIXES |= {"$": "maintenance", "@": "reboot_requested", "^": "reboot_issued", "-": "planned"}
_SPELLINGS = {"alloc": "allocated", "mix": "mixed", "unk": "unknown", "futr": "future", "power": "powered_down"}
_SPELLINGS |= {"drained": "drain", "draining": "drain", "drng": "drain", "failing": "fail", "failg": "fail"}
_SPELLINGS |= {"comp": "completing", "maint": "maintenance", "resv": "reserved", "inval": "invalid_reg"}
_BASES = ("idle", "allocated", "mixed", "down", "unknown", "future", "error")
_ADMIN_FLAGS = frozenset({"fail", "maintenance", "reboot_requested", "reboot_issued", "invalid_reg"})
POWER_FLAGS = frozenset({"power_down", "powering_down", "powered_down", "powering_up"})
_NEEDS_COLUMNS = (
    *("Partition", "NumNodes", "NumCPUs", "MinCpus", "tres-alloc", "Feature", "tres-per-node", "tres-per-job"),
    *("ReqNodes", "ExcNodes", "Reservation", "NumTasks", "tres-per-task", "Sockets", "tres-per-socket"),
    *("cpus-per-tres", "MinTmpDisk"),
)
_EXCLUSIVE_COLUMN_SINCE = (26, 5)
"""From this release on, OverSubscribe is "NO" for every ordinary job, and `--exclusive` has a column of its own."""
_EXCLUDED_COLUMN_SINCE = (24, 11)
"""This release is known to fill the column ExcNodes. 22.05 leaves it empty, and shows those nodes only as `%x`."""
_WHOLE_NODES = {"OverSubscribe": ("NO", "TOPO"), "Exclusive": ("NODE", "TOPO")}
_JOB_COLUMNS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "State", "Reason", "Dependency", "PriorityLong", "Nice"),
    *("UserID", "UserName", "Name", "Command", "Comment", "STDOUT", "WorkDir", "NodeList", "Requeue", "BatchFlag"),
    *("RestartCnt", "TimeLimit", "TimeUsed", "SubmitTime", "StartTime", "EndTime", "exit_code", "Deadline"),
    *("EligibleTime", "Account", "QOS", *_NEEDS_COLUMNS),
)
ON_NODES = frozenset({"RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "STAGE_OUT"})
WAITING = frozenset({"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"})
_WANTS_NODES = ("None", "Resources", "Priority", "ReqNodeNotAvail", "Nodes required", "NodeDown", "WaitingForSched")
"""Any other reason, such as a hold, a licence or an account's limit, would outlast the waking of a node."""


class SlurmNode(NamedTuple):
    """A node as slurmctld sees it. `base` and `flags` are the two parts of its state."""

    base: str
    flags: frozenset[str]
    reason: str = ""
    cpus: int = 1
    used_cpus: int = 0
    memory_mb: int = 0
    used_memory_mb: int = 0
    features: frozenset[str] = frozenset()
    gres: tuple[tuple[str, int], ...] = ()
    """Each resource is counted under its name, and again under its name and type."""
    used_gres: tuple[tuple[str, int], ...] = ()
    partitions: frozenset[str] = frozenset()
    """Only the partitions that are up are listed."""
    disk_mb: int = 0

    @property
    def is_ours(self) -> bool:
        return self.reason.startswith(REASON_PREFIX)

    @property
    def is_admins(self) -> bool:
        """Say whether a person or a health check has taken it out of service."""
        if self.flags & _ADMIN_FLAGS or self.base == "future":
            return True
        if self.is_ours:
            return False
        if "drain" in self.flags:
            return True
        is_out = self.base == "down" or "powering_down" in self.flags
        return is_out and bool(self.reason) and not self.reason.startswith(_POWER_OFF_REASONS)

    @property
    def answers(self) -> bool:
        """Say whether, as far as slurmctld knows, its slurmd runs and it is not to be powered down."""
        return (
            self.base not in ("unknown", "future")
            and "not_responding" not in self.flags
            and not self.flags & POWER_FLAGS
        )

    @property
    def takes_jobs(self) -> bool:
        return self.answers and self.base != "down" and "drain" not in self.flags


class Partitions(NamedTuple):
    """How the partitions share their nodes among jobs."""

    exclusive: frozenset[str] = frozenset()
    """These give each job whole nodes."""
    max_cpus: Mapping[str, int] = {}
    """These use at most so many CPUs of a node."""


class Reservation(NamedTuple):
    """A reservation that is in force."""

    name: str
    nodes: frozenset[str]
    is_fixed: bool
    """It keeps its nodes. In any other reservation, Slurm replaces a node that is drained."""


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
    disk_mb: int = 0
    total_gres: tuple[tuple[str, int], ...] = ()
    """It asks for these by the job or by the task, so Slurm may spread them over more nodes than `width`."""
    is_private: bool = False
    """It shares a node only with jobs of its own user or label."""


class SlurmJob(NamedTuple):
    """A job, one task of an array, or all of an array's tasks that are in the same state and have never run."""

    id: int
    """This is Slurm's own id, as in SLURM_JOB_ID."""
    state: str
    needs: Needs
    array: int = 0
    indices: tuple[range, ...] = ()
    at_once: int = 0
    leader: int = 0
    """For a part of a heterogeneous job, this is the id of its first part."""
    reason: str = "None"
    dependency: str = ""
    priority: int = 1
    nice: int = 0
    uid: int = 0
    user: str = ""
    name: str = ""
    command: str = ""
    tags: frozenset[str] = frozenset()
    """These are the words of its comment, such as `checkpoint` or `cloud`."""
    output: str = ""
    folder: str = ""
    nodes: tuple[str, ...] = ()
    may_requeue: bool = True
    restarts: int = 0
    limit: int | None = None
    used: int = 0
    """`limit` and `used` are in seconds, and count the time asleep."""
    submitted: float = 0.0
    started: float | None = None
    ended: float | None = None
    exit_code: int = 0
    deadline: float | None = None
    eligible: float = 0.0
    """It may not start before this time. Slurm gives `BeginTime` as the reason only at its next pass."""
    account: str = ""
    qos: str = ""

    @property
    def tier(self) -> Tier:
        """Return the tier that its QOS names. Anyone can write a comment, so a comment can only lower it."""
        named = (tier for tier in TIER_RANKS if tier == self.qos)
        return "slowed-first" if "slowed-first" in self.tags else next(named, NORMAL_TIER)

    @property
    def tasks(self) -> int:
        return sum(map(len, self.indices)) or 1

    @property
    def checkpoints(self) -> bool:
        return "checkpoint" in self.tags

    @property
    def keeps_work(self) -> bool:
        """Say whether it goes on after a requeue, from a checkpoint or from its own files."""
        return self.checkpoints or "resumes" in self.tags

    @property
    def losses(self) -> int:
        """Return how often it has been requeued with the loss of all its work."""
        return 0 if self.keeps_work else self.restarts

    @property
    def number(self) -> int:
        """Return the id by which its owner knows the whole job or array."""
        return self.array or self.id

    @property
    def label(self) -> str:
        """Return its name for `scontrol`: `12`, or `12_3` for a task of an array."""
        return f"{self.array}_{self.indices[0][0]}" if self.indices else str(self.id)

    def wants_nodes(self, now: float) -> bool:
        """Return whether it waits for nothing but nodes."""
        is_free = self.state == "PENDING" and self.priority > 0 and not self.dependency and self.eligible <= now
        return is_free and self.reason.startswith(_WANTS_NODES)


@dataclass(frozen=True)
class ClusterSnapshot:
    """All that one poll of Slurm shows."""

    nodes: dict[str, SlurmNode] = field(default_factory=dict)
    jobs: list[SlurmJob] = field(default_factory=list)
    """The jobs are read after the nodes, so a node that shows as drained has no job that is missing here."""
    exclusive: frozenset[str] = frozenset()
    """These partitions give each job whole nodes."""
    reservations: tuple[Reservation, ...] = ()
    taken: float = 0.0
    """The poll began at this time, in seconds since the epoch."""
    max_cpus: Mapping[str, int] = field(default_factory=dict)
    """These partitions use at most so many CPUs of a node."""

    @cached_property
    def by_id(self) -> dict[int, SlurmJob]:
        return {job.id: job for job in self.jobs}

    @cached_property
    def running(self) -> list[SlurmJob]:
        return [job for job in self.jobs if job.state in ON_NODES]

    @cached_property
    def stuck(self) -> list[str]:
        """Return the jobs that have lost their work again and again, and have not ended."""
        return [job.label for job in self.jobs if job.losses >= STUCK_LOSSES and job.state in (*ON_NODES, "PENDING")]

    @cached_property
    def on_node(self) -> dict[str, list[SlurmJob]]:
        found = defaultdict(list)
        for job in self.running:
            for name in job.nodes:
                found[name].append(job)
        return dict(found)


def take_snapshot(
    slurm: SlurmClient, ours: Iterable[str] = (), settings: ClusterSettings | None = None
) -> ClusterSnapshot:
    """Read the whole cluster. `ours` are the nodes that had wattherd's reason in the last poll, or were given it."""
    taken, settings = time.time(), settings or ClusterSettings()
    nodes, partitions = read_nodes(slurm)
    reclaim(nodes, ours)
    for name in nodes.keys() & settings.set_aside.keys():
        node, kept = nodes[name], settings.set_aside[name]
        nodes[name] = node._replace(cpus=max(1, node.cpus - kept.cpus), memory_mb=node.memory_mb - kept.memory_mb)
    sharing = "Exclusive" if settings.version >= _EXCLUSIVE_COLUMN_SINCE else "OverSubscribe"
    with reading("squeue or scontrol"):
        rows = slurm.table("squeue", ["--states=all", "--sort=i"], (*_JOB_COLUMNS, sharing))
        jobs = [_parse_job(row, sharing) for row in rows]
        if jobs and settings.version and settings.version < _EXCLUDED_COLUMN_SINCE:
            jobs = _with_excluded(jobs, slurm.run("squeue", "--noheader", "--all", "--states=all", "--format=%A %x"))
        is_reserved = any(not node.flags.isdisjoint(("reserved", "maintenance")) for node in nodes.values())
        reserved = slurm.run("scontrol", "--oneliner", "show", "reservation") if is_reserved else ""
        return ClusterSnapshot(
            nodes, jobs, partitions.exclusive, _parse_reservations(reserved), taken, partitions.max_cpus
        )


def read_nodes(slurm: SlurmClient) -> tuple[dict[str, SlurmNode], Partitions]:
    """Return the nodes by name, and how the partitions share them."""
    with reading("sinfo"):
        return _parse_nodes(slurm.table("sinfo", ["--exact"], _NODE_COLUMNS))


def parse_state(text: str) -> tuple[str, frozenset[str]]:
    """Return the base state and the flags, from any version's spelling: `mix#`, `MIXED#+CLOUD`, `idle+drain`."""
    words = [
        _SUFFIXES.get(word) or _SPELLINGS.get(word, word) for word in re.findall(r"[a-z_]+|[^a-z_+]", text.lower())
    ]
    base = next((word for word in words if word in _BASES), "idle")
    return base, frozenset(words) - {base}


def _parse_nodes(rows: Iterable[tuple[str, ...]]) -> tuple[dict[str, SlurmNode], Partitions]:
    """Parse sinfo's rows, in which alike nodes share one row for each partition that they are in."""
    nodes: dict[str, SlurmNode] = {}
    joined: dict[tuple[frozenset[str], frozenset[str]], frozenset[str]] = {}
    exclusive, max_cpus = set(), {}
    for row in rows:
        names, partition, up, sharing, state, cpus, memory, used_memory, features, gres, used_gres = row[:11]
        disk, most_cpus, reason = row[11:]
        if not names:
            continue
        members = expand(names)
        used, _, _, total = (integer(number) // len(members) for number in cpus.split("/"))
        partitions = frozenset([partition] if up in ("up", "drain") else ())
        if sharing == "EXCLUSIVE":
            exclusive.add(partition)
        if most_cpus.isdigit():
            max_cpus[partition] = integer(most_cpus)
        node = SlurmNode(
            *parse_state(state),
            "" if reason == "none" else optional(reason),
            max(1, total),
            used,
            integer(memory.rstrip("+")),
            integer(used_memory),
            frozenset(filter(None, optional(features).split(","))),
            parse.gres(gres),
            parse.gres(used_gres),
            partitions,
            integer(disk.rstrip("+")),
        )
        for name in members:
            if earlier := nodes.get(name):
                both = joined.setdefault((earlier.partitions, partitions), earlier.partitions | partitions)
                nodes[name] = node._replace(partitions=both)
            else:
                nodes[name] = node
    return nodes, Partitions(frozenset(exclusive), max_cpus)


def reclaim(nodes: dict[str, SlurmNode], ours: Iterable[str]) -> None:
    """Mark these nodes as wattherd's again where Slurm has changed the reason by itself.

    It overwrites the reason at an unannounced boot. It erases the reason when a powered-down node registers, if there
    is an accounting database, and in 26.05 always. A person cannot drain a node without giving one.
    """
    for name in ours:
        if (node := nodes.get(name)) and node.reason.startswith(_POWER_OFF_REASONS):
            nodes[name] = node._replace(reason=REASON_PREFIX + node.reason)
        elif node and "drain" in node.flags and not node.reason:
            nodes[name] = node._replace(reason=f"{REASON_PREFIX}starting")


def _parse_reservations(text: str) -> tuple[Reservation, ...]:
    found = []
    for line in text.splitlines():
        fields: Mapping[str, str] = dict(re.findall(r"(?:^| )(\w+)=(\S*)", line))
        if fields.get("State") == "ACTIVE":
            names, flags = optional(fields["Nodes"]), fields.get("Flags", "")
            is_fixed = "SPEC_NODES" in flags or "STATIC" in flags
            found.append(Reservation(fields["ReservationName"], frozenset(expand(names) if names else ()), is_fixed))
    return tuple(found)


def _parse_job(row: tuple[str, ...], sharing_column: str) -> SlurmJob:
    id, array, tasks, leader, state, reason, dependency, priority, nice, uid, user, name, command = row[:13]
    comment, output, folder, nodes, requeue, batch, restarts, limit, used, submit, start, end, status = row[13:26]
    deadline, eligible, account, qos = row[26:30]
    tasks, _, at_once = optional(tasks).partition("%")
    return SlurmJob(
        integer(id),
        state,
        _parse_needs(row[30:], sharing_column),
        integer(array) if tasks else 0,
        parse.indices(tasks) if tasks else (),
        integer(at_once or "0"),
        integer(optional(leader) or "0"),
        reason,
        optional(dependency),
        integer(priority),
        integer(nice),
        integer(uid),
        user,
        name,
        optional(command),
        _tags(comment),
        optional(output),
        folder,
        _names(nodes),
        requeue == "1" and batch != "0",
        integer(restarts),
        parse.seconds(limit),
        parse.seconds(used) or 0,
        float(integer(submit)),
        float(integer(start)) if start.isdigit() else None,
        float(integer(end)) if end.isdigit() else None,
        parse.exit_status(status),
        float(integer(deadline)) if deadline.isdigit() else None,
        float(integer(eligible)) if eligible.isdigit() and eligible != submit else 0.0,
        optional(account),
        optional(qos),
    )


def _with_excluded(jobs: list[SlurmJob], text: str) -> list[SlurmJob]:
    """Give the jobs their excluded nodes, from lines that each hold a job's id and its list."""
    excluded = {integer(id): _names(names) for id, names in re.findall(r"(?m)^([0-9]+) (\S+)$", text)}
    return [
        job._replace(needs=job.needs._replace(excluded=excluded[job.id])) if job.id in excluded else job for job in jobs
    ]


@lru_cache(1024)
def _tags(comment: str) -> frozenset[str]:
    return frozenset(re.findall(r"[\w.-]+", optional(comment).lower()))


def _names(text: str) -> tuple[str, ...]:
    try:
        return expand(text) if optional(text) else ()
    except ValueError:  # an owner's own list, which Slurm has yet to refuse
        return (text,)


def _count(text: str) -> int:
    """Parse a number, or the lower end of a range such as `2-4`. Large numbers may come as `2K`."""
    found = re.match(r"([0-9.]+)(K?)", text)
    return max(1, round(float(found[1]) * (1024 if found[2] else 1))) if found else 1


@lru_cache(20_000)
def _parse_needs(row: tuple[str, ...], sharing_column: str) -> Needs:
    partitions, nodes, cpus, min_cpus, resources, features, node_gres, job_gres, required, excluded, booked = row[:11]
    tasks, task_gres, sockets, socket_gres, cpus_per_gres, disk, sharing = row[11:]
    width = max(_count(nodes), len(_names(required)))
    total_gres = _gres(job_gres) | _gres(task_gres, _count(tasks))
    gres = Counter({name: math.ceil(count / width) for name, count in total_gres.items()})
    gres |= Counter(dict(parse.gres(node_gres))) | _gres(socket_gres, _count(sockets))
    cpus_for_gres = (gres[name] * count for name, count in parse.gres(cpus_per_gres))
    return Needs(
        frozenset(partitions.split(",")),
        width,
        max(_count(min_cpus), _count(cpus) // width, *cpus_for_gres),
        parse.megabytes(resources) // width,
        tuple(sorted(gres.items())),
        optional(features),
        _names(required),
        _names(excluded),
        optional(booked),
        sharing in _WHOLE_NODES[sharing_column],
        _count(cpus),
        parse.megabytes(f"mem={disk}"),
        tuple(sorted(total_gres.items())),
        sharing in ("USER", "MCS"),
    )


def _gres(resources: str, times: int = 1) -> Counter[str]:
    """Return so many times the generic resources in a list that may hold others, such as `cpu=2,gres/gpu=1`."""
    generic = ",".join(entry for entry in resources.split(",") if entry.startswith("gres"))
    return Counter({name: count * times for name, count in parse.gres(generic)})
