"""Turning a table into series, in three layouts: a series to a column, a label on each row, or a day to a row."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from wattherd.common.formatting import some
from wattherd.loads import vocabulary
from wattherd.loads.columns import (
    Bools,
    Column,
    Floats,
    Ints,
    decimal_evidence,
    factorize,
    is_missing,
    is_number,
    parse_number,
    parse_numbers,
    strip_cell,
    unit_in_cell,
)
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.series import RawSeries
from wattherd.loads.tables import DataTable
from wattherd.loads.time_column import TimeAxis, check_undated_rows, clock_change_days, find_time_axis
from wattherd.loads.timestamps import Timestamps, kind_of, parse_timestamps
from wattherd.loads.vocabulary import MULTIPLIER, UNITS, unit_of, units_in
from wattherd.series.localtime import DAY

MAX_LABELS = 200
_MARKS = {"point": ".", "comma": ","}


def table_series(table: DataTable, context: ParseContext, wanted: Callable[[str], bool]) -> list[RawSeries]:
    """Return the series in those columns of numbers whose names are `wanted`."""
    axis = find_time_axis(table, context)
    if axis is None:
        return []
    rest = [column for column in table.columns if column not in axis.time_columns]
    _check_multiplier(table, context)
    if slots := _day_slots(rest, axis, context):
        context.note("a day to a row")
        return list(_day_row_series(table, axis, *slots, context))
    _check_width(table, context)
    numeric = [column for column in rest if _is_numeric(column) and not MULTIPLIER(column.name)]
    chosen = [column for column in numeric if wanted(column.name)]
    if numeric and not chosen:
        names = some([quoted(column.name) for column in numeric], 6)
        option = context.option("column")
        raise context.error(f"has numbers only in {names}; if one of them is meant, name it with {option}")
    read = [_column_series(column, table, axis, context) for column in chosen]
    if read:
        check_undated_rows(table, axis, ~np.all([np.isnan(series.values) for series in read], axis=0), context)
    others = [column for column in rest if column not in chosen and (column not in numeric or _is_label(column))]
    groups = _label_groups(axis, others, context)
    return [_labelled(series, label, rows) for series in read for label, rows in groups]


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


def _is_numeric(column: Column) -> bool:
    filled = [cell for cell in column.sample if not is_missing(cell)]
    return bool(filled) and sum(map(is_number, filled)) >= len(filled) / 2


def _is_label(column: Column) -> bool:
    return vocabulary.is_identifier(column.name) and not vocabulary.TIME(column.name)


def _column_series(column: Column, table: DataTable, axis: TimeAxis, context: ParseContext) -> RawSeries:
    beside = {unit for cell in column.sample if (unit := unit_of(unit_in_cell(cell)))}
    unit = min(beside, default=None) or unit_of(column.name) or _unit_column(column, table) or _title_unit(table)
    series = RawSeries(column.name or f"column {column.number}", axis.stamps, np.empty(0), unit, axis.side, axis.ends)
    series.column = column.number
    series.values = _numbers(column, series, table, context)
    if not beside and not context.options.unit:
        series.values *= vocabulary.scale_of(column.name)
    if len(beside) > 1 and unit:  # "950 W" above "1.2 kW"
        cells, which = factorize(column)
        factors = [UNITS[unit_of(unit_in_cell(strip_cell(cell))) or unit].factor / UNITS[unit].factor for cell in cells]
        series.values *= np.array(factors)[which]
    return series


def _unit_column(column: Column, table: DataTable) -> str | None:
    """Return the unit in the nearest column of units, looking to the right first."""
    for other in table.columns[column.number :] + table.columns[: column.number][::-1]:
        cells = {cell for cell in other.sample if not is_missing(cell)}
        if cells and (vocabulary.UNIT(other.name) or all(len(cell) < 4 and unit_of(cell) for cell in cells)):
            return unit_of(min(cells)) if len(cells) == 1 else None
    return None


def _title_unit(table: DataTable) -> str | None:
    return units[0] if len(units := units_in(table.title)) == 1 else None


def _numbers(column: Column, series: RawSeries, table: DataTable, context: ParseContext) -> Floats:
    values, wrong = parse_numbers(column, _decimal_mark([column], series, table, context))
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


def _decimal_mark(columns: list[Column], series: RawSeries, table: DataTable, context: ParseContext) -> str:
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
    beside = [column for column in table.columns[:20] if column not in columns and _is_numeric(column)]
    if mark in (proven := [decimal_evidence(column).mark for column in beside]):
        return mark
    grouped = wholes or other in proven or series.unit in ("W", "Wh") or mark == table.separator
    reading, flag = (ambiguous.replace(mark, ""), mark) if grouped else (ambiguous.replace(mark, "."), other)
    option = context.option("decimal", "point" if flag == "." else "comma")
    series.warnings.append(f'"{ambiguous}" was read as {reading}; if that is wrong, give {option}.')
    return other if grouped else mark


def _label_groups(axis: TimeAxis, columns: list[Column], context: ParseContext) -> list[tuple[str, Ints | None]]:
    """Return each label with its rows, where labels tell the series apart. Else return one empty label and None."""
    wall = axis.stamps.wall
    rows = np.flatnonzero(~np.isnan(wall))
    varied = [column for column in columns if len(set(column.sample)) <= MAX_LABELS and column.sample]
    names, key = [""], np.zeros(len(rows), np.int64)
    for column in sorted(varied, key=lambda column: not _names_series(column))[:12]:
        labels, which = factorize(column)
        labels, merged = factorize(map(strip_cell, labels))
        pairs, finer = np.unique(key * len(labels) + merged[which[rows]], return_inverse=True)
        if len(pairs) > MAX_LABELS:
            continue
        if _names_series(column) or (
            len(pairs) > len(names) and _distinct(wall[rows], finer) > 1.1 * _distinct(wall[rows], key)
        ):
            _check_not_times(column, context)
            names, key = [f"{names[pair // len(labels)]} {labels[pair % len(labels)]}".strip() for pair in pairs], finer
    if names == [""]:
        return [("", None)]
    return list(_merge_alternating([(name, rows[key == n]) for n, name in enumerate(names)], wall))


def _check_not_times(column: Column, context: ParseContext) -> None:
    """Refuse labels that are times of day in an unknown form. They would be added up as so many meters."""
    cells = set(column.sample)
    if len(cells) > 11 and (vocabulary.TIME(column.name) or all(re.search(r"\d[:.h]\d\d", cell) for cell in cells)):
        raise context.error(f"{quoted(column.sample[0])} is not a time of day; write times such as 23:45")


def _merge_alternating(groups: list[tuple[str, Ints]], wall: Floats) -> list[tuple[str, Ints]]:
    """Merge labels that never share a time, such as a day and a night tariff, into one series."""

    def kind(label: str) -> tuple[object, ...]:
        return (
            vocabulary.is_export(label),
            vocabulary.is_solar(label),
            vocabulary.is_other_quantity(label),
            unit_of(label),
        )

    if np.nanmax(wall % 60):  # loggers stamp each sensor at its own second
        return groups
    merged: list[tuple[str, Ints]] = []
    for label, rows in groups:
        for n, (other, others) in enumerate(merged):
            if kind(other) == kind(label) and not np.isin(wall[rows], wall[others]).any():
                merged[n] = " or ".join(filter(None, (other, label))), np.union1d(rows, others)
                break
        else:
            merged.append((label, rows))
    return merged


def _names_series(column: Column) -> bool:
    cells = set(column.sample)
    if vocabulary.UNIT(column.name):
        return len({cell.lower() for cell in cells if not is_missing(cell)}) > 1 or any(
            map(vocabulary.is_other_quantity, cells)
        )
    return vocabulary.SERIES(column.name) or (
        len(cells) > 1 and any(vocabulary.EXPORT(cell) or vocabulary.NOT_ACTIVE(cell) for cell in cells)
    )


def _distinct(wall: Floats, key: Ints) -> int:
    return len(np.unique(wall * MAX_LABELS * 2 + key))


def _labelled(series: RawSeries, label: str, rows: Ints | None) -> RawSeries:
    if rows is None:
        return series
    generic = vocabulary.VALUE(series.name) and len(series.name.split()) == 1
    return replace(
        series,
        name=label if generic and label else f"{label} {series.name}".strip(),
        unit=series.unit or unit_of(label),
        stamps=series.stamps.pick(rows),
        ends=series.ends and series.ends.pick(rows),
        values=series.values[rows],
    )


def _day_slots(
    columns: list[Column], axis: TimeAxis, context: ParseContext
) -> tuple[list[Column], Floats, float] | None:
    """Return the intervals' columns, their starts within the day and their length, if the table has a day to a row."""
    if np.nanmax(axis.stamps.wall % DAY):
        return None
    names = {column: re.sub(r"(?i)[ (\[]*\bk?wh?\b[)\]]?( [a-z]+)?$|k?wh?$", "", column.name) for column in columns}
    slots = [column for column in columns if kind_of(names[column].rpartition(" ")[2]) or kind_of(names[column])]
    if len(slots) >= 12:
        if sum(names[a] > names[b] for a, b in itertools.pairwise(slots)) > 0.8 * len(slots):
            slots.reverse()
        header = Column(0, "the header")
        header.extend([names[slot] if kind_of(names[slot]) else names[slot].rpartition(" ")[2] for slot in slots])
        stamps = parse_timestamps(header, context, dated=False)
        step = float(np.median(np.diff(stamps.wall)))
        ending = (context.options.stamps == "end" or stamps.wall[0] == step) and not stamps.ranges
        starts = (stamps.wall - step) % DAY if ending else stamps.wall
    else:
        slots = [column for column in columns if re.fullmatch(r"\D{0,12}\d{1,4}", names[column])]
        slots = slots or [column for column in columns if not column.name and _is_numeric(column)]
        usual = next((n for n in (24, 48, 96, 144, 288, 1440) if n <= len(slots) <= n * 25 / 24), None)
        if usual is None:
            return None
        step = DAY / usual
        starts = np.linspace(0, (len(slots) - 1) * step, len(slots))
    if not step > 0:
        return None
    spill = list(itertools.takewhile(lambda column: not column.name, columns[columns.index(slots[-1]) + 1 :]))
    return slots + spill, np.append(starts, np.full(len(spill), DAY)), step


