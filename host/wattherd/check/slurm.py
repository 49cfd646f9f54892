"""Checks Slurm's settings and nodes for anything that would work against wattherd."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Literal

from wattherd.common.formatting import count, some
from wattherd.site import Site
from wattherd_scheduler.slurm import parse
from wattherd_scheduler.slurm.commands import SlurmClient, SlurmError
from wattherd_scheduler.slurm.snapshot import SlurmNode, read_nodes

Finding = tuple[Literal["ok", "failed", "note"], str]
NEVER_SECONDS = 2_000_000_000
"""Slurm 22.05 has power states only with a SuspendTime that is a number."""
MIN_VERSION, NEWEST_TESTED = (22, 5), (26, 5)
_YEAR = 365 * 86400
_IDLE_PROGRAMS = ("/bin/true", "/usr/bin/true")


def lines_to_add(config: Mapping[str, str]) -> list[str]:
    """Return the lines that slurm.conf needs, given its present settings."""
    return [line for line, _, _ in _wrong_lines(config)]


def examine(site: Site) -> list[Finding]:
    slurm = SlurmClient(site.slurm.options())
    try:
        config, nodes = slurm.config(), read_nodes(slurm)[0]
        partitions = slurm.run("scontrol", "--all", "--oneliner", "show", "partition")
        node_settings = slurm.run("scontrol", "--all", "--oneliner", "show", "node")
    except SlurmError as error:
        return [("failed", str(error))]
    answer: Finding = ("ok", f"version {config.get('SLURM_VERSION')} answers, with {count(len(nodes), 'node')}")
    return [
        answer,
        *check_settings(config, f"{partitions}\n{node_settings}", site.slurm.poll_seconds),
        *check_health(config, site.slurm.health_command),
        *_check_site(site, nodes),
    ]


def check_settings(config: Mapping[str, str], records: str, poll_seconds: float) -> Iterator[Finding]:
    """Yield what is wrong in the settings. `records` has scontrol's line for each partition and node."""
    yield from _check_version(parse.version(config.get("SLURM_VERSION", "")))
    for line, result, harm in _wrong_lines(config):
        yield result, f"{harm}; write {line} in slurm.conf"
    yield from _check_own_suspend_times(records)
    if _number(config, "SuspendTimeout") < min(30, 2 * poll_seconds):
        yield "failed", "SuspendTimeout is so short that a job could land on a stopped node; write SuspendTimeout=30"
    if "idle_on_node_suspend" in config.get("SlurmctldParameters", ""):
        yield "failed", "idle_on_node_suspend undoes an administrator's drain; remove it from SlurmctldParameters"
    yield from _check_preemption(config, records)
    if config.get("JobRequeue") == "0":
        yield "note", "with JobRequeue=0, a job keeps its nodes on unless it has --requeue; write JobRequeue=1"
    if config.get("SchedulerType") == "sched/builtin":
        yield "note", "a job that waits for power can hold up all behind it; write SchedulerType=sched/backfill"
    if 0 < _number(config, "MinJobAge") < 60:
        yield "note", "Slurm may forget a job before wattherd sees how it ended; write MinJobAge=300"
    if os.geteuid() and f"({os.geteuid()})" not in config.get("SlurmUser", ""):
        yield "note", "this account is neither root nor SlurmUser; the host's must be, or have AdminLevel=Administrator"


def check_health(config: Mapping[str, str], health_command: str | None) -> Iterator[Finding]:
    # Slurm 24.11 lists its scripts as Epilog[0], Epilog[1] and so on.
    given = {key.partition("[")[0] for key, value in config.items() if value}
    if not health_command and (scripts := sorted(given & {"Epilog", "HealthCheckProgram", "Prolog"})):
        cure = "give health_command under [slurm], or have the script drain the node with a reason of its own"
        yield "note", f"a failure of {some(scripts)} is lost on a node that wattherd has drained, and resumes; {cure}"


