"""What a batch script gets under Slurm: its variables, its own copy, its output files and its warning signal."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wattherd_scheduler.agent.launch import Redirect
from wattherd_scheduler.system.accounts import Account
from wattherd_scheduler.throttle.proc import read_proc, send
from wattherd_scheduler.util.batch_names import CLUSTER, DEFAULT_PARTITION, ArraySpan, fill_pattern, pattern_values

SCRIPT_NAME = "slurm_script"
_LOGIN_SHELL = re.compile(rb"#!.*\b(?:ba|da|k|z)?sh[ \t]+(?:--login|-[a-z]*l[a-z]*)[ \t]*\n")
MPI_WITHOUT_SLURM = {
    "HYDRA_LAUNCHER": "fork",
    "I_MPI_HYDRA_BOOTSTRAP": "fork",
    **{f"{library}_MCA_{part}": "^slurm" for library in ("OMPI", "PRTE") for part in ("plm", "ras")},
}
"""MPI launchers take Slurm's variables for a sign to start their ranks through Slurm. These tell them not to."""


def slurm_variables(
    job: Mapping[str, Any], number: int, restarts: int, account: Account, node: str, cores: int
) -> dict[str, str]:
    """Return the variables that Slurm would set for this task. `job` is the job as the host described it."""
    span = ArraySpan(*job["array"]) if job.get("array") else None
    id = span.raw_id(job["job"], number) if span else job["job"]
    ranks = job.get("ntasks") or None
    values = {
        **dict.fromkeys(("JOB_ID", "JOBID"), id),
        **dict.fromkeys(("JOB_NODELIST", "NODELIST"), node),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), 1),
        **dict.fromkeys(("CPUS_ON_NODE", "JOB_CPUS_PER_NODE"), cores),
        **dict.fromkeys(("NTASKS", "NPROCS"), ranks),
        **dict.fromkeys(("PROCID", "LOCALID", "NODEID", "GTIDS"), 0),
        "TASKS_PER_NODE": ranks or cores // job["cores"],
        "JOB_NAME": job.get("name") or os.path.basename(job["command"][0]),
        "JOB_USER": account.name,
        "JOB_UID": account.uid,
        "JOB_GID": account.gid,
        "JOB_ACCOUNT": job.get("account") or None,
        "JOB_QOS": job.get("qos") or None,
        "JOB_PARTITION": job.get("partition") or DEFAULT_PARTITION,
        "CLUSTER_NAME": CLUSTER,
        "MEM_PER_NODE": None if "SLURM_MEM_PER_CPU" in job["environment"] else job["memory_mb"] or None,
        "OPEN_MODE": (job.get("open_mode") or "")[:1] or None,
        "RESTART_COUNT": restarts or None,
    }
    if "SLURM_CPUS_PER_TASK" in job["environment"]:  # its owner may have changed the sizes since sbatch set these
        values["CPUS_PER_TASK"] = job["cores"] // (ranks or 1)
    if "SLURM_MEM_PER_CPU" in job["environment"]:
        values["MEM_PER_CPU"] = job["memory_mb"] // job["cores"]
    if span:
        values.update(ARRAY_JOB_ID=job["job"], ARRAY_TASK_ID=number, ARRAY_TASK_COUNT=span.tasks)
        values.update(ARRAY_TASK_MIN=span.first, ARRAY_TASK_MAX=span.last, ARRAY_TASK_STEP=span.step)
    variables = {f"SLURM_{name}": str(value) for name, value in values.items() if value is not None}
    return {**variables, "SLURMD_NODENAME": node}


def uses_slurm_names(job: Mapping[str, Any]) -> bool:
    """Say whether the job needs Slurm's variables, for itself or for the patterns of its files."""
    return any(map(job.get, ("batch", "stdin", "stdout", "stderr")))


def write_script(script: bytes, folder: Path, has_look_alikes: bool = False) -> list[str]:
    """Write the copy, and return the words that run it. They name its interpreter, as the disk may be `noexec`.

    A login shell's profile may set the PATH anew. Slurm's commands would stay on it, so the look-alikes are put back.
    """
    path = folder / SCRIPT_NAME
    path.write_bytes(script)
    path.chmod(0o700)
    interpreter = script.partition(b"\n")[0][2:].strip().split(None, 1) if script.startswith(b"#!") else []
    if has_look_alikes and _LOGIN_SHELL.match(script):
        interpreter += [b"-c", b'PATH="$WATTHERD_SHIMS:$PATH"; . "$0"']
    return [*map(os.fsdecode, interpreter or [b"/bin/sh"]), str(path)]


def redirects(job: Mapping[str, Any], variables: Mapping[str, str], is_first_run: bool) -> list[Redirect]:
    """Return the job's standard streams that are files. `variables` are the task's SLURM_* variables."""
    values = pattern_values(variables)
    stdin, stdout, stderr = (fill_pattern(job.get(key) or "", values) for key in ("stdin", "stdout", "stderr"))
    truncates = job.get("open_mode") == "truncate" or (is_first_run and not job.get("open_mode"))
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (os.O_TRUNC if truncates else 0)
    streams = ((0, stdin, os.O_RDONLY), (1, stdout, writing), (2, stderr or stdout, writing))
    return [Redirect(descriptor, path, flags) for descriptor, path, flags in streams if path]


def where_output_is(streams: Sequence[Redirect], folder: str) -> str:
    """Return a line for the log of a task that prints to files, or else nothing."""
    paths = dict.fromkeys(os.path.join(folder, stream.path) for stream in streams if stream.descriptor)
    return f"the task prints to {' and '.join(paths)}" if paths else ""


def is_warning_due(job: Mapping[str, Any], run_seconds: float) -> bool:
    """Say whether the job is so near its time limit that it is to get the signal that it asked for."""
    return bool(job.get("signal") and job["time_limit"] and run_seconds >= job["time_limit"] - job["signal_seconds"])


def warning_target(job: Mapping[str, Any]) -> str:
    """Return which processes get the job's own signal, in the words of `send_signal`."""
    if job.get("signal_shell"):
        return "shell"
    return "steps" if job.get("batch") else "all"


def send_signal(name: str, target: str, shell: int, pids: Sequence[int]) -> bool:
    """Signal the first process ("shell"), those that `srun` started ("steps"), or "all". Say if there were any."""
    if target == "shell":
        pids = [shell]
    elif target == "steps":
        pids = [pid for pid in pids if b"\0SLURM_STEP_ID=" in b"\0" + read_proc(pid, "environ")]
    send(pids, signal.Signals[f"SIG{name}"])
    return bool(pids)