def _day_row_series(
    table: DataTable, axis: TimeAxis, slots: list[Column], starts: Floats, step: float, context: ParseContext
) -> Iterator[RawSeries]:
    others = [column for column in table.columns if column not in slots and column not in axis.time_columns]
    stated = (unit_of(name) for name in (slots[0].name, *(column.name for column in [*others, *axis.columns])))
    unit = next(filter(None, stated), None) or _unit_column(slots[0], table) or _title_unit(table)
    whole = RawSeries("", axis.stamps, np.empty(0), unit, "start")
    mark = _decimal_mark(slots, whole, table, context)
    values = np.column_stack([parse_numbers(column, mark)[0] for column in slots])
    check_undated_rows(table, axis, np.sum(~np.isnan(values), axis=1) > 0, context)
    wall = axis.stamps.wall[:, None] + np.where(starts < DAY, starts, np.nan)
    offset = np.repeat(axis.stamps.offset[:, None], len(slots), axis=1)
    for day, length, east in clock_change_days(axis.stamps.wall, context):
        # A row with just as many values as its day has intervals runs on through the clock change.
        filled: Bools = np.arange(len(slots)) < length / step
        for row in np.flatnonzero((axis.stamps.wall == day) & (~np.isnan(values) == filled).all(axis=1)):
            wall[row], offset[row] = np.where(filled, day + np.arange(len(slots)) * step, np.nan), east
    if lost := np.count_nonzero(np.nan_to_num(values[np.isnan(wall) & ~np.isnan(axis.stamps.wall)[:, None]])):
        context.warn(f"Values beyond the end of their day were left out: {lost:,}; check {context.option('timezone')}.")
    labels = [column for column in others if not _is_numeric(column) or _is_label(column)]
    for label, picked in _label_groups(axis, labels, context):
        rows = np.arange(len(values)) if picked is None else picked
        rows = rows[np.argsort(axis.stamps.wall[rows], kind="stable")]
        stamps = Timestamps(wall[rows].ravel(), offset[rows].ravel())
        name = label or "values"
        yield replace(whole, name=name, unit=unit or unit_of(label), stamps=stamps, values=values[rows].ravel())
