"""Meters that the host reads."""

from wattherd.meters.drivers import open_meter
from wattherd.meters.interfaces import Meter, NoReading, Reading
from wattherd.meters.poller import Poller, probe_meter
from wattherd.meters.wiring import wire_config

__all__ = ["Meter", "NoReading", "Poller", "Reading", "open_meter", "probe_meter", "wire_config"]
