"""From a reading's arrival to the cards' lower power limits, seen from outside the host.

A real `serve` polls a meter on loopback, and a real agent runs a job on two cards of the stand-in for NVML. The clock
starts as the meter sends a higher reading, and stops when the stand-in has been given the last card's new limit. The
time that a real driver and card then take is not in it.

    python benchmarks/power_limits.py [--trials 100]
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.hardware.lab import GPU_SITE, ORIGINAL, two_cards, work_on
from tests.helpers import until
from tests.host.rig import Rig

SITE = GPU_SITE.replace("watts = 1600", "watts = 4000") + "always_on = true\n"
QUIET, RISEN = 100, 3150
"""The controller soon keeps a wide margin for so many jumps. At the first load the node has room beside that."""


def trial(rig, machine):
    """Seconds from the high reading until both cards have a lower limit."""
    rig.meter.watts = QUIET
    until(lambda: machine.limits() == ORIGINAL, "the limits to rise again")
    time.sleep(random.uniform(0.1, 0.2))
    sent = []
    rig.meter.watts = lambda: sent.append(time.monotonic()) or RISEN
    while max(machine.limits()) >= min(ORIGINAL):
        assert not sent or time.monotonic() < sent[0] + 60, "the limits did not fall"
        time.sleep(0.002)
    return max(card.set_us for card in machine.cards) / 1e6 - sent[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as name:
        machine = two_cards(Path(name))
        os.environ.update(machine.env)
        with Rig(Path(name), SITE, echo=False) as rig:
            id = rig.client.post("/api/jobs", {"command": ["sleep", "3600"], "resources": {"gpu": 2}})["id"]
            until(lambda: rig.client.get(f"/api/jobs/{id}")["state"] == "running", "the job to start")
            work_on(machine, 0)
            time.sleep(3)
            seconds = sorted(trial(rig, machine) for _ in range(trials))
            job = rig.client.get(f"/api/jobs/{id}")
    median, p99, worst = (1000 * seconds[int(share * (trials - 1) + 0.5)] for share in (0.5, 0.99, 1))
    print(f"{trials} rises: median {median:.1f} ms, p99 {p99:.1f} ms, worst {worst:.1f} ms.")
    print(f"The job is {job['state']}, after {job['restarts']} restarts.")


if __name__ == "__main__":
    main()
