"""The records of Slurm's jobs, which Slurm itself forgets a few minutes after they end. Any thread may use them."""

import contextlib
import json
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wattherd_scheduler.agent.slurm.runner import ExitReport
from wattherd_scheduler.api.job_service import QueueError
from wattherd_scheduler.api.jobs import NO_INDEX, State
from wattherd_scheduler.api.usage import USAGE_TABLE, Payer, Use, read_usage
from wattherd_scheduler.slurm import usage
from wattherd_scheduler.slurm.batch import read_exit_report
from wattherd_scheduler.slurm.snapshot import ON_NODES, WAITING, ClusterSnapshot, SlurmJob
from wattherd_scheduler.util.batch_names import NO_ARRAY, fill_pattern
from wattherd_scheduler.util.database import DatabaseTooNew, open_db, transaction
from wattherd_scheduler.util.retention import RetentionClock

_SCHEMA = """
CREATE TABLE jobs (
    job INTEGER PRIMARY KEY, owner TEXT NOT NULL, uid INTEGER NOT NULL, name TEXT NOT NULL, command TEXT NOT NULL,
    cores INTEGER NOT NULL, priority INTEGER NOT NULL, submitted REAL NOT NULL, is_array INTEGER NOT NULL,
    state TEXT DEFAULT 'waiting', ended REAL, folder TEXT DEFAULT '', key TEXT, notes TEXT DEFAULT '[]',
    has_outputs INTEGER DEFAULT 0, cancelled_by TEXT DEFAULT ''
);
CREATE UNIQUE INDEX jobs_by_key ON jobs (owner, key) WHERE key IS NOT NULL;
CREATE INDEX jobs_by_end ON jobs (ended);
CREATE TABLE tasks (
    job INTEGER, number INTEGER, id INTEGER DEFAULT 0, state TEXT DEFAULT 'waiting', why TEXT DEFAULT '', node TEXT,
    started REAL, ended REAL, rank INTEGER, exit_code INTEGER, restarts INTEGER DEFAULT 0, failures INTEGER DEFAULT 0,
    earlier_seconds REAL DEFAULT 0, seconds REAL DEFAULT 0, joules REAL DEFAULT 0, output TEXT DEFAULT '',
    PRIMARY KEY (job, number)
) WITHOUT ROWID;
CREATE INDEX live_tasks ON tasks (job) WHERE ended IS NULL;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""
_WITH_OPTIONS = "ALTER TABLE jobs ADD COLUMN options TEXT DEFAULT '{}';" + USAGE_TABLE
_UPSERT_TASK = """
INSERT INTO tasks (job, number, id, state, why, node, started, restarts, seconds, joules, output)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET id = excluded.id, state = excluded.state, why = excluded.why, output = excluded.output,
    node = coalesce(excluded.node, node), started = coalesce(started, excluded.started), restarts = excluded.restarts,
    earlier_seconds = earlier_seconds + iif(restarts = excluded.restarts, 0, seconds),
    seconds = iif(restarts = excluded.restarts, max(seconds, excluded.seconds), excluded.seconds),
    joules = joules + excluded.joules, ended = NULL, exit_code = NULL
"""
_END_TASK = """
UPDATE tasks SET state = :state, why = :why, exit_code = :code, failures = :failures, ended = :ended, rank = :rank
WHERE job = :job AND number = :number
"""
_UPDATE_JOB_STATE = """
UPDATE jobs SET (state, ended) = (
    SELECT CASE WHEN max(state = 'running') THEN 'running' WHEN max(state = 'waiting') THEN 'waiting'
        WHEN max(state = 'failed') THEN 'failed' WHEN max(state = 'cancelled') THEN 'cancelled' ELSE 'done' END,
        iif(max(ended IS NULL), NULL, max(ended))
    FROM tasks WHERE job = jobs.job
) WHERE job = ?
"""
_PURGE_SECONDS = 3600.0
_GAP_SECONDS = 60.0
"""Between two polls that are further apart than this, a job may run, end and be forgotten."""
_FIND_AGENTS_SECONDS = 30.0
"""For so long after a start, a job's run time stands still unless an agent has said how long it has slept."""
_FAILURES = {
    "TIMEOUT": (124, "reached its time limit"),
    "DEADLINE": (124, "could not end by its deadline"),
    "OUT_OF_MEMORY": (137, "used more memory than it had asked for"),
    "NODE_FAIL": (1, "its node failed"),
    "BOOT_FAIL": (1, "its node did not start"),
    "PREEMPTED": (143, "Slurm gave its nodes to another job"),
}


