"""NVIDIA's cards, through NVML. Its binding is imported only on a machine that has such a card."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from wattherd_scheduler.hardware.device import NEEDS_ROOT, NO_LIMIT, Card, HardwareError, WattRange, read_text, sysfs

_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_UNINITIALIZED, _UNSUPPORTED, _NO_DRIVER, _NO_FUNCTION = 1, 3, 9, 13
_CAUSES = {
    _UNSUPPORTED: NO_LIMIT,
    4: f"{NEEDS_ROOT}, and in a container only with SYS_ADMIN",
    _NO_DRIVER: "has no driver loaded",
    12: "has no libnvidia-ml.so.1; install NVIDIA's driver",
    15: "is lost: it has fallen off the bus, and the machine needs a restart",
    18: "has a driver and a library of different versions; restart the machine",
}


class NvmlError(HardwareError):
    """An error of NVML's, with its code."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(_CAUSES.get(code, f"gives NVML's error {code} ({text})"))
        self.code = code


def _call(function: str, *arguments: object) -> Any:
    import pynvml

    try:
        return getattr(pynvml, f"nvml{function}")(*arguments)
    except pynvml.NVMLError as error:
        raise NvmlError(error.value, str(error)) from None


def cuda_variables(indexes: Sequence[int]) -> dict[str, str]:
    """Return the environment for these cards. NVML counts in the bus's order, and CUDA only when it is told to."""
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, indexes)), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


class NvidiaCard(Card):
    """One card. Its setting is its limit in milliwatts."""

    def __init__(self, index: int) -> None:
        self.index, self.name = index, f"GPU {index}"
        self._handle = _call("DeviceGetHandleByIndex", index)
        self.id = _call("DeviceGetUUID", self._handle)
        self.model = self._ask("GetName")
        memory = self._ask_if_supported("GetMemoryInfo")
        self.memory_mb = memory.total >> 20 if memory else 0

    def read_setting(self) -> list[int]:
        return [self._ask("GetPowerManagementLimit")]

    def write_setting(self, setting: Sequence[int]) -> None:
        self._ask("SetPowerManagementLimit", setting[0])

    def default_setting(self) -> list[int]:
        return [self._ask("GetPowerManagementDefaultLimit")]

    def watt_range(self, original: Sequence[int]) -> WattRange:
        lowest, _ = self._ask("GetPowerManagementLimitConstraints")
        return WattRange(min(lowest, original[0]) / 1000, original[0] / 1000)

    def setting_for(self, watts: float, original: Sequence[int]) -> list[int]:
        return [round(watts * 1000)]

    def enforced_watts(self) -> float | None:
        return self._thousandths("GetEnforcedPowerLimit")

    def joules(self) -> float | None:
        return self._thousandths("GetTotalEnergyConsumption")

    def watts(self) -> float | None:
        return self._thousandths("GetPowerUsage")

    def utilization(self) -> float:
        rates = self._ask_if_supported("GetUtilizationRates")
        return rates.gpu / 100 if rates else float(bool(self.pids()))  # a card that is split with MIG has no rates

    def pids(self) -> list[int]:
        with contextlib.suppress(NvmlError):
            return [process.pid for process in self._ask("GetComputeRunningProcesses")]
        return []

    def variables(self, indexes: Sequence[int]) -> dict[str, str]:
        return cuda_variables(indexes)

    def _thousandths(self, question: str) -> float | None:
        value = self._ask_if_supported(question)
        return None if value is None else value / 1000

    def _ask_if_supported(self, question: str) -> Any:
        try:
            return self._ask(question)
        except NvmlError as error:
            if error.code in (_UNSUPPORTED, _NO_FUNCTION):
                return None
            raise

    def _ask(self, question: str, *arguments: object) -> Any:
        """Call one of NVML's functions for the card. After a reload of the driver, find the card again first."""
        try:
            return _call(f"Device{question}", self._handle, *arguments)
        except NvmlError as error:
            if error.code not in (_UNINITIALIZED, _NO_DRIVER):
                raise
        with contextlib.suppress(NvmlError):
            _call("Shutdown")
        _call("Init")
        self._handle = _call("DeviceGetHandleByUUID", self.id)
        return _call(f"Device{question}", self._handle, *arguments)


def find_cards() -> tuple[list[Card], list[str]]:
    """Return the cards, and a sentence for each that cannot be reached."""
    devices = (sysfs() / "bus/pci/devices").glob("*")
    if not any(read_text(d / "vendor") == _VENDOR and read_text(d / "class")[:4] == _DISPLAY_CLASS for d in devices):
        return [], []
    try:
        _call("Init")
        count = _call("DeviceGetCount")
    except NvmlError as error:
        return [], [f"NVIDIA's card {error}"]
    cards: list[Card] = []
    faults = []
    for index in range(count):
        try:
            cards.append(NvidiaCard(index))
        except NvmlError as error:
            faults.append(f"GPU {index} {error}")
    return cards, faults
