"""The small private databases that the web process keeps in the data folder."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wattherd.errors import UserError
from wattherd_scheduler.util.database import DatabaseTooNew, Migration, connect, is_damaged, open_db, transaction

BUSY_SECONDS = 10.0


class ThreadedDatabase:
    """One SQLite file with as many connections as are in use at once, so that a reader never waits for a writer."""

    def __init__(self, path: Path, migrations: Sequence[Migration]) -> None:
        self._path = path
        self._idle: list[sqlite3.Connection] = []
        try:
            open_db(path, migrations, busy_seconds=BUSY_SECONDS).close()
        except DatabaseTooNew as error:
            raise UserError(str(error)) from None
        except (OSError, sqlite3.Error) as error:
            if is_damaged(error):
                raise UserError(f"{path} is damaged ({error}); restore it from a backup, or move it away") from None
            raise UserError(f"{path} cannot be opened ({error}); run this as the data folder's owner") from None

    def read(self, query: str, *values: object) -> list[Any]:
        """Return the rows as they were last committed, also when this thread is within a `write`."""
        with self._borrow() as db:
            return db.execute(query, values).fetchall()

    @contextlib.contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        """Run the block as one transaction."""
        with self._borrow() as db, transaction(db):
            yield db

    @contextlib.contextmanager
    def _borrow(self) -> Iterator[sqlite3.Connection]:
        try:
            db = self._idle.pop()
        except IndexError:
            db = connect(self._path, busy_seconds=BUSY_SECONDS)
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA foreign_keys = ON")
        try:
            yield db
        finally:
            self._idle.append(db)
