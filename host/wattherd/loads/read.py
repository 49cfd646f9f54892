"""Reading a meter export from start to finish.

`read_series` tells the kind of file and finds its series (`files`, `tables`, `time_column`, `layouts` and
`utility_formats`). `select_series` then picks the load, `power` converts it to watts, and the parts are added up.
`totals` holds the result against the file's own totals and counters.
"""

import csv
import itertools
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta, timezone, tzinfo
from pathlib import Path

import numpy as np

from wattherd.common.formatting import count, duration, power, some
from wattherd.errors import UserError
from wattherd.loads import files, totals
from wattherd.loads.columns import Floats, Ints
from wattherd.loads.context import LoadOptions, ParseContext, as_flag, quoted
from wattherd.loads.files import read_bytes
from wattherd.loads.layouts import table_series
from wattherd.loads.power import PowerSeries
from wattherd.loads.select_series import select_series
from wattherd.loads.series import Intervals, RawSeries
from wattherd.loads.tables import SEPARATORS, find_table, normalize_newlines, text_table
from wattherd.loads.timestamps import Timestamps
from wattherd.loads.utility_formats import green_button_series, nem12_rows, nem12_series
from wattherd.loads.vocabulary import UNITS, is_identifier, is_other_quantity

_CODE_FENCE = re.compile(r"\A\s*```.*\n|\n```\s*\Z")
OUTLIERS = ((0.98, 20), (0.8, 90))
"""A peak is doubted if it is so many times the watts that this share of the intervals stay within."""
NameFilter = Callable[[str], bool]


@dataclass(frozen=True)
class Recording:
    """A building's load, as read from an export."""

    times: Sequence[float]
    """The start of each interval, in seconds since the epoch, strictly rising."""
    watts: Sequence[float]
    """The net watts from each time until the next, so that a value holds through a gap. Export is negative."""
    end: float
    """The end of the last interval."""
    step_seconds: float
    """The usual length of an interval."""
    kwh: float
    """The energy drawn from the grid, without the gaps. What was fed back is not subtracted."""
    exported_kwh: float
    peak_watts: float
    """The highest mean power drawn in one interval."""
    gaps: Sequence[tuple[float, float]]
    zone: tzinfo
    """The time zone in which to show the times."""
    understood: str
    warnings: tuple[str, ...]


def read_load(path: Path, zone: tzinfo | None = None, options: LoadOptions | None = None) -> Recording:
    """Return the load in a meter export, or raise UserError. `zone` applies to times that state no zone."""
    return parse_load(read_bytes(path), str(path), zone, options)


def parse_load(
    data: bytes,
    name: str,
    zone: tzinfo | None = None,
    options: LoadOptions | None = None,
    *,
    spell_option: Callable[..., str] = as_flag,
) -> Recording:
    """Do as `read_load` with a file's bytes. `name` is only for messages, since the content tells the kind of file.

    `spell_option` is given an option's name and perhaps a value, and returns the words by which messages ask for it.
    """
    context = ParseContext(name, zone, options or LoadOptions(), spell_option)
    with np.errstate(all="ignore"), files.reporting_memory(name):
        found = read_series(data, context, lambda column: bool(context.options.columns) or _could_be_load(column))
        totals.mark_sides(found)
        drawn, fed = select_series(found, context)
        return _recording(drawn, fed, context)


def _could_be_load(name: str) -> bool:
    return not is_other_quantity(name) and not is_identifier(name)


