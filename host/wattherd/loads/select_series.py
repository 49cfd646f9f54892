"""Choosing the series that make up the building's load."""

import itertools
import re
from collections import defaultdict

import numpy as np

from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.loads import vocabulary
from wattherd.loads.balance import is_daylight_only, mark_balance
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.power import PowerSeries, to_power
from wattherd.loads.series import RawSeries
from wattherd.loads.totals import agree
from wattherd.loads.vocabulary import EXPORT, IMPORT, is_export, is_solar, words_of
from wattherd.series.localtime import DAY

FULLER = 1.1
"""A series that covers so many times as much of the period is read in place of one with a likelier name."""
SAME_ENERGY = 0.02
Parts = list[PowerSeries]
"""Phases, tariffs or meters that add up to one load."""


def select_series(found: list[RawSeries], context: ParseContext) -> tuple[list[PowerSeries], list[PowerSeries]]:
    """Return the series that are drawn from the grid, and those that are fed back. Those in each list add up."""
    if context.options.columns:
        named = _convert(_named(found, context), context)
        drawn = [power for power in named if not _feeds_back(power.series)]
        return (drawn, [power for power in named if _feeds_back(power.series)]) if drawn else (named, [])
    usable = [
        series for series in found if not vocabulary.is_other_quantity(series.name) and not _is_amperes(series, found)
    ]
    if not usable:
        raise context.error(
            f"has no power or energy, only {_names(found)}; if one of them is, name it with {context.option('column')}"
        )
    _mark_idle_counters(usable)
    _mark_pairs(usable)
    _mark_by_sign(usable)
    mark_balance(usable, context)
    fed = [series for series in usable if is_export(series.name)]
    taken = [series for series in usable if not _feeds_back(series)]
    if not taken or (fed and not max(map(_rank, taken)) and max(map(_rank, fed))):
        drawn = _best(fed or usable, None, context)
        context.warn(
            f"{_names([power.series for power in drawn])} sounds like energy made or fed back, but the file has"
            f" no other, so it was read as the load; {context.option('column')} settles it."
        )
        return drawn, []
    drawn = _best(taken, None, context, fed)
    made = [series for series in usable if is_solar(series.name) and np.nan_to_num(series.values).any()]
    if made and not (vocabulary.GRID(drawn[0].series.name) or IMPORT(drawn[0].series.name)):
        context.warn(
            f"{_names(made)} was not subtracted from the load;"
            f" if it should be, give {context.option('column')} for each."
        )
    return drawn, _best(fed, drawn[0], context) if fed else []


def _feeds_back(series: RawSeries) -> bool:
    return is_export(series.name) or is_solar(series.name)


def _is_amperes(series: RawSeries, found: list[RawSeries]) -> bool:
    """Return whether an A in the name is the unit, as in "Power (A)". Beside the same name with a B, it is a phase."""
    if series.meter or not (letter := re.search(r"(?<=[(\[])A(?=[)\]])|(?<=[ _.])[Aa]$", series.name)):
        return False
    names = {other.name.casefold() for other in found}
    before, after = series.name[: letter.start()].casefold(), series.name[letter.end() :].casefold()
    if f"{before}b{after}" in names or "phase" in before:
        return False
    return not vocabulary.unit_of(series.name) or f"{before}v{after}" in names or vocabulary.OTHER_UNLESS_POWER(before)


def _mark_pairs(found: list[RawSeries]) -> None:
    for taken, given in vocabulary.PAIRS:
        ins = [series for series in found if taken(series.name) and not given(series.name)]
        outs = [series for series in found if given(series.name) and not taken(series.name)]
        if ins and outs:
            for series in outs:
                series.name += " (export)"
            for series in ins:
                series.name += "" if IMPORT(series.name) else " (import)"
            return


