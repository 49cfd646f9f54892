"""Holds this node's Slurm jobs at their duty.

It uses signals, since the jobs' cgroups are Slurm's. The pauses follow the wall clock, so that a job's ranks sleep
together on all of its nodes: ranks that slept in turn would spend their waking time waiting for each other.
"""

from __future__ import annotations

import contextlib
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wattherd_scheduler.agent.slurm.processes import JobProcesses, have_slurmd_register
from wattherd_scheduler.agent.slurm.time_limits import reprieve
from wattherd_scheduler.throttle.marks import spawning
from wattherd_scheduler.throttle.proc import handles, read_proc, send

PERIOD = 0.2
_LOOK_SECONDS = 0.2
_ALONE_SECONDS = 3.0
_GUARD = "trap '' HUP INT TERM; while read -r line; do pids=$line; done; [ -z \"$pids\" ] || kill -CONT $pids"
"""Wakes the jobs when the agent ends, however it ends."""


class SlurmOrders(NamedTuple):
    """All that the host wants of the node now. With no cluster, no process is touched."""

    cluster: str = ""
    duty: float = 1.0
    duties: Sequence[tuple[int, float]] = ()
    """The jobs that have another duty than the node's."""
    wide: Sequence[int] = ()
    movable: Sequence[int] = ()
    """The jobs that may be requeued."""
    saving: Sequence[int] = ()
    """The jobs that answer SIGUSR1 with a checkpoint."""
    save: Sequence[int] = ()
    """A job is signalled when it enters this list."""
    slurmd: tuple[str, int] = ("", 0)
    """slurmd's pid file and a count. It is made to register whenever that changes."""
    granted: Sequence[tuple[int, int]] = ()
    """The minutes by which jobs' time limits have been raised."""
    scontrol: str = "scontrol"


@dataclass
class _Job:
    pids: list[int] = field(default_factory=list)
    stopped: list[int] = field(default_factory=list)
    asleep: float = 0.0
    is_asked: bool = False


def turn(duty: float, lane: int, now: float) -> tuple[bool, float]:
    """Whether a job runs at this time, and for how long that holds. The lanes' turns lie end to end."""
    if not 0 < duty < 1:
        return duty > 0, _LOOK_SECONDS
    into = (now - lane * duty * PERIOD) % PERIOD
    return (True, duty * PERIOD - into) if into < duty * PERIOD else (False, PERIOD - into)


class SlurmThrottle:
    """Any thread may call any method. Its own thread starts with the first orders."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._orders = SlurmOrders()
        self._census = JobProcesses("", node)
        self._jobs: dict[int, _Job] = {}
        self._guarded: set[int] = set()
        self._deputy: threading.Thread | None = None
        self._closed = False
        self._news = threading.Event()
        self._thread = threading.Thread(target=self._run, name="warden", daemon=True)

    def obey(self, fields: Mapping[str, Any]) -> None:
        before, self._orders = (
            self._orders,
            SlurmOrders(**{name: fields[name] for name in SlurmOrders._fields if name in fields}),
        )
        if self._orders.slurmd[0] and self._orders.slurmd[1] != before.slurmd[1]:
            have_slurmd_register(self._orders.slurmd[0])
        self._deputy = None
        if not self._thread.ident:
            self._thread.start()
        self._news.set()

    def fall_back(self, duty: float) -> None:
        """The host is gone. Only the jobs that Slurm has suspended keep their own duty, which is below zero."""
        suspended = [pair for pair in self._orders.duties if pair[1] < 0]
        self._orders = self._orders._replace(duty=duty, duties=suspended, save=())
        self._news.set()
        if self._orders.cluster and not self._deputy:
            self._deputy = threading.Thread(target=self._stand_in, args=(self._orders,), daemon=True)
            self._deputy.start()

    def report(self) -> list[tuple[int, float]]:
        """Each job on the node, with the seconds for which it has been asleep."""
        return [(id, round(job.asleep, 2)) for id, job in self._jobs.copy().items()]

    def sessions(self) -> set[int]:
        return {member.session for member in self._census.members.copy().values()}

    def may_stop(self) -> bool:
        return set(self._jobs) <= set(self._orders.movable)

    def save_all(self, seconds: float) -> None:
        """The node is about to stop at a board's word. Slurm will requeue its jobs when it misses the node."""
        saving = [id for id in self._orders.saving if id in self._jobs]
        if saving:
            self._orders = self._orders._replace(duties=[(id, 1.0) for id in saving], save=saving)
            self._news.set()
            time.sleep(seconds)

    def close(self) -> None:
        self._closed = True
        self._news.set()
        if self._thread.ident:
            self._thread.join(5)

    def _stand_in(self, last: SlurmOrders) -> None:
        """Until orders come again."""
        granted = dict(last.granted)
        while True:
            time.sleep(_ALONE_SECONDS)
            if self._closed or self._deputy is not threading.current_thread():
                return
            jobs = {id: (job.pids, job.asleep) for id, job in self._jobs.copy().items()}
            granted = {id: minutes for id, minutes in granted.items() if id in jobs}
            reprieve(last.scontrol, jobs, granted)

    def _run(self) -> None:
        with spawning:
            guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
            )
        with guard:
            paced = looked = time.monotonic() - _LOOK_SECONDS
            while not self._closed:
                self._news.clear()
                now, orders = time.monotonic(), self._orders
                if now - looked >= _LOOK_SECONDS / 2:
                    looked = now
                    with contextlib.suppress(OSError):  # out of files, for now
                        self._look(orders.cluster, now, guard)
                pause, paced = self._pace(orders, now - paced), now
                self._news.wait(pause)

    def _look(self, cluster: str, now: float, guard: subprocess.Popen[bytes]) -> None:
        if cluster != self._census.cluster:
            self._census = JobProcesses(cluster, self._node)
        found = self._census.take(now) if cluster else {}
        for id in self._jobs.keys() - found.keys():
            send(self._jobs.pop(id).stopped[::-1] * (not cluster), signal.SIGCONT)
        for id, pids in found.items():
            self._jobs.setdefault(id, _Job()).pids = pids

        suspended = {id for id, duty in self._orders.duties if duty < 0}
        guarded = {pid for id, pids in found.items() if id not in suspended for pid in pids}
        if guarded != self._guarded and guard.stdin:
            guard.stdin.write(" ".join(map(str, guarded)).encode() + b"\n")
            self._guarded = guarded

    def _pace(self, orders: SlurmOrders, elapsed: float) -> float:
        """Wake and stop the jobs, and say when to come again."""
        duties, pause = dict(orders.duties), _LOOK_SECONDS
        for place, (id, job) in enumerate(self._jobs.items()):
            duty = duties.get(id, orders.duty)
            job.asleep += elapsed if job.stopped and duty >= 0 else 0.0
            runs, lasting = turn(duty, id if id in orders.wide else place, time.time())
            pause = min(pause, lasting)
            if runs:
                send(reversed(job.stopped), signal.SIGCONT)  # children first, so that no shell sees one stopped
                job.stopped = []
            else:
                send(job.pids, signal.SIGSTOP)
                job.stopped = job.pids
            if id in orders.save and not job.is_asked:
                send(filter(_answers, job.pids), signal.SIGUSR1)
            job.is_asked = id in orders.save
        return pause


def _answers(pid: int) -> bool:
    """SIGUSR1 would kill a process that does not handle it. The runner passes it on to a command that it started."""
    return handles(pid, signal.SIGUSR1) and b"\0WATTHERD_CHECKPOINT_DIR=" not in b"\0" + read_proc(pid, "environ")
