"""The Slurm engine's `Jobs`: every job in Slurm's queue, whether `sbatch` or wattherd put it there."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wattherd_scheduler.agent.attempt import TIMED_OUT
from wattherd_scheduler.agent.slurm.throttle import SUSPENDED
from wattherd_scheduler.api import job_service, validation
from wattherd_scheduler.api.estimates import TimeEstimator
from wattherd_scheduler.api.job_service import MAX_INLINE_BYTES, MAX_LOG_BYTES, MAX_SQL_INT, JobService, why_slowed
from wattherd_scheduler.api.jobs import (
    ENDED,
    LISTED_OPTIONS,
    NO_INDEX,
    Cause,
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
from wattherd_scheduler.api.losses import cure_for_loss
from wattherd_scheduler.api.nodes import Capacity
from wattherd_scheduler.api.tiers import NORMAL_TIER
from wattherd_scheduler.protocol.channel import fresh_path
from wattherd_scheduler.protocol.framing import MAX_DATA
from wattherd_scheduler.slurm import batch, steering
from wattherd_scheduler.slurm.backlog import backlog
from wattherd_scheduler.slurm.commands import SlurmArrayError, SlurmError, SlurmUnreachable
from wattherd_scheduler.slurm.poller import SlurmPoller
from wattherd_scheduler.transport.job_files import JobFiles

_MAX_OUTPUT_BYTES = 1 << 30
_MAX_RESULTS = 100
_RECHECK_SECONDS = 0.25
"""A log grows with no change in the store, so a long poll checks again at least this often."""
_AWAIT_POLL_SECONDS = 10.0
_SUMS = """
SELECT state, count(*) AS count, min(started) AS started, sum(earlier_seconds + seconds) AS seconds,
    sum(joules) AS joules, max(exit_code) AS exit_code, sum(restarts) AS restarts, sum(failures) AS failures
