"""From a table to its series: one to a column, one to a label, or a day to a row."""

import re
from collections.abc import Callable

import numpy as np

from wattherd.common.formatting import some
from wattherd.loads.axis import check_rows, find_axis
from wattherd.loads.columns import bare
from wattherd.loads.day_rows import day_rows, day_slots
from wattherd.loads.labels import label_groups, labelled
from wattherd.loads.notes import Notes, quoted
from wattherd.loads.numbers import number
from wattherd.loads.series import Series
from wattherd.loads.tables import Table
from wattherd.loads.values import column_series, is_label, is_numeric
from wattherd.loads.vocabulary import MULTIPLIER


def table_series(table: Table, notes: Notes, wanted: Callable[[str], bool]) -> list[Series]:
    """The series in the columns of numbers whose names are `wanted`."""
    axis = find_axis(table, notes)
    if axis is None:
        return []
    rest = [column for column in table.columns if column not in axis.spent]
    _check_multiplier(table, notes)
    if slots := day_slots(rest, axis, notes):
        notes.say("a day to a row")
        return list(day_rows(table, axis, *slots, notes))
    _check_width(table, notes)
    numeric = [column for column in rest if is_numeric(column) and not MULTIPLIER(column.name)]
    chosen = [column for column in numeric if wanted(column.name)]
    if numeric and not chosen:
        names = some([quoted(column.name) for column in numeric], 6)
        raise notes.refusal(f"has numbers only in {names}; if one of them is meant, name it with --column")
    read = [column_series(column, table, axis, notes) for column in chosen]
    if read:
        check_rows(table, axis, ~np.all([np.isnan(series.values) for series in read], axis=0), notes)
    others = [column for column in rest if column not in chosen and (column not in numeric or is_label(column))]
    groups = label_groups(axis, others, notes)
    return [labelled(series, label, rows) for series in read for label, rows in groups]


def _check_multiplier(table: Table, notes: Notes) -> None:
    """Some files have applied the multiplier that they state, and some have not."""
    stated = [re.findall(r"\d[\d.,]*", line)[-1:] for line in table.title.splitlines() if MULTIPLIER(line)]
    stated += [column.sample for column in table.columns if MULTIPLIER(column.name)]
    other = next((cell for cells in stated for cell in cells if number(cell, ",") > 1), None)
    if other and notes.options.scale is None:
        notes.warn(f"The file names a multiplier, {quoted(other)}; if its values do not include it, give --scale.")


def _check_width(table: Table, notes: Notes) -> None:
    named = [column for column in table.columns if column.name]
    beyond = table.columns[named[-1].number :] if named and table.separator == "," else []
    if beyond and beyond[0].sample and all(cell.isdigit() for cell in beyond[0].sample):
        row = table.first_row + next(n for n, cell in enumerate(beyond[0]) if bare(cell))
        cure = "if commas stand within its numbers, save it with semicolons between the columns"
        raise notes.refusal(f"has more cells than the header has names; {cure}", row)
