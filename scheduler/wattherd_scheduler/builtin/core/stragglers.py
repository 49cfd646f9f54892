"""Tasks that would end much sooner on a node that stands free."""

from wattherd_scheduler.builtin.core.batch import size_done, size_left
from wattherd_scheduler.builtin.core.model import Node, Task
from wattherd_scheduler.builtin.core.state import SchedulerState

_MIN_GAIN_SECONDS = 0.5
_MAX_LOST_SECONDS = 60.0
_SETTLED_SECONDS = 30.0
"""A task of unknown length moves once it has lost so much against the faster node."""


def stragglers(state: SchedulerState, now: float) -> list[Task]:
    """Moves to and from rented nodes are a matter of money, and not decided here."""
    nodes = sorted(state.home_nodes, key=lambda node: node.present_speed)
    free = [node for node in nodes if node.takes_work and node.free_cores > 0]
    found: list[Task] = []
    for node in nodes:
        for task in node.tasks.values() if node.state == "up" else ():
            if not free:
                return found
            job, fast = task.job, free[-1]
            if (
                fast is node
                or job.is_ready
                or task.hurried
                or not (fast.slots(job.shape) and fast.could_run(job.shape))
            ):
                continue
            node.advance(now)
            if _gains(task, node, fast):
                found.append(task)
                free.pop()
    return found


def _gains(task: Task, slow: Node, fast: Node) -> bool:
    """A command that cannot checkpoint is never begun again for speed alone."""
    request, unit_seconds = task.job.request, task.job.unit_seconds
    is_slower = fast.present_speed >= 2 * slow.present_speed
    if request.checkpoint and not unit_seconds:
        age = (slow.run_clock - task.run_mark) / max(slow.duty, 0.001)
        return is_slower and (age > _SETTLED_SECONDS or slow.duty == 0)
    if not unit_seconds or not (request.checkpoint or request.units or not request.command):
        return False
    if not (is_slower or request.units):  # chunks are of known length, so one that is overdue shows a slow node
        return False
    left = size_left(task, slow) * unit_seconds
    lost = 0.0 if request.checkpoint else min(size_done(task, slow), task.size) * unit_seconds
    there = (left if request.checkpoint else task.size * unit_seconds) / fast.present_speed
    return lost / fast.speed <= _MAX_LOST_SECONDS and left / slow.present_speed > 2 * there + _MIN_GAIN_SECONDS
