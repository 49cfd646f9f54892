"""The driver for each kind of meter. A driver's module is imported only if a site uses it."""

import bisect
import importlib
import time
from collections.abc import Callable

from wattherd.errors import UserError
from wattherd.meters.interfaces import Meter
from wattherd.site import Site, meters

# driver: (module in this package, the class that makes the meter from its table and the site)
DRIVERS = {
    "http": ("http_devices", "JsonMeter"),
    "shelly": ("http_devices", "Shelly"),
    "tasmota": ("http_devices", "Tasmota"),
    "homewizard": ("http_devices", "HomeWizard"),
    "home-assistant": ("http_devices", "HomeAssistant"),
    "mqtt": ("mqtt", "MqttMeter"),
    "command": ("command", "CommandMeter"),
    "modbus": ("wired", "ModbusMeter"),
    "sunspec": ("sunspec", "SunSpecMeter"),
    "redfish": ("redfish", "RedfishMeter"),
    "snmp": ("snmp", "SnmpMeter"),
    "p1": ("wired", "P1Meter"),
    "s0": ("wired", "S0Meter"),
}


def open_meter(spec: meters.Meter, site: Site, clock: Callable[[], float] = time.time) -> Meter:
    """Return the meter's driver, which waits for no device until it is read. A replayed file plays by `clock`.

    Raises UserError for what no retry can mend, such as a missing file or secret.
    """
    if spec.board:
        raise UserError(f"{site.path}: meter {spec.name} is read by board {spec.board}; try wattherd board check")
    if spec.driver is None:
        raise UserError(f'{site.path}: meter {spec.name} has no driver; add one, such as driver = "http"')
    if spec.driver == "replay":
        return ReplayMeter(spec, site, clock)
    module, maker = DRIVERS[spec.driver]
    meter: Meter = getattr(importlib.import_module(f"wattherd.meters.{module}"), maker)(spec, site)
    return meter


class ReplayMeter:
    """Plays a recorded load from its start, beginning with the first read, and again when it ends."""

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
