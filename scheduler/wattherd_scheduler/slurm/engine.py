"""The Slurm engine. One thread talks to Slurm, and another to the agents; the second never waits for the first."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from wattherd_scheduler.api.cloud import CloudJob, Placement
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob, Demand, Engine, NodeStateCallback
from wattherd_scheduler.api.losses import stuck_alarms
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.api.outlook import Outlook
from wattherd_scheduler.api.usage import Payer, Use
from wattherd_scheduler.protocol.channel import Channel
from wattherd_scheduler.protocol.hardware import HardwareReport, SetLimits
from wattherd_scheduler.protocol.messages import Message
from wattherd_scheduler.slurm.agents import SlurmAgents, agent_orders
from wattherd_scheduler.slurm.demand import current_demand, node_tiers
from wattherd_scheduler.slurm.jobs import SlurmJobs
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle
from wattherd_scheduler.slurm.poller import SlurmPoller
from wattherd_scheduler.slurm.snapshot import SlurmJob
from wattherd_scheduler.slurm.store import SlurmStore
from wattherd_scheduler.transport.connection import AgentConnection, agent_alarms, hardware_reports, send_limits
from wattherd_scheduler.util.worker import Worker

_RENEW_SECONDS = 1.0
_BUSY_SECONDS, _IDLE_SECONDS = 0.1, 0.5
_CHECKPOINT_SECONDS = 10.0


class SlurmEngine(Engine):
    """Leaves the queue to Slurm, and keeps its own records of the jobs in `folder`."""

    def __init__(self, folder: Path, nodes: Sequence[NodeSpec], options: EngineOptions) -> None:
        self._folder, self._nodes = folder, nodes
        self._lock = threading.RLock()
        self._lifecycle = NodeLifecycle(lambda *_: None, options.lost_seconds, options.slurm.checkpoint_seconds)
        self._agents = SlurmAgents(self._lifecycle, folder, self._deliver)
        self._worker = Worker("slurm agents", self.step, retry=_IDLE_SECONDS)
        self._poller = SlurmPoller(folder, options, self._lifecycle, self._lock, self._worker.wake)
        self._demand = Demand()
        self._fallback = self._renewed_at = 0.0
        self._rented: Sequence[NodeSpec] = ()
        self._is_open = False

    def open(self, on_node_state: NodeStateCallback) -> None:
        self._lifecycle.on_node_state = on_node_state
        self._poller.store = SlurmStore(self._folder)
        self.jobs = SlurmJobs(self._poller, self._folder)
        self._is_open = True
        self.reconfigure(self._nodes, self._poller.options)
        self._poller.start()
        self._worker.start()

    def demand(self) -> Demand:
        return self._demand

    def expect(self, node: str) -> None:
        with self._lock:
            if node in self._lifecycle.nodes:
                self._lifecycle.expect(node)
                self._agents.expect(node, time.monotonic())
        self._worker.wake()

    def vacate(self, node: str, reason: str, grace_seconds: float, done: Callable[[], None]) -> None:
        """Vacate the node. If it turns out to have a job that may not be requeued, report it as "running" again."""

        def on_vacated() -> None:
            with self._lock:
                self._agents.expect_stop(node)
            done()

        with self._lock:
            if node in self._lifecycle.nodes:
                self._lifecycle.vacate(node, reason, grace_seconds, on_vacated, time.monotonic())
            else:
                self._lifecycle.callbacks.append(done)
        self._poller.poll_soon()
        self._worker.wake()

    def drain(self, nodes: Collection[str]) -> None:
        """Have Slurm start no more jobs on these nodes."""
        if (draining := frozenset(nodes)) != self._lifecycle.draining and not self._lifecycle.is_released:
            self._lifecycle.draining = draining
            self._poller.poll_soon()

    def set_outlook(self, outlook: Outlook) -> None:
        """Keep the outlook for the estimates. Slurm places the jobs without it."""
        self._poller.outlook = outlook.starting_at(time.time())

    def set_duty(self, duty: Mapping[str, float], fallback: float) -> None:
        with self._lock:
            if fallback != self._fallback:
                self._fallback = fallback
                self._agents.renew_leases(fallback, time.monotonic())
            for name in duty.keys() & self._lifecycle.nodes.keys():
                self._lifecycle.nodes[name].duty = duty[name]
        self._worker.wake()

    def set_limits(self, limits: Mapping[str, SetLimits]) -> None:
        """Send the limits, or while the nodes are handed back to Slurm, have the administrator's put back."""
        is_released = self._lifecycle.is_released
        send_limits(self._agents.connections, dict.fromkeys(limits, SetLimits()) if is_released else limits)

    def hardware(self) -> Mapping[str, HardwareReport]:
        return hardware_reports(self._agents.connections.copy())

    def account(
        self, watts: Mapping[str, float], why_work_waits: str, unavailable: Mapping[str, str] | None = None
    ) -> None:
        """Charge each job what its cards draw, and share the rest of each node's draw by cores."""
        rest, by_job = dict(watts), defaultdict[str, float](float)
        for name, report in self.hardware().items():
            for job, on_cards in report.watts_by_holder().items() if name in rest else ():
                rest[name] = max(0.0, rest[name] - on_cards)
                by_job[job] += on_cards
        self._poller.watts, self._poller.store.card_watts, self._poller.power_reason = rest, by_job, why_work_waits

    def usage(self) -> Mapping[Payer, Use]:
        return self._poller.store.usage()

    def reconfigure(self, nodes: Sequence[NodeSpec], options: EngineOptions) -> None:
        with self._lock:
            self._nodes, self._poller.options = nodes, options
            self._poller.specs = {spec.name: spec for spec in (*nodes, *self._rented)}
            self._lifecycle.lost_seconds = options.lost_seconds
            self._lifecycle.checkpoint_seconds = options.slurm.checkpoint_seconds
            if self._is_open:
                self._agents.configure([*nodes, *self._rented], options)
        self._poller.poll_soon()

    def rent(self, nodes: Sequence[NodeSpec]) -> None:
        with self._lock:
            if list(nodes) != list(self._rented):
                self._rented = nodes
                self.reconfigure(self._nodes, self._poller.options)

    def rented_up(self) -> frozenset[str]:
        with self._lock:
            nodes = ((spec.name, self._lifecycle.nodes.get(spec.name)) for spec in self._rented)
            return frozenset(name for name, node in nodes if node and node.is_up and node.was_in_service)

    def cloud_jobs(self) -> Sequence[CloudJob]:
        return self._poller.cloud_jobs

    def steer(self, courses: Mapping[str, Placement]) -> None:
        if courses != self._poller.placements:
            self._poller.placements = dict(courses)
            self._poller.poll_soon()

    def save(self, task: str) -> None:
        self._act_on(task, self._lifecycle.checkpoint)

    def move(self, task: str) -> None:
        self._act_on(task, self._lifecycle.evict)

    def deadline_jobs(self) -> Sequence[DeadlineJob]:
        """Return none, since Slurm decides when a job starts."""
        return ()

    def limit_concurrency(self, limits: Mapping[str, ConcurrencyLimit]) -> None:
        """Do nothing, since there are no deadline jobs to hold back."""

    def node_errors(self) -> dict[str, str]:
        return {name: each.error for name, each in self._agents.connections.items() if each.is_wanted and each.error}

    def alarms(self) -> dict[str, str]:
        alarms = {"slurm": error} if (error := self._poller.alarm) else {}
        return alarms | stuck_alarms(self._lifecycle.snapshot.stuck) | agent_alarms(self._agents.connections.values())

    def close(self) -> None:
        with self._lock:
            self._worker.stop()
            self._agents.renew_leases(self._fallback, time.monotonic())
        self._poller.close()
        time.sleep(_BUSY_SECONDS)  # for the last fallback duty to leave
        self._agents.close()

    def _act_on(self, task: str, act: Callable[[SlurmJob, float, float], None]) -> None:
        with self._lock:
            for job in self._lifecycle.snapshot.running:
                if job.label == task and job.may_requeue:
                    act(job, self._lifecycle.checkpoint_seconds or _CHECKPOINT_SECONDS, time.monotonic())
        self._worker.wake()

    def _deliver(self, connection: AgentConnection, channel: Channel | None, messages: list[Message]) -> None:
        with self._lock:
            changes = [self._agents.receive(connection, message, time.monotonic()) for message in messages]
        if any(changes):
            self._worker.wake()
            self._poller.poll_soon()

    def step(self) -> float:
        """Advance the nodes' states, send the agents their orders, and return the seconds until the next step."""
        lifecycle, poller, agents, now = self._lifecycle, self._poller, self._agents, time.monotonic()
        with self._lock:
            if now - self._renewed_at >= _RENEW_SECONDS:
                self._renewed_at = now
                agents.renew_leases(self._fallback, now)
            lifecycle.tick(now)
            for name, orders in agent_orders(lifecycle, poller.cluster, poller.granted, now):
                agents.send(agents.connections[name], orders)
            demand = current_demand(lifecycle, poller.pending, lifecycle.seconds_asleep(), now)
            demand = demand._replace(tiers=node_tiers(lifecycle, poller.store.tiers))
            if demand != self._demand:  # the controller skips work while it is given the same object
                self._demand = demand
            for name, node in lifecycle.nodes.items() if lifecycle.is_released else ():
                if not node.is_up and not node.is_expected:
                    lifecycle.expect(name)
                    agents.expect(name, now)
            if lifecycle.callbacks or lifecycle.requeues(now):
                poller.poll_soon()
            is_vacating = any(node.departure for node in lifecycle.nodes.values())
            is_busy = is_vacating or lifecycle.checkpointing or lifecycle.evictions
            callbacks, lifecycle.callbacks = lifecycle.callbacks, []
        for callback in callbacks:
            callback()
        time.sleep(2 * (time.monotonic() - now))  # leaves the interpreter to the control loop most of the time
        return _BUSY_SECONDS if is_busy else _IDLE_SECONDS
