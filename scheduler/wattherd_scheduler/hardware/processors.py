"""The processors' limits: RAPL's for each package, or else the highest frequency."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from wattherd_scheduler.hardware.device import (
    NO_LIMIT,
    Device,
    HardwareError,
    WattRange,
    optional_number,
    read_number,
    read_text,
    sysfs,
    write_number,
)

_MICRO = 1_000_000
_LOWEST_SHARE = 0.3
"""RAPL takes any limit, but a busy package does not get much below this share of its rated power."""
_STEP_KHZ = 100_000


class Package(Device):
    """One processor package. Its setting is RAPL's long-term and short-term limits, in microwatts.

    Both are lowered, since the long-term one alone may take half a minute to bite.
    """

    def __init__(self, folder: Path) -> None:
        self.id, self.name = folder.name, f"processor {read_text(folder / 'name')}"
        self._folder = folder
        names = {read_text(file): file.name[: -len("name")] for file in folder.glob("constraint_*_name")}
        self._constraints = [names[name] for name in ("long_term", "short_term") if name in names]
        self._counted = self._last_count = 0

    @property
    def has_limit(self) -> bool:
        """Say whether there is a limit. AMD's packages have only the energy counter."""
        return bool(self._constraints)

    @property
    def rated_watts(self) -> float:
        """Return the power that it is made for, or 0 if it does not tell."""
        rated = self.has_limit and optional_number(self._folder / f"{self._constraints[0]}max_power_uw")
        return (rated or 0) / _MICRO

    def read_setting(self) -> list[int]:
        if not self.has_limit:
            raise HardwareError(NO_LIMIT)
        return [read_number(self._folder / f"{each}power_limit_uw") for each in self._constraints]

    def write_setting(self, setting: Sequence[int]) -> None:
        if read_text(self._folder / "enabled") == "0":
            raise HardwareError("has RAPL switched off or locked by the firmware")
        for number, each in enumerate(self._constraints):
            write_number(self._folder / f"{each}power_limit_uw", setting[number])

    def watt_range(self, original: Sequence[int]) -> WattRange:
        """Return the range up to the rated power at most, since boards write 4,095 W for no limit."""
        rated = self.rated_watts or original[0] / _MICRO
        highest = min(rated, original[0] / _MICRO)
        return WattRange(min(round(_LOWEST_SHARE * rated), highest), highest)

    def setting_for(self, watts: float, original: Sequence[int]) -> list[int]:
        return [min(int(watts) * _MICRO, each) for each in original]

    def enforced_watts(self) -> float | None:
        return self.read_setting()[0] / _MICRO if self.has_limit else None

    def joules(self) -> float | None:
        count = optional_number(self._folder / "energy_uj")  # only root may read it
        if count is None:
            return None
        wrapped = read_number(self._folder / "max_energy_range_uj") if count < self._last_count else 0
        self._counted, self._last_count = self._counted + count + wrapped - self._last_count, count
        return self._counted / _MICRO


class Clocks(Device):
    """All processors' clocks. The setting is each cpufreq policy's highest frequency, in kHz.

    A frequency has no watts, so a limit's place in the stated range becomes its place in the range of frequencies.
    """

    id, name = "cpufreq", "the processors' clock"

    def __init__(self, policies: Sequence[Path], stated: WattRange) -> None:
        self._policies, self._range = policies, stated

    def read_setting(self) -> list[int]:
        return [read_number(policy / "scaling_max_freq") for policy in self._policies]

    def write_setting(self, setting: Sequence[int]) -> None:
        for number, policy in enumerate(self._policies):
            write_number(policy / "scaling_max_freq", setting[number])

    def watt_range(self, original: Sequence[int]) -> WattRange:
        return self._range

    def setting_for(self, watts: float, original: Sequence[int]) -> list[int]:
        share = (watts - self._range.lowest) / (self._range.highest - self._range.lowest)
        return [_frequency(policy, share, original[number]) for number, policy in enumerate(self._policies)]

    def enforced_watts(self) -> None:
        return None


def _frequency(policy: Path, share: float, highest: int) -> int:
    """Return a frequency that the driver has, so that it reads back as it was written."""
    lowest = min(read_number(policy / "scaling_min_freq"), highest)
    wanted = round(lowest + share * (highest - lowest))
    steps = [int(word) for word in read_text(policy / "scaling_available_frequencies").split()]
    return max([lowest, *(step for step in steps or [wanted - wanted % _STEP_KHZ] if step <= wanted)])


def find_packages() -> list[Package]:
    zones = sorted(sysfs().glob("class/powercap/intel-rapl:*"))
    return [Package(zone) for zone in zones if read_text(zone / "name").startswith("package")]


def find_clocks(stated: WattRange) -> list[Clocks]:
    policies = sorted(sysfs().glob("devices/system/cpu/cpufreq/policy*"))
    online = [policy for policy in policies if read_text(policy / "scaling_max_freq")]
    return [Clocks(online, stated)] if online else []
