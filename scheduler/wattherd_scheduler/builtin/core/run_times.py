"""How long a job's tasks are likely to run, going by what its owner says and by the owner's earlier jobs."""

from collections import OrderedDict, deque
from collections.abc import Hashable
from statistics import median

from wattherd_scheduler.builtin.core.model import Job

_REMEMBERED = 5
_MAX_KINDS = 10_000
_MAX_UNPROVEN_SECONDS = 8 * 3600.0
"""A time limit is often far too long, so with nothing else to go by it counts for no more than this."""


class RunTimes:
    """Keeps the last run times of each kind of job, and the shares of their time limits that each owner's jobs used."""

    def __init__(self) -> None:
        self._recent: OrderedDict[Hashable, deque[float]] = OrderedDict()

    def record(self, job: Job, seconds: float) -> None:
        """Count the run time of a job's first task that is done. The job keeps its own mean of the rest."""
        request = job.request
        if request.units or job.counts.get("done"):
            return
        self._add(_kind(job), seconds)
        if request.time_limit:
            self._add(request.owner, seconds / request.time_limit)

    def likely(self, job: Job) -> float | None:
        """Return the likely run time of one task, or of all of divisible work. It is None if nothing tells."""
        request = job.request
        if request.units:
            return job.unit_seconds * request.units if job.unit_seconds else request.expected_seconds
        if job.counts.get("done") and job.runtime.seconds:
            return job.runtime.seconds
        if request.expected_seconds:
            return request.expected_seconds
        if alike := self._recent.get(_kind(job)):
            return median(alike)
        return request.time_limit and request.time_limit * median(self._recent.get(request.owner, [1.0]))

    def longest(self, job: Job) -> float:
        """Return a run time that a task is unlikely to exceed, or 0 if nothing tells."""
        request = job.request
        if request.expected_seconds:
            return request.expected_seconds
        if alike := self._recent.get(_kind(job)):
            return max(alike)
        limit = request.time_limit or 0.0
        return max(min(limit, _MAX_UNPROVEN_SECONDS), limit * median(self._recent.get(request.owner, [0.0])))

    def _add(self, key: Hashable, value: float) -> None:
        self._recent.setdefault(key, deque(maxlen=_REMEMBERED)).append(value)
        self._recent.move_to_end(key)
        if len(self._recent) > _MAX_KINDS:
            self._recent.popitem(last=False)


def _kind(job: Job) -> Hashable:
    return job.request.owner, job.request.listed_name, job.request.time_limit
