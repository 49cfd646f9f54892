"""What a kWh costs and emits at any time, from the tariff and the feeds."""

from collections.abc import Mapping
from datetime import datetime, time, timedelta
from typing import NamedTuple

import numpy as np

from wattherd.series import localtime
from wattherd.series.intervals import IntervalSeries
from wattherd.series.localtime import Series
from wattherd.site import Site
from wattherd.site.tariffs import Signal, Tariff

PUBLISHED_HOUR = 14
"""The hour on the site's clock at which a simulation takes the next day's figures to be published."""
MEMORY_SECONDS = 2 * localtime.DAY


class Market(NamedTuple):
    """Prices are in the tariff's currency for a kWh, and carbon in grams. NaN stands for what is not known."""

    site: Site
    feeds: Mapping[Signal, IntervalSeries]

    @property
    def tariff(self) -> Tariff:
        return self.site.tariff or Tariff()

    @property
    def aim(self) -> Signal | None:
        """Return what jobs with a deadline are planned for, or None where one hour is as good as another."""
        price = "price" in self.feeds or self.tariff.periods
        return self.tariff.plan_for or ("price" if price else "carbon" if "carbon" in self.feeds else None)

    def known(self, signal: Signal, times: Series) -> Series:
        feed = self.feeds.get(signal)
        return self._with_tariff(signal, times, None if feed is None else feed.at(times))

    def expected(self, signal: Signal, times: Series) -> Series:
        """Return the figures that are known, and a forecast for the rest."""
        feed, zone = self.feeds.get(signal), self.site.settings.zone
        return self._with_tariff(signal, times, None if feed is None else feed.expected(times, zone, MEMORY_SECONDS))

    def as_published(self, now: float) -> "Market":
        """Return the market without the figures that had not been published by `now`."""
        then = datetime.fromtimestamp(now, self.site.settings.zone)
        day = then.date() + timedelta(days=2 if then.hour >= PUBLISHED_HOUR else 1)
        end = datetime.combine(day, time(), then.tzinfo).timestamp()
        return Market(self.site, {signal: feed.between(-np.inf, end) for signal, feed in self.feeds.items()})

    def format_value(self, signal: Signal, value: float) -> str:
        if signal == "carbon":
            return f"{value:.0f} g/kWh"
        return f"{value:.4g} {self.tariff.currency}/kWh" if self.tariff.currency else f"{value:.4g} a kWh"

    def _with_tariff(self, signal: Signal, times: Series, fed: Series | None) -> Series:
        tariff = self.tariff
        if signal == "carbon":
            flat = np.nan if tariff.carbon_g_per_kwh is None else tariff.carbon_g_per_kwh
            return np.full(len(times), flat) if fed is None else fed
        if tariff.price_per_kwh is None:
            return np.full(len(times), np.nan) if fed is None else fed
        prices = np.full(len(times), tariff.price_per_kwh)
        shown = localtime.local(times, self.site.settings.zone) if tariff.periods else times
        for period in reversed(tariff.periods):
            prices[localtime.covered(period, shown)] = period.price_per_kwh
        return prices if fed is None else prices + fed
