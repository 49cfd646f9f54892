"""Nodes as the engines are told of them, and whether a task fits on one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from wattherd_scheduler.api.jobs import JobRequest
from wattherd_scheduler.protocol.channel import Stream
from wattherd_scheduler.util.gpus import GPU, cards_wanted, is_gpu, is_model

_ARCH_NAMES = {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}


class AgentGone(OSError):
    """The machine answers and no agent runs on it, so its tasks are surely lost."""


class Transport(Protocol):
    def connect(self) -> Stream:
        """Open a stream to the node's agent within a time-out, or raise OSError with a message for a person.

        It is called from the node's own thread: at the start, often while the node is expected or has tasks, and now
        and then while it is stopped.
        """

    def replace_agent(self, only_if_idle: bool) -> bool:
        """End the node's agent and wait until this host's has started, or raise OSError.

        With `only_if_idle`, leave an agent that has tasks alone, and return False.
        """


@dataclass(frozen=True)
class NodeSpec:
    """One node, as the site file or a cloud pool describes it."""

    name: str
    transport: Transport
    cores: int = 1
    speed: float = 1.0
    memory_mb: int = 0
    """With 0, the memory that the agent finds is used."""
    resources: Mapping[str, int] = field(default_factory=dict)
    arch: str = ""
    """If empty, the architecture that the agent finds is used."""
    group: str = ""
    """Nodes of one group are alike: if one lacks a program, no other is woken for it."""
    keep: float = 0.0
    """The higher, the later the node is shed. Tasks that cannot move go to the highest."""
    suspends: bool = False
    """Its stop is a suspend, so tasks that cannot move are frozen on it."""
    low_priority: bool = False
    rented: bool = False
    """It is a cloud node: it runs at full duty, and takes only the jobs whose `Placement` names it."""
    system: Mapping[str, Any] = field(default_factory=dict)
    """JSON for the agent's `Machine.configure`; under "board", for its board client."""
    always_on: bool = False
    grace_seconds: float = 5.0
    """The time that its tasks have to save when it is shed."""
    peer_address: str = ""
    """Where the other nodes of a gang reach it. If empty, they use the address at which the host does."""


@dataclass(frozen=True)
class SlurmOptions:
    """The settings in the site file's [slurm] table. docs/slurm.md explains them."""

    bin: Path | None = None
    conf: Path | None = None
    folder: Path | None = None
    partition: str = ""
    poll_seconds: float = 5.0
    timeout_seconds: float = 20.0
    checkpoint_seconds: float | None = None
    health_command: str = ""


@dataclass(frozen=True)
class EngineOptions:
    """The site's settings for its engine. docs/jobs.md explains them."""

    allow_root_jobs: bool = False
    policy: str = "master-worker"
    lost_seconds: float = 30.0
    checkpoint_seconds: float = 600.0
    frozen_hours: float = 24.0
    max_crashes: int = 3
    log_mb: float = 10.0
    keep_days: float = 30.0
    slurm: SlurmOptions = field(default_factory=SlurmOptions)


def arch_name(text: str) -> str:
    """Return the name that `uname -m` has for an architecture."""
    return _ARCH_NAMES.get(text.lower(), text.lower())


class Shape(NamedTuple):
    """What each task of a job asks of a node."""

    cores: int
    memory_mb: int
    resources: tuple[tuple[str, int], ...]
    arch: str
    nodes: frozenset[str]
    barred: frozenset[str] = frozenset()
    """Nodes that lack something that it needs, or are like one that does."""
    rented: frozenset[str] = frozenset()
    """The cloud nodes on which it may start."""
    home: bool = True
    """Whether it may start on the site's own nodes."""
    features: frozenset[str] = frozenset()
    """What a node's agent must be able to do."""
    is_exclusive: bool = False
    """Whether each task takes a whole node."""
    gpu_model: str = ""
    """The model that its cards must be, if it matters. Their number is among the resources."""
    width: int = 1
    """How many nodes it needs at once. The other needs are for each of them."""
    span: float = 0.0
    """For how long a node should be likely to stay on, since a stop would lose a task's work."""

    @property
    def at_home(self) -> Shape:
        """Return the same needs, for the site's own nodes alone."""
        return self._replace(rented=frozenset(), home=True) if self.rented or not self.home else self

    @classmethod
    def of(cls, request: JobRequest) -> Shape:
        cards, model = cards_wanted(request.resources)
        counts = {name: n for name, n in request.resources.items() if not is_gpu(name)} | {GPU: cards}
        resources = tuple(sorted((name, n) for name, n in counts.items() if n))
        arch, nodes = arch_name(request.arch), frozenset(request.nodes)
        needs = request.cores, request.memory_mb, resources, arch, nodes, frozenset(request.exclude)
        shape = cls(*needs, features=request.agent_features, is_exclusive=request.exclusive, gpu_model=model)
        return shape._replace(width=request.node_count) if request.node_count > 1 else shape


def count_slots(
    cores: int,
    memory_mb: int,
    resources: Iterable[tuple[str, int]],
    free_cores: int,
    free_memory_mb: int | None,
    free_resources: Mapping[str, int],
) -> int:
    """Return how many tasks with these needs fit into the free room. Memory that is unknown, None, sets no bound."""
    slots = free_cores // cores
    if memory_mb and free_memory_mb is not None:
        slots = min(slots, free_memory_mb // memory_mb)
    for name, count in resources:
        if count:
            slots = min(slots, free_resources.get(name, 0) // count)
    return slots if slots > 0 else 0


class Capacity(NamedTuple):
    """What an empty node has to offer. A memory of 0 or an empty architecture is unknown, and suits any task."""

    name: str
    cores: int
    memory_mb: int
    resources: Mapping[str, int]
    arch: str
    cards: tuple[str, ...] = ()
    """The model of each card, once its agent has told them. Until then any model may be there."""

    @classmethod
    def of(
        cls, spec: NodeSpec, found_memory_mb: int = 0, found_arch: str = "", cards: tuple[str, ...] = ()
    ) -> Capacity:
        """Return the capacity that the spec states, completed by what the node's agent has found."""
        arch = arch_name(spec.arch or found_arch)
        return cls(spec.name, spec.cores, spec.memory_mb or found_memory_mb, spec.resources, arch, cards)

    def slots(self, shape: Shape) -> int:
        """Return how many tasks of this shape the node could run at once, which is 0 if it does not suit them."""
        if (shape.arch and self.arch and shape.arch != self.arch) or (shape.nodes and self.name not in shape.nodes):
            return 0
        memory_mb, resources = self.memory_mb or None, self.resources
        if shape.gpu_model and self.cards:
            resources = {**resources, GPU: sum(is_model(card, shape.gpu_model) for card in self.cards)}
        slots = count_slots(shape.cores, shape.memory_mb, shape.resources, self.cores, memory_mb, resources)
        return min(slots, 1) if shape.is_exclusive else slots
