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
    """How many of the rule's nodes may be on. `busy` takes the nodes in the meters' load to be at full power."""
    if not rule["meters"] or any(meter not in powers for meter, _ in rule["meters"]):
        safe: int = rule["safe"]
        return safe
    load = sum(powers[meter] * sign for meter, sign in rule["meters"]) - sum(nodes[n].draw(busy) for n in rule["less"])
    return max([0] + [count for up_to, count in rule["bands"] if load <= up_to])


def _on(rule: "dict[str, Any]", nodes: "list[BoardNode]") -> int:
    return sum(nodes[n].state in ON + UP for n in rule["nodes"])


class Fallback:
    def __init__(self, herd: "NodeSet", rules: "list[dict[str, Any]]", wakes: bool) -> None:
        self._herd, self._rules, self._wakes = herd, rules, wakes
        self._before = [len(rule["nodes"]) for rule in rules]
        self._calm = 0

    def sample(self, powers: "dict[int, int]", now: int, act: bool) -> None:
        """Take the meters' fresh readings. One reading alone sheds nothing, since it may be a kettle or a lift."""
        nodes, calm = self._herd.nodes, self._calm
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
            node.rested = max(node.rested, now) + DAY_MS // _half_budget(node)
            self._herd.wake(node, now, "the bands have room")

    def _shed(self, rule: "dict[str, Any]", count: int, now: int) -> None:
        nodes = self._herd.nodes
        excess = _on(rule, nodes) - count
        for n in reversed(rule["nodes"]):
            if excess > 0 and nodes[n].state == RUNNING and nodes[n].switched:
                self._herd.stop(nodes[n], now, f"the bands allow {count}")
                excess -= 1

    def _candidate(self, powers: "dict[int, int]", now: int) -> "BoardNode | None":
        """The first stopped node that has a start left, and room in every rule that covers it."""
        nodes = self._herd.nodes
        if any(node.state in DOWN + UNKNOWN for node in nodes):
            return None
        full = [rule["nodes"] for rule in self._rules if _on(rule, nodes) >= allowed(rule, powers, nodes, False)]
        for n, node in enumerate(nodes):
            starts = _half_budget(node)
            rested = node.rested - now <= (starts - 1) * (DAY_MS // starts)
            if node.state == STOPPED and rested and not any(n in covered for covered in full):
                return node
        return None


def _half_budget(node: "BoardNode") -> int:
    """Half of a day's starts may be made at once, and they come back over a day, so no 24 hours have more than all."""
    starts: int = max(1, node.kind[5] // 2)
    return starts
