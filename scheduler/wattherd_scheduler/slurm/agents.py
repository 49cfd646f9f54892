"""The lines to the nodes' agents. Duty goes this way, and so does not depend on slurmctld."""

import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from wattherd_scheduler.agent.slurm.throttle import SlurmOrders
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.protocol.framing import Frame
from wattherd_scheduler.slurm.lifecycle import ManagedNode, NodeLifecycle
from wattherd_scheduler.transport.connection import AgentConnection, Deliver

log = logging.getLogger(__name__)
EXPECT_SECONDS = 1800.0


class SlurmAgents:
    """To be used under the engine's lock."""

    def __init__(self, keeper: NodeLifecycle, spool: Path, deliver: Deliver) -> None:
        self.lines: dict[str, AgentConnection] = {}
        self._keeper, self._spool, self._deliver = keeper, spool, deliver
        self._told: dict[str, SlurmOrders] = {}
        self._expected: dict[str, float] = {}

    def configure(self, specs: Sequence[NodeSpec], options: EngineOptions) -> None:
        before, self.lines = self.lines, {}
        for spec in specs:
            line = before.pop(spec.name, None)
            self.lines[spec.name] = line or AgentConnection(spec, options, "slurm", self._spool, self._deliver)
            if line:
                line.spec, line.options = spec, options
                if link := line.channel:
                    link.send_first(line.settings())
            else:
                self._keeper.berths[spec.name] = ManagedNode(is_rented=spec.rented)
                self._keeper.returned.discard(spec.name)
                self.lines[spec.name].open()
        for name, line in before.items():
            self.tell([(name, SlurmOrders())], line)
            line.close_soon()
            if self._keeper.berths.pop(name).is_rented:
                self._keeper.returned.add(name)

    def expect(self, name: str, now: float) -> None:
        """A link that has outlived its node's stop ends, so that the agent says hello again."""
        line, self._expected[name] = self.lines[name], now + EXPECT_SECONDS
        if not self._keeper.berths[name].is_up and (link := line.channel):
            link.close()
        line.expect()

    def rest(self, name: str) -> None:
        self._expected.pop(name, None)
        if name in self.lines:
            self.lines[name].expect_stop()

    def tell(self, orders: Iterable[tuple[str, SlurmOrders]], line: AgentConnection | None = None) -> None:
        for name, order in orders:
            if order != self._told.get(name) and (link := (line or self.lines[name]).channel):
                self._told[name] = order
                link.send_first(Frame("slurm", order._asdict()))

    def pulse(self, fallback: float, now: float) -> None:
        """Renew each agent's lease, with the duty that it is to keep if the lease runs out."""
        for name, line in self.lines.items():
            berth = self._keeper.berths[name]
            berth.is_tried = berth.is_tried or bool(line.error)
            berth.is_expected = berth.is_expected and now < self._expected.get(name, -math.inf)
            is_wanted = berth.is_up or berth.is_rented or berth.is_expected
            if is_wanted and not line.is_wanted and not berth.reason:
                line.expect()
            line.is_wanted = is_wanted
            line.fallback = 1.0 if berth.is_rented else fallback
            line.close_if_silent()
            line.renew_lease()

    def hear(self, line: AgentConnection, message: Frame, now: float) -> bool:
        """Says whether anything has changed but the time asleep. No agent is trusted to be well formed."""
        name, keeper = line.spec.name, self._keeper
        if self.lines.get(name) is not line:
            return False
        berth = keeper.berths[name]
        before = _outline(berth)
        try:
            if message.kind == "hello":
                self._told.pop(name, None)
                keeper.hello(name, now)
            elif message.kind in ("unlinked", "gone"):
                keeper.unlinked(name, now, is_gone=message.kind == "gone")
            elif message.kind == "refused":
                line.error = f"its agent {str(message['why'])[:300]}"
            elif message.kind == "news":
                berth.pinned = str(message["pinned"])[:300]
                keeper.report(name, {int(id): min(max(0.0, float(s)), 1e9) for id, s in message["slurm"]}, now)
            elif message.kind == "leaving" and berth.is_up:
                keeper.stopping(name, str(message["reason"])[:100])
        except (KeyError, TypeError, ValueError, OverflowError):
            log.warning("%s: cannot take its %r message", name, message.kind[:20], exc_info=True)
            line.error = "its agent is of another version; restart the node"
        return before != _outline(berth)

    def close(self) -> None:
        for line in self.lines.values():
            line.close()


def _outline(berth: ManagedNode) -> tuple[object, ...]:
    return berth.is_linked, berth.is_up, berth.is_tried, berth.pinned, set(berth.jobs), bool(berth.leave)
