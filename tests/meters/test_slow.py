"""Sources that speak seldom, or fall silent. Their minutes pass on a clock of the test's own."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.helpers import until
from tests.meters.test_mqtt import broker  # noqa: F401
from tests.meters.test_wired import outcome
from wattherd.meters import values
from wattherd.meters.interfaces import Pending

POLL_SECONDS = 10


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(values, "time", clock)
    return clock


def play(clock, read, until_seconds):
    """What each poll gives, by its time."""
    outcomes = {}
    for clock.seconds in range(0, until_seconds, POLL_SECONDS):
        outcomes[clock.seconds] = read()
    return outcomes


def first_fault(outcomes):
    return min(time for time, result in outcomes.items() if isinstance(result, str))


def unless_pending(opened):
    try:
        return opened.read()
    except Pending:
        return None
    except values.NoReading as missing:
        return str(missing)


@pytest.fixture
def sensor(meter, device, monkeypatch):
    """Opens a sensor of Home Assistant, whose clock is two minutes slow. `report` gives its state and that's time."""
    monkeypatch.setenv("TOKEN", "abc")
    began = datetime.now(UTC) - timedelta(minutes=2)

    def make(report, **keys):
        def state(_):
            value, seconds = report()
            stamp = (began + timedelta(seconds=seconds)).isoformat()
            return {"state": str(value), "last_reported": stamp, "last_updated": stamp}

        device.routes["/api/states/s"] = state
        return meter("home-assistant", url=device.url, entity="s", secret_env="TOKEN", **keys)

    return make


def test_a_total_in_home_assistant_is_timed_by_its_stamps_and_not_by_the_polls(clock, sensor):
    opened = sensor(lambda: (seconds := clock.seconds // 25 * 25, seconds), unit="Wh")
    assert set(play(clock, lambda: unless_pending(opened), 300).values()) == {None, 3600}


@pytest.mark.parametrize(("interval", "silent"), [(10, 30), (30, 80), (60, 150)])
def test_a_running_total_holds_its_mean_until_it_falls_silent(clock, meter, device, interval, silent):
    device.routes["/"] = lambda _: 1000 + min(clock.seconds, 300) // interval * interval
    opened = meter("http", url=device.url, unit="Wh")
    outcomes = play(clock, lambda: unless_pending(opened), 500)
    assert first_fault(outcomes) == 300 + silent
    assert {outcomes[time] for time in range(2 * interval, 300 + silent, POLL_SECONDS)} == {3600}


@pytest.mark.firmware
@pytest.mark.parametrize(("interval", "silent"), [(30, 80), (60, 150)])
def test_mqtt_is_not_at_fault_until_it_falls_silent(clock, meter, broker, interval, silent):  # noqa: F811
    opened = meter("mqtt", **broker.keys, secret_env="RIGHT")
    until(lambda: broker.send("1") and opened.read())

    def read():
        if clock.seconds % interval == 0 and clock.seconds <= 300:
            broker.send(str(clock.seconds + 2))
            until(lambda: opened.read() == clock.seconds + 2)
        return outcome(opened)

    assert first_fault(play(clock, read, 500)) == 300 + silent