def _mark_by_sign(found: list[RawSeries]) -> None:
    """Of two series in one column, mark the negative one as fed back, if the other is never below zero."""
    if len(found) == 2 and found[0].column == found[1].column and not any(one.meter for one in found):
        for taken, given in itertools.permutations(found):
            is_signed = np.nanmin(taken.values) >= 0 >= np.nanmax(given.values) and np.nanmin(given.values) < 0
            if is_signed and np.nanmax(taken.values) > 0 and not (_feeds_back(taken) or _feeds_back(given)):
                given.name += " (export)"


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
    for given in context.options.columns:
        # Messages show the direction that the reader found behind a name, and so users may give it too.
        direction = re.search(r" \((?:im|ex)port\)$", given.strip())
        is_own = not direction or any(given.strip().casefold() in one.name.casefold() for one in found)
        wanted = given if is_own else given.rpartition(" (")[0]
        exact = [one for one in found if wanted.strip().casefold() in (one.name.casefold(), str(one.column))]
        near = [one for one in found if wanted.strip().casefold() in one.name.casefold()]
        if not exact and len(near) != 1:
            raise context.error(
                f"{context.option('column', quoted(wanted))} does not name one column; it has {_names(near or found)}"
            )
        for series in exact or near:
            series.name += direction[0] if direction and not is_own else ""
            picked[id(series)] = series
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
    if vocabulary.EXTREME(name) or vocabulary.OWN_USE(name) or (IMPORT(name) and EXPORT(name)):
        return 1
    if vocabulary.unit_of(name) or worded or directed:
        return 4 if directed else 3
    return 2 if vocabulary.VALUE(name) else 0


def _candidates(
    found: list[RawSeries], sibling: PowerSeries | None, context: ParseContext
) -> tuple[list[Parts], list[tuple[RawSeries, UserError]]]:
    """Return each load that the series can make up, and the series that cannot be read."""
    families: defaultdict[object, list[RawSeries]] = defaultdict(list)
    for series in found:
        key = (vocabulary.stem(series.name.replace(series.meter, "", 1)), series.unit)
        twin = any(words_of(other.name) == words_of(series.name) for other in families[key])
        families[id(series) if twin else key].append(series)
    candidates, errors = [], []
    for family in families.values():
        try:
            candidates.append(_parts_or_total(_convert(family, context, sibling)))
        except UserError as error:
            errors.append((family[0], error))
    return candidates, errors


def _best(
    found: list[RawSeries], sibling: PowerSeries | None, context: ParseContext, fed: list[RawSeries] | None = None
) -> Parts:
    """Return the load with the likeliest name and the finest steps, unless another covers more of the period.

    A warning names every other likely series that does not say the same.
    """
    top = max(map(_rank, found))
    meters = {series.column for series in found if series.meter and _rank(series) == top}
    likeliest = [one for one in found if _rank(one) == top or (one.meter and one.column in meters)]
    rest = [one for one in found if not any(one is other for other in likeliest)]
    candidates, errors = _candidates(likeliest, sibling, context)
    if not candidates:
        raise errors[0][1]
    max_length = max(len(parts[0].watts.values) for parts in candidates)
    best = max(candidates, key=lambda parts: _preference(parts, max_length, sibling))
    if sibling is None:
        for one in rest:
            one.unit = one.unit or (best[0].series.unit if _repeats(best[0].series, one) else None)
        likely = [one for one in rest if _rank(one) >= 2 or (one.unit and not _rank(one))]
        candidates += _candidates(likely, sibling, context)[0]
        best = _fuller(_with_its_gaps_filled(best, candidates), candidates, fed or [], context)
        _check_ends(best, fed or [], context)
    differing = [parts for parts in candidates if _kwh(parts) and not _same_load(parts, best)]
    rivals = [power.series for parts in differing for power in parts]
    rivals += [series for series, _ in errors]
    weighed = [power.series for parts in candidates for power in parts]
    rivals += [one for one in rest if one.column == best[0].series.column and not any(one is each for each in weighed)]
    if rivals:
        context.warn(f"Left out, though it may be meant: {_names(rivals)}. To choose, give {context.option('column')}.")
    if len(best) > 1 and (best[0].series.meter or not any(vocabulary.PART(power.series.name) for power in best)):
        context.warn(
            f"{_names([power.series for power in best])} were added up;"
            f" to read only some, give {context.option('column')}."
        )
    return best


