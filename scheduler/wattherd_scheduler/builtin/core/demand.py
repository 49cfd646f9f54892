"""What the controller needs to know of the work, and what owners need to know of the wait."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from wattherd_scheduler.api.engine import Demand, Want
from wattherd_scheduler.api.job_service import why_slowed
from wattherd_scheduler.api.jobs import Cause
from wattherd_scheduler.api.nodes import Shape
from wattherd_scheduler.api.tiers import TIER_RANKS
from wattherd_scheduler.builtin.core import gangs
from wattherd_scheduler.builtin.core.gang_groups import gang_groups
from wattherd_scheduler.builtin.core.model import Job, Node, Task
from wattherd_scheduler.builtin.core.safe_nodes import safe_from
from wattherd_scheduler.builtin.core.saving import notice_seconds, vacate_cost
from wattherd_scheduler.builtin.core.state import SchedulerState
from wattherd_scheduler.util.gpus import GPU

_WORTH_A_CORE_SECONDS = 2.0
"""Short tasks ask for one core for each so many seconds of their work together."""


def demand(state: SchedulerState, unsent: Collection[tuple[str, str]] = ()) -> Demand:
    """Return the demand on the site's own nodes.

    A node at duty 0 is given no task, but counts as busy with those that wait for it. So does one with room for a task
    that could come back from a cloud node. `unsent` has the node and the id of each task that was placed, but waits for
    a failing disk. It draws nothing, which must not pass for a fall of the other load.
    """
    nodes = state.home_nodes
    up = [node for node in nodes if node.state in ("up", "away")]
    wants: list[Want] = []
    held: list[tuple[Node, Shape]] = []
    waiting = [(*each, False) for each in _waiting(state).items()]
    for shape, count, is_in_cloud in waiting + [(*each, True) for each in _returnable(state).items()]:
        eligible = [node for node in state.safe_nodes(shape) if not node.is_draining]
        if shape.width > 1:
            gang_wants, gang = gangs.wants(eligible, shape, count, is_in_cloud) if count else ([], [])
            wants += gang_wants
            held += [(node, shape) for node in gang]
            for node in gang:
                node.hold(shape, shape.cores)
            continue
        for node in eligible:
            if count and node.state == "up" and (taken := min(count, node.slots(shape))):
                count -= taken
                if node.duty == 0 or is_in_cloud:
                    held += [(node, shape)] * taken
                    for _ in range(taken):
                        node.hold(shape, shape.cores)
        if count and eligible:
            cores = max(shape.cores, min(n.spec.cores // n.capacity.slots(shape) for n in eligible))
            wants.append(Want(tuple(node.name for node in eligible), count * cores, cores))
    busy = {node.name: node.busy * _share_sent(node, unsent) for node in up if node.used_cores}
    for node, shape in held:
        node.hold(shape, shape.cores, -1)
    frozen = [node for node in nodes if node.state == "off" and node.tasks]
    return Demand(
        wants=(*(Want((node.name,), min(node.used_cores, node.spec.cores)) for node in frozen), *wants),
        busy=busy,
        vacate_cost={
            node.name: sum(vacate_cost(task, state.node_of(task)) for task in node.all_tasks)
            for node in up
            if node.used_cores
        },
        needs_notice=frozenset(
            node.name for node in up if any(notice_seconds(task, state.node_of(task)) for task in node.all_tasks)
        ),
        pinned={node.name: node.pinned for node in up if node.pinned},
        speeds={node.name: node.speed for node in nodes if node.evidence},
        tiers={node.name: rank for node in up if (rank := _tier_rank(node))},
        gangs=tuple((node.name, *task.peers) for node in up for task in node.tasks.values() if task.peers),
    )


def _share_sent(node: Node, unsent: Collection[tuple[str, str]]) -> float:
    """Return the share of a node's used cores whose tasks its agent has been given."""
    holders = (node.tasks | node.members).items() if unsent else ()
    return 1 - sum(holder.cores for id, holder in holders if (node.name, id) in unsent) / node.used_cores


def _tier_rank(node: Node) -> int:
    return max((TIER_RANKS[task.job.request.tier] for task in node.all_tasks), default=0)


def _waiting(state: SchedulerState) -> dict[Shape, int]:
    """Count the tasks of each shape that could start, up to the number that would fill every node."""
    enough = sum(node.spec.cores for node in state.nodes.values())
    counts: Counter[Shape] = Counter()
    for by_shape in state.ready_jobs.by_owner.values():
        for shape, jobs in by_shape.items():
            for job in jobs:
                if counts[shape.at_home] >= enough:
                    break
                counts[shape.at_home] += _startable(job)
    return counts


def _returnable(state: SchedulerState) -> dict[Shape, int]:
    """Count the tasks of each shape that run on cloud nodes, and could move home with no loss."""
    tasks = (task for node in state.nodes.values() if node.spec.rented for task in node.tasks.values())
    return Counter(task.job.shape.at_home for task in tasks if task.job.request.checkpoint)


