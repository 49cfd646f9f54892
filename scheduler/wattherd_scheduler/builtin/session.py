"""Turns agents' messages into the scheduler's events, and its orders into messages."""

import json
import logging
import math
from collections.abc import Callable
from typing import Any

from wattherd_scheduler.builtin.core.model import Ending, Job, Node, Order, Task
from wattherd_scheduler.builtin.core.scheduler import Scheduler
from wattherd_scheduler.builtin.store.queue import QueueStore
from wattherd_scheduler.protocol.channel import Channel
from wattherd_scheduler.protocol.framing import Frame
from wattherd_scheduler.transport.connection import AgentConnection

log = logging.getLogger(__name__)
_CHECKPOINT_KINDS = ("state", "folder", "image")
_LOG_ATTEMPTS = 10
"""A task's log holds at most so many attempts' full allowance."""
_JOB_FIELDS = (
    *("owner", "command", "folder", "python", "interpreter", "import_path", "cores", "memory_mb"),
    *("resources", "time_limit", "checkpoint", "inputs", "outputs", "prepare"),
)


def _text(value: object) -> str:
    return str(value)[:1000].encode(errors="replace").decode()


def _amount(value: Any, most: float = 1e12) -> float:
    return min(max(float(value), 0.0), most) if math.isfinite(value) else 0.0


