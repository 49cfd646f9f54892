"""Every message between a host and an agent.

The kinds and the fields' names are the wire format, and agents outlive their host, so they must not change. A new kind
or a new field with a default may be added, since each end ignores what it does not know. Any other change needs a new
`VERSION`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from wattherd_scheduler.protocol.framing import Frame, WireError

VERSION = 1
FEATURES = ("batch", "terminal", "steering", "gang")
"""What this agent does and an earlier one did not. A job that needs one of them waits for an agent that has it."""
SLURM_QUEUE = "slurm"
"""The Slurm engine gives this as its queue's id."""
M = TypeVar("M", bound="Message")
_KINDS: dict[str, type[Message]] = {}


class Message:
    """The base of all messages. A subclass's fields are its frame's header, except for `data` and `file`."""

    KIND: ClassVar[str] = ""
    OMITTED_IF_NONE: ClassVar[tuple[str, ...]] = ()
    __dataclass_fields__: ClassVar[dict[str, Any]]
    data: bytes = b""
    file: Path | None = None

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.KIND, _KINDS[kind] = kind, cls

    @classmethod
    def from_header(cls: type[M], header: Mapping[str, Any]) -> M:
        return cls(**{name: header[name] for name in cls.__dataclass_fields__ if name in header})

    def header(self) -> dict[str, Any]:
        header = vars(self).copy()
        header.pop("data", None)
        header.pop("file", None)
        for name in self.OMITTED_IF_NONE:
            if header[name] is None:
                del header[name]
        return header

    def to_frame(self) -> Frame:
        return Frame(self.KIND, self.header(), self.data, self.file)

    def sanitize(self) -> None:
        """Force the fields that came from an agent, which is not trusted, into their types and ranges."""


def parse(frame: Frame) -> Message | None:
    """Return the frame's message, or None if its kind is unknown. Raise WireError if it is malformed."""
    if frame.kind not in _KINDS:
        if frame.file:
            frame.file.unlink(missing_ok=True)
        return None
    try:
        message = _KINDS[frame.kind].from_header(frame.fields)
        message.sanitize()
    except (TypeError, ValueError, OverflowError, KeyError) as error:
        raise WireError(f"sent a {frame.kind!r} message that cannot be read ({str(error)[:200]})") from None
    message.data, message.file = frame.data, frame.file
    return message


def clean_text(value: object) -> str:
    return str(value)[:1000].encode(errors="replace").decode()


def clean_amount(value: float, maximum: float = 1e12) -> float:
    return min(max(float(value), 0.0), maximum) if math.isfinite(value) else 0.0


def clean_count(value: float, maximum: float = 1e15) -> int:
    return int(clean_amount(value, maximum))


def _clean_attempts(rows: Sequence[tuple[str, int, float]], maximum: float = 1e12) -> list[tuple[str, int, float]]:
    return [(clean_text(task), clean_count(attempt), clean_amount(amount, maximum)) for task, attempt, amount in rows]


class AttemptKey(NamedTuple):
    task: str
    attempt: int


class Ending(NamedTuple):
    """How an attempt ended."""

    outcome: str
    """One of "exited", "evicted" from the node, "returned" before it began, "refused" by the node, and "requeued"."""
    exit_code: int = 0
    why: str = ""
    run_seconds: float = 0.0
    saved: bool = False
    """Whether a checkpoint with all its work was sent just before."""
    final: bool = False
    """Whether it failed in a way that a retry would not mend."""


@dataclass
class AttemptMessage(Message):
    """The base of the messages that concern one attempt."""

    task: str
    attempt: int

    @property
    def key(self) -> AttemptKey:
        return AttemptKey(self.task, self.attempt)

    def sanitize(self) -> None:
        self.task, self.attempt = clean_text(self.task), clean_count(self.attempt)


