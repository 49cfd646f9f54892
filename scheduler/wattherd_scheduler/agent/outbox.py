"""The agent's reports on its attempts. They are kept, and sent again, until the host has them on its disk."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path

from wattherd_scheduler.protocol.channel import Channel, fresh_path
from wattherd_scheduler.protocol.framing import Decoder, Frame
from wattherd_scheduler.protocol.gang import Listening
from wattherd_scheduler.protocol.messages import AttemptKey, Checkpoint, Ended, Hello, Log, Message, parse
from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.util.files import sync_path, write_atomically

log = logging.getLogger(__name__)
_REPORT_VERSION = 1
"""The version of stored reports. It is not the protocol's, since a new agent must read what the old one left."""
_REPORT_FILE = "story"
_ACKNOWLEDGE_SECONDS = 0.2
_LOG_PIECE = 1 << 18
_TAIL_BYTES = 64 << 10
_READ_BYTES = 1 << 16
_FLOOD_BYTES_A_SECOND = 50e6


class AttemptReport:
    """All that the host must learn of one attempt."""

    def __init__(self, key: AttemptKey) -> None:
        self.key = key
        self.output = bytearray()
        self.run_seconds = 0.0
        self.latest: dict[str, Message] = {}
        """The newest `Checkpoint` or a member's `Listening`, and then the `Ended`, by kind."""
        self.ended_at: float | None = None
        self.is_persisted = False
        self.may_wait = False
        """Whether another task is ready to take its core, so that the host need not hear of it at once."""

    def replay(self) -> list[Message]:
        """Return the messages that bring a host up to date."""
        offsets = range(0, len(self.output), _LOG_PIECE)
        pieces = [Log(*self.key, at, bytes(self.output[at : at + _LOG_PIECE])) for at in offsets]
        return [*pieces, *self.latest.values()]


