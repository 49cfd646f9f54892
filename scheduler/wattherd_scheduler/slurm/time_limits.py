"""Gives jobs back the time for which they were asleep, by raising their time limits. It is pure."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from wattherd_scheduler.agent.slurm.throttle import AHEAD_SECONDS
from wattherd_scheduler.slurm.commands import MAX_CALLS, MAX_JOBS_PER_CALL, ScontrolCall
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, SlurmJob

NEAR_SECONDS = 900
"""Each change takes a call, so it waits until a job is so near its limit, or is owed a quarter of what it has left."""


class TimeLimit(NamedTuple):
    """The limit that a job's owner asked for and the highest that wattherd has given it, in minutes."""

    asked: int
    given: int


def adjust(
    snapshot: ClusterSnapshot, asleep: Mapping[int, float], duties: Mapping[int, float], limits: Mapping[int, TimeLimit]
) -> tuple[dict[int, TimeLimit], list[ScontrolCall]]:
    """Return the jobs' new limits, and the `scontrol` calls that set them, the most urgent first.

    A requeued job gets its own limit back: with one above its partition's, it would never start again.
    """
    standing: dict[int, TimeLimit] = {}
    due: dict[int, list[tuple[float, int, TimeLimit | None]]] = {}  # by new minutes: seconds left, id, new limit
    for id in asleep.keys() | limits.keys():
        job = snapshot.by_id.get(id)
        if job is None or job.limit is None:
            continue
        limit = standing[id] = _rebased(job.limit // 60, limits.get(id), asleep.get(id, 0.0))
        if job.state == "PENDING" and job.limit // 60 > limit.asked:
            due.setdefault(limit.asked, []).append((NEAR_SECONDS, id, None))
        elif job.state == "PENDING":
            standing.pop(id, None)
        elif job.state == "RUNNING" and (minutes := _raised(job, limit, asleep.get(id, 0.0), duties.get(id, 1.0))):
            due.setdefault(minutes, []).append((job.limit - job.used, id, limit._replace(given=minutes)))
    calls: list[ScontrolCall] = []
    for minutes in sorted(due, key=lambda minutes: min(due[minutes]))[:MAX_CALLS]:
        jobs = sorted(due[minutes])[:MAX_JOBS_PER_CALL]
        standing |= {id: limit for _, id, limit in jobs if limit}
        ids = ",".join(snapshot.by_id[id].label for _, id, _ in jobs)
        calls.append(("update", f"JobId={ids}", f"TimeLimit={minutes}"))
    return standing, calls


def _rebased(shown: int, limit: TimeLimit | None, asleep: float) -> TimeLimit:
    """Take in the limit that Slurm shows. A rise that sleep accounts for is an agent's; any other is the owner's."""
    if limit is None or shown < limit.asked:
        return TimeLimit(shown, shown)
    if asleep and limit.given < shown <= limit.asked + math.ceil((asleep + AHEAD_SECONDS) / 60):
        return TimeLimit(limit.asked, shown)
    return TimeLimit(limit.asked + shown - limit.given, shown) if shown > limit.given else limit


def _raised(job: SlurmJob, limit: TimeLimit, asleep: float, duty: float) -> int:
    """Return the job's new limit in minutes, or 0 if no change is due."""
    assert job.limit is not None
    owed, left = limit.asked * 60 + asleep - job.limit, job.limit - job.used
    if owed <= 0 or (left > NEAR_SECONDS and owed < left / 4):
        return 0
    return limit.asked + math.ceil((asleep + (1 - duty) * AHEAD_SECONDS) / 60)
