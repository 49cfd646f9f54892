"""Which of Slurm's jobs may use rented nodes, and what keeps every other job off them. Pure.

Rented nodes are in partitions of their own. A job gets those partitions only while its course names a rented node.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from wattherd_scheduler.api.cloud import CloudJob, Placement, RunningTask
from wattherd_scheduler.api.nodes import arch_name
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle
from wattherd_scheduler.slurm.queue import ON_NODES, Needs, SlurmJob
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot
from wattherd_scheduler.slurm.time_limits import TimeLimit
from wattherd_scheduler.slurm.wants import Matcher, startable
from wattherd_scheduler.util.hostlist import compress

MOST_CALLS = 20


class Home(NamedTuple):
    """Where a job could run before it was steered."""

    partitions: list[str]
    excluded: list[str]


def allowed(picture: ClusterSnapshot) -> dict[int, list[SlurmJob]]:
    """The tasks that run or lack only a node, of each job that allows the cloud."""
    found: dict[int, list[SlurmJob]] = defaultdict(list)
    for job in picture.jobs:
        if "cloud" in job.marks and job.needs.width == 1 and job.may_requeue:
            is_free = job.state == "PENDING" and job.priority > 0 and not job.dependency
            found[job.array or job.id] += [job] if is_free or job.state in ON_NODES else []
    return {number: parts for number, parts in found.items() if parts}


def at_home(job: SlurmJob, homes: Mapping[int, Home]) -> Needs:
    home = homes.get(job.array or job.id)
    return (
        job.needs._replace(partitions=frozenset(home.partitions), excluded=tuple(home.excluded)) if home else job.needs
    )


def homesick(picture: ClusterSnapshot, rented: Iterable[str], homes: Mapping[int, Home]) -> list[tuple[SlurmJob, int]]:
    """Running jobs that would come back from the cloud if a node were woken for them."""
    away = (job for name in rented for job in picture.on_node.get(name, ()) if job.saves and job.may_requeue)
    return [(job._replace(needs=at_home(job, homes)), 1) for job in away]


def describe(
    keeper: NodeLifecycle,
    matcher: Matcher,
    homes: Mapping[int, Home],
    speeds: Mapping[str, float],
    coming: set[str],
    asleep: Mapping[int, float],
    credits: Mapping[int, TimeLimit],
) -> list[CloudJob]:
    """`speeds` has speed times duty for each node that is up."""
    picture, saved = keeper.picture, keeper.saved
    jobs, found = allowed(picture), []
    waiting: dict[int, int] = defaultdict(int)
    for job, tasks in startable(picture) if jobs else ():
        waiting[job.array or job.id] += tasks
    for number, parts in jobs.items():
        first, needs = parts[0], at_home(parts[0], homes)
        able = matcher.names(matcher.able(needs)[0])
        each = _marked(first, "expect") or (credits[first.id].asked * 60 if first.id in credits else first.limit)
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
                arch=arch_name(next(_values(first, "arch"), "")),
                deadline=_marked(first, "deadline") or first.deadline,
                waiting=waiting[number],
                running=tuple(
                    RunningTask(j.label, j.nodes[0], speeds.get(j.nodes[0], 1.0), unsaved[j.id]) for j in running
                ),
                seconds=sum(seconds * tasks for seconds, tasks in left) if left else None,
                task_seconds=max(left, default=(0.0, 0))[0],
                movable=first.saves,
                home_able=bool(able),
                home_slots=matcher.room(needs),
                home_speed=min((speeds[name] for name in able if name in speeds), default=0.0),
                home_coming=not coming.isdisjoint(able),
            )
        )
    return found


def steer(
    picture: ClusterSnapshot, courses: Mapping[str, Placement], homes: Mapping[int, Home]
) -> tuple[dict[int, Home], list[tuple[str, ...]]]:
    """The homes to remember, and the `scontrol` calls that put each pending job on its course."""
    jobs = allowed(picture) if courses or homes else {}
    listed = {job.array or job.id for job in picture.jobs} if homes else set()
    kept = {number: home for number, home in homes.items() if number in listed}
    changes = defaultdict(list)
    for number, parts in jobs.items():
        course = courses.get(str(number), Placement())
        rented = {name for name in course.rented if name in picture.nodes}
        if not rented and number not in kept:
            continue
        home = kept.setdefault(number, Home(sorted(parts[0].needs.partitions), list(parts[0].needs.excluded)))
        away = {partition for name in rented for partition in picture.nodes[name].partitions}
        partitions = [*home.partitions * (course.home or not away), *sorted(away - set(home.partitions))]
        others = {name for name, node in picture.nodes.items() if node.partitions & away} - rented
        excluded = others | set(home.excluded)
        for job in parts:
            if job.state == "PENDING" and (job.needs.partitions, set(job.needs.excluded)) != (
                frozenset(partitions),
                excluded,
            ):
                changes[",".join(partitions), compress(excluded)].append(str(number) if job.tasks > 1 else job.label)
    calls: list[tuple[str, ...]] = [
        ("update", f"JobId={','.join(ids[:500])}", f"Partition={partitions}", f"ExcNodeList={excluded}")
        for (partitions, excluded), ids in changes.items()
    ]
    return kept, calls[:MOST_CALLS]


def _values(job: SlurmJob, word: str) -> Iterator[str]:
    """What follows the dash of a word such as `expect-600` in the job's comment."""
    return (mark.removeprefix(f"{word}-") for mark in sorted(job.marks) if mark.startswith(f"{word}-"))


def _marked(job: SlurmJob, word: str) -> float | None:
    return next((float(text) for text in _values(job, word) if text.isdecimal() and len(text) < 14), None)
