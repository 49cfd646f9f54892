"""What happens to a task when it fails, or its node does, on a virtual clock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scheduler.model import Model
from wattherd_scheduler.api.nodes import EngineOptions
from wattherd_scheduler.builtin.core.planners import cloud_jobs, deadline_jobs


def vacate(model, name, frozen=()):
    model.scheduler.vacate(model.nodes[name], "the building is at its limit", 20, model.now)
    model.scheduler.vacated(model.nodes[name], frozen, model.now)
    model.settle()


def test_an_eviction_uses_no_retry_and_tells_the_owner_how_to_checkpoint():
    model = Model({"a": {}, "b": {}})
    task = model.task(model.submit(retries=0, work=1000))
    model.run(300, tick=100)
    vacate(model, "a")
    assert (task.state, task.node, task.failures, task.restarts) == ("running", "b", 0, 1)
    assert "a was stopped (the building is at its limit), and 5 min of work were lost" in task.notes[0]
    assert "--checkpoint" in task.notes[0]


def test_a_node_that_does_not_answer_the_order_is_vacated_when_the_grace_ends():
    model = Model({"a": {}})
    job = model.submit(work=1000)
    model.scheduler.vacate(model.nodes["a"], "", 20, model.now)
    model.run(19)
    assert job.state == "running"
    model.run(1)
    assert (job.state, model.orders[-1].verb) == ("waiting", "vacated")


def test_failures_use_the_retries():
    model = Model({"a": {}})
    task = model.task(model.submit(retries=2))
    for _ in range(3):
        assert task.state == "running"
        model.end(task, "exited", 7)
    assert (task.state, task.exit_code, task.failures, task.why) == ("failed", 7, 3, "exited with 7")


def test_a_cut_off_nodes_task_runs_elsewhere_and_the_old_attempt_is_not_heard():
    model = Model({"a": {}, "b": {}})
    task = model.task(model.submit(work=1000))
    model.scheduler.agent_disconnected(model.nodes["a"], model.now)
    model.run(29)
    assert task.node == "a"
    model.run(2)
    assert (task.node, task.failures) == ("b", 0)
    assert [order.node for order in model.orders if order.verb == "stopped"] == ["a"]
    model.wake("a", holds=[("1", 1, 31.0)])
    assert model.scheduler.current_task(model.nodes["a"], "1", 1) is None
    assert ("kill", "a", "1", 1) in [order[:4] for order in model.orders]


def test_a_task_that_had_nowhere_else_to_go_is_picked_up_again():
    model = Model({"a": {}})
    task = model.task(model.submit(work=1000))
    model.scheduler.agent_disconnected(model.nodes["a"], model.now)
    model.run(60, tick=30)
    model.wake("a", holds=[("1", 1, 60.0)])
    assert (task.state, len(model.starts), task.crashes, task.restarts, task.notes) == ("running", 1, 0, 0, ())


def test_a_failure_that_is_told_twice_is_counted_once():
    """The host died between its commit and its acknowledgement."""
    model = Model({"a": {}})
    task = model.task(model.submit(retries=1))
    model.set_duty("a", 0.0)
    model.end(task, "exited", 1)
    model.wake("a", holds=[("1", 1, 0.0)], duty=0.0)
    assert model.scheduler.current_task(model.nodes["a"], "1", 1) is None


def test_a_task_that_kills_nodes_is_isolated_and_its_neighbours_are_spared():
    model = Model({"a": {"cores": 4}})
    innocent, killer = model.task(model.submit(work=5)), model.task(model.submit(work=1000))
    while killer.state != "failed":
        if killer.state == "running":
            model.crash("a")
            model.wake("a")
        else:
            model.run(1)
    assert (killer.crashes, innocent.state) == (3, "done")
    assert "node died under it 3 times" in killer.why


def test_an_array_of_node_killers_is_stopped_early():
    model = Model({"a": {}})
    job = model.submit([1] * 100)
    for _ in range(6):
        model.crash("a")
        model.wake("a")
    assert (job.state, job.counts["failed"], job.counts["cancelled"]) == ("failed", 2, 98)


def test_frozen_tasks_ask_for_their_node_and_go_on_there():
    model = Model({"a": {"suspends": True}, "b": {}})
    job = model.submit(work=100)
    model.run(60, tick=60)
    vacate(model, "a", frozen={"1"})
    model.run(36000, tick=3600)
    assert model.demand().wants[0].nodes == ("a",)
    model.wake("a", holds=[("1", 1, 60.0)])
    assert model.run(until=job) == pytest.approx(40)


def test_frozen_tasks_run_elsewhere_if_their_node_never_wakes():
    model = Model({"a": {"suspends": True}, "b": {}}, frozen_hours=2)
    task = model.task(model.submit(work=1e6))
    vacate(model, "a", frozen={"1"})
    model.run(7300, tick=3650)
    assert task.node == "b"


def test_a_missing_program_is_looked_for_on_other_kinds_of_node_only():
    model = Model({"a1": {"group": "a"}, "a2": {"group": "a"}, "b": {"group": "b"}}, up=False)
    model.wake("a1")
    task = model.task(model.submit())
    model.end(task, "refused", 0, "has no program x")
    assert model.demand().wants[0].nodes == ("b",)
    assert model.why(task.job).startswith("a1 has no program x")
    model.wake("b")
    model.end(task, "refused", 0, "has no program x")
    assert (task.state, task.exit_code, task.why) == ("failed", 127, "b has no program x")


def test_dependencies():
    model = Model({"a": {"cores": 9}})
    array = model.submit([1, 1000])
    after_task, after_ok, after_any = (model.submit(**{key: (id,)}) for key, id in DEPENDENCIES)
    assert model.why(after_ok) == "waits for job 1"
    model.run(3)
    assert (after_task.state, after_any.state) == ("done", "waiting")
    model.end(*array.running.values(), "exited", 1)
    assert (after_ok.state, after_any.state) == ("cancelled", "running")
    assert after_ok.why == "job 1, which it depends on, failed"


DEPENDENCIES = ("after_ok", "1_0"), ("after_ok", "1"), ("after_any", "1")


def test_a_long_chain_of_dependencies_falls_without_recursion():
    model = Model({"a": {}}, up=False)
    model.check = lambda: None
    jobs = [model.submit(after_ok=(str(n),) if n else ()) for n in range(1500)]
    model.scheduler.cancel("1", "ada", model.now)
    model.settle()
    assert {job.state for job in jobs} == {"cancelled"}


def test_a_nodes_energy_is_shared_by_cores():
    model = Model({"a": {"cores": 4}})
    model.scheduler.set_watts({"a": 100}, model.now)
    wide, narrow = model.submit(cores=3, work=36), model.submit(work=72)
    model.run(until=narrow)
    assert (wide.joules, narrow.joules) == pytest.approx((75 * 36, 25 * 36 + 100 * 36))


def test_a_node_that_leaves_the_site_gives_up_its_tasks():
    model = Model({"a": {}, "b": {}})
    task = model.task(model.submit())
    model.scheduler.configure([model.nodes["b"].spec], EngineOptions(), model.now)
    model.settle()
    assert (task.node, task.failures) == ("b", 0)


NAMES = st.sampled_from("abc")
STEPS = st.one_of(
    st.tuples(st.just("array"), st.integers(1, 12), st.sampled_from([0.002, 0.1, 3]), st.integers(1, 2)),
    st.tuples(st.just("units"), st.integers(1, 300)),
    st.tuples(st.sampled_from(["crash", "vacate", "wake"]), NAMES),
    st.tuples(st.just("duty"), NAMES, st.sampled_from([0.0, 0.3, 1.0])),
    st.tuples(st.just("run"), st.sampled_from([0.01, 1, 4])),
    st.tuples(st.just("cancel"), st.sampled_from(["1", "2_1", "3"])),
)


@given(st.lists(STEPS, min_size=5, max_size=30), st.sampled_from(["master-worker", "work-stealing"]))
def test_whatever_happens_every_task_ends_once(steps, policy):
    model = Model({"a": {}, "b": {"cores": 2, "speed": 3}, "c": {"cores": 4}}, policy=policy, max_crashes=99)
    jobs, cancelled = [], set()
    actions = {
        "array": lambda n, work, cores: jobs.append(
            model.submit(range(1, n + 1), work, cores=cores, owner=f"u{n % 3}")
        ),
        "units": lambda n: jobs.append(model.submit(units=n, work=0.05)),
        "crash": model.crash,
        "vacate": lambda name: vacate(model, name),
        "wake": model.wake,
        "duty": model.set_duty,
        "run": model.run,
        "cancel": lambda id: model.scheduler.cancel(id, "ada", model.now),
    }
    for verb, *arguments in steps:
        actions[verb](*arguments)
        if verb == "cancel":
            cancelled.add(int(arguments[0].partition("_")[0]))
        model.settle()
    for name in "abc":
        model.wake(name)
    for job in jobs:
        model.run(2000, until=job, tick=20)
        assert job.state == "done" or (job.number in cancelled and job.why == "cancelled by ada")
        ranks = sorted(task.rank for task in model.tasks.values() if task.job is job)
        assert job.state != "done" or (ranks == list(range(job.counts["done"])) and job.units_done == job.request.units)
    assert not model.state.tasks
    assert not +model.state.cores_in_use


def test_work_that_was_lost_after_a_checkpoint_is_left_to_do_for_both_planners():
    model = Model({"a": {}})
    job = model.submit(work=1000, checkpoint=True, cloud=True, deadline=2e9, expected_seconds=1000)
    model.run(40)  # with no word from the planner, it is freed
    task = model.task(job)
    model.run(200)
    model.scheduler.saved(task, "state", 200.0, model.now)
    model.run(300)
    model.crash("a")
    assert deadline_jobs(model.state)[0].seconds == cloud_jobs(model.state, model.now)[0].seconds == 800
