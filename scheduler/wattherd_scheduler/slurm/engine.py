"""The Slurm engine. One thread talks to Slurm, and another to the agents; the second never waits for the first."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from wattherd_scheduler.api.cloud import CloudJob, Placement
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob, Demand, Engine, NodeNews
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.protocol.channel import Channel
from wattherd_scheduler.protocol.framing import Frame
from wattherd_scheduler.slurm import demand, orders
from wattherd_scheduler.slurm.agents import SlurmAgents
from wattherd_scheduler.slurm.commands import SlurmClient
from wattherd_scheduler.slurm.jobs import SlurmJobs
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle
from wattherd_scheduler.slurm.poller import SlurmPoller
from wattherd_scheduler.slurm.queue import SlurmJob
from wattherd_scheduler.slurm.store import SlurmStore
from wattherd_scheduler.transport.connection import AgentConnection

log = logging.getLogger(__name__)
_PULSE_SECONDS = 1.0
_HURRY_SECONDS = 0.1
_SAVE_SECONDS = 10.0


class SlurmEngine(Engine):
    """Keeps its records in `folder`. `open` may raise `QueueError`."""

    def __init__(self, folder: Path, nodes: Sequence[NodeSpec], options: EngineOptions) -> None:
        slurm = SlurmClient(options.slurm)
        self._folder, self._nodes, self._options = folder, nodes, options
        self._lock = threading.RLock()
        self._keeper = NodeLifecycle(
            lambda node, state: self._news(node, state), options.lost_seconds, slurm.options.checkpoint_seconds
        )
        self._agents = SlurmAgents(self._keeper, folder, self._deliver)
        self._stir = threading.Event()
        self._poller = SlurmPoller(folder, slurm, self._keeper, self._lock, self._stir.set)
        self._demand = Demand()
        self._fallback = 0.0
        self._rented: Sequence[NodeSpec] = ()
        self._is_open = self._closed = False

    def open(self, on_node_state: NodeNews) -> None:
        self._news = on_node_state
        ledger = SlurmStore(self._folder)
        self.jobs = SlurmJobs(ledger, self._poller, self._folder)
        self._is_open = True
        self.reconfigure(self._nodes, self._options)
        self._poller.open(ledger)
        threading.Thread(target=self._run, name="slurm agents", daemon=True).start()

    def demand(self) -> Demand:
        return self._demand

    def expect(self, node: str) -> None:
        with self._lock:
            if node in self._keeper.berths:
                self._keeper.expect(node)
                self._agents.expect(node, time.monotonic())
        self._stir.set()

    def vacate(self, node: str, reason: str, grace_seconds: float, done: Callable[[], None]) -> None:
        """A node that turns out to have a job that may not be requeued stays, and is told as "running" again."""

        def left() -> None:
            with self._lock:
                self._agents.rest(node)
            done()

        with self._lock:
            if node in self._keeper.berths:
                self._keeper.vacate(node, reason, grace_seconds, left, time.monotonic())
            else:
                self._keeper.calls.append(done)
        self._poller.hurry()
        self._stir.set()

    def drain(self, nodes: Collection[str]) -> None:
        """These nodes are to go off when their jobs have ended, so Slurm is to start no more on them."""
        if (surplus := frozenset(nodes)) != self._keeper.surplus and not self._keeper.is_released:
            self._keeper.surplus = surplus
            self._poller.hurry()

    def set_duty(self, duty: Mapping[str, float], fallback: float) -> None:
        with self._lock:
            if fallback != self._fallback:
                self._fallback = fallback
                self._agents.pulse(fallback, time.monotonic())
            for name in duty.keys() & self._keeper.berths.keys():
                self._keeper.berths[name].duty = duty[name]
        self._stir.set()

    def account(self, watts: Mapping[str, float], why_work_waits: str) -> None:
        self._poller.watts, self._poller.power_reason = watts, why_work_waits

    def reconfigure(self, nodes: Sequence[NodeSpec], options: EngineOptions) -> None:
        with self._lock:
            self._nodes, self._options = nodes, options
            self._poller.options = options
            self._poller.slurm = SlurmClient(options.slurm)
            self._poller.specs = {spec.name: spec for spec in (*nodes, *self._rented)}
            self._keeper.lost_seconds = options.lost_seconds
            self._keeper.save_seconds = self._poller.slurm.options.checkpoint_seconds
            if self._is_open:
                self._agents.configure([*nodes, *self._rented], options)
        self._poller.hurry()

    def rent(self, nodes: Sequence[NodeSpec]) -> None:
        with self._lock:
            if list(nodes) != list(self._rented):
                self._rented = nodes
                self.reconfigure(self._nodes, self._options)

    def rented_up(self) -> frozenset[str]:
        with self._lock:
            berths = ((spec.name, self._keeper.berths.get(spec.name)) for spec in self._rented)
            return frozenset(name for name, berth in berths if berth and berth.is_up and berth.has_worked)

    def cloud_jobs(self) -> Sequence[CloudJob]:
        return self._poller.cloud_jobs

    def steer(self, courses: Mapping[str, Placement]) -> None:
        if courses != self._poller.courses:
            self._poller.courses = dict(courses)
            self._poller.hurry()

    def save(self, task: str) -> None:
        self._act_on(task, self._keeper.save)

    def move(self, task: str) -> None:
        self._act_on(task, self._keeper.evict)

    def deadline_jobs(self) -> Sequence[DeadlineJob]:
        """Slurm decides when a job starts."""
        return ()

    def limit_concurrency(self, limits: Mapping[str, ConcurrencyLimit]) -> None:
        """There are no flexible jobs to hold back."""

    def node_errors(self) -> dict[str, str]:
        return {name: line.error for name, line in self._agents.lines.items() if line.is_wanted and line.error}

    def alarms(self) -> dict[str, str]:
        return {"slurm": error} if (error := self._poller.trouble) else {}

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._agents.pulse(self._fallback, time.monotonic())
        self._stir.set()
        self._poller.close()
        time.sleep(_HURRY_SECONDS)  # for the last fallback duty to leave
        self._agents.close()

    def _act_on(self, task: str, act: Callable[[SlurmJob, float, float], None]) -> None:
        with self._lock:
            for job in self._keeper.picture.running:
                if job.label == task and job.may_requeue:
                    act(job, self._keeper.save_seconds or _SAVE_SECONDS, time.monotonic())
        self._stir.set()

    def _deliver(self, line: AgentConnection, link: Channel | None, messages: list[Frame]) -> None:
        with self._lock:
            changes = [self._agents.hear(line, message, time.monotonic()) for message in messages]
        if any(changes):
            self._stir.set()
            self._poller.hurry()

    def _run(self) -> None:
        pulsed = 0.0
        while not self._closed:
            self._stir.clear()
            began, is_busy = time.monotonic(), False
            try:
                with self._lock:
                    if began - pulsed >= _PULSE_SECONDS:
                        pulsed = began
                        self._agents.pulse(self._fallback, began)
                    is_busy = self._turn(began)
                    calls, self._keeper.calls = self._keeper.calls, []
                for call in calls:
                    call()
            except Exception:  # duty must go on being sent
                log.exception("the Slurm engine's turn failed, and will be tried again")
            time.sleep(2 * (time.monotonic() - began))
            self._stir.wait(_HURRY_SECONDS if is_busy else _PULSE_SECONDS / 2)

    def _turn(self, now: float) -> bool:
        """Says whether nodes or jobs are on their way out."""
        keeper, poller = self._keeper, self._poller
        keeper.advance(now)
        self._agents.tell(orders.orders(keeper, poller.facts, now))
        if (fresh := demand.demand(keeper, poller.waiting, orders.asleep(keeper), now)) != self._demand:
            self._demand = fresh
        for name, berth in keeper.berths.items() if keeper.is_released else ():
            if not berth.is_up and not berth.is_expected:
                keeper.expect(name)
                self._agents.expect(name, now)
        if keeper.calls or keeper.requeues(now):
            poller.hurry()
        return bool(keeper.saves or keeper.evictions) or any(berth.leave for berth in keeper.berths.values())
