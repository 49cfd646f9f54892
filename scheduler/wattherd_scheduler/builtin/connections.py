"""The lines to all nodes, and the way of messages and orders between them and the scheduler."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from wattherd_scheduler.api.engine import NodeNews
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.builtin.core.model import Job
from wattherd_scheduler.builtin.core.scheduler import Scheduler
from wattherd_scheduler.builtin.session import AgentSession
from wattherd_scheduler.builtin.store.queue import QueueStore
from wattherd_scheduler.protocol.channel import Channel
from wattherd_scheduler.protocol.framing import Frame
from wattherd_scheduler.transport.connection import AgentConnection

Post = Callable[[Callable[[float], object]], None]
_PULSE_SECONDS = 1.0


class AgentConnections:
    """For the engine's thread, but for `lines`, `configure` and `close`."""

    def __init__(self, scheduler: Scheduler, store: QueueStore, post: Post, news: NodeNews) -> None:
        self.lines: dict[str, AgentConnection] = {}
        self._scheduler = scheduler
        self._nodes = scheduler.state.nodes
        self._store = store
        self._post = post
        self._news = news
        self._liaisons: dict[str, AgentSession] = {}
        self._when_vacated: dict[str, list[Callable[[], None]]] = {}
        self._next_pulse = 0.0

    def configure(self, specs: Sequence[NodeSpec], options: EngineOptions) -> None:
        """The scheduler must have these nodes before it hears from them."""
        before, store = self.lines, self._store
        make = partial(AgentConnection, queue_id=store.database.id, spool=store.files.spool, deliver=self._deliver)
        self.lines = {spec.name: before.get(spec.name) or make(spec, options) for spec in specs}
        for spec in specs:
            line = self.lines[spec.name]
            line.spec, line.options = spec, options
            if spec.name not in before:
                known = self._nodes.get(spec.name)
                line.is_wanted = bool(known and known.state == "away")
                if spec.rented:
                    self._post(partial(self.expect, spec.name))
                line.open()
            elif link := line.channel:
                link.send_first(line.settings())
        for name in before.keys() - self.lines.keys():
            self._post(partial(self._dismiss, before[name]))

    def close(self) -> None:
        for line in self.lines.values():
            line.close()

    def expect(self, name: str, now: float) -> None:
        node, line = self._nodes.get(name), self.lines.get(name)
        if node and line:
            if node.state == "up":
                self._tell_host(name, "running")
                return
            self._scheduler.expect(node, now)
            if node.state == "off":
                self._start_afresh(name)
            line.expect()

    def vacate(self, name: str, reason: str, grace_seconds: float, done: Callable[[], None], now: float) -> None:
        if name in self._nodes:
            self._when_vacated.setdefault(name, []).append(done)
            self._scheduler.vacate(self._nodes[name], reason, grace_seconds, now)
        else:
            done()

    def tick(self, now: float) -> None:
        if now >= self._next_pulse:
            self._next_pulse = now + _PULSE_SECONDS
            for name, line in self.lines.items():
                node = self._nodes.get(name)
                line.is_wanted = bool(node and (node.state != "off" or node.expected_until > now or node.spec.rented))
                line.close_if_silent()
                line.renew_lease()

    def take_orders(self) -> list[Callable[[], None]]:
        """Make the messages, and return what the host is to be told after the commit."""
        state, callbacks = self._scheduler.state, list[Callable[[], None]]()
        orders, state.orders = state.orders, []
        for order in orders:
            if order.verb == "running" or order.verb == "stopped":
                callbacks.append(partial(self._tell_host, order.node, order.verb))
            elif liaison := self._liaisons.get(order.node):
                liaison.carry_out(order)
            if order.verb in ("stopped", "vacated") and order.node in self.lines and order.node in self._nodes:
                self._went_off(order.node, was_vacated=order.verb == "vacated")
            if order.verb == "vacated":
                callbacks += self._when_vacated.pop(order.node, [])
        return callbacks

    def flush(self, ended: list[Job]) -> None:
        for liaison in self._liaisons.values():
            liaison.flush(ended)

    def _tell_host(self, name: str, state: Literal["running", "stopped"]) -> None:
        if name in self._nodes and not self._nodes[name].spec.rented:
            self._news(name, state)

    def _went_off(self, name: str, was_vacated: bool) -> None:
        if not self._nodes[name].spec.rented:
            self.lines[name].duty = 0.0
        if self._nodes[name].expected_until:
            self._start_afresh(name)
        elif was_vacated:
            self.lines[name].expect_stop()

    def _start_afresh(self, name: str) -> None:
        """A link that has outlived its node's stop ends, so that the agent says hello again."""
        if liaison := self._liaisons.get(name):
            liaison.link.close()

    def _dismiss(self, line: AgentConnection, now: float) -> None:
        """The node has left the site. Its agent is given a moment to hear that its tasks are to end."""
        for done in self._when_vacated.pop(line.spec.name, []):
            done()
        line.close_soon()

    def _deliver(self, line: AgentConnection, link: Channel | None, messages: list[Frame]) -> None:
        self._post(partial(self._hear, line, link, messages))

    def _hear(self, line: AgentConnection, link: Channel | None, messages: list[Frame], now: float) -> None:
        name = line.spec.name
        node = self._nodes.get(name) if self.lines.get(name) is line else None  # a name may pass to another machine
        for message in messages:
            if message.kind == "unlinked":
                self._unlinked(name, link, now)
            elif message.kind == "refused":
                line.error = f"its agent {str(message.fields.get('why'))[:300]}"
            elif node and message.kind == "gone":
                self._scheduler.agent_gone(node, now)
            elif node and link:
                if message.kind == "hello":
                    self._liaisons[name] = AgentSession(line, link, node, self._scheduler, self._store)
                liaison = self._liaisons.get(name)
                if liaison and liaison.link is link and not liaison.is_deaf:
                    liaison.hear(message, now)
            if message.file:
                message.file.unlink(missing_ok=True)

    def _unlinked(self, name: str, link: Channel | None, now: float) -> None:
        liaison = self._liaisons.get(name)
        if liaison and liaison.link is link:
            del self._liaisons[name]
            if name in self._nodes:
                self._scheduler.agent_disconnected(self._nodes[name], now)
