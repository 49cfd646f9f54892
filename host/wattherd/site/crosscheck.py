"""Finding the faults that lie between the tables of a site file."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wattherd.common.formatting import some
from wattherd.site import hostlist
from wattherd.site.faults import Fault, Location, suggest
from wattherd.site.limits import Limit
from wattherd.site.meters import Meter
from wattherd.site.nodes import NodeGroup
from wattherd.site.pools import Pool
from wattherd.site.tariffs import Feed, Rule, Tariff

Entries = Mapping[str, list[dict[str, Any]]]


def crosscheck_entries(entries: Entries) -> Iterator[Fault]:
    """Yield the faults between the raw tables, which are found even where another key of a table is wrong."""
    for table in ("meters", "boards", "nodes"):
        yield from _duplicates(entries, table, "name", "; give each its own name")
    yield from _duplicates(entries, "boards", "nodes", "; a node has one switch, so keep it on one board")
    for table, key, target in (
        ("meters", "nodes", "nodes"),
        ("meters", "board", "boards"),
        ("limits", "nodes", "nodes"),
        ("limits", "meter", "meters"),
        ("boards", "nodes", "nodes"),
    ):
        yield from _unknown(entries, table, key, target)
    yield from _missing(entries)
    yield from _limit_meters(entries)
    yield from _batteries(entries["meters"])
    yield from _bands(entries["bands"])


def crosscheck_models(fields: Mapping[str, Any]) -> Iterator[Fault]:
    """Yield the faults between tables that have been validated. `fields` are `Site`'s, with None for a broken table."""
    yield from _shared_wires(fields.get("meters", ()))
    yield from _pool_names(fields.get("pools", ()), fields.get("groups", ()))
    yield from _signals(fields.get("tariff"), fields.get("feeds", ()), fields.get("rules", ()))
    yield from _bill_windows(fields.get("tariff"), fields.get("limits", ()))


def _names(value: object) -> tuple[str, ...]:
    with contextlib.suppress(ValueError):
        if isinstance(value, str | list):
            return hostlist.expand(value if isinstance(value, str) else ",".join(map(str, value)))
    return ()


def _duplicates(entries: Entries, table: str, key: str, cure: str) -> Iterator[Fault]:
    seen: set[str] = set()
    for n, entry in enumerate(entries[table]):
        again = []
        for name in _names(entry.get(key)):
            if name in seen:
                again.append(name)
            seen.add(name)
        if again:
            yield Fault(Location(table, n, key), f"repeats {some(again)}{cure}")


def _unknown(entries: Entries, table: str, key: str, target: str) -> Iterator[Fault]:
    named = [_names(entry.get("name")) for entry in entries[target]]
    if not all(named):
        return
    known = {name for names in named for name in names}
    for n, entry in enumerate(entries[table]):
        if unknown := [name for name in _names(entry.get(key)) if name not in known]:
            cure = suggest(unknown[0], known, target)
            yield Fault(Location(table, n, key), f"names {some(unknown)}, which no [[{target}]] table has; {cure}")


def _missing(entries: Entries) -> Iterator[Fault]:
    if not entries["nodes"]:
        yield Fault(Location(), "there are no nodes; run wattherd node add NAME, or write a [[nodes]] table")
    on_building = entries["bands"] or any("meter" not in limit for limit in entries["limits"])
    partial = all(meter.get("measures") in ("nodes", "solar", "circuit", "battery") for meter in entries["meters"])
    if partial and (on_building or not entries["meters"]):
        cure = 'add a [[meters]] table with measures = "building" or "office"'
        yield Fault(Location(), f"no meter sees the office; {cure}")


def _limit_meters(entries: Entries) -> Iterator[Fault]:
    for kind in ("solar", "battery"):
        names = [meter.get("name") for meter in entries["meters"] if meter.get("measures") == kind]
        for n, limit in enumerate(entries["limits"]):
            if "meter" in limit and limit["meter"] in names:
                text = f"names a {kind} meter; name the meter of a phase or circuit"
                yield Fault(Location("limits", n, "meter"), text)


