"""Tunes Python for the host: so that a long queue does not hold up the control loop, and threads take little room."""

import contextlib
import ctypes
import gc
import sys
import threading
import time

SWITCH_SECONDS = 0.001
LONG_COLLECTION_SECONDS = 0.03
STACK_BYTES = 4 << 20
MAX_ARENAS = 2
_M_ARENA_MAX = -8


class ShortCollections:
    """A `gc` callback that takes the survivors of a long collection out of all later ones.

    A collection stops every thread, for over half a second with a million tasks. Objects that are left out are still
    freed when their last reference goes, as tasks are.
    """

    def __init__(self) -> None:
        self._began = 0.0

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if not info["generation"]:
            return
        if phase == "start":
            self._began = time.thread_time()
        elif time.thread_time() - self._began > LONG_COLLECTION_SECONDS:
            gc.freeze()


def save_address_space() -> None:
    """Let the host run under a cap such as `ulimit -v 1000000`. Call it before any thread starts.

    Each thread would reserve 8 MB for its stack, and glibc 64 MB for an arena, up to eight for each core.
    """
    threading.stack_size(STACK_BYTES)
    with contextlib.suppress(AttributeError):  # only glibc has arenas and this call
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, MAX_ARENAS)


def favour_control() -> None:
    """Have other threads yield to the loop within a millisecond, and keep collections short."""
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()
    gc.callbacks.append(ShortCollections())
