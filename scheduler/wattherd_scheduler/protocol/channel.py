"""A connection between host and agent. Sending never waits, and a duty overtakes a large file."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

from wattherd_scheduler.protocol.framing import Decoder, Frame, WireError

if TYPE_CHECKING:
    from wattherd_scheduler.protocol.messages import Message

MAX_FILE = 64 << 30
LEASE_SECONDS = 10.0
"""An end that has heard nothing for this long takes the channel for broken."""
_PIECE = 256 << 10
_GATHER_SECONDS = 0.01
"""A message that is in no hurry waits so long for others, since each write costs the other end a step and a sync."""


def fresh_path(folder: Path) -> Path:
    """Return a random name in the folder."""
    return folder / os.urandom(12).hex()


class Stream(Protocol):
    """A socket or a paramiko channel, blocking. One thread reads while another writes."""

    def recv(self, size: int, /) -> bytes: ...

    def sendall(self, data: bytes, /) -> None: ...

    def shutdown(self, how: int, /) -> None:
        """Shut both directions down. This and `close` must end a `recv` or `sendall` in another thread."""

    def close(self) -> None: ...


class Channel:
    """Sends messages and reads frames.

    A message's file travels before it in pieces, and arrives in `spool`. The receiver moves or deletes it.
    """

    def __init__(self, stream: Stream, spool: Path) -> None:
        self.heard = time.monotonic()
        """When bytes last arrived."""
        self.closed = False
        self._stream = stream
        self._spool = spool
        self._incoming: IO[bytes] | None = None
        self._urgent: deque[Message] = deque()
        self._ordered: deque[Message] = deque()
        self._is_writing = False
        self._has_work = threading.Event()
        self._is_due = threading.Event()
        threading.Thread(target=self._write, name="channel writer", daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return not self.closed and (self._is_writing or bool(self._ordered))

    def send(self, messages: Iterable[Message], may_wait: bool = False) -> None:
        """Send messages in order. With `may_wait`, they share a write with those of the next few milliseconds."""
        self._ordered.extend(messages)
        self._wake_writer(may_wait)

    def send_first(self, message: Message) -> None:
        """Send a small message ahead of all that wait."""
        self._urgent.append(message)
        self._wake_writer()

    def close(self) -> None:
        self.closed = True
        self._wake_writer()
        with contextlib.suppress(OSError, EOFError):
            self._stream.shutdown(2)

    def read(self, deliver: Callable[[list[Frame]], None]) -> None:
        """Deliver frames until the stream ends, and close it. Raise OSError if it broke."""
        decoder = Decoder()
        try:
            while not self.closed:
                received = self._stream.recv(_PIECE)
                if not received:
                    return
                self.heard = time.monotonic()
                if frames := [frame for frame in decoder.feed(received) if self._is_whole(frame)]:
                    deliver(frames)
        finally:
            self.close()
            with contextlib.suppress(OSError, EOFError):
                self._stream.close()
            if self._incoming:
                os.unlink(self._incoming.name)
                self._incoming.close()

    def _is_whole(self, frame: Frame) -> bool:
        """Store a piece of a file and return False, or give any other frame its file and return True."""
        if frame.kind == "piece":
            self._incoming = self._incoming or fresh_path(self._spool).open("wb")
            self._incoming.write(frame.data)
            if self._incoming.tell() > MAX_FILE:
                raise WireError(f"sent a file of more than {MAX_FILE >> 30} GB")
            return False
        if frame.fields.pop("has_file", False) and self._incoming:
            self._incoming.close()
            frame.file, self._incoming = Path(self._incoming.name), None
        return True

    def _wake_writer(self, may_wait: bool = False) -> None:
        if not may_wait:
            self._is_due.set()
        self._has_work.set()

    def _write(self) -> None:
        try:
            while not self.closed:
                self._has_work.wait(60)
                self._is_due.wait(_GATHER_SECONDS)
                self._has_work.clear()
                self._is_due.clear()
                self._is_writing = True
                self._flush()
                self._is_writing = False
        except (OSError, EOFError):
            self.close()

    def _flush(self) -> None:
        batch = bytearray()
        while self._ordered:
            for encoded in _encode(self._ordered.popleft().to_frame()):
                batch += encoded
                if len(batch) >= _PIECE:
                    self._put(batch)
        self._put(batch)

    def _put(self, batch: bytearray) -> None:
        batch[:0] = b"".join(self._urgent.popleft().to_frame().encode() for _ in range(len(self._urgent)))
        if batch:
            self._stream.sendall(bytes(batch))
            batch.clear()


def _encode(frame: Frame) -> Iterator[bytes]:
    """Yield the frame's file in pieces, and then the frame. A file that has been deleted since is left out."""
    if frame.file:
        with contextlib.suppress(FileNotFoundError), frame.file.open("rb") as file:
            while True:
                piece = file.read(_PIECE)
                yield Frame("piece", data=piece).encode()
                if not piece:
                    break
            frame = Frame(frame.kind, {**frame.fields, "has_file": True}, frame.data)
    yield frame.encode()
