"""How soon the look-alikes answer with a long queue, beside the time that Python needs to start.

The queue is one array, of which two tasks run, and a number of jobs of one task each.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.helpers import until
from tests.host.rig import SITE
from tests.shims.lab import host_with_shims


def row(name, run, rounds):
    """The median and the slowest of several rounds, and the command's own processor time, which load sways less."""
    times, before = [], os.times()
    for _ in range(rounds):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    after = os.times()
    processor = (after.children_user + after.children_system - before.children_user - before.children_system) / rounds
    print(f"| `{name}` | {statistics.median(times):.3f} s | {max(times):.3f} s | {processor:.3f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queued", type=int, default=100_000)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=9)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, host_with_shims(Path(folder), SITE + "always_on = true\n") as rig:
        array = ["--parsable", f"--array=1-{flags.queued}", "--output=/dev/null", "--wrap=sleep 600"]
        id = rig.slurm("sbatch", *array, cwd=folder).stdout.strip()
        until(lambda: rig.client.get(f"/api/jobs/{id}")["tasks"].get("running") == 2, "two tasks to run")
        for _ in range(flags.jobs):
            rig.client.post("/api/jobs", {"command": ["true"]})
        print("| Command | Median | Slowest | Its processor time |\n| --- | --- | --- | --- |")
        row("python -c pass", partial(subprocess.run, [sys.executable, "-c", "pass"]), flags.rounds)
        for line in ("squeue", f"squeue -j {id}_7", "sacct", "sinfo", "sbatch --wrap=true"):
            row(line, partial(rig.slurm, *line.split(), cwd=folder), flags.rounds)


if __name__ == "__main__":
    main()
