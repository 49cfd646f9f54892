"""What the history can tell a controller about the time before it looked."""

import logging
from pathlib import Path

from wattherd.control.messages import PastLoad
from wattherd.series.intervals import DAYS_BACK
from wattherd.series.localtime import DAY
from wattherd.site import Site
from wattherd.store.history import History
from wattherd.store.peaks import Shape
from wattherd.store.records import HistoryError

log = logging.getLogger(__name__)


def read_past(site: Site, data: Path, now: float, days: int = DAYS_BACK) -> list[PastLoad]:
    """Return the load of the last `days`, and in detail that of every window that may be open.

    It reads the disk, so it is not for the loop's thread. Control does without a history that cannot be read.
    """
    longest = max((Shape(limit.window_minutes).longest_seconds for limit in site.limits), default=0.0)
    try:
        return History(data).past_load(now - days * DAY, now - longest, now)
    except HistoryError as error:
        log.debug("nothing is taken from the history: %s", error)
        return []
