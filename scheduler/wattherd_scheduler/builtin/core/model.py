"""Jobs, tasks and nodes as the scheduler holds them."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from wattherd_scheduler.api.engine import ConcurrencyLimit
from wattherd_scheduler.api.jobs import ENDED, Cause, File, JobRequest, State, task_id
from wattherd_scheduler.api.nodes import Capacity, NodeSpec, Shape, count_slots
from wattherd_scheduler.api.outlook import Spell
from wattherd_scheduler.protocol.messages import FEATURES
from wattherd_scheduler.util.gpus import GPU

TaskVerb = Literal["run", "kill", "save", "evict", "notice", "introduce"]
UNLIMITED = ConcurrencyLimit(None, "")
_UNPLANNED = ConcurrencyLimit(0, "is being planned for its deadline")


def _key(task: Task) -> tuple[float, int]:
    return task.size, -task.number


class TaskQueue:
    """One job's waiting tasks, sorted by size."""

    __slots__ = ("per_node", "size", "tasks")

    def __init__(self, tasks: Iterable[Task] = ()) -> None:
        self.tasks = sorted(tasks, key=_key)
        """The tasks by size, so that the next to start is last."""
        self.size = sum(task.size for task in self.tasks)
        self.per_node: dict[str, TaskQueue] | None = None
        """Under work stealing, the same tasks as they were dealt to the nodes."""

    def add(self, task: Task) -> None:
        insort(self.tasks, task, key=_key)
        self.size += task.size

    def discard(self, task: Task) -> bool:
        tasks = self.tasks
        at = len(tasks) - 1 if tasks and tasks[-1] is task else bisect_left(tasks, _key(task), key=_key)
        if at == len(tasks) or tasks[at] is not task:
            return False
        del tasks[at]
        self.size = self.size - task.size if tasks else 0.0
        if self.per_node:
            for dealt in self.per_node.values():
                if dealt.discard(task):
                    break
        return True


@dataclass(slots=True)
class RuntimeEstimate:
    """How long tasks of one function or command have taken lately."""

    seconds: float | None = None


@dataclass(slots=True, eq=False)
class Job:
    """A job that has been accepted. The fields above the blank line are stored."""

    number: int
    request: JobRequest
    """The request without its items, environment and pickles, which stay on disk."""
    is_array: bool
    submitted: float
    state: State = "waiting"
    started: float | None = None
    ended: float | None = None
    why: str = ""
    exit_code: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """How many of its tasks are in each state."""
    cut: int = 0
    """How many units have been made into chunks."""
    units_done: int = 0
    run_seconds: float = 0.0
    joules: float = 0.0
    restarts: int = 0
    failures: int = 0
    notes: tuple[str, ...] = ()

    shape: Shape = field(init=False)
    order: tuple[int, int] = field(init=False)
    """Its place among its owner's jobs; the lowest goes first."""
    queue: TaskQueue = field(default_factory=TaskQueue)
    quarantined: list[Task] = field(default_factory=list)
    """Waiting tasks under which nodes have died. Each gets a node to itself."""
    running: dict[str, Task] = field(default_factory=dict)
    awaits: tuple[str, ...] = ()
    """The ids of its dependencies that have not ended."""
    gate: Literal["", "held", "begin", "singleton"] = ""
    """What else keeps all its tasks from starting."""
    parked: dict[int, Task] = field(default_factory=dict)
    """Its waiting tasks, by number, that await their counterparts in another array, or rest after losses."""
    refusal_reason: str = ""
    """What the last node that could not start it lacks."""
    poison_count: int = 0
    """How many of its tasks have been failed for crashing their nodes."""
    runtime: RuntimeEstimate = field(default_factory=RuntimeEstimate)
    unit_seconds: float | None = None
    """Run time for one unit of size, at speed 1."""
    blocked_since: float | None = None
    """Since when it has had its turn and found no room."""
    checkpoint_cost: float | None = None
    """Seconds from the last order to save until the checkpoint was here, or a guess after that took too long."""
    concurrency: ConcurrencyLimit = field(init=False)
    concurrency_expires: float | None = None

    def __post_init__(self) -> None:
        self.shape = Shape.of(self.request)
        self.order = (-self.request.priority, self.number)
        self.concurrency = _UNPLANNED if self.request.deadline else UNLIMITED

    @property
    def room(self) -> float:
        """Return how many more of its tasks may run."""
        allowed = math.inf if self.concurrency.tasks is None else self.concurrency.tasks
        return min(self.request.at_once or math.inf, allowed) - len(self.running)

    @property
    def uncut(self) -> int:
        return self.request.units - self.cut

    @property
    def ended_tasks(self) -> int:
        return sum(self.counts.get(state, 0) for state in ENDED)

    @property
    def waiting(self) -> int:
        """Return how many of its tasks wait, with each uncut unit counted as one."""
        return len(self.queue.tasks) + len(self.quarantined) + self.uncut

    @property
    def is_ready(self) -> bool:
        """Say whether it has a task that may start now."""
        has_work = bool(self.queue.tasks or self.quarantined or self.uncut)
        return has_work and not (self.awaits or self.gate) and self.room > 0

    @property
    def is_blocked(self) -> bool:
        """Say whether none of its tasks could start, whatever room there were."""
        return bool(self.awaits or self.gate or (self.parked and not (self.running or self.waiting)))


