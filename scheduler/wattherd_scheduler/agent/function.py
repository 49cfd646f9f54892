"""An attempt at a function. The agent only passes pickles on; the worker opens them, as the job's account."""

from __future__ import annotations

import contextlib
import select
import subprocess
from pathlib import Path

from wattherd_scheduler.agent.attempt import Attempt, End, Job, Site, exited
from wattherd_scheduler.agent.launch import TASK_VARIABLES, lacks_folder
from wattherd_scheduler.agent.workers import Worker, Workers
from wattherd_scheduler.protocol.channel import fresh_path
from wattherd_scheduler.protocol.framing import Message
from wattherd_scheduler.throttle import Tree


class FunctionAttempt(Attempt):
    _worker: Worker

    def __init__(self, site: Site, job: Job, order: Message, checkpoint: Path | None, workers: Workers) -> None:
        super().__init__(site, job, order, checkpoint)
        self._workers = workers
        self._unsent = bytearray()
        self._state: bytes | None = None
        """The last that the generator yielded, if the host does not have it."""
        self._asked_to_leave = False
        self._worker_is_free = False

    def begin(self, folder: str, variables: dict[str, str]) -> Tree:
        job, order = self.job, self.order
        state = Message("state", data=self.checkpoint.read_bytes()).encode() if self.checkpoint else b""
        worker = self._worker = self._workers.hire(job, self.account, self.environment)
        if worker.job is not job or not worker.has_function:
            fields = {"import_path": job.fields["import_path"], "variables": TASK_VARIABLES}
            fields["seconds"] = job.fields["checkpoint_seconds"]
            self._unsent += Message("function", fields, job.function).encode()
            worker.job, worker.has_function = job, True
        units = (order["number"], order["stop"]) if "stop" in order.fields else None
        call = {"folder": folder, "variables": variables, "units": units}
        self._unsent += state + Message("call", call, order.data).encode()
        self.pid = worker.tree.process.pid
        self.poll.register(worker.output, select.POLLIN)
        self._write()
        return worker.tree

    def step(self, ready: dict[int, int]) -> End | None:
        worker = self._worker
        if worker.output.fileno() in ready and self.output.read(worker.output.fileno()) is False:
            self.poll.unregister(worker.output)
        if self.deadline and not self._asked_to_leave:
            self._asked_to_leave = True
            self._unsent += Message("leave").encode()
        if self.must_save:
            self.must_save = False
            self._unsent += Message("save").encode()
        if self._unsent:
            self._write()
        if not ready.get(worker.channel.fileno(), 0) & ~select.POLLOUT:
            return None if ready or worker.tree.process.poll() is None else self._died()
        try:
            received = worker.channel.recv(1 << 18)
        except ConnectionError:
            received = b""
        for message in worker.decoder.feed(received):
            end = self._hear(message)
            if end:
                self._worker_is_free = not self._unsent
                return end
        return None if received else self._died()

    def last_rescue(self) -> None:
        if self._state is not None:
            path, state, self._state = fresh_path(self.site.home.spool), self._state, None
            try:
                path.write_bytes(state)
            except OSError as error:
                path.unlink(missing_ok=True)
                self.say(f"the state could not be saved: {error}")
            else:
                self.tell_checkpoint("state", path)

    def release(self, end: End) -> None:
        self.output.drain(self._worker.output.fileno())
        if self._worker_is_free and end.outcome != "refused":
            self._workers.put_by(self._worker)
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

    def _hear(self, message: Message) -> End | None:
        if message.kind == "result":
            why = str(message.fields.get("error", ""))[:1000]
            return End("exited", 1 if why else 0, why, result=message.data)
        if message.kind == "lack":
            module = message.fields.get("module")
            why = f"has no Python module {module}; install it there" if module else lacks_folder(message["folder"])
            return End("refused", why=why)
        self._state, self.progress = message.data, float(message["progress"])
        is_due = self.report.run_seconds - self.last_saved >= self.job.fields["checkpoint_seconds"]
        if is_due or message.kind != "state":
            self.last_rescue()
        return End("evicted", saved=True) if message.kind == "left" else None

    def _died(self) -> End:
        self.last_rescue()
        process = self._worker.tree.process
        self._worker.tree.hold_at(1.0)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)
        end = exited(process.returncode or 1)
        return end._replace(why=f"its Python process {end.why or f'exited with {process.returncode}'}")
