"""One job's waiting tasks, by size."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wattherd_scheduler.builtin.core.model import Task


def _key(task: Task) -> tuple[float, int]:
    return task.size, -task.number


class TaskQueue:
    __slots__ = ("per_node", "size", "tasks")

    def __init__(self, tasks: Iterable[Task] = ()) -> None:
        self.tasks = sorted(tasks, key=_key)
        """The next to go is last."""
        self.size = sum(task.size for task in self.tasks)
        self.per_node: dict[str, TaskQueue] | None = None
        """Under work stealing, the same tasks as they were dealt to the nodes."""

    def add(self, task: Task) -> None:
        insort(self.tasks, task, key=_key)
        self.size += task.size

    def discard(self, task: Task) -> bool:
        tasks = self.tasks
        at = len(tasks) - 1 if tasks and tasks[-1] is task else bisect_left(tasks, _key(task), key=_key)
        if at == len(tasks) or tasks[at] is not task:
            return False
        del tasks[at]
        self.size = self.size - task.size if tasks else 0.0
        if self.per_node:
            any(hand.discard(task) for hand in self.per_node.values())
        return True
