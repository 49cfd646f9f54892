"""Keeps tasks' work through stops: what a stop would lose, when to ask for a checkpoint, and what follows a loss."""

import heapq
import math
from collections.abc import Collection

from wattherd_scheduler.api.losses import STUCK_LOSSES, cure_for_loss, repeat_cost
from wattherd_scheduler.api.outlook import Outlook
from wattherd_scheduler.builtin.core import safe_nodes
from wattherd_scheduler.builtin.core.model import Node, Task
from wattherd_scheduler.builtin.core.state import SchedulerState
from wattherd_scheduler.util.backoff import backoff_delay

MAX_NOTICE_SECONDS = 600.0
_MOVE_SECONDS = 1.0
_FAILURE_SECONDS = 1e6
"""A stop that would make a task fail counts as so much lost work, so that its node is the last to go."""
_MIN_LOSS_SECONDS = 5.0
_SPAN_AFTER_LOSS = 4.0
"""A task that was cut short may well need so many times as long as it had run."""
_MARGIN = 1.5
"""A task is given so many times as long as its last save took."""
_LOW_DUTY, _NEAR_SECONDS = 0.5, 900.0
"""A stop is near for a node below this duty, or so close to the end of its spell."""
_NEAR_INTERVAL_COSTS = 10.0
"""While a stop is near, a task that could not save within the grace spends about a tenth of its time saving."""
_MIN_LOST_TO_REST_SECONDS = 300.0
_FIRST_REST_SECONDS, _MAX_REST_SECONDS = 600.0, 4 * 3600.0
_LOOK_SECONDS, _RANK_SECONDS = 0.5, 10.0


def notice_seconds(task: Task, node: Node) -> float:
    """Return the run time that a task needs before a stop, or 0 if the node's grace is enough."""
    request = task.job.request
    if not request.is_movable and _is_kept_whole(task, node):
        return 0.0
    measured = _MARGIN * (task.job.checkpoint_cost or 0.0) if request.is_movable else 0.0
    needed = max(measured, request.signal_seconds if request.signal else 0.0)
    return min(needed, MAX_NOTICE_SECONDS) if needed > node.spec.grace_seconds else 0.0


def vacate_cost(task: Task, node: Node) -> float:
    """Return the seconds of work that the task would lose if its node were shed now."""
    request = task.job.request
    if request.terminal:
        return _FAILURE_SECONDS * request.node_count
    if request.is_movable and not (notice_seconds(task, node) or task.losses > 1):
        return _MOVE_SECONDS * request.node_count
    if not request.is_movable and _is_kept_whole(task, node):
        return _MOVE_SECONDS
    base = _MOVE_SECONDS if request.requeue or request.checkpoint else _FAILURE_SECONDS
    lost = node.run_clock - task.saved_mark + repeat_cost(task.losses)
    return (base + lost * task.cores) * request.node_count


def _is_kept_whole(task: Task, node: Node) -> bool:
    """Say whether the node can freeze the task, or move it with CRIU."""
    request = task.job.request
    can_dump = node.can_dump and request.command and request.folder and not request.prepare
    return bool(node.spec.suspends or can_dump) and not task.peers


