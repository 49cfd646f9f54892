"""A pseudo-terminal that a distant client reads and types into, one request at a time."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import struct
import termios
import threading
import time
from collections.abc import Sequence

from wattherd_scheduler.protocol.terminal import MAX_PIECE, TerminalReply, TerminalRequest

_SLICE_SECONDS = 0.1
_IUTF8 = 0o40000
_JOB_CONTROL = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class Pty:
    """Holds a piece of output until the client has it. A program that prints faster than that is made to wait."""

    def __init__(self, size: Sequence[int], uid: int) -> None:
        self.heard = time.monotonic()
        """When a client last made a request."""
        self._master, self._slave = os.openpty()
        os.set_blocking(self._master, False)
        if uid != os.geteuid():
            os.fchown(self._slave, uid, -1)
        os.fchmod(self._slave, 0o600)
        modes = termios.tcgetattr(self._slave)
        modes[0] |= _IUTF8
        termios.tcsetattr(self._slave, termios.TCSANOW, modes)
        self._resize(size)
        self._clients: list[str] = []
        self._typed = 0
        self._unread = bytearray()
        self._unread_offset = 0
        self._is_closed = False
        self._lock = threading.Lock()

    def take_control(self) -> None:
        """Make this the terminal and the standard streams of the calling process, which leads a new session."""
        fcntl.ioctl(self._slave, termios.TIOCSCTTY, 0)
        for descriptor in range(3):
            os.dup2(self._slave, descriptor)
        for number in _JOB_CONTROL:  # an agent that was started in the background ignores some
            signal.signal(number, signal.SIG_DFL)

    def notify(self, text: str) -> None:
        """Show a line of wattherd's own, with the bell. It does not wait for a program that sleeps."""
        with self._lock:
            self._fill()
            self._unread += f"\r\n\a[wattherd: {text}]\r\n".encode(errors="replace")

    def serve(self, request: TerminalRequest) -> TerminalReply:
        """Carry out a request. Wait for as long as it allows, until some of its bytes are taken or there is output."""
        deadline, poll = time.monotonic() + request.wait, select.poll()
        poll.register(self._master, select.POLLOUT if request.offset is None else select.POLLIN)
        while True:
            with self._lock:
                reply = self._exchange(request)
            is_typed = reply.typed > request.typed or not request.data
            has_news = reply.state != "open" or (is_typed if request.offset is None else reply.data)
            if has_news or time.monotonic() >= deadline:
                return reply
            poll.poll(_SLICE_SECONDS * 1000)

    def await_reader(self, deadline: float) -> None:
        """Wait until a client has all the output, or until the deadline."""
        while time.monotonic() < deadline:
            with self._lock:
                self._fill()
                if not self._unread:
                    return
            time.sleep(_SLICE_SECONDS / 10)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            os.close(self._master)
            os.close(self._slave)

    def _exchange(self, request: TerminalRequest) -> TerminalReply:
        if self._is_closed:
            return TerminalReply(request.serial, "absent")
        if request.client not in self._clients:
            self._clients.append(request.client)
            self._typed = request.typed
        if request.client != self._clients[-1]:
            return TerminalReply(request.serial, "taken")
        self.heard = time.monotonic()
        if request.size:
            self._resize(request.size)
        if request.typed <= self._typed < request.typed + len(request.data):
            with contextlib.suppress(BlockingIOError):
                self._typed += os.write(self._master, request.data[self._typed - request.typed :])
        if request.offset is None:
            return TerminalReply(request.serial, "open", self._typed)
        if 0 < request.offset - self._unread_offset <= len(self._unread):
            del self._unread[: request.offset - self._unread_offset]
            self._unread_offset = request.offset
        self._fill()
        piece = bytes(self._unread[:MAX_PIECE])
        return TerminalReply(request.serial, "open", self._typed, self._unread_offset + len(piece), piece)

    def _fill(self) -> None:
        with contextlib.suppress(OSError):  # there is no more for now
            while len(self._unread) < MAX_PIECE and (data := os.read(self._master, MAX_PIECE)):
                self._unread += data

    def _resize(self, size: Sequence[int]) -> None:
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
