"""The clock by which old jobs are deleted, which a wrong date cannot hurry."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from wattherd_scheduler.util.files import write_atomically

CATCH_UP = 2.0
"""It runs at most so many times as fast as the time for which the host runs."""
SLACK_SECONDS = 3600.0
_SAVE_SECONDS = 600.0


class RetentionClock:
    """Follows the wall clock, but not in a jump. After a long stop, jobs are therefore kept longer for a while."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "retention-clock"
        self._saved: float | None = None
        with contextlib.suppress(OSError, ValueError):
            text = self._path.read_text()
            self._saved = float(text) if text.endswith("\n") else None
        self._time, self._read_at = self._saved, time.monotonic()

    def read(self, wall: float) -> float:
        """Return the wall clock's time, or the latest that is believable if that is earlier."""
        passed, self._read_at = time.monotonic() - self._read_at, time.monotonic()
        self._time = wall if self._time is None else max(self._time, min(wall, self._time + CATCH_UP * passed))
        if self._saved is None or self._time > self._saved + _SAVE_SECONDS:
            with contextlib.suppress(OSError):  # an older time only keeps jobs longer
                write_atomically(self._path, f"{self._time:.0f}\n".encode(), mode=0o600)
                self._saved = self._time
        return min(wall, self._time + SLACK_SECONDS)
