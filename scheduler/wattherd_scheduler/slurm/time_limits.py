"""Gives jobs back the time for which they were asleep, by raising their time limits. Pure."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from wattherd_scheduler.agent.slurm.time_limits import AHEAD_SECONDS
from wattherd_scheduler.slurm.queue import SlurmJob
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot

NEAR_SECONDS = 900
"""Each change takes a call, so it waits until a job is so near its limit, or is owed a quarter of what it has left."""
MOST_CALLS = 20


class TimeLimit(NamedTuple):
    """In minutes."""

    asked: int
    """The owner's own limit."""
    given: int
    """The highest that wattherd has set."""


def settle(
    picture: ClusterSnapshot, asleep: Mapping[int, float], duties: Mapping[int, float], credits: Mapping[int, TimeLimit]
) -> tuple[dict[int, TimeLimit], list[tuple[str, ...]]]:
    """The credits that stand after the `scontrol` calls that are also returned, the most urgent first.

    A requeued job gets its own limit back: with one above its partition's, it would never start again.
    """
    standing: dict[int, TimeLimit] = {}
    due: dict[int, list[tuple[float, int, TimeLimit | None]]] = {}
    for id in asleep.keys() | credits.keys():
        job = picture.by_id.get(id)
        if job is None or job.limit is None:
            continue
        credit = standing[id] = _rebased(job.limit // 60, credits.get(id), asleep.get(id, 0.0))
        if job.state == "PENDING" and job.limit // 60 > credit.asked:
            due.setdefault(credit.asked, []).append((NEAR_SECONDS, id, None))
        elif job.state == "PENDING":
            standing.pop(id, None)
        elif job.state == "RUNNING" and (minutes := _raised(job, credit, asleep.get(id, 0.0), duties.get(id, 1.0))):
            due.setdefault(minutes, []).append((job.limit - job.used, id, credit._replace(given=minutes)))
    calls: list[tuple[str, ...]] = []
    for minutes in sorted(due, key=lambda minutes: min(due[minutes])[:2])[:MOST_CALLS]:
        jobs = sorted(due[minutes])[:500]
        standing |= {id: credit for _, id, credit in jobs if credit}
        ids = ",".join(picture.by_id[id].label for _, id, _ in jobs)
        calls.append(("update", f"JobId={ids}", f"TimeLimit={minutes}"))
    return standing, calls


def _rebased(limit: int, credit: TimeLimit | None, asleep: float) -> TimeLimit:
    """A change that someone else has made is theirs to keep. One that sleep accounts for is an agent's."""
    if credit is None or limit < credit.asked:
        return TimeLimit(limit, limit)
    if asleep and credit.given < limit <= credit.asked + math.ceil((asleep + AHEAD_SECONDS) / 60):
        return TimeLimit(credit.asked, limit)
    return TimeLimit(credit.asked + limit - credit.given, limit) if limit > credit.given else credit


def _raised(job: SlurmJob, credit: TimeLimit, asleep: float, duty: float) -> int:
    assert job.limit is not None
    owed, left = credit.asked * 60 + asleep - job.limit, job.limit - job.used
    if owed <= 0 or (left > NEAR_SECONDS and owed < left / 4):
        return 0
    return credit.asked + math.ceil((asleep + (1 - duty) * AHEAD_SECONDS) / 60)
