"""The queue's tables, and how jobs, tasks and nodes become rows and come back."""

import dataclasses
import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from wattherd_scheduler.api.jobs import NO_INDEX, File, JobRequest
from wattherd_scheduler.api.usage import USAGE_TABLE
from wattherd_scheduler.builtin.core.model import Job, Node, Task
from wattherd_scheduler.util.batch_names import ArraySpan

_FIRST_SCHEMA = """
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, key TEXT, is_array INTEGER NOT NULL,
    submitted REAL NOT NULL, state TEXT NOT NULL, started REAL, ended REAL, why TEXT, exit_code INTEGER, counts TEXT,
    cut INTEGER, units_done INTEGER, run_seconds REAL, joules REAL, restarts INTEGER, failures INTEGER, notes TEXT
);
CREATE UNIQUE INDEX jobs_by_key ON jobs (owner, key) WHERE key IS NOT NULL;
CREATE INDEX jobs_by_owner ON jobs (owner, number);
CREATE INDEX jobs_by_end ON jobs (ended);
CREATE TABLE requests (job INTEGER PRIMARY KEY, request TEXT NOT NULL, environment TEXT NOT NULL, function BLOB);
CREATE TABLE tasks (
    job INTEGER, number INTEGER, size REAL NOT NULL, text TEXT, input TEXT, state TEXT DEFAULT 'waiting', node TEXT,
    attempt INTEGER DEFAULT 0, restarts INTEGER DEFAULT 0, failures INTEGER DEFAULT 0, crashes INTEGER DEFAULT 0,
    started REAL, ended REAL, rank INTEGER, exit_code INTEGER, why TEXT DEFAULT '', run_seconds REAL DEFAULT 0,
    joules REAL DEFAULT 0, progress REAL, checkpoint TEXT DEFAULT '', saved_seconds REAL DEFAULT 0,
    has_outputs INTEGER DEFAULT 0, log_size INTEGER DEFAULT 0, log_start INTEGER DEFAULT 0, notes TEXT,
    PRIMARY KEY (job, number)
) WITHOUT ROWID;
CREATE INDEX tasks_by_rank ON tasks (job, rank) WHERE rank IS NOT NULL;
CREATE TABLE arguments (job INTEGER, number INTEGER, data BLOB, PRIMARY KEY (job, number));
CREATE TABLE results (job INTEGER, number INTEGER, data BLOB, PRIMARY KEY (job, number));
CREATE TABLE logs (job INTEGER, number INTEGER, stop INTEGER, data BLOB, PRIMARY KEY (job, number, stop));
CREATE TABLE nodes (name TEXT PRIMARY KEY, facts TEXT NOT NULL);
CREATE TABLE queue (id TEXT NOT NULL);
INSERT INTO queue VALUES (lower(hex(randomblob(16))))
"""
_FOR_REQUEUE_AND_MAIL = f"""
{USAGE_TABLE};
ALTER TABLE tasks ADD COLUMN counted_seconds REAL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN cause TEXT DEFAULT '';
ALTER TABLE tasks ADD COLUMN peers TEXT;
ALTER TABLE tasks ADD COLUMN losses INTEGER DEFAULT 0;
ALTER TABLE requests ADD COLUMN is_dropped INTEGER DEFAULT 0;
UPDATE requests SET is_dropped = 1 WHERE job IN (SELECT number FROM jobs WHERE ended IS NOT NULL);
CREATE TABLE mail (job INTEGER, event TEXT, round INTEGER, is_sent INTEGER DEFAULT 0, UNIQUE (job, event, round));
CREATE INDEX unsent_mail ON mail (job) WHERE NOT is_sent
"""
MIGRATIONS = (_FIRST_SCHEMA, _FOR_REQUEUE_AND_MAIL)
_JOB_FIELDS = (
    *("state", "started", "ended", "why", "exit_code", "cut", "units_done"),
    *("run_seconds", "joules", "restarts", "failures"),
)
_TASK_FIELDS = (
    *("number", "size", "text", "state", "node", "attempt", "restarts", "failures", "crashes", "started", "ended"),
    *("rank", "exit_code", "why", "run_seconds", "joules", "progress", "checkpoint", "saved_seconds", "has_outputs"),
    *("log_size", "log_start", "losses", "counted_seconds", "cause"),
)
_NODE_FIELDS = ("found_memory_mb", "found_arch", "reason")
_job_values, _task_values = attrgetter(*_JOB_FIELDS), attrgetter(*_TASK_FIELDS)
_SAVE_JOB = f"UPDATE jobs SET {' = ?, '.join(_JOB_FIELDS)} = ?, counts = ?, notes = ? WHERE number = ?"
_SAVE_TASK = (
    f"REPLACE INTO tasks (job, input, notes, peers, {', '.join(_TASK_FIELDS)})"
    f" VALUES (?, ?, ?, ?{', ?' * len(_TASK_FIELDS)})"
)
_BULKY: dict[str, Any] = {"items": (), "environment": {}, "function": b"", "arguments": b"", "script": b""}
"""The fields of a request that are stored apart and not kept in memory, each with its empty value."""
_DEFAULTS = {name: value for name, value in vars(JobRequest()).items() if name not in _BULKY}
JOBS = "SELECT jobs.*, request FROM jobs JOIN requests ON job = number"


def _json(value: object) -> str | None:
    return json.dumps(value) if value else None


def _request_json(request: JobRequest) -> str:
    return json.dumps(
        {name: value for name, default in _DEFAULTS.items() if (value := getattr(request, name)) != default}
    )


def save_requests(db: sqlite3.Connection, jobs: Iterable[Job]) -> None:
    db.executemany(
        "UPDATE requests SET request = ? WHERE job = ?", ((_request_json(j.request), j.number) for j in jobs)
    )


