"""The HTTP server: waitress, with limits on what a sender can make it hold before the application sees a request.

This subclasses waitress's internals, which is why pyproject.toml bounds its version.
"""

import contextlib
import logging
import math
import resource
import socket
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast
from wsgiref.types import WSGIApplication

from waitress import wasyncore
from waitress.buffers import OverflowableBuffer
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import TcpWSGIServer

from wattherd.web.api.jobs import MAX_FILE_BYTES
from wattherd.web.app import MAX_REQUEST_BYTES
from wattherd.web.auth.accounts import User

Authenticate = Callable[[Mapping[str, str]], User | None]
"""Returns the sender of a request from its headers, which have names in capitals."""

THREADS = 64
"""Each `wait` and each followed log holds one."""
MAX_CONNECTIONS = 500
FILES_PER_CONNECTION = 3
"""A connection takes a socket and perhaps a file for its body, and leaves a share for the threads' databases."""
BACKLOG = 4096
MAX_BODY_BYTES = 2 << 30
MAX_ANONYMOUS_BODY_BYTES = 16_000
"""This is ample for the sign-in form."""
MAX_REPLY_IN_MEMORY_BYTES = 32 << 20
"""Only a larger reply goes through a file, so that pages are served while the disk is full."""
GRACE_SECONDS = 0.2
"""A connection has this long to send its request before another may take its place."""
REQUEST_SECONDS = 30
"""A request must be complete, or have shown a credential, this long after its first byte."""
WARNING_SECONDS = 60.0
log = logging.getLogger(__name__)


def _body_allowance(sender: User | None) -> int:
    """Return the most that any route takes from this sender."""
    if sender is None:
        return MAX_ANONYMOUS_BODY_BYTES
    return MAX_FILE_BYTES if sender.may("user") else MAX_REQUEST_BYTES


class _CountingBuffer(OverflowableBuffer):
    """A buffer that only counts past its allowance. The application then refuses the request with a proper error."""

    def __init__(self, overflow: int, allowance: int) -> None:
        super().__init__(overflow)
        self._allowance, self._length = allowance, 0

    def __len__(self) -> int:
        return self._length

    def append(self, s: bytes) -> None:
        self._length += len(s)
        if self._length <= self._allowance:
            super().append(s)


class _Request(HTTPRequestParser):
    """A request on its way in. Its credential is checked as soon as its headers are complete."""

    def __init__(self, channel: "_Connection") -> None:
        super().__init__(channel.adj)
        self._channel, self.began = channel, time.monotonic()
        channel.sender = None

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        sender = self._channel.sender = self._channel.authenticate(self.headers)
        if sender is None:  # else a stranger could queue replies without reading them
            cast(dict[str, str], self.headers)["CONNECTION"] = "close"
        if self.body_rcv is not None:
            allowance = _body_allowance(sender)
            self.body_rcv.buf = _CountingBuffer(self.adj.inbuf_overflow, allowance * (self.content_length <= allowance))


class _Connection(HTTPChannel):
    """A connection that knows who last used it, and since when it has had no request to serve."""

    def __init__(self, server: "HttpServer", *arguments: Any, **options: Any) -> None:
        self.authenticate, self.idle_since = server.authenticate, time.monotonic()
        self.sender: User | None = None
        self.is_dropped = False
        self.parser_class = lambda _: _Request(self)  # type: ignore[assignment]
        super().__init__(server, *arguments, **options)

    def service(self) -> None:
        super().service()
        self.idle_since = time.monotonic()

    @property
    def is_expendable(self) -> bool:
        """Say whether closing it would break off no request that is being served, and no transfer of a user's."""
        is_transferring = self.request is not None or self.total_outbufs_len
        return not (self.is_dropped or self.requests or (self.sender and is_transferring))

    def drop(self) -> None:
        """Have the server's loop close it. The shutdown wakes that loop even if the peer has stopped reading."""
        self.is_dropped = self.will_close = True
        with contextlib.suppress(OSError):
            cast(socket.socket, self.socket).shutdown(socket.SHUT_RDWR)

    def handle_close(self) -> None:
        if self.request is not None:
            self.request.close()  # this frees the file of an unfinished body
        super().handle_close()


class HttpServer(TcpWSGIServer):
    """Serves the application. When it is full, a new connection takes the place of the longest idle one.

    Addresses play no part, since behind a proxy all senders have the same one.
    """

    channel_class = _Connection

    def __init__(self, application: WSGIApplication, listener: socket.socket, authenticate: Authenticate) -> None:
        self.authenticate, self._warned = authenticate, -math.inf
        self._capacity = min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // FILES_PER_CONNECTION)
        super().__init__(
            application,
            _sock=listener,
            sockinfo=(listener.family, listener.type, listener.proto, listener.getsockname()),
            bind_socket=False,
            threads=THREADS,
            backlog=BACKLOG,
            connection_limit=2 * MAX_CONNECTIONS,  # never reached: `readable` has the limit
            cleanup_interval=5,
            max_request_body_size=MAX_BODY_BYTES,
            outbuf_overflow=MAX_REPLY_IN_MEMORY_BYTES,
            ident="wattherd",
            trusted_proxy="127.0.0.1",  # so that guessers behind a proxy for TLS are told apart
            trusted_proxy_headers={"x-forwarded-for"},
        )

    @property
    def _connections(self) -> Collection[_Connection]:
        """Return the open connections. It is a view, which follows those that are accepted and closed."""
        return cast(dict[int, _Connection], self.active_channels).values()

    @property
    def _is_full(self) -> bool:
        return len(self._connections) >= self._capacity

    def run(self) -> None:
        """Serve for good. It waits with poll(), since select() cannot watch a descriptor above 1023."""
        while True:
            if self._is_full:
                self._make_room(time.monotonic())
            wasyncore.poll2(GRACE_SECONDS / 4 if self._is_full else 1.0, self._map)  # type: ignore[attr-defined]

    def readable(self) -> bool:
        """Say whether a connection can be accepted now."""
        return super().readable() and not self._is_full

    def handle_accept(self) -> None:
        """Accept all that wait and fit. With one for each pass over the connections, a full backlog takes seconds."""
        for expected in range(len(self._connections) + 1, self._capacity + 1):
            super().handle_accept()
            if len(self._connections) < expected:
                return

    def _make_room(self, now: float) -> None:
        """Drop the tenth of the connections that have been idle for the longest."""
        idle = [
            each for each in list(self._connections) if each.is_expendable and now - each.idle_since > GRACE_SECONDS
        ]
        for connection in sorted(idle, key=lambda each: each.idle_since)[: self._capacity // 10 + 1]:
            connection.drop()
        if now - self._warned > WARNING_SECONDS:
            self._warned = now
            log.warning("the page has %d connections, the limit; idle ones are closed to make room", self._capacity)

    def maintenance(self, now: float) -> None:
        """Close the connections that are silent, and those whose request is overdue."""
        super().maintenance(int(now))
        cutoff = time.monotonic() - REQUEST_SECONDS
        for connection in list(self._connections):
            request = cast(_Request | None, connection.request)
            if connection.will_close or (request and request.began < cutoff and connection.is_expendable):
                connection.drop()
