"""Turning a table into series, in three layouts: a series to a column, a label on each row, or a day to a row."""

import re
from collections.abc import Callable

import numpy as np

from wattherd.common.formatting import some
from wattherd.loads import totals
from wattherd.loads.columns import Column, parse_number, strip_cell
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.day_rows import day_row_series, slot_blocks
from wattherd.loads.labels import is_label, label_groups, labelled
from wattherd.loads.series import RawSeries
from wattherd.loads.stacked import StackedTables
from wattherd.loads.tables import DataTable
from wattherd.loads.time_column import SLOTS_A_DAY, TimeAxis, check_undated_rows, find_time_axis
from wattherd.loads.values import column_series, is_numeric
from wattherd.loads.vocabulary import MULTIPLIER
from wattherd.series.localtime import DAY


def table_series(table: DataTable, context: ParseContext, wanted: Callable[[str], bool]) -> list[RawSeries]:
    """Return the series in those columns of numbers whose names are `wanted`."""
    axis = find_time_axis(table, context)
    if axis is None:
        return []
    rest = [column for column in table.columns if column not in axis.time_columns]
    _check_multiplier(table, context)
    context.stated_kwh += totals.in_title(table.title)
    if blocks := slot_blocks(rest, axis, context):
        context.note("a day to a row")
        return list(day_row_series(table, axis, blocks, context))
    _check_width(table, context)
    numeric = [column for column in rest if is_numeric(column) and not MULTIPLIER(column.name)]
    labels = [column for column in rest if column not in numeric or is_label(column, axis)]
    chosen = [column for column in numeric if wanted(column.name)]
    chosen = [column for column in chosen if column not in labels] or chosen
    if numeric and not chosen:
        names = some([quoted(column.name) for column in numeric], 6)
        option = context.option("column")
        raise context.error(f"has numbers only in {names}; if one of them is meant, name it with {option}")
    _check_not_days(axis, numeric, context)
    return _column_series(table, axis, chosen, [column for column in labels if column not in chosen], context)


def _column_series(
    table: DataTable, axis: TimeAxis, columns: list[Column], labels: list[Column], context: ParseContext
) -> list[RawSeries]:
    """Return a series for each column and each label, or each of the tables that are stacked in it."""
    stacked, valued, found = StackedTables.find(table, axis), np.zeros(len(axis.stamps.wall), bool), []
    groups = [] if stacked else label_groups(axis, labels, context)
    for column in columns:
        if stacked:
            column.name, headings = stacked.split(column)
            groups = label_groups(axis, [*labels, headings], context)
        series = column_series(column, table, axis, context, bool(stacked))
        valued |= ~np.isnan(series.values)
        if not stacked:
            totals.check_total_rows(series, table)
        found += [labelled(series, group) for group in groups]
    if columns:
        check_undated_rows(table, axis, valued, context)
    return found


def _check_not_days(axis: TimeAxis, numeric: list[Column], context: ParseContext) -> None:
    """Warn of a table that has a day to a row by its shape, but whose headings name no intervals."""
    if len(numeric) >= SLOTS_A_DAY[0] - 1 and not np.nanmax(axis.stamps.wall % DAY):
        context.warn(
            f"Each row has a date and {len(numeric):,} numbers, which were read as figures for the whole day. If they"
            " are the day's intervals, head their columns with times such as 00:30."
        )


def _check_multiplier(table: DataTable, context: ParseContext) -> None:
    """Warn of a multiplier that the file states, since some files have applied it already and some have not."""
    stated = [re.findall(r"\d[\d.,]*", line)[-1:] for line in table.title.splitlines() if MULTIPLIER(line)]
    stated += [column.sample for column in table.columns if MULTIPLIER(column.name)]
    other = next((cell for cells in stated for cell in cells if parse_number(cell, ",") > 1), None)
    if other and context.options.scale is None:
        context.warn(
            f"The file names a multiplier, {quoted(other)};"
            f" if its values do not include it, give {context.option('scale')}."
        )


def _check_width(table: DataTable, context: ParseContext) -> None:
    named = [column for column in table.columns if column.name]
    beyond = table.columns[named[-1].number :] if named and table.separator == "," else []
    if beyond and beyond[0].sample and all(cell.isdigit() for cell in beyond[0].sample):
        row = table.first_row + next(n for n, cell in enumerate(beyond[0]) if strip_cell(cell))
        cure = "if commas stand within its numbers, save it with semicolons between the columns"
        raise context.error(f"has more cells than the header has names; {cure}", row)
