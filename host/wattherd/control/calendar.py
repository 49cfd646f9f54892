"""Windows and hours on the site's clock. Times are seconds since the epoch, so no hour is skipped or doubled."""

import math
from datetime import datetime, tzinfo

from wattherd.series import localtime
from wattherd.series.localtime import HOUR
from wattherd.site.hours import Hours


def window_around(time: float, seconds: float, zone: tzinfo) -> tuple[float, float]:
    """Return the start and end of the clock-aligned window that holds `time`.

    A window of more than an hour that holds a clock change is that much longer or shorter.
    """
    offset = localtime.utc_offset(time, zone)
    start = math.floor((time + offset) / seconds + 1e-9) * seconds - offset
    end = start + seconds
    if seconds > HOUR:
        shifted_start, shifted_end = (edge + offset - localtime.utc_offset(edge, zone) for edge in (start, end))
        start, end = shifted_start if shifted_start <= time else start, shifted_end if shifted_end > time else end
    return start, end


class Timetable:
    """Says whether a limit's hours touch a span of time."""

    def __init__(self, hours: Hours, zone: tzinfo) -> None:
        self.always = hours.always
        self._hours, self._zone = hours, zone
        self._minutes: dict[int, bool] = {}

    def touches(self, start: float, end: float) -> bool:
        """Say whether any minute of the span is within the hours."""
        return self.always or any(
            map(self._covers, range(int(start // 60), max(int(start // 60) + 1, math.ceil(end / 60))))
        )

    def _covers(self, minute: int) -> bool:
        if minute not in self._minutes:
            if len(self._minutes) > 5000:
                self._minutes.clear()
            self._minutes[minute] = self._hours.cover(datetime.fromtimestamp(minute * 60, self._zone))
        return self._minutes[minute]
