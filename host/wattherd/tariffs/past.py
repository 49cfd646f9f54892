"""Prices and carbon for a period that is over."""

from pathlib import Path

import numpy as np

from wattherd.errors import UserError
from wattherd.series.intervals import IntervalSeries
from wattherd.series.localtime import DAY, HOUR
from wattherd.site import Site
from wattherd.site.tariffs import Signal
from wattherd.tariffs.market import Market
from wattherd.tariffs.sources import open_source

WEEK = 7 * DAY


def past_market(site: Site, start: float, end: float, cache: Path, live: bool) -> tuple[Market, list[str]]:
    """The market, and warnings about it. The cache of a `live` host is only read, and no service is asked."""
    feeds: dict[Signal, IntervalSeries] = {}
    warnings: list[str] = []
    for feed in site.feeds:
        source = open_source(feed, site, cache)
        lacking = np.isnan(source.slots.at(np.arange(start, end, HOUR, dtype=float))).any()
        try:
            if feed.driver == "file" or (lacking and not live):
                source.refresh(start, end + DAY)
        except UserError as error:
            if feed.driver == "file" and not live:
                raise
            warnings.append(f"The {feed.signal} feed failed: {error}.")
        warnings += [f"{source.name}: {warning}" for warning in source.warnings]
        slots = source.slots
        if not len(slots.between(start, end).starts):
            if feed.driver == "file" and not live:
                weeks = (start - slots.starts[0]) // WEEK
                slots = _repeated(slots, weeks * WEEK, end)
                warnings.append(f"{source.name} is from other dates than the load, so it is moved by whole weeks.")
            else:
                warnings.append(f"{source.name} has no {feed.signal} figures for this period.")
        feeds[feed.signal] = slots
    return Market(site, feeds), warnings


def _repeated(slots: IntervalSeries, shift: float, end: float) -> IntervalSeries:
    """Moved later by `shift`, with its whole weeks repeated until `end`."""
    span = max(1.0, round((slots.ends[-1] - slots.starts[0] + HOUR) // WEEK)) * WEEK
    once = slots.between(slots.starts[0], slots.starts[0] + span)
    shifts = np.arange(shift, end - slots.starts[0], span)[:, None]
    return IntervalSeries(
        (once.starts + shifts).ravel(), (once.ends + shifts).ravel(), np.tile(once.values, len(shifts))
    )
