"""The limits on a site file's size, which are checked before anything is built from it."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from wattherd.site.faults import Fault, Location
from wattherd.site.model import REPEATED_TABLES
from wattherd_scheduler.util.hostlist import MAX_NAMES, count_names

MAX_KEY_PARTS = 20
MAX_NODE_TABLES, MAX_OTHER_TABLES = 20_000, 2000
MAX_MENTIONS = 5 * MAX_NAMES
"""The host lists of all tables together may hold so many names."""
_MAX_MARKS = {
    "=": (200_000, "keys"),
    ",": (400_000, "values"),
    "[": (100_000, "tables and lists"),
    "{": (20_000, "tables in braces"),
    ".": (100_000, "dots in keys and numbers"),
}
_MAX_TEXTS = 500_000
_TEXTS = (r'"""(?:[^\\"]|\\.|"(?!""))*+"*', r"'''(?:[^']|'(?!''))*+'*", r'"(?:[^"\\\n]|\\.)*+"?', r"'[^'\n]*+'?")
_TEXT_OR_COMMENT = re.compile("|".join([*_TEXTS, r"#[^\n]*+"]), re.DOTALL)
_DEEP_KEY = re.compile(rf"(?:\.[\w \t-]*+){{{MAX_KEY_PARTS}}}")


def oversized_text(text: str) -> tuple[int, str] | None:
    """Return the line and the fault of a text that would cost TOML's parser much time or memory."""
    bare, texts = _TEXT_OR_COMMENT.subn(lambda found: "\n" * found[0].count("\n"), text, count=_MAX_TEXTS)
    if max(texts, text.count("\n")) >= _MAX_TEXTS:
        return 1, f"has {_MAX_TEXTS:,} or more lines or texts, the limit; is it the site file?"
    if deep := _DEEP_KEY.search(bare):
        line = bare.count("\n", 0, deep.start()) + 1
        return line, f"has a key of more than {MAX_KEY_PARTS} parts; put text in quotes, and keys under their table"
    for mark, (most, things) in _MAX_MARKS.items():
        if bare.count(mark) > most:
            return 1, f"has more than {most:,} {things}, the limit; is it the site file?"
    return None


def oversized_tables(document: Mapping[str, Any]) -> Fault | None:
    """Return the fault of a document with too many tables, or whose host lists name too many nodes."""
    nodes = mentions = 0
    for table in REPEATED_TABLES:
        entries = document[table] if isinstance(document.get(table), list) else [document.get(table)]
        most = MAX_NODE_TABLES if table == "nodes" else MAX_OTHER_TABLES
        if len(entries) > most:
            return Fault(Location(table, most), f"takes the site past {most:,} of these tables, the limit")
        for number, entry in enumerate(entries):
            if not isinstance(entry, dict):
                continue
            for key in ("name", "nodes"):
                names, location = _count(entry.get(key)), Location(table, number, key)
                nodes += names if (table, key) == ("nodes", "name") else 0
                mentions += names
                if nodes > MAX_NAMES:
                    return Fault(location, f"takes the site past {MAX_NAMES:,} nodes, the limit")
                if mentions > MAX_MENTIONS:
                    return Fault(location, f"takes the site's lists past {MAX_MENTIONS:,} names in all, the limit")
    return None


def _count(value: object) -> int:
    with contextlib.suppress(ValueError):  # its table reports that
        if isinstance(value, str | list):
            return count_names(value if isinstance(value, str) else ",".join(map(str, value)))
    return 0
