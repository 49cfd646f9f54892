"""How soon each page answers with a year of readings and 1,000 nodes, and what twenty dashboards cost control.

A real `serve` has 1,000 nodes, of which four run jobs, and a queue of 10,000 tasks. Each dashboard asks for the first
page every 3 s, as the page's script does. Control's delay is measured as in latency.py.

    python benchmarks/pages.py [--rounds 15] [--trials 30] [--year FOLDER]
"""

import argparse
import mmap
import multiprocessing
import shutil
import statistics
import struct
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from latency import DASHBOARDS, HEARTBEAT, NODES, trial

from tests.helpers import until
from tests.host.rig import METER_URL, SITE, Rig
from tests.store.fill import DAY, fill, sample
from wattherd.client.http import Client
from wattherd.site import parse_site
from wattherd.store.history import History
from wattherd.web.auth.accounts import Accounts

ALL_NODES, TASKS, REFRESH_SECONDS, WINDOW = 1000, 10_000, 3, 1800
# The others need more than the limit leaves, so that no thousand agents start on this machine.
LARGE_SITE = f"""{SITE.replace("pc[1-2]", f"pc[1-{NODES}]")}always_on = true

[[nodes]]
name = "rack[001-{ALL_NODES - NODES}]"
off_watts = 0
idle_watts = 950
full_watts = 1200
driver = "local"
"""


def write_year(folder):
    """Returns the time at which it ends."""
    if not (folder / "end").exists():
        end = int(time.time()) // WINDOW * WINDOW
        fill(folder, end, 365, parse_site(LARGE_SITE.replace(METER_URL, "http://127.0.0.1")))
        (folder / "end").write_text(str(end))
    return int((folder / "end").read_text())


def compare_peaks(folder, end):
    """The oldest 30 days have lost their samples. Their highest half hour is worked out again from the generator."""
    start = end - 365 * DAY
    loads = [sample(moment, 60).office for moment in range(start, start + 30 * DAY, 60)]
    true = max(statistics.fmean(loads[first : first + 30]) for first in range(0, len(loads), 30))
    kept = History(folder).peaks(start, start + 30 * DAY, 30).office.watts
    print(f"The office's highest half hour a year ago: {true:.3f} W as generated, {kept:.3f} W after the roll-up.")


def dashboards(client, served):
    def watch(due):
        while True:
            time.sleep(max(0.0, due - time.monotonic()))
            client.raw("GET", "/")
            due = time.monotonic() + REFRESH_SECONDS
            with served.get_lock():
                served.value += 1

    for n in range(1, DASHBOARDS):
        threading.Thread(target=watch, args=(time.monotonic() + n * REFRESH_SECONDS / DASHBOARDS,), daemon=True).start()
    watch(0)


def time_control(rig, beats, trials, label):
    downs = sorted(1000 * trial(rig, beats)[0] for _ in range(trials))
    print(f"{label:46}{statistics.median(downs):9.1f}{downs[-1]:9.1f}", flush=True)


def time_pages(client, paths, rounds):
    """The first request, in which the host may compile the page's template, is told apart."""
    taken = {path: [] for path in paths}
    for _ in range(rounds):
        for path, times in taken.items():
            began = time.perf_counter()
            client.raw("GET", path)
            times.append(1000 * (time.perf_counter() - began))
    for path, (first, *times) in taken.items():
        print(f"{path[:44]:46}{statistics.median(times):9.1f}{max(times):9.1f}{first:9.1f}", flush=True)


def run(rig, end, rounds, trials):
    path = rig.folder / "beats"
    path.write_bytes(bytes(8 * NODES))
    with path.open("r+b") as file:
        shared = mmap.mmap(file.fileno(), 0)

    def beats():
        return struct.unpack(f"{NODES}d", shared)

    accounts = Accounts(rig.data)
    manager = Client(rig.url, accounts.issue(accounts.first_manager().name, "token"))
    for node in range(NODES):
        job = rig.client.post("/api/jobs", {"command": [sys.executable, "-c", HEARTBEAT, str(path), str(node)]})["id"]
    until(lambda: all(beats()), "the jobs to start")
    for _ in range(60):
        rig.client.post("/api/jobs", {"command": ["true"]})
    array = rig.client.post("/api/jobs", {"command": ["true"], "items": [{"number": n} for n in range(TASKS)]})["id"]

    print(f"\n{'From a reading to the end of work, in ms':46}{'median':>9}{'worst':>9}")
    time_control(rig, beats, trials, "no dashboard")
    spawn = multiprocessing.get_context("spawn")
    served = spawn.Value("q", 0)
    crowd = spawn.Process(target=dashboards, args=(manager, served), daemon=True)
    crowd.start()
    until(lambda: served.value >= DASHBOARDS, "the dashboards")
    time_control(rig, beats, trials, f"{DASHBOARDS} dashboards")

    day = time.strftime("%Y-%m-%d", time.gmtime(end - 182 * DAY))
    paths = ["/", "/?span=6h", "/?state=stopped&page=17", "/limits", "/overrides", "/history"]
    paths += [f"/history?span={span}&date={day}" for span in ("day", "week", "month", "year")]
    paths += ["/history?span=year&node=rack500", "/history/log", "/jobs", f"/jobs/{job}", f"/jobs/{array}"]
    paths += ["/devices", "/account", "/report/exports", "/api/status", "/metrics"]
    print(f"\n{f'A page, with {DASHBOARDS} dashboards open, in ms':46}{'median':>9}{'worst':>9}{'first':>9}")
    time_pages(manager, paths, rounds)
    time_pages(manager, ["/report"], min(rounds, 5))

    began = time.monotonic()
    key = manager.post("/api/previews", {**manager.get("/api/rules"), "limits": [{"watts": 500_000}]})["id"]
    print(f"{'Starting a preview':46}{1000 * (time.monotonic() - began):9.1f}\nWhile it runs:")
    until(lambda: manager.get(f"/api/previews/{key}")["state"] == "running", "the preview")
    time_pages(manager, [f"/limits/preview/{key}", "/"], rounds)
    assert crowd.is_alive(), "the dashboards failed"
    crowd.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=10, help="requests for each page")
    parser.add_argument("--trials", type=int, default=20, help="of control's delay, for each of the two cases")
    parser.add_argument("--year", type=Path, help="a folder in which the generated year is kept for the next run")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        year = asked.year or Path(name, "year")
        end = write_year(year)
        compare_peaks(year, end)
        shutil.copytree(year, Path(name, "data"))
        with Rig(Path(name), LARGE_SITE, echo=False) as rig:
            run(rig, end, asked.rounds, asked.trials)


if __name__ == "__main__":
    main()
