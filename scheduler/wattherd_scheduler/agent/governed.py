"""The work that the node governs: services and containers that wattherd did not start, and that follow its duty."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Sequence

from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.throttle import ThrottleError
from wattherd_scheduler.throttle.governor import Governor, thaw_all
from wattherd_scheduler.throttle.proc import stat
from wattherd_scheduler.throttle.targets import find_cgroup
from wattherd_scheduler.util.worker import Worker

MIN_DUTY = 0.01
"""Governed work never stops altogether, so its connections and its service manager see it alive."""
_TEND_SECONDS = 1.0
_MIN_MEASURED_DUTY = 0.1
"""At a lower duty, too little runs to tell how busy the work is."""


class GovernedWork:
    """Holds the targets at the node's duty, and measures how busy they are. Any thread may call it."""

    def __init__(self, home: AgentDir) -> None:
        self.names: Sequence[str] = ()
        self.pids: frozenset[int] = frozenset()
        self.sessions: frozenset[int] = frozenset()
        self.cores = 0.0
        """So many cores would be in use at full duty."""
        self._record = home.private / "governed"
        """It lists the targets while they are held, for the next agent to wake should the guard die too."""
        self._governor = Governor()
        self._recorded: Sequence[str] | None = None
        self._ticks: dict[int, int] = {}
        self._measured = self._changed = time.monotonic()
        self._run_seconds = 0.0
        self._lock = threading.Lock()
        self._worker = Worker("governed work", self._tend, _TEND_SECONDS, on_stop=self._let_go)
        self._worker.start()

    @property
    def duty(self) -> float:
        return self._governor.duty

    @property
    def faults(self) -> Sequence[str]:
        return self._governor.faults

    def configure(self, names: Sequence[str]) -> None:
        self.names = names
        self._worker.wake()

    def set_duty(self, duty: float) -> None:
        with self._lock:
            now = time.monotonic()
            self._run_seconds += (now - self._changed) * self.duty
            self._changed = now
            self._governor.set_duty(max(duty, MIN_DUTY))

    def close(self) -> None:
        self._worker.stop(timeout=5)

    def _let_go(self) -> None:
        self._governor.close()
        self._record.unlink(missing_ok=True)

    def _tend(self) -> None:
        names = self.names
        if self._recorded is None:
            self._wake_abandoned()
        if names != self._recorded:
            with contextlib.suppress(OSError):  # a full disk is no cause to leave the work unheld
                self._record.write_text("\n".join(names))
            self._recorded = names
        self._governor.govern(names)
        self._measure()

    def _wake_abandoned(self) -> None:
        for name in self._record.read_text().splitlines() if self._record.exists() else ():
            with contextlib.suppress(ThrottleError):
                thaw_all(filter(None, [find_cgroup(name)]))

    def _measure(self) -> None:
        stats = {pid: fields for pid in self._governor.pids() if (fields := stat(pid))}
        self.pids, self.sessions = frozenset(stats), frozenset(int(fields[3]) for fields in stats.values())
        before, self._ticks = self._ticks, {pid: sum(map(int, fields[11:15])) for pid, fields in stats.items()}
        self.set_duty(self.duty)
        with self._lock:
            run_seconds, self._run_seconds = self._run_seconds, 0.0
            seconds, self._measured = self._changed - self._measured, self._changed
        if run_seconds > _MIN_MEASURED_DUTY * max(seconds, _TEND_SECONDS):
            ticks = sum(max(0, used - before.get(pid, used)) for pid, used in self._ticks.items())
            self.cores = ticks / os.sysconf("SC_CLK_TCK") / run_seconds
