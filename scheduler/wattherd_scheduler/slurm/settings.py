"""What seldom changes in a Slurm cluster, and is not in the output of `sinfo` or `squeue`."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from wattherd_scheduler.slurm import parse
from wattherd_scheduler.slurm.commands import SlurmClient, reading


class SetAside(NamedTuple):
    """The CPUs and memory that a node keeps for its system, by `CoreSpecCount` or `MemSpecLimit`."""

    cpus: int = 0
    memory_mb: int = 0


class ClusterSettings(NamedTuple):
    """Slurm's version, and what each node keeps back from jobs."""

    version: tuple[int, ...] = ()
    """This is the version of the client commands, which decides what they print."""
    set_aside: Mapping[str, SetAside] = {}
    """Nodes that keep nothing back are left out."""


def read_settings(slurm: SlurmClient) -> ClusterSettings:
    with reading("scontrol"):
        version = parse.version(slurm.run("scontrol", "--version"))
        return ClusterSettings(version, parse_set_aside(slurm.run("scontrol", "--all", "--oneliner", "show", "node")))


def parse_set_aside(nodes: str) -> dict[str, SetAside]:
    found = {}
    for name, words in re.findall(r"(?m)^NodeName=(\S+)(.*)", nodes):
        pairs = re.findall(r" (CPUEfctv|CPUTot|MemSpecLimit)=([0-9]+)", words)
        numbers = {key: parse.integer(value) for key, value in pairs}
        total = numbers.get("CPUTot", 0)
        found[name] = SetAside(total - numbers.get("CPUEfctv", total), numbers.get("MemSpecLimit", 0))
    return {name: kept for name, kept in found.items() if any(kept)}
