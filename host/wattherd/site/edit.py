"""Changing a site file in place. Every comment stays, and so does every line that the change is not about."""

import contextlib
import difflib
import functools
import os
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from wattherd.common.locks import try_lock
from wattherd.errors import UserError
from wattherd.site.model import Site
from wattherd.site.read import parse_site, read_decoded, read_text
from wattherd_scheduler.util.files import write_atomically

Entry = Mapping[str, Any]
LOCK_SECONDS = 10


def rewrite(path: Path, change: Callable[[str], str], parse: Callable[[str, Path], Site] = parse_site) -> Site:
    """Replace the file's text by `change(text)`, if `parse` takes that for a site. One writer goes at a time."""
    real = path.resolve()
    try:
        with _locked(real.parent):
            before = read_text(path)
            after = change(before)
            site = parse(after, path)
            if read_text(path) != before:
                raise UserError(f"{path} was saved by someone else just now; nothing was changed, so try again")
            if not os.access(real, os.W_OK):
                raise PermissionError(0, "it is read-only")
            write_atomically(real, _encode_like(path, after), keep_permissions=True, durable=True)
    except OSError as error:
        cure = "nothing was changed; let wattherd's account write to the file and its folder"
        raise UserError(f"{path} cannot be written ({error.strerror}); {cure}") from None
    return site


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if sys.platform == "win32":  # it cannot open a folder
        yield
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        if not try_lock(handle, LOCK_SECONDS):
            raise UserError(f"another program has locked {folder}; try again when it has ended")
        yield
    finally:
        os.close(handle)


def _encode_like(path: Path, text: str) -> bytes:
    """Encode `text` with the encoding and the line ends that the file has."""
    old = read_decoded(path)
    if "\r\n" in old.text:
        text = text.replace("\n", "\r\n")
    return text.encode(old.encoding)


def set_keys(text: str, table: str, index: int, values: Entry) -> str:
    """Set keys of one entry of a repeated table, counted from 0. None takes a key out."""
    editor = _editor(text, table)
    editor.set_keys(index, values)
    return editor.text


def set_entries(text: str, table: str, old: Sequence[Entry], new: Sequence[Entry]) -> str:
    """Turn the table's entries from `old`, which is what the text means, into `new`. Only differences are written."""
    editor = _editor(text, table)
    one, other = ([repr(sorted(entry.items())) for entry in entries] for entries in (old, new))
    for tag, first, last, start, stop in reversed(difflib.SequenceMatcher(None, one, other, False).get_opcodes()):
        if tag == "equal":
            continue
        was, now = list(old[first:last]), new[start:stop]
        while len(was) > len(now):
            likeness = [max((_shared_keys(entry, kept) for kept in now), default=0) for entry in was]
            index = likeness.index(min(likeness))
            editor.remove(first + index)
            del was[index]
        for index, entry in enumerate(now):
            if index >= len(was):
                editor.insert(first + index, entry)
            else:
                keys = [key for key in {**was[index], **entry} if was[index].get(key) != entry.get(key)]
                editor.set_keys(first + index, {key: entry.get(key) for key in keys})
    return editor.text


def _shared_keys(one: Entry, other: Entry) -> int:
    return sum(other.get(key) == value for key, value in one.items())


def _statements(text: str) -> list[str]:
    """Split the text into lines, but keep a value that spans several lines in one piece."""
    found, pending = [], ""
    for line in text.removesuffix("\n").split("\n"):
        pending += line + "\n"
        if pending.count("\n") == 1 or re.search(r"""[\]}]|\"\"\"|'''""", line):
            with contextlib.suppress(tomllib.TOMLDecodeError):
                tomllib.loads(pending)
                found.append(pending)
                pending = ""
    if pending:
        raise UserError("the site file is not valid TOML; wattherd check shows the place")
    return found


@functools.lru_cache(maxsize=50_000)
def _key(statement: str) -> str | None:
    return next(iter(tomllib.loads(statement)), None)


def _is_heading(statement: str) -> bool:
    return statement.lstrip().startswith("[")


