"""Jobs as their owners describe and see them, whichever engine runs them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from wattherd_scheduler.api.terminal import TerminalInput, TerminalOutput
from wattherd_scheduler.api.tiers import NORMAL_TIER, Tier
from wattherd_scheduler.util.batch_names import ArraySpan
from wattherd_scheduler.util.hostlist import compress

T = TypeVar("T")
State = Literal["waiting", "running", "done", "failed", "cancelled"]
Cause = Literal["", "held", "begin", "dependency", "at_once", "time_limit", "memory", "signal", "node"]
SignalTarget = Literal["all", "shell", "steps"]
"""Every process of a task, its first process, or those that `srun` started."""
MailType = Literal["BEGIN", "END", "FAIL", "REQUEUE", "TIME_LIMIT"]
UNFINISHED: tuple[State, ...] = ("waiting", "running")
ENDED: tuple[State, ...] = ("done", "failed", "cancelled")
MAX_TASKS = 1_000_000
"""The most tasks that one job may have."""
MAX_SCRIPT_BYTES = 4 << 20
CANCELLED = 143
"""The exit code of a cancelled job: a shell's for SIGTERM."""
CANNOT_RUN = 127
"""The exit code of a task that no node could start, which is a shell's for a missing command."""
NO_INDEX = -1
"""The task number of a job that has just one task."""
ID_PATTERN = r"[0-9]{1,18}(?:_[0-9]{1,18})?"
"""Matches the id of a job, "12", or of one task of an array, "12_3"."""
_ID = re.compile(ID_PATTERN)


class JobError(Exception):
    """A request that cannot be met. The message is for the job's owner, and names the cure."""


class NoSuchJob(JobError):
    pass


class Unavailable(JobError):
    """The engine cannot take the request now, as on a full disk. Nothing was accepted."""


def no_such_job(id: str) -> NoSuchJob:
    return NoSuchJob(f"there is no job {id[:40]!r}; `wattherd jobs` lists the ids, such as 12 or 12_3")


def task_id(job: int, number: int) -> str:
    return str(job) if number == NO_INDEX else f"{job}_{number}"


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def parse_id(id: str) -> tuple[int, int]:
    """Return the job's number and the task's. Engines know an id by one spelling, so "012" names no job."""
    if is_id(id):
        job, _, task = id.partition("_")
        numbers = int(job), int(task) if task else NO_INDEX
        if numbers[0] and task_id(*numbers) == id:
            return numbers
    raise no_such_job(id)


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
    """A function's arguments, from `serialization.pack_arguments`."""
    size: float | None = None
    """How long it runs beside the others, in any unit. The default is the size of `input`. The largest go first."""
    input: File | None = None


class JobOption(NamedTuple):
    """The rules for one field of `JobRequest`."""

    set_by: Literal["any", "command", "function", "host"] = "any"
    """Which kind of submission may set it. The host fills in the fields marked "host" itself."""
    between: tuple[float, float] | None = None
    """The lowest and highest value of a number."""
    max_length: int | None = None
    for_node: bool = False
    """Whether it is sent to the agent, or to the runner under Slurm."""


