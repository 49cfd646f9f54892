"""A TCP connection to a meter or gateway, which never waits and connects again by itself."""

import errno
import select
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

DEAD_MS = 20_000
"""A connection on which nothing has come for this long after a request is given up: its peer may have lost power."""


class TcpStream:
    """`read` and `write` raise OSError when the connection fails. What is written while it is being made is held."""

    def __init__(self, address: "Any", clock: "Callable[[], int]") -> None:
        self._address, self._clock = address, clock
        self._socket: Any = None
        self._held = b""
        self._waiting_since: int | None = None

    def write(self, data: bytes) -> None:
        self._held = data
        self._guarded(self._send)

    def read(self) -> "bytes | None":
        return self._guarded(self._receive)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._held, self._waiting_since = None, b"", None

    def _guarded(self, step: "Callable[[], bytes | None]") -> "bytes | None":
        try:
            if not self._socket:
                self._connect()
            return step()
        except OSError:
            self.close()
            raise

    def _connect(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_STREAM)
        self._socket.setblocking(False)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN | select.POLLOUT)
        self._waiting_since = self._clock()
        try:
            self._socket.connect(self._address)
        except OSError as error:
            if error.errno != errno.EINPROGRESS:
                raise

    def _events(self) -> int:
        events = sum(event[1] for event in self._poll.poll(0))
        if events & (select.POLLERR | select.POLLHUP):
            raise OSError(errno.ECONNRESET)
        return events

    def _send(self) -> "bytes | None":
        if self._held and self._events() & select.POLLOUT:
            self._socket.send(self._held)
            self._held = b""
            if self._waiting_since is None:
                self._waiting_since = self._clock()
        return None

    def _receive(self) -> "bytes | None":
        self._send()
        if self._events() & select.POLLIN:
            data: bytes = self._socket.recv(1024)
            if not data:
                raise OSError(errno.ECONNRESET)
            self._waiting_since = None
            return data
        if self._waiting_since is not None and self._clock() - self._waiting_since > DEAD_MS:
            raise OSError(errno.ETIMEDOUT)
        return None
