"""How a Slurm job ended, and why it waits, in the words of wattherd's own jobs."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from wattherd_scheduler.api.jobs import State
from wattherd_scheduler.slurm.queue import SlurmJob

_FAILURES = {
    "TIMEOUT": (124, "reached its time limit"),
    "DEADLINE": (124, "could not end by its deadline"),
    "OUT_OF_MEMORY": (137, "used more memory than it had asked for"),
    "NODE_FAIL": (1, "its node failed"),
    "BOOT_FAIL": (1, "its node did not start"),
    "PREEMPTED": (143, "Slurm gave its nodes to another job"),
}
_WAITS = {
    "JobHeldUser": "is held; `scontrol release` lets it go",
    "JobHeldAdmin": "is held by an administrator",
    "BeginTime": "waits for its start time, as a requeued job does for a while",
    "DependencyNeverSatisfied": "waits for a job that has failed",
    "JobArrayTaskLimit": "as many of its tasks run as may at once",
}


class Ending(NamedTuple):
    state: State
    code: int
    why: str = ""
    failures: int = 0


def ending(job: SlurmJob | None, note: Mapping[str, Any] | None, folder: str, cancelled_by: str) -> Ending:
    """`job` is None if Slurm has forgotten it. `note` is the runner's, of a job that wattherd put in `folder`."""
    if job and job.state in ("CANCELLED", "REVOKED"):
        by = f"cancelled by {cancelled_by}" if cancelled_by else "cancelled in Slurm"
        return Ending("cancelled", 143, "a job that it waited for failed" if "Dependency" in job.reason else by)
    if job and job.state in _FAILURES:
        return Ending("failed", *_FAILURES[job.state], 1)
    if note:
        return Ending("failed" if note["code"] else "done", note["code"], note["why"], note["failures"])
    if job is None:
        return Ending("failed", 1, "Slurm forgot it before wattherd saw how it ended; `sacct` may know")
    if job.state == "COMPLETED":
        return Ending("done", 0)
    if folder:
        cure = f"its node needs python3, and must share {os.path.dirname(folder)}, the folder under [slurm]"
        return Ending("failed", job.exit_code or 127, f"left no word of its end; {cure}", 1)
    return Ending("failed", job.exit_code or 1, "", 1)


def why_waiting(reason: str, power_reason: str, are_nodes_off: bool) -> str:
    if reason.startswith("Dependency "):
        return f"waits for job {', '.join(re.findall(r'[:]([0-9]+)', reason)[:5]) or 'of the same name'}"
    if reason in _WAITS:
        return _WAITS[reason]
    if reason.startswith(("ReqNodeNotAvail", "Nodes required", "NodeDown", "Resources", "Priority")):
        if are_nodes_off:
            return power_reason or "waits for a node to be started"
        return "every node that could run it is busy"
    return "" if reason in ("", "None") else f"Slurm gives the reason {reason}"


def output_of(job: SlurmJob) -> str:
    """The file that a batch job prints to. Slurm may give the pattern that it was submitted with."""
    index = job.indices[0][0] if job.indices else 4294967294
    values = {"%": "%", "j": job.id, "J": job.id, "A": job.array or job.id, "a": index, "x": job.name, "u": job.user}
    values |= {"N": job.nodes[0], "n": 0, "t": 0, "s": "batch"}

    def fill(found: re.Match[str]) -> str:
        value = values.get(found[2], found[0])
        return f"{value:0{min(10, int(found[1] or 1))}}" if isinstance(value, int) else str(value)

    return os.path.join(job.folder, re.sub(r"%([0-9]{0,3})(.)", fill, job.output)) if job.output else ""
