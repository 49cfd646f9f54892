"""Prices with the cost of starting nodes spread into them."""

from collections import deque

import numpy as np

from wattherd.series.localtime import Series


def with_starts(figures: Series, start_cost: float, running: bool) -> Series:
    """Figures whose lowest slots are the best to run in, when each unbroken stretch costs `start_cost` on top.

    That is total-variation denoising: it fills in the dips and cuts off the bumps that are not worth a stop and a
    start. The method is Johnson's dynamic program (2013), which takes linear time.
    """
    edge = start_cost / 2
    if edge <= 0:
        return figures
    values = figures.tolist()
    values[0] += -edge if running else edge
    values[-1] += edge
    # The derivative of the least cost so far is piecewise linear. At each knot its slope and offset change.
    knots: deque[tuple[float, float, float]] = deque()
    bounds: list[tuple[float, float]] = []
    outer = 0.0
    for value in values:
        last = len(bounds) == len(values) - 1
        target, slope, offset = 0.0 if last else -edge, 1.0, -value - outer
        while knots and slope * knots[0][0] + offset < target:
            _, more_slope, more_offset = knots.popleft()
            slope, offset = slope + more_slope, offset + more_offset
        low = (target - offset) / slope
        first, slope, offset = (low, slope, offset + edge), 1.0, -value + outer
        while knots and slope * knots[-1][0] + offset > edge:
            _, more_slope, more_offset = knots.pop()
            slope, offset = slope - more_slope, offset - more_offset
        high = low if last else (edge - offset) / slope
        knots.appendleft(first)
        knots.append((high, -slope, edge - offset))
        bounds.append((low, high))
        outer = edge
    level, levels = 0.0, []
    for low, high in reversed(bounds):
        level = min(max(level, low), high)
        levels.append(level)
    return np.array(levels[::-1])