def _check_version(version: tuple[int, ...]) -> Iterator[Finding]:
    if version < MIN_VERSION:
        yield "failed", "is too old; wattherd needs Slurm 22.05 or later"
    elif version > NEWEST_TESTED:
        yield "note", "is newer than 26.05, the last that wattherd has run with; try sbatch and `wattherd submit` first"


def _check_own_suspend_times(records: str) -> Iterator[Finding]:
    for kind in ("Partition", "Node"):
        found = re.findall(rf"(?m)^{kind}Name=(\S+).* SuspendTime=([0-9]+)", records)
        if names := [name for name, seconds in found if int(seconds) < _YEAR]:
            yield "failed", f"switches the {kind.lower()} {some(names)} off too when idle; remove its own SuspendTime"


def _check_preemption(config: Mapping[str, str], records: str) -> Iterator[Finding]:
    modes = " ".join([config.get("PreemptMode", ""), *re.findall(r" PreemptMode=(\S+)", records)]).upper()
    if "GANG" in modes:
        yield "note", "gang scheduling suspends jobs, and a node with a suspended job is never switched off"
    if config.get("PreemptType", "") not in ("", "preempt/none"):
        harm = "an urgent job preempts a running one at once, even if a node could be woken for it"
        cure = "write PreemptMode=REQUEUE, so that no job is lost"
        yield "note", f"{harm}; {cure}" if "CANCEL" in modes else harm


def _wrong_lines(config: Mapping[str, str]) -> Iterator[tuple[str, Literal["failed", "note"], str]]:
    """Yield each line that slurm.conf lacks, with how grave that is and the harm that it does."""
    for key in ("SuspendProgram", "ResumeProgram"):
        if (program := config.get(key)) not in _IDLE_PROGRAMS:
            harm = f"{program} would switch nodes behind wattherd's back"
            yield f"{key}=/bin/true", "failed", harm if program else f"with no {key}, nodes that are off look failed"
    if (seconds := _number(config, "SuspendTime")) < _YEAR:
        harm = "it marks idle nodes as powered down by itself" if seconds > 0 else "its power states are turned off"
        yield f"SuspendTime={NEVER_SECONDS}", "failed", harm
    if _number(config, "SuspendRate") > 0:
        yield "SuspendRate=0", "note", "only so many nodes a minute are marked as off, and the rest look failed"
    if config.get("JobFileAppend") == "0":
        yield "JobFileAppend=1", "note", "a requeued job overwrites what it had printed"


def _number(config: Mapping[str, str], key: str) -> int:
    found = re.match("[0-9]+", config.get(key, ""))
    return int(found[0]) if found else -1


def _check_site(site: Site, nodes: Mapping[str, SlurmNode]) -> Iterator[Finding]:
    if unknown := [name for name in site.nodes if name not in nodes]:
        yield "failed", f"has no node {some(unknown)} in any partition; use Slurm's NodeName in [[nodes]]"
    if others := [name for name, node in nodes.items() if name not in site.nodes and "cloud" not in node.flags]:
        yield "note", f"also has {some(others)}, which wattherd does not switch or throttle, and counts as office load"
    known = [node for name, node in site.nodes.items() if name in nodes]
    if mismatched := [node.name for node in known if node.group.cores != nodes[node.name].cpus]:
        yield (
            "note",
            f"counts {nodes[mismatched[0]].cpus} CPUs on {some(mismatched)}; give the same as cores in [[nodes]]",
        )
    if not_root := [node.name for node in known if node.group.driver == "ssh" and node.group.ssh_user != "root"]:
        cure = f'write ssh_user = "root" for {some(not_root)}'
        yield "failed", f"runs jobs as their owners, whom only root can throttle; {cure}"
    if held := [node.name for node in known if nodes[node.name].is_admins]:
        yield "note", f"an administrator has taken {some(held)} out of service, which wattherd leaves as it is"
    if site.slurm.folder is None:
        yield "note", "`wattherd submit` needs folder under [slurm]; sbatch works without it"
