"""Whether the limit waits for the job queue: a host that takes in or cancels a large array, beside a quiet one.

Two like sites run side by side in a closed loop, each with three local nodes and a building meter that follows the
time for which their jobs really run. Once the busy host is at work on the array, both offices jump to their peak.

    python benchmarks/long_queue.py accept|cancel|restart [--tasks 1000000]
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.helpers import until
from tests.host.rig import Rig

LIMIT, QUIET_OFFICE, PEAK_OFFICE, IDLE, FULL, NODES, WINDOW = 700, 100, 620, 50, 150, 3, 60
SITE = f"""
[site]
sample_seconds = 1
office_max_watts = {PEAK_OFFICE}
allow_root_jobs = true

[[meters]]
name = "main"
measures = "building"
driver = "http"
url = "METER_URL"
field = "watts"
delay_seconds = 0
average_seconds = 0
refresh_seconds = 1

[[limits]]
watts = {LIMIT}
window_minutes = 1

[[nodes]]
name = "pc[1-{NODES}]"
cores = 1
off_watts = 0
idle_watts = {IDLE}
full_watts = {FULL}
boot_seconds = 1
stop_seconds = 1
max_starts_per_day = 1000
driver = "local"
"""
ROOMY_SITE = SITE.replace(f"watts = {LIMIT}", "watts = 5000")
"""The sites have this limit until the window before the measured one ends, so that every node is at work by then."""
RELOAD_SECONDS, BEAT_SECONDS = 6, 0.01
JOB = f"""
import os, time
file = os.open("beats", os.O_WRONLY | os.O_APPEND)
while os.write(file, b"."):
    time.sleep({BEAT_SECONDS})
"""


class Building:
    """A site's true power, sampled ten times a second, and when each of its nodes was first seen to be off."""

    def __init__(self, rig):
        self.rig, self.office, self.samples, self.polls = rig, QUIET_OFFICE, [], []
        self.ordered, self.went_off = {}, {}
        (rig.folder / "beats").touch()
        rig.meter.watts = self.read
        self.is_closed = False
        self.sampler = threading.Thread(target=self.sample, daemon=True)
        self.sampler.start()

    def read(self):
        """The office's jump shows whole in the next reading, so that both hosts have the same to decide."""
        self.polls.append(time.time())
        return self.office + (self.mean(time.time() - 1, time.time(), with_office=False) if self.samples else 0)

    def sample(self):
        beats, last = 0, time.time()
        while not self.is_closed:
            time.sleep(0.1)
            on = {name for name, agent in self.rig._agents.items() if agent.alive()}
            now, size = time.time(), (self.rig.folder / "beats").stat().st_size
            work = min(len(on), (size - beats) * BEAT_SECONDS / (now - last))
            self.samples.append((now, now - last, self.office, IDLE * len(on) + (FULL - IDLE) * work))
            beats, last = size, now
            for name in self.ordered.keys() - on:
                self.went_off.setdefault(name, now)

    def mean(self, start, end, with_office=True):
        within = [sample for sample in self.samples if start < sample[0] <= end] or self.samples[-1:]
        joules = sum(seconds * (office * with_office + nodes) for _, seconds, office, nodes in within)
        return joules / sum(sample[1] for sample in within)

    def fill(self):
        command = [sys.executable, "-c", JOB]
        for _ in range(NODES):
            self.rig.client.post("/api/jobs", {"command": command, "folder": str(self.rig.folder), "priority": 1})

    def close(self):
        self.is_closed = True
        self.sampler.join()

    def await_work(self):
        self.rig.until(lambda status: all(node["busy"] for node in status["nodes"]), "every node to work")


def watch_orders(building, end):
    """Note when the host's log first has an order to stop each node."""
    before = len(building.rig.log)
    while time.time() < end:
        for line in building.rig.log[before:].splitlines():
            if " stop pc" in line:
                building.ordered.setdefault(line.partition(" stop ")[2].partition(":")[0], time.time())
        time.sleep(0.05)


def run(work, tasks, quiet, busy, pool):
    def accept():
        done = busy.rig.wattherd("submit", "--array", f"1-{tasks}", "--", "true", timeout=600)
        assert done.returncode == 0, done.stderr

    for building in (quiet, busy):
        building.fill()
    for building in (quiet, busy):
        building.await_work()
    if work != "accept":
        accept()
    if work == "restart":
        seconds = []
        for building in (quiet, busy):
            building.rig.stop()
            began = time.monotonic()
            building.rig.start()
            seconds.append(time.monotonic() - began)
        print(f"In control after a restart: quiet {seconds[0]:.1f} s, with {tasks:,} tasks {seconds[1]:.1f} s")
        return
    time.sleep((-RELOAD_SECONDS - time.time()) % WINDOW)
    for building in (quiet, busy):
        building.rig.write_site(SITE)
    time.sleep(-time.time() % WINDOW)
    start, control = time.time() // WINDOW * WINDOW, psutil.Process(busy.rig.process.pid)
    used = control.cpu_times().user
    busy_work = pool.submit(accept if work == "accept" else lambda: busy.rig.wattherd("cancel", str(NODES + 1)))
    busy_work.add_done_callback(lambda _: print(f"To {work} {tasks:,} tasks took {time.time() - start:.0f} s"))
    until(lambda: control.cpu_times().user > used + 0.5 or busy_work.done(), "the control process to be at work")
    print(f"The offices jump {time.time() - start:.0f} s into the window")
    quiet.office = busy.office = PEAK_OFFICE
    for watcher in [pool.submit(watch_orders, each, start + WINDOW + 0.2) for each in (quiet, busy)]:
        watcher.result()
    busy_work.result()
    for name, building in (("quiet", quiet), ("busy", busy)):
        delays = ", ".join(f"{at - building.ordered[node]:.1f}" for node, at in building.went_off.items())
        gap = max(later - at for at, later in itertools.pairwise(building.polls) if at > start)
        mean = building.mean(start, start + WINDOW)
        print(f"{name}: window {mean:.0f} W of {LIMIT}; off {delays} s after the order; readings {gap:.1f} s apart")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["accept", "cancel", "restart"])
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--log", action="store_true", help="print the busy host's log, and then the quiet one's")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Rig(Path(folder, "quiet"), ROOMY_SITE, echo=given.log) as quiet,
        Rig(Path(folder, "busy"), ROOMY_SITE, echo=given.log) as busy,
        contextlib.closing(Building(quiet)) as quiet_building,
        contextlib.closing(Building(busy)) as busy_building,
        ThreadPoolExecutor() as pool,
    ):
        run(given.work, given.tasks, quiet_building, busy_building, pool)


if __name__ == "__main__":
    main()