def _repeats(known: RawSeries, other: RawSeries) -> bool:
    """Return whether another series has the same values, wherever the known one has any."""
    if known.values.shape != other.values.shape:
        return False
    rows = np.nan_to_num(known.values) != 0
    return bool(rows.any() and np.mean(known.values[rows] == other.values[rows]) > 0.9)


def _with_its_gaps_filled(best: Parts, candidates: list[Parts]) -> Parts:
    """Join the candidates that have a value only in the rows where `best` has none, as estimates beside readings do."""
    joined, filled = best, ~np.isnan(best[0].series.values)
    for parts in list(candidates) if len(best) == 1 and not best[0].counter else ():
        other = parts[0].series
        if len(parts) > 1 or parts[0].unit != best[0].unit or other.stamps is not best[0].series.stamps:
            continue
        if not (filled & ~np.isnan(other.values)).any() and not is_daylight_only(other):
            joined, filled = joined + parts, filled | ~np.isnan(other.values)
            candidates[:] = [each for each in candidates if each is not parts and each is not best]
    if joined is not best:
        candidates.append(joined)
    return joined


def _check_ends(best: Parts, fed: list[RawSeries], context: ParseContext) -> None:
    """Warn where many of the first or last rows have no value. That is no gap, and only shortens the period."""
    series = [power.series for power in best] + fed
    valued = np.concatenate([one.stamps.wall[~np.isnan(one.values)] for one in series])
    wall = series[0].stamps.wall
    outside = np.count_nonzero((wall < np.nanmin(valued)) | (wall > np.nanmax(valued)))
    if outside > max(3, (FULLER - 1) * len(wall)):
        context.warn(
            f"{_names(series[: len(best)])} is empty in {outside:,} rows at the file's start or end, so the period is"
            f" shorter than the file's; to read another column, give {context.option('column')}."
        )


def _fuller(best: Parts, candidates: list[Parts], fed: list[RawSeries], context: ParseContext) -> Parts:
    """Return the candidate that covers far more of the period than `best`, or the usage beside its counter, if any."""
    if best[0].counter:
        best = next((parts for parts in candidates if parts[0].series.counter_side and _same_load(parts, best)), best)
    drawn = best[0].series.values
    # A meter that leaves its import empty while it exports has no gap there.
    if any(
        one.values.shape == drawn.shape and np.any(np.isnan(drawn) & (np.nan_to_num(one.values) != 0)) for one in fed
    ):
        return best
    if len(candidates) == 1:
        return best
    share, fullest = min(((_share(best, parts), parts) for parts in candidates), key=lambda pair: pair[0])
    if share * FULLER >= 1:
        return best
    context.warn(
        f"{_names([power.series for power in best])} has values for only"
        f" {share:.0%} of the period, so"
        f" {_names([power.series for power in fullest])} was read; to choose, give {context.option('column')}."
    )
    candidates[:] = [parts for parts in candidates if parts is not best]
    return fullest


def _share(part: Parts, whole: Parts) -> float:
    """Return how much of one load's period another covers, or how many of its rows, if it only repeats some of them."""
    few, many = part[0].series.values, whole[0].series.values
    if len(part + whole) == 2 and few.shape == many.shape and not part[0].counter:
        known = ~np.isnan(few)
        if np.mean(few[known] == many[known]) > 0.9 and np.count_nonzero(np.nan_to_num(many[~known])):
            return float(np.count_nonzero(known) / np.count_nonzero(~np.isnan(many)))
    return _covered_seconds(part) / seconds if (seconds := _covered_seconds(whole)) else 1.0


