"""Works out what each node's agent is told to do with Slurm's jobs. It is pure."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from wattherd_scheduler.agent.slurm.throttle import SUSPENDED, SlurmOrders
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle, why_not_evictable

REGISTER_AGAIN_SECONDS = 5.0
"""While Slurm shows a running node as powered down, its slurmd is made to register this often."""


class ClusterInfo(NamedTuple):
    """What the agents need to know of Slurm's configuration."""

    name: str = ""
    pid_file: str = ""
    scontrol: str = "scontrol"


def job_duties(lifecycle: NodeLifecycle) -> dict[int, float]:
    """Return each running job's duty. It is the lowest of its nodes' duties, so that it is the same on all."""
    running, lowest = lifecycle.snapshot.running, dict[int, float]()
    for job in running:
        nodes = (lifecycle.nodes.get(name) for name in job.nodes)
        own = min((node.duty for node in nodes if node and not node.is_rented), default=1.0)
        lowest[job.leader or job.id] = min(lowest.get(job.leader or job.id, 1.0), own)
    found = {job.id: lowest[job.leader or job.id] for job in running}
    found |= dict.fromkeys(lifecycle.checkpointing, 1.0)
    return found | {job.id: SUSPENDED for job in running if job.state in ("SUSPENDED", "STOPPED")}


def agent_orders(
    lifecycle: NodeLifecycle, cluster: ClusterInfo, granted: Mapping[int, int], now: float
) -> Iterator[tuple[str, SlurmOrders]]:
    """Yield each connected node with its orders. `granted` has the minutes added to each job's time limit."""
    duties = job_duties(lifecycle)
    for name, node in lifecycle.nodes.items():
        if not node.is_connected:
            continue
        in_slurm, jobs, slurmd = lifecycle.snapshot.nodes.get(name), lifecycle.jobs_on(name), ("", 0)
        if node.is_up and in_slurm and "powered_down" in in_slurm.flags and not lifecycle.is_stale:
            slurmd = cluster.pid_file.replace("%n", name), int(1 + (now - node.since) / REGISTER_AGAIN_SECONDS)
        if lifecycle.is_released:
            yield name, SlurmOrders(slurmd=slurmd)
            continue
        # A node that is leaving counts at full power, so its jobs may as well end quickly.
        duty = 1.0 if node.is_rented or (node.departure and node.departure.jobs is not None) else node.duty
        orders = SlurmOrders(
            cluster=cluster.name,
            duty=duty,
            duties=[(job.id, duties[job.id]) for job in jobs if duties[job.id] != duty],
            wide=[job.id for job in jobs if len(job.nodes) > 1 or job.leader],
            movable=[job.id for job in jobs if not why_not_evictable([job])],
            saving=[job.id for job in jobs if job.checkpoints],
            save=[job.id for job in jobs if job.id in lifecycle.checkpointing],
            slurmd=slurmd,
            granted=[(job.id, granted[job.id]) for job in jobs if job.id in granted],
            scontrol=cluster.scontrol,
        )
        yield name, orders
