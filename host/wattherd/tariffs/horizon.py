"""The hours ahead, slot by slot: what they will cost, and how much power the limits will leave the nodes."""

import math
from typing import NamedTuple

import numpy as np

from wattherd.control.profile import LoadProfile
from wattherd.series import localtime
from wattherd.series.localtime import DAY, HOUR, MINUTE, QUARTER, Series
from wattherd.site import Site
from wattherd.site.tariffs import Signal
from wattherd.tariffs import bill
from wattherd.tariffs.market import Market
from wattherd.tariffs.usage import Usage

MAX_SECONDS = 14 * DAY
OFFICE_MEMORY_SECONDS = 2 * HOUR
BUSY_QUANTILE, BUSY_MARGIN = 0.9, 0.03
"""On a busy day, the office is at this quantile of earlier days and this share more. Holidays move no quantile."""
USABLE = 0.95
"""The share of the room under a limit that becomes work, after boots and margins."""
SURE_AT_FIRST, FIRST_SECONDS = 0.7, 3 * DAY
"""The share of a busy day's room that a deadline may count on, until a working day has surely been seen."""


class WakeOrder(NamedTuple):
    """The groups of nodes in the order in which the controller wakes them. Watts are those above standby."""

    watts: Series
    nodes: Series
    cores: Series

    @classmethod
    def of(cls, site: Site) -> "WakeOrder":
        rows = [
            (max(1e-9, g.full_watts - (g.idle_watts if g.always_on else g.off_watts)), g.speed, len(g.names), g.cores)
            for g in site.groups
        ]
        watts, _, nodes, cores = np.array(sorted(rows, key=lambda row: row[0] / row[1])).T
        return cls(watts * nodes, nodes, cores * nodes)

    def shares(self, watts: Series) -> Series:
        """Return the share of each tier that so many watts can run, with a row for each figure in `watts`."""
        shares: Series = np.clip((watts[:, None] - np.cumsum(self.watts) + self.watts) / self.watts, 0, 1)
        return shares

    def watts_of(self, nodes: Series) -> Series:
        watts: Series = np.interp(nodes, np.append(0, np.cumsum(self.nodes)), np.append(0, np.cumsum(self.watts)))
        return watts


class Horizon(NamedTuple):
    """A forecast by slot. A slot is a quarter of an hour, split where a price or any hours change."""

    market: Market
    starts: Series
    ends: Series
    shown: Series
    """Each slot's start on the wall clock."""
    office: Series
    room: Series
    """The watts above standby that the limits and bands leave."""
    sure_room: Series
    """The room that is left even on a busy day."""
    figures: dict[Signal, Series]
    """Prices and carbon, published or forecast. They are NaN where there is nothing to go by."""
    published: dict[Signal, localtime.Mask]
    elapsed_seconds: float = 0.0
    """How much of the first slot has passed."""

    @property
    def hours(self) -> Series:
        hours: Series = (self.ends - self.starts) / HOUR
        return hours

    @property
    def surplus(self) -> Series:
        return np.maximum(0.0, -self.office)

    def capped(self, watts: Series) -> "Horizon":
        """Return the same forecast, with the nodes held to so many watts in each slot, standby included."""
        cap = np.maximum(0.0, watts - self.market.site.standby_watts)
        return self._replace(room=np.minimum(self.room, cap), sure_room=np.minimum(self.sure_room, cap))

    def at(self, now: float, usage: Usage) -> "Horizon":
        """Return the same forecast from a later moment, with the office's present load."""
        first = int(np.searchsorted(self.ends, now, "right"))
        rest, elapsed = slice(first, None), now - self.starts[first] + (0.0 if first else self.elapsed_seconds)
        starts, office, room = (series[rest].copy() for series in (self.starts, self.office, self.room))
        shown = self.shown[rest]
        starts[0], office[0] = now, office[0] if usage.office is None else usage.office
        room[0] = _room(self.market.site, usage, office[:1], shown[:1])[0]
        figures = {signal: series[rest] for signal, series in self.figures.items()}
        published = {signal: mask[rest] for signal, mask in self.published.items()}
        return Horizon(
            self.market, starts, self.ends[rest], shown, office, room, self.sure_room[rest], figures, published, elapsed
        )


