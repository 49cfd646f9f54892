"""What it means for the built-in engine's nodes to be handed back."""

import dataclasses
from pathlib import Path

from wattherd.control.messages import Alarm
from wattherd_scheduler.api.nodes import NodeSpec

RELEASED_FILE = "released"
"""While the data folder has this file, the host switches and throttles nothing."""
RELEASED = Alarm("released", "The nodes are handed back, and no limit is held; wattherd node take ends that.")


def is_released(data: Path) -> bool:
    return (data / RELEASED_FILE).exists()


def handed_back(spec: NodeSpec) -> NodeSpec:
    """Return the node with an agent that obeys no board, stops no machine, and limits no device or foreign work."""
    freed = {"board": None, "stop_command": "", "limited": "", "govern": ()}
    return dataclasses.replace(spec, system={**spec.system, **freed})
