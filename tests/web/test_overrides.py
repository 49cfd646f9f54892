import datetime
import html
from zoneinfo import ZoneInfo

import pytest

from tests.web.standin import NOON
from wattherd.errors import UserError
from wattherd.web.pages.overrides import read_period

PARIS = ZoneInfo("Europe/Paris")


def at(text):
    return datetime.datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("typed", "start", "end"),
    [
        (("", "", "17:00", ""), "2026-03-04T13:00+01", "2026-03-04T17:00+01"),
        (("", "", "9:00", ""), "2026-03-04T13:00+01", "2026-03-05T09:00+01"),
        (("", "08:00", "10:00", ""), "2026-03-05T08:00+01", "2026-03-05T10:00+01"),
        (("", "12:00", "14:00", ""), "2026-03-04T12:00+01", "2026-03-04T14:00+01"),
        (("", "", "12:52", "2026-03-05"), "2026-03-04T13:00+01", "2026-03-05T12:52+01"),
        (("2026-03-06", "22:00", "06:00", ""), "2026-03-06T22:00+01", "2026-03-07T06:00+01"),
        (("2026-03-28", "", "12:00", "2026-03-30"), "2026-03-28T00:00+01", "2026-03-30T12:00+02"),
        (("2026-10-25", "02:15", "02:45", ""), "2026-10-25T02:15+02", "2026-10-25T02:45+01"),
    ],
)
def test_times_are_the_sites(typed, start, end):
    assert read_period(NOON, PARIS, *typed) == (at(start), at(end))


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        (("2026-03-29", "02:30", "04:00", ""), "clocks go forward"),
        (("2026-03-03", "", "17:00", ""), "from today"),
        (("9999-12-31", "", "00:00", ""), "within a year"),
        (("", "", "12:52", ""), "12:52 has passed"),
        (("", "", "5 pm", ""), "as 17:00"),
        (("", "", "", ""), "as 17:00"),
    ],
)
def test_impossible_times_are_refused(typed, cause):
    with pytest.raises(UserError, match=cause):
        read_period(NOON, PARIS, *typed)


def test_a_cap_shows_on_every_page_until_it_is_ended(web, manager):
    manager.post("/overrides", {"kind": "cap", "watts": "1,5 kW", "until": "17:00"})
    assert (web.host.overrides[1].watts, web.host.overrides[1].end) == (1500, NOON + 4 * 3600)
    for path in ("/", "/limits", "/jobs"):
        assert "Keep the cluster under 1.5 kW" in web.as_("viewer").get(path).text
    manager.post("/overrides/1/end")
    assert "1.5 kW" not in manager.get("/").text


def test_a_planned_cap_and_a_pause_show_plainly(manager):
    manager.post("/overrides", {"kind": "cap", "watts": "0", "day": "2026-03-05", "from": "16:00", "until": "19:00"})
    manager.post("/overrides", {"kind": "pause", "minutes": "15"})
    page = " ".join(manager.get("/").text.split())
    assert "Planned: keep the cluster under 0 W</b> from Thu 5 Mar, 16:00 until Thu 5 Mar, 19:00" in page
    assert "until 13:15. Every node stays as it is" in page
    assert "but not under control" in page


def test_a_refused_form_keeps_what_was_typed(manager):
    page = html.unescape(manager.post("/overrides", {"kind": "cap", "watts": "2", "until": "18:30"}).text)
    assert 'The power "2" needs its unit' in page
    assert 'value="18:30"' in page
    assert (
        "no node pc99"
        in manager.post("/overrides", {"kind": "hold", "nodes": "pc99", "state": "on", "minutes": 5}).text
    )
    assert "ends by itself" in manager.api("POST", "/api/overrides", {"kind": "dry_run"}).json["error"]


def test_a_new_hold_replaces_the_old_one_for_its_node_alone(web, manager):
    def holds():
        return sorted((each.nodes, each.state) for each in web.host.overrides.values())

    manager.api("POST", "/api/nodes/pc[01-03]/hold", {"state": "off"})
    manager.api("POST", "/api/nodes/pc02/hold", {"state": "on", "minutes": 5})
    assert holds() == [(("pc01", "pc03"), "off"), (("pc02",), "on")]
    manager.api("POST", "/api/nodes/pc[01-02]/hold", {"state": "auto"})
    assert holds() == [(("pc03",), "off")]
    assert manager.api("POST", "/api/nodes/pc99/hold", {"state": "auto"}).status_code == 404
