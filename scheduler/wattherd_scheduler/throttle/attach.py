"""Holding a process tree that is running already."""

from __future__ import annotations

import contextlib
import os
import resource
import subprocess
from collections.abc import Callable, Iterator

from wattherd_scheduler.throttle import cgroups, marks, proc
from wattherd_scheduler.throttle.throttle import Throttle, ThrottleError


@contextlib.contextmanager
def attached(pid: int, duty: float, mechanism: str | None = None) -> Iterator[Callable[[], list[int]]]:
    """Hold a process and its descendants within the block, and give a function that lists those that are left.

    They stay inside the cgroup that they are in, so their service keeps them.
    """
    members = proc.with_descendants(pid)
    _check(pid, members)
    if any(len({cgroups.folder_of(kind, each) for each in members} - {None}) > 1 for kind in cgroups.FREEZERS):
        if mechanism in cgroups.FREEZERS:
            raise ThrottleError(f"the descendants of process {pid} are in several cgroups; use --mechanism signals")
        mechanism = "signals"
    with Throttle(1.0, mechanism, beside=pid) as throttle:
        # A throttle holds only what it starts. This shell adopts the tree, and ends with this process.
        tree = throttle.start(["/bin/sh", "-c", "read -r line"], stdin=subprocess.PIPE, start_new_session=True)
        with tree.process:
            try:
                tree.adopt(pid)
                tree.adopt(pid)  # for those that were born meanwhile
                throttle.set_duty(duty)
                yield lambda: [each for each in tree.pids() if each != tree.process.pid]
            finally:
                left = tree.pids()
                tree.release()
                marks.unmark(left)


def _check(root: int, members: list[int]) -> None:
    if b"\nTgid:\t%d\n" % root not in proc.read_proc(root, "status"):
        raise ThrottleError(f"there is no process {root}; ps -e lists them")
    if root == 1 or os.getpid() in members:
        raise ThrottleError(f"this command runs under process {root}, and would stop itself; name one further down")
    if not proc.read_proc(root, "cmdline"):
        raise ThrottleError(f"process {root} is the kernel's own, or has ended")
    for pid in members:
        if holder := marks.throttle_of(pid):
            raise ThrottleError(f"process {pid} is held already, by the wattherd that is process {holder}")
        try:
            if resource.prlimit(pid, marks.RLIMIT_LOCKS)[1] != resource.RLIM_INFINITY:
                raise ThrottleError(f"process {pid} has a hard limit on file locks; hold its --unit or --cgroup")
        except ProcessLookupError:
            continue
        except PermissionError:
            raise ThrottleError(f"process {pid} is another user's; run this as that user, or as root") from None