def _recording(drawn: list[PowerSeries], fed: list[PowerSeries], context: ParseContext) -> Recording:
    edges = np.unique(np.concatenate([part for one in drawn + fed for part in one.watts[:2]]))
    taken, covering = _add_up(drawn, edges)
    taken *= _sign(taken, context)
    if np.count_nonzero(taken < 0) > 0.01 * len(taken):
        fed = []  # the load is net already
    given, exporting = _add_up([one._replace(watts=_unsigned(one)) for one in fed], edges)
    known = (covering > 0) | ((given > 0) & _rows_alternate(covering, exporting))
    starts, ends, taken, given = edges[:-1][known], edges[1:][known], taken[known], given[known]
    hours = (ends - starts) / 3600
    step = float(np.median(ends - starts))
    breaks = np.flatnonzero(starts[1:] > ends[:-1])
    gaps = tuple(zip(ends[breaks].tolist(), starts[breaks + 1].tolist(), strict=True))
    _describe(drawn, fed, step, context)
    _warn_of_flaws(starts, taken, covering[known], gaps, context)
    kwh = float(np.dot(np.maximum(taken, 0), hours)) / 1000
    exported_kwh = float(np.dot(given + np.maximum(-taken, 0), hours)) / 1000
    totals.check_title(kwh, exported_kwh, context)
    return Recording(
        times=array("d", starts.tobytes()),
        watts=array("d", (taken - given).tobytes()),
        end=float(ends[-1]),
        step_seconds=step,
        kwh=kwh,
        exported_kwh=exported_kwh,
        peak_watts=max(float(taken.max()), 0.0),
        gaps=gaps,
        zone=context.zone or timezone(timedelta(seconds=drawn[0].offset if abs(drawn[0].offset) < 86400 else 0)),
        understood="; ".join(context.understood),
        warnings=tuple(context.warnings),
    )


def _sign(taken: Floats, context: ParseContext) -> int:
    if context.options.drawn:
        return 1 if context.options.drawn == "positive" else -1
    if taken.max() <= 0 < -taken.min():
        context.warn(
            "No value is above zero, so negative was read as drawn;"
            f" if it is fed back, give {context.option('drawn', 'positive')}."
        )
        return -1
    if np.mean(taken < 0) > 0.6:
        context.warn(
            "Most values are negative, which was read as fed back;"
            f" if it is drawn, give {context.option('drawn', 'negative')}."
        )
    return 1


def _unsigned(one: PowerSeries) -> Intervals:
    return one.watts._replace(values=abs(one.watts.values))


def _rows_alternate(covering: Ints, exporting: Ints) -> bool:
    """Return whether the file has a row either for import or for export, so that a row of export alone is no gap."""
    return bool(np.count_nonzero(covering * exporting) < 0.9 * np.count_nonzero(exporting))


def _add_up(powers: list[PowerSeries], edges: Floats) -> tuple[Floats, Ints]:
    """Return the sum of the series between each two edges, and how many of them have a value there."""
    total, covering = np.zeros(len(edges) - 1), np.zeros(len(edges) - 1, np.int64)
    for starts, ends, watts in (one.watts for one in powers):
        at = np.searchsorted(starts, edges[:-1], side="right") - 1
        inside = (at >= 0) & (edges[:-1] < ends[at])
        total += np.where(inside, watts[at], 0)
        covering += inside
    return total, covering


def _describe(drawn: list[PowerSeries], fed: list[PowerSeries], step: float, context: ParseContext) -> None:
    first = drawn[0]
    amount = f"{first.unit} per interval" if UNITS[first.unit].is_energy else first.unit
    names = [some([quoted(one.series.name) for one in group]).replace('", "', '" + "') for group in (drawn, fed)]
    what = f"a running counter of {first.unit}" if first.counter else amount
    context.note(f"{names[0]} as {what}" + (f", less {names[1]}" if fed else ""))
    context.note(f"steps of {duration(step)}")
    for one in drawn + fed:
        context.merge(one.context)


def _warn_of_flaws(
    starts: Floats, watts: Floats, covering: Ints, gaps: tuple[tuple[float, float], ...], context: ParseContext
) -> None:
    if gaps:
        begin, end = max(gaps, key=lambda gap: gap[1] - gap[0])
        total, longest = duration(sum(b - a for a, b in gaps)), duration(end - begin)
        context.warn(
            f"{count(len(gaps), 'gap')} of {total} in all, the longest {longest} from {context.format_time(begin)}."
            " Gaps add no energy; a simulation holds the last value."
        )
    partial = (covering > 0) & (covering < np.median(covering))
    if partial.any():
        first = context.format_time(starts[partial][0])
        context.warn(f"In {count(int(partial.sum()), 'interval')}, first at {first}, a part of the sum is missing.")
    if watts.max() <= 0:
        context.warn(f"Nothing is drawn in all the file; to read another column, give {context.option('column')}.")
    for share, factor in OUTLIERS:
        if (
            len(watts) * (1 - share) > 1
            and watts.max() > factor * (high := np.quantile(watts, share, method="lower")) > 0
        ):
            when = context.format_time(starts[np.argmax(watts)])
            context.warn(
                f"The peak at {when} is far above the rest, which seldom passes {power(high)}; check that row."
            )
            break


