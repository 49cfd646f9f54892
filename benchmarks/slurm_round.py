"""One round of polling and deciding for a large Slurm cluster, beside Slurm's own commands listing the same.

    python -m benchmarks.slurm_round [--nodes 5000] [--jobs 10000] [--version 22.05]

A real slurmctld holds the nodes and jobs. There is no slurmd: half of the nodes are given jobs, which Slurm takes to be
starting, and the agents' reports are filled in. The other half are off. Needs root.
"""

import argparse
import random
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from tests.slurm.cluster import VERSIONS, Cluster
from tests.slurm.lab import WATTHERDS_LINES
from wattherd.control import Controller
from wattherd.control.messages import Observation
from wattherd.site import read_site
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec, SlurmOptions
from wattherd_scheduler.slurm import agents, demand
from wattherd_scheduler.slurm.lifecycle import ManagedNode, NodeLifecycle
from wattherd_scheduler.slurm.poller import SlurmPoller
from wattherd_scheduler.slurm.store import SlurmStore
from wattherd_scheduler.util.hostlist import expand

KINDS = (
    "CPUs=32 RealMemory=128000",
    "CPUs=64 RealMemory=256000 Features=fast",
    "CPUs=32 RealMemory=512000 Gres=fpga:4",
)
SETTINGS = """
MaxJobCount=1000000
ResumeTimeout=3000
ResumeRate=0
PrivateData=cloud
GresTypes=fpga
SchedulerParameters=defer
PartitionName=all Nodes=ALL Default=YES
PartitionName=long Nodes=ALL
"""
SCHEDULING = "SchedulerParameters=default_queue_depth=5000,max_sched_time=5,sched_interval=10,bf_interval=3000"
SITE = """
[[meters]]
name = "office"
measures = "office"
[[limits]]
watts = {limit}
window_minutes = 30
"""
GROUP = '[[nodes]]\nname = "{}"\ncores = {}\nidle_watts = 100\nfull_watts = {}\n'


def submit(cluster, jobs):
    chance, lines = random.Random(1), []
    for _ in range(jobs):
        words = [f"-N{chance.choice([1] * 6 + [2, 4, 16])}", f"-c{chance.choice([1, 4, 8, 16, 32])}"]
        words += [f"--mem={chance.choice([1, 8, 30, 100])}G", f"-t{chance.randrange(10, 2000)}"]
        words += [chance.choice(["-pall", "-pall", "-plong", "-Cfast", "--gres=fpga:1", "--exclusive", "--hold"])]
        lines.append(" ".join(words))
    command = ["xargs", "-L1", "-P2", cluster.programs["sbatch"], "--quiet", "-o/dev/null", "--wrap=true"]
    subprocess.run([*cluster.enter, *command], input="\n".join(lines), text=True, env=cluster.env, check=True)


def fill(cluster, nodes):
    """Wait until Slurm has given jobs to most of so many nodes, or for a minute and a half."""
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        time.sleep(3)
        if sum(map(int, cluster.run("sinfo", "-h", "-pall", "-talloc,mixed", "-o%D").split())) > 0.9 * nodes:
            return


def timed(act):
    began = time.perf_counter()
    act()
    return time.perf_counter() - began


def measure(cluster, folder, names, on):
    cores = {name: 64 if "fast" in words else 32 for name, words in names.items()}
    groups = (GROUP.format(",".join(n for n in names if cores[n] == size), size, 10 * size) for size in (32, 64))
    (folder / "site.toml").write_text(SITE.format(limit=400 * len(names)) + "".join(groups))
    controller = Controller(read_site(folder / "site.toml"))
    lifecycle = NodeLifecycle(lambda *_: None, 30, None)
    lifecycle.nodes = {
        n: ManagedNode(is_up=n in on, is_connected=n in on, was_tried=True, since=time.monotonic()) for n in names
    }
    poller = SlurmPoller(
        folder,
        EngineOptions(slurm=SlurmOptions(bin=cluster.bin, timeout_seconds=120)),
        lifecycle,
        threading.RLock(),
        lambda: None,
    )
    poller.specs, poller.store = {name: NodeSpec(name, None, cores[name]) for name in names}, SlurmStore(folder)

    def decide():
        now = time.monotonic()
        lifecycle.tick(now)
        list(agents.agent_orders(lifecycle, poller.cluster, poller.granted, now))
        work = demand.current_demand(lifecycle, poller.pending, lifecycle.seconds_asleep(), now)
        controller.decide(Observation(time.time(), {"office": 1000}, dict.fromkeys(on, "running"), work))

    def plain():
        cluster.run("sinfo", "--Node")
        cluster.run("squeue")

    rounds = []
    for _ in range(8):
        calls = len(cluster.calls)
        polled = timed(poller.poll)
        for name in on:
            lifecycle.nodes[name].jobs = {job.id: 0.0 for job in lifecycle.jobs_on(name)}
        rounds.append((polled, timed(decide), len(cluster.calls) - calls, timed(plain)))
    snapshot = lifecycle.snapshot
    print(f"{len(snapshot.nodes):,} nodes, {len(snapshot.jobs):,} jobs, of which {len(snapshot.running):,} have nodes")
    print(
        "| Round | Polling | Deciding | Together | Calls | `sinfo -N; squeue` |\n| --- | --- | --- | --- | --- | --- |"
    )
    later = [statistics.median(column) for column in zip(*rounds[1:], strict=True)]
    slowest = max(rounds[1:], key=lambda each: each[0] + each[1])
    for title, (polled, decided, calls, peer) in (("First", rounds[0]), ("Median", later), ("Slowest later", slowest)):
        print(f"| {title} | {polled:.2f} s | {decided:.2f} s | {polled + decided:.2f} s | {calls:g} | {peer:.2f} s |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--version", choices=VERSIONS, default=VERSIONS[0])
    options = parser.parse_args()
    racks = {f"r{r:03}n[001-100]": KINDS[r % len(KINDS)] for r in range(options.nodes // 100)}
    names = {name: words for rack, words in racks.items() for name in expand(rack)}
    on = {name for rack in list(racks)[::2] for name in expand(rack)}
    nodes = {
        rack: f"{words} NodeAddr=127.1.{r}.[1-100]" + " State=CLOUD" * (r % 2 == 0)
        for r, (rack, words) in enumerate(racks.items())
    }
    # Slurm tries each new job against every node, so the jobs are submitted to a small cluster, which then grows.
    few = {f"few{k}n[01-16]": f"{words} NodeAddr=127.2.{k}.[1-16]" for k, words in enumerate(KINDS)}
    with Cluster(options.version, few, WATTHERDS_LINES + SETTINGS) as cluster, tempfile.TemporaryDirectory() as folder:
        print(f"Submitted in {timed(lambda: submit(cluster, options.jobs)):.0f} s", flush=True)
        cluster.stop_controller()
        cluster.write_conf(nodes, WATTHERDS_LINES + SETTINGS + SCHEDULING)
        cluster.start_controller()
        print(f"Started in {timed(lambda: fill(cluster, len(on))):.0f} s", flush=True)
        measure(cluster, Path(folder), names, on)


if __name__ == "__main__":
    main()