def option(default: T, **rules: Any) -> T:
    """Declare a field of `JobRequest`. The keywords are the fields of `JobOption`."""
    metadata = {"option": JobOption(**rules)}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)  # type: ignore[return-value]
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class JobRequest:
    """A command or a function, to be run once, once for each of `items`, or on chunks of `units`.

    This is the one declaration of a job's options. The checks, the API's bodies and OpenAPI, the Executor's keywords,
    the stored row and the node's copy all follow from it. A new option needs a line here, and a flag with the same
    name in `wattherd/cli/submit.py`. The names are keys in JSON and on disk, so they must not change.
    """

    owner: str = option("", set_by="host", max_length=200, for_node=True)
    command: tuple[str, ...] = option((), set_by="command", for_node=True)
    function: bytes = option(b"", set_by="host")
    """From `serialization.pack_function`. A generator function yields `state, progress` and takes `state=`."""
    arguments: bytes = option(b"", set_by="host")
    """From `serialization.pack_arguments`, for a function with no items."""
    items: tuple[Item, ...] = option((), set_by="command", max_length=MAX_TASKS)
    units: int = option(0, set_by="command", between=(0, 10**15))
    """Divisible work. A function gets a `range` as its first argument; a command WATTHERD_START and WATTHERD_STOP."""
    name: str = option("", max_length=200, for_node=True)
    folder: str | None = option(None, for_node=True)
    """Where it runs. With None it gets an empty folder of its own on the node, which `inputs` and `outputs` need."""
    environment: Mapping[str, str] = option({}, for_node=True)
    python: str = option("", set_by="function", for_node=True)
    """The version of Python that pickled the function, such as "3.11"."""
    interpreter: str = option("", set_by="function", for_node=True)
    """The submitter's `sys.executable`, which is used on a node that has it."""
    import_path: tuple[str, ...] = option((), set_by="function", for_node=True)
    """The submitter's `sys.path`."""
    cores: int = option(1, between=(1, 100_000), for_node=True)
    memory_mb: int = option(0, between=(0, 10**9), for_node=True)
    resources: Mapping[str, int] = option({}, max_length=100, for_node=True)
    arch: str = option("", max_length=50)
    nodes: tuple[str, ...] = option((), max_length=100_000)
    """The only nodes on which it may run. Empty allows all."""
    priority: int = option(0, between=(-(10**6), 10**6))
    """Orders one owner's jobs, highest first."""
    tier: Tier = option(NORMAL_TIER)  # noqa: RUF009
    """Whose nodes give way first when power is short. It lifts no limit, and does not order the queue."""
    retries: int = option(0, between=(0, 1000), for_node=True)
    time_limit: float | None = option(None, between=(0.01, 10**9), for_node=True)
    """Seconds of run time for each task. Time asleep does not count."""
    deadline: float | None = option(None, between=(10**9, 10**10))
    """Seconds since the epoch. The job then waits for the cheapest or cleanest hours before it."""
    expected_seconds: float | None = option(None, between=(0.01, 10**12))
    """The run time of one task, or of all `units` in one task. The default is `time_limit`."""
    at_once: int = option(0, between=(0, MAX_TASKS))
    """The most tasks of this job that may run together; 0 for no bound."""
    after_ok: tuple[str, ...] = option((), max_length=10_000)
    """It starts when these jobs are done, and is cancelled if one fails."""
    after_any: tuple[str, ...] = option((), max_length=10_000)
    """It starts when these jobs have ended, in whatever way."""
    after_not_ok: tuple[str, ...] = option((), max_length=10_000)
    """It starts when these jobs have failed or been cancelled, and is cancelled if one is done."""
    after_corr: tuple[str, ...] = option((), max_length=100)
    """Each task starts when those of its number in these arrays are done, and is cancelled if one fails."""
    singleton: bool = option(False)
    """It starts when its owner's earlier jobs of the same name have ended."""
    begin: float | None = option(None, between=(0, 10**10))
    """Seconds since the epoch, before which it does not start."""
    hold: bool = option(False)
    requeue: bool = option(True)
    """Without it, a task whose node has stopped fails, unless it can go on from a checkpoint."""
    exclusive: bool = option(False, for_node=True)
    """Each task has a node to itself."""
    exclude: tuple[str, ...] = option((), max_length=100_000)
    """Nodes on which it must not run."""
    mail_types: tuple[MailType, ...] = option((), max_length=10)
    mail_user: str = option("", max_length=254)
    checkpoint: bool = option(False, set_by="command", for_node=True)
    """The command answers SIGUSR1 with a checkpoint, or the function is a generator."""
    resumes: bool = option(False, set_by="command", for_node=True)
    """The command goes on from its own files when it is started again, and saves them at SIGTERM or at `signal`."""
    checkpoint_seconds: float | None = option(None, between=(0.01, 10**9), for_node=True)
    """Run time between periodic checkpoints. None takes the site's."""
    inputs: tuple[File, ...] = option((), set_by="command", max_length=10_000, for_node=True)
    outputs: tuple[str, ...] = option((), set_by="command", max_length=1000, for_node=True)
    """Glob patterns within the task's folder, of the files and folders to bring back."""
    key: str = option("", max_length=200)
    """Makes a retry safe: a second request with the same owner and key gets the first one's id."""
    cloud: bool = option(False)
    """Whether it may run on cloud nodes."""
    prepare: str = option("", set_by="command", for_node=True)
    """A shell line that runs once before each task's command. What it leaves in WATTHERD_PREPARED_DIR moves along."""
    account: str = option("", max_length=100, for_node=True)
    """The grant or project that its use is counted to."""
    qos: str = option("", max_length=100, for_node=True)
    partition: str = option("", max_length=200, for_node=True)
    """This and `qos` are passed to Slurm. The built-in engine has one queue, and keeps them as labels."""
    comment: str = option("", max_length=1000)
    umask: int | None = option(None, between=(0, 0o777), for_node=True)
    limits: Mapping[str, int] = option({}, for_node=True)
    """Soft limits by name, such as NOFILE, with -1 for none."""
    batch: bool = option(False, set_by="command", for_node=True)
    """It gets Slurm's variables."""
    script: bytes = option(b"", set_by="command", max_length=MAX_SCRIPT_BYTES)
    """A copy of the batch script, which runs in place of the command's first word."""
    ntasks: int = option(0, set_by="command", between=(0, 100_000), for_node=True)
    """How many processes `srun` starts, among which `cores` are divided. 0 if the job does not say."""
    node_count: int = option(1, set_by="command", between=(1, 1000), for_node=True)
    """Each task runs on so many nodes at once. `cores`, `memory_mb`, `resources` and `ntasks` are then for each."""
    total_ntasks: int = option(0, set_by="command", between=(0, 10**8), for_node=True)
    """The processes on all nodes together, where that is fewer than `ntasks` on each. Otherwise 0."""
    stdin: str = option("", set_by="command", max_length=4000, for_node=True)
    stdout: str = option("", set_by="command", max_length=4000, for_node=True)
    """A file for the output, with sbatch's patterns such as %j. Without one, the output is kept in the job's log."""
    stderr: str = option("", set_by="command", max_length=4000, for_node=True)
    open_mode: Literal["", "append", "truncate"] = option("", set_by="command", for_node=True)
    """By default the files are emptied at a task's first start, and added to at later ones."""
    signal: str = option("", set_by="command", for_node=True)
    """A signal, such as "USR1", that is sent `signal_seconds` before the time limit, and before a stop."""
    signal_seconds: float = option(60.0, set_by="command", between=(0, 65535), for_node=True)
    signal_shell: bool = option(False, set_by="command", for_node=True)
    """Only the first process gets the signal. Otherwise a batch job's steps get it, or all of another command."""
    terminal: tuple[int, int] | None = option(None, set_by="command", for_node=True)
    """It runs in a terminal that begins with so many rows and columns, and to which its owner attaches."""
    array: ArraySpan | None = option(None, set_by="host", for_node=True)  # noqa: RUF009
    """The extent of a batch job's `items`. It follows from them, and stays when they are left on the disk."""

    def __post_init__(self) -> None:
        if self.items and (self.batch or self.stdin or self.stdout or self.stderr):
            object.__setattr__(self, "array", ArraySpan.of([item.number for item in self.items]))

    @property
    def agent_features(self) -> frozenset[str]:
        """Return those of the protocol's `FEATURES` without which an agent would run the job wrongly."""
        is_private = (self.umask or 0) & ~0o022
        needs_batch = self.batch or self.script or self.stdin or self.stdout or self.stderr or self.signal or is_private
        needs = {"batch": needs_batch, "gang": self.node_count > 1, "terminal": self.terminal}
        return frozenset(feature for feature, is_needed in needs.items() if is_needed)

    @property
    def is_movable(self) -> bool:
        """Say whether its tasks keep their work when they leave a node."""
        return self.checkpoint or self.resumes

    @property
    def dependencies(self) -> tuple[str, ...]:
        return self.after_ok + self.after_any + self.after_not_ok + self.after_corr

    @property
    def listed_name(self) -> str:
        return self.name or (os.path.basename(self.command[0]) if self.command else "function")

    @property
    def input_files(self) -> tuple[File, ...]:
        """Return the files that all tasks get, and then each task's own."""
        return (*self.inputs, *(item.input for item in self.items if item.input))

    def listed_options(self) -> dict[str, Any]:
        values = ((name, getattr(self, name)) for name in LISTED_OPTIONS)
        return {name: value for name, value in values if value != getattr(_DEFAULTS, name)}

    def for_node(self, site_checkpoint_seconds: float) -> dict[str, Any]:
        """Return the options that a node needs to run the job, by name."""
        options = {name: getattr(self, name) for name in _NODE_OPTIONS}
        return options | {"checkpoint_seconds": self.checkpoint_seconds or site_checkpoint_seconds}


