"""The parts of one job on machines whose clocks differ."""

from wattherd_scheduler.throttle.duty_cycle import DutyCycle


def awake(skew, origin):
    """Return the milliseconds of a common time in which a job at half duty runs, on a clock that is `skew` ahead."""
    cycle, times = DutyCycle(0.2, skew), set()
    for ms in range(2000):
        cycle.record(cycle.should_run(0.5, 0, skew + ms / 1000, origin), skew + ms / 1000)
        times |= {ms} if cycle.running else set()
    return times


def test_jobs_with_one_origin_sleep_at_the_same_moments():
    first = awake(0.0, 0.0)
    assert len(first & awake(77.7, origin=77.7)) > 980
    assert len(first & awake(77.7, origin=0.0)) < 40
