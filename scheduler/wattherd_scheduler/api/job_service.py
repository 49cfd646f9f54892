"""What the job services of both engines share: look-up, long polls, paging, and the words for a slowed job."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

from wattherd_scheduler.api.jobs import ENDED, NO_INDEX, UNFINISHED, JobError, Jobs, JobView, State, parse_id

T = TypeVar("T")
MAX_INLINE_BYTES = 64 << 10
"""A larger result is left out of `Jobs.collect`, and fetched on its own."""
MAX_LOG_BYTES = 1 << 20
MAX_SQL_INT = 1 << 62
_MAX_ROWS = 10_000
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
