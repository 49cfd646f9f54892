"""The control process, put together."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from wattherd.common.clock import Clock
from wattherd.rpc.channel import RpcServer
from wattherd.rpc.status_publisher import StatusPublisher
from wattherd.server.drivers import Drivers
from wattherd.server.events import EventQueue
from wattherd.server.export_watch import ExportWatch
from wattherd.server.loop import ControlLoop, ControlState
from wattherd.server.reload import Desk, OverrideBook, SiteWatch
from wattherd.site import Site
from wattherd.store.controller_state import STATE_FILE
from wattherd.store.folder import DiskWatch
from wattherd.store.history import read_past
from wattherd.store.state_file import StateFile

ROUND_SECONDS = 0.25
PARTING_SECONDS = 2.0
BACKFILL_SECONDS = 1.0
"""How long the start waits for the history. What comes later is taken in then."""
log = logging.getLogger(__name__)


class ControlProcess:
    """Making one raises UserError if the site cannot be served."""

    def __init__(self, site: Site, data: Path, clock: Clock, dry_run: bool) -> None:
        # A dry run sees running nodes as office load, which a real run must not learn from it.
        name = "memory-dry-run.json" if dry_run else STATE_FILE
        self._saved_memory = StateFile(data / name, "what the controller has counted and learnt")
        saved_overrides = StateFile(data / "overrides.json", "the overrides")
        self._on_disk = ControlState(**self._saved_memory.load() or {})
        self._feed = StatusPublisher()
        self._mailbox = EventQueue(site, clock, self._feed)
        self._parts = Drivers(site, data, clock, self._mailbox, hands_off=dry_run)
        self._loop = ControlLoop(self._parts, self._mailbox, self._feed, clock, self._on_disk)
        desk = Desk(self._loop, self._mailbox, self._feed, clock)
        self._book = OverrideBook(desk, self._loop, saved_overrides)
        self._watch = SiteWatch(desk, self._loop, self._parts, data)
        # What a dry run learns is kept apart, so it leaves an export for the real run.
        self._exports = ExportWatch(desk, self._loop, data, keep_file=dry_run, save_state=self._save_memory)
        self._data, self._clock = data, clock
        self._disk = DiskWatch(data)
        watched = (self._saved_memory, saved_overrides, self._watch, self._exports, self._disk)
        self._loop.incidents.sources += [each.alarms for each in watched]
        self._ended, self._saving = threading.Event(), threading.Lock()

    def run(self, control: Connection, jobs: Connection, stopping: Callable[[], bool]) -> None:
        """Until `stopping()`, or the end of the web process."""
        calls: dict[str, Callable[..., object]] = {
            "reload": self._watch.reload,
            "add_override": self._book.add_override,
            "end_override": self._book.end_override,
        }
        with contextlib.closing(self._parts):
            backfill = threading.Thread(target=self._backfill, name="backfill", daemon=True)
            backfill.start()
            backfill.join(BACKFILL_SECONDS)
            self._parts.open()
            web = RpcServer(control, calls.__getitem__)
            RpcServer(jobs, functools.partial(getattr, self._parts.jobs))
            self._feed.start(web.tell)
            for chore in (self._save_memory, self._book.tend, self._watch.tend, self._exports.tend, self._disk.tend):
                threading.Thread(target=self._repeat, args=(chore,), name="chore", daemon=True).start()
            try:
                self._loop.run(lambda: stopping() or web.closed.is_set())
            finally:
                self._ended.set()
                for chore in (self._save_memory, self._feed.flush):
                    parting = threading.Thread(target=chore, daemon=True)
                    parting.start()
                    parting.join(PARTING_SECONDS)

    def _backfill(self) -> None:
        self._loop.backfill(read_past(self._loop.site, self._data, self._clock.now()))

    def _save_memory(self) -> bool:
        """Save the loop's memory if it is new, and return whether it is on disk."""
        with self._saving:
            memory = self._loop.memory
            if memory is not self._on_disk and self._saved_memory.save(memory._asdict()):
                self._on_disk = memory
            return memory is self._on_disk

    def _repeat(self, chore: Callable[[], object]) -> None:
        while not self._ended.wait(ROUND_SECONDS):
            try:
                chore()
            except Exception:
                log.exception("%s failed, and will be tried again", chore.__qualname__)
                self._ended.wait(10.0)
