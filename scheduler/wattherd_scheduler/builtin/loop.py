"""The engine's thread: take all that has happened, decide, commit once, and only then tell anyone."""

import concurrent.futures
import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from wattherd_scheduler.api.engine import Demand, NodeStateCallback
from wattherd_scheduler.api.job_service import QueueError
from wattherd_scheduler.api.jobs import JobRequest, Unavailable
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.builtin.connections import AgentConnections
from wattherd_scheduler.builtin.core.demand import demand
from wattherd_scheduler.builtin.core.model import Job, RuntimeEstimate
from wattherd_scheduler.builtin.core.scheduler import Scheduler
from wattherd_scheduler.builtin.session import AgentSessions
from wattherd_scheduler.builtin.store.queue import QueueStore
from wattherd_scheduler.util.worker import Worker, call_guarded

log = logging.getLogger(__name__)
T = TypeVar("T")
Event = Callable[[float], object]
_TICK_SECONDS = 0.1
_UPKEEP_SECONDS = 60.0
LOAD_WAIT_SECONDS = 1.0
"""The start waits this long for the stored queue. A longer one is loaded while control goes on."""
_REPLY_TIMEOUT_SECONDS = 120.0
_MAX_RUNTIME_ESTIMATES = 1000


class EngineLoop:
    """Owns the scheduler, its store and its connections. Other threads `post` events, or read under `lock`."""

    def __init__(
        self, folder: Path, nodes: Sequence[NodeSpec], options: EngineOptions, news: NodeStateCallback
    ) -> None:
        self._epoch = time.time() - time.monotonic()
        self.store = QueueStore(folder)
        self.scheduler = Scheduler(nodes, options)
        self.state = self.scheduler.state
        self.sessions = AgentSessions(self.scheduler, self.store)
        self.connections = AgentConnections(self, news)
        self.lock = threading.Lock()
        """It is held while the state changes, and never while the disk syncs."""
        self.demand = Demand(busy={spec.name: 1.0 for spec in nodes})
        """Until the queue is loaded, no node counts as idle."""
        self.load_error = ""
        self.power_reason = ""
        self.disk_error = ""
        self.commits = 0
        self._committed = threading.Condition()
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._submissions: queue.SimpleQueue[tuple[Sequence[JobRequest], Future[list[str]]]] = queue.SimpleQueue()
        self._changes: queue.SimpleQueue[tuple[Event, Future[Any]]] = queue.SimpleQueue()
        self._awaiting_commit: list[tuple[Future[Any], object]] = []
        self._runtimes: dict[int, RuntimeEstimate] = {}
        self._next_tick = self._next_upkeep = 0.0
        self._closed = False
        self._worker = Worker("engine", self.step, retry=_TICK_SECONDS)
        self._loader = threading.Thread(target=self._load, name="queue loader", daemon=True)
        self._loader.start()
        self._loader.join(LOAD_WAIT_SECONDS)
        if self.load_error:
            self.store.database.close()
            raise QueueError(self.load_error)
        self.connections.configure(nodes, options)
        self.connections.start()
        self.post(self._seek_missed_nodes)

    def now(self) -> float:
        """Return seconds since the epoch, on a clock that does not jump."""
        return self._epoch + time.monotonic()

    def post(self, event: Event) -> None:
        if not self.load_error:
            self._events.put(event)

    def submit(self, requests: Sequence[JobRequest]) -> list[str]:
        return self._await_reply(self.submit_later(requests))

    def submit_later(self, requests: Sequence[JobRequest]) -> Future[list[str]]:
        """Hand jobs to the engine's next step. The future gets their ids once they are on disk."""
        future: Future[list[str]] = Future()
        self._submissions.put((requests, future))
        self.post(lambda now: None)
        return future

    def cancel(self, id: str, by: str) -> None:
        future: Future[None] = Future()

        def cancel(now: float) -> None:
            if future.set_running_or_notify_cancel():
                self._awaiting_commit.append((future, None))
                self.scheduler.cancel(id, by, now)

        self.post(cancel)
        self._await_reply(future)

    def change(self, make: Callable[[float], T]) -> T:
        """Call `make` on the engine's thread while all is stored, and return its answer once its changes are too."""
        future: Future[T] = Future()
        self._changes.put((make, future))
        self.post(lambda now: None)
        return self._await_reply(future)

    def await_commit(self, seen: int, timeout: float) -> bool:
        """Wait until there have been more commits than `seen`. Return False on a time-out or a close."""
        with self._committed:
            has_news = timeout > 0 and self._committed.wait_for(lambda: self.commits != seen or self._closed, timeout)
        return has_news and not self._closed

    def close(self) -> None:
        with self._committed:
            self._closed = True
            self._committed.notify_all()
        self._worker.stop()
        self.post(lambda now: None)
        if self._loader.is_alive():
            self.store.database.writer.interrupt()
            self._loader.join(30)
        self._worker.stop(timeout=30)
        self.connections.close()
        self.store.database.close()

    def _load(self) -> None:
        """Load the stored queue, and only then take the events that have come meanwhile."""
        try:
            with self.lock:
                self.store.restore(self.scheduler, self.now())
                self.demand = demand(self.state)
        except QueueError as error:
            self.load_error = str(error)
        except Exception:
            log.exception("the job queue could not be loaded")
            self.load_error = "the job queue could not be loaded; see the host's log"
        else:
            self._worker.start()

    def _seek_missed_nodes(self, now: float) -> None:
        self.connections.seek([name for name, node in self.state.nodes.items() if node.state == "away"])

    def _await_reply(self, future: Future[T]) -> T:
        if self.load_error:
            raise Unavailable(self.load_error)
        try:
            return future.result(0 if self._closed else _REPLY_TIMEOUT_SECONDS)
        except concurrent.futures.TimeoutError:
            fate = "Nothing was changed" if future.cancel() else "It may yet be carried out"
            raise Unavailable(f"the host is stopping or too busy. {fate}.") from None

    def step(self) -> None:
        """Wait for events or the next tick, apply them, place tasks, commit, and then send the orders and the news."""
        try:
            events = [self._events.get(timeout=max(0.0, self._next_tick - self.now()))]
        except queue.Empty:
            events = []
        self._make_change()
        self._accept()
        now = self.now()  # no node is given up at this time unless all that it had said by then has been heard
        events += [self._events.get() for _ in range(self._events.qsize())]
        with self.lock:
            for event in events:
                call_guarded(event, now)
            if is_tick := now >= self._next_tick:
                self._next_tick = now + _TICK_SECONDS
                self.scheduler.tick(now)
                self.sessions.replace_outdated_agents(now)
            if not self.disk_error:
                self.scheduler.settle(now)
            if is_tick or any(order.verb in ("running", "stopped", "vacated") for order in self.state.orders):
                self.demand = demand(self.state, self.sessions.unsent_tasks() if self.disk_error else ())
        self.sessions.take_orders()
        if is_tick or not self.disk_error:
            self._commit(now)
        self.connections.send_news(now)
        if not (self._submissions.empty() and self._changes.empty()):
            self.post(lambda now: None)

    def _make_change(self) -> None:
        """Make one of the changes that wait. It may read the database, which is not behind the scheduler now."""
        if self._changes.empty() or (self.state.changed_jobs and not self.disk_error):
            return
        make, future = self._changes.get()
        if not future.set_running_or_notify_cancel():
            return
        try:
            if self.disk_error:
                raise Unavailable(f"{self.disk_error}. Nothing was changed.")
            with self.lock:
                self._awaiting_commit.append((future, make(self.now())))
        except Exception as error:
            future.set_exception(error)

    def _accept(self) -> None:
        """Store the waiting submissions with one sync, and only then give them to the scheduler."""
        waiting = [self._submissions.get() for _ in range(self._submissions.qsize())]
        waiting = [(requests, future) for requests, future in waiting if future.set_running_or_notify_cancel()]
        if not waiting:
            return
        requests, now = [request for batch, _ in waiting for request in batch], self.now()
        try:
            if self.disk_error:
                raise OSError(self.disk_error)
            ids, accepted = self.store.accept(requests, now)
        except Exception as error:
            for _, future in waiting:
                future.set_exception(Unavailable(f"the host cannot store the job, and has not accepted it: {error}"))
            return
        asked = dict(zip(ids, requests, strict=True))
        with self.lock:
            for job, tasks in accepted:
                job.runtime = self._shared_runtime(asked[str(job.number)])
                self.state.add(job, tasks, self.store.ended_dependencies(job), now)
        answers = iter(ids)
        for batch, future in waiting:
            future.set_result([next(answers) for _ in batch])

    def _shared_runtime(self, request: JobRequest) -> RuntimeEstimate:
        """Return the run time estimate that all jobs of this owner with this command or function share."""
        if len(self._runtimes) > _MAX_RUNTIME_ESTIMATES:
            self._runtimes.clear()
        return self._runtimes.setdefault(
            hash((request.owner, tuple(request.command), request.function)), RuntimeEstimate()
        )

    def _commit(self, now: float) -> None:
        """Commit and send the orders. While the disk fails, nothing starts and agents keep what they finish."""
        ended: list[Job] | None = None
        try:
            if now >= self._next_upkeep:
                self._next_upkeep = now + _UPKEEP_SECONDS
                self._upkeep(now)
            ended = self.store.commit(self.scheduler)
        except (sqlite3.Error, OSError) as error:
            self.disk_error = f"the job queue cannot be written: {error}"
            return
        self.disk_error = ""
        self.sessions.flush(ended or [])
        while self._awaiting_commit:
            future, answer = self._awaiting_commit.pop()
            future.set_result(answer)
        if ended is not None:
            with self._committed:
                self.commits += 1
                self._committed.notify_all()

    def _upkeep(self, now: float) -> None:
        with self.lock:
            self.state.charge_running(now)
        self.store.purge(self.state.options.keep_days, now)
