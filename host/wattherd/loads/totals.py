"""The totals and counters that a file has beside its intervals, which are kept out of the load and check it."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from wattherd.loads import vocabulary
from wattherd.loads.columns import Bools, Column, Floats, decimal_evidence, parse_number, parse_numbers
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.series import RawSeries
from wattherd.loads.tables import DataTable
from wattherd.series.localtime import DAY, HOUR, months

TOLERANCE = 0.01
"""A total may differ from the sum of its parts by this share, since each of them is rounded."""
MAX_TOTAL_ROWS = 5000
AGREES = "agrees with the file's own totals"


def agree(one: float, other: float, tolerance: float = TOLERANCE) -> bool:
    return abs(one - other) <= tolerance * max(abs(one), abs(other))


def in_title(title: str) -> list[tuple[str, list[float]]]:
    """Return each line of a title that states a total energy, with the kWh that its number can mean."""
    found = []
    for line in title.splitlines():
        unit, numbers = vocabulary.unit_of(line), re.findall(r"(?<![\w./:-])\d[\d.,]*(?![\d/:-])", line)
        other = vocabulary.is_other_quantity(line) or vocabulary.SOLAR(line) or vocabulary.COUNTER(line)
        if unit and unit.endswith("h") and len(numbers) == 1 and vocabulary.TOTAL(line) and not other:
            values = (parse_number(numbers[0], mark) * vocabulary.UNITS[unit].factor / 1000 for mark in ".,")
            found.append((" ".join(line.split()), [value for value in values if not np.isnan(value)]))
    return [(line, values) for line, values in found if values]


def check_title(drawn_kwh: float, exported_kwh: float, context: ParseContext) -> None:
    """Hold the energy that was read against the totals in the file's title, of which one must agree."""
    scale = context.options.scale or 1
    read = [kwh / factor for kwh in (drawn_kwh, drawn_kwh - exported_kwh, exported_kwh) for factor in (1, scale) if kwh]
    if any(agree(kwh, value) for _, values in context.stated_kwh for value in values for kwh in read):
        context.note(AGREES)
    elif context.stated_kwh:
        context.warn(
            f"The file says {quoted(context.stated_kwh[0][0])}, but {drawn_kwh:,.1f} kWh were read."
            " Rows may be missing,"
            f" or the unit or the column may be wrong; check {context.option('unit')} and {context.option('column')}."
        )


def check_total_rows(series: RawSeries, table: DataTable) -> None:
    """Hold a column against the rows below or between its own that have no time and are called a total."""
    undated = np.isnan(series.stamps.wall)
    rows, values = (
        np.flatnonzero(undated & ~np.isnan(series.values)),
        series.values[~undated & ~np.isnan(series.values)],
    )
    if not 0 < len(rows) <= MAX_TOTAL_ROWS or len(values) < 2:
        return
    captions = [list(column) for column in table.columns[: min(4, (series.column or 1) - 1)]]
    rows = rows[[any(vocabulary.TOTAL(cells[row]) for cells in captions) for row in rows.tolist()]]
    if not len(rows) or (np.diff(values) >= 0).all():
        return
    steps = np.diff(np.unique(series.stamps.wall[~undated]))
    stated, total = series.values[rows], float(values.sum())
    # A column of power may be totalled as energy, or have its mean or its peak in that row.
    meant = (total, total * float(np.median(steps)) / HOUR if len(steps) else total, values.mean(), values.max())
    if any(agree(one, other) for one in (*stated, stated.sum(), stated[:-1].sum()) for other in meant):
        series.notes.append(AGREES)
    else:
        series.warnings.append(
            f"The total of {quoted(series.name)} in row {table.first_row + rows[-1]} is {stated[-1]:,.6g}, but its"
            f" values add up to {total:,.6g}. Rows may be missing or misread; export the period again."
        )


