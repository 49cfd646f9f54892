"""The control process as the pages, the API and the alerts see it from the web process."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

from wattherd.common.clock import Clock
from wattherd.model.overrides import Override
from wattherd.model.snapshot import Incident, Snapshot
from wattherd.rpc.channel import RpcClient, remote
from wattherd.rpc.status_publisher import StatusUpdate
from wattherd.site import Site
from wattherd.store.history import History
from wattherd.store.recorder import HistoryWriter
from wattherd.store.records import AuditRecord
from wattherd_scheduler.api.jobs import Jobs

CALL_SECONDS = 20.0
JOB_CALL_SECONDS = 120.0
HEALTHY_SECONDS = 15.0
log = logging.getLogger(__name__)


class ControlService(Protocol):
    """What the control process does on request. A method that raises UserError has changed nothing."""

    def reload(self) -> None:
        """Read the site file again, and return when it is in effect."""

    def add_override(self, override: Override) -> Override:
        """Return the override with its id, when it is in effect."""

    def end_override(self, id: int, who: str) -> None:
        """End an override, and return when it is no longer in effect."""

    def replace_holds(self, nodes: Sequence[str], who: str, hold: Override | None) -> Override | None:
        """End the nodes' holds and add the new one, if any, in one step. Return it with its id."""


class _RemoteJobs(RpcClient):
    submit = remote(Jobs.submit)
    put_file = remote(Jobs.put_file)
    get = remote(Jobs.get)
    find = remote(Jobs.find)
    tasks = remote(Jobs.tasks)
    counts = remote(Jobs.counts)
    wait = remote(Jobs.wait)
    collect = remote(Jobs.collect)
    result = remote(Jobs.result)
    log = remote(Jobs.log)
    outputs = remote(Jobs.outputs)
    cancel = remote(Jobs.cancel)
    update = remote(Jobs.update)
    requeue = remote(Jobs.requeue)
    signal = remote(Jobs.signal)
    terminal = remote(Jobs.terminal)
    listing = remote(Jobs.listing)
    mail_due = remote(Jobs.mail_due)
    mail_sent = remote(Jobs.mail_sent)


class ControlClient(RpcClient):
    """Keeps the latest snapshot, writes the history, and passes requests on. Any thread may use it.

    A request raises ControlUnavailable if the control process does not answer.
    """

    reload = remote(ControlService.reload)
    add_override = remote(ControlService.add_override)
    replace_holds = remote(ControlService.replace_holds)
    end_override = remote(ControlService.end_override)

    def __init__(self, site: Site, data: Path, clock: Clock, control: Connection, jobs: Connection) -> None:
        self.site, self.data, self._clock = site, data, clock
        self.history = History(data)
        self.jobs: Jobs = _RemoteJobs(jobs, JOB_CALL_SECONDS)
        self._writer = HistoryWriter(data, lambda: self.site)
        self._history_alarm: Incident | None = None
        self._updated = time.monotonic()
        self._ready = threading.Event()
        super().__init__(control, CALL_SECONDS, self._take_update)

    def _call(self, method: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> object:
        """Make the request, and wait until its lines in the audit log are written."""
        result = super()._call(method, args, kwargs)
        self._writer.flush(1.0)
        return result

    def wait_until_ready(self) -> bool:
        """Wait for the loop's first turn. Return False if the control process ends before it."""
        while not self._ready.wait(0.05):
            if self.closed.is_set():
                return False
        self._writer.flush(1.0)
        return True

    def close(self) -> None:
        self._writer.close(timeout=3.0)

    def now(self) -> float:
        return self._clock.now()

    def snapshot(self) -> Snapshot:
        """Return the latest snapshot without waiting. It is the same object until a newer one comes."""
        return self._snapshot

    def healthy(self) -> bool:
        """Return whether the control loop has turned lately."""
        return time.monotonic() - self._updated < HEALTHY_SECONDS

    def audit(self, who: str, what: str) -> None:
        """Add a line to the audit log."""
        log.info("%s: %s", who, what)
        self._writer.put([AuditRecord(self.now(), who, what)])
        self._writer.flush(1.0)

    def _take_update(self, update: StatusUpdate) -> None:
        self._writer.put(update.records)
        snapshot = update.snapshot
        if alarm := self._update_history_alarm():
            snapshot = snapshot._replace(alarms=(*snapshot.alarms, alarm))
        self.site, self._snapshot = update.site or self.site, snapshot
        self._updated = time.monotonic()
        self._ready.set()

    def _update_history_alarm(self) -> Incident | None:
        error, alarm = self._writer.error, self._history_alarm
        text = f"History is not being recorded, and control goes on: {error}."
        if error and not alarm:
            log.warning("%s", text)
        elif alarm and not error:
            log.info("History is being recorded again.")
        self._history_alarm = Incident("history", text, alarm.since if alarm else self.now()) if error else None
        return self._history_alarm
