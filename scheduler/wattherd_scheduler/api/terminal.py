"""What passes between a client and a job's terminal, through `Jobs.terminal`."""

from typing import Literal, NamedTuple

TerminalState = Literal["waiting", "open", "paused", "unreachable", "taken", "ended"]
"""A terminal is paused while its node's duty is 0, and taken once a newer client has attached to it."""


class TerminalInput(NamedTuple):
    """The fields are those of the protocol's `TerminalRequest`."""

    client: str
    typed: int = 0
    offset: int | None = None
    size: tuple[int, int] | None = None
    data: bytes = b""


class TerminalOutput(NamedTuple):
    """How a terminal stands after a request, and what it has printed."""

    state: TerminalState
    why: str
    typed: int
    """How many bytes the terminal has taken from this client. The rest must be sent again."""
    offset: int
    """The offset for the next read."""
    data: bytes = b""
