"""The built-in engine, which needs only Python on its nodes."""

import dataclasses
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from wattherd_scheduler.api.cloud import CloudJob, Placement
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob, Demand, Engine, NodeStateCallback
from wattherd_scheduler.api.losses import stuck_alarms
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.api.outlook import Outlook
from wattherd_scheduler.api.usage import Payer, Use, read_usage
from wattherd_scheduler.builtin.core import planners
from wattherd_scheduler.builtin.jobs import BuiltinJobs
from wattherd_scheduler.builtin.loop import EngineLoop
from wattherd_scheduler.protocol.hardware import HardwareReport, SetLimits
from wattherd_scheduler.transport.connection import agent_alarms, hardware_reports, send_limits


class BuiltinEngine(Engine):
    """Keeps its queue in `folder`. `open` raises `QueueError` if that is too new or damaged.

    A long queue is loaded after `open` has returned, and damage that is found then is an alarm.
    """

    loop: EngineLoop

    def __init__(self, folder: Path, nodes: Sequence[NodeSpec], options: EngineOptions | None = None) -> None:
        self._folder, self._nodes, self._options = folder, nodes, options or EngineOptions()
        self._rented: Sequence[NodeSpec] = ()
        self._draining: frozenset[str] = frozenset()
        self._is_open = False
        self._configuring = threading.Lock()

    def open(self, on_node_state: NodeStateCallback) -> None:
        with self._configuring:
            self.loop = EngineLoop(self._folder, [*self._nodes, *self._rented], self._options, on_node_state)
            self.jobs = BuiltinJobs(self.loop)
            self._is_open = True

    def demand(self) -> Demand:
        return self.loop.demand

    def expect(self, node: str) -> None:
        self.loop.connections.expect(node)

    def vacate(self, node: str, reason: str, grace_seconds: float, done: Callable[[], None]) -> None:
        self.loop.connections.vacate(node, reason, grace_seconds, done)

    def drain(self, nodes: Collection[str]) -> None:
        """Give these nodes no more tasks, and notice to those of their tasks that could not save within the grace."""
        if (draining := frozenset(nodes)) != self._draining:
            self._draining = draining
            self.loop.post(partial(self.loop.scheduler.saving.drain, draining))

    def set_outlook(self, outlook: Outlook) -> None:
        self.loop.post(partial(self.loop.scheduler.saving.set_outlook, outlook))

    def set_duty(self, duty: Mapping[str, float], fallback: float) -> None:
        """Send the duty straight to the agents, however busy the queue is."""
        for name, agent in self.loop.connections.by_node.items():
            if not agent.spec.rented and (name in duty or agent.fallback != fallback):
                agent.set_duty(duty.get(name), fallback)
        self.loop.post(partial(self.loop.scheduler.set_duty, dict(duty)))

    def set_limits(self, limits: Mapping[str, SetLimits]) -> None:
        send_limits(self.loop.connections.by_node, limits)

    def hardware(self) -> Mapping[str, HardwareReport]:
        return hardware_reports(self.loop.connections.by_node)

    def account(
        self, watts: Mapping[str, float], why_work_waits: str, unavailable: Mapping[str, str] | None = None
    ) -> None:
        self.loop.power_reason, self.loop.state.unavailable = why_work_waits, unavailable or {}
        self.loop.post(partial(self.loop.scheduler.set_watts, dict(watts)))

    def usage(self) -> Mapping[Payer, Use]:
        self.loop.change(self.loop.state.charge_running)
        with self.loop.store.database.reading() as db:
            return read_usage(db)

    def close(self) -> None:
        self.loop.close()

    def reconfigure(self, nodes: Sequence[NodeSpec], options: EngineOptions) -> None:
        """Take a changed site. The tasks of a node that has left it run elsewhere."""
        with self._configuring:
            self._nodes, self._options = nodes, options
            self._configure()

    def rent(self, nodes: Sequence[NodeSpec]) -> None:
        with self._configuring:
            self._rented = [dataclasses.replace(spec, rented=True) for spec in nodes]
            self._configure()

    def rented_up(self) -> frozenset[str]:
        with self.loop.lock:
            return frozenset(n.name for n in self.loop.state.nodes.values() if n.spec.rented and n.takes_work)

    def cloud_jobs(self) -> Sequence[CloudJob]:
        with self.loop.lock:
            return planners.cloud_jobs(self.loop.state, self.loop.now())

    def steer(self, placements: Mapping[str, Placement]) -> None:
        self.loop.post(partial(planners.set_placements, self.loop.state, dict(placements)))

    def save(self, task: str) -> None:
        self.loop.post(partial(planners.save, self.loop.state, task))

    def move(self, task: str) -> None:
        self.loop.post(partial(planners.move, self.loop.state, task))

    def deadline_jobs(self) -> Sequence[DeadlineJob]:
        with self.loop.lock:
            return planners.deadline_jobs(self.loop.state)

    def limit_concurrency(self, limits: Mapping[str, ConcurrencyLimit]) -> None:
        self.loop.post(partial(planners.limit_concurrency, self.loop.state, dict(limits)))

    def node_errors(self) -> dict[str, str]:
        return {
            name: agent.error
            for name, agent in self.loop.connections.by_node.items()
            if agent.is_wanted and agent.error
        }

    def alarms(self) -> dict[str, str]:
        error = self.loop.load_error or self.loop.disk_error
        alarms = {"jobs": f"No job starts or is accepted, and control goes on: {error}"} if error else {}
        alarms |= stuck_alarms(list(self.loop.scheduler.saving.stuck))
        return alarms | agent_alarms(self.loop.connections.by_node.values())

    def _configure(self) -> None:
        if self._is_open:
            self.loop.connections.configure([*self._nodes, *self._rented], self._options)
