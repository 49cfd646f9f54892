"""Finds the caps, bands and holds that are in force and not met. The controller itself reports on the limits."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from wattherd.common.formatting import count, power, some
from wattherd.control.messages import Alarm, Status
from wattherd.model.overrides import Override, holds_in_force
from wattherd.site import Site

CAP_TOLERANCE = 0.03
"""The nodes' draw is partly modelled, so it may seem to pass a cap by this share."""
SETTLING_SECONDS = 60.0
"""Beyond the longest stop, nodes get this long to save their work and come down to a rule."""


class Breach(NamedTuple):
    """A rule that is not met."""

    key: str
    title: str
    """A few words for a verdict, such as "Over the cap"."""
    text: str
    is_lasting: bool
    """Whether it stays until a person acts, and is not just waiting for nodes to stop."""


def band_nodes(site: Site, status: Status) -> int | None:
    """Return how many nodes the bands allow at the office's present load, or None if they do not say."""
    if not site.bands or status.office_watts is None:
        return None
    return max((band.nodes for band in site.bands if status.office_watts <= band.up_to_watts), default=0)


def find_breaches(site: Site, status: Status, overrides: Sequence[Override]) -> list[Breach]:
    """Return the rules that the nodes break now."""
    active = [each for each in overrides if each.active(status.time)]
    if not (active or site.bands or status.reason_code == "cap"):
        return []
    holds = holds_in_force(active, status.time)
    on = [node.name for node in status.nodes if node.state == "running" or node.heading == "up"]
    kept = _kept_on(site, active, status.time).intersection(on)
    found = [*_cap_breaches(site, status, active, kept)]
    if (allowed := band_nodes(site, status)) is not None and len(on) > allowed:
        text = f"The bands are not met. They allow {_nodes(allowed)}, and the cluster has {len(on):,} on."
        is_lasting = len(kept) > allowed
        found.append(Breach("bands", "Over the bands", text + _cure(site, kept) * is_lasting, is_lasting))
    if late := [name for name in on if name in holds and holds[name].state == "off"]:
        found.append(Breach("hold", "A hold is not met", f"A hold has not yet stopped {some(late)}.", False))
    return found


def _cap_breaches(site: Site, status: Status, active: Sequence[Override], kept: Collection[str]) -> Iterator[Breach]:
    caps = [each for each in active if each.kind == "cap"]
    cap = min(caps, key=lambda each: each.watts or 0.0, default=None)
    rooms = [(f"{cap.who}'s cap", cap.watts or 0.0, cap.watts or site.standby_watts)] if cap else []
    if status.reason_code == "cap" and status.budget_watts is not None:
        # A price or solar rule cannot ask for less than what the site file keeps on.
        least = _least_watts(site, [name for name in kept if site.nodes[name].group.always_on])
        rooms.append(("a price, carbon or solar rule's cap", status.budget_watts, max(status.budget_watts, least)))
    for title, watts, most in rooms:
        if status.cluster_watts > _with_tolerance(most):
            is_lasting = _least_watts(site, kept) > _with_tolerance(most)
            text = f"The cluster is over {title} of {power(watts)}. It draws {power(status.cluster_watts)}."
            yield Breach("cap", "Over the cap", text + _cure(site, kept) * is_lasting, is_lasting)
            return


def _nodes(number: int) -> str:
    return count(number, "node") if number else "no node"


def _with_tolerance(watts: float) -> float:
    return watts * (1 + CAP_TOLERANCE) + 1


def _kept_on(site: Site, overrides: Sequence[Override], time: float) -> set[str]:
    """Return the nodes that no rule may stop at that time."""
    held = {name for name, hold in holds_in_force(overrides, time).items() if hold.state == "on" and name in site.nodes}
    return held.union(*(group.names for group in site.groups if group.always_on))


def _least_watts(site: Site, on: Collection[str]) -> float:
    groups = [site.nodes[name].group for name in on]
    return site.standby_watts + sum(group.idle_watts - group.off_watts for group in groups)


def _cure(site: Site, kept: Collection[str]) -> str:
    if held := sorted(name for name in kept if not site.nodes[name].group.always_on):
        return f" A hold keeps {some(held)} on; end it, or change the rule."
    if kept:
        return f" The site file keeps {some(sorted(kept))} always on."
    return f" The nodes draw {power(site.standby_watts)} even when all are off."


def warnings_for(added: Override, site: Site, status: Status, overrides: Sequence[Override]) -> list[str]:
    """Return why a new cap or hold will not be met, or will break another rule. `overrides` include it."""
    if added.kind not in ("cap", "hold"):
        return []
    found = []
    if pauses := [each for each in overrides if each.suspends_control and each.active(added.start)]:
        what = "control is paused" if pauses[0].kind == "pause" else "a dry run lasts"
        found.append(f"It has no effect while {what}.")
    if added.state == "off":
        return found
    for time in sorted({max(added.start, each.start) for each in overrides if each.start < added.end}):
        kept = _kept_on(site, overrides, time)
        caps = [each for each in overrides if each.kind == "cap" and each.active(time)]
        cap = added if added.kind == "cap" else min(caps, key=lambda each: each.watts or 0.0, default=None)
        if cap and (least := _least_watts(site, kept)) > _with_tolerance(cap.watts or site.standby_watts):
            text = f"The cap of {power(cap.watts or 0)} cannot be met: the cluster draws at least {power(least)}."
            found.append(text + _cure(site, kept))
            break
    allowed, kept = band_nodes(site, status), _kept_on(site, overrides, added.start)
    if added.kind == "hold" and allowed is not None and len(kept) > allowed:
        found.append(f"The bands allow {_nodes(allowed)} now, and cannot be met with {_nodes(len(kept))} kept on.")
    return found


class BreachAlarms:
    """Raises an alarm for a breach that cannot end by itself, or that has outlasted the nodes' stops."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}

    def update(self, site: Site, status: Status, overrides: Sequence[Override]) -> list[Alarm]:
        breaches, now = find_breaches(site, status, overrides), status.time
        self._since = {each.key: min(now, self._since.get(each.key, now)) for each in breaches}
        if not breaches:
            return []
        cutoff = now - SETTLING_SECONDS - max(group.stop_seconds for group in site.groups)
        return [Alarm(each.key, each.text) for each in breaches if each.is_lasting or self._since[each.key] <= cutoff]
