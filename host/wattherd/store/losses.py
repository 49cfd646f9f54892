"""Judges what has become of a file of the data folder since the inventory listed it."""

import contextlib
import functools
import json
import sqlite3
from collections.abc import Collection
from pathlib import Path
from typing import Any

from wattherd.store.folder import DATABASE_SUFFIXES, QUEUE
from wattherd_scheduler.util import database

MISSING = "is missing"
_WHAT_A_JOB_KEEPS = {
    "outputs": "SELECT NULL FROM jobs WHERE number = ?",
    "inputs": "SELECT NULL FROM jobs WHERE number = ? AND ended IS NULL",
    "checkpoints": "SELECT checkpoint FROM tasks WHERE job = ? AND ended IS NULL AND checkpoint != ''",
}
"""For each folder of a job, a query for the names of the files that are kept there. NULL stands for all of them."""


def how_lost(path: Path, listed_size: int) -> str:
    """Return what has happened to a listed file, or nothing. A command may have written a smaller, whole one."""
    try:
        size = path.stat().st_size
        if not size:
            return "is empty"
        if path.suffix in DATABASE_SUFFIXES and database.has_lost_commits(path):
            return f"has lost its latest changes, since {path.name}-wal is missing or cut short"
        return "is cut short" if size < listed_size and not _is_whole(path) else ""
    except FileNotFoundError:
        return MISSING
    except OSError:  # whoever opens it says why it cannot be read
        return ""


def still_kept(data: Path, names: Collection[str]) -> set[str]:
    """Return those of these missing files that a host cannot have removed itself, just before it was killed."""

    @functools.cache
    def kept(job: str, folder: str) -> set[str | None]:
        query = _WHAT_A_JOB_KEEPS.get(folder)
        return {name for (name,) in _ask_queue(data, query, job) or ()} if query else set()

    def is_kept(name: str) -> bool:
        match Path(name).parts:
            case ("jobs", "jobs", job, folder, file):
                return not kept(job, folder).isdisjoint((None, file))
            case ("jobs", "retention-clock") | ("board-logs", _):
                return True
        return False

    return set(filter(is_kept, names))


def last_job(data: Path) -> int:
    """Return the number of the newest job in the built-in queue, or -1 if that cannot be read."""
    if _ask_queue(data, "SELECT 1 FROM sqlite_master LIMIT 1") == []:
        return 0
    rows = _ask_queue(data, "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'jobs'")
    return int(rows[0][0]) if rows else -1


def _ask_queue(data: Path, query: str, *values: str) -> list[Any] | None:
    """Return the rows of a query of the built-in queue, or None if that cannot be read."""
    with contextlib.suppress(sqlite3.Error), contextlib.closing(database.connect(data / QUEUE, "ro")) as db:
        return db.execute(query, values).fetchall()
    return None


def _is_whole(path: Path) -> bool:
    if path.suffix in DATABASE_SUFFIXES:
        return not database.is_cut_short(path)
    with contextlib.suppress(ValueError, RecursionError):
        return path.suffix == ".json" and json.loads(path.read_bytes()) is not None
    return False