@dataclass
class OpenMessage(Message):
    """The base of the messages whose fields are declared elsewhere, and pass through the protocol as they are."""

    fields: dict[str, Any]
    data: bytes = b""

    @classmethod
    def from_header(cls: type[M], header: Mapping[str, Any]) -> M:
        return cls(dict(header))  # type: ignore[call-arg]

    def header(self) -> dict[str, Any]:
        return self.fields


# From the host to the agent.


@dataclass
class Welcome(Message, kind="welcome"):
    """Opens a connection. The agent answers `Hello` or `Refused`, and forgets its tasks if the queue is another."""

    version: int
    queue: str = ""
    node: str = ""


@dataclass
class Settings(Message, kind="settings"):
    """The site's settings for the node, which the agent keeps on its disk. `system` is `NodeSpec.system`."""

    OMITTED_IF_NONE = ("gpus",)
    cores: int = 1
    low_priority: bool = False
    system: dict[str, Any] = field(default_factory=dict)
    allow_root: bool = False
    log_bytes: int = 0
    gpus: int | None = None
    """The number of cards to hand out."""


@dataclass
class SetDuty(Message, kind="duty"):
    """Renews the lease on the duty. When it lapses, the agent takes `fallback`, or with 0 the last one it was given."""

    duty: float
    fallback: float


@dataclass
class JobFile(Message, kind="file"):
    """An input file or a checkpoint, sent ahead of the job or the task that names it by `key`."""

    key: str
    file: Path | None = None


class DescribeJob(OpenMessage, kind="job"):
    """Precedes a job's first task: its number under "job", the `JobRequest` options for nodes, and its function."""


@dataclass
class RunTask(AttemptMessage, kind="run"):
    """Starts an attempt. `data` holds a function's arguments, and `file` the task's own input file."""

    OMITTED_IF_NONE = ("stop", "checkpoint", "gang")
    job: int
    number: int
    """The task's index in its array, the first unit of its chunk, or -1."""
    restarts: int
    seconds: float
    """The run time that is already in the checkpoint."""
    text: str | None
    """The array's item."""
    input: tuple[str, str, bool] | None
    """The input file's name, its key, and whether it is executable."""
    stop: int | None = None
    """The end of the chunk, for divisible work."""
    checkpoint: str | None = None
    """The key of the checkpoint to go on from."""
    data: bytes = b""
    file: Path | None = None
    gang: Sequence[tuple[str, str]] | None = None
    """The name and address of each node of a task that spans several. Only the first runs the command."""


@dataclass
class Standby(Message, kind="standby"):
    """Asks the agent to keep a Python process ready for a function job."""

    job: int


@dataclass
class Save(AttemptMessage, kind="save"):
    """Asks a running attempt for a checkpoint."""

    grace: float = 0.0


@dataclass
class Signal(AttemptMessage, kind="signal"):
    """Sends a signal, such as "USR1", to "all" of an attempt's processes, to its "shell" or to its "steps"."""

    name: str
    target: str


@dataclass
class Evict(AttemptMessage, kind="evict"):
    """Moves one attempt off the node, giving it `grace` seconds to save its work."""

    OMITTED_IF_NONE = ("keeps_duty",)
    grace: float
    keeps_duty: bool | None = None
    """It saves at the node's duty. Otherwise it runs at full speed meanwhile."""


@dataclass
class Drop(Message, kind="drop"):
    """Lets the agent forget attempts and jobs: the host has stored their results, or wants them killed."""

    attempts: Sequence[tuple[str, int]]
    jobs: Sequence[int]


@dataclass
class Vacate(Message, kind="vacate"):
    """Moves all work off the node within `grace` seconds. With `freeze`, tasks that cannot move are frozen instead."""

    grace: float
    freeze: bool


class ControlSlurm(OpenMessage, kind="slurm"):
    """Says how to throttle the node's Slurm jobs. The fields are those of `SlurmOrders`."""


# From the agent to the host.


