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
QUIET_OFFICE, BUSY_OFFICE, FULL_OFFICE = 100, 680, 990
"""Under the limit of 1,000 W, these leave three nodes of 60 to 100 W full duty, about half, and nothing."""


def build(flavour, folder, name="stencil"):
    run(need(f"mpicc.{flavour}"), "-O2", "-o", folder / name, ROOT / "examples/mpi/stencil.c")


def checksum(output):
    return re.search(r"^checksum (\w+)$", output, re.MULTILINE)[1]


def checksum_of_one_rank(folder, steps):
    """Run the MPICH build here, with no launcher and no wattherd."""
    folder.mkdir()
    build("mpich", folder)
    run("./stencil", "prepare", "0", cwd=folder)
    return checksum(run("./stencil", "run", str(steps), "0", cwd=folder, env=os.environ | OVER_TCP))


class Site:
    """Four nodes, which cannot log in to each other. Its jobs use no shared folder."""

    def __init__(self, host, nodes):
        self.host, self.nodes = host, {node.name: node for node in nodes}

    @classmethod
    @contextlib.contextmanager
    def open(cls, lab, cores=1):
        nodes = [lab.node(f"pc{n}") for n in range(1, 5)]
        table = lab.site_table(nodes, cores=cores, max_starts_per_day=1000)
        with Host(lab, "[scheduler]\nlost_seconds = 1\n" + table) as host:
            yield cls(host, nodes)

    def submit(self, flavour, arguments):
        """Submit the example on three nodes. `arguments` follow its word "run" in a shell."""
        build(flavour, self.host.folder, flavour)
        flags = ("--nodes=3", "--ntasks-per-node=1", "--checkpoint", f"--send={flavour}")
        line = f"{need(f'mpiexec.{flavour}')} ./{flavour} run {arguments}"
        words = (*flags, f"--prepare=./{flavour} prepare 0", "--", "sh", "-c", line)
        return self.host.run("submit", *words, env=self.host.env | OVER_TCP).strip()

    def await_run(self, job, count):
        """Wait until the job's ranks have begun so many times, and return its nodes."""
        until(lambda: self.host.output(job).count("on 3 ranks") >= count, f"run {count} of job {job}", timeout=120)
        view = self.host.job(job)
        return [view["node"], *view["peers"]]

    def throttle(self, names):
        self.host.meter.watts = BUSY_OFFICE
        until(lambda: all(0 < self.host.node(name)["duty"] < 0.9 for name in names), "the nodes to be slowed")

    def rise(self, names):
        """Have the office leave no room for these nodes, and then calm down. The first of them stays off."""
        self.host.meter.watts = FULL_OFFICE
        for name in names:
            self.host.await_state(name, "stopped")
        self.host.hold(names[0], "off")
        self.host.meter.watts = QUIET_OFFICE