FROM tasks WHERE job = ? GROUP BY state
"""
_WAITS = {
    "JobHeldUser": "is held; `wattherd release` lets it go",
    "JobHeldAdmin": "is held by an administrator",
    "BeginTime": "waits for its start time, as a requeued job does for a while",
    "DependencyNeverSatisfied": "waits for a job that has failed",
    "JobArrayTaskLimit": "as many of its tasks run as may at once",
}
_CAUSES: dict[str, Cause] = {
    **dict.fromkeys(("JobHeldUser", "JobHeldAdmin"), "held"),
    **dict.fromkeys(("Dependency", "DependencyNeverSatisfied"), "dependency"),
    "BeginTime": "begin",
    "JobArrayTaskLimit": "at_once",
}


class SlurmJobs(JobService):
    def __init__(self, poller: SlurmPoller, folder: Path) -> None:
        self._store, self._poller, self._files = poller.store, poller, JobFiles(folder)
        self._submitting = threading.Lock()
        self._estimator = TimeEstimator(lambda: backlog(poller.lifecycle.snapshot, poller.outlook, time.time()))

    def submit(self, requests: Sequence[JobRequest]) -> list[str]:
        if (root := self._poller.options.slurm.folder) is None:
            cure = "name one that the host shares with the nodes as folder under [slurm], or use sbatch"
            raise JobError(f"the site has no folder for jobs' files; {cure}")
        nodes = [Capacity.of(spec) for spec in self._poller.specs.values() if not spec.rented]
        for request in validation.check_all(requests):
            validation.check_fits(request, nodes)
            for file in request.input_files:
                self._files.size(file)
            self._check_counterparts(request)
        submitted: list[str] = []
        with self._submitting:
            try:
                return [self._id_for_key(request) or self._submit(request, root, submitted) for request in requests]
            except (SlurmError, JobError, OSError, sqlite3.Error) as error:
                self._withdraw(submitted)
                raise _job_error(error) from None
            finally:
                self._poller.poll_soon()

    def put_file(self, owner: str, source: Path) -> str:
        try:
            self._files.purge([], time.time())
            return self._files.upload(source)
        except OSError as error:
            raise Unavailable(f"the host cannot store the file: {error.strerror}") from error

    def get(self, id: str) -> JobView:
        job, task = self._look_up(id)
        return self._task_view(job, task) if task else self._array_view(job)

    def find(
        self, owner: str | None = None, states: Sequence[State] = (), before: str | None = None, limit: int = 100
    ) -> list[JobView]:
        query = f"SELECT * FROM jobs WHERE job < ? AND owner = coalesce(?, owner) AND {job_service.state_among(states)}"
        values = (job_service.number_before(before), owner, job_service.page_size(limit))
        with self._store.changed:
            jobs = self._store.query(f"{query} ORDER BY job DESC LIMIT ?", *values)
            return [
                self._array_view(job) if job["is_array"] else self._task_view(job, self._row(job, NO_INDEX))
                for job in jobs
            ]

    def tasks(self, id: str, states: Sequence[State] = (), after: str | None = None, limit: int = 100) -> list[JobView]:
        job = self._look_up(id)[0]
        query, values = job_service.task_page(job["job"], states, after, limit)
        return [self._task_view(job, row) for row in self._store.query(query, *values)]

    def counts(self) -> Mapping[str, int]:
        rows = self._store.query("SELECT state, count(*) FROM tasks WHERE ended IS NULL GROUP BY state")
        return {"waiting": 0, "running": 0} | dict(map(tuple, rows))

    def collect(self, seen: Mapping[str, int], timeout: float, limit: int = 5000) -> list[Result]:
        limit = min(limit, _MAX_RESULTS)
        jobs = [(self._look_up(id)[0], min(count, MAX_SQL_INT)) for id, count in seen.items()]
        query = "SELECT * FROM tasks WHERE job = ? AND rank >= ? AND ended IS NOT NULL ORDER BY rank LIMIT ?"

        def look() -> list[Result]:
            found = [(job, task) for job, count in jobs for task in self._store.query(query, job["job"], count, limit)]
            return [self._result(job, task) for job, task in found[:limit]]

        return self._poll(look, timeout)

    def result(self, id: str) -> bytes:
        job, task = self._one_task(self._require_ended_task(id).id)
        return batch.read_owned(_file(job, task, "result"), job["uid"], MAX_DATA) if job["folder"] else b""

    def outputs(self, id: str) -> Path:
        """Return a copy, since the owner could swap the file for a link before the caller opens it."""
        job, task = self._one_task(self._require_ended_task(id).id)
        source = batch.open_owned(_file(job, task, "tar"), job["uid"]) if job["has_outputs"] else None
        if source is None:
            raise JobError(f"job {id} brought back no files")
        with source:
            if os.fstat(source.fileno()).st_size > _MAX_OUTPUT_BYTES:
                raise JobError(f"job {id}'s outputs are over 1 GB; take them from {_file(job, task, 'tar')}")
            for old in self._files.spool.glob("*.tar"):
                if old.stat().st_mtime < time.time() - 600:
                    old.unlink(missing_ok=True)
            with (copy := fresh_path(self._files.spool).with_suffix(".tar")).open("wb") as target:
                shutil.copyfileobj(source, target)
        return copy

    def cancel(self, id: str, by: str) -> JobView:
        if (job := self.get(id)).state in ENDED:
            return job
        try:
            self._store.query("UPDATE jobs SET cancelled_by = ? WHERE job = ?", by, parse_id(id)[0])
            self._poller.slurm.run("scancel", "--quiet", job.id)
        except (SlurmError, sqlite3.Error) as error:
            raise _job_error(error) from None
        self._poller.poll_soon()
        return self.wait(id, _AWAIT_POLL_SECONDS)

    def update(self, id: str, changes: Mapping[str, Any]) -> JobView:
        self._require_whole_job(id)
        job = self._look_up(id)[0]
        validation.check(JobRequest(job["owner"], ("its command",), **changes))
        options = json.loads(job["options"])
        self._tell_slurm([("scontrol", *call) for call in steering.update_calls(id, changes, options)])
        options |= {name: value for name, value in changes.items() if name in LISTED_OPTIONS}
        values = changes.get("name", job["name"]), changes.get("priority", job["priority"]), json.dumps(options)
        self._store.query("UPDATE jobs SET name = ?, priority = ?, options = ? WHERE job = ?", *values, job["job"])
        self._poller.poll_soon()  # which takes a new tier in
        return self.get(id)

    def requeue(self, ids: Sequence[str], running: bool = False) -> Mapping[str, int]:
        tasks = steering.tasks_to_requeue(self._store, [self.get(id) for id in ids], running)
        try:
            self._tell_slurm([("scontrol", *call) for call in steering.requeue_calls(self._store, tasks)])
        except Unavailable:
            raise
        except JobError as error:
            raise JobError(f"{error}. Slurm forgets a job MinJobAge after its end; then submit it again") from None
        return {str(job): len(numbers) for job, numbers in tasks.items()}

    def signal(self, id: str, name: str, target: SignalTarget) -> None:
        validation.check_signal(name)
        if self.get(id).state != "running":
            raise JobError(f"job {id} is not running, so it cannot be signalled")
        flags = {"all": ["--full"], "shell": ["--batch"], "steps": []}[target]
        self._tell_slurm([("scancel", f"--signal={name}", "--state=RUNNING", *flags, id)])

    def mail_due(self) -> list[JobMail]:
        """Return none, since Slurm sends its jobs' mail."""
        return []

    def mail_sent(self, key: int) -> None:
        """Do nothing, since no mail is ever due."""

    def _tell_slurm(self, commands: Sequence[Sequence[str]]) -> None:
        """Run the commands, and wait for a poll that shows what they did."""
        try:
            for command in commands:
                self._poller.slurm.run(*command)
        except SlurmError as error:
            raise _job_error(error) from None
        self._await_poll()

    def _await_poll(self) -> None:
        asked = time.time()
        self._poller.poll_soon()
        self._poll(lambda: self._store.recorded_at > asked or self._poller.lifecycle.is_stale, _AWAIT_POLL_SECONDS)

    def _listed_jobs(self, wanted: QueueFilter, numbers: Sequence[int]) -> list[tuple[JobView, Mapping[str, Any]]]:
        where, values = job_service.jobs_among(wanted, "job", numbers)
        jobs = self._store.query(f"SELECT * FROM jobs WHERE {where} ORDER BY +job", *values)
        named = (job for job in jobs if not wanted.names or job["name"] in wanted.names)
        return [(self.get(str(job["job"])), json.loads(job["options"])) for job in named]

    def _listed_tasks(self, job: int, states: Sequence[State], ended_after: float, limit: int) -> list[JobView]:
        stored, query = self._look_up(str(job))[0], job_service.recent_tasks(states)
        return [self._task_view(stored, row) for row in self._store.query(query, job, ended_after, limit)]

    def _numbers(self, query: str, *values: int) -> list[int]:
        return [row[0] for row in self._store.query(query, *values)]

    def _raw_id(self, id: str, options: Mapping[str, Any]) -> int:
        job, task = self._one_task(id)
        return int(task["id"] or job["job"])

    def _own_id(self, id: str) -> str:
        query = "SELECT job, number FROM tasks INDEXED BY live_tasks WHERE ended IS NULL AND id = ?1 AND job != ?1"
        found = self._store.query(query, int(id)) if id.isdigit() else []
        return task_id(*found[0]) if found else self.get(id).id

    def _id_for_key(self, request: JobRequest) -> str:
        rows = self._store.query("SELECT job FROM jobs WHERE owner = ? AND key = ?", request.owner, request.key)
        return str(rows[0][0]) if rows else ""

    def _submit(self, request: JobRequest, root: Path, submitted: list[str]) -> str:
        slurm = self._poller.slurm
        after, is_doomed = steering.dependency_terms(vars(request), lambda id: self.get(id).state)
        uploads = {file.key: self._files.uploaded(file.key) for file in request.input_files}
        home = {name: spec for name, spec in self._poller.specs.items() if not spec.rented}
        prepared = batch.prepare(request, root, uploads, home, self._poller.options.checkpoint_seconds)
        optional = {"dependency": ",".join(after), "partition": request.partition or slurm.options.partition}
        options = [*prepared.options, *(f"--{name}={value}" for name, value in optional.items() if value)]
        if is_doomed:
            options.append("--hold")
        try:
            output = slurm.run("sbatch", *options, script=prepared.script)
        except SlurmError:
            shutil.rmtree(prepared.folder, ignore_errors=True)  # a job that Slurm took all the same then does nothing
            raise
        submitted.append(id := output.strip().partition(";")[0])
        record = {"job": int(id), "owner": request.owner, "uid": prepared.account.uid, "name": request.listed_name}
        record |= {"command": json.dumps(request.command), "cores": request.cores, "priority": request.priority}
        record |= {"submitted": time.time(), "is_array": prepared.numbers != [NO_INDEX], "folder": str(prepared.folder)}
        record |= {"key": request.key or None, "notes": json.dumps(batch.notes_for(request))}
        record["options"] = json.dumps(request.listed_options())
        cancelled_by = steering.BY_DEPENDENCY if is_doomed else ""
        record |= {"has_outputs": bool(request.outputs), "cancelled_by": cancelled_by}
        self._store.add(record, prepared.numbers)
        if is_doomed:
            slurm.run("scancel", id)
        return id

    def _withdraw(self, ids: Sequence[str]) -> None:
        """Cancel the jobs of a submission that failed part way, and free their keys."""
        with contextlib.suppress(SlurmError, sqlite3.Error):
            if ids:
                self._poller.slurm.run("scancel", *ids)
            for id in ids:
                self._store.query("UPDATE jobs SET key = NULL WHERE job = ?", int(id))

    def _read_log(self, id: str, offset: int) -> tuple[bytes, bool]:
        job, task = self._one_task(id)
        path = _file(job, task, "log") if job["folder"] else Path(task["output"])
        data = batch.read_owned(path, job["uid"], MAX_LOG_BYTES, offset)
        is_complete = task["ended"] is not None and len(data) < MAX_LOG_BYTES
        if is_complete and not data and not offset and task["output"] and not _is_readable(path, job["uid"]):
            raise JobError(f"job {id} printed to {path}, which the host cannot read; look for it on {task['node']}")
        return data, is_complete

    def _await_change(self, seen: int, timeout: float) -> bool:
        with self._store.changed:
            self._store.changed.wait(min(timeout, _RECHECK_SECONDS))
        return True

    def _task_view(self, job: sqlite3.Row, task: sqlite3.Row) -> JobView:
        has_ended = task["ended"] is not None
        view = _view(job, task["earlier_seconds"] + task["seconds"], task["joules"])._replace(
            id=task_id(job["job"], task["number"]),
            why=self._why(task),
            cause=_cause(task),
            progress=1.0 if task["state"] == "done" else None,
            has_outputs=bool(job["has_outputs"]) and has_ended and task["state"] != "cancelled",
            **{name: task[name] for name in ("state", "node", "started", "ended", "exit_code", "restarts", "failures")},
        )
        live = None if has_ended else self._poller.lifecycle.snapshot.by_id.get(task["id"])
        if live and live.losses:
            view = view._replace(notes=(*view.notes, _loss_note(live.losses, view, bool(job["folder"]))))
        return self._with_estimates(view)

    def _with_estimates(self, view: JobView) -> JobView:
        return self._estimator.annotate([view], (id(self._poller.lifecycle.snapshot), id(self._poller.outlook)))[0]

    def _array_view(self, job: sqlite3.Row) -> JobView:
        sums = self._store.query(_SUMS, job["job"])
        counts = {row["state"]: row["count"] for row in sums}
        ended = sum(counts.get(state, 0) for state in ENDED)
        sample = self._store.query("SELECT * FROM tasks WHERE job = ? AND state = ? LIMIT 1", job["job"], job["state"])
        view = _view(job, sum(row["seconds"] for row in sums), sum(row["joules"] for row in sums))._replace(
            why=self._why(sample[0]) if sample else "",
            cause=_cause(sample[0]) if sample and job["state"] == "waiting" else "",
            started=min((row["started"] for row in sums if row["started"]), default=None),
            progress=(ended - counts.get("cancelled", 0)) / max(1, sum(counts.values())),
            exit_code=None if job["ended"] is None else max(row["exit_code"] or 0 for row in sums),
            restarts=sum(row["restarts"] for row in sums),
            failures=sum(row["failures"] for row in sums),
            tasks=counts,
            has_outputs=bool(job["has_outputs"]) and ended > 0,
        )
        return self._with_estimates(view)

    def _why(self, task: sqlite3.Row) -> str:
        poller = self._poller
        if task["state"] == "waiting" and (nodes := poller.passed_over.get(task["id"])):
            return f"Slurm did not start it on {nodes[0]}, which was idle; other kinds of node are tried"
        if task["state"] == "waiting":
            return _why_waiting(task["why"], poller.power_reason, poller.are_nodes_off)
        if task["state"] != "running":
            return str(task["why"])
        duty = poller.duties.get(task["id"], 1.0)
        if task["id"] in poller.lifecycle.evictions:
            return "is about to be requeued, since one of its nodes is to stop"
        if duty == SUSPENDED:
            return "suspended in Slurm"
        return "" if poller.lifecycle.is_released else why_slowed(duty, poller.power_reason)

    def _row(self, job: sqlite3.Row, number: int) -> sqlite3.Row:
        for row in self._store.query("SELECT * FROM tasks WHERE job = ? AND number = ?", job["job"], number):
            return row
        raise no_such_job(task_id(job["job"], number))

    def _look_up(self, id: str) -> tuple[sqlite3.Row, sqlite3.Row | None]:
        """Return the job's row, and the task's unless a whole array is meant. For an unknown id, await one poll."""
        number, task = parse_id(id)

        def look() -> list[sqlite3.Row]:
            return self._store.query("SELECT * FROM jobs WHERE job = ?", number)

        if not (rows := look()):
            self._await_poll()
            if not (rows := look()):
                raise no_such_job(id)
        return rows[0], None if rows[0]["is_array"] and task == NO_INDEX else self._row(rows[0], task)

    def _one_task(self, id: str) -> tuple[sqlite3.Row, sqlite3.Row]:
        job, task = self._look_up(id)
        assert task, "the caller has refused a whole array"
        return job, task

    def _result(self, job: sqlite3.Row, task: sqlite3.Row) -> Result:
        value = batch.read_owned(_file(job, task, "result"), job["uid"], MAX_INLINE_BYTES + 1) if job["folder"] else b""
        number = None if task["number"] == NO_INDEX else task["number"]
        id, inline = task_id(job["job"], task["number"]), value if len(value) <= MAX_INLINE_BYTES else None
        return Result(id, str(job["job"]), number, task["state"], task["exit_code"], task["why"], inline)


