"""The records of Slurm's jobs, which Slurm itself forgets a few minutes after they end. Any thread may use them."""

import contextlib
import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from wattherd_scheduler.api.job_service import QueueError
from wattherd_scheduler.api.jobs import NO_INDEX
from wattherd_scheduler.slurm import endings, spool
from wattherd_scheduler.slurm.queue import ON_NODES, WAITING, SlurmJob
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot

VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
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
PRAGMA user_version = {VERSION};
COMMIT;
"""
_LIVE = """
INSERT INTO tasks (job, number, id, state, why, node, started, restarts, seconds, joules, output)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET id = excluded.id, state = excluded.state, why = excluded.why, output = excluded.output,
    node = coalesce(excluded.node, node), started = coalesce(started, excluded.started), restarts = excluded.restarts,
    earlier_seconds = earlier_seconds + iif(restarts = excluded.restarts, 0, seconds),
    seconds = iif(restarts = excluded.restarts, max(seconds, excluded.seconds), excluded.seconds),
    joules = joules + excluded.joules, ended = NULL, exit_code = NULL
"""
_END = """
UPDATE tasks SET state = :state, why = :why, exit_code = :code, failures = :failures, ended = :ended, rank = :rank
WHERE job = :job AND number = :number
"""
_SUM_UP = """
UPDATE jobs SET (state, ended) = (
    SELECT CASE WHEN max(state = 'running') THEN 'running' WHEN max(state = 'waiting') THEN 'waiting'
        WHEN max(state = 'failed') THEN 'failed' WHEN max(state = 'cancelled') THEN 'cancelled' ELSE 'done' END,
        iif(max(ended IS NULL), NULL, max(ended))
    FROM tasks WHERE job = jobs.job
) WHERE job = ?
"""
_PURGE_SECONDS = 3600.0
_GAP_SECONDS = 60.0
"""Between two looks that are further apart, a job may run, end and be forgotten."""


class SlurmStore:
    """A job's number is Slurm's, and a task's its index in the array. While a task waits, `why` is Slurm's reason."""

    def __init__(self, folder: Path) -> None:
        self.changed = threading.Condition(threading.RLock())
        self._seen: dict[int, SlurmJob] = {}
        self._asleep: dict[int, float] = {}
        self.followed = self._purged = 0.0
        self._facts: dict[str, str] = {}
        path = folder / "slurm.db"
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._db.row_factory = sqlite3.Row
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise QueueError(f"{path} was written by a newer wattherd (format {version}); upgrade wattherd")
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" + _SCHEMA * (not version))
            self._facts = dict(self._db.execute("SELECT name, value FROM facts").fetchall())
        except (sqlite3.Error, OSError) as error:
            cure = "restore it from a backup, or move it away; Slurm's queue does not depend on it"
            raise QueueError(f"{path} cannot be read ({error}); {cure}") from error

    def query(self, sql: str, *values: object) -> list[sqlite3.Row]:
        with self.changed:
            return self._db.execute(sql, values).fetchall()

    def fact(self, name: str, default: Any) -> Any:
        return json.loads(self._facts[name]) if name in self._facts else default

    def remember(self, name: str, value: object) -> None:
        if (text := json.dumps(value)) != self._facts.get(name):
            self.query("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, text)
            self._facts[name] = text

    def add(self, job: Mapping[str, object], numbers: list[int]) -> None:
        """A job that wattherd has just submitted. A look at Slurm may have come first."""
        with self._writing() as db:
            db.execute(f"INSERT OR REPLACE INTO jobs ({', '.join(job)}) VALUES (:{', :'.join(job)})", job)
            db.execute("DELETE FROM tasks WHERE job = :job", job)
            db.executemany("INSERT INTO tasks (job, number) VALUES (?, ?)", ((job["job"], n) for n in numbers))
            self._seen = {id: seen for id, seen in self._seen.items() if (seen.array or id) != job["job"]}

    def follow(
        self, picture: ClusterSnapshot, asleep: Mapping[int, float], watts: Mapping[str, float], keep_days: float
    ) -> None:
        """Write what has changed since the last picture."""
        elapsed = min(60.0, max(0.0, picture.taken - self.followed)) if self.followed else 0.0
        # An agent forgets a job before Slurm shows that it has ended.
        asleep = {job.id: self._asleep.get(job.id, 0.0) for job in picture.jobs if job.nodes} | dict(asleep)
        with self._writing() as db:
            changed = [job for job in picture.jobs if job != self._seen.get(job.id)]
            for job in changed:
                if job.id not in self._seen:
                    self._welcome(db, job)
                self._write(db, job, asleep.get(job.id, 0.0), elapsed * _watts(job, picture, watts))
            touched = {job.array or job.id for job in changed}
            has_shrunk = any(job.array and job.state == "PENDING" for job in changed)
            if has_shrunk or self._seen.keys() - picture.by_id.keys() or picture.taken > self.followed + _GAP_SECONDS:
                touched |= self._close_forgotten(db, picture)
            db.executemany(_SUM_UP, ((number,) for number in touched))
            db.commit()
            self._seen, self._asleep, self.followed = picture.by_id, asleep, picture.taken
        if picture.taken > self._purged + _PURGE_SECONDS:
            self._purged = picture.taken
            self._purge(picture.taken - keep_days * 86400)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self.changed:
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield self._db
            self.changed.notify_all()

    def _welcome(self, db: sqlite3.Connection, job: SlurmJob) -> None:
        """Slurm gives an id out again if its state is lost, and the new job must not pass for the old."""
        number = job.array or job.id
        stale = "DELETE FROM jobs WHERE job = ? AND (uid != ? OR (ended < ? AND ? = 0))"
        if db.execute(stale, (number, job.uid, job.submitted - 1, job.restarts)).rowcount:
            db.execute("DELETE FROM tasks WHERE job = ?", (number,))
        command = json.dumps([job.command or job.name])
        values = (number, job.user, job.uid, job.name, command, job.needs.total_cpus, -job.nice, job.submitted)
        columns = "job, owner, uid, name, command, cores, priority, submitted, is_array"
        db.execute(
            f"INSERT OR IGNORE INTO jobs ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*values, job.array > 0)
        )

    def _write(self, db: sqlite3.Connection, job: SlurmJob, asleep: float, joules: float) -> None:
        number = job.array or job.id
        tasks = [n for part in job.indices for n in part] or [NO_INDEX]
        is_live = job.state in WAITING or job.state in ON_NODES or job.state == "COMPLETING"
        if not is_live and job.id not in self._seen:
            query = "SELECT number FROM tasks WHERE job = ? AND number BETWEEN ? AND ? AND ended IS NOT NULL"
            known = {row[0] for row in db.execute(query, (number, min(tasks), max(tasks)))}
            tasks = [task for task in tasks if task not in known]
        has_run = job.state not in WAITING and bool(job.nodes)
        facts = (
            job.id,
            "waiting" if job.state in WAITING else "running",
            f"Dependency {job.dependency}" if job.reason == "Dependency" else job.reason,
            job.nodes[0] if has_run else None,
            job.started if has_run else None,
            job.restarts,
            max(0.0, job.used - asleep) if has_run and job.state != "COMPLETING" else 0.0,
            joules,
            endings.output_of(job) if has_run else "",
        )
        db.executemany(_LIVE, ((number, task, *facts) for task in tasks))
        if not is_live:
            self._end(db, number, tasks, job)

    def _end(self, db: sqlite3.Connection, number: int, tasks: list[int], job: SlurmJob | None) -> None:
        record = db.execute("SELECT * FROM jobs WHERE job = ?", (number,)).fetchone()
        last = db.execute("SELECT coalesce(max(rank), -1) FROM tasks WHERE job = ?", (number,)).fetchone()[0]
        for rank, task in enumerate(tasks, last + 1):
            has_run = record["folder"] and (job is None or job.nodes)
            note = spool.last_words(Path(record["folder"]), task, record["uid"]) if has_run else None
            ending = endings.ending(job, note, record["folder"], record["cancelled_by"])._asdict()
            ended = min(time.time(), (job and job.ended) or time.time())
            db.execute(_END, ending | {"job": number, "number": task, "rank": rank, "ended": ended})

    def _close_forgotten(self, db: sqlite3.Connection, picture: ClusterSnapshot) -> set[int]:
        query = """SELECT job, number, submitted FROM tasks INDEXED BY live_tasks JOIN jobs USING (job)
            WHERE tasks.ended IS NULL"""
        listed = {(job.array, n) for job in picture.jobs if job.array for part in job.indices for n in part}
        gone: dict[int, list[int]] = {}
        for number, task, submitted in db.execute(query).fetchall():
            if submitted > picture.taken and number not in picture.by_id:
                continue
            if (number not in picture.by_id) if task == NO_INDEX else ((number, task) not in listed):
                gone.setdefault(number, []).append(task)
        for number, tasks in gone.items():
            # Slurm keeps no record of an array's task that is cancelled before it has run.
            is_cancelled = number in picture.by_id and picture.taken < self.followed + _GAP_SECONDS
            dropped = picture.by_id[number]._replace(state="CANCELLED", reason="", ended=None) if is_cancelled else None
            has_run = {row[0] for row in db.execute("SELECT number FROM tasks WHERE job = ? AND started", (number,))}
            self._end(db, number, [task for task in tasks if task not in has_run], dropped)
            self._end(db, number, [task for task in tasks if task in has_run], None)
        return set(gone)

    def _purge(self, before: float) -> None:
        for row in self.query("SELECT folder FROM jobs WHERE ended < ? AND folder != ''", before):
            spool.remove(Path(row[0]))
        with self._writing() as db:
            db.execute("DELETE FROM tasks WHERE job IN (SELECT job FROM jobs WHERE ended < ?)", (before,))
            db.execute("DELETE FROM jobs WHERE ended < ?", (before,))


def _watts(job: SlurmJob, picture: ClusterSnapshot, watts: Mapping[str, float]) -> float:
    """A node's draw is shared among its jobs by their cores."""
    if job.state not in ON_NODES:
        return 0.0
    each = job.needs.total_cpus / len(job.nodes or [0])
    drawing = (name for name in job.nodes if name in watts and name in picture.nodes)
    return sum(watts[name] * each / max(each, picture.nodes[name].used_cpus) for name in drawing)
