"""Bands: for each range of office load, at most so many nodes."""

import math
from bisect import bisect_left
from collections.abc import Sequence

from wattherd.common.formatting import count, power
from wattherd.control.zone import STALE_SHED_S, Zone
from wattherd.site.limits import Band

HYSTERESIS = 0.05
"""A roomier band is entered when the office is this share below its edge."""
DWELL_S = 600.0
"""It is also entered when the office has stayed inside it for this long."""


class Bands:
    """Follows the band that the office load is in, with hysteresis."""

    def __init__(self, zone: Zone, bands: Sequence[Band]) -> None:
        self.zone = zone
        self.nodes = 0
        """How many nodes may be on."""
        ordered = sorted(bands, key=lambda band: band.up_to_watts)
        self._edges_w = [band.up_to_watts for band in ordered]
        self._inner_edges_w = [edge - HYSTERESIS * abs(edge) for edge in self._edges_w]
        self._counts = [*(band.nodes for band in ordered), 0]
        self._band: int | None = None
        self._roomier_since = self._since = math.inf

    def update(self, now: float, on: int) -> None:
        """Set how many nodes may be on. `on` of them are now, and stay through a short silence of the meters."""
        self._since = min(self._since, now)
        if self.zone.is_stale:
            waiting = min(self.zone.stale_s, now - self._since) < STALE_SHED_S
            self.nodes = on if waiting else 0
            return
        band = bisect_left(self._edges_w, self.zone.other_load_w)
        if self._band is None or band >= self._band:
            self._band, self._roomier_since = band, math.inf
        else:
            self._roomier_since = min(self._roomier_since, now)
            if now - self._roomier_since < DWELL_S:
                band = min(self._band, bisect_left(self._inner_edges_w, self.zone.other_load_w))
            if band < self._band:
                self._band, self._roomier_since = band, math.inf
        self.nodes = self._counts[self._band]

    def reason(self) -> str:
        """Return why so many nodes may be on."""
        if self.zone.is_stale or self._band is None:
            return "there is no good meter reading, so the bands allow no node to start"
        office = f"the office is at {power(self.zone.other_load_w)}"
        if self._band == len(self._edges_w):
            return f"{office}, and above {power(self._edges_w[-1])} the bands allow no node"
        return f"{office}, and the band up to {power(self._edges_w[self._band])} allows {count(self.nodes, 'node')}"
