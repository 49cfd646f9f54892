"""The public price and carbon APIs: what to ask each for a period, and how to read its reply."""

import math
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from wattherd.series.intervals import Row
from wattherd.series.localtime import DAY, HOUR
from wattherd.site.tariffs import Feed

Get = Callable[[str], Any]
"""A function that returns the JSON at an address, or None where the answer is 404."""
MAX_PAGES = 50
MAX_TIME = 2**33


class FeedApi(NamedTuple):
    address: str
    max_seconds: float
    """The longest period that one request may ask for."""
    read: Callable[[Feed, Get, str, float, float], Iterator[tuple[float, float, Any]]]
    divisor: float
    """Dividing by this converts the API's unit to currency or grams for a kWh."""
    within_year: bool = False
    """Whether the service may cut a period off at New Year, so that no request should span one."""


def _stamp(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%MZ}"


def _time(stamp: str) -> float:
    time = datetime.fromisoformat(stamp)
    if time.tzinfo is None:
        raise ValueError("a time has no zone")
    return time.timestamp()


def _per_mwh(unit: str) -> None:
    if not unit.replace(" ", "").lower().endswith("/mwh"):
        raise ValueError("the prices are not for a MWh")


def _found(reply: Any) -> Any:
    if reply is None:
        raise LookupError("there is nothing at the address")
    return reply


def _awattar(feed: Feed, get: Get, base: str, start: float, end: float) -> Iterator[tuple[float, float, Any]]:
    for row in _found(get(f"{base}/v1/marketdata?start={start * 1000:.0f}&end={end * 1000:.0f}"))["data"]:
        _per_mwh(row["unit"])
        yield row["start_timestamp"] / 1000, row["end_timestamp"] / 1000, row["marketprice"]


def _octopus(feed: Feed, get: Get, base: str, start: float, end: float) -> Iterator[tuple[float, float, Any]]:
    path = (
        f"{base}/v1/products/{feed.product}/electricity-tariffs/E-1R-{feed.product}-{feed.region}/standard-unit-rates/"
    )
    query = urlencode({"period_from": _stamp(start), "period_to": _stamp(end), "page_size": 1500})
    for _ in range(MAX_PAGES):
        reply = _found(get(f"{path}?{query}"))
        for row in reply["results"]:
            if row.get("payment_method") in (None, "DIRECT_DEBIT"):
                last = _time(row["valid_to"]) if row["valid_to"] else end
                yield _time(row["valid_from"]), last, row["value_inc_vat"]
        if not reply.get("next"):
            return
        query = urlsplit(reply["next"]).query  # the query alone, so that a reply cannot send the host elsewhere
    raise ValueError(f"it has more than {MAX_PAGES} pages")


def _energy_charts(feed: Feed, get: Get, base: str, start: float, end: float) -> Iterator[tuple[float, float, Any]]:
    if reply := get(f"{base}/price?bzn={feed.zone}&start={start:.0f}&end={end:.0f}"):
        _per_mwh(reply["unit"])
        times, length = reply["unix_seconds"], HOUR
        for n, (time, price) in enumerate(zip(times, reply["price"], strict=True)):
            if n + 1 < len(times) and 0 < times[n + 1] - time <= HOUR:
                length = times[n + 1] - time
            yield time, time + length, price


def _carbon_intensity(feed: Feed, get: Get, base: str, start: float, end: float) -> Iterator[tuple[float, float, Any]]:
    for row in _found(get(f"{base}/intensity/{_stamp(start)}/{_stamp(end)}"))["data"] or ():
        figures = row["intensity"]
        yield _time(row["from"]), _time(row["to"]), figures["forecast" if figures.get("actual") is None else "actual"]


APIS = {
    "awattar": FeedApi("https://api.awattar.{country}", 92 * DAY, _awattar, 1000),
    "octopus": FeedApi("https://api.octopus.energy", 31 * DAY, _octopus, 100),
    "energy-charts": FeedApi("https://api.energy-charts.info", 366 * DAY, _energy_charts, 1000),  # 2 a minute
    "carbon-intensity": FeedApi("https://api.carbonintensity.org.uk", 13 * DAY, _carbon_intensity, 1, within_year=True),
}


def fetch_pieces(feed: Feed, get: Get, start: float, end: float) -> Iterator[list[Row]]:
    """Yield the period's rows, before `scale`, a piece at a time. A bad reply raises what reading it raises."""
    api = APIS[feed.driver]
    base = (feed.url or api.address.format(country=feed.country)).rstrip("/")
    start, end = start // HOUR * HOUR, math.ceil(end / HOUR) * HOUR
    while start < end:
        stop = min(end, start + api.max_seconds, _next_new_year(start) if api.within_year else end)
        rows = [row for row in api.read(feed, get, base, start, stop) if row[2] is not None]
        if not all(0 <= first < last < MAX_TIME and abs(value) < 1e9 for first, last, value in rows):
            raise ValueError("a time or a figure is out of range")
        yield [(first, last, value / api.divisor) for first, last, value in rows]
        start = stop


def _next_new_year(time: float) -> float:
    return datetime(datetime.fromtimestamp(time, UTC).year + 1, 1, 1, tzinfo=UTC).timestamp()
