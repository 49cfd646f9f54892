"""The throttle: starts jobs, and has a thread that wakes them and puts them to sleep."""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from wattherd_scheduler.throttle import marks
from wattherd_scheduler.throttle.cgroups import Cgroup, write
from wattherd_scheduler.throttle.tree import Tree, validate_duty
from wattherd_scheduler.throttle.watchdog import Watchdog

MECHANISMS = ("cgroup2", "cgroup1", "signals")
"""The ways of pausing a job, best first."""
LOWEST_PRIORITY = 19
_TEND_SECONDS = 1.0
_THOROUGH_EVERY = 30
"""Once in so many rounds of tending, all the machine's processes are searched for a job that signals hold."""


class ThrottleError(Exception):
    """This machine cannot throttle in the way that was asked for."""


class Throttle:
    """Holds any number of jobs at one duty, with their pauses staggered. Any thread may call any method.

    If this process dies, its jobs run on freely; with `kill_orphans` they are killed. A child that is no job must not
    be started while another thread is in `start`: start it from the same thread, or inside `with throttle.spawning`.
    Its cgroups are made inside that of this process, or of the process `beside`.
    """

    spawning = marks.spawning

    def __init__(
        self,
        duty: float = 1.0,
        mechanism: str | None = None,
        period: float = 0.2,
        kill_orphans: bool = False,
        beside: int | None = None,
    ) -> None:
        if not marks.can_mark():
            raise ThrottleError("sleep injection needs Linux, with no hard limit on file locks (see `ulimit -Hx`)")
        self._duty = validate_duty(duty)
        self._period = period
        self._prefix = marks.new_prefix()
        self._serials = itertools.count()
        self.mechanism, self._cgroup = _choose(mechanism, f"wattherd-{self._prefix}", beside or os.getpid())
        self._watchdog = Watchdog(self._prefix, self._cgroup, kill_orphans)
        self._lanes: list[Tree | None] = []
        self._unused_cgroups: list[Cgroup] = []
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="throttle", daemon=True)
        self._thread.start()

    def __enter__(self) -> Throttle:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def duty(self) -> float:
        return self._duty

    def set_duty(self, duty: float) -> None:
        """Change the duty, without waiting. The jobs follow within a millisecond or so, in mid-period too."""
        self._duty = validate_duty(duty)
        self._wake.set()

    def start(self, command: Sequence[str], low_priority: bool = False, **options: Any) -> Tree:
        """Start a job. The options and the errors are those of `subprocess.Popen`."""
        if low_priority:
            options["preexec_fn"] = partial(_lower_priority, options.get("preexec_fn"))
        mark = self._new_mark()
        with marks.wearing(mark):
            process = subprocess.Popen(command, **options)
        tree = Tree(process, mark, self._period, self._cgroup, self._changed)
        if low_priority:
            _lower_session(process.pid)
        with self._lock:
            if None in self._lanes:
                self._lanes[self._lanes.index(None)] = tree
            else:
                self._lanes.append(tree)
        if self._duty < 1:
            self._wake.set()
        return tree

    def close(self) -> None:
        """Release every job that is left."""
        if self._closed:
            return
        self._closed = True
        self._wake.set()
        self._thread.join(timeout=10)
        self._release_all()
        self._watchdog.dismiss(tidy=self._cgroup is None or self._cgroup.remove())

    def _new_mark(self) -> int:
        size: int = 10**marks.SERIAL_DIGITS
        while True:
            serial = next(self._serials)
            mark = self._prefix * size + serial % size
            if serial < size or all(tree.mark != mark for tree in self._trees()):
                return mark

    def _trees(self) -> list[Tree]:
        with self._lock:
            return [tree for tree in self._lanes if tree]

    def _release_all(self) -> None:
        for tree in self._trees():
            tree.release()

    def _changed(self, tree: Tree) -> None:
        if not tree.ended:
            self._wake.set()
            return
        with self._lock:
            if tree in self._lanes:
                self._lanes[self._lanes.index(tree)] = None
            if tree.cgroup:
                self._unused_cgroups.append(tree.cgroup)

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # signals are for the program's own threads
        rounds = itertools.count(1)
        next_tending = time.monotonic() + _TEND_SECONDS
        while not self._closed:
            self._wake.clear()
            try:
                if time.monotonic() >= next_tending:
                    next_tending = time.monotonic() + _TEND_SECONDS
                    self._tend(next(rounds))
                edges = [tree.pace(self._duty, lane) for lane, tree in enumerate(self._lanes[:]) if tree]
            except OSError:  # out of files or memory, for now
                edges = [time.monotonic() + self._period]
            if not self._closed:
                self._wake.wait(min([next_tending, *edges]) - time.monotonic())

    def _tend(self, round_number: int) -> None:
        with self._lock:
            unused, self._unused_cgroups = self._unused_cgroups, []
            while None in self._lanes:  # the last job moves into a lane that no new job has taken
                last = self._lanes.pop()
                if last:
                    self._lanes[self._lanes.index(None)] = last
        busy = [cgroup for cgroup in unused if not cgroup.remove()]
        with self._lock:
            self._unused_cgroups += busy
        for lane, tree in enumerate(self._trees()):
            tree.tend(thorough=(round_number + lane) % _THOROUGH_EVERY == 0)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._watchdog.keep_alive()


def _lower_priority(then: Callable[[], object] | None) -> None:
    """Lower the child's priority before its program runs. From outside, a fork under way would escape that."""
    os.setpriority(os.PRIO_PROCESS, 0, LOWEST_PRIORITY)
    if then:
        then()


def _lower_session(pid: int) -> None:
    """Lower the session's priority, which is all that counts where the kernel shares the CPU out by session."""
    with contextlib.suppress(OSError):
        if os.getsid(pid) != os.getsid(0):
            write(f"/proc/{pid}/autogroup", b"%d" % LOWEST_PRIORITY)


def _choose(wanted: str | None, name: str, beside: int) -> tuple[str, Cgroup | None]:
    for mechanism in MECHANISMS:
        if wanted in (None, mechanism):
            cgroup = None if mechanism == "signals" else Cgroup.create(mechanism, name, beside)
            if cgroup or mechanism == "signals":
                return mechanism, cgroup
    raise ThrottleError(
        f"{wanted} cannot be had here: it needs a mounted freezer, and the right to make a cgroup in it"
    )
