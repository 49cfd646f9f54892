"""Tables with a day to a row, in which each block of columns holds one quantity for the day's intervals."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wattherd.loads import totals, vocabulary
from wattherd.loads.columns import Bools, Column, Floats, parse_numbers
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.labels import is_label, label_groups
from wattherd.loads.series import RawSeries
from wattherd.loads.stacked import StackedTables
from wattherd.loads.tables import DataTable
from wattherd.loads.time_column import SLOTS_A_DAY, TimeAxis, check_undated_rows, clock_change_days
from wattherd.loads.timestamps import Timestamps, parse_timestamps
from wattherd.loads.values import decimal_mark, is_numeric, title_unit, unit_column
from wattherd.loads.vocabulary import unit_of
from wattherd.series.localtime import DAY

MIN_SLOTS = 12
_HALF = r"(?: ?[ap]\.?m\b\.?)"
_TIME = rf"\d\d?[ab]?[:.h_]\d\d(?:[:._]\d\d)?{_HALF}?|\d\d?{_HALF}"
_UNTIL = r" ?(?:-|~|to|bis) ?"
_CLOCKS = [
    re.compile(rf"(?<![\d.:])(?:{times})(?![\d.:])", re.IGNORECASE)
    for times in (rf"(?:{_TIME})(?:{_UNTIL}(?:{_TIME}))?", rf"\d\d?h?{_UNTIL}\d\d?h?")
]
_NUMBERS = [re.compile(r"\d{4}(?=-\d{4}\D*$)"), re.compile(r"\d{1,4}(?=\D*$)")]
_DECIMAL = re.compile(r"\d+(?:[.,]\d+)?")
Slots = dict[Column, str]
"""Columns, each with the time or the number in its heading."""


class SlotBlock(NamedTuple):
    """The columns of one quantity."""

    name: str
    """What their headings have in common, such as "kWh" for "kWh_1"."""
    columns: list[Column]
    starts: Floats
    """The second of the day at which each column's interval starts."""
    step: float


def slot_blocks(columns: list[Column], axis: TimeAxis, context: ParseContext) -> list[SlotBlock]:
    """Return the blocks of intervals, or none unless the table has a day to a row.

    Columns belong together if their headings differ only in a time of day or a number, however that is decorated.
    """
    if np.nanmax(axis.stamps.wall % DAY):
        return []
    if by_fractions := _by_fractions(columns):
        return by_fractions
    found: dict[tuple[str, bool, int], Slots] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for column in columns:
        if slot := next(filter(None, (pattern.search(column.name) for pattern in (*_CLOCKS, *_NUMBERS))), None):
            words = re.sub(r"\d", "", _without(column.name, slot[0]))
            found.setdefault((words, slot.re in _CLOCKS, seen[words, slot[0]]), {})[column] = slot[0]
            seen[words, slot[0]] += 1
    blocks = []
    for (words, timed, _), slots in _with_repeated_hour(found).items():
        if len(slots) >= MIN_SLOTS and any(map(is_numeric, slots)) and not vocabulary.QUALITY(words):
            names = {_without(column.name, slot) for column, slot in slots.items()}
            blocks.append((_timed if timed else _numbered)(names.pop() if len(names) == 1 else words, slots, context))
    if not any(blocks):
        blocks = [_in_order("", [column for column in columns if not column.name and is_numeric(column)])]
    sound = [block for block in blocks if block and block.step > 0]
    if len(sound) < 2 and (whole := _by_position(columns, sound[0] if sound else None, context)):
        sound = [whole]
    return [_with_spill(block, columns) for block in sound]


def _by_position(columns: list[Column], partial: SlotBlock | None, context: ParseContext) -> SlotBlock | None:
    """Return a day's worth of adjacent columns as a block, where some or all of their headings are not understood."""
    beside = (vocabulary.TOTAL, vocabulary.EXTREME, vocabulary.is_identifier, vocabulary.is_other_quantity)
    known = set(partial.columns if partial else ())
    slots = [c for c in columns if c in known or (is_numeric(c) and not any(test(c.name) for test in beside))]
    if len(slots) not in SLOTS_A_DAY or slots[-1].number - slots[0].number >= len(slots):
        return None
    if partial and (len(known) == len(slots) or partial.step * len(slots) != DAY):
        return None
    if np.mean([bool(re.search(r"\d", column.name)) for column in slots]) < 0.8:
        return None
    context.warn(
        f"The {len(slots)} columns from {quoted(slots[0].name)} to {quoted(slots[-1].name)} were read in their order"
        " as the day's intervals from midnight."
    )
    return _in_order(partial.name if partial else unit_of(slots[0].name) or "", slots)


