"""The control loop. Nothing in it waits for a meter, a disk, a connection or the web process."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from wattherd.common.clock import Clock
from wattherd.common.formatting import count
from wattherd.control import Controller
from wattherd.control.messages import Decision, NodeStatus, Observation, Orders, PastLoad, Status
from wattherd.control.profile import LoadProfile
from wattherd.model import overrides
from wattherd.model.overrides import Override
from wattherd.model.snapshot import Snapshot
from wattherd.rpc.status_publisher import StatusPublisher
from wattherd.server.drivers import Drivers
from wattherd.server.dry_run import DryRun
from wattherd.server.events import EventQueue, Mail
from wattherd.server.incidents import Incidents
from wattherd.server.recording import DecisionLog, Sampler, reading_seconds
from wattherd.site import Site
from wattherd_scheduler.api.engine import Demand

LONGEST_PAUSE = 1.0
GLANCE_SECONDS = 0.05
"""How often the loop looks for a change in the waiting work. A large site's does so less often."""
REMEMBER_SECONDS = 1.0
FIND_NODES_SECONDS = 5.0
LEAST_GRACE_SECONDS, MOST_GRACE_SECONDS = 5.0, 25.0
log = logging.getLogger(__name__)


class ControlState(NamedTuple):
    """What a restart needs."""

    controller: dict[str, Any] | None = None
    running: Sequence[str] = ()
    fallback_duty: float = 0.0


