"""Tables that stand below one another for the same times, such as what was delivered and what was received."""

import itertools
import re

import numpy as np

from wattherd.loads import vocabulary
from wattherd.loads.columns import Column, Ints, is_number, strip_cell
from wattherd.loads.tables import DataTable
from wattherd.loads.time_column import TimeAxis

MAX_HEADING_ROWS = 20_000
_DATE_OR_TIME = re.compile(r"(?<![\w.])(?:\d{1,4}[-./]\d\d?[-./]\d{2,4}|\d\d?:\d\d(?::\d\d)?)\S*")
_WORD = re.compile(r"[-+]?[^\W_]+(?:[.:]\d+|-[^\W_]+)*[-+]?")
Lines = list[list[str]]


class StackedTables:
    """The rows of text above each of the tables, and the table in which each row of the file lies."""

    def __init__(self, headings: list[Lines], table_of_row: Ints, time_columns: list[Column]) -> None:
        self._headings, self._table_of_row = headings, table_of_row
        self._time_places = {column.number - 1 for column in time_columns}

    @classmethod
    def find(cls, table: DataTable, axis: TimeAxis) -> "StackedTables | None":
        """Return the tables, or None unless rows of text lie between rows of data whose times come again."""
        undated = np.isnan(axis.stamps.wall)
        between = np.flatnonzero(undated[: np.flatnonzero(~undated)[-1]])
        if not 0 < len(between) <= MAX_HEADING_ROWS:
            return None
        cells = zip(*(itertools.compress(column, undated.tolist()) for column in table.columns), strict=True)
        below: dict[int, Lines] = {}  # by how many rows of data are above them
        for n, (row, line) in enumerate(zip(between.tolist(), cells, strict=False)):
            if any(texts := list(map(strip_cell, line))) and not _is_total(texts):
                below.setdefault(row - n, []).append(texts)
        names = [column.name for column in table.columns]
        first = [*(line.split("\t") for line in table.title.splitlines() if line.strip()), *below.pop(0, [])]
        table_of_row = np.searchsorted(list(below), np.cumsum(~undated) - 1, "right")
        wall = axis.stamps.wall[~undated]
        if not below or len(np.unique(wall + 1j * table_of_row[~undated])) < 1.1 * len(np.unique(wall)):
            return None
        # Above the first table is also the file's title, so only as many captions count as the others have.
        captions = max(sum(not _is_header(line) for line in lines) for lines in below.values())
        return cls([[*first[max(0, len(first) - captions) :], names], *below.values()], table_of_row, axis.time_columns)

    def split(self, column: Column) -> tuple[str, Column]:
        """Return the words of a column's heading that all tables share, and a column with each row's other words."""
        own = column.name
        words = []
        for lines in self._headings:
            headers = [line for line in lines if _is_header(line) or line is self._headings[0][-1]]
            own = " ".join(line[column.number - 1] for line in headers if len(line) >= column.number) or own
            around = [cell for line in lines if line not in headers for cell in line]
            around += [line[n] for line in headers for n in self._time_places if n < len(line)]
            words.append(_WORD.findall(_DATE_OR_TIME.sub(" ", " ".join([*around, own]))))
        shared = set.intersection(*({word.casefold() for word in each} for each in words))
        labels = [" ".join(dict.fromkeys(word for word in each if word.casefold() not in shared)) for each in words]
        said = " ".join(shared)
        label_column = Column(0, "meter" if vocabulary.METER(said) and not _differ_in_kind(labels) else "channel")
        label_column.extend([labels[n] for n in self._table_of_row.tolist()])
        name = _WORD.sub(lambda word: word[0] if word[0].casefold() in shared else "", column.name)
        return name.strip(" ()[]"), label_column


def _differ_in_kind(labels: list[str]) -> bool:
    tests = (vocabulary.is_export, vocabulary.is_solar, vocabulary.is_other_quantity)
    return any(test(label) for test in tests for label in labels)


def _is_total(line: list[str]) -> bool:
    return any(map(is_number, line)) and any(map(vocabulary.TOTAL, line))


def _is_header(line: list[str]) -> bool:
    """Return whether a row has a heading for each column, and is no caption such as "Meter:", "12345"."""
    filled = list(filter(None, line))
    is_pair = len(filled) == 2 and (filled[0].endswith(":") or not vocabulary.TIME(filled[0]))
    return len(filled) > 1 and not is_pair
