"""The rules and the planner as one pure object, which `serve` and `simulate` both run."""

import math
from collections.abc import Sequence

from wattherd.control.messages import Cap, Orders, PlannedCap
from wattherd.control.profile import LoadProfile
from wattherd.series.localtime import DAY, HOUR, QUARTER
from wattherd.site import Site
from wattherd.tariffs import planner, rules
from wattherd.tariffs.horizon import MAX_SECONDS, Horizon, look_ahead
from wattherd.tariffs.market import Market
from wattherd.tariffs.usage import Usage, UsageState, UsageTracker
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob

REVIEW_SECONDS = 60


def has_rules(site: Site) -> bool:
    return bool(site.rules) or any(limit.follow_bill for limit in site.limits)


class TariffPolicy:
    """Turns prices into caps and concurrency limits. Call `use_profile` once, and `usage.record` at every sample."""

    def __init__(self, site: Site, state: UsageState | None = None) -> None:
        self.usage = UsageTracker(site, state)
        self._site = site
        self._follows_bill = any(limit.follow_bill for limit in site.limits)
        self._reviewed = -math.inf
        self._horizon: Horizon | None = None
        self._forecast: Horizon | None = None
        self._orders = Orders()
        self._profile = LoadProfile()

    def use_profile(self, profile: LoadProfile) -> None:
        """Forecast the office's load from this profile. Call it again when the profile's past has changed."""
        self._profile, self._horizon, self._forecast = profile, None, None

    def orders(self, now: float, market: Market) -> Orders:
        """Return the rules' orders for the controller. It is the same object for as long as nothing changes."""
        caps, planned = self._orders.caps, self._orders.planned_caps
        free = math.floor(self.usage.free_peak_watts) if self._follows_bill else 0.0
        stale = self._horizon is None or self._horizon.market is not market
        if self._site.rules and (stale or now // REVIEW_SECONDS != self._reviewed):
            self._reviewed = now // REVIEW_SECONDS
            caps, planned = self._caps(now, market)
        if (caps, planned, free) != (self._orders.caps, self._orders.planned_caps, self._orders.free_peak_watts):
            self._orders = Orders(caps=caps, free_peak_watts=free, planned_caps=planned)
        return self._orders

    def concurrency_limits(
        self,
        now: float,
        market: Market,
        jobs: Sequence[DeadlineJob],
        other_cores: float = 0,
        usage: Usage | None = None,
    ) -> dict[str, ConcurrencyLimit]:
        """Plan the jobs that have a deadline. One other thread may call this with a snapshot of the `usage`."""
        if not jobs:
            return {}
        usage, site, forecast = usage or self.usage.snapshot(), self._site, self._forecast
        seconds = max(QUARTER, max(job.deadline for job in jobs) - now) + (DAY if site.rules else 0)
        fresh = forecast and forecast.market is market and 0 <= now - forecast.starts[0] < HOUR
        if not forecast or not fresh or forecast.ends[-1] < now + min(seconds, MAX_SECONDS - HOUR):
            forecast = self._forecast = look_ahead(market, usage, self._profile, now, seconds)
        return planner.plan(jobs, rules.within(forecast.at(now, usage), usage), other_cores)

    def _caps(self, now: float, market: Market) -> tuple[tuple[Cap, ...], tuple[PlannedCap, ...]]:
        horizon, usage = self._horizon, self.usage.snapshot()
        if horizon is None or horizon.market is not market or not horizon.starts[0] <= now < horizon.ends[0]:
            horizon = self._horizon = look_ahead(market, usage, self._profile, now, DAY + HOUR)
        return rules.caps(horizon.at(now, usage), usage)
