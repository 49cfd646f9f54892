"""Reading dates and times in the forms that exports use, and turning wall-clock times into real ones."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Literal, NamedTuple

import numpy as np

from wattherd.loads.columns import Bools, Column, Floats, Ints, shape, shapes_in, strip_cell
from wattherd.loads.context import ParseContext, quoted
from wattherd.series.localtime import DAY, utc_offset

_MONTHS = (
    "jan|ene|gen|jän|tammi|sty|led|oca|янв",
    "feb|fév|fev|helmi|lut|úno|şub|фев",
    "mar(?!ras)|mär|már|mrz|maa|mrt|bře|мар",
    "apr|ápr|avr|abr|huhti|kwi|dub|nis|апр",
    "may|mai|mei|mag|maj|máj|touko|kvě|ма[йя]",
    "jun|jún|juin|giu|kesä|cze|červ(?!enc|enec)|haz|июн",
    "jul|júl|juil|lug|heinä|lip|červen[ce]|tem|июл",
    "aug|aoû|aou|ago|elo|sie|srp|ağu|авг",
    "sep|set|szep|syys|wrz|zář|eyl|сен",
    "oct|okt|ott|out|loka|paź|říj|eki|окт",
    "nov|marras|lis|kas|ноя",
    "dec|dez|déc|dic|des|joulu|gru|pro|ara|дек",
)
# Hours east of UTC. Names with two meanings, such as CST and IST, are left to the zone that the user gives.
ZONES: dict[str, float] = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "mez": 1, "cest": 2}
ZONES |= {"mesz": 2, "eet": 2, "akst": -9, "akdt": -8}
ZONES |= {"eest": 3, "est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9, "aest": 10}
ZONES |= {"aedt": 11, "acst": 9.5, "acdt": 10.5, "awst": 8, "nzst": 12, "nzdt": 13, "kst": 9, "msk": 3, "hst": -10}

_WORD = r"[^\W\d_]"
_DATES = (
    r"(?P<a>0000|00?) ?(?P<mark>[./年년-]) ?(?P<b>00?) ?[./月월-] ?(?P<c>0000|00?)[.日일]?",
    rf"(?P<day>00?)(?:st|nd|rd|th)?[ ./-]*(?:de )?(?P<month>{_WORD}{{3,13}})[ ./,-]*(?:de )?(?P<year>0000|00)",
    rf"(?P<month>{_WORD}{{3,13}})[ ./-]*(?P<day>00?)(?:st|nd|rd|th)?[ ,/-]+(?P<year>0000|00)",
    rf"(?P<year>0000)[ /-](?P<month>{_WORD}{{3,13}})[ /-](?P<day>00?)",
    r"(?P<a>0000)(?P<b>00)(?P<c>00)(?=[t _]00)",
)
_HALF = r" ?(?:(?P<half>[ap])\.? ?m\.?(?:000)?|uhr)?"
AFTERNOON = ("p", "오후", "下午", "午後")
_HALF_FIRST = r"(?:(?P<half_first>오[전후]|[上下]午|午[前後]) ?)?"
_SECONDS = r"(?P<second>00)(?:[.,](?P<fraction>0{1,9}))?"
_CLOCK = rf"{_HALF_FIRST}(?P<hour>00?)(?:[ab]?[:h](?P<minute>00)(?::{_SECONDS})?|(?= ?[ap]\.?m)){_HALF}"
_AFTER_DATE = (
    rf"(?:t|[ ,_:/-]+(?:[a-zà-ӿ]{{1,6}}\.? ){{0,2}}?){_HALF_FIRST}"
    rf"(?P<hour>00?)(?:(?:[ab]?:|[.h時])?(?P<minute>00)分?(?:[:.]?{_SECONDS})?)?{_HALF}"
)
_ZONE = r" ?\(?(?P<zone>[a-z]{1,4})??(?:(?P<sign>[+-])(?P<east>00?)(?::?(?P<east_minutes>00))?)?\)?(?:\[.*\]| \(.*\))?"
_UNTIL = r"(?P<until> ?(?:-|~|/| to | bis | [a-zà-ӿ]{1,5} (?=0+[:./h-]0)) ?0.*)?"
_DAY_NAME = rf"\(?{_WORD}{{1,15}}(?:[- ]feira|,? (?:den|der|the|d|le))?\.?\)?"
_WEEK_NUMBER = rf"{_WORD}{{1,7}}\.? ?00?[,:]? "
_WEEKDAY = rf"(?:[*#~] ?|{_WEEK_NUMBER})??(?:{_DAY_NAME}(?:[,:]? +| - |,|(?<=[.)]))|(?:{_WORD}+,? ){{2,3}})??"
_WEEKDAY_AFTER = rf"(?: ?\({_WORD}+\.?\)|,? [a-zà-ӿ]{{1,15}}\.?| ?(?:星期.|[周週].|.曜日|.요일))??"
_STAMPS = [re.compile(rf"{_WEEKDAY}{date}{_WEEKDAY_AFTER}(?:{_AFTER_DATE}{_ZONE})?{_UNTIL}") for date in _DATES]
_STAMPS += [re.compile(rf"{_CLOCK}(?P<until> ?- ?00?:00 ?(?:[ap]m)?)?[ ,]+{_WEEKDAY}{date}") for date in _DATES[:4]]
_STAMPS += [re.compile(rf"(?P<hour>00?)(?P<until> ?- ?00?),? +{_WEEKDAY}{_DATES[0]}")]
_STAMPS += [re.compile(rf"{_WEEKDAY}(?P<month>{_WORD}{{3}}) +(?P<day>00?) {_CLOCK}{_ZONE} (?P<year>0000)")]
_HOUR_SIGN = r"(?: ?(?:h|uhr|u|時|时|시))"
_CLOCKS = [
    re.compile(rf"\[?{_CLOCK}{_ZONE}{_UNTIL}\]?"),
    # Whole hours, or times with a dot, are times only as a range or with a sign: "00 - 01", "7.00-8.00", "7h".
    re.compile(
        rf"\[?(?:klo?\.? ?)?(?P<hour>00?)(?:\.(?P<minute>00))?{_HOUR_SIGN}?"
        rf"(?P<until> ?(?:-|~|to|bis|à|a|tot) ?00?(?:[.:]00)?{_HOUR_SIGN}?)[\])]?"
    ),
    re.compile(rf"(?P<hour>00?){_HOUR_SIGN}"),
]
_OBIS_SHAPE = re.compile(r"0\.00?\.0(?: \D.*)?")

EARLIEST, LATEST = 6.3e8, 4.1e9
_FIELDS = ("a", "b", "c", "year", "month", "day", "clock", "offset")
# A date of three numbers has the fields a, b and c. For each order, these are the year, the month and the day.
_ORDERS = {"dmy": "cba", "mdy": "cab", "ymd": "abc"}
_ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

TimeKind = Literal["stamp", "date", "clock"]
Side = Literal["start", "end"]


class TimeFormat(NamedTuple):
    kind: TimeKind
    spans: dict[str, tuple[int, int]]
    """The start and end of each numeric field in the cell."""
    words: dict[str, str]
    month: int


@functools.lru_cache(maxsize=4096)
def format_of(shaped: str) -> TimeFormat | None:
    """Return how to read the cells of this shape, or None if they are not dates or times."""
    text = strip_cell(shaped).lower()
    if len(text) > 90 or "0" not in text or _OBIS_SHAPE.fullmatch(text):
        return None
    lead = shaped.lower().index(text)
    for pattern in (*_STAMPS, *_CLOCKS):
        if not (match := pattern.fullmatch(text)):
            continue
        found = {name: value for name, value in match.groupdict().items() if value}
        words = {name: value for name, value in found.items() if value.strip("0")}
        if "half_first" in words:
            words["half"] = words["half_first"]
        month = next((n for n, names in enumerate(_MONTHS, 1) if re.match(names, words.get("month", ""))), 0)
        if "month" in words and not month:
            continue
        spans = {name: (match.start(name) + lead, match.end(name) + lead) for name in found if name not in words}
        dated_kind: TimeKind = "stamp" if "hour" in spans else "date"
        return TimeFormat("clock" if pattern in _CLOCKS else dated_kind, spans, words, month)
    return None


def kind_of(cell: str) -> TimeKind | None:
    found = format_of(shape(cell[:200]))
    return found.kind if found else None


def numeric_kind(value: float) -> Literal["serial", "digits", "epoch"] | None:
    """Return the kind of time that a number could be: a spreadsheet's days, 20240131(2359), or seconds since 1970."""
    if 32874 <= value < 73050:
        return "serial"
    if any(1990_0101 <= value / 100**pairs < 2100_0000 for pairs in (0, 2, 3)):
        return "digits"
    return "epoch" if any(6.3e8 <= value / 1000**n < 4.1e9 for n in range(4)) else None


