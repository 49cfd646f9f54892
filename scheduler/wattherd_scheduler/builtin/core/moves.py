"""Moves of tasks between the site's nodes: which are worth making, and where to keep a worker ready for one."""

from wattherd_scheduler.builtin.core.arrays import size_done, size_left
from wattherd_scheduler.builtin.core.model import Job, Node, Order, Task
from wattherd_scheduler.builtin.core.state import SchedulerState

_MIN_GAIN_SECONDS = 0.5
_MAX_LOST_SECONDS = 60.0
_SETTLED_SECONDS = 30.0
"""A task of unknown length moves once it has lost so much against the faster node."""
_STANDBY_RENEW_SECONDS = 20.0
"""A standby is renewed well before its agent would end an idle worker."""
_MAX_STANDBYS_PER_NODE = 4


def find_stragglers(state: SchedulerState, now: float) -> list[Task]:
    """Return the tasks that would end much sooner on a free node. The pools decide on moves to and from the cloud."""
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
                or task.peers
                or not (fast.slots(job.shape) and fast.could_run(job.shape))
            ):
                continue
            node.advance(now)
            if _is_worth_moving(task, node, fast):
                found.append(task)
                free.pop()
    return found


def _is_worth_moving(task: Task, slow: Node, fast: Node) -> bool:
    """Say whether the task would end much sooner on `fast`, counting the work that the move loses."""
    request, unit_seconds = task.job.request, task.job.unit_seconds
    # A command that cannot checkpoint is never begun again for speed alone.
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


def order_standbys(state: SchedulerState, now: float) -> None:
    """Have a worker kept ready on the node that would take each generator: Python's start is most of a move."""
    nodes = [node for node in state.home_nodes if node.takes_work and node.free_cores > 0]
    nodes.sort(key=lambda node: (-node.present_speed, node.spec.keep, node.free_cores))
    for node in nodes:
        node.standby = {job: until for job, until in node.standby.items() if until > now}
    for job in _generators(state) if nodes else ():
        hosts = {task.node for task in job.running.values()}
        spare = next((node for node in nodes if node.name not in hosts and _has_room(node, job)), None)
        if spare and job.number not in spare.standby:
            spare.standby[job.number] = now + _STANDBY_RENEW_SECONDS
            state.orders.append(Order("standby", spare.name, str(job.number)))


def _generators(state: SchedulerState) -> list[Job]:
    jobs = dict.fromkeys(task.job for node in state.nodes.values() for task in node.tasks.values())
    return [job for job in jobs if job.request.checkpoint and not job.request.command]


def _has_room(node: Node, job: Job) -> bool:
    is_open = job.number in node.standby or len(node.standby) < min(node.free_cores, _MAX_STANDBYS_PER_NODE)
    return is_open and node.slots(job.shape) > 0 and node.could_run(job.shape)
