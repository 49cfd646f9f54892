"""The interface between the host and an engine, which is whatever runs the jobs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple, Protocol

from wattherd_scheduler.api.cloud import CloudEngine
from wattherd_scheduler.api.jobs import Jobs
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.api.outlook import Outlook
from wattherd_scheduler.api.usage import Payer, Use
from wattherd_scheduler.protocol.hardware import HardwareReport, SetLimits

NodeStateCallback = Callable[[str, Literal["running", "stopped"]], None]


class Want(NamedTuple):
    """Waiting work of one shape, for which the running nodes have no room."""

    nodes: tuple[str, ...]
    """These nodes could run it, whatever their state."""
    cores: int
    """All of it together asks for so many cores."""
    task_cores: int = 1
    """One task asks for so many cores. A node holds only whole tasks."""
    width: int = 1
    """If this is above 1, each job needs so many nodes at once, with one task on each, and gets all or none.
    Idle nodes and those on their way up count towards it."""


class Demand(NamedTuple):
    """The work that runs and waits, as far as it bears on which nodes should be on."""

    wants: tuple[Want, ...] = ()
    busy: Mapping[str, float] = MappingProxyType({})
    """This share of each running node's cores or cards has a task, from 0 to 1. A node that is left out is idle."""
    vacate_cost: Mapping[str, float] = MappingProxyType({})
    """Stopping each node now would lose so many seconds of work. A node that is left out loses none."""
    pinned: Mapping[str, str] = MappingProxyType({})
    """These nodes must not be stopped, each for the cause given, such as a person logged in at it."""
    speeds: Mapping[str, float] = MappingProxyType({})
    """These nodes' speeds were measured from finished work, on the scale of the site file's."""
    gangs: tuple[tuple[str, ...], ...] = ()
    """Each is the nodes of one running job, which runs at the lowest of their duties, and leaves all if one stops."""
    ends_in: Mapping[str, float] = MappingProxyType({})
    """These nodes' work ends soon, after at most so many seconds of run time."""
    tiers: Mapping[str, int] = MappingProxyType({})
    """The highest tier of each node's work: 1 is slowed and stopped last, and -1 first. Others have 0."""
    needs_notice: frozenset[str] = frozenset()
    """These nodes have work that cannot save within the grace. A stop in no hurry drains them first."""


class DeadlineJob(NamedTuple):
    """A job with a deadline, as a planner sees it."""

    id: str
    deadline: float
    task_cores: int
    tasks: int
    """At most so many of its tasks could run at once."""
    running: int
    seconds: float
    """This much run time is left, summed over its tasks."""
    pausable: bool
    task_seconds: float
    """No one task has more run time left than this. It is 0 for divisible work."""


class ConcurrencyLimit(NamedTuple):
    """How many of a job's tasks may run now, with the reason to show. None sets no bound."""

    tasks: int | None
    why: str


class Engine(CloudEngine, Protocol):
    """Runs jobs on the nodes. Every method but `open`, `usage` and `close` returns at once.

    Any thread may call back.
    """

    jobs: Jobs
    """The service that takes and shows jobs. It exists once `open` has returned."""

    def open(self, on_node_state: NodeStateCallback) -> None:
        """Start, and look for nodes that are already up. Raise `QueueError` if the stored jobs cannot be used.

        `on_node_state` is told "running" when a node can take work, and "stopped" when a running one is lost.
        """

    def reconfigure(self, nodes: Sequence[NodeSpec], options: EngineOptions) -> None:
        """Put a changed site into effect. This does not fail."""

    def demand(self) -> Demand:
        """Return the work that runs and waits."""

    def expect(self, node: str) -> None:
        """Keep trying to reach a node whose switch was told to wake it."""

    def vacate(self, node: str, reason: str, grace_seconds: float, done: Callable[[], None]) -> None:
        """Move the node's work away, and call `done` within the grace. The host then switches the node off."""

    def drain(self, nodes: Collection[str]) -> None:
        """Name all the nodes that are to be stopped once their jobs have ended, or have had their notice."""

    def set_outlook(self, outlook: Outlook) -> None:
        """Take the forecast by which tasks that cannot move are placed, and the jobs' times are estimated."""

    def set_duty(self, duty: Mapping[str, float], fallback: float) -> None:
        """Change these nodes' duty. A node that loses the host drops to `fallback`."""

    def set_limits(self, limits: Mapping[str, SetLimits]) -> None:
        """Give these nodes their power limits. Repeating one costs nothing, and reaches an agent that lacks it."""

    def hardware(self) -> Mapping[str, HardwareReport]:
        """Return the last report of each node that has cards, measured processors or governed work."""

    def account(
        self, watts: Mapping[str, float], why_work_waits: str, unavailable: Mapping[str, str] | None = None
    ) -> None:
        """Take each running node's present draw, for the jobs' energy, and the reason to give for waiting jobs.

        `unavailable` has the reason of each node that is off for a cause of its own, such as a hold, and not for power.
        """

    def usage(self) -> Mapping[Payer, Use]:
        """Return all that jobs have ever used, as far as it is on disk. Raise `Unavailable` or SQLite's errors."""

    def deadline_jobs(self) -> Sequence[DeadlineJob]:
        """Return the jobs with a deadline that await no other job, if the engine can hold jobs back."""

    def limit_concurrency(self, limits: Mapping[str, ConcurrencyLimit]) -> None:
        """Hold these deadline jobs to so many tasks each, until the next call or for a few minutes."""

    def node_errors(self) -> Mapping[str, str]:
        """Return why each node that should answer does not."""

    def alarms(self) -> Mapping[str, str]:
        """Return what is wrong with the engine itself: a message for a person, by the key of its alarm."""

    def close(self) -> None:
        """Let go of the nodes. Their tasks go on."""
