"""The mail that jobs' owners have asked for. It is noted with the change that causes it, and kept until it is sent."""

import sqlite3
from collections.abc import Iterable, Iterator

from wattherd_scheduler.builtin.core.model import Job, Task

_AT_ONCE = 100


def note(db: sqlite3.Connection, jobs: Iterable[Job], tasks: Iterable[Task]) -> None:
    """Note what is due for these changed jobs. An array has one mail for all its tasks."""
    if asking := [job for job in jobs if job.request.mail_types]:
        timed_out = {task.job for task in tasks if task.cause == "time_limit"}
        due = [(job.number, *event) for job in asking for event in _events(job, job in timed_out)]
        db.executemany("INSERT OR IGNORE INTO mail (job, event, round) VALUES (?, ?, ?)", due)


def _events(job: Job, has_timed_out: bool) -> Iterator[tuple[str, int]]:
    """Yield the job's events so far, each with a number that tells it from an earlier one of its kind."""
    types = job.request.mail_types
    if "BEGIN" in types and job.started is not None:
        yield "BEGIN", 0
    if "REQUEUE" in types and job.restarts and job.ended is None and not job.is_array:
        yield "REQUEUE", job.restarts
    if "TIME_LIMIT" in types and has_timed_out and not {"END", "FAIL"} & set(types):
        yield "TIME_LIMIT", 0
    if job.ended is not None and ("END" in types or ("FAIL" in types and job.state != "done")):
        yield "END", job.restarts


def unsent(db: sqlite3.Connection) -> list[sqlite3.Row]:
    return db.execute(
        "SELECT rowid, job, event FROM mail WHERE NOT is_sent ORDER BY rowid LIMIT ?", (_AT_ONCE,)
    ).fetchall()


def mark_sent(db: sqlite3.Connection, key: int) -> None:
    db.execute("UPDATE mail SET is_sent = 1 WHERE rowid = ?", (key,))
