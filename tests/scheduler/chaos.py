"""Monte Carlo π while nodes are vacated and crashed, and the host is killed. Each host is a process of its own."""

import multiprocessing
import os
import random
import time
from collections import Counter

from tests.helpers import until
from tests.scheduler.cluster import Cluster
from wattherd_scheduler.protocol.serialization import unpack_result
from wattherd_scheduler.transport.local import LocalNode

NODES = {"a": {"cores": 2}, "b": {}, "c": {}}
POINTS = 100
STEPS = 10


def tasks(nap):
    """Made here, so that they are pickled whole. While the file `calm` is missing, each step also naps."""

    def hits(seed):
        chance = random.Random(seed)
        time.sleep(0 if os.path.exists("calm") else nap)
        return sum(chance.random() ** 2 + chance.random() ** 2 < 1 for _ in range(POINTS))

    def generator(seed, state=(0, 0)):
        step, count = state
        while step < STEPS:
            step, count = step + 1, count + hits(f"{seed}/{step}")
            yield (step, count), step / STEPS
        return count

    return hits, generator, lambda units: sum(hits(f"unit {unit}") for unit in units)


def submit(cluster, size):
    hits, generator, chunk = tasks(nap=0.02)
    return [
        cluster.map(generator, range(size), checkpoint=True, checkpoint_seconds=0.05, owner="ada"),
        cluster.map(hits, range(size * STEPS), owner="bob"),
        cluster.call(chunk, units=size * STEPS, owner="eve"),
    ]


def count(cluster, jobs):
    """As a client would: every result that the queue gives is added up."""
    (cluster.folder / "calm").touch()
    total = 0
    for job in jobs:
        assert cluster.wait(job).state == "done"
        seen = 0
        while results := cluster.jobs.collect({job: seen}, 0):
            seen += len(results)
            total += sum(unpack_result(result.value) for result in results)
    return total, sum(cluster.jobs.get(job).restarts for job in jobs)


def busy_nodes(cluster, jobs):
    return sorted({task.node for job in jobs for task in cluster.jobs.tasks(job, ["running"])})


def serve(folder, pipe):
    cluster = Cluster(folder, NODES, max_crashes=1000)
    cluster.wake()
    while True:
        action, arguments = pipe.recv()
        pipe.send(action(cluster, *arguments))


class Host:
    def __init__(self, folder):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(folder, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def do(self, action, *arguments):
        self._pipe.send((action, arguments))
        assert self._pipe.poll(200)
        return self._pipe.recv()

    def kill(self):
        self._process.kill()
        self._process.join()


def run(folder, size, faults, seed=1):
    """The count of hits, the tasks' restarts, and the faults. Each fault strikes while tasks run."""
    chance, host, done = random.Random(seed), Host(folder), Counter()
    kinds = [("migration", "node crash", "host kill")[n % 3] for n in range(faults)]
    chance.shuffle(kinds)
    try:
        jobs = host.do(submit, size)
        for kind in kinds:
            node = chance.choice(until(lambda host=host: host.do(busy_nodes, jobs), "a running task"))
            time.sleep(chance.uniform(0, 0.1))
            if kind == "host kill":
                host.kill()
                host = Host(folder)
            else:
                host.do(
                    *((Cluster.crash, node) if kind == "node crash" else (Cluster.vacate, node, chance.random() / 4))
                )
                host.do(Cluster.wake, node)
            done[kind] += 1
        return *host.do(count, jobs), done
    finally:
        host.kill()
        for name in NODES:
            LocalNode(name, folder / name).stop()


def expected(size):
    """The same count in this process, with no scheduler."""
    hits = tasks(nap=0)[0]
    seeds = [f"{seed}/{step}" for seed in range(size) for step in range(STEPS)]
    return sum(map(hits, [*seeds, *range(size * STEPS), *(f"unit {unit}" for unit in range(size * STEPS))]))
