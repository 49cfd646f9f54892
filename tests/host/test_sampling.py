"""The history's samples behind a meter that seldom speaks."""

import pytest

from tests.store.fill import SITE
from wattherd.control import Controller, Observation, Orders
from wattherd.control.messages import MeterFinding, MeterTiming, PastLoad, Status
from wattherd.server.recording import Sampler


def play(sampler, readings, turns=None, unknown=(), findings=()):
    """The start and length of each sample, with a turn each second."""
    samples = []
    for time in turns or range(readings[0], readings[-1] + 1):
        building, office = (None, None) if time in unknown else (700, 500)
        status = Status(time, building, office, 200, None, "", 1, (), (), (), meter_findings=findings)
        samples.append(sampler.step(SITE, status, None, time in readings))
    return [(sample.time, sample.seconds) for sample in samples if sample]


def test_a_reading_a_minute_leaves_no_gap():
    assert play(Sampler(), [1000, 1060, 1121]) == [(990, 10), (1000, 60), (1060, 61)]


def test_a_silent_meter_and_a_stalled_host_leave_one():
    assert play(Sampler(), [1000, 1060], unknown=range(1020, 1060)) == [(990, 10), (1050, 10)]
    assert play(Sampler(), [1000, 1060], turns=[1000, 1060]) == [(990, 10), (1050, 10)]


def test_a_slow_meter_may_miss_a_reading_as_a_prompt_one_may():
    slow = (MeterFinding("mains", MeterTiming(refresh_seconds=60), "assumed"),)
    assert play(Sampler(), [1000, 1120], unknown=range(1100, 1120), findings=slow) == [(990, 10), (1000, 120)]


def test_samples_on_their_way_to_the_history_are_added_to_it():
    play(sampler := Sampler(), [1000, 1010, 1020])
    assert sampler.bring_up_to_date([PastLoad(1000, 10, 1, 2)]) == [(1000, 10, 1, 2), (1010, 10, 500, 200)]


@pytest.mark.parametrize("every", [30, 60])
def test_the_energy_is_right_behind_the_real_controller(every):
    controller, sampler, samples = Controller(SITE), Sampler(), []
    for time in range(3601):
        watts = {} if time % every else {"mains": 2000 + time % 7}
        controller.decide(Observation(time, watts, {}, orders=Orders(paused=True)))
        samples.append(sampler.step(SITE, controller.status(), None, bool(watts)))
    hour = [sample for sample in samples if sample and sample.time >= 0]
    assert sum(sample.seconds for sample in hour) == 3600
    assert sum(sample.seconds * (sample.office + sample.cluster) for sample in hour) / 3600 == pytest.approx(
        2003, abs=1
    )
