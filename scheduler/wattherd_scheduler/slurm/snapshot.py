"""All that one look at Slurm shows. It takes two commands whatever the cluster's size, and a third for reservations."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from wattherd_scheduler.slurm import nodes, queue
from wattherd_scheduler.slurm.commands import SlurmClient, SlurmError
from wattherd_scheduler.slurm.nodes import Reservation, SlurmNode
from wattherd_scheduler.slurm.queue import ON_NODES, SlurmJob


@dataclass(frozen=True)
class ClusterSnapshot:
    nodes: dict[str, SlurmNode] = field(default_factory=dict)
    jobs: list[SlurmJob] = field(default_factory=list)
    """Read after the nodes: a node that shows as drained has no job that is not here."""
    exclusive: frozenset[str] = frozenset()
    reservations: tuple[Reservation, ...] = ()
    taken: float = 0.0
    """When the look began, in seconds since the epoch."""

    @cached_property
    def by_id(self) -> dict[int, SlurmJob]:
        return {job.id: job for job in self.jobs}

    @cached_property
    def running(self) -> list[SlurmJob]:
        return [job for job in self.jobs if job.state in ON_NODES]

    @cached_property
    def on_node(self) -> dict[str, list[SlurmJob]]:
        found = defaultdict(list)
        for job in self.running:
            for name in job.nodes:
                found[name].append(job)
        return dict(found)


def read_nodes(slurm: SlurmClient) -> tuple[dict[str, SlurmNode], frozenset[str]]:
    try:
        return nodes.parse_nodes(slurm.table("sinfo", ["--exact"], nodes.FIELDS))
    except ValueError as error:
        raise SlurmError(f"sinfo printed what wattherd cannot read: {error}") from None


def take_snapshot(slurm: SlurmClient, ours: Iterable[str] = ()) -> ClusterSnapshot:
    taken = time.time()
    found, exclusive = read_nodes(slurm)
    nodes.reclaim(found, ours)
    try:
        jobs = queue.parse_jobs(slurm.table("squeue", ["--states=all", "--sort=i"], queue.FIELDS))
        is_reserved = any(not node.flags.isdisjoint(("reserved", "maintenance")) for node in found.values())
        reserved = slurm.run("scontrol", "--oneliner", "show", "reservation") if is_reserved else ""
        return ClusterSnapshot(found, jobs, exclusive, nodes.parse_reservations(reserved), taken)
    except (ValueError, KeyError) as error:
        raise SlurmError(f"squeue or scontrol printed what wattherd cannot read: {error}") from None
