"""The agent's tasks: those that wait for a core, and a thread for each that runs."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from wattherd_scheduler.agent import terminal
from wattherd_scheduler.agent.attempt import AgentContext, AgentJob, Attempt, AttemptEnd
from wattherd_scheduler.agent.command import CommandAttempt
from wattherd_scheduler.agent.function import FunctionAttempt, WorkerPool
from wattherd_scheduler.agent.gang.first import FirstAttempt
from wattherd_scheduler.agent.gang.member import MemberAttempt
from wattherd_scheduler.protocol.gang import Introduce
from wattherd_scheduler.protocol.messages import (
    AttemptKey,
    DescribeJob,
    Drop,
    Evict,
    JobFile,
    RunTask,
    Save,
    Signal,
    Standby,
    Vacated,
)
from wattherd_scheduler.protocol.terminal import TerminalRequest

_QUEUE_SECONDS = 0.5
"""A task that has not begun by then goes back to the host, which may have a better place for it."""


class TaskRunner:
    """Starts the host's tasks as cores come free. Any thread may call any method."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._workers = WorkerPool(context)
        self._jobs: dict[int, AgentJob] = {}
        self._files: dict[str, Path] = {}
        """Files that came ahead of their job or task."""
        self._queue: deque[Attempt] = deque()
        self._running: dict[AttemptKey, Attempt] = {}
        self._busy_cores = 0
        self._cores_of: dict[Attempt, int] = {}
        """What each running attempt took when it began. Its job may be changed while it ends."""
        self._is_open = True
        self._lock = threading.RLock()

    def take_file(self, message: JobFile) -> None:
        if message.file:
            self._files[message.key] = message.file

    def take_job(self, message: DescribeJob) -> None:
        number, files, self._files = message.fields["job"], self._files, {}
        with self._lock:
            if number in self._jobs:
                job = self._jobs[number]
                job.fields, job.is_over, job.identity = message.fields, False, None  # its owner may have changed it
                _delete(files)
            else:
                self._jobs[number] = AgentJob(message.fields, message.data, files)

    def take_task(self, message: RunTask) -> None:
        checkpoint = self._files.pop(message.checkpoint or "", None)
        with self._lock:
            job = self._jobs[message.job]
            if message.gang and message.gang[0][0] == self._context.name:
                kind = terminal.GangTerminalAttempt if job.fields.get("terminal") else FirstAttempt
                self._queue.append(kind(self._context, job, message, checkpoint))
            elif message.gang:
                self._queue.append(MemberAttempt(self._context, job, message))
            elif job.fields.get("terminal"):
                self._queue.append(terminal.TerminalAttempt(self._context, job, message, checkpoint))
            elif job.fields["command"]:
                self._queue.append(CommandAttempt(self._context, job, message, checkpoint))
            else:
                self._queue.append(FunctionAttempt(self._context, job, message, checkpoint, self._workers))
            if not self._is_open:
                self._give_back()

    def start_more(self) -> None:
        with self._lock:
            for attempt in iter(self._next, None):
                threading.Thread(target=self._work, args=(attempt,), daemon=True).start()

    def stand_by(self, message: Standby) -> None:
        threading.Thread(target=self._workers.keep_ready, args=(self._jobs[message.job],), daemon=True).start()

    def introduce(self, message: Introduce) -> None:
        with self._lock:
            for attempt in (*self._queue, *self._running.values()):
                if isinstance(attempt, FirstAttempt) and attempt.report.key == message.key:
                    attempt.introduce(message)

    def save(self, message: Save) -> None:
        if attempt := self._running.get(message.key):
            attempt.save()

    def send_signal(self, message: Signal) -> None:
        if attempt := self._running.get(message.key):
            attempt.send_signal(message.name, message.target)

    def serve_terminal(self, request: TerminalRequest) -> None:
        """Answer the request. This may wait for output, so it needs a thread of its own."""
        reply = terminal.answer(self._running.get(request.key), request)
        if channel := self._context.outbox.channel:
            channel.send_first(reply)

    def evict(self, message: Evict) -> None:
        if attempt := self._running.get(message.key):
            deadline = time.monotonic() + message.grace
            attempt.evict(deadline, freeze=False, may_finish=False, keeps_duty=bool(message.keeps_duty))

    def drop(self, message: Drop) -> None:
        """Forget these attempts and jobs, and kill those that still run."""
        keys = {AttemptKey(*pair) for pair in message.attempts}
        with self._lock:
            for key in keys:
                self._context.outbox.drop(key)
                if key in self._running:
                    self._running[key].cancel()
            for attempt in [attempt for attempt in self._queue if attempt.report.key in keys]:
                self._queue.remove(attempt)
                attempt.finish(AttemptEnd("returned"))
            for number in self._jobs.keys() & set(message.jobs):
                self._jobs[number].is_over = True

    def forget_all(self) -> None:
        with self._lock:
            self.drop(Drop(self._context.outbox.keys(), jobs=()))
            while self._jobs:
                _delete(self._jobs.popitem()[1].files)

    def reopen(self) -> None:
        """Take tasks again, and thaw frozen ones. Unused jobs may go, since a new connection sends each again."""
        with self._lock:
            self._is_open = True
            for attempt in self._running.values():
                attempt.stay()
            for job in self._jobs.values():
                job.is_over = True
            _delete(self._files)

    def vacate(self, grace_seconds: float, freeze: bool, may_finish: bool) -> Callable[[], None]:
        """Take no more tasks, and evict those that run. Return a function that waits for them and tells the host."""
        last = time.monotonic() + grace_seconds
        with self._lock:
            self._is_open = False
            self._give_back()
            attempts = list(self._running.values())
            for attempt in attempts:
                attempt.evict(last - min(3.0, grace_seconds / 5), freeze, may_finish)

        def finish() -> None:
            for attempt in attempts:
                attempt.settled.wait(max(0.0, last - time.monotonic()))
            if not self._is_open:
                frozen = [attempt.report.key.task for attempt in attempts if attempt.is_frozen]
                self._context.outbox.send(Vacated(frozen))

        return finish

    def tick(self, has_host: bool) -> None:
        with self._lock:
            if has_host and self._queue and time.monotonic() - self._queue[0].arrived > _QUEUE_SECONDS:
                self._give_back()
            in_use = {attempt.job for attempt in (*self._queue, *self._running.values())}
            for number in [number for number, job in self._jobs.items() if job.is_over and job not in in_use]:
                _delete(self._jobs.pop(number).files)
        self._workers.reap_idle()

    def progress(self) -> list[tuple[str, int, float]]:
        with self._lock:
            return [(*key, attempt.progress) for key, attempt in self._running.items() if attempt.progress is not None]

    def overall_progress(self) -> tuple[str, float] | None:
        """Return a name for the tasks on the cards, or else for all, and their mean progress if each tells it."""
        with self._lock:
            attempts = [each for each in self._running.values() if each.cards or not self._context.cards.count]
        shares = [each.progress for each in attempts if each.progress is not None]
        if not shares or len(shares) < len(attempts):
            return None
        return " ".join(f"{each.order.task}.{each.order.attempt}" for each in attempts), sum(shares) / len(shares)

    def pids(self) -> list[int]:
        with self._lock:
            return [attempt.pid for attempt in self._running.values() if attempt.pid]

    def close(self) -> None:
        with self._lock:
            for attempt in self._running.values():
                if attempt.tree:
                    attempt.tree.kill()
        self._workers.reap_idle(after_seconds=0.0)

    def _give_back(self) -> None:
        while self._queue:
            self._queue.popleft().finish(AttemptEnd("returned"))

    def _next(self) -> Attempt | None:
        if not self._queue or self._context.throttle.duty == 0:
            return None
        cores = self._queue[0].job.fields["cores"]
        if self._busy_cores and self._busy_cores + cores > self._context.settings.cores:
            return None
        cards = self._context.cards.take(self._queue[0].report.key.task, self._queue[0].job.fields["resources"])
        if cards is None:
            return None
        attempt = self._queue.popleft()
        attempt.cards, attempt.report.may_wait = cards, bool(self._queue)
        self._running[attempt.report.key] = attempt
        self._busy_cores += cores
        self._cores_of[attempt] = cores
        return attempt

    def _work(self, attempt: Attempt | None) -> None:
        while attempt:
            if attempt.cards:
                self._workers.clear_cards(attempt.cards, attempt.job)
            attempt.run()
            with self._lock:
                self._context.cards.give_back(attempt.cards)
                self._running.pop(attempt.report.key, None)
                self._busy_cores -= self._cores_of.pop(attempt)
                attempt = self._next()
                self.start_more()


def _delete(files: dict[str, Path]) -> None:
    while files:
        files.popitem()[1].unlink(missing_ok=True)
