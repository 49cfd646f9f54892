"""The built-in engine's `Jobs`. It reads only what is committed, so nothing that it says can be lost."""

import dataclasses
import sqlite3
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wattherd_scheduler.api import validation
from wattherd_scheduler.api.estimates import Backlog, TimeEstimator
from wattherd_scheduler.api.job_service import (
    MAX_INLINE_BYTES,
    MAX_LOG_BYTES,
    MAX_SQL_INT,
    JobService,
    jobs_among,
    number_before,
    page_size,
    recent_tasks,
    state_among,
    task_page,
)
from wattherd_scheduler.api.jobs import (
    ENDED,
    NO_INDEX,
    JobError,
    JobMail,
    JobRequest,
    JobView,
    QueueFilter,
    Result,
    SignalTarget,
    State,
    Unavailable,
    no_such_job,
    parse_id,
    task_id,
)
from wattherd_scheduler.api.terminal import TerminalInput, TerminalOutput
from wattherd_scheduler.builtin import terminals
from wattherd_scheduler.builtin.core import gangs, steering
from wattherd_scheduler.builtin.core.backlog import backlog
from wattherd_scheduler.builtin.core.demand import cause_of_wait, why_blocked, why_held_back, why_waiting
from wattherd_scheduler.builtin.core.model import Job, Task
from wattherd_scheduler.builtin.loop import EngineLoop
from wattherd_scheduler.builtin.store import mail, revivals, rows
from wattherd_scheduler.util.batch_names import ArraySpan

_MAX_REPLY_BYTES = 8 << 20
_RESULTS = f"""
SELECT tasks.number, state, exit_code, why,
    CASE WHEN coalesce(length(data), 0) <= {MAX_INLINE_BYTES} THEN coalesce(data, x'') END
FROM tasks INDEXED BY tasks_by_rank LEFT JOIN results USING (job, number) WHERE job = ? AND rank >= ? ORDER BY rank
"""


