"""What the control process does beside its loop: it takes overrides and site files, and saves its state."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from wattherd.common.clock import Clock
from wattherd.common.files import file_stamp
from wattherd.common.formatting import count
from wattherd.control.messages import Alarm
from wattherd.errors import UserError
from wattherd.model import overrides
from wattherd.model.overrides import MAX_OVERRIDES, Override
from wattherd.rpc.channel import ControlUnavailable
from wattherd.rpc.status_publisher import StatusPublisher
from wattherd.server.drivers import Drivers
from wattherd.server.events import EventQueue
from wattherd.server.loop import ControlLoop
from wattherd.site import Site, SiteError, read_site
from wattherd.store.history import read_past
from wattherd.store.records import AuditRecord
from wattherd.store.state_file import StateFile

TURN_SECONDS = 15.0
SYSTEM = "wattherd"
log = logging.getLogger(__name__)


class Desk:
    """Its methods may wait for the disk and for the loop, and so never run on the loop's thread."""

    def __init__(self, loop: ControlLoop, mailbox: EventQueue, feed: StatusPublisher, clock: Clock) -> None:
        self._loop, self._mailbox, self._feed, self._clock = loop, mailbox, feed, clock
        self.now = clock.now

    def note(self, who: str, what: str) -> None:
        log.info("%s: %s", who, what)
        self._feed.record([AuditRecord(self._clock.now(), who, what)])

    def in_turn(self, change: Callable[[], None] = lambda: None) -> None:
        """Make the change on the loop's thread, and return when the web process has been shown its effect."""
        turned: Future[None] = Future()

        def errand() -> None:
            try:
                change()
            except Exception as error:
                turned.set_exception(error)
            else:
                self._loop.after_turn(lambda: turned.set_result(None))

        self._mailbox.errand(errand)
        try:
            turned.result(TURN_SECONDS)
        except TimeoutError:
            raise ControlUnavailable("the control loop is not turning; see the host's log") from None
        self._feed.flush()


class OverrideBook:
    def __init__(self, desk: Desk, loop: ControlLoop, saved: StateFile) -> None:
        self._desk, self._loop, self._saved = desk, loop, saved
        self._changing = threading.Lock()
        stored: dict[str, Any] = saved.load() or {"last_id": 0, "overrides": []}
        self._last_id: int = stored["last_id"]
        loop.overrides = tuple(Override(**{**each, "nodes": tuple(each["nodes"])}) for each in stored["overrides"])
        self._on_disk = True

    def add_override(self, override: Override) -> Override:
        now, site = self._desk.now(), self._loop.site
        overrides.check(override, site, now)
        with self._changing:
            if len(self._loop.overrides) >= MAX_OVERRIDES:
                raise UserError(f"there are {MAX_OVERRIDES:,} overrides already, which is the limit; end some first")
            self._last_id += 1
            added = override._replace(id=self._last_id, start=max(now, override.start), nodes=tuple(override.nodes))
            self._keep((*self._loop.overrides, added))
        remark = f" ({added.note})" if added.note else ""
        self._desk.note(added.who, f"Set an override: {added.title} {overrides.period(added, site, now)}{remark}")
        self._desk.in_turn()
        return added

    def end_override(self, id: int, who: str) -> None:
        ended = self._drop(lambda override: override.id == id)
        if not ended:
            raise UserError(f"there is no override {id}; it may have ended already")
        self._desk.note(who, f"Ended an override: {ended[0].title}")
        self._desk.in_turn()

    def tend(self) -> None:
        for override in self._drop(lambda override: override.end <= self._desk.now()):
            self._desk.note(SYSTEM, f"An override of {override.who} ran out: {override.title}")

    def _drop(self, chosen: Callable[[Override], bool]) -> list[Override]:
        with self._changing:
            dropped = list(filter(chosen, self._loop.overrides))
            if dropped or not self._on_disk:
                self._keep(tuple(override for override in self._loop.overrides if override not in dropped))
            return dropped

    def _keep(self, standing: tuple[Override, ...]) -> None:
        self._loop.overrides = standing
        self._on_disk = self._saved.save({"last_id": self._last_id, "overrides": [each._asdict() for each in standing]})


class SiteWatch:
    """Puts a changed site file into effect. While the file has a fault, the last good one holds."""

    def __init__(self, desk: Desk, loop: ControlLoop, parts: Drivers, data: Path) -> None:
        self._desk, self._loop, self._parts, self._data = desk, loop, parts, data
        self._path = loop.site.path
        self._changing = threading.Lock()
        self._seen: object = None
        self._read: object = None
        self._fault = ""

    def alarms(self) -> list[Alarm]:
        text = f"The changed site file is not in effect, and the last good one holds. {self._fault}"
        return [Alarm("site", text)] if self._fault else []

    def reload(self) -> None:
        with self._changing:
            self._apply(read_site(self._path))

    def tend(self) -> None:
        """An editor may be halfway through saving, so the file is read once it has been still for a round."""
        with self._changing:
            before, self._seen = self._seen, file_stamp(self._path)
            if self._seen != before or self._seen == self._read:
                return
            self._read = self._seen
            try:
                if (site := read_site(self._path)) != self._loop.site:
                    self._apply(site)
                    self._desk.note(SYSTEM, f"Took up a change that was made to {self._path.name} outside the page")
                self._fault = ""
            except SiteError as error:
                more = len(error.faults) - 1
                self._fault = error.faults[0] + (f" (wattherd check lists {count(more, 'more fault')})" * (more > 0))
            except UserError as error:
                self._fault = str(error)

    def _apply(self, site: Site) -> None:
        past = read_past(site, self._data, self._desk.now(), days=0)
        with ExitStack() as rollback:
            commit = self._parts.prepare(site, rollback)
            rollback.pop_all()

        def change() -> None:
            if site != self._loop.site:
                self._loop.change_site(site)
                self._loop.backfill(past)
            commit()
            self._fault = ""

        self._desk.in_turn(change)
