"""A real host takes the time before it looked from its history, an export and an earlier release's files."""

import contextlib
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import until
from tests.host.rig import SITE, Rig
from tests.store import fill
from tests.tariffs.lab import DAY, HOUR, csv
from wattherd.common.clock import Clock
from wattherd.control import Controller
from wattherd.loads.profile import PROFILE_FILE
from wattherd.site import parse_site, read_site
from wattherd.store.recorder import Recorder
from wattherd.store.records import Sample
from wattherd.store.state_file import STATE_FILE, read_state, write_state
from wattherd.tariffs.usage import UsageTracker

ROLLING = SITE.replace("watts = 1000", "watts = 1000\nwindow_minutes = 30\nrolling = true")


def rig_with_history(folder, site):
    """The office has drawn 900 W for two hours, and draws 100 W from now on."""
    rig, now = Rig(folder, site), int(time.time())
    rig.data.mkdir()
    with contextlib.closing(Recorder(rig.data)) as recorder:
        recorder.write([Sample(start, 10, 900, 0, 0) for start in range(now - 2 * HOUR, now, 10)], fill.SITE)
    return rig


def saved_watts(rig):
    """The set of the quarters' means in the load profile that is on disk."""
    memory = (read_state(rig.data / STATE_FILE) or {}).get("controller")
    return set(Controller(read_site(rig.site_path), memory).load_profile().series().values.round())


def test_a_start_fills_the_open_window_and_the_profile_from_the_history(tmp_path):
    with rig_with_history(tmp_path, ROLLING) as rig:
        (limit,) = rig.until(lambda status: status["building_watts"])["limits"]
        assert (limit["mean_watts"], limit["verdict"]) == (pytest.approx(890, abs=25), None)
        until(lambda: 900 in saved_watts(rig), "the profile to be saved")


def test_a_new_window_has_its_use_so_far_at_once(tmp_path):
    with rig_with_history(tmp_path, SITE) as rig:
        rig.write_site(ROLLING)
        (limit,) = rig.until(lambda status: status["limits"][0]["rolling"])["limits"]
        assert (limit["mean_watts"], limit["verdict"]) == (pytest.approx(890, abs=25), None)


@pytest.mark.parametrize("running", [False, True], ids=["before the first start", "while the host runs"])
def test_an_old_export_starts_the_profile_and_fills_no_window(tmp_path, running):
    rig = Rig(tmp_path, ROLLING)
    (tmp_path / "export.csv").write_text(csv([700] * 24 * 60, "power (W)", time.time() // HOUR * HOUR - 400 * DAY))
    if not running:
        assert rig.wattherd("learn", "export.csv").returncode == 0
    with rig:
        if running:
            assert rig.wattherd("learn", "export.csv").returncode == 0
        until(lambda: not (rig.data / PROFILE_FILE).exists(), "the host to take the export in")
        assert 700 in saved_watts(rig)
        (limit,) = rig.until(lambda status: status["limits"][0]["mean_watts"])["limits"]
        assert (limit["mean_watts"], limit["measured_since"] is None) == (pytest.approx(100), False)
        until(lambda: "of the load profile from export.csv" in rig.log, "the note in the log")


def test_the_quarters_that_an_earlier_release_kept_for_the_planner_are_carried_over(tmp_path):
    rig, yesterday = Rig(tmp_path), int(time.time() - DAY) // 900
    rig.data.mkdir()
    usage = UsageTracker(parse_site(rig.site_path.read_text())).dump_state().model_dump()
    write_state(rig.data / "rules.json", {**usage, "quarters": [[yesterday, 450 * 900, 900]]})
    with rig:
        until(lambda: 450 in saved_watts(rig), "the profile to be saved")


def test_a_paused_host_says_that_it_is_heading_over(tmp_path):
    rig = Rig(tmp_path, SITE.replace("watts = 1000", "watts = 1000\nwindow_minutes = 1"))
    at_a_windows_start = Clock(time.time() // HOUR * HOUR, time.time())
    rig.program = [sys.executable, Path(__file__).with_name("fast_serve.py"), *map(str, at_a_windows_start)]
    with rig:
        rig.client.post("/api/overrides", {"kind": "pause", "minutes": 60})
        rig.meter.watts = 3000
        rig.until(lambda status: status["limits"][0]["verdict"] and status["limits"][0]["ends"] > status["time"] + 20)
        assert "heading over the limit" in rig.wattherd("status").stdout


def test_nodes_begin_to_stop_before_a_planned_cap(tmp_path):
    with Rig(tmp_path, SITE.replace("stop_seconds = 1", "stop_seconds = 600")) as rig:
        rig.client.post("/api/jobs", {"command": ["sleep", "600"]})
        now = rig.until(lambda status: any(node["busy"] for node in status["nodes"]))["time"]
        rig.client.post("/api/overrides", {"kind": "cap", "watts": 0, "start": now + 300, "end": now + 3000})
        status = rig.until(lambda status: all(node["state"] != "running" for node in status["nodes"]))
        assert status["time"] < now + 300
