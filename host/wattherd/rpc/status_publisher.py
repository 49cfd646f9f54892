"""Sends snapshots and the history's records to the web process, without ever holding up the loop."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from wattherd.model.snapshot import Snapshot
from wattherd.site import Site
from wattherd.store.records import Record
from wattherd_scheduler.util.worker import Worker

MAX_WAITING = 100_000
PAUSE_SECONDS = 0.1


class StatusUpdate(NamedTuple):
    site: Site | None
    """The site in effect, or None if it has not changed."""
    snapshot: Snapshot
    records: list[Record]


class StatusPublisher:
    """Sends only the newest snapshot. If the web process stops reading, the oldest records are dropped."""

    def __init__(self) -> None:
        self._records: deque[Record] = deque(maxlen=MAX_WAITING)
        self._latest: tuple[Site, Snapshot] | None = None
        self._sent_site: Site | None = None
        self._send: Callable[[StatusUpdate], None] | None = None
        self._is_new, self._lock = threading.Event(), threading.Lock()

    def start(self, send: Callable[[StatusUpdate], None]) -> None:
        self._send = send
        Worker("publishing the status", self._step, PAUSE_SECONDS).start()

    def record(self, records: Iterable[Record]) -> None:
        """Queue records for the history. They go with the next snapshot."""
        self._records.extend(list(records))

    def publish(self, site: Site, snapshot: Snapshot) -> None:
        self._latest = (site, snapshot)
        self._is_new.set()

    def flush(self) -> None:
        """Send what there is now. It may wait, so it is not for the loop's thread."""
        with self._lock:
            self._is_new.clear()
            if self._send and self._latest:
                site, snapshot = self._latest
                records = [self._records.popleft() for _ in range(len(self._records))]
                self._send(StatusUpdate(None if site is self._sent_site else site, snapshot, records))
                self._sent_site = site

    def _step(self) -> None:
        self._is_new.wait()
        self.flush()
