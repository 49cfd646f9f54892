"""The soak's site: a real host on a small disk, four local nodes and two emulated boards."""

import contextlib
import itertools
import os
import subprocess
import time

import psutil

from tests.helpers import ROOT, WATTHERD, until
from tests.host.rig import Rig
from wattherd.client.http import HostRefused, HostUnreachable
from wattherd.nodes.local import local_nodes
from wattherd.site import read_site

QUIET_WATTS, BUSY_WATTS, PEAK_WATTS = 100, 700, 900
"""The office leaves room for all nodes, for some of their duty, and for none but the one that is always on."""
BOARDS = ("rack1", "rack2")
SPARED_NODE, SPARED_BOARD = "pc4", "rack2"
SITE = """\
[site]
name = "Soak"
sample_seconds = 1
allow_root_jobs = true

[scheduler]
max_crashes = 100
checkpoint_seconds = 2

[[meters]]
name = "office"
measures = "office"
driver = "http"
url = "METER_URL"
field = "watts"

[[meters]]
name = "kitchen"
measures = "office"
driver = "modbus"
model = "sdm120"
board = "rack1"

[[limits]]
watts = 1000
window_minutes = 1

[[bands]]
up_to_watts = 850
nodes = 4
"""
NODES = """
[[nodes]]
name = "{}"
off_watts = 0
idle_watts = 20
full_watts = 120
boot_seconds = 5
stop_seconds = 2
max_starts_per_day = 10000
driver = "local"
wake_broadcast = "127.0.0.1"
{}
"""
BOARD = """
[[boards]]
name = "{}"
nodes = "{}"
host = "127.0.0.1"
port = {}
host_timeout_seconds = 8
"""


class Lab:
    """The host and all agents but the spared one share the small disk."""

    def __init__(self, folder):
        spared = f'always_on = true\nagent_folder = "{folder / "agents"}"'
        nodes = NODES.format("pc[1-3]", "") + NODES.format(SPARED_NODE, spared)
        boards = BOARD.format("rack1", "pc1", 7412) + BOARD.format("rack2", "pc2", 7413)
        self.rig = Rig(folder, SITE + nodes + boards, echo=False)
        self.data = self.rig.data
        self.agents = local_nodes(read_site(self.rig.site_path), self.data)
        self.boards = {}
        self.office_watts = QUIET_WATTS
        self.served = []
        """The meter's readings with their times. No two are alike, so that each can be found in the history."""
        self._serials = itertools.count(1)
        self.rig.meter.watts = self._read_meter

    def _read_meter(self):
        watts = self.office_watts + next(self._serials) / 2**20
        self.served.append((time.time(), watts))
        return watts

    def __enter__(self):
        self.rig.start()
        for name in BOARDS:
            self.start_board(name)
        return self

    def __exit__(self, *_):
        for board in self.boards.values():
            board.terminate()
            board.wait(30)
        self.rig.close()

    def start_board(self, name):
        path = f"{ROOT / '.tools' / 'bin'}{os.pathsep}{os.environ['PATH']}"
        env = {**self.rig.env, "PATH": path, "TMPDIR": str(self.rig.folder)}
        with (self.rig.folder / f"{name}.log").open("a") as log:
            command = [*WATTHERD, "board", "emulate", name, "--watts", "40"]
            self.boards[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        until(lambda: self.boards[name].poll() is not None or self.firmware(name), f"{name} to start", 120)
        assert self.boards[name].poll() is None, f"{name} did not start"

    def firmware(self, board):
        return _child(self.boards[board].pid, lambda command: "emulate()" in " ".join(command))

    def web_process(self):
        return _child(self.rig.process.pid, lambda command: "--listen" in command)

    def status(self):
        try:
            return self.rig.status()
        except (HostUnreachable, HostRefused):
            return None

    def long_lived(self):
        """The processes in which a leak has time to show."""
        return {
            "control process": psutil.Process(self.rig.process.pid),
            "web process": self.web_process(),
            "agent": psutil.Process(self.agents[SPARED_NODE].pid()),
            "board": self.firmware(SPARED_BOARD),
        }


def _child(pid, fits):
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.Error):
            if fits(child.cmdline()):
                return child
    return None
