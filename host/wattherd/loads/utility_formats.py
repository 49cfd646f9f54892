"""The two standard formats of utilities: North America's Green Button (ESPI) XML, and Australia's NEM12."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

import numpy as np

from wattherd.loads.columns import normalize, parse_number
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.series import RawSeries
from wattherd.loads.tables import split_rows
from wattherd.loads.timestamps import EARLIEST, LATEST, Timestamps
from wattherd.loads.vocabulary import unit_of
from wattherd.series.localtime import DAY

_ESPI_UNITS = {72: "Wh", 38: "W"}
_ESPI_DIRECTIONS = {1: "import", 4: "net from grid", 19: "export"}
_ESPI_GAS_AND_WATER = (7, 9)
_OPENING = re.compile(r"<((?:\w{1,20}:)?)IntervalReading>")

_NEM12_UTC_OFFSET = 10 * 3600
_NEM12_START = re.compile(r'^"?200(?:\.0)?"?([,;\t]).*\n(?:[\s,;]*\n)?"?300(?:\.0)?"?\1', re.MULTILINE)
_NEM12_DIRECTIONS = {"E": "import", "B": "export"}


@dataclass
class AtomEntry:
    """One entry of a Green Button feed."""

    links: dict[str, list[str]] = field(default_factory=dict)
    reading_type: dict[str, float] | None = None
    readings: "array[float]" = field(default_factory=lambda: array("d"))
    """The start, the length and the value of each reading, in one flat array."""

    def link(self, relation: str) -> str:
        return self.links.get(relation, [""])[0]


def green_button_series(text: str, context: ParseContext) -> list[RawSeries]:
    if "<!DOCTYPE" in text or "<!ENTITY" in text:
        raise context.error("is a web page, or XML with a DOCTYPE; download the Green Button XML, CSV or xlsx file")
    try:
        entries = list(_entries(text))
    except ParseError as error:
        raise context.error(f"is not complete XML ({error}); download it again") from None
    if not any(entry.readings for entry in entries):
        raise context.error("is XML with no Green Button readings; download the interval data, or a CSV or xlsx file")
    context.note("Green Button XML")
    groups: dict[tuple[str, int], tuple[dict[str, float], array[float]]] = {}
    types = {entry.link("self"): entry.reading_type for entry in entries if entry.reading_type is not None}
    owners = {link: entry for entry in entries if not entry.readings for link in entry.links.get("related", ())}
    latest = next(iter(types.values()), {})
    for entry in entries:
        latest = latest if entry.reading_type is None else entry.reading_type
        if entry.readings:
            owner = owners.get(entry.link("up")) or owners.get(entry.link("self").rpartition("/")[0]) or AtomEntry()
            kind = next((types[link] for link in owner.links.get("related", ()) if link in types), latest)
            groups.setdefault((owner.link("self"), id(kind)), (kind, array("d")))[1].extend(entry.readings)
    electric = [
        (kind, readings)
        for kind, readings in groups.values()
        if kind.get("uom", 72) in _ESPI_UNITS and kind.get("commodity") not in _ESPI_GAS_AND_WATER
    ]
    if not electric:
        raise context.error("has no readings in Wh or W; download the electricity meter's data")
    return [
        _espi_series(kind, readings, f" {n}" if len(electric) > 1 else "")
        for n, (kind, readings) in enumerate(electric, 1)
    ]


def _espi_series(kind: dict[str, float], readings: "array[float]", number: str) -> RawSeries:
    starts, lengths, values = np.array(readings).reshape(-1, 3).T
    starts = np.where((starts >= EARLIEST) & (starts < LATEST), starts, np.nan)
    utc = np.zeros_like(starts)
    power = min(max(kind.get("powerOfTenMultiplier", 0), -12), 12)
    name = _ESPI_DIRECTIONS.get(int(kind.get("flowDirection", 1)), "energy") + number
    unit = _ESPI_UNITS.get(int(kind.get("uom", 0)))
    ends = Timestamps(starts + np.where((lengths > 0) & (lengths < 4e7), lengths, np.nan), utc)
    counter = None if kind.get("accumulationBehaviour") in (1, 3) else False
    return RawSeries(name, Timestamps(starts, utc), values * 10**power, unit, "start", ends, counter)


def _number(text: str | None) -> float:
    try:
        value = float(text or "")
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _elements(text: str) -> Iterator[Element]:
    parser: XMLPullParser[Element] = XMLPullParser()
    for at in range(0, len(text), 16384):
        parser.feed(text[at : at + 16384])
        for event in parser.read_events():
            yield event[-1]  # type: ignore[misc]
    parser.close()


def _without_runs(text: str) -> tuple[str, list[bytes]]:
    """Return the text with an empty element in place of each run of plain readings, and those runs as packed floats.

    To read the runs without the XML parser makes a large file more than three times as fast.
    """
    opening = _OPENING.search(text)
    parts: list[str] = []
    runs: list[bytes] = []
    at, space = 0, opening[1] if opening else ""
    first, last = f"<{space}IntervalReading>", f"</{space}IntervalReading>"
    fields = [re.compile(rf"<{re.escape(space)}{name}>(-?[0-9]{{1,18}})<") for name in ("start", "duration", "value")]
    blocks = f"</{space}IntervalBlock>" in text
    while (begin := text.find(first, at)) >= 0:
        stop = text.find(f"</{space}IntervalBlock>" if blocks else "entry>", begin)
        if stop < 0 or (end := text.rfind(last, begin, stop)) < 0:
            break
        end += len(last)
        found = [pattern.findall(text, begin, end) for pattern in fields]
        plain = {len(column) for column in found} == {text.count(first, begin, end)}
        if plain and text.find("!", begin, end) < 0:
            parts += [text[at:begin], f'<IntervalReading run="{len(runs)}"/>']
            numbers = [np.fromstring(" ".join(column), np.int64, sep=" ") for column in found]
            runs.append(np.column_stack(numbers).astype(float).tobytes())
        else:
            parts.append(text[at:end])
        at = end
    return "".join([*parts, text[at:]]), runs


def _entries(text: str) -> Iterator[AtomEntry]:
    entry = AtomEntry()
    text, runs = _without_runs(text)
    unused_runs = {str(n): run for n, run in enumerate(runs)}
    for element in _elements(text):
        tag = element.tag
        if not tag.endswith(("IntervalReading", "link", "ReadingType", "entry")):
            continue
        space, _, name = tag.rpartition("}")
        space += "}" if space else ""
        if name == "IntervalReading":
            entry.readings.frombytes(unused_runs.pop(element.get("run", ""), b""))
            period = element.find(f"{space}timePeriod")
            if period is not None:
                start, length = period.findtext(f"{space}start"), period.findtext(f"{space}duration")
                entry.readings.extend((_number(start), _number(length), _number(element.findtext(f"{space}value"))))
        elif name == "link":
            entry.links.setdefault(element.get("rel", ""), []).append(element.get("href", "").rstrip("/"))
        elif name == "ReadingType":
            stated = {child.tag.rpartition("}")[2]: _number(child.text) for child in element}
            entry.reading_type = {key: value for key, value in stated.items() if not math.isnan(value)}
        elif name == "entry":
            yield entry
            entry = AtomEntry()
        element.clear()
    yield entry


def nem12_rows(text: str) -> list[list[str]] | None:
    """Return the rows of the text if it is NEM12, and else None."""
    match = _NEM12_START.search(text[:20000])
    return list(split_rows(text, match[1])) if match else None


def nem12_series(rows: list[list[str]], context: ParseContext) -> list[RawSeries]:
    context.note("NEM12")
    streams: dict[tuple[str, str | None], dict[float, list[float]]] = {}
    days, count = None, 0
    for n, cells in enumerate(rows, 1):
        row = [normalize(cell).strip().removesuffix(".0") for cell in cells]
        if row[:1] == ["200"]:
            if len(row) < 9 or (minutes := parse_number(row[8], ".")) not in (1, 5, 10, 15, 30, 60):
                raise context.error("a 200 record lacks its interval length; export the file again", n)
            direction, unit = _NEM12_DIRECTIONS.get(row[4][:1].upper()), unit_of(row[7])
            days = streams.setdefault((f"{direction} {row[4]} of {row[1]}", unit), {}) if direction else None
            count = round(1440 / minutes)
        elif row[:1] == ["300"] and days is not None:
            midnight, values = _nem12_day(row, count, n, context)
            days[midnight] = values  # a day that is sent again replaces the first
    return [_nem12_stream(name, unit, days) for (name, unit), days in streams.items() if days]


def _nem12_day(row: list[str], count: int, n: int, context: ParseContext) -> tuple[float, list[float]]:
    try:
        day = datetime.strptime("".join(row[1:2]).strip(), "%Y%m%d").replace(tzinfo=UTC)
    except ValueError:
        day = datetime.min
    if not 1990 <= day.year < 2100:
        raise context.error(f"{quoted(''.join(row[1:2]))} is not a date such as 20240131; export the file again", n)
    quality = "".join(row[2 + count : 3 + count]).strip()
    if len(row) < 2 + count or (quality and not quality[0].isalpha()):
        raise context.error(f"a 300 record does not have its {count} values; export the file again", n)
    mark = "," if any("," in cell for cell in row[2 : 2 + count]) else "."
    return day.timestamp(), [np.nan if quality == "N" else parse_number(cell, mark) for cell in row[2 : 2 + count]]


def _nem12_stream(name: str, unit: str | None, days: dict[float, list[float]]) -> RawSeries:
    edges = [midnight + np.linspace(0, DAY, len(values) + 1) for midnight, values in days.items()]
    starts, ends = np.concatenate([day[:-1] for day in edges]), np.concatenate([day[1:] for day in edges])
    offset = np.full_like(starts, _NEM12_UTC_OFFSET)
    values = np.concatenate(list(days.values()))
    return RawSeries(name, Timestamps(starts, offset), values, unit, "start", Timestamps(ends, offset), counter=False)