def _covered_seconds(parts: Parts) -> float:
    """Return for how long any of the parts has a value. A whole day of zeros counts as no values."""
    starts, ends, watts = (np.concatenate(column) for column in zip(*(power.watts for power in parts), strict=True))
    days = (starts + parts[0].offset) // DAY
    rows = np.flatnonzero(np.isin(days, days[watts != 0]))
    rows = rows[np.argsort(starts[rows], kind="stable")]
    reached = np.maximum.accumulate(np.append(-np.inf, ends[rows]))
    return float((reached[1:] - np.maximum(starts[rows], reached[:-1])).sum())


def _same_load(one: Parts, other: Parts) -> bool:
    """Return whether two loads have the same energy and, where both are given in the same way, the same course."""
    if one is other:
        return True
    first, second = one[0], other[0]
    slack = (
        max(abs(power.kwh) / len(power.watts.values) * 3 for power in (first, second))
        if first.counter != second.counter
        else 0
    )
    if not agree(_kwh(one), _kwh(other), SAME_ENERGY) and abs(_kwh(one) - _kwh(other)) > slack:
        return False
    if len(one + other) > 2 or first.unit != second.unit or not np.array_equal(first.watts.starts, second.watts.starts):
        return True
    return bool(abs(first.watts.values - second.watts.values).sum() <= SAME_ENERGY * abs(first.watts.values).sum())


def _preference(parts: list[PowerSeries], max_length: int, sibling: PowerSeries | None) -> tuple[bool, ...]:
    first = parts[0]
    fine = sum(len(power.watts.values) for power in parts) > 0.7 * max_length
    matches_sibling = sibling is None or (first.unit, first.counter) == (sibling.unit, sibling.counter)
    return (
        _kwh(parts) != 0,
        fine,
        matches_sibling,
        first.series.unit is not None,
        not vocabulary.SOLAR(first.series.name),
        not first.counter,
        first.watts.values.min() >= 0,
        vocabulary.TOTAL(first.series.name),
    )


def _parts_or_total(family: Parts) -> Parts:
    """Return the total alone if the family has a complete one, and else its parts."""
    for power in family if len(family) > 1 else ():
        others, name = [other for other in family if other is not power], power.series.name
        unmarked = vocabulary.stem(name) == words_of(name) and not power.series.meter
        adds_up = len(others) > 2 and power.kwh and agree(power.kwh, _kwh(others), 0.001)
        called_total = vocabulary.TOTAL(name) and not all(vocabulary.TOTAL(other.series.name) for other in others)
        if called_total and FULLER * _covered_seconds([power]) < _covered_seconds(others):
            others[0].context.warn(f"{quoted(name)} has values for only a part of the period, so it was left out.")
            return others
        if called_total or adds_up or (unmarked and abs(power.kwh) >= 0.9 * abs(_kwh(others))):
            if not agree(power.kwh, _kwh(others), SAME_ENERGY):
                power.context.warn(
                    f"{quoted(name)} was read as the total of {_names([other.series for other in others])}, but it has"
                    f" {power.kwh:,.1f} kWh and they have {_kwh(others):,.1f};"
                    f" to choose, give {power.context.option('column')}."
                )
            return [power]
    # An hourly and a quarter-hourly record of the same energy are not two parts.
    finest = max(family, key=lambda power: len(power.watts.values))
    return [power for power in family if power is finest or not _coarser_copy(power, finest)]


def _coarser_copy(power: PowerSeries, finest: PowerSeries) -> bool:
    fewer = len(power.watts.values) <= 0.6 * len(finest.watts.values)
    return fewer and not vocabulary.PART(power.series.name) and agree(power.kwh, finest.kwh, SAME_ENERGY)


def _kwh(powers: list[PowerSeries]) -> float:
    return sum(power.kwh for power in powers)
