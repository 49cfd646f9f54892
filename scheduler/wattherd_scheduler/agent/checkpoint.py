"""Asking a command for its checkpoint, and knowing when the folder is whole."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Collection, Sequence
from pathlib import Path

from wattherd_scheduler.throttle.proc import handles, read_proc, send

DONE = ".done"
"""A command that makes this file says that its checkpoint is whole."""
SAVED_STATUSES = (0, 75, 85, 99)
"""Exits that mean "saved, start me again": success, EX_TEMPFAIL, and the habits of HTCondor and Grid Engine."""
SETTLE_SECONDS = 2.0
_PARTIAL = (".tmp", ".part")
_MPI_LAUNCHERS = (b"mpiexec", b"mpirun", b"hydra_pmi_proxy", b"orterun", b"orted", b"prterun", b"prted")


def listeners(pids: Collection[int], with_launchers: bool = False) -> list[int]:
    """Return the processes that handle SIGUSR1. MPI's launchers, which pass it on to every rank, count if asked for."""
    handlers = (pid for pid in pids if handles(pid, signal.SIGUSR1))
    return [pid for pid in handlers if with_launchers or not read_proc(pid, "comm").startswith(_MPI_LAUNCHERS)]


def scan(folder: Path) -> dict[str, Sequence[int]]:
    """Return the inode, size and time of each file in the folder, by its path."""
    files: dict[str, Sequence[int]] = {}
    for top, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(top, name))
                files[os.path.join(top, name)] = status.st_ino, status.st_size, status.st_mtime_ns
    return files


def is_written_in(folder: Path, pids: Collection[int]) -> bool:
    """Say whether any of the processes has a file in the folder open for writing."""
    return any(_writes_in(pid, f"{folder.resolve()}/") for pid in pids)


def _writes_in(pid: int, folder: str) -> bool:
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{number}"
            with contextlib.suppress(OSError):
                if os.readlink(link).startswith(folder) and os.lstat(link).st_mode & 0o200:
                    return True
    return False


class CheckpointFolder:
    """The folder in which a command saves its work.

    Times are the task's run time, so a task that is asleep in mid-write does not seem to have finished.
    """

    def __init__(self, path: Path, through_launchers: bool = False) -> None:
        self.path = path
        self._through_launchers = through_launchers
        """Whether the ranks are out of sight, as when Slurm starts them, so that only `mpiexec` can reach them."""
        self.asked_at: float | None = None
        self._uses_marker = (path / DONE).exists()
        self._before = self._seen = self._scan()
        self._changed_at = 0.0

    def _scan(self) -> dict[str, Sequence[int]]:
        return scan(self.path)

    def _is_being_written(self, pids: Collection[int]) -> bool:
        return is_written_in(self.path, pids)

    def ask(self, pids: Collection[int], now: float) -> None:
        """Signal the processes that handle SIGUSR1. It would kill the others, or one that has only just begun."""
        if asked := listeners(pids, self._through_launchers):
            self.expect(now)
        send(asked, signal.SIGUSR1)

    def expect(self, now: float) -> None:
        """Watch for a new checkpoint, since the command is about to be signalled."""
        self._uses_marker |= (self.path / DONE).exists()
        with contextlib.suppress(OSError):
            (self.path / DONE).unlink()
        self._before = self._seen = self._scan()
        self.asked_at = self._changed_at = now

    def is_whole(self, pids: Collection[int], now: float) -> bool:
        """Return whether a command that is still running has finished writing its checkpoint."""
        files = self._scan()
        if files != self._seen:
            self._seen, self._changed_at = files, now
        if str(self.path / DONE) in files:
            return True
        if self._uses_marker or files == self._before or now - self._changed_at < SETTLE_SECONDS:
            return False
        is_partial = any(name.endswith(_PARTIAL) and files[name] != self._before.get(name) for name in files)
        return not is_partial and not self._is_being_written(pids)

    def give_up_if_silent(self) -> None:
        """Let the command be asked again, unless it has begun to write."""
        if self._seen == self._before:
            self.asked_at = None

    def is_unchanged(self) -> bool:
        return self._scan() == self._seen

    def left_whole(self, status: int, now: float) -> bool:
        """Return whether the command exited in answer to `ask`, and is to go on from the folder."""
        files = self._seen = self._scan()
        if self.asked_at is None or not files:
            return False
        is_answer = files != self._before or now - self.asked_at < SETTLE_SECONDS
        return is_answer and (status in SAVED_STATUSES or str(self.path / DONE) in files)
