"""What Slurm must be told so that its view of each node matches the node's. Pure.

Every step is worked out afresh from what Slurm shows, so one that was lost or ignored is simply asked for again.

    on its way off:  drained, with wattherd's reason
    off:             drained and powered down (`drain~`), so that Slurm neither calls it nor counts it as failed
    on:              resumed, once its slurmd has registered
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from wattherd_scheduler.slurm.nodes import MARK, POWER, SlurmNode
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot
from wattherd_scheduler.util.hostlist import compress

MOST_REASONS = 3
"""In one round. Each takes a call, so the other nodes share a general one."""
GENERAL = f"{MARK}off to save power"
_ORDER = ("DOWN", "RESUME", "DRAIN", "POWER_DOWN")


class DesiredState(NamedTuple):
    state: Literal["on", "closed", "off"]
    reason: str = ""
    is_empty: bool = False
    """Its jobs have been requeued, so whatever Slurm still waits for on it has gone with the power."""


def steps(node: SlurmNode, wish: DesiredState, has_jobs: bool) -> list[tuple[str, str]]:
    """States to ask for, in order, each with its reason."""
    is_drained = "drain" in node.flags
    if node.is_admins:
        # Slurm drops a drain when it begins the power-down that wattherd asked for, even one made in between.
        was_dropped = wish.state == "off" and "powering_down" in node.flags and not is_drained and node.base != "down"
        return [("DRAIN", node.reason)] if was_dropped else []
    if wish.state == "on":
        if node.answers:
            return [("RESUME", "")] if is_drained or node.base == "down" else []
        is_exposed = not is_drained and not has_jobs and not node.flags.isdisjoint(("powering_down", "powered_down"))
        return [("DRAIN", f"{MARK}starting")] if is_exposed else []
    reason = (MARK + wish.reason)[:200] if wish.reason else node.reason if node.is_ours else GENERAL
    drain = [] if is_drained and node.reason == reason else [("DRAIN", reason)]
    if wish.state == "closed" or has_jobs or ("completing" in node.flags and not wish.is_empty):
        return drain
    if node.base in ("down", "unknown") or "completing" in node.flags or "powering_up" in node.flags:
        # Only an idle node powers down, and `idle*`, which this leaves, takes no job.
        again = [] if "powered_down" in node.flags else [("POWER_DOWN", "")]
        return [("DOWN", GENERAL), ("RESUME", ""), ("DRAIN", reason), *again]
    return drain if node.flags & POWER else [*drain, ("POWER_DOWN", "")]


def updates(picture: ClusterSnapshot, wishes: Mapping[str, DesiredState]) -> list[tuple[str, ...]]:
    """The arguments of each `scontrol` call. Their number does not grow with the nodes'."""
    asked: dict[tuple[str, str], list[str]] = defaultdict(list)
    known: dict[tuple[SlurmNode, DesiredState, bool], list[tuple[str, str]]] = {}
    for name, wish in wishes.items():
        if node := picture.nodes.get(name):
            case = (node, wish, name in picture.on_node)
            for step in known[case] if case in known else known.setdefault(case, steps(*case)):
                asked[step].append(name)
    ours = [step for step in asked if step[0] == "DRAIN" and step[1].startswith(MARK) and step[1] != GENERAL]
    for step in sorted(ours, key=lambda step: -len(asked[step]))[MOST_REASONS:]:
        names = asked.pop(step)
        if bare := [name for name in names if not _is_marked(picture.nodes[name])]:
            asked["DRAIN", GENERAL] += bare
    return [
        ("update", f"NodeName={compress(asked[state, reason])}", f"State={state}", *[f"Reason={reason}"] * bool(reason))
        for state, reason in sorted(asked, key=lambda step: _ORDER.index(step[0]))
    ]


def _is_marked(node: SlurmNode) -> bool:
    """It can keep its old reason until a later round."""
    return node.is_ours and "drain" in node.flags and node.base == "idle" and "completing" not in node.flags
