"""Stores the scheduler's state. All the changes since the last commit share one sync."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from wattherd_scheduler.api.job_service import QueueError
from wattherd_scheduler.api.jobs import ENDED, NO_INDEX, Item, JobRequest, State, parse_id
from wattherd_scheduler.api.usage import add_usage
from wattherd_scheduler.builtin.core.model import Job, Task
from wattherd_scheduler.builtin.core.scheduler import Scheduler
from wattherd_scheduler.builtin.store import mail, rows
from wattherd_scheduler.transport.job_files import JobFiles
from wattherd_scheduler.util.database import DatabaseTooNew, connect, inspect_db, is_damaged, open_db, transaction
from wattherd_scheduler.util.retention import RetentionClock

Accepted = tuple[Job, list[Task]]
_PURGE_AT_ONCE = 2000


class QueueDatabase:
    """The queue's SQLite file. One thread writes; any may read what has been committed."""

    def __init__(self, path: Path, verify: bool = True) -> None:
        self._path = path
        self._readers: list[sqlite3.Connection] = []
        try:
            self.writer = open_db(path, rows.MIGRATIONS, verify=verify)
            self.writer.row_factory = sqlite3.Row
            self.id: str = self.writer.execute("SELECT id FROM queue").fetchone()[0]
            """Tells this queue's job 1 from that of a queue that an agent served before."""
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def verify(self) -> None:
        """Read the whole file, and raise `sqlite3.Error` if any of it is damaged."""
        inspect_db(self._path, len(rows.MIGRATIONS))

    def explain(self, error: Exception) -> QueueError:
        """Return the error with its cure. A good queue that is out of reach must not be called damaged."""
        if isinstance(error, DatabaseTooNew):
            return QueueError(str(error))
        has_bad_content = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR
        if has_bad_content or is_damaged(error):
            cure = "restore it from a backup, or start with no jobs after wattherd reset jobs"
            return QueueError(f"{self._path} is damaged ({error}); {cure}")
        cure = "free some space on its disk, close the program that holds it, or check its owner"
        return QueueError(f"{self._path} cannot be opened ({error}); {cure}")

    def writing(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        """Return one transaction, which is synced to the disk when the block ends."""
        return transaction(self.writer)

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection that sees one consistent state."""
        try:
            reader = self._readers.pop()
        except IndexError:
            reader = connect(self._path)
            reader.row_factory = sqlite3.Row
        reader.execute("BEGIN")
        try:
            yield reader
        finally:
            reader.execute("ROLLBACK")
            self._readers.append(reader)

    def close(self) -> None:
        while self._readers:
            self._readers.pop().close()
        self.writer.close()


class QueueStore:
    """The queue's database and files. Only `database.reading` and `files` may be used off the engine's thread."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.database = QueueDatabase(folder / "queue.sqlite", verify=False)
        self.files = JobFiles(folder)
        self._retention = RetentionClock(folder)
        self._logs: list[tuple[int, int, int, bytes]] = []
        self._results: list[tuple[int, int, bytes]] = []
        self._stale_results: list[tuple[int, int]] = []
        self._superseded: list[Path] = []

    def restore(self, scheduler: Scheduler, now: float) -> None:
        """Verify the database, and load the nodes and the unfinished jobs into the scheduler."""
        try:
            self.database.verify()
            rows.load_nodes(self.database.writer, scheduler.state.nodes)
            scheduler.state.nodes_changed()
            for job, tasks in list(rows.unfinished(self.database.writer)):
                scheduler.state.add(job, tasks, self.ended_dependencies(job), now)
        except (sqlite3.Error, ValueError, TypeError, KeyError) as error:
            raise self.database.explain(error) from error
        scheduler.restored(now)

    def accept(self, requests: Sequence[JobRequest], now: float) -> tuple[list[str], list[Accepted]]:
        """Store these jobs, and return all their ids and the jobs that are new."""
        ids, accepted = [], []
        with self.database.writing() as db:
            for request in requests:
                query = "SELECT number FROM jobs WHERE owner = ? AND key = ?"
                if request.key and (known := db.execute(query, (request.owner, request.key)).fetchone()):
                    ids.append(str(known[0]))
                    continue
                job = rows.new_job(db, request, now)
                tasks = [self._task(job, item) for item in request.items] if job.is_array else [Task(job, NO_INDEX)]
                rows.add(db, request, tasks, job)
                if keys := {file.key for file in request.input_files}:
                    self.files.claim(job.number, keys)
                ids.append(str(job.number))
                accepted.append((job, tasks))
        return ids, accepted

    def ended_dependencies(self, job: Job) -> dict[str, State]:
        """Return the state of each of the job's dependencies that has ended.

        A purged one counts as having ended in the way that the job awaits. Of an array that it follows task by task,
        only the tasks that ended badly are given.
        """
        ended: dict[str, State] = {}
        for id in job.request.after_corr:
            query = "SELECT number, state FROM tasks WHERE job = ? AND state IN ('failed', 'cancelled')"
            ended.update((f"{id}_{number}", state) for number, state in self.database.writer.execute(query, (int(id),)))
        for id in job.request.after_ok + job.request.after_any + job.request.after_not_ok:
            number, task = parse_id(id)
            query = "jobs WHERE number = ?1 AND ?2" if task == NO_INDEX else "tasks WHERE job = ?1 AND number = ?2"
            row = self.database.writer.execute(f"SELECT state FROM {query}", (number, task)).fetchone()
            if row is None or row[0] in ENDED:
                ended[id] = row[0] if row else "failed" if id in job.request.after_not_ok else "done"
        return ended

    def payload(self, job: Job) -> tuple[str, bytes]:
        """Return the job's environment as JSON, and its function."""
        query = "SELECT environment, function FROM requests WHERE job = ?"
        environment, function = self.database.writer.execute(query, (job.number,)).fetchone()
        return environment, function or b""

    def arguments(self, job: int, numbers: Sequence[int]) -> list[bytes]:
        """Return the arguments of these tasks of a job. One that has none of its own has the job's."""
        query = "SELECT number, data FROM arguments WHERE job = ? AND number IN (SELECT value FROM json_each(?))"
        found = dict(self.database.writer.execute(query, (job, json.dumps([NO_INDEX, *numbers]))))
        return [found.get(number, found.get(NO_INDEX, b"")) for number in numbers]

    def add_log(self, task: Task, data: bytes) -> None:
        task.log_size += len(data)
        self._logs.append((task.job.number, task.number, task.log_size, data))

    def add_result(self, task: Task, data: bytes) -> None:
        self._results.append((task.job.number, task.number, data))

    def forget_results(self, tasks: Sequence[Task]) -> None:
        """Have the results of these tasks, which are to run again, deleted at the next commit."""
        self._stale_results += [(task.job.number, task.number) for task in tasks]

    def supersede_checkpoint(self, task: Task) -> None:
        """Have the task's checkpoint deleted after the next commit."""
        if task.checkpoint:
            self._superseded.append(self.files.checkpoint(task.job.number, task.checkpoint))

    def commit(self, scheduler: Scheduler) -> list[Job] | None:
        """Write all changes, and return the jobs that ended, or None if nothing had changed.

        If it raises, the next call writes the same changes again.
        """
        state = scheduler.state
        if not (state.changed_jobs or state.changed_tasks or scheduler.nodes_unsaved):
            return None
        ended = [job for job in state.changed_jobs if job.ended is not None]
        with self.database.writing() as db:
            rows.save(db, state.changed_jobs, state.changed_tasks)
            db.executemany("REPLACE INTO logs VALUES (?, ?, ?, ?)", self._logs)
            db.executemany("DELETE FROM results WHERE job = ? AND number = ?", self._stale_results)
            db.executemany("REPLACE INTO results VALUES (?, ?, ?)", self._results)
            rows.save_requests(db, state.changed_requests)
            rows.drop_payloads(db, [job.number for job in ended if job.state == "done"])
            add_usage(db, state.new_usage)
            mail.note(db, state.changed_jobs, state.changed_tasks)
            rows.save_nodes(db, state.home_nodes if scheduler.nodes_unsaved else ())
        superseded = self._superseded
        state.changed_jobs, state.changed_tasks, scheduler.nodes_unsaved = set(), set(), False
        state.changed_requests, state.new_usage = set(), {}
        self._logs, self._results, self._stale_results, self._superseded = [], [], [], []
        for path in superseded:
            path.unlink(missing_ok=True)
        for job in ended:
            self.files.job_ended(job.number, may_run_again=job.state != "done")
        return ended

    def purge(self, keep_days: float, now: float) -> None:
        now = self._retention.read(now)
        with self.database.writing() as db:
            numbers = rows.purge(db, now - keep_days * 86400, now, _PURGE_AT_ONCE)
        self.files.purge(numbers, now)

    def _task(self, job: Job, item: Item) -> Task:
        size = item.size
        if size is None:
            size = self.files.size(item.input) if item.input else 1.0
        return Task(job, item.number, float(size), item.text, item.input)
