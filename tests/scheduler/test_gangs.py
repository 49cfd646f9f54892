"""Jobs on several nodes, in the pure scheduler."""

import pytest

from tests.scheduler.model import Model
from tests.scheduler.test_saving import foresee, office_days
from wattherd_scheduler.api.engine import Want
from wattherd_scheduler.builtin.core import gangs
from wattherd_scheduler.protocol.messages import Ending


def site(names, up=True, **spec):
    return Model(dict.fromkeys(names, spec), up=up)


def nodes_of(task):
    return {task.node, *task.peers} if task.state == "running" else set()


def test_a_gang_gets_all_its_nodes_or_none():
    model = site("abc", up=False)
    model.wake("a")
    model.wake("b")
    job = model.submit(node_count=3)
    assert not any(node.used_cores for node in model.nodes.values())
    assert model.demand().wants == (Want(("a", "b", "c"), 3, 1, 3),)
    assert model.why(job) == "needs 3 nodes at once, and has room on 2: the building is at its limit"
    model.wake("c")
    assert [order.node for order in model.orders if order.verb == "run"] == ["a", "b", "c"]
    assert model.demand().gangs == (("a", "b", "c"),)
    model.run(until=job)
    assert (job.state, model.demand().busy, model.state.cores_in_use["ada"]) == ("done", {}, 0)


@pytest.mark.parametrize("odd", [{"arch": "aarch64"}, {"peer_address": "127.0.0.1"}])
def test_a_gang_s_nodes_are_of_one_architecture_and_reach_each_other(odd):
    usual = {"arch": "x86_64", "peer_address": "10.0.0.1"}
    model = Model({"fast": usual | odd | {"speed": 9}, "b": usual, "c": usual})
    assert nodes_of(model.task(model.submit(node_count=2))) == {"b", "c"}


def test_a_gang_fails_when_the_nodes_turn_out_to_differ():
    model = site("ab", up=False)
    job = model.submit(node_count=2)
    model.scheduler.set_hardware(model.nodes["a"], 1000, "x86_64", model.now)
    assert job.state == "waiting"
    model.scheduler.set_hardware(model.nodes["b"], 1000, "aarch64", model.now)
    assert job.state == "failed"


def test_an_older_agent_never_gets_a_gang():
    model = site("abc")
    model.nodes["a"].features = frozenset({"batch", "steering"})
    assert nodes_of(model.task(model.submit(node_count=2))) == {"b", "c"}


@pytest.mark.parametrize("owner", ["ada", "bob"])
def test_small_jobs_do_not_starve_a_gang(owner):
    model = site("abc", cores=2)
    model.submit(node_count=1, work=500, cores=1)
    model.submit([7 + n % 5 for n in range(2000)], owner=owner, priority=-1)
    gang = model.submit(node_count=3, cores=1)
    assert model.run(400, until=gang) < 100


def test_a_gang_for_which_there_is_no_power_keeps_no_node_from_small_jobs():
    model = site("abc", up=False)
    model.wake("a")
    model.wake("b")
    model.submit(node_count=3)
    small = model.submit([1] * 4)
    assert model.run(100, until=small) == 2


def test_a_gang_that_needs_a_busy_node_has_the_others_woken_and_kept():
    model = site("abc", up=False)
    model.wake("a")
    model.submit(work=100)
    model.submit(node_count=3)
    assert model.demand().wants == (Want(("b", "c"), 2, 1, 2),)
    model.wake("b")
    model.wake("c")
    assert model.demand().wants == (Want(("b", "c"), 2, 1, 2),)


def test_a_long_gang_that_cannot_save_waits_for_the_night_though_one_node_is_always_safe():
    model = site("ab")
    foresee(model, office_days(by_day=1, by_night=2))
    job = model.submit(node_count=2, expected_seconds=40 * 3600, work=60)
    assert "waits 480 min until a node is likely to stay on" in model.why(job)
    assert model.run(9 * 3600, until=job, tick=60) == pytest.approx(8 * 3600, abs=180)


def test_stopping_any_node_costs_the_whole_gang_and_all_its_energy_is_counted():
    model = site("abc", cores=2, suspends=True)
    model.scheduler.set_watts(dict.fromkeys("abc", 50.0), model.now)
    job = model.submit(node_count=3, cores=2, work=200)
    model.run(100)
    assert model.demand().vacate_cost == dict.fromkeys("abc", 3 * (1 + 2 * 100))
    model.run(until=job)
    assert job.joules == pytest.approx(3 * 50 * 200)


@pytest.mark.parametrize("lost", "ab")
def test_a_lost_node_ends_all_ranks_and_uses_no_retry(lost):
    model = site("abcd")
    task = model.task(model.submit(node_count=3, work=100))
    model.run(10)
    model.crash(lost)
    assert (task.restarts, task.failures, nodes_of(task)) == (1, 0, set("abcd") - {lost})
    assert {order.node for order in model.orders if order.verb == "kill" and order.attempt == 1} == {"b", "c"}
    assert task.notes[0].startswith(f"{lost} crashed or was cut off, and")


def test_a_member_that_reports_first_does_not_turn_a_failure_into_a_restart():
    model = site("ab")
    task = model.task(model.submit(node_count=2))
    model.scheduler.member_ended(task.members[0], Ending("evicted"), model.now)
    model.end(task, "exited", 3)
    assert (task.state, task.exit_code) == ("failed", 3)


def test_a_gang_avoids_a_node_that_refuses_it_and_fails_when_too_few_are_left():
    model = site("abc")
    task = model.task(model.submit(node_count=2))
    for expected in ({"a", "c"}, set()):
        model.scheduler.member_ended(task.members[0], Ending("refused", why="has no folder /x"), model.now)
        model.settle()
        assert nodes_of(task) == expected
    assert (task.state, task.why) == ("failed", "c has no folder /x")


def test_a_first_node_that_was_away_is_introduced_again():
    model = site("ab")
    task = model.task(model.submit(node_count=2, work=100))
    gangs.listening(model.state, task.members[0], 4000, "secret")
    model.settle()
    for name in "ab":
        model.wake(name, holds=[(task.id, 1, 0.0)])
    assert [order.verb for order in model.orders if order.task] == ["run", "run", "introduce", "introduce"]
