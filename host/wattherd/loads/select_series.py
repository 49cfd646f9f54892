"""Choosing the series that make up the building's load."""

import itertools
from collections import defaultdict

import numpy as np

from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.loads import vocabulary
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.power import PowerSeries, to_power
from wattherd.loads.series import RawSeries
from wattherd.loads.vocabulary import EXPORT, IMPORT, is_export, is_solar, words_of


def select_series(found: list[RawSeries], context: ParseContext) -> tuple[list[PowerSeries], list[PowerSeries]]:
    """Return the series that are drawn from the grid, and those that are fed back. Those in each list add up."""
    if context.options.columns:
        named = _convert(_named(found, context), context)
        drawn = [power for power in named if not _feeds_back(power.series)]
        return (drawn, [power for power in named if _feeds_back(power.series)]) if drawn else (named, [])
    usable = [series for series in found if not vocabulary.is_other_quantity(series.name)]
    if not usable:
        raise context.error(
            f"has no power or energy, only {_names(found)}; if one of them is, name it with {context.option('column')}"
        )
    _mark_idle_counters(usable)
    _mark_pairs(usable)
    fed = [series for series in usable if is_export(series.name)]
    taken = [series for series in usable if not _feeds_back(series)]
    if not taken or (fed and not max(map(_rank, taken)) and max(map(_rank, fed))):
        drawn = _best(fed or usable, None, context)
        context.warn(
            f"{_names([power.series for power in drawn])} sounds like energy made or fed back, but the file has"
            f" no other, so it was read as the load; {context.option('column')} settles it."
        )
        return drawn, []
    drawn = _best(taken, None, context)
    made = [series for series in usable if is_solar(series.name) and np.nan_to_num(series.values).any()]
    if made and not fed and not vocabulary.GRID(drawn[0].series.name):
        context.warn(
            f"{_names(made)} was not subtracted from the load;"
            f" if it should be, give {context.option('column')} for each."
        )
    return drawn, _best(fed, drawn[0], context) if fed else []


def _feeds_back(series: RawSeries) -> bool:
    return is_export(series.name) or is_solar(series.name)


def _mark_pairs(found: list[RawSeries]) -> None:
    for taken, given in vocabulary.PAIRS:
        ins = [series for series in found if taken(series.name) and not given(series.name)]
        outs = [series for series in found if given(series.name) and not taken(series.name)]
        if ins and outs:
            for series in outs:
                series.name += " (export)"
            return


def _mark_idle_counters(found: list[RawSeries]) -> None:
    """Where one series never changes and another only rises, mark both as counters. The first is at rest."""
    steps = [np.diff(series.values[~np.isnan(series.values)]) for series in found]
    rising = [series for series, step in zip(found, steps, strict=True) if (step > 0).sum() > 2 and step.min() >= 0]
    idle = [one for one, step in zip(found, steps, strict=True) if not step.any() and np.nanmax(one.values) > 0]
    for pair in itertools.product(rising, idle):
        if pair[0].unit == pair[1].unit and (pair[0].unit or "h").endswith("h") and pair[0].counter is None:
            pair[0].counter = pair[1].counter = True


def _names(found: list[RawSeries]) -> str:
    return some([quoted(series.name) for series in found], 6)


def _named(found: list[RawSeries], context: ParseContext) -> list[RawSeries]:
    picked: dict[int, RawSeries] = {}
    for wanted in context.options.columns:
        exact = [one for one in found if wanted.strip().casefold() in (one.name.casefold(), str(one.column))]
        near = [one for one in found if wanted.strip().casefold() in one.name.casefold()]
        if not exact and len(near) != 1:
            raise context.error(
                f"{context.option('column', quoted(wanted))} does not name one column; it has {_names(near or found)}"
            )
        picked |= {id(series): series for series in exact or near}
    return list(picked.values())


def _convert(found: list[RawSeries], context: ParseContext, sibling: PowerSeries | None = None) -> list[PowerSeries]:
    """Convert the series to watts. The one that changes most goes first, and settles what the others leave open."""
    lively = max(found, key=lambda series: np.count_nonzero(np.nan_to_num(np.diff(series.values))))
    first = to_power(lively, context, sibling)
    return [first if series is lively else to_power(series, context, first) for series in found]


