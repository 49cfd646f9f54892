"""The history's file: its tables, how it is opened, and its errors in a person's words."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from wattherd.series.localtime import MINUTE, QUARTER
from wattherd.store.records import HistoryError
from wattherd_scheduler.util import database

FILE = "history.db"
APPLICATION_ID = int.from_bytes(b"whrd")
BUSY_SECONDS = 2.0
ROLL_UPS = {MINUTE: "minutes", QUARTER: "quarters"}

_MEANS = "seconds REAL, office REAL, cluster REAL, uncontrolled REAL, running REAL, limit_watts REAL"
_FIRST_TABLES = f"""
CREATE TABLE readings (time REAL, meter TEXT, watts REAL);
CREATE INDEX idx_readings_time ON readings (time);
CREATE TABLE samples (time REAL, {_MEANS}, work REAL);
CREATE INDEX idx_samples_time ON samples (time);
CREATE TABLE minutes (time INTEGER PRIMARY KEY, {_MEANS}, top REAL, work REAL);
CREATE TABLE quarters (time INTEGER PRIMARY KEY, {_MEANS}, top REAL, work REAL);
CREATE TABLE peaks (
    series TEXT, minutes REAL, rolling INTEGER, quarter INTEGER, start REAL, watts REAL,
    PRIMARY KEY (series, minutes, rolling, quarter)
) WITHOUT ROWID;
CREATE TABLE decisions (
    time REAL, action TEXT, node TEXT, detail TEXT, reason TEXT, dry_run INTEGER, id INTEGER PRIMARY KEY
);
CREATE INDEX idx_decisions_time ON decisions (time);
CREATE INDEX idx_decisions_node_time ON decisions (node, time);
CREATE INDEX switches ON decisions (time) WHERE node != '';
CREATE TABLE audit (time REAL, who TEXT, what TEXT, id INTEGER PRIMARY KEY);
"""
MIGRATIONS: Sequence[database.Migration] = (_FIRST_TABLES,)


class HistoryDamaged(HistoryError):
    """The file is left as it is, and nothing is written to it again."""


class HistoryTooNew(HistoryDamaged):
    """A newer wattherd wrote the file."""


@contextmanager
def history_errors(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into ones that a person can act on."""
    try:
        yield
    except database.DatabaseTooNew as error:
        raise HistoryTooNew(str(error)) from None
    except sqlite3.DatabaseError as error:
        if database.is_damaged(error):
            cure = f"stop the host, then run wattherd restore --only {path.name} or move {path.name}* aside"
            raise HistoryDamaged(f"{path} is damaged ({error}) and is left as it is; {cure}") from None
        cures = {
            sqlite3.SQLITE_BUSY: "close the program that holds it",
            sqlite3.SQLITE_FULL: "free some space on its disk",
        }
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        cure = cures.get(code, "check the space on its disk and the folder's permissions")
        raise HistoryError(f"{path} cannot be used now ({error}); {cure}") from None


def check_version(path: Path) -> None:
    """Raise HistoryError if the file exists and is not a history that this wattherd reads."""
    with history_errors(path):
        database.inspect_db(path, len(MIGRATIONS), APPLICATION_ID, verify=False)


@contextmanager
def open_for_reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Give one consistent view of the file, through a connection that cannot change it."""
    if not path.exists():
        raise HistoryError(f"there is no history yet: {path} does not exist; wattherd serve writes it")
    with history_errors(path), closing(database.connect(path, "ro", BUSY_SECONDS)) as db:
        db.execute("BEGIN")
        if database.read_version(db, path, len(MIGRATIONS), APPLICATION_ID) < len(MIGRATIONS):
            raise HistoryError(f"{path} is not ready; wattherd serve brings it up to date when it starts")
        yield db


def open_for_writing(path: Path) -> sqlite3.Connection:
    with history_errors(path):
        return database.open_db(
            path, MIGRATIONS, synchronous="NORMAL", busy_seconds=BUSY_SECONDS, application_id=APPLICATION_ID
        )
