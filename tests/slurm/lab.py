"""A real host over a real Slurm. Each node is a local agent and a slurmd, which has power while the agent runs."""

import contextlib
import threading
from pathlib import Path

from tests.helpers import until
from tests.host.rig import Rig
from tests.slurm.cluster import Cluster
from wattherd.check.slurm import lines_to_add
from wattherd.nodes.local import local_nodes
from wattherd.site import read_site

WATTHERDS_LINES = "\n".join([*lines_to_add({"SuspendRate": "60", "JobFileAppend": "0"}), "SuspendTimeout=3", ""])
SLURM = """
[slurm]
bin = "{bin}"
folder = "{folder}"
poll_seconds = 0.5
timeout_seconds = 10
"""


def site_for(cluster, site):
    table = SLURM.format(bin=cluster.bin, folder=cluster.folder / "jobs")
    return site.replace("[site]\n", '[site]\nengine = "slurm"\nsolar_max_watts = 6000\n') + table


@contextlib.contextmanager
def powered(cluster, is_on):
    """While this lasts, each node's slurmd runs if `is_on(name)`."""
    ended = threading.Event()

    def follow():
        while not ended.wait(0.05):
            for name in cluster.nodes:
                if (wanted := is_on(name)) is not None:
                    (cluster.power_on if wanted else cluster.power_off)(name)

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextlib.contextmanager
def lab(version, folder, site, nodes, settings):
    """Gives the rig, with the cluster as its `slurm`. A node that the site lacks is left to the test."""
    with Cluster(version, nodes, WATTHERDS_LINES + settings) as cluster:
        rig = Rig(folder, site_for(cluster, site))
        rig.slurm, rig.agents = cluster, local_nodes(read_site(rig.site_path), rig.data)
        with powered(cluster, lambda name: rig.agents[name].alive() if name in rig.agents else None), rig:
            yield rig


def processes(cluster, job):
    """The state letter of each process of a job, by its node and pid, as this machine's kernel has it."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (folder / "environ").read_bytes().decode(errors="replace").split("\0")
            if {f"SLURM_CLUSTER_NAME={cluster.name}", f"SLURM_JOB_ID={job}"} <= set(words):
                node = next(word for word in words if word.startswith("SLURMD_NODENAME=")).partition("=")[2]
                head, _, tail = (folder / "stat").read_text().rpartition(") ")
                found[node, head.partition("(")[2], int(folder.name)] = tail[0]
    return found


def until_slurm(condition, what):
    """Slower than `until`, since each look starts a Slurm command."""
    return until(lambda: condition() or threading.Event().wait(0.2), what, timeout=90)