def check_day_totals(
    series: RawSeries, values: Floats, step: float, columns: list[Column], mark: str, context: ParseContext
) -> None:
    """Hold each day's values, a row of `values` with the decimal `mark`, against a column that is called its total."""
    named = [each for each in columns if vocabulary.TOTAL(each.name) and not vocabulary.is_other_quantity(each.name)]
    sums, dated = np.nansum(values, axis=1), ~np.isnan(series.stamps.wall)
    hours = 1.0 if series.unit is None or series.unit.endswith("h") else step / HOUR
    for column in named:
        stated = parse_numbers(column, decimal_evidence(column).mark or mark)[0]
        off = [dated & (abs(stated - sums * factor) > TOLERANCE * abs(stated) + 0.5) for factor in (hours, 1.0)]
        if not all(each.any() for each in off):
            series.notes.append(AGREES)
            return
    if named:
        row = int(np.argmax(off[0]))
        day = _day(series.stamps.wall[row])
        series.warnings.append(
            f"Days whose values do not add up to {quoted(column.name)}: {np.count_nonzero(off[0]):,}. The first is"
            f" {day}, with {sums[row] * hours:,.6g} against {stated[row]:,.6g}; check {context.option('unit')}."
        )


def without_period_totals(series: RawSeries, context: ParseContext) -> RawSeries:
    """Return the series without its dated rows that total a day, a month or another span of its other rows."""
    wall, values = series.stamps.wall, series.values
    known = ~np.isnan(wall + values)
    if np.count_nonzero(known) < 4:
        return series
    spanning = _spanning(wall, series.ends.wall, known) if series.ends else np.zeros(len(wall), bool)
    summing = _summing(wall, values, known & ~spanning)
    if (series.unit or "h").endswith("h") and not _only_rises(series):
        unproven = _set_apart(wall, values, known & ~spanning & ~summing)
        if unproven.any():
            context.warn(
                f"Rows that stand apart from the steps, far above every interval, were left out as totals of a longer"
                f" period: {np.count_nonzero(unproven):,}, the first for {_day(wall[unproven][0])}."
            )
        summing |= unproven
    if not (spanning | summing).any():
        return series
    context.note(f"rows that total a longer period left out: {np.count_nonzero(spanning | summing):,}")
    if series.ends and (series.unit or "h").endswith("h"):
        parts = _RunningSum(wall, values, known & ~spanning)
        for row in np.flatnonzero(spanning)[:MAX_TOTAL_ROWS].tolist():
            start, end = wall[row], series.ends.wall[row]
            if not any(agree(parts.between(start, end + more), values[row]) for more in (0, DAY)):
                context.warn(
                    f"The row for {_day(start)} totals {values[row]:,.6g},"
                    " but the intervals"
                    f" within it add up to {parts.between(start, end):,.6g}. Only the intervals were read."
                )
                break
    return series.pick(np.flatnonzero(~(spanning | summing)))


def _day(wall: float) -> str:
    return str(np.datetime64(int(wall), "s"))[:10]


def _set_apart(wall: Floats, values: Floats, known: Bools) -> Bools:
    """Return a mask of the rows that dwarf all others, and either share a midnight with one or stand far from any."""
    found, rows = np.zeros(len(wall), bool), np.flatnonzero(known)
    times, which, counts = np.unique(wall[rows], return_inverse=True, return_counts=True)
    if len(times) < 12:
        return found
    apart = np.diff(times, prepend=-np.inf, append=np.inf)
    lone = np.minimum(apart[:-1], apart[1:]) >= 20 * np.median(apart)
    if np.count_nonzero(lone) > 3 and np.median(np.diff(times[lone])) < 6 * DAY:
        lone[:] = False  # the meter was read daily for a time
    odd = (lone | ((counts > 1) & (times % DAY == 0)))[which]
    if not odd.all():
        found[rows] = odd & (values[rows] > 2 * abs(values[rows][~odd]).max()) & values[rows][~odd].any()
    return found


def _spanning(starts: Floats, ends: Floats, known: Bools) -> Bools:
    """Return a mask of the rows whose own start and end hold several other rows."""
    ordered, lengths = np.unique(starts[known]), ends - starts
    within = np.searchsorted(ordered, ends) - np.searchsorted(ordered, starts)
    holding = known & (within > 1)
    if 0.05 < np.mean(holding[known]) < 0.4:  # every hour or day has such a row
        return holding
    # In the night on which clocks go back, a single interval can look an hour longer.
    long: Bools = holding & (within > 2) & (lengths > 2 * HOUR)
    return long


