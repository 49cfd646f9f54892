"""The control process: the loop, its drivers, and the background work beside them."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

from wattherd.common.clock import Clock
from wattherd.control.messages import Alarm
from wattherd.model.overrides import Override
from wattherd.rpc.channel import RpcServer
from wattherd.rpc.control_client import ControlService
from wattherd.rpc.status_publisher import StatusPublisher
from wattherd.server.drivers import Drivers
from wattherd.server.events import EventQueue
from wattherd.server.loop import ControlLoop
from wattherd.server.overrides import OverrideStore
from wattherd.server.release import ReleaseMonitor
from wattherd.server.reload import ExportLoader, SiteReloader
from wattherd.server.totals import TotalsCounter
from wattherd.server.usage import UsageCounter
from wattherd.site import Site
from wattherd.store.folder import DiskMonitor
from wattherd.store.history import read_past
from wattherd.store.state_file import STATE_FILE, ControlState, StateFile
from wattherd_scheduler.util.worker import Worker

TICK_SECONDS, RETRY_SECONDS = 0.25, 10.0
SHUTDOWN_SECONDS = 2.0
"""At the end, the last save and the last status may each take this long."""
BACKFILL_SECONDS = 1.0
"""The start waits this long for the history. What comes later is taken in then."""


class Monitor(Protocol):
    """Background work that may raise alarms."""

    def tick(self) -> float | None:
        """Do the work once. It may return the seconds until the next time."""

    def alarms(self) -> Sequence[Alarm]: ...


class ControlProcess(ControlService):
    """Puts the control process together, and answers the web process. Making one may raise UserError."""

    def __init__(self, site: Site, data: Path, clock: Clock, dry_run: bool) -> None:
        # A dry run sees running nodes as office load, which a real run must not learn from it.
        name = "memory-dry-run.json" if dry_run else STATE_FILE
        self._state_file = StateFile(data / name, "what the controller has counted and learnt")
        self._saved_state, self._save_lock = self._state_file.load_model(ControlState), threading.Lock()
        self._data, self._publisher = data, StatusPublisher()
        self.events = EventQueue(site, clock, self._publisher)
        self.drivers = Drivers(site, data, clock, self.events, dry_run)
        self.loop = ControlLoop(self.drivers, self.events, self._publisher, clock, self._saved_state)
        self._overrides = OverrideStore(self.loop, data)
        self._reloader = SiteReloader(self.loop, self.drivers, data)
        # What a dry run learns is kept apart, so it leaves an export for the real run.
        self._exports = ExportLoader(self.loop, data, keep_file=dry_run, save_state=self.save_state)
        self.loop.incidents.sources.append(self._state_file.alarms)
        self._ticks: dict[str, Callable[[], float | None]] = {"saving the state": self._save_tick}
        self.watch("ending overrides", self._overrides)
        self.watch("watching the site file", self._reloader)
        self.watch("loading an export", self._exports)
        self.watch("watching the disk", DiskMonitor(data))
        self.watch("handing the nodes back", ReleaseMonitor(self.loop, self.drivers, data))
        self.watch("counting the totals", TotalsCounter(self.loop.new_samples, self.drivers.tariffs, data))
        self.watch("booking the usage", UsageCounter(self.loop, self.drivers, data))

    def watch(self, name: str, monitor: Monitor) -> None:
        """Have `run` give the monitor a thread of its own, and the loop show its alarms."""
        self._ticks[name] = monitor.tick
        self.loop.incidents.sources.append(monitor.alarms)

    def run(self, control: Connection, jobs: Connection, stopping: Callable[[], bool]) -> None:
        """Control the site until `stopping()`, or until the web process ends."""
        workers = [Worker(name, tick, TICK_SECONDS, retry=RETRY_SECONDS) for name, tick in self._ticks.items()]
        with contextlib.closing(self.drivers):
            _wait_briefly(self._backfill, BACKFILL_SECONDS)
            self.drivers.open()
            web = RpcServer(control, self)
            RpcServer(jobs, self.drivers.jobs)
            self._publisher.start(web.notify)
            for worker in workers:
                worker.start()
            try:
                self.loop.run(lambda: stopping() or web.closed.is_set())
            finally:
                for worker in workers:
                    worker.stop()
                _wait_briefly(self.save_state, SHUTDOWN_SECONDS)
                _wait_briefly(self._publisher.flush, SHUTDOWN_SECONDS)

    def reload(self) -> None:
        self._reloader.reload()

    def add_override(self, override: Override) -> Override:
        return self._overrides.add(override)

    def end_override(self, id: int, who: str) -> None:
        self._overrides.end(id, who)

    def replace_holds(self, nodes: Sequence[str], who: str, hold: Override | None) -> Override | None:
        return self._overrides.replace_holds(nodes, who, hold)

    def save_state(self) -> bool:
        """Save the loop's state if it is new, and return whether it is on disk."""
        with self._save_lock:
            state = self.loop.state
            if state is not self._saved_state and self._state_file.save(dict(state)):
                self._saved_state = state
            return state is self._saved_state

    def _save_tick(self) -> None:
        self.save_state()

    def _backfill(self) -> None:
        self.loop.backfill(read_past(self.loop.site, self._data, self.loop.clock.now()))


def _wait_briefly(work: Callable[[], object], seconds: float) -> None:
    """Run `work` on a thread of its own, and go on without it after `seconds`, as when a disk hangs."""
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(seconds)
