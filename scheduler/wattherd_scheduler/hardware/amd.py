"""AMD's cards, through the files of the amdgpu driver."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from wattherd_scheduler.hardware.device import (
    NO_LIMIT,
    Card,
    HardwareError,
    WattRange,
    optional_number,
    read_number,
    read_text,
    sysfs,
    write_number,
)

_MICRO = 1_000_000
_LOWEST_SHARE = 0.4
"""A card that states no lowest limit is not taken below this share of its highest."""


class AmdCard(Card):
    """One card. Its setting is hwmon's `power1_cap`, in microwatts."""

    def __init__(self, index: int, folder: Path, target: str) -> None:
        self.index, self.name, self.id = index, f"GPU {index}", f"amdgpu-{folder.resolve().name}"
        self.model = read_text(folder / "product_name") or f"AMD {target}"
        self.memory_mb = (optional_number(folder / "mem_info_vram_total") or 0) >> 20
        self._folder = folder

    def _file(self, name: str) -> Path:
        """Return one of hwmon's files. Their folder gets another number when the driver is loaded again."""
        for hwmon in self._folder.glob("hwmon/hwmon*"):
            return hwmon / name
        raise HardwareError("is lost: its driver no longer shows it")

    def read_setting(self) -> list[int]:
        if not self._file("power1_cap").exists():
            raise HardwareError(NO_LIMIT)
        return [read_number(self._file("power1_cap"))]

    def write_setting(self, setting: Sequence[int]) -> None:
        write_number(self._file("power1_cap"), setting[0])

    def default_setting(self) -> list[int] | None:
        default = optional_number(self._file("power1_cap_default"))
        return [default] if default else None

    def watt_range(self, original: Sequence[int]) -> WattRange:
        lowest = optional_number(self._file("power1_cap_min"))
        lowest = lowest or round(_LOWEST_SHARE * read_number(self._file("power1_cap_max")))
        return WattRange(min(math.ceil(lowest / _MICRO), original[0] / _MICRO), original[0] / _MICRO)

    def setting_for(self, watts: float, original: Sequence[int]) -> list[int]:
        return [int(watts) * _MICRO]

    def enforced_watts(self) -> float | None:
        cap = optional_number(self._file("power1_cap"))
        return None if cap is None else cap / _MICRO

    def watts(self) -> float | None:
        draw = optional_number(self._file("power1_average")) or optional_number(self._file("power1_input"))
        return None if draw is None else draw / _MICRO

    def utilization(self) -> float:
        return (optional_number(self._folder / "gpu_busy_percent") or 0) / 100

    def variables(self, indexes: Sequence[int]) -> dict[str, str]:
        return {"ROCR_VISIBLE_DEVICES": ",".join(map(str, indexes))}


def find_cards() -> list[Card]:
    """Return the cards in the order in which ROCm counts them, which is that of the compute driver's topology."""
    cards: list[Card] = []
    for node in sorted(sysfs().glob("class/kfd/kfd/topology/nodes/[0-9]*"), key=lambda node: int(node.name)):
        facts = dict(line.partition(" ")[::2] for line in read_text(node / "properties").splitlines())
        if facts.get("simd_count", "0") != "0":
            folder = sysfs() / f"class/drm/renderD{facts.get('drm_render_minor')}/device"
            version = int(facts.get("gfx_target_version", 0))
            cards.append(AmdCard(len(cards), folder, f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"))
    return cards
