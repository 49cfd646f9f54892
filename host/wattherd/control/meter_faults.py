"""Finds the meters that speak but cannot be believed: their values are impossible, or do not follow the nodes."""

import math
from typing import NamedTuple

from wattherd.common.formatting import power
from wattherd.control.metered_draw import MeteredDraw
from wattherd.series.localtime import Series

ABSURD_ABOVE, ABSURD_BELOW = 100.0, -10.0
"""No reading lies beyond these multiples of the site's size in watts."""
SMALL_STEP, LARGE_STEP = 0.002, 0.02
"""As shares of the site's size: a step of the nodes that a meter can resolve, and one that it cannot miss."""
IGNORED_STEPS = 4
"""A meter that moves, but not with this many large steps of the nodes in a row, is not wired to them."""
RETRY_S = 1800.0


class PlausibilityCheck:
    """Refuses the values that a meter which `measures` this cannot have. Each method returns the problem, if any."""

    def __init__(self, measures: str, draw: MeteredDraw, size_w: float, max_export_w: float) -> None:
        self._measures, self._draw, self._size_w, self._max_export_w = measures, draw, size_w, max_export_w
        self._reads_zero = False

    def absurd(self, value_w: float) -> str | None:
        """Return what is wrong with a value that no state of the nodes could explain."""
        if value_w or self._measures != "building" or self._max_export_w:
            self._reads_zero = False
        elif any(each.on or each.stopping for each in self._draw.shares):
            self._reads_zero = True
        if self._reads_zero or not ABSURD_BELOW * self._size_w <= value_w <= ABSURD_ABOVE * self._size_w:
            return f"reads {power(value_w) if math.isfinite(value_w) else value_w}, which cannot be right"
        return None

    def too_low(self, value_w: float, counts: Series) -> str | None:
        """Return what is wrong with a value that is lower than the nodes' least draw and all export allow."""
        least_w = -self._max_export_w - 5 * SMALL_STEP * self._size_w
        if self._measures == "building":
            least_w += self._draw.least_w(counts)
        if value_w >= least_w:
            return None
        if self._measures == "nodes":
            return f"reads {power(value_w)}, which cannot be right"
        cause = "is more export than the site has" if value_w < 0 else "is less than the nodes alone draw"
        return f"reads {power(value_w)}, which {cause}; check its wiring, or state solar_max_watts in [site]"


class Sample(NamedTuple):
    """Holds a new value of a meter beside what the nodes drew when it was made."""

    value_w: float
    draw_w: float


class ResponseCheck:
    """Finds a meter whose value changes, but not with the nodes' large steps."""

    def __init__(self, size_w: float) -> None:
        self.failed_until = -math.inf
        self._large_w = LARGE_STEP * size_w
        self._before_step: Sample | None = None
        self._stepped_at = 0.0
        self._ignored_steps = 0

    def reset(self) -> None:
        """Forget the steps so far."""
        self._before_step, self._ignored_steps = None, 0

    def take(self, before: Sample | None, after: Sample, now: float, patience_s: float, noise_w: float) -> None:
        """Note a step between two new values in a row, or judge the last one once the meter must have shown it."""
        if self._before_step is None:
            if before and abs(after.draw_w - before.draw_w) > max(self._large_w, 8 * noise_w):
                self._before_step, self._stepped_at = before, now
        elif now - self._stepped_at >= patience_s:
            before, self._before_step = self._before_step, None
            seen_w, expected_w = abs(after.value_w - before.value_w), abs(after.draw_w - before.draw_w)
            if expected_w >= self._large_w:
                self._ignored_steps = self._ignored_steps + 1 if seen_w < 0.15 * expected_w else 0
                if self._ignored_steps >= IGNORED_STEPS:
                    self.failed_until = now + RETRY_S
