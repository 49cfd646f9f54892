"""The scheduler keeps work through stops: notice, early checkpoints, safe nodes, and repeated losses."""

import pytest

from tests.scheduler.model import Model
from wattherd_scheduler.api.outlook import Outlook, Slot

HOUR = 3600.0
PAIR = {"a": {}, "b": {}}


def office_days(by_day, by_night, first_hours=8):
    """An outlook that begins in the working day, with so many nodes on."""
    slots = []
    for day in range(7):
        evening = (24 * day + first_hours) * HOUR
        slots += [Slot(evening, by_day, by_day), Slot(evening + 14 * HOUR, by_night, by_night, is_quiet=True)]
    return Outlook(slots)


def foresee(model, outlook):
    model.scheduler.saving.set_outlook(outlook, model.now)
    model.scheduler.tick(model.now)
    model.settle()


def shed(model, task, after, saved=False):
    """Stop the task's node after so much run time and a grace of 4 s, and wake it again."""
    model.run(after, tick=min(after, 30))
    node = model.nodes[task.node]
    model.scheduler.vacate(node, "the limit", 5.0, model.now)
    model.now += 4
    model.end(task, "evicted", 0, "", after, saved)
    model.scheduler.vacated(node, (), model.now)
    model.wake(node.name)


def verbs(model, verb):
    return [order for order in model.orders if order.verb == verb]


def test_a_node_whose_task_saves_slowly_costs_its_unsaved_work_and_needs_notice():
    model = Model(PAIR)
    quick, slow = (model.task(model.submit(work=1e4, checkpoint=True)) for _ in range(2))
    model.scheduler.saved(quick, "c", 0, model.now, cost=1.0)
    model.scheduler.saved(slow, "c", 0, model.now, cost=7.0)
    model.run(100, tick=50)
    assert model.demand().vacate_cost == {quick.node: 1, slow.node: 101}
    assert model.demand().needs_notice == {slow.node}


@pytest.mark.parametrize(
    ("job", "seconds"), [({"checkpoint": True}, 60), ({"signal": "TERM", "signal_seconds": 120}, 240)]
)
def test_a_draining_node_gives_notice_at_its_duty_and_takes_no_more(job, seconds):
    model = Model({"a": {"cores": 3}})
    slow, other = model.task(model.submit(work=1e4, **job)), model.submit(work=1e4)
    slow.job.checkpoint_cost = 20.0
    model.set_duty("a", 0.5)
    model.scheduler.saving.drain(["a"], model.now)
    late = model.submit()
    model.run(2)
    assert [(order.task, order.seconds) for order in verbs(model, "notice")] == [(slow.id, seconds)]
    model.end(slow, "evicted", 0, "", 10.0, True)
    assert (model.demand().needs_notice, other.state, late.state) == (frozenset(), "running", "waiting")


def test_a_save_that_outlasts_the_grace_is_given_longer_next_time_and_its_owner_is_told():
    model = Model({"a": {}})
    task = model.task(model.submit(work=1e4, checkpoint=True))
    shed(model, task, 180)
    assert (task.job.checkpoint_cost, model.demand().needs_notice) == (8, {"a"})
    assert "--signal TERM@120" in task.notes[-1]


def test_short_attempts_are_asked_for_a_checkpoint_before_the_periodic_one_is_due():
    model = Model({"a": {}})
    task = model.task(model.submit(work=1e4, checkpoint=True))
    shed(model, task, 180)
    model.run(80, tick=10)
    assert not verbs(model, "save")
    model.run(40, tick=10)
    assert len(verbs(model, "save")) == 1
    model.scheduler.saved(task, "c", 120, model.now, cost=7.0)
    assert task.losses == 0


def test_a_slow_saver_saves_often_while_its_node_is_slowed():
    model = Model({"a": {}})
    task = model.task(model.submit(work=1e4, checkpoint=True))
    model.scheduler.saved(task, "c", 0, model.now, cost=7.0)
    model.run(100, tick=10)
    assert not verbs(model, "save")
    model.set_duty("a", 0.3)
    model.run(1)
    assert len(verbs(model, "save")) == 1


def test_a_job_that_resumes_loses_nothing_and_keeps_its_run_time():
    model = Model({"a": {}})
    task = model.task(model.submit(work=1e4, resumes=True, signal_seconds=0))
    model.run(100, tick=50)
    assert model.demand().vacate_cost == {"a": 1}
    shed(model, task, 180, saved=True)
    assert (task.saved_seconds, task.notes, task.job.checkpoint_cost) == (180, (), 4)


def test_a_job_that_is_shed_every_three_minutes_is_noticed_and_finishes_in_the_night():
    model = Model({"a": {}})
    foresee(model, office_days(1, 1))
    job = model.submit(work=600)
    task = model.task(job)
    for _ in range(3):
        shed(model, task, 180)
    assert (task.state, list(model.scheduler.saving.stuck), model.demand().wants) == ("waiting", [task.id], ())
    assert model.why(job) == "lost its work at 3 stops in a row, and waits 471 min for a quieter time"
    assert "3 stops in a row" in task.notes[-1]
    assert "--resumes" in task.notes[-1]
    model.run(9 * HOUR, until=job, tick=600)
    assert (job.state, job.restarts, model.scheduler.saving.stuck) == ("done", 3, {})


def test_a_resting_task_can_be_cancelled():
    model = Model({"a": {}})
    foresee(model, office_days(1, 1))
    job = model.submit(work=600)
    for _ in range(3):
        shed(model, model.task(job), 180)
    model.scheduler.cancel("1", "ada", model.now)
    model.run(9 * HOUR, tick=HOUR)
    assert (job.state, len(model.starts)) == ("cancelled", 3)


def test_the_node_of_a_task_that_lost_twice_is_the_last_to_be_stopped():
    model = Model(PAIR)
    model.submit(work=1e5, nodes=("a",))
    unlucky = model.task(model.submit(work=1e5))
    for _ in range(2):
        shed(model, unlucky, 180)
    assert model.demand().vacate_cost["b"] > model.demand().vacate_cost["a"]


def test_long_tasks_that_cannot_move_keep_to_the_nodes_that_stay_on():
    model = Model(PAIR)
    foresee(model, office_days(1, 2))
    first, second = (model.submit(work=10 * HOUR, expected_seconds=10 * HOUR) for _ in range(2))
    movable = model.submit(work=60, expected_seconds=10 * HOUR, checkpoint=True)
    assert (first.state, second.state, movable.state) == ("running", "waiting", "running")
    assert [want.nodes for want in model.demand().wants] == [(model.task(first).node,)]
    model.run(8.2 * HOUR, tick=600)
    assert second.state == "running"


def test_a_task_that_is_longer_than_any_night_waits_for_the_evening_and_no_longer():
    model = Model({"a": {}})
    foresee(model, office_days(0, 1))
    job = model.submit(work=HOUR, expected_seconds=50 * HOUR)
    assert "waits 480 min until a node is likely to stay on" in model.why(job)
    model.run(8.2 * HOUR, tick=600)
    assert job.state == "running"


def test_a_safer_node_that_is_held_off_is_not_waited_for():
    model = Model({"best": {"keep": 2.0}, "b": {"keep": 1.0}}, up=False)
    model.state.unavailable = {"best": "held off"}
    model.wake("b")
    foresee(model, office_days(1, 1))
    assert model.submit(work=HOUR, expected_seconds=HOUR).state == "running"
