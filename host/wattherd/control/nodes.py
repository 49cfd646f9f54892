"""Node classes: nodes that the controller cannot tell apart, and so counts together.

Alike nodes behind the same meters form one class. Unless a node has a power limit or a tier, all running nodes of a
class have one duty, so most of a decision costs the same for ten of them as for ten thousand.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from wattherd.control.power_limits import device_of
from wattherd.series.localtime import Series
from wattherd.site import Site
from wattherd.site.nodes import NodeGroup

SLOW_NODE_FACTOR = 1.2
"""A boot or a stop is allowed to take this many times its stated time."""
HANDOVER_SECONDS = 1.34
"""Moving a node's work adds this to its stop, as measured in the published system."""


@dataclass(slots=True, eq=False)
class NodeClass:
    """Holds the figures that alike nodes share, and which of them are in each state."""

    names: list[str]
    spec: NodeGroup
    off_w: float
    idle_w: float
    """What a running node draws at duty 0, above `off_w`."""
    swing_w: float
    """What a busy node draws at duty 1, above idle."""
    transition_w: float
    """What a node draws while it boots or stops, above `off_w`. `PowerModel` learns these last three."""
    speed: float
    boot_s: float
    stop_s: float
    """Both times include the allowance for a slow node, and are whole samples."""
    variance_w2: float = 0.0
    """The variance of `full_w` or of `transition_w`, whichever is less sure."""
    running: dict[str, None] = field(default_factory=dict)
    stopped: dict[str, None] = field(default_factory=dict)
    booting: dict[str, float] = field(default_factory=dict)
    stopping: dict[str, float] = field(default_factory=dict)
    """Both hold pending nodes, each with its deadline."""
    settle_times: dict[str, float] = field(default_factory=dict)
    """For each node that has been switched, the time from which it draws what its state says."""
    settled_at: float = -math.inf
    """The latest of those times."""
    kept: int = 0
    """How many of the running nodes may not be stopped."""
    duty: float = 0.0
    busy: float = 0.0
    """The running nodes' load, in whole nodes."""
    planned: float = 0.0
    """The load that duty is budgeted for: `busy`, and the idle nodes that work is about to reach."""
    swing_count: float | None = None
    """Where nodes are set one by one: how many times `swing_w` they draw together, beside their devices."""
    device_w: float = 0.0
    """What their cards or processors draw above idle."""
    curve: tuple[Series, Series] | None = None
    """A busy node's watts above idle, and its share of full speed, at each power limit."""

    @property
    def is_metered(self) -> bool:
        """Say whether these nodes may have a device that is measured, which a real node's agent may find."""
        return bool(self.spec.driver or self.spec.cards or self.spec.cpu_max_watts)

    @property
    def full_w(self) -> float:
        """Return what a busy node draws at duty 1, above off."""
        return self.idle_w + self.swing_w

    @property
    def most_w(self) -> float:
        """Return the most that a node draws in any state, above off."""
        return max(self.full_w, self.transition_w)

    @property
    def efficiency(self) -> float:
        """Return the work for each watt of switching a node on."""
        if self.curve:
            return self.speed * float((self.curve[1] / (self.idle_w + self.curve[0])).max())
        return self.speed / self.full_w

    @property
    def thrifty_swing_w(self) -> float:
        """Return what a busy node draws above idle at the power limit where it does most work for all of its watts."""
        return self.swing_at_w(self.efficiency) if self.curve else self.swing_w

    @property
    def thrifty_w(self) -> float:
        """Return the same, above off. A node is worth switching on where there is this much power for it."""
        return self.idle_w + self.thrifty_swing_w

    def swing_at_w(self, price: float) -> float:
        """Return what a busy node draws above idle once its limit has all the watts that each do `price` of work."""
        if not self.curve:
            return self.swing_w
        watts, speeds = self.curve
        return float(watts[np.argmax(self.speed * speeds - price * watts)])

    def steps(self) -> list[tuple[float, float]]:
        """Return the work for a watt, and the watts, of a node's duty and then of each rise of its power limit."""
        if not self.curve:
            return [(self.duty_efficiency, self.swing_w)]
        watts, speeds = self.curve
        knee = int(np.argmax(speeds / np.maximum(watts, 1e-9)))
        rises_w, gains = np.diff(watts[knee:], prepend=0.0), np.diff(speeds[knee:], prepend=0.0)
        return list(zip((self.speed * gains / np.maximum(rises_w, 1e-9)).tolist(), rises_w.tolist(), strict=True))

    @property
    def duty_efficiency(self) -> float:
        """Return the work for each watt of duty."""
        return self.speed / max(self.swing_w, 1e-9)

    @property
    def on(self) -> int:
        """Return how many nodes are running or booting."""
        return len(self.running) + len(self.booting)

    def settle(self, name: str, time: float) -> None:
        """Note that a node may not draw what its state says until a time."""
        self.settle_times[name], self.settled_at = time, max(self.settled_at, time)

    def unsettled(self, since: float) -> int:
        """Return how many nodes may not have drawn what their states said. A stopping node may be off at any time."""
        return len(self.stopping.keys() | self._settled_after(since))

    def stopping_since(self, since: float) -> int:
        """Return how many nodes are stopping, or were found to be off after a time."""
        return len(self.stopping) + len(self.stopped.keys() & self._settled_after(since))

    def _settled_after(self, since: float) -> list[str]:
        return [name for name, time in self.settle_times.items() if time > since] if self.settled_at > since else []


def node_classes(site: Site) -> list[NodeClass]:
    """Sort the site's nodes into classes, with every node stopped."""
    behind: dict[str, list[int]] = defaultdict(list)
    for n, names in enumerate([*(meter.nodes for meter in site.meters), *(limit.nodes for limit in site.limits)]):
        for name in names or ():
            behind[name].append(n)
    classes: dict[object, NodeClass] = {}
    for group in site.groups:
        watts = (group.off_watts, group.idle_watts, group.full_watts)
        alike = (*watts, group.cores, group.speed, group.boot_seconds, group.stop_seconds, group.max_starts_per_day)
        ranges = (group.gpu_min_watts, group.gpu_max_watts, group.cpu_min_watts, group.cpu_max_watts)
        devices = (group.cards, *ranges, group.power_limits, group.low_priority, bool(group.driver))
        for name in group.names:
            key = (alike, devices, group.always_on, tuple(behind.get(name, ())))
            if key not in classes:
                classes[key] = _empty_class(group, site.settings.sample_seconds)
            classes[key].names.append(name)
            classes[key].stopped[name] = None
    return list(classes.values())


def transition_watts(group: NodeGroup) -> float:
    """Return what a node draws while it boots or stops: its full watts, but with its cards idle."""
    device = device_of(group)
    return max(group.idle_watts, group.full_watts - (device.swing_w if device and device.kind == "gpu" else 0.0))


def _empty_class(group: NodeGroup, sample_s: float) -> NodeClass:
    return NodeClass(
        names=[],
        spec=group,
        off_w=group.off_watts,
        idle_w=group.idle_watts - group.off_watts,
        swing_w=group.full_watts - group.idle_watts,
        transition_w=transition_watts(group) - group.off_watts,
        speed=group.speed,
        boot_s=_whole_samples(group.boot_seconds * SLOW_NODE_FACTOR, sample_s),
        stop_s=_whole_samples(group.stop_seconds * SLOW_NODE_FACTOR + HANDOVER_SECONDS, sample_s),
    )


def _whole_samples(seconds: float, sample_s: float) -> float:
    return max(1, math.ceil(seconds / sample_s)) * sample_s