def _by_fractions(columns: list[Column]) -> list[SlotBlock]:
    """Return the blocks whose headings count evenly in fractions, of an hour (0.5, 1, 1.5) or of a day."""
    found: dict[str, dict[Column, float]] = {}
    for column in columns:
        if len(numbers := _DECIMAL.findall(column.name)) == 1:
            found.setdefault(_without(column.name, numbers[0]), {})[column] = float(numbers[0].replace(",", "."))
    blocks = []
    for name, slots in found.items():
        steps = np.diff(list(slots.values()))[:-1]  # the last may be midnight again
        if len(steps) and 0 < steps[0] < 1 and np.allclose(steps, steps[0], rtol=0.1):
            blocks.append(_in_order(name, list(slots)))
    return [block for block in blocks if block]


def _without(heading: str, slot: str) -> str:
    return " ".join(re.sub(r"[\[\](){}<>_]", " ", " ".join(heading.rsplit(slot, 1))).split())


def _with_repeated_hour(
    found: dict[tuple[str, bool, int], Slots],
) -> dict[tuple[str, bool, int], Slots]:
    """Join the few headings that come twice, for the hour that the clocks repeat, to their block."""
    for (name, timed, turn), slots in list(found.items()):
        if turn and len(slots) < MIN_SLOTS + 1:
            joined = found[name, timed, 0] | found.pop((name, timed, turn))
            found[name, timed, 0] = dict(sorted(joined.items(), key=lambda pair: pair[0].number))
    return found


def _timed(name: str, slots: Slots, context: ParseContext) -> SlotBlock | None:
    header = Column(0, "the header")
    header.extend([re.sub(r"(?<=\d)[._](?=\d)", ":", text) for text in slots.values()])
    stamps, columns = parse_timestamps(header, context, dated=False), list(slots)
    wall = stamps.wall
    if np.mean(np.diff(wall) < 0) > 0.8:
        wall, columns = wall[::-1], columns[::-1]
    step = float(np.median(np.diff(wall)))
    said = context.options.stamps or ("start" if vocabulary.START(name) else None)
    ending = (context.options.stamps == "end" or (wall[0] == step and said != "start")) and not stamps.ranges
    starts = (wall - step) % DAY if ending else wall
    if (past_midnight := np.diff(starts) < -DAY / 2)[:-1].any():
        context.warn("Each row runs past midnight, and its date was read as that of its first interval.")
    return SlotBlock(name, columns, starts + DAY * np.append(0, np.cumsum(past_midnight)), step)


def _numbered(name: str, slots: Slots, context: ParseContext) -> SlotBlock | None:
    numbers = list(map(int, slots.values()))
    if max(numbers) > max(len(numbers) + 1, 2200) - 1 and all(number % 100 < 60 for number in numbers):
        return _timed(
            name, {column: f"{n // 100}:{n % 100:02}" for column, n in zip(slots, numbers, strict=True)}, context
        )
    return _in_order(name, list(slots)[:: -1 if numbers == sorted(numbers, reverse=True) else 1])


def _in_order(name: str, columns: list[Column]) -> SlotBlock | None:
    usual = next((n for n in SLOTS_A_DAY if n <= len(columns) <= n * 25 / 24), None)
    return SlotBlock(name, columns, np.arange(len(columns)) * DAY / usual, DAY / usual) if usual else None


def _with_spill(block: SlotBlock, columns: list[Column]) -> SlotBlock:
    """Add the columns with no heading that follow a block, which hold the rest of a day of 25 hours."""
    spill = list(itertools.takewhile(lambda column: not column.name, columns[columns.index(block.columns[-1]) + 1 :]))
    return block._replace(columns=block.columns + spill, starts=np.append(block.starts, np.full(len(spill), np.inf)))


