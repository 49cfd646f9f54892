"""The queue of what the control loop takes in at its next turn: readings, nodes' states and calls."""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from wattherd.common.clock import Clock
from wattherd.meters import Reading
from wattherd.model.snapshot import MeterState
from wattherd.rpc.status_publisher import StatusPublisher
from wattherd.server.recording import LateSamples
from wattherd.site import Site
from wattherd.store.records import ReadingRecord

GATHER_SECONDS = 0.03
"""The first reading of a sample waits this long for those of the other meters."""


class Events(NamedTuple):
    """All that has come since the loop's last turn."""

    watts: dict[str, float]
    nodes: dict[str, str]
    callbacks: list[Callable[[], None]]
    energy_wh: dict[str, float]
    """The energy counters that came with the readings in `watts`."""


class EventQueue:
    """The `Inbox` that meters, switches and the engine report to. Any thread may use it."""

    def __init__(self, site: Site, clock: Clock, publisher: StatusPublisher) -> None:
        self.site = site
        self.last_readings: dict[str, ReadingRecord] = {}
        self.meter_errors: dict[str, tuple[str, int]] = {}
        """For each polled meter, why its last read failed (empty if it did not), and how many reads have."""
        self._clock, self._publisher = clock, publisher
        self._events = Events({}, {}, [], {})
        self._deferred: list[tuple[str, str]] = []
        self._late_samples, self._late_lock = LateSamples(), threading.Lock()
        self._changed = threading.Condition()

    def polled_reading(self, reading: Reading) -> None:
        """Take a reading, good or missing, from a meter that the host polls."""
        if reading.watts is not None:
            counters = {} if reading.energy_wh is None else {reading.meter: reading.energy_wh}
            self.readings({reading.meter: reading.watts}, counters)
        _, errors = self.meter_errors.get(reading.meter, ("", 0))
        failed = reading.watts is None and not reading.pending
        self.meter_errors[reading.meter] = (reading.cause, errors + 1) if failed else ("", errors)

    def readings(self, watts: Mapping[str, float], energy_wh: Mapping[str, float] | None = None) -> None:
        now = self._clock.now()
        fresh = {meter: ReadingRecord(now, meter, value) for meter, value in watts.items()}
        self._publisher.record(fresh.values())
        with self._changed:
            self.last_readings.update(fresh)
            self._events.watts.update(watts)
            for meter in watts:  # A counter must not outlive the reading that it came with.
                self._events.energy_wh.pop(meter, None)
            self._events.energy_wh.update(energy_wh or {})
            self._changed.notify()

    def late_readings(self, readings: Sequence[tuple[float, str, float]]) -> None:
        now = self._clock.now()
        late = [ReadingRecord(now - age, meter, watts) for age, meter, watts in readings]
        with self._late_lock:
            self._publisher.record([*late, *self._late_samples.add(self.site, late)])

    def meter_states(self, board_errors: Mapping[str, tuple[str, int]]) -> tuple[MeterState, ...]:
        """Return how each meter is doing. `board_errors` is the same as `meter_errors`, for the boards' meters."""
        states = []
        for meter in self.site.meters:
            last = self.last_readings.get(meter.name)
            watts, last_contact = (last.watts, last.time) if last else (None, None)
            errors = (board_errors if meter.board else self.meter_errors).get(meter.name, ("", 0))
            states.append(MeterState(meter.name, meter.measures, watts, last_contact, *errors))
        return tuple(states)

    def news(self, node: str, state: Literal["running", "stopped"]) -> None:
        with self._changed:
            self._add_state(node, state)
            self._changed.notify()

    def _add_state(self, node: str, state: str) -> None:
        """Give a turn one state for each node, so that one that went down and came up is seen to do both, in order."""
        if self._events.nodes.setdefault(node, state) != state or any(name == node for name, _ in self._deferred):
            self._deferred.append((node, state))

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Have the loop call this before its next decision."""
        with self._changed:
            self._events.callbacks.append(callback)
            self._changed.notify()

    def wait_for_nodes(self, names: Collection[str], timeout: float) -> bool:
        """Wait until the state of each of these nodes has come, and return whether it did in time."""
        with self._changed:
            return self._changed.wait_for(lambda: all(name in self._events.nodes for name in names), timeout)

    def take(self, deadline: float) -> Events:
        """Return all that has come, as soon as anything has, or at `deadline` on the monotonic clock."""
        with self._changed:
            self._changed.wait_for(lambda: any(self._events), deadline - time.monotonic())
            if self._events.watts:
                self._changed.wait_for(lambda: len(self._events.watts) >= len(self.site.meters), GATHER_SECONDS)
            events, deferred = self._events, self._deferred
            self._events, self._deferred = Events({}, {}, [], {}), []
            for node, state in deferred:
                self._add_state(node, state)
            return events
