"""The built-in engine's `Jobs`. It reads only what is committed, so nothing that it says can be lost."""

import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from wattherd_scheduler.api import validation
from wattherd_scheduler.api.ids import NO_INDEX, no_such_job, parse_id, task_id
from wattherd_scheduler.api.jobs import ENDED, JobError, JobRequest, JobView, Result, State, Unavailable
from wattherd_scheduler.api.paging import page_size, state_among
from wattherd_scheduler.builtin.core.model import Job, Task
from wattherd_scheduler.builtin.loop import EngineLoop
from wattherd_scheduler.builtin.store import rows
from wattherd_scheduler.builtin.views import Viewer

T = TypeVar("T")
_INLINE_BYTES = 64 << 10
_REPLY_BYTES = 8 << 20
_LOG_BYTES = 1 << 20
_MIN_PAUSE_SECONDS = 0.005
_RESULTS = f"""
SELECT tasks.number, state, exit_code, why,
    CASE WHEN coalesce(length(data), 0) <= {_INLINE_BYTES} THEN coalesce(data, x'') END
FROM tasks INDEXED BY tasks_by_rank LEFT JOIN results USING (job, number) WHERE job = ? AND rank >= ? ORDER BY rank
"""


class BuiltinJobs:
    def __init__(self, loop: EngineLoop) -> None:
        self._loop = loop
        self._database = loop.store.database
        self._files = loop.store.files

    def submit(self, requests: Sequence[JobRequest]) -> list[str]:
        with self._loop.lock:
            nodes = self._loop.state.home_nodes
        for request in requests:
            validation.check(request)
            validation.check_fits(request, nodes)
            for file in validation.input_files(request):
                self._files.size(file)
            for id in request.after_ok + request.after_any:
                self.get(id)
        if len(self._loop.state.tasks) + sum(len(request.items) or 1 for request in requests) > validation.MAX_QUEUED:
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
        values = {"before": parse_id(before)[0] if before else 1 << 62, "owner": owner, "limit": page_size(limit)}
        with self._database.reading() as db:
            jobs = [rows.to_job(row) for row in db.execute(query, values)]
            found = [job if job.is_array else _task(db, job, NO_INDEX) for job in jobs]
        return self._views(found)

    def tasks(self, id: str, states: Sequence[State] = (), after: str | None = None, limit: int = 100) -> list[JobView]:
        query = f"SELECT * FROM tasks WHERE job = ? AND number > ? AND {state_among(states)} ORDER BY number LIMIT ?"
        with self._database.reading() as db:
            job = _look_up(db, id)
            job = job if isinstance(job, Job) else job.job
            values = job.number, parse_id(after)[1] if after else NO_INDEX - 1, page_size(limit)
            found = [rows.to_task(job, row) for row in db.execute(query, values)]
        return self._views(found)

    def counts(self) -> Mapping[str, int]:
        with self._loop.lock:
            running = sum(len(node.tasks) for node in self._loop.state.nodes.values())
            return {"waiting": len(self._loop.state.tasks) - running, "running": running}

    def wait(self, id: str, timeout: float) -> JobView:
        number, task = parse_id(id)
        state = self._loop.state

        def has_ended() -> bool:
            is_live = number in state.jobs if task == NO_INDEX else id in state.tasks
            return not is_live and self.get(id).state in ENDED

        self._poll(has_ended, timeout, pause=0.0)
        return self.get(id)

    def collect(self, seen: Mapping[str, int], timeout: float, limit: int = 5000) -> list[Result]:
        numbers = {parse_id(id)[0]: count for id, count in seen.items()}
        with self._database.reading() as db:
            for number in numbers.keys() - self._loop.state.jobs.keys():
                if not db.execute("SELECT 1 FROM jobs WHERE number = ?", (number,)).fetchone():
                    raise no_such_job(str(number))
        return self._poll(lambda: self._results(numbers, page_size(limit)), timeout, pause=0.0)

    def result(self, id: str) -> bytes:
        with self._database.reading() as db:
            task = _ended_task(db, id)
            query = "SELECT data FROM results WHERE job = ? AND number = ?"
            row = db.execute(query, (task.job.number, task.number)).fetchone()
        return row[0] if row else b""

    def log(self, id: str, offset: int = 0, timeout: float = 0.0) -> tuple[bytes, bool]:
        def read() -> tuple[bytes, bool] | None:
            data, is_all = self._log(id, min(max(offset, 0), 1 << 62))
            return (data, is_all) if data or is_all else None

        return self._poll(read, timeout, pause=_MIN_PAUSE_SECONDS) or (b"", False)

    def outputs(self, id: str) -> Path:
        with self._database.reading() as db:
            task = _ended_task(db, id)
        if not task.has_outputs:
            raise JobError(f"job {id} brought back no files")
        return self._files.outputs(task.job.number, task.number)

    def cancel(self, id: str, by: str) -> JobView:
        self.get(id)
        self._loop.cancel(id, by)
        return self.get(id)

    def _poll(self, look: Callable[[], T], timeout: float, pause: float) -> T:
        """Look again after each commit."""
        deadline = time.monotonic() + timeout
        while True:
            commits = self._loop.commits
            found = look()
            if found or not self._loop.await_commit(commits, deadline - time.monotonic()):
                return found
            time.sleep(pause)

    def _views(self, found: Sequence[Job | Task]) -> list[JobView]:
        with self._loop.lock:
            viewer = Viewer(self._loop.state, self._loop.power_reason, self._loop.now())
            return [viewer.array(one) if isinstance(one, Job) else viewer.task(one) for one in found]

    def _results(self, seen: Mapping[int, int], limit: int) -> list[Result]:
        results: list[Result] = []
        size = 0
        with self._database.reading() as db:
            for job, count in seen.items():
                live = self._loop.state.jobs.get(job)
                if live and sum(live.counts.get(state, 0) for state in ENDED) <= count:
                    continue
                for number, state, exit_code, why, value in db.execute(_RESULTS, (job, min(count, 1 << 62))):
                    index = None if number == NO_INDEX else number
                    results.append(Result(task_id(job, number), str(job), index, state, exit_code, why, value))
                    size += len(value or b"")
                    if len(results) >= limit or size > _REPLY_BYTES:
                        return results
        return results

    def _log(self, id: str, offset: int) -> tuple[bytes, bool]:
        data = bytearray()
        with self._database.reading() as db:
            task = _one_task(db, id)
            query = "SELECT stop, data FROM logs WHERE job = ? AND number = ? AND stop > ? ORDER BY stop"
            for stop, piece in db.execute(query, (task.job.number, task.number, offset)):
                data += piece[max(0, offset - (stop - len(piece))) :]
                if len(data) >= _LOG_BYTES:
                    break
        del data[_LOG_BYTES:]
        return bytes(data), task.state in ENDED and offset + len(data) >= task.log_size


def _task(db: sqlite3.Connection, job: Job, number: int) -> Task:
    row = db.execute("SELECT * FROM tasks WHERE job = ? AND number = ?", (job.number, number)).fetchone()
    if row is None:
        raise no_such_job(task_id(job.number, number))
    return rows.to_task(job, row)


def _look_up(db: sqlite3.Connection, id: str) -> Job | Task:
    """A whole array, or a task."""
    number, task = parse_id(id)
    row = db.execute(f"{rows.JOBS} WHERE number = ?", (number,)).fetchone()
    if row is None:
        raise no_such_job(id)
    job = rows.to_job(row)
    return job if job.is_array and task == NO_INDEX else _task(db, job, task)


def _one_task(db: sqlite3.Connection, id: str) -> Task:
    found = _look_up(db, id)
    if isinstance(found, Job):
        first = db.execute("SELECT min(number) FROM tasks WHERE job = ?", (found.number,)).fetchone()[0]
        raise JobError(f"job {id} has many tasks; name one, such as {id}_{first or 0}")
    return found


def _ended_task(db: sqlite3.Connection, id: str) -> Task:
    task = _one_task(db, id)
    if task.state not in ENDED:
        raise JobError(f"job {id} has not ended; wait for it first")
    return task
