"""The tables of squeue and sinfo, which `--format` describes with letters and `--Format` with names."""

import re
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from wattherd.common.formatting import one_line
from wattherd.errors import UserError

Row = TypeVar("Row")
_LONG_WIDTH = 20


class Field(NamedTuple, Generic[Row]):
    """One thing that a table can show of a row, under its letter and its name."""

    letter: str
    name: str
    heading: str
    value: Callable[[Row], object]


class Column(NamedTuple, Generic[Row]):
    """A field with the width and the suffix that the format gives it."""

    field: Field[Row]
    width: int
    """With 0, the text is as long as it needs."""
    is_right: bool
    suffix: str

    def cell(self, value: object) -> str:
        text = one_line(str(value))
        if self.width:
            text = text[: self.width].rjust(self.width) if self.is_right else text[: self.width].ljust(self.width)
        return text + self.suffix


class Layout(NamedTuple, Generic[Row]):
    """A format that has been read, which prints the heading and the rows."""

    prefix: str
    columns: Sequence[Column[Row]]

    def heading(self) -> str:
        return self.prefix + "".join(column.cell(column.field.heading) for column in self.columns)

    def line(self, row: Row) -> str:
        return self.prefix + "".join(column.cell(column.field.value(row)) for column in self.columns)


def by_letters(text: str, fields: Sequence[Field[Row]]) -> Layout[Row]:
    """Read a format such as `%.18i %t`."""
    known = {field.letter: field for field in fields}
    prefix, *parts = text.split("%")
    columns = []
    for part in parts:
        found = re.fullmatch(r"(\.?)-?([0-9]{0,4})(all|.?)(.*)", part, re.DOTALL)
        if not (found and found[3] and found[3] in known):
            letters = " ".join(sorted(filter(None, known)))
            raise UserError(f"wattherd has no field %{part.split(' ')[0][:20]} for --format; it has {letters}")
        columns.append(Column(known[found[3]], int(found[2] or 0), bool(found[1]), found[4]))
    return Layout(prefix, columns)


def by_names(text: str, fields: Sequence[Field[Row]]) -> Layout[Row]:
    """Read a format such as `JobID:.10,State:|`."""
    known = {field.name.lower(): field for field in fields}
    columns = []
    for part in filter(None, text.split(",")):
        name, colon, size = part.partition(":")
        found = re.fullmatch(r"(\.?)([0-9]{0,4})(.*)", size, re.DOTALL)
        if not found or name.lower() not in known:
            names = ", ".join(field.name for field in fields)
            raise UserError(f"wattherd has no field {name[:40]} for --Format; it has {names}")
        columns.append(
            Column(known[name.lower()], int(found[2] or 0) if colon else _LONG_WIDTH, bool(found[1]), found[3])
        )
    return Layout("", columns)
