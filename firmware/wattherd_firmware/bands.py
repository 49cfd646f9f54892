"""What a board does by itself: it holds each rule of its table.

A rule takes a load from some meters, less what some nodes draw, and its bands say how many of its nodes may be on at
that load. A rule that has no meters, or whose meters are silent, allows its safe count.
"""

from wattherd_firmware.schemas import DOWN, ON, RUNNING, STOPPED, UNKNOWN, UP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wattherd_firmware.nodes import BoardNode, NodeSet

DAY_MS = 86_400_000
CALM_SAMPLES = 6
"""A board with no host wakes a node when there has been room for it in so many samples in a row."""


def allowed(rule: "dict[str, Any]", powers: "dict[int, int]", nodes: "list[BoardNode]", busy: bool) -> int:
    """Return how many of the rule's nodes may be on. `busy` takes the metered nodes to be at full power."""
    if not rule["meters"] or any(meter not in powers for meter, _ in rule["meters"]):
        safe: int = rule["safe"]
        return safe
    load = sum(powers[meter] * sign for meter, sign in rule["meters"]) - sum(nodes[n].draw(busy) for n in rule["less"])
    return max([0] + [count for up_to, count in rule["bands"] if load <= up_to])


def _on(rule: "dict[str, Any]", nodes: "list[BoardNode]") -> int:
    return sum(nodes[n].state in ON + UP for n in rule["nodes"])


class Fallback:
    """Holds the rules while no host does. Only a standalone board, for which `wakes` is set, also wakes nodes."""

    def __init__(self, node_set: "NodeSet", rules: "list[dict[str, Any]]", wakes: bool) -> None:
        self._node_set, self._rules, self._wakes = node_set, rules, wakes
        self._before = [len(rule["nodes"]) for rule in rules]
        self._calm = 0

    def sample(self, powers: "dict[int, int]", now: int, act: bool) -> None:
        """Take the meters' fresh readings. One reading alone sheds nothing, since it may be a kettle or a lift."""
        nodes, calm = self._node_set.nodes, self._calm
        self._calm = 0
        for n, rule in enumerate(self._rules):
            count = allowed(rule, powers, nodes, rule["busy"])
            if act:
                self._shed(rule, max(count, self._before[n]), now)
            self._before[n] = count
        node = self._candidate(powers, now) if act and self._wakes else None
        if node and calm + 1 < CALM_SAMPLES:
            self._calm = calm + 1
        elif node:
            node.starts_refilled = max(node.starts_refilled, now) + DAY_MS // _half_budget(node)
            self._node_set.wake(node, now, "the bands have room")

    def _shed(self, rule: "dict[str, Any]", count: int, now: int) -> None:
        nodes = self._node_set.nodes
        excess = _on(rule, nodes) - count
        for n in reversed(rule["nodes"]):
            if excess > 0 and nodes[n].state == RUNNING and nodes[n].switched:
                self._node_set.stop(nodes[n], now, f"the bands allow {count}")
                excess -= 1

    def _candidate(self, powers: "dict[int, int]", now: int) -> "BoardNode | None":
        """Return the first stopped node that has a start left, and room in every rule that covers it."""
        nodes = self._node_set.nodes
        if any(node.state in DOWN + UNKNOWN for node in nodes):
            return None
        full = [rule["nodes"] for rule in self._rules if _on(rule, nodes) >= allowed(rule, powers, nodes, False)]
        for n, node in enumerate(nodes):
            starts = _half_budget(node)
            has_start = node.starts_refilled - now <= (starts - 1) * (DAY_MS // starts)
            if node.state == STOPPED and has_start and not any(n in covered for covered in full):
                return node
        return None


def _half_budget(node: "BoardNode") -> int:
    """Return how many starts may be made at once. They refill over a day, so no 24 hours have over twice as many."""
    starts: int = max(1, node.kind[5] // 2)
    return starts
