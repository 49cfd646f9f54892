"""What keeps an accepted job from starting: other jobs, its start time, and a hold."""

from __future__ import annotations

import heapq
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import TYPE_CHECKING

from wattherd_scheduler.api.jobs import CANCELLED, ENDED, State, task_id
from wattherd_scheduler.builtin.core.model import Job, Task

if TYPE_CHECKING:
    from wattherd_scheduler.builtin.core.state import SchedulerState

_HOW = {"done": "did not fail", "failed": "failed", "cancelled": "was cancelled"}


class Dependencies:
    """Sets each job's `awaits`, `gate` and `parked`, and cancels what can never start."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._dependants: dict[str, list[Job]] = {}
        """The jobs that await a job or a task, by its id."""
        self._followers: dict[int, dict[int, Job]] = {}
        """The arrays whose tasks each await the task of the same number in this one."""
        self._namesakes: dict[tuple[str, str], OrderedDict[int, Job]] = {}
        self._start_times: list[tuple[float, int]] = []
        self._ended: deque[tuple[str, State]] = deque()
        self._ended_members: deque[Task] = deque()

    def add(self, job: Job, ended: Mapping[str, State], now: float) -> None:
        """Register a job. `ended` has the stored ends of its dependencies; those that run again are awaited."""
        state, request = self._state, job.request
        self.review(job, now)
        job.awaits = tuple(dict.fromkeys(request.after_ok + request.after_any + request.after_not_ok))
        for other in job.awaits:
            if other in ended and other not in state.tasks and not (other.isdigit() and int(other) in state.jobs):
                self._dependency_ended(job, other, ended[other], now)
            else:
                self._dependants.setdefault(other, []).append(job)

    def park(self, job: Job, tasks: list[Task]) -> list[Task]:
        """Set aside the waiting tasks of an `aftercorr` array whose counterparts have not ended. Return the rest."""
        if not job.request.after_corr:
            return tasks
        for other in map(int, job.request.after_corr):
            if other in self._state.jobs:
                self._followers.setdefault(other, {})[job.number] = job
        job.parked.update((task.number, task) for task in tasks if self._awaits_counterpart(task))
        return [task for task in tasks if task.number not in job.parked]

    def cancel_orphans(self, job: Job, tasks: list[Task], ended: Mapping[str, State], now: float) -> None:
        """Cancel those of the tasks whose counterparts have already ended badly."""
        others = set(map(int, job.request.after_corr))
        if not others:
            return
        unsaved = {task.id: task.state for task in self._state.changed_tasks if task.job.number in others}
        for task in tasks:
            for id in (task_id(other, task.number) for other in sorted(others)):
                how = unsaved.get(id) or ended.get(id)
                if how in ("failed", "cancelled") and task.state == "waiting" and id not in self._state.tasks:
                    self._cancel_member(task, id, how, now)

    def enter_name(self, job: Job) -> None:
        self._namesakes.setdefault(_name_key(job), OrderedDict())[job.number] = job

    def leave_name(self, job: Job, now: float) -> None:
        namesakes = self._namesakes[_name_key(job)]
        del namesakes[job.number]
        if not namesakes:
            del self._namesakes[_name_key(job)]
        elif (first := next(iter(namesakes.values()))).request.singleton:
            self.review(first, now)

    def review(self, job: Job, now: float) -> None:
        """Work out whether a hold, its start time or a job of its name keeps the job back."""
        request = job.request
        if request.hold:
            job.gate = "held"
        elif request.begin and request.begin > now:
            job.gate = "begin"
            heapq.heappush(self._start_times, (request.begin, job.number))
        else:
            is_behind = request.singleton and next(iter(self._namesakes[_name_key(job)])) != job.number
            job.gate = "singleton" if is_behind else ""
        self._state.ready_jobs.update(job)

    def task_ended(self, task: Task) -> None:
        if task.id in self._dependants:
            self._ended.append((task.id, task.state))
        if task.job.number in self._followers:
            self._ended_members.append(task)

    def job_ended(self, job: Job, now: float) -> None:
        self._ended.append((str(job.number), job.state))
        self.leave_name(job, now)

    def release(self, now: float) -> None:
        """Tell the jobs that await others of all that has ended, and free those whose time has come."""
        while self._start_times and self._start_times[0][0] <= now:
            job = self._state.jobs.get(heapq.heappop(self._start_times)[1])
            if job and job.gate == "begin" and (job.request.begin or 0) <= now:
                self.review(job, now)
        while self._ended_members or self._ended:
            if self._ended_members:
                self._member_ended(self._ended_members.popleft(), now)
                continue
            id, how = self._ended.popleft()
            if id.isdigit():
                self._followers.pop(int(id), None)
            for job in self._dependants.pop(id, ()):
                self._dependency_ended(job, id, how, now)

    def _dependency_ended(self, job: Job, other: str, how: State, now: float) -> None:
        if job.state in ENDED:
            return
        job.awaits = tuple(id for id in job.awaits if id != other)
        if other in (job.request.after_not_ok if how == "done" else job.request.after_ok):
            why = f"job {other}, which it depends on, {_HOW[how]}"
            self._state.end_job(job, "cancelled", CANCELLED, why, now, "dependency")
        self._state.ready_jobs.update(job)

    def _member_ended(self, ended: Task, now: float) -> None:
        """Free or cancel the task's followers. One that another counterpart has just freed can still be cancelled."""
        for job in self._followers.get(ended.job.number, {}).values():
            task = self._state.tasks.get(task_id(job.number, ended.number))
            if task is None or task.state != "waiting":
                continue
            if ended.state != "done":
                self._cancel_member(task, ended.id, ended.state, now)
            elif task.number in job.parked and not self._awaits_counterpart(task):
                del job.parked[task.number]
                job.queue.add(task)
                self._state.ready_jobs.update(job)

    def _awaits_counterpart(self, task: Task) -> bool:
        return any(f"{other}_{task.number}" in self._state.tasks for other in task.job.request.after_corr)

    def _cancel_member(self, task: Task, other: str, how: State, now: float) -> None:
        why = f"task {other}, which it depends on, {_HOW[how]}"
        self._state.end_task(task, "cancelled", CANCELLED, why, now, "dependency")


def _name_key(job: Job) -> tuple[str, str]:
    return job.request.owner, job.request.listed_name
