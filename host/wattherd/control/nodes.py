"""Node classes: nodes that the controller cannot tell apart, and so counts together.

Alike nodes behind the same meters form one class. All running nodes of a class have one duty, so most of a decision
costs the same for ten of them as for ten thousand.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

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
    kept: int = 0
    """How many of the running nodes may not be stopped."""
    duty: float = 0.0
    busy: float = 0.0
    """The running nodes' load, in whole nodes."""
    planned: float = 0.0
    """The load that duty is budgeted for: `busy`, and the idle nodes that work is about to reach."""

    @property
    def full_w(self) -> float:
        """Return what a busy node draws at duty 1, above off."""
        return self.idle_w + self.swing_w

    @property
    def efficiency(self) -> float:
        """Return the work for each watt of switching a node on."""
        return self.speed / self.full_w

    @property
    def duty_efficiency(self) -> float:
        """Return the work for each watt of duty."""
        return self.speed / max(self.swing_w, 1e-9)

    @property
    def on(self) -> int:
        """Return how many nodes are running or booting."""
        return len(self.running) + len(self.booting)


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
        for name in group.names:
            key = (alike, group.always_on, tuple(behind.get(name, ())))
            if key not in classes:
                classes[key] = _empty_class(group, site.settings.sample_seconds)
            classes[key].names.append(name)
            classes[key].stopped[name] = None
    return list(classes.values())


def _empty_class(group: NodeGroup, sample_s: float) -> NodeClass:
    return NodeClass(
        names=[],
        spec=group,
        off_w=group.off_watts,
        idle_w=group.idle_watts - group.off_watts,
        swing_w=group.full_watts - group.idle_watts,
        transition_w=group.full_watts - group.off_watts,
        speed=group.speed,
        boot_s=_whole_samples(group.boot_seconds * SLOW_NODE_FACTOR, sample_s),
        stop_s=_whole_samples(group.stop_seconds * SLOW_NODE_FACTOR + HANDOVER_SECONDS, sample_s),
    )


def _whole_samples(seconds: float, sample_s: float) -> float:
    return max(1, math.ceil(seconds / sample_s)) * sample_s