def day_row_series(
    table: DataTable, axis: TimeAxis, blocks: list[SlotBlock], context: ParseContext
) -> Iterator[RawSeries]:
    """Yield a series for each block and each label."""
    used = {column for block in blocks for column in block.columns}.union(axis.time_columns)
    others = [column for column in table.columns if column not in used]
    labels = [column for column in others if not is_numeric(column) or is_label(column, axis)]
    if stacked := StackedTables.find(table, axis):
        labels.append(stacked.split(blocks[0].columns[0])[1])
    groups = label_groups(axis, labels, context)
    _check_unused([column for column in others if column not in labels], context)
    for n, block in enumerate(blocks):
        stated = (unit_of(name) for name in (block.name, *(column.name for column in [*others, *axis.columns])))
        unit = next(filter(None, stated), None) or unit_column(block.columns[0], table) or title_unit(table)
        whole = RawSeries("", axis.stamps, np.empty(0), unit, "start")
        mark = decimal_mark(block.columns, whole, table, context)
        values = _block_values(block, mark, whole, table, axis, context)
        if not n:
            totals.check_day_totals(whole, values, block.step, [c for c in others if c not in labels], mark, context)
        wall, offset = _block_times(block, values, axis, context)
        says = len(blocks) > 1 or vocabulary.NOT_ACTIVE(block.name) or vocabulary.OTHER_QUANTITY(block.name)
        name = block.name if re.search(r"[^\W\d]", block.name) else ""
        for label, picked, meter in groups:
            rows = np.arange(len(values)) if picked is None else picked
            rows = rows[np.argsort(axis.stamps.wall[rows], kind="stable")]
            yield replace(
                whole,
                name=f"{label} {name if says else ''}".strip() or "values",
                unit=unit or unit_of(label),
                stamps=Timestamps(wall[rows].ravel(), offset[rows].ravel()),
                values=values[rows].ravel(),
                meter=meter,
            )


def _check_unused(numeric: list[Column], context: ParseContext) -> None:
    """Warn where the columns of numbers that are in no block are enough to be another block."""
    names = [column.name for column in numeric]
    names = [name for name in names if not (vocabulary.QUALITY(name) or vocabulary.is_other_quantity(name))]
    if len(names) >= 2 * MIN_SLOTS - 1:
        context.warn(
            f"{len(names):,} more columns of numbers, from {quoted(names[0])} on, were left out, since their headings"
            " name no intervals of the day."
        )


def _block_values(
    block: SlotBlock, mark: str, series: RawSeries, table: DataTable, axis: TimeAxis, context: ParseContext
) -> Floats:
    """Return the values, with a row for each day. Warnings about them go to the series."""
    values, wrong = map(np.column_stack, zip(*(parse_numbers(column, mark) for column in block.columns), strict=True))
    check_undated_rows(table, axis, np.sum(~np.isnan(values), axis=1) > 0, context)
    if len(places := np.argwhere(wrong & ~np.isnan(axis.stamps.wall)[:, None])):
        row, slot = places[0]
        where = f"the first at row {table.first_row + row} ({quoted(block.columns[slot][row])})"
        series.warnings.append(f"Cells that are no number were left out: {len(places):,}, {where}.")
    return values


def _block_times(block: SlotBlock, values: Floats, axis: TimeAxis, context: ParseContext) -> tuple[Floats, Floats]:
    """Return the wall-clock time and the offset of each value."""
    slots, starts, step = block.columns, block.starts, block.step
    wall = axis.stamps.wall[:, None] + np.where(starts < starts[0] + DAY, starts, np.nan)
    offset = np.repeat(axis.stamps.offset[:, None], len(slots), axis=1)
    for day, length, east in clock_change_days(axis.stamps.wall, context):
        # A row with just as many values as its day has intervals runs on through the clock change.
        filled: Bools = np.arange(len(slots)) < length / step
        whole = (~np.isnan(values) == filled).all(axis=1) & (starts[0] <= step)
        for row in np.flatnonzero((axis.stamps.wall == day) & whole):
            wall[row], offset[row] = np.where(filled, day + np.arange(len(slots)) * step, np.nan), east
    if lost := np.count_nonzero(np.nan_to_num(values[np.isnan(wall) & ~np.isnan(axis.stamps.wall)[:, None]])):
        context.warn(f"Values beyond the end of their day were left out: {lost:,}; check {context.option('timezone')}.")
    return wall, offset
