"""The bands that a board holds when it is alone, from the site's bands and limits.

A board cannot know what other boards and the host's own nodes do once the host is gone. So each rule first sets aside
the most that they may use, and the boards share the rest.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wattherd.site import Node, Site
from wattherd.site.boards import Board
from wattherd.site.meters import Meter


class BandRule(NamedTuple):
    """How many of some nodes may be on at each load. `wattherd_firmware.bands` applies it."""

    nodes: tuple[str, ...]
    safe: int
    meters: tuple[tuple[str, int], ...] = ()
    """The meters whose sum is the load, each with its sign."""
    less: tuple[str, ...] = ()
    busy: bool = False
    bands: tuple[tuple[float, int], ...] = ()


class MeterScope(NamedTuple):
    """How the one board that reads all the meters for a load works it out."""

    board: str
    meters: tuple[tuple[str, int], ...]
    with_nodes: bool
    """Whether the nodes' draw is in the sum."""


def derive_rules(site: Site, office_peak: float | None = None) -> dict[str, list[BandRule]]:
    """Return each board's rules. `office_peak` is the highest office load so far, for a site that states none."""
    if site.settings.office_max_watts is not None:
        office_peak = site.settings.office_max_watts
    rules: dict[str, list[BandRule]] = {board.name: [] for board in site.boards}
    found = [_by_bands(site, office_peak)] if site.bands else []
    found += _by_limits(site, office_peak)
    for name, rule in itertools.chain(*found):
        if rule.nodes:
            rules[name].append(rule)
    return rules


def _scope(meters: Sequence[Meter], with_nodes: bool, taken_off: Sequence[Meter] = ()) -> MeterScope | None:
    boards = {meter.board if meter.driver else None for meter in meters}
    board = boards.pop() if len(boards) == 1 else None
    if board is None:
        return None
    signed = [(meter.name, 1) for meter in meters]
    signed += [(meter.name, -1) for meter in taken_off if meter.board == board and meter.driver]
    return MeterScope(board, tuple(signed), with_nodes)


def _measuring(site: Site, what: str) -> list[Meter]:
    return [meter for meter in site.meters if meter.measures == what]


def _office(site: Site) -> MeterScope | None:
    return _scope(_measuring(site, "office"), False, _measuring(site, "solar"))


def _building(site: Site) -> MeterScope | None:
    return _scope(_measuring(site, "building"), True)


def _switched(site: Site, board: Board, among: set[str]) -> tuple[str, ...]:
    return tuple(name for name in board.nodes if name in among and not site.nodes[name].group.always_on)


def _share(total: int, site: Site, nodes: dict[str, tuple[str, ...]]) -> dict[str, int]:
    """Return each board's safe count: the stated one, or else a share of what is left of `total`, by its size."""
    safe = {b.name: min(b.safe_nodes, len(nodes[b.name])) for b in site.boards if b.safe_nodes is not None}
    rest = max(0, total - sum(safe.values()))
    size = sum(len(names) for board, names in nodes.items() if board not in safe)
    for board, names in nodes.items():
        if board not in safe:
            safe[board] = min(len(names), rest * len(names) // max(size, 1))
            rest, size = rest - safe[board], size - len(names)
    return safe


def _by_bands(site: Site, office_peak: float | None) -> Iterator[tuple[str, BandRule]]:
    scope, everyone = _office(site) or _building(site), set(site.nodes)
    nodes = {board.name: _switched(site, board, everyone) for board in site.boards}
    out_of_reach = len(everyone) - sum(map(len, nodes.values()))
    peak = math.inf if office_peak is None else office_peak
    at_peak = max((band.nodes for band in site.bands if peak <= band.up_to_watts), default=0)
    safe = _share(at_peak - out_of_reach, site, nodes)
    for board in site.boards:
        rule = BandRule(nodes[board.name], safe[board.name])
        if scope and scope.board == board.name:
            others = out_of_reach + sum(safe.values()) - rule.safe
            bands = tuple((band.up_to_watts, min(len(rule.nodes), max(0, band.nodes - others))) for band in site.bands)
            rule = rule._replace(meters=scope.meters, less=board.nodes if scope.with_nodes else (), bands=bands)
        yield board.name, rule


def _by_limits(site: Site, office_peak: float | None) -> list[Iterator[tuple[str, BandRule]]]:
    """Return the rules for the lowest limit on the building and on each circuit, whatever its hours and window."""
    lowest: dict[tuple[str | None, tuple[str, ...]], float] = {}
    meters = {meter.name: meter for meter in site.meters}
    for limit in site.limits:
        place = (limit.meter, limit.nodes or (meters[limit.meter].nodes if limit.meter else None) or tuple(site.nodes))
        lowest[place] = min(limit.watts, lowest.get(place, math.inf))
    found = []
    for (name, behind), watts in lowest.items():
        if name is None:
            found.append(_by_limit(site, watts, set(behind), _building(site) or _office(site), office_peak))
        else:
            meter = meters[name]
            other_load = 0.0 if meter.measures == "nodes" else office_peak
            found.append(_by_limit(site, watts, set(behind), _scope([meter], meter.measures != "office"), other_load))
    return found


def _switched_watts(node: Node) -> float:
    return node.group.full_watts - node.group.off_watts


def _by_limit(
    site: Site, watts: float, behind: set[str], scope: MeterScope | None, other_load: float | None
) -> Iterator[tuple[str, BandRule]]:
    """Yield each board's rule for one limit. A count holds even if it falls on the hungriest nodes.

    `other_load` is the most that all but the nodes draw.
    """
    nodes = {board.name: _switched(site, board, behind) for board in site.boards}
    steps = {
        board: sorted((_switched_watts(site.nodes[n]) for n in names), reverse=True) for board, names in nodes.items()
    }
    room = watts - sum(site.nodes[name].group.full_watts for name in behind) + sum(map(sum, steps.values()))
    hungriest = max((max(own) for own in steps.values() if own), default=1.0)
    safe = _share(0 if other_load is None else math.floor((room - other_load) / hungriest), site, nodes)
    for board in site.boards:
        rule = BandRule(nodes[board.name], safe[board.name])
        if scope and scope.board == board.name:
            if scope.with_nodes:  # The meter shows what the others really draw.
                top = watts - sum(site.nodes[name].group.off_watts for name in rule.nodes)
            else:
                top = room - sum(sum(own[: safe[other]]) for other, own in steps.items() if other != board.name)
            bands = tuple((top - used, n) for n, used in enumerate(itertools.accumulate(steps[board.name]), 1))
            less = rule.nodes if scope.with_nodes else ()
            rule = rule._replace(meters=scope.meters, less=less, busy=True, bands=bands)
        yield board.name, rule