def look_ahead(market: Market, usage: Usage, profile: LoadProfile, now: float, seconds: float) -> Horizon:
    """Forecast the next `seconds`, with the office's load taken from the load profile."""
    site, zone = market.site, market.site.settings.zone
    first = now // QUARTER
    last = max(first + 1, math.ceil((now + min(seconds, MAX_SECONDS)) / QUARTER))
    edges = _slot_edges(market, first * QUARTER, last * QUARTER)
    starts = edges[:-1]
    shown, history = localtime.local(starts, zone), profile.series().between(-math.inf, first * QUARTER)
    office = history.expected(starts, zone, OFFICE_MEMORY_SECONDS, quantile=0.5)
    sure = 1.0 if len(history.starts) * QUARTER >= FIRST_SECONDS else SURE_AT_FIRST
    highest = max(float(history.values.max(initial=-math.inf)), usage.office or 0.0)
    office = np.where(np.isnan(office), highest, office)
    bad = np.fmax(office, history.typical(starts, zone, BUSY_QUANTILE)) + BUSY_MARGIN * abs(office)
    signals: tuple[Signal, ...] = ("price", "carbon")
    return Horizon(
        market,
        starts,
        edges[1:],
        shown,
        office,
        _room(site, usage, office, shown, USABLE),
        sure * _room(site, usage, bad, shown, USABLE),
        {signal: market.expected(signal, starts) for signal in signals},
        {signal: ~np.isnan(market.known(signal, starts)) for signal in signals},
    ).at(now, usage)


def _slot_edges(market: Market, start: float, end: float) -> Series:
    """Return each quarter of an hour, and each minute at which a figure or the hours of a rule or limit change."""
    site = market.site
    edges = [np.arange(start, end + 1, QUARTER, dtype=float)]
    for feed in market.feeds.values():
        known = feed.between(start, end)
        edges.append(np.ceil(np.append(known.starts, known.ends) / MINUTE).clip(start / MINUTE, end / MINUTE) * MINUTE)
    for hours in (*market.tariff.periods, *site.rules, *site.limits):
        if hours.from_minute * MINUTE % QUARTER or hours.to_minute * MINUTE % QUARTER:
            minutes = np.arange(start, end, MINUTE, dtype=float)
            covered = localtime.covered(hours, localtime.local(minutes, site.settings.zone))
            edges.append(minutes[1:][np.diff(covered)])
    return np.unique(np.concatenate(edges))


def _room(site: Site, usage: Usage, office: Series, shown: Series, usable: float = 1.0) -> Series:
    room = np.full(len(office), site.full_watts - site.standby_watts)
    office_max = site.settings.office_max_watts
    for limit in site.building_limits:
        watts = np.full(len(office), limit.watts)
        if limit.follow_bill:
            month = bill.months(bill.demand_terms(site), localtime.days(shown))
            watts[month == month[0]] = max(limit.watts, usage.free_peak_watts)
        # A guarantee holds back all that the office could jump by, or on a window about half of it.
        held = (
            office
            if office_max is None
            else office + np.maximum(0, office_max - office) / (2 if limit.window_minutes else 1)
        )
        left = usable * (watts - held - site.standby_watts)
        room = np.where(localtime.covered(limit, shown), np.minimum(room, left), room)
    if site.bands:
        bands = sorted(site.bands, key=lambda band: band.up_to_watts)
        nodes = np.array([*(band.nodes for band in bands), 0.0])[
            np.searchsorted([b.up_to_watts for b in bands], office)
        ]
        room = np.minimum(room, WakeOrder.of(site).watts_of(nodes))
    return room.clip(min=0.0)