class AgentSession:
    """One link, from its agent's hello on. Nothing that an agent says is trusted to be well formed."""

    def __init__(
        self, line: AgentConnection, link: Channel, node: Node, scheduler: Scheduler, store: QueueStore
    ) -> None:
        self.link = link
        self.is_deaf = False
        """A message was not taken, so those after it must wait until the agent says them all again."""
        self.outbox: list[Frame] = []
        """To be sent after the next commit."""
        self._line = line
        self._node = node
        self._scheduler = scheduler
        self._store = store
        self._told: set[int] = set()
        self._heard: list[tuple[str, int]] = []
        self._handlers: dict[str, Callable[[Frame, float], None]] = {
            "hello": self._hello,
            "news": self._news,
            "log": self._log,
            "checkpoint": self._checkpoint,
            "ended": self._ended,
            "leaving": self._leaving,
            "vacated": self._vacated,
        }

    def hear(self, message: Frame, now: float) -> None:
        try:
            self._handlers[message.kind](message, now)
        except (KeyError, TypeError, ValueError, OverflowError, OSError) as error:
            log.warning("%s: cannot take its %r message", self._node.name, message.kind[:20], exc_info=True)
            self._line.trouble = f"a message from its agent could not be taken: {error!r}"
            self.is_deaf = True
            self.link.close()

    def carry_out(self, order: Order) -> None:
        task = self._scheduler.current_task(self._node, order.task, order.attempt)
        if order.verb == "run" and task:
            self._run(task)
        elif order.verb == "kill":
            self._heard.append((order.task, order.attempt))
        elif order.verb in ("evict", "save"):
            fields = {"task": order.task, "attempt": order.attempt, "grace": order.seconds}
            self.outbox.append(Frame(order.verb, fields))
        elif order.verb == "standby" and (job := self._scheduler.state.jobs.get(int(order.task))):
            self._tell(job)
            self.outbox.append(Frame("standby", {"job": job.number}))
        elif order.verb == "vacate":
            self.link.send_first(Frame("vacate", {"grace": order.seconds, "freeze": self._node.spec.suspends}))

    def flush(self, ended: list[Job]) -> None:
        """All is on disk: the agent may forget what it has told."""
        messages, self.outbox = self.outbox, []
        jobs = [job.number for job in ended if job.number in self._told]
        if self._heard or jobs:
            messages.append(Frame("drop", {"attempts": self._heard, "jobs": jobs}))
            self._heard = []
            self._told.difference_update(jobs)
        if messages:
            self.link.send(messages)

    def _run(self, task: Task) -> None:
        job, files = task.job, self._store.files
        self._tell(job)
        fields: dict[str, Any] = {"task": task.id, "attempt": task.attempt, "job": job.number, "number": task.number}
        fields |= {"restarts": task.restarts, "seconds": task.saved_seconds, "text": task.text, "input": task.input}
        if job.request.units:
            fields["stop"] = task.number + int(task.size)
        if task.checkpoint:
            fields["checkpoint"] = task.checkpoint
            file = files.checkpoint(job.number, task.checkpoint)
            self.outbox.append(Frame("file", {"key": task.checkpoint}, file=file))
        data = b"" if job.request.command else self._store.arguments(task)
        self.outbox.append(Frame("run", fields, data, task.input and files.input(job.number, task.input.key)))

    def _tell(self, job: Job) -> None:
        if job.number in self._told:
            return
        request = job.request
        environment, function = self._store.payload(job)
        fields = {name: getattr(request, name) for name in _JOB_FIELDS}
        fields |= {"job": job.number, "environment": json.loads(environment)}
        fields["checkpoint_seconds"] = request.checkpoint_seconds or self._line.options.checkpoint_seconds
        for key in {file.key for file in request.inputs}:
            self.outbox.append(Frame("file", {"key": key}, file=self._store.files.input(job.number, key)))
        self.outbox.append(Frame("job", fields, function))
        self._told.add(job.number)

    def _task(self, message: Frame) -> Task | None:
        return self._scheduler.current_task(self._node, message["task"], message["attempt"])

    def _hello(self, message: Frame, now: float) -> None:
        attempts = [(str(id), int(attempt), _amount(seconds)) for id, attempt, seconds in message["attempts"]]
        self._scheduler.agent_connected(self._node, attempts, now - _amount(message["age"]), now)
        self._scheduler.set_hardware(self._node, int(_amount(message["memory_mb"])), _text(message["arch"]), now)
        self._scheduler.set_duty({self._node.name: self._line.duty}, now)

    def _news(self, message: Frame, now: float) -> None:
        self._node.pinned, self._node.can_dump = _text(message["pinned"]), bool(message["can_dump"])
        for id, attempt, progress in message["progress"]:
            if task := self._scheduler.current_task(self._node, id, attempt):
                task.progress = _amount(progress, 1.0)

    def _log(self, message: Frame, now: float) -> None:
        """After a new connection the agent sends each log again from its start."""
        if task := self._task(message):
            data = message.data[max(0, task.log_size - task.log_start - int(message["offset"])) :]
            if data and task.log_size < _LOG_ATTEMPTS * self._line.options.log_mb * (1 << 20):
                self._store.add_log(task, data)
                self._scheduler.state.changed_tasks.add(task)

    def _checkpoint(self, message: Frame, now: float) -> None:
        task, files = self._task(message), self._store.files
        if task and message.file and message["kind"] in _CHECKPOINT_KINDS:
            name, seconds = f"{message.file.name}.{message['kind']}", _amount(message["seconds"])
            files.keep(message.file, task.job.number, files.checkpoint(task.job.number, name))
            self._store.supersede_checkpoint(task)
            self._scheduler.saved(task, name, seconds, now)
            if message["progress"] is not None:
                task.progress = _amount(message["progress"], 1.0)

    def _ended(self, message: Frame, now: float) -> None:
        if task := self._task(message):
            outcome, code, why, seconds, saved, final = message["ending"]
            ending = Ending(
                str(outcome), int(_amount(code, 255)), _text(why), _amount(seconds), bool(saved), bool(final)
            )
            if message.file:
                files = self._store.files
                files.keep(message.file, task.job.number, files.outputs(task.job.number, task.number))
                task.has_outputs = True
            self._scheduler.ended(task, ending, now)
            if task.ended is not None:
                self._store.supersede_checkpoint(task)
                if message.data:
                    self._store.add_result(task, message.data)
        self._heard.append((message["task"], message["attempt"]))

    def _leaving(self, message: Frame, now: float) -> None:
        self._scheduler.leaving(self._node, _text(message["reason"]), _amount(message["grace"], 3600), now)

    def _vacated(self, message: Frame, now: float) -> None:
        self._scheduler.vacated(self._node, set(message["frozen"]), now)
