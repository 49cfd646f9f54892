"""The real host, with real agents and a meter on loopback."""

import contextlib
import json
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.helpers import until
from tests.host.rig import SITE, Rig
from wattherd.client.http import Client, HostRefused
from wattherd.store.history import History


def duties(status):
    return [node["duty"] for node in status["nodes"] if node["state"] == "running"]


def alarms(status):
    return {alarm["key"]: alarm["text"] for alarm in status["alarms"]}


def occupy(rig):
    """Keep both nodes busy, and return when they run at full duty."""
    ids = [rig.client.post("/api/jobs", {"command": ["sleep", "600"]})["id"] for _ in range(2)]
    rig.until(lambda status: duties(status) == [1, 1] and all(node["busy"] for node in status["nodes"]))
    return ids


def override(rig, kind, **keys):
    return rig.client.post("/api/overrides", {"kind": kind, "minutes": 60, **keys})["id"]


def turns(rig, number=3):
    """The status after so many more readings."""
    for _ in range(number):
        last = rig.status()["meters"][0]["last_contact"]
        status = rig.until(lambda status, last=last: status["meters"][0]["last_contact"] != last)
    return status


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def web_process(rig):
    serve = psutil.Process(rig.process.pid)
    [child] = [child for child in serve.children() if not is_gone(child) and child.cmdline() == serve.cmdline()]
    return child


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    site = SITE.replace("sample_seconds = 0.2", "sample_seconds = 0.05")
    site = site.replace('driver = "local"', 'driver = "local"\nalways_on = true')
    with Rig(tmp_path_factory.mktemp("rig"), site) as rig:
        occupy(rig)
        yield rig, site


@pytest.fixture
def rig(shared):
    """A host whose two nodes are busy at full duty, and draw 240 of the 1,000 W that it may."""
    rig, site = shared
    rig.until(lambda status: duties(status) == [1, 1] and status["limit_watts"] == 1000 and not alarms(status))
    yield rig
    rig.meter.watts = 100
    rig.write_site(site)
    for each in rig.status()["overrides"]:
        rig.client.delete(f"/api/overrides/{each['id']}")


def test_duty_follows_the_meter_and_both_are_recorded(rig):
    began = time.time()
    rig.meter.watts = 860
    rig.until(lambda status: max(duties(status)) <= 0.5)
    assert "the building is at its limit: the 1 kW limit" in until(lambda: rig.client.get("/api/jobs/1")["why"])
    history = History(rig.data)
    entry = until(lambda: history.decisions(began, time.time()))[-1]
    assert (entry.action, entry.dry_run) == ("duty", False)
    assert "1 kW limit" in entry.reason
    until(lambda: 860 in [reading.watts for reading in history.readings(began, time.time())])
    until(lambda: history.peaks(0, time.time(), 0).uncontrolled.watts >= 1100)


def test_status_says_the_watts_the_limit_and_each_node_with_its_reason(rig):
    rig.until(lambda status: status["building_watts"] == 340)
    lines = rig.wattherd("status").stdout.splitlines()
    assert lines[0] == "Test lab: 340 W of 1 kW; 2 of 2 nodes running"
    assert lines[-1].split()[:5] == ["pc2", "running", "100%", "120", "W"]
    assert "full duty" in lines[-1]
    assert json.loads(rig.wattherd("status", "--json").stdout)["limit_watts"] == 1000


def test_a_meter_that_hangs_holds_up_nothing_and_is_an_alarm_until_it_is_back(rig):
    back = threading.Event()
    rig.meter.watts = lambda: back.wait(60) and 100
    try:
        status = rig.until(lambda status: "meter:office" in alarms(status))
        assert status["building_watts"] is None
        override(rig, "cap", watts=140)
        assert max(duties(rig.status())) <= 0.5
        assert rig.client.get("/healthz") == {"ok": True}
    finally:
        back.set()
    rig.until(lambda status: not alarms(status))
    until(lambda: "cleared: Meter office" in rig.log)


def test_a_cap_is_in_effect_when_it_is_answered_and_is_in_the_audit_log(rig):
    number = override(rig, "cap", watts=140, note="the utility called")
    status = rig.status()
    assert sum(node["watts"] for node in status["nodes"]) <= 140
    assert "host's cap of 140 W" in status["reason"]
    rig.client.delete(f"/api/overrides/{number}")
    ended, made = rig.client.get("/api/audit")[:2]
    assert made["what"].startswith("Set an override: keep the cluster under 140 W until")
    assert (ended["who"], ended["what"]) == ("host", "Ended an override: keep the cluster under 140 W")
    with pytest.raises(HostRefused, match="may have ended already"):
        rig.client.delete(f"/api/overrides/{number}")


