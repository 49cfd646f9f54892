"""Estimated starts and ends, against what the scheduler then does."""

import pytest

from tests.helpers import until
from tests.scheduler.model import Model
from wattherd_scheduler.api.estimates import MAX_JOBS, estimate
from wattherd_scheduler.api.outlook import Outlook, Slot
from wattherd_scheduler.builtin.core.backlog import backlog

WEEK = 7 * 86400.0


def cluster(*slots, cores=4):
    model = Model({"a": {"cores": cores}})
    model.scheduler.saving.set_outlook(Outlook([Slot(*slot, 1) for slot in slots or [(WEEK, cores)]]), model.now)
    return model


def foreseen(model):
    starts, ends = estimate(backlog(model.state, model.now))
    return tuple({id: when - model.now for id, when in times.items()} for times in (starts, ends))


def test_at_full_power_the_estimates_are_what_happens():
    model = cluster()
    jobs = [
        model.submit(work=100, expected_seconds=100, cores=3),
        model.submit([1.0] * 10, work=50, expected_seconds=50, cores=2, at_once=1),
        model.submit(work=30, time_limit=30, after_ok=("2",)),
        model.submit(work=10, expected_seconds=10, begin=model.now + 1000),
    ]
    began, (starts, ends) = model.now, foreseen(model)
    model.run(until=jobs[-1], tick=10)
    assert ends == pytest.approx({str(job.number): job.ended - began for job in jobs})
    assert starts == pytest.approx({str(job.number): job.started - began for job in jobs[1:]})


def test_work_slows_and_waits_as_the_outlook_says():
    model = cluster((100, 2), (1000, 0), (WEEK, 4))
    for _ in range(2):
        model.submit(work=200, expected_seconds=200, cores=4, checkpoint=True)
    assert foreseen(model) == ({"2": 1150}, {"1": 1150, "2": 1350})


def test_nothing_is_made_up_for_a_held_job_or_one_of_unknown_length_or_those_behind_it():
    model = cluster()
    model.submit(expected_seconds=10, cores=4)
    model.submit(expected_seconds=10, hold=True)
    model.submit(cores=4)
    model.submit(expected_seconds=10, cores=4)
    assert foreseen(model) == ({"3": 10}, {"1": 10})


def test_a_gang_that_needs_a_held_node_is_told_so_and_has_no_estimate():
    model = Model({"a": {"cores": 4}, "b": {"cores": 4}}, up=False)
    model.scheduler.saving.set_outlook(Outlook([Slot(WEEK, 8, 2)]), model.now)
    model.wake("b")
    job = model.submit(expected_seconds=10, node_count=2)
    assert "1" in foreseen(model)[0]
    model.state.unavailable = {"a": "held off"}
    assert foreseen(model) == ({}, {})
    assert model.why(job) == "needs 2 nodes at once, and has room on 1: a: held off"


def test_earlier_jobs_of_the_same_kind_count_for_more_than_the_time_limit():
    model = cluster()
    model.run(until=model.submit(work=60, time_limit=3600), tick=60)
    model.submit(work=60, time_limit=3600)
    assert foreseen(model)[1] == {"2": 60}


def test_a_second_owner_does_not_wait_for_the_end_of_a_large_array():
    model = cluster()
    model.submit([1.0] * 20_000, work=10, expected_seconds=10)
    model.submit(work=10, expected_seconds=10, owner="bob")
    starts, ends = foreseen(model)
    assert (starts["2"], ends["1"]) == (10, pytest.approx(50_000, rel=0.1))


def test_only_the_front_of_a_long_queue_is_read():
    model = cluster()
    model.check = lambda: None
    for _ in range(MAX_JOBS + 100):
        model.submit(expected_seconds=10)
    assert MAX_JOBS <= len(backlog(model.state, model.now).waiting) <= MAX_JOBS + 10


def test_the_engine_shows_estimates_until_a_job_has_ended(shared):
    shared.engine.set_outlook(Outlook([Slot(WEEK, 2, 2)]))
    job = shared.shell("true", expected_seconds=100, begin=(begin := shared.engine.loop.now() + 500))
    until(lambda: shared.jobs.get(job).estimated_end)
    view = shared.jobs.get(job)
    assert (view.estimated_start, view.estimated_end) == pytest.approx((begin, begin + 100), abs=0.01)
    assert shared.jobs.cancel(job, "ada").estimated_end is None
