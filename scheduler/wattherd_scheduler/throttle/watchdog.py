"""The process that undoes what this one has done when this one dies, however it dies.

It waits for the end of a pipe that only this process holds. It is a shell in a session of its own, nobody's child,
with no telling word on its command line: so it outlives a kill of the process group, of its children,
of every Python, or of everything called wattherd.
"""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
from collections.abc import Mapping

from wattherd_scheduler.throttle import marks
from wattherd_scheduler.throttle.cgroups import Cgroup

_AWAIT_DEATH = """
trap '' HUP INT TERM
exec 3<&0
(
  read -r word <&3
  [ "$word" = dismissed ] && exit
  %s
) &
"""
_WAKE_JOBS = """
  for round in 1 2; do
    for file in $(cd /proc && grep -lsE "^Max file locks +$MARKS " [0-9]*/limits); do kill -"$SIGNAL" "${file%/*}"; done
  done
  [ -d "$CGROUP" ] || exit
  for job in "$CGROUP"/*/; do
    [ "$SIGNAL" = KILL ] && kill -KILL $(cat "$job/cgroup.procs")
    echo "$THAWED" > "$job/$FREEZER"
  done
  for round in 1 2 3 4 5; do
    for pid in $(find "$CGROUP" -name cgroup.procs -exec cat {} +); do echo "$pid" > "$CGROUP/../cgroup.procs"; done
    find "$CGROUP" -depth -type d -exec rmdir {} + && exit
    sleep 1
  done
"""


class Guard:
    """Runs a shell script after this process's death. Whatever would tell of wattherd goes into the environment."""

    def __init__(self, script: str, environment: Mapping[str, str]) -> None:
        self._pipe: int | None = None
        self._script = _AWAIT_DEATH % script
        self._environment = {**environment, "PATH": "/usr/bin:/bin:" + os.environ.get("PATH", "")}
        os.register_at_fork(after_in_child=self._close_pipe)
        self.keep_alive()

    def keep_alive(self) -> None:
        """Start the guard, unless it is there."""
        if self._pipe is not None:
            poll = select.poll()
            poll.register(self._pipe, select.POLLERR)
            if not poll.poll(0):
                return
        self._close_pipe()
        theirs, self._pipe = os.pipe()
        try:
            with marks.spawning:
                shell = subprocess.Popen(
                    ["/bin/sh", "-c", self._script],
                    stdin=theirs,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=self._environment,
                    start_new_session=True,
                )
            shell.wait(timeout=30)
        finally:
            os.close(theirs)

    def dismiss(self, tidy: bool) -> None:
        """End the guard. If things are not `tidy`, it does its work first."""
        if tidy and self._pipe is not None:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipe, b"dismissed\n")
        self._close_pipe()

    def _close_pipe(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None


class Watchdog(Guard):
    """Wakes or kills a throttle's jobs, and removes its cgroups."""

    def __init__(self, prefix: int, cgroup: Cgroup | None, kill: bool) -> None:
        environment = {"MARKS": f"{prefix}[0-9]{{{marks.SERIAL_DIGITS}}}", "SIGNAL": "KILL" if kill else "CONT"}
        if cgroup:
            freezer = cgroup.freezer
            environment.update(CGROUP=cgroup.folder, FREEZER=freezer.file, THAWED=freezer.thawed.decode())
        super().__init__(_WAKE_JOBS, environment)
