"""The example in examples/mpi on the lab's nodes, under a real host."""

import contextlib
import os
import re

from tests.helpers import ROOT, need, until
from tests.nodes.host import Host
from tests.nodes.lab import run

FLAVOURS = ("mpich", "openmpi")
OVER_TCP = {"UCX_TLS": "tcp,self", "OMPI_MCA_btl": "tcp,self", "OMPI_MCA_pml": "ob1"}
"""The lab's nodes share a kernel, so MPI might try to reach another's memory."""
QUIET_OFFICE = 100


def build(flavour, folder):
    run(need(f"mpicc.{flavour}"), "-O2", "-o", folder / "stencil", ROOT / "examples/mpi/stencil.c")


def checksum(output):
    return re.search(r"^checksum (\w+)$", output, re.MULTILINE)[1]


def checksum_of_one_rank(folder, steps):
    """Run the MPICH build here, with no launcher and no wattherd."""
    folder.mkdir()
    build("mpich", folder)
    run("./stencil", "prepare", "0", cwd=folder)
    return checksum(run("./stencil", "run", str(steps), "0", cwd=folder, env=os.environ | OVER_TCP))


class Site:
    """Four nodes of 60 to 100 W under a limit of 1,000 W. They share no folder with the job."""

    def __init__(self, lab, host, nodes):
        self.lab, self.host, self.nodes = lab, host, {node.name: node for node in nodes}

    @classmethod
    @contextlib.contextmanager
    def open(cls, lab):
        nodes = [lab.node(f"pc{n}") for n in range(1, 5)]
        table = lab.site_table(nodes, cores=1, max_starts_per_day=1000)
        with Host(lab, "[scheduler]\nlost_seconds = 1\n" + table) as host:
            yield cls(lab, host, nodes)

    def submit(self, flavour, steps, pause, *flags):
        build(flavour, self.host.folder)
        command = (need(f"mpiexec.{flavour}"), "./stencil", "run", str(steps), "0", str(pause))
        flags = ("--nodes=3", "--ntasks-per-node=1", "--send=stencil", "--prepare=./stencil prepare 0", *flags)
        flags = ("--checkpoint", *flags)
        return self.host.run("submit", *flags, "--", *command, env=self.host.env | OVER_TCP).strip()

    def await_run(self, job, count):
        """Wait until the job's ranks have begun so many times, and return its nodes."""
        until(lambda: self.host.output(job).count("on 3 ranks") >= count, f"run {count}", timeout=120)
        view = self.host.job(job)
        return [view["node"], *view["peers"]]

    def throttle(self, names):
        """Leave three nodes the watts for about half their duty."""
        self.host.meter.watts = 735
        until(lambda: all(0 < self.host.node(name)["duty"] < 0.9 for name in names), "the nodes to be slowed")

    def rise(self, job, names):
        """Have the office leave no room for the gang, and then room on all nodes but the first of those it had."""
        self.host.meter.watts = 990
        until(lambda: self.host.job(job)["state"] != "running", "the gang to give way")
        self.host.hold(names[0], "off")
        self.host.await_state(names[0], "stopped")
        self.host.meter.watts = QUIET_OFFICE
