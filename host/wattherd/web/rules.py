"""Editing a site's limits and bands: as plain entries, in words, and in the site file with a record for undo."""

import hashlib
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wattherd.common.formatting import count, some
from wattherd.errors import UserError
from wattherd.rpc.control_client import ControlClient
from wattherd.site import Site, SiteError, parse_site
from wattherd.site.edit import rewrite, set_entries
from wattherd.site.faults import Fault
from wattherd.site.hours import clock_text, days_text
from wattherd.site.limits import Band, Limit
from wattherd.site.units import format_power
from wattherd.web.database import ThreadedDatabase

RuleEntry = dict[str, Any]
"""One limit or band under the site file's keys, with defaults left out and one spelling for each meaning."""
MAX_ENTRIES = 200
MAX_CHANGES = 200
EDITED_BY_HAND = "someone changed the rules in the site file"
MIGRATIONS = [
    """
CREATE TABLE changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, who TEXT NOT NULL, what TEXT NOT NULL,
    state TEXT NOT NULL, revision TEXT NOT NULL, rules_before TEXT NOT NULL, text_before TEXT NOT NULL,
    text_after TEXT NOT NULL
);
"""
]


class Rules(NamedTuple):
    revision: str
    """A hash that changes whenever the limits or the bands do, by whatever means."""
    limits: list[RuleEntry]
    bands: list[RuleEntry]


class RuleChange(NamedTuple):
    id: int
    time: float
    who: str
    what: str
    undone: bool
    can_undo: bool
    """Changes are undone newest first, and only while the rules are as the change left them."""


class RulesConflictError(UserError):
    """Someone else changed the rules first."""


class InvalidRulesError(UserError):
    """The new rules have errors, each of which names its limit or band."""

    def __init__(self, errors: Sequence[str], faults: Sequence[Fault] = ()) -> None:
        self.errors = errors
        self.faults = faults
        """The same errors by table and key, where they are known so."""
        super().__init__("\n".join(errors))


def rules_of(site: Site) -> Rules:
    return rules_from(list(map(_entry, site.limits)), list(map(_entry, site.bands)))


def rules_from(limits: list[RuleEntry], bands: list[RuleEntry]) -> Rules:
    return Rules(hashlib.sha256(json.dumps([limits, bands], sort_keys=True).encode()).hexdigest()[:16], limits, bands)


def _entry(table: Limit | Band) -> RuleEntry:
    """Return the table as an entry, with its days and hours last."""
    spellings: Mapping[str, Any] = {"days": days_text, "from": clock_text, "to": clock_text}
    entry, hours = {}, {}
    for name, field in type(table).model_fields.items():
        key, value = field.alias or name, getattr(table, name)
        if value == field.default:
            continue
        if key in spellings:
            hours[key] = spellings[key](value)
        else:
            entry[key] = ",".join(value) if type(value) is tuple else value
    return entry | hours


def with_rules(text: str, path: Path, limits: Sequence[RuleEntry], bands: Sequence[RuleEntry]) -> tuple[str, Site]:
    """Return the site file's text with these rules in it, and the site that it then describes."""
    old = rules_of(parse_site(text, path))

    def written(limits: Sequence[RuleEntry], bands: Sequence[RuleEntry]) -> str:
        return set_entries(set_entries(text, "limits", old.limits, limits), "bands", old.bands, bands)

    try:
        site = parse_site(written(limits, bands), path)
    except SiteError as error:
        raise InvalidRulesError(list(map(describe_fault, error.located)) or error.faults, error.located) from None
    respelt = rules_of(site)
    return written(respelt.limits, respelt.bands), site


def describe_fault(fault: Fault) -> str:
    """Word an error by its rule's number, since the sender knows no line of a file that was never written."""
    place, noun = fault.location, {"limits": "Limit", "bands": "Band"}.get(fault.location.table)
    where = f"{noun} {place.entry + 1}" if noun and place.entry is not None else str(place)
    return ": ".join(filter(None, [where, f"{place.key} {fault.text}".strip()]))


def describe_limit(entry: RuleEntry) -> str:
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


def describe_band(entry: RuleEntry) -> str:
    return f"{count(entry['nodes'], 'node')} with the office up to {format_power(entry['up_to_watts'])}"


def describe_changes(before: Rules, after: Rules, done: bool = True) -> list[str]:
    """Return a phrase for each entry that changed or, if not `done`, that would change."""
    changed, removed, added = ("changed", "removed", "added") if done else ("change", "remove", "add")
    found = []
    for noun, words, old, new in (
        ("limit", describe_limit, before.limits, after.limits),
        ("band", describe_band, before.bands, after.bands),
    ):
        old_only, new_only = [words(e) for e in old if e not in new], [words(e) for e in new if e not in old]
        if len(old_only) == len(new_only):
            found += [f"{changed} the {noun} of {was} to {now}" for was, now in zip(old_only, new_only, strict=True)]
        else:
            found += [f"{removed} the {noun} of {was}" for was in old_only] + [
                f"{added} a {noun} of {now}" for now in new_only
            ]
    return found or ([f"{changed} the order or the details of the rules"] if before != after else [])


