"""Empty tasks a second through a real host, beside Dask, GNU parallel and HyperQueue; then a host with a long queue.

Every system gets the same number of one-core workers, started and warmed up beforehand. A round is timed from before
the first submission until the last result is back. Only wattherd has each job and each result on disk
before it answers; those that come during one sync share the next. HyperQueue's client looks for the end once a second,
so a round must last for many seconds.
"""

import argparse
import contextlib
import itertools
import json
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.helpers import until
from tests.host.rig import SITE, Rig
from wattherd import Executor


def empty(number):
    return number


def rate(run, tasks, rounds):
    """The median of several rounds."""
    run(50)
    rates = []
    for _ in range(rounds):
        began = time.perf_counter()
        run(tasks)
        rates.append(tasks / (time.perf_counter() - began))
    return statistics.median(rates)


def check(results, tasks):
    assert list(results) == list(range(tasks))


@contextlib.contextmanager
def with_wattherd(rig):
    def commands(tasks):
        rig.wattherd("submit", "--wait", "--array", f"1-{tasks}", "--", "/bin/true").check_returncode()

    with Executor(rig.url, (rig.data / "token").read_text()) as cluster:
        yield {
            "functions, map": lambda tasks: check(cluster.map(empty, range(tasks)), tasks),
            "functions, submit": lambda tasks: check(
                [future.result() for future in [cluster.submit(empty, n) for n in range(tasks)]], tasks
            ),
            "commands": commands,
        }


@contextlib.contextmanager
def with_dask(workers):
    from distributed import Client, LocalCluster

    options = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": logging.CRITICAL,
    }
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        yield {
            "functions, map": lambda tasks: check(client.gather(client.map(empty, range(tasks), pure=False)), tasks),
            "functions, submit": lambda tasks: check(
                client.gather([client.submit(empty, n, pure=False) for n in range(tasks)]), tasks
            ),
        }


@contextlib.contextmanager
def with_parallel(workers):
    def commands(tasks):
        subprocess.run(["parallel", f"-j{workers}", "/bin/true"], input=b"1\n" * tasks, check=True, timeout=600)

    yield {"commands": commands}


HYPERQUEUE = """
import os, sys
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
with LocalCluster(os.path.abspath("hyperqueue"), WorkerConfig(cores=int(sys.argv[1]))) as cluster:
    client = cluster.client()
    for line in sys.stdin:
        job = Job()
        for _ in range(int(line)):
            job.program(["/bin/true"], stdout=None, stderr=None)
        assert client.wait_for_jobs([client.submit(job)])
        print("ended", flush=True)
"""


@contextlib.contextmanager
def with_hyperqueue(workers, folder):
    """At its quickest: no journal, the tasks' output thrown away, and a small process for its worker to fork."""

    def commands(tasks):
        print(tasks, file=process.stdin, flush=True)
        assert "ended\n" in process.stdout

    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {**os.environ, "TQDM_DISABLE": "1"}}
    with subprocess.Popen(
        [sys.executable, "-c", HYPERQUEUE, str(workers)], cwd=folder, text=True, **options
    ) as process:
        yield {"commands": commands}


def seconds_for(rig, *command):
    began = time.perf_counter()
    rig.wattherd(*command).check_returncode()
    return time.perf_counter() - began


def long_queue(rig, tasks):
    """While tasks keep flowing. The control loop's time is read off the gaps between its requests to the meter."""
    polls = []
    rig.meter.watts = lambda: polls.append(time.perf_counter()) or 100
    took = seconds_for(rig, "submit", "--array", f"1-{tasks + 20_000}", "--", "sleep", "0.01")
    print(f"\nAccepting {tasks + 20_000:,} tasks took {took:.2f} s. With at least {tasks:,} still queued:\n")
    print("| What | Median, s | Worst, s |\n| --- | --- | --- |")
    for command in (("submit", "--", "true"), ("status",), ("jobs",)):
        times = [seconds_for(rig, *command) for _ in range(10)]
        print(f"| `wattherd {command[0]}` | {statistics.median(times):.2f} | {max(times):.2f} |")
    delays = [decision_delay(rig, watts) for watts in range(101, 121)]
    print(f"| from a meter's reply to the host's status | {statistics.median(delays):.3f} | {max(delays):.3f} |")
    gaps = [later - earlier for earlier, later in itertools.pairwise(polls)]
    print(f"| between readings, due every 0.2 s | {statistics.median(gaps):.3f} | {max(gaps):.3f} |")
    queue = json.loads(rig.wattherd("jobs", "--json", "--state", "running", "--state", "waiting").stdout)
    assert sum((job["tasks"] or {}).get("waiting", 0) for job in queue) >= tasks


def decision_delay(rig, watts):
    replies = []
    rig.meter.watts = lambda: replies.append(time.perf_counter()) or watts
    until(lambda: rig.status()["meters"][0]["watts"] == watts)
    return time.perf_counter() - replies[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--queued", type=int, default=100_000)
    parser.add_argument("--only", nargs="+", help="the systems to run, as the table names them")
    options = parser.parse_args()
    if not shutil.which("parallel"):
        sys.exit("This needs GNU parallel (apt install parallel), and Dask and HyperQueue: pip install '.[bench]'")
    site = SITE.replace("pc[1-2]", f"pc[1-{options.workers}]").replace("watts = 1000", "watts = 1000000")
    with tempfile.TemporaryDirectory() as scratch:
        rig = Rig(Path(scratch), site + "always_on = true\n")
        try:
            rig.start()
            rig.until(lambda status: all(node["duty"] == 1 for node in status["nodes"]))
            systems = {
                "wattherd": with_wattherd(rig),
                "Dask": with_dask(options.workers),
                "GNU parallel": with_parallel(options.workers),
                "HyperQueue": with_hyperqueue(options.workers, Path(scratch)),
            }
            print("| System | Work | Tasks a second |\n| --- | --- | --- |")
            for name in options.only or systems:
                with systems[name] as runs:
                    for work, run in runs.items():
                        print(f"| {name} | {work} | {rate(run, options.tasks, options.rounds):,.0f} |", flush=True)
            if options.queued:
                long_queue(rig, options.queued)
        finally:
            with contextlib.redirect_stdout(None):  # the host's log
                rig.close()


if __name__ == "__main__":
    main()
