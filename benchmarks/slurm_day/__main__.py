"""One day and one job list on three real Slurm clusters: wattherd's, Slurm's own power saving, and a fixed one.

    python -m benchmarks.slurm_day LOAD.csv JOBS.swf [--speed 180] [--version 22.05]

The three run side by side on a fast clock. The day is the one with the load's highest half hour, and the jobs are those
of the list's median day, with what the list had waiting or running at its midnight. Needs root.
"""

import argparse
import contextlib
import math
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import numpy as np

from benchmarks.slurm_day.plant import BOOT_SECONDS, CORES, FULL, IDLE, OFF, STOP_SECONDS, Plant, PowerSaving
from tests.host.rig import HttpMeter
from tests.slurm.cluster import VERSIONS, Cluster
from tests.slurm.lab import WATTHERDS_LINES, site_for
from wattherd.common.clock import Clock
from wattherd.demo.play import hosted
from wattherd.loads import read_load
from wattherd.nodes.local import local_nodes
from wattherd.report.job_list import ListedJob, read_jobs
from wattherd.server.serve import Setup
from wattherd.site import read_site

DAY, WINDOW, IDLE_MINUTES = 86400, 1800, 10
NODES, FIXED_NODES = 8, 3
LEAD_SECONDS = 8.0
SITE = f"""
[site]
sample_seconds = 60
idle_minutes = {IDLE_MINUTES}
[[meters]]
name = "mains"
measures = "building"
driver = "http"
url = "{{url}}"
field = "watts"
timeout_seconds = 5
[[limits]]
watts = {{limit}}
window_minutes = 30
[[nodes]]
name = "n[1-{NODES}]"
cores = {CORES}
off_watts = {OFF}
idle_watts = {IDLE}
full_watts = {FULL}
boot_seconds = {BOOT_SECONDS}
stop_seconds = {STOP_SECONDS}
driver = "local"
criu = ""
"""


