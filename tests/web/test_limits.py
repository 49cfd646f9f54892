"""Editing, previewing, saving and undoing limits and bands."""

import html
import re

import pytest
from werkzeug.datastructures import MultiDict

from tests.helpers import until
from tests.store.fill import fill
from tests.web.standin import NOON, SITE, Web
from wattherd.site import parse_site
from wattherd.site.limits import Band, Limit
from wattherd.web.background import BackgroundRunner
from wattherd.web.pages.rule_form import BLANK_ROWS, RuleForm
from wattherd.web.rule_merge import merge_entries
from wattherd.web.rules import rules_of, with_rules

EVERY_KEY = """
[[limits]]
name = "Phase \\"A\\""
watts = 2345.678
window_minutes = 7.5
rolling = true
meter = "office"
nodes = "pc[01-03]"
days = ["sat", "Sunday", "Mon"]
from = 22:00:00
to = "24:00"

[[limits]]
watts = 7e3
window_minutes = 15
follow_bill = true
days = "Fri-Mon"
from = "20:00"
to = "6:00"
"""


@pytest.fixture
def no_replay(monkeypatch):
    monkeypatch.setattr(BackgroundRunner, "_follow_child", lambda *_: None)


def fields(site, **changes):
    """What a browser sends for the form that shows this site."""
    rules = rules_of(site)
    form = RuleForm.from_rules(rules, rules)
    rows = form.rows
    sent = {
        f"{kind}-{n}-{key}": value for kind in rows for n, row in enumerate(rows[kind]) for key, value in row.items()
    }
    sent = {key: list(map(str, value)) if isinstance(value, list) else str(value) for key, value in sent.items()}
    return {
        "revision": rules.revision,
        "base": form.base,
        **sent,
        **{key.replace("_", "-", 2): value for key, value in changes.items()},
    }


def put(visitor, **tables):
    return visitor.api("PUT", "/api/rules", {**visitor.get("/api/rules").json, **tables})


def test_the_form_holds_every_key_and_an_untouched_form_changes_nothing():
    for kind, model in (("limit", Limit), ("band", Band)):
        assert set(BLANK_ROWS[kind]) == {field.alias or name for name, field in model.model_fields.items()}
    site = parse_site(SITE + EVERY_KEY)
    form = RuleForm.from_fields(MultiDict(fields(site)))
    assert with_rules(SITE + EVERY_KEY, site.path, form.entries("limit"), form.entries("band"))[0] == SITE + EVERY_KEY


@pytest.mark.usefixtures("no_replay")
def test_a_change_is_written_applied_logged_and_undone(web, manager):
    change = {"limit_0_watts": "6,5 kW", "limit_0_days": list("01234"), "limit_0_from": "08:00", "limit_0_to": "20:00"}
    preview = manager.post("/limits", fields(web.host.site, **change))
    assert "Change the limit of 6 kW on 30-minute means to 6.5 kW on 30-minute means Mon-Fri from 08:00" in preview.text
    assert web.host.path.read_text() == SITE
    assert 'value="6.5 kW"' in manager.get(preview.request.path + "?edit").text
    for _ in range(2):
        assert "Saved." in manager.post(preview.request.path).text
    hours = 'window_minutes = 30\ndays = "Mon-Fri"\nfrom = "08:00"\nto = "20:00"\n'
    assert web.host.path.read_text() == SITE.replace("6000", "6500").replace("window_minutes = 30\n", hours)
    assert web.host.site.limits[0].watts == 6500
    (change,) = manager.get("/api/changes").json
    assert (change["who"], change["time"], web.host.notes) == ("manager", NOON, [("manager", change["what"])])
    assert "Undone." in manager.post(f"/limits/undo/{change['id']}").text
    assert (web.host.path.read_text(), web.host.site.limits[0].watts) == (SITE, 6000)