@dataclass
class Timestamps:
    wall: Floats
    """The wall-clock times in seconds since 1970, or since midnight if they have no date. NaN where unreadable."""
    offset: Floats
    """The offset of each time in seconds east of UTC, or NaN where the file states none."""
    ranges: bool = False
    """Whether the cells are ranges such as "00:00 - 00:15", of which `wall` holds the starts."""
    zone: tzinfo | None = None
    """The time zone that the table names, if any."""

    def pick(self, rows: Ints) -> "Timestamps":
        return replace(self, wall=self.wall[rows], offset=self.offset[rows])


def parse_timestamps(column: Column, context: ParseContext, dated: bool = True) -> Timestamps:
    formats: list[TimeFormat] = []
    chunks = [_fields(chunk, formats) for chunk in column.chunks]
    fields = {name: np.concatenate([chunk.pop(name) for chunk in chunks]).astype(float) for name in _FIELDS}
    ranges = any("until" in found.words for found in formats)
    offset = fields["offset"]
    if len(np.unique(offset[offset < 0])) > 4:  # "00:00-00:15" only looks like an offset
        offset, ranges = np.full_like(offset, np.nan), True
    if not dated:
        return Timestamps(fields["clock"], offset, ranges)
    days = days_since_1970(fields["year"], fields["month"], fields["day"])
    if not np.isnan(fields["a"]).all():
        days = np.where(np.isnan(days), _ordered_days(fields, formats, column, context), days)
    return Timestamps(days * DAY + fields["clock"], offset, ranges)


