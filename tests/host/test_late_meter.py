"""A real host with real jobs, behind a building meter that is both late and slow.

The building's energy is the office's, the nodes' idle draw, and the processor time that the kernel has counted for the
jobs. The meter and the judge both read that one account, so a busy machine changes the load, and not the truth.
"""

import contextlib
import sys
import time
from pathlib import Path

import numpy as np

from tests.helpers import until
from tests.host.rig import Rig
from wattherd.common.clock import Clock
from wattherd.store.history import History

SPEED = 25
"""A sample of 10 s then holds two of the throttle's cycles."""
START = 1_772_625_600
WINDOW, WINDOWS, LIMIT_WATTS = 600, 3, 800
DELAY, REFRESH, SAMPLE = 20, 60, 10
NODES, IDLE_WATTS, FULL_WATTS = 4, 20, 170
OFFICE_STEP = START + WINDOW + 130
SITE = f"""
[site]
sample_seconds = {SAMPLE}
allow_root_jobs = true
[[meters]]
name = "mains"
measures = "building"
driver = "http"
url = "METER_URL"
field = "watts"
timeout_seconds = 5
[[limits]]
watts = {LIMIT_WATTS}
window_minutes = {WINDOW // 60}
[[nodes]]
name = "pc[1-{NODES}]"
cores = 1
off_watts = 0
idle_watts = {IDLE_WATTS}
full_watts = {FULL_WATTS}
boot_seconds = 60
stop_seconds = 20
max_starts_per_day = 1000
driver = "local"
"""
CORE_SHARE = 0.05
"""A job at full duty uses this much of a core, so that all get what they ask for even on a busy machine."""
JOB = f"""
import os, sys, time
open(os.path.join(sys.argv[1], str(os.getpid())), "w").close()
owed, last = time.process_time(), time.monotonic()
while True:
    time.sleep(0.004)
    now = time.monotonic()
    owed += {CORE_SHARE} * min(now - last, 0.012)  # time in which it was paused earns nothing
    last = now
    while time.process_time() < owed:
        pass
"""


def office_joules(times):
    """It rises once, and wavers a little, as real loads do."""
    return 300 * (times - START) + 100 * np.maximum(0, times - OFFICE_STEP) + 150 * np.sin(times / 37)


class Building:
    def __init__(self, clock, pid_folder):
        self._clock, self._pid_folder = clock, pid_folder
        self._processor_seconds = {}
        self._account = [(START, 0.0, 0.0)]
        """The time, and the joules of the nodes' idle draw and of the jobs until then."""

    def account(self, nodes):
        """Book the time since the last call, and return the time."""
        used = 0.0
        for pid in self._pid_folder.iterdir():
            with contextlib.suppress(OSError):
                total = int(Path("/proc", pid.name, "schedstat").read_text().split()[0]) / 1e9
                used += total - self._processor_seconds.get(pid, total)
                self._processor_seconds[pid] = total
        now, (before, idle, jobs) = self._clock.now(), self._account[-1]
        idle += (now - before) * sum(IDLE_WATTS if node["state"] == "running" else node["watts"] for node in nodes)
        self._account.append((now, idle, jobs + used / CORE_SHARE * SPEED * (FULL_WATTS - IDLE_WATTS)))
        return now

    def mean_watts(self, edges):
        """The building's and the jobs' mean between each edge and the next."""
        edges, (times, idle, jobs) = np.array(edges, dtype=float), np.array(self._account[:]).T
        work = np.interp(edges, times, jobs)
        whole = office_joules(edges) + np.interp(edges, times, idle) + work
        return np.diff(whole) / np.diff(edges), np.diff(work) / np.diff(edges)

    def meter(self):
        made = min((self._clock.now() - DELAY) // REFRESH * REFRESH, self._account[-1][0] // REFRESH * REFRESH)
        return round(float(self.mean_watts([made - SAMPLE, made])[0][0]), 1)


def test_behind_a_late_and_slow_meter_no_window_is_over_and_nothing_hunts(tmp_path):
    end, pids = START + WINDOWS * WINDOW, tmp_path / "pids"
    pids.mkdir()
    rig, clock = Rig(tmp_path, SITE), Clock(START, time.time(), SPEED)
    rig.program = [sys.executable, Path(__file__).with_name("fast_serve.py"), *map(str, clock)]
    building = Building(clock, pids)
    rig.meter.watts = building.meter
    with rig:
        for _ in range(NODES):
            rig.client.post("/api/jobs", {"command": [sys.executable, "-c", JOB, str(pids)]})
        until(
            lambda: building.account(rig.status()["nodes"]) > end, "the last window to end", 2 * (end - START) / SPEED
        )
        status = rig.status()
    windows, _ = building.mean_watts(range(START, end + 1, WINDOW))
    _, work = building.mean_watts(range(START + WINDOW, end + 1, 60))
    switches = [entry.action for entry in History(rig.data).decisions(START, end, switches_only=True)]
    print(windows.round(), work.round(), switches, status["meter_findings"], sep="\n")

    assert windows.max() <= LIMIT_WATTS
    assert windows[1:].min() >= 0.9 * LIMIT_WATTS, "the room under the limit went unused"
    assert switches.count("start") <= NODES + 1, "nodes went off and on again"
    assert np.abs(np.diff(work)).mean() <= 0.2 * work.mean(), "the duty swung from minute to minute"
    assert abs(status["meter_findings"][0]["timing"]["refresh_seconds"] - REFRESH) <= SAMPLE
