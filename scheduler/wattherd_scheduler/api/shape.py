"""What a task asks of a node."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from wattherd_scheduler.api.jobs import JobRequest
from wattherd_scheduler.api.nodes import NodeSpec

_ARCH_NAMES = {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}


def arch_name(text: str) -> str:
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
    """The rented nodes on which it may start."""
    home: bool = True
    """Whether it may start on the site's own."""

    @property
    def at_home(self) -> Shape:
        return self._replace(rented=frozenset(), home=True) if self.rented or not self.home else self

    @classmethod
    def of(cls, request: JobRequest) -> Shape:
        resources = tuple(sorted((name, n) for name, n in request.resources.items() if n))
        return cls(request.cores, request.memory_mb, resources, arch_name(request.arch), frozenset(request.nodes))


class NodeCapacity(Protocol):
    """Says what a node has to offer a task."""

    @property
    def name(self) -> str: ...

    @property
    def spec(self) -> NodeSpec: ...

    @property
    def memory_mb(self) -> int: ...

    @property
    def found_arch(self) -> str: ...

    def could_run(self, shape: Shape) -> bool:
        """Say whether the node could run a task of this shape if it were empty."""
