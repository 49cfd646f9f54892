"""The jobs that have a task ready to start, by owner and shape, so that a long queue is never read through."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from operator import attrgetter

from wattherd_scheduler.api.nodes import Shape
from wattherd_scheduler.builtin.core.model import Job

_order = attrgetter("order")


class ReadyJobs:
    def __init__(self) -> None:
        self.lanes: dict[str, dict[Shape, list[Job]]] = {}
        self._shapes: dict[Job, Shape] = {}

    def update(self, job: Job) -> None:
        """File the job where it belongs now."""
        shape = job.shape if job.is_ready else None
        before = self._shapes.get(job)
        if shape is before:
            return
        lanes = self.lanes.setdefault(job.request.owner, {})
        if before:
            del self._shapes[job], lanes[before][bisect_left(lanes[before], job.order, key=_order)]
            if not lanes[before]:
                del lanes[before]
        if shape:
            self._shapes[job] = shape
            insort(lanes.setdefault(shape, []), job, key=_order)
        if not lanes:
            del self.lanes[job.request.owner]

    def first(self, owner: str) -> Job:
        return min((lane[0] for lane in self.lanes[owner].values()), key=_order)

    def in_order(self, owner: str, full: set[Shape]) -> Iterator[Job]:
        """The owner's jobs, but for shapes that are `full`. Both may change between one job and the next."""
        last: Job | None = None
        while True:
            heads = []
            for shape, lane in self.lanes.get(owner, {}).items():
                at = bisect_right(lane, last.order, key=_order) if last else 0
                if at < len(lane) and shape not in full:
                    heads.append(lane[at])
            if not heads:
                return
            last = min(heads, key=_order)
            yield last
