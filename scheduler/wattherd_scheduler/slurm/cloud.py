"""Finds the Slurm jobs that may use rented nodes, and keeps every other job off those. It is pure.

Rented nodes are in partitions of their own. A job gets those partitions only while its placement names a rented node.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from wattherd_scheduler.api.cloud import CloudJob, Placement, RunningTask
from wattherd_scheduler.api.nodes import arch_name
from wattherd_scheduler.slurm.commands import MAX_CALLS, MAX_JOBS_PER_CALL, ScontrolCall
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle
from wattherd_scheduler.slurm.matcher import Matcher, startable
from wattherd_scheduler.slurm.snapshot import ON_NODES, ClusterSnapshot, Needs, SlurmJob
from wattherd_scheduler.slurm.time_limits import TimeLimit
from wattherd_scheduler.util.hostlist import compress

_TOO_WIDE_FOR_HOME = ("PartitionNodeLimit", "PartitionConfig")
_MAX_REQUEUE_DELAY_SECONDS = 300.0
"""Slurm holds a requeued job back for `cred_expire`, 120 s by default. An instance can boot meanwhile."""


class Home(NamedTuple):
    """The partitions and excluded nodes that a job had before it was given rented nodes."""

    partitions: list[str]
    excluded: list[str]


def _cloud_tasks(snapshot: ClusterSnapshot) -> dict[int, list[SlurmJob]]:
    """Return the tasks that run or lack only a node, of each job that allows the cloud."""
    found: dict[int, list[SlurmJob]] = defaultdict(list)
    for job in snapshot.jobs:
        if "cloud" in job.tags and not job.leader and job.may_requeue:
            is_free = job.state == "PENDING" and job.priority > 0 and not job.dependency
            if is_free or job.state in ON_NODES:
                found[job.number].append(job)
    return found


def _lacks_only_instances(job: SlurmJob, now: float) -> bool:
    """Return whether a pending job that no node at home would help should have instances even so."""
    is_just_requeued = job.restarts > 0 and (job.reason == "BeginTime" or job.eligible > now)
    if is_just_requeued:
        return job.eligible <= now + _MAX_REQUEUE_DELAY_SECONDS
    return job.reason in _TOO_WIDE_FOR_HOME and job.eligible <= now


def _waiting_tasks(snapshot: ClusterSnapshot, jobs: Iterable[list[SlurmJob]]) -> Counter[int]:
    """Return for each job how many of its tasks could start on instances, by the time that those are up."""
    waiting = (job for parts in jobs for job in parts if job.state == "PENDING")
    freed = {job.id for job in waiting if _lacks_only_instances(job, snapshot.taken)}
    found = Counter[int]()
    for job, tasks in startable(snapshot, freed):
        found[job.number] += tasks
    return found


def _needs_at_home(job: SlurmJob, homes: Mapping[int, Home]) -> Needs:
    home = homes.get(job.number)
    if home is None:
        return job.needs
    return job.needs._replace(partitions=frozenset(home.partitions), excluded=tuple(home.excluded))


def returnable(
    snapshot: ClusterSnapshot, rented: Iterable[str], homes: Mapping[int, Home]
) -> list[tuple[SlurmJob, int]]:
    """Return, as `startable` does, the jobs that would come back from the cloud if a node were woken for them."""
    away = {job.id: job for name in rented for job in snapshot.on_node.get(name, ())}
    movable = (job for job in away.values() if job.checkpoints and job.may_requeue)
    return [(job._replace(needs=_needs_at_home(job, homes)), 1) for job in movable]


def describe(
    lifecycle: NodeLifecycle,
    matcher: Matcher,
    homes: Mapping[int, Home],
    speeds: Mapping[str, float],
    coming: set[str],
    asleep: Mapping[int, float],
    limits: Mapping[int, TimeLimit],
) -> list[CloudJob]:
    """Return the jobs as the cloud planner sees them. `speeds` has speed times duty for each node that is up."""
    snapshot, saved = lifecycle.snapshot, lifecycle.checkpointed_at
    jobs, found = _cloud_tasks(snapshot), []
    waiting = _waiting_tasks(snapshot, jobs.values()) if jobs else Counter()
    for number, parts in jobs.items():
        first, needs = parts[0], _needs_at_home(parts[0], homes)
        able = matcher.names(matcher.capable(needs)[0])
        each = _tag_number(first, "expect") or (limits[first.id].asked * 60 if first.id in limits else first.limit)
        ran = {job.id: max(0.0, job.used - asleep.get(job.id, 0.0)) for job in parts}
        left = [(max(0.0, each - ran[job.id]), job.tasks) for job in parts] if each else []
        running = [job for job in parts if job.state in ON_NODES and job.nodes]
        unsaved = {job.id: max(0.0, ran[job.id] - saved.get((job.id, job.restarts), 0)) for job in running}
        found.append(
            CloudJob(
                id=str(number),
                owner=first.user,
                cores=needs.cpus,
                memory_mb=needs.memory_mb,
                resources={name: count for name, count in needs.gres if ":" not in name},
                arch=arch_name(next(_tag_values(first, "arch"), "")),
                deadline=_tag_number(first, "deadline") or first.deadline,
                waiting=waiting[number],
                running=tuple(
                    RunningTask(
                        j.label, j.nodes[0], min(speeds.get(n, 1.0) for n in j.nodes), unsaved[j.id], j.nodes[1:]
                    )
                    for j in running
                ),
                seconds=sum(seconds * tasks for seconds, tasks in left) if left else None,
                task_seconds=max(left, default=(0.0, 0))[0],
                movable=first.checkpoints,
                home_able=bool(able),
                home_slots=matcher.room(needs),
                home_speed=min((speeds[name] for name in able if name in speeds), default=0.0),
                home_coming=not coming.isdisjoint(able),
                width=needs.width,
            )
        )
    return found


def apply_placements(
    snapshot: ClusterSnapshot, placements: Mapping[str, Placement], homes: Mapping[int, Home]
) -> tuple[dict[int, Home], list[ScontrolCall]]:
    """Return the homes to remember, and the `scontrol` calls that give each pending job its placement."""
    jobs = _cloud_tasks(snapshot) if placements or homes else {}
    listed = {job.number for job in snapshot.jobs} if homes else set()
    kept = {number: home for number, home in homes.items() if number in listed}
    changes = defaultdict(list)
    for number, parts in jobs.items():
        placement = placements.get(str(number), Placement())
        rented = {name for name in placement.rented if name in snapshot.nodes}
        if not rented and number not in kept:
            continue
        home = kept.setdefault(number, Home(sorted(parts[0].needs.partitions), list(parts[0].needs.excluded)))
        away = {partition for name in rented for partition in snapshot.nodes[name].partitions}
        own = home.partitions if placement.home or not away else []
        partitions = [*own, *sorted(away - set(home.partitions))]
        others = {name for name, node in snapshot.nodes.items() if node.partitions & away} - rented
        excluded = others | set(home.excluded)
        for job in parts:
            is_placed = job.needs.partitions == set(partitions) and set(job.needs.excluded) == excluded
            if job.state == "PENDING" and not is_placed:
                changes[",".join(partitions), compress(excluded)].append(str(number) if job.tasks > 1 else job.label)
    calls: list[ScontrolCall] = [
        ("update", f"JobId={','.join(ids[:MAX_JOBS_PER_CALL])}", f"Partition={partitions}", f"ExcNodeList={excluded}")
        for (partitions, excluded), ids in changes.items()
    ]
    return kept, calls[:MAX_CALLS]


def _tag_values(job: SlurmJob, word: str) -> Iterator[str]:
    """Yield what follows the dash of a word such as `expect-600` in the job's comment."""
    return (tag.removeprefix(f"{word}-") for tag in sorted(job.tags) if tag.startswith(f"{word}-"))


def _tag_number(job: SlurmJob, word: str) -> float | None:
    return next((float(text) for text in _tag_values(job, word) if text.isdecimal() and len(text) < 14), None)
