"""What a card or a processor draws under a power limit, and how much of its work it then does.

The curves are medians of published measurements, which `docs/control.md` credits. Each function takes arrays too.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wattherd.control.messages import Hardware, LimitRange
from wattherd.series.localtime import Series
from wattherd.site.nodes import NodeGroup

Kind = Literal["gpu", "cpu"]

IDLE_SHARE = 0.15
"""An idle device is taken to draw this share of its highest limit, until it has been measured."""
TOP_SHORTFALL = 0.1
"""A typical job draws all of a low limit, and stays this share under the highest."""
DRAW_SHARES = (0.15, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
SPEED_SHARES: dict[Kind, tuple[float, ...]] = {
    "gpu": (0.0, 0.25, 0.42, 0.62, 0.76, 0.875, 0.935, 0.975, 1.0),
    "cpu": (0.0, 0.26, 0.42, 0.565, 0.68, 0.77, 0.855, 0.93, 1.0),
}
"""The share of its full speed that a typical job keeps on each of `DRAW_SHARES` of the watts that it would take."""
MAX_DEVICE_SHARE = 0.9
"""At least a tenth of a node's stated swing is left to the rest of it, so that a meter can still correct that."""
SETTINGS = 17
"""So many limits, evenly spaced over a device's range, are compared."""


class DeviceSpec(NamedTuple):
    """The part of a node that is measured and takes a power limit."""

    kind: Kind
    limits: LimitRange

    @property
    def swing_w(self) -> float:
        """Return what all of it draws above idle when it fills its highest limit."""
        return self.limits.devices * self.limits.max_watts * (1 - IDLE_SHARE)

    @property
    def takes_limit(self) -> bool:
        """Say whether it can be limited, and not only measured."""
        return self.limits.min_watts < self.limits.max_watts

    def settings_w(self) -> Series:
        """Return the limits to compare, from the lowest to the highest."""
        return np.linspace(self.limits.min_watts, self.limits.max_watts, SETTINGS)


def typical_draw_w(limit_w: ArrayLike, max_w: ArrayLike) -> Series:
    """Return what one device draws under a limit on a typical job, which could use all of its highest."""
    draw_w: Series = np.multiply(limit_w, 1 - TOP_SHORTFALL * np.divide(limit_w, max_w) ** 3)
    return draw_w


def speed_share(kind: Kind, draw_share: ArrayLike) -> Series:
    """Return the share of full speed that is left on a share of the watts that the job would take with no limit."""
    return np.asarray(np.interp(np.asarray(draw_share, dtype=float), DRAW_SHARES, SPEED_SHARES[kind]))


def typical_curve(device: DeviceSpec) -> tuple[Series, Series]:
    """Return a typical job's watts above idle, over all of the device, and its share of full speed at each setting."""
    limits = device.limits
    draw_w = typical_draw_w(device.settings_w(), limits.max_watts)
    above_idle_w = limits.devices * np.maximum(0.0, draw_w - IDLE_SHARE * limits.max_watts)
    return above_idle_w, speed_share(device.kind, draw_w / draw_w[-1])


def node_curve(group: NodeGroup) -> tuple[Series, Series]:
    """Return a busy node's watts above idle on a typical job, and its share of full speed, at each of its limits."""
    swing_w, device = group.full_watts - group.idle_watts, device_of(group)
    if device is None:
        return np.array([swing_w]), np.ones(1)
    above_idle_w, speeds = typical_curve(device)
    return swing_w * (1 - swing_share(group, device)) + above_idle_w, speeds


def swing_share(group: NodeGroup, device: DeviceSpec) -> float:
    """Return the share of a node's stated swing that is its device's."""
    return min(MAX_DEVICE_SHARE, device.swing_w / max(group.full_watts - group.idle_watts, 1e-9))


def device_of(group: NodeGroup, found: Hardware | None = None) -> DeviceSpec | None:
    """Return what is measured and limited on a node: its cards if it has any, and else its processors.

    The site file narrows the range that the agent has `found`. With nothing found yet, it must state both ends.
    """
    stated: tuple[tuple[Kind, int, float | None, float | None], ...] = (
        ("gpu", group.cards, group.gpu_min_watts, group.gpu_max_watts),
        ("cpu", 1, group.cpu_min_watts, group.cpu_max_watts),
    )
    for kind, devices, lowest_w, highest_w in stated:
        limits = getattr(found, kind) if found else lowest_w and highest_w and LimitRange(lowest_w, highest_w, devices)
        if not limits:
            continue
        highest_w = min(limits.max_watts, max(highest_w or limits.max_watts, limits.min_watts))
        lowest_w = min(highest_w, max(lowest_w or 0.0, limits.min_watts))
        # A processor's limit would also slow the person who works at the computer.
        if not group.power_limits or (kind == "cpu" and group.low_priority):
            lowest_w = highest_w = limits.max_watts
        return DeviceSpec(kind, LimitRange(lowest_w, highest_w, limits.devices))
    return None
