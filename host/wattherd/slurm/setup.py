"""Writes a site file's nodes from a running Slurm cluster."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping

from wattherd.check.slurm import lines_to_add
from wattherd.errors import UserError
from wattherd.nodes.guesses import watts_by_cores
from wattherd_scheduler.api.nodes import SlurmOptions
from wattherd_scheduler.slurm.commands import SlurmClient, SlurmError
from wattherd_scheduler.slurm.snapshot import SlurmNode, read_nodes
from wattherd_scheduler.util.hostlist import compress, expand

TABLE = """\
[slurm]
folder = "/home/wattherd-jobs" # for `wattherd submit`: a folder that the host and all nodes share
# partition = "batch"          # where `wattherd submit` puts jobs; Slurm's default without it

# From Slurm. The watts are guesses from the cores: put in your own, or run `wattherd node calibrate`.
# To be switched off, each node needs a mac for Wake-on-LAN, or an on_command such as ipmitool's.
"""
GROUP = """\
[[nodes]]
name = "{names}"
cores = {cores}
{more}off_watts = 5
idle_watts = {idle}
full_watts = {full}
boot_seconds = 120
stop_seconds = 30
driver = "ssh"
{address}# mac = ["00:00:5e:00:53:01", …]     # one a node, in order
# on_command = "ipmitool -I lanplus -H {{name}}-bmc -U admin -E chassis power on"
"""


def from_slurm(example: str) -> tuple[str, list[str]]:
    """Return the example site file with Slurm's nodes in place of its own, and the lines that slurm.conf lacks."""
    slurm = SlurmClient(SlurmOptions())
    try:
        config, nodes = slurm.config(), read_nodes(slurm)[0]
        addresses = {row[0]: row[1] for row in slurm.table("sinfo", ["--Node"], ("NodeList", "NodeAddr"))}
    except SlurmError as error:
        raise UserError(f"Slurm cannot be read: {error}. Run this where `sinfo` works") from None
    alike: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for name, node in nodes.items():
        if node.base != "future" and "cloud" not in node.flags:
            alike[node.cpus, node.memory_mb, node.features, node.gres].append(name)
    if not alike:
        raise UserError("Slurm has no nodes in any partition; add them to slurm.conf first")
    head = re.split(r"(?m)^(?:#.*\n)*\[\[nodes\]\]", example)[0].replace("[site]\n", '[site]\nengine = "slurm"\n', 1)
    groups = sorted(_group(names, nodes[names[0]], addresses) for names in alike.values())
    return head + TABLE + "\n".join(groups), lines_to_add(config)


def _group(names: list[str], node: SlurmNode, addresses: Mapping[str, str]) -> str:
    listed = compress(names)
    more = f"memory_gb = {round(node.memory_mb / 1024, 3)}\n" if node.memory_mb > 1 else ""
    if resources := [f"{json.dumps(name)} = {min(count, 10**6)}" for name, count in node.gres if ":" not in name]:
        more += f"resources = {{ {', '.join(resources)} }}\n"
    ordered = expand(listed)
    found = [addresses.get(name, name) for name in ordered]
    idle, full = watts_by_cores(node.cpus)
    return GROUP.format(
        names=listed,
        cores=node.cpus,
        more=more,
        idle=idle,
        full=full,
        address="" if tuple(found) == ordered else f"address = {json.dumps(found)}\n",
    )
