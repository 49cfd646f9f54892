"""Reading a table's columns of values: which hold numbers, in which unit, and with which decimal mark."""

import numpy as np

from wattherd.loads import vocabulary
from wattherd.loads.columns import (
    Column,
    Floats,
    Ints,
    decimal_evidence,
    factorize,
    is_missing,
    is_number,
    parse_numbers,
    strip_cell,
    unit_in_cell,
)
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.series import RawSeries
from wattherd.loads.tables import DataTable
from wattherd.loads.time_column import TimeAxis
from wattherd.loads.vocabulary import UNITS, unit_of, units_in

_MARKS = {"point": ".", "comma": ","}


def is_numeric(column: Column) -> bool:
    filled = [cell for cell in column.sample if not is_missing(cell)]
    return bool(filled) and sum(map(is_number, filled)) >= len(filled) / 2


def column_series(column: Column, table: DataTable, axis: TimeAxis, context: ParseContext, stacked: bool) -> RawSeries:
    """Return a column as a series. In a `stacked` table, each part's own heading may yet give it another unit."""
    beside = {unit for cell in column.sample if (unit := unit_of(unit_in_cell(cell)))}
    unit = min(beside, default=None) or unit_of(column.name) or unit_column(column, table) or title_unit(table)
    series = RawSeries(column.name or f"column {column.number}", axis.stamps, np.empty(0), unit, axis.side, axis.ends)
    series.column = column.number
    series.values = _numbers(column, series, table, context, stacked)
    if not beside and not context.options.unit:
        series.values *= vocabulary.scale_of(column.name)
    if len(beside) > 1 and unit:  # "950 W" above "1.2 kW"
        cells, which = factorize(column)
        factors = [UNITS[unit_of(unit_in_cell(strip_cell(cell))) or unit].factor / UNITS[unit].factor for cell in cells]
        series.values *= np.array(factors)[which]
    return series


def unit_column(column: Column, table: DataTable) -> str | None:
    """Return the unit in the nearest column of units, looking to the right first."""
    for other in table.columns[column.number :] + table.columns[: column.number][::-1]:
        cells = {cell for cell in other.sample if not is_missing(cell)}
        if (
            cells
            and not is_numeric(other)
            and (vocabulary.UNIT(other.name) or all(len(cell) < 4 and unit_of(cell) for cell in cells))
        ):
            return unit_of(min(cells)) if len(cells) == 1 else None
    return None


def title_unit(table: DataTable) -> str | None:
    """Return the unit in the table's title, unless it names several."""
    return units[0] if len(units := units_in(table.title)) == 1 else None


def _numbers(column: Column, series: RawSeries, table: DataTable, context: ParseContext, stacked: bool) -> Floats:
    values, wrong = parse_numbers(column, decimal_mark([column], series, table, context))
    if not stacked:
        _check_one_table(column, np.flatnonzero(wrong & np.isnan(series.stamps.wall)), series, table, context)
    if len(rows := np.flatnonzero(wrong & ~np.isnan(series.stamps.wall))):
        where = f"the first at row {table.first_row + rows[0]} ({quoted(column[rows[0]])})"
        series.warnings.append(
            f"Cells of {quoted(series.name)} that are no number were left out: {len(rows):,}, {where}."
        )
    return values


def _check_one_table(column: Column, worded: Ints, series: RawSeries, table: DataTable, context: ParseContext) -> None:
    """Refuse a column in which a second header, with another unit, begins another table."""
    dated = np.flatnonzero(~np.isnan(series.stamps.wall))
    within = worded[worded < dated[-1]].tolist()
    cells = list(column) if within else []
    for row in within:
        if unit_of(cells[row]) not in (None, series.unit):
            problem = f"{quoted(cells[row])} begins a table in another unit; keep one table to a file"
            raise context.error(problem, table.first_row + row)


def decimal_mark(columns: list[Column], series: RawSeries, table: DataTable, context: ParseContext) -> str:
    """Return the columns' decimal mark. If the numbers leave a doubt, the series gets a warning."""
    if context.options.decimal:
        return _MARKS[context.options.decimal]
    found = []
    for column in columns:
        found.append(decimal_evidence(column))
        if mark := found[-1].mark:
            return mark
    ambiguous = next((one.ambiguous for one in found if one.ambiguous), None)
    if ambiguous is None:
        return "."
    mark, other = (".", ",") if "." in ambiguous else (",", ".")
    wholes = any(one.small_wholes for one in found)
    if mark == "." and table.separator == "," and not (wholes and series.unit in ("W", "Wh")):
        return mark
    beside = [column for column in table.columns[:20] if column not in columns and is_numeric(column)]
    if mark in (proven := [decimal_evidence(column).mark for column in beside]):
        return mark
    grouped = wholes or other in proven or series.unit in ("W", "Wh") or mark == table.separator
    reading, flag = (ambiguous.replace(mark, ""), mark) if grouped else (ambiguous.replace(mark, "."), other)
    option = context.option("decimal", "point" if flag == "." else "comma")
    series.warnings.append(f'"{ambiguous}" was read as {reading}; if that is wrong, give {option}.')
    return other if grouped else mark
