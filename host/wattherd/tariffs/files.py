"""Prices or carbon from a file. The reader of meter exports reads it, so it may be saved in any of the same ways."""

import re
from zoneinfo import ZoneInfo

import numpy as np

from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.loads import LoadOptions
from wattherd.loads.files import file_bytes
from wattherd.loads.intervals import intervals
from wattherd.loads.notes import Notes, quoted
from wattherd.loads.series import Series, in_order
from wattherd.loads.sources import read_series
from wattherd.series.intervals import IntervalSeries
from wattherd.site import Site
from wattherd.site.tariffs import Feed

_HEADINGS = {"price": r"pri[cjsx]|pre[icz]|/ ?[km]wh", "carbon": r"co[2₂]|carbon|intensit"}
_HUNDREDTHS = re.compile(r"(?<![a-z])(c|ct|cents?|p|pence|rp|[öø]re|¢)\.? ?€?(/| per) ?kwh", re.IGNORECASE)
_FLAG = re.compile(r"--(column|sheet|dates|decimal|stamps|timezone)\b(?: (dmy|mdy|ymd|point|comma|start|end)\b)?")


class FileSource:
    def __init__(self, feed: Feed, site: Site) -> None:
        self._feed, self._zone = feed, ZoneInfo(feed.timezone or site.settings.timezone)
        self._path = site.path.parent / (feed.path or "")
        self._stamp: tuple[int, int] | None = None
        self.slots, self.name = IntervalSeries.of(), self._path.name
        self.warnings: tuple[str, ...] = ()

    def refresh(self, start: float, end: float) -> None:
        try:
            stat = self._path.stat()
        except (OSError, ValueError):
            raise UserError(f"{self._path} cannot be read; check path in its [[feeds]] table") from None
        if (stat.st_mtime_ns, stat.st_size) != self._stamp:
            try:
                self._read()
            except UserError as error:
                raise UserError(_with_keys(str(error))) from None
            self._stamp = (stat.st_mtime_ns, stat.st_size)

    def _read(self) -> None:
        feed = self._feed
        options = LoadOptions(dates=feed.dates, decimal=feed.decimal, stamps=feed.stamps, sheet=feed.sheet)
        notes = Notes(str(self._path), self._zone, options)
        with np.errstate(all="ignore"):
            series = _column(read_series(file_bytes(self._path), notes), feed, notes)
            _check_unit(series.name, feed, notes)
            series.side = series.side or "start"
            starts, ends, values = intervals(series, in_order(series, notes), notes)
        if not len(values) or not np.abs(values).max() < 1e9:
            raise notes.refusal(f"has no figures in {quoted(series.name)} that can be a {feed.signal}; check --column")
        if len(gaps := np.flatnonzero(starts[1:] > ends[:-1])):
            notes.warn(f"It has gaps: {len(gaps):,}, the first from {notes.when(ends[gaps[0]])}.")
        self.slots = IntervalSeries(starts, ends, values * feed.scale / (1000 if feed.per == "MWh" else 1))
        self.warnings = tuple(map(_with_keys, dict.fromkeys([*notes.warnings, *series.doubts])))


def _with_keys(text: str) -> str:
    """The reader names its flags, and a feed has keys for them."""
    return _FLAG.sub(lambda flag: f'{flag[1]} = "{flag[2] or "…"}" in [[feeds]]', text)


def _column(found: list[Series], feed: Feed, notes: Notes) -> Series:
    names = some([quoted(series.name) for series in found], 8)
    if feed.column:
        exact = [series for series in found if series.name.casefold() == feed.column.casefold()]
        found = exact or [series for series in found if feed.column.casefold() in series.name.casefold()]
    elif len(found) > 1:
        found = [series for series in found if re.search(_HEADINGS[feed.signal], series.name, re.IGNORECASE)]
    if len(found) != 1:
        raise notes.refusal(f"has the columns {names}; name the one to read with --column")
    return found[0]


def _check_unit(name: str, feed: Feed, notes: Notes) -> None:
    stated = re.search(r"(?:/|per)[ _]?([km]wh)", name, re.IGNORECASE)
    if stated and feed.per and stated[1].lower() != feed.per.lower():
        raise notes.refusal(
            f'has prices under {quoted(name)}, but its [[feeds]] table says per = "{feed.per}"; mend that'
        )
    if feed.per and _HUNDREDTHS.search(name) and "scale" not in feed.model_fields_set:
        raise notes.refusal(f"has prices in hundredths, under {quoted(name)}; add scale = 0.01 to its [[feeds]] table")
