"""What one job needs of the cloud now: how many places, in which markets, and which of its tasks should move."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wattherd.cloud.estimates import OfferEstimator
from wattherd.cloud.gangs import Place, is_ready
from wattherd.cloud.offers import Offer
from wattherd.cloud.state import LIVE, Instance
from wattherd.site.pools import CloudMarket, Pool
from wattherd_scheduler.api.cloud import RunningTask

LEAVE_SPEED_SHARE, RETURN_SPEED_SHARE = 0.1, 0.25
"""With no deadline, a task leaves home below the first share of the cloud's speed, and returns above the second."""
SPOT_LEAD = 2.0
"""Spot capacity is not always to be had, so a job stops waiting for the building at this multiple of its run time."""
MARGIN_SHARE = 0.01
"""The share of the remaining run time that is added in case the estimate is a little short."""
MAX_RESERVE_SHARE = 0.15
"""The most of the remaining run time that is reserved for restarts."""


class DeadlineOutlook(NamedTuple):
    """What `choose_markets` knows of a job with a deadline. Times are in seconds."""

    time_left: float
    run: float
    """The run time that is left on demand, from the last checkpoint."""
    restart: float
    """The time from a launch until the job goes on."""
    exposure: float
    """The most run time that one revocation can undo."""
    market: CloudMarket | None
    """The market of the instances that the job has. It is on-demand if the job has both."""
    revocations_per_hour: float
    """How often a task would be revoked on the spot capacity that the job would take."""
    spot_share: float
    """That capacity's cost as a share of on-demand's."""
    has_home: bool
    """Whether the building has a node that could run the job."""

    @property
    def slack(self) -> float:
        """Return how long the job could still wait before on-demand capacity must be launched."""
        return self.time_left - self.run * (1 + MARGIN_SHARE) - 2 * self.restart

    @property
    def spot_is_safe(self) -> bool:
        """Return whether the job would still be in time on demand, whenever spot capacity were revoked."""
        return self.slack > (0.0 if self.market == "spot" else self.restart + self.exposure)


class AllowedMarkets(NamedTuple):
    """The markets that a job may use now. On-demand serves only where spot is not allowed or not to be had."""

    spot: bool
    on_demand: bool


MarketRule = Callable[[DeadlineOutlook], AllowedMarkets]


def choose_markets(now: DeadlineOutlook) -> AllowedMarkets:
    """Decide which markets a job with a deadline may use now.

    A job waits for as long as it can, since spot capacity or the building's power may yet come. But time that it has
    waited away cannot pay for a restart, and with no time for a restart it cannot leave on-demand capacity again. So it
    reserves enough for the revocations that are to be expected in the rest of its run.
    """
    reserve = min(now.restart * now.revocations_per_hour * now.run / 3600, MAX_RESERVE_SHARE * now.run)
    if now.market != "on-demand":
        nothing_to_wait_for = not now.spot_is_safe and (now.market == "spot" or not now.has_home)
        return AllowedMarkets(now.spot_is_safe, nothing_to_wait_for or now.slack < reserve)
    # A change pays for a start on spot capacity, and for another on demand when that is revoked.
    stay = min(now.run, 3600 / now.revocations_per_hour)
    pays = (1 - now.spot_share) * stay > (1 + now.spot_share) * now.restart
    return AllowedMarkets(now.spot_is_safe and pays, True)


@dataclass
class JobNeeds:
    """What one job asks of the allocator in one round."""

    offers: list[Offer] = field(default_factory=list)
    """The offers that the job may be given, best first."""
    last_resort: list[Offer] = field(default_factory=list)
    """Spot capacity that is too risky for its deadline, but better than no place at all."""
    places: int = 0
    """How many of its tasks need a place."""
    lagging: list[RunningTask] = field(default_factory=list)
    """Tasks that should move to any of the offers."""
    overpaying: list[RunningTask] = field(default_factory=list)
    """Tasks on demand that should move to spot capacity."""
    released: list[RunningTask] = field(default_factory=list)
    """Tasks on demand that can afford to wait again."""
    home_will_do: bool = False
    """Whether the free room at home is fast enough for the job."""
    urgent: bool = False
    why: str = ""


