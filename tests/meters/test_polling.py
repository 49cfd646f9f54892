"""The poller, and the meters that need no device."""

import contextlib
import dataclasses

import psutil
import pytest

from tests.helpers import until
from wattherd.errors import UserError
from wattherd.meters import NoReading, Poller, open_meter, probe_meter
from wattherd.meters.values import Converter
from wattherd.site.meters import Meter


def spec(name="m", **keys):
    return Meter(name=name, measures="building", **keys)


def test_a_stuck_meter_holds_up_no_other_and_recovers(site, device):
    device.routes |= {"/stuck": lambda _: device.over.wait(60) and 1, "/quick": 2, "/absurd": 1e30}
    meters = [
        spec(name, driver="http", url=f"{device.url}/{name}", timeout_seconds=60.0) for name in ("stuck", "quick")
    ]
    meters += [spec("absurd", driver="http", url=f"{device.url}/absurd"), spec("far", board="rack")]
    readings = []
    with contextlib.closing(Poller(dataclasses.replace(site, meters=meters), readings.append, period=0.02)) as poller:
        poller.start()
        until(lambda: sum(reading.watts == 2 for reading in readings) >= 5)
        assert until(lambda: [r for r in readings if r.meter == "absurd"])[0].watts is None
        assert {reading.meter for reading in readings} == {"quick", "absurd"}
        device.over.set()
        assert until(lambda: [r for r in readings if r.meter == "stuck"])[0].watts == 1


def test_a_probe_gives_watts_or_the_cause(site):
    assert probe_meter(spec(driver="command", command="echo 12"), site).watts == 12
    assert "has no driver" in probe_meter(spec(), site).cause
    with pytest.raises(UserError, match="read by board rack"):
        open_meter(spec(board="rack"), site)


def test_replay_plays_by_the_clock_and_starts_again(site, tmp_path):
    (tmp_path / "day.csv").write_text("time,watts\n2024-01-01T00:00Z,1\n2024-01-01T00:01Z,2\n2024-01-01T00:02Z,-3\n")
    clock = iter([500, 529, 530, 589, 590])
    opened = open_meter(spec(driver="replay", file="day.csv", speed=2.0, scale=10.0), site, lambda: next(clock))
    assert [opened.read() for _ in range(5)] == [10, 10, 20, -30, 10]


@pytest.mark.parametrize(
    ("keys", "watts"),
    [
        ({"command": "echo ' -12.5'"}, -12.5),
        ({"command": "echo 1.5 kW"}, 1500),
        ({"command": ["echo", '{"a": 3, "b": "$x;"}'], "field": "a"}, 3),
    ],
)
def test_a_command(meter, keys, watts):
    assert meter("command", **keys).read() == watts


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("true", 'output is "", not a number'),
        ("echo 1,234", "not a number"),
        ("echo 1; echo 2", "not a number"),
        ("echo 0; echo no bmc >&2; exit 3", 'status 3: "no bmc"'),
        ("yes", "more than 1 MB"),
        (["./absent", "x"], "cannot be started"),
    ],
)
def test_a_command_that_fails(meter, command, cause):
    with pytest.raises(NoReading, match=cause):
        meter("command", command=command).read()


def test_a_command_that_hangs_is_ended_with_its_children(meter, tmp_path):
    opened = meter("command", command="sleep 60 & echo $! > p; mv p pid; wait", timeout_seconds=0.2)

    def hangs():
        with pytest.raises(NoReading, match=r"more than 0\.2 s"):
            opened.read()
        return (tmp_path / "pid").exists()

    def ended():
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(int((tmp_path / "pid").read_text())).status() == psutil.STATUS_ZOMBIE
        return True

    assert until(hangs)
    assert until(ended)


def test_a_counter_that_restarts_is_a_gap_and_never_negative():
    clock = iter(range(0, 10**6, 60_000))
    converter = Converter(spec(unit="kWh"), lambda: next(clock))
    outcomes = []
    for total in (812.2, 812.3, 812.4, 0.0, 0.1, 0.2, 0.2, 0.2):
        try:
            outcomes.append(round(converter.to_watts(total)))
        except NoReading as missing:
            outcomes.append(str(missing)[:21])
    wait = "the count must rise t"
    assert outcomes == [wait, wait, 6000, "the counter went back", wait, 6000, 6000, "the count stands stil"]
