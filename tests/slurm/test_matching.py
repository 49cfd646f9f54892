"""Jobs that ask for more than cores and memory, and the net under those that wattherd cannot read."""

import threading
import time

import pytest

from tests.helpers import until
from tests.slurm.cluster import VERSIONS, Cluster
from tests.slurm.lab import WATTHERDS_LINES, until_slurm
from tests.slurm.snapshots import ALL, node, off, pending, running
from wattherd_scheduler.api.engine import Want
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec, SlurmOptions
from wattherd_scheduler.slurm import stalls
from wattherd_scheduler.slurm.commands import SlurmClient
from wattherd_scheduler.slurm.demand import STALL_SECONDS
from wattherd_scheduler.slurm.lifecycle import ManagedNode, NodeLifecycle
from wattherd_scheduler.slurm.matcher import Matcher, startable
from wattherd_scheduler.slurm.poller import SlurmPoller
from wattherd_scheduler.slurm.settings import ClusterSettings, read_settings
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, take_snapshot
from wattherd_scheduler.slurm.stalls import FIRST_RETRY_SECONDS, StallWatch
from wattherd_scheduler.slurm.store import SlurmStore

NODES = {
    "pc1": "CPUs=2 RealMemory=1000 MemSpecLimit=200",
    "pc2": "CPUs=2 RealMemory=1000 TmpDisk=900",
    "gpu[1-2]": "Sockets=2 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=500 CoreSpecCount=2 Gres=gpu:4",
}
PARTITIONS = """\
GresTypes=gpu
PartitionName=all Nodes=ALL Default=YES
PartitionName=whole Nodes=pc1 OverSubscribe=EXCLUSIVE
PartitionName=half Nodes=pc2 MaxCPUsPerNode=1
"""
EVERY, GPUS = ("gpu1", "gpu2", "pc1", "pc2"), ("gpu1", "gpu2")
# The site gives each node 12 cores here, so a want's cores tell how many such jobs a node holds.
ASKED = {
    "-n1": Want(EVERY, 2, 2),
    "--exclusive": Want(EVERY, 12, 12),
    "-pwhole": Want(("pc1",), 12, 12),
    "-phalf": Want(("pc2",), 12, 12),
    "--tmp=500": Want(("pc2",), 6, 6),
    "--mem=900": Want(("pc2",), 12, 12),
    "-c4": Want(GPUS, 12, 12),
    "-n1 --gpus-per-task=1": Want(GPUS, 3, 3),
    "-n2 -c1 --gpus-per-task=1": Want(GPUS, 6, 6),
    "-n6 --gpus-per-task=1": Want(GPUS, 24, 12, 2),
    "--gpus=6": Want(GPUS, 24, 12, 2),
    "--gpus-per-socket=1 --sockets-per-node=2": Want(GPUS, 6, 6),
    "--gpus=1 --cpus-per-gpu=3": Want(GPUS, 6, 6),
    "-n1 : -n1": Want(EVERY, 24, 12, 2),
}


def match(snapshot, stalled=None):
    open_names = [name for name, each in snapshot.nodes.items() if each.takes_jobs]
    matcher = Matcher(snapshot, dict.fromkeys(sorted(snapshot.nodes), 12), open_names, stalled)
    return matcher, matcher.wants(startable(snapshot), 0)


@pytest.mark.slurm
@pytest.mark.parametrize("version", VERSIONS)
def test_what_sbatch_asks_for_decides_which_nodes_are_wanted(version):
    nodes = {name: NODES.get(name, NODES["gpu[1-2]"]) for name in EVERY}
    with Cluster(version, nodes, PARTITIONS) as cluster:
        for words in ASKED:
            cluster.sbatch(*words.split(), "--wrap=true")
        slurm = SlurmClient(SlurmOptions(bin=cluster.bin))
        snapshot = take_snapshot(slurm, settings=read_settings(slurm))
    found = {}
    for id, words in enumerate(ASKED, 1):
        jobs = [job._replace(reason="None") for job in snapshot.jobs if (job.leader or job.id) == id]
        [found[words]] = match(ClusterSnapshot(snapshot.nodes, jobs, snapshot.exclusive, (), 0, snapshot.max_cpus))[1]
    assert found == ASKED


@pytest.mark.parametrize(
    ("version", "shown", "is_exclusive"),
    [
        ((24, 11), {"OverSubscribe": "OK"}, False),
        ((24, 11), {"OverSubscribe": "NO"}, True),
        ((26, 5), {"OverSubscribe": "NO", "Exclusive": "NO"}, False),
        ((26, 5), {"OverSubscribe": "NO", "Exclusive": "NODE"}, True),
    ],
)
def test_each_release_has_its_own_word_for_an_exclusive_job(version, shown, is_exclusive):
    class Squeue:
        def table(self, program, flags, fields):
            known = {"ArrayTaskID": "N/A", **shown}
            return [tuple(known.get(field, "1") for field in fields)] if program == "squeue" else []

    [job] = take_snapshot(Squeue(), settings=ClusterSettings(version)).jobs
    assert job.needs.is_exclusive == is_exclusive


def test_the_particular_part_of_a_heterogeneous_job_chooses_first():
    nodes = {"gpu": node(gres=(("gpu", 1),)), "pc": off()}
    parts = [pending(1, leader=1), pending(2, {"gres": (("gpu", 1),)}, leader=1)]
    matcher, wants = match(ClusterSnapshot(nodes, parts))
    assert (wants, matcher.placed) == ((Want(("gpu", "pc"), 12, 12),), {})
    assert match(ClusterSnapshot({"gpu": off(gres=(("gpu", 1),))}, parts))[1] == ()


