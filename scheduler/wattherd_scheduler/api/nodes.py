"""The built-in engine's nodes, and how it reaches their agents."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from wattherd_scheduler.protocol.channel import Stream


class AgentGone(OSError):
    """The machine answers and no agent runs on it, so its tasks are surely lost."""


class Transport(Protocol):
    def connect(self) -> Stream:
        """A stream to the node's agent, within a time-out. Raises OSError, with words for a person.

        It is called from the node's own thread: at the start, often while the node is expected or has tasks, and now
        and then while it is stopped.
        """


@dataclass(frozen=True)
class NodeSpec:
    name: str
    transport: Transport
    cores: int = 1
    speed: float = 1.0
    memory_mb: int = 0
    """0 takes what the agent finds."""
    resources: Mapping[str, int] = field(default_factory=dict)
    arch: str = ""
    """Empty takes what the agent finds."""
    group: str = ""
    """Nodes of one group are alike: a program that one lacks wakes no other."""
    keep: float = 0.0
    """The higher, the later the node is shed. Tasks that cannot move go to the highest."""
    suspends: bool = False
    """Its stop is a suspend, so tasks that cannot move are frozen on it."""
    low_priority: bool = False
    rented: bool = False
    """A cloud node: it runs at full duty, and takes only the jobs that are steered to it."""
    system: Mapping[str, Any] = field(default_factory=dict)
    """JSON for the agent's `System.configure`; under "board", for its `Codes`."""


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


@dataclass(frozen=True)
class Options:
    """The site's settings for its engine. docs/scheduler.md explains them."""

    allow_root_jobs: bool = False
    policy: str = "master-worker"
    lost_seconds: float = 30.0
    checkpoint_seconds: float = 600.0
    frozen_hours: float = 24.0
    max_crashes: int = 3
    log_mb: float = 10.0
    keep_days: float = 30.0
    slurm: SlurmOptions = field(default_factory=SlurmOptions)
