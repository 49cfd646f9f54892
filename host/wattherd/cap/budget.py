"""The budget that a meter leaves this machine, as the controller of a site with one node decides it. It is pure."""

from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import tomlkit

from wattherd.control import Controller
from wattherd.control.messages import Observation
from wattherd.errors import UserError
from wattherd.site import Site, SiteError, parse_site
from wattherd.site.table import MAX_WATTS

METER, NODE = "meter", "this-machine"
SAMPLE_SECONDS = 1.0
LAG_SECONDS = 3.0
"""The meter is taken to show a change of the machine's draw within this time, beyond the timing that is stated."""


class Budget(NamedTuple):
    """The watts that the devices may draw, with the reason in words."""

    watts: float
    reason: str


def one_node_site(limit_w: float, full_w: float, meter: Mapping[str, object]) -> Site:
    """Return the site, or raise UserError. `meter` has the keys of a [[meters]] table."""
    document = {
        "site": {"sample_seconds": SAMPLE_SECONDS, "solar_max_watts": MAX_WATTS},
        "meters": [{"refresh_seconds": SAMPLE_SECONDS, **meter, "name": METER, "measures": "office"}],
        "limits": [{"watts": limit_w}],
        "nodes": [{"name": NODE, "idle_watts": 0, "full_watts": full_w, "always_on": True}],
    }
    try:
        return parse_site(tomlkit.dumps(document), Path("--meter"))
    except SiteError as error:
        raise UserError("; ".join(f"the meter's {each.location.key} {each.text}" for each in error.located)) from None


class MeterBudget:
    """Takes the devices' own draw off the meter's readings, and has the controller make a budget of the rest."""

    def __init__(self, site: Site) -> None:
        meter = site.meters[0]
        self._controller = Controller(site)
        self._lag_s = LAG_SECONDS + sum(
            filter(None, (meter.delay_seconds, meter.average_seconds, meter.refresh_seconds))
        )
        self._own: deque[tuple[float, float]] = deque()
        self._other_w: float | None = None
        self._news = {NODE: "running"}

    def note_own(self, now: float, watts: float) -> None:
        """Take what the devices draw, or are about to."""
        self._own.append((now, watts))
        while self._own[0][0] < now - self._lag_s:
            self._own.popleft()

    def decide(self, now: float, reading_w: float | None) -> Budget:
        """Return the budget. Call it after `note_own`, with the meter's new reading if there is one."""
        readings = {} if reading_w is None else {METER: self._other_load_w(reading_w)}
        self._controller.decide(Observation(now, readings, self._news))
        self._news, status = {}, self._controller.status()
        if status.office_watts is None:
            return Budget(0.0, "the meter gives no good reading, so every limit is at its lowest")
        beside = f"the rest draws {status.office_watts:.0f} W" if status.office_watts >= 0 else ""
        return Budget(max(0.0, status.budget_watts or 0.0), beside or f"the surplus is {-status.office_watts:.0f} W")

    def _other_load_w(self, reading_w: float) -> float:
        """Return the other load. Any recent draw may be in the reading, so the estimate moves only when it must."""
        own = [watts for _, watts in self._own]
        before_w = reading_w - own[-1] if self._other_w is None else self._other_w
        self._other_w = min(max(before_w, reading_w - max(own)), reading_w - min(own))
        return self._other_w
