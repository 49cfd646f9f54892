"""The connection between the agent of a gang's first node and that of one member."""

from __future__ import annotations

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from wattherd_scheduler.protocol.channel import LEASE_SECONDS, Channel
from wattherd_scheduler.protocol.framing import Frame
from wattherd_scheduler.protocol.gang import Pace
from wattherd_scheduler.protocol.messages import Message, parse

PACE_SECONDS = 0.2
_LOOK_SECONDS = 0.05


class PeerLost(Exception):
    """The other node has gone. The argument is its name. It is no OSError, since no step can go on without the node."""


class Link:
    """Exchanges `Pace` in threads of its own, so that neither end seems gone while it copies files.

    Other messages wait in `inbox`, and `on_message` is called when one has come.
    """

    def __init__(
        self,
        name: str,
        connection: socket.socket,
        spool: Path,
        own_pace: Callable[[], Pace],
        on_pace: Callable[[Pace], None],
        on_message: Callable[[], None],
    ) -> None:
        self.name = name
        self.own_address: str = connection.getsockname()[0]
        self.address: str = connection.getpeername()[0]
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._channel = Channel(connection, spool)
        self._own_pace, self._on_pace, self._on_message = own_pace, on_pace, on_message
        for work in (self._read, self._keep_pace):
            threading.Thread(target=work, name=f"link to {name}", daemon=True).start()

    @property
    def is_lost(self) -> bool:
        return self._channel.closed

    def send(self, message: Message) -> None:
        self._channel.send([message])

    def send_pace(self) -> None:
        self._channel.send_first(self._own_pace())

    def receive(self) -> Message:
        """Wait for the next message, or raise PeerLost."""
        while not (self.is_lost and self.inbox.empty()):
            with contextlib.suppress(queue.Empty):
                return self.inbox.get(timeout=_LOOK_SECONDS)
        raise PeerLost(self.name)

    def close(self) -> None:
        self._channel.close()
        while not self.inbox.empty():
            if file := self.inbox.get().file:
                file.unlink(missing_ok=True)

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.read(self._deliver)
        self._on_message()

    def _deliver(self, frames: list[Frame]) -> None:
        for message in filter(None, map(parse, frames)):
            if isinstance(message, Pace):
                self._on_pace(message)
            else:
                self.inbox.put(message)
                self._on_message()

    def _keep_pace(self) -> None:
        while not self.is_lost and time.monotonic() - self._channel.heard < LEASE_SECONDS:
            self.send_pace()
            time.sleep(PACE_SECONDS)
        self._channel.close()
