"""The controller's saved state, as JSON, and its migration from earlier versions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from wattherd.control.node_states import NodeStates
from wattherd.control.power_model import PowerModel
from wattherd.control.rules import LimitRule
from wattherd.control.sharing import NodeAllocator
from wattherd.control.topology import Topology
from wattherd.errors import UserError

VERSION = 3


def dump_state(
    nodes: NodeStates, model: PowerModel, topology: Topology, limits: Sequence[LimitRule], by_node: NodeAllocator | None
) -> dict[str, Any]:
    """Return all that a restart must not forget."""
    return {
        "version": VERSION,
        "nodes": nodes.dump_state(),
        "watts": model.dump_state(),
        "meters": {meter.name: meter.dump_state() for meter in reversed(topology.meters)},
        "loads": {key: zone.dump_state() for key, zone in topology.zones.items()},
        "limits": {rule.key: rule.dump_state() for rule in limits},
        "settings": by_node.dump_state() if by_node else {},
    }


def load_state(
    state: Mapping[str, Any],
    nodes: NodeStates,
    model: PowerModel,
    topology: Topology,
    limits: Sequence[LimitRule],
    by_node: Callable[[], NodeAllocator],
) -> None:
    """Take back whatever still applies to the site, which may have changed."""
    version = state.get("version")
    if version not in (1, 2, VERSION):
        raise UserError(f"the controller's saved state has version {version}, not {VERSION}; upgrade wattherd")
    try:
        if version == 1:
            state = _from_version_1(state)
        nodes.load_state(state["nodes"])
        if version == VERSION and state["settings"]:
            by_node().load_state(state["settings"])
        model.load_state(state["watts"])
        for meter in topology.meters:
            if meter.name in state["meters"]:
                meter.load_state(state["meters"][meter.name])
        for key, zone in topology.zones.items():
            if key in state["loads"]:
                zone.load_state(state["loads"][key])
        for rule in limits:
            if rule.key in state["limits"]:
                rule.load_state(state["limits"][rule.key])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"the controller's saved state is damaged ({error!r}); restore it from a backup") from None


def _from_version_1(state: Mapping[str, Any]) -> dict[str, Any]:
    """Migrate a state that knows no timing and no time of day, and in which each window kept its own last draw."""
    loads = {}
    for key, load in state["loads"].items():
        meter = "None" if key == "building" else key.rpartition(":")[0]
        windows = (each for name, each in state["limits"].items() if name.startswith(f"{meter}/") and "time" in each)
        window = next(windows, {"time": None, "last_total": 0.0})
        learnt = {
            "jumps": {"largest": load["rise"], "surprises": load["rise"], "slots": []},
            "profile": [],
            "profile_sums": [0.0, 0.0],
        }
        loads[key] = {**load, **learnt, "time": window["time"], "last_total": window["last_total"], "counter": None}
    limits = {key: {**each, "assumed": [0.0, 0.0, 0.0]} for key, each in state["limits"].items()}
    return {**state, "meters": {}, "loads": loads, "limits": limits}
