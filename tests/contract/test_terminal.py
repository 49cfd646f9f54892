"""`wattherd shell` gives a terminal on a node, whichever engine runs it."""

import os

from tests.helpers import WATTHERD
from tests.shims.window import Window


def test_a_command_has_its_cores_the_windows_size_and_the_keys(rig, tmp_path):
    env = dict(rig.env)
    if cluster := getattr(rig, "slurm", None):
        env |= {**cluster.env, "PATH": f"{cluster.bin}:{os.environ['PATH']}"}
    script = 'echo "on $SLURMD_NODENAME with $SLURM_CPUS_PER_TASK, $(stty size)"; read status; exit $status'
    with Window([*WATTHERD, "shell", "-c2", "-w", "pc2", "sh", "-c", script], cwd=tmp_path, env=env) as window:
        window.expect("on pc2 with 2, 30 100")
        window.type("6\r")
        assert window.status() == 6
