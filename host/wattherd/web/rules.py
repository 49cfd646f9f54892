"""A site's limits and bands as plain entries, one spelling for each meaning, and changes to them in words."""

import hashlib
import itertools
import json
import re
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wattherd.common.formatting import count, some
from wattherd.errors import UserError
from wattherd.rpc.control_client import ControlClient
from wattherd.site import Site, SiteError, parse_site
from wattherd.site.edit import rewrite, set_entries
from wattherd.site.hours import DAYS
from wattherd.site.limits import Band, Limit
from wattherd.site.units import format_power
from wattherd.web.auth.database import Database

RuleEntry = dict[str, Any]
MAX_ENTRIES = 200


class Rules(NamedTuple):
    revision: str
    """Changes whenever the limits or the bands do, by whatever means."""
    limits: list[RuleEntry]
    bands: list[RuleEntry]


class RulesConflictError(UserError):
    """Someone else changed the rules first."""


class InvalidRulesError(UserError):
    def __init__(self, faults: Sequence[str]) -> None:
        self.faults = faults
        super().__init__("\n".join(faults))


def rules_of(site: Site) -> Rules:
    tables = [[_entry(table) for table in tables] for tables in (site.limits, site.bands)]
    return Rules(hashlib.sha256(json.dumps(tables, sort_keys=True).encode()).hexdigest()[:16], *tables)


def _entry(table: Limit | Band) -> RuleEntry:
    spellings: Mapping[str, Any] = {"days": days_text, "from": clock_text, "to": clock_text}
    entry = {}
    for name, field in sorted(
        type(table).model_fields.items(), key=lambda pair: (pair[1].alias or pair[0]) in spellings
    ):
        key, value = field.alias or name, getattr(table, name)
        if value != field.default:
            entry[key] = (
                spellings[key](value) if key in spellings else ",".join(value) if type(value) is tuple else value
            )
    return entry


def billed_window(site: Site) -> tuple[float, bool]:
    """Its minutes, and whether it rolls."""
    limit = site.main_limit
    return (limit.window_minutes, limit.rolling) if limit else (15, False)


def days_text(days: Collection[int]) -> str:
    """Mon-Fri, or Sat,Sun."""
    runs = []
    for _, run in itertools.groupby(enumerate(sorted(days)), lambda pair: pair[1] - pair[0]):
        names = [DAYS[day][:3].title() for _, day in run]
        runs.append(f"{names[0]}-{names[-1]}" if len(names) > 2 else ",".join(names))
    return ",".join(runs)


def clock_text(minute: int) -> str:
    return f"{minute // 60:02}:{minute % 60:02}"


def with_rules(text: str, path: Path, limits: Sequence[RuleEntry], bands: Sequence[RuleEntry]) -> tuple[str, Site]:
    """The site file's text with these rules in it, and the site that it then describes."""
    old = rules_of(parse_site(text, path))

    def written(limits: Sequence[RuleEntry], bands: Sequence[RuleEntry]) -> str:
        return set_entries(set_entries(text, "limits", old.limits, limits), "bands", old.bands, bands)

    try:
        site = parse_site(written(limits, bands), path)
    except SiteError as error:
        raise InvalidRulesError([_by_row(fault, path) for fault in error.faults]) from None
    return written(*rules_of(site)[1:]), site


def _by_row(fault: str, path: Path) -> str:
    """Whoever sent the rules knows them by their number, and not by a line of a file that was never written."""
    fault = re.sub(rf"^{re.escape(str(path))}(:\d+)?: ", "", fault)
    return re.sub(r"^\[\[(limit|band)s\]\] no\. ", lambda found: f"{found[1].title()} ", fault)


def limit_words(entry: RuleEntry) -> str:
    minutes = entry.get("window_minutes")
    parts = [
        format_power(entry["watts"]),
        f"on {'rolling ' if entry.get('rolling') else ''}{minutes:g}-minute means" if minutes else "on every reading",
        entry.get("meter") and f"at {entry['meter']}",
        entry.get("nodes") and f"for {some(entry['nodes'].split(','))}",
        entry.get("days"),
        ("from" in entry or "to" in entry) and f"from {entry.get('from', '00:00')} to {entry.get('to', '24:00')}",
        entry.get("follow_bill") and "rising to the billed peak",
        entry.get("name") and f'("{entry["name"]}")',
    ]
    return " ".join(part for part in parts if part)


def band_words(entry: RuleEntry) -> str:
    return f"{count(entry['nodes'], 'node')} with the office up to {format_power(entry['up_to_watts'])}"


def differences(before: Rules, after: Rules, done: bool = True) -> list[str]:
    """What changed or, if not `done`, what would. A phrase for each entry."""
    changed, removed, added = ("changed", "removed", "added") if done else ("change", "remove", "add")
    found = []
    for noun, words, old, new in (
        ("limit", limit_words, before.limits, after.limits),
        ("band", band_words, before.bands, after.bands),
    ):
        gone, come = [words(e) for e in old if e not in new], [words(e) for e in new if e not in old]
        if len(gone) == len(come):
            found += [f"{changed} the {noun} of {was} to {now}" for was, now in zip(gone, come, strict=True)]
        else:
            found += [f"{removed} the {noun} of {was}" for was in gone] + [f"{added} a {noun} of {now}" for now in come]
    return found or ([f"{changed} the order or the details of the rules"] if before != after else [])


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
        """Raises `RulesConflictError` if the rules are no longer those that the editor started from."""
        if revision != current.revision:
            last = self._db.read("SELECT who, what, revision FROM changes ORDER BY id DESC LIMIT 1")
            known = last and last[0][2] == current.revision
            meanwhile = f"{last[0][0]} {last[0][1]}" if known else "someone changed the rules in the site file"
            raise RulesConflictError(f"Nothing was saved, because in the meantime {meanwhile}.")

    def save(self, who: str, revision: str, limits: Sequence[RuleEntry], bands: Sequence[RuleEntry]) -> Rules:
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
