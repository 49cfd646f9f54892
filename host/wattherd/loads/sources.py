"""From a file of any kind to the series in it. Nothing here knows of watts, so prices can be read with it too."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.loads import documents, files
from wattherd.loads.green_button import green_button_series
from wattherd.loads.layouts import table_series
from wattherd.loads.nem12 import nem12_rows, nem12_series
from wattherd.loads.notes import Notes, quoted
from wattherd.loads.series import Series
from wattherd.loads.splitting import plain_lines
from wattherd.loads.stamps import Stamps
from wattherd.loads.tables import SEPARATORS, find_table, text_table

_FENCE = re.compile(r"\A\s*```.*\n|\n```\s*\Z")


def read_series(data: bytes, notes: Notes, wanted: Callable[[str], bool] = lambda name: True) -> list[Series]:
    """Every series that has a value, but for the columns whose names are not `wanted`. There is at least one."""
    data = files.unpacked(data, notes)
    found = (
        _workbook(data, notes, wanted) if files.is_workbook(data) else _text(files.decoded(data, notes), notes, wanted)
    )
    if not (found := _valued(found)):
        raise notes.refusal("has no rows with a date and a reading; each row needs a time and a number")
    return found


def _valued(found: list[Series]) -> list[Series]:
    return [series for series in found if not np.isnan(series.values + series.stamps.wall).all()]


def _text(text: str, notes: Notes, wanted: Callable[[str], bool]) -> list[Series]:
    text = plain_lines(text)
    if "```" in text[:100]:
        text = _FENCE.sub("\n", text)
    if re.match(r"\s*<[?!\w]", text) and re.search(r"<\?xml|</\w", text[:20000]):
        if "IntervalReading" not in text and documents.has_table(text):
            return _document("a table in HTML or XML", documents.markup_rows(text), notes, wanted)
        return green_button_series(text.lstrip(), notes)
    if re.match(r'\s*(\{\s*"|\[\s*[{\[])', text):
        return _document("JSON", documents.json_rows(text, notes), notes, wanted)
    try:
        if rows := nem12_rows(text):
            return nem12_series(rows, notes)
    except csv.Error:
        raise notes.refusal("is NEM12 with a quote that is never closed; export it again") from None
    if not (table := text_table(text, notes)):
        return []
    notes.say(f"CSV with {SEPARATORS[table.separator]}")
    return table_series(table, notes, wanted)


def _document(kind: str, rows: Iterator[list[str]], notes: Notes, wanted: Callable[[str], bool]) -> list[Series]:
    notes.say(kind)
    table = find_table(rows, notes)
    return table_series(table, notes, wanted) if table else []


def _workbook(data: bytes, notes: Notes, wanted: Callable[[str], bool]) -> list[Series]:
    """The fullest sheet, and every other that carries on the same columns at other times."""
    read: list[tuple[str, list[Series], Notes]] = []
    refusals = []
    for name, rows in files.sheets(data, notes):
        own = Notes(notes.name, notes.zone, notes.options)
        head = list(itertools.islice(rows, 4))
        if ["200", "300"] in ([a[0], b[0]] for a, b in itertools.pairwise(head)):
            found = nem12_series([*head, *rows], own)
        else:
            try:
                table = find_table(itertools.chain(head, rows), own)
                found = table_series(table, own, wanted) if table else []
            except UserError as refusal:
                refusals.append((name, refusal))
                continue
        if found := _valued(found):
            read.append((name, found, own))
    if refusals and not read:
        raise refusals[0][1]
    read.sort(key=lambda sheet: -len(sheet[1][0].values))
    used: list[str] = []
    joined: list[Series] = []
    for name, found, own in read:
        if not joined or _carries_on(joined, found):
            joined = [_joined(a, b) for a, b in zip(joined, found, strict=True)] if joined else found
            used.append(name)
            notes.understood += [phrase for phrase in own.understood if phrase not in notes.understood]
            notes.warnings += [warning for warning in own.warnings if warning not in notes.warnings]
    notes.understood.insert(0, f"sheet {some([quoted(name) for name in used])}")
    dated = [sheet[0] for sheet in read] + [name for name, _ in refusals]
    if others := [quoted(name) for name in dated if name not in used]:
        notes.warn(f"Other sheets have dated numbers too ({some(others)}); to read one of them, give --sheet.")
    return joined


def _carries_on(known: list[Series], more: list[Series]) -> bool:
    same = [(series.name, series.unit) for series in known] == [(series.name, series.unit) for series in more]
    return same and np.isin(more[0].stamps.wall, known[0].stamps.wall).mean() < 0.1


def _joined(a: Series, b: Series) -> Series:
    def both(one: Stamps, other: Stamps) -> Stamps:
        return replace(one, wall=np.append(one.wall, other.wall), offset=np.append(one.offset, other.offset))

    ends = both(a.ends, b.ends) if a.ends and b.ends else None
    values = np.append(a.values, b.values)
    return replace(a, stamps=both(a.stamps, b.stamps), ends=ends, values=values, doubts=a.doubts + b.doubts)
