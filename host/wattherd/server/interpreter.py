"""Keeps Python itself from holding up the control loop while another thread works on a long queue."""

import gc
import sys
import time

SWITCH_SECONDS = 0.001
LONG_COLLECTION_SECONDS = 0.03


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


def favour_control() -> None:
    """Have other threads yield to the loop within a millisecond, and keep collections short."""
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()
    gc.callbacks.append(ShortCollections())
