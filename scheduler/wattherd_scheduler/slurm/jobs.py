"""The Slurm engine's `Jobs`: every job in Slurm's queue, whether `sbatch` or wattherd put it there."""

import contextlib
import json
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from wattherd_scheduler.api import validation
from wattherd_scheduler.api.job_service import page_size, state_among
from wattherd_scheduler.api.jobs import (
    ENDED,
    NO_INDEX,
    JobError,
    JobRequest,
    JobView,
    Result,
    State,
    Unavailable,
    no_such_job,
    parse_id,
    task_id,
)
from wattherd_scheduler.api.nodes import Capacity
from wattherd_scheduler.protocol.channel import fresh_path
from wattherd_scheduler.protocol.framing import MAX_DATA
from wattherd_scheduler.slurm import batch, spool
from wattherd_scheduler.slurm.commands import SlurmError, SlurmUnreachable
from wattherd_scheduler.slurm.poller import SlurmPoller
from wattherd_scheduler.slurm.store import SlurmStore
from wattherd_scheduler.slurm.views import Viewer
from wattherd_scheduler.transport.job_files import JobFiles

T = TypeVar("T")
_INLINE_BYTES, _LOG_BYTES, _OUTPUT_BYTES = 64 << 10, 1 << 20, 1 << 30
_LOOK_SECONDS = 0.25
_CANCEL_SECONDS = 10.0


