"""Which markets a job with a deadline may use now.

A job waits for as long as it can, since spot capacity or the building's power may yet come. But time that it has waited
away cannot pay for a restart, and with no time for a restart it cannot leave on-demand capacity again. So it keeps back
enough for the revocations that are to be expected in the rest of its run.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wattherd.cloud.estimates import OfferEstimator
from wattherd.cloud.offers import Offer
from wattherd.cloud.state import LIVE, Instance
from wattherd.site.pools import CloudMarket, Pool
from wattherd_scheduler.api.cloud import RunningTask

MARGIN_SHARE = 0.01
"""Of the run time that is left, for an estimate that is a little short."""
MOST_KEPT_BACK = 0.15
"""Of the run time that is left."""


class DeadlineOutlook(NamedTuple):
    """Times are in seconds."""

    time_left: float
    run: float
    """What is left to run on demand, from the last checkpoint."""
    restart: float
    """From a launch until the job goes on."""
    exposure: float
    """The most that one revocation can undo."""
    market: CloudMarket | None
    """That of the instances that it has. On-demand if it has both."""
    revocations_per_hour: float
    """On the spot capacity that it would take."""
    spot_share: float
    """That capacity's cost as a share of on-demand's."""
    has_home: bool
    """The building has a node that could run it."""

    @property
    def slack(self) -> float:
        """How long it could still wait before on-demand capacity must be launched."""
        return self.time_left - self.run * (1 + MARGIN_SHARE) - 2 * self.restart

    @property
    def spot_is_safe(self) -> bool:
        """It would still be in time on demand, whenever spot capacity were revoked."""
        return self.slack > (0.0 if self.market == "spot" else self.restart + self.exposure)


class AllowedMarkets(NamedTuple):
    spot: bool
    on_demand: bool
    """Where no spot capacity is to be had, or none is allowed."""


MarketRule = Callable[[DeadlineOutlook], AllowedMarkets]


def choose_markets(now: DeadlineOutlook) -> AllowedMarkets:
    kept_back = min(now.restart * now.revocations_per_hour * now.run / 3600, MOST_KEPT_BACK * now.run)
    if now.market != "on-demand":
        nothing_to_wait_for = not now.spot_is_safe and (now.market == "spot" or not now.has_home)
        return AllowedMarkets(now.spot_is_safe, nothing_to_wait_for or now.slack < kept_back)
    # A change pays for a start on spot capacity, and for another on demand when that is revoked.
    stay = min(now.run, 3600 / now.revocations_per_hour)
    pays = (1 - now.spot_share) * stay > (1 + now.spot_share) * now.restart
    return AllowedMarkets(now.spot_is_safe and pays, True)


CRAWLING, WORTH_COMING_HOME = 0.1, 0.25
"""With no deadline, a task leaves home below the first share of the cloud's speed, and returns above the second."""
SPOT_LEAD = 2.0
"""Spot capacity is not always to be had, so a job stops waiting for the building at so many times its run time."""


@dataclass
class JobNeeds:
    offers: list[Offer] = field(default_factory=list)
    """What it may be given, best first."""
    last_resort: list[Offer] = field(default_factory=list)
    """Spot capacity that is too risky for its deadline, but better than no place at all."""
    places: int = 0
    """For tasks that have none."""
    lagging: list[RunningTask] = field(default_factory=list)
    """Tasks that should move to any of the offers."""
    overpaying: list[RunningTask] = field(default_factory=list)
    """Tasks on demand that should move to spot capacity."""
    released: list[RunningTask] = field(default_factory=list)
    """Tasks on demand that can afford to wait again."""
    home_will_do: bool = False
    """The free room at home is fast enough for it."""
    urgent: bool = False
    why: str = ""


