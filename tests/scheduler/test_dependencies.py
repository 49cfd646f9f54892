"""What keeps a job from starting, and what becomes of it when a job before it fails. On the pure scheduler."""

import pytest

from tests.scheduler.model import Model
from wattherd_scheduler.api.jobs import JobError
from wattherd_scheduler.builtin.core import steering
from wattherd_scheduler.builtin.core.demand import demand


@pytest.fixture
def model():
    return Model({"a": {"cores": 8}, "b": {"cores": 8}})


def states(model, job):
    return [task.state for task in model.tasks.values() if task.job is job]


def test_with_aftercorr_a_bad_sample_stops_only_its_own_chain(model):
    first = model.submit([1] * 3)
    second = model.submit([1] * 3, after_corr=("1",))
    third = model.submit([1] * 3, after_corr=("2",))
    assert second.is_blocked
    model.end(model.tasks["1_0"], "exited", 0)
    model.end(model.tasks["1_1"], "exited", 9)
    assert states(model, first) == ["done", "failed", "running"]
    assert states(model, second) == ["running", "cancelled", "waiting"]
    assert states(model, third) == ["waiting", "cancelled", "waiting"]
    assert model.tasks["3_1"].why == "task 2_1, which it depends on, was cancelled"


def test_a_task_with_two_counterparts_needs_both_even_if_they_end_together(model):
    model.submit([1] * 2), model.submit([1] * 2)
    joined = model.submit([1] * 2, after_corr=("1", "2"))
    model.end(model.tasks["1_0"], "exited", 0)
    assert states(model, joined) == ["waiting", "waiting"]
    model.state.end_task(model.tasks["1_1"], "done", 0, "", model.now)
    model.end(model.tasks["2_1"], "exited", 1)
    model.end(model.tasks["2_0"], "exited", 0)
    assert states(model, joined) == ["running", "cancelled"]


@pytest.mark.parametrize(("status", "state"), [(0, "cancelled"), (1, "running")])
def test_afternotok_runs_only_after_a_failure(model, status, state):
    first, rescue = model.submit(), model.submit(after_not_ok=("1",))
    model.end(model.task(first), "exited", status)
    assert rescue.state == state


def test_a_singleton_awaits_every_earlier_job_of_its_name_and_owner(model):
    first, *_ = model.submit(name="n"), model.submit(name="n", owner="bob"), model.submit(name="m")
    middle, last = (model.submit(name="n", singleton=True) for _ in range(2))
    model.scheduler.cancel(str(middle.number), "ada", model.now)
    model.settle()
    assert last.state == "waiting"
    model.end(model.task(first), "exited", 1)
    assert last.state == "running"


def test_a_job_that_is_held_or_early_wakes_no_node():
    model = Model({"a": {}}, up=False)
    held, early = model.submit(hold=True), model.submit(begin=model.now + 100)
    assert not demand(model.state).wants
    model.now += 100
    model.wake("a")
    assert (held.state, early.state) == ("waiting", "running")


def test_an_update_reorders_the_queue_and_keeps_the_size_of_what_runs():
    model = Model({"a": {}})
    running, _, urgent = model.submit(), model.submit(), model.submit()
    steering.update(model.state, urgent.number, {"priority": 5, "name": "urgent"}, model.now)
    with pytest.raises(JobError, match="is running"):
        steering.update(model.state, running.number, {"cores": 2}, model.now)
    model.end(model.task(running), "exited", 0)
    assert urgent.state == "running"


def test_an_exclusive_task_has_a_node_to_itself_and_avoids_those_excluded(model):
    model.submit(exclude=("a",))
    alone = model.submit([1] * 2, exclusive=True)
    assert [task.node for task in alone.running.values()] == ["a"]
    assert model.nodes["a"].free_cores == 0


def test_with_no_requeue_its_node_is_the_last_to_stop_and_the_task_then_fails(model):
    once, again = model.submit(requeue=False, nodes=("a",)), model.submit(nodes=("b",))
    costs = demand(model.state).vacate_cost
    assert costs["a"] > 1000 * costs["b"]
    model.crash("a"), model.crash("b")
    assert (once.state, model.task(once).cause, again.state) == ("failed", "node", "waiting")


def test_a_batch_job_is_kept_from_an_agent_that_would_run_it_wrongly():
    model = Model({"a": {"cores": 2}})
    model.nodes["a"].features = frozenset()
    assert (model.submit(batch=True).state, model.submit(umask=0o022).state) == ("waiting", "running")
    assert model.submit(umask=0o077).state == "waiting"