def test_a_planned_cap_waits_for_its_time(rig):
    override(rig, "cap", watts=0, start=time.time() + 3600)
    status = turns(rig)
    assert duties(status) == [1, 1]
    assert status["overrides"][0]["period"].startswith("from ")


def test_an_override_ends_by_itself(rig):
    override(rig, "cap", watts=50, minutes=0.005)
    until(lambda: "ran out: keep the cluster under 50 W" in rig.client.get("/api/audit")[0]["what"])
    rig.until(lambda status: not status["overrides"] and duties(status) == [1, 1])


def test_holds_that_are_set_at_once_all_succeed_and_one_that_is_refused_changes_nothing(rig):
    def hold(nodes, state="on"):
        return Client(data=rig.data).post(f"/api/nodes/{nodes}/hold", {"state": state})

    def holds():
        return sorted((each["nodes"], each["state"]) for each in rig.client.get("/api/overrides"))

    hold("pc1,pc2")
    with ThreadPoolExecutor(8) as pool:
        assert len({each["id"] for each in pool.map(hold, ["pc1", "pc2"] * 8)}) == 16
    assert holds() == [(["pc1"], "on"), (["pc2"], "on")]
    hold("pc1,pc2")
    with pytest.raises(HostRefused, match="cannot be held off"):
        hold("pc1", "off")
    assert holds() == [(["pc1", "pc2"], "on")]


def test_a_pause_holds_every_duty_also_through_a_change_of_the_site_file(rig):
    override(rig, "cap", watts=140)
    override(rig, "pause")
    before = duties(rig.status())
    assert 0 < max(before) < 1
    rig.meter.watts = 990
    rig.write_site(rig.site_path.read_text().replace("watts = 1000", "watts = 995"))
    rig.until(lambda status: status["limit_watts"] == 995)
    assert duties(turns(rig)) == before


def test_a_dry_run_logs_what_it_would_do_and_changes_nothing(rig):
    override(rig, "dry_run")
    began = time.time()
    rig.meter.watts = 860
    status = rig.until(lambda status: "would be running at 100%" not in status["nodes"][0]["reason"])
    assert status["dry_run"]
    assert duties(status) == [1, 1]
    assert all(entry.dry_run for entry in until(lambda: History(rig.data).decisions(began, time.time())))


def test_a_site_file_with_a_fault_is_reported_and_the_last_good_one_holds(rig):
    good = rig.site_path.read_text()
    rig.write_site(good.replace("watts = 1000", "wats = 200"))
    status = rig.until(lambda status: "site" in alarms(status))
    assert "site.toml:" in alarms(status)["site"]
    assert (status["limit_watts"], duties(status)) == (1000, [1, 1])
    rig.write_site(good.replace("watts = 1000", "watts = 200").replace('name = "office"', 'name = "mains"'))
    status = rig.until(lambda status: not alarms(status) and status["meters"][0]["watts"] and max(duties(status)) < 1)
    assert (status["limit_watts"], status["meters"][0]["name"]) == (200, "mains")
    until(lambda: "outside the page" in rig.client.get("/api/audit")[0]["what"])


