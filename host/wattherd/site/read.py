"""Reading a site file into a `Site`, or into an error that lists every fault in it."""

import os
import re
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from wattherd.common.formatting import count
from wattherd.common.text import Decoded, decode, first_bad_line
from wattherd.errors import UserError
from wattherd.site.crosscheck import crosscheck_entries, crosscheck_models
from wattherd.site.faults import Fault, LineIndex, Location, explain, key_of, parse_toml, suggest
from wattherd.site.model import REPEATED_TABLES, SINGLE_TABLES, VERSION, Site
from wattherd.site.size import oversized_tables, oversized_text
from wattherd.site.table import Table

MAX_BYTES = 8_000_000
MAX_FAULTS = 200
"""Reading ends when so many faults have been found."""


class SiteError(UserError):
    """The faults of a site file. Each of `faults` is one line with the file, line, key, what is wrong, and the cure."""

    def __init__(self, path: Path, faults: Sequence[str], located: Sequence[Fault] = ()) -> None:
        """`located` has the errors of tables and keys once more, for a caller that words their places itself."""
        self.path, self.faults, self.located = path, tuple(faults), tuple(located)
        many = f"{path} has {count(len(faults), 'fault')}:\n  " if len(faults) > 1 else ""
        super().__init__(many + "\n  ".join(faults))


def read_site(path: Path) -> Site:
    return parse_site(read_text(path), path)


def read_text(path: Path) -> str:
    """Return the text of a site file, however an editor saved it, with plain line ends."""
    return re.sub(r"\r+\n?", "\n", read_decoded(path).text).rstrip("\x1a")


def read_decoded(path: Path) -> Decoded:
    """Return the text of a site file with its own line ends, and its encoding."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        cure = "name it with --site, or write one with wattherd init"
        if os.path.isfile(saved := f"{path}.txt"):
            cure = f"an editor seems to have saved it as {saved}, so rename that"
        raise SiteError(path, [f"{path}: no such file; {cure}"]) from None
    except OSError as error:
        raise SiteError(path, [f"{path}: cannot be read ({error.strerror}); name a readable site file"]) from None
    if len(raw) > MAX_BYTES:
        raise SiteError(path, [f"{path}: is larger than {MAX_BYTES // 10**6} MB, the limit; is it the site file?"])
    decoded = decode(raw, guess=False)
    if decoded is None or "\0" in decoded.text:
        raise SiteError(path, [f"{path}:{first_bad_line(raw)}: is not UTF-8 text; save it as plain text in UTF-8"])
    return decoded


def parse_site(text: str, path: Path = Path("site.toml")) -> Site:
    document, broken = (None, [too_large]) if (too_large := oversized_text(text)) else parse_toml(text)
    found = [(line, f"{path}:{line}: {what}") for line, what in broken]
    if document is None:
        raise SiteError(path, [message for _, message in found])
    fields, faults = _tables(document)
    if not faults and not found:
        return Site(path, **fields)
    lines = LineIndex(text)
    unread = {line for line, _ in broken}
    for fault in faults:
        line = lines.find(fault.location)
        if line not in unread:
            found.append((line or 0, _sentence(path, line, fault)))
    raise SiteError(path, [message for _, message in sorted(found, key=lambda pair: pair[0])], faults)


def _sentence(path: Path, line: int | None, fault: Fault) -> str:
    where = [f"{path}:{line}" if line else str(path), str(fault.location)]
    return ": ".join([*filter(None, where), f"{fault.location.key} {fault.text}".strip()])


def _tables(document: dict[str, Any]) -> tuple[dict[str, Any], list[Fault]]:
    version = document.get("version", VERSION)
    if version != VERSION or isinstance(version, bool):
        newer = type(version) is int and version > VERSION
        cure = "upgrade wattherd" if newer else f"write version = {VERSION}"
        text = f"is {version!r}, and this wattherd reads version {VERSION}; {cure}"
        return {}, [Fault(Location(key="version"), text)]
    if too_large := oversized_tables(document):
        return {}, [too_large]
    fields: dict[str, Any] = {}
    faults: list[Fault] = []
    entries: dict[str, list[dict[str, Any]]] = {key: [] for key in REPEATED_TABLES}
    for key, value in document.items():
        if key in SINGLE_TABLES and isinstance(value, dict):
            field, model = SINGLE_TABLES[key]
            fields[field] = _table(model, value, Location(key), faults)
        elif key in REPEATED_TABLES and isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
            field, model = REPEATED_TABLES[key]
            entries[key] = value
            fields[field] = tuple(_table(model, entry, Location(key, n), faults) for n, entry in enumerate(value))
        elif key != "version" and len(faults) < MAX_FAULTS:
            faults.append(Fault(Location(key=key), _misplaced(key)))
            if key in REPEATED_TABLES and isinstance(value, dict):
                entries[key] = [value]
    return fields, list(islice(chain(faults, crosscheck_models(fields), crosscheck_entries(entries)), MAX_FAULTS))


def _misplaced(key: str) -> str:
    if key in SINGLE_TABLES or key in REPEATED_TABLES:
        return f"must be a table under the heading {f'[{key}]' if key in SINGLE_TABLES else f'[[{key}]]'}"
    if key in SINGLE_TABLES["site"][1].model_fields:
        return "belongs under the heading [site]; move it there"
    return f"is not a known table; {suggest(key, [*SINGLE_TABLES, *REPEATED_TABLES], 'tables')}"


def _table(model: type[Table], entry: dict[str, Any], location: Location, faults: list[Fault]) -> Table | None:
    """Validate one table, adding to `faults`. If only optional keys are wrong, check the rest without them."""
    if len(faults) >= MAX_FAULTS:
        return None
    wrong: set[object] = set()
    try:
        table = model.model_validate(entry)
    except ValidationError as invalid:
        if invalid.error_count() > MAX_FAULTS:
            faults.append(
                Fault(location, f"has {invalid.error_count():,} wrong keys or values; is it the right table?")
            )
            return None
        errors = invalid.errors()
        faults += [Fault(location._replace(key=key_of(error)), explain(error, model)) for error in errors]
        wrong = {error["loc"][0] for error in errors if error["loc"]}
        # A wrong name must not hide the faults among the other keys.
        stand_in = {"name": "unnamed"} if "name" in wrong else {}
        try:
            table = model.model_validate({key: value for key, value in entry.items() if key not in wrong} | stand_in)
        except ValidationError:
            return None
    unsure = wrong | ({"address", "mac"} if "name" in wrong else set())
    faults += [Fault(location._replace(key=key), text) for key, text in table.faults() if key not in unsure]
    return table
