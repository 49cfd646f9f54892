"""Lets go of the nodes while `wattherd node release` is in force."""

from collections.abc import Sequence
from pathlib import Path

from wattherd.control.messages import Alarm
from wattherd.nodes.released import RELEASED, is_released
from wattherd.server.drivers import Drivers
from wattherd.server.loop import SYSTEM, ControlLoop


class ReleaseMonitor:
    """Follows the marker file that `node release` writes and `node take` removes."""

    def __init__(self, loop: ControlLoop, drivers: Drivers, data: Path) -> None:
        self._loop, self._drivers, self._data = loop, drivers, data

    def alarms(self) -> Sequence[Alarm]:
        return [RELEASED] if self._drivers.is_released else []

    def tick(self) -> None:
        if (released := is_released(self._data)) != self._drivers.is_released:
            self._loop.call(lambda: self._drivers.set_released(released))
            self._loop.audit(SYSTEM, "Handed the nodes back" if released else "Took the nodes again")
