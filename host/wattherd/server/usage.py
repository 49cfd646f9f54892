"""Books the engine's usage and the site's totals in the ledger, every few seconds."""

import contextlib
import sqlite3
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from wattherd.control.messages import Alarm
from wattherd.server.drivers import Drivers
from wattherd.server.loop import ControlLoop
from wattherd.store.records import HistoryError
from wattherd.store.schema import HistoryDamaged
from wattherd.store.totals import read_totals
from wattherd.store.usage import Ledger
from wattherd_scheduler.api.jobs import NoSuchJob, Unavailable
from wattherd_scheduler.api.usage import Payer

BOOK_SECONDS, MAX_BOOK_SECONDS = 3.0, 60.0
CORES_A_SECOND = 300
"""A large site books less often, since each booking makes the engine store all its running tasks."""


class UsageCounter:
    """What cannot be booked now is not lost: the sums keep it until the next booking."""

    def __init__(self, loop: ControlLoop, drivers: Drivers, data: Path) -> None:
        self._loop, self._drivers, self._data = loop, drivers, data
        self._ledger: Ledger | None = None
        self._error: HistoryError | None = None
        with contextlib.suppress(HistoryError):  # the first booking meets it again
            self._ledger = Ledger(data)

    def alarms(self) -> Sequence[Alarm]:
        return [Alarm("usage", f"Usage is not being booked, and jobs go on: {self._error}")] if self._error else []

    def tick(self) -> float:
        if not (self._drivers.dry_run or isinstance(self._error, HistoryDamaged)):
            with contextlib.suppress(Unavailable, sqlite3.Error):  # the engine has an alarm of its own
                self._book()
        cores = sum(group.cores * len(group.names) for group in self._loop.site.groups)
        return min(MAX_BOOK_SECONDS, max(BOOK_SECONDS, cores / CORES_A_SECOND))

    def _book(self) -> None:
        uses, settings, clock = self._drivers.engine.usage(), self._loop.site.settings, self._loop.clock
        day = datetime.fromtimestamp(clock.now(), settings.zone).date()
        try:
            self._ledger = self._ledger or Ledger(self._data)
            if self._drivers.cloud:
                self._ledger.book_cloud(day, self._drivers.cloud.usd_by_job(), self._payer_of)
            self._ledger.book(day, settings.engine, uses, read_totals(self._data), clock.speed)
        except HistoryError as error:
            self._error = error
        else:
            self._error = None

    def _payer_of(self, id: str) -> Payer:
        try:
            job = self._drivers.engine.jobs.get(id)
        except NoSuchJob:
            return Payer("", "")
        return Payer(job.owner, job.account)
