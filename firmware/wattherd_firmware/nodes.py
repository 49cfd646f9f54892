"""A board's nodes: their states, and the wake packets and stop messages that change them."""

from binascii import unhexlify

from wattherd_firmware import protocol, schemas
from wattherd_firmware.protocol import RETRY_MS, Message, Refused, Responder
from wattherd_firmware.schemas import ASLEEP, DOWN, OFF, ON, RUNNING, STOPPED, STUCK, UNKNOWN, UP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wattherd_firmware.hardware import Hardware

DISCOVERY_MS = 5000
"""After a boot or a lost link, a node that has not been heard for this long is stopped."""
LOST_MS = 15_000
QUIET_MS = 3000
"""The shortest silence after which a node that said that it was stopping is off."""
WAKE_AGAIN_MS = 2000
HAND_OVER_MS = 300_000
"""A node that is still heard so long after its stop message has failed to stop."""
SLACK_MS = 30_000
RETRY_FAILED_MS = 600_000
_WORDS = {
    STOPPED: "is stopped",
    RUNNING: "is running",
    ASLEEP: "did not wake",
    STUCK: "did not stop",
    DOWN: "is stopping",
    UP: "is waking",
}


class BoardNode:
    def __init__(self, name: str, board_key: bytes, now: int) -> None:
        self.link = Responder(name, protocol.node_key(board_key, name))
        self.state, self.since = UNKNOWN, now
        self.heard = self.sent = now
        self.stopping = False
        self.address: object = None
        self.mac = ""
        self.kind: list[Any] = []
        self.switched = False
        self.starts_refilled = 0
        """When its budget of starts is whole again. Only a board with no host counts them."""

    def draw(self, busy: bool) -> int:
        """Return the node's modelled power in tenths of a watt: off, idle or, if `busy`, full."""
        power: int = self.kind[0 if self.state in OFF + UNKNOWN else 2 if busy else 1]
        return power


class NodeSet:
    def __init__(self, hardware: "Hardware", key: bytes, log: "Callable[[str], None]") -> None:
        self._hardware, self._key, self._log = hardware, key, log
        self.nodes: list[BoardNode] = []
        self._by_name: dict[str, BoardNode] = {}
        self._next = 0
        self.changed = False

    def set_table(self, table: "dict[str, Any]", now: int) -> None:
        """Take a new table. Nodes that stay in it keep their state."""
        self.nodes = []
        for name, mac, kind, switched in table["nodes"]:
            node = self._by_name.get(name) or BoardNode(name, self._key, now)
            node.mac, node.kind, node.switched = mac, table["kinds"][kind], switched
            self.nodes.append(node)
        self._by_name = {node.link.name: node for node in self.nodes}

    def states(self) -> str:
        return "".join([node.state for node in self.nodes])

    def wake(self, node: BoardNode, now: int, why: str) -> None:
        if node.state in OFF:
            self._set(node, UP, now, why)
            node.sent = now - WAKE_AGAIN_MS

    def stop(self, node: BoardNode, now: int, why: str) -> None:
        if node.state in ON and node.switched:
            self._set(node, DOWN, now, why)
            node.sent, node.stopping = now - RETRY_MS, False

    def forget(self, now: int) -> None:
        """Mark every node's state as unknown, since with no link its silence tells nothing."""
        for node in self.nodes:
            node.state, node.since = UNKNOWN, now

    def hear(self, message: Message, address: object, now: int) -> None:
        """Take a node's boot message, and answer it."""
        node = self._by_name.get(message.name)
        if node is None:
            raise Refused("stranger")
        body = message.open(node.link.key, schemas.BOOT)
        if not node.link.admit(message):
            self._hardware.send(node.link.greeting(message, protocol.STAY, {}), address)
            return
        node.address, node.heard, node.stopping = address, now, body["stopping"]
        if node.state == DOWN and body["failed"]:
            self._set(node, STUCK, now)
        elif node.state in OFF + UNKNOWN + UP:
            self._set(node, DOWN if node.stopping and node.state != UP else RUNNING, now)
        self._answer(node, now)

    def tick(self, now: int) -> None:
        """Look after one node. That paces the packets, of which a board's network stack can hold only a few."""
        if not self.nodes:
            return
        self._next = (self._next + 1) % len(self.nodes)
        node = self.nodes[self._next]
        if node.state == UP:
            self._tick_waking(node, now)
        elif node.state == DOWN:
            self._tick_stopping(node, now)
        elif node.state in ON and now - node.heard > LOST_MS:
            self._set(node, STOPPED, now, "no longer heard")
        elif node.state == UNKNOWN and now - node.since > DISCOVERY_MS:
            self._set(node, STOPPED, now)
        elif node.state in ASLEEP + STUCK and now - node.since > RETRY_FAILED_MS:
            self._set(node, STOPPED if node.state == ASLEEP else RUNNING, now)

    def _tick_waking(self, node: BoardNode, now: int) -> None:
        if now - node.since > 2 * node.kind[3] + SLACK_MS:
            self._set(node, ASLEEP, now)
        elif node.mac and now - node.sent >= WAKE_AGAIN_MS:
            node.sent = now
            self._hardware.send(
                b"\xff" * 6 + unhexlify(node.mac) * 16, self._hardware.address(node.kind[6], node.kind[7])
            )

    def _tick_stopping(self, node: BoardNode, now: int) -> None:
        if now - node.heard > max(node.kind[4], QUIET_MS if node.stopping else LOST_MS):
            self._set(node, STOPPED, now)
        elif node.heard - node.since > HAND_OVER_MS + node.kind[4]:
            self._set(node, STUCK, now)
        elif not node.stopping and now - node.sent >= RETRY_MS:
            self._answer(node, now)

    def _answer(self, node: BoardNode, now: int) -> None:
        node.sent = now
        self._hardware.send(node.link.answer(protocol.STOP if node.state == DOWN else protocol.STAY, {}), node.address)

    def _set(self, node: BoardNode, state: str, now: int, why: str = "") -> None:
        if node.state != UNKNOWN:
            self._log(node.link.name + " " + _WORDS[state] + (": " + why if why else ""))
        node.state, node.since = state, now
        self.changed = True
