"""The process that wakes every job when the throttle dies, however it dies.

It waits for the end of a pipe that only the throttle holds. It is a shell in a session of its own, nobody's child,
with no telling word on its command line: so it outlives a kill of the throttle's process group, of its children,
of every Python, or of everything called wattherd.
"""

from __future__ import annotations

import contextlib
import os
import select
import subprocess

from wattherd_scheduler.throttle import marks
from wattherd_scheduler.throttle.cgroups import Cgroup

_SCRIPT = """
trap '' HUP INT TERM
exec 3<&0
(
  read -r word <&3
  [ "$word" = dismissed ] && exit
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
) &
"""


class Watchdog:
    def __init__(self, prefix: int, cgroup: Cgroup | None, kill: bool) -> None:
        self._pipe: int | None = None
        self._environment = {
            "PATH": "/usr/bin:/bin:" + os.environ.get("PATH", ""),
            "MARKS": f"{prefix}[0-9]{{{marks.SERIAL_DIGITS}}}",
            "SIGNAL": "KILL" if kill else "CONT",
        }
        if cgroup:
            freezer = cgroup.freezer
            self._environment.update(CGROUP=cgroup.folder, FREEZER=freezer.file, THAWED=freezer.thawed.decode())
        os.register_at_fork(after_in_child=self._close_pipe)
        self.keep_alive()

    def keep_alive(self) -> None:
        """Start the watchdog, unless it is there."""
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
                    ["/bin/sh", "-c", _SCRIPT],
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
        """End the watchdog. If things are not `tidy`, it does its work first."""
        if tidy and self._pipe is not None:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipe, b"dismissed\n")
        self._close_pipe()

    def _close_pipe(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None