def _batteries(meters: list[dict[str, Any]]) -> Iterator[Fault]:
    kinds = [meter.get("measures") for meter in meters]
    if "battery" in kinds and "building" not in kinds:
        text = 'is "battery", whose discharge is added to the meter at the grid; add that, with measures = "building"'
        yield Fault(Location("meters", kinds.index("battery"), "measures"), text)


def _bands(bands: list[dict[str, Any]]) -> Iterator[Fault]:
    known = [
        (band["up_to_watts"], n, band["nodes"])
        for n, band in enumerate(bands)
        if isinstance(band.get("up_to_watts"), int | float) and isinstance(band.get("nodes"), int)
    ]
    known.sort()
    for (lower, _, more), (upper, n, fewer) in itertools.pairwise(known):
        if upper == lower:
            yield Fault(Location("bands", n, "up_to_watts"), f"repeats {upper:g}; give each band its own range")
        elif fewer > more:
            cure = f"a busier office cannot allow more, so give at most {more}"
            yield Fault(Location("bands", n, "nodes"), f"is more than in the band up to {lower:g} W; {cure}")


def _shared_wires(meters: Sequence[Meter | None]) -> Iterator[Fault]:
    firsts: dict[tuple[str | None, str], Meter] = {}
    for n, meter in enumerate(meters):
        if not meter or not meter.wire or (first := firsts.setdefault((meter.board, meter.wire), meter)) is meter:
            continue
        if meter.driver != first.driver or meter.driver == "s0":
            text = f'is "{meter.wire}", which meter {first.name} takes; wire this one to another'
            yield Fault(Location("meters", n, "port"), text)
        elif meter.line != first.line:
            text = f"or parity differs from that of {first.name} on the same wire; set both meters alike"
            yield Fault(Location("meters", n, "baud"), f"{text}, and state baud and parity for both")


def _pool_names(pools: Sequence[Pool | None], groups: Sequence[NodeGroup | None]) -> Iterator[Fault]:
    taken = {name for group in groups if group for name in group.names}
    seen = set()
    for n, pool in enumerate(pools):
        if pool is None:
            continue
        location = Location("pools", n, "name")
        if pool.name in seen:
            yield Fault(location, f"repeats {pool.name}; give each pool its own name")
        elif clash := taken.intersection(pool.node_names):
            yield Fault(location, f"would name an instance {min(clash)}, as another node is named; choose another")
        seen.add(pool.name)
        taken.update(pool.node_names)


def _signals(tariff: Tariff | None, feeds: Sequence[Feed | None], rules: Sequence[Rule | None]) -> Iterator[Fault]:
    """Yield a fault where prices or carbon have two sources, or are needed and have none."""
    given: set[str] = set()
    for n, feed in enumerate(feeds):
        if feed and feed.signal in given:
            yield Fault(Location("feeds", n, "driver"), f"gives a second source of {feed.signal}; keep one")
        elif feed:
            given.add(feed.signal)
    if not all(feeds):
        return
    if tariff and tariff.periods:
        given.add("price")
    cures = {
        "price": "needs prices that change; add [[tariff.periods]], or a [[feeds]] table of prices",
        "carbon": "needs carbon figures; add a [[feeds]] table of them",
    }
    for n, rule in enumerate(rules):
        if rule and rule.signal and rule.signal not in given:
            yield Fault(Location("rules", n, "kind"), cures[rule.signal])
    if tariff and tariff.plan_for and tariff.plan_for not in given:
        yield Fault(Location("tariff", None, "plan_for"), cures[tariff.plan_for])


def _bill_windows(tariff: Tariff | None, limits: Sequence[Limit | None]) -> Iterator[Fault]:
    """Yield a fault for each limit that follows the bill with other windows than the bill's, and so could raise it."""
    following = [(n, limit) for n, limit in enumerate(limits) if limit and limit.follow_bill]
    for n, limit in following:
        billed = tariff.demand.window if tariff and tariff.demand else following[0][1]
        if (limit.window_minutes, limit.rolling) != (billed.window_minutes, billed.rolling):
            keys = f"window_minutes = {billed.window_minutes:g}{' and rolling = true' if billed.rolling else ''}"
            text = f"needs the bill's windows; give this limit {keys}, or correct [tariff.demand]"
            yield Fault(Location("limits", n, "follow_bill"), text)
