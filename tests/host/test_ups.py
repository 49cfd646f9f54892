"""A UPS on battery sheds the nodes: the rule by itself, and a real host beside NUT's real server.

NUT's upsmon, which shuts machines down, is neither installed nor run.
"""

import contextlib
import getpass
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.helpers import free_port, need, until
from tests.host.rig import SITE, Rig
from wattherd.meters import NoReading
from wattherd.meters.nut import read_flags
from wattherd.server.ups import UpsState
from wattherd.site.ups import Ups


def shedding(statuses, **keys):
    """Play a status every 10 s, with None for a failed read, and mark the times at which the nodes are shed."""
    ups, state, marks = Ups(name="rack", resume_seconds=20.0, **keys), UpsState(), ""
    for n, status in enumerate(statuses):
        state = state.after(ups, status.split(), 10.0 * n) if status else state.after_failure("no answer", 10.0 * n)
        marks += "x" if state.is_shedding else "."
    return marks


@pytest.mark.parametrize(
    ("statuses", "keys", "marks"),
    [
        (["OL", "OB DISCHRG", "OL CHRG", "OL", "OL"], {}, ".xxx."),
        (["OB", "OL", "OB", "OL", "OL", "OL"], {}, "xxxxx."),
        (["OB", "OB", "OL", "OB", "OB", "OB"], {"ride_through_seconds": 20.0}, ".....x"),
        (["OB", "OB LB", "OL LB", "OL LB", "OL LB", "OL", "OL"], {"ride_through_seconds": 600.0}, ".xxxxx."),
        (["OL", None, None, "OL LB", "OB CAL", "OB CAL LB"], {}, ".....x"),
        (["OB", None, None, None], {"ride_through_seconds": 600.0}, ".xxx"),
        (["FSD OL"], {"ride_through_seconds": 600.0}, "x"),
    ],
)
def test_when_the_nodes_are_shed(statuses, keys, marks):
    assert shedding(statuses, **keys) == marks


class Nut(contextlib.ExitStack):
    """upsd on loopback, with a dummy UPS whose status is in a file."""

    def __init__(self):
        super().__init__()
        # A short path, since it holds the driver's socket.
        self.folder, port = Path(self.enter_context(tempfile.TemporaryDirectory())), free_port()
        self.ups = Ups(name="rack", address=f"127.0.0.1:{port}")
        (self.folder / "ups.conf").write_text("[rack]\ndriver = dummy-ups\nport = rack.seq\npollinterval = 1\n")
        (self.folder / "upsd.conf").write_text(f"LISTEN 127.0.0.1 {port}\n")
        (self.folder / "upsd.users").touch()
        self.show("OL")

    def start(self):
        places = dict.fromkeys(("NUT_CONFPATH", "NUT_STATEPATH", "NUT_ALTPIDPATH"), str(self.folder))
        for program, *flags in (("dummy-ups", "-a", "rack"), ("upsd",)):
            command = [need(program), *flags, "-F", "-u", getpass.getuser()]
            process = self.enter_context(subprocess.Popen(command, env=os.environ | places, cwd=self.folder))
            self.callback(process.kill)
            until(lambda: any(path.is_socket() for path in self.folder.iterdir()), "the driver's socket")
        until(self.is_online, "upsd")

    def is_online(self):
        with contextlib.suppress(NoReading):
            return read_flags(self.ups) == {"OL"}

    def show(self, status):
        (self.folder / "next").write_text(f"ups.status: {status}\n")
        (self.folder / "next").replace(self.folder / "rack.seq")


@pytest.mark.firmware
def test_a_host_sheds_its_nodes_while_nuts_ups_is_on_battery(tmp_path):
    def states(status):
        return {node["state"] for node in status["nodes"]}

    with Nut() as nut:
        with pytest.raises(NoReading, match="no NUT server answers"):
            read_flags(nut.ups)
        nut.start()
        with pytest.raises(NoReading, match="UNKNOWN-UPS"):
            read_flags(nut.ups.model_copy(update={"name": "other"}))
        site = f'{SITE}\n[[ups]]\nname = "rack"\naddress = "{nut.ups.address}"\nresume_seconds = 0.5\n'
        with Rig(tmp_path, site) as rig:
            rig.wattherd("submit", "--", "sleep", "600")
            rig.until(lambda status: "running" in states(status))
            nut.show("OB DISCHRG")
            status = rig.until(lambda status: states(status) == {"stopped"})
            assert "UPS rack is on battery" in status["reason"]
            assert any("UPS rack is on battery" in alarm["text"] for alarm in status["alarms"])
            nut.show("OL CHRG")
            rig.until(lambda status: "running" in states(status) and not status["alarms"])
