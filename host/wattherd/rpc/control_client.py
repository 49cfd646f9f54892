"""The host as the web page and the alerts see it. It lives in the web process."""

import functools
import logging
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

from wattherd.common.clock import Clock
from wattherd.model.overrides import Override
from wattherd.model.snapshot import Incident, Snapshot
from wattherd.rpc.channel import RpcClient
from wattherd.rpc.status_publisher import Update
from wattherd.site import Site
from wattherd.store.history import History
from wattherd.store.records import AuditRecord
from wattherd.store.writer import HistoryWriter
from wattherd_scheduler.api.jobs import Jobs

CALL_SECONDS = 20.0
JOB_CALL_SECONDS = 120.0
HEALTHY_SECONDS = 15.0
log = logging.getLogger(__name__)


class ControlClient:
    """Safe to use from any thread. What goes to the control process raises ControlGone if that does not answer."""

    def __init__(self, site: Site, data: Path, clock: Clock, control: Connection, jobs: Connection) -> None:
        self.site, self.data, self._clock = site, data, clock
        self.history = History(data)
        self.jobs = cast(Jobs, _RemoteJobs(RpcClient(jobs)))
        self._writer = HistoryWriter(data, lambda: self.site)
        self._history_alarm: Incident | None = None
        self._heard = time.monotonic()
        self._ready = threading.Event()
        self._control = RpcClient(control, self._hear)
        self.gone = self._control.closed
        """Set when the control process has ended."""

    def wait_until_ready(self) -> bool:
        """False if the control process ended before its first turn."""
        while not self._ready.wait(0.05):
            if self.gone.is_set():
                return False
        self._writer.flush(1.0)
        return True

    def close(self) -> None:
        self._writer.close(timeout=3.0)

    def now(self) -> float:
        return self._clock.now()

    def snapshot(self) -> Snapshot:
        """From memory: the same object until there is a newer one."""
        return self._snapshot

    def healthy(self) -> bool:
        """Whether the control loop has turned lately."""
        return time.monotonic() - self._heard < HEALTHY_SECONDS

    def reload(self) -> None:
        """Read the site file again, and return when it is in effect. Raises UserError, and then nothing changed."""
        self._control.call("reload", CALL_SECONDS)

    def add_override(self, override: Override) -> Override:
        """Returns it with its id, when it is in effect. Raises UserError."""
        added: Override = self._control.call("add_override", CALL_SECONDS, override)
        self._writer.flush(1.0)
        return added

    def end_override(self, id: int, who: str) -> None:
        self._control.call("end_override", CALL_SECONDS, id, who)
        self._writer.flush(1.0)

    def audit(self, who: str, what: str) -> None:
        log.info("%s: %s", who, what)
        self._writer.put([AuditRecord(self.now(), who, what)])
        self._writer.flush(1.0)

    def _hear(self, update: Update) -> None:
        self._writer.put(update.records)
        snapshot = update.snapshot
        if alarm := self._watch_history():
            snapshot = snapshot._replace(alarms=(*snapshot.alarms, alarm))
        self.site, self._snapshot = update.site or self.site, snapshot
        self._heard = time.monotonic()
        self._ready.set()

    def _watch_history(self) -> Incident | None:
        trouble, alarm = self._writer.trouble, self._history_alarm
        text = f"History is not being recorded, and control goes on: {trouble}."
        if trouble and not alarm:
            log.warning("%s", text)
        elif alarm and not trouble:
            log.info("History is being recorded again.")
        self._history_alarm = Incident("history", text, alarm.since if alarm else self.now()) if trouble else None
        return self._history_alarm


class _RemoteJobs:
    """Forwards each method of `Jobs` to the engine."""

    def __init__(self, caller: RpcClient) -> None:
        self._caller = caller

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._caller.call, name, JOB_CALL_SECONDS)
