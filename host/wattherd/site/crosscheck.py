"""Faults between the tables of a site file.

These checks look at the raw tables, so that a fault in one key does not hide a fault in another.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from wattherd.common.formatting import some
from wattherd.site import hostlist
from wattherd.site.faults import Fault, Location, suggest

Entries = Mapping[str, list[dict[str, Any]]]


def crosscheck(entries: Entries) -> Iterator[Fault]:
    for table in ("meters", "boards", "nodes"):
        yield from _twice(entries, table, "name", "; give each its own name")
    yield from _twice(entries, "boards", "nodes", "; a node has one switch, so keep it on one board")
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
    yield from _bands(entries["bands"])


def _names(value: object) -> tuple[str, ...]:
    with contextlib.suppress(ValueError):
        if isinstance(value, str | list):
            return hostlist.expand(value if isinstance(value, str) else ",".join(map(str, value)))
    return ()


def _twice(entries: Entries, table: str, key: str, cure: str) -> Iterator[Fault]:
    seen: set[str] = set()
    for n, entry in enumerate(entries[table]):
        again = []
        for name in _names(entry.get(key)):
            if name in seen:
                again.append(name)
            seen.add(name)
        if again:
            yield Fault(Location(table, n, key), f"repeats {some(again)}{cure}")
        if len(seen) > hostlist.MAX_NAMES:
            yield Fault(
                Location(table, n, key), f"takes the site past {hostlist.MAX_NAMES:,} nodes, which is the limit"
            )
            return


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
        yield Fault(Location(), "there are no nodes; add a [[nodes]] table (wattherd init writes an example)")
    on_building = entries["bands"] or any("meter" not in limit for limit in entries["limits"])
    partial = all(meter.get("measures") in ("nodes", "solar", "circuit") for meter in entries["meters"])
    if partial and (on_building or not entries["meters"]):
        yield Fault(
            Location(), 'no meter sees the office; add a [[meters]] table with measures = "building" or "office"'
        )


def _limit_meters(entries: Entries) -> Iterator[Fault]:
    solar = [meter.get("name") for meter in entries["meters"] if meter.get("measures") == "solar"]
    for n, limit in enumerate(entries["limits"]):
        if "meter" in limit and limit["meter"] in solar:
            yield Fault(Location("limits", n, "meter"), "names a solar meter; name the meter of a phase or circuit")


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