class Saving:
    """Acts on the scheduler's state, as the part of the scheduler that looks after running work."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self.stuck: dict[str, Task] = {}
        """The tasks that have lost all their work again and again, by id."""
        self._resting: list[tuple[float, str]] = []
        self._ranking = safe_nodes.Ranking(state.outlook, 0.0)
        self._next_look = self._next_rank = 0.0

    def set_outlook(self, outlook: Outlook, now: float) -> None:
        self._state.outlook, self._next_rank = outlook.starting_at(now), now
        self._ranking = safe_nodes.Ranking(self._state.outlook, now)

    def tick(self, now: float) -> None:
        state = self._state
        if now >= self._next_rank:
            self._next_rank, state.ranked_at = now + _RANK_SECONDS, now
            stakes = {n: sum(vacate_cost(task, state.node_of(task)) for task in n.all_tasks) for n in state.home_nodes}
            self._ranking.rank(stakes, state.unavailable, now)
        if now >= self._next_look:
            self._next_look = now + _LOOK_SECONDS
            self._end_rests(now)
            self.stuck = {id: task for id, task in self.stuck.items() if task.losses and task.ended is None}
            for node in state.home_nodes:
                self._ask(node, now)

    def drain(self, names: Collection[str], now: float) -> None:
        """Take the nodes that are to stop in no hurry. They get no more tasks, and slow savers leave them now."""
        for node in self._state.nodes.values():
            node.is_draining = node.name in names
            if node.is_draining:
                self._ask(node, now)

    def node_up(self, node: Node) -> None:
        """Forget what the node's tasks were asked, since a new connection calls it off or never heard it."""
        for task in node.all_tasks:
            task.leave_asked, task.is_asked = None, False

    def node_leaving(self, node: Node, now: float) -> None:
        for task in node.all_tasks:
            if task.leave_asked is None:
                task.leave_asked = now

    def saved(self, task: Task, cost: float | None, now: float) -> None:
        """Take in a checkpoint, and its cost if the agent measured that. The pools time their own orders to save."""
        if task.save_asked is not None:
            cost, task.save_asked = now - task.save_asked, None
        if cost is not None:
            task.job.checkpoint_cost = cost
        task.losses, task.is_asked = 0, False
        task.save_after = task.save_after and 2 * task.save_after

    def left_saved(self, task: Task, node: Node, seconds: float, now: float) -> None:
        """Take in that a task has left its node with all its work."""
        task.save_after = None
        if task.job.request.resumes:
            task.saved_seconds, task.losses = task.saved_seconds + seconds, 0
            task.job.checkpoint_cost = _time_given(task, node, now) or task.job.checkpoint_cost

    def lost(self, task: Task, node: Node, what: str, seconds: float, now: float, is_stop: bool = True) -> None:
        """Tell the owner of a task that left its node without saving, and make another loss less likely."""
        job = task.job
        lost = min(seconds, node.run_clock - task.saved_mark) if task.saved_mark > task.run_mark else seconds
        given = _time_given(task, node, now)
        if job.request.is_movable and given and given >= (job.checkpoint_cost or 0.0):
            job.checkpoint_cost = min(2 * given, MAX_NOTICE_SECONDS)
        if job.request.checkpoint:
            task.save_after = max(lost / 2, job.checkpoint_cost or 0.0, 1.0)
        if is_stop and lost >= _MIN_LOSS_SECONDS:
            task.losses += 1
            safe_nodes.raise_span(job, min(_SPAN_AFTER_LOSS * lost, job.request.time_limit or math.inf))
        self._state.note(task, _explain(task, what, lost))
        if is_stop and task.losses >= STUCK_LOSSES:
            self.stuck[task.id] = task
            self._rest(task, now)

    def _rest(self, task: Task, now: float) -> None:
        """Have a task wait for the quiet hours or, during them, for longer after each loss."""
        outlook = self._state.outlook
        if outlook.after(now) and task.run_seconds - task.saved_seconds >= _MIN_LOST_TO_REST_SECONDS:
            pause = backoff_delay(task.losses - STUCK_LOSSES, _FIRST_REST_SECONDS, _MAX_REST_SECONDS)
            quiet = outlook.next_quiet(now) or now
            task.rests_until = quiet if quiet > now else now + pause
            heapq.heappush(self._resting, (task.rests_until, task.id))

    def _end_rests(self, now: float) -> None:
        while self._resting and self._resting[0][0] <= now:
            task = self._state.tasks.get(heapq.heappop(self._resting)[1])
            if task and 0 < task.rests_until <= now:
                task.rests_until = 0.0
                if task.job.parked.pop(task.number, None):
                    self._state.requeue(task)

    def _ask(self, node: Node, now: float) -> None:
        """Order the early checkpoints and departures that are due on a node."""
        is_stop_near = node.duty < _LOW_DUTY or node.safe_seconds < _NEAR_SECONDS
        for task in node.all_tasks if node.state == "up" and node.duty else ():
            request, first = task.job.request, self._state.node_of(task)
            if task.leave_asked is not None or not (request.checkpoint or node.is_draining):
                continue
            notice = notice_seconds(task, first)
            if notice and node.is_draining:
                task.leave_asked = now
                self._state.order("notice", task, min(notice / node.duty, MAX_NOTICE_SECONDS))
            elif request.checkpoint and not task.is_asked:
                cost = task.job.checkpoint_cost if notice and is_stop_near else None
                intervals = filter(None, (task.save_after, cost and _NEAR_INTERVAL_COSTS * cost))
                if any(first.run_clock - task.saved_mark >= interval for interval in intervals):
                    task.is_asked = True
                    self._state.order("save", task)


def _time_given(task: Task, node: Node, now: float) -> float:
    """Return for how long the task has run since it was told to leave. It has full speed only once the node stops."""
    if task.leave_asked is None:
        return 0.0
    return (now - task.leave_asked) * (node.duty if node.state == "up" else 1.0)


def _explain(task: Task, what: str, seconds: float) -> str:
    request = task.job.request
    lost = f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
    if request.resumes:
        text = f"{what} before the command had saved and exited. It goes on from its own files, and no retry is used."
    elif task.checkpoint and (request.checkpoint or not request.prepare):
        text = f"{what}. It goes on from its last checkpoint, which is {lost} of work older, and no retry is used."
    else:
        text = f"{what}, and {lost} of work were lost. It starts again, and no retry is used."
        text += " It had written no whole checkpoint." if request.checkpoint else ""
    if task.losses > 1:
        text += f" That is {task.losses} stops in a row with no progress, so its node is now the last to be stopped."
    if request.is_movable and task.leave_asked is None:
        return text
    return f"{text} {cure_for_loss(bool(request.command), request.is_movable)}"
