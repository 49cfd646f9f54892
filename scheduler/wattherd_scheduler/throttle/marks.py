"""Finding every process of a job, at no cost to its start.

A job is born with a mark: a number in its soft limit on file locks, which Linux hands down to every descendant
and has not enforced since 2.4. The mark survives `setsid`, a double fork and a cleared environment.
In decimal it reads: the pid of the process that throttles, a few random digits, a serial number.
"""

from __future__ import annotations

import contextlib
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

from wattherd_scheduler.throttle.proc import all_pids, read_proc, stat, with_descendants

if sys.platform != "win32":  # commands on a laptop load this module too
    import resource

RLIMIT_LOCKS = 10
_RANDOM_DIGITS, SERIAL_DIGITS = (4, 8) if "64" in platform.machine() else (2, 3)  # a 32-bit kernel keeps 32 bits
_MAX_PROBES = 300
"""With more new pids than this, listing /proc is cheaper than asking after each."""

spawning = threading.RLock()
"""This lock is held while this process wears a job's mark. A child that is no job must be started under it."""


def new_prefix() -> int:
    """Return a new number for the marks of one throttle to begin with."""
    size: int = 10**_RANDOM_DIGITS
    return os.getpid() * size + int.from_bytes(os.urandom(4), "big") % size


def can_mark() -> bool:
    return hasattr(resource, "prlimit") and resource.getrlimit(RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY


@contextlib.contextmanager
def wearing(mark: int) -> Iterator[None]:
    """Give the mark to the children that are started in this block."""
    with spawning:
        before = resource.prlimit(0, RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))
        try:
            yield
        finally:
            resource.setrlimit(RLIMIT_LOCKS, before)


def has_jobs(throttle_pid: int) -> bool:
    """Return whether any process bears a mark that a throttle in this process gave out."""
    return any(_marker_of(_mark_of(pid)) == throttle_pid for pid in all_pids())


def throttle_of(pid: int) -> int | None:
    """Return the living process whose throttle has marked this one, if there is one."""
    marker = _marker_of(_mark_of(pid))
    return marker if marker > 0 and stat(marker) else None


def unmark(pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            resource.prlimit(pid, RLIMIT_LOCKS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


def _marker_of(mark: int) -> int:
    size: int = 10 ** (_RANDOM_DIGITS + SERIAL_DIGITS)
    return mark // size


def _mark_of(pid: int) -> int:
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except ProcessLookupError:
        return -1
    except PermissionError:
        words = read_proc(pid, "limits").partition(b"Max file locks")[2].split(None, 1)
        return int(words[0]) if words and words[0].isdigit() else -1


def _newest_pid() -> int:
    """Return the pid that the kernel gave out last, or 0 where it does not say."""
    try:
        file = os.open("/proc/sys/kernel/ns_last_pid", os.O_RDONLY)
    except OSError:
        return 0
    try:
        return int(os.read(file, 16))
    finally:
        os.close(file)


def _born_between(after: int, newest: int) -> Iterable[int]:
    if not 0 < after <= newest:
        return all_pids()
    if newest - after <= _MAX_PROBES:
        return range(after + 1, newest + 1)
    return [pid for pid in all_pids() if after < pid <= newest]


class ProcessTracker:
    """Tracks the processes that bear one mark. Each search examines only the pids given out lately."""

    def __init__(self, mark: int, leader: int) -> None:
        self.mark = mark
        self._members = [leader]
        # A pid is given out a moment before its process can be seen, so each is asked after in two looks.
        self._cursors = (leader, leader)

    def members(self, thorough: bool = False) -> list[int]:
        """Return the pids, oldest first. Each was checked just now, so none has passed to another process."""
        newest = _newest_pid()
        candidates = all_pids() if thorough else _born_between(self._cursors[0], newest)
        self._cursors = (self._cursors[1], newest)
        known = set(self._members)
        self._members = [pid for pid in self._members if self._belongs(pid)]
        for pid in candidates:
            if pid not in known and self._belongs(pid) and self._is_other_process(pid):
                self._members.append(pid)
        return list(self._members)

    def each(self, act: Callable[[int], object]) -> None:
        """Act once on every member, parents first, and on those born meanwhile."""
        done: set[int] = set()
        for _ in range(20):
            fresh = [pid for pid in self.members() if pid not in done]
            if not fresh:
                return
            done.update(fresh)
            for pid in fresh:
                with contextlib.suppress(OSError):
                    act(pid)

    def adopt(self, root: int) -> list[int]:
        """Mark a process that was born elsewhere, and its descendants."""
        found = with_descendants(root)
        for pid in found:
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(pid, RLIMIT_LOCKS, (self.mark, resource.RLIM_INFINITY))
        self._members += [pid for pid in found if pid not in self._members]
        return found

    def _belongs(self, pid: int) -> bool:
        mark = _mark_of(pid)
        if mark == self.mark:
            return True
        # A member may be a throttle itself, whose jobs bear its own marks.
        marker = _marker_of(mark)
        if marker <= 0 or marker not in self._members:
            return False
        child, parent = stat(pid), stat(marker)
        return bool(child and parent) and int(child[19]) >= int(parent[19])

    @staticmethod
    def _is_other_process(pid: int) -> bool:
        """Rule out threads, which have pids too, and this process, which wears the mark while it starts a job."""
        return pid != os.getpid() and b"\nTgid:\t%d\n" % pid in read_proc(pid, "status")
