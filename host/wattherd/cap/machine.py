"""This machine's cards and processors under one budget."""

from collections import deque
from typing import NamedTuple

from wattherd.cap.share import Claim, share_budget, wanted_w
from wattherd.errors import UserError
from wattherd_scheduler.hardware import lease
from wattherd_scheduler.hardware.device import Card
from wattherd_scheduler.hardware.discovery import find_cards
from wattherd_scheduler.hardware.limits import LimitedDevice
from wattherd_scheduler.hardware.processors import find_packages

REMEMBERED_READINGS = 6
"""A device keeps the most that it had use for in so many readings, since a reading is the mean of a second."""


class DeviceState(NamedTuple):
    """One device. The fields are keys of `cap --json`."""

    name: str
    model: str
    watts: float | None
    limit_watts: float | None
    fault: str


class CappedMachine:
    """Holds the devices' leases until `close`. Making one raises UserError if no device takes a limit."""

    def __init__(self, now: float) -> None:
        lease.restore_abandoned()
        cards, self.unreachable = find_cards()
        self._devices = [LimitedDevice(device, may_limit=True) for device in (*cards, *find_packages())]
        self._wanted = {each: deque[float](maxlen=REMEMBERED_READINGS) for each in self._devices}
        for each in self._devices:
            each.hold(None, now)
        if not any(each.range for each in self._devices):
            causes = [*self.unreachable, *(each.fault for each in self._devices)]
            self.close()
            found = "; ".join(causes) or "it has no NVIDIA or AMD card, and its processors have no RAPL"
            raise UserError(f"nothing on this machine takes a power limit: {found}. wattherd throttle needs none")
        self.full_w = sum(each.range.highest for each in self._devices if each.range)
        self._guard = lease.start_guard()

    @property
    def watts(self) -> float:
        return sum(each.watts or 0.0 for each in self._devices)

    def read(self, now: float) -> None:
        self._guard.keep_alive()
        for each in self._devices:
            each.read(now)
            self._wanted[each].append(wanted_w(each.watts, each.limit_watts))

    def hold(self, budget_w: float, now: float) -> float:
        """Share out what the devices that take no limit leave of the budget. Return the draw that is to be expected."""
        claims = {each: Claim(each.range, max(self._wanted[each])) for each in self._devices if each.range}
        fixed_w = sum(each.watts or 0.0 for each in self._devices if each not in claims)
        limits = dict(zip(claims, share_budget(budget_w - fixed_w, list(claims.values())), strict=True))
        for each in self._devices:
            each.hold(limits.get(each), now)
        is_held_back = {each for each in claims if self._wanted[each][-1] > limits[each]}
        return sum(limits[each] if each in is_held_back else each.watts or 0.0 for each in self._devices)

    def is_at_lowest(self) -> bool:
        limited = ((each.limit_watts or 0.0, each.range.lowest) for each in self._devices if each.range)
        return all(limit_w <= lowest_w + lease.TOLERANCE_WATTS for limit_w, lowest_w in limited)

    def states(self) -> list[DeviceState]:
        return [
            DeviceState(
                each.device.name,
                each.device.model if isinstance(each.device, Card) else "",
                None if each.watts is None else round(each.watts, 1),
                each.limit_watts,
                str(each.failure or each.refusal or ""),
            )
            for each in self._devices
        ]

    def close(self) -> None:
        """Put every limit back. What cannot be put back now, the guard tries once more when this process has ended."""
        for each in self._devices:
            each.close()