def _comments(statement: str) -> str:
    """Return the comments of a statement, one to a line. They stay in the file when the statement is removed."""
    strings = r'"""(?:\\.|[^\\])*?"""|' r"'''.*?'''|" r'"(?:\\.|[^"\\])*"|' r"'[^']*'"
    return "".join(f"{found}\n" for found in re.findall(rf"{strings}|(#[^\n]*)", statement, re.DOTALL) if found)


def _int_if_whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _line(key: str, value: Any) -> str:
    return tomlkit.dumps({key: _int_if_whole(value)})


class _SectionEditor:
    """Edits entries written as [[table]] sections. tomlkit alone would drop the comments after a removed one."""

    def __init__(self, statements: list[str], table: str) -> None:
        self._statements, self._table = statements, table

    @property
    def text(self) -> str:
        return "".join(self._statements)

    def _entries(self, table: str) -> list[list[int]]:
        """Return, for each entry, the indexes of its heading and of its keys among the statements."""
        entries: list[list[int]] = []
        current: list[int] = []
        for place, statement in enumerate(self._statements):
            if _is_heading(statement):
                current = [place]
                if _key(statement) == table and tomllib.loads(statement) == {table: [{}]}:
                    entries.append(current)
            elif _key(statement):
                current.append(place)
        return entries

    def set_keys(self, index: int, values: Entry) -> None:
        for key, value in values.items():
            places = self._entries(self._table)[index]
            place = next((place for place in places[1:] if _key(self._statements[place]) == key), None)
            if place is not None and value is None:
                self._statements[place] = _comments(self._statements[place])
            elif place is not None:
                document = tomlkit.parse(self._statements[place])
                document[key] = _int_if_whole(value)
                self._statements[place] = tomlkit.dumps(document)
            elif value is not None:
                self._statements.insert(places[-1] + 1, _line(key, value))

    def remove(self, index: int) -> None:
        places = self._entries(self._table)[index]
        for place in places:
            self._statements[place] = _comments(self._statements[place])
        is_blank = not "".join(self._statements[places[0] : places[-1] + 2]).strip()
        if is_blank and self._statements[places[0] - 1] == "\n":
            self._statements[places[0] - 1] = ""

    def insert(self, index: int, entry: Entry) -> None:
        lines = [f"[[{self._table}]]\n", *(_line(key, value) for key, value in entry.items())]
        entries = self._entries(self._table)
        if index < len(entries):
            place = entries[index][0]
            while place and self._statements[place - 1].lstrip().startswith("#"):
                place -= 1
            self._statements[place:place] = [*lines, "\n"]
            return
        before = entries or self._entries("limits")
        place = before[-1][-1] + 1 if before else len(self._statements)
        while place < len(self._statements) and self._statements[place].lstrip().startswith("#"):
            place += 1
        self._statements[place:place] = ["\n", *lines]


class _InlineEditor:
    """Edits entries written as `table = [{ … }, { … }]`."""

    def __init__(self, statements: list[str], place: int, table: str) -> None:
        self._statements, self._place = statements, place
        self._document = tomlkit.parse(statements[place])
        self._array: Any = self._document[table]

    @property
    def text(self) -> str:
        """Return the file's text, with the comments of removed entries moved above the list."""
        written = tomlkit.dumps(self._document)
        old, new = (Counter(_comments(each).splitlines(True)) for each in (self._statements[self._place], written))
        before, after = self._statements[: self._place], self._statements[self._place + 1 :]
        return "".join([*before, *(old - new).elements(), written, *after])

    def set_keys(self, index: int, values: Entry) -> None:
        merged = {**self._array[index], **values}
        self._array[index] = self._entry({key: value for key, value in merged.items() if value is not None})

    def remove(self, index: int) -> None:
        del self._array[index]

    def insert(self, index: int, entry: Entry) -> None:
        self._array.insert(index, self._entry(entry))

    @staticmethod
    def _entry(entry: Entry) -> object:
        inline = tomlkit.inline_table()
        inline.update({key: _int_if_whole(value) for key, value in entry.items()})
        return inline


def _editor(text: str, table: str) -> _SectionEditor | _InlineEditor:
    statements = _statements(text)
    for place, statement in enumerate(statements):
        if _is_heading(statement):
            break
        if _key(statement) == table:
            return _InlineEditor(statements, place, table)
    return _SectionEditor(statements, table)