def test_changes_are_undone_newest_first_and_other_edits_stay(web, manager):
    put(manager, bands=[])
    put(manager, limits=[{"watts": "7 kW"}])
    web.host.path.write_text(web.host.path.read_text().replace("Materials", "Metals"))
    assert manager.api("POST", "/api/changes/1/undo").status_code == 409
    for number in (2, 1):
        assert [each["id"] for each in manager.get("/api/changes").json if each["can_undo"]] == [number]
        assert manager.api("POST", f"/api/changes/{number}/undo").status_code == 200
    assert rules_of(web.host.site) == rules_of(parse_site(SITE))
    assert web.host.site.settings.name == "Metals lab"
    assert "undone already" in manager.api("POST", "/api/changes/1/undo").json["error"]


@pytest.mark.usefixtures("no_replay")
def test_the_second_of_two_editors_is_told_and_keeps_what_they_typed(web, manager):
    stale = fields(web.host.site, limit_0_watts="7 kW")
    preview = manager.post("/limits", stale).request.path
    put(web.as_("manager", "bea"), limits=[{"watts": 5000, "window_minutes": 30}])
    for reply in (manager.post(preview), manager.post("/limits", stale)):
        assert "Nothing was saved, because in the meantime bea changed the limit of 6 kW" in reply.text
        assert 'value="7 kW"' in reply.text
    assert web.host.site.limits[0].watts == 5000


@pytest.mark.usefixtures("no_replay")
def test_a_conflict_names_every_change_and_the_form_keeps_them(web, manager):
    stale, bea = fields(web.host.site, limit_0_watts="7 kW"), web.as_("manager", "bea")
    put(bea, bands=[{"up_to_watts": 5800, "nodes": 6}])
    web.host.path.write_text(web.host.path.read_text().replace("window_minutes = 30", "window_minutes = 15"))
    web.host.reload()
    put(web.as_("manager", "cy"), limits=[{"watts": 6000, "window_minutes": 15}, {"watts": 9000}])
    page = manager.post("/limits", stale).text
    assert re.search(r"meantime bea changed the band .*; someone changed .* site file; cy added a limit of 9 kW", page)
    assert re.findall(r'-(?:watts|nodes)" value="([^"]+)"', page) == ["7 kW", "9 kW", "6"]
    assert '<option value="15" selected>' in page


def test_entries_are_merged_whoever_removed_or_added_one():
    a, b, c = {"watts": 1, "name": "a"}, {"watts": 2, "name": "b"}, {"watts": 3}
    assert merge_entries([a, b], [b], [a, b | {"watts": 5}]) == [b | {"watts": 5}]
    assert merge_entries([a, b], [a, b, c], [b, c]) == [b, c]
    assert merge_entries([a, b], [{"watts": 1}, b], [b]) == [{"watts": 1}, b]


@pytest.mark.usefixtures("no_replay")
def test_a_draft_outlives_a_restart_and_is_its_managers_alone_until_discarded(web, manager, tmp_path):
    preview = manager.post("/limits", fields(web.host.site, limit_0_watts="7 kW")).request.path
    restarted = Web(tmp_path)
    again = restarted.as_("manager")
    page = again.post(preview).text
    assert ("That preview is gone" in page, 'value="7 kW"' in page, "In force: 6 kW" in page) == (True, True, True)
    assert 'value="6 kW"' in restarted.as_("manager", "bea").get("/limits").text
    assert 'value="6 kW"' in again.post("/limits", {"do": "discard"}).text


def test_an_edit_in_the_file_is_not_overwritten(web, manager):
    web.host.path.write_text(edited := SITE.replace("6000", "5500"))
    reply = put(manager, bands=[])
    assert (reply.status_code, "in the site file" in reply.json["error"]) == (409, True)
    assert web.host.path.read_text() == edited


