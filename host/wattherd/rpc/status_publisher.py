"""Carries the present and the records to the web process, without ever holding up the loop."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from wattherd.model.snapshot import Snapshot
from wattherd.site import Site
from wattherd.store.recorder import Record

MAX_WAITING = 100_000
PAUSE_SECONDS = 0.1


class Update(NamedTuple):
    site: Site | None
    """None if it has not changed."""
    snapshot: Snapshot
    records: list[Record]


class StatusPublisher:
    """Only the newest snapshot is sent. If the web process stops reading, the oldest records give way."""

    def __init__(self) -> None:
        self._records: deque[Record] = deque(maxlen=MAX_WAITING)
        self._present: tuple[Site, Snapshot] | None = None
        self._sent_site: Site | None = None
        self._tell: Callable[[Update], None] | None = None
        self._fresh = threading.Event()
        self._sending = threading.Lock()

    def start(self, tell: Callable[[Update], None]) -> None:
        self._tell = tell
        threading.Thread(target=self._run, name="feed", daemon=True).start()

    def record(self, records: Iterable[Record]) -> None:
        self._records.extend(list(records))

    def show(self, site: Site, snapshot: Snapshot) -> None:
        self._present = (site, snapshot)
        self._fresh.set()

    def flush(self) -> None:
        """Send what there is now. It may wait, so it is not for the loop."""
        with self._sending:
            self._fresh.clear()
            if self._tell and self._present:
                site, snapshot = self._present
                records = [self._records.popleft() for _ in range(len(self._records))]
                self._tell(Update(None if site is self._sent_site else site, snapshot, records))
                self._sent_site = site

    def _run(self) -> None:
        while self._fresh.wait():
            self.flush()
            time.sleep(PAUSE_SECONDS)
