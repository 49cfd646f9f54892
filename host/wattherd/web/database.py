"""The small private databases that the web process keeps in the data folder."""

import contextlib
import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wattherd.errors import UserError
from wattherd_scheduler.util.database import DatabaseTooNew, Migration, connect, is_damaged, open_db, transaction

BUSY_SECONDS = 10.0


class ThreadedDatabase:
    """One SQLite file with a connection for each thread, so that a reader never waits for a writer."""

    def __init__(self, path: Path, migrations: Sequence[Migration]) -> None:
        self._path, self._local = path, threading.local()
        try:
            open_db(path, migrations, busy_seconds=BUSY_SECONDS).close()
        except DatabaseTooNew as error:
            raise UserError(str(error)) from None
        except (OSError, sqlite3.Error) as error:
            if is_damaged(error):
                raise UserError(f"{path} is damaged ({error}); restore it from a backup, or move it away") from None
            raise UserError(f"{path} cannot be opened ({error}); run this as the data folder's owner") from None

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            self._local.connection = connect(self._path, busy_seconds=BUSY_SECONDS)
            self._local.connection.row_factory = sqlite3.Row
            self._local.connection.execute("PRAGMA foreign_keys = ON")
        connection: sqlite3.Connection = self._local.connection
        return connection

    def read(self, query: str, *values: object) -> list[Any]:
        return self._connection.execute(query, values).fetchall()

    def write(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        """Return a context that runs its block as one transaction."""
        return transaction(self._connection)
