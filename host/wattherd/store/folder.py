"""Looks after the data folder as a whole: its lock, what a crash leaves in it, and the room on its disk."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from wattherd.common.locks import try_lock
from wattherd.control.messages import Alarm
from wattherd.errors import UserError

MODE = 0o711
"""Local nodes' jobs pass through the folder as their owners."""
QUEUE = Path("jobs", "queue.sqlite")
AGENTS, DRAFT = "agents", ".restore"
LAST_RUN = "last-run"
"""This folder has what the host last knew of the data folder and of the site file."""
LAST_SITE = Path(LAST_RUN, "site.json")
"""It holds the text of the site file that was last in effect."""
SET_ASIDE = ("before-restore-", "before-reset-")
DATABASE_SUFFIXES = (".db", ".sqlite")
LOCK_SECONDS = 4.0
"""This is long enough for the web process of a killed host to write its last history and end."""
LEFTOVER = re.compile(r"\.(upload-|url\.|token\.|[\w-]+\.json\.)(\w{8}|[0-9a-f]{12}\.part)")
"""It matches the drafts of uploads and of atomic writes."""
LOW_SHARE, LOW_BYTES = 0.05, 1_000_000_000
"""A disk is low when it has less than both."""
RESERVE, RESERVE_BYTES = ".reserve", 2_000_000
"""This file keeps room for a start on a full disk, where SQLite could not even open the queue."""


@contextlib.contextmanager
def locked(data: Path, cure: str) -> Iterator[None]:
    """Hold the data folder's lock, or raise UserError with `cure` if a host has it.

    The lock is on the folder itself, so it needs no room on the disk and ends with the processes.
    """
    try:
        data.mkdir(mode=MODE, parents=True, exist_ok=True)
        folder = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise UserError(f"{data} cannot be the data folder ({error.strerror}); name another with --data") from None
    try:
        if not os.access(data, os.W_OK):
            raise UserError(f"{data} cannot be written; change its owner, or name another folder with --data")
        if not try_lock(folder, LOCK_SECONDS):
            raise UserError(f"a wattherd serve is already running on {data}; {cure}")
        yield
    finally:
        os.close(folder)


def sweep(data: Path) -> None:
    """Remove the reserve, and what a killed host or restore left half written. The caller must hold the lock."""
    shutil.rmtree(data / DRAFT, ignore_errors=True)
    for path in data.iterdir():
        if path.name == RESERVE or LEFTOVER.fullmatch(path.name):
            with contextlib.suppress(OSError):
                path.unlink()


class DiskMonitor:
    """Raises an alarm before the disk is full, and writes the reserve file."""

    def __init__(self, data: Path) -> None:
        self._data = data
        self._alarms: list[Alarm] = []

    def alarms(self) -> list[Alarm]:
        return self._alarms

    def tick(self) -> None:
        total, _, free = shutil.disk_usage(self._data)
        if free > 4 * RESERVE_BYTES and not (self._data / RESERVE).exists():
            with contextlib.suppress(OSError):
                (self._data / RESERVE).write_bytes(os.urandom(RESERVE_BYTES))  # a disk may compress zeros away
        text = (
            f"The disk of {self._data} has {free / 1e6:.0f} MB left. On a full one, control goes on, but history stops"
            " and no job starts; free some space, or lower keep_days in [scheduler]."
        )
        self._alarms = [Alarm("disk", text)] if free < min(LOW_SHARE * total, LOW_BYTES) else []
