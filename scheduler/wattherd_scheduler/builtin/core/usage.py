"""Counts the tasks' run time and energy to their owners and accounts."""

from wattherd_scheduler.api.usage import Payer, Use
from wattherd_scheduler.builtin.core.model import Node, Task
from wattherd_scheduler.util.gpus import count_cards


def new_use(task: Task, node: Node, joules: float, run_seconds: float | None) -> Use:
    """Return this energy with the attempt's run time that had not been counted, and mark that as counted.

    `run_seconds` is the agent's own figure for the attempt. Without it the node's clock serves, but only while the node
    answers and the task has its cores. What an agent ran unheard is counted once it is heard again.
    """
    request = task.job.request
    if run_seconds is None:
        is_seen_to_run = node.state != "away" and task.id not in node.ahead
        run_seconds = node.run_clock - task.run_mark if is_seen_to_run else 0.0
    seconds = max(0.0, run_seconds - task.counted_seconds)
    task.counted_seconds += seconds
    cores = task.cores * request.node_count + sum(member.cores - task.cores for member in task.members)
    cards = count_cards(request.resources) * request.node_count if request.resources else 0
    if node.spec.rented:  # its cards are on none of the site's meters
        return Use(seconds * cores, seconds * cards)
    return Use(seconds * cores, seconds * cards, joules, task.card_joules)


def add_use(uses: dict[Payer, Use], task: Task, use: Use) -> None:
    payer = Payer(task.job.request.owner, task.job.request.account)
    uses[payer] = uses[payer].plus(use) if payer in uses else use