def read_series(data: bytes, context: ParseContext, wanted: NameFilter = lambda name: True) -> list[RawSeries]:
    """Return the series, at least one, in the columns whose names are `wanted`. Price files are read with this too."""
    data = files.unpack_archive(data, context)
    if files.is_workbook(data):
        found = _workbook_series(data, context, wanted)
    else:
        found = _text_series(files.read_text(data, context), context, wanted)
    if not (found := _with_values(found)):
        raise context.error("has no rows with a date and a reading; each row needs a time and a number")
    return found


def _with_values(found: list[RawSeries]) -> list[RawSeries]:
    return [series for series in found if not np.isnan(series.values + series.stamps.wall).all()]


def _text_series(text: str, context: ParseContext, wanted: NameFilter) -> list[RawSeries]:
    text = normalize_newlines(text)
    if "```" in text[:100]:
        text = _CODE_FENCE.sub("\n", text)
    if re.match(r"\s*<[?!\w]", text) and re.search(r"<\?xml|</\w", text[:20000]):
        if "IntervalReading" not in text and files.has_table(text):
            return _document_series("a table in HTML or XML", files.markup_rows(text, context), context, wanted)
        return green_button_series(text.lstrip(), context)
    if re.match(r'\s*(\{\s*"|\[\s*[{\[])', text):
        return _document_series("JSON", files.json_rows(text, context), context, wanted)
    try:
        if rows := nem12_rows(text):
            return nem12_series(rows, context)
    except csv.Error:
        raise context.error("is NEM12 with a quote that is never closed; export it again") from None
    if not (table := text_table(text, context)):
        return []
    context.note(f"CSV with {SEPARATORS[table.separator]}")
    return table_series(table, context, wanted)


def _document_series(
    kind: str, rows: Iterator[list[str]], context: ParseContext, wanted: NameFilter
) -> list[RawSeries]:
    context.note(kind)
    table = find_table(rows, context)
    return table_series(table, context, wanted) if table else []


def _workbook_series(data: bytes, context: ParseContext, wanted: NameFilter) -> list[RawSeries]:
    """Return the series of the fullest sheet, joined with every sheet that has the same columns at other times."""
    read: list[tuple[str, list[RawSeries], ParseContext]] = []
    errors = []
    for name, rows in files.read_sheets(data, context):
        own = context.child()
        head = list(itertools.islice(rows, 4))
        if ["200", "300"] in ([a[0], b[0]] for a, b in itertools.pairwise(head)):
            found = nem12_series([*head, *rows], own)
        else:
            try:
                table = find_table(itertools.chain(head, rows), own)
                found = table_series(table, own, wanted) if table else []
            except UserError as error:
                errors.append((name, error))
                continue
        if found := _with_values(found):
            read.append((name, found, own))
    if errors and not read:
        raise errors[0][1]
    read.sort(key=lambda sheet: -len(sheet[1][0].values))
    used: list[str] = []
    joined: list[RawSeries] = []
    for name, found, own in read:
        if not joined or _continues(joined, found):
            joined = [_joined(a, b) for a, b in zip(joined, found, strict=True)] if joined else found
            used.append(name)
            context.merge(own)
            context.stated_kwh = own.stated_kwh if len(used) == 1 else []
    context.understood.insert(0, f"sheet {some([quoted(name) for name in used])}")
    dated = [name for name, _, _ in read] + [name for name, _ in errors]
    if others := [quoted(name) for name in dated if name not in used]:
        option = context.option("sheet")
        context.warn(f"Other sheets have dated numbers too ({some(others)}); to read one of them, give {option}.")
    return joined


def _continues(known: list[RawSeries], more: list[RawSeries]) -> bool:
    same = [(series.name, series.unit) for series in known] == [(series.name, series.unit) for series in more]
    return same and np.isin(more[0].stamps.wall, known[0].stamps.wall).mean() < 0.1


def _joined(a: RawSeries, b: RawSeries) -> RawSeries:
    def both(one: Timestamps, other: Timestamps) -> Timestamps:
        return replace(one, wall=np.append(one.wall, other.wall), offset=np.append(one.offset, other.offset))

    ends = both(a.ends, b.ends) if a.ends and b.ends else None
    values = np.append(a.values, b.values)
    return replace(a, stamps=both(a.stamps, b.stamps), ends=ends, values=values, warnings=a.warnings + b.warnings)