def _fields(chunk: str, formats: list[TimeFormat]) -> dict[str, Floats]:
    shapes, which = shapes_in(chunk)
    letters = np.frombuffer(chunk.encode("ascii", "replace"), np.uint8)
    starts = np.concatenate(([0], np.flatnonzero(letters == 0) + 1))
    fields = {name: np.full(len(which), np.nan, float if name == "clock" else np.float32) for name in _FIELDS}
    for n, found in enumerate(format_of(one[:200]) for one in shapes):
        if found is None:
            continue
        if found not in formats[:50]:
            formats.append(found)
        rows = np.flatnonzero(which == n)
        at = starts[rows]
        read = {
            name: sum((letters[at + place] - 48.0) * 10 ** (end - 1 - place) for place in range(begin, end))
            for name, (begin, end) in found.spans.items()
        }
        for name, values in _interpret(read, found).items():
            fields[name][rows] = values
    return fields


def _interpret(read: dict[str, Floats | float], found: TimeFormat) -> dict[str, Floats | float]:
    fields = {name: read[name] for name in _FIELDS if name in read}
    if found.month:
        fields["month"] = found.month
    elif "a" in read and found.spans["a"][1] - found.spans["a"][0] == 4:
        fields = {"year": read["a"], "month": read["b"], "day": read["c"]}
    hour, minute, second = (read.get(name, 0.0) for name in ("hour", "minute", "second"))
    if "half" in found.words:
        hour = hour % 12 + (12 if found.words["half"] in AFTERNOON else 0)
    if "fraction" in read:
        second = second + read["fraction"] / 10 ** (found.spans["fraction"][1] - found.spans["fraction"][0])
    clock = hour * 3600 + minute * 60 + second
    real = np.less_equal(clock, DAY) & np.less(minute, 60) & np.less(second, 61)
    fields["clock"] = np.where(real, clock, np.nan)
    if "sign" in found.words:
        east = read["east"] * 3600 + read.get("east_minutes", 0.0) * 60
        fields["offset"] = -east if found.words["sign"] == "-" else east
        fields["clock"] = np.where(real & np.less_equal(east, DAY), clock, np.nan)
    elif found.words.get("zone") in ZONES:
        fields["offset"] = 3600 * ZONES[found.words["zone"]]
    return fields


def days_since_1970(year: Floats, month: Floats, day: Floats) -> Floats:
    """Return the number of each day, or NaN where there is no such day between 1990 and 2099."""
    year = np.where(year < 100, year + np.where(year < 90, 2000, 1900), year)
    real = (year >= 1990) & (year < 2100) & (month >= 1) & (month <= 12) & (day >= 1)
    firsts = np.arange(131 * 12).astype("datetime64[M]").astype("datetime64[D]").astype(float)
    months = np.where(real, (year - 1970) * 12 + month - 1, 0).astype(int)
    days = firsts[months] + day - 1
    return np.where(real & (days < firsts[months + 1]), days, np.nan)


def _ordered_days(
    fields: dict[str, Floats], formats: list[TimeFormat], column: Column, context: ParseContext
) -> Floats:
    """Return the days of dates such as 01/02/03, after deciding the order of their three numbers."""
    read = {order: days_since_1970(*(fields[name] for name in places)) for order, places in _ORDERS.items()}
    order = context.options.dates
    if order is None:
        known = {order: int(np.count_nonzero(~np.isnan(days))) for order, days in read.items()}
        fitting = {order: days for order, days in read.items() if known[order] == max(known.values())}
        if max(known.values()) < np.count_nonzero(~np.isnan(fields["a"])) and _mixed(read["dmy"], read["mdy"]):
            raise context.error(f"{quoted(column.name)} has dates with the day first and with the month first; use one")
        order = _likeliest(fitting, formats, column, context)
    context.note(f"dates {_ORDER_WORDS[order]}")
    return read[order]


