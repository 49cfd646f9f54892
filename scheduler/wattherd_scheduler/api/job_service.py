"""What the job services of both engines share: look-up, long polls, paging, and the words for a slowed job."""

import contextlib
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from wattherd_scheduler.api.jobs import (
    ENDED,
    NO_INDEX,
    UNFINISHED,
    JobError,
    JobRequest,
    Jobs,
    JobView,
    NoSuchJob,
    QueueFilter,
    QueueRow,
    State,
    parse_id,
)
from wattherd_scheduler.api.terminal import TerminalInput, TerminalOutput
from wattherd_scheduler.util.hostlist import ranges

T = TypeVar("T")
MAX_INLINE_BYTES = 64 << 10
"""A larger result is left out of `Jobs.collect`, and fetched on its own."""
MAX_LOG_BYTES = 1 << 20
MAX_SQL_INT = 1 << 62
_MAX_ROWS = 10_000
_MAX_LISTED = 200_000
_RAGGED_TASKS = 1000
"""An array's waiting tasks mostly form one range, but for gaps among so many of the first."""
_LOG_PAUSE_SECONDS = 0.005


class QueueError(Exception):
    """An engine's database of jobs cannot be used, and has been left as it is."""


class JobService(Jobs):
    """The base of an engine's `Jobs`. A subclass says how to read a log, and how to wait for a change."""

    def wait(self, id: str, timeout: float) -> JobView:
        self._poll(lambda: self._has_ended(id), timeout)
        return self.get(id)

    def log(self, id: str, offset: int = 0, timeout: float = 0.0) -> tuple[bytes, bool]:
        def read() -> tuple[bytes, bool] | None:
            data, is_complete = self._read_log(id, min(max(offset, 0), MAX_SQL_INT))
            return (data, is_complete) if data or is_complete else None

        self._require_task(id)
        return self._poll(read, timeout, _LOG_PAUSE_SECONDS) or (b"", False)

    def terminal(self, id: str, sent: TerminalInput, timeout: float) -> TerminalOutput:
        raise JobError(f"job {id} has no terminal; wattherd logs -f {id} follows its output")

    def listing(self, wanted: QueueFilter) -> list[QueueRow]:
        named: dict[int, set[int]] = {}
        for id in wanted.ids:
            with contextlib.suppress(NoSuchJob):
                number, task = parse_id(self._own_id(id))
                named.setdefault(number, set()).add(task)
        rows: list[QueueRow] = []
        for job, options in self._listed_jobs(wanted, sorted(named)) if named or not wanted.ids else ():
            for row in self._rows(job, options, wanted, named.get(int(job.id), {NO_INDEX})):
                rows.append(row)
                if len(rows) > _MAX_LISTED:
                    raise JobError(f"more than {_MAX_LISTED:,} tasks would be listed; name some jobs, users or states")
        return rows

    def _rows(
        self, job: JobView, options: Mapping[str, Any], wanted: QueueFilter, named: set[int]
    ) -> Iterator[QueueRow]:
        def is_wanted(task: JobView) -> bool:
            is_recent = task.ended is None or task.ended >= (wanted.ended_after or 0)
            return is_recent and (not wanted.states or task.state in wanted.states)

        tasks: list[JobView] = []
        if job.tasks is None:
            tasks = [job] if NO_INDEX in named else []
        elif NO_INDEX not in named:
            tasks = [self.get(f"{job.id}_{number}") for number in sorted(named)]
        else:
            states = [state for state in wanted.states or (*UNFINISHED, *ENDED) if job.tasks.get(state)]
            if "waiting" in states and not wanted.lists_each:
                states.remove("waiting")
                yield from self._waiting_row(job, options)
            tasks = (
                self._listed_tasks(int(job.id), states, wanted.ended_after or 0.0, _MAX_LISTED + 1) if states else []
            )
        yield from (QueueRow(task, self._raw_id(task.id, options), "", options) for task in tasks if is_wanted(task))

    def _waiting_row(self, job: JobView, options: Mapping[str, Any]) -> Iterator[QueueRow]:
        """Yield the row of an array's waiting tasks, without reading them all if they form a range."""
        query = "SELECT number FROM tasks WHERE job = ? AND state = 'waiting' ORDER BY number {} LIMIT ?"
        numbers = self._numbers(query.format("ASC"), int(job.id), _RAGGED_TASKS)
        last = self._numbers(query.format("DESC"), int(job.id), 1)
        if not (numbers and last and job.tasks):
            return
        text = ranges(numbers)
        if last[0] > numbers[-1]:
            if last[0] - numbers[-1] == job.tasks["waiting"] - len(numbers):
                text = f"{text.rpartition('-')[0] if numbers[-2] == numbers[-1] - 1 else text}-{last[0]}"
            else:
                text = ranges(self._numbers(query.format("ASC"), int(job.id), MAX_SQL_INT))
        yield QueueRow(self.get(f"{job.id}_{last[0]}"), int(job.id), text, options)

    @abstractmethod
    def _listed_jobs(self, wanted: QueueFilter, numbers: Sequence[int]) -> list[tuple[JobView, Mapping[str, Any]]]:
        """Return the jobs that meet `jobs_among` and have a wanted name, each with its listed options."""

    @abstractmethod
    def _listed_tasks(self, job: int, states: Sequence[State], ended_after: float, limit: int) -> list[JobView]:
        """Return the tasks that `recent_tasks` selects."""

    @abstractmethod
    def _numbers(self, query: str, *values: int) -> list[int]:
        """Return the one column of a query."""

    @abstractmethod
    def _raw_id(self, id: str, options: Mapping[str, Any]) -> int:
        """Return what the task has in SLURM_JOB_ID."""

    def _own_id(self, id: str) -> str:
        """Return "12_3" for the id that this task has in SLURM_JOB_ID, and any other id as it is."""
        return self.get(id).id

    def _require_whole_job(self, id: str) -> JobView:
        view = self.get(id)
        if "_" in view.id:
            raise JobError(f"one task cannot be held or changed by itself; name its job, {parse_id(view.id)[0]}")
        if view.state in ENDED:
            raise JobError(f"job {id} has ended, and cannot be changed")
        return view

    def _check_counterparts(self, request: JobRequest) -> None:
        """Check that each task of an `aftercorr` job has a task to follow in each of its arrays."""
        for id in request.after_corr:
            if self.get(id).tasks is None or not request.items:
                raise JobError(f"aftercorr pairs the tasks of two arrays; for job {id}, write afterok")
            theirs = set(self._numbers("SELECT number FROM tasks WHERE job = ?", int(id)))
            if unpaired := [item.number for item in request.items if item.number not in theirs]:
                raise JobError(f"job {id} has no task {unpaired[0]} for aftercorr; give both the same --array")

    @abstractmethod
    def _read_log(self, id: str, offset: int) -> tuple[bytes, bool]:
        """Return at most MAX_LOG_BYTES of one task's output, and whether no more can follow."""

    @abstractmethod
    def _await_change(self, seen: int, timeout: float) -> bool:
        """Wait until a job may have changed since `_change_count` was `seen`. Return False to end the poll."""

    def _change_count(self) -> int:
        """Return a count of changes. An engine that keeps one misses no change between a look and the wait."""
        return 0

    def _has_ended(self, id: str) -> bool:
        return self.get(id).state in ENDED

    def _poll(self, look: Callable[[], T], timeout: float, pause: float = 0.0) -> T:
        """Call `look` after each change, until it returns something true or the time is up."""
        deadline = time.monotonic() + timeout
        while True:
            seen = self._change_count()
            found, left = look(), deadline - time.monotonic()
            if found or left <= 0 or not self._await_change(seen, left):
                return found
            time.sleep(pause)

    def _require_task(self, id: str) -> JobView:
        """Return the task, or raise JobError if the id names a whole array."""
        view = self.get(id)
        if view.tasks is not None:
            example = next((task.id for task in self.tasks(id, limit=1)), f"{id}_0")
            raise JobError(f"job {id} has many tasks; name one, such as {example}")
        return view

    def _require_ended_task(self, id: str) -> JobView:
        view = self._require_task(id)
        if view.state not in ENDED:
            raise JobError(f"job {id} has not ended; wait for it first")
        return view


