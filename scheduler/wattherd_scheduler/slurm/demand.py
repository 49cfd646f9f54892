"""What the controller is told of the work. Pure."""

from collections.abc import Mapping
from typing import NamedTuple

from wattherd_scheduler.api.engine import Demand, Want
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle
from wattherd_scheduler.slurm.queue import SlurmJob
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot
from wattherd_scheduler.slurm.wants import Matcher, startable

SOON_SECONDS = 900.0
RESTART_SECONDS = 10.0
"""What a requeue costs even a job that checkpoints."""
PROMISE_SECONDS = 90.0
"""For so long, an idle node counts as busy with a job that Slurm should be about to start on it."""


class Waiting(NamedTuple):
    wants: tuple[Want, ...] = ()
    promised: Mapping[str, float] = {}
    """Idle nodes that a job fits, each with the time since when."""


def usable(keeper: NodeLifecycle, now: float) -> list[str]:
    """The site's nodes on which Slurm may be given work, now or once they are woken.

    Slurm ignores a node that registers while it counts it as powering down, so that is waited out.
    """
    return [
        name
        for name, berth in keeper.berths.items()
        if (node := keeper.picture.nodes.get(name))
        and not (berth.is_rented or berth.leave or node.is_admins or now < berth.aside_until or name in keeper.surplus)
        and (berth.is_up or berth.is_expected or node.flags.isdisjoint(("power_down", "powering_down")))
    ]


def waiting(
    picture: ClusterSnapshot, matcher: Matcher, before: Waiting, now: float, more: list[tuple[SlurmJob, int]]
) -> Waiting:
    """`more` are running jobs that want a node all the same."""
    wants = matcher.wants([*startable(picture), *more], picture.taken)
    return Waiting(wants, {name: before.promised.get(name, now) for name in matcher.promised()})


def demand(keeper: NodeLifecycle, pending: Waiting, asleep: Mapping[int, float], now: float) -> Demand:
    """While Slurm is silent nothing is woken, and the agents tell which nodes still have jobs."""
    busy, cost, pinned, ends_in = {}, {}, {}, {}
    gangs, claimed = set(), []
    for name, berth in keeper.berths.items():
        if not berth.is_up or berth.is_rented:
            claimed += [Want((name,), 1)] if name in keeper.picture.on_node and keeper.is_claimed(name) else []
            continue
        node, jobs = keeper.picture.nodes.get(name), keeper.jobs_on(name)
        jobs = [job for job in jobs if job.id in berth.jobs] if keeper.is_away and berth.is_linked else jobs
        strangers = keeper.strangers(name) if berth.newcomers else set()
        if why := keeper.why_pinned(name):
            pinned[name] = why
        if strangers or (not keeper.is_away and now - pending.promised.get(name, -1e18) < PROMISE_SECONDS):
            busy[name] = 1.0
        elif jobs and node:
            busy[name] = max(1, node.used_cpus) / node.cpus
        if jobs:
            cost[name] = sum(_at_stake(job, asleep.get(job.id, 0.0)) for job in jobs)
            gangs |= {job.nodes for job in jobs if len(job.nodes) > 1}
            if (left := max(_left(job) for job in jobs)) < SOON_SECONDS:
                ends_in[name] = left
    wants = () if keeper.is_away or keeper.is_released else (*claimed, *pending.wants)
    return Demand(wants, busy, cost, pinned, gangs=tuple(sorted(gangs)), ends_in=ends_in)


def _at_stake(job: SlurmJob, asleep: float) -> float:
    """In seconds of one node. It grows in steps, so that the demand does not change at every look."""
    lost = 0.0 if job.saves else max(0.0, job.used - asleep) // 10 * 10
    return (RESTART_SECONDS + lost) * len(job.nodes)


def _left(job: SlurmJob) -> float:
    return float("inf") if job.limit is None else max(0, job.limit - job.used) // 10 * 10
