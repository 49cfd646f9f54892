"""Jobs as their owners see them, whichever engine runs them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

State = Literal["waiting", "running", "done", "failed", "cancelled"]
ENDED: tuple[State, ...] = ("done", "failed", "cancelled")


class JobError(Exception):
    """A request that cannot be met. The message is for the job's owner, and names the cure."""


class NoSuchJob(JobError):
    pass


class Unavailable(JobError):
    """The engine cannot take the request now, as on a full disk. Nothing was accepted."""


class File(NamedTuple):
    """An input file."""

    name: str
    """Its path within the task's folder."""
    key: str
    """What `Jobs.put_file` returned."""
    executable: bool = False


class Item(NamedTuple):
    """One task of an array."""

    number: int
    """The task's id is `<job>_<number>`, and it sees the number in WATTHERD_ARRAY_INDEX."""
    text: str | None = None
    """A line or a file's name. It replaces `{}` in the command, or is added to it, and is in WATTHERD_ITEM."""
    arguments: bytes = b""
    """For a function: what `calls.pack_arguments` returned."""
    size: float | None = None
    """How long it is beside the others, in any unit. The size of `input` if not given. Largest go first."""
    input: File | None = None


@dataclass(frozen=True)
class JobRequest:
    """A command or a function, to be run once, once for each of `items`, or on chunks of `units`."""

    owner: str
    command: tuple[str, ...] = ()
    function: bytes = b""
    """What `calls.pack_function` returned. A generator function yields `state, progress` and takes `state=`."""
    arguments: bytes = b""
    """What `calls.pack_arguments` returned, for a function with no items."""
    items: tuple[Item, ...] = ()
    units: int = 0
    """Divisible work. A function gets a `range` as its first argument; a command WATTHERD_START and WATTHERD_STOP."""
    name: str = ""
    folder: str | None = None
    """Where it runs. With None it gets an empty folder of its own on the node, which `inputs` and `outputs` need."""
    environment: Mapping[str, str] = field(default_factory=dict)
    python: str = ""
    """For a function, the version that pickled it: "3.11"."""
    interpreter: str = ""
    """The submitter's `sys.executable`, which is used on a node that has it."""
    import_path: tuple[str, ...] = ()
    """The submitter's `sys.path`."""
    cores: int = 1
    memory_mb: int = 0
    resources: Mapping[str, int] = field(default_factory=dict)
    arch: str = ""
    nodes: tuple[str, ...] = ()
    """Run only on these."""
    priority: int = 0
    """Orders one owner's jobs, highest first."""
    retries: int = 0
    time_limit: float | None = None
    """Seconds of run time for each task. Time asleep does not count."""
    deadline: float | None = None
    """Seconds since the epoch. The job then waits for the cheapest or cleanest hours before it."""
    expected_seconds: float | None = None
    """The run time of one task, or of all `units` in one task. `time_limit` if not given."""
    at_once: int = 0
    """The most tasks of this job that may run together; 0 for no bound."""
    after_ok: tuple[str, ...] = ()
    """Start when these jobs are done; be cancelled if one fails."""
    after_any: tuple[str, ...] = ()
    """Start when these jobs have ended, in whatever way."""
    checkpoint: bool = False
    """The command answers SIGUSR1 with a checkpoint, or the function is a generator."""
    checkpoint_seconds: float | None = None
    """Run time between periodic checkpoints. None takes the site's."""
    inputs: tuple[File, ...] = ()
    outputs: tuple[str, ...] = ()
    """Glob patterns within the task's folder, of the files and folders to bring back."""
    key: str = ""
    """Makes a retry safe: a second request with the same owner and key gets the first one's id."""
    cloud: bool = False
    """It may run on rented nodes."""
    prepare: str = ""
    """A shell line that runs once before each task's command. What it leaves in WATTHERD_PREPARED_DIR moves along."""

    @property
    def listed_name(self) -> str:
        return self.name or (os.path.basename(self.command[0]) if self.command else "function")


class JobView(NamedTuple):
    """A job ("12"), or one task of an array ("12_3")."""

    id: str
    owner: str
    name: str
    command: tuple[str, ...]
    """Empty for a function."""
    state: State
    why: str
    """Why it waits, is held back or failed, in plain words. Empty when there is nothing to say."""
    node: str | None
    """Where it runs or last ran. None for a whole array."""
    cores: int
    priority: int
    submitted: float
    started: float | None
    ended: float | None
    run_seconds: float
    energy_wh: float
    progress: float | None
    """From 0 to 1, where it is known."""
    exit_code: int | None
    """As a shell gives it: 128 + N for signal N. For an array, the highest. Never None once it has ended."""
    restarts: int
    failures: int
    """Retries used, and the last failure. Evictions are not among them."""
    tasks: Mapping[str, int] | None
    """For a whole array or divisible job, how many tasks are in each state."""
    has_outputs: bool
    notes: tuple[str, ...]
    """What its owner should know, such as work lost to an eviction and how to checkpoint."""
    cost_usd: float = 0.0
    """What it has cost on rented nodes."""
    saved_usd: float = 0.0
    """How much more that would have been on demand."""


class Result(NamedTuple):
    """How one task ended."""

    id: str
    job: str
    number: int | None
    """The item's number, or a chunk's first unit. None for a job of one task."""
    state: State
    exit_code: int
    why: str
    value: bytes | None
    """For `calls.unpack_result`. Empty if no function answered; None if it is large: fetch it with `Jobs.result`."""


class Jobs(Protocol):
    """Safe to call from any thread. Who may see or cancel what is for the caller to check, by `JobView.owner`."""

    def submit(self, requests: Sequence[JobRequest]) -> list[str]:
        """Accept all or none, and return their ids once they are on disk."""

    def put_file(self, owner: str, source: Path) -> str:
        """Copy an input file for a job of this owner that is about to be submitted, and return its key."""

    def get(self, id: str) -> JobView: ...

    def find(
        self, owner: str | None = None, states: Sequence[State] = (), before: str | None = None, limit: int = 100
    ) -> list[JobView]:
        """Whole jobs, newest first. For the next page, pass the last id as `before`."""

    def tasks(self, id: str, states: Sequence[State] = (), after: str | None = None, limit: int = 100) -> list[JobView]:
        """A job's tasks by number. For the next page, pass the last id as `after`."""

    def counts(self) -> Mapping[str, int]:
        """How many tasks are "waiting" and "running"."""

    def wait(self, id: str, timeout: float) -> JobView:
        """The job when it has ended, or as it is after `timeout` seconds."""

    def collect(self, seen: Mapping[str, int], timeout: float, limit: int = 5000) -> list[Result]:
        """Tasks in the order in which they ended, past the first `seen[job]` of each job. Waits for at least one."""

    def result(self, id: str) -> bytes:
        """What the function of an ended task gave, for `calls.unpack_result`."""

    def log(self, id: str, offset: int = 0, timeout: float = 0.0) -> tuple[bytes, bool]:
        """A task's output from `offset` (at most 1 MB), and whether that is the end for good. Waits for some."""

    def outputs(self, id: str) -> Path:
        """A tar file of an ended task's outputs. A node made it: unpack it with `archive.unpack`."""

    def cancel(self, id: str, by: str) -> JobView:
        """End a job or one task. One that has ended stays as it is."""
