"""An attempt at a function. The agent only passes pickles on; the worker opens them, as the job's account."""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wattherd_scheduler.agent.attempt import AgentContext, AgentJob, Attempt, AttemptEnd, exited
from wattherd_scheduler.agent.cli import ZIPAPP
from wattherd_scheduler.agent.launch import TASK_VARIABLES, explain_missing_folder, spawn
from wattherd_scheduler.protocol.channel import fresh_path
from wattherd_scheduler.protocol.framing import Decoder, Frame
from wattherd_scheduler.protocol.messages import RunTask
from wattherd_scheduler.system.accounts import Account
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.throttle import Tree
from wattherd_scheduler.util.gpus import count_cards

_IDLE_SECONDS = 60.0
_START_SECONDS = 60.0
WORKER_SCRIPT = "import sys; sys.path[0] = sys.argv[1]; from wattherd_scheduler.agent.worker import main; main()"


def encode_function(function: bytes, import_path: Sequence[str], checkpoint_seconds: float) -> bytes:
    """Return the frame that gives a worker a job's function. The Slurm runner talks to its worker in the same way."""
    fields = {"import_path": import_path, "variables": TASK_VARIABLES, "seconds": checkpoint_seconds}
    return Frame("function", fields, function).encode()


def encode_call(
    folder: str, variables: dict[str, str], units: Sequence[int] | None, arguments: bytes, checkpoint: Path | None
) -> bytes:
    """Return the frames that have a worker call its function, from the saved state if there is one."""
    state = Frame("state", data=checkpoint.read_bytes()).encode() if checkpoint else b""
    return state + Frame("call", {"folder": folder, "variables": variables, "units": units}, arguments).encode()


def read_end(frame: Frame) -> AttemptEnd | None:
    """Return how the call ended, or None if the worker's frame only holds a state."""
    if frame.kind == "result":
        why = str(frame.fields.get("error", ""))[:1000]
        return AttemptEnd("exited", 1 if why else 0, why, result=frame.data)
    if frame.kind != "lack":
        return None
    if module := frame.fields.get("module"):
        return AttemptEnd("refused", why=f"has no Python module {module}; install it there")
    return AttemptEnd("refused", why=explain_missing_folder(frame["folder"]))


def worker_died(status: int | None) -> AttemptEnd:
    """Return the end of a call whose worker exited, with this `Popen.returncode`, before it answered."""
    end = exited(status or 1)
    return end._replace(why=f"its Python process {end.why or f'exited with {status}'}")