def page_size(limit: int) -> int:
    return min(max(limit, 1), _MAX_ROWS)


def state_among(states: Sequence[State]) -> str:
    """Return an SQL condition for rows in these states. With no states, every row meets it."""
    known = [state for state in (*UNFINISHED, *ENDED) if state in states]
    return f"state IN ({', '.join(map(repr, known))})" if states else "1"


def jobs_among(wanted: QueueFilter, key: str, numbers: Sequence[int]) -> tuple[str, list[object]]:
    """Return an SQL condition and its values for the jobs of a listing. `key` is the column of their numbers."""
    conditions, values = [], list[object]()
    if numbers:
        conditions.append(f"{key} IN ({', '.join(map(str, numbers))})")
    if wanted.owners:
        conditions.append(f"+owner IN ({', '.join('?' * len(wanted.owners))})")
        values += wanted.owners
    if wanted.states and not set(wanted.states) & set(ENDED):
        conditions.append(f"{'+' if numbers else ''}ended IS NULL")
    elif wanted.ended_after:
        conditions.append("coalesce(ended, 1e99) >= ?" if numbers else "(ended IS NULL OR ended >= ?)")
        values.append(wanted.ended_after)
    return " AND ".join(conditions) or "1", values


def recent_tasks(states: Sequence[State]) -> str:
    """Return the SQL for a job's tasks in these states. Its values are the job, the earliest end, and a limit."""
    return f"SELECT * FROM tasks WHERE job = ? AND {state_among(states)} AND coalesce(ended, 1e99) >= ? LIMIT ?"


def number_before(cursor: str | None) -> int:
    """Return the job number below which a page of `Jobs.find` begins."""
    return parse_id(cursor)[0] if cursor else MAX_SQL_INT


def task_page(job: int, states: Sequence[State], after: str | None, limit: int) -> tuple[str, tuple[int, int, int]]:
    """Return the SQL and its values for a page of `Jobs.tasks`. Both engines have a table `tasks` that suits it."""
    query = f"SELECT * FROM tasks WHERE job = ? AND number > ? AND {state_among(states)} ORDER BY number LIMIT ?"
    return query, (job, parse_id(after)[1] if after else NO_INDEX - 1, page_size(limit))


def why_slowed(duty: float, power_reason: str) -> str:
    """Return what to tell the owner of a task that runs at this duty, which is nothing at full speed."""
    if duty >= 0.995:
        return ""
    how = f"slowed to {duty:.0%}" if duty else "paused"
    return f"{how}: {power_reason}" if power_reason else how