class JobPlan:
    """A job with its tasks sorted by where they are. `is_open` tells whether an offer could be launched."""

    def __init__(
        self, estimator: OfferEstimator, instances: Mapping[str, Instance], is_open: Callable[[Offer], bool], peers: int
    ) -> None:
        self.estimator, self.job, self._instances, self._is_open = estimator, estimator.job, instances, is_open
        self.held = [each for each in instances.values() if self.job.id in each.jobs and each.phase in LIVE]
        self.at_home = [attempt for attempt in self.job.running if not self.place_of(attempt)]
        self.away = [attempt for attempt in self.job.running if self.place_of(attempt)]
        self.staying = [attempt for attempt in self.away if self._is_staying(attempt)]
        self.unplaced = self.job.waiting + len(self.away) - len(self.staying)
        self.spot, self.on_demand = estimator.ranked("spot", peers), estimator.ranked("on-demand", peers)

    def on(self, market: CloudMarket) -> list[RunningTask]:
        """Return the tasks that stay on an instance of this market. A gang may be on both."""
        return [task for task in self.staying if any(each.offer.market == market for each in self.place_of(task))]

    def place_of(self, attempt: RunningTask) -> Place:
        return tuple(self._instances[name] for name in attempt.nodes if name in self._instances)

    def without_deadline(self, pools: Mapping[str, Pool], waited: float, expects_home: bool) -> JobNeeds:
        """Allow spot capacity once the job has waited a while, and on-demand capacity only where the pool says so."""
        job, speed = self.job, (self.spot or self.on_demand)[0].speed
        needs = JobNeeds(home_will_do=job.home_speed >= (RETURN_SPEED_SHARE * speed if job.movable else 1e-9))
        needs.places = self._places(needs.home_will_do)
        if job.movable:
            needs.lagging = [attempt for attempt in self.at_home if attempt.speed < LEAVE_SPEED_SHARE * speed]
            needs.overpaying = self.on("on-demand")
        for offer in (*self.spot, *self.on_demand):
            pool = pools[offer.pool]
            is_fallback = offer.market == "on-demand" and "spot" in pool.markets
            wait_for_home = pool.wait_seconds if expects_home else 0.0
            patience = pool.on_demand_after_seconds if is_fallback else wait_for_home
            holds = any(each.offer.market == offer.market for each in self.held)
            if patience is not None and (holds or (waited >= patience and not job.home_coming)):
                needs.offers.append(offer)
        if not needs.offers and (needs.places or needs.lagging):
            needs.why = "it goes to the cloud if no room comes at home"
        return needs

    def with_deadline(self, time_left: float, rule: MarketRule, awaits_home: bool) -> JobNeeds:
        """Allow what meets the deadline. With `awaits_home`, the building has had no time yet to start a node."""
        job, estimator = self.job, self.estimator
        fallback = self._fallback(time_left)
        run, restart = estimator.run(fallback), estimator.restart(fallback)
        in_time = [offer for offer in self.spot if estimator.run(offer) <= max(time_left - restart, run)]
        at_stake = max((each.unsaved_seconds * each.speed for each in self.on("spot")), default=0.0) / fallback.speed
        outlook = self._outlook(time_left, run + at_stake, restart, fallback, in_time)
        allowed = rule(outlook) if fallback.market == "on-demand" else AllowedMarkets(spot=True, on_demand=False)
        if awaits_home and not self.held and outlook.slack > 0:
            allowed = AllowedMarkets(spot=False, on_demand=False)
        home_will_do = self._keeps_pace(job.home_speed, time_left - 3 * restart)
        needs = JobNeeds(home_will_do=home_will_do, urgent=allowed.on_demand)
        pressed = allowed.on_demand or not job.home_able or time_left < SPOT_LEAD * (run + 2 * restart)
        if allowed.spot and (pressed or self.held or self.away):
            needs.offers += in_time
        if allowed.on_demand:
            needs.last_resort = [] if allowed.spot else in_time
            fast = [offer for offer in self.on_demand if estimator.run(offer) <= max(time_left - restart, run)]
            needs.offers += sorted(fast, key=lambda offer: estimator.run(offer) > run)
        if self._home_makes_it(time_left - restart, needs.home_will_do):
            needs.offers = needs.offers if self.away else []
        else:
            needs.places = self._places(needs.home_will_do)
        self._choose_moves(needs, allowed, time_left - restart)
        if (run if job.running else run + restart) > time_left and not self._home_makes_it(time_left, True):
            needs.why = "its deadline can no longer be met"
        elif needs.places and not needs.offers:
            needs.why = "its deadline leaves time to wait for the building's power"
        return needs

    def _is_staying(self, attempt: RunningTask) -> bool:
        place = self.place_of(attempt)
        return len(place) == len(attempt.nodes) and is_ready(place)

    def _places(self, home_will_do: bool) -> int:
        return max(0, self.unplaced - self.job.home_slots if home_will_do else self.unplaced)

    def _choose_moves(self, needs: JobNeeds, allowed: AllowedMarkets, seconds: float) -> None:
        slow = [attempt for attempt in self.at_home if not self._keeps_pace(attempt.speed, seconds)]
        if not self.job.movable:  # it would start again, so only where that is sooner, and nothing else is left
            best = max((offer.speed for offer in needs.offers), default=0.0) if allowed.on_demand else 0.0
            left = self.estimator.task_seconds
            needs.lagging = [s for s in slow if left * best > (left + s.unsaved_seconds) * s.speed]
            return
        needs.lagging = slow + ([] if allowed.spot else self.on("spot"))
        needs.overpaying = self.on("on-demand") if allowed.spot else []
        needs.released = [] if allowed.on_demand else self.on("on-demand")

    def _fallback(self, time_left: float) -> Offer:
        """Return the cheapest on-demand offer that is in time, or else the soonest. Lacking any, use spot offers."""
        held = [each.offer for each in self.held if each.offer.market == "on-demand"]
        offers = [offer for offer in self.on_demand if offer in held or self._is_open(offer)]
        offers = offers or self.on_demand or self.spot

        def ends(offer: Offer) -> float:
            return self.estimator.run(offer) + (0.0 if offer in held else self.estimator.restart(offer))

        return next((offer for offer in offers if ends(offer) <= time_left), None) or min(offers, key=ends)

    def _outlook(
        self, left: float, run: float, restart: float, fallback: Offer, spot: Sequence[Offer]
    ) -> DeadlineOutlook:
        markets = {each.offer.market for each in self.held}
        market: CloudMarket | None = "on-demand" if "on-demand" in markets else "spot" if markets else None
        held = [each.offer for each in self.held if each.offer.market == "spot"]
        best = next(iter([*held, *filter(self._is_open, spot), *spot]), None)
        if best is None:
            return DeadlineOutlook(left, run, restart, 0.0, market, 1e-9, 1.0, self.job.home_able)
        share = (best.usd_per_hour / best.speed) / max(fallback.usd_per_hour / fallback.speed, 1e-9)
        exposure, rate = self.estimator.exposure(best), self.estimator.rate(best)
        return DeadlineOutlook(left, run, restart, exposure, market, rate, share, self.job.home_able)

    def _keeps_pace(self, speed: float, seconds: float) -> bool:
        return speed > 0 and self.estimator.task_seconds <= speed * seconds

    def _home_makes_it(self, seconds: float, with_free_room: bool) -> bool:
        """Return whether the building's nodes finish the job within `seconds` at their present pace."""
        job = self.job
        speeds = [attempt.speed for attempt in self.at_home]
        speeds += [job.home_speed] * min(job.home_slots if with_free_room else 0, self.unplaced)
        longest = self._keeps_pace(max(speeds, default=0.0), seconds)
        return longest and self.estimator.seconds <= math.fsum(speeds) * seconds