class FunctionAttempt(Attempt):
    """Has a worker process call the function, and passes on the states that a generator yields."""

    _worker: WorkerProcess

    def __init__(
        self, context: AgentContext, job: AgentJob, order: RunTask, checkpoint: Path | None, workers: WorkerPool
    ) -> None:
        super().__init__(context, job, order, checkpoint)
        self._workers = workers
        self._unsent = bytearray()
        self._state: bytes | None = None
        """The last state that the generator yielded, if the host does not have it."""
        self._asked_to_leave = False
        self._worker_is_free = False

    def begin(self, folder: str, variables: dict[str, str]) -> Tree:
        job, order = self.job, self.order
        worker = self._worker = self._workers.acquire(job, self.account, self.environment, self.cards)
        if worker.job is not job or not worker.has_function:
            self._unsent += encode_function(job.function, job.fields["import_path"], job.fields["checkpoint_seconds"])
            worker.job, worker.has_function = job, True
        units = (order.number, order.stop) if order.stop is not None else None
        self._unsent += encode_call(folder, variables, units, order.data, self.checkpoint)
        self.pid = worker.tree.process.pid
        self.poll.register(worker.output, select.POLLIN)
        self._write()
        return worker.tree

    def step(self, ready: dict[int, int]) -> AttemptEnd | None:
        worker = self._worker
        if worker.output.fileno() in ready and self.output.read(worker.output.fileno()) is False:
            self.poll.unregister(worker.output)
        if self.deadline and not self._asked_to_leave:
            self._asked_to_leave = True
            self._unsent += Frame("leave").encode()
        if self.must_save:
            self.must_save = False
            self._unsent += Frame("save").encode()
        if self._unsent:
            self._write()
        if not ready.get(worker.channel.fileno(), 0) & ~select.POLLOUT:
            return None if ready or worker.tree.process.poll() is None else self._died()
        try:
            received = worker.channel.recv(1 << 18)
        except ConnectionError:
            received = b""
        for message in worker.decoder.feed(received):
            end = self._receive(message)
            if end:
                self._worker_is_free = not self._unsent
                return end
        return None if received else self._died()

    def flush_state(self) -> None:
        if self._state is not None:
            path, state, self._state = fresh_path(self.context.home.spool), self._state, None
            try:
                path.write_bytes(state)
            except OSError as error:
                path.unlink(missing_ok=True)
                self.note(f"the state could not be saved: {error}")
            else:
                self.send_checkpoint("state", path)

    def release(self, end: AttemptEnd) -> None:
        if not self._worker_is_free and (end.outcome == "cancelled" or end.final):
            self.terminate(self._worker.output.fileno())
        self.output.drain(self._worker.output.fileno())
        if self._worker_is_free and end.outcome != "refused":
            self._workers.release(self._worker)
        else:
            self._worker.end()

    def _write(self) -> None:
        try:
            del self._unsent[: self._worker.channel.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()
        self.poll.register(self._worker.channel, select.POLLIN | (select.POLLOUT if self._unsent else 0))

    def _receive(self, message: Frame) -> AttemptEnd | None:
        if end := read_end(message):
            return end
        self._state, self.progress = message.data, float(message["progress"])
        is_due = self.report.run_seconds - self.last_saved >= self.job.fields["checkpoint_seconds"]
        if is_due or message.kind != "state":
            self.flush_state()
        return AttemptEnd("evicted", saved=True) if message.kind == "left" else None

    def _died(self) -> AttemptEnd:
        self.flush_state()
        process = self._worker.tree.process
        self._worker.tree.hold_at(1.0)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)
        return worker_died(process.returncode)


class WorkerProcess:
    """The agent's end of one process that runs `worker.py`."""

    def __init__(self, tree: Tree, channel: socket.socket, job: AgentJob) -> None:
        assert tree.process.stdout
        self.tree = tree
        self.channel = channel
        self.output = tree.process.stdout
        self.decoder = Decoder()
        self.job = job
        self.has_function = False
        """Whether the process has been sent the function of `job`."""
        self.cards: tuple[int, ...] = ()
        """The cards that it sees. CUDA reads that once, and keeps memory on them until the process ends."""
        self.idle_since = 0.0
        os.set_blocking(self.output.fileno(), False)

    def await_ready(self) -> str | None:
        """Wait for the process to start, and return its Python version, or None if it failed."""
        self.tree.hold_at(1.0)
        self.channel.settimeout(_START_SECONDS)
        with contextlib.suppress(OSError):
            for data in iter(lambda: self.channel.recv(1024), b""):
                for message in self.decoder.feed(data):
                    self.tree.hold_at(None)
                    self.channel.setblocking(False)
                    return str(message.fields.get("python"))
        return None

    def end(self) -> None:
        self.tree.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.tree.process.wait(3)
        self.channel.close()
        self.output.close()