def office_day(path):
    """Watts for each second, scaled so that the highest half hour equals the whole cluster at full power."""
    load = read_load(path)
    first = datetime.fromtimestamp(load.times[0], load.zone).replace(hour=0, minute=0, second=0).timestamp()
    seconds = np.arange(first, first + (load.end - first) // DAY * DAY)
    days = np.array(load.watts)[np.maximum(0, np.searchsorted(load.times, seconds, "right") - 1)].reshape(-1, DAY)
    peaks = days.reshape(len(days), -1, WINDOW).mean(axis=2).max(axis=1)
    return days[peaks.argmax()] * NODES * FULL / peaks.max()


def job_day(path):
    """A job that is wider than the fixed cluster is narrowed to it, for the same core-hours."""
    rows = [
        [float(x) for x in line.split()[1:5]] for line in path.read_text().splitlines() if line.strip()[:1].isdigit()
    ]
    rows = [row for row in rows if min(row[2:]) > 0]
    shift = (read_jobs(path).first_hour or 0) * 3600 - rows[0][0]
    rows = [[at + shift, *rest] for at, *rest in rows]
    days = range(int(rows[0][0] // DAY) + 1, int(rows[-1][0] // DAY))
    asked = {day: sum(run * cores for at, _, run, cores in rows if at // DAY == day) for day in days}
    midnight, jobs = sorted(asked, key=asked.get)[len(asked) // 2] * DAY, []
    for at, wait, run, cores in rows:
        left, width = min(run, at + wait + run - midnight), min(int(cores), FIXED_NODES * CORES)
        if left > 0 and at < midnight + DAY:
            jobs.append(ListedJob(max(0.0, at - midnight), left * cores / width, width))
    return jobs


def cluster_of(version, count, settings, state=""):
    nodes = {f"n{n}": f"CPUs={CORES} RealMemory=1000 {state}" for n in range(1, count + 1)}
    return Cluster(version, nodes, f"{settings}\nPartitionName=all Nodes=ALL Default=YES")


def set_up(undo, folder, options, limit):
    program, speed = folder / "work", options.speed
    subprocess.run(["cc", "-O", "-o", program, Path(__file__).with_name("work.c")], check=True)
    saving = PowerSaving(folder)
    timers = f"SuspendTime={math.ceil(IDLE_MINUTES * 60 / speed)}\nSuspendTimeout=2\nSuspendRate=0\nReturnToService=2"
    ours = undo.enter_context(cluster_of(options.version, NODES, WATTHERDS_LINES))
    slurms = undo.enter_context(cluster_of(options.version, NODES, saving.settings + timers, "State=CLOUD"))
    fixed = undo.enter_context(cluster_of(options.version, FIXED_NODES, ""))
    meter = undo.enter_context(contextlib.closing(HttpMeter(None)))
    (home := folder / "host").mkdir()
    text = site_for(ours, SITE.format(url=meter.url, limit=limit)).replace("poll_seconds = 0.5", "poll_seconds = 0.3")
    (home / "site.toml").write_text(text)
    site, midnight = read_site(home / "site.toml"), time.time() + LEAD_SECONDS
    setup = Setup(site, home / "data", "127.0.0.1:0", clock=Clock(time.time() // DAY * DAY, midnight, speed))
    undo.enter_context(hosted(setup, home))
    if options.log:
        undo.callback(lambda: options.log.write_text((home / "serve.log").read_text()))
    agents = local_nodes(site, setup.data)
    plants = {
        "wattherd": Plant(ours, lambda name: agents[name].alive(), speed, program),
        "Slurm's power saving": Plant(slurms, saving, speed, program),
        f"Fixed, {FIXED_NODES} nodes": Plant(fixed, lambda _: True, speed, program),
    }
    plants[f"Fixed, {FIXED_NODES} nodes"].step(0.0)
    return plants, meter, midnight


def play(plants, meter, midnight, office, jobs, speed):
    """Returns the building's joules in each half hour, for each plant."""
    windows = {name: office.reshape(-1, WINDOW).sum(axis=1) for name in plants}
    recent, waiting, before = [(-1.0, 0.0), (0.0, 0.0)], list(jobs), 0.0
    meter.watts = lambda: office[int(before) % DAY] + (recent[-1][1] - recent[0][1]) / (recent[-1][0] - recent[0][0])
    time.sleep(max(0.0, midnight - time.time()))
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second, ThreadPoolExecutor(1) as third:
        while before < DAY:
            time.sleep(0.04)
            now = min(DAY, (time.time() - midnight) * speed)
            while waiting and waiting[0].submitted <= now:
                job = waiting.pop(0)
                for plant, pool in zip(plants.values(), (first, second, third), strict=True):
                    plant.submit(job, pool)
            for name, plant in plants.items():
                joules, edge = plant.step(now), min(now, (before // WINDOW + 1) * WINDOW)
                windows[name][int(before // WINDOW)] += joules * (edge - before) / (now - before)
                windows[name][int(now % DAY // WINDOW)] += joules * (now - edge) / (now - before)
            # The meter gives the cluster's mean over two periods of the throttle.
            recent = [*(each for each in recent[:-1] if each[0] > now - 0.45 * speed), recent[-1]]
            recent, before = [*recent, (now, plants["wattherd"].joules)], now
    return windows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("load", type=Path)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("--speed", type=float, default=180)
    parser.add_argument("--version", choices=VERSIONS, default=VERSIONS[0])
    parser.add_argument("--log", type=Path, help="keep the host's log here")
    options = parser.parse_args()
    office, jobs, limit = office_day(options.load), job_day(options.jobs), (NODES + FIXED_NODES) * FULL
    asked = sum(job.seconds * job.cores for job in jobs) / 3600
    print(
        f"Limit {limit:,} W; office peak {NODES * FULL:,} W; {len(jobs)} jobs of {asked:,.0f} core-hours\n", flush=True
    )
    with contextlib.ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory()))
        plants, meter, midnight = set_up(undo, folder, options, limit)
        windows = play(plants, meter, midnight, office, jobs, options.speed)
        print("| | Peak | Half hours over | Work done | Jobs ended | Energy | Turnaround: mean, median | Starts |")
        print("| --- | --- | --- | --- | --- | --- | --- | --- |")
        for name, plant in plants.items():
            means = windows[name] / WINDOW
            hours = [seconds / 3600 for seconds in plant.turnarounds()]
            turnaround = f"{statistics.fmean(hours):.1f} h, {statistics.median(hours):.1f} h"
            work = f"{plant.core_hours():,.0f} core-hours | {len(plant.ended)}"
            cost = f"{plant.joules / 3.6e6:.1f} kWh | {turnaround} | {plant.starts}"
            print(f"| {name} | {means.max():,.0f} W | {(means > limit).sum()} | {work} | {cost} |")


if __name__ == "__main__":
    main()
