"""Finds the processes of each Slurm job on this node. Slurm is not asked, so this works while it is down."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from typing import NamedTuple

from wattherd_scheduler.throttle.proc import all_pids, handles, read_proc, stat

_YOUNG_SECONDS = 2.0
"""A task has its job's environment only once it has left slurmstepd's program, so a new process is checked again."""
_FULL_SCAN_SECONDS = 15.0


class JobProcess(NamedTuple):
    job: int
    session: int
    is_srun: bool
    """It is never put to sleep, since srun would miss its messages from Slurm."""


class JobProcesses:
    """Counts a process as a job's if its parent is, or if its environment names the job, this node and this cluster."""

    def __init__(self, cluster: str, node: str) -> None:
        self.cluster = cluster
        self.members: dict[int, JobProcess] = {}
        """These are the jobs' processes by pid, with parents before their children."""
        self._node = node
        self._born: dict[int, float] = {}
        self._full_scan_at = 0.0

    def scan(self, now: float) -> dict[int, list[int]]:
        """Return each job with those of its processes that may be put to sleep."""
        self._born = {pid: self._born.get(pid, now) for pid in all_pids()}
        self.members = {pid: member for pid, member in self.members.items() if pid in self._born}
        is_full_scan = now >= self._full_scan_at
        self._full_scan_at = now + _FULL_SCAN_SECONDS if is_full_scan else self._full_scan_at
        for pid, born in self._born.items():
            member = self._identify(pid) if is_full_scan or now - born < _YOUNG_SECONDS else None
            if member:
                self.members[pid] = member
        jobs: dict[int, list[int]] = {}
        for pid, member in self.members.items():
            pids = jobs.setdefault(member.job, [])
            if not member.is_srun:
                pids.append(pid)
        return jobs

    def _identify(self, pid: int) -> JobProcess | None:
        fields = stat(pid)
        if not fields:
            return None
        _, parent, _, session, *_ = fields
        relative = self.members.get(pid) or self.members.get(int(parent))
        job = relative.job if relative else self._job_of(pid)
        return JobProcess(job, int(session), _is_slurms(pid, "srun")) if job else None

    def _job_of(self, pid: int) -> int | None:
        variables = environment(pid)
        place = (variables.get("SLURM_CLUSTER_NAME"), variables.get("SLURMD_NODENAME"))
        if place != (self.cluster, self._node) or _is_slurms(pid, "slurmstepd"):
            return None
        id = variables.get("SLURM_JOB_ID", "")
        is_prolog = "SLURM_SCRIPT_CONTEXT" in variables and _runs_as_root(pid)
        return int(id) if id.isdigit() and len(id) < 11 and not is_prolog else None


def environment(pid: int) -> dict[str, str]:
    """Return Slurm's variables, as the process was started with them."""
    found = re.findall(rb"\0(SLURM\w+)=([ -~]*)", b"\0" + read_proc(pid, "environ"))
    return {name.decode(): value.decode() for name, value in found}


def have_slurmd_register(pid_file: str) -> None:
    """Make slurmd reload. It registers only then or at its start, and slurmctld calls no node that it thinks off."""
    with contextlib.suppress(OSError, ValueError), open(pid_file) as file:
        pid = int(file.read(20))
        if _is_slurms(pid, "slurmd") and handles(pid, signal.SIGHUP):
            os.kill(pid, signal.SIGHUP)


def _runs_as_root(pid: int) -> bool:
    return b"\nUid:\t0\t" in read_proc(pid, "status")


def _is_slurms(pid: int, program: str) -> bool:
    """Return whether the process is this program of Slurm's. Only root's file counts, so no job can pose as it."""
    try:
        name = os.path.basename(os.readlink(f"/proc/{pid}/exe")).split(" ")[0]
        return name in (program, f"{program}-wlm") and os.stat(f"/proc/{pid}/exe").st_uid == 0
    except OSError:
        return False
