"""The whole chain on a LAN of network namespaces: meter, firmware, host, wake packet, node, job and stop code."""

import contextlib
import os
import re
import signal
import time

import pytest

from tests.helpers import need, until
from tests.nodes.host import Host
from tests.nodes.lab import HOST_ADDRESS, PYTHON, Lab, run
from wattherd.boards.admin import RemoteAdmin
from wattherd.boards.emulate import emulated
from wattherd.store.history import History

pytestmark = [pytest.mark.firmware, pytest.mark.ssh]

SITE = """\
[site]
sample_seconds = 1

[scheduler]
lost_seconds = 600

[[meters]]
name = "office"
measures = "office"
driver = "modbus"
model = "sdm120"
board = "rack1"
timeout_seconds = 5

[[bands]]
up_to_watts = 600
nodes = 2

[[bands]]
up_to_watts = 900
nodes = 1

[[boards]]
name = "rack1"
nodes = "pc1,pc2"
host_timeout_seconds = 6

"""
# Its place is the list of the nodes that it has run on. It saves that only when asked.
JOB = """
import os, pathlib, signal, time
saved = pathlib.Path(os.environ["WATTHERD_CHECKPOINT_DIR"], "place")
place = (saved.read_text() + " " if saved.exists() else "") + os.environ["WATTHERD_NODE"]
signal.signal(signal.SIGUSR1, lambda *_: (saved.write_text(place), saved.with_name(".done").touch()))
print(place, flush=True)
while not os.path.exists("end-" + os.environ["WATTHERD_JOB_ID"]):
    time.sleep(0.1)
"""
# In the LAN's switch: on the way to the host, and on the way to any other machine.
LOSS = """
add table bridge lossy
add chain bridge lossy {hook} {{ type filter hook {hook} priority 0; }}
add rule bridge lossy {hook} numgen random mod 100 < {percent} counter drop
"""
PATIENCE = 240


class Building:
    """The host, two nodes that are off, and the firmware under MicroPython, each in a namespace of its own."""

    def __init__(self, stack, folder):
        self.lab = lab = stack.enter_context(Lab(folder))
        stack.enter_context(lab.inside())
        self.nodes = {name: lab.node(name) for name in ("pc1", "pc2")}
        self.host = host = Host(lab, "")
        host.write_site(SITE + lab.site_table(list(self.nodes.values()), boot_seconds=60))
        host.url = f"http://{HOST_ADDRESS}:8080"
        stack.enter_context(host)
        rack = lab.machine("rack1")
        with rack.inside():
            self.board = stack.enter_context(emulated(RemoteAdmin(host.client), "rack1", {None: 100}, {}))
        stack.callback(lambda: print(*self.board.status()["log"], sep="\n"))

    def lose(self, percent):
        """Of every kind of frame, each way: codes, wake packets, SSH and ARP."""
        for hook in ("input", "postrouting"):
            run(*self.lab.enter, need("nft"), "-f", "-", input=LOSS.format(hook=hook, percent=percent))

    def lost(self):
        return [int(n) for n in re.findall(r"packets (\d+)", run(*self.lab.enter, need("nft"), "list", "ruleset"))]

    def wait(self, condition, what):
        return until(lambda: condition() or time.sleep(0.2), what, PATIENCE)

    def office(self, watts):
        self.board.show(None, watts)
        self.wait(lambda: self.board.status()["meters"][0][2] == 10 * watts, f"the board to read {watts} W")

    def on(self):
        return [name for name, node in self.nodes.items() if node.state != "off"]

    def logged(self, words):
        return any(words in text for _, text in RemoteAdmin(self.host.client).log("rack1"))


@pytest.fixture
def building(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(need("micropython")), prepend=os.pathsep)
    with contextlib.ExitStack() as stack:
        yield Building(stack, tmp_path)


def work_wakes_both_nodes(building):
    """Returns the job on each."""
    host = building.host
    building.wait(lambda: host.status()["office_watts"] == 100, "the meter's watts at the host")
    assert [node.events for node in building.nodes.values()] == [[], []]
    jobs = [host.submit(PYTHON, "-c", JOB, checkpoint=True) for _ in building.nodes]
    building.wait(lambda: all(map(host.output, jobs)), "both jobs to run")
    for name, node in building.nodes.items():
        assert node.events[:2] == ["wake packet", "boot"]
        building.wait(lambda name=name: building.logged(f"{name} is running"), "the boot code")
        assert building.logged(f"{name} is waking: the host's order")
    return {host.output(job).split()[0]: job for job in jobs}


def a_busy_office_moves_a_job(building, jobs):
    """Returns the node that was stopped, and the one that its job is on now."""
    host = building.host
    building.office(700)
    building.wait(lambda: len(building.on()) == 1, "a node to go off")
    (kept,) = building.on()
    (shed,) = building.nodes.keys() - {kept}
    building.wait(lambda: host.node(shed)["state"] == "stopped", "the host to know it")
    assert building.logged(f"{shed} is stopping: the host's order")
    assert building.nodes[shed].events[-1] == "poweroff"
    (building.lab.shared / f"end-{jobs[kept]}").touch()
    building.wait(lambda: f"{shed} {kept}" in host.output(jobs[shed]), "the job to go on from its checkpoint")
    return shed, kept


def the_board_holds_the_bands_alone(building, kept):
    """Returns the loads that the host has missed."""
    building.host.stop(signal.SIGKILL)
    building.wait(lambda: building.board.status()["alone"], "the board to miss its host")
    for watts in (within := [810, 820, 830]):
        building.office(watts)
    assert (building.on(), building.board.status()["nodes"].count("r")) == ([kept], 1)
    building.office(1200)
    building.wait(lambda: not building.on() and building.board.status()["nodes"] == "ss", "the last node to go off")
    for watts in (quiet := list(range(110, 140, 10))):
        building.office(watts)
    assert (building.on(), building.board.status()["nodes"]) == ([], "ss")
    return [*within, 1200, *quiet]


@pytest.mark.parametrize("percent_lost", [0, 20])
def test_from_the_meter_to_a_moved_job_and_through_the_hosts_death(building, percent_lost):
    host = building.host
    assert building.board.interpreter == "MicroPython"
    building.lose(percent_lost)
    jobs = work_wakes_both_nodes(building)
    shed, kept = a_busy_office_moves_a_job(building, jobs)
    died = time.time()
    missed = the_board_holds_the_bands_alone(building, kept)
    building.office(100)

    returned = time.time()
    host.start()

    def history():
        watts = (reading.watts for reading in History(host.data).readings(died, returned))
        return [value for value in dict.fromkeys(watts) if value not in (700, 100)]

    building.wait(lambda: history() == missed, "the readings that the host has missed")
    building.wait(lambda: building.logged(f"{kept} is stopping: the bands allow 0"), "the board's log")
    (building.lab.shared / f"end-{jobs[shed]}").touch()
    host.hold(kept, "on")  # Its disk has the checkpoint that the job wrote at the stop code.
    building.wait(lambda: all(host.job(job)["state"] == "done" for job in jobs.values()), "the work to be finished")
    assert host.output(jobs[shed]).splitlines()[-1].split()[:-1] == [shed, kept]
    assert [node.systemctl_calls for node in building.nodes.values()] == [[], []]
    assert [frames > 0 for frames in building.lost()] == [percent_lost > 0] * 2
