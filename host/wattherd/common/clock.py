"""The site's clock."""

import time
from typing import NamedTuple


class Clock(NamedTuple):
    """The real one by default. The demo's showed `origin` at the real time `began`, and runs `speed` times as fast."""

    origin: float = 0.0
    began: float = 0.0
    speed: float = 1.0

    def now(self) -> float:
        return self.origin + (time.time() - self.began) * self.speed

    def real(self, seconds: float) -> float:
        """How long so many of the site's seconds take."""
        return seconds / self.speed
