"""Starting Python takes longer than the rest of a move, so the node that would take a generator has one ready."""

from wattherd_scheduler.builtin.core.model import Job, Node, Order
from wattherd_scheduler.builtin.core.state import SchedulerState

_RENEW_SECONDS = 20.0
"""Well within the time after which an agent ends an idle worker."""
_MAX_FOR_A_NODE = 4


def order_standbys(state: SchedulerState, now: float) -> None:
    nodes = [node for node in state.home_nodes if node.takes_work and node.free_cores > 0]
    nodes.sort(key=lambda node: (-node.present_speed, node.spec.keep, node.free_cores))
    for node in nodes:
        node.standby = {job: until for job, until in node.standby.items() if until > now}
    for job in _generators(state) if nodes else ():
        hosts = {task.node for task in job.running.values()}
        heir = next((node for node in nodes if node.name not in hosts and _has_room(node, job)), None)
        if heir and job.number not in heir.standby:
            heir.standby[job.number] = now + _RENEW_SECONDS
            state.orders.append(Order("standby", heir.name, str(job.number)))


def _generators(state: SchedulerState) -> list[Job]:
    jobs = dict.fromkeys(task.job for node in state.nodes.values() for task in node.tasks.values())
    return [job for job in jobs if job.request.checkpoint and not job.request.command]


def _has_room(node: Node, job: Job) -> bool:
    is_open = job.number in node.standby or len(node.standby) < min(node.free_cores, _MAX_FOR_A_NODE)
    return is_open and node.slots(job.shape) > 0 and node.could_run(job.shape)
