"""Jobs and tasks as their owners see them: what is on disk, with the running figures added."""

from wattherd_scheduler.api.jobs import ENDED, JobView
from wattherd_scheduler.builtin.core.demand import why_held_back, why_waiting
from wattherd_scheduler.builtin.core.model import Job, Task
from wattherd_scheduler.builtin.core.state import SchedulerState


class Viewer:
    """To be used under the engine's lock."""

    def __init__(self, state: SchedulerState, power_reason: str, now: float) -> None:
        self._state = state
        self._power_reason = power_reason
        self._now = now

    def task(self, task: Task) -> JobView:
        live = self._state.tasks.get(task.id) if task.state not in ENDED else None
        seconds, joules = self._so_far(live) if live else (task.run_seconds, task.joules)
        return _view(task.job, seconds, joules)._replace(
            id=task.id,
            state=task.state,
            why=self._why(live) if live else task.why,
            node=task.node,
            started=task.started,
            ended=task.ended,
            progress=(live or task).progress,
            exit_code=task.exit_code,
            restarts=task.restarts,
            failures=task.failures,
            tasks=None,
            has_outputs=bool(task.has_outputs),
            notes=task.notes,
        )

    def array(self, job: Job) -> JobView:
        live = self._state.jobs.get(job.number) if job.ended is None else None
        if live is None:
            return _view(job, job.run_seconds, job.joules)
        seconds, joules = live.run_seconds, live.joules
        for task in live.running.values():
            task_seconds, task_joules = self._so_far(task)
            seconds += task_seconds - task.run_seconds
            joules += task_joules - task.joules
        reasons = (self._why(task) for task in live.running.values())
        why = next(filter(None, reasons), "") if live.running else self._why_waiting(live)
        return _view(job, seconds, joules)._replace(why=why)

    def _so_far(self, task: Task) -> tuple[float, float]:
        if task.state != "running":
            return task.run_seconds, task.joules
        node = self._state.nodes[task.node or ""]
        joules = (node.joule_clock - task.joule_mark) * task.cores
        return task.run_seconds + max(0.0, node.run_clock - task.run_mark), task.joules + joules

    def _why(self, task: Task) -> str:
        if task.state == "running":
            return why_held_back(self._state.nodes[task.node or ""], self._power_reason)
        if task in task.job.quarantined:
            return "waits for a node to itself, since nodes have died under it"
        return self._why_waiting(task.job)

    def _why_waiting(self, job: Job) -> str:
        return why_waiting(self._state, job, self._power_reason, self._now)


def _view(job: Job, run_seconds: float, joules: float) -> JobView:
    request = job.request
    ended = sum(job.counts.get(state, 0) for state in ENDED)
    return JobView(
        id=str(job.number),
        owner=request.owner,
        name=request.listed_name,
        command=request.command,
        state=job.state,
        why=job.why,
        node=None,
        cores=request.cores,
        priority=request.priority,
        submitted=job.submitted,
        started=job.started,
        ended=job.ended,
        run_seconds=run_seconds,
        energy_wh=joules / 3600,
        progress=job.units_done / request.units if request.units else ended / sum(job.counts.values()),
        exit_code=None if job.ended is None else job.exit_code,
        restarts=job.restarts,
        failures=job.failures,
        tasks={state: count for state, count in job.counts.items() if count},
        has_outputs=bool(request.outputs) and ended > 0,
        notes=job.notes,
    )
