"""A recorded load, played as if it were a meter."""

import bisect
from collections.abc import Callable

from wattherd.site import Site, meters


class Replay:
    """Plays the file from its start, beginning with the first read, and again when it ends."""

    energy_wh = None

    def __init__(self, spec: meters.Meter, site: Site, clock: Callable[[], float]) -> None:
        from wattherd.loads import read_load  # numpy is heavy, and no other meter needs it

        self._load = read_load(site.path.parent / str(spec.file), site.settings.zone)
        self._spec, self._clock = spec, clock
        self._began: float | None = None

    def read(self) -> float:
        now, times = self._clock(), self._load.times
        if self._began is None:
            self._began = now
        played = max(now - self._began, 0) * self._spec.speed % (self._load.end - times[0])
        return self._load.watts[bisect.bisect_right(times, times[0] + played) - 1] * self._spec.scale

    def close(self) -> None:
        pass
