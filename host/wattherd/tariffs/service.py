"""The policy in the live host. Feeds, plans and the disk have threads of their own, so control waits for none."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from wattherd.common.clock import Clock
from wattherd.control.messages import Alarm, Orders, Status
from wattherd.control.profile import LoadProfile
from wattherd.errors import UserError
from wattherd.model.interfaces import Commit
from wattherd.series.intervals import IntervalSeries
from wattherd.series.localtime import DAY
from wattherd.site import Site
from wattherd.site.tariffs import Feed, Signal
from wattherd.store.state_file import StateFile
from wattherd.tariffs.feeds import FeedSource, open_source
from wattherd.tariffs.market import Market
from wattherd.tariffs.planner import FREE
from wattherd.tariffs.policy import REVIEW_SECONDS, TariffPolicy
from wattherd.tariffs.usage import working_nodes
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob, Demand

FILE = "rules.json"
ASK_SECONDS, RETRY_SECONDS, FILE_SECONDS = 1800.0, 900.0, 5.0
"""Either of the first two keeps a service under 100 requests a day."""
DAYS_BACK, DAYS_AHEAD = 10, 2
LOOK_SECONDS, SAVE_SECONDS = 0.5, 60.0
log = logging.getLogger(__name__)


class Queue(Protocol):
    """What the planner needs of an engine."""

    def demand(self) -> Demand: ...

    def deadline_jobs(self) -> Sequence[DeadlineJob]: ...

    def limit_concurrency(self, limits: Mapping[str, ConcurrencyLimit]) -> None: ...


class Watch:
    """Keeps one feed fresh."""

    def __init__(self, feed: Feed, site: Site, data: Path, clock: Clock) -> None:
        self.slots, self.trouble, self.tried = IntervalSeries.of(), "", False
        self.stop = threading.Event()
        threading.Thread(target=self._run, args=(feed, site, data, clock), name="feed", daemon=True).start()

    def _run(self, feed: Feed, site: Site, data: Path, clock: Clock) -> None:
        source: FeedSource | None = None
        pause = 0.0
        while not self.stop.wait(pause):
            now = clock.now()
            try:
                source = source or open_source(feed, site, data)
                self.slots = source.slots
                known = float(self.slots.ends[-1]) if len(self.slots.ends) else -math.inf
                source.refresh(max(now - DAYS_BACK * DAY, min(known, now - DAY)), now + DAYS_AHEAD * DAY)
                for warning in source.warnings if source.slots is not self.slots else ():
                    log.warning("%s: %s", source.name, warning)
                self.slots, self.trouble = source.slots, ""
            except Exception as error:
                if str(error) != self.trouble:
                    log.warning("The %s feed failed: %s", feed.signal, error, exc_info=not isinstance(error, UserError))
                self.trouble = str(error)
            self.tried = True
            pause = FILE_SECONDS if feed.driver == "file" else RETRY_SECONDS if self.trouble else ASK_SECONDS


class TariffService:
    def __init__(self, site: Site, data: Path, clock: Clock, queue: Queue | None) -> None:
        self._data, self._clock, self._queue = data, clock, queue
        self._saved = StateFile(data / FILE, "the month's peak and the day's node-hours")
        memory = self._saved.load()
        self._policy = TariffPolicy(site, memory)
        self._profile = LoadProfile(sorted((memory or {}).get("quarters", ())))
        """The controller's. Until that is given, it has the quarters that an earlier release kept in this file."""
        self._market = Market(site, {})
        self._watches: dict[Feed, Watch] = {}
        self._gaps: list[Alarm] = []
        self._checked: tuple[float, object] = (0.0, None)
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="planner", daemon=True)
        self._watch(site)

    def open(self) -> None:
        """The engine is open."""
        self._thread.start()

    def use_profile(self, profile: LoadProfile) -> None:
        """Plan from the controller's load profile, which takes over what the one before it had."""
        if profile is not self._profile:
            profile.fill_gaps(self._profile)
        self._profile = profile
        self._policy.use_profile(profile)

    def advise(self, now: float, status: Status | None) -> Orders:
        market = self._market
        feeds: dict[Signal, IntervalSeries] = {feed.signal: watch.slots for feed, watch in self._watches.items()}
        if feeds.keys() != market.feeds.keys() or any(feeds[signal] is not market.feeds[signal] for signal in feeds):
            market = self._market = Market(market.site, feeds)
        if status:
            working = self._working(status) if market.site.rules else 0.0
            with self._lock:
                self._policy.usage.record(now, status.office_watts, working)
        self._look_for_gaps(now)
        return self._policy.orders(now, market)

    def alarms(self) -> Sequence[Alarm]:
        return [*self._gaps, *self._saved.alarms()]

    def prepare(self, site: Site, rollback: ExitStack) -> Commit:
        return partial(self._adopt, site)

    def _adopt(self, site: Site) -> None:
        with self._lock:
            self._policy = TariffPolicy(site, self._policy.usage.memory())
            self._policy.use_profile(self._profile)
        self._watch(site)

    def close(self) -> None:
        self._stop.set()
        for watch in self._watches.values():
            watch.stop.set()
        if self._thread.is_alive():
            self._thread.join(2.0)
            self._save()

    def _working(self, status: Status) -> float:
        duty = {node.name: node.duty for node in status.nodes if node.state == "running"}
        return working_nodes(duty, self._queue.demand() if self._queue else None)

    def _watch(self, site: Site) -> None:
        old = self._watches
        same_zone = site.settings.timezone == self._market.site.settings.timezone
        self._watches = {
            feed: old[feed] if feed in old and same_zone else Watch(feed, site, self._data, self._clock)
            for feed in site.feeds
        }
        for watch in set(old.values()) - set(self._watches.values()):
            watch.stop.set()
        self._market = Market(site, {feed.signal: watch.slots for feed, watch in self._watches.items()})

    def _look_for_gaps(self, now: float) -> None:
        """A feed that fails needs a person only once the present hour is not known."""
        state = (now // REVIEW_SECONDS, [(id(w.slots), w.tried, w.trouble) for w in self._watches.values()])
        if state != self._checked:
            self._checked, self._gaps = state, []
            for feed, watch in self._watches.items():
                if watch.tried and np.isnan(watch.slots.at(np.array([now]))[0]):
                    cause = watch.trouble or "its figures do not reach the present; check the [[feeds]] table"
                    text = f"The {feed.signal} feed has nothing for now: {cause}. The limits hold, and work goes on."
                    self._gaps.append(Alarm(f"feed:{feed.signal}", text))

    def _save(self) -> None:
        with self._lock:
            memory = self._policy.usage.memory()
        self._saved.save(memory)

    def _run(self) -> None:
        planned: object = None
        saved = began = time.monotonic()
        while not self._stop.wait(LOOK_SECONDS):
            if time.monotonic() - saved >= SAVE_SECONDS:
                saved = time.monotonic()
                self._save()
            jobs = self._queue.deadline_jobs() if self._queue else ()
            # The first plan waits a moment for the feeds, or it would start at once what should wait.
            ready = all(watch.tried for watch in self._watches.values()) or time.monotonic() - began > 20
            state = (self._clock.now() // REVIEW_SECONDS, id(self._market), [job.id for job in jobs])
            if self._queue and jobs and ready and state != planned:
                planned = state
                self._queue.limit_concurrency(self._plan(jobs, self._queue.demand()))

    def _plan(self, jobs: Sequence[DeadlineJob], demand: Demand) -> Mapping[str, ConcurrencyLimit]:
        site = self._market.site
        market = Market(site, {feed.signal: watch.slots for feed, watch in self._watches.items()})
        busy = sum(share * site.nodes[name].group.cores for name, share in demand.busy.items() if name in site.nodes)
        other = max(0.0, busy - sum(job.running * job.task_cores for job in jobs))
        try:
            return self._policy.concurrency_limits(self._clock.now(), market, jobs, other)
        except Exception:
            log.exception("Planning failed, so jobs with a deadline run at once.")
            return {job.id: FREE for job in jobs}
