"""The built-in engine's connections to its agents, which carry messages to the scheduler and its orders back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from wattherd_scheduler.api.engine import NodeStateCallback
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.builtin.core.model import Job
from wattherd_scheduler.builtin.core.scheduler import Scheduler
from wattherd_scheduler.builtin.session import AgentSession
from wattherd_scheduler.builtin.store.queue import QueueStore
from wattherd_scheduler.protocol.channel import Channel
from wattherd_scheduler.protocol.messages import Hello, Message
from wattherd_scheduler.transport.connection import AgentConnection, Disconnected, IncompatibleAgent, NoAgent

Post = Callable[[Callable[[float], object]], None]
_RENEW_SECONDS = 1.0
_INCOMPATIBLE_SECONDS = 150.0
"""The tasks of an agent that cannot be used are left to it for so long after each sign of life."""


class AgentConnections:
    """All the connections. Only `by_node`, `configure` and `close` may be used off the engine's thread."""

    def __init__(self, scheduler: Scheduler, store: QueueStore, post: Post, on_node_state: NodeStateCallback) -> None:
        self.by_node: dict[str, AgentConnection] = {}
        self._scheduler = scheduler
        self._nodes = scheduler.state.nodes
        self._store = store
        self._post = post
        self._on_node_state = on_node_state
        self._sessions: dict[str, AgentSession] = {}
        self._when_vacated: dict[str, list[Callable[[], None]]] = {}
        self._next_renewal = 0.0

    def configure(self, specs: Sequence[NodeSpec], options: EngineOptions) -> None:
        """Open and close connections to match the nodes, which the scheduler must be given first."""
        before, store = self.by_node, self._store
        make = partial(AgentConnection, queue_id=store.database.id, spool=store.files.spool, deliver=self._deliver)
        self.by_node = {spec.name: before.get(spec.name) or make(spec, options) for spec in specs}
        for spec in specs:
            connection = self.by_node[spec.name]
            connection.spec, connection.options = spec, options
            if spec.name not in before:
                known = self._nodes.get(spec.name)
                connection.is_wanted = bool(known and known.state == "away")
                if spec.rented:
                    self._post(partial(self.expect, spec.name))
                connection.open()
            elif channel := connection.channel:
                channel.send_first(connection.settings())
        for name in before.keys() - self.by_node.keys():
            self._post(partial(self._remove, before[name]))

    def close(self) -> None:
        for connection in self.by_node.values():
            connection.close()

    def expect(self, name: str, now: float) -> None:
        node, connection = self._nodes.get(name), self.by_node.get(name)
        if node and connection:
            if node.state == "up":
                self._tell_host(name, "running")
                return
            self._scheduler.expect(node, now)
            if node.state == "off":
                self._restart_session(name)
            connection.expect()

    def vacate(self, name: str, reason: str, grace_seconds: float, done: Callable[[], None], now: float) -> None:
        if name in self._nodes:
            self._when_vacated.setdefault(name, []).append(done)
            self._scheduler.vacate(self._nodes[name], reason, grace_seconds, now)
        else:
            done()

    def tick(self, now: float) -> None:
        if now >= self._next_renewal:
            self._next_renewal = now + _RENEW_SECONDS
            for name, connection in self.by_node.items():
                node = self._nodes.get(name)
                connection.is_wanted = bool(
                    node and (node.state != "off" or node.expected_until > now or node.spec.rented)
                )
                connection.close_if_silent()
                connection.renew_lease()
                if connection.is_outdated:
                    self._replace_if_idle(connection, now)

    def take_orders(self) -> list[Callable[[], None]]:
        """Make the messages, and return what the host is to be told after the commit."""
        state, callbacks = self._scheduler.state, list[Callable[[], None]]()
        orders, state.orders = state.orders, []
        for order in orders:
            if order.verb == "running" or order.verb == "stopped":
                callbacks.append(partial(self._tell_host, order.node, order.verb))
            elif session := self._sessions.get(order.node):
                session.carry_out(order)
            if order.verb == "running" and order.node in self.by_node:
                self.by_node[order.node].unlock_duty()
            if order.verb in ("stopped", "vacated") and order.node in self.by_node and order.node in self._nodes:
                self._went_off(order.node, was_vacated=order.verb == "vacated")
            if order.verb == "vacated":
                callbacks += self._when_vacated.pop(order.node, [])
        return callbacks

    def flush(self, ended: list[Job]) -> None:
        for session in self._sessions.values():
            session.flush(ended)

    def _tell_host(self, name: str, state: Literal["running", "stopped"]) -> None:
        if name in self._nodes and not self._nodes[name].spec.rented:
            self._on_node_state(name, state)

    def _went_off(self, name: str, was_vacated: bool) -> None:
        if not self._nodes[name].spec.rented:
            self.by_node[name].lock_duty_at_zero()
        if self._nodes[name].expected_until:
            self._restart_session(name)
        elif was_vacated:
            self.by_node[name].expect_stop()

    def _restart_session(self, name: str) -> None:
        """End a channel that has outlived its node's stop, so that the agent says hello again."""
        if session := self._sessions.get(name):
            session.channel.close()

    def _replace_if_idle(self, connection: AgentConnection, now: float) -> None:
        """Replace an outdated agent if it has no task. Its node counts as disconnected at once, so it gets none."""
        node, session = self._nodes.get(connection.spec.name), self._sessions.get(connection.spec.name)
        is_idle = node and node.state == "up" and not node.tasks
        if is_idle and session and session.channel is connection.channel and not connection.spec.rented:
            self._disconnected(connection.spec.name, session.channel, now)
            connection.replace_agent()

    def _remove(self, connection: AgentConnection, now: float) -> None:
        """Let go of a node that has left the site, giving its agent a moment to hear that its tasks are to end."""
        for done in self._when_vacated.pop(connection.spec.name, []):
            done()
        connection.close_soon()

    def _deliver(self, connection: AgentConnection, channel: Channel | None, messages: list[Message]) -> None:
        self._post(partial(self._receive, connection, channel, messages))

    def _receive(
        self, connection: AgentConnection, channel: Channel | None, messages: list[Message], now: float
    ) -> None:
        name = connection.spec.name
        node = (
            self._nodes.get(name) if self.by_node.get(name) is connection else None
        )  # a name may pass to another machine
        for message in messages:
            if isinstance(message, Disconnected):
                self._disconnected(name, channel, now)
            elif node and isinstance(message, NoAgent):
                self._scheduler.agent_gone(node, now)
            elif node and isinstance(message, IncompatibleAgent):
                self._scheduler.keep_waiting(node, _INCOMPATIBLE_SECONDS, now)
            elif node and channel:
                if isinstance(message, Hello):
                    self._sessions[name] = AgentSession(connection, channel, node, self._scheduler, self._store)
                session = self._sessions.get(name)
                if session and session.channel is channel:
                    session.receive(message, now)
            if message.file:
                message.file.unlink(missing_ok=True)

    def _disconnected(self, name: str, channel: Channel | None, now: float) -> None:
        session = self._sessions.get(name)
        if session and session.channel is channel:
            del self._sessions[name]
            if name in self._nodes:
                self._scheduler.agent_disconnected(self._nodes[name], now)
