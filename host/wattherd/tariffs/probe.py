"""Tries a feed once, for `wattherd check`."""

import tempfile
from pathlib import Path
from typing import Literal

import numpy as np

from wattherd.errors import UserError
from wattherd.series.localtime import DAY, HOUR, say_time
from wattherd.site import Site
from wattherd.site.tariffs import Feed
from wattherd.tariffs.market import Market
from wattherd.tariffs.sources import open_source


def probe_feed(feed: Feed, site: Site, now: float) -> tuple[Literal["ok", "failed", "note"], str]:
    with tempfile.TemporaryDirectory() as cache:
        source = open_source(feed, site, Path(cache))
        try:
            source.refresh(now - HOUR, now + 2 * DAY)
        except UserError as error:
            return "failed", str(error)
    slots, market = source.slots, Market(site, {})
    if not len(slots.starts):
        return "failed", f"{source.name} answers with no figures; check the [[feeds]] table"
    low, high = (market.say(feed.signal, value) for value in (slots.values.min(), slots.values.max()))
    text = f"{source.name} gives {low} to {high}"
    if np.isnan(slots.at(np.array([now]))[0]):
        return "note", " ".join([f"{text}, but nothing for now, so it serves only for simulations.", *source.warnings])
    text += f", until {say_time(slots.ends[-1], now, site.settings.zone)}"
    return ("note", " ".join([f"{text}.", *source.warnings])) if source.warnings else ("ok", text)