class SlurmJobs:
    def __init__(self, ledger: SlurmStore, poller: SlurmPoller, folder: Path) -> None:
        self._ledger, self._poller, self._files = ledger, poller, JobFiles(folder)
        self._submitting = threading.Lock()

    def submit(self, requests: Sequence[JobRequest]) -> list[str]:
        if self._poller.slurm.options.folder is None:
            cure = "name one that the host shares with the nodes as folder under [slurm], or use sbatch"
            raise JobError(f"the site has no folder for jobs' files; {cure}")
        nodes = [Capacity.of(spec) for spec in self._poller.specs.values() if not spec.rented]
        for request in validation.check_all(requests):
            validation.check_fits(request, nodes)
            for file in request.input_files:
                self._files.size(file)
        made: list[str] = []
        with self._submitting:
            try:
                return [
                    self._known(request) or self._submit(request, self._poller.slurm.options.folder, made)
                    for request in requests
                ]
            except (SlurmError, JobError, OSError, sqlite3.Error) as error:
                self._withdraw(made)
                raise _refusal(error) from None
            finally:
                self._poller.hurry()

    def put_file(self, owner: str, source: Path) -> str:
        try:
            self._files.purge([], time.time())
            return self._files.upload(source)
        except OSError as error:
            raise Unavailable(f"the host cannot store the file: {error.strerror}") from error

    def get(self, id: str) -> JobView:
        job, task = self._look_up(id)
        return self._viewer().task(job, task) if task else self._viewer().array(job)

    def find(
        self, owner: str | None = None, states: Sequence[State] = (), before: str | None = None, limit: int = 100
    ) -> list[JobView]:
        query = f"SELECT * FROM jobs WHERE job < ? AND owner = coalesce(?, owner) AND {state_among(states)}"
        values = (parse_id(before)[0] if before else 1 << 62, owner, page_size(limit))
        viewer = self._viewer()
        with self._ledger.changed:
            jobs = self._ledger.query(f"{query} ORDER BY job DESC LIMIT ?", *values)
            return [
                viewer.array(job) if job["is_array"] else viewer.task(job, self._row(job, NO_INDEX)) for job in jobs
            ]

    def tasks(self, id: str, states: Sequence[State] = (), after: str | None = None, limit: int = 100) -> list[JobView]:
        job, viewer = self._look_up(id)[0], self._viewer()
        query = f"SELECT * FROM tasks WHERE job = ? AND number > ? AND {state_among(states)} ORDER BY number LIMIT ?"
        rows = self._ledger.query(query, job["job"], parse_id(after)[1] if after else NO_INDEX - 1, page_size(limit))
        return [viewer.task(job, row) for row in rows]

    def counts(self) -> Mapping[str, int]:
        rows = self._ledger.query("SELECT state, count(*) FROM tasks WHERE ended IS NULL GROUP BY state")
        return {"waiting": 0, "running": 0} | dict(map(tuple, rows))

    def wait(self, id: str, timeout: float) -> JobView:
        self._poll(lambda: self.get(id).state in ENDED, timeout)
        return self.get(id)

    def collect(self, seen: Mapping[str, int], timeout: float, limit: int = 5000) -> list[Result]:
        jobs = [(self._look_up(id)[0], min(count, 1 << 62)) for id, count in seen.items()]
        query = "SELECT * FROM tasks WHERE job = ? AND rank >= ? AND ended IS NOT NULL ORDER BY rank LIMIT 100"

        def look() -> list[Result]:
            found = [(job, task) for job, count in jobs for task in self._ledger.query(query, job["job"], count)]
            return [self._result(job, task) for job, task in found[: min(limit, 100)]]

        return self._poll(look, timeout)

    def result(self, id: str) -> bytes:
        job, task = self._ended_task(id)
        return spool.read(_file(job, task, "result"), job["uid"], MAX_DATA) if job["folder"] else b""

    def log(self, id: str, offset: int = 0, timeout: float = 0.0) -> tuple[bytes, bool]:
        def read() -> tuple[bytes, bool] | None:
            job, task = self._one_task(id)
            path = _file(job, task, "log") if job["folder"] else Path(task["output"])
            data = spool.read(path, job["uid"], _LOG_BYTES, min(max(offset, 0), 1 << 62))
            is_all = task["ended"] is not None and len(data) < _LOG_BYTES
            if is_all and not data and not offset and task["output"] and not _is_readable(path, job["uid"]):
                raise JobError(f"job {id} printed to {path}, which the host cannot read; look for it on {task['node']}")
            return (data, is_all) if data or is_all else None

        return self._poll(read, timeout) or (b"", False)

    def outputs(self, id: str) -> Path:
        """A copy, since the owner could swap the file for a link before the caller opens it."""
        job, task = self._ended_task(id)
        source = spool.open_owned(_file(job, task, "tar"), job["uid"]) if job["has_outputs"] else None
        if source is None:
            raise JobError(f"job {id} brought back no files")
        with source:
            if os.fstat(source.fileno()).st_size > _OUTPUT_BYTES:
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
            self._ledger.query("UPDATE jobs SET cancelled_by = ? WHERE job = ?", by, parse_id(id)[0])
            self._poller.slurm.run("scancel", "--quiet", job.id)
        except (SlurmError, sqlite3.Error) as error:
            raise _refusal(error) from None
        self._poller.hurry()
        return self.wait(id, _CANCEL_SECONDS)

    def _known(self, request: JobRequest) -> str:
        rows = self._ledger.query("SELECT job FROM jobs WHERE owner = ? AND key = ?", request.owner, request.key)
        return str(rows[0][0]) if rows else ""

    def _submit(self, request: JobRequest, root: Path, made: list[str]) -> str:
        slurm = self._poller.slurm
        awaited = {
            kind: [self.get(id) for id in ids] for kind, ids in (("ok", request.after_ok), ("any", request.after_any))
        }
        is_doomed = any(job.state in ("failed", "cancelled") for job in awaited["ok"])
        after = [f"after{kind}:{job.id}" for kind, jobs in awaited.items() for job in jobs if job.state not in ENDED]
        uploads = {file.key: self._files.uploaded(file.key) for file in request.input_files}
        home = {name: spec for name, spec in self._poller.specs.items() if not spec.rented}
        laid = batch.lay_out(request, root, uploads, home, self._poller.options.checkpoint_seconds)
        options = [*laid.options, *[f"--dependency={','.join(after)}"] * bool(after), *["--hold"] * is_doomed]
        try:
            said = slurm.run(
                "sbatch",
                *options,
                *[f"--partition={slurm.options.partition}"] * bool(slurm.options.partition),
                script=laid.script,
            )
        except SlurmError:
            spool.remove(laid.folder)  # so that a job which Slurm did take, too late to say so, does nothing
            raise
        made.append(id := said.strip().partition(";")[0])
        record = {"job": int(id), "owner": request.owner, "uid": laid.account.uid, "name": request.listed_name}
        record |= {"command": json.dumps(request.command), "cores": request.cores, "priority": request.priority}
        record |= {"submitted": time.time(), "is_array": laid.numbers != [NO_INDEX], "folder": str(laid.folder)}
        record |= {"key": request.key or None, "notes": json.dumps(batch.notes_on(request))}
        record |= {"has_outputs": bool(request.outputs), "cancelled_by": "the failure of a job before it" * is_doomed}
        self._ledger.add(record, laid.numbers)
        if is_doomed:
            slurm.run("scancel", id)
        return id

    def _withdraw(self, ids: Sequence[str]) -> None:
        try:
            if ids:
                self._poller.slurm.run("scancel", *ids)
            for id in ids:
                self._ledger.query("UPDATE jobs SET key = NULL WHERE job = ?", int(id))
        except (SlurmError, sqlite3.Error):
            return

    def _viewer(self) -> Viewer:
        return Viewer(self._ledger, self._poller)

    def _row(self, job: sqlite3.Row, number: int) -> sqlite3.Row:
        for row in self._ledger.query("SELECT * FROM tasks WHERE job = ? AND number = ?", job["job"], number):
            return row
        raise no_such_job(task_id(job["job"], number))

    def _look_up(self, id: str) -> tuple[sqlite3.Row, sqlite3.Row | None]:
        """The job, and the task unless a whole array is meant. A job from `sbatch` may be newer than the last look."""
        number, task = parse_id(id)

        def look() -> list[sqlite3.Row]:
            return self._ledger.query("SELECT * FROM jobs WHERE job = ?", number)

        if not (rows := look()):
            asked = time.time()
            self._poller.hurry()
            self._poll(lambda: self._ledger.followed > asked or self._poller.keeper.is_away, _CANCEL_SECONDS)
            if not (rows := look()):
                raise no_such_job(id)
        return rows[0], None if rows[0]["is_array"] and task == NO_INDEX else self._row(rows[0], task)

    def _one_task(self, id: str) -> tuple[sqlite3.Row, sqlite3.Row]:
        job, task = self._look_up(id)
        if task is None:
            first = self._ledger.query("SELECT min(number) FROM tasks WHERE job = ?", job["job"])[0][0]
            raise JobError(f"job {id} has many tasks; name one, such as {id}_{first or 0}")
        return job, task

    def _ended_task(self, id: str) -> tuple[sqlite3.Row, sqlite3.Row]:
        job, task = self._one_task(id)
        if task["ended"] is None:
            raise JobError(f"job {id} has not ended; wait for it first")
        return job, task

    def _result(self, job: sqlite3.Row, task: sqlite3.Row) -> Result:
        value = spool.read(_file(job, task, "result"), job["uid"], _INLINE_BYTES + 1) if job["folder"] else b""
        number = None if task["number"] == NO_INDEX else task["number"]
        facts = (task_id(job["job"], task["number"]), str(job["job"]), number, task["state"], task["exit_code"])
        return Result(*facts, task["why"], value if len(value) <= _INLINE_BYTES else None)

    def _poll(self, look: Callable[[], T], timeout: float) -> T:
        deadline = time.monotonic() + timeout
        while not (found := look()) and (left := deadline - time.monotonic()) > 0:
            with self._ledger.changed:
                self._ledger.changed.wait(min(left, _LOOK_SECONDS))
        return found


def _file(job: sqlite3.Row, task: sqlite3.Row, kind: str) -> Path:
    return Path(job["folder"], f"{task['number']}.{kind}")


def _is_readable(path: Path, uid: int) -> bool:
    with spool.open_owned(path, uid) or contextlib.nullcontext() as file:
        return file is not None


def _refusal(error: Exception) -> JobError:
    if isinstance(error, JobError):
        return error
    if isinstance(error, SlurmUnreachable):
        return Unavailable(f"Slurm does not answer ({error}); try again when it is back")
    if isinstance(error, SlurmError):
        cure = "; its tasks' numbers must be below Slurm's MaxArraySize" * ("array" in str(error))
        return JobError(f"Slurm refused: {error}{cure}")
    return Unavailable(f"the host cannot keep the job ({error}); check its disk, and folder under [slurm]")
