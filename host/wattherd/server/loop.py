"""The control loop. Nothing in it waits for a meter, a disk, a connection or the web process."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TypeVar

from wattherd.common.clock import Clock, ClockWatch
from wattherd.common.formatting import count
from wattherd.control import Controller
from wattherd.control.messages import Decision, NodeStatus, Observation, Orders, PastLoad, Status
from wattherd.control.profile import LoadProfile
from wattherd.model.compliance import BreachAlarms
from wattherd.model.interfaces import Commit
from wattherd.model.overrides import Override, hold_reasons, override_orders
from wattherd.model.snapshot import Snapshot
from wattherd.rpc.channel import ControlUnavailable
from wattherd.rpc.status_publisher import StatusPublisher
from wattherd.server.drivers import Drivers
from wattherd.server.dry_run import DryRun
from wattherd.server.events import EventQueue, Events
from wattherd.server.hardware import HardwareFeed, limit_orders
from wattherd.server.recording import DecisionLog, IncidentLog, Sampler, reading_seconds
from wattherd.site import Site
from wattherd.site.nodes import MAX_GRACE_SECONDS, MIN_GRACE_SECONDS
from wattherd.store.records import AuditRecord, Sample
from wattherd.store.state_file import ControlState
from wattherd_scheduler.api.engine import Demand
from wattherd_scheduler.protocol.hardware import HardwareReport
from wattherd_scheduler.util.worker import call_guarded

MAX_TURN_GAP_SECONDS = 1.0
DEMAND_POLL_SECONDS = 0.05
"""The loop looks this often for a change in the waiting work, or less often where a turn takes long."""
STATE_SECONDS = 1.0
FIND_NODES_SECONDS = 5.0
CALL_SECONDS = 15.0
MAX_NEW_SAMPLES = 100_000
SYSTEM = "wattherd"
"""The audit log gives this name for what the host does by itself."""
T = TypeVar("T")
log = logging.getLogger(__name__)


class ControlLoop:
    """Passes events to the controller, carries out its decisions, and publishes the status.

    Other threads may use `call`, `audit` and `backfill`. They change anything else only inside a `call`.
    """

    def __init__(
        self, drivers: Drivers, events: EventQueue, publisher: StatusPublisher, clock: Clock, state: ControlState
    ) -> None:
        self.site, self.clock = events.site, clock
        self.overrides: tuple[Override, ...] = ()
        self.incidents = IncidentLog()
        self.state = state
        """What a restart needs. It is replaced after each switch and each sample, for another thread to save."""
        self._drivers, self._events, self._publisher = drivers, events, publisher
        self._controller = Controller(self.site, state.controller)
        self._controller_is_new = True
        self._hardware_feed = HardwareFeed()
        self._clock_watch = ClockWatch(clock)
        self._hardware: Mapping[str, HardwareReport] = {}
        self._decision_log, self._sampler = DecisionLog(), Sampler()
        self.new_samples: deque[Sample] = deque(maxlen=MAX_NEW_SAMPLES)
        """The samples that another thread has yet to take for the totals."""
        self._was_released = False
        self._breach_alarms = BreachAlarms()
        self._dry_run: DryRun | None = None
        self._status: Status | None = None
        self._running: set[str] = set()
        self._demand: Demand | None = None
        self._carried_watts: dict[str, float] = {}
        self._began_at_once: dict[int, bool] = {}
        self._fallback_duty = state.fallback_duty
        self._state_time = 0.0
        self._awaiting_turn: list[threading.Event] = []
        self._backfills: deque[Sequence[PastLoad]] = deque()
        self._next_change = math.inf
        """When, on the site's clock, an override next begins or ends, or a planned cap begins."""
        drivers.tariffs.use_profile(self._controller.load_profile())

    def resume(self) -> set[str]:
        """Put the nodes that were running before the restart at the fallback duty, and return them."""
        running = self.site.nodes.keys() & self.state.running
        self._drivers.engine.set_duty(dict.fromkeys(running, self._fallback_duty), self._fallback_duty)
        return running

    def run(self, stopping: Callable[[], bool]) -> None:
        """Take turns until `stopping()`: when events come, when the waiting work changes, and once a second."""
        # A running node that the first decision did not know of would count as office load.
        self._events.wait_for_nodes(self.resume(), FIND_NODES_SECONDS)
        deadline, poll_seconds = time.monotonic() + self._period, DEMAND_POLL_SECONDS
        try:
            while not stopping():
                events = self._events.take(min(deadline, time.monotonic() + poll_seconds))
                began = time.monotonic()
                if any(events) or began >= deadline or (self._status and self._drivers.demand() != self._demand):
                    self.step(events)
                    # The next reading is awaited a little past its time, so that no turn falls just before it.
                    deadline = began + self._period * (1.1 if events.watts else 1.0)
                    deadline = min(deadline, time.monotonic() + self.clock.real(self._next_change - self.clock.now()))
                    poll_seconds = max(DEMAND_POLL_SECONDS, 10 * (time.monotonic() - began))
        finally:
            self._leave_at_fallback_duty()

    @property
    def _period(self) -> float:
        return min(MAX_TURN_GAP_SECONDS, self.clock.real(self.site.settings.sample_seconds))

    def call(self, change: Callable[[], T]) -> T:
        """Run `change` on the loop's thread, and return its result once the web process has been sent its effect.

        If the loop does not come to it in time, raise ControlUnavailable. The change is then never made.
        """
        result: Future[T] = Future()
        turned = threading.Event()

        def callback() -> None:
            if result.set_running_or_notify_cancel():
                self._awaiting_turn.append(turned)
                try:
                    result.set_result(change())
                except Exception as error:
                    result.set_exception(error)

        self._events.call_soon(callback)
        if not turned.wait(CALL_SECONDS) and result.cancel():
            raise ControlUnavailable("the control loop does not respond, and nothing was changed; see the host's log")
        self._publisher.flush()
        return result.result()

    def audit(self, who: str, what: str) -> None:
        """Add a line to the audit log. It waits for the web process, so it is not for the loop's thread."""
        log.info("%s: %s", who, what)
        self._publisher.record([AuditRecord(self.clock.now(), who, what)])
        self._publisher.flush()

    def backfill(self, past: Sequence[PastLoad]) -> None:
        """Give the controller what the history has, before its next decision."""
        self._backfills.append(past)

    def fill_profile(self, other: LoadProfile) -> int:
        """Fill the gaps of the load profile, and of no window. Return how many quarters of an hour were filled."""
        self._take_backfills()  # what was measured here comes first
        profile = self._controller.load_profile()
        before = len(profile.series().starts)
        profile.fill_gaps(other)
        self._use_profile()
        self.state = self.state.model_copy(update={"controller": self._controller.memory()})
        return len(profile.series().starts) - before

    def change_site(self, site: Site, past: Sequence[PastLoad], commit_drivers: Commit) -> None:
        """Put a site into effect in the controller and the drivers. If this raises, nothing has changed."""
        if site != self.site:
            controller = self._controller.successor(site)
            self._carried_watts = self._recent_watts(site)
            self._controller, self._controller_is_new = controller, True
            self._hardware_feed = HardwareFeed()
            self.site = self._events.site = site
            self._running &= site.nodes.keys()
            self.backfill(past)
        commit_drivers()

    def _recent_watts(self, site: Site) -> dict[str, float]:
        """Return the last readings of the meters that stay. Without them a new controller would shed load."""
        now, findings = self.clock.now(), self._controller.meter_findings()
        last = (self._events.last_readings.get(meter.name) for meter in site.meters if meter in self.site.meters)
        return {
            reading.meter: reading.watts
            for reading in last
            if reading and now - reading.time <= 1.5 * reading_seconds(self.site, findings, reading.meter)
        }

    def step(self, events: Events) -> None:
        """Take one turn: take in the events, decide, carry the decision out, and publish the status."""
        for callback in events.callbacks:
            call_guarded(callback)
        self._take_backfills()
        now = self.clock.now()
        overrides = self._current_overrides(now)
        dry_run = self._drivers.dry_run or any(each.kind == "dry_run" and each.active(now) for each in overrides)
        dry_run = dry_run or self._drivers.is_released
        orders = _join(override_orders(overrides, self.site, now), self._drivers.tariff_orders(now, self._status))
        orders = orders._replace(caps=orders.caps + self._drivers.ups.caps())
        changes = [each.start if each.start > now else each.end for each in overrides]
        self._next_change = min([*changes, *(each.start for each in orders.planned_caps)], default=math.inf)
        seen = self._observe(now, events, orders)
        decision, status = self._decide_dry_run(seen) if dry_run else self._decide(seen, overrides)
        self._hardware_feed.note_state(status, seen.demand.busy if seen.demand else {}, time.monotonic())
        self._record(seen, decision, status, dry_run)
        self._drivers.tariffs.overrides = overrides
        self._drivers.follow(status, dry_run, orders.paused)
        self._publish(status, overrides, seen, dry_run)
        self._status, self._demand, self._controller_is_new = status, seen.demand, False
        is_due = seen.watts and time.monotonic() >= self._state_time + STATE_SECONDS
        if is_due or decision.start or decision.stop or seen.nodes:
            self._update_state()
        while self._awaiting_turn:
            self._awaiting_turn.pop().set()

    def _take_backfills(self) -> None:
        while self._backfills:
            self._controller.backfill(self._sampler.bring_up_to_date(self._backfills.popleft()))
            self._use_profile()

    def _use_profile(self) -> None:
        """Have the tariffs and a dry run start again from the controller's load profile, which is new or was filled."""
        call_guarded(lambda: self._drivers.tariffs.use_profile(self._controller.load_profile()))
        self._dry_run = None

    def _current_overrides(self, now: float) -> tuple[Override, ...]:
        """Return those that have not ended. A cap or hold that began at once goes on if the clock is set back."""
        current = [each for each in self.overrides if each.end > now]
        self._began_at_once = {each.id: self._began_at_once.get(each.id, each.start <= now) for each in current}
        return tuple(
            each._replace(start=min(each.start, now))
            if self._began_at_once[each.id] and not each.suspends_control
            else each
            for each in current
        )

    def _observe(self, now: float, events: Events, orders: Orders) -> Observation:
        meters = {meter.name for meter in self.site.meters}
        watts = {meter: value for meter, value in events.watts.items() if meter in meters}
        energy_wh = {meter: value for meter, value in events.energy_wh.items() if meter in meters}
        states = {name: state for name, state in events.nodes.items() if name in self.site.nodes}
        for name, state in states.items():
            if (state == "running") != (name in self._running):
                log.info("%s is %s", name, state)
            if state == "running":
                self._running.add(name)
            else:
                self._running.discard(name)
        seen = Observation(now, watts, states, self._drivers.demand(), orders, energy_wh)
        seen = seen._replace(clock_step_seconds=self._clock_watch.step_seconds())
        self._hardware = self._drivers.engine.hardware()
        seen = self._hardware_feed.add_to(seen, self._running, self._hardware, time.monotonic())
        if not self._controller_is_new:
            return seen
        states = {**dict.fromkeys(sorted(self._running), "running"), **states}
        # The controller must know of the running nodes before its first reading, or they would count as office load.
        paused = orders._replace(paused=True)
        self._controller.decide(Observation(now, {}, states, seen.demand, paused, hardware=seen.hardware))
        carried = self._carried_watts.keys() - watts.keys()
        return seen._replace(watts={**self._carried_watts, **watts}, nodes=states, carried=carried)

    def _decide(self, seen: Observation, overrides: Sequence[Override]) -> tuple[Decision, Status]:
        self._dry_run = None
        decision = self._controller.decide(seen)
        holds = hold_reasons(overrides, self.site, seen.time) if seen.orders.holds else {}
        if holds:
            decision = _with_hold_reasons(decision, seen.orders, holds)
        self._running.difference_update(decision.stop)
        for name in decision.stop:
            reason = decision.reasons.get(name) or decision.reason
            self._drivers.stop(name, reason, self._grace_seconds(name, seen.orders))
        for name in decision.start:
            self._drivers.start(name)
        if decision.duty and not self._controller_is_new:
            self._drivers.engine.set_duty(decision.duty, self._fallback_duty)
        status = self._sync_engine()
        if slowed := _leaving_duties(self._status, status, seen.orders):
            self._drivers.engine.set_duty(slowed, self._fallback_duty)
        return decision, _with_held_nodes(status, seen.orders, holds) if holds else status

    def _grace_seconds(self, name: str, orders: Orders) -> float:
        """Return the time that a stopping node's tasks get to write checkpoints."""
        if orders.holds.get(name) == "off":  # no limit presses when a person asks for the stop
            return MAX_GRACE_SECONDS
        planned = self.clock.real(max(MIN_GRACE_SECONDS, self.site.nodes[name].group.stop_seconds))
        return min(planned, MAX_GRACE_SECONDS)

    def _decide_dry_run(self, seen: Observation) -> tuple[Decision, Status]:
        """Let the dry run decide. The real controller keeps count of the windows, and changes nothing."""
        self._dry_run = self._dry_run or DryRun(self.site, self._controller, self._status)
        self._controller.decide(seen._replace(orders=seen.orders._replace(paused=True)))
        status = self._sync_engine()
        return self._dry_run.decide(seen, status), self._dry_run.annotate(status)

    def _sync_engine(self) -> Status:
        """Send the power limits, the fallback duty, and a new controller's duties and wakes. Return the status."""
        status, engine, is_new = self._controller.status(), self._drivers.engine, self._controller_is_new
        if self._drivers.is_released:
            self._fallback_duty, self._was_released = 1.0, True
            self._drivers.free_nodes(self._running)
            return status
        is_new, self._was_released = is_new or self._was_released, False
        engine.set_limits(limit_orders(self.site, status, self._hardware))
        if is_new or status.fallback_duty != self._fallback_duty:
            self._fallback_duty = status.fallback_duty
            engine.set_duty(_duties(status) if is_new else {}, self._fallback_duty)
        if is_new:
            for node in status.nodes:
                if node.heading == "up":
                    engine.expect(node.name)
        return status

    def _record(self, seen: Observation, decision: Decision, status: Status, dry_run: bool) -> None:
        has_reading = len(seen.watts) > len(seen.carried)
        if sample := self._sampler.step(self.site, status, seen.demand, has_reading):
            self._publisher.record([sample])
            self.new_samples.append(sample)
        records = list(self._decision_log.records(seen.time, decision, dry_run, self.site.settings.sample_seconds))
        self._publisher.record(records)
        for record in records:
            level = logging.INFO if record.node else logging.DEBUG
            action = f"{record.action} {record.node}" if record.node else f"set {record.detail}"
            log.log(level, "%s%s: %s", "dry run: would " if dry_run else "", action, record.reason)

    def _publish(self, status: Status, overrides: tuple[Override, ...], seen: Observation, dry_run: bool) -> None:
        drivers = self._drivers
        meters, errors = self._events.meter_states(drivers.hub.meter_errors()), drivers.node_errors()
        causes = {f"meter:{meter.name}": f"The last read failed: {meter.error}" for meter in meters if meter.error}
        causes |= {f"node:{name}": f"The last try to reach it: {error}" for name, error in errors.items()}
        breaches = self._breach_alarms.update(self.site, status, overrides)
        alarms = self.incidents.update(seen.time, [*status.alarms, *breaches, *drivers.alarms()], causes)
        if errors:
            status = status._replace(nodes=tuple(_with_error(node, errors.get(node.name)) for node in status.nodes))
        boards, busy = tuple(drivers.hub.boards()), dict(seen.demand.busy) if seen.demand else {}
        paused, cloud = seen.orders.paused, drivers.cloud.status if drivers.cloud else None
        snapshot = Snapshot(status, alarms, overrides, paused, dry_run, drivers.dry_run, meters, boards, busy, cloud)
        self._publisher.publish(self.site, snapshot._replace(hardware=self._hardware))

    def _update_state(self) -> None:
        controller, running = self._controller.memory(), sorted(self._running)
        self.state = ControlState(controller=controller, running=running, fallback_duty=self._fallback_duty)
        self._state_time = time.monotonic()

    def _leave_at_fallback_duty(self) -> None:
        """Slow the nodes to what is safe at the office's peak, since nothing will watch the meters now."""
        if self._status is None:
            return
        self._update_state()
        if running := _duties(self._status):
            duty = self._fallback_duty
            self._drivers.engine.set_duty(dict.fromkeys(running, duty), duty)
            log.info("leaving %s at the fallback duty of %.0f%%", count(len(running), "node"), 100 * duty)


