"""Green means that every rule is met, on fresh readings, wherever the verdict is given."""

import pytest

from tests.web.standin import NOON, SITE, Web
from wattherd.cli.host import _overview
from wattherd.model.compliance import BreachAlarms, find_breaches
from wattherd.model.describe import why_work_waits
from wattherd.model.overrides import Override, settle_holds

BANDS = "[[bands]]\nup_to_watts = 5800\nnodes = 12\n"
NO_BANDS = SITE.replace(BANDS, "").replace("idle_watts", "off_watts = 2\nidle_watts")
FOUR = ["pc01", "pc02", "pc03", "pc04"]


def verdict(viewer):
    """Return the tone and the text, on which the page, the API, the metrics and the terminal must agree."""
    status = viewer.get("/api/status").json
    tone, text = status["verdict"]["tone"], status["verdict"]["text"]
    badge = viewer.get("/").text.partition('id="verdict"')[2].partition("</span>")[0]
    assert (f'"badge {tone}"' in badge, badge.endswith(text), f"{text}." in _overview(status)) == (True, True, True)
    assert f"wattherd_safe {float(tone in ('good', 'info'))}" in viewer.get("/metrics").text
    return tone, text


def hold(manager, nodes, state, **more):
    return manager.api(
        "POST", "/api/overrides", {"kind": "hold", "nodes": nodes, "state": state, "minutes": 60, **more}
    )


def alarms(web, watcher=None):
    return (watcher or BreachAlarms()).update(web.host.site, web.host.status, web.host.snapshot().overrides)


def test_a_cap_that_holds_break_is_warned_of_and_is_an_alarm(tmp_path):
    web = Web(tmp_path, NO_BANDS)
    manager = web.as_("manager")
    assert hold(manager, "pc[01-04]", "on").json["warnings"] == []
    web.host.measure(2000, FOUR)
    assert verdict(manager) == ("good", "Safe: within the limit")
    page = manager.post("/overrides", {"kind": "cap", "watts": "100 W", "until": "17:00"}).text
    assert f"cannot be met: the cluster draws at least {4 * 100 + 8 * 2} W. A hold keeps pc01" in page
    web.host.measure(2000)
    assert verdict(manager) == ("bad", "Over the cap")
    assert [alarm.key for alarm in alarms(web)] == ["cap"]
    assert "cannot be met" in hold(manager, "pc05", "on", start=NOON + 600).json["warnings"][0]


def test_nodes_get_time_to_come_down_to_a_cap_and_zero_watts_means_off(tmp_path):
    web, watcher = Web(tmp_path, NO_BANDS), BreachAlarms()
    web.host.measure(2000, FOUR)
    web.host.add_override(Override("cap", "ada", NOON + 3600, watts=0))
    assert (verdict(web.as_("viewer")), alarms(web, watcher)) == (("warn", "Over the cap"), [])
    web.host.status = web.host.status._replace(time=NOON + 600)
    assert [alarm.key for alarm in alarms(web, watcher)] == ["cap"]
    web.host.status = web.host.status._replace(cluster_watts=12 * 2)
    assert alarms(web, watcher) == []


def test_a_price_rules_cap_counts_but_not_against_standby(tmp_path):
    web = Web(tmp_path, NO_BANDS)
    status = web.host.status._replace(reason_code="cap", budget_watts=5.0)
    found = [find_breaches(web.host.site, status._replace(cluster_watts=watts), ()) for watts in (24, 300)]
    assert [[breach.key for breach in each] for each in found] == [[], ["cap"]]


def test_holds_that_break_the_bands(tmp_path):
    web = Web(tmp_path, SITE.replace("5800", "1500"))
    manager = web.as_("manager")
    assert "<dt>Cluster may use</dt><dd>No node</dd>" in manager.get("/").text
    assert "allow no node now" in hold(manager, "pc[01-03]", "on").json["warnings"][0]
    web.host.measure(2000, FOUR[:3])
    assert verdict(manager) == ("bad", "Over the bands")
    assert "They allow no node, and the cluster has 3 on" in alarms(web)[0].text


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ('watts = 6000\nfrom = "18:00"\nto = "22:00"', ("info", "No limit applies until 18:00")),
        ('watts = 6000\ndays = "Wed"\nfrom = "08:00"\nto = "12:00"', ("info", "No limit applies until Wed 08:00")),
        ('watts = 6000\nwindow_minutes = 30\nfrom = "18:10"\nto = "22:00"', ("info", "No limit applies until 18:00")),
        (None, ("warn", "No limit is set")),
    ],
)
def test_no_limit_in_force_is_not_green(tmp_path, limit, expected):
    stated = "[[limits]]\nwatts = 6000  # the billed peak\nwindow_minutes = 30\n"
    web = Web(tmp_path, NO_BANDS.replace(stated, f"[[limits]]\n{limit}\n" if limit else ""))
    assert verdict(web.as_("viewer")) == expected


def test_a_limit_whose_meter_is_silent_is_not_green(web, manager):
    web.host.status = web.host.status._replace(limits=(web.host.status.limits[0]._replace(forecast_watts=None),))
    assert verdict(manager) == ("warn", "The load under a limit is unknown")
    web.host.turning = False
    assert manager.get("/api/status").json["alarms"][0]["key"] == "control"
    assert "Control has stopped" in manager.get("/jobs").text


def test_a_later_hold_replaces_an_earlier_one_and_one_in_a_pause_says_so(web, manager):
    hold(manager, "pc[01-02]", "on")
    manager.post("/overrides", {"kind": "pause", "minutes": 5})
    assert hold(manager, "pc01", "off").json["warnings"] == ["It has no effect while control is paused."]
    hold(manager, "pc02", "off", start=NOON + 600)
    holds = [each for each in web.host.overrides.values() if each.kind == "hold"]
    assert [each.title for each in holds] == ["hold pc02 on", "hold pc01 off", "hold pc02 off"]
    assert settle_holds(holds, NOON + 600) == (holds[1:], holds[:1])


def test_where_there_is_room_work_waits_for_the_nodes_own_reasons(tmp_path):
    web = Web(tmp_path, NO_BANDS)
    status = web.host.status._replace(reason_code="room", reason="the limit leaves room for every node")
    nodes = [node._replace(state="stopped", reason=status.reason) for node in status.nodes]
    assert why_work_waits(web.host.site, status._replace(nodes=tuple(nodes))) == ""
    nodes[1] = nodes[1]._replace(unavailable=True, reason="held off by ada until 17:00")
    assert why_work_waits(web.host.site, status._replace(nodes=tuple(nodes))) == "pc02: held off by ada until 17:00"
