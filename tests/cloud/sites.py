"""A host of either engine with a cloud pool, and with one node at home for which the office leaves no power."""

import contextlib
import tempfile
from unittest.mock import patch

from tests.helpers import need
from tests.host.rig import SITE
from tests.nodes.host import Host
from tests.nodes.lab import SHARED_FOLDER, run
from tests.slurm.cluster import VERSIONS
from tests.slurm.lab import lab as slurm_lab

FULL = 995
CONTROLLER = "10.77.0.200"
PARTITIONS = """\
PrivateData=cloud
PartitionName=home Nodes=pc1 Default=YES
PartitionName=cloud Nodes=cloud[1-{last}]
"""
# The lab's shared folder stands for a file system that the instance mounts.
SETUP = """\
mkdir -p {shared} && mount --bind {mount} {shared}
sed 's/localhost(127.0.0.1)/localhost({controller})/' {shared}/slurm-*/slurm.conf > /var/lib/slurm.conf
echo CgroupPlugin=cgroup/v1 > /var/lib/cgroup.conf
SLURM_CONF=/var/lib/slurm.conf setsid slurmd -D -b -N "$WATTHERD_NODE" > /var/lib/slurmd.log 2>&1 &
"""


@contextlib.contextmanager
def builtin_site(lab, aws, **keys):
    host = Host(lab, "[scheduler]\nlost_seconds = 5\n" + lab.site_table([lab.node("pc1")]) + aws.pool(**keys))
    host.meter.watts = FULL
    with host:
        yield host


@contextlib.contextmanager
def slurm_site(lab, aws, max_instances, **keys):
    """Each instance starts its own slurmd from the pool's `setup`."""
    setup = SETUP.format(shared=lab.shared, mount=SHARED_FOLDER, controller=CONTROLLER)
    site = SITE.replace("pc[1-2]", "pc1") + aws.pool(max_instances=max_instances, setup=setup, **keys)
    nodes = {"pc1": "CPUs=1 RealMemory=1000"}
    nodes |= {f"cloud{number}": "CPUs=2 RealMemory=1000 State=CLOUD" for number in range(1, max_instances + 1)}
    with (
        patch.object(tempfile, "tempdir", str(lab.shared)),
        slurm_lab(VERSIONS[0], lab.folder / "host", site, nodes, PARTITIONS.format(last=max_instances)) as host,
    ):
        host.write_site(host.site_path.read_text() + "checkpoint_seconds = 12\n")
        _plug_in(lab, host.slurm)
        host.meter.watts = FULL
        host.until(lambda status: status["office_watts"] == FULL)
        yield host


def _plug_in(lab, cluster):
    pid = cluster.controller.pid
    lab.ip(f"link add slurm type veth peer name eth0 netns {pid}", "link set slurm master lan up")
    commands = f"address add {CONTROLLER}/24 dev eth0\nlink set eth0 up\n"
    run(need("nsenter"), f"--target={pid}", "--net", need("ip"), "-batch", "-", input=commands)


SITES = {"builtin": builtin_site, "slurm": slurm_site}
