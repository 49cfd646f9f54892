"""The connections to the nodes' agents. Duty is sent through these, so it does not depend on slurmctld."""

import math
from collections.abc import Sequence
from pathlib import Path

from wattherd_scheduler.agent.slurm.throttle import SlurmOrders
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.protocol.messages import ControlSlurm, Heartbeat, Hello, Leaving, Message
from wattherd_scheduler.slurm.lifecycle import ManagedNode, NodeLifecycle
from wattherd_scheduler.transport.connection import AgentConnection, Deliver, Disconnected, NoAgent

EXPECT_SECONDS = 1800.0


class SlurmAgents:
    """Sends orders to the agents, and passes what they say to the lifecycle. Use it under the engine's lock."""

    def __init__(self, lifecycle: NodeLifecycle, spool: Path, deliver: Deliver) -> None:
        self.connections: dict[str, AgentConnection] = {}
        self._lifecycle, self._spool, self._deliver = lifecycle, spool, deliver
        self._sent: dict[str, SlurmOrders] = {}
        self._expected_until: dict[str, float] = {}

    def configure(self, specs: Sequence[NodeSpec], options: EngineOptions) -> None:
        before, self.connections = self.connections, {}
        for spec in specs:
            if connection := before.pop(spec.name, None):
                connection.spec, connection.options = spec, options
                if channel := connection.channel:
                    channel.send_first(connection.settings())
            else:
                self._lifecycle.nodes[spec.name] = ManagedNode(is_rented=spec.rented)
                self._lifecycle.ended_instances.discard(spec.name)
                connection = AgentConnection(spec, options, "slurm", self._spool, self._deliver)
                connection.open()
            self.connections[spec.name] = connection
        for name, connection in before.items():
            self.send(connection, SlurmOrders())
            connection.close_soon()
            if self._lifecycle.nodes.pop(name).is_rented:
                self._lifecycle.ended_instances.add(name)

    def expect(self, name: str, now: float) -> None:
        """Keep trying to reach the node. A channel that outlived its stop is closed, so the agent says hello again."""
        connection, self._expected_until[name] = self.connections[name], now + EXPECT_SECONDS
        if not self._lifecycle.nodes[name].is_up and (channel := connection.channel):
            channel.close()
        connection.expect()

    def expect_stop(self, name: str) -> None:
        self._expected_until.pop(name, None)
        if name in self.connections:
            self.connections[name].expect_stop()

    def send(self, connection: AgentConnection, orders: SlurmOrders) -> None:
        """Send the orders, unless the agent has them already."""
        if orders != self._sent.get(connection.spec.name) and (channel := connection.channel):
            self._sent[connection.spec.name] = orders
            channel.send_first(ControlSlurm(orders._asdict()))

    def renew_leases(self, fallback: float, now: float) -> None:
        """Renew each agent's lease, with the duty that it is to keep if the lease runs out."""
        for name, connection in self.connections.items():
            node = self._lifecycle.nodes[name]
            node.was_tried = node.was_tried or bool(connection.error)
            node.is_expected = node.is_expected and now < self._expected_until.get(name, -math.inf)
            is_wanted = node.is_up or node.is_rented or node.is_expected
            if is_wanted and not connection.is_wanted and node.stop_reason is None:
                connection.expect()
            connection.is_wanted = is_wanted
            connection.fallback = 1.0 if node.is_rented else fallback
            connection.close_if_silent()
            connection.renew_lease()

    def receive(self, connection: AgentConnection, message: Message, now: float) -> bool:
        """Take a message and return whether it changed more than the time asleep."""
        name, lifecycle = connection.spec.name, self._lifecycle
        if self.connections.get(name) is not connection:
            return False
        node = lifecycle.nodes[name]
        before = _summary(node)
        if isinstance(message, Hello):
            self._sent.pop(name, None)
            lifecycle.agent_connected(name, now)
        elif isinstance(message, Disconnected | NoAgent):
            lifecycle.agent_disconnected(name, now, is_gone=isinstance(message, NoAgent))
        elif isinstance(message, Heartbeat):
            node.pinned = message.pinned[:300]
            lifecycle.agent_reported(name, dict(message.slurm), now)
            if connection.is_outdated and node.is_up and not (node.jobs or node.departure or node.is_rented):
                connection.replace_agent()
        elif isinstance(message, Leaving) and node.is_up:
            lifecycle.agent_stopping(name, message.reason[:100])
        return before != _summary(node)

    def close(self) -> None:
        for connection in self.connections.values():
            connection.close()


def _summary(node: ManagedNode) -> tuple[object, ...]:
    return node.is_connected, node.is_up, node.was_tried, node.pinned, set(node.jobs), bool(node.departure)
