"""Half an hour of faults on real processes: nothing lost, no job left frozen, and no leak.

A real host, four local nodes and two emulated boards run a steady stream of jobs. One fault follows another at random:
kill -9 of the host, its web process, an agent or a board, a full disk, and locked databases. In the second half the
host is not killed, and one agent and one board never are, so that a leak has time to show.

It all happens in mount, network and process namespaces of its own, so that it can fill and kill only what it made.

    python benchmarks/soak.py [--minutes 30] [--seed 1] [--keep FOLDER]
"""

import argparse
import collections
import contextlib
import os
import random
import re
import shutil
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import psutil

from benchmarks.soaking.faults import Faults
from benchmarks.soaking.lab import Lab
from benchmarks.soaking.work import Researcher, job_processes
from tests.helpers import until

DISK = "size=48m,mode=711"
HOST_FAULTS = (
    *(Faults.kill_host, Faults.kill_host, Faults.kill_web_process),
    *(Faults.kill_host_on_a_full_disk, Faults.start_host_on_a_full_disk),
)
OTHER_FAULTS = (Faults.kill_agent, Faults.kill_agent, Faults.kill_board, Faults.fill_disk, Faults.lock_database)
TRACEBACK = re.compile(r".*\n?.*Traceback.*(?:\n .*)*\n?.*")
"""With the line before it, and the error."""
GAUGES = {"memory, MB": 3.0, "threads": 3, "file handles": 6}
"""How much each may rise. Threads and handles come and go with the tasks and requests of the moment."""


class Gauges(threading.Thread):
    def __init__(self, lab):
        super().__init__(daemon=True)
        self._processes, self.ended = lab.long_lived(), threading.Event()
        self._seen = collections.defaultdict(list)

    def run(self):
        while not self.ended.wait(2.0):
            for name, process in self._processes.items():
                self._seen[name].append((process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()))

    def rows(self):
        """The median of each quarter of the time."""
        for name, seen in self._seen.items():
            quarter = len(seen) // 4
            for gauge, values in zip(GAUGES, zip(*seen, strict=True), strict=True):
                yield name, gauge, [statistics.median(values[n * quarter : (n + 1) * quarter]) for n in range(4)]


def torment(faults, kinds, seconds, chance, counts):
    """The kinds come in shuffled rounds, so that even a short run has each."""
    end = time.monotonic() + seconds
    while True:
        for fault in chance.sample(kinds, len(kinds)):
            if time.monotonic() > end:
                return
            faults.stir()
            name = fault.__name__.replace("_", " ")
            print(f"{time.strftime('%H:%M:%S')}  {name}", file=sys.stderr, flush=True)
            fault(faults)
            faults.recovered()
            counts[name] += 1


def unsound_databases(data):
    for path in (*data.glob("*.db"), data / "jobs" / "queue.sqlite"):
        with contextlib.closing(sqlite3.connect(path)) as db:
            if db.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                yield path.name


def soak(lab, seconds, chance):
    """Prints the report, and returns whether all held."""
    faults, researcher, counts = Faults(lab, chance), Researcher(lab.rig.client), collections.Counter()
    began = time.monotonic()
    faults.recovered()
    torment(faults, HOST_FAULTS + OTHER_FAULTS, seconds / 2, chance, counts)
    gauges = Gauges(lab)
    gauges.start()
    torment(faults, OTHER_FAULTS, seconds / 2, chance, counts)
    gauges.ended.set()
    researcher.submitting = False
    with contextlib.suppress(AssertionError):
        until(researcher.is_done, timeout=300)
    researcher.close()
    stored = lab.rig.client.get("/api/jobs", {"limit": 10_000})["jobs"]
    broken = collections.Counter(kind for kind, _ in faults.broken)
    logs = [lab.rig.folder / "serve.log", *lab.rig.folder.glob("**/agent.log")]
    texts = [log.read_text(errors="replace") for log in logs]
    tracebacks = [found for text in texts for found in TRACEBACK.findall(text)]
    failures = {
        "Jobs lost, failed or wrong": len(researcher.unfinished) + len(researcher.wrong),
        "Jobs doubled": len(stored) - researcher.accepted,
        "Faults that left a job frozen": broken["frozen"],
        "Job processes left at the end": len(job_processes()),
        "Full disks and locks that stopped control": broken["control"],
        "Full disks and locks that lost a reading": broken["history"],
        "Faults from which the site did not recover": broken["recovery"],
        "Databases that fail their integrity check": len(list(unsound_databases(lab.data))),
        "Tracebacks in the logs": len(tracebacks),
    }
    print(f"{(time.monotonic() - began) / 60:.1f} minutes: {', '.join(f'{n} × {name}' for name, n in counts.items())}")
    print(f"{researcher.accepted} jobs accepted, {researcher.right} right, with {researcher.restarts} restarts")
    print(
        f"{faults.readings_checked} readings came during a full disk or a lock",
        *researcher.wrong,
        *tracebacks,
        sep="\n",
    )
    for name, number in failures.items():
        print(f"{name:44}{number:6}")
    return report_gauges(gauges) and not any(failures.values())


def report_gauges(gauges):
    """The first quarter does not count, since caches fill in it."""
    print("\nThe second half, by quarters")
    flat = True
    for name, gauge, medians in gauges.rows():
        rises = medians[-1] - medians[1] > GAUGES[gauge]
        print(f"{name:18}{gauge:14}{''.join(f'{median:9.1f}' for median in medians)}{'  rises' * rises}")
        flat &= not rises
    return flat


def inside(options):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="wattherd-soak-") as name:
        folder = Path(name)
        (folder / "data").mkdir()
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", DISK, "soak", folder / "data"], check=True)
        try:
            with Lab(folder) as lab:
                return soak(lab, 60 * options.minutes, random.Random(options.seed))
        finally:
            if options.keep:
                shutil.copytree(folder, options.keep, ignore=shutil.ignore_patterns("*.sock"), dirs_exist_ok=True)
            subprocess.run(["umount", "--lazy", folder / "data"], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults; real processes never repeat exactly")
    parser.add_argument("--keep", type=Path, help="a folder for the logs and the data")
    options = parser.parse_args()
    if os.getppid() == 1 and psutil.Process(1).cmdline()[3:4] == ["soak"]:
        sys.exit(0 if inside(options) else 1)
    spaces = ["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    spaces += ["--map-root-user"] if os.geteuid() else []
    # The shell is the namespace's first process, and reaps the orphans.
    os.execvp("unshare", ["unshare", *spaces, "sh", "-c", '"$@"; exit $?', "soak", sys.executable, *sys.argv])


if __name__ == "__main__":
    main()