def add(db: sqlite3.Connection, request: JobRequest, tasks: Sequence[Task], job: Job) -> None:
    """Store a new job that `new_job` numbered."""
    row = job.number, _request_json(request), json.dumps(dict(request.environment)), request.function or request.script
    db.execute("INSERT INTO requests VALUES (?, ?, ?, ?, 0)", row)
    db.executemany(
        "INSERT INTO tasks (job, number, size, text, input) VALUES (?, ?, ?, ?, ?)",
        ((job.number, task.number, task.size, task.text, _json(task.input)) for task in tasks),
    )
    arguments = [(NO_INDEX, request.arguments), *((item.number, item.arguments) for item in request.items)]
    db.executemany("INSERT INTO arguments VALUES (?, ?, ?)", ((job.number, n, data) for n, data in arguments if data))


def new_job(db: sqlite3.Connection, request: JobRequest, now: float) -> Job:
    is_array = bool(request.items or request.units)
    counts = {"waiting": 0 if request.units else len(request.items) or 1}
    cursor = db.execute(
        "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, 'waiting', NULL, NULL, '', 0, ?, 0, 0, 0, 0, 0, 0, NULL)",
        (request.owner, request.key or None, is_array, now, json.dumps(counts)),
    )
    if request.array:  # its tasks take the ids that follow its own
        db.execute("UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'jobs'", (request.array.places - 1,))
    return Job(cursor.lastrowid or 0, dataclasses.replace(request, **_BULKY), is_array, now, counts=counts)


def save(db: sqlite3.Connection, jobs: Iterable[Job], tasks: Iterable[Task]) -> None:
    db.executemany(_SAVE_JOB, ((*_job_values(j), json.dumps(j.counts), _json(j.notes), j.number) for j in jobs))
    values = ((t.job.number, _json(t.input), _json(t.notes), _json(t.peers), *_task_values(t)) for t in tasks)
    db.executemany(_SAVE_TASK, values)


def to_job(row: sqlite3.Row) -> Job:
    stored = json.loads(row["request"])
    fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
    fields["inputs"] = tuple(File(*file) for file in fields.get("inputs", ()))
    fields["array"] = ArraySpan(*fields["array"]) if fields.get("array") else None
    return Job(
        row["number"],
        JobRequest(**fields),
        bool(row["is_array"]),
        row["submitted"],
        counts=json.loads(row["counts"]),
        notes=tuple(json.loads(row["notes"] or "[]")),
        **{name: row[name] for name in _JOB_FIELDS},
    )


def to_task(job: Job, row: sqlite3.Row) -> Task:
    return Task(
        job,
        input=File(*json.loads(row["input"])) if row["input"] else None,
        notes=tuple(json.loads(row["notes"])) if row["notes"] else (),
        peers=tuple(json.loads(row["peers"])) if row["peers"] else (),
        **{name: row[name] for name in _TASK_FIELDS},
    )


def unfinished(db: sqlite3.Connection) -> Iterator[tuple[Job, list[Task]]]:
    for row in db.execute(f"{JOBS} WHERE ended IS NULL ORDER BY number"):
        job = to_job(row)
        rows = db.execute("SELECT * FROM tasks WHERE job = ? AND rank IS NULL", (job.number,))
        yield job, [to_task(job, task) for task in rows]


def save_nodes(db: sqlite3.Connection, nodes: Iterable[Node]) -> None:
    for node in nodes:
        facts = {name: getattr(node, name) for name in _NODE_FIELDS}
        facts["found_cards"] = node.found_cards
        facts["speed"] = node.spec.speed, node.speed, node.evidence
        facts["frozen_until"] = node.deadline if node.state == "off" and node.tasks else 0.0
        db.execute("REPLACE INTO nodes VALUES (?, ?)", (node.name, json.dumps(facts)))


def load_nodes(db: sqlite3.Connection, nodes: dict[str, Node]) -> None:
    for name, text in db.execute("SELECT name, facts FROM nodes"):
        if node := nodes.get(name):
            facts = json.loads(text)
            for field in _NODE_FIELDS:
                setattr(node, field, facts[field])
            node.deadline, node.found_cards = facts["frozen_until"], tuple(facts.get("found_cards", ()))
            if facts["speed"][0] == node.spec.speed:
                _, node.speed, node.evidence = facts["speed"]


def drop_payloads(db: sqlite3.Connection, jobs: Sequence[int]) -> None:
    """Delete what jobs that are done no longer need, including their environments, which may hold secrets."""
    keys = [(number,) for number in jobs]
    db.executemany("DELETE FROM arguments WHERE job = ?", keys)
    db.executemany("UPDATE requests SET environment = '{}', function = NULL, is_dropped = 1 WHERE job = ?", keys)


def purge(db: sqlite3.Connection, ended_before: float, now: float, limit: int) -> list[int]:
    """Forget old jobs, and return their numbers. One that follows a recent job only looks old: the clock was behind."""
    query = "SELECT number FROM jobs WHERE submitted BETWEEN ? AND ? ORDER BY number LIMIT 1"
    (first_recent,) = db.execute(query, (ended_before, now)).fetchone() or (math.inf,)
    query = "SELECT number FROM jobs WHERE ended < ? AND number < ? LIMIT ?"
    numbers = [row[0] for row in db.execute(query, (ended_before, first_recent, limit))]
    keys = [(number,) for number in numbers]
    for table in ("requests", "tasks", "arguments", "results", "logs", "mail"):
        db.executemany(f"DELETE FROM {table} WHERE job = ?", keys)
    db.executemany("DELETE FROM jobs WHERE number = ?", keys)
    return numbers