class WorkerPool:
    """The worker processes. Each serves one account and environment, and is kept warm for a while."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._idle: list[WorkerProcess] = []
        self._lock = threading.Lock()

    def acquire(
        self, job: AgentJob, account: Account, environment: dict[str, str], cards: tuple[int, ...] = ()
    ) -> WorkerProcess:
        while True:
            with self._lock:
                worker = next((worker for worker in reversed(self._idle) if _suits(worker, job, cards)), None)
                if worker is None:
                    break
                self._idle.remove(worker)
            if worker.tree.process.poll() is None:
                return worker
            worker.end()
        worker = self._start(job, account, environment)
        worker.cards = cards
        return worker

    def clear_cards(self, cards: tuple[int, ...], job: AgentJob) -> None:
        """End the idle workers that may hold memory on these cards, except one that can serve the job on them."""
        with contextlib.suppress(NodeError):  # the attempt reports it
            job.identify(self._context)
        with self._lock:
            due = [w for w in self._idle if not set(w.cards).isdisjoint(cards) and not _suits(w, job, cards)]
            self._idle = [worker for worker in self._idle if worker not in due]
        for worker in due:
            worker.end()

    def keep_ready(self, job: AgentJob) -> None:
        """Have a worker ready for a task that may come. An error is reported only if the task does come."""
        with contextlib.suppress(NodeError, OSError):
            account, environment = job.identify(self._context)
            if not count_cards(job.fields["resources"]):  # which cards it will get is not known yet
                self.release(self.acquire(job, account, self._context.cards.environment(environment, ())))

    def release(self, worker: WorkerProcess) -> None:
        worker.idle_since = time.monotonic()
        with self._lock:
            self._idle.append(worker)
            spare = self._idle.pop(0) if len(self._idle) > self._context.settings.cores else None
        if spare:
            spare.end()

    def reap_idle(self, after_seconds: float = _IDLE_SECONDS) -> None:
        with self._lock:
            due = [worker for worker in self._idle if time.monotonic() - worker.idle_since >= after_seconds]
            self._idle = [worker for worker in self._idle if worker not in due]
        for worker in due:
            worker.end()

    def _start(self, job: AgentJob, account: Account, environment: dict[str, str]) -> WorkerProcess:
        wanted, found, failure = job.fields["python"], set(), ""
        throttle = self._context.throttle
        for interpreter in _interpreters(job, environment):
            ours, theirs = socket.socketpair()
            command = [interpreter, "-c", WORKER_SCRIPT, str(ZIPAPP), str(theirs.fileno())]
            options: dict[str, Any] = {"env": environment, "low_priority": self._context.settings.low_priority}
            try:
                with theirs:
                    tree = spawn(throttle, account, command, "/", job.fields, pass_fds=[theirs.fileno()], **options)
            except NodeError as error:
                ours.close()
                failure = str(error)
                continue
            worker = WorkerProcess(tree, ours, job)
            version = worker.await_ready()
            if version and wanted in ("", version):
                return worker
            if version:
                found.add(version)
            else:
                words = (worker.output.read() or b"").decode(errors="replace").strip().rpartition("\n")[2]
                failure = f"cannot start {interpreter}: {words[:300]}"
            worker.end()
        if found:
            has = ", ".join(sorted(found))
            raise NodeError(f"has no Python {wanted}, only {has}; a function needs the version that it was sent from")
        raise NodeError(failure)


def _suits(worker: WorkerProcess, job: AgentJob, cards: tuple[int, ...]) -> bool:
    return worker.cards == cards and not job.fields["command"] and _can_share_worker(worker.job, job)


def _can_share_worker(served: AgentJob, job: AgentJob) -> bool:
    if served is job:
        return True
    same = ("owner", "python", "interpreter", "import_path", "folder", "umask", "limits")
    return served.identity == job.identity and all(served.fields.get(key) == job.fields.get(key) for key in same)


def _interpreters(job: AgentJob, environment: dict[str, str]) -> Iterator[str]:
    """Yield the Pythons to try, the submitter's own first, since it has the submitter's packages."""
    by_version = shutil.which(f"python{job.fields['python'] or 3}", path=environment["PATH"])
    for path in dict.fromkeys((job.fields["interpreter"], by_version, sys.executable)):
        if path and os.path.isabs(path) and os.path.exists(path):
            yield path
