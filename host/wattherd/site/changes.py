"""What differs between two versions of a site file, and whether the newer one looks cut short."""

import difflib
import itertools
from collections.abc import Iterator

from wattherd.common.formatting import power, some
from wattherd.site.faults import Location
from wattherd.site.limits import Band, Limit
from wattherd.site.model import REPEATED_TABLES, SINGLE_TABLES, Site
from wattherd.site.table import Table
from wattherd_scheduler.util.hostlist import compress


def looks_cut_short(old_text: str, old: Site, new_text: str, new: Site) -> bool:
    """Return whether the new text is only the start of the old, and ends inside a line or loses part of a rule."""
    kept = new_text.rstrip()
    if old == new or not old_text.startswith(kept):
        return False
    ends_inside_a_line = (
        old_text[len(kept) :].partition("\n")[0].partition("#")[0].strip() and "\n" not in new_text[-1:]
    )
    return bool(ends_inside_a_line) or (old.limits, old.bands, old.rules) != (new.limits, new.bands, new.rules)


def describe_changes(old: Site, new: Site) -> str:
    """Name each table and key that differs. Only limits and bands are given with values, since others hold secrets."""
    return some(list(_changes(old, new)), 10)


def _changes(old: Site, new: Site) -> Iterator[str]:
    for key, (field, _) in SINGLE_TABLES.items():
        yield from _table_changes(Location(key), getattr(old, field), getattr(new, field))
    for key, (field, _) in REPEATED_TABLES.items():
        before, after = getattr(old, field), getattr(new, field)
        matcher = difflib.SequenceMatcher(None, list(map(repr, before)), list(map(repr, after)), autojunk=False)
        for _, old_start, old_end, start, end in (each for each in matcher.get_opcodes() if each[0] != "equal"):
            pairs = itertools.zip_longest(before[old_start:old_end], after[start:end])
            for number, (was, now) in enumerate(pairs, start):
                yield from _table_changes(Location(key, number), was, now)


def _table_changes(location: Location, old: Table | None, new: Table | None) -> Iterator[str]:
    if old and new:
        for name, field in type(new).model_fields.items():
            was, now = getattr(old, name), getattr(new, name)
            if was != now:
                has_values = isinstance(new, Limit | Band) and isinstance(was, float | int) and now is not None
                how = f"went from {was:g} to {now:g}" if has_values and not isinstance(was, bool) else "changed"
                yield f"{field.alias or name} of {location} {how}"
    elif table := old or new:
        yield f"{_title(location, table)} was {'added' if new else 'removed'}"


def _title(location: Location, table: Table) -> str:
    if isinstance(table, Limit):
        return table.title
    if isinstance(table, Band):
        return f"the band up to {power(table.up_to_watts)}"
    name = compress(getattr(table, "names", ())) or getattr(table, "name", None)
    return f"{name} in [[{location.table}]]" if name and location.entry is not None else str(location)
