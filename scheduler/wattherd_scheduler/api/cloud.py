"""What the cloud pools need of an engine, beside `Engine.vacate`."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from wattherd_scheduler.api.nodes import NodeSpec


class RunningTask(NamedTuple):
    """A task on its node, or on the nodes of its gang."""

    task: str
    node: str
    speed: float = 1.0
    """The node's speed times its duty."""
    unsaved_seconds: float = 0.0
    """Run time since it began here, or since its last checkpoint."""
    peers: tuple[str, ...] = ()
    """The other nodes of its gang."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return (self.node, *self.peers)


class CloudJob(NamedTuple):
    """A job that allows the cloud, has not ended, and awaits no other."""

    id: str
    owner: str
    cores: int = 1
    memory_mb: int = 0
    resources: Mapping[str, int] = MappingProxyType({})
    arch: str = ""
    deadline: float | None = None
    waiting: int = 0
    """Tasks that would start now if there were room."""
    running: tuple[RunningTask, ...] = ()
    seconds: float | None = None
    """The run time that is left at speed 1, summed over its tasks. None if nobody has said."""
    task_seconds: float = 0.0
    """The most that any one task has left. 0 for divisible work."""
    movable: bool = False
    """Whether it checkpoints, and so can move with no loss."""
    checkpoint_cost: float | None = None
    """Seconds from `save` until the checkpoint was safe, lately."""
    home_able: bool = True
    """Whether some node at home could run it, whatever that node's state."""
    home_slots: int = 0
    """How many more of its tasks the running nodes at home have room for."""
    home_speed: float = 0.0
    """The speed times the duty of the slowest node at home that has room for it."""
    home_coming: bool = False
    """Whether a node at home that could run it is starting."""
    refused: frozenset[str] = frozenset()
    """Nodes that lack its program, folder or Python."""
    width: int = 1
    """How many nodes each task needs at once. Its cores, memory and resources are for each of them."""


class Placement(NamedTuple):
    """Where a job's tasks may start."""

    rented: frozenset[str] = frozenset()
    """For a job on several nodes, these are all of one type and in one zone."""
    home: bool = True


class CloudEngine(Protocol):
    """The part of `Engine` that the pools use. Every method returns at once, and any thread may call it."""

    def rent(self, nodes: Sequence[NodeSpec]) -> None:
        """Name all the present cloud nodes. This may come before `open`, with those that outlived the last host.

        The engine keeps trying to reach a new one, runs it at full duty with or without the host, and leaves it out of
        `Demand`. The tasks of one that is no longer named go on elsewhere from their checkpoints, and use no retry.
        """

    def rented_up(self) -> frozenset[str]:
        """Return the cloud nodes that can take work."""

    def cloud_jobs(self) -> Sequence[CloudJob]: ...

    def steer(self, placements: Mapping[str, Placement]) -> None:
        """Say where each job may start. A cloud node takes only jobs that name it, and room at home is filled first."""

    def save(self, task: str) -> None:
        """Have a running task checkpoint now, and go on."""

    def move(self, task: str) -> None:
        """Have a running task checkpoint if it can, and wait for a node again. It uses no retry."""

    def vacate(self, node: str, reason: str, grace_seconds: float, done: Callable[[], None]) -> None: ...
