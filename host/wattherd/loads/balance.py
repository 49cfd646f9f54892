"""Finding what was drawn from the grid in an inverter's balance, by how its columns add up in any language."""

import itertools

import numpy as np

from wattherd.loads.columns import Floats
from wattherd.loads.context import ParseContext, quoted
from wattherd.loads.series import RawSeries
from wattherd.loads.totals import agree
from wattherd.loads.vocabulary import IMPORT, is_export, is_solar
from wattherd.series.localtime import DAY, HOUR

TOLERANCE = 0.02
MAX_SERIES = 8
MAX_ROWS = 5000
"""A balance holds in every row, so a sample of so many shows it."""


def mark_balance(found: list[RawSeries], context: ParseContext) -> None:
    """Name the series that were drawn and fed back as such, where their own names do not say so."""
    if len(found) < 3 or any(IMPORT(series.name) and not is_export(series.name) for series in found):
        return
    alike = [series for series in found if series.values.shape == found[0].values.shape][:MAX_SERIES]
    if not _mark_two_flows(alike, context) and not _mark_net_flow(alike, context):
        _mark_by_darkness(alike)


def is_daylight_only(series: RawSeries) -> bool:
    """Return whether a series has values by day and next to none at night, as what the sun gives has."""
    sizes, hours = abs(np.nan_to_num(series.values)), series.stamps.wall % DAY / HOUR
    night = (hours >= 23) | (hours < 3)
    return bool(night.any() and not night.all() and sizes[night].sum() < 0.002 * sizes.sum())


def _sample(series: RawSeries) -> Floats:
    return np.nan_to_num(series.values[:: len(series.values) // MAX_ROWS + 1])


def _balances(rest: Floats, smallest_part: Floats) -> bool:
    return bool(abs(rest).sum() < 5 * TOLERANCE * abs(smallest_part).sum())


def _mark_two_flows(found: list[RawSeries], context: ParseContext) -> bool:
    """Look for four series of which consumption + export = production + import."""
    sunny = [series for series in found if is_daylight_only(series)]
    others = [series for series in found if not any(series is each for each in sunny)]
    for made, fed in itertools.permutations(sunny, 2):
        kept = abs(_sample(made)) - abs(_sample(fed))
        for used, drawn in itertools.permutations(others, 2) if kept.sum() > 0 else ():
            rest = _sample(used) - _sample(drawn) - kept
            if _balances(rest, _sample(fed)) and _balances(rest, kept):
                _mark(drawn, made, context)
                fed.name += "" if is_export(fed.name) else " (export)"
                return True
    return False


def _mark_net_flow(found: list[RawSeries], context: ParseContext) -> bool:
    """Look for a series that is consumption less production, with either sign."""
    for made in (series for series in found if is_solar(series.name)):
        for used, net in itertools.permutations((series for series in found if series is not made), 2):
            if _sample(used).min() < 0 or _sample(net).min() >= 0:
                continue
            for sign in (1, -1):
                if _balances(_sample(used) - _sample(made) - sign * _sample(net), _sample(made)):
                    net.values = net.values * (1 if context.options.drawn else sign)
                    _mark(net, made, context)
                    return True
    return False


def _mark(series: RawSeries, made: RawSeries, context: ParseContext) -> None:
    context.note(f"{quoted(series.name)} is the grid's part in the balance with {quoted(made.name)}")
    series.name += " (import)"


def _mark_by_darkness(found: list[RawSeries]) -> None:
    """Look for a series that is all the consumption in the dark, and less in the sun."""
    taken = [series for series in found if not (is_export(series.name) or is_solar(series.name))]
    for solar in (series for series in found if is_solar(series.name)):
        dark, sunny = solar.values == 0, solar.values > 0
        for total, part in itertools.permutations(taken, 2):
            used, drawn = np.nansum(total.values[dark]), np.nansum(part.values[dark])
            less = np.nansum(part.values[sunny]) < (1 - TOLERANCE) * np.nansum(total.values[sunny])
            if used > 0 and agree(used, drawn, TOLERANCE) and less and np.nanmin(part.values) >= 0:
                part.name += " (import)"
                return
