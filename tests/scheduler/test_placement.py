"""Who gets which node, on a virtual clock."""

import random

import pytest

from tests.scheduler.model import Model
from wattherd_scheduler.api.engine import Want

UNEQUAL = {f"n{n}": {"cores": 2, "speed": 2 ** (n % 3)} for n in range(6)}
CAPACITY = 2 * 14


def sizes(count=150):
    chance = random.Random(5)
    return [chance.uniform(10, 110) for _ in range(count)]


@pytest.mark.parametrize("policy", ["master-worker", "work-stealing"])
def test_a_batch_on_unequal_nodes_ends_near_the_lower_bound(policy):
    model = Model(UNEQUAL, policy=policy)
    assert model.run(until=model.submit(sizes()), tick=10) < 1.03 * sum(sizes()) / CAPACITY


@pytest.mark.parametrize("policy", ["master-worker", "work-stealing"])
def test_a_node_that_is_throttled_in_mid_batch_gets_less(policy):
    model = Model(UNEQUAL, policy=policy)
    job = model.submit(sizes())
    model.run(50)
    model.set_duty("n2", 0.25)
    assert model.run(until=job, tick=10) < 1.06 * (sum(sizes()) - 50 * CAPACITY) / (CAPACITY - 6)


def test_the_largest_tasks_wait_until_it_is_known_which_nodes_are_fast():
    speeds = {name: spec["speed"] for name, spec in UNEQUAL.items()}
    model, batch = Model({name: {"cores": 2} for name in speeds}, true_speeds=speeds), [260, 260, *sizes(100)]
    job = model.submit(batch)
    assert model.run(until=job, tick=10) < 1.04 * sum(batch) / CAPACITY
    assert {speeds[node] for task, node in model.starts if task in ("1_0", "1_1")} == {4}


def test_a_task_that_is_most_of_its_batch_does_not_wait_for_speeds():
    model = Model({"a": {}, "b": {}})
    assert model.run(until=model.submit([1, 2, 3, 50])) == pytest.approx(50)


def test_the_largest_input_goes_first():
    model = Model({"a": {}})
    model.run(until=model.submit([2, 9, 5, 5]))
    assert [task for task, _ in model.starts] == ["1_1", "1_2", "1_3", "1_0"]


def test_a_slow_node_is_left_idle_if_it_would_hold_up_the_end():
    model = Model({"slow": {}, "fast": {"speed": 4}})
    job = model.submit([8, 8, 8])
    assert "too slow" in model.why(job)
    assert model.run(until=job) == pytest.approx(6)


def test_speeds_are_measured_and_duty_is_not_taken_for_slowness():
    model = Model({"a": {}, "b": {}, "c": {}}, true_speeds={"a": 0.5, "c": 2})
    model.set_duty("b", 0.3)
    model.run(until=model.submit(sizes(120)), tick=50)
    assert model.demand().speeds == pytest.approx({"a": 0.5, "b": 1, "c": 2}, rel=0.1)


def test_chunks_follow_speed_shrink_toward_the_end_and_cover_every_unit_once():
    model = Model({"slow": {}, "fast": {"speed": 4}})
    assert model.run(until=model.submit(units=100_000, work=0.01)) < 1.01 * 1000 / 5
    chunks = [(model.tasks[id], node) for id, node in model.starts]
    assert [task.number for task, _ in chunks] == [0, *(task.number + task.size for task, _ in chunks[:-1])]
    assert sum(task.size for task, _ in chunks) == 100_000
    slow, fast = ([task.size for task, node in chunks if node == name] for name in ("slow", "fast"))
    assert max(fast) == pytest.approx(4 * max(slow), rel=0.01)
    assert fast[-1] < max(fast) / 20


def test_a_function_on_a_node_that_has_been_paused_is_run_on_a_free_one():
    model = Model({"a": {}, "b": {}})
    job = model.submit([5, 5, 5, 5], command=(), function=b"f")
    model.run(6)
    model.set_duty("a", 0.0)
    assert model.run(100, until=job) < 12
    assert job.failures == 0


def test_a_plain_command_is_not_begun_again_for_speed():
    model = Model({"a": {}, "b": {}})
    job = model.submit([5, 5, 5, 5])
    model.run(6)
    model.set_duty("a", 0.1)
    model.run(until=job)
    assert job.restarts == 0


def test_plain_jobs_go_where_shedding_comes_last_and_movable_ones_do_not():
    model = Model({"fast": {"speed": 3, "cores": 4}, "kept": {"keep": 9, "cores": 4}})
    model.submit()
    model.submit([1, 1])
    model.submit(checkpoint=True)
    assert [node for _, node in model.starts] == ["kept", "kept", "kept", "fast"]


