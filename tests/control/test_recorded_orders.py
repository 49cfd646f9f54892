"""`decide` gives the recorded orders on a recorded input, so that no tidying changes the controller by accident.

After a change that is meant to alter the orders, record them again: python -m tests.control.test_recorded_orders
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.control.building import Building, Lag, restless
from wattherd.control.messages import MeterTiming
from wattherd.site import read_site

SITE = Path(__file__).with_name("samples") / "site.toml"
RECORD = SITE.with_name("decide.jsonl")


def orders_for(observations):
    command = [sys.executable, "-m", "wattherd", "decide", "--site", SITE]
    output = subprocess.check_output(
        command, input="".join(json.dumps(each) + "\n" for each in observations), text=True
    )
    return [{key: json.loads(line)[key] for key in ("start", "stop", "duty")} for line in output.splitlines()]


def test_decide_gives_the_recorded_orders():
    observations, recorded = zip(*map(json.loads, RECORD.read_text().splitlines()), strict=True)
    assert any(orders["stop"] for orders in recorded)
    duty, recorded_duty = {}, {}
    for orders, expected in zip(orders_for(observations), recorded, strict=True):
        assert (orders["start"], orders["stop"]) == (expected["start"], expected["stop"])
        # Another processor may round a duty to the next thousandth.
        duty, recorded_duty = duty | orders["duty"], recorded_duty | expected["duty"]
        assert duty == pytest.approx(recorded_duty, abs=0.0015)


def record():
    """Play 45 minutes behind a late meter that loses some readings, on nodes that draw more than stated."""
    building, office, observations = Building(read_site(SITE), real_watts=1.1), restless(), []
    lag = Lag(building, MeterTiming(delay_seconds=20))
    for n in range(270):
        watts = {name: round(value, 1) for name, value in lag({}).items() if n % 40 != 39}
        observations.append({"time": building.time, "watts": watts, "nodes": building.news})
        building.readings = watts
        building.step(office(building.time))
    RECORD.write_text(
        "".join(json.dumps(pair) + "\n" for pair in zip(observations, orders_for(observations), strict=True))
    )


if __name__ == "__main__":
    record()