@dataclass(slots=True, eq=False)
class Task:
    """One member of a job. The fields above the blank line are stored."""

    job: Job
    number: int
    size: float = 1.0
    text: str | None = None
    input: File | None = None
    state: State = "waiting"
    node: str | None = None
    attempt: int = 0
    restarts: int = 0
    failures: int = 0
    crashes: int = 0
    started: float | None = None
    ended: float | None = None
    rank: int | None = None
    """Its place among the job's tasks, in the order in which they ended."""
    exit_code: int | None = None
    why: str = ""
    cause: Cause = ""
    notes: tuple[str, ...] = ()
    run_seconds: float = 0.0
    """The run time of the attempts that are over."""
    joules: float = 0.0
    progress: float | None = None
    checkpoint: str = ""
    """The newest whole checkpoint's file, whose ending tells its kind."""
    saved_seconds: float = 0.0
    """The run time that is in the checkpoint."""
    has_outputs: bool = False
    log_size: int = 0
    log_start: int = 0
    """The offset in the log at which the present attempt's output begins."""
    losses: int = 0
    """At how many stops it has lost work since its last checkpoint."""
    counted_seconds: float = 0.0
    """So much of the latest attempt's run time has been counted as usage."""
    peers: tuple[str, ...] = ()
    """The nodes of its gang beside `node`."""

    id: str = field(init=False)
    cores: int = 0
    """The cores that it holds on its node."""
    run_mark: float = 0.0
    """The node's `run_clock` when the attempt began."""
    joule_mark: float = 0.0
    """The node's `joule_clock` when the task was last charged."""
    card_joules: float = 0.0
    """What its cards have measured since it was last charged."""
    saved_mark: float = 0.0
    """The node's `run_clock` at the last checkpoint."""
    saved_gain: float = 0.0
    """What to add to `saved_seconds` to get the saved work in seconds at speed 1."""
    save_asked: float | None = None
    save_after: float | None = None
    """After a loss, the run time from its start or its last checkpoint at which it is asked for the next."""
    is_asked: bool = False
    """Whether such a checkpoint has been ordered, and has not come."""
    leave_asked: float | None = None
    """When the present attempt was told to leave its node for a stop."""
    rests_until: float = 0.0
    """After repeated losses, the time before which it does not start again."""
    hurried: bool = False
    """Whether it was taken off a slow node."""
    must_restart: bool = False
    """Whether its owner has asked for it to begin again, however the present attempt ends."""
    members: tuple[Member, ...] = ()
    """Its room on those of its `peers` that the present attempt still has."""
    peer_loss: str = ""
    """What became of the first of its `peers` that the present attempt lost."""

    def __post_init__(self) -> None:
        self.id = task_id(self.job.number, self.number)


@dataclass(slots=True, eq=False)
class Member:
    """A gang's share of a node other than its first."""

    task: Task
    node: Node
    cores: int
    joule_mark: float
    """The node's `joule_clock` when the task was last charged."""
    port: int = 0
    """The port on which the node's agent awaits that of the first node, once it has said."""
    secret: str = ""