@dataclass
class Hello(Message, kind="hello"):
    """Accepts the host, and lists the attempts that the agent holds, running or ended, with their run times."""

    attempts: Sequence[tuple[str, int, float]]
    memory_mb: int
    arch: str
    age: float
    """The seconds since the agent started."""
    build: str = ""
    """The id of the agent's code. The first release sends none."""
    features: Sequence[str] = ()

    def sanitize(self) -> None:
        self.features = tuple(clean_text(feature) for feature in self.features[:100])
        self.attempts = _clean_attempts(self.attempts)
        self.memory_mb, self.age = clean_count(self.memory_mb, 1e12), clean_amount(self.age)
        self.arch, self.build = clean_text(self.arch), clean_text(self.build)


@dataclass
class Refused(Message, kind="refused"):
    """Turns the host away. `why` follows the words "its agent"."""

    why: str = ""
    version: int = 1
    """The version that the agent speaks. The first release sends none."""

    def sanitize(self) -> None:
        self.why, self.version = clean_text(self.why)[:300], clean_count(self.version)


@dataclass
class Heartbeat(Message, kind="news"):
    """Reports the node's state, four times a second."""

    pinned: str
    """Why the node must stay on, if it must."""
    can_dump: bool
    """Whether CRIU works on the node."""
    progress: Sequence[tuple[str, int, float]]
    slurm: Sequence[tuple[int, float]] = ()
    """Each Slurm job on the node, with the seconds for which it has been asleep."""

    def sanitize(self) -> None:
        self.pinned, self.can_dump = clean_text(self.pinned), bool(self.can_dump)
        self.progress = _clean_attempts(self.progress, 1.0)
        self.slurm = [(clean_count(job), clean_amount(seconds, 1e9)) for job, seconds in self.slurm]


@dataclass
class Log(AttemptMessage, kind="log"):
    """A piece of an attempt's output. On each new connection the agent sends the whole output again."""

    offset: int
    data: bytes = b""

    def sanitize(self) -> None:
        super().sanitize()
        self.offset = clean_count(self.offset)


@dataclass
class Checkpoint(AttemptMessage, kind="checkpoint"):
    """A whole checkpoint, which holds `seconds` of run time."""

    OMITTED_IF_NONE = ("cost",)
    kind: str
    """A generator's "state", a command's own "folder", or CRIU's "image"."""
    seconds: float
    progress: float | None
    file: Path | None = None
    cost: float | None = None
    """The run time from the signal until the checkpoint was packed."""

    def sanitize(self) -> None:
        super().sanitize()
        self.kind, self.seconds = clean_text(self.kind), clean_amount(self.seconds)
        self.progress = None if self.progress is None else clean_amount(self.progress, 1.0)
        self.cost = None if self.cost is None else clean_amount(self.cost)


@dataclass
class Ended(AttemptMessage, kind="ended"):
    """Ends an attempt. `data` holds a function's result, and `file` an archive of a command's outputs."""

    ending: Ending
    data: bytes = b""
    file: Path | None = None

    def sanitize(self) -> None:
        super().sanitize()
        outcome, code, why, seconds, saved, final, *_ = self.ending
        outcome, code = clean_text(outcome), clean_count(code, 255)
        self.ending = Ending(outcome, code, clean_text(why), clean_amount(seconds), bool(saved), bool(final))


@dataclass
class Leaving(Message, kind="leaving"):
    """Says that the agent will stop within `grace` seconds, at a signal or at its board's order."""

    reason: str
    grace: float

    def sanitize(self) -> None:
        self.reason, self.grace = clean_text(self.reason), clean_amount(self.grace, 3600)


@dataclass
class Vacated(Message, kind="vacated"):
    """Says that all work has left the node, except for the tasks that are `frozen` on it."""

    frozen: Sequence[str]

    def sanitize(self) -> None:
        self.frozen = [clean_text(task) for task in self.frozen]
