"""Turns Slurm's running and pending jobs into the `Demand` that the controller acts on. It is pure."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from wattherd_scheduler.api.engine import Demand, Want
from wattherd_scheduler.api.losses import repeat_cost
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle
from wattherd_scheduler.slurm.snapshot import SlurmJob
from wattherd_scheduler.util.gpus import GPU

SOON_SECONDS = 900.0
RESTART_SECONDS = 10.0
"""A requeue costs this much even for a job that checkpoints."""
STALL_SECONDS = 90.0
"""Slurm starts a job within this time, if a running node really has room for it."""
PROMISE_SECONDS = STALL_SECONDS + 30.0
"""For so long, an idle node counts as busy with a job that Slurm should be about to start on it. That outlasts the poll
which finds the job stalled."""


class PendingWork(NamedTuple):
    """What the pending jobs asked for at the last poll."""

    wants: tuple[Want, ...] = ()
    promised: Mapping[str, float] = {}
    """A pending job has fitted each of these idle nodes since this time."""


def current_demand(lifecycle: NodeLifecycle, pending: PendingWork, asleep: Mapping[int, float], now: float) -> Demand:
    """Return the demand. While Slurm is silent nothing is woken, and the agents tell which nodes still have jobs."""
    busy, cost, pinned, ends_in = {}, {}, {}, {}
    gangs, claimed = set(), []
    for name, node in lifecycle.nodes.items():
        if not node.is_up or node.is_rented:
            if name in lifecycle.snapshot.on_node and lifecycle.is_claimed(name):
                claimed.append(Want((name,), 1))
            continue
        in_slurm, jobs = lifecycle.snapshot.nodes.get(name), lifecycle.jobs_on(name)
        if lifecycle.is_stale and node.is_connected:
            jobs = [job for job in jobs if job.id in node.jobs]
        if why := lifecycle.why_pinned(name):
            pinned[name] = why
        is_promised = not lifecycle.is_stale and now - pending.promised.get(name, -math.inf) < PROMISE_SECONDS
        if is_promised or (node.new_jobs and lifecycle.unknown_jobs(name)):
            busy[name] = 1.0
        elif jobs and in_slurm:
            cards = dict(in_slurm.used_gres).get(GPU, 0) / (dict(in_slurm.gres).get(GPU) or 1)
            busy[name] = max(max(1, in_slurm.used_cpus) / in_slurm.cpus, min(1.0, cards))
        if jobs:
            cost[name] = sum(_requeue_cost(job, asleep.get(job.id, 0.0)) for job in jobs)
            gangs |= {job.nodes for job in jobs if len(job.nodes) > 1}
            if (left := max(_seconds_left(job) for job in jobs)) < SOON_SECONDS:
                ends_in[name] = left
    wants = () if lifecycle.is_stale or lifecycle.is_released else (*claimed, *pending.wants)
    return Demand(wants, busy, cost, pinned, gangs=tuple(sorted(gangs)), ends_in=ends_in)


def node_tiers(lifecycle: NodeLifecycle, ranks: Mapping[int, int]) -> dict[str, int]:
    """Return `Demand.tiers`, from the ranks of the jobs that are not of the normal tier."""
    up = (name for name, node in lifecycle.nodes.items() if ranks and node.is_up and not node.is_rented)
    highest = {name: max((ranks.get(job.number, 0) for job in lifecycle.jobs_on(name)), default=0) for name in up}
    return {name: rank for name, rank in highest.items() if rank}


def _requeue_cost(job: SlurmJob, asleep: float) -> float:
    """Return the node-seconds that a requeue would lose, in steps, so that the demand does not change at every poll."""
    lost = 0.0 if job.keeps_work else max(0.0, job.used - asleep) // 10 * 10
    return (RESTART_SECONDS + lost + repeat_cost(job.losses)) * len(job.nodes)


def _seconds_left(job: SlurmJob) -> float:
    return math.inf if job.limit is None else max(0, job.limit - job.used) // 10 * 10


def usable_nodes(lifecycle: NodeLifecycle, now: float) -> list[str]:
    """Return the site's nodes on which Slurm may be given work, now or once they are woken.

    Slurm ignores a node that registers while it counts it as powering down, so that is waited out.
    """
    return [
        name
        for name, node in lifecycle.nodes.items()
        if (in_slurm := lifecycle.snapshot.nodes.get(name))
        and not (node.is_rented or node.departure or in_slurm.is_admins or name in lifecycle.draining)
        and now >= node.retry_at
        and (node.is_up or node.is_expected or in_slurm.flags.isdisjoint(("power_down", "powering_down")))
    ]