class BuiltinJobs(JobService):
    def __init__(self, loop: EngineLoop) -> None:
        self._loop = loop
        self._state = loop.state
        self._database = loop.store.database
        self._files = loop.store.files
        self._estimator = TimeEstimator(self._backlog)

    def submit(self, requests: Sequence[JobRequest]) -> list[str]:
        with self._loop.lock:
            nodes = [node.capacity for node in self._state.home_nodes]
        for request in validation.check_all(requests):
            validation.check_fits(request, nodes)
            for file in request.input_files:
                self._files.size(file)
            self._check_counterparts(request)
        requests = [self._with_own_ids(request) if request.dependencies else request for request in requests]
        if len(self._state.tasks) + sum(len(request.items) or 1 for request in requests) > validation.MAX_QUEUED:
            raise JobError(f"the queue holds {validation.MAX_QUEUED:,} tasks at most; wait until some have ended")
        return self._loop.submit(requests)

    def put_file(self, owner: str, source: Path) -> str:
        try:
            return self._files.upload(source)
        except OSError as error:
            raise Unavailable(f"the host cannot store the file: {error.strerror}") from error

    def get(self, id: str) -> JobView:
        with self._database.reading() as db:
            found = _look_up(db, id)
        return self._views([found])[0]

    def find(
        self, owner: str | None = None, states: Sequence[State] = (), before: str | None = None, limit: int = 100
    ) -> list[JobView]:
        where = ["number < :before", state_among(states), "owner = :owner" if owner is not None else "1"]
        if states and not set(states) & set(ENDED):
            where.append("ended IS NULL")
        query = f"{rows.JOBS} WHERE {' AND '.join(where)} ORDER BY number DESC LIMIT :limit"
        values = {"before": number_before(before), "owner": owner, "limit": page_size(limit)}
        with self._database.reading() as db:
            jobs = [rows.to_job(row) for row in db.execute(query, values)]
            found = [job if job.is_array else _task(db, job, NO_INDEX) for job in jobs]
        return self._views(found)

    def tasks(self, id: str, states: Sequence[State] = (), after: str | None = None, limit: int = 100) -> list[JobView]:
        with self._database.reading() as db:
            job = _job_of(_look_up(db, id))
            found = [rows.to_task(job, row) for row in db.execute(*task_page(job.number, states, after, limit))]
        return self._views(found)

    def counts(self) -> Mapping[str, int]:
        """Count without the lock, so that the status does not wait while a large array is taken in or cancelled."""
        running = sum(len(node.tasks) for node in list(self._state.nodes.values()))
        return {"waiting": max(0, len(self._state.tasks) - running), "running": running}

    def collect(self, seen: Mapping[str, int], timeout: float, limit: int = 5000) -> list[Result]:
        numbers = {parse_id(id)[0]: count for id, count in seen.items()}
        with self._database.reading() as db:
            for number in numbers.keys() - self._state.jobs.keys():
                if not db.execute("SELECT 1 FROM jobs WHERE number = ?", (number,)).fetchone():
                    raise no_such_job(str(number))
        return self._poll(lambda: self._results(numbers, page_size(limit)), timeout)

    def result(self, id: str) -> bytes:
        self._require_ended_task(id)
        with self._database.reading() as db:
            row = db.execute("SELECT data FROM results WHERE job = ? AND number = ?", parse_id(id)).fetchone()
        return row[0] if row else b""

    def outputs(self, id: str) -> Path:
        if not self._require_ended_task(id).has_outputs:
            raise JobError(f"job {id} brought back no files")
        return self._files.outputs(*parse_id(id))

    def cancel(self, id: str, by: str) -> JobView:
        self._loop.cancel(self._own_id(id), by)
        return self.get(id)

    def update(self, id: str, changes: Mapping[str, Any]) -> JobView:
        number = int(self._require_whole_job(id).id)
        self._loop.change(lambda now: self._update(number, changes, now))
        return self.get(id)

    def requeue(self, ids: Sequence[str], running: bool = False) -> Mapping[str, int]:
        own_ids = set(map(self._own_id, ids))
        return self._loop.change(lambda now: self._requeue(own_ids, running, now))

    def signal(self, id: str, name: str, target: SignalTarget) -> None:
        validation.check_signal(name)
        own_id = self._own_id(id)
        self._loop.change(lambda now: steering.signal(self._state, own_id, name, target))

    def terminal(self, id: str, sent: TerminalInput, timeout: float) -> TerminalOutput:
        output = terminals.exchange(self._loop, id, sent, timeout)
        return output if output.state == "open" else output._replace(why=self.get(id).why)

    def mail_due(self) -> list[JobMail]:
        with self._database.reading() as db:
            due = [(key, event, _look_up(db, str(number))) for key, number, event in mail.unsent(db)]
        views = self._views([found for _, _, found in due]) if due else []
        return [
            JobMail(key, _job_of(found).request.mail_user, event, view)
            for (key, event, found), view in zip(due, views, strict=True)
        ]

    def mail_sent(self, key: int) -> None:
        self._loop.change(lambda now: mail.mark_sent(self._database.writer, key))

    def _with_own_ids(self, request: JobRequest) -> JobRequest:
        """Return the request with each dependency under the id that the scheduler knows, or raise NoSuchJob."""
        kinds = ("after_ok", "after_any", "after_not_ok")
        own: dict[str, Any] = {kind: tuple(map(self._own_id, getattr(request, kind))) for kind in kinds}
        return dataclasses.replace(request, **own)

    def _update(self, number: int, values: Mapping[str, Any], now: float) -> None:
        if job := self._state.jobs.get(number):
            stand_in = b"" if job.request.command else b"its function stays on the disk"
            changed = dataclasses.replace(job.request, function=stand_in, **values)
            validation.check(changed)
            if values.keys() & {"cores", "memory_mb"}:
                validation.check_fits(changed, [node.capacity for node in self._state.home_nodes])
        steering.update(self._state, number, values, now)

    def _requeue(self, ids: set[str], running: bool, now: float) -> dict[str, int]:
        state, store = self._state, self._loop.store
        found = revivals.find(self._database.writer, state.jobs, ids)
        restarted = {task for id in ids for task in steering.running_tasks(state, id)} if running else set()
        steering.restart(state, list(restarted))
        for revival in found:
            store.forget_results(revival.tasks)
            steering.revive(state, revival, store.ended_dependencies(revival.job), now)
        state.dependencies.release(now)
        revived = (task for revival in found for task in revival.tasks if task.state == "waiting")
        return dict(Counter(str(task.job.number) for task in (*restarted, *revived)))

    def _listed_jobs(self, wanted: QueueFilter, numbers: Sequence[int]) -> list[tuple[JobView, Mapping[str, Any]]]:
        where, values = jobs_among(wanted, "number", numbers)
        with self._database.reading() as db:
            jobs = [rows.to_job(row) for row in db.execute(f"{rows.JOBS} WHERE {where} ORDER BY +number", values)]
            jobs = [job for job in jobs if not wanted.names or job.request.listed_name in wanted.names]
            found = [job if job.is_array else _task(db, job, NO_INDEX) for job in jobs]
        return [(view, job.request.listed_options()) for view, job in zip(self._views(found), jobs, strict=True)]

    def _listed_tasks(self, job: int, states: Sequence[State], ended_after: float, limit: int) -> list[JobView]:
        if list(states) == ["running"]:  # the scheduler knows these, and the database would read the whole array
            with self._loop.lock:
                live = self._state.jobs.get(job)
                numbers = sorted(task.number for task in live.running.values()) if live else []
            query = f"SELECT * FROM tasks WHERE job = ? AND number IN ({', '.join(map(str, numbers))})"
            values: tuple[float, ...] = (job,)
        else:
            query, values = recent_tasks(states), (job, ended_after, limit)
        with self._database.reading() as db:
            stored = _job_of(_look_up(db, str(job)))
            found = [rows.to_task(stored, row) for row in db.execute(query, values)]
        return self._views(found)

    def _numbers(self, query: str, *values: int) -> list[int]:
        with self._database.reading() as db:
            return [row[0] for row in db.execute(query, values)]

    def _raw_id(self, id: str, options: Mapping[str, Any]) -> int:
        job, number = parse_id(id)
        return ArraySpan(*options["array"]).raw_id(job, number) if "array" in options else job

    def _change_count(self) -> int:
        return self._loop.commits

    def _await_change(self, seen: int, timeout: float) -> bool:
        return self._loop.await_commit(seen, timeout)

    def _has_ended(self, id: str) -> bool:
        """Spare the database while the job is still in the scheduler's memory."""
        number, task = parse_id(id)
        is_live = number in self._state.jobs if task == NO_INDEX else id in self._state.tasks
        return not is_live and super()._has_ended(id)

    def _views(self, found: Sequence[Job | Task]) -> list[JobView]:
        """Return views of stored jobs and tasks, with the running figures and the estimates added."""
        with self._loop.lock:
            views = [self._array_view(one) if isinstance(one, Job) else self._task_view(one) for one in found]
        return self._estimator.annotate(views, (self._loop.commits, self._state.outlook))

    def _backlog(self) -> Backlog:
        with self._loop.lock:
            return backlog(self._state, self._loop.now())

    def _results(self, seen: Mapping[int, int], limit: int) -> list[Result]:
        results: list[Result] = []
        size = 0
        with self._database.reading() as db:
            for job, count in seen.items():
                live = self._state.jobs.get(job)
                if live and live.ended_tasks <= count:
                    continue
                for number, state, exit_code, why, value in db.execute(_RESULTS, (job, min(count, MAX_SQL_INT))):
                    index = None if number == NO_INDEX else number
                    results.append(Result(task_id(job, number), str(job), index, state, exit_code, why, value))
                    size += len(value or b"")
                    if len(results) >= limit or size > _MAX_REPLY_BYTES:
                        return results
        return results

    def _read_log(self, id: str, offset: int) -> tuple[bytes, bool]:
        data = bytearray()
        with self._database.reading() as db:
            task = _look_up(db, id)
            assert isinstance(task, Task)
            query = "SELECT stop, data FROM logs WHERE job = ? AND number = ? AND stop > ? ORDER BY stop"
            for stop, piece in db.execute(query, (task.job.number, task.number, offset)):
                data += piece[max(0, offset - (stop - len(piece))) :]
                if len(data) >= MAX_LOG_BYTES:
                    break
        del data[MAX_LOG_BYTES:]
        return bytes(data), task.state in ENDED and offset + len(data) >= task.log_size

    def _task_view(self, task: Task) -> JobView:
        live = self._state.tasks.get(task.id) if task.state not in ENDED else None
        seconds, joules = self._so_far(live) if live else (task.run_seconds, task.joules)
        return _view(task.job, seconds, joules)._replace(
            id=task.id,
            state=task.state,
            why=self._why(live) if live else task.why,
            cause=cause_of_wait(live.job, live) if live and live.state == "waiting" else task.cause,
            node=task.node,
            peers=task.peers if task.node else (),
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

    def _array_view(self, job: Job) -> JobView:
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
        return _view(job, seconds, joules)._replace(why=why, cause="" if live.running else cause_of_wait(live))

    def _so_far(self, task: Task) -> tuple[float, float]:
        """Return the task's run time and joules, with those of its present attempt."""
        if task.state != "running":
            return task.run_seconds, task.joules
        node = self._state.node_of(task)
        joules = (node.joule_clock - task.joule_mark) * task.cores + task.card_joules
        joules += sum((member.node.joule_clock - member.joule_mark) * member.cores for member in task.members)
        return task.run_seconds + max(0.0, node.run_clock - task.run_mark), task.joules + joules

    def _why(self, task: Task) -> str:
        if task.state == "running":
            return why_held_back(gangs.slowest_node(self._state, task), self._loop.power_reason)
        if task.number in task.job.parked:
            return why_blocked(task.job, self._loop.now(), task)
        if task in task.job.quarantined:
            return "waits for a node to itself, since nodes have died under it"
        return self._why_waiting(task.job)

    def _why_waiting(self, job: Job) -> str:
        return why_waiting(self._state, job, self._loop.power_reason, self._loop.now())


def _task(db: sqlite3.Connection, job: Job, number: int) -> Task:
    row = db.execute("SELECT * FROM tasks WHERE job = ? AND number = ?", (job.number, number)).fetchone()
    if row is None:
        raise no_such_job(task_id(job.number, number))
    return rows.to_task(job, row)


def _look_up(db: sqlite3.Connection, id: str) -> Job | Task:
    """Return the job if the id names a whole array, and otherwise the task."""
    number, task = parse_id(id)
    row = db.execute(f"{rows.JOBS} WHERE number = ?", (number,)).fetchone()
    if row is None:
        return _by_raw_id(db, id)
    job = rows.to_job(row)
    return job if job.is_array and task == NO_INDEX else _task(db, job, task)


def _by_raw_id(db: sqlite3.Connection, id: str) -> Task:
    """Return the task of a batch array that has this id in SLURM_JOB_ID."""
    raw_id, task = parse_id(id)
    row = db.execute(f"{rows.JOBS} WHERE number < ? ORDER BY number DESC LIMIT 1", (raw_id,)).fetchone()
    job = rows.to_job(row) if row and task == NO_INDEX else None
    if not (job and job.request.array and raw_id < job.number + job.request.array.places):
        raise no_such_job(id)
    return _task(db, job, job.request.array.number_of(job.number, raw_id))


def _job_of(found: Job | Task) -> Job:
    return found if isinstance(found, Job) else found.job


def _view(job: Job, run_seconds: float, joules: float) -> JobView:
    request, finished = job.request, job.ended_tasks - job.counts.get("cancelled", 0)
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
        progress=job.units_done / request.units if request.units else finished / sum(job.counts.values()),
        exit_code=None if job.ended is None else job.exit_code,
        restarts=job.restarts,
        failures=job.failures,
        tasks={state: count for state, count in job.counts.items() if count},
        has_outputs=bool(request.outputs) and job.ended_tasks > 0,
        notes=job.notes,
        account=request.account,
        tier=request.tier,
    )
