"""A real host and agent on a machine with two cards of the stand-in, which the tests and the benchmark share."""

from tests.hardware.machine import FakeMachine
from tests.host.rig import SITE

ORIGINAL, SAFE = [400, 380], [120, 120]
QUIET, RISEN = 100, 750
"""At the first office load the node has room for all. At the second, lower power limits are enough to make it fit."""
GPU_SITE = (
    SITE.partition("[[limits]]")[0]
    + """
[[limits]]
watts = 1600

[[nodes]]
name = "gpu1"
cores = 2
gpus = 2
gpu_min_watts = 120
idle_watts = 200
full_watts = 950
boot_seconds = 1
stop_seconds = 1
driver = "local"
"""
)


def two_cards(folder):
    """An administrator has lowered the second."""
    machine = FakeMachine(folder / "machine")
    for limit in ORIGINAL:
        machine.add_nvidia(limit=limit)
    return machine


def work_on(machine, pid):
    """Play the cards' side of a job that would draw all that it can."""
    for card in machine.cards:
        card.wanted_mw, card.pid = 400_000, pid
