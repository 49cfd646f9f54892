"""Devices of one kind under their leases, with what they draw and what is wrong with them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from wattherd_scheduler.hardware.device import Card, Device, HardwareError, WattRange
from wattherd_scheduler.hardware.draw import DrawMeter
from wattherd_scheduler.hardware.lease import Lease
from wattherd_scheduler.hardware.processors import Package, find_clocks
from wattherd_scheduler.util.backoff import backoff_delay

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1.0, 600.0


class LimitedDevice:
    """One device, whose faults are kept for whoever asks rather than raised. A single thread may change it."""

    def __init__(self, device: Device, may_limit: bool) -> None:
        self.device = device
        self.range: WattRange | None = None
        """The limits that it can be given now, if any."""
        self.watts: float | None = None
        self.limit_watts: float | None = None
        """The limit that is in force, as read back."""
        self.utilization = 0.0
        self.refusal: HardwareError | None = None
        """Why it takes no limit."""
        self.failure: HardwareError | None = None
        """Why it cannot be read."""
        self._may_limit = may_limit
        self._meter = DrawMeter(device)
        self._lease: Lease | None = None
        self._retry_at, self._refusals = -math.inf, 0

    @property
    def fault(self) -> str:
        error = self.failure or self.refusal
        return f"{self.device.name} {error}" if error else ""

    def hold(self, watts: float | None, now: float) -> None:
        """Put a limit in force, or with None the administrator's. A device that refused is tried now and then."""
        if not self._may_limit or now < self._retry_at:
            return
        try:
            self._lease = self._lease or Lease(self.device)
            if self.range is None:
                self._lease.probe()
            self.range, self.refusal = self._lease.hold(watts), None
        except HardwareError as error:
            self._retry_at = now + backoff_delay(self._refusals, FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
            self.range, self.refusal, self._refusals = None, error, self._refusals + 1

    def read(self, now: float) -> None:
        device = self.device
        try:
            self.watts, self.limit_watts = self._meter.read(now), device.enforced_watts()
            self.utilization = device.utilization() if isinstance(device, Card) else 0.0
        except HardwareError as error:
            self.watts, self.limit_watts, self.utilization, self.failure = None, None, 0.0, error
        else:
            if self.failure:  # it is back
                self.failure, self._retry_at, self._refusals = None, -math.inf, 0

    def close(self) -> None:
        if self._lease:
            self._lease.close()
            self._lease = self.range = None


class Processors:
    """All of a machine's processors under one limit. With no RAPL and a `stated` range, the limit acts on the clock."""

    def __init__(self, packages: Sequence[Package], may_limit: bool, stated: WattRange | None = None) -> None:
        self.packages = [LimitedDevice(package, may_limit and package.has_limit) for package in packages]
        self.limited = self.packages if may_limit else []
        if not any(package.has_limit for package in packages):
            clocks = find_clocks(stated) if may_limit and stated else []
            self.limited = [LimitedDevice(each, may_limit) for each in clocks]

    @property
    def range(self) -> WattRange | None:
        ranges = ranges_of(self.limited)
        return WattRange(sum(r.lowest for r in ranges), sum(r.highest for r in ranges)) if ranges else None

    @property
    def watts(self) -> float | None:
        return _total([package.watts for package in self.packages])

    @property
    def limit_watts(self) -> float | None:
        return _total([package.limit_watts for package in self.packages])

    def hold(self, watts: float | None, now: float) -> None:
        """Give each package the same place in its own range."""
        whole = self.range
        for each in self.limited:
            if watts is None or not whole or not each.range or watts >= whole.highest or whole.lowest == whole.highest:
                each.hold(None, now)
            else:
                share = (watts - whole.lowest) / (whole.highest - whole.lowest)
                each.hold(each.range.lowest + share * (each.range.highest - each.range.lowest), now)

    def read(self, now: float) -> None:
        for package in self.packages:
            package.read(now)

    def close(self) -> None:
        for each in self.limited:
            each.close()


def ranges_of(devices: Sequence[LimitedDevice]) -> list[WattRange]:
    """Return the devices' ranges, or none at all unless each device has one."""
    ranges = [each.range for each in devices if each.range]
    return ranges if len(ranges) == len(devices) else []


def _total(values: Sequence[float | None]) -> float | None:
    return sum(filter(None, values)) if values and None not in values else None