JOB_OPTIONS: dict[str, JobOption] = {each.name: each.metadata["option"] for each in fields(JobRequest)}
_NODE_OPTIONS = [name for name, rules in JOB_OPTIONS.items() if rules.for_node]
_DEFAULTS = JobRequest()


class JobView(NamedTuple):
    """A job ("12"), or one task of an array ("12_3")."""

    id: str
    owner: str
    name: str
    command: tuple[str, ...]
    """The program and its arguments, or nothing for a function."""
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
    """The share of the work that is done, from 0 to 1, where it is known."""
    exit_code: int | None
    """The status as a shell gives it: 128 + N for signal N. An array has the highest. None until it ends."""
    restarts: int
    failures: int
    """How many attempts have failed. Evictions are not counted."""
    tasks: Mapping[str, int] | None
    """For a whole array or divisible job, how many tasks are in each state."""
    has_outputs: bool
    notes: tuple[str, ...]
    """What its owner should know, such as work lost to an eviction and how to checkpoint."""
    cost_usd: float = 0.0
    """What it has cost on cloud nodes."""
    saved_usd: float = 0.0
    """How much more that would have been on demand."""
    account: str = ""
    cause: Cause = ""
    """The kind of `why`, for programs: what keeps it waiting, or what ended it."""
    tier: Tier = NORMAL_TIER
    peers: tuple[str, ...] = ()
    """For a job on several nodes, those beside `node`."""
    estimated_start: float | None = None
    """When it is likely to start, or an array's next task is. It is a forecast, and None where there is none."""
    estimated_end: float | None = None
    """When it is likely to end. A waiting task of an array has the array's."""

    @property
    def node_list(self) -> str:
        """Return where it runs or last ran, such as "pc[01-03]"."""
        return compress([self.node, *self.peers]) if self.node and self.peers else self.node or ""