def _startable(job: Job) -> int:
    count = job.waiting
    seconds = job.unit_seconds if job.request.units else job.runtime.seconds
    if seconds is not None:
        count = min(count, math.ceil(count * seconds / _WORTH_A_CORE_SECONDS))
    return int(min(count, job.room))


def cause_of_wait(job: Job, task: Task | None = None) -> Cause:
    if job.gate in ("held", "begin"):
        return "held" if job.gate == "held" else "begin"
    if _resting(job, task):
        return "begin"
    if job.is_blocked or (task and task.number in job.parked):
        return "dependency"
    return "at_once" if 0 < job.request.at_once <= len(job.running) else ""


def _resting(job: Job, task: Task | None) -> Task | None:
    """Return the task, or the first of a job that has no other to run, if it rests after repeated losses."""
    task = task or (next(iter(job.parked.values()), None) if job.is_blocked else None)
    return task if task and task.rests_until else None


def why_blocked(job: Job, now: float, task: Task | None = None) -> str:
    if job.gate == "held":
        return f"is held; wattherd release {job.number} lets it go"
    if resting := _resting(job, task):
        minutes = math.ceil((resting.rests_until - now) / 60)
        return f"lost its work at {resting.losses} stops in a row, and waits {minutes:,} min for a quieter time"
    if job.gate == "begin":
        return f"waits for its start time, in {math.ceil(((job.request.begin or now) - now) / 60):,} min"
    if job.awaits:
        return f"waits for job {', '.join(job.awaits[:5])}"
    if job.gate:
        return "waits for an earlier job of the same name"
    return f"waits for the tasks of the same numbers in job {', '.join(job.request.after_corr[:5])}"


def why_waiting(state: SchedulerState, job: Job, power_reason: str, now: float) -> str:
    """Return the reason that a job's owner is given for its waiting tasks."""
    if job.is_blocked:
        return why_blocked(job, now)
    if job.concurrency.tasks is not None and not job.is_ready:
        return job.concurrency.why
    if not job.is_ready:
        return f"at most {job.request.at_once} of its tasks may run at once" if job.request.at_once else ""
    if safe := safe_from(state.eligible_nodes(job.shape), job.shape, state.ranked_at):
        minutes, cure = math.ceil((safe - now) / 60), "with --resumes or --checkpoint it need not wait"
        return f"a stop would lose its work, so it waits {minutes:,} min until a node is likely to stay on; {cure}"
    eligible = state.safe_nodes(job.shape)
    coming = [node.name for node in eligible if node.is_starting(now)]
    roomy = [node for node in eligible if node.takes_work and node.slots(job.shape)]
    if not gang_groups(job.shape, eligible):
        why = "waits for a cloud node" if job.request.cloud else "no node in the site file can run it now"
    elif coming:
        why = f"{coming[0]} is starting"
    elif gang_groups(job.shape, roomy):
        why = "the free cores are kept for a larger job, or are too slow to help"
    elif not all(node.takes_work for node in eligible):
        why = _why_unavailable(eligible, roomy, state.unavailable) or power_reason or "waits for a node to be started"
    elif short := [node.name for node in eligible if node.missing_cards and GPU in dict(job.shape.resources)]:
        why = f"waits for cards, and some of those of {short[0]} are lost or missing"
    elif old := [node.name for node in eligible if not job.shape.features <= node.features]:
        why = f"the agent on {old[0]} is too old for it, and is replaced when its tasks have ended"
    else:
        why = "the other nodes that could run it are busy" if roomy else "every node that could run it is busy"
    if job.shape.width > 1:
        why = f"needs {job.shape.width} nodes at once, and has room on {len(roomy)}: {why}"
    return f"{job.refusal_reason}; {why}" if job.refusal_reason else why


def _why_unavailable(eligible: Sequence[Node], roomy: Sequence[Node], unavailable: Mapping[str, str]) -> str:
    """Return why a job's nodes are off, if none of them is off for want of power."""
    off = [node.name for node in eligible if not node.takes_work]
    if not all(name in unavailable for name in off):
        return ""
    reasons = [f"{name}: {unavailable[name]}" for name in off[:2]] + [f"{len(off) - 2:,} more are off"] * (len(off) > 2)
    are_some_busy = len(off) + len(roomy) < len(eligible)
    return "; ".join(reasons + ["the other nodes that could run it are busy"] * are_some_busy)


def why_held_back(node: Node, power_reason: str) -> str:
    """Return why a task that has a node does not run at full speed, or nothing if it does."""
    if node.state == "off":
        return f"frozen while {node.name} is suspended: {node.reason}"
    if node.state == "away":
        return f"{node.name} does not answer"
    if node.state == "leaving":
        return f"{node.name} is about to stop: {node.reason}"
    return why_slowed(node.duty, power_reason)