def test_a_locked_database_stops_history_and_never_control(rig):
    with contextlib.closing(sqlite3.connect(rig.data / "history.db", isolation_level=None, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        began = time.time()
        rig.meter.watts = 861
        rig.until(lambda status: max(duties(status)) < 1)
    until(lambda: 861 in [reading.watts for reading in History(rig.data).readings(began, time.time())])


def test_control_goes_on_while_the_web_process_is_stuck(rig):
    web = web_process(rig)
    web.suspend()
    try:
        rig.meter.watts = 990
        until(lambda: "is 30 W over the 1 kW limit" in rig.log)
    finally:
        web.resume()


def test_a_second_host_on_the_same_data_is_refused(rig):
    second = rig.wattherd("serve", "--site", rig.site_path, "--data", rig.data, "--listen", "127.0.0.1:0")
    assert second.returncode == 2
    assert "already running" in second.stderr
    assert rig.wattherd("status", env={**rig.env, "WATTHERD_URL": ""}).returncode == 0


def test_work_wakes_a_node_and_a_hold_stops_it(tmp_path):
    with Rig(tmp_path) as rig:
        job = rig.client.post("/api/jobs", {"command": ["sh", "-c", "echo $WATTHERD_NODE"]})["id"]
        node = until(lambda: rig.client.get(f"/api/jobs/{job}/log")["text"]).strip()
        rig.client.post(f"/api/nodes/{node}/hold", {"state": "off"})
        rig.until(lambda status: all(each["state"] == "stopped" for each in status["nodes"]))
        history = History(rig.data)
        stop, start = until(lambda: (found := history.decisions(0, 4e9, switches_only=True))[1:] and found)
        assert (start.action, start.node, stop.action) == ("start", node, "stop")
        assert stop.reason.startswith("held off by host until ")

        web = web_process(rig)
        web.kill()
        assert rig.process.wait(30) == 1
        assert "the web process has ended" in rig.log


def test_a_restart_keeps_the_window_the_overrides_and_the_jobs(tmp_path):
    site = SITE.replace("watts = 1000", "watts = 5000\nwindow_minutes = 5\nrolling = true")
    with Rig(tmp_path, site.replace("allow_root", "office_max_watts = 4860\nallow_root")) as rig:
        rig.meter.watts = 2000
        for node in ("pc1", "pc2"):
            rig.client.post(f"/api/nodes/{node}/hold", {"state": "on"})
        ids = [rig.client.post("/api/jobs", {"command": ["sleep", "600"]})["id"] for _ in range(2)]
        before = rig.until(lambda status: all(node["busy"] for node in status["nodes"]))
        rig.meter.watts = 400_000
        rig.until(lambda status: status["limits"][0]["mean_watts"] > 6000)
        rig.meter.watts = 2000
        for _ in range(2):
            saved = (rig.data / "memory.json").read_text()
            until(lambda saved=saved: (rig.data / "memory.json").read_text() != saved, "the state to be saved")

        web = web_process(rig)
        rig.stop(signal.SIGKILL)
        until(lambda: is_gone(web), "the web process to end")
        rig.start()
        after = rig.until(lambda status: len(duties(status)) == 2 and status["limits"][0]["mean_watts"] is not None)
        assert after["overrides"] == before["overrides"]
        assert after["limits"][0]["mean_watts"] > 5300
        assert [node["starts_today"] for node in after["nodes"]] == [1, 1]
        assert [rig.client.get(f"/api/jobs/{id}")["restarts"] for id in ids] == [0, 0]

        assert rig.stop(signal.SIGTERM) == 0
        assert "leaving 2 nodes at the fallback duty of 50%" in rig.log


def test_a_host_in_a_dry_run_reaches_no_node_and_needs_no_history(tmp_path):
    rig = Rig(tmp_path, SITE, "--dry-run")
    rig.data.mkdir()
    for name in ("history.db", "overrides.json"):
        (rig.data / name).write_text("damaged " * 100)
    with rig:
        status = rig.until(lambda status: all("would be running at 100%" in n["reason"] for n in status["nodes"]))
        assert [node["state"] for node in status["nodes"]] == ["stopped", "stopped"]
        until(lambda: "dry run: would start pc1" in rig.log)
        assert psutil.Process(rig.process.pid).children() == [web_process(rig)]
        assert not (rig.data / "agents").exists()
        refused = rig.wattherd("submit", "--", "true")
        assert (refused.returncode, "--dry-run" in refused.stderr, "keeps trying" in refused.stderr) == (2, True, False)
        found = alarms(rig.until(lambda status: "history" in alarms(status)))
        assert "history.db is damaged" in found["history"]
        assert "started without the overrides" in found["damaged:overrides.json"]
    kept = [rig.data / "history.db", *rig.data.glob("overrides.json.damaged-*")]
    assert [path.read_text() for path in kept] == ["damaged " * 100] * 2


def test_a_saved_limit_takes_effect_on_the_last_reading_and_the_nodes_never_count_as_office(tmp_path):
    site = SITE + "always_on = true\n"
    with Rig(tmp_path, site) as rig:
        occupy(rig)
        rig.meter.watts = 340
        seldom = site.replace("sample_seconds = 0.2", "sample_seconds = 600")
        rig.write_site(seldom.replace('measures = "office"', 'measures = "building"').replace('"office"', '"mains"'))
        rig.until(lambda status: status["meters"][0]["name"] == "mains" and status["building_watts"] == 340)
        rules = {"revision": rig.client.get("/api/rules")["revision"], "limits": [{"watts": 2000}], "bands": []}
        rig.client.call("PUT", "/api/rules", rules)
        after = rig.status()
        assert (after["limit_watts"], after["building_watts"], duties(after)) == (2000, 340, [1, 1])
        assert after["office_watts"] == pytest.approx(100, abs=1)
