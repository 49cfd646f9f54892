"""One job: a process and all its descendants."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from typing import Any

from wattherd_scheduler.throttle import cgroups, marks, proc
from wattherd_scheduler.throttle.duty_cycle import SLACK, DutyCycle

_NEVER_STOPPED = "orterun"
"""Open MPI's mpiexec does no work. It passes SIGCONT on, and exits with 0 if its ranks have yet to start."""


def validate_duty(duty: float) -> float:
    if not 0 <= duty <= 1:
        raise ValueError(f"a duty is from 0 to 1, not {duty}")
    return duty


class Tree:
    """A job that `Throttle.start` began. The caller waits for `process`, and then calls `kill` or `release`."""

    def __init__(
        self,
        process: subprocess.Popen[Any],
        mark: int,
        period: float,
        parent: cgroups.Cgroup | None,
        changed: Callable[[Tree], None],
    ) -> None:
        self.process = process
        self.mark = mark
        self.own_duty: float | None = None
        self.ended = False
        self.cgroup: cgroups.Cgroup | None = None
        self._tracker = marks.ProcessTracker(mark, process.pid)
        self._cycle = DutyCycle(period, time.monotonic())
        self._spared: set[int] = set()
        """The processes that signals have left awake for the present pause."""
        self._alignment: tuple[float, float] | None = None
        self._changed = changed
        self._lock = threading.Lock()
        self._parent = parent

    def run_seconds(self) -> float:
        """Return for how long the job has been allowed to run, which is its age less its sleep."""
        return self._cycle.run_seconds(time.monotonic())

    def pids(self) -> list[int]:
        """Return the job's living processes."""
        return [pid for pid in self._members() if proc.stat(pid)[:1] not in ([], [b"Z"])]

    def hold_at(self, duty: float | None) -> None:
        """Give this job a duty of its own, such as 1 while it writes a checkpoint. None restores the common duty.

        With 0 or 1, the job has been put to sleep or woken when this returns.
        """
        with self._lock:
            self.own_duty = duty if duty is None else validate_duty(duty)
            if duty in (0, 1) and not self.ended:
                self._switch(duty == 1)
        self._changed(self)

    def align(self, origin: float, most: float) -> None:
        """Keep in step with the job's parts on other machines, and not staggered among this machine's jobs.

        Its turns begin whole periods after `origin`, which is a time on the monotonic clock, and its duty is at `most`.
        """
        before = self._alignment
        if before is None or abs(origin - before[0]) > SLACK or most != before[1]:
            self._alignment = origin, validate_duty(most)
            if not self.ended:
                self._changed(self)

    def signal(self, number: int) -> None:
        """Signal every process of the job. A sleeping one acts on it when it wakes."""
        proc.send(self._members(), number)

    def adopt(self, pid: int) -> None:
        """Take in a process that was not born of this job, such as one that CRIU restored, with its descendants."""
        with self._lock:
            for member in self._tracker.adopt(pid):
                with contextlib.suppress(ProcessLookupError):
                    if self.cgroup:
                        self.cgroup.add(member)
                    elif not self._cycle.running:
                        os.kill(member, signal.SIGSTOP)

    def kill(self) -> None:
        """Kill whatever is left of the job, asleep or not, and forget it."""
        self._end(kill=True)

    def release(self) -> None:
        """Let whatever is left of the job run freely, and forget it."""
        self._end(kill=False)

    def pace(self, duty: float, lane: int) -> float:
        """Wake the job or put it to sleep, and return when to call again. Only the throttle's thread calls this."""
        with self._lock:
            if not self.ended:
                origin, most = self._alignment or (0.0, 1.0)
                duty = min(duty, most) if self.own_duty is None else self.own_duty
                self._switch(self._cycle.should_run(duty, 0 if self._alignment else lane, time.monotonic(), origin))
            return self._cycle.next_edge()

    def tend(self, thorough: bool) -> None:
        """Move a lasting job into its cgroup, or else find its new processes. The throttle's thread calls this."""
        with self._lock:
            if not self.ended and self.run_seconds() > 0.5:
                self._enter_cgroup()
                if not self.cgroup:
                    self._tracker.members(thorough)

    def _members(self) -> list[int]:
        with self._lock:
            return self.cgroup.pids() if self.cgroup else self._tracker.members()

    def _enter_cgroup(self) -> None:
        """Move the job into a cgroup. That takes milliseconds, so a short job that never sleeps is spared it."""
        parent, self._parent = self._parent, None
        if parent is None:
            return
        with contextlib.suppress(OSError):  # with no cgroup to be had, signals hold this job
            cgroup = parent.child(str(self.mark))
            self._tracker.each(cgroup.add)
            if cgroup.pids():
                self.cgroup = cgroup
            else:
                cgroup.remove()

    def _switch(self, run: bool) -> None:
        if run == self._cycle.running:
            return
        self._enter_cgroup()
        now = time.monotonic()  # taken first: a job that wakes may take the processor from this thread
        if self.cgroup:
            try:
                self.cgroup.freeze(not run)
            except OSError:  # someone removed the cgroup
                self.cgroup = None
        elif run:
            # Children first, so that no shell sees one stopped.
            proc.send((pid for pid in reversed(self._tracker.members()) if pid not in self._spared), signal.SIGCONT)
        else:
            self._spared.clear()
            self._tracker.each(self._stop)
        self._cycle.record(run, now if run else time.monotonic())

    def _stop(self, pid: int) -> None:
        if proc.program(pid) == _NEVER_STOPPED:
            self._spared.add(pid)
        else:
            os.kill(pid, signal.SIGSTOP)

    def _end(self, kill: bool) -> None:
        with self._lock:
            if self.ended:
                return
            if kill and self.cgroup:
                self._switch(False)  # so that nothing forks meanwhile
            if kill:
                proc.send(self.cgroup.pids() if self.cgroup else (), signal.SIGKILL)
                self._tracker.each(lambda pid: os.kill(pid, signal.SIGKILL))
            self._switch(True)  # under version 1, a frozen process does not even die
            self._cycle.record(False, time.monotonic())
            self.ended = True
        self._changed(self)
