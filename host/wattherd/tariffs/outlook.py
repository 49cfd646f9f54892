"""The forecast of the room under the limits, as the engine needs it to place tasks and to estimate their times."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from wattherd.control.profile import LoadProfile
from wattherd.model.overrides import Override
from wattherd.series.localtime import DAY, QUARTER, Mask, Series
from wattherd.site import Site
from wattherd.tariffs import rules
from wattherd.tariffs.horizon import FIRST_SECONDS, Horizon, WakeOrder, look_ahead
from wattherd.tariffs.market import Market
from wattherd.tariffs.usage import Usage
from wattherd_scheduler.api.outlook import Outlook, Slot

SECONDS = 7 * DAY
LEAST_DUTY = 0.25
"""A node with work to lose is taken to stay on for as long as there is power for this duty."""
QUIET_SHARE = 0.15
"""The building is quiet while its load is within this share of the next day's range from the lowest."""


def forecast_outlook(
    market: Market, usage: Usage, profile: LoadProfile, overrides: Iterable[Override], now: float
) -> Outlook:
    """Return the outlook under the limits, the rules and the caps among the overrides. Like slots are joined.

    Until the building has been seen for some days, its load is no reason to keep a task off a node.
    """
    site, horizon = market.site, look_ahead(market, usage, profile, now, SECONDS)
    if len(profile.series().starts) * QUARTER < FIRST_SECONDS:
        horizon = horizon._replace(sure_room=np.full_like(horizon.room, np.inf))
    horizon = rules.within(horizon, usage)
    for cap in (each for each in overrides if each.kind == "cap"):
        covered = (horizon.ends > cap.start) & (horizon.starts < cap.end)
        horizon = horizon.capped(np.where(covered, cap.watts or 0.0, np.inf))
    groups = WakeOrder.of(site)
    cores = (groups.shares(horizon.room) @ groups.cores).round(1)
    rows = zip(cores.tolist(), _nodes_on(site, horizon.sure_room).tolist(), _quiet(horizon).tolist(), strict=True)
    slots = [Slot(end - now, *row) for end, row in zip(horizon.ends.tolist(), rows, strict=True)]
    joined = [list(alike)[-1] for _, alike in groupby(slots, key=lambda slot: slot[1:])]
    return Outlook(joined, min((group.boot_seconds for group in site.groups), default=0.0))


def _nodes_on(site: Site, room: Series) -> NDArray[np.intp]:
    """Return how many nodes each room keeps on. The controller keeps those longest that do most work for a watt."""
    groups = sorted(site.groups, key=lambda group: (not group.always_on, group.full_watts / group.speed))
    watts = [
        0.0 if g.always_on else g.idle_watts - g.off_watts + LEAST_DUTY * (g.full_watts - g.idle_watts) for g in groups
    ]
    return np.searchsorted(np.cumsum(np.repeat(watts, [len(g.names) for g in groups])), room, "right")


def _quiet(horizon: Horizon) -> Mask:
    """Return the slots in which the building draws least. A load that never changes is quiet throughout."""
    next_day = horizon.office[1:][horizon.starts[1:] < horizon.starts[0] + DAY]
    quiet: Mask = horizon.office <= next_day.min() + QUIET_SHARE * np.ptp(next_day)
    return quiet
