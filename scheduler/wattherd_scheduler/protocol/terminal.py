"""The messages that carry a job's terminal. The host only passes them on, so a terminal outlives its host.

The client counts the bytes in both directions, so that a request which is sent twice neither types nor skips anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wattherd_scheduler.protocol.messages import AttemptMessage, Message, clean_count, clean_text

MAX_PIECE = 64 << 10
"""The most bytes that one request or reply carries."""


@dataclass
class TerminalRequest(AttemptMessage, kind="terminal"):
    """Types `data` into an attempt's terminal, or reads from it. The agent answers each with a `TerminalReply`."""

    serial: int
    client: str
    """A name that the client chose. A new one takes the terminal over."""
    typed: int
    """How many bytes the client had typed before `data`."""
    offset: int | None
    """How much output the client has. With None it reads nothing."""
    size: Sequence[int] | None
    """The window's rows and columns."""
    wait: float
    data: bytes = b""


@dataclass
class TerminalReply(Message, kind="terminal-reply"):
    """Answers the request with the same `serial`. `data` is output, which ends at `offset`."""

    serial: int
    state: str
    """One of "open", "absent" before the command's start and after its end, and "taken" by another client."""
    typed: int = 0
    offset: int = 0
    data: bytes = b""

    def sanitize(self) -> None:
        self.serial, self.state = clean_count(self.serial), clean_text(self.state)
        self.typed, self.offset = clean_count(self.typed), clean_count(self.offset)
