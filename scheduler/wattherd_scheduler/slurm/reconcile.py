"""Works out the `scontrol` calls that bring Slurm's state of each node to the desired one. It is pure.

Every step is worked out afresh from what Slurm shows, so one that was lost or ignored is simply asked for again.

    on its way off:  drained, with wattherd's reason
    off:             drained and powered down (`drain~`), so that Slurm neither calls it nor counts it as failed
    on:              resumed, once its slurmd has registered
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from wattherd_scheduler.slurm.commands import ScontrolCall
from wattherd_scheduler.slurm.snapshot import POWER_FLAGS, REASON_PREFIX, ClusterSnapshot, SlurmNode
from wattherd_scheduler.util.hostlist import compress, expand

MAX_REASONS = 3
"""One poll sets at most so many different reasons. Each takes a call, so the other nodes share a general one."""
GENERAL_REASON = f"{REASON_PREFIX}off to save power"
_ORDER = ("DOWN", "RESUME", "DRAIN", "POWER_DOWN")


class DesiredState(NamedTuple):
    state: Literal["on", "drained", "off", "unhealthy"]
    reason: str = ""
    is_vacated: bool = False
    """Its jobs have been requeued, so whatever Slurm still waits for on it has gone with the power."""


def needs_resume(node: SlurmNode) -> bool:
    """Return whether the node is ready for work, and only a drain or a power-off keeps Slurm from using it."""
    return node.answers and not node.takes_jobs and not node.is_admins


def steps(node: SlurmNode, desired: DesiredState, has_jobs: bool) -> list[tuple[str, str]]:
    """Return the states to ask for, in order, each with its reason."""
    is_drained = "drain" in node.flags
    if node.is_admins:
        # Slurm drops a drain when it begins the power-down that wattherd asked for, even one made in between.
        was_dropped = (
            desired.state == "off" and "powering_down" in node.flags and not is_drained and node.base != "down"
        )
        return [("DRAIN", node.reason)] if was_dropped else []
    if desired.state == "unhealthy":
        return [("DRAIN", desired.reason)]
    if desired.state == "on":
        if node.answers:
            return [("RESUME", "")] if needs_resume(node) else []
        could_get_job = not is_drained and not has_jobs and not node.flags.isdisjoint(("powering_down", "powered_down"))
        return [("DRAIN", f"{REASON_PREFIX}starting")] if could_get_job else []
    present_reason = node.reason if node.is_ours else GENERAL_REASON
    reason = (REASON_PREFIX + desired.reason)[:200] if desired.reason else present_reason
    drain = [] if is_drained and node.reason == reason else [("DRAIN", reason)]
    if desired.state == "drained" or has_jobs or ("completing" in node.flags and not desired.is_vacated):
        return drain
    if node.base in ("down", "unknown") or "completing" in node.flags or "powering_up" in node.flags:
        # Only an idle node powers down, and `idle*`, which this leaves, takes no job.
        again = [] if "powered_down" in node.flags else [("POWER_DOWN", "")]
        return [("DOWN", GENERAL_REASON), ("RESUME", ""), ("DRAIN", reason), *again]
    return drain if node.flags & POWER_FLAGS else [*drain, ("POWER_DOWN", "")]


def updates(snapshot: ClusterSnapshot, desired_states: Mapping[str, DesiredState]) -> list[ScontrolCall]:
    """Return the `scontrol` calls for all nodes. Their number does not grow with the nodes'."""
    asked: dict[tuple[str, str], list[str]] = defaultdict(list)
    known: dict[tuple[SlurmNode, DesiredState, bool], list[tuple[str, str]]] = {}
    for name, desired in desired_states.items():
        if node := snapshot.nodes.get(name):
            case = (node, desired, name in snapshot.on_node)
            for step in known[case] if case in known else known.setdefault(case, steps(*case)):
                asked[step].append(name)
    ours = [
        step for step in asked if step[0] == "DRAIN" and step[1].startswith(REASON_PREFIX) and step[1] != GENERAL_REASON
    ]
    for step in sorted(ours, key=lambda step: -len(asked[step]))[MAX_REASONS:]:
        names = asked.pop(step)
        if bare := [name for name in names if not _can_keep_reason(snapshot.nodes[name])]:
            asked["DRAIN", GENERAL_REASON] += bare
    calls: list[ScontrolCall] = []
    for state, reason in sorted(asked, key=lambda step: _ORDER.index(step[0])):
        call = ("update", f"NodeName={compress(asked[state, reason])}", f"State={state}")
        calls.append((*call, f"Reason={reason}") if reason else call)
    return calls


def drained_as_ours(calls: Iterable[ScontrolCall]) -> Iterator[str]:
    """Yield the nodes that these calls of `updates` give a reason of wattherd's."""
    for _, nodes, _, *reason in calls:
        if reason and reason[0].startswith(f"Reason={REASON_PREFIX}"):
            yield from expand(nodes.removeprefix("NodeName="))


def _can_keep_reason(node: SlurmNode) -> bool:
    return node.is_ours and "drain" in node.flags and node.base == "idle" and "completing" not in node.flags