class RuleEditor:
    """Saves limits and bands to the site file, and keeps a record from which each change can be undone.

    A record's `state` is "made", then perhaps "undone". The record of an undoing has the state "undo".
    """

    def __init__(self, host: ControlClient, data: Path) -> None:
        self._host, self._db, self._lock = host, ThreadedDatabase(data / "changes.db", MIGRATIONS), threading.Lock()

    def recent_changes(self) -> list[RuleChange]:
        """Return the changes that are kept, newest first."""
        current = rules_of(self._host.site).revision
        rows = self._db.read("SELECT id, time, who, what, state, revision FROM changes ORDER BY id DESC")
        undoable = next((row["id"] for row in rows if row["state"] == "made" and row["revision"] == current), None)
        return [
            RuleChange(row["id"], row["time"], row["who"], row["what"], row["state"] == "undone", row["id"] == undoable)
            for row in rows
        ]

    def check_revision(self, revision: str, current: Rules) -> None:
        """Raise `RulesConflictError` if the rules are no longer those that the person started from."""
        if revision != current.revision:
            meanwhile = "; ".join(self._changes_between(revision, current.revision))
            raise RulesConflictError(f"Nothing was saved, because in the meantime {meanwhile}.")

    def _changes_between(self, earlier: str, later: str) -> list[str]:
        """Return who changed what from one revision to the other, oldest first. A gap is an edit of the file."""
        found, reached = [], later
        for row in self._db.read("SELECT who, what, revision, rules_before FROM changes ORDER BY id DESC"):
            if row["revision"] != reached:
                found.append(EDITED_BY_HAND)
            if row["revision"] == earlier:
                return found[::-1]
            found.append(f"{row['who']} {row['what']}")
            if (reached := rules_from(*json.loads(row["rules_before"])).revision) == earlier:
                return found[::-1]
        return [EDITED_BY_HAND, *(last for last in found[:1] if last != EDITED_BY_HAND)]

    def save(self, who: str, revision: str, limits: Sequence[RuleEntry], bands: Sequence[RuleEntry]) -> Rules:
        """Replace the rules of that revision, in the site file and in control."""
        return self._apply(who, revision, lambda text: with_rules(text, self._host.site.path, limits, bands)[0])

    def undo(self, who: str, number: int) -> Rules:
        """Put back the rules from before a change. If nothing else was edited since, the file's very text returns."""
        rows = self._db.read("SELECT * FROM changes WHERE id = ? AND state = 'made'", min(number, 2**62))
        if not rows:
            raise UserError(f"There is no change number {number} to undo; it may have been undone already.")
        (change,) = rows

        def restore(text: str) -> str:
            if text == change["text_after"]:
                return str(change["text_before"])
            limits, bands = json.loads(change["rules_before"])
            return with_rules(text, self._host.site.path, limits, bands)[0]

        return self._apply(who, change["revision"], restore, undoes=number)

    def _apply(self, who: str, revision: str, edit: Callable[[str], str], undoes: int | None = None) -> Rules:
        """Edit the site file. The record is begun first, so that a record that cannot be kept stops the change."""
        path, what = self._host.site.path, ""

        def edit_and_record(text: str) -> str:
            nonlocal what
            before = rules_of(parse_site(text, path))
            self.check_revision(revision, before)
            new_text = edit(text)
            after = rules_of(parse_site(new_text, path))
            if after != before:
                if undoes:
                    state, what = "undo", f"undid the change that {some(describe_changes(after, before), 6)}"
                else:
                    state, what = "made", some(describe_changes(before, after), 6)
                old_rules = json.dumps([before.limits, before.bands])
                inserted = db.execute(
                    "INSERT INTO changes (time, who, what, state, revision, rules_before, text_before, text_after)"
                    " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    (self._host.now(), who, what, state, after.revision, old_rules, text, new_text),
                )
                db.execute("UPDATE changes SET state = 'undone' WHERE id = ?", (undoes,))
                db.execute("DELETE FROM changes WHERE id <= ?", ((inserted.lastrowid or 0) - MAX_CHANGES,))
            return new_text

        with self._lock:
            with self._db.write() as db:
                site = rewrite(path, edit_and_record)
            if what:
                self._host.audit(who, what)
            self._host.reload()
        return rules_of(site)