def _mixed(one: Floats, other: Floats) -> bool:
    return bool((np.isnan(one) & ~np.isnan(other)).any() and (np.isnan(other) & ~np.isnan(one)).any())


def _likeliest(fitting: dict[str, Floats], formats: list[TimeFormat], column: Column, context: ParseContext) -> str:
    first, *others = fitting
    if all(np.array_equal(fitting[first], fitting[other], equal_nan=True) for other in others):
        return first
    spans = {order: np.nanmax(days) - np.nanmin(days) for order, days in fitting.items()}
    tightest = [order for order in fitting if spans[order] == min(spans.values())]
    if "dmy" in tightest and all(found.words.get("mark", ".") == "." for found in formats):
        return "dmy"  # nobody writes the month first with dots
    zone = str(context.zone)
    american = zone.startswith(("America/", "US/")) or any("half" in found.words for found in formats)
    custom = "dmy" if "/" in zone and not zone.startswith("Etc/") else None
    if american:
        custom = "mdy"
    order = tightest[0] if len(tightest) == 1 else custom
    example = quoted(column.sample[0])
    if order is None or order not in tightest:
        flags = " or ".join(context.option("dates", order) for order in tightest)
        raise context.error(f"a date such as {example} can be read with the day or the month first; give {flags}")
    flags = " or ".join(context.option("dates", other) for other in fitting if other != order)
    context.warn(f"Dates such as {example} were read {_ORDER_WORDS[order]}; if that is wrong, give {flags}.")
    return order


def numeric_timestamps(values: Floats) -> Timestamps:
    """Read times that are each written as one number, of a kind that `numeric_kind` knows."""
    typical = float(np.nanmedian(values))
    kind = numeric_kind(typical)
    offset = np.full_like(values, np.nan)
    with_hours = kind == "epoch" and 1.99e9 < typical < 2.1e9 and np.nanmax(values % 100) <= 24
    if kind == "serial":
        wall = np.round((values - 25569) * DAY)
        minutes = np.round(wall / 60) * 60
        wall = minutes if np.nanmax(abs(wall - minutes)) <= 5 else wall  # saved with few decimals
    elif kind == "digits" or with_hours:
        full = values * 10 ** (14 - len(str(int(typical))))
        days = days_since_1970(full // 10**10, full // 10**8 % 100, full // 10**6 % 100)
        wall = days * DAY + full // 10**4 % 100 * 3600 + full // 100 % 100 * 60 + full % 100
    else:
        wall, offset = values / 1000 ** ((len(str(int(typical))) - 9) // 3), np.zeros_like(values)
    return Timestamps(np.where((wall >= EARLIEST) & (wall < LATEST), wall, np.nan), offset)


def _changes(walls: Floats, zone: tzinfo) -> Iterator[tuple[int, float, float]]:
    """Yield each clock change around those times: its moment, and the offsets before and after it."""
    for low in range(int(np.nanmin(walls)) - DAY, int(np.nanmax(walls)) + DAY, 7 * DAY):
        high = low + 7 * DAY
        before, after = utc_offset(low, zone), utc_offset(high, zone)
        if before != after:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if utc_offset(middle, zone) == before else (low, middle)
            yield high, before, after


def offsets(walls: Floats, zone: tzinfo, late: bool = False) -> Floats:
    """Return the UTC offset of each wall time. In the repeated hour it is the first, or with `late` the second."""
    found = np.full_like(walls, utc_offset(np.nanmin(walls) - DAY, zone))
    for time, before, after in _changes(walls, zone):
        found[walls >= time + (after if late else max(before, after))] = after
    return found


def skipped_times(walls: Floats, zone: tzinfo) -> Bools:
    """Return a mask of the times that never occurred, because the clocks went forward."""
    never = np.zeros(len(walls), bool)
    for time, before, after in _changes(walls, zone):
        never |= (walls >= time + before) & (walls < time + after)
    return never


def ordered_offsets(walls: Floats, zone: tzinfo) -> Floats:
    """Return the UTC offsets of times that are oldest first. In the repeated hour, the rows' order tells the pass."""
    found = offsets(walls, zone)
    for time, before, after in _changes(walls, zone):
        rows = np.flatnonzero((walls >= time + after) & (walls <= time + before))
        shown = walls[rows].tolist()
        last = time + before
        seen: set[float] = set()
        gone_back = False
        for n, (row, wall) in enumerate(zip(rows, shown, strict=True)):
            gone_back = gone_back or (n > 0 and wall < shown[n - 1])
            # The hour's last moment belongs to the first pass only where it is written twice, as the end of each.
            late = gone_back or wall in seen or (wall == last and shown.count(last) == 1)
            found[row] = after if late else before
            seen.add(wall)
    return found


def standard_offset(wall: float, zone: tzinfo) -> float:
    return min(utc_offset(wall + days * DAY, zone) for days in (-120, 0, 120))
