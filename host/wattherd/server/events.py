"""What waits for the control loop's next turn."""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from wattherd.common.clock import Clock
from wattherd.rpc.status_publisher import StatusPublisher
from wattherd.server.recording import LateSamples
from wattherd.site import Site
from wattherd.store.records import ReadingRecord

GATHER_SECONDS = 0.03
"""How long the first reading of a beat waits for the other meters'."""


class Mail(NamedTuple):
    watts: dict[str, float]
    nodes: dict[str, str]
    errands: list[Callable[[], None]]
    energy_wh: dict[str, float]
    """The energy counters that came with the readings in `watts`."""


class EventQueue:
    """The `Inbox` that meters, switches and the engine get. Safe to use from any thread."""

    def __init__(self, site: Site, clock: Clock, feed: StatusPublisher) -> None:
        self.site = site
        self.last: dict[str, ReadingRecord] = {}
        self._clock, self._feed = clock, feed
        self._mail = Mail({}, {}, [], {})
        self._later: list[tuple[str, str]] = []
        self._late = LateSamples()
        self._joining = threading.Lock()
        self._changed = threading.Condition()

    def readings(self, watts: Mapping[str, float], energy_wh: Mapping[str, float] | None = None) -> None:
        now = self._clock.now()
        fresh = {meter: ReadingRecord(now, meter, value) for meter, value in watts.items()}
        self._feed.record(fresh.values())
        with self._changed:
            self.last.update(fresh)
            self._mail.watts.update(watts)
            for meter in watts:  # A counter must not outlive the reading that it came with.
                self._mail.energy_wh.pop(meter, None)
            self._mail.energy_wh.update(energy_wh or {})
            self._changed.notify()

    def late_readings(self, readings: Sequence[tuple[float, str, float]]) -> None:
        now = self._clock.now()
        late = [ReadingRecord(now - age, meter, watts) for age, meter, watts in readings]
        with self._joining:
            self._feed.record([*late, *self._late.add(self.site, late)])

    def node_state(self, node: str, state: Literal["running", "stopped"]) -> None:
        with self._changed:
            self._file(node, state)
            self._changed.notify()

    def _file(self, node: str, state: str) -> None:
        """A node that went down and came up between two turns is told as two pieces of news, in their order."""
        if self._mail.nodes.setdefault(node, state) != state or any(name == node for name, _ in self._later):
            self._later.append((node, state))

    def errand(self, errand: Callable[[], None]) -> None:
        """Have the loop run this before its next decision."""
        with self._changed:
            self._mail.errands.append(errand)
            self._changed.notify()

    def wait_for_nodes(self, names: Collection[str], timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: all(name in self._mail.nodes for name in names), timeout)

    def take(self, deadline: float) -> Mail:
        """All that has come, as soon as anything has, or at `deadline` on the monotonic clock."""
        with self._changed:
            self._changed.wait_for(lambda: any(self._mail), deadline - time.monotonic())
            if self._mail.watts:
                self._changed.wait_for(lambda: len(self._mail.watts) >= len(self.site.meters), GATHER_SECONDS)
            mail, later = self._mail, self._later
            self._mail, self._later = Mail({}, {}, [], {}), []
            for news in later:
                self._file(*news)
            return mail
