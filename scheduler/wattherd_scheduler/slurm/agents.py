"""The nodes' agents: the orders for each, and the connections that carry them without the help of slurmctld."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wattherd_scheduler.agent.slurm.throttle import SUSPENDED, SlurmOrders
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.protocol.messages import SLURM_QUEUE, ControlSlurm, Heartbeat, Hello, Leaving, Message
from wattherd_scheduler.slurm.lifecycle import ManagedNode, NodeLifecycle, why_not_evictable
from wattherd_scheduler.transport.connection import AgentConnection, Deliver, Disconnected, NoAgent

EXPECT_SECONDS = 1800.0
REGISTER_AGAIN_SECONDS = 5.0
"""While Slurm shows a running node as powered down, its slurmd is made to register this often."""


class ClusterInfo(NamedTuple):
    """What the agents need to know of Slurm's configuration."""

    name: str = ""
    pid_file: str = ""
    scontrol: str = "scontrol"


def job_duties(lifecycle: NodeLifecycle) -> dict[int, float]:
    """Return each running job's duty. It is the lowest of its nodes' duties, so that it is the same on all."""
    running, lowest = lifecycle.snapshot.running, dict[int, float]()
    for job in running:
        nodes = (lifecycle.nodes.get(name) for name in job.nodes)
        own = min((node.duty for node in nodes if node and not node.is_rented), default=1.0)
        lowest[job.leader or job.id] = min(lowest.get(job.leader or job.id, 1.0), own)
    found = {job.id: lowest[job.leader or job.id] for job in running}
    found |= dict.fromkeys(lifecycle.checkpointing, 1.0)
    return found | {job.id: SUSPENDED for job in running if job.state in ("SUSPENDED", "STOPPED")}


def agent_orders(
    lifecycle: NodeLifecycle, cluster: ClusterInfo, granted: Mapping[int, int], now: float
) -> Iterator[tuple[str, SlurmOrders]]:
    """Yield each connected node with its orders. `granted` has the minutes added to each job's time limit."""
    duties = job_duties(lifecycle)
    for name, node in lifecycle.nodes.items():
        if not node.is_connected:
            continue
        in_slurm, jobs, slurmd = lifecycle.snapshot.nodes.get(name), lifecycle.jobs_on(name), ("", 0)
        if node.is_up and in_slurm and "powered_down" in in_slurm.flags and not lifecycle.is_stale:
            slurmd = cluster.pid_file.replace("%n", name), int(1 + (now - node.since) / REGISTER_AGAIN_SECONDS)
        if lifecycle.is_released:
            yield name, SlurmOrders(slurmd=slurmd)
            continue
        # A node that is leaving counts at full power, so its jobs may as well end quickly.
        duty = 1.0 if node.is_rented or (node.departure and node.departure.jobs is not None) else node.duty
        orders = SlurmOrders(
            cluster=cluster.name,
            duty=duty,
            duties=[(job.id, duties[job.id]) for job in jobs if duties[job.id] != duty],
            wide=[job.id for job in jobs if len(job.nodes) > 1 or job.leader],
            movable=[job.id for job in jobs if not why_not_evictable([job])],
            saving=[job.id for job in jobs if job.checkpoints],
            save=[job.id for job in jobs if job.id in lifecycle.checkpointing],
            slurmd=slurmd,
            granted=[(job.id, granted[job.id]) for job in jobs if job.id in granted],
            scontrol=cluster.scontrol,
        )
        yield name, orders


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
                connection = AgentConnection(spec, options, SLURM_QUEUE, self._spool, self._deliver)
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
