"""The sources of prices and carbon, which are files and public APIs. A source that fails keeps what it had."""

import json
import re
import tempfile
import time
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import numpy as np

from wattherd.common.formatting import duration, some
from wattherd.common.http import HttpError, ReplyTooLarge, fetch
from wattherd.errors import UserError
from wattherd.loads import LoadOptions
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.files import read_bytes
from wattherd.loads.read import read_series
from wattherd.loads.series import RawSeries, sort_series, to_intervals
from wattherd.series.intervals import IntervalSeries, Row
from wattherd.series.localtime import DAY, HOUR, format_time
from wattherd.site import Site
from wattherd.site.tariffs import Feed, Signal
from wattherd.store.state_file import StateFile
from wattherd.tariffs import feed_apis
from wattherd.tariffs.market import Market

FOLDER = "feeds"
WEEK = 7 * DAY
TIMEOUT_SECONDS = 20.0
MAX_BYTES = 20_000_000
MAX_SLOTS = 110_000
"""The cache of an API keeps about three years of quarter-hours."""
PATIENCE_SECONDS = 300.0
"""For a past period, a command waits so long in all for a service that asks it to come back later."""
MAX_RETRY_AFTER_SECONDS = DAY
_HEADINGS = {"price": r"pri[cjsx]|pre[icz]|/ ?[km]wh", "carbon": r"co[2₂]|carbon|intensit"}
_HUNDREDTHS = re.compile(r"(?<![a-z])(c|ct|cents?|p|pence|rp|[öø]re|¢)\.? ?€?(/| per) ?kwh", re.IGNORECASE)


class FeedSource(Protocol):
    slots: IntervalSeries
    """The figures for a kWh, in the tariff's currency or in grams."""
    name: str
    warnings: tuple[str, ...]

    def refresh(self, start: float, end: float) -> None:
        """Fetch what there is for the period, or raise UserError."""


class FeedBusy(UserError):
    """The service asks for no request within the next `seconds`."""

    def __init__(self, host: str, seconds: float) -> None:
        super().__init__(f"{host} limits its requests, and asks for a pause of {duration(seconds)}; try again then")
        self.seconds = seconds


def open_source(feed: Feed, site: Site, cache: Path, patience_seconds: float = 0.0) -> FeedSource:
    """Return the feed's source. In all, it waits out pauses of at most `patience_seconds` that a service asks for."""
    return FileSource(feed, site) if feed.driver == "file" else ApiSource(feed, cache, patience_seconds)


class ApiSource:
    """Keeps every reply in a file, so that a restart or a dead service leaves the published hours known."""

    def __init__(self, feed: Feed, cache: Path, patience_seconds: float = 0.0) -> None:
        self._feed, self._patience_seconds = feed, patience_seconds
        self._pause: tuple[float, FeedBusy] | None = None
        """The end of the pause that the service last asked for, on the monotonic clock, and its answer."""
        self.name = "-".join(filter(None, (feed.driver, feed.product, feed.region, feed.zone)))
        self.name += f"-{feed.country}" if feed.driver == "awattar" else ""
        self.warnings: tuple[str, ...] = ()
        self._folder = cache / FOLDER
        self._saved = StateFile(self._folder / f"{self.name}.json", f"the figures of {self.name}")
        self._set_rows(IntervalSeries.of(map(tuple, self._saved.load() or ())))

    def _set_rows(self, raw: IntervalSeries) -> None:
        self._raw, self.slots = raw, raw._replace(values=raw.values * self._feed.scale)

    def refresh(self, start: float, end: float) -> None:
        fresh: list[Row] = []
        try:
            for piece in feed_apis.fetch_pieces(self._feed, self._get, start, end):
                fresh += piece
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:100]
            raise UserError(f"the reply is not as documented ({cause}); check the [[feeds]] table") from None
        finally:
            self._keep(fresh)

    def _get(self, url: str) -> Any:
        """Return the JSON at the address, but ask nothing during a pause that the service has asked for."""
        while True:
            if self._pause and (left := self._pause[0] - time.monotonic()) > 0:
                if left > self._patience_seconds:
                    raise self._pause[1].with_traceback(None)
                self._patience_seconds -= left
                time.sleep(left)
            try:
                return get_json(url)
            except FeedBusy as busy:
                self._pause = time.monotonic() + busy.seconds, busy

    def _keep(self, fresh: list[Row]) -> None:
        before = self._raw.rows()
        rows = IntervalSeries.of([*before, *fresh]).rows()[-MAX_SLOTS:]
        if rows != before:
            self._set_rows(IntervalSeries.of(rows))
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
            except OSError:
                return
            self._saved.save(rows)