class SlurmStore:
    """Keeps jobs by Slurm's id, and tasks by their index in the array. While a task waits, `why` is Slurm's reason."""

    def __init__(self, folder: Path) -> None:
        self.changed = threading.Condition(threading.RLock())
        self.card_watts: Mapping[str, float] = {}
        """What each job's cards draw, by its id. The nodes' watts that `record` is given leave this out."""
        self.tiers: Mapping[int, int] = {}
        """The rank of each running job that is not of the normal tier, by its number."""
        self._seen: dict[int, SlurmJob] = {}
        self.recorded_at = self._first_recorded_at = self._purged_at = 0.0
        self._retention = RetentionClock(folder)
        path = folder / "slurm.db"
        try:
            self._db = open_db(path, [_SCHEMA, _WITH_OPTIONS], synchronous="NORMAL", busy_seconds=5.0, verify=False)
            self._db.row_factory = sqlite3.Row
            self._state: dict[str, str] = dict(self._db.execute("SELECT name, value FROM facts").fetchall())
            self._asleep: dict[int, float] = dict(self.load_state("asleep"))
        except DatabaseTooNew as error:
            raise QueueError(str(error)) from None
        except sqlite3.Error as error:
            cure = "restore it from a backup, or move it away; Slurm's queue does not depend on it"
            raise QueueError(f"{path} cannot be read ({error}); {cure}") from error

    def query(self, sql: str, *values: object) -> list[sqlite3.Row]:
        with self.changed:
            return self._db.execute(sql, values).fetchall()

    def usage(self) -> dict[Payer, Use]:
        with self.changed:
            return read_usage(self._db)

    def load_state(self, name: str) -> list[Any]:
        """Return the list that the poller saved under this name, or an empty one."""
        return list(json.loads(self._state.get(name, "[]")))

    def save_state(self, name: str, value: Sequence[object]) -> None:
        if (text := json.dumps(value)) != self._state.get(name):
            self.query("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, text)
            self._state[name] = text

    def add(self, job: Mapping[str, object], numbers: list[int]) -> None:
        """Record a job that wattherd has just submitted, from its columns. A poll may have recorded it first."""
        with self._writing() as db:
            db.execute(f"INSERT OR REPLACE INTO jobs ({', '.join(job)}) VALUES (:{', :'.join(job)})", job)
            db.execute("DELETE FROM tasks WHERE job = :job", job)
            db.executemany("INSERT INTO tasks (job, number) VALUES (?, ?)", ((job["job"], n) for n in numbers))
            self._seen = {id: seen for id, seen in self._seen.items() if seen.number != job["job"]}

    def record(
        self, snapshot: ClusterSnapshot, asleep: Mapping[int, float], watts: Mapping[str, float], keep_days: float
    ) -> None:
        """Write what has changed since the last snapshot."""
        elapsed = min(60.0, max(0.0, snapshot.taken - self.recorded_at)) if self.recorded_at else 0.0
        unheard = self._unheard(snapshot, asleep)
        # An agent forgets a job before Slurm shows that it has ended.
        asleep = {job.id: self._asleep.get(job.id, 0.0) for job in snapshot.jobs if job.nodes} | dict(asleep)
        with self._writing() as db:
            changed = [job for job in snapshot.jobs if job != self._seen.get(job.id) or job.state in ON_NODES]
            for job in changed:
                if job.id not in self._seen:
                    self._insert_job(db, job)
                usage.write_labels(db, job, self._seen.get(job.id))
                card_joules = elapsed * self.card_watts.get(str(job.id), 0.0)
                joules = elapsed * _watts(job, snapshot, watts) + card_joules
                self._write_tasks(
                    db, job, job.used if job.id in unheard else asleep.get(job.id, 0.0), joules, card_joules
                )
            self.tiers = usage.read_tiers(db, snapshot.running)
            touched = {job.number for job in changed}
            has_shrunk = any(job.array and job.state == "PENDING" for job in changed)
            if (
                has_shrunk
                or self._seen.keys() - snapshot.by_id.keys()
                or snapshot.taken > self.recorded_at + _GAP_SECONDS
            ):
                touched |= self._end_forgotten(db, snapshot)
            db.executemany(_UPDATE_JOB_STATE, ((number,) for number in touched))
            db.commit()
            self._seen, self._asleep, self.recorded_at = snapshot.by_id, asleep, snapshot.taken
        self.save_state("asleep", [(id, seconds) for id, seconds in asleep.items() if seconds])
        if snapshot.taken > self._purged_at + _PURGE_SECONDS:
            self._purged_at = snapshot.taken
            self._purge(self._retention.read(snapshot.taken) - keep_days * 86400)

    def _unheard(self, snapshot: ClusterSnapshot, asleep: Mapping[int, float]) -> set[int]:
        """Return the jobs that ran before this start, and whose agents may yet say how long they have slept."""
        began = self._first_recorded_at = self._first_recorded_at or snapshot.taken
        if snapshot.taken > began + _FIND_AGENTS_SECONDS:
            return set()
        return {job.id for job in snapshot.running if job.started and job.started < began and job.id not in asleep}

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self.changed:
            with transaction(self._db):
                yield self._db
            self.changed.notify_all()

    def _insert_job(self, db: sqlite3.Connection, job: SlurmJob) -> None:
        """Insert a job, in place of an older one with its id: Slurm reuses ids if it loses its state."""
        number = job.number
        stale = "DELETE FROM jobs WHERE job = ? AND (uid != ? OR (ended < ? AND ? = 0))"
        if db.execute(stale, (number, job.uid, job.submitted - 1, job.restarts)).rowcount:
            db.execute("DELETE FROM tasks WHERE job = ?", (number,))
        command = json.dumps([job.command or job.name])
        values = (number, job.user, job.uid, job.name, command, job.needs.total_cpus, -job.nice, job.submitted)
        columns = "job, owner, uid, name, command, cores, priority, submitted, is_array"
        db.execute(
            f"INSERT OR IGNORE INTO jobs ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*values, job.array > 0)
        )

    def _write_tasks(
        self, db: sqlite3.Connection, job: SlurmJob, asleep: float, joules: float, card_joules: float
    ) -> None:
        number = job.number
        tasks = [n for part in job.indices for n in part] or [NO_INDEX]
        is_live = job.state in WAITING or job.state in ON_NODES or job.state == "COMPLETING"
        if not is_live and job.id not in self._seen:
            query = "SELECT number FROM tasks WHERE job = ? AND number BETWEEN ? AND ? AND ended IS NOT NULL"
            known = {row[0] for row in db.execute(query, (number, min(tasks), max(tasks)))}
            tasks = [task for task in tasks if task not in known]
        has_run = job.state not in WAITING and bool(job.nodes)
        seconds = max(0.0, job.used - asleep) if has_run and job.state != "COMPLETING" else 0.0
        if has_run and tasks:
            usage.count_use(db, job, seconds, joules, card_joules)
        values = (
            job.id,
            "waiting" if job.state in WAITING else "running",
            f"Dependency {job.dependency}" if job.reason == "Dependency" else job.reason,
            job.nodes[0] if has_run else None,
            job.started if has_run else None,
            job.restarts,
            seconds,
            joules,
            output_path(job) if has_run else "",
        )
        db.executemany(_UPSERT_TASK, ((number, task, *values) for task in tasks))
        if not is_live:
            self._end_tasks(db, number, tasks, job)

    def _end_tasks(self, db: sqlite3.Connection, number: int, tasks: list[int], job: SlurmJob | None) -> None:
        record = db.execute("SELECT * FROM jobs WHERE job = ?", (number,)).fetchone()
        last = db.execute("SELECT coalesce(max(rank), -1) FROM tasks WHERE job = ?", (number,)).fetchone()[0]
        for rank, task in enumerate(tasks, last + 1):
            has_run = record["folder"] and (job is None or job.nodes)
            report = read_exit_report(Path(record["folder"]), task, record["uid"]) if has_run else None
            ending = _ending(job, report, record["folder"], record["cancelled_by"])._asdict()
            ended = min(time.time(), (job and job.ended) or time.time())
            db.execute(_END_TASK, ending | {"job": number, "number": task, "rank": rank, "ended": ended})

    def _end_forgotten(self, db: sqlite3.Connection, snapshot: ClusterSnapshot) -> set[int]:
        """End the unfinished tasks that Slurm no longer lists, and return their jobs."""
        query = """SELECT job, number, submitted FROM tasks INDEXED BY live_tasks JOIN jobs USING (job)
            WHERE tasks.ended IS NULL"""
        listed = {(job.array, n) for job in snapshot.jobs if job.array for part in job.indices for n in part}
        gone: dict[int, list[int]] = {}
        for number, task, submitted in db.execute(query).fetchall():
            if submitted > snapshot.taken and number not in snapshot.by_id:
                continue
            if (number not in snapshot.by_id) if task == NO_INDEX else ((number, task) not in listed):
                gone.setdefault(number, []).append(task)
        for number, tasks in gone.items():
            # Slurm keeps no record of an array's task that is cancelled before it has run.
            is_cancelled = number in snapshot.by_id and snapshot.taken < self.recorded_at + _GAP_SECONDS
            dropped = (
                snapshot.by_id[number]._replace(state="CANCELLED", reason="", ended=None) if is_cancelled else None
            )
            has_run = {row[0] for row in db.execute("SELECT number FROM tasks WHERE job = ? AND started", (number,))}
            self._end_tasks(db, number, [task for task in tasks if task not in has_run], dropped)
            self._end_tasks(db, number, [task for task in tasks if task in has_run], None)
        return set(gone)

    def _purge(self, before: float) -> None:
        for row in self.query("SELECT folder FROM jobs WHERE ended < ? AND folder != ''", before):
            shutil.rmtree(row["folder"], ignore_errors=True)
        with self._writing() as db:
            db.execute("DELETE FROM tasks WHERE job IN (SELECT job FROM jobs WHERE ended < ?)", (before,))
            db.execute("DELETE FROM jobs WHERE ended < ?", (before,))


def _watts(job: SlurmJob, snapshot: ClusterSnapshot, watts: Mapping[str, float]) -> float:
    """Return the job's share of its nodes' draw, which is divided among their jobs by cores."""
    if job.state not in ON_NODES:
        return 0.0
    each = job.needs.total_cpus / max(1, len(job.nodes))
    drawing = (name for name in job.nodes if name in watts and name in snapshot.nodes)
    return sum(watts[name] * each / max(each, snapshot.nodes[name].used_cpus) for name in drawing)


class _Ending(NamedTuple):
    state: State
    code: int
    why: str = ""
    failures: int = 0


def _ending(job: SlurmJob | None, report: ExitReport | None, folder: str, cancelled_by: str) -> _Ending:
    """Return how a task ended. `job` is None if Slurm forgot it; only wattherd's jobs have a `report` and `folder`."""
    if job and job.state in ("CANCELLED", "REVOKED"):
        by = f"cancelled by {cancelled_by}" if cancelled_by else "cancelled in Slurm"
        return _Ending("cancelled", 143, "a job that it waited for failed" if "Dependency" in job.reason else by)
    if job and job.state in _FAILURES:
        return _Ending("failed", *_FAILURES[job.state], 1)
    if report:
        return _Ending("failed" if report.code else "done", report.code, report.why, report.failures)
    if job is None:
        return _Ending("failed", 1, "Slurm forgot it before wattherd saw how it ended; `sacct` may know")
    if job.state == "COMPLETED":
        return _Ending("done", 0)
    if folder:
        cure = f"its node needs python3, and must share {os.path.dirname(folder)}, the folder under [slurm]"
        return _Ending("failed", job.exit_code or 127, f"ended without writing its exit status; {cure}", 1)
    return _Ending("failed", job.exit_code or 1, "", 1)


def output_path(job: SlurmJob) -> str:
    """Return the file that a batch job prints to. Slurm may give the pattern that it was submitted with."""
    index = job.indices[0][0] if job.indices else NO_ARRAY
    values = {"j": job.id, "J": job.id, "A": job.number, "a": index, "x": job.name, "u": job.user}
    values |= {"N": job.nodes[0], "n": 0, "t": 0, "s": "batch"}
    return os.path.join(job.folder, fill_pattern(job.output, values)) if job.output else ""
