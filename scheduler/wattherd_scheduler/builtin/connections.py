"""The built-in engine's connections to its agents, and the news of nodes, which never waits for the queue.

Whether a node is up follows from its agent's messages and the host's orders alone. So each such event goes to two
schedulers: at once to one that has no jobs, and through the engine's thread to the one that has them. The first gives
the host its news and the agents their orders to vacate, however long the second is busy.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Literal, Protocol

from wattherd_scheduler.api.engine import NodeStateCallback
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.builtin.core.model import Node
from wattherd_scheduler.builtin.core.scheduler import Scheduler
from wattherd_scheduler.builtin.session import INCOMPATIBLE_SECONDS, AgentSessions
from wattherd_scheduler.builtin.store.queue import QueueStore
from wattherd_scheduler.protocol.channel import Channel
from wattherd_scheduler.protocol.messages import Hello, Leaving, Message, Vacate, Vacated
from wattherd_scheduler.transport.connection import AgentConnection, Disconnected, IncompatibleAgent, NoAgent
from wattherd_scheduler.util.worker import Worker, call_guarded

NodeEvent = Callable[[Scheduler, Node, float], object]
COMMIT_WAIT_SECONDS = 0.1
"""News waits so long for the engine's thread to store the results, and update the demand, that came with it."""
_TICK_SECONDS = 0.1
_RENEW_SECONDS = 1.0


class QueueThread(Protocol):
    """The engine's thread, as the connections see it."""

    scheduler: Scheduler
    sessions: AgentSessions
    store: QueueStore

    def now(self) -> float: ...

    def post(self, event: Callable[[float], object]) -> None: ...


