"""A chain of steps for each sample, on real agents whose nodes come and go."""

import itertools
from collections import Counter

import pytest

from tests.scheduler.cluster import Cluster
from wattherd_scheduler.api.jobs import Item, JobError

SAMPLES = tuple(Item(number) for number in range(400))
STEP = """
n=$WATTHERD_ARRAY_INDEX
[ $1 = 0 ] || [ -e $n.$(($1 - 1)) ] || exit 2
if [ $((n % 20)) = 7 ] && [ $((n % 3)) = $1 ] && [ ! -e $n.failed ]; then : >$n.failed; exit 1; fi
: >$n.$1; echo $n.$1 >>finished
"""


def churn(cluster, last):
    """Switch the nodes off and on in turn, at least once each, until the job has ended."""
    for count, name in enumerate(itertools.cycle(cluster.nodes), 1):
        cluster.vacate(name)
        cluster.crash(name)
        cluster.wake(name)
        if cluster.jobs.wait(last, 0.5).ended and count >= len(cluster.nodes):
            return


def test_one_requeue_finishes_400_samples_and_no_finished_step_runs_twice(tmp_path):
    with Cluster(tmp_path, {"a": {"cores": 2}, "b": {"cores": 2}}) as cluster:
        cluster.wake()
        ids = []
        for step in "012":
            ids.append(cluster.submit("sh", "-c", STEP, "step", step, items=SAMPLES, after_corr=tuple(ids[-1:])))
        ids.append(cluster.shell("echo summary >>finished", after_ok=(ids[-1],)))
        churn(cluster, ids[-1])
        assert sum(cluster.jobs.get(id).tasks["failed"] for id in ids[:3]) == 20
        assert cluster.jobs.get(ids[2]).tasks["done"] == 380

        cluster.vacate("a"), cluster.vacate("b")
        assert cluster.jobs.requeue(ids[:3]) == dict(zip(ids, (7, 14, 20, 1), strict=True))
        cluster.engine.close()
        cluster.crash("a"), cluster.crash("b")
        cluster.open()  # the requeue outlives the host
        cluster.wake()
        churn(cluster, ids[-1])
        assert [cluster.jobs.get(id).state for id in ids] == ["done"] * 4
        assert sorted(result.number for result in cluster.jobs.collect({ids[2]: 0}, 0)) == list(range(400))
        assert len(cluster.jobs.collect({ids[2]: 390}, 0)) == 10
    runs = Counter((tmp_path / "finished").read_text().split())
    assert (len(runs), set(runs.values())) == (1201, {1})


def test_a_running_task_gets_its_new_time_limit_and_is_requeued_only_when_asked(tmp_path):
    with Cluster(tmp_path, {"a": {}}) as cluster:
        cluster.wake()
        id = cluster.shell("echo run $WATTHERD_RESTART_COUNT; sleep 600", time_limit=500)
        cluster.await_log(id, "run 0")
        assert (cluster.jobs.requeue([id]), cluster.jobs.requeue([id], running=True)) == ({}, {id: 1})
        cluster.await_log(id, "run 1")
        with pytest.raises(JobError, match="time_limit must be"):
            cluster.jobs.update(id, {"time_limit": -1})
        cluster.jobs.update(id, {"time_limit": 0.1})
        assert cluster.wait(id).cause == "time_limit"
