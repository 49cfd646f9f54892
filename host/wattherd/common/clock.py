"""The site's clock."""

import time
from typing import NamedTuple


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
