"""Tasks that span several nodes: which nodes one gets, which it waits for, and what follows when it loses one.

A gang's task belongs to its first node, whose agent runs the command and alone says how the attempt has ended. On each
other node a `Member` holds its room.
"""

from collections.abc import Collection, Sequence

from wattherd_scheduler.api.engine import Want
from wattherd_scheduler.api.nodes import Shape
from wattherd_scheduler.builtin.core.gang_groups import gang_groups
from wattherd_scheduler.builtin.core.model import Member, Node, Task
from wattherd_scheduler.builtin.core.state import SchedulerState

_BREAK_GRACE_SECONDS = 30.0
"""A gang may be whole although the host cannot reach one of its nodes. It then has so long to save its work."""


def choose(shape: Shape, offers: Sequence[Node]) -> list[Node]:
    """Return the nodes for one task from `offers`, which has the best first, or none. The worst node sets the pace."""
    place = {node: n for n, node in enumerate(offers)}
    gangs = [group[: shape.width] for group in gang_groups(shape, offers)]
    return min(gangs, key=lambda gang: place[gang[-1]], default=[])


def count_slots(shape: Shape, nodes: Sequence[Node]) -> int:
    """Return how many more tasks of this shape these nodes have room for."""
    if shape.width == 1:
        return sum(node.slots(shape) for node in nodes)
    roomy = [node for node in nodes if node.slots(shape)]
    return sum(sum(node.slots(shape) for node in group) // shape.width for group in gang_groups(shape, roomy))


def wants(nodes: Sequence[Node], shape: Shape, count: int, is_in_cloud: bool) -> tuple[list[Want], list[Node]]:
    """Return what so many waiting gangs ask of the controller, and the nodes that count as busy with one.

    A busy node counts towards a gang, since the queue keeps its room as it comes free. The nodes that are lacking
    even so are asked for first, and then those that would spare the wait.
    """
    found = gang_groups(shape, nodes)
    group = max(found, key=lambda group: sum(node.state != "off" for node in group), default=[])
    roomy = [node for node in group if node.state == "up" and node.slots(shape)]
    if len(roomy) >= shape.width:
        gang = roomy[: shape.width]
        return [], gang if is_in_cloud or not all(node.duty for node in gang) else []
    idle = [node for node in roomy if not node.used_cores]
    off = [node for node in group if node.state == "off"]
    in_use = sum(node.state == "up" for node in group) - len(idle)
    on_hand = in_use + len(idle) + sum(bool(node.expected_until) for node in off)
    if not in_use or on_hand < shape.width:
        asked = [(idle + off, shape.width - in_use, 1 if in_use else count)]
    else:
        starting = [node for node in off if node.expected_until][: shape.width - len(roomy)]
        rest = [node for node in off if node not in starting]
        asked = [(idle + starting, len(idle + starting), 1), (rest, shape.width - len(roomy + starting), 1)]
    return [
        Want(tuple(node.name for node in some), times * width * shape.cores, shape.cores, width)
        for some, width, times in asked
        if 0 < width <= len(some)
    ], []


def current_member(node: Node, id: str, attempt: int) -> Member | None:
    member = node.members.get(id)
    return member if member and member.task.attempt == attempt else None


def listening(state: SchedulerState, member: Member, port: int, secret: str) -> None:
    """Take note of where a member awaits its first node, and have that told."""
    member.port, member.secret = port, secret
    state.order("introduce", member.task)


def lose_member(state: SchedulerState, member: Member, what: str, now: float) -> None:
    """Free a member's room, and have the first node end the attempt. `what` is for the owner, and may be empty."""
    task = member.task
    task.peer_loss = task.peer_loss or what
    state.release_member(member, now)
    state.order("evict", task, _BREAK_GRACE_SECONDS)


def lose_members(state: SchedulerState, node: Node, what: str, now: float) -> None:
    for member in list(node.members.values()):
        lose_member(state, member, f"{node.name} {what}", now)


def reconcile(state: SchedulerState, node: Node, held: Collection[tuple[str, int]], now: float) -> None:
    """Compare a node's members with the attempts that its agent holds."""
    for member in [each for each in node.members.values() if (each.task.id, each.task.attempt) not in held]:
        lose_member(state, member, f"{node.name} crashed or was restarted", now)


def repeat_orders(state: SchedulerState, node: Node) -> None:
    """Tell a first node what it may have missed while it was away."""
    for task in node.tasks.values():
        if len(task.members) < len(task.peers):
            state.order("evict", task, _BREAK_GRACE_SECONDS)
        elif task.peers:
            state.order("introduce", task)


def what_broke(task: Task) -> str:
    """Return what has become of another of the task's nodes, if one is gone or going."""
    for node in (member.node for member in task.members):
        if node.state != "up":
            what = f"was stopped ({node.reason})" if node.state == "leaving" else "crashed or was cut off"
            return f"{node.name} {what}"
    return task.peer_loss


def slowest_node(state: SchedulerState, task: Task) -> Node:
    """Return the node that holds a running task back the most."""
    nodes = [state.node_of(task), *(member.node for member in task.members)]
    return min(nodes, key=lambda node: (node.state == "up", node.present_speed))
