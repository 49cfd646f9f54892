"""A job list played on the simulated nodes.

Jobs start in their order, or by deadline. Each takes the cores that are free, up to its own number, on any nodes, and
loses nothing when a node stops, as an array or a job with checkpoints would.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from wattherd.report.job_list import ListedJob
from wattherd.series.localtime import HOUR, QUARTER
from wattherd.site import Site
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob, Demand, Want

Planner = Callable[[float, Sequence[DeadlineJob]], Mapping[str, ConcurrencyLimit]]
MAX_PLANNED = 200
"""Jobs further back in the queue take what these leave."""


class Waits(NamedTuple):
    """How long the jobs that arrived had to wait. One that has not begun or ended counts with its time so far."""

    jobs: int
    finished: int
    mean_wait_hours: float
    p95_wait_hours: float
    mean_turnaround_hours: float
    late: int | None
    """How many jobs missed their deadline, or None where they have none."""


@dataclass(slots=True, eq=False)
class QueuedJob:
    id: str
    job: ListedJob
    left: float
    """The core-seconds that are left to do."""
    most: int
    cores: int = 0
    started: float = math.inf
    ended: float = math.inf


class JobListWorkload:
    def __init__(self, site: Site, jobs: Sequence[ListedJob], planner: Planner | None = None) -> None:
        nodes = sorted(site.nodes.values(), key=lambda n: (n.group.full_watts - n.group.off_watts) / n.group.speed)
        self._cores = {node.name: node.group.cores for node in nodes}
        self._names, self._all_cores = tuple(self._cores), sum(self._cores.values())
        self._planner, self._plan_at = planner, math.inf
        self._coming = deque(jobs)
        self._arrived: list[QueuedJob] = []
        self._queue: dict[str, QueuedJob] = {}
        self._running: list[QueuedJob] = []
        self._up: set[str] = set()
        self._used: dict[str, int] = {}
        self._time = -math.inf
        self._progress, self._next_end = 0.0, math.inf
        """Seconds of work done by each core in use since they were handed out, and at which the first job ends."""
        self.demand = Demand()

    def advance(self, time: float, duty: Mapping[str, float]) -> Demand:
        if used := self._used:
            pace = sum(cores * duty.get(name, 0.0) for name, cores in used.items()) / sum(used.values())
            self._progress += pace * (time - self._time)
        self._time = time
        arrival = bool(self._coming) and self._coming[0].submitted <= time
        if arrival or self._progress >= self._next_end or time >= self._plan_at or self._up != duty.keys():
            self._settle(time)
            while self._coming and self._coming[0].submitted <= time:
                job = self._coming.popleft()
                entry = QueuedJob(str(len(self._arrived)), job, job.seconds * job.cores, job.cores)
                self._arrived.append(entry)
                self._queue[entry.id] = entry
            if self._planner and (arrival or time >= self._plan_at):
                self._plan(time, self._planner)
            self._up = set(duty)
            self._hand_out(time)
        return self.demand

    def waits(self) -> Waits:
        now, entries = self._time, self._arrived
        waits = [min(entry.started, now) - entry.job.submitted for entry in entries] or [0.0]
        stays = [min(entry.ended, now) - entry.job.submitted for entry in entries] or [0.0]
        late = [min(entry.ended, now) > entry.job.deadline for entry in entries if entry.job.deadline is not None]
        mean, most, stay = (
            round(float(s) / HOUR, 2) for s in (np.mean(waits), np.percentile(waits, 95), np.mean(stays))
        )
        return Waits(len(entries), len(entries) - len(self._queue), mean, most, stay, sum(late) if late else None)

    def _settle(self, time: float) -> None:
        for entry in self._running:
            entry.left -= entry.cores * self._progress
            if entry.left <= 1e-6 * entry.cores:
                entry.ended = time
                del self._queue[entry.id]
        self._progress = 0.0

    def _plan(self, time: float, planner: Planner) -> None:
        self._queue = dict(sorted(self._queue.items(), key=lambda item: item[1].job.deadline or math.inf))
        jobs = [
            DeadlineJob(e.id, e.job.deadline or time, 1, e.job.cores, e.cores, e.left, True, 0.0)
            for e in islice(self._queue.values(), MAX_PLANNED)
        ]
        for id, (tasks, _) in planner(time, jobs).items():
            self._queue[id].most = self._queue[id].job.cores if tasks is None else tasks
        self._plan_at = (time // QUARTER + 1) * QUARTER if jobs else math.inf

    def _hand_out(self, time: float) -> None:
        up = [name for name in self._names if name in self._up]
        free = total = sum(self._cores[name] for name in up)
        for entry in self._running:
            entry.cores = 0
        self._running, wanted = [], 0
        for entry in self._queue.values():
            if wanted >= self._all_cores:
                break
            entry.cores = min(free, entry.most)
            free, wanted = free - entry.cores, wanted + entry.most - entry.cores
            if entry.cores:
                entry.started = min(entry.started, time)
                self._running.append(entry)
        self._next_end = min((entry.left / entry.cores for entry in self._running), default=math.inf) - 1e-7
        self._used, left = {}, total - free
        for name in up:
            if left > 0:
                self._used[name], left = min(left, self._cores[name]), left - self._cores[name]
        busy = {name: cores / self._cores[name] for name, cores in self._used.items()}
        self.demand = Demand((Want(self._names, wanted),) if wanted else (), busy)
