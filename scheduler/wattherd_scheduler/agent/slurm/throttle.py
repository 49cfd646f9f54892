"""Holds this node's Slurm jobs at their duty.

It uses signals, since the jobs' cgroups are Slurm's. The pauses follow the wall clock, so that a job's ranks sleep
together on all of its nodes: ranks that slept in turn would spend their waking time waiting for each other.
It finds the jobs' processes in /proc and does not ask Slurm, so it works while Slurm is down.
While the host is gone, a job's first node also raises its time limit by the time for which it sleeps.
"""

from __future__ import annotations

import contextlib
import math
import re
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wattherd_scheduler.agent.slurm.slurmd import have_slurmd_register, is_slurms
from wattherd_scheduler.throttle.marks import spawning
from wattherd_scheduler.throttle.proc import all_pids, handles, read_proc, send, stat
from wattherd_scheduler.util.commands import run_command

PERIOD = 0.2
SUSPENDED = -1.0
"""A job that Slurm has suspended has this duty. It is kept stopped, and that does not count as sleep."""
AHEAD_SECONDS = 300
"""A time limit is raised by so much more than is owed, which keeps the calls to Slurm few."""
_SCONTROL_SECONDS = 30
_SCAN_SECONDS = 0.2
_EXTEND_SECONDS = 3.0
_WATCHDOG = "trap '' HUP INT TERM; while read -r line; do pids=$line; done; [ -z \"$pids\" ] || kill -CONT $pids"
"""This script wakes the jobs when the agent ends, however it ends."""
_YOUNG_SECONDS = 2.0
"""A task has its job's environment only once it has left slurmstepd's program, so a new process is checked again."""
_FULL_SCAN_SECONDS = 15.0


class SlurmOrders(NamedTuple):
    """The host's `slurm` message, whose keys are these fields' names. With no cluster, no process is touched."""

    cluster: str = ""
    duty: float = 1.0
    duties: Sequence[tuple[int, float]] = ()
    """These jobs have another duty than the node's."""
    wide: Sequence[int] = ()
    """These jobs span several nodes."""
    movable: Sequence[int] = ()
    """These jobs may be requeued."""
    saving: Sequence[int] = ()
    """These jobs answer SIGUSR1 with a checkpoint."""
    save: Sequence[int] = ()
    """A job is signalled when it enters this list."""
    slurmd: tuple[str, int] = ("", 0)
    """This is slurmd's pid file and a count. slurmd is made to register whenever the count changes."""
    granted: Sequence[tuple[int, int]] = ()
    """These jobs' time limits have been raised by so many minutes."""
    scontrol: str = "scontrol"


@dataclass
class _Job:
    pids: list[int] = field(default_factory=list)
    stopped: list[int] = field(default_factory=list)
    asleep: float = 0.0
    is_signalled: bool = False


def duty_phase(duty: float, lane: int, now: float) -> tuple[bool, float]:
    """Return whether a job runs at this time, and for how long that holds. The lanes' turns lie end to end."""
    if not 0 < duty < 1:
        return duty > 0, _SCAN_SECONDS
    into = (now - lane * duty * PERIOD) % PERIOD
    return (True, duty * PERIOD - into) if into < duty * PERIOD else (False, PERIOD - into)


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
        return JobProcess(job, int(session), is_slurms(pid, "srun")) if job else None

    def _job_of(self, pid: int) -> int | None:
        variables = _slurm_variables(pid)
        place = (variables.get("SLURM_CLUSTER_NAME"), variables.get("SLURMD_NODENAME"))
        if place != (self.cluster, self._node) or is_slurms(pid, "slurmstepd"):
            return None
        id = variables.get("SLURM_JOB_ID", "")
        is_prolog = "SLURM_SCRIPT_CONTEXT" in variables and _runs_as_root(pid)
        return int(id) if id.isdigit() and len(id) < 11 and not is_prolog else None


def _slurm_variables(pid: int) -> dict[str, str]:
    """Return Slurm's variables, as the process was started with them."""
    found = re.findall(rb"\0(SLURM\w+)=([ -~]*)", b"\0" + read_proc(pid, "environ"))
    return {name.decode(): value.decode() for name, value in found}


def _runs_as_root(pid: int) -> bool:
    return b"\nUid:\t0\t" in read_proc(pid, "status")


