"""History's list of decisions, its filter and its export."""

import datetime
import re

import pytest

from tests.web.standin import NOON
from tests.web.test_pages import record, rows
from wattherd.store.duty_details import describe_duties, may_concern
from wattherd.store.records import DecisionRecord, ReadingRecord

TWELVE = [f"pc{n:02}" for n in range(1, 13)]


@pytest.mark.parametrize(
    ("percents", "detail"),
    [
        ({"pc02": 40, "pc10": 40, "pc03": 75}, "pc02, pc10 to 40%; pc03 to 75%"),
        (dict.fromkeys(TWELVE[1:], 40), "pc[02-12] to 40%"),
        ({name: n for n, name in enumerate(TWELVE[1:])}, "pc[02-12] to between 0% and 10%"),
    ],
)
def test_a_change_of_duty_names_its_nodes(percents, detail):
    assert describe_duties(percents) == detail
    assert [name for name in (*TWELVE, "pc1", "to") if may_concern(detail, {name})] == sorted(percents)


def test_a_stored_change_that_only_counts_its_nodes_may_be_of_any():
    assert may_concern("pc01, pc02, pc03, pc04 and 8 more to 40%", {"pc12"})
    assert may_concern("12 nodes to between 10% and 60%", {"pc12"})


@pytest.mark.parametrize(
    ("query", "reasons"),
    [
        ("node=PC02", "cb"),
        ("node=pc[01-02]", "cba"),
        ("node=pc02&switches=1", "b"),
        ("span=month&node=pc02", "cbe"),
        ("span=month&on=2026-03-02", "e"),
    ],
)
def test_the_page_and_its_export_follow_the_filter(web, manager, query, reasons):
    made = [("start", "pc01", ""), ("start", "pc02", ""), ("duty", "", "pc[02-09] to 40%"), ("duty", "", "pc03 to 9%")]
    record(web, [DecisionRecord(NOON - 60 + n, *each, "abcd"[n]) for n, each in enumerate(made)])
    record(web, [DecisionRecord(NOON - 2 * 86400, "stop", "pc02", "", "e")])
    page = manager.get(f"/history?{query}").text
    assert "".join(re.findall(r'class="why">(\w)\.', page)).lower() == reasons
    export = re.search(r'href="(/api/decisions.csv[^"]+)"', page)[1].replace("&amp;", "&")
    assert "".join(row["reason"] for row in rows(manager.get(export))) == reasons


def test_a_filter_that_can_match_nothing_says_why(web, manager):
    record(web, [DecisionRecord(NOON - 5, "start", "pc01", "", "a")])
    assert "The site has no node pc99" in manager.get("/history?node=pc99").text
    assert "bracket without its partner" in manager.get("/history?node=pc[01").text


def test_the_repeated_hour_has_its_zone(web, manager):
    first = datetime.datetime.fromisoformat("2025-10-26T02:30+02:00").timestamp()
    record(web, [DecisionRecord(first + hours * 3600, "start", "pc01", "", "a") for hours in range(3)])
    times = re.findall(r'class="time">26 Oct 2025, ([^<]+)<', manager.get("/history?date=2025-10-26").text)
    assert times == ["03:30:00", "02:30:00 CET", "02:30:00 CEST"]


def test_a_meter_that_is_silent_since_a_restart_keeps_its_last_contact(web, manager, monkeypatch):
    record(web, [ReadingRecord(NOON - 600, "office", 400)])
    snapshot = web.host.snapshot()
    silent = snapshot._replace(meters=(snapshot.meters[0]._replace(watts=None, last_contact=None),))
    monkeypatch.setattr(web.host, "snapshot", lambda: silent)
    assert re.search(r"Not heard yet.*10 min ago", manager.get("/devices").text, re.DOTALL)
    assert manager.get("/api/status").json["meters"][0]["last_contact"] == NOON - 600