class JobPlan:
    """A job with its tasks sorted by where they are. `is_open` tells whether an offer could be launched."""

    def __init__(
        self, shopping: OfferEstimator, instances: Mapping[str, Instance], is_open: Callable[[Offer], bool], peers: int
    ) -> None:
        self.shopping, self.job, self._instances, self._is_open = shopping, shopping.job, instances, is_open
        self.held = [each for each in instances.values() if self.job.id in each.jobs and each.phase in LIVE]
        self.at_home = [stint for stint in self.job.running if stint.node not in instances]
        self.away = [stint for stint in self.job.running if stint.node in instances]
        self.staying = [stint for stint in self.away if instances[stint.node].phase == "running"]
        self.unplaced = self.job.waiting + len(self.away) - len(self.staying)
        self.spot, self.on_demand = shopping.ranked("spot", peers), shopping.ranked("on-demand", peers)

    def on(self, market: CloudMarket) -> list[RunningTask]:
        return [stint for stint in self.staying if self._instances[stint.node].offer.market == market]

    def without_deadline(self, pools: Mapping[str, Pool], waited: float, expects_home: bool) -> JobNeeds:
        """Spot capacity once it has waited a while, and on-demand capacity only where the pool says so."""
        job, speed = self.job, (self.spot or self.on_demand)[0].speed
        need = JobNeeds(home_will_do=job.home_speed >= (WORTH_COMING_HOME * speed if job.movable else 1e-9))
        need.places = max(0, self.unplaced - job.home_slots * need.home_will_do)
        if job.movable:
            need.lagging = [stint for stint in self.at_home if stint.speed < CRAWLING * speed]
            need.overpaying = self.on("on-demand")
        for offer in (*self.spot, *self.on_demand):
            pool = pools[offer.pool]
            is_fallback = offer.market == "on-demand" and "spot" in pool.markets
            patience = pool.on_demand_after_seconds if is_fallback else pool.wait_seconds * expects_home
            holds = any(each.offer.market == offer.market for each in self.held)
            if patience is not None and (holds or (waited >= patience and not job.home_coming)):
                need.offers.append(offer)
        if not need.offers and (need.places or need.lagging):
            need.why = "it goes to the cloud if no room comes at home"
        return need

    def with_deadline(self, time_left: float, rule: MarketRule, awaits_home: bool) -> JobNeeds:
        """With `awaits_home`, the building has not yet had the time to start a node for it."""
        job, shopping = self.job, self.shopping
        fallback = self._fallback(time_left)
        run, restart = shopping.run(fallback), shopping.restart(fallback)
        in_time = [offer for offer in self.spot if shopping.run(offer) <= max(time_left - restart, run)]
        at_stake = max((each.unsaved_seconds * each.speed for each in self.on("spot")), default=0.0) / fallback.speed
        situation = self._situation(time_left, run + at_stake, restart, fallback, in_time)
        verdict = rule(situation) if fallback.market == "on-demand" else AllowedMarkets(spot=True, on_demand=False)
        if awaits_home and not self.held and situation.slack > 0:
            verdict = AllowedMarkets(spot=False, on_demand=False)
        need = JobNeeds(
            home_will_do=self._keeps_pace(job.home_speed, time_left - 3 * restart), urgent=verdict.on_demand
        )
        pressed = verdict.on_demand or not job.home_able or time_left < SPOT_LEAD * (run + 2 * restart)
        if verdict.spot and (pressed or self.held or self.away):
            need.offers += in_time
        if verdict.on_demand:
            need.last_resort = [] if verdict.spot else in_time
            fast = [offer for offer in self.on_demand if shopping.run(offer) <= max(time_left - restart, run)]
            need.offers += sorted(fast, key=lambda offer: shopping.run(offer) > run)
        if self._home_makes_it(time_left - restart, need.home_will_do):
            need.offers = [offer for offer in need.offers if self.away]
        else:
            need.places = max(0, self.unplaced - job.home_slots * need.home_will_do)
        self._choose_moves(need, verdict, time_left - restart)
        if run + restart * (not job.running) > time_left and not self._home_makes_it(time_left, True):
            need.why = "its deadline can no longer be met"
        elif need.places and not need.offers:
            need.why = "its deadline leaves time to wait for the building's power"
        return need

    def _choose_moves(self, need: JobNeeds, verdict: AllowedMarkets, seconds: float) -> None:
        slow = [stint for stint in self.at_home if not self._keeps_pace(stint.speed, seconds)]
        if not self.job.movable:  # it would start again, so only where that is sooner, and nothing else is left
            best = max((offer.speed for offer in need.offers), default=0.0) * verdict.on_demand
            left = self.shopping.task_seconds
            need.lagging = [s for s in slow if left * best > (left + s.unsaved_seconds) * s.speed]
            return
        need.lagging = slow + ([] if verdict.spot else self.on("spot"))
        need.overpaying = self.on("on-demand") if verdict.spot else []
        need.released = [] if verdict.on_demand else self.on("on-demand")

    def _fallback(self, time_left: float) -> Offer:
        """The cheapest on-demand offer that is in time, or else the soonest. A spot offer where there is none."""
        held = [each.offer for each in self.held if each.offer.market == "on-demand"]
        offers = [offer for offer in self.on_demand if offer in held or self._is_open(offer)]
        offers = offers or self.on_demand or self.spot

        def ends(offer: Offer) -> float:
            return self.shopping.run(offer) + self.shopping.restart(offer) * (offer not in held)

        return next((offer for offer in offers if ends(offer) <= time_left), None) or min(offers, key=ends)

    def _situation(
        self, left: float, run: float, restart: float, fallback: Offer, spot: Sequence[Offer]
    ) -> DeadlineOutlook:
        markets = {each.offer.market for each in self.held}
        market: CloudMarket | None = "on-demand" if "on-demand" in markets else "spot" if markets else None
        held = [each.offer for each in self.held if each.offer.market == "spot"]
        best = next(iter([*held, *filter(self._is_open, spot), *spot]), None)
        if best is None:
            return DeadlineOutlook(left, run, restart, 0.0, market, 1e-9, 1.0, self.job.home_able)
        share = (best.usd_per_hour / best.speed) / max(fallback.usd_per_hour / fallback.speed, 1e-9)
        exposure, rate = self.shopping.exposure(best), self.shopping.rate(best)
        return DeadlineOutlook(left, run, restart, exposure, market, rate, share, self.job.home_able)

    def _keeps_pace(self, speed: float, seconds: float) -> bool:
        return speed > 0 and self.shopping.task_seconds <= speed * seconds

    def _home_makes_it(self, seconds: float, with_free_room: bool) -> bool:
        """At its present pace."""
        job = self.job
        speeds = [stint.speed for stint in self.at_home]
        speeds += [job.home_speed] * min(job.home_slots * with_free_room, self.unplaced)
        longest = self._keeps_pace(max(speeds, default=0.0), seconds)
        return longest and self.shopping.seconds <= math.fsum(speeds) * seconds