def _rank(series: RawSeries) -> int:
    """Rate from 0 to 4 how surely the name is that of the meter's own power or energy."""
    name = series.name
    worded = vocabulary.POWER(name) or vocabulary.ENERGY(name) or vocabulary.COUNTER(name)
    directed = IMPORT(name) or EXPORT(name) or vocabulary.GRID(name)
    if vocabulary.EXTREME(name) or (IMPORT(name) and EXPORT(name)):
        return 1
    if vocabulary.unit_of(name) or worded or directed:
        return 4 if directed else 3
    return 2 if vocabulary.VALUE(name) else 0


def _best(found: list[RawSeries], sibling: PowerSeries | None, context: ParseContext) -> list[PowerSeries]:
    """Return the set of phases or tariffs that has the finest steps, among the series with the likeliest names."""
    top = max(map(_rank, found))
    families: defaultdict[object, list[RawSeries]] = defaultdict(list)
    for series in found:
        if _rank(series) == top:
            key = (vocabulary.stem(series.name), series.unit)
            twin = any(words_of(other.name) == words_of(series.name) for other in families[key])
            families[id(series) if twin else key].append(series)
    candidates, errors = [], []
    for family in families.values():
        try:
            candidates.append(_parts_or_total(_convert(family, context, sibling)))
        except UserError as error:
            errors.append(error)
    if not candidates:
        raise errors[0]
    max_length = max(len(parts[0].watts.values) for parts in candidates)
    best = max(candidates, key=lambda parts: _preference(parts, max_length, sibling))
    rivals = [power.series for parts in candidates if not _agree(_kwh(parts), _kwh(best)) for power in parts]
    if rivals := rivals + [one for one in found if _rank(one) < top and one.column == best[0].series.column]:
        context.warn(f"Left out, though it may be meant: {_names(rivals)}. To choose, give {context.option('column')}.")
    if len(best) > 1 and not any(vocabulary.PART(power.series.name) for power in best):
        context.warn(
            f"{_names([power.series for power in best])} were added up;"
            f" to read only some, give {context.option('column')}."
        )
    return best


def _preference(parts: list[PowerSeries], max_length: int, sibling: PowerSeries | None) -> tuple[bool, ...]:
    first = parts[0]
    fine = sum(len(power.watts.values) for power in parts) > 0.7 * max_length
    matches_sibling = sibling is None or (first.unit, first.counter) == (sibling.unit, sibling.counter)
    return (
        _kwh(parts) != 0,
        fine,
        matches_sibling,
        first.series.unit is not None,
        not first.counter,
        first.watts.values.min() >= 0,
        vocabulary.TOTAL(first.series.name),
    )


def _parts_or_total(family: list[PowerSeries]) -> list[PowerSeries]:
    """Return the total alone if the family has one, and else its parts."""
    for power in family:
        others = [other for other in family if other is not power]
        unmarked = vocabulary.stem(power.series.name) == words_of(power.series.name)
        adds_up = len(others) > 1 and power.kwh and _agree(power.kwh, _kwh(others), 0.001)
        if vocabulary.TOTAL(power.series.name) and not all(vocabulary.TOTAL(other.series.name) for other in others):
            return [power]
        if (unmarked and others and abs(power.kwh) >= 0.9 * abs(_kwh(others))) or (adds_up and len(others) > 2):
            return [power]
    # An hourly and a quarter-hourly record of the same energy are not two parts.
    finest = max(family, key=lambda power: len(power.watts.values))
    return [power for power in family if power is finest or not _coarser_copy(power, finest)]


def _coarser_copy(power: PowerSeries, finest: PowerSeries) -> bool:
    fewer = len(power.watts.values) <= 0.6 * len(finest.watts.values)
    return fewer and not vocabulary.PART(power.series.name) and _agree(power.kwh, finest.kwh)


def _kwh(powers: list[PowerSeries]) -> float:
    return sum(power.kwh for power in powers)


def _agree(one: float, other: float, tolerance: float = 0.02) -> bool:
    return abs(one - other) <= tolerance * max(abs(one), abs(other))
