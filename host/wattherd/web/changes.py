"""Saving limits and bands to the site file, with a record from which each change can be undone."""

import json
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.rpc.control_client import ControlClient
from wattherd.site import parse_site
from wattherd.site.edit import rewrite
from wattherd.web.auth.database import Database
from wattherd.web.rules import Conflict, Entry, Rules, differences, rules_of, with_rules

KEPT = 200
SCHEMA = """
CREATE TABLE changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, who TEXT NOT NULL, what TEXT NOT NULL,
    state TEXT NOT NULL, revision TEXT NOT NULL, rules_before TEXT NOT NULL, text_before TEXT NOT NULL,
    text_after TEXT NOT NULL
);
"""


class Change(NamedTuple):
    id: int
    time: float
    who: str
    what: str
    undone: bool
    can_undo: bool
    """Changes are undone newest first, and only while the rules are as the change left them."""


class Changes:
    def __init__(self, host: ControlClient, data: Path) -> None:
        self._host, self._db, self._lock = host, Database(data / "changes.db", SCHEMA), threading.Lock()

    def recent(self, limit: int = KEPT) -> list[Change]:
        current = rules_of(self._host.site).revision
        rows = self._db.read("SELECT id, time, who, what, state, revision FROM changes ORDER BY id DESC")
        last = next((row[0] for row in rows if row[4] == "made" and row[5] == current), None)
        return [
            Change(n, time, who, what, state == "undone", n == last) for n, time, who, what, state, _ in rows[:limit]
        ]

    def check(self, revision: str, current: Rules) -> None:
        """Raises `Conflict` if the rules are no longer those that the editor started from."""
        if revision != current.revision:
            last = self._db.read("SELECT who, what, revision FROM changes ORDER BY id DESC LIMIT 1")
            known = last and last[0][2] == current.revision
            meanwhile = f"{last[0][0]} {last[0][1]}" if known else "someone changed the rules in the site file"
            raise Conflict(f"Nothing was saved, because in the meantime {meanwhile}.")

    def save(self, who: str, revision: str, limits: Sequence[Entry], bands: Sequence[Entry]) -> Rules:
        return self._apply(who, revision, lambda text: with_rules(text, self._host.site.path, limits, bands)[0])

    def undo(self, who: str, number: int) -> Rules:
        query = "SELECT revision, rules_before, text_before, text_after FROM changes WHERE id = ? AND state = 'made'"
        rows = self._db.read(query, min(number, 2**62))
        if not rows:
            raise UserError(f"There is no change number {number} to undo; it may have been undone already.")
        revision, rules, before, after = rows[0]

        def back(text: str) -> str:
            return str(before) if text == after else with_rules(text, self._host.site.path, *json.loads(rules))[0]

        return self._apply(who, revision, back, undoes=number)

    def _apply(self, who: str, revision: str, edit: Callable[[str], str], undoes: int | None = None) -> Rules:
        """The record is begun before the file is written, so that a record that cannot be kept stops the change."""
        path, said = self._host.site.path, ""

        def change(text: str) -> str:
            nonlocal said
            before = rules_of(parse_site(text, path))
            self.check(revision, before)
            new_text = edit(text)
            after = rules_of(parse_site(new_text, path))
            if after != before:
                phrases = differences(after, before) if undoes else differences(before, after)
                said = ("undid the change that " if undoes else "") + some(phrases, 6)
                state = "undo" if undoes else "made"
                row = (self._host.now(), who, said, state, after.revision, json.dumps(before[1:]), text, new_text)
                number = db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0
                db.execute("UPDATE changes SET state = 'undone' WHERE id = ?", (undoes,))
                db.execute("DELETE FROM changes WHERE id <= ?", (number - KEPT,))
            return new_text

        with self._lock:
            with self._db.write() as db:
                site = rewrite(path, change)
            if said:
                self._host.audit(who, said)
            self._host.reload()
        return rules_of(site)
