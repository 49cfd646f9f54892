"""The messages by which the agents of a gang find each other, and then work together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wattherd_scheduler.protocol.messages import AttemptMessage, Ending, Message, clean_amount, clean_count, clean_text


@dataclass
class Listening(AttemptMessage, kind="listening"):
    """Tells the host on which port a member awaits its gang's first node, and which secret that must know."""

    port: int
    secret: str

    def sanitize(self) -> None:
        super().sanitize()
        self.port, self.secret = clean_count(self.port, 65535), clean_text(self.secret)


@dataclass
class Introduce(AttemptMessage, kind="introduce"):
    """Passes a member's `Listening` on to the first node. It may be repeated."""

    node: str
    port: int
    secret: str


# Between the first node and a member, over a connection of their own.


@dataclass
class Pace(Message, kind="pace"):
    """Goes both ways, five times a second. The first node gives the gang's duty, and a member its own node's."""

    clock: float
    """The sender's monotonic time. All nodes sleep by the first one's."""
    duty: float
    held_at: float | None = None
    """The duty that the job has for now in place of its nodes', as while it saves."""
    leave_in: float | None = None
    """A member's node must be vacated within so many seconds."""
    may_finish: bool = False
    failure: Ending | None = None
    """How a member's ranks have failed for good, as by using too much memory."""

    def sanitize(self) -> None:
        self.duty = clean_amount(self.duty, 1.0)
        values: Sequence[Any] = self.failure or ()
        self.failure = Ending(*values[: len(Ending._fields)]) if values else None


@dataclass
class Join(Message, kind="join"):
    """Asks a member to make the gang's folder under this name, and to get ready for ranks."""

    folder: str


@dataclass
class Joined(Message, kind="joined"):
    """Says where the member's remote shell listens, and gives its secret, which is worth only the owner's rights."""

    port: int
    secret: str


@dataclass
class Spread(Message, kind="spread"):
    """Gives a member the checkpoint to begin with. It answers `Surveyed`."""

    file: Path | None = None


@dataclass
class AskToSave(Message, kind="ask"):
    """Has a member send SIGUSR1 to the ranks that handle it. There is no answer, nor to a `Signal`."""


@dataclass
class Survey(Message, kind="survey"):
    """Asks for the state of a member's checkpoint folder, after removing the marker of a whole one if so told."""

    clears_marker: bool = False


@dataclass
class Surveyed(Message, kind="surveyed"):
    """Gives the inode, size and time of each file in a member's checkpoint folder."""

    files: Mapping[str, Sequence[int]]
    is_writing: bool
    has_listeners: bool
    is_ending: bool
    """Whether the member's agent has been told to end, as at a shutdown."""


@dataclass
class Collect(Message, kind="collect"):
    """Asks for what has changed in the "checkpoint" or the "task" folder, among the files that the patterns name."""

    part: str
    patterns: Sequence[str]


@dataclass
class Collected(Message, kind="collected"):
    """Gives an archive of the new and changed files, or the `error` that prevented it."""

    deleted: Sequence[str] = ()
    unmatched: Sequence[str] = ()
    error: str = ""
    file: Path | None = None
