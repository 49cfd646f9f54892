"""Makespan of the published 400-task mix on nodes of speed 1:2:4, beside an even split, Dask and GNU parallel.

Each task sleeps for its size over its node's speed. Every contender is given the tasks largest first, and none is told
the speeds, except in the column that says so. wattherd begins with no measured speeds.
"""

import argparse
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import distributed

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.scheduler.cluster import Cluster
from wattherd_scheduler.api.jobs import Item
from wattherd_scheduler.protocol import serialization

THREADS = 4


def mix(seed):
    chance = random.Random(seed)
    kinds = ((300, 10, 100), (95, 100, 110), (5, 190, 200))
    return sorted((chance.uniform(low, high) for count, low, high in kinds for _ in range(count)), reverse=True)


def sleep_on_node(seconds):
    time.sleep(seconds / int(os.environ["WATTHERD_NODE"].partition("x")[2]))


def sleep_on_worker(seconds):
    time.sleep(seconds / int(distributed.get_worker().name.partition("x")[2]))


def with_wattherd(tasks, speeds, policy="master-worker", is_stated=False, is_even=False):
    nodes = {name: {"cores": THREADS, "speed": speed if is_stated else 1.0} for name, speed in speeds.items()}
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), nodes, policy=policy) as cluster:
        cluster.wake()
        for job in [cluster.call(time.sleep, 0.5, nodes=(name,)) for name in nodes for _ in range(THREADS)]:
            cluster.wait(job)  # as Dask's are, the workers are up before the clock starts
        began = time.monotonic()
        items = tuple(
            Item(n, arguments=serialization.pack_arguments([size]), size=size) for n, size in enumerate(tasks)
        )
        shares = [((name,), items[n :: len(nodes)]) for n, name in enumerate(nodes)] if is_even else [((), items)]
        for job in [cluster.call(sleep_on_node, items=share, nodes=where) for where, share in shares]:
            assert cluster.wait(job).state == "done"
        return time.monotonic() - began


def with_dask(tasks, speeds):
    """Each worker has a process of its own."""
    common = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"nthreads": THREADS, "memory_limit": 0, "silence_logs": logging.CRITICAL, **common}
    workers = {name: {"cls": distributed.Nanny, "options": options} for name in speeds}
    scheduler = {"cls": distributed.Scheduler, "options": {"port": 0, **common}}
    cluster = distributed.SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL)
    with cluster, distributed.Client(cluster) as client:
        client.wait_for_workers(len(speeds))
        client.gather([client.submit(sleep_on_worker, 0.5, workers=name, pure=False) for name in speeds])
        began = time.monotonic()
        client.gather([client.submit(sleep_on_worker, size, priority=-n) for n, size in enumerate(tasks)])
        return time.monotonic() - began


def with_parallel(tasks, speeds):
    slots = ",".join(str(speed) for speed in speeds.values() for _ in range(THREADS))
    command = ["parallel", "--will-cite", f"-j{THREADS * len(speeds)}", f"sleep {{= $_ /= ({slots})[slot() - 1] =}}"]
    began = time.monotonic()
    subprocess.run(command, input="\n".join(map(str, tasks)), text=True, check=True, timeout=600)
    return time.monotonic() - began


CONTENDERS = {
    "master-worker": with_wattherd,
    "work stealing": lambda *given: with_wattherd(*given, policy="work-stealing"),
    "even split": lambda *given: with_wattherd(*given, is_even=True),
    "Dask": with_dask,
    "GNU parallel": with_parallel,
    "told the speeds": lambda *given: with_wattherd(*given, is_stated=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[2, 4, 8, 16])
    parser.add_argument("--only", nargs="+", default=list(CONTENDERS), choices=CONTENDERS)
    parser.add_argument("--seconds", type=float, default=3.0, help="scale the tasks so that this is the lower bound")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(f"| Nodes × threads | Lower bound | {' | '.join(options.only)} |\n|{' --- |' * (len(options.only) + 2)}")
    for count in options.nodes:
        speeds = {f"n{n}x{2 ** (n % 3)}": 2 ** (n % 3) for n in range(count)}
        sizes, bound = mix(options.seed), options.seconds
        scale = bound / max(sum(sizes) / (THREADS * sum(speeds.values())), sizes[0] / max(speeds.values()))
        spans = [CONTENDERS[name]([size * scale for size in sizes], speeds) for name in options.only]
        cells = " | ".join(f"{span:.2f} s (+{span / bound - 1:.1%})" for span in spans)
        print(f"| {count} × {THREADS} | {bound:.2f} s | {cells} |", flush=True)


if __name__ == "__main__":
    main()
