"""The one thread that writes the history. Whoever hands it records never waits for the disk."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from wattherd.site import Site
from wattherd.store.recorder import Recorder
from wattherd.store.records import AuditRecord, HistoryError, Record
from wattherd.store.schema import HistoryDamaged

MAX_WAITING = 200_000
RETRY_SECONDS = 2.0
PRUNE_SECONDS = 3600.0
log = logging.getLogger(__name__)


class HistoryWriter:
    """Writes records in batches. Those that cannot be written wait in memory, and the oldest are dropped first."""

    def __init__(self, data: Path, site: Callable[[], Site]) -> None:
        self.error = ""
        """It says why the history is not being written, and is empty while it is."""
        self._data, self._site = data, site
        self._recorder: Recorder | None = None
        self._waiting: list[Record] = []
        self._put_count = self._written_count = 0
        self._hurry = self._closing = False
        self._changed = threading.Condition()
        self._next_prune = 0.0
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)
        self._thread.start()

    def put(self, records: Iterable[Record]) -> None:
        """Queue records. When too many wait, the audit log's are the last to be dropped."""
        with self._changed:
            self._waiting += records
            self._put_count += 1
            if len(self._waiting) > MAX_WAITING:
                half = MAX_WAITING // 2
                notes = [record for record in self._waiting[:-half] if isinstance(record, AuditRecord)]
                self._waiting[:-half] = notes[-half // 2 :]

    def flush(self, timeout: float) -> None:
        """Wait until all that was put is written, or cannot be."""
        with self._changed:
            wanted, self._hurry = self._put_count, not self.error
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._written_count >= wanted or self.error, timeout)

    def close(self, timeout: float) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(timeout)

    def _run(self) -> None:
        pause, last = 0.0, False
        while not last:
            with self._changed:
                self._changed.wait_for(lambda: self._hurry or self._closing, pause)
                records, put_count, last = self._waiting, self._put_count, self._closing
                self._waiting, self._hurry = [], False
            began = time.thread_time()
            try:
                self._write(records)
            except HistoryError as error:
                self._fail(str(error), records)
                if isinstance(error, HistoryDamaged):
                    return  # with the connection open, since closing it would write to the file
                pause = RETRY_SECONDS
                continue
            except Exception:
                log.exception("%d records were dropped", len(records))
                self._fail("some records could not be written; see the host's log", [])
                pause = RETRY_SECONDS
                continue
            # Roll-ups cost more where samples are dense; writing less often keeps them to a small share of a core.
            pause = min(10.0, max(0.25, 20 * (time.thread_time() - began))) if self._written_count else 0.25
            with self._changed:
                self.error, self._written_count = "", put_count
                self._changed.notify_all()
        if self._recorder:
            self._recorder.close()

    def _write(self, records: list[Record]) -> None:
        self._recorder = self._recorder or Recorder(self._data)
        if records:
            self._recorder.write(records, self._site())
            records.clear()
        if not self._closing:
            self._recorder.catch_up(self._site())
        if time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + PRUNE_SECONDS
            self._recorder.prune()

    def _fail(self, error: str, records: list[Record]) -> None:
        with self._changed:
            self._waiting[:0] = records
            self.error = error
            self._changed.notify_all()
