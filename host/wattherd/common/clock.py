"""The site's clock."""

import time
from typing import NamedTuple

MIN_STEP_SECONDS = 1.0
"""A smaller step of the clock cannot be told from a pause of the process."""


class Clock(NamedTuple):
    """A clock that showed `origin` at the real time `began` and runs `speed` times as fast. The default is real."""

    origin: float = 0.0
    began: float = 0.0
    speed: float = 1.0

    def now(self) -> float:
        return self.origin + (time.time() - self.began) * self.speed

    def real(self, seconds: float) -> float:
        """Return how many real seconds these seconds of the site take."""
        return seconds / self.speed


class ClockWatch:
    """Tells when the system's clock has been set, by holding it against the monotonic one."""

    def __init__(self, clock: Clock) -> None:
        self._speed, self._offset = clock.speed, time.time() - time.monotonic()

    def step_seconds(self) -> float:
        """Return by how many of the site's seconds the clock has been set forward, or back, since the last call."""
        before, self._offset = self._offset, time.time() - time.monotonic()
        step = self._offset - before
        return step * self._speed if abs(step) >= MIN_STEP_SECONDS else 0.0