def _file(job: sqlite3.Row, task: sqlite3.Row, kind: str) -> Path:
    return Path(job["folder"], f"{task['number']}.{kind}")


def _is_readable(path: Path, uid: int) -> bool:
    with batch.open_owned(path, uid) or contextlib.nullcontext() as file:
        return file is not None


def _job_error(error: Exception) -> JobError:
    if isinstance(error, JobError):
        return error
    if isinstance(error, SlurmUnreachable):
        return Unavailable(f"Slurm does not answer ({error}); try again when it is back")
    if isinstance(error, SlurmArrayError):
        return JobError(f"Slurm refused: {error}; its tasks' numbers must be below Slurm's MaxArraySize")
    if isinstance(error, SlurmError):
        return JobError(f"Slurm refused: {error}")
    return Unavailable(f"the host cannot keep the job ({error}); check its disk, and folder under [slurm]")


def _cause(task: sqlite3.Row) -> Cause:
    if task["state"] == "waiting":
        return _CAUSES.get(task["why"].partition(" ")[0], "")
    return "time_limit" if task["exit_code"] == TIMED_OUT and task["why"] else ""


def _why_waiting(reason: str, power_reason: str, are_nodes_off: bool) -> str:
    """Explain the reason code that Slurm gives for a pending job."""
    if reason.startswith("Dependency "):
        return f"waits for job {', '.join(re.findall(r'[:]([0-9]+)', reason)[:5]) or 'of the same name'}"
    if reason in _WAITS:
        return _WAITS[reason]
    if reason.startswith(("ReqNodeNotAvail", "Nodes required", "NodeDown", "Resources", "Priority")):
        if are_nodes_off:
            return power_reason or "waits for a node to be started"
        if reason in ("Resources", "Priority"):
            return "every node that could run it is busy"
        return "the nodes that could run it are busy, out of service, or still powering down"
    return "" if reason in ("", "None") else f"Slurm gives the reason {reason}"


def _loss_note(losses: int, view: JobView, is_ours: bool) -> str:
    own_cure = "If it goes on from its own files, say so with --comment=resumes."
    cure = cure_for_loss(bool(view.command), is_movable=False) if is_ours else own_cure
    return f"It was requeued {'once' if losses == 1 else f'{losses} times'}, and began again from its start. {cure}"


def _view(job: sqlite3.Row, seconds: float, joules: float) -> JobView:
    options = json.loads(job["options"])
    return JobView(
        id=str(job["job"]),
        command=tuple(json.loads(job["command"])),
        why="",
        node=None,
        started=None,
        run_seconds=seconds,
        energy_wh=joules / 3600,
        progress=None,
        exit_code=None,
        restarts=0,
        failures=0,
        tasks=None,
        has_outputs=False,
        notes=tuple(json.loads(job["notes"])),
        account=options.get("account", ""),
        tier=options.get("tier", NORMAL_TIER),
        **{name: job[name] for name in ("owner", "name", "state", "cores", "priority", "submitted", "ended")},
    )