def test_a_wide_job_is_not_starved_by_its_owners_small_ones():
    model = Model({"a": {"cores": 4}})
    model.submit([1, 2, 3, 4])
    wide = model.submit(cores=4)
    model.submit([1.3] * 100)
    assert model.run(until=wide) == pytest.approx(5)


def test_a_wide_job_is_not_starved_by_an_owner_who_uses_less():
    model = Model({"small": {"cores": 2}, "wide": {"cores": 4}})
    model.submit(cores=2, nodes=("small",), work=1e6)
    model.submit([1 + n / 97 for n in range(500)], owner="bob")
    assert model.run(200, until=model.submit(cores=4)) < 70


def test_owners_share_the_cores_whatever_their_priorities():
    model = Model({"a": {"cores": 6}})
    model.submit([1 + n / 50 for n in range(100)], priority=1000)
    model.submit([1 + n / 50 for n in range(100)], owner="bob")
    model.run(10)
    assert model.state.cores_in_use == {"ada": 3, "bob": 3}


def test_priority_orders_one_owners_jobs():
    model = Model({"a": {"memory_mb": 100}})
    for fields in ({}, {}, {"priority": 5, "memory_mb": 10}, {"priority": -1}, {"priority": 9}):
        model.submit(**fields)
    model.run(10)
    assert [task for task, _ in model.starts] == ["1", "5", "3", "2", "4"]


def test_a_job_that_waits_for_a_resource_holds_back_only_what_it_needs():
    model = Model({"a": {"cores": 4, "resources": {"fpga": 1}}, "b": {"arch": "arm64"}})
    first, second = (model.submit(resources={"fpga": 1}) for _ in range(2))
    other = model.submit(cores=2)
    assert (first.state, second.state, other.state) == ("running", "waiting", "running")


def test_memory_architecture_and_at_once_bound_what_runs():
    model = Model({"a": {"cores": 8, "memory_mb": 1000, "arch": "x86_64"}, "b": {"cores": 8, "arch": "aarch64"}})
    assert len(model.submit([1] * 8, memory_mb=400, arch="amd64").running) == 2
    bounded = model.submit([1] * 8, at_once=3, arch="arm64", owner="bob")
    assert [task.node for task in bounded.running.values()] == ["b"] * 3
    assert model.why(bounded) == "at most 3 of its tasks may run at once"


def test_short_tasks_are_sent_ahead_but_do_not_shut_out_another_owner():
    model = Model({"a": {}})
    model.submit([1] * 3000, work=0.001)
    model.run(0.01)
    assert len(model.nodes["a"].tasks) > 10
    assert model.run(until=model.submit(owner="bob", work=0.001)) < 0.2


def test_demand_names_the_nodes_that_waiting_work_can_use():
    model = Model({"a": {"cores": 8, "resources": {"gpu": 2}}, "b": {"cores": 8}}, up=False)
    job = model.submit([1] * 3, resources={"gpu": 1})
    model.submit(after_ok=("1",))
    assert model.demand().wants == (Want(("a",), 12, 4),)
    assert model.why(job) == "the building is at its limit"
    model.scheduler.expect(model.nodes["a"], model.now)
    assert model.why(job) == "a is starting"


def test_a_node_at_duty_0_starts_nothing_yet_counts_as_busy():
    model = Model({"a": {"cores": 4}}, up=False)
    model.wake("a", duty=0.0)
    model.submit([1] * 3)
    assert not model.starts
    assert (model.demand().busy, model.demand().wants) == ({"a": 0.75}, ())


def test_a_node_with_plain_work_is_dearer_to_vacate():
    model = Model({"plain": {}, "movable": {}, "idle": {}})
    model.submit(nodes=("plain",), work=1000)
    model.submit(nodes=("movable",), work=1000, checkpoint=True)
    model.run(100, tick=10)
    assert model.demand().vacate_cost == pytest.approx({"plain": 101, "movable": 1})


def test_the_node_that_would_take_a_generator_keeps_a_worker_ready():
    model = Model({"fast": {"speed": 3.0, "cores": 2}, "next": {"speed": 2.0}, "slow": {}})
    model.submit(work=1e4, command=(), checkpoint=True)
    model.submit(work=1e4, checkpoint=True)
    model.run(30)
    assert [(order.node, order.task) for order in model.orders if order.verb == "standby"] == [("next", "1")] * 2