class AgentConnections:
    """All the connections. Any thread may call any method, and none of them waits for the engine's thread."""

    def __init__(self, queue: QueueThread, on_node_state: NodeStateCallback) -> None:
        self.by_node: dict[str, AgentConnection] = {}
        self._queue = queue
        self._on_node_state = on_node_state
        self._tracker = Scheduler((), EngineOptions())
        self._nodes = self._tracker.state.nodes
        self._greeted: dict[str, Channel] = {}
        """The open channels on which an agent has said hello."""
        self._when_vacated: dict[str, list[Callable[[], None]]] = {}
        self._news: deque[tuple[float, Callable[[], None]]] = deque()
        self._next_renewal = 0.0
        self._lock, self._news_lock = threading.RLock(), threading.Lock()
        self._worker = Worker("node news", self.step, _TICK_SECONDS)

    def start(self) -> None:
        self._worker.start()

    def configure(self, specs: Sequence[NodeSpec], options: EngineOptions) -> None:
        """Give both schedulers the nodes, and open and close connections to match."""
        store = self._queue.store
        make = partial(AgentConnection, queue_id=store.database.id, spool=store.files.spool, deliver=self._deliver)
        with self._lock:
            self._tracker.configure(specs, options, self._queue.now())
            self._queue.post(partial(self._queue.scheduler.configure, specs, options))
            before = self.by_node
            self.by_node = {spec.name: before.get(spec.name) or make(spec, options) for spec in specs}
            for spec in specs:
                connection = self.by_node[spec.name]
                connection.spec, connection.options = spec, options
                if spec.name not in before:
                    if spec.rented:
                        self.expect(spec.name)
                    connection.open()
                elif channel := connection.channel:
                    channel.send_first(connection.settings())
            for name in before.keys() - self.by_node.keys():
                self._remove(before[name])

    def close(self) -> None:
        self._worker.stop(timeout=5)
        for connection in self.by_node.values():
            connection.close()

    def seek(self, names: Iterable[str]) -> None:
        """Try these nodes often, since the stored queue has tasks running on them."""
        for connection in filter(None, map(self.by_node.get, names)):
            connection.is_wanted = True
            if connection.error:
                connection.expect()

    def expect(self, name: str) -> None:
        with self._lock:
            node = self._nodes.get(name)
            if node and node.state == "up":
                self._announce(name, "running")
            elif node:
                self._tell_both(name, Scheduler.expect)
                if node.state == "off":
                    self._restart_session(name)
                self.by_node[name].expect()

    def vacate(self, name: str, reason: str, grace_seconds: float, done: Callable[[], None]) -> None:
        with self._lock:
            if name in self._nodes:
                self._when_vacated.setdefault(name, []).append(done)
                self._tell_both(name, lambda scheduler, node, now: scheduler.vacate(node, reason, grace_seconds, now))
            else:
                self._add_news(done)

    def step(self) -> None:
        """Give up on the nodes whose time has run out, renew the leases, and send the news that has waited enough."""
        with self._lock:
            now = self._queue.now()
            self._tracker.tick(now)
            self._carry_out_orders()
            if now >= self._next_renewal:
                self._next_renewal = now + _RENEW_SECONDS
                for name, connection in self.by_node.items():
                    connection.is_wanted = self._is_wanted(self._nodes[name], now)
                    connection.close_if_silent()
                    connection.renew_lease()
        self.send_news(now - COMMIT_WAIT_SECONDS)

    def send_news(self, until: float) -> None:
        """Tell the host, in order, all that happened up to this time."""
        with self._news_lock:
            while self._news and self._news[0][0] <= until:
                call_guarded(self._news.popleft()[1])

    def _is_wanted(self, node: Node, now: float) -> bool:
        stored = self._queue.scheduler.state.nodes.get(node.name)
        is_missed = stored is not None and stored.state == "away"
        return node.state != "off" or node.expected_until > now or node.spec.rented or is_missed

    def _deliver(self, connection: AgentConnection, channel: Channel | None, messages: list[Message]) -> None:
        name = connection.spec.name
        with self._lock:
            is_current = self.by_node.get(name) is connection  # a name may pass to another machine
            self._queue.post(partial(self._queue.sessions.receive, connection, is_current, channel, messages))
            for message in messages if is_current else ():
                self._track(self._nodes[name], channel, message, self._queue.now())
                self._carry_out_orders()

    def _track(self, node: Node, channel: Channel | None, message: Message, now: float) -> None:
        """Apply a message that bears on whether the node is up. `AgentSessions` does the same for the queue."""
        tracker, is_greeted = self._tracker, channel is not None and self._greeted.get(node.name) is channel
        match message:
            case Hello() if channel:
                self._greeted[node.name] = channel
                tracker.agent_connected(node, (), now, now)
            case Leaving() if is_greeted:
                tracker.leaving(node, message.reason, message.grace, now)
            case Vacated() if is_greeted:
                tracker.vacated(node, (), now)
            case Disconnected() if is_greeted:
                del self._greeted[node.name]
                tracker.agent_disconnected(node, now)
            case NoAgent():
                tracker.agent_gone(node, now)
            case IncompatibleAgent():
                tracker.keep_waiting(node, INCOMPATIBLE_SECONDS, now)

    def _tell_both(self, name: str, event: NodeEvent) -> None:
        self._tell_queue(name, event)
        event(self._tracker, self._nodes[name], self._queue.now())
        self._carry_out_orders()

    def _tell_queue(self, name: str, event: NodeEvent) -> None:
        scheduler = self._queue.scheduler
        self._queue.post(lambda now: event(scheduler, scheduler.state.nodes[name], now))

    def _carry_out_orders(self) -> None:
        orders, self._tracker.state.orders = self._tracker.state.orders, []
        for order in orders:
            name = order.node
            if order.verb == "vacate" and (channel := self._greeted.get(name)):
                channel.send_first(Vacate(order.seconds, self._nodes[name].spec.suspends))
            elif order.verb == "running":
                self.by_node[name].unlock_duty()
                self._announce(name, "running")
            elif order.verb == "stopped":
                self._went_off(name, was_vacated=False)
                self._announce(name, "stopped")
            elif order.verb == "vacated":
                self._went_off(name, was_vacated=True)
                for done in self._when_vacated.pop(name, []):
                    self._add_news(done)

    def _announce(self, name: str, state: Literal["running", "stopped"]) -> None:
        if not self._nodes[name].spec.rented:
            self._add_news(partial(self._on_node_state, name, state))

    def _add_news(self, callback: Callable[[], None]) -> None:
        self._news.append((self._queue.now(), callback))
        self._queue.post(lambda now: None)

    def _went_off(self, name: str, was_vacated: bool) -> None:
        self._tell_queue(name, Scheduler.agent_gone)  # a scheduler that came late to the node would wait longer
        if not self._nodes[name].spec.rented:
            self.by_node[name].lock_duty_at_zero()
        if self._nodes[name].expected_until:
            self._restart_session(name)
        elif was_vacated:
            self.by_node[name].expect_stop()

    def _restart_session(self, name: str) -> None:
        """End a channel that has outlived its node's stop, so that the agent says hello again."""
        if channel := self._greeted.get(name):
            channel.close()

    def _remove(self, connection: AgentConnection) -> None:
        """Let go of a node that has left the site, giving its agent a moment to hear that its tasks are to end."""
        self._greeted.pop(connection.spec.name, None)
        for done in self._when_vacated.pop(connection.spec.name, []):
            self._add_news(done)
        self._queue.post(lambda now: connection.close_soon())
