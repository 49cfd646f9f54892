"""Joins two people's changes to one list of limits or bands, so that neither undoes the other's."""

from collections.abc import Sequence

from wattherd.web.rules import RuleEntry


def merge_entries(base: Sequence[RuleEntry], mine: Sequence[RuleEntry], theirs: Sequence[RuleEntry]) -> list[RuleEntry]:
    """Return their entries with my changes made to them. Where we both changed one key, mine counts."""
    (my_edits, my_additions), (their_edits, their_additions) = _edits(base, mine), _edits(base, theirs)
    merged = []
    for old, my_entry, their_entry in zip(base, my_edits, their_edits, strict=True):
        if my_entry is None or (their_entry is None and my_entry == old):
            continue
        changed = {key for key in old.keys() | my_entry.keys() if old.get(key) != my_entry.get(key)}
        kept = {key: value for key, value in (their_entry or old).items() if key not in changed}
        merged.append(kept | {key: value for key, value in my_entry.items() if key in changed})
    return [*merged, *their_additions, *(entry for entry in my_additions if entry not in their_additions)]


def _edits(base: Sequence[RuleEntry], new: Sequence[RuleEntry]) -> tuple[list[RuleEntry | None], list[RuleEntry]]:
    """Return what each entry of `base` has become, or None where it was removed, and then the entries that are new.

    Entries have no ids, so the most alike are paired first. Two with nothing in common pair only in the same place.
    """

    def difference(pair: tuple[int, int]) -> tuple[int, int]:
        old, entry = base[pair[0]], new[pair[1]]
        return sum(old.get(key) != entry.get(key) for key in old.keys() | entry.keys()), abs(pair[0] - pair[1])

    paired: dict[int, int] = {}
    free = set(range(len(new)))
    for was, now in sorted(((was, now) for was in range(len(base)) for now in range(len(new))), key=difference):
        is_related = was == now or any(new[now].get(key) == value for key, value in base[was].items())
        if is_related and was not in paired and now in free:
            paired[was] = now
            free.remove(now)
    return [new[paired[n]] if n in paired else None for n in range(len(base))], [new[n] for n in sorted(free)]
