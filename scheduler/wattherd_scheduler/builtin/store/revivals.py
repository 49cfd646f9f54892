"""Finds in the stored queue what a requeue is to run again."""

import sqlite3
from collections.abc import Collection, Iterator, Mapping

from wattherd_scheduler.api.jobs import NO_INDEX, JobError, parse_id
from wattherd_scheduler.builtin.core.model import Job
from wattherd_scheduler.builtin.core.steering import Revival
from wattherd_scheduler.builtin.store import rows

_ENDED_BADLY = "SELECT * FROM tasks WHERE job = ? AND state IN ('failed', 'cancelled') ORDER BY rank"
_DEPENDANTS = f"""{rows.JOBS} WHERE number > ? AND counts LIKE '%cancelled%' AND NOT is_dropped
    AND (request LIKE '%"after_ok"%' OR request LIKE '%"after_corr"%') ORDER BY number"""


def find(db: sqlite3.Connection, live: Mapping[int, Job], ids: Collection[str]) -> list[Revival]:
    """Return, in the order of their jobs, the named tasks to run again and those that were cancelled for their sake.

    A job's id stands for its failed tasks or, if it has none, for its cancelled ones.
    """
    named: dict[int, set[int]] = {}
    for number, task in map(parse_id, ids):
        named.setdefault(number, set()).add(task)
    jobs = {number: _job(db, live, number) for number in named}
    dependants = {job.number: job for job in _dependants(db, live, set(named))}
    revivals = []
    for number, job in sorted((dependants | jobs).items()):
        wanted, stored = named.get(number, set()), db.execute(_ENDED_BADLY, (number,)).fetchall()
        whole = ("failed" if job.counts.get("failed") else "cancelled") if NO_INDEX in wanted else ""
        cause = "dependency" if number in dependants else None
        chosen = [row for row in stored if row["state"] == whole or row["number"] in wanted or row["cause"] == cause]
        if chosen and not (job.request.terminal and len(named) > 1):
            _check(db, job)
            revivals.append(_revival(db, job, chosen, stored))
    return revivals


def _job(db: sqlite3.Connection, live: Mapping[int, Job], number: int) -> Job:
    return live.get(number) or rows.to_job(db.execute(f"{rows.JOBS} WHERE number = ?", (number,)).fetchone())


def _dependants(db: sqlite3.Connection, live: Mapping[int, Job], numbers: set[int]) -> Iterator[Job]:
    """Yield the jobs with cancelled tasks that need these jobs, or need such a job, to end well."""
    for row in db.execute(_DEPENDANTS, (min(numbers),)):
        job = live.get(row["number"]) or rows.to_job(row)
        if any(parse_id(id)[0] in numbers for id in job.request.after_ok + job.request.after_corr):
            numbers.add(job.number)
            yield job


def _check(db: sqlite3.Connection, job: Job) -> None:
    if db.execute("SELECT is_dropped FROM requests WHERE job = ?", (job.number,)).fetchone()[0]:
        raise JobError(f"job {job.number} ended under an older wattherd, which did not keep it; submit it again")
    if job.request.terminal:
        raise JobError(f"job {job.number} was a terminal, which cannot be requeued; open another with wattherd shell")
    if job.request.units and job.started is not None:
        raise JobError(f"job {job.number} is divisible work, which cannot be requeued; submit it again")
    if not job.request.command and job.ended is None:
        raise JobError(f"job {job.number} calls a function, and its results are being read; requeue it once it ends")


def _revival(db: sqlite3.Connection, job: Job, chosen: list[sqlite3.Row], ended_badly: list[sqlite3.Row]) -> Revival:
    numbers = {row["number"] for row in chosen}
    query = "SELECT * FROM tasks INDEXED BY tasks_by_rank WHERE job = ? AND rank >= ?"
    latest = db.execute(query, (job.number, job.ended_tasks - len(chosen)))
    staying = [row for row in ended_badly if row["number"] not in numbers]
    return Revival(
        job,
        [rows.to_task(job, row) for row in chosen],
        [rows.to_task(job, row) for row in latest if row["number"] not in numbers],
        max((row["exit_code"] for row in staying), default=0),
        f"task {job.number}_{staying[0]['number']}: {staying[0]['why']}" if staying else "",
    )
