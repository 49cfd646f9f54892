"""A real Slurm cluster in namespaces of its own: munge, slurmctld, and a slurmd for each node that is on.

Each slurmd is the first process of a PID namespace, so ending it is a power cut: all the node's processes go with it.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from tests.helpers import ROOT, need, until
from tests.slurm import extras

VERSIONS = ("22.05", "24.11")
PREFIX = os.environ.get("WATTHERD_TEST_SLURM")
"""The Slurm that is installed here takes the place of both versions."""
CLIENTS = ("sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"]
# Slurm resolves no name on a machine that has only loopback.
NETWORK = """
hostname localhost; ip link set lo up
ip link add in type veth peer name out; ip address add 192.0.2.1/24 dev in; ip link set in up; ip link set out up
echo ready; exec cat
"""
CONF = """\
ClusterName={name}
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
KillWait=2
"""


class Cluster:
    """`nodes` has each node's words for slurm.conf. `settings` are further lines, with the partitions."""

    def __init__(self, version, nodes, settings):
        self.programs = _programs(version)
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.folder.chmod(0o755)
        self.name = f"t{os.urandom(4).hex()}"
        self.nodes, self.bin, self.conf = list(nodes), self.folder / "bin", self.folder / "slurm.conf"
        self.keep_on = set()
        """Nodes that `power_off` leaves alone."""
        self._daemons = {}
        self._lock = threading.RLock()
        self._version = version
        self.write_conf(nodes, settings)

    def write_conf(self, nodes, settings):
        lines = [CONF.format(name=self.name, folder=self.folder)]
        if self._version != VERSIONS[0] and not PREFIX:
            lines.append(f"PluginDir={self.programs['srun'].parent}/plugins")
        if self.programs["srun"].parent != Path("/usr/bin"):
            (self.folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        for port, (name, words) in enumerate(nodes.items(), 17000):
            lines.append(f"NodeName={name} NodeHostname={name} NodeAddr=127.0.0.1 Port={port} {words}")
        self.conf.write_text(extras.configure("\n".join([*lines, settings, ""]), self.folder))

    def __enter__(self):
        command = ["unshare", "--net", "--uts", "sh", "-ec", NETWORK]
        self._network = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.env)
        try:
            assert self._network.stdout.readline() == b"ready\n"
            self.enter = ["nsenter", f"--target={self._network.pid}", "--net", "--uts"]
            self._write_clients()
            self._start_munge()
            extras.start_accounting(self, self._start)
            self.start_controller()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._daemons)):
            self._end(name)
        self._network.communicate()
        shutil.rmtree(self.folder)

    @property
    def env(self):
        return {"PATH": f"{self.programs['srun'].parent}:/usr/bin:/bin:/usr/sbin", "SLURM_CONF": str(self.conf)}

    @property
    def calls(self):
        """Every client command that has been run, as its name and first argument."""
        return (self.folder / "calls").read_text().splitlines()

    def run(self, program, *arguments, **options):
        command = [self.bin / program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=self.env, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def sbatch(self, *arguments, cwd=None):
        return self.run("sbatch", "--parsable", *arguments, cwd=cwd or self.folder)

    def job(self, id, field="State"):
        return self.run("squeue", "-h", "--states=all", "-j", id, "-O", f"{field}:200")

    def states(self):
        """Each node's state, as a plain `sinfo` shows it."""
        return dict(line.split() for line in self.run("sinfo", "-haN", "-o", "%N %t").splitlines())

    def start_controller(self):
        self._start("slurmctld", [self.programs["slurmctld"], "-D", "-i"])
        ping = [self.bin / "scontrol", "ping"]
        until(lambda: b"UP" in subprocess.run(ping, capture_output=True).stdout, "slurmctld")

    def stop_controller(self):
        """It saves its queue first."""
        self.controller.terminate()
        self.controller.wait(60)
        self._end("slurmctld")

    @property
    def controller(self):
        return self._daemons["slurmctld"]

    def is_on(self, node):
        return node in self._daemons

    def power_on(self, node):
        own = ["unshare", "--pid", "--mount-proc", "--kill-child", "bash", "-c", '"$@"; exit', "init"]
        slurmd = [self.programs["slurmd"], "-D", "-b", "-N", node, "-d", self.programs["slurmstepd"]]
        with self._lock:
            if node not in self._daemons:
                shutil.rmtree(self.folder / f"spool-{node}", ignore_errors=True)
                self._start(node, extras.in_own_cgroups(f"{self.name}-{node}") + own + slurmd)
            else:
                self._show_pid(node)

    def power_off(self, node):
        if node not in self.keep_on:
            self._end(node)

    def log(self, daemon):
        return (self.folder / f"{daemon}.log").read_text(errors="replace")

    def _show_pid(self, node):
        """The agent is outside the node's PID namespace, and needs slurmd's id as it is there."""
        with contextlib.suppress(OSError, IndexError):
            pid, file = self._daemons[node].pid, self.folder / f"slurmd-{node}.pid"
            for _ in ("init", "slurmd"):
                pid = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0]
            if file.read_text() != pid:
                file.write_text(pid)

    def _write_clients(self):
        self.bin.mkdir()
        for name in CLIENTS:
            note = f'echo "{name} $1" >>{self.folder}/calls'
            run = f'SLURM_CONF={self.conf} exec {" ".join(self.enter)} {self.programs[name]} "$@"'
            (self.bin / name).write_text(f"#!/bin/sh\n{note}\n{run}\n")
            (self.bin / name).chmod(0o755)

    def _start_munge(self):
        (self.folder / "munge.key").write_bytes(os.urandom(64))
        (self.folder / "munge.key").chmod(0o600)
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._start("munged", [need("munged"), "-F", "-f", f"--socket={self.folder}/munge.socket", *files])
        until((self.folder / "munge.socket").exists, "munge")

    def _start(self, name, command):
        with self._lock, (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                [*self.enter, *DIE_WITH_PARENT, *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
            )

    def _end(self, name):
        with self._lock:
            if process := self._daemons.pop(name, None):
                process.kill()
                process.wait()
                extras.remove_cgroups(f"{self.name}-{name}")


def _programs(version):
    names = (*CLIENTS, "slurmctld", "slurmd", "slurmstepd")
    if os.geteuid():
        pytest.skip("needs root, for namespaces")
    if PREFIX:
        return {name: Path(PREFIX, "sbin" if name.startswith("slurm") else "bin", name) for name in names}
    if version == VERSIONS[0]:
        return {name: Path(need(name)) for name in names}
    return {name: Path(need(str(ROOT / ".tools" / f"slurm-{version}" / name))) for name in names}