def _join(overrides: Orders, tariffs: Orders) -> Orders:
    return overrides._replace(
        caps=overrides.caps + tariffs.caps,
        free_peak_watts=tariffs.free_peak_watts,
        planned_caps=tuple(sorted(overrides.planned_caps + tariffs.planned_caps)),
    )


def _with_hold_reasons(decision: Decision, orders: Orders, holds: Mapping[str, str]) -> Decision:
    """Name the hold, which the controller does not know, as the reason of each start and stop that it asked for."""
    asked = [(name, "off") for name in decision.stop] + [(name, "on") for name in decision.start]
    named = {name: holds[name] for name, state in asked if orders.holds.get(name) == state}
    return decision._replace(reasons={**decision.reasons, **named})


def _with_held_nodes(status: Status, orders: Orders, holds: Mapping[str, str]) -> Status:
    def explained(node: NodeStatus) -> NodeStatus:
        is_off = node.state == "stopped" or node.heading == "down"
        return node._replace(reason=holds[node.name]) if is_off and orders.holds.get(node.name) == "off" else node

    return status._replace(nodes=tuple(map(explained, status.nodes)))


def _with_error(node: NodeStatus, error: str | None) -> NodeStatus:
    return node._replace(reason=f"{node.reason} (no answer so far: {error})") if error else node


def _duties(status: Status) -> Mapping[str, float]:
    return {node.name: node.duty for node in status.nodes if node.state == "running"}


def _leaving_duties(before: Status | None, status: Status, orders: Orders) -> Mapping[str, float]:
    """Return the duty of the nodes that have just been told to stop, so that none runs faster than one that stays.

    An agent lets a task that is saving run at full speed. No limit presses on a node that a person holds off.
    """
    leaving = {node.name for node in status.nodes if node.heading == "down" and orders.holds.get(node.name) != "off"}
    if not (leaving and before):
        return {}
    most = min(_duties(status).values(), default=status.fallback_duty)
    return {name: most for name, duty in _duties(before).items() if name in leaving and duty > most}
