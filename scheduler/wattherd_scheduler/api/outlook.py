"""What the limits are likely to leave the nodes in the days ahead, as the host tells an engine."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Slot(NamedTuple):
    """A span of the forecast, which begins where the one before it ends."""

    end: float
    cores: float
    """So many cores can work at full speed on a typical day."""
    nodes: int
    """So many nodes can stay on, however slowly they work, even on a busy day."""
    is_quiet: bool = False
    """Whether these are the hours of the day in which the building draws least."""


class Spell(NamedTuple):
    """A span for which a node is likely to stay on. One that fills the whole forecast has no end."""

    start: float
    end: float


class Outlook(NamedTuple):
    """A forecast by slot. The host counts the slots' ends from now, and an engine puts them on its own clock."""

    slots: Sequence[Slot] = ()
    boot_seconds: float = 0.0

    def starting_at(self, now: float) -> Outlook:
        return self._replace(slots=[slot._replace(end=now + slot.end) for slot in self.slots])

    def after(self, now: float) -> Sequence[Slot]:
        """Return the slots that have not ended."""
        return self.slots[bisect_right(self.slots, now, key=lambda slot: slot.end) :]

    def spells(self, rank: int, now: float) -> Iterator[Spell]:
        """Yield the spells of the node that has `rank` safer nodes before it."""
        start, edge = None, now
        for slot in self.after(now):
            if slot.nodes > rank and start is None:
                start = edge
            elif slot.nodes <= rank and start is not None:
                yield Spell(start, edge)
                start = None
            edge = slot.end
        if start is not None:
            yield Spell(start, edge if start > now else math.inf)

    def next_quiet(self, now: float) -> float | None:
        """Return when the quiet hours next begin, which is now during them, or None if none are known."""
        edge = now
        for slot in self.after(now):
            if slot.is_quiet:
                return edge
            edge = slot.end
        return None