class SlurmThrottle:
    """Stops and wakes the jobs' processes. Any thread may call it. Its own thread starts with the first orders."""

    def __init__(self, node: str) -> None:
        self.speed = 1.0
        """The share of full speed that a power limit leaves. The rest of the time counts as sleep."""
        self._node = node
        self._orders = SlurmOrders()
        self._processes = JobProcesses("", node)
        self._jobs: dict[int, _Job] = {}
        self._watched: set[int] = set()
        self._extender: threading.Thread | None = None
        self._closed = False
        self._wakeup = threading.Event()
        self._thread = threading.Thread(target=self._run, name="slurm throttle", daemon=True)

    def obey(self, fields: Mapping[str, Any]) -> None:
        before, self._orders = (
            self._orders,
            SlurmOrders(**{name: fields[name] for name in SlurmOrders._fields if name in fields}),
        )
        if self._orders.slurmd[0] and self._orders.slurmd[1] != before.slurmd[1]:
            have_slurmd_register(self._orders.slurmd[0], self._node)
        self._extender = None
        if not self._thread.ident:
            self._thread.start()
        self._wakeup.set()

    def fall_back(self, duty: float) -> None:
        """Hold all jobs at this duty, since the host is gone. Those that Slurm has suspended stay so."""
        suspended = [(id, own) for id, own in self._orders.duties if own == SUSPENDED]
        self._orders = self._orders._replace(duty=duty, duties=suspended, save=())
        self._wakeup.set()
        if self._orders.cluster and not self._extender:
            self._extender = threading.Thread(target=self._extend_limits, args=(self._orders,), daemon=True)
            self._extender.start()

    def report(self) -> list[tuple[int, float]]:
        """Return each job on the node, with the seconds for which it has been asleep."""
        return [(id, round(job.asleep, 2)) for id, job in self._jobs.copy().items()]

    @property
    def duty(self) -> float:
        """Return the node's duty, which is 1 while the node is handed back to Slurm."""
        return self._orders.duty if self._orders.cluster else 1.0

    def jobs_by_pid(self) -> dict[int, int]:
        return {pid: member.job for pid, member in self._processes.members.copy().items()}

    def sessions(self) -> set[int]:
        return {member.session for member in self._processes.members.copy().values()}

    def may_stop(self) -> bool:
        return set(self._jobs) <= set(self._orders.movable)

    def save_all(self, seconds: float) -> None:
        """Give the jobs time for a checkpoint before a board stops the node. Slurm requeues them when it misses it."""
        saving = [id for id in self._orders.saving if id in self._jobs]
        if saving:
            self._orders = self._orders._replace(duties=[(id, 1.0) for id in saving], save=saving)
            self._wakeup.set()
            time.sleep(seconds)

    def close(self) -> None:
        self._closed = True
        self._wakeup.set()
        if self._thread.ident:
            self._thread.join(5)

    def _extend_limits(self, last: SlurmOrders) -> None:
        """Keep raising the time limits of the jobs that sleep, until orders come again."""
        granted = dict(last.granted)
        while True:
            time.sleep(_EXTEND_SECONDS)
            if self._closed or self._extender is not threading.current_thread():
                return
            jobs = self._jobs.copy()
            granted = {id: granted.get(id, 0) for id in jobs}
            for id, job in jobs.items():
                minutes = math.ceil((job.asleep + AHEAD_SECONDS) / 60) - granted[id]
                label = _label(job.pids) if job.asleep > granted[id] * 60 else None
                if label and _extend(last.scontrol, label, minutes):
                    granted[id] += minutes

    def _run(self) -> None:
        with spawning:
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
            )
        with watchdog:
            paced = scanned = time.monotonic() - _SCAN_SECONDS
            while not self._closed:
                self._wakeup.clear()
                now, orders = time.monotonic(), self._orders
                if now - scanned >= _SCAN_SECONDS / 2:
                    scanned = now
                    with contextlib.suppress(OSError):  # out of files, for now
                        self._scan(orders.cluster, now, watchdog)
                pause, paced = self._pace(orders, now - paced), now
                self._wakeup.wait(pause)

    def _scan(self, cluster: str, now: float, watchdog: subprocess.Popen[bytes]) -> None:
        if cluster != self._processes.cluster:
            self._processes = JobProcesses(cluster, self._node)
        found = self._processes.scan(now) if cluster else {}
        for id in self._jobs.keys() - found.keys():
            job = self._jobs.pop(id)
            if not cluster:  # the node is handed back to Slurm, so the job has not ended
                send(reversed(job.stopped), signal.SIGCONT)
        for id, pids in found.items():
            self._jobs.setdefault(id, _Job()).pids = pids

        suspended = {id for id, duty in self._orders.duties if duty == SUSPENDED}
        watched = {pid for id, pids in found.items() if id not in suspended for pid in pids}
        if watched != self._watched and watchdog.stdin:
            watchdog.stdin.write(" ".join(map(str, watched)).encode() + b"\n")
            self._watched = watched

    def _pace(self, orders: SlurmOrders, elapsed: float) -> float:
        """Wake and stop the jobs, and return the seconds until the next change."""
        duties, pause = dict(orders.duties), _SCAN_SECONDS
        for place, (id, job) in enumerate(self._jobs.items()):
            duty = duties.get(id, orders.duty)
            if duty != SUSPENDED:
                job.asleep += elapsed if job.stopped else elapsed * (1 - self.speed)
            runs, lasting = duty_phase(duty, id if id in orders.wide else place, time.time())
            pause = min(pause, lasting)
            if runs:
                send(reversed(job.stopped), signal.SIGCONT)  # children first, so that no shell sees one stopped
                job.stopped = []
            else:
                send(job.pids, signal.SIGSTOP)
                job.stopped = job.pids
            if id in orders.save and not job.is_signalled:
                send(filter(_takes_checkpoint_signal, job.pids), signal.SIGUSR1)
            job.is_signalled = id in orders.save
        return pause


def _takes_checkpoint_signal(pid: int) -> bool:
    """Return whether to send SIGUSR1, which kills a process with no handler. The runner signals its own command."""
    return handles(pid, signal.SIGUSR1) and b"\0WATTHERD_CHECKPOINT_DIR=" not in b"\0" + read_proc(pid, "environ")


def _label(pids: Sequence[int]) -> str | None:
    """Return the job's name for `scontrol`, if this is its first node."""
    for variables in map(_slurm_variables, pids):
        if variables.get("SLURM_NODEID") == "0":
            task = variables.get("SLURM_ARRAY_TASK_ID")
            label = f"{variables.get('SLURM_ARRAY_JOB_ID')}_{task}" if task else variables.get("SLURM_JOB_ID", "")
            return label if re.fullmatch("[0-9]{1,10}(_[0-9]{1,10})?", label) else None
    return None


def _extend(scontrol: str, label: str, minutes: int) -> bool:
    """Raise a job's limit, and return whether Slurm answered. It refuses a job with no limit, which needs no retry."""
    command = [scontrol, "update", f"JobId={label}", f"TimeLimit+={minutes}"]
    try:
        done = run_command(command, _SCONTROL_SECONDS, start_lock=spawning)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return not re.search(b"contact|timed out", done.stdout + done.stderr)