def get_json(url: str) -> Any:
    """Return the JSON at the address, or None for a 404. The environment's proxy is used, and no redirect followed."""
    host, headers = urlsplit(url).netloc, {"Accept": "application/json"}
    try:
        reply = fetch(url, timeout=TIMEOUT_SECONDS, max_bytes=MAX_BYTES, headers=headers, use_proxy=True)
    except ReplyTooLarge:
        raise UserError(f"{host} sends more than {MAX_BYTES // 10**6} MB, the limit; check url") from None
    except HttpError as error:
        raise UserError(f"{host} gives no answer ({error}); check the network") from None
    if reply.status == 404:
        return None
    if reply.status in (429, 503) and (seconds := _retry_after(reply.headers.get("Retry-After", ""))):
        raise FeedBusy(host, seconds)
    if not 200 <= reply.status < 300:
        is_theirs = reply.status >= 500 or reply.status == 429
        cure = "the service is in trouble" if is_theirs else "check the [[feeds]] table"
        raise UserError(f"{host} answers with HTTP {reply.status}; {cure}")
    try:
        return json.loads(reply.body)
    except (ValueError, RecursionError):
        raise UserError(f"{host} does not answer in JSON; check url, and any proxy on the way") from None


def _retry_after(header: str) -> float | None:
    """Return the seconds that a Retry-After header asks for, as a number or a date, or None if it has neither."""
    try:
        seconds = float(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(1.0, seconds), MAX_RETRY_AFTER_SECONDS)


class FileSource:
    """Reads a file with the reader of meter exports, so that it may be saved in any of the same ways."""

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
            self._read()
            self._stamp = (stat.st_mtime_ns, stat.st_size)

    def _read(self) -> None:
        feed = self._feed
        options = LoadOptions(dates=feed.dates, decimal=feed.decimal, stamps=feed.stamps, sheet=feed.sheet)
        context = ParseContext(str(self._path), self._zone, options, _as_key)
        with np.errstate(all="ignore"):
            series = _column(read_series(read_bytes(self._path), context), feed, context)
            _check_unit(series.name, feed, context)
            series.side = series.side or "start"
            starts, ends, values = to_intervals(series, sort_series(series, context), context)
        if not len(values) or not np.abs(values).max() < 1e9:
            cure = f"check {_as_key('column')}"
            raise context.error(f"has no figures in {quoted(series.name)} that can be a {feed.signal}; {cure}")
        if len(gaps := np.flatnonzero(starts[1:] > ends[:-1])):
            context.warn(f"It has gaps: {len(gaps):,}, the first from {context.format_time(ends[gaps[0]])}.")
        self.slots = IntervalSeries(starts, ends, values * feed.scale / (1000 if feed.per == "MWh" else 1))
        self.warnings = tuple(dict.fromkeys([*context.warnings, *series.warnings]))


def _as_key(name: str, value: str = "…") -> str:
    """Spell an option of the reader as the key of a feed."""
    return f'{name} = "{value}" in [[feeds]]'