class _RunningSum:
    """Gives the sum of some rows over any span of time."""

    def __init__(self, wall: Floats, values: Floats, rows: Bools) -> None:
        order = np.argsort(wall[rows], kind="stable")
        self._wall, self._sums = wall[rows][order], np.append(0.0, np.cumsum(values[rows][order]))

    def between(self, start: float, end: float) -> float:
        first, after = np.searchsorted(self._wall, (start, end))
        return float(self._sums[after] - self._sums[first]) if after - first > 2 else np.nan


def _summing(wall: Floats, values: Floats, known: Bools) -> Bools:
    """Return a mask of the rows that break the steps' pattern, and hold the sum of the rows around or above them."""
    found, rows = np.zeros(len(wall), bool), np.flatnonzero(known)
    sizes = abs(values[rows])
    if not sizes.any() or not (large := sizes > 3 * np.median(sizes[sizes > 0])).any():
        return found
    times, which, counts = np.unique(wall[rows], return_inverse=True, return_counts=True)
    if len(times) < 4:
        return found
    phases, lowest = times % np.median(np.diff(times)), np.full(len(times), np.inf)
    np.minimum.at(lowest, which, sizes)
    off_step = phases != np.median(phases)
    off_step &= off_step.mean() < 0.2
    above_another = sizes > lowest[which]
    # The first and the last row may be totals with a time of their own, or else are parts of other rows' totals.
    for alone in (off_step, off_step | (times == times[0]) | (times == times[-1])):
        suspects = rows[above_another | (large & (alone & (counts == 1))[which])][:MAX_TOTAL_ROWS]
        plain = known & ~found
        plain[suspects] = False
        parts = _RunningSum(wall, values, plain)
        marks = np.concatenate([[-np.inf], np.unique(wall[suspects]), [np.inf]])
        for row in suspects[~found[suspects]].tolist():
            place = np.searchsorted(marks, wall[row])
            periods = [*itertools.pairwise(marks[place - 1 : place + 2]), *_periods(wall[row])]
            sums = (parts.between(start + shift, end + shift) for start, end in periods for shift in (0, 1))
            found[row] = any(agree(total, values[row], TOLERANCE / 5) for total in sums)
    return found


def _periods(wall: float) -> Iterator[tuple[float, float]]:
    """Yield the spans that a row with this time could total: a day, a week or a month on either side, or all."""
    yield -np.inf, np.inf
    for day in {wall // DAY, (wall - 1) // DAY}:
        month = int(months(np.array([day], np.int64))[0])
        first, following = np.array([month, month + 1]).astype("datetime64[M]").astype("datetime64[s]").astype(float)
        yield from ((day * DAY, (day + 1) * DAY), (day * DAY, (day + 7) * DAY), ((day - 6) * DAY, (day + 1) * DAY))
        yield first, following


def mark_sides(found: list[RawSeries]) -> None:
    """Where a counter stands beside the usage, mark whether it rises by a row's usage before or after its time."""
    counters = [each for each in found[:20] if _only_rises(each) and not vocabulary.names_a_side(each.name)]
    for counter in counters:
        for series in found[:20]:
            if series.side or any(series is each for each in counters):
                continue
            if np.array_equal(series.stamps.wall, counter.stamps.wall, equal_nan=True):
                rows = np.flatnonzero(~np.isnan(series.stamps.wall + series.values + counter.values))
                rows = rows[np.argsort(series.stamps.wall[rows], kind="stable")]
                rises, usage = np.diff(counter.values[rows]), series.values[rows]
                as_start, as_end = _misfit(rises, usage[:-1]), _misfit(rises, usage[1:])
                if min(as_start, as_end) < min(0.2, 0.5 * max(as_start, as_end)):
                    series.counter_side = "start" if as_start < as_end else "end"


def _only_rises(series: RawSeries) -> bool:
    rows = np.flatnonzero(~np.isnan(series.stamps.wall + series.values))
    steps = np.diff(series.values[rows]) * np.sign(np.diff(series.stamps.wall[rows]))
    return int(np.count_nonzero(steps > 0)) > max(5, 50 * int(np.count_nonzero(steps < 0)))


def _misfit(rises: Floats, usage: Floats) -> float:
    """Return how far the usage is from the counter's rises in any unit, as a share of them."""
    if not (len(usage) and usage.sum() > 0 and rises.sum() > 0):
        return np.inf
    return float(abs(rises / rises.sum() - usage / usage.sum()).sum())
