"""The forecast of the room under the limits, as the engine needs it to place tasks and to estimate their times."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from wattherd.model.overrides import Override
from wattherd.series.localtime import DAY, Mask, Series
from wattherd.site import Site
from wattherd.tariffs.horizon import Horizon, Tiers
from wattherd_scheduler.api.outlook import Outlook, Slot

SECONDS = 7 * DAY
LEAST_DUTY = 0.25
"""A node with work to lose is taken to stay on for as long as there is power for this duty."""
QUIET_SHARE = 0.15
"""The building is quiet while its load is within this share of the next day's range from the lowest."""


def outlook_of(horizon: Horizon, overrides: Iterable[Override], now: float) -> Outlook:
    """Return the outlook that a horizon leaves under the caps among the overrides. Like slots are joined."""
    site = horizon.market.site
    room, sure_room = horizon.room, horizon.sure_room
    for cap in (each for each in overrides if each.kind == "cap"):
        covered = (horizon.ends > cap.start) & (horizon.starts < cap.end)
        watts = np.where(covered, max(0.0, (cap.watts or 0.0) - site.standby_watts), np.inf)
        room, sure_room = np.minimum(room, watts), np.minimum(sure_room, watts)
    tiers = Tiers.of(site)
    cores = (tiers.shares(room) @ tiers.cores).round(1)
    rows = zip(cores.tolist(), _nodes_on(site, sure_room).tolist(), _quiet(horizon).tolist(), strict=True)
    slots = [Slot(end - now, *row) for end, row in zip(horizon.ends.tolist(), rows, strict=True)]
    joined = [list(alike)[-1] for _, alike in groupby(slots, key=lambda slot: slot[1:])]
    return Outlook(joined, min((group.boot_seconds for group in site.groups), default=0.0))


def _nodes_on(site: Site, room: Series) -> Series:
    """Return how many nodes each room keeps on. The controller keeps those longest that do most work for a watt."""
    groups = sorted(site.groups, key=lambda group: (not group.always_on, group.full_watts / group.speed))
    watts = [
        0.0 if g.always_on else g.idle_watts - g.off_watts + LEAST_DUTY * (g.full_watts - g.idle_watts) for g in groups
    ]
    counts: Series = np.searchsorted(np.cumsum(np.repeat(watts, [len(g.names) for g in groups])), room, "right")
    return counts


def _quiet(horizon: Horizon) -> Mask:
    """Return the slots in which the building draws least. A load that never changes is quiet throughout."""
    next_day = horizon.office[1:][horizon.starts[1:] < horizon.starts[0] + DAY]
    quiet: Mask = horizon.office <= next_day.min() + QUIET_SHARE * np.ptp(next_day)
    return quiet
