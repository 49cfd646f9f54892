"""Describing the faults of a site file: where each is, what TOML's parser or pydantic found, and the likely cure."""

import difflib
import itertools
import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

_HEADER = re.compile(r"""\s*(\[\[?)\s*["']?([\w-]+)["']?\s*(\.[^\]]*)?\]""")
_KEY = re.compile(r"""\s*["']?([\w -]+?)["']?\s*[=.]""")

MAX_SYNTAX_FAULTS = 20
_MAX_REREAD_LETTERS = 200_000
_MAX_CHOICES = 300
"""Of more known words than this, none is suggested, since each comparison is slow."""
_SYNTAX_CURES = (
    (r"[\u2018-\u201e]", 'has curly quotes; type straight ones (")'),
    (r"[\u00a0\u200b\u3000\ufeff]", "has an invisible character that is not a space; type the line again"),
    (r'=\s*"[^"]*\\', "has a backslash between double quotes; put the text in 'single quotes'"),
    (r"=\s*-?\d+,\d", "has a comma in a number; write 6500 or 6.5"),
    (r"=\s*-?[\d.]+\s*[A-Za-z%]+\s*(#|$)", "has a unit after the number; write the plain number, in the key's unit"),
    (r"=\s*(True|False|TRUE|FALSE|yes|no)\s*(#|$)", "is not a value; write true or false"),
    (r"=\s*(#|$)", "has no value; give one, or take the line out"),
    (r"""=\s*([^\s"'\[{\d-]|\d+:\d+\s*(#|$))""", 'has text without quotes; put it in quotes, as in name = "pc01"'),
    (r'^[^"]*"[^"]*$', 'has a quote (") without its partner; close it'),
)

_EXPECTED_TYPES = {
    "float_type": "a plain number, with no quotes and no unit",
    "finite_number": "a finite number",
    "int_type": "a whole number, with no quotes",
    "bool_type": "true or false, with no quotes",
    "string_type": "text in quotes",
    "tuple_type": "a list in square brackets",
    "list_type": "a list in square brackets",
    "dict_type": "a table, such as { name = 1 }",
    "model_type": "a table of keys and values",
}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


class Location(NamedTuple):
    table: str = ""
    entry: int | None = None
    """The index of the entry in a repeated table, counted from 0."""
    key: str = ""

    def __str__(self) -> str:
        if self.entry is not None:
            return f"[[{self.table}]] no. {self.entry + 1}"
        return f"[{self.table}]" if self.table else ""


class Fault(NamedTuple):
    location: Location
    text: str
    """What is wrong and how to correct it, in words that follow the key's name."""


class LineIndex:
    """Finds line numbers for messages. The TOML parser keeps none, so patterns find the nearest line."""

    def __init__(self, text: str) -> None:
        self._lines: dict[Location, int] = {}
        seen: Counter[str] = Counter()
        table = Location()
        for number, line in enumerate(text.split("\n"), 1):
            if header := _HEADER.match(line[:200]):
                name = header[2]
                if header[3]:
                    continue
                table = Location(name, seen[name] if header[1] == "[[" else None)
                seen[name] += 1
                self._lines.setdefault(table, number)
                self._lines.setdefault(Location(key=name), number)
            elif key := _KEY.match(line[:200]):
                self._lines.setdefault(table._replace(key=key[1]), number)

    def find(self, location: Location) -> int | None:
        outer_key = location._replace(key=re.split(r"[ .]", location.key)[0])
        nearest = (location, outer_key, location._replace(key=""), Location(key=location.table))
        return next((self._lines[near] for near in nearest if near in self._lines), None)


def parse_toml(text: str) -> tuple[dict[str, Any] | None, list[tuple[int, str]]]:
    """Return the document, and its syntax faults with their line numbers.

    A broken `key = value` line is left out and the rest is read again. After any other fault the document is None.
    """
    lines = text.split("\n")
    faults: list[tuple[int, str]] = []
    while len(faults) < MAX_SYNTAX_FAULTS:
        try:
            return tomllib.loads("\n".join(lines)), faults
        except (ValueError, RecursionError) as error:
            found = re.search(r"\(at line (\d+)", str(error))
            number = int(found[1]) if found else len("\n".join(lines).rstrip().split("\n"))
            line, cause = lines[number - 1], str(error).split(" (at ")[0].lower()
        faults.append((number, f"`{line.strip()[:80]}` {_cure(line[:500], cause)}"))
        key = re.match(r"\s*([\w-]+)\s*=(?!\s*[\[{])", line)
        if not key or not found or len(text) > _MAX_REREAD_LETTERS:
            break
        stand_in = f'{key[1]} = ""'
        lines[number - 1] = "" if "overwrite" in cause or line == stand_in else stand_in
    return None, faults


def _cure(line: str, cause: str) -> str:
    if "overwrite" in cause or "twice" in cause:
        return "is given twice; keep one, or start a new table above the second"
    other = f"is not TOML ({cause}); a line is [a table], [[a repeated table]] or key = value"
    return next((cure for pattern, cure in _SYNTAX_CURES if re.search(pattern, line)), other)


def suggest(word: str, known: Iterable[str], things: str) -> str:
    """Return words that suggest the nearest known word, or that list all of them if none is near."""
    choices = sorted(itertools.islice(known, _MAX_CHOICES + 1))
    if len(choices) > _MAX_CHOICES:
        return "check its spelling"
    nearest = difflib.get_close_matches(word.lower()[:80], choices, n=1)
    nearest = nearest or [choice for choice in choices if word.lower() in choice.split("_")]
    if nearest:
        return f'did you mean "{nearest[0]}"?'
    return f"the {things} are {', '.join(choices[:40])}" if choices else f"there are no {things}"


def key_of(error: ErrorDetails) -> str:
    return "".join(f" no. {part + 1}" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")


def explain(error: ErrorDetails, model: type[BaseModel]) -> str:
    """Word one of pydantic's errors as a fault and its cure, to follow the key's name."""
    kind, context = error["type"], error.get("ctx", {})
    if kind == "extra_forbidden":
        *within, key = error["loc"]
        return f"is not a known key; {suggest(str(key), _keys(model, within), 'keys here')}"
    if kind == "missing":
        return f"is missing; add a line {error['loc'][-1]} = …"
    if kind == "value_error":
        return str(context["error"])
    given = json.dumps(error["input"], default=str, ensure_ascii=False)[:60]
    if kind == "literal_error":
        choices = context["expected"].replace("'", '"')
        return f"must be {choices}, not {given}"
    if bound := next((key for key in _BOUNDS if key in context), None):
        return f"must be {_BOUNDS[bound]} {context[bound]:,.15g}, not {given}"
    return (
        f"must be {_EXPECTED_TYPES[kind]}, not {given}"
        if kind in _EXPECTED_TYPES
        else f"is wrong: {error['msg'].lower()}"
    )


def _keys(model: type[BaseModel], within: list[int | str]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for n, part in enumerate(within):
        if isinstance(part, str) and part in fields and (inner := _model_in(fields[part].annotation)):
            return _keys(inner, within[n + 1 :])
    return list(fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
