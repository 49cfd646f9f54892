"""Jobs on several nodes, with real local agents."""

import json
import sys
from pathlib import Path

import pytest

from tests.helpers import until
from tests.scheduler.cluster import Cluster, is_gone
from wattherd_scheduler.agent.gang import handshake

pytestmark = pytest.mark.slow

ON_EACH = "for node in $(echo $WATTHERD_NODELIST | tr , \" \"); do $WATTHERD_RSH $node '{}' & done; wait"
WAIT = "echo pid $$ run $WATTHERD_RESTART_COUNT; until [ -e enough ]; do sleep 0.05; done"
SAVER = """
import os, pathlib, signal, time
saves, rank = pathlib.Path(os.environ["WATTHERD_CHECKPOINT_DIR"]), os.environ["NODE_RANK"]
def save(*_):
    (saves / f"rank-{rank}").touch()
    if len(list(saves.glob("rank-*"))) == 2:
        (saves / ".done").touch()
signal.signal(signal.SIGUSR1, save)
os.write(1, f"found {sorted(path.name for path in saves.glob('rank-*'))}\\n".encode())
while not os.path.exists("enough"):
    time.sleep(0.02)
"""


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, {name: {"peer_address": "127.0.0.1"} for name in "abc"}, lost_seconds=1) as cluster:
        cluster.wake()
        yield cluster


def await_ranks(cluster, id, run):
    until(lambda: cluster.log(id).count(f"run {run}") == 2, "both ranks to begin")
    return [line.split()[1] for line in cluster.log(id).splitlines() if line.endswith(f"run {run}")]


def test_a_command_runs_on_the_other_nodes_with_its_streams_variables_and_status(cluster):
    script = """
    export MINE=kept
    echo in | $WATTHERD_RSH c 'cat; echo $WATTHERD_NODE $PET_NODE_RANK of $PET_NNODES $MINE >&2; exit 7'
    echo $? $SLURM_JOB_NODELIST $SLURM_TASKS_PER_NODE $MASTER_ADDR; dirname $WATTHERD_RSH
    $WATTHERD_RSH elsewhere true
    """
    view = cluster.wait(id := cluster.shell(script, node_count=3))
    *lines, folder, refusal = cluster.log(id).splitlines()
    assert sorted(lines) == ["7 a,b,c 1(x3) 127.0.0.1", "c 2 of 3 kept", "in"]
    assert refusal.endswith("with one of the job's nodes: a, b, c")
    assert (view.exit_code, view.restarts, view.node, view.peers) == (255, 0, "a", ("b", "c"))
    until(lambda: not Path(folder).exists(), "the gang's folder to go")


def test_a_gang_outlives_the_host_admits_no_stranger_and_is_cancelled_as_one(cluster):
    id = cluster.shell(f"dirname $WATTHERD_RSH; {ON_EACH.format(WAIT)}", node_count=2)
    pids = await_ranks(cluster, id, 0)
    nodes_file = Path(cluster.log(id).split()[0], "nodes.json")
    assert nodes_file.stat().st_mode & 0o077 == 0
    with pytest.raises(ConnectionError):
        handshake.connect("127.0.0.1", json.loads(nodes_file.read_text())[1]["port"], "another job's secret")
    cluster.engine.close()
    cluster.open()
    cluster.wake()
    assert cluster.engine.demand().gangs == (("a", "b"),)
    assert not any(map(is_gone, pids))
    cluster.jobs.cancel(id, "ada")
    until(lambda: all(map(is_gone, pids)), "all ranks to end")
    assert cluster.wait(cluster.shell("true", node_count=3)).state == "done"


@pytest.mark.parametrize("lost", "ab")
def test_a_lost_node_ends_all_ranks_and_uses_no_retry(cluster, lost):
    id = cluster.shell(ON_EACH.format(WAIT), node_count=2)
    pids = await_ranks(cluster, id, 0)
    cluster.crash(lost)
    await_ranks(cluster, id, 1)
    assert all(map(is_gone, pids))
    (cluster.folder / "enough").touch()
    view = cluster.wait(id)
    assert (view.state, view.restarts, view.failures) == ("done", 1, 0)
    cluster.wake(lost)  # its agent removes the folder that the last one left


def test_every_rank_saves_before_a_member_stops(cluster):
    (cluster.folder / "saver.py").write_text(SAVER)
    id = cluster.shell(ON_EACH.format(f"exec {sys.executable} saver.py"), node_count=2, checkpoint=True)
    until(lambda: cluster.log(id).count("found []") == 2, "both ranks to begin")
    cluster.vacate("b")
    until(lambda: cluster.log(id).count("found ['rank-0', 'rank-1']") == 2, "both ranks to go on")
    view = cluster.jobs.get(id)
    assert (view.node, view.peers, view.restarts, view.notes) == ("a", ("c",), 1, ())


def test_a_rank_that_takes_too_much_memory_fails_the_job(cluster):
    greedy = f"{sys.executable} -c \"import time; held = b'x' * (90 << 20); time.sleep(60)\""
    view = cluster.wait(cluster.submit("sh", "-c", '$WATTHERD_RSH b "$0"', greedy, node_count=2, memory_mb=60))
    assert (view.state, view.cause, view.restarts) == ("failed", "memory", 0)
    assert view.why.endswith("had asked for 60 MB, on b")
