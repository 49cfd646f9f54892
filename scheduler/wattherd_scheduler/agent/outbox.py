"""All that the agent has to tell of each attempt. It is kept, and told again, until the host has it on disk."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from wattherd_scheduler.protocol.channel import Channel, fresh_path
from wattherd_scheduler.protocol.framing import VERSION, Decoder, Frame
from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.util.files import write_atomically

log = logging.getLogger(__name__)
_LOG_PIECE = 1 << 18


class AttemptKey(NamedTuple):
    task: str
    attempt: int


class AttemptReport:
    def __init__(self, key: AttemptKey) -> None:
        self.key = key
        self.output = bytearray()
        self.run_seconds = 0.0
        self.latest: dict[str, Frame] = {}
        """The newest "checkpoint", and then "ended"."""
        self.ended_at: float | None = None
        self.is_kept = False

    def message(self, kind: str, fields: dict[str, Any], data: bytes = b"", file: Path | None = None) -> Frame:
        return Frame(kind, {"task": self.key[0], "attempt": self.key[1], **fields}, data, file)

    def story(self) -> list[Frame]:
        offsets = range(0, len(self.output), _LOG_PIECE)
        pieces = [self.message("log", {"offset": at}, bytes(self.output[at : at + _LOG_PIECE])) for at in offsets]
        return pieces + list(self.latest.values())


class Outbox:
    def __init__(self, home: AgentDir) -> None:
        self.link: Channel | None = None
        self._home = home
        self._reports: dict[AttemptKey, AttemptReport] = {}
        self._lock = threading.Lock()
        for folder in list(home.kept.glob("*")):
            try:
                self._load(folder / "story")
            except (OSError, LookupError, ValueError) as error:
                log.warning("%s cannot be read, so its task will run again: %s", folder, error)
                shutil.rmtree(folder, ignore_errors=True)

    def connect(self, link: Channel, facts: dict[str, Any]) -> None:
        with self._lock:
            self.link = link
            attempts = [(*report.key, report.run_seconds) for report in self._reports.values()]
            link.send([Frame("hello", {"attempts": attempts, **facts})])
            for report in self._reports.values():
                link.send(report.story())

    def send(self, message: Frame) -> None:
        link = self.link
        if link:
            link.send([message])

    def open(self, key: AttemptKey) -> AttemptReport:
        with self._lock:
            return self._reports.setdefault(key, AttemptReport(key))

    def keys(self) -> list[AttemptKey]:
        with self._lock:
            return list(self._reports)

    def log(self, report: AttemptReport, data: bytes) -> None:
        with self._lock:
            self.send(report.message("log", {"offset": len(report.output)}, data))
            report.output += data

    def tell(self, report: AttemptReport, message: Frame) -> None:
        """A checkpoint or the end. Its file is the outbox's from now on."""
        with self._lock:
            unneeded: Frame | None = message
            if self._reports.get(report.key) is report:
                unneeded, report.latest[message.kind] = report.latest.get(message.kind), message
                report.ended_at = time.monotonic() if message.kind == "ended" else None
                self.send(message)
        if unneeded and unneeded.file:
            unneeded.file.unlink(missing_ok=True)

    def drop(self, key: AttemptKey) -> None:
        with self._lock:
            report = self._reports.pop(key, None)
        if report:
            for message in report.latest.values():
                if message.file:
                    message.file.unlink(missing_ok=True)
            if report.is_kept:
                shutil.rmtree(self._folder(key), ignore_errors=True)

    def await_empty(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self.link and (self._reports or self.link.is_busy) and time.monotonic() < deadline:
            time.sleep(0.005)

    def keep(self, older_than: float) -> None:
        """Put on the disk what has ended and is not acknowledged, so that it outlasts the agent."""
        before = time.monotonic() - older_than
        with self._lock:
            due = [r for r in self._reports.values() if r.ended_at and r.ended_at <= before and not r.is_kept]
        for report in due:
            report.is_kept = True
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
                with message.file.open("rb") as file:
                    os.fsync(file.fileno())
                os.link(message.file, folder / message.kind)
        head = report.message("story", {"version": VERSION, "seconds": report.run_seconds})
        write_atomically(folder / "story", b"".join(message.encode() for message in (head, *report.story())))

    def _load(self, path: Path) -> None:
        head, *story = Decoder().feed(path.read_bytes())
        if head["version"] != VERSION or story[-1].kind != "ended":
            raise ValueError("it is cut short, or of another version")
        report = self.open(AttemptKey(head["task"], head["attempt"]))
        report.run_seconds, report.is_kept = head["seconds"], True
        for message in story:
            if message.kind == "log":
                report.output += message.data
                continue
            report.latest[message.kind] = message
            with contextlib.suppress(FileNotFoundError):
                file = fresh_path(self._home.spool)
                os.link(path.with_name(message.kind), file)
                message.file = file


_TAIL_BYTES = 64 << 10
_READ_BYTES = 1 << 16
_FLOOD_BYTES_A_SECOND = 50e6


class OutputLimiter:
    """Keeps the first `most` bytes and the very end. What lies between is read at a bounded rate, and dropped."""

    def __init__(self, most: int, keep: Callable[[bytes], None]) -> None:
        self._room = most
        self._keep = keep
        self._tail = b""
        self._past = 0

    def read(self, pipe: int) -> bool | None:
        """From a pipe that does not block. False at its end, None if it is empty for now."""
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return None
        kept, rest = data[: self._room], data[self._room :]
        if kept:
            self._room -= len(kept)
            self._keep(kept)
        if rest:
            if not self._past:
                self._keep(b"\n[wattherd: the log is full. Its end will follow when the task ends.]\n")
            self._past += len(rest)
            self._tail = (self._tail + rest)[-_TAIL_BYTES:]
            time.sleep(len(rest) / _FLOOD_BYTES_A_SECOND)
        return bool(data)

    def drain(self, pipe: int) -> None:
        """What a pipe can hold at most, and no more: a child that outlived the task may write on."""
        for _ in range(32):
            if not self.read(pipe):
                return

    def close(self) -> None:
        if self._past:
            self._keep(f"[wattherd: {self._past - len(self._tail):,} bytes left out]\n".encode() + self._tail)
