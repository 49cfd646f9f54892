"""A connection between host and agent. Sending never waits, and a duty overtakes a large file."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Protocol

from wattherd_scheduler.protocol.framing import Decoder, Frame, WireError

MAX_FILE = 64 << 30
LEASE_SECONDS = 10.0
"""An end that has heard nothing for this long takes the link for broken."""
_PIECE = 256 << 10


def fresh_path(folder: Path) -> Path:
    return folder / os.urandom(12).hex()


class Channel:
    """A message's file travels before it in pieces, and arrives in `spool`. The receiver moves or deletes it."""

    def __init__(self, stream: Stream, spool: Path) -> None:
        self.heard = time.monotonic()
        self.closed = False
        self._stream = stream
        self._spool = spool
        self._incoming: IO[bytes] | None = None
        self._urgent: deque[Frame] = deque()
        self._ordered: deque[Frame] = deque()
        self._is_writing = False
        self._news = threading.Event()
        threading.Thread(target=self._write, name="link writer", daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return not self.closed and (self._is_writing or bool(self._ordered))

    def send(self, messages: Iterable[Frame]) -> None:
        self._ordered.extend(messages)
        self._news.set()

    def send_first(self, message: Frame) -> None:
        self._urgent.append(message)
        self._news.set()

    def close(self) -> None:
        self.closed = True
        self._news.set()
        with contextlib.suppress(OSError, EOFError):
            self._stream.shutdown(2)

    def read(self, deliver: Callable[[list[Frame]], None]) -> None:
        """Deliver messages until the link ends, and close it. Raises OSError if it broke."""
        decoder = Decoder()
        try:
            while not self.closed:
                received = self._stream.recv(_PIECE)
                if not received:
                    return
                self.heard = time.monotonic()
                messages = [message for message in decoder.feed(received) if self._is_whole(message)]
                if messages:
                    deliver(messages)
        finally:
            self.close()
            with contextlib.suppress(OSError, EOFError):
                self._stream.close()
            if self._incoming:
                os.unlink(self._incoming.name)
                self._incoming.close()

    def _is_whole(self, message: Frame) -> bool:
        if message.kind == "piece":
            self._incoming = self._incoming or fresh_path(self._spool).open("wb")
            self._incoming.write(message.data)
            if self._incoming.tell() > MAX_FILE:
                raise WireError(f"sent a file of more than {MAX_FILE >> 30} GB")
            return False
        if message.fields.pop("has_file", False) and self._incoming:
            self._incoming.close()
            message.file, self._incoming = Path(self._incoming.name), None
        return True

    def _write(self) -> None:
        try:
            while not self.closed:
                self._news.wait(60)
                self._news.clear()
                self._is_writing = True
                self._flush()
                self._is_writing = False
        except (OSError, EOFError):
            self.close()

    def _flush(self) -> None:
        batch = bytearray()
        while self._ordered:
            for frame in _frames(self._ordered.popleft()):
                batch += frame
                if len(batch) >= _PIECE:
                    self._put(batch)
        self._put(batch)

    def _put(self, batch: bytearray) -> None:
        batch[:0] = b"".join(self._urgent.popleft().encode() for _ in range(len(self._urgent)))
        if batch:
            self._stream.sendall(bytes(batch))
            batch.clear()


def _frames(message: Frame) -> Iterator[bytes]:
    """A file that has been replaced or dropped since is left out."""
    if message.file:
        with contextlib.suppress(FileNotFoundError), message.file.open("rb") as file:
            while True:
                piece = file.read(_PIECE)
                yield Frame("piece", data=piece).encode()
                if not piece:
                    break
            message = Frame(message.kind, {**message.fields, "has_file": True}, message.data)
    yield message.encode()


class Stream(Protocol):
    """A socket or a paramiko channel, blocking. One thread reads while another writes."""

    def recv(self, most: int, /) -> bytes: ...

    def sendall(self, data: bytes, /) -> None: ...

    def shutdown(self, how: int, /) -> None:
        """Called with 2, before `close`. Between them they must end a `recv` or `sendall` in another thread."""

    def close(self) -> None: ...
