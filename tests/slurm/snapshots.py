"""Made-up clusters, for the tests that need no Slurm."""

from wattherd_scheduler.slurm.lifecycle import ManagedNode, NodeLifecycle
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, Needs, SlurmJob, SlurmNode, parse_state

OURS = "wattherd: off: no work"
ALL = frozenset({"all"})


def node(state="idle", reason="", **fields):
    return SlurmNode(*parse_state(state), reason, **{"cpus": 4, "memory_mb": 1000, "partitions": ALL, **fields})


def off(**fields):
    return node("idle+drain+powered_down", OURS, **fields)


def pending(id, needs=None, **fields):
    return SlurmJob(id, "PENDING", Needs(**{"partitions": ALL, **(needs or {})}), **fields)


def running(id, *nodes, state="RUNNING", **fields):
    return SlurmJob(id, state, Needs(ALL, len(nodes)), nodes=nodes, **fields)


def lifecycle_of(nodes, *jobs):
    """With every node up at full duty. What it tells the controller gathers in its `told`."""
    told = []
    lifecycle = NodeLifecycle(lambda *news: told.append(news), lost_seconds=30, checkpoint_seconds=None)
    lifecycle.told = told
    lifecycle.update(ClusterSnapshot(nodes, list(jobs)))
    for name in nodes:
        here = {job.id: 0.0 for job in jobs if name in job.nodes}
        lifecycle.nodes[name] = ManagedNode(
            is_up=True, is_announced=True, is_connected=True, was_tried=True, since=0, duty=1, jobs=here
        )
    return lifecycle


def advance(lifecycle, now):
    lifecycle.tick(now)
    while lifecycle.callbacks:
        lifecycle.callbacks.pop(0)()
