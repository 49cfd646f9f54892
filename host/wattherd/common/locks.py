"""Locks on files, between processes."""

import contextlib
import sys
import time


def try_lock(descriptor: int, seconds: float) -> bool:
    """Return whether an exclusive lock on the open file was had within `seconds`.

    On Windows no lock is taken, since no host runs there beside a command.
    """
    if sys.platform == "win32":
        return True
    import fcntl

    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
