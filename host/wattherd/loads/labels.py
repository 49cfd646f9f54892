"""Telling apart the series that share a column, by the label on each row: a meter, a register, a direction."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wattherd.loads import vocabulary
from wattherd.loads.columns import Column, Floats, Ints, factorize, is_missing, strip_cell
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.series import RawSeries
from wattherd.loads.time_column import TimeAxis
from wattherd.loads.vocabulary import unit_of

MAX_LABELS = 200
_WHOLE_NUMBER = re.compile(r"\d+(?:[.,]0+)?|\d{1,3}(?:[.,' ]\d{3}){2,}")
_SERIAL_NUMBER = re.compile(r"(?=.*\d{4})[\dA-Z-]+")
_SHORTEST_OBIS = re.compile(r"[1-9]\.(?:[5789]|29)")


class LabelGroup(NamedTuple):
    """The rows of a table that belong to one series."""

    label: str
    rows: Ints | None
    """The rows that have this label, or None for all."""
    meter: str = ""
    """The part of the label that names one of several meters."""


def is_label(column: Column, axis: TimeAxis) -> bool:
    """Return whether a column of numbers names each row's meter or register, as its heading or its few values show."""
    if vocabulary.is_identifier(column.name):
        return not vocabulary.TIME(column.name)
    cells = set(column.sample)
    if vocabulary.names_a_measure(column.name) or len(cells) > MAX_LABELS:
        return False
    if not all(_WHOLE_NUMBER.fullmatch(cell) or _SHORTEST_OBIS.fullmatch(cell) for cell in cells):
        return False
    dated = ~np.isnan(axis.stamps.wall)
    wall, (labels, which) = axis.stamps.wall[dated], factorize(column)
    rows_a_time = int(np.unique(wall, return_counts=True)[1].max())
    used = len(np.unique(which[dated]))
    return (
        1 < used <= 2 * rows_a_time > 2
        and len(labels) <= MAX_LABELS
        and _distinct(wall, which[dated]) > 0.98 * len(wall)
    )


def label_groups(axis: TimeAxis, columns: list[Column], context: ParseContext) -> list[LabelGroup]:
    """Return each label with its rows, where labels tell the series apart. Else return one group without a label."""
    wall = axis.stamps.wall
    rows = np.flatnonzero(~np.isnan(wall))
    varied = [column for column in columns if len(set(column.sample)) <= MAX_LABELS and column.sample]
    varied = sorted(varied, key=lambda column: not _names_series(column))[:12]
    coded = {column: _coded(column, rows) for column in varied}
    if len(varied) > 1:  # a meter's number tells more rows apart than a mark such as "estimated" does
        varied.sort(key=lambda c: (not _names_series(c), -_distinct(wall[rows], coded[c][1]), not _names_meter(c)))
    groups, key = [LabelGroup("", None)], np.zeros(len(rows), np.int64)
    for column in varied:
        labels, which = coded[column]
        pairs, finer = np.unique(key * len(labels) + which, return_inverse=True)
        if len(pairs) > MAX_LABELS:
            continue
        if _names_series(column) or (
            len(pairs) > len(groups)
            and _distinct(wall[rows], finer) > _gain_needed(column) * _distinct(wall[rows], key)
        ):
            _check_not_times(column, context)
            is_meter = _names_meter(column)
            groups, key = [_extended(groups[n // len(labels)], labels[n % len(labels)], is_meter) for n in pairs], finer
    if [group.label for group in groups] == [""]:
        return groups
    return _merge_alternating([group._replace(rows=rows[key == n]) for n, group in enumerate(groups)], wall)


def _coded(column: Column, rows: Ints) -> tuple[list[str], Ints]:
    """Return a column's labels, and the index of each row's. Those that are too short to know are spelt in full."""
    cells, which = factorize(column)
    labels, merged = factorize(map(strip_cell, cells))
    if vocabulary.UNIT(column.name):
        labels = [f"({label})" if len(label) == 1 else label for label in labels]
    if vocabulary.SERIES(column.name) and all(re.fullmatch(r"[1-8]8\d", cell) for cell in column.sample):
        labels = [".".join(label) for label in labels]  # 180, as a meter's display shows 1.8.0
    coded = merged[which[rows]]
    written = np.array(list(map(bool, labels)))[coded]
    if written[0] and np.count_nonzero(written) < len(rows) / 10 and not vocabulary.QUALITY(column.name):
        coded = coded[np.maximum.accumulate(np.where(written, np.arange(len(rows)), 0))]  # named in its first row only
    return [f"{label}.0" if _SHORTEST_OBIS.fullmatch(label) else label for label in labels], coded


def _extended(group: LabelGroup, label: str, is_meter: bool) -> LabelGroup:
    return LabelGroup(f"{group.label} {label}".strip(), None, label if is_meter else group.meter)


def _gain_needed(column: Column) -> float:
    """Return by what factor a column must tell more rows apart. A meter counts, however few rows it has."""
    return 1.0 if vocabulary.METER(column.name) else 1.1


def _names_meter(column: Column) -> bool:
    numbered = all(_WHOLE_NUMBER.fullmatch(cell) or _SERIAL_NUMBER.fullmatch(cell) for cell in column.sample)
    return not _names_series(column) and (vocabulary.METER(column.name) or numbered)


def _check_not_times(column: Column, context: ParseContext) -> None:
    """Refuse labels that are times of day in an unknown form. They would be added up as so many meters."""
    cells = set(column.sample)
    if len(cells) > 11 and (vocabulary.TIME(column.name) or all(re.search(r"\d[:.h]\d\d", cell) for cell in cells)):
        raise context.error(f"{quoted(column.sample[0])} is not a time of day; write times such as 23:45")


def _merge_alternating(groups: list[LabelGroup], wall: Floats) -> list[LabelGroup]:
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
    merged: list[LabelGroup] = []
    for label, rows, meter in groups:
        assert rows is not None
        for n, other in enumerate(merged):
            assert other.rows is not None
            if kind(other.label) == kind(label) and not np.isin(wall[rows], wall[other.rows]).any():
                labels, meters = (
                    " or ".join(filter(None, pair)) for pair in ((other.label, label), (other.meter, meter))
                )
                merged[n] = LabelGroup(labels, np.union1d(rows, other.rows), meters)
                break
        else:
            merged.append(LabelGroup(label, rows, meter))
    return merged


def _names_series(column: Column) -> bool:
    cells = set(column.sample)
    if vocabulary.UNIT(column.name):
        return len({cell.lower() for cell in cells if not is_missing(cell)}) > 1 or any(
            cell == "A" or vocabulary.is_other_quantity(cell) for cell in cells
        )
    return (
        vocabulary.SERIES(column.name)
        or all(map(_SHORTEST_OBIS.fullmatch, cells))
        or (len(cells) > 1 and any(vocabulary.EXPORT(cell) or vocabulary.NOT_ACTIVE(cell) for cell in cells))
    )


def _distinct(wall: Floats, key: Ints) -> int:
    return len(np.unique(wall * MAX_LABELS * 2 + key))


def labelled(series: RawSeries, group: LabelGroup) -> RawSeries:
    """Return the rows of a series that have one label, under a name that includes it."""
    label, rows, meter = group
    if rows is None:
        return series
    generic = vocabulary.VALUE(series.name) and len(series.name.split()) == 1
    name = label if generic and label else f"{label} {series.name}".strip()
    return replace(series.pick(rows), name=name, unit=series.unit or unit_of(label), meter=meter)
