"""The Python processes that run functions. Each serves one account and environment, and is kept warm for a while."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from wattherd_scheduler.agent.attempt import Job, Site
from wattherd_scheduler.agent.cli import PROGRAM
from wattherd_scheduler.agent.launch import spawn
from wattherd_scheduler.protocol.framing import Decoder
from wattherd_scheduler.system.interfaces import Account, Refusal
from wattherd_scheduler.throttle import Tree

_IDLE_SECONDS = 60.0
_START_SECONDS = 60.0
_BOOT = "import sys; sys.path[0] = sys.argv[1]; from wattherd_scheduler.agent.worker import main; main()"


class Worker:
    def __init__(self, tree: Tree, channel: socket.socket, job: Job) -> None:
        assert tree.process.stdout
        self.tree = tree
        self.channel = channel
        self.output = tree.process.stdout
        self.decoder = Decoder()
        self.job = job
        self.has_function = False
        """That of `job`."""
        self.idle_since = 0.0
        os.set_blocking(self.output.fileno(), False)

    def greeting(self) -> str | None:
        """Its version of Python, or None if it did not start."""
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


class Workers:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._idle: list[Worker] = []
        self._lock = threading.Lock()

    def hire(self, job: Job, account: Account, environment: dict[str, str]) -> Worker:
        while True:
            with self._lock:
                worker = next((worker for worker in reversed(self._idle) if _suits(worker.job, job)), None)
                if worker is None:
                    break
                self._idle.remove(worker)
            if worker.tree.process.poll() is None:
                return worker
            worker.end()
        return self._start(job, account, environment)

    def keep_ready(self, job: Job) -> None:
        """Have a worker for a task that may come. What stands in its way is told if it does come."""
        with contextlib.suppress(Refusal, OSError):
            self.put_by(self.hire(job, *job.identify(self._site)))

    def put_by(self, worker: Worker) -> None:
        worker.idle_since = time.monotonic()
        with self._lock:
            self._idle.append(worker)
            spare = self._idle.pop(0) if len(self._idle) > self._site.settings["cores"] else None
        if spare:
            spare.end()

    def dismiss_idle(self, after_seconds: float = _IDLE_SECONDS) -> None:
        with self._lock:
            due = [worker for worker in self._idle if time.monotonic() - worker.idle_since >= after_seconds]
            self._idle = [worker for worker in self._idle if worker not in due]
        for worker in due:
            worker.end()

    def _start(self, job: Job, account: Account, environment: dict[str, str]) -> Worker:
        wanted, found, failure = job.fields["python"], set(), ""
        for interpreter in _interpreters(job, environment):
            ours, theirs = socket.socketpair()
            command = [interpreter, "-c", _BOOT, str(PROGRAM), str(theirs.fileno())]
            options = {"env": environment, "low_priority": self._site.settings["low_priority"]}
            try:
                with theirs:
                    tree = spawn(self._site.throttle, account, command, "/", pass_fds=[theirs.fileno()], **options)
            except Refusal as refusal:
                ours.close()
                failure = str(refusal)
                continue
            worker = Worker(tree, ours, job)
            version = worker.greeting()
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
            raise Refusal(f"has no Python {wanted}, only {has}; a function needs the version that it was sent from")
        raise Refusal(failure)


def _suits(served: Job, job: Job) -> bool:
    if served is job:
        return True
    same = ("owner", "python", "interpreter", "import_path", "folder")
    return served.identity == job.identity and all(served.fields[key] == job.fields[key] for key in same)


def _interpreters(job: Job, environment: dict[str, str]) -> Iterator[str]:
    """The submitter's own first, since it has the submitter's packages."""
    by_version = shutil.which(f"python{job.fields['python'] or 3}", path=environment["PATH"])
    for path in dict.fromkeys((job.fields["interpreter"], by_version, sys.executable)):
        if path and os.path.isabs(path) and os.path.exists(path):
            yield path
