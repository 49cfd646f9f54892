"""Nodes that join while the engine runs, orders to save, and the step that prepares a command."""

import time
from functools import partial

import pytest

from tests.helpers import until
from tests.scheduler.model import Model
from wattherd_scheduler.api.engine import Want
from wattherd_scheduler.api.nodes import NodeSpec
from wattherd_scheduler.builtin.core.model import Order
from wattherd_scheduler.transport.local import LocalNode

PREPARE = 'echo preparing; echo grid > "$WATTHERD_PREPARED_DIR/mesh"'
SAVER = """
trap 'echo 7 > "$WATTHERD_CHECKPOINT_DIR/count"; touch "$WATTHERD_CHECKPOINT_DIR/.done"' USR1
echo "from $(cat "$WATTHERD_CHECKPOINT_DIR/count" 2>/dev/null) $(cat "$WATTHERD_PREPARED_DIR/mesh")."
while :; do sleep 1000 & wait; done
"""


def steer(state, number, now, **course):
    job = state.jobs[int(number)]
    job.shape = job.shape._replace(**course)
    state.ready_jobs.update(job)


def save(cluster, id):
    """Returns when the host has the checkpoint."""
    loop = cluster.engine.loop
    task = loop.state.tasks[id]

    def order(now):
        task.save_asked = now
        loop.state.orders.append(Order("save", task.node, id, task.attempt))

    loop.post(order)
    until(lambda: task.job.checkpoint_cost)


def test_a_rented_node_takes_only_what_is_steered_to_it_and_asks_for_a_way_home():
    model = Model({"home": {}, "spot": {"rented": True}}, up=False)
    model.wake("spot")
    job = model.submit(work=1000, cloud=True, checkpoint=True)
    assert model.starts == []
    steer(model.state, job.number, model.now, rented=frozenset({"spot"}), home=False)
    model.settle()
    assert model.starts == [("1", "spot")]
    assert (model.demand().wants, model.demand().busy) == ((Want(("home",), 1),), {})
    model.wake("home")
    assert (model.demand().wants, model.demand().busy) == ((), {"home": 1.0})


def test_a_rented_node_joins_and_ends_and_its_name_passes_on(make):
    cluster = make("a")

    def count(state=0):
        print("from", min(state, 1))
        while True:
            state += 1
            yield state, 0.5
            time.sleep(0.01)

    job = cluster.call(count, checkpoint=True, cloud=True)
    cluster.engine.loop.post(partial(steer, cluster.engine.loop.state, job, rented=frozenset({"spot"})))
    for turn in range(2):
        node = cluster.nodes[f"spot{turn}"] = LocalNode("spot", cluster.folder / f"spot{turn}")
        cluster.engine.rent([NodeSpec("spot", node)])
        node.wake()
        cluster.await_log(job, f"from {turn}")
        assert cluster.engine.rented_up() == {"spot"}
        save(cluster, job)
        cluster.engine.rent([])
        until(lambda: cluster.jobs.get(job).state == "waiting")
    view = cluster.jobs.get(job)
    assert (view.restarts, view.failures, cluster.states) == (2, 0, {})
    assert "spot was ended" in view.notes[0]


@pytest.mark.parametrize(("checkpoint", "second"), [(True, "from 7 grid."), (False, "from  grid.")])
def test_what_was_prepared_outlasts_a_crash(make, checkpoint, second):
    cluster = make()
    cluster.wake()
    job = cluster.shell(SAVER, prepare=PREPARE, checkpoint=checkpoint)
    cluster.await_log(job, "from  grid.")
    if checkpoint:
        save(cluster, job)
    cluster.crash(cluster.jobs.get(job).node)
    until(lambda: cluster.log(job).count("from") == 2)
    assert cluster.log(job).splitlines() == ["preparing", "from  grid.", second]


def test_a_failed_preparation_fails_the_task(shared):
    view = shared.wait(shared.shell("echo ran", prepare="exit 3"))
    assert (view.exit_code, view.why, shared.log(view.id)) == (3, "its --prepare step exited with 3", "")
