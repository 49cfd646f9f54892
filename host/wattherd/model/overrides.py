"""Overrides: a person's orders to control, each of which ends by itself."""

import datetime
import math
from collections.abc import Iterable, Sequence, Set
from typing import Literal, NamedTuple, get_args

from wattherd.common.formatting import power, some
from wattherd.control.messages import Cap, Orders, PlannedCap
from wattherd.errors import UserError
from wattherd.series.localtime import HOUR
from wattherd.site import Site
from wattherd.site.table import MAX_WATTS

OverrideKind = Literal["cap", "hold", "pause", "dry_run"]
MAX_OVERRIDES = 1000
MAX_DAYS = 366
MAX_NOTE = 200


class Override(NamedTuple):
    """A cap, a hold, a pause or a dry run. The fields are keys of the API and of overrides.json."""

    kind: OverrideKind
    who: str
    end: float
    start: float = 0.0
    """When it begins. A time in the past means now."""
    watts: float | None = None
    """The most that the cluster may draw under a cap."""
    nodes: tuple[str, ...] = ()
    state: Literal["on", "off"] | None = None
    """Whether a hold keeps its nodes on or off."""
    note: str = ""
    id: int = 0
    """The number that the host gives it."""

    def active(self, now: float) -> bool:
        return self.start <= now < self.end

    @property
    def suspends_control(self) -> bool:
        """Say whether no limit is enforced while it lasts."""
        return self.kind in ("pause", "dry_run")

    @property
    def title(self) -> str:
        if self.kind == "cap":
            return f"keep the cluster under {power(self.watts or 0)}"
        if self.kind == "hold":
            return f"hold {some(self.nodes)} {self.state}"
        return "pause control" if self.kind == "pause" else "dry run"


def period(override: Override, site: Site, now: float) -> str:
    """Return when it holds, on the site's wall clock: "until 17:00", or "from 14 Jul 15:00 until 14 Jul 17:00"."""
    zone = site.settings.zone
    start, end, today = (datetime.datetime.fromtimestamp(t, zone) for t in (override.start, override.end, now))
    since, until = (f"{t:%H:%M}" if t.date() == today.date() else f"{t.day} {t:%b %H:%M}" for t in (start, end))
    return f"from {since} until {until}" if override.start > now else f"until {until}"


def check(override: Override, site: Site, now: float) -> None:
    """Raise UserError for an override that cannot be carried out."""
    if override.kind not in get_args(OverrideKind):
        raise UserError(f"an override is one of {', '.join(get_args(OverrideKind))}")
    if not (math.isfinite(override.start) and math.isfinite(override.end)) or override.end > now + MAX_DAYS * 86400:
        raise UserError(f"an override must end within {MAX_DAYS} days; for a lasting rule, set a limit")
    if override.end <= max(now, override.start):
        raise UserError("the override would end before it begins; choose a later end")
    if len(override.note) > MAX_NOTE:
        raise UserError(f"the note is longer than {MAX_NOTE} characters; shorten it")
    if override.kind == "cap" and (override.watts is None or not 0 <= override.watts <= MAX_WATTS):
        raise UserError(f"a cap needs watts from 0 to {power(MAX_WATTS)}")
    if override.kind == "hold":
        _check_hold(override, site)


def _check_hold(hold: Override, site: Site) -> None:
    if not hold.nodes or hold.state not in ("on", "off"):
        raise UserError('a hold needs a node, and the state "on" or "off"')
    if unknown := [name[:60] for name in hold.nodes if name not in site.nodes]:
        raise UserError(f"the site has no node {some(unknown)}; its nodes are {some(list(site.nodes))}")
    if hold.state == "off" and (fixed := [name for name in hold.nodes if site.nodes[name].group.always_on]):
        raise UserError(f"{some(fixed)} is always_on and cannot be held off; take always_on out of the site file")


def release_holds(overrides: Iterable[Override], nodes: Set[str], now: float) -> tuple[list[Override], list[Override]]:
    """Take the nodes out of the holds that are in force. Return the overrides that remain, and the parts that end."""
    remaining, ended = [], []
    for override in overrides:
        if override.kind != "hold" or not override.active(now) or nodes.isdisjoint(override.nodes):
            remaining.append(override)
            continue
        ended.append(override._replace(nodes=tuple(name for name in override.nodes if name in nodes)))
        if others := tuple(name for name in override.nodes if name not in nodes):
            remaining.append(override._replace(nodes=others))
    return remaining, ended


def settle_holds(overrides: Sequence[Override], now: float) -> tuple[list[Override], list[Override]]:
    """Leave each node in the last of its holds that are in force. Return what remains, and the parts that end."""
    counting = holds_in_force(overrides, now)
    remaining, ended = [], []
    for override in overrides:
        is_hold = override.kind == "hold" and override.active(now)
        lost = {name for name in override.nodes if counting[name] is not override} if is_hold else set()
        kept, released = release_holds([override], lost, now)
        remaining += kept
        ended += released
    return remaining, ended


def holds_in_force(overrides: Iterable[Override], now: float) -> dict[str, Override]:
    """Return each held node's hold. Of two holds on one node, the one made later counts."""
    return {name: each for each in overrides if each.kind == "hold" and each.active(now) for name in each.nodes}


def hold_reasons(overrides: Sequence[Override], site: Site, now: float) -> dict[str, str]:
    """Return words such as "held off by ada until 17:00" for each held node."""
    words = {each.id: f"held {each.state} by {each.who} {period(each, site, now)}" for each in overrides if each.state}
    return {name: words[hold.id] for name, hold in holds_in_force(overrides, now).items()}


def override_orders(overrides: Iterable[Override], site: Site, now: float) -> Orders:
    """Return what the overrides ask of the controller now, with the caps that begin within the next hour.

    Of two holds on one node, the one made later counts.
    """
    caps, planned_caps, paused = [], [], False
    holds: dict[str, Literal["on", "off"]] = {}
    for override in overrides:
        if not override.active(now):
            if override.kind == "cap" and now < override.start <= now + HOUR:
                planned_caps.append(PlannedCap(override.start, _cap(override)))
        elif override.kind == "cap":
            caps.append(_cap(override))
        elif override.kind == "hold" and override.state:
            holds.update((name, override.state) for name in override.nodes if name in site.nodes)
        elif override.kind == "pause":
            paused = True
    return Orders(tuple(caps), holds, paused, planned_caps=tuple(sorted(planned_caps)))


def _cap(override: Override) -> Cap:
    return Cap(override.watts or 0.0, f"{override.who}'s cap of {power(override.watts or 0)}")
