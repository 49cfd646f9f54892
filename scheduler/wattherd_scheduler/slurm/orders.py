"""What each node's agent is told. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from wattherd_scheduler.agent.slurm.throttle import SlurmOrders
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle, why_kept

SUSPENDED = -1.0
NUDGE_SECONDS = 5.0


class Facts(NamedTuple):
    """What the agents need to know of Slurm."""

    cluster: str = ""
    pid_file: str = ""
    scontrol: str = "scontrol"
    granted: Mapping[int, int] = {}
    """The minutes by which each job's time limit has been raised."""


def duties(keeper: NodeLifecycle) -> dict[int, float]:
    """Each running job's duty: the lowest of its nodes', so that it is the same on all."""
    lowest: dict[int, float] = defaultdict(lambda: 1.0)
    for job in keeper.picture.running:
        berths = (keeper.berths.get(name) for name in job.nodes)
        own = min((berth.duty for berth in berths if berth and not berth.is_rented), default=1.0)
        lowest[job.leader or job.id] = min(lowest[job.leader or job.id], own)
    found = {job.id: lowest[job.leader or job.id] for job in keeper.picture.running}
    found |= dict.fromkeys(keeper.saves, 1.0)
    return found | {job.id: SUSPENDED for job in keeper.picture.running if job.state in ("SUSPENDED", "STOPPED")}


def orders(keeper: NodeLifecycle, slurm: Facts, now: float) -> Iterator[tuple[str, SlurmOrders]]:
    by_job = duties(keeper)
    for name, berth in keeper.berths.items():
        if not berth.is_linked:
            continue
        node, jobs = keeper.picture.nodes.get(name), keeper.jobs_on(name)
        nudges = (
            int(1 + (now - berth.since) / NUDGE_SECONDS) if berth.is_up and node and "powered_down" in node.flags else 0
        )
        slurmd = (slurm.pid_file.replace("%n", name), nudges) if nudges and not keeper.is_away else ("", 0)
        if keeper.is_released:
            yield name, SlurmOrders(slurmd=slurmd)
            continue
        # A node that is leaving counts at full power, so its jobs may as well end quickly.
        duty = 1.0 if berth.is_rented or (berth.leave and berth.leave.jobs is not None) else berth.duty
        yield (
            name,
            SlurmOrders(
                slurm.cluster,
                duty,
                [(job.id, by_job[job.id]) for job in jobs if by_job[job.id] != duty],
                [job.id for job in jobs if len(job.nodes) > 1 or job.leader],
                [job.id for job in jobs if not why_kept([job])],
                [job.id for job in jobs if job.saves],
                [job.id for job in jobs if job.id in keeper.saves],
                slurmd,
                [(job.id, slurm.granted[job.id]) for job in jobs if job.id in slurm.granted],
                slurm.scontrol,
            ),
        )


def asleep(keeper: NodeLifecycle) -> dict[int, float]:
    """For how long each job has slept, by the node on which it slept most."""
    found: dict[int, float] = {}
    for berth in keeper.berths.values():
        for id, seconds in berth.jobs.items():
            found[id] = max(seconds, found.get(id, 0.0))
    return found
