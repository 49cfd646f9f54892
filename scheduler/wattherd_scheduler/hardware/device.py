"""What all cards and processors have in common, and where the kernel shows them."""

from __future__ import annotations

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

SYSFS_VARIABLE = "SYSFS_PATH"
"""This variable names another place than /sys. Only the hardware that is shown there is ever touched."""
NEEDS_ROOT = "takes a limit only from root"
NO_LIMIT = "has no power limit that can be set"


class HardwareError(Exception):
    """A device cannot be read or limited. The message follows the device's name."""


class WattRange(NamedTuple):
    """The lowest and the highest power limit that a device can be given."""

    lowest: float
    highest: float


def sysfs() -> Path:
    return Path(os.environ.get(SYSFS_VARIABLE) or "/sys")


def read_text(path: Path) -> str:
    """Return what a file of sysfs says, or an empty string if it is missing."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_number(path: Path) -> int:
    try:
        return int(path.read_bytes())
    except OSError as error:
        raise HardwareError(f"cannot be read ({path}: {error.strerror})") from None
    except ValueError:
        raise HardwareError(f"cannot be read ({path} holds no number)") from None


def optional_number(path: Path) -> int | None:
    text = read_text(path)
    return int(text) if text.isdigit() else None


def write_number(path: Path, value: int) -> None:
    try:
        path.write_bytes(b"%d\n" % value)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM):
            raise HardwareError("has its limit locked by the firmware" if os.geteuid() == 0 else NEEDS_ROOT) from None
        raise HardwareError(f"refuses a limit ({path}: {error.strerror})") from None


class Device(ABC):
    """A card, a processor package, or the processors' clocks. Its methods raise HardwareError.

    A setting is the numbers that make up its limit, in the driver's own units.
    """

    id: str
    """It stays the same for as long as the machine is up, and can be a file's name."""
    name: str
    """People know it by this, such as "GPU 0"."""

    @abstractmethod
    def read_setting(self) -> list[int]: ...

    @abstractmethod
    def write_setting(self, setting: Sequence[int]) -> None: ...

    @abstractmethod
    def watt_range(self, original: Sequence[int]) -> WattRange:
        """Return the limits that can be had without going above the `original` setting."""

    @abstractmethod
    def setting_for(self, watts: float, original: Sequence[int]) -> list[int]:
        """Return the setting for a limit within `watt_range`."""

    @abstractmethod
    def enforced_watts(self) -> float | None:
        """Return the limit that is in force, if the device has one in watts."""

    def default_setting(self) -> list[int] | None:
        """Return the setting to which a reload of the driver goes back, if it does."""
        return None

    def joules(self) -> float | None:
        """Return its energy counter, if it has one. The counter may start again."""
        return None

    def watts(self) -> float | None:
        """Return its present draw, if it tells that."""
        return None


class Card(Device):
    """A GPU."""

    index: int
    """Its number for the vendor's runtime."""
    model: str
    memory_mb: int

    @abstractmethod
    def utilization(self) -> float:
        """Return the share of the last moments in which it was working."""

    @abstractmethod
    def variables(self, indexes: Sequence[int]) -> dict[str, str]:
        """Return the environment in which a program sees just these cards of this vendor."""

    def pids(self) -> list[int]:
        """Return the processes that compute on it, as far as the driver tells."""
        return []