class ControlLoop:
    def __init__(
        self, parts: Drivers, mailbox: EventQueue, feed: StatusPublisher, clock: Clock, memory: ControlState
    ) -> None:
        self.site = mailbox.site
        self.overrides: tuple[Override, ...] = ()
        self.incidents = Incidents()
        self.memory = memory
        """Renewed after each switch and each sample, for another thread to save."""
        self._parts, self._mailbox, self._feed, self._clock = parts, mailbox, feed, clock
        self._controller = Controller(self.site, memory.controller)
        self._diary, self._sampler = DecisionLog(), Sampler()
        self._shadow: DryRun | None = None
        self._status: Status | None = None
        self._running: set[str] = set()
        self._demand: Demand | None = None
        self._new = True
        self._carried: dict[str, float] = {}
        self._fallback = memory.fallback_duty
        self._remembered = 0.0
        self._after_turn: list[Callable[[], None]] = []
        self._backfills: deque[Sequence[PastLoad]] = deque()
        self._next_change = math.inf
        """When, on the site's clock, an override next begins or ends, or a planned cap begins."""
        parts.use_profile(self._controller.load_profile())

    def run(self, stopping: Callable[[], bool]) -> None:
        known = self.site.nodes.keys() & self.memory.running
        self._parts.set_duty(dict.fromkeys(known, self._fallback), self._fallback)
        # A running node that the first decision did not know of would count as office load.
        self._mailbox.wait_for_nodes(known, FIND_NODES_SECONDS)
        deadline, glance = time.monotonic() + min(LONGEST_PAUSE, self._period), GLANCE_SECONDS
        try:
            while not stopping():
                mail = self._mailbox.take(min(deadline, time.monotonic() + glance))
                began = time.monotonic()
                if any(mail) or began >= deadline or (self._status and self._parts.demand() != self._demand):
                    self._turn(mail)
                    # The next reading is awaited a little past its time, so that no turn falls just before it.
                    deadline = began + min(LONGEST_PAUSE, self._period) * (1.1 if mail.watts else 1.0)
                    deadline = min(deadline, time.monotonic() + self._clock.real(self._next_change - self._clock.now()))
                    glance = max(GLANCE_SECONDS, 10 * (time.monotonic() - began))
        finally:
            self._let_go()

    @property
    def _period(self) -> float:
        return self._clock.real(self.site.settings.sample_seconds)

    def after_turn(self, call: Callable[[], None]) -> None:
        """For an errand: call this when the turn's decision is carried out and shown."""
        self._after_turn.append(call)

    def backfill(self, past: Sequence[PastLoad]) -> None:
        """Give the controller what the history has, before its next decision. Any thread may call this."""
        self._backfills.append(past)

    def fill_profile(self, other: LoadProfile) -> int:
        """For an errand: fill the load profile's gaps, and no window's. Returns how many quarters were filled."""
        self._take_backfills()  # what was measured here comes first
        profile = self._controller.load_profile()
        before = len(profile.series().starts)
        profile.fill_gaps(other)
        self._parts.use_profile(profile)
        self._shadow = None
        self.memory = self.memory._replace(controller=self._controller.memory())
        return len(profile.series().starts) - before

    def change_site(self, site: Site) -> None:
        """For an errand. The last readings go to the new controller, which would shed load until the next ones."""
        now, findings = self._clock.now(), self._controller.meter_findings()
        last = (self._mailbox.last.get(meter.name) for meter in site.meters if meter in self.site.meters)
        self._carried = {
            reading.meter: reading.watts
            for reading in last
            if reading and now - reading.time <= 1.5 * reading_seconds(self.site, findings, reading.meter)
        }
        self._controller = Controller(site, self._controller.memory())
        self._parts.use_profile(self._controller.load_profile())
        self.site = self._mailbox.site = site
        self._running &= site.nodes.keys()
        self._shadow, self._new = None, True

    def _turn(self, mail: Mail) -> None:
        for errand in mail.errands:
            errand()
        self._take_backfills()
        now = self._clock.now()
        standing = tuple(override for override in self.overrides if override.end > now)
        active = [override for override in standing if override.active(now)]
        dry_run = self._parts.hands_off or any(override.kind == "dry_run" for override in active)
        orders = overrides.orders(active, self.site)._replace(planned_caps=overrides.planned_caps(standing, now))
        orders = self._parts.advised(orders, now, self._status)
        changes = [each.start if each.start > now else each.end for each in standing]
        self._next_change = min([*changes, *(each.start for each in orders.planned_caps)], default=math.inf)
        seen = self._observe(now, mail, orders)
        decision, status = self._rehearse(seen) if dry_run else self._decide(seen)
        self._record(seen, decision, status, dry_run)
        self._parts.account(status)
        self._parts.hub.follow(status, dry_run=dry_run)
        self._parts.pause_cloud(dry_run or orders.paused)
        self._show(status, standing, seen, dry_run)
        self._status, self._demand, self._new = status, seen.demand, False
        due = seen.watts and time.monotonic() >= self._remembered + REMEMBER_SECONDS
        if due or decision.start or decision.stop or seen.nodes:
            self._remember()
        while self._after_turn:
            self._after_turn.pop()()

    def _take_backfills(self) -> None:
        while self._backfills:
            self._controller.backfill(self._sampler.bring_up_to_date(self._backfills.popleft()))
            self._parts.use_profile(self._controller.load_profile())
            self._shadow = None

    def _observe(self, now: float, mail: Mail, orders: Orders) -> Observation:
        known = {meter.name for meter in self.site.meters}
        watts = {meter: value for meter, value in mail.watts.items() if meter in known}
        news = {name: state for name, state in mail.nodes.items() if name in self.site.nodes}
        for name, state in news.items():
            if (state == "running") != (name in self._running):
                log.info("%s is %s", name, state)
            (self._running.add if state == "running" else self._running.discard)(name)
        if self._new:
            news, watts = {**dict.fromkeys(sorted(self._running), "running"), **news}, {**self._carried, **watts}
            # A reading is taken in before the news beside it, and would count the running nodes as office load.
            self._controller.decide(Observation(now, {}, news, self._parts.demand(), orders._replace(paused=True)))
        energy_wh = {meter: value for meter, value in mail.energy_wh.items() if meter in known}
        return Observation(now, watts, news, self._parts.demand(), orders, energy_wh)

    def _decide(self, seen: Observation) -> tuple[Decision, Status]:
        self._shadow = None
        decision = self._controller.decide(seen)
        self._running.difference_update(decision.stop)
        for name in decision.stop:
            self._parts.stop(name, decision.reasons.get(name) or decision.reason, self._grace(name, seen.orders))
        for name in decision.start:
            self._parts.start(name)
        if decision.duty and not self._new:
            self._parts.set_duty(decision.duty, self._fallback)
        return decision, self._settle()

    def _grace(self, name: str, orders: Orders) -> float:
        """For tasks to write checkpoints. No limit presses when a person asks for the stop."""
        if orders.holds.get(name) == "off":
            return MOST_GRACE_SECONDS
        planned = self._clock.real(max(LEAST_GRACE_SECONDS, self.site.nodes[name].group.stop_seconds))
        return min(planned, MOST_GRACE_SECONDS)

    def _rehearse(self, seen: Observation) -> tuple[Decision, Status]:
        """The real controller keeps count of the windows, and changes nothing."""
        self._shadow = self._shadow or DryRun(self.site, self._controller, self._status)
        self._controller.decide(seen._replace(orders=seen.orders._replace(paused=True)))
        status = self._settle()
        return self._shadow.decide(seen, status), self._shadow.annotate(status)

    def _settle(self) -> Status:
        """Tell the engine what a decision does not: the fallback duty, and at first every duty and awaited node."""
        status = self._controller.status()
        if self._new or status.fallback_duty != self._fallback:
            self._fallback = status.fallback_duty
            self._parts.set_duty(_duties(status) if self._new else {}, self._fallback)
        for node in status.nodes if self._new else ():
            if node.heading == "up":
                self._parts.expect(node.name)
        return status

    def _record(self, seen: Observation, decision: Decision, status: Status, dry_run: bool) -> None:
        if sample := self._sampler.turn(self.site, status, seen.demand, bool(seen.watts)):
            self._feed.record([sample])
        entries = list(self._diary.entries(seen.time, decision, dry_run, self.site.settings.sample_seconds))
        self._feed.record(entries)
        for entry in entries:
            level = logging.INFO if entry.node else logging.DEBUG
            words = f"{entry.action} {entry.node}" if entry.node else f"set {entry.detail}"
            log.log(level, "%s%s: %s", "dry run: would " * dry_run, words, entry.reason)

    def _show(self, status: Status, standing: tuple[Override, ...], seen: Observation, dry_run: bool) -> None:
        meters = self._parts.meters.states(self._mailbox.last, self._parts.hub.meter_errors())
        trouble = self._parts.node_errors()
        causes = {f"meter:{meter.name}": f"The last read failed: {meter.error}" for meter in meters if meter.error}
        causes |= {f"node:{name}": f"The last try to reach it: {words}" for name, words in trouble.items()}
        alarms = self.incidents.update(seen.time, [*status.alarms, *self._parts.alarms()], causes)
        if trouble:
            status = status._replace(nodes=tuple(_troubled(node, trouble.get(node.name)) for node in status.nodes))
        busy = dict((seen.demand or Demand()).busy)
        fixed, boards = self._parts.hands_off, tuple(self._parts.hub.boards())
        snapshot = Snapshot(status, alarms, standing, seen.orders.paused, dry_run, fixed, meters, boards, busy)
        self._feed.show(self.site, snapshot._replace(cloud=self._parts.cloud_status()))

    def _remember(self) -> None:
        self.memory = ControlState(self._controller.memory(), sorted(self._running), self._fallback)
        self._remembered = time.monotonic()

    def _let_go(self) -> None:
        """Nothing will watch the meters now, so no node may run faster than is safe at the office's peak."""
        if self._status is None:
            return
        self._remember()
        duties = _duties(self._status)
        if duties:
            self._parts.set_duty(dict.fromkeys(duties, self._fallback), self._fallback)
            log.info("leaving %s at the fallback duty of %.0f%%", count(len(duties), "node"), 100 * self._fallback)


def _troubled(node: NodeStatus, words: str | None) -> NodeStatus:
    return node._replace(reason=f"{node.reason} (no answer so far: {words})") if words else node


def _duties(status: Status) -> Mapping[str, float]:
    return {node.name: node.duty for node in status.nodes if node.state == "running"}
