"""Slurm's settings that would fight wattherd."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Literal

from wattherd.common.formatting import count, some
from wattherd.site import Site
from wattherd_scheduler.slurm.commands import SlurmClient, SlurmError
from wattherd_scheduler.slurm.nodes import SlurmNode
from wattherd_scheduler.slurm.snapshot import read_nodes

Finding = tuple[Literal["ok", "failed", "note"], str]
NEVER_SECONDS = 2_000_000_000
"""Slurm 22.05 has power states only with a SuspendTime that is a number."""
OLDEST = (22, 5)
_YEAR = 365 * 86400
_IDLE_PROGRAMS = ("/bin/true", "/usr/bin/true")


def lines_to_add(config: Mapping[str, str]) -> list[str]:
    return [line for line, _, _ in _wrong_lines(config)]


def examine(site: Site) -> list[Finding]:
    slurm = SlurmClient(site.slurm.options())
    try:
        config, nodes = slurm.config(), read_nodes(slurm)[0]
        partitions = slurm.run("scontrol", "--all", "--oneliner", "show", "partition")
    except SlurmError as error:
        return [("failed", str(error))]
    answer: Finding = ("ok", f"version {config.get('SLURM_VERSION')} answers, with {count(len(nodes), 'node')}")
    return [answer, *settings(config, partitions, slurm.options.poll_seconds), *_nodes(site, nodes), *_folder(site)]


def settings(config: Mapping[str, str], partitions: str, poll_seconds: float) -> Iterator[Finding]:
    if tuple(map(int, re.findall("[0-9]+", config.get("SLURM_VERSION", ""))[:2])) < OLDEST:
        yield "failed", "is too old; wattherd needs Slurm 22.05 or later"
    for line, result, harm in _wrong_lines(config):
        yield result, f"{harm}; write {line} in slurm.conf"
    for name, seconds in re.findall(r"PartitionName=(\S+).* SuspendTime=([0-9]+)", partitions):
        if int(seconds) < _YEAR:
            yield "failed", f"the partition {name} has Slurm switch its idle nodes off too; remove its SuspendTime"
    if _number(config, "SuspendTimeout") < min(30, 2 * poll_seconds):
        yield (
            "failed",
            "SuspendTimeout is so short that a job could land on a node that is off; write SuspendTimeout=30",
        )
    if "idle_on_node_suspend" in config.get("SlurmctldParameters", ""):
        yield "failed", "idle_on_node_suspend undoes an administrator's drain; remove it from SlurmctldParameters"
    if "GANG" in config.get("PreemptMode", "").upper():
        yield "note", "gang scheduling suspends jobs, and a node with a suspended job is never switched off"
    if config.get("JobRequeue") == "0":
        yield "note", "with JobRequeue=0, a job keeps its nodes on unless it has --requeue; write JobRequeue=1"
    if config.get("SchedulerType") == "sched/builtin":
        yield "note", "a job that waits for power can hold up all behind it; write SchedulerType=sched/backfill"
    if 0 < _number(config, "MinJobAge") < 60:
        yield "note", "Slurm may forget a job before wattherd sees how it ended; write MinJobAge=300"
    if os.geteuid() and f"({os.geteuid()})" not in config.get("SlurmUser", ""):
        yield "note", "this account is neither root nor SlurmUser; the host's must be, or have AdminLevel=Administrator"


def _wrong_lines(config: Mapping[str, str]) -> Iterator[tuple[str, Literal["failed", "note"], str]]:
    for key in ("SuspendProgram", "ResumeProgram"):
        if (program := config.get(key)) not in _IDLE_PROGRAMS:
            harm = f"{program} would switch nodes behind wattherd's back"
            yield f"{key}=/bin/true", "failed", harm if program else f"with no {key}, nodes that are off look failed"
    if (seconds := _number(config, "SuspendTime")) < _YEAR:
        harm = "it takes idle nodes for off by itself" if seconds > 0 else "its power states are turned off"
        yield f"SuspendTime={NEVER_SECONDS}", "failed", harm
    if _number(config, "SuspendRate") > 0:
        yield (
            "SuspendRate=0",
            "note",
            "only so many nodes a minute are marked as off, and the rest look failed meanwhile",
        )
    if config.get("JobFileAppend") == "0":
        yield "JobFileAppend=1", "note", "a requeued job overwrites what it had printed"


def _number(config: Mapping[str, str], key: str) -> int:
    found = re.match("[0-9]+", config.get(key, ""))
    return int(found[0]) if found else -1


def _nodes(site: Site, nodes: Mapping[str, SlurmNode]) -> Iterator[Finding]:
    if unknown := [name for name in site.nodes if name not in nodes]:
        yield "failed", f"has no node {some(unknown)} in any partition; use Slurm's NodeName in [[nodes]]"
    others = [name for name, node in nodes.items() if name not in site.nodes and "cloud" not in node.flags]
    if others:
        yield (
            "note",
            f"also has {some(others)}, which wattherd neither switches nor throttles, and counts as office load",
        )
    known = [node for name, node in site.nodes.items() if name in nodes]
    if odd := [node.name for node in known if node.group.cores != nodes[node.name].cpus]:
        yield "note", f"counts {nodes[odd[0]].cpus} CPUs on {some(odd)}; give the same as cores in [[nodes]]"
    if weak := [node.name for node in known if node.group.driver == "ssh" and node.group.ssh_user != "root"]:
        yield (
            "failed",
            f'runs jobs as their owners, whom only root can throttle; write ssh_user = "root" for {some(weak)}',
        )
    if held := [node.name for node in known if nodes[node.name].is_admins]:
        yield "note", f"an administrator has taken {some(held)} out of service, which wattherd leaves as it is"


def _folder(site: Site) -> Iterator[Finding]:
    if site.slurm.folder is None:
        yield "note", "`wattherd submit` needs folder under [slurm]; sbatch works without it"
