"""The [[rules]]: what each allows the nodes, now and in the hours ahead."""

import math
from collections.abc import Iterator

import numpy as np

from wattherd import localtime
from wattherd.control.messages import Cap
from wattherd.localtime import Series
from wattherd.site.tariffs import Rule
from wattherd.tariffs.horizon import Horizon, Tiers
from wattherd.tariffs.ledger import Ledger

LEAST_HOURS = 0.1
"""Nodes are not woken for less while better hours are to come."""


def allowed(rule: Rule, horizon: Horizon, ledger: Ledger) -> Series:
    """The most that the nodes may draw in each slot, standby included. What is not known holds nothing back."""
    if rule.signal is None:
        watts = np.maximum(0.0, rule.import_watts - horizon.office)
    else:
        figures = horizon.figures[rule.signal]
        if rule.node_hours:
            shut = ~_best_hours(rule, horizon, ledger.node_hours, figures)
        else:
            shut = figures >= rule.below
            shut[0] &= horizon.published[rule.signal][0]
        watts = np.where(shut, horizon.surplus if rule.or_solar else 0.0, math.inf)
    return np.where(localtime.covered(rule, horizon.shown), watts, math.inf)


def caps(horizon: Horizon, ledger: Ledger) -> Iterator[Cap]:
    for rule in horizon.market.site.rules:
        watts = allowed(rule, horizon, ledger)
        if watts[0] < math.inf:
            now = 0.0 if ledger.office is None else float(round(watts[0]))
            yield Cap(now, _reason(rule, horizon, ledger, watts) + (", or on solar surplus" if rule.or_solar else ""))


def _best_hours(rule: Rule, horizon: Horizon, done: float, figures: Series) -> localtime.Mask:
    """The slots that give each day's node-hours at the least cost. Of equal ones, the earlier."""
    tiers = Tiers.of(horizon.market.site)
    nodes = tiers.shares(horizon.room) @ tiers.nodes
    gains, days = nodes * horizon.hours, localtime.days(horizon.shown)
    chosen = np.zeros(len(days), dtype=bool)
    for day in range(days[0], days[-1] + 1):
        slots = np.flatnonzero(days == day)
        slots = slots[np.argsort(figures[slots], kind="stable")]
        better = np.cumsum(gains[slots]) - gains[slots]
        left = rule.node_hours - (done if day == days[0] else 0.0) - better
        # A slot that has begun is seen through, so that the nodes do not go on and off within it.
        least = np.where((slots == 0) & (horizon.hours[0] < 0.25 - 1 / 60), 0.0, LEAST_HOURS * nodes[slots])
        chosen[slots] = left > np.where(better > 0, least, 0.0)
    return chosen


def _reason(rule: Rule, horizon: Horizon, ledger: Ledger, watts: Series) -> str:
    market = horizon.market
    if rule.signal is None:
        return "the nodes run on solar surplus"
    opens = horizon.starts[np.isinf(watts)]
    when = localtime.say_time(opens[0], horizon.starts[0], market.site.settings.zone) if len(opens) else ""
    if not rule.node_hours:
        figure, below = (market.say(rule.signal, value) for value in (horizon.figures[rule.signal][0], rule.below))
        what = "the price is" if rule.signal == "price" else "the grid's carbon is"
        return f"{what} {figure}, and the nodes run only below {below}" + (f" (next at about {when})" if when else "")
    state = (
        "which are done for today" if ledger.node_hours >= rule.node_hours else f"next at {when}" if when else "later"
    )
    return f"the nodes run {rule.node_hours:g} node-hours a day in the {rule.kind} hours ({state})"