class QueueFilter(NamedTuple):
    """Which tasks `Jobs.listing` gives. An empty field sets no bound."""

    ids: Sequence[str] = ()
    owners: Sequence[str] = ()
    names: Sequence[str] = ()
    states: Sequence[State] = ()
    ended_after: float | None = None
    lists_each: bool = False
    """Whether an array's waiting tasks get a row each, and not one together."""


class QueueRow(NamedTuple):
    """One task, or all the waiting tasks of an array."""

    task: JobView
    raw_id: int
    """The id that the task has in SLURM_JOB_ID."""
    numbers: str
    """The waiting tasks that the row stands for, such as "4-9,12". It is empty for one task."""
    options: Mapping[str, Any]
    """Those of `LISTED_OPTIONS` that the job has set."""


LISTED_OPTIONS = (
    *("account", "partition", "qos", "comment", "folder", "stdin", "stdout", "stderr", "ntasks", "memory_mb"),
    *("resources", "time_limit", "begin", "at_once", "requeue", "singleton", "array", "node_count", "total_ntasks"),
    *("after_ok", "after_any", "after_not_ok", "after_corr", "tier"),
)


class JobMail(NamedTuple):
    """A mail that a job's owner has asked for, and that is due."""

    key: int
    to: str
    event: MailType
    job: JobView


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
    """The pickled result. Empty if no function answered; None if it is large: fetch it with `Jobs.result`."""


class Jobs(Protocol):
    """An engine's job service, which any thread may call.

    Who may see or cancel what is for the caller to check, by `JobView.owner`.
    """

    def submit(self, requests: Sequence[JobRequest]) -> list[str]:
        """Accept all or none, and return their ids once they are on disk."""

    def put_file(self, owner: str, source: Path) -> str:
        """Copy an input file for a job of this owner that is about to be submitted, and return its key."""

    def get(self, id: str) -> JobView: ...

    def find(
        self, owner: str | None = None, states: Sequence[State] = (), before: str | None = None, limit: int = 100
    ) -> list[JobView]:
        """Return whole jobs, newest first. For the next page, pass the last id as `before`."""

    def tasks(self, id: str, states: Sequence[State] = (), after: str | None = None, limit: int = 100) -> list[JobView]:
        """Return a job's tasks by number. For the next page, pass the last id as `after`."""

    def counts(self) -> Mapping[str, int]:
        """Return how many tasks are "waiting" and "running"."""

    def wait(self, id: str, timeout: float) -> JobView:
        """Return the job when it has ended, or as it is after `timeout` seconds."""

    def collect(self, seen: Mapping[str, int], timeout: float, limit: int = 5000) -> list[Result]:
        """Wait for ended tasks past the first `seen[job]` of each job, and return them in the order of their ends."""

    def result(self, id: str) -> bytes:
        """Return what the function of an ended task gave, for `serialization.unpack_result`."""

    def log(self, id: str, offset: int = 0, timeout: float = 0.0) -> tuple[bytes, bool]:
        """Wait for a task's output from `offset`. Return at most 1 MB of it, and whether no more can follow."""

    def outputs(self, id: str) -> Path:
        """Return a tar file of an ended task's outputs. A node made it: unpack it with `archive.unpack`."""

    def cancel(self, id: str, by: str) -> JobView:
        """End a job or one task. One that has ended stays as it is."""

    def update(self, id: str, changes: Mapping[str, Any]) -> JobView:
        """Give a whole job that has not ended new values for some fields of its `JobRequest`."""

    def requeue(self, ids: Sequence[str], running: bool = False) -> Mapping[str, int]:
        """Run failed tasks again, with what was cancelled for their sake. Return how many wait again, by job.

        A job with no failed task has its cancelled ones run. With `running`, those that run are begun again too.
        """

    def signal(self, id: str, name: str, target: SignalTarget) -> None:
        """Send a signal, such as "USR1", to the running tasks."""

    def terminal(self, id: str, sent: TerminalInput, timeout: float) -> TerminalOutput:
        """Type into a job's terminal or read from it, and wait until that can be done."""

    def listing(self, wanted: QueueFilter) -> list[QueueRow]:
        """Return tasks with their jobs' options, oldest job first. An id that names no job is passed over."""

    def mail_due(self) -> list[JobMail]:
        """Return the oldest mail that the host is to send. It stays due until `mail_sent` is given its key."""

    def mail_sent(self, key: int) -> None: ...