def test_a_job_that_shares_only_with_its_user_does_not_count_on_a_busy_node():
    nodes, first = {"a": node("mixed", used_cpus=1), "b": off()}, running(1, "a")
    assert match(ClusterSnapshot(nodes, [first, pending(2)]))[1] == ()
    assert match(ClusterSnapshot(nodes, [first, pending(2, {"is_private": True})]))[1] == (Want(("a", "b"), 3, 3),)


def poll(watch, nodes, jobs, now):
    """The nodes that are wanted."""
    snapshot = ClusterSnapshot(nodes, jobs)
    matcher, wants = match(snapshot, watch.barred_kinds(snapshot, now))
    watch.observe(snapshot, [job for job, _ in startable(snapshot)], matcher, now)
    return {name for want in wants for name in want.nodes}


def test_jobs_that_an_idle_node_does_not_get_try_another_kind_and_the_first_again_later():
    nodes, watch = {"pc1": node(cpus=1), "pc2": off(cpus=1), "big": off()}, StallWatch()
    jobs = [pending(id) for id in (1, 2, 3)]
    for now in (0, STALL_SECONDS - 1):
        assert (poll(watch, nodes, jobs, now), watch.passed_over()) == (set(nodes), {})
    poll(watch, nodes, jobs, STALL_SECONDS)
    assert watch.passed_over() == {id: ["pc1"] for id in (1, 2, 3)}
    nodes["pc1"] = off(cpus=1)
    assert poll(watch, nodes, jobs, STALL_SECONDS + 1) == {"big"}
    assert poll(watch, nodes, [*jobs, pending(4)], STALL_SECONDS + 2) == set(nodes)
    assert poll(watch, nodes, jobs, STALL_SECONDS + FIRST_RETRY_SECONDS) == set(nodes)
    poll(watch, nodes, [running(1, "big"), pending(2, {"cpus": 2})], 2000)
    assert watch.passed_over() == {}


@pytest.mark.parametrize("state", ["mixed", "idle+planned"])
def test_room_that_slurm_does_not_use_stops_counting_and_raises_no_alarm(state):
    nodes, watch = {"a": node(state, used_cpus=int(state == "mixed")), "b": off()}, StallWatch()
    jobs = [pending(2), *([running(1, "a")] if state == "mixed" else [])]
    assert [poll(watch, nodes, jobs, now) for now in (0, 90, 91)] == [set(), set(), {"a", "b"}]
    assert watch.passed_over() == {}


def test_an_array_that_gets_on_and_a_slurm_that_was_down_are_no_stall():
    nodes, watch = {"a": node()}, StallWatch()
    for now in range(0, 300, 30):
        poll(watch, nodes, [pending(1, array=1, indices=(range(now, 1000),))], now)
    assert watch.passed_over() == {}
    poll(watch, nodes, [pending(2, {"partitions": ALL})], 300)
    watch.restart_clocks()
    poll(watch, nodes, [pending(2)], 900)
    assert watch.passed_over() == {}


@pytest.mark.slurm
@pytest.mark.parametrize("version", VERSIONS[1:])
def test_a_need_that_wattherd_cannot_read_is_met_by_another_kind_once_it_is_healthy(version, tmp_path, monkeypatch):
    monkeypatch.setattr(stalls, "STALL_SECONDS", 2)
    nodes = {"pc1": "CPUs=1", "pc2": "CPUs=1", "big": "Sockets=1 CoresPerSocket=2 ThreadsPerCore=1"}
    with Cluster(version, nodes, WATTHERDS_LINES + "PartitionName=all Nodes=ALL Default=YES") as cluster:
        health = f"test ! -e {tmp_path}/{{name}}.sick || {{ echo checking; echo /scratch is full; exit 1; }}"
        options = EngineOptions(slurm=SlurmOptions(bin=cluster.bin, health_command=health))
        lifecycle = NodeLifecycle(lambda *_: None, 30, None)
        lifecycle.nodes = {name: ManagedNode(was_tried=True, stop_reason="no work") for name in nodes}
        poller = SlurmPoller(tmp_path, options, lifecycle, threading.RLock(), lambda: None)
        poller.specs, poller.store = {name: NodeSpec(name, None) for name in nodes}, SlurmStore(tmp_path)

        def wake(name):
            cluster.power_on(name)
            lifecycle.agent_connected(name, time.monotonic())

        until_slurm(lambda: not poller.poll() and set(cluster.states().values()) == {"drain~"}, "every node to be off")
        job = cluster.sbatch("--cores-per-socket=2", "--wrap=true")
        wake("pc1")
        [alarm] = until_slurm(poller.poll, "the alarm")
        assert f"did not start job {job} on pc1" in alarm
        poller.poll()
        assert [want.nodes for want in poller.pending.wants] == [("big",)]

        (tmp_path / "big.sick").touch()
        wake("big")
        until_slurm(
            lambda: "big stays drained (health_command: /scratch is full)" in " ".join(poller.poll()), "its check"
        )
        assert cluster.job(job) == "PENDING"
        cluster.run("scontrol", "update", "NodeName=big", "State=RESUME")
        until(lambda: not poller.poll(), "the alarms to end")
        until_slurm(lambda: cluster.job(job) == "COMPLETED", "the job")
        poller.close()
