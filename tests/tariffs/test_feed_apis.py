"""Each keyless feed against its documented reply, on loopback."""

import threading
import time
from datetime import datetime
from email.utils import formatdate
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.tariffs.lab import DAY, HOUR, MONDAY, at, awattar, site
from wattherd.errors import UserError
from wattherd.tariffs import feeds
from wattherd.tariffs.feeds import open_source, past_market, probe_feed

OCTOPUS = 'product = "AGILE-24-10-01"\nregion = "C"'
KEYS = {"awattar": "", "octopus": OCTOPUS, "energy-charts": 'zone = "DE-LU"', "carbon-intensity": ""}


def utc(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture
def source(server, tmp_path):
    def opened(driver, more=""):
        lab = site(server.table(driver, f"{KEYS[driver]}\n{more}"))
        return open_source(lab.feeds[0], lab, tmp_path)

    return opened


def test_awattar_is_in_milliseconds_and_for_a_mwh(server, source):
    server.reply = lambda path: awattar(1428591600, [42.09, -5])
    feed = source("awattar")
    feed.refresh(1428591600, 1428598800)
    assert server.asked == ["/v1/marketdata?start=1428591600000&end=1428598800000"]
    assert feed.slots.rows() == [(1428591600, 1428595200, 42.09 / 1000), (1428595200, 1428598800, -0.005)]


@pytest.mark.parametrize(
    ("day", "following", "hours"), [("2024-10-27", "2024-10-28", 25), ("2024-03-31", "2024-04-01", 23)]
)
def test_a_day_of_a_clock_change_keeps_every_hour(server, source, day, following, hours):
    server.reply = lambda path: awattar(at(day), list(range(48)))
    feed = source("awattar")
    feed.refresh(at(day), at(following))
    assert feed.slots.between(at(day), at(following)).values.tolist() == [n / 1000 for n in range(hours)]


def test_octopus_is_in_pence_newest_first_and_in_pages(server, source):
    def rate(start, end, pence, method=None):
        times = {"valid_from": f"2026-01-05T{start}:00Z", "valid_to": f"2026-01-05T{end}:00Z"}
        return {"value_exc_vat": pence / 1.05, "value_inc_vat": pence, **times, "payment_method": method}

    first = {"count": 3, "next": "http://127.0.0.1:1/other?page=2", "results": [rate("22:30", "23:00", 10.5)]}
    both = [rate("22:00", "22:30", -2.0, "DIRECT_DEBIT"), rate("22:00", "22:30", 99.0, "NON_DIRECT_DEBIT")]
    server.reply = lambda path: {"count": 3, "next": None, "results": both} if "page=2" in path else first
    feed = source("octopus")
    feed.refresh(utc("2026-01-05T22:00Z"), utc("2026-01-05T23:00Z"))
    path, query = urlsplit(server.asked[0])[2:4]
    assert path == "/v1/products/AGILE-24-10-01/electricity-tariffs/E-1R-AGILE-24-10-01-C/standard-unit-rates/"
    assert parse_qs(query)["period_from"] == ["2026-01-05T22:00Z"]
    assert server.asked[1] == f"{path}?page=2"
    assert feed.slots.values.tolist() == [-0.02, 0.105]


def test_energy_charts_changes_its_step_and_has_nulls(server, source):
    times = [MONDAY + n for n in (0, 3600, 4500, 5400)]
    server.reply = lambda path: {"unix_seconds": times, "price": [85.1, 1, None, 3], "unit": "EUR / MWh"}
    feed = source("energy-charts", "scale = 2")
    feed.refresh(MONDAY, MONDAY + 2 * HOUR)
    assert server.asked == [f"/price?bzn=DE-LU&start={MONDAY:.0f}&end={MONDAY + 2 * HOUR:.0f}"]
    assert (feed.slots.ends - feed.slots.starts).tolist() == [3600, 900, 900]
    assert feed.slots.values.tolist() == pytest.approx([0.1702, 0.002, 0.006])
    server.reply = lambda path: 404
    feed.refresh(MONDAY + DAY, MONDAY + 2 * DAY)
    assert len(feed.slots.values) == 3


def test_carbon_takes_the_actual_figure_and_asks_for_two_weeks_at_most(server, source):
    def row(start, end, forecast, actual):
        times = {"from": f"2019-09-12T{start}Z", "to": f"2019-09-12T{end}Z"}
        return {**times, "intensity": {"forecast": forecast, "actual": actual, "index": "moderate"}}

    rows = [row("08:00", "08:30", 194, 188), row("08:30", "09:00", 201, None), row("08:30", "09:00", 201, None)]
    server.reply = lambda path: {"data": rows if "/intensity/2019-09-12T" in path else []}
    feed = source("carbon-intensity")
    feed.refresh(utc("2019-09-12T08:00Z"), utc("2019-10-02T08:00Z"))
    assert server.asked[0] == "/intensity/2019-09-12T08:00Z/2019-09-25T08:00Z"
    assert (len(server.asked), feed.slots.values.tolist()) == (2, [188, 201])


@pytest.mark.parametrize("driver", KEYS)
@pytest.mark.parametrize(
    "reply",
    [500, 429, 400, 302, b"<html>", b"[" * 10**5, {"a": 1}, [1], {"data": [1], "results": [1]}],
    ids=lambda r: str(r)[:9],
)
def test_a_bad_reply_is_a_clear_error(server, source, driver, reply):
    server.reply = lambda path: reply
    with pytest.raises(UserError, match=r"check|in trouble"):
        source(driver).refresh(MONDAY, MONDAY + DAY)
    assert len(server.asked) == 1


@pytest.mark.parametrize("price", ["12", float("nan"), 1e300, [1]])
def test_what_was_published_outlives_a_bad_reply_and_a_restart(server, source, price):
    server.reply = lambda path: awattar(MONDAY, [10, 20])
    feed = source("awattar")
    feed.refresh(MONDAY, MONDAY + DAY)
    server.reply = lambda path: awattar(MONDAY, [30, price])
    with pytest.raises(UserError, match="not as documented"):
        feed.refresh(MONDAY, MONDAY + DAY)
    assert feed.slots.values.tolist() == source("awattar").slots.values.tolist() == [0.01, 0.02]


def test_a_silent_or_endless_service_is_given_up(server, source, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_BYTES", 100)
    server.reply = lambda path: awattar(MONDAY, [1] * 24)
    with pytest.raises(UserError, match="the limit"):
        source("awattar").refresh(MONDAY, MONDAY + DAY)
    monkeypatch.setattr(feeds, "TIMEOUT_SECONDS", 0.05)
    released = threading.Event()
    server.reply = lambda path: released.wait(30)
    with pytest.raises(UserError, match="gives no answer"):
        source("awattar").refresh(MONDAY, MONDAY + DAY)
    released.set()


def test_a_simulation_asks_once_and_only_warns_of_a_dead_feed(server, tmp_path):
    lab = site(server.table("awattar"))
    server.reply = lambda path: 503
    assert "HTTP 503" in past_market(lab, MONDAY, MONDAY + DAY, tmp_path, live=False)[1][0]
    server.reply = lambda path: awattar(MONDAY, [50] * 24)
    for _ in range(2):
        market, warnings = past_market(lab, MONDAY, MONDAY + DAY, tmp_path, live=False)
    assert (len(server.asked), warnings, len(market.feeds["price"].values)) == (2, [], 24)


def two_a_minute(server, monkeypatch):
    """Energy-Charts, with a clock that only the client's sleep moves."""
    clock, times = [0.0], []

    def reply(path):
        if sum(clock[0] - each < 60 for each in times) >= 2:
            return 429
        times.append(clock[0])
        start, end = (int(parse_qs(urlsplit(path).query)[key][0]) for key in ("start", "end"))
        hours = list(range(start, end, HOUR))
        return {"unix_seconds": hours, "price": [50] * len(hours), "unit": "EUR / MWh"}

    def sleep(seconds):
        clock[0] += seconds

    monkeypatch.setattr(feeds, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=sleep, time=time.time))
    server.reply, server.headers = reply, {"Retry-After": "60"}
    return clock


@pytest.mark.parametrize(("days", "requests", "waited"), [(366, 2, 0), (800, 4, 60)])
def test_a_long_period_comes_whole_from_a_service_that_limits_requests(
    server, tmp_path, monkeypatch, days, requests, waited
):
    clock, lab = two_a_minute(server, monkeypatch), site(server.table("energy-charts", KEYS["energy-charts"]))
    market, warnings = past_market(lab, MONDAY, MONDAY + days * DAY, tmp_path, live=False)
    assert (warnings, len(market.feeds["price"].values)) == ([], 24 * (days + 1))
    assert (len(server.asked), clock) == (requests, [waited])


@pytest.mark.parametrize("as_date", [False, True])
def test_what_came_is_kept_and_nothing_is_asked_during_a_pause(server, source, monkeypatch, as_date):
    clock, feed = two_a_minute(server, monkeypatch), source("energy-charts")
    server.headers = {"retry-after": formatdate(time.time() + 7200, usegmt=True) if as_date else "7200"}
    for clock[0] in (0, 7000):
        with pytest.raises(UserError, match="asks for a pause of"):
            feed.refresh(MONDAY, MONDAY + 800 * DAY)
    assert (len(server.asked), len(source("energy-charts").slots.values)) == (3, 2 * 366 * 24)
    clock[0] = 7200
    feed.refresh(MONDAY, MONDAY + DAY)
    assert len(server.asked) == 4


def test_no_request_for_carbon_spans_new_year(server, source):
    server.reply = lambda path: {"data": []}
    source("carbon-intensity").refresh(utc("2026-12-28T00:00Z"), utc("2027-01-05T00:00Z"))
    assert server.asked == [
        "/intensity/2026-12-28T00:00Z/2027-01-01T00:00Z",
        "/intensity/2027-01-01T00:00Z/2027-01-05T00:00Z",
    ]


def test_check_tries_a_feed(server):
    lab = site('[tariff]\ncurrency = "EUR"\n' + server.table("awattar"))
    assert probe_feed(lab.feeds[0], lab, MONDAY)[0] == "failed"
    server.reply = lambda path: awattar(MONDAY, [-5, 80])
    assert probe_feed(lab.feeds[0], lab, MONDAY) == (
        "ok",
        "awattar-de gives -0.005 EUR/kWh to 0.08 EUR/kWh, until 02:00 CET",
    )
    assert probe_feed(lab.feeds[0], lab, MONDAY + DAY)[0] == "note"


def test_the_environments_proxy_is_used_but_not_for_this_machine(server, monkeypatch):
    url = site(server.table("awattar")).feeds[0].url
    elsewhere = url.replace("127.0.0.1", "127.0.0.2")
    monkeypatch.setenv("http_proxy", url)
    monkeypatch.setenv("no_proxy", "")
    server.reply = lambda path: {"data": []}
    assert feeds.get_json(f"{elsewhere}/a") == feeds.get_json(f"{url}/b") == {"data": []}
    assert server.asked == [f"{elsewhere}/a", "/b"]
