"""A host with two local nodes, and the look-alikes at the front of the PATH."""

import contextlib
import os
import subprocess

from tests.host.rig import SITE, Rig


class Commands:
    """Runs Slurm's commands, or their look-alikes, from a folder of them."""

    def __init__(self, bin, env):
        self.bin, self.env = bin, env

    def __call__(self, program, *arguments, status=0, env=None, **options):
        command, env = [self.bin / program, *map(str, arguments)], {**self.env, **(env or {})}
        done = subprocess.run(command, capture_output=True, text=True, timeout=90, env=env, **options)
        assert status in (None, done.returncode), (command, done.stderr)
        return done


@contextlib.contextmanager
def host_with_shims(folder, site=SITE):
    with Rig(folder, site) as rig:
        assert rig.wattherd("shims", folder / "bin").returncode == 0
        rig.slurm = Commands(folder / "bin", {**rig.env, "PATH": f"{folder / 'bin'}:{os.environ['PATH']}"})
        yield rig


def hold(rig, node, state):
    """Switch a node on or off, and wait until it is."""
    rig.client.post(f"/api/nodes/{node}/hold", {"state": state})
    wanted = "running" if state == "on" else "stopped"
    rig.until(lambda status: any((each["name"], each["state"]) == (node, wanted) for each in status["nodes"]))
