"""The agent finds slurmd as the stock systemd unit starts it."""

import subprocess
import sys

import pytest

from tests.slurm.cluster import VERSIONS, Cluster

# It runs in a PID namespace of its own, beside the two slurmd that it starts.
NODE = """
import os, socket, subprocess, sys
from wattherd_scheduler.agent.slurm.slurmd import find_slurmd
pid_file, *slurmd = sys.argv[1:]
systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
os.environ["NOTIFY_SOCKET"] = os.path.join(os.path.dirname(pid_file), "notify")
systemd.bind(os.environ["NOTIFY_SOCKET"])
systemd.settimeout(30)
ours, other = (subprocess.Popen([*slurmd, *name]) for name in (["-N", "pc1"], ["-Npc2"]))
said = b""
while said.count(b"READY=1") < 2:
    said += systemd.recv(200)
print(os.path.exists(pid_file), find_slurmd(pid_file, "pc1") == [ours.pid], find_slurmd(pid_file, "pc3"))
"""


@pytest.mark.slurm
def test_slurmd_is_found_without_a_pid_file():
    with Cluster(VERSIONS[1], {"pc1": "CPUs=1", "pc2": "CPUs=1"}, "PartitionName=all Nodes=ALL") as cluster:
        slurmd = [cluster.programs["slurmd"], "--systemd", "-d", cluster.programs["slurmstepd"]]
        own = [*cluster.enter, "unshare", "--pid", "--mount-proc", "--kill-child"]
        command = [*own, sys.executable, "-c", NODE, cluster.folder / "slurmd-pc1.pid", *slurmd]
        done = subprocess.run(command, env=cluster.env, capture_output=True, text=True, timeout=60)
    assert done.stdout == "False True []\n", done.stderr