def _column(found: list[RawSeries], feed: Feed, context: ParseContext) -> RawSeries:
    names = some([quoted(series.name) for series in found], 8)
    if feed.column:
        exact = [series for series in found if series.name.casefold() == feed.column.casefold()]
        found = exact or [series for series in found if feed.column.casefold() in series.name.casefold()]
    elif len(found) > 1:
        found = [series for series in found if re.search(_HEADINGS[feed.signal], series.name, re.IGNORECASE)]
    if len(found) != 1:
        raise context.error(f"has the columns {names}; name the one to read with {_as_key('column')}")
    return found[0]


def _check_unit(name: str, feed: Feed, context: ParseContext) -> None:
    stated = re.search(r"(?:/|per)[ _]?([km]wh)", name, re.IGNORECASE)
    if stated and feed.per and stated[1].lower() != feed.per.lower():
        raise context.error(
            f'has prices under {quoted(name)}, but its [[feeds]] table says per = "{feed.per}"; mend that'
        )
    if feed.per and _HUNDREDTHS.search(name) and "scale" not in feed.model_fields_set:
        raise context.error(f"has prices in hundredths, under {quoted(name)}; add scale = 0.01 to its [[feeds]] table")


def past_market(site: Site, start: float, end: float, cache: Path, live: bool) -> tuple[Market, list[str]]:
    """Return the market for a past period, and warnings. For a `live` host, only its cache is read and no API asked."""
    feeds: dict[Signal, IntervalSeries] = {}
    warnings: list[str] = []
    for feed in site.feeds:
        source = open_source(feed, site, cache, PATIENCE_SECONDS)
        hours = np.arange(start, end, HOUR, dtype=float)
        lacking = hours[np.isnan(source.slots.at(hours))]
        try:
            if feed.driver == "file" or (len(lacking) and not live):
                source.refresh(float(lacking.min(initial=end)), end + DAY)
        except UserError as error:
            if feed.driver == "file" and not live:
                raise
            warnings.append(f"The {feed.signal} feed failed: {error}.")
        warnings += [f"{source.name}: {warning}" for warning in source.warnings]
        slots = source.slots
        if not len(slots.between(start, end).starts):
            if feed.driver == "file" and not live:
                weeks = (start - slots.starts[0]) // WEEK
                slots = _repeated(slots, weeks * WEEK, end)
                warnings.append(f"{source.name} is from other dates than the load, so it is moved by whole weeks.")
            else:
                warnings.append(f"{source.name} has no {feed.signal} figures for this period.")
        feeds[feed.signal] = slots
    return Market(site, feeds), warnings


def _repeated(slots: IntervalSeries, shift: float, end: float) -> IntervalSeries:
    """Return the slots moved later by `shift`, with their whole weeks repeated until `end`."""
    span = max(1.0, round((slots.ends[-1] - slots.starts[0] + HOUR) // WEEK)) * WEEK
    once = slots.between(slots.starts[0], slots.starts[0] + span)
    shifts = np.arange(shift, end - slots.starts[0], span)[:, None]
    return IntervalSeries(
        (once.starts + shifts).ravel(), (once.ends + shifts).ravel(), np.tile(once.values, len(shifts))
    )


def probe_feed(feed: Feed, site: Site, now: float) -> tuple[Literal["ok", "failed", "note"], str]:
    """Try a feed once for `wattherd check`, and return the result and a message."""
    with tempfile.TemporaryDirectory() as cache:
        source = open_source(feed, site, Path(cache))
        try:
            source.refresh(now - HOUR, now + 2 * DAY)
        except UserError as error:
            return "failed", str(error)
    slots, market = source.slots, Market(site, {})
    if not len(slots.starts):
        return "failed", f"{source.name} answers with no figures; check the [[feeds]] table"
    low, high = (market.format_value(feed.signal, value) for value in (slots.values.min(), slots.values.max()))
    text = f"{source.name} gives {low} to {high}"
    if np.isnan(slots.at(np.array([now]))[0]):
        return "note", " ".join([f"{text}, but nothing for now, so it serves only for simulations.", *source.warnings])
    text += f", until {format_time(slots.ends[-1], now, site.settings.zone)}"
    return ("note", " ".join([f"{text}.", *source.warnings])) if source.warnings else ("ok", text)
