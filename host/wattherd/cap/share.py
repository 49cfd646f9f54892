"""Shares a budget among a machine's cards and processors. It is pure."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from wattherd_scheduler.hardware.device import WattRange

BINDING_SHARE = 0.85
"""A device that draws this share of its limit would draw more under a higher one."""
HEADROOM = 1.25
"""Any other device is left so many times its draw."""


class Claim(NamedTuple):
    """What one device can be given, and the limit that it has use for."""

    range: WattRange
    wanted_w: float


def wanted_w(draw_w: float | None, limit_w: float | None) -> float:
    """Return the limit that a device has use for. It is unbounded if its limit holds it back, or nothing is known."""
    if draw_w is None or limit_w is None or draw_w >= BINDING_SHARE * limit_w:
        return math.inf
    return HEADROOM * draw_w


def share_budget(budget_w: float, claims: Sequence[Claim]) -> list[float]:
    """Return each device's limit. Those with use for it get the same share of their highest, and then the others do.

    The limits add up to the budget at most, except that a device which wants less than its lowest limit counts for what
    it wants. If the budget is too small for that, every device is at its lowest.
    """

    def needed(level: float) -> list[float]:
        return [min(wanted, max(lowest, level * highest)) for (lowest, highest), wanted in claims]

    first = _most(needed, budget_w)
    shares = _most(
        lambda level: [max(w, level * c.range.highest) for w, c in zip(first, claims, strict=True)], budget_w
    )
    return [
        highest if watts >= highest else max(lowest, math.floor(watts + 1e-3))
        for watts, ((lowest, highest), _) in zip(shares, claims, strict=True)
    ]


def _most(watts_at: Callable[[float], list[float]], budget_w: float) -> list[float]:
    """Return the watts at the highest level from 0 to 1 that the budget allows, or at 0 if it allows none."""
    low, high = float(sum(watts_at(1.0)) <= budget_w), 1.0
    while high - low > 1e-7:
        middle = (low + high) / 2
        low, high = (middle, high) if sum(watts_at(middle)) <= budget_w else (low, middle)
    return watts_at(low)
