"""What the pages keep of forms over a restart: which were acted on, and each manager's unsaved rules.

Both are conveniences, so a database that cannot be written is logged and refuses no request.
"""

import logging
import sqlite3
import time

from wattherd.web.database import ThreadedDatabase

MAX_REQUESTS = 10_000
log = logging.getLogger(__name__)


class FormMemory:
    """Uses the tables `requests` and `drafts` of the accounts' database."""

    def __init__(self, database: ThreadedDatabase) -> None:
        self._db = database

    def redirect_after(self, digest: str) -> str | None:
        """Return where the request with this digest led, or None if it has not been acted on."""
        return next((row[0] for row in self._db.read("SELECT location FROM requests WHERE digest = ?", digest)), None)

    def note_done(self, digest: str, location: str) -> None:
        self._write("REPLACE INTO requests (digest, location) VALUES (?, ?)", digest, location)
        self._write("DELETE FROM requests WHERE id <= (SELECT max(id) FROM requests) - ?", MAX_REQUESTS)

    def draft(self, user: str) -> tuple[float, str] | None:
        """Return when the user's draft was saved, and its text."""
        return next(
            ((row[0], row[1]) for row in self._db.read("SELECT time, text FROM drafts WHERE user = ?", user)), None
        )

    def save_draft(self, user: str, text: str) -> bool:
        """Keep the text in place of the user's last draft, and return whether that worked."""
        return self._write("REPLACE INTO drafts VALUES (?, ?, ?)", user, time.time(), text)

    def discard_draft(self, user: str) -> None:
        self._write("DELETE FROM drafts WHERE user = ?", user)

    def _write(self, statement: str, *values: object) -> bool:
        try:
            with self._db.write() as db:
                db.execute(statement, values)
        except sqlite3.Error as error:
            log.warning("a form cannot be remembered over a restart: %s", error)
            return False
        return True
