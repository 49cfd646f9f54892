"""Which nodes can run one task together."""

from collections.abc import Iterable

from wattherd_scheduler.api.nodes import Shape
from wattherd_scheduler.builtin.core.model import Node

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def gang_groups(shape: Shape, nodes: Iterable[Node]) -> list[list[Node]]:
    """Return the sets of nodes that could form a gang of this shape, each in the given order.

    A gang's nodes are of one architecture, and can reach each other. An unknown architecture may be any.
    """
    networks: dict[tuple[bool, bool], list[Node]] = {}
    for node in nodes:
        networks.setdefault((node.spec.rented, node.spec.peer_address in _LOOPBACK), []).append(node)
    found = [
        [node for node in network if node.capacity.arch in (arch, "")]
        for network in networks.values()
        for arch in sorted({node.capacity.arch for node in network} - {""}) or [""]
    ]
    return [group for group in found if len(group) >= shape.width]