def test_faults_name_the_row_and_the_cause(web, manager):
    for change, cause in (
        ({"limit_0_watts": "6,5 kWh"}, 'Limit 1: the power "6,5 kWh" is an amount of energy'),
        ({"band_0_nodes": "2.5"}, "Band 1: the nodes must be a whole number"),
        ({"limit_0_days": []}, "tick at least one"),
        ({"limit_0_from": "08:00", "limit_0_to": "08:00"}, 'Limit 1: "From" and "To" are the same time'),
        (
            {"limit_0_window_minutes": "0", "limit_0_rolling": "on"},
            'Limit 1: only a mean can roll; choose one under "Co',
        ),
        ({"limit_0_window_minutes": "0", "limit_0_follow_bill": "on"}, 'untick "Rise to a peak"'),
        ({"limit_0_window_minutes": "7"}, "Limit 1: that window does not divide the day"),
        ({"limit_0_nodes": "pc01"}, 'Limit 1: choose the meter that those nodes are behind under "Applies to"'),
        ({"limit_0_nodes": "zz", "limit_0_meter": "office"}, "Limit 1: the nodes must be a list of the site's"),
        ({"band_1_up_to_watts": "7 kW", "band_1_nodes": "13"}, "Band 2: a busier office cannot allow more nodes"),
    ):
        page = html.unescape(manager.post("/limits", fields(web.host.site, **change)).text)
        errors = re.sub(r"<[^>]*>", "", page.partition('id="errors"')[2].partition("<form")[0]).partition(">")[2]
        assert cause in errors
        assert not re.search(r"[=_]|\[\[", errors), errors
    assert web.host.path.read_text() == SITE


def test_rows_are_added_and_removed_without_losing_the_others(web, manager):
    added = manager.post("/limits", fields(web.host.site, do="add-band", limit_0_watts="half typed")).text
    assert 'name="band-1-up_to_watts" autofocus' in added
    assert 'value="half typed"' in added
    assert "band-0-nodes" not in manager.post("/limits", fields(web.host.site, do="remove-band-0")).text


def test_nothing_but_limits_and_bands_can_be_written(web, manager):
    text = '"\n[[meters]]\ndriver = "command"\n#\\'
    assert put(manager, limits=[{"watts": 1, "name": text}]).status_code == 200
    assert (web.host.site.limits[0].name, web.host.site.meters) == (text, parse_site(SITE).meters)
    assert put(manager, limits=[{"watts": 1, text: 1}]).status_code == 400
    assert put(manager, meters=[]).status_code == 400


def replayed(manager, **tables):
    key = manager.api("POST", "/api/previews", {**manager.get("/api/rules").json, **tables}).json["id"]
    return until(
        lambda: (p := manager.get(f"/api/previews/{key}").json)["state"] in ("done", "failed") and p, timeout=300
    )


def test_a_preview_replays_the_recorded_load_before_and_after(tmp_path):
    fill(tmp_path / "data", NOON, 1)
    manager = Web(tmp_path, SITE.replace("[site]", "[site]\nsample_seconds = 60")).as_("manager")
    preview = replayed(manager, limits=[{"watts": 4000, "window_minutes": 30}])
    before, after = preview["result"]["before"], preview["result"]["after"]
    office = manager.get("/api/history/peaks?window_minutes=30").json["office"]["watts"]
    assert 5800 < before["peak_watts"] <= 6006
    assert after["peak_watts"] == pytest.approx(office, rel=0.01)
    assert 0 < after["work"] < before["work"] < 1
    assert (before["over"], after["over"] > 0, before["starts"] >= 12) == (0, True, True)
    page = manager.get(f"/limits/preview/{preview['id']}").text
    assert ("would have been passed" in page, "may raise the bill" in page) == (True, False)
    raised = replayed(manager, limits=[{"watts": 6500, "window_minutes": 30}])
    assert "higher, which may raise the bill" in manager.get(f"/limits/preview/{raised['id']}").text


def test_a_preview_with_no_history_says_so_and_can_be_saved(web, manager):
    preview = replayed(manager, bands=[])
    assert "no history yet" in preview["error"]
    manager.post(f"/limits/preview/{preview['id']}")
    assert web.host.site.bands == ()