class Outbox:
    """Holds the reports, including those that an earlier agent left on the disk."""

    def __init__(self, home: AgentDir) -> None:
        self.channel: Channel | None = None
        self._home = home
        self._reports: dict[AttemptKey, AttemptReport] = {}
        self._lock = threading.Lock()
        for folder in list(home.kept.glob("*")):
            try:
                self._load(folder)
            except (OSError, LookupError, ValueError) as error:
                log.warning("%s cannot be read, so its task will run again: %s", folder, error)
                shutil.rmtree(folder, ignore_errors=True)

    def connect(self, channel: Channel, hello: Hello) -> None:
        """Send a new host the hello, with the attempts filled in, and then every report."""
        with self._lock:
            self.channel = channel
            hello.attempts = [(*report.key, report.run_seconds) for report in self._reports.values()]
            channel.send([hello])
            for report in self._reports.values():
                channel.send(report.replay())

    def send(self, message: Message, may_wait: bool = False) -> None:
        if channel := self.channel:
            channel.send([message], may_wait)

    def open(self, key: AttemptKey) -> AttemptReport:
        with self._lock:
            return self._reports.setdefault(key, AttemptReport(key))

    def keys(self) -> list[AttemptKey]:
        with self._lock:
            return list(self._reports)

    def log(self, report: AttemptReport, data: bytes) -> None:
        with self._lock:
            self.send(Log(*report.key, len(report.output), data), report.may_wait)
            report.output += data

    def record(self, report: AttemptReport, message: Checkpoint | Ended | Listening) -> None:
        """Keep the message and send it. Its file belongs to the outbox from now on."""
        with self._lock:
            unneeded: Message | None = message
            if self._reports.get(report.key) is report:
                unneeded, report.latest[message.KIND] = report.latest.get(message.KIND), message
                report.ended_at = time.monotonic() if isinstance(message, Ended) else None
                self.send(message, report.may_wait)
        if unneeded and unneeded.file:
            unneeded.file.unlink(missing_ok=True)

    def drop(self, key: AttemptKey) -> None:
        with self._lock:
            report = self._reports.pop(key, None)
        if report:
            for message in report.latest.values():
                if message.file:
                    message.file.unlink(missing_ok=True)
            if report.is_persisted:
                shutil.rmtree(self._folder(key), ignore_errors=True)

    def await_empty(self, timeout: float) -> None:
        """Wait until all has been sent, and a moment for the host to store it. A busy host must not delay a stop."""
        sent = began = time.monotonic()
        while (channel := self.channel) and (now := time.monotonic()) < began + timeout:
            if channel.is_busy:
                sent = now
            elif not self._reports or now > sent + _ACKNOWLEDGE_SECONDS:
                return
            time.sleep(0.005)

    def persist(self, older_than: float) -> None:
        """Put on the disk what has ended and is not acknowledged, so that it outlasts the agent."""
        before = time.monotonic() - older_than
        with self._lock:
            due = [r for r in self._reports.values() if r.ended_at and r.ended_at <= before and not r.is_persisted]
        for report in due:
            report.is_persisted = True
            try:
                self._save(report)
            except OSError as error:
                log.warning("the result of task %s cannot be kept: %s", report.key.task, error)
            if report.key not in self._reports:
                shutil.rmtree(self._folder(report.key), ignore_errors=True)

    def _folder(self, key: AttemptKey) -> Path:
        return self._home.kept / f"{key.task}-{key.attempt}"

    def _save(self, report: AttemptReport) -> None:
        folder = self._folder(report.key)
        folder.mkdir(exist_ok=True)
        for message in report.latest.values():
            if message.file:
                sync_path(message.file)
                os.link(message.file, folder / message.KIND)
        head = Frame("story", {**report.key._asdict(), "version": _REPORT_VERSION, "seconds": report.run_seconds})
        frames = (head, *(message.to_frame() for message in report.replay()))
        write_atomically(folder / _REPORT_FILE, b"".join(frame.encode() for frame in frames), durable=True)

    def _load(self, folder: Path) -> None:
        head, *frames = Decoder().feed((folder / _REPORT_FILE).read_bytes())
        if head["version"] != _REPORT_VERSION or frames[-1].kind != Ended.KIND:
            raise ValueError("it is cut short, or of another version")
        messages = [message for message in map(parse, frames) if message]
        report = self.open(AttemptKey(head["task"], head["attempt"]))
        report.run_seconds, report.is_persisted = head["seconds"], True
        for message in messages:
            if isinstance(message, Log):
                report.output += message.data
                continue
            report.latest[message.KIND] = message
            with contextlib.suppress(FileNotFoundError):
                file = fresh_path(self._home.spool)
                os.link(folder / message.KIND, file)
                message.file = file


class OutputLimiter:
    """Cuts a task's output to its first `max_bytes` and its very end, so that a flood harms neither node nor host."""

    def __init__(self, max_bytes: int, keep: Callable[[bytes], None]) -> None:
        self._room = max_bytes
        self._keep = keep
        self._tail = b""
        self._overflow = 0

    def read(self, pipe: int) -> bool | None:
        """Read from a pipe that does not block. Return False at its end, and None if it is empty for now."""
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return None
        kept, rest = data[: self._room], data[self._room :]
        if kept:
            self._room -= len(kept)
            self._keep(kept)
        if rest:
            if not self._overflow:
                self._keep(b"\n[wattherd: the log is full. Its end will follow when the task ends.]\n")
            self._overflow += len(rest)
            self._tail = (self._tail + rest)[-_TAIL_BYTES:]
            time.sleep(len(rest) / _FLOOD_BYTES_A_SECOND)
        return bool(data)

    def drain(self, pipe: int) -> None:
        """Read what a pipe can hold and no more, since a child that outlived the task may write on."""
        for _ in range(32):
            if not self.read(pipe):
                return

    def close(self) -> None:
        if self._overflow:
            self._keep(f"[wattherd: {self._overflow - len(self._tail):,} bytes left out]\n".encode() + self._tail)
