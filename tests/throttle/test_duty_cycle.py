"""The timing of pauses, on a virtual clock."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattherd_scheduler.throttle.duty_cycle import DutyCycle


def play(jobs, duty_at, seconds, late=lambda running: 0.0):
    """Each job's share of run time, and how many ran after each wake-up."""
    now = start = 1000.03
    rhythms = [DutyCycle(0.1, now) for _ in range(jobs)]
    counts = []
    while now < start + seconds:
        for lane, rhythm in enumerate(rhythms):
            rhythm.record(rhythm.should_run(duty_at(now - start), lane, now), now)
        counts.append(sum(rhythm.running for rhythm in rhythms))
        now = min(now + 1, *(rhythm.next_edge() for rhythm in rhythms)) + late(counts[-1])
    return [rhythm.run_seconds(now) / (now - start) for rhythm in rhythms], counts


def test_eight_jobs_at_a_quarter_run_two_at_any_moment():
    shares, counts = play(8, lambda _: 0.25, 10)
    assert set(counts) == {2}
    assert shares == pytest.approx([0.25] * 8, abs=0.003)


@given(st.integers(1, 12), st.integers(1, 19))
def test_the_number_that_run_varies_by_at_most_one(jobs, twentieths):
    _, counts = play(jobs, lambda _: twentieths / 20, 1)
    assert set(counts) <= {math.floor(jobs * twentieths / 20), math.ceil(jobs * twentieths / 20)}


@pytest.mark.parametrize("duty", [0, 0.002, 0.1, 0.5, 0.9, 1])
def test_a_pause_that_starts_late_is_made_up_for(duty):
    chance = random.Random(1)
    shares, _ = play(1, lambda _: duty, 100, late=lambda running: chance.uniform(0, 0.008) * running)
    assert shares == pytest.approx([duty], abs=0.001)


def test_a_duty_that_changes_all_the_time_gives_its_mean():
    shares, _ = play(4, lambda age: (0.2, 0.7)[int(age / 0.73) % 2], 146)
    assert shares == pytest.approx([0.45] * 4, abs=0.02)


def test_a_suspended_machine_earns_no_run_time_for_later():
    rhythm = DutyCycle(0.1, 0.0)
    rhythm.record(rhythm.should_run(0.3, 0, 0.05), 0.05)
    rhythm.record(rhythm.should_run(0.3, 0, 3600.01), 3600.01)
    assert rhythm.next_edge() == pytest.approx(3600.03)
