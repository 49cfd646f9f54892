"""The queue's SQLite file. One thread writes; any may read what has been committed."""

import contextlib
import sqlite3
import uuid
from collections.abc import Iterator
from pathlib import Path

from wattherd_scheduler.api.job_service import QueueError

VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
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
INSERT INTO queue VALUES ('{{id}}');
PRAGMA user_version = {VERSION};
COMMIT;
"""
_BUSY_SECONDS = 2.0
_OUT_OF_REACH = {
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM),
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOMEM),
}


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._readers: list[sqlite3.Connection] = []
        try:
            self._inspect()
            self.writer = self._connect()
            self._prepare()
            self.id: str = self.writer.execute("SELECT id FROM queue").fetchone()[0]
            """Tells this queue's job 1 from that of a queue that an agent served before."""
        except sqlite3.Error as error:
            raise self.explained(error) from error

    def explained(self, error: Exception) -> QueueError:
        """A good queue that is out of reach must not be taken for one to throw away."""
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _OUT_OF_REACH:
            cure = "free some space on its disk, close the program that holds it, or check its owner"
            return QueueError(f"{self._path} cannot be opened ({error}); {cure}")
        cure = "restore it from a backup, or move its folder away to start with no jobs"
        return QueueError(f"{self._path} is damaged ({error}); {cure}")

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is synced to the disk when the block ends."""
        self.writer.execute("BEGIN IMMEDIATE")
        try:
            yield self.writer
            self.writer.execute("COMMIT")
        finally:
            if self.writer.in_transaction:
                self.writer.execute("ROLLBACK")

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One consistent view."""
        try:
            reader = self._readers.pop()
        except IndexError:
            reader = self._connect()
        reader.execute("BEGIN")
        try:
            yield reader
        finally:
            reader.execute("ROLLBACK")
            self._readers.append(reader)

    def close(self) -> None:
        while self._readers:
            self._readers.pop().close()
        self.writer.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        return connection

    def _inspect(self) -> None:
        """Through a connection that cannot change the file."""
        if not self._path.exists():
            return
        with contextlib.closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                raise QueueError(f"{self._path} was written by a newer wattherd (format {version}); upgrade wattherd")
            if not version and db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise sqlite3.DatabaseError("it is another program's database")
            if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])

    def _prepare(self) -> None:
        self.writer.execute("PRAGMA journal_mode = WAL")
        self.writer.execute("PRAGMA synchronous = FULL")
        self.writer.execute(f"PRAGMA journal_size_limit = {64 << 20}")
        if not self.writer.execute("PRAGMA user_version").fetchone()[0]:
            self.writer.executescript(_SCHEMA.format(id=uuid.uuid4().hex))
