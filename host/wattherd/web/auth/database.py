"""The small private files that the page keeps in the data folder."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wattherd.errors import UserError

VERSION = 1


class Database:
    """One SQLite file that only its owner can read. Readers never wait for a writer."""

    def __init__(self, path: Path, schema: str) -> None:
        self._path, self._local = path, threading.local()
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            with self.write() as db:
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if version == 0:
                    for statement in (*schema.split(";"), f"PRAGMA user_version = {VERSION}"):
                        db.execute(statement)
            if version > VERSION:
                raise UserError(f"{path} has version {version}, and this wattherd reads {VERSION}; upgrade wattherd")
            self.read("PRAGMA journal_mode = WAL")
        except (OSError, sqlite3.OperationalError) as error:
            raise UserError(f"{path} cannot be opened ({error}); run this as the data folder's owner") from None
        except sqlite3.DatabaseError as error:
            raise UserError(f"{path} is damaged ({error}); restore it from a backup, or move it away") from None

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            self._local.connection = sqlite3.connect(self._path, timeout=10, isolation_level=None)
            self._local.connection.execute("PRAGMA foreign_keys = ON")
        connection: sqlite3.Connection = self._local.connection
        return connection

    def read(self, query: str, *values: object) -> list[Any]:
        return self._connection.execute(query, values).fetchall()

    @contextlib.contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        with self._connection as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
