"""The [[rules]]: what each allows the nodes, now and in the hours ahead."""

import math
from collections.abc import Iterator

import numpy as np

from wattherd.control.messages import Cap, PlannedCap
from wattherd.series import localtime
from wattherd.series.localtime import HOUR, MINUTE, Series
from wattherd.site.tariffs import Rule
from wattherd.tariffs.horizon import Horizon, WakeOrder
from wattherd.tariffs.usage import Usage

MIN_HOURS = 0.1
"""Nodes are not woken for less than this while better hours are to come."""


def allowed(rule: Rule, horizon: Horizon, usage: Usage) -> Series:
    """Return the most that the nodes may draw in each slot, standby included. An unknown figure holds nothing back."""
    if rule.signal is None:
        watts = np.maximum(0.0, rule.import_watts - horizon.office)
    else:
        figures = horizon.figures[rule.signal]
        if rule.node_hours:
            closed = ~_best_hours(rule, horizon, usage.node_hours, figures)
        else:
            closed = figures >= rule.below
            closed[0] &= horizon.published[rule.signal][0]
        watts = np.where(closed, horizon.surplus if rule.or_solar else 0.0, math.inf)
    return np.where(localtime.covered(rule, horizon.shown), watts, math.inf)


def within(horizon: Horizon, usage: Usage) -> Horizon:
    """Return the forecast with no more room than the rules allow."""
    site = horizon.market.site
    for rule in site.rules:
        horizon = horizon.capped(allowed(rule, horizon, usage))
    return horizon


def caps(horizon: Horizon, usage: Usage) -> tuple[tuple[Cap, ...], tuple[PlannedCap, ...]]:
    """Return the caps that are in force, and those that are known to begin within the next hour."""
    present, planned = [], []
    for rule in horizon.market.site.rules:
        watts = allowed(rule, horizon, usage)
        if watts[0] < math.inf:
            present.append(_cap(rule, horizon, usage, watts, 0))
        for slot in _closing_slots(rule, horizon, watts):
            planned.append(PlannedCap(float(horizon.starts[slot]), _cap(rule, horizon, usage, watts, slot)))
    return tuple(present), tuple(sorted(planned))


def _cap(rule: Rule, horizon: Horizon, usage: Usage, watts: Series, slot: int) -> Cap:
    reason = _reason(rule, horizon, usage, watts, slot) + (", or on solar surplus" if rule.or_solar else "")
    return Cap(0.0 if usage.office is None else float(round(watts[slot])), reason)


def _closing_slots(rule: Rule, horizon: Horizon, watts: Series) -> Iterator[int]:
    """Yield the slots of the next hour at whose start the rule is known to close. A forecast stops no node early."""
    for slot in range(1, int(np.searchsorted(horizon.starts, horizon.starts[0] + HOUR, "right"))):
        if watts[slot] == math.inf or watts[slot - 1] < math.inf:
            continue
        if rule.signal is None:
            yield slot
        elif horizon.published[rule.signal][slot]:
            before, after = horizon.figures[rule.signal][slot - 1 : slot + 1]
            # At an even price, node-hours end when they are done, which is known only then.
            if not rule.node_hours or after > before:
                yield slot


def _best_hours(rule: Rule, horizon: Horizon, done: float, figures: Series) -> localtime.Mask:
    """Return the slots that give each day's node-hours at the least cost. Of equal slots, the earlier wins."""
    groups = WakeOrder.of(horizon.market.site)
    nodes = groups.shares(horizon.room) @ groups.nodes
    gains, days = nodes * horizon.hours, localtime.days(horizon.shown)
    chosen = np.zeros(len(days), dtype=bool)
    for day in range(days[0], days[-1] + 1):
        slots = np.flatnonzero(days == day)
        slots = slots[np.argsort(figures[slots], kind="stable")]
        better = np.cumsum(gains[slots]) - gains[slots]
        left = rule.node_hours - (done if day == days[0] else 0.0) - better
        # A slot that has begun is seen through, so that the nodes do not go on and off within it.
        least = np.where((slots == 0) & (horizon.elapsed_seconds > MINUTE), 0.0, MIN_HOURS * nodes[slots])
        chosen[slots] = left > np.where(better > 0, least, 0.0)
    return chosen


def _reason(rule: Rule, horizon: Horizon, usage: Usage, watts: Series, slot: int) -> str:
    market = horizon.market
    if rule.signal is None:
        return "the nodes run on solar surplus"
    opens = horizon.starts[slot:][np.isinf(watts[slot:])]
    when = localtime.format_time(opens[0], horizon.starts[0], market.site.settings.zone) if len(opens) else ""
    if not rule.node_hours:
        figure, below = (
            market.format_value(rule.signal, value) for value in (horizon.figures[rule.signal][slot], rule.below)
        )
        what = "the price is" if rule.signal == "price" else "the grid's carbon is"
        return f"{what} {figure}, and the nodes run only below {below}" + (f" (next at about {when})" if when else "")
    if usage.node_hours >= rule.node_hours:
        state = "which are done for today"
    else:
        state = f"next at {when}" if when else "later"
    return f"the nodes run {rule.node_hours:g} node-hours a day in the {rule.kind} hours ({state})"