@dataclass(slots=True, eq=False)
class Node:
    """A node with its tasks, and the clocks from which their run time and energy follow."""

    spec: NodeSpec
    state: Literal["off", "up", "away", "leaving"] = "off"
    """A node is away when its link is broken and its tasks may yet be running."""
    deadline: float = 0.0
    """When the tasks of a node that is not up are given up."""
    announced: bool = False
    """Whether the host believes that it runs."""
    expected_until: float = 0.0
    reason: str = ""
    """Why it was last vacated."""
    tasks: dict[str, Task] = field(default_factory=dict)
    ahead: dict[str, Task] = field(default_factory=dict)
    """Those of its tasks that wait there for a core."""
    members: dict[str, Member] = field(default_factory=dict)
    """Its shares in gangs whose first node is another, by the task's id."""
    standby: dict[int, float] = field(default_factory=dict)
    """The jobs for which it keeps a worker ready, and until when."""
    last_runtime: RuntimeEstimate | None = None
    """The estimate that belongs to the last task that it finished."""
    used_cores: int = 0
    used_memory_mb: int = 0
    used: Counter[str] = field(default_factory=Counter)
    found_memory_mb: int = 0
    found_arch: str = ""
    found_cards: tuple[str, ...] = ()
    """The model of each of its cards."""
    missing_cards: int = 0
    """So many of its cards cannot be used now."""
    capacity: Capacity = field(init=False)
    """What it offers when empty. `SchedulerState.nodes_changed` keeps this up to date."""
    features: frozenset[str] = frozenset(FEATURES)
    """What its agent can do, as it said when it last connected."""
    can_dump: bool = False
    pinned: str = ""
    is_draining: bool = False
    """Whether it is to stop once the tasks that need notice have left."""
    safety_rank: int = 0
    """So many nodes are likely to be stopped later than this one."""
    spells: Sequence[Spell] = ()
    safe_seconds: float = math.inf
    """For how long from now it could stay on, by the outlook."""
    speed: float = field(init=False)
    evidence: float = 0.0
    """How many finished tasks stand behind `speed`."""
    duty: float = 0.0
    watts: float = 0.0
    card_watts: dict[str, float] = field(default_factory=dict)
    """What the cards of each task draw, as measured. The rest of `watts` is shared by cores."""
    run_clock: float = 0.0
    """Seconds for which its tasks have been allowed to run."""
    joule_clock: float = 0.0
    """The energy so far for each core in use."""
    clocked: float = 0.0

    def __post_init__(self) -> None:
        self.speed = self.spec.speed
        self.capacity = Capacity.of(self.spec)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def memory_mb(self) -> int:
        """Return its memory, which is 0 until it is known."""
        return self.capacity.memory_mb

    @property
    def free_cores(self) -> int:
        return self.spec.cores - self.used_cores

    @property
    def busy(self) -> float:
        """Return the share of its cores or of its cards that is in use, whichever is greater."""
        cards = self.spec.resources.get(GPU)
        return min(1.0, max(self.used_cores / self.spec.cores, self.used[GPU] / cards if cards else 0.0))

    @property
    def present_speed(self) -> float:
        return self.speed * max(self.duty, 0.001)

    @property
    def all_tasks(self) -> list[Task]:
        """Return its own tasks, and those of the gangs of which it is a member."""
        return [*self.tasks.values(), *(member.task for member in self.members.values())]

    @property
    def takes_work(self) -> bool:
        return self.state == "up" and self.duty > 0 and not self.is_draining

    def is_starting(self, now: float) -> bool:
        return self.state == "off" and self.expected_until > now

    def advance(self, now: float) -> None:
        """Bring the clocks up to date. Call this before any change of duty, watts or tasks."""
        if (self.tasks or self.members) and self.state != "off":
            seconds = max(0.0, now - self.clocked)
            self.run_clock += seconds * self.duty
            rest = self.watts
            for id, watts in self.card_watts.items():
                if task := self.members[id].task if id in self.members else self.tasks.get(id):
                    task.card_joules += seconds * watts
                    rest -= watts
            self.joule_clock += seconds * max(0.0, rest) / self.used_cores
        self.clocked = now

    def hold(self, shape: Shape, cores: int, sign: int = 1) -> None:
        """Take up the room of one task, or with a sign of -1 give it back."""
        self.used_cores += sign * cores
        self.used_memory_mb += sign * shape.memory_mb
        for name, count in shape.resources:
            self.used[name] += sign * count

    def slots(self, shape: Shape) -> int:
        """Return how many more tasks of this shape there is room for now."""
        if (shape.features and not shape.features <= self.features) or (shape.is_exclusive and self.used_cores):
            return 0
        cores, memory_mb, resources = self.capacity.cores, self.capacity.memory_mb, self.capacity.resources
        free_memory_mb = memory_mb - self.used_memory_mb if memory_mb else None
        if shape.resources:
            resources = {name: count - self.used[name] for name, count in resources.items()}
            resources[GPU] = resources.get(GPU, 0) - self.missing_cards
        free_cores = min(cores, shape.cores) if shape.is_exclusive else cores - self.used_cores
        return count_slots(shape.cores, shape.memory_mb, shape.resources, free_cores, free_memory_mb, resources)

    def could_run(self, shape: Shape) -> bool:
        """Say whether a task of this shape may use the node, and would fit if it were empty."""
        is_allowed = self.name in shape.rented if self.spec.rented else shape.home
        return is_allowed and self.name not in shape.barred and self.capacity.slots(shape) > 0


class Order(NamedTuple):
    """Something for the engine to carry out, once the changes before it are on disk."""

    verb: TaskVerb | Literal["standby", "signal", "describe", "vacate", "vacated", "running", "stopped"]
    node: str
    task: str = ""
    attempt: int = 0
    seconds: float = 0.0
    signal: tuple[str, str] = ("", "")
    """The signal's name, and which processes get it."""
