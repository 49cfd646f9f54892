"""The demand of governed work, of which no engine knows."""

import math
from collections.abc import Mapping

from wattherd_scheduler.api.engine import Demand, Want

BUSY_STEPS = 10
"""A node's load is rounded up to a tenth, so that the demand does not change with every report."""
VACATE_SECONDS = 60.0
"""Stopping a node is taken to lose so much of its governed work, when that keeps it fully busy."""


def busy_step(share: float | None) -> float | None:
    """Return the load to plan with. It is never zero, since a service that waits for requests is not idle."""
    return None if share is None else max(1, math.ceil(share * BUSY_STEPS - 0.01)) / BUSY_STEPS


def with_governed_work(demand: Demand, loads: Mapping[str, float | None]) -> Demand:
    """Return the demand with that of the nodes that govern work, whose load is None while they are not heard.

    Nobody can tell whether a service on a stopped node is wanted. So such a node is woken whenever there is power for
    it, and is stopped only for the lack of power. Governed work is of the normal tier.
    """
    heard = {name: load for name, load in loads.items() if load is not None}
    busy = {name: min(1.0, demand.busy.get(name, 0.0) + load) for name, load in heard.items()}
    costs = {name: demand.vacate_cost.get(name, 0.0) + VACATE_SECONDS * load for name, load in heard.items()}
    return demand._replace(
        wants=(*demand.wants, *(Want((name,), 1) for name in loads if name not in heard)),
        busy={**demand.busy, **busy},
        vacate_cost={**demand.vacate_cost, **costs},
        tiers={name: rank for name, rank in demand.tiers.items() if rank > 0 or name not in heard},
    )
