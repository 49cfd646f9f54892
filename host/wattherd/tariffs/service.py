"""The tariff policy in the live host. Feeds, plans and saving have their own threads, so control never waits."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from wattherd.common.clock import Clock
from wattherd.control.messages import Alarm, Orders, Status
from wattherd.control.profile import LoadProfile
from wattherd.errors import UserError
from wattherd.model.interfaces import Commit
from wattherd.model.overrides import Override
from wattherd.series.intervals import IntervalSeries
from wattherd.series.localtime import DAY
from wattherd.site import Site
from wattherd.site.tariffs import Feed
from wattherd.store.state_file import StateFile
from wattherd.tariffs.feeds import FeedSource, open_source
from wattherd.tariffs.market import Market
from wattherd.tariffs.outlook import forecast_outlook
from wattherd.tariffs.planner import UNLIMITED
from wattherd.tariffs.policy import REVIEW_SECONDS, TariffPolicy
from wattherd.tariffs.usage import UsageState, working_nodes
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob, Engine
from wattherd_scheduler.api.outlook import Outlook
from wattherd_scheduler.util.worker import Worker, call_guarded

FILE = "rules.json"
ASK_SECONDS, RETRY_SECONDS, FILE_SECONDS = 1800.0, 900.0, 5.0
"""The pauses after a reply, after a failure, and for a file. The first two keep to under 100 requests a day."""
DAYS_BACK, DAYS_AHEAD = 10, 2
LOOK_SECONDS, SAVE_SECONDS, FIRST_PLAN_SECONDS = 0.5, 60.0, 20.0
OUTLOOK_SECONDS = 60.0
log = logging.getLogger(__name__)


class FeedPoller:
    """Keeps one feed fresh, on a thread of its own."""

    def __init__(self, feed: Feed, site: Site, data: Path, clock: Clock) -> None:
        self._feed, self._clock, self._open = feed, clock, partial(open_source, feed, site, data)
        self._source: FeedSource | None = None
        self.slots, self.error, self.tried = IntervalSeries.of(), "", False
        self.worker = Worker("feed", self._step)
        self.worker.start()

    def _step(self) -> float:
        feed, now = self._feed, self._clock.now()
        try:
            source = self._source = self._source or self._open()
            self.slots = source.slots
            known = float(self.slots.ends[-1]) if len(self.slots.ends) else -math.inf
            source.refresh(max(now - DAYS_BACK * DAY, min(known, now - DAY)), now + DAYS_AHEAD * DAY)
            for warning in source.warnings if source.slots is not self.slots else ():
                log.warning("%s: %s", source.name, warning)
            self.slots, self.error = source.slots, ""
        except Exception as error:
            if str(error) != self.error:
                log.warning("The %s feed failed: %s", feed.signal, error, exc_info=not isinstance(error, UserError))
            self.error = str(error)
        self.tried = True
        if feed.driver == "file":
            return FILE_SECONDS
        return RETRY_SECONDS if self.error else ASK_SECONDS


class TariffService:
    """The `Driver` that turns prices into orders for the controller and, for the engine, limits and an outlook."""

    def __init__(self, site: Site, data: Path, clock: Clock, engine: Engine) -> None:
        self._data, self._clock, self._engine = data, clock, engine
        self._file = StateFile(data / FILE, "the month's peak and the day's node-hours")
        try:
            state = UsageState.model_validate(stored) if (stored := self._file.load()) else None
        except ValidationError:
            raise UserError(f"{data / FILE} was written by another wattherd; upgrade, or move it away") from None
        self._policy = TariffPolicy(site, state)
        self._profile = LoadProfile(sorted(state.quarters) if state else ())
        """The controller's load profile. Until that is given, it holds what an earlier release saved."""
        self._market = Market(site, {})
        self._pollers: dict[Feed, FeedPoller] = {}
        self._gaps: list[Alarm] = []
        self._checked: object = None
        self._planned: tuple[Market | None, object] = (None, None)
        self._opened_at = self._saved_at = math.inf
        self.overrides: tuple[Override, ...] = ()
        """The overrides that have not ended, whose caps the outlook allows for."""
        self._outlook_inputs: object = None
        self._lock = threading.Lock()
        """Guards the policy's usage, which the control loop writes and the planner's thread reads."""
        self._worker = Worker("planner", self._step, LOOK_SECONDS, delay=LOOK_SECONDS)
        self._start_pollers(site)

    def open(self) -> None:
        """Start to plan. Call this once the engine is open."""
        self._opened_at = self._saved_at = time.monotonic()
        self._worker.start()

    @property
    def market(self) -> Market:
        """Return the prices and carbon figures as they are known now. Any thread may read them."""
        return self._market

    def use_profile(self, profile: LoadProfile) -> None:
        """Plan from the controller's load profile, which takes over what the one before it had."""
        if profile is not self._profile:
            profile.fill_gaps(self._profile)
        self._profile = profile
        self._policy.use_profile(profile)

    def advise(self, now: float, status: Status | None) -> Orders:
        """Record the usage, and return the rules' orders. The control loop calls this before each decision."""
        market = self._market
        if any(poller.slots is not market.feeds[feed.signal] for feed, poller in self._pollers.items()):
            market = self._rebuild_market(market.site)
        if status:
            working = self._working(status) if market.site.rules else 0.0
            # What a battery supplies is no solar surplus.
            office_watts = None if status.office_watts is None else status.office_watts + status.discharge_watts
            with self._lock:
                self._policy.usage.record(now, office_watts, working)
        self._look_for_gaps(now)
        return self._policy.orders(now, market)

    def alarms(self) -> Sequence[Alarm]:
        return [*self._gaps, *self._file.alarms()]

    def prepare(self, site: Site, rollback: ExitStack) -> Commit:
        return partial(self._adopt, site)

    def _adopt(self, site: Site) -> None:
        with self._lock:
            self._policy = TariffPolicy(site, self._policy.usage.dump_state())
            self._policy.use_profile(self._profile)
        self._start_pollers(site)

    def close(self) -> None:
        for poller in self._pollers.values():
            poller.worker.stop()
        self._worker.stop(2.0)
        if math.isfinite(self._opened_at):
            self._save()

    def _working(self, status: Status) -> float:
        duty = {node.name: node.duty for node in status.nodes if node.state == "running"}
        return working_nodes(duty, self._engine.demand())

    def _start_pollers(self, site: Site) -> None:
        old = self._pollers
        same_zone = site.settings.timezone == self._market.site.settings.timezone
        self._pollers = {
            feed: old[feed] if feed in old and same_zone else FeedPoller(feed, site, self._data, self._clock)
            for feed in site.feeds
        }
        for poller in set(old.values()) - set(self._pollers.values()):
            poller.worker.stop()
        self._rebuild_market(site)

    def _rebuild_market(self, site: Site) -> Market:
        self._market = Market(site, {feed.signal: poller.slots for feed, poller in self._pollers.items()})
        self._checked = None
        return self._market

    def _look_for_gaps(self, now: float) -> None:
        """Raise an alarm for each feed that lacks the present hour. Until then, a failing feed needs nobody."""
        state = (now // REVIEW_SECONDS, [(each.tried, each.error) for each in self._pollers.values()])
        if state != self._checked:
            self._checked, self._gaps = state, []
            for feed, poller in self._pollers.items():
                if poller.tried and np.isnan(poller.slots.at(np.array([now]))[0]):
                    cause = poller.error or "its figures do not reach the present; check the [[feeds]] table"
                    text = f"The {feed.signal} feed has nothing for now: {cause}. The limits hold, and work goes on."
                    self._gaps.append(Alarm(f"feed:{feed.signal}", text))

    def _save(self) -> None:
        with self._lock:
            state = self._policy.usage.dump_state()
        self._file.save(state.model_dump())

    def _step(self) -> None:
        """Save the usage when that is due. Plan again each minute, and when the jobs or the prices have changed."""
        if time.monotonic() >= self._saved_at + SAVE_SECONDS:
            self._saved_at = time.monotonic()
            self._save()
        call_guarded(self._send_outlook)
        jobs, market = self._engine.deadline_jobs(), self._market
        # The first plan waits a moment for the feeds, or it would start at once what should wait.
        has_waited = time.monotonic() > self._opened_at + FIRST_PLAN_SECONDS
        ready = has_waited or all(poller.tried for poller in self._pollers.values())
        inputs = (self._clock.now() // REVIEW_SECONDS, [job.id for job in jobs])
        planned_market, planned_inputs = self._planned
        if jobs and ready and (market is not planned_market or inputs != planned_inputs):
            self._planned = market, inputs
            self._engine.limit_concurrency(self._plan(jobs, market.site))

    def _send_outlook(self) -> None:
        """Give the engine a new outlook each minute, and when the site, the overrides or the load's history change."""
        site, profile, overrides = self._market.site, self._profile, self.overrides
        with self._lock:
            usage = self._policy.usage.snapshot()
        inputs = (time.monotonic() // OUTLOOK_SECONDS, site, overrides, profile, profile.version, usage.office is None)
        if inputs != self._outlook_inputs:
            self._outlook_inputs = inputs
            market = Market(site, {feed.signal: poller.slots for feed, poller in self._pollers.items()})
            slots, boot_seconds = forecast_outlook(market, usage, profile, overrides, self._clock.now())
            real = [slot._replace(end=self._clock.real(slot.end)) for slot in slots]
            self._engine.set_outlook(Outlook(real, self._clock.real(boot_seconds)))

    def _plan(self, jobs: Sequence[DeadlineJob], site: Site) -> Mapping[str, ConcurrencyLimit]:
        market = Market(site, {feed.signal: poller.slots for feed, poller in self._pollers.items()})
        shares = self._engine.demand().busy
        busy = sum(share * site.nodes[name].group.cores for name, share in shares.items() if name in site.nodes)
        other_cores = max(0.0, busy - sum(job.running * job.task_cores for job in jobs))
        with self._lock:
            policy, usage = self._policy, self._policy.usage.snapshot()
        try:
            return policy.concurrency_limits(self._clock.now(), market, jobs, other_cores, usage)
        except Exception:
            log.exception("Planning failed, so jobs with a deadline run at once.")
            return {job.id: UNLIMITED for job in jobs}
