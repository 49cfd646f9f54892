"""Takes in the load profile that `wattherd learn` leaves in the data folder."""

from collections.abc import Callable
from pathlib import Path

from wattherd.common.files import file_stamp
from wattherd.common.formatting import duration, one_line
from wattherd.control.messages import Alarm
from wattherd.control.profile import LoadProfile
from wattherd.errors import UserError
from wattherd.loads.profile import PROFILE_FILE, move_to_present
from wattherd.series.intervals import IntervalSeries
from wattherd.series.localtime import QUARTER
from wattherd.server.loop import ControlLoop
from wattherd.server.reload import SYSTEM, Desk
from wattherd.store.state_file import DamagedFileError, read_state


class ExportWatch:
    """The file is removed once `save_state` has put the profile on disk, unless `keep_file`."""

    def __init__(
        self, desk: Desk, loop: ControlLoop, data: Path, keep_file: bool, save_state: Callable[[], bool]
    ) -> None:
        self._desk, self._loop, self._path = desk, loop, data / PROFILE_FILE
        self._keep_file, self._save_state = keep_file, save_state
        self._seen: object = None
        self._fault = ""

    def alarms(self) -> list[Alarm]:
        return [Alarm("export", f"The export is not in the load profile: {self._fault}")] if self._fault else []

    def tend(self) -> None:
        stamp = file_stamp(self._path)
        if stamp == self._seen:
            return
        try:
            stored, self._fault = read_state(self._path), ""
        except DamagedFileError:
            stored, self._fault = None, f"{self._path} is damaged; run wattherd learn again"
        except UserError as error:
            stored, self._fault = None, str(error)
        if stored:
            self._take_in(stored["name"], IntervalSeries.of(map(tuple, stored["quarters"])))
            if not self._keep_file and self._save_state() and file_stamp(self._path) == stamp:
                self._path.unlink()
        self._seen = stamp

    def _take_in(self, name: str, quarters: IntervalSeries) -> None:
        """The file may have waited for weeks, so its load is moved to the present again."""
        moved = move_to_present(quarters, self._desk.now(), self._loop.site.settings.zone)
        filled: list[int] = []
        if moved:
            profile = LoadProfile(
                (start // QUARTER, watts * QUARTER, QUARTER) for start, _, watts in moved.quarters.rows()
            )
            self._desk.in_turn(lambda: filled.append(self._loop.fill_profile(profile)))
        self._desk.note(SYSTEM, f"Filled {duration(sum(filled) * QUARTER)} of the load profile from {one_line(name)}")
