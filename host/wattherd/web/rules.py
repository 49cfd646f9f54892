"""A site's limits and bands as plain entries, one spelling for each meaning, and changes to them in words."""

import hashlib
import itertools
import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wattherd.common.formatting import count, some
from wattherd.errors import UserError
from wattherd.site import Site, SiteError, parse_site
from wattherd.site.edit import set_entries
from wattherd.site.hours import DAYS
from wattherd.site.limits import Band, Limit
from wattherd.site.units import write_power

Entry = dict[str, Any]
MAX_ENTRIES = 200


class Rules(NamedTuple):
    revision: str
    """Changes whenever the limits or the bands do, by whatever means."""
    limits: list[Entry]
    bands: list[Entry]


class Conflict(UserError):
    """Someone else changed the rules first."""


class Invalid(UserError):
    def __init__(self, faults: Sequence[str]) -> None:
        self.faults = faults
        super().__init__("\n".join(faults))


def rules_of(site: Site) -> Rules:
    tables = [[_entry(table) for table in tables] for tables in (site.limits, site.bands)]
    return Rules(hashlib.sha256(json.dumps(tables, sort_keys=True).encode()).hexdigest()[:16], *tables)


def _entry(table: Limit | Band) -> Entry:
    spellings: Mapping[str, Any] = {"days": days_text, "from": clock_text, "to": clock_text}
    entry = {}
    for name, field in sorted(
        type(table).model_fields.items(), key=lambda pair: (pair[1].alias or pair[0]) in spellings
    ):
        key, value = field.alias or name, getattr(table, name)
        if value != field.default:
            entry[key] = (
                spellings[key](value) if key in spellings else ",".join(value) if type(value) is tuple else value
            )
    return entry


def billed_window(site: Site) -> tuple[float, bool]:
    """Its minutes, and whether it rolls."""
    limit = site.main_limit
    return (limit.window_minutes, limit.rolling) if limit else (15, False)


def days_text(days: Collection[int]) -> str:
    """Mon-Fri, or Sat,Sun."""
    runs = []
    for _, run in itertools.groupby(enumerate(sorted(days)), lambda pair: pair[1] - pair[0]):
        names = [DAYS[day][:3].title() for _, day in run]
        runs.append(f"{names[0]}-{names[-1]}" if len(names) > 2 else ",".join(names))
    return ",".join(runs)


def clock_text(minute: int) -> str:
    return f"{minute // 60:02}:{minute % 60:02}"


def with_rules(text: str, path: Path, limits: Sequence[Entry], bands: Sequence[Entry]) -> tuple[str, Site]:
    """The site file's text with these rules in it, and the site that it then describes."""
    old = rules_of(parse_site(text, path))

    def written(limits: Sequence[Entry], bands: Sequence[Entry]) -> str:
        return set_entries(set_entries(text, "limits", old.limits, limits), "bands", old.bands, bands)

    try:
        site = parse_site(written(limits, bands), path)
    except SiteError as error:
        raise Invalid([_by_row(fault, path) for fault in error.faults]) from None
    return written(*rules_of(site)[1:]), site


def _by_row(fault: str, path: Path) -> str:
    """Whoever sent the rules knows them by their number, and not by a line of a file that was never written."""
    fault = re.sub(rf"^{re.escape(str(path))}(:\d+)?: ", "", fault)
    return re.sub(r"^\[\[(limit|band)s\]\] no\. ", lambda found: f"{found[1].title()} ", fault)


def limit_words(entry: Entry) -> str:
    minutes = entry.get("window_minutes")
    parts = [
        write_power(entry["watts"]),
        f"on {'rolling ' if entry.get('rolling') else ''}{minutes:g}-minute means" if minutes else "on every reading",
        entry.get("meter") and f"at {entry['meter']}",
        entry.get("nodes") and f"for {some(entry['nodes'].split(','))}",
        entry.get("days"),
        ("from" in entry or "to" in entry) and f"from {entry.get('from', '00:00')} to {entry.get('to', '24:00')}",
        entry.get("follow_bill") and "rising to the billed peak",
        entry.get("name") and f'("{entry["name"]}")',
    ]
    return " ".join(part for part in parts if part)


def band_words(entry: Entry) -> str:
    return f"{count(entry['nodes'], 'node')} with the office up to {write_power(entry['up_to_watts'])}"


def differences(before: Rules, after: Rules, done: bool = True) -> list[str]:
    """What changed or, if not `done`, what would. A phrase for each entry."""
    changed, removed, added = ("changed", "removed", "added") if done else ("change", "remove", "add")
    found = []
    for noun, words, old, new in (
        ("limit", limit_words, before.limits, after.limits),
        ("band", band_words, before.bands, after.bands),
    ):
        gone, come = [words(e) for e in old if e not in new], [words(e) for e in new if e not in old]
        if len(gone) == len(come):
            found += [f"{changed} the {noun} of {was} to {now}" for was, now in zip(gone, come, strict=True)]
        else:
            found += [f"{removed} the {noun} of {was}" for was in gone] + [f"{added} a {noun} of {now}" for now in come]
    return found or ([f"{changed} the order or the details of the rules"] if before != after else [])
