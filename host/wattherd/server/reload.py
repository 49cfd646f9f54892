"""Takes in the files that change under a running host: the site file, and the load profile of `wattherd learn`."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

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
from wattherd.site import Site, SiteError, read_site
from wattherd.store.history import read_past
from wattherd.store.state_file import DamagedFileError, ExportedProfile, read_model

log = logging.getLogger(__name__)


class SiteReloader:
    """Puts a changed site file into effect, all of it or none. While the file is refused, the last good one holds."""

    def __init__(self, loop: ControlLoop, drivers: Drivers, data: Path) -> None:
        self._loop, self._drivers, self._data = loop, drivers, data
        self._path, self._lock = loop.site.path, threading.Lock()
        self._seen_stamp: object = None
        self._read_stamp: object = None
        self._error = ""

    def alarms(self) -> list[Alarm]:
        text = f"The changed site file is not in effect, and the last good one holds. {self._error}"
        return [Alarm("site", text)] if self._error else []

    def reload(self) -> None:
        """Read the site file and put it into effect now, or raise UserError."""
        with self._lock:
            self._apply(read_site(self._path))

    def tick(self) -> None:
        """Reload a changed file once it has been still for a tick, since an editor may be halfway through saving."""
        with self._lock:
            before, self._seen_stamp = self._seen_stamp, _file_stamp(self._path)
            if self._seen_stamp != before or self._seen_stamp == self._read_stamp:
                return
            self._read_stamp = self._seen_stamp
            try:
                if (site := read_site(self._path)) != self._loop.site:
                    self._apply(site)
                    self._loop.audit(SYSTEM, f"Took up a change that was made to {self._path.name} outside the page")
                self._error = ""
            except SiteError as error:
                first, *others = error.faults
                self._error = f"{first} (wattherd check lists {count(len(others), 'more fault')})" if others else first
            except ControlUnavailable as error:
                self._error, self._read_stamp = str(error), None  # the file is not at fault, so it is tried again
            except UserError as error:
                self._error = str(error)
            except Exception:
                log.exception("the site file could not be reloaded")
                self._error = "The host failed to take it up; see its log."

    def _apply(self, site: Site) -> None:
        """Do all that can wait or fail on this thread, and only then change anything, on the loop's."""
        past = read_past(site, self._data, self._loop.clock.now(), days=0)
        with ExitStack() as rollback:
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
