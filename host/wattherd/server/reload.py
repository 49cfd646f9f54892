"""Takes in the files that change under a running host: the site file, and the load profile of `wattherd learn`."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from wattherd.check.advice import site_warnings
from wattherd.common.formatting import count, duration, one_line
from wattherd.control.messages import Alarm
from wattherd.control.profile import LoadProfile
from wattherd.errors import UserError
from wattherd.loads.profile import PROFILE_FILE, move_to_present
from wattherd.rpc.channel import ControlUnavailable
from wattherd.series.intervals import IntervalSeries
from wattherd.series.localtime import QUARTER
from wattherd.server.drivers import Drivers
from wattherd.server.loop import SYSTEM, ControlLoop
from wattherd.site import Site, SiteError, parse_site
from wattherd.site.changes import describe_changes, looks_cut_short
from wattherd.site.read import read_text
from wattherd.store.folder import LAST_RUN, LAST_SITE
from wattherd.store.history import read_past
from wattherd.store.state_file import (
    DAMAGE_SHOWN_SECONDS,
    DamagedFileError,
    ExportedProfile,
    StateFile,
    read_model,
    read_state,
)

RESTLESS_SECONDS = 5.0
log = logging.getLogger(__name__)


def site_to_start_on(site: Site, data: Path) -> Site:
    """Return the site, or the one that was last in effect if its file has been cut short since."""
    with contextlib.suppress(UserError):
        if site.path.is_file() and isinstance(last_text := read_state(data / LAST_SITE), str):
            last = parse_site(last_text, site.path)
            if looks_cut_short(last_text, last, read_text(site.path), site):
                return last
    return site


class SiteReloader:
    """Puts a changed site file into effect, all of it or none. While the file is refused, the last good one holds."""

    def __init__(self, loop: ControlLoop, drivers: Drivers, data: Path) -> None:
        self._loop, self._drivers, self._data = loop, drivers, data
        self._path, self._lock = loop.site.path, threading.Lock()
        self._last_site = StateFile(data / LAST_SITE, "the site file that was last in effect")
        self._text = str(self._last_site.load() or "")
        """The text of the site that is in effect."""
        self._read_stamp: object = None
        self._seen_text: str | None = None
        self._changing_since: float | None = None
        self._error = ""
        self._warnings, self._warned_until = "", 0.0

    def alarms(self) -> list[Alarm]:
        text = f"The changed site file is not in effect, and the last good one holds. {self._error}"
        alarms = [Alarm("site", text)] if self._error else []
        if self._warnings and time.monotonic() < self._warned_until:
            alarms.append(
                Alarm("site:warning", f"The changed site file is in effect, with a warning. {self._warnings}")
            )
        return alarms + self._last_site.alarms()

    def reload(self) -> None:
        """Read the site file and put it into effect now, or raise UserError."""
        with self._lock:
            text = self._read()
            self._apply(parse_site(text, self._path))
            self._remember(text)
            self._warnings = ""

    def tick(self) -> None:
        """Reload a changed file once two looks have found the same text, since an editor may be halfway through."""
        with self._lock:
            if (stamp := _file_stamp(self._path)) == self._read_stamp:
                return
            try:
                text = self._read()
                if not self._has_settled(text):
                    return
                self._take_up(text)
                self._error = ""
            except SiteError as error:
                first, *others = error.faults
                self._error = f"{first} (wattherd check lists {count(len(others), 'more fault')})" if others else first
            except ControlUnavailable as error:
                self._error, stamp = str(error), None  # the file is not at fault, so it is tried again
            except UserError as error:
                self._error = str(error)
            except Exception:
                log.exception("the site file could not be reloaded")
                self._error = "The host failed to take it up; see its log."
            self._read_stamp = stamp

    def _read(self) -> str:
        if self._path.exists() and not self._path.is_file():  # to open a pipe is to wait for ever
            raise UserError(f"{self._path} is not a plain file; put the site file in its place")
        return read_text(self._path)

    def _has_settled(self, text: str) -> bool:
        before, self._seen_text, now = self._seen_text, text, time.monotonic()
        self._changing_since = None if text == before else self._changing_since or now
        if self._changing_since and now > self._changing_since + RESTLESS_SECONDS:
            self._error = f"{self._path} keeps changing; stop the program that writes it."
        return text == before

    def _take_up(self, text: str) -> None:
        old, new = self._loop.site, parse_site(text, self._path)
        if looks_cut_short(self._text, old, text, new):
            cure = "Put the rest back. If it is meant so, add a comment as its last line"
            raise UserError(f"{self._path} seems to be cut short, by which {describe_changes(old, new)}. {cure}.")
        if new != old:
            known = site_warnings(old)
            warnings = [warning for warning in site_warnings(new) if warning not in known or warning in self._warnings]
            self._apply(new)
            self._warnings, self._warned_until = ". ".join(warnings), time.monotonic() + DAMAGE_SHOWN_SECONDS
            what = f"Took up a change that was made to {self._path.name} outside the page"
            self._loop.audit(SYSTEM, f"{what}: {describe_changes(old, new)}")
        self._remember(text)

    def _remember(self, text: str) -> None:
        if text != self._text and (self._data / LAST_RUN).exists():
            self._last_site.save(text)
        self._text = text

    def _apply(self, site: Site) -> None:
        """Do all that can wait or fail on this thread, and only then change anything, on the loop's."""
        past = read_past(site, self._data, self._loop.clock.now(), days=0)
        with contextlib.ExitStack() as rollback:
            commit = self._drivers.prepare(site, rollback)

            def change() -> None:
                self._loop.change_site(site, past, commit)
                rollback.pop_all()
                self._error = ""

            self._loop.call(change)


class ExportLoader:
    """Fills the load profile from the file that `wattherd learn` leaves in the data folder.

    The file is removed once `save_state` has put the profile on disk, unless `keep_file`.
    """

    def __init__(self, loop: ControlLoop, data: Path, keep_file: bool, save_state: Callable[[], bool]) -> None:
        self._loop, self._path = loop, data / PROFILE_FILE
        self._keep_file, self._save_state = keep_file, save_state
        self._read_stamp: object = None
        self._error = ""

    def alarms(self) -> list[Alarm]:
        return [Alarm("export", f"The export is not in the load profile: {self._error}")] if self._error else []

    def tick(self) -> None:
        stamp = _file_stamp(self._path)
        if stamp == self._read_stamp:
            return
        try:
            export, self._error = read_model(self._path, ExportedProfile), ""
        except DamagedFileError:
            export, self._error = None, f"{self._path} is damaged; run wattherd learn again"
        except UserError as error:
            export, self._error = None, str(error)
        if export:
            seconds = self._fill_profile(export) * QUARTER
            self._loop.audit(SYSTEM, f"Filled {duration(seconds)} of the load profile from {one_line(export.name)}")
            if not self._keep_file and self._save_state() and _file_stamp(self._path) == stamp:
                self._path.unlink()
        self._read_stamp = stamp

    def _fill_profile(self, export: ExportedProfile) -> int:
        """Return how many quarters were filled. The file may have waited for weeks, so it is moved to the present."""
        loop = self._loop
        moved = move_to_present(IntervalSeries.of(export.quarters), loop.clock.now(), loop.site.settings.zone)
        if not moved:
            return 0
        profile = LoadProfile((start // QUARTER, watts * QUARTER, QUARTER) for start, _, watts in moved.quarters.rows())
        return loop.call(lambda: loop.fill_profile(profile))


def _file_stamp(path: Path) -> object:
    """Return a value that changes whenever the file does."""
    try:
        found = path.stat()
    except OSError as error:
        return error.errno
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
