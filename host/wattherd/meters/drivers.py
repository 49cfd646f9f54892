"""The driver for each kind of meter. A driver's module is imported only if a site uses it."""

import importlib
import time
from collections.abc import Callable

from wattherd.errors import UserError
from wattherd.meters.interfaces import Meter
from wattherd.meters.replay import Replay
from wattherd.site import Site, meters

# driver: (module in this package, what makes the meter from its table and the site)
DRIVERS = {
    "http": ("devices", "JsonMeter"),
    "shelly": ("shelly", "Shelly"),
    "tasmota": ("devices", "Tasmota"),
    "homewizard": ("devices", "HomeWizard"),
    "home-assistant": ("devices", "HomeAssistant"),
    "mqtt": ("mqtt", "Mqtt"),
    "command": ("command", "Command"),
    "modbus": ("modbus", "Modbus"),
    "p1": ("streams", "P1"),
    "s0": ("streams", "S0"),
}


def open_meter(spec: meters.Meter, site: Site, clock: Callable[[], float] = time.time) -> Meter:
    """The meter, which waits for no device until it is read. A replayed file plays by `clock`.

    Raises UserError for what no retry can mend, such as a missing file or secret.
    """
    if spec.board:
        raise UserError(f"{site.path}: meter {spec.name} is read by board {spec.board}; try wattherd board check")
    if spec.driver is None:
        raise UserError(f'{site.path}: meter {spec.name} has no driver; add one, such as driver = "http"')
    if spec.driver == "replay":
        return Replay(spec, site, clock)
    module, maker = DRIVERS[spec.driver]
    meter: Meter = getattr(importlib.import_module(f"wattherd.meters.{module}"), maker)(spec, site)
    return meter
