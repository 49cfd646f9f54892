"""One device's power limit as a lease: what was there is written down first, and put back however the holder ends.

Each device has a record in /run, which a reboot clears as it clears the limits. The holder keeps the record locked, so
an unlocked record with a setting in it was abandoned.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
from pathlib import Path

from wattherd_scheduler.hardware import processors
from wattherd_scheduler.hardware.device import NEEDS_ROOT, Device, HardwareError, WattRange, sysfs
from wattherd_scheduler.hardware.discovery import find_cards
from wattherd_scheduler.throttle.watchdog import Guard
from wattherd_scheduler.util.files import write_atomically

if sys.platform != "win32":  # commands on a laptop load this module too
    import fcntl

TOLERANCE_WATTS = 1.0
_RESTORE = f"from {__name__} import restore_abandoned; restore_abandoned()"


class InUse(HardwareError):
    """Another process holds the device's lease."""


def records_folder() -> Path:
    return sysfs().parent / "run" / "wattherd-limits"


class Lease:
    """The sole right to limit one device. Making one raises HardwareError, and so do its methods."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._record = records_folder() / f"{device.id}.json"
        self._original: list[int] | None = None
        """The administrator's setting, while another is in force."""
        self._own: list[list[int]] = []
        """The settings that may be found on the device without anyone else having touched it."""
        self._asked: list[int] | None = None
        self._ceiling = math.inf
        """What was enforced under the administrator's setting. A BMC may hold that lower."""
        try:
            self._record.parent.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._record.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            cause = NEEDS_ROOT if os.geteuid() else f"cannot have its limit recorded ({error})"
            raise HardwareError(cause) from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._lock)
            raise InUse("has its limit held by another wattherd, an agent or wattherd cap") from None
        with contextlib.suppress(OSError, ValueError, KeyError):
            abandoned = json.loads(self._record.read_bytes())
            self._original, self._own = abandoned["original"], abandoned["own"]

    def probe(self) -> None:
        """Find out whether the device takes a limit, by giving it the one that it has."""
        self.device.write_setting(self.device.read_setting())

    def hold(self, watts: float | None) -> WattRange:
        """See to it that this limit is in force, or with None the administrator's. Return the range that can be had.

        Call it again and again: it sets the limit anew after a reload of the driver, and follows an administrator's
        change.
        """
        device = self.device
        present = device.read_setting()
        original = self._administrators(present)
        allowed = device.watt_range(original)
        if watts is None or watts >= min(allowed.highest, self._ceiling):
            if present != original:
                device.write_setting(original)
            self._forget()
            self._ceiling = device.enforced_watts() or math.inf
        else:
            self._lower(max(watts, allowed.lowest), present, original)
        return WattRange(min(allowed.lowest, self._ceiling), min(allowed.highest, self._ceiling))

    def _lower(self, watts: float, present: list[int], original: list[int]) -> None:
        device = self.device
        wanted = device.setting_for(watts, original)
        if wanted != self._asked or present not in self._own:
            self._write_down(original, [present, wanted])
            device.write_setting(wanted)
            self._asked = wanted
            self._write_down(original, [present, wanted, device.read_setting()])
            if (device.enforced_watts() or 0.0) > watts + TOLERANCE_WATTS:
                self._asked = None
                raise HardwareError("takes a limit and does not enforce it")
        elif present in self._own[1:]:
            self._write_down(original, [wanted, present])
        else:
            self._asked = None  # it still has, or has gone back to, the setting before

    def close(self) -> None:
        """Put the administrator's setting back. If the device does not answer, the record stays for the next holder."""
        with contextlib.suppress(HardwareError):
            if self._original is not None:
                self.hold(None)
        os.close(self._lock)

    def _administrators(self, present: list[int]) -> list[int]:
        """Return the setting to go back to. A number that neither this lease nor the driver has set is a person's."""
        if self._original is None or len(self._original) != len(present):
            return present
        known = [*self._own, self.device.default_setting() or self._original]
        return [self._original[n] if any(each[n] == now for each in known) else now for n, now in enumerate(present)]

    def _write_down(self, original: list[int], own: list[list[int]]) -> None:
        if (original, own) != (self._original, self._own):
            try:
                write_atomically(self._record, json.dumps({"original": original, "own": own}).encode())
            except OSError as error:
                raise HardwareError(f"cannot have its limit recorded ({error.strerror})") from None
            self._original, self._own = original, own

    def _forget(self) -> None:
        if self._original is not None:
            self._record.unlink(missing_ok=True)
            self._original, self._own, self._asked = None, [], None


def restore_abandoned() -> None:
    """Put back every limit whose holder has died."""
    if abandoned := {record.stem for record in records_folder().glob("*.json")}:
        for device in (*find_cards()[0], *processors.find_packages(), *processors.find_clocks(WattRange(0, 1))):
            if device.id in abandoned:
                with contextlib.suppress(HardwareError):
                    Lease(device).close()


def start_guard() -> Guard:
    """Start the process that calls `restore_abandoned` when this one dies."""
    environment = {"PYTHON": sys.executable, "CODE": _RESTORE, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    return Guard('exec "$PYTHON" -c "$CODE"', {**os.environ, **environment})
