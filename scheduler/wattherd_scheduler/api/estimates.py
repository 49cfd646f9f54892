"""When jobs are likely to start and end: the queue is played forward through the outlook."""

import heapq
import itertools
import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from wattherd_scheduler.api.jobs import ENDED, JobView
from wattherd_scheduler.api.outlook import Outlook

MAX_JOBS = 1000
"""An engine offers about so many of its waiting jobs. Those behind them get no estimate."""
_MAX_ROUNDS = 3000
_TOLERANCE = 0.02
"""Tasks that end within this share of the time so far are taken to end together."""
_WAVES_APART = 4
"""After so many waves of an array, its tasks are played several at a time, so that its size costs little."""
_LEAST_DUTY = 0.1
_MAX_AGE_SECONDS = 10.0
_REST_FACTOR = 50
"""New estimates wait so many times as long as the last ones took to make."""


class NodeSet(NamedTuple):
    """The nodes that can run a kind of task."""

    key: Hashable
    cores: float


class RunningWork(NamedTuple):
    """One task that runs, or several of a job that started together."""

    id: str
    job: str
    owner: str
    nodes: NodeSet
    cores: float
    seconds: float
    """The run time that is left. It is infinite where nothing is known of it."""


class WaitingWork(NamedTuple):
    """The waiting tasks of one job. One that is held has an infinite `not_before`."""

    job: str
    owner: str
    nodes: NodeSet
    cores: float
    seconds: float
    """The run time of each task. It is infinite where nothing is known of it."""
    tasks: int = 1
    at_once: int = 0
    not_before: float = 0.0
    after: tuple[str, ...] = ()
    """The jobs that must have ended first."""


class Backlog(NamedTuple):
    """An engine's work at one moment. Each owner's waiting jobs are in the order of their turns."""

    now: float
    outlook: Outlook
    running: Sequence[RunningWork] = ()
    waiting: Sequence[WaitingWork] = ()
    partial: frozenset[str] = frozenset()
    """These jobs run, and have more tasks that were left out of `waiting`."""


class Estimates(NamedTuple):
    """The likely times, by the id of a job or of a running task. What cannot be foreseen is left out."""

    starts: Mapping[str, float]
    ends: Mapping[str, float]


def run_time_left(likely: float | None, limit: float | None, done: float) -> float:
    """Return the run time that a task has left. One that has outrun its likely time may well run as long again."""
    if likely is None:
        return math.inf
    return max(0.0, min(likely - done if done < likely else done, (limit or math.inf) - done))


def estimate(backlog: Backlog) -> Estimates:
    """Return the likely start and end of the work, as far as the outlook reaches."""
    return _Replay(backlog).run()


class _Wave(NamedTuple):
    """Tasks of one job that started together. They end when the replay's run clock reaches `finish`."""

    finish: float
    serial: int
    work: RunningWork
    tasks: int


class _Replay:
    """Starts tasks as the scheduler would, and slows all alike when more cores run than there is power for."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._now, self._run_clock = backlog, backlog.now, 0.0
        self._starts: dict[str, float] = {}
        self._ends: dict[str, float] = {}
        self._waves: list[_Wave] = []
        self._serial = itertools.count()
        self._used = 0.0
        self._by_owner: defaultdict[str, float] = defaultdict(float)
        self._by_nodes: defaultdict[NodeSet, float] = defaultdict(float)
        self._running: Counter[str] = Counter()
        self._left = {work.job: work.tasks for work in backlog.waiting}
        self._awaited = {work.job: set(work.after) for work in backlog.waiting}
        self._dependants: defaultdict[str, list[int]] = defaultdict(list)
        self._due: list[tuple[float, int]] = []
        """The waiting jobs that await only their time, each by its place in the backlog."""
        self._lines: dict[tuple[str, NodeSet], list[int]] = {}
        """The jobs that await only room."""
        self._throttled: dict[str, int] = {}
        """The jobs that have as many tasks running as they allow."""
        for running in backlog.running:
            self._add(running, 1)
        for place, work in enumerate(backlog.waiting):
            for other in self._awaited[work.job]:
                self._dependants[other].append(place)
            if not work.after:
                heapq.heappush(self._due, (work.not_before, place))

    def run(self) -> Estimates:
        rounds = 0
        for slot in self._backlog.outlook.after(self._now):
            while self._now < slot.end and (self._waves or self._lines or self._due) and rounds < _MAX_ROUNDS:
                rounds += 1
                while self._due and self._due[0][0] <= self._now:
                    self._join_line(heapq.heappop(self._due)[1])
                self._start_tasks(slot.cores)
                self._advance(min(slot.end, self._due[0][0]) if self._due else slot.end, slot.cores)
        return Estimates(self._starts, self._ends)

    def _join_line(self, place: int) -> None:
        work = self._backlog.waiting[place]
        heapq.heappush(self._lines.setdefault((work.owner, work.nodes), []), place)

    def _start_tasks(self, cores: float) -> None:
        """Give the free cores to the owners who have fewest, a fair share at a time."""
        turns = [(self._by_owner[key[0]], line[0], key) for key, line in self._lines.items()]
        heapq.heapify(turns)
        while turns and self._used < cores:
            share, (_, place, key) = cores / len(turns), heapq.heappop(turns)
            work, line = self._backlog.waiting[place], self._lines[key]
            if not self._start_wave(work, cores, share):
                continue
            if not self._left[work.job] or not self._room_of(work):
                self._throttled[work.job] = heapq.heappop(line)
            if line:
                heapq.heappush(turns, (self._by_owner[work.owner], line[0], key))
            else:
                del self._lines[key]

    def _room_of(self, work: WaitingWork) -> float:
        return max(0, work.at_once - self._running[work.job]) if work.at_once else math.inf

    def _start_wave(self, work: WaitingWork, cores: float, share: float) -> bool:
        """Start as many of the job's tasks as there is room for, and say whether the line may move on."""
        free = cores - self._used if self._used or cores < _LEAST_DUTY * work.cores else max(cores, work.cores)
        fitting = min(free, work.nodes.cores - self._by_nodes[work.nodes], max(share, work.cores)) / work.cores + 1e-6
        left = self._left[work.job]
        if not (tasks := int(min(fitting, left, self._room_of(work)))):
            return not self._room_of(work)
        width = max(1.0, min(cores / work.cores, work.at_once or math.inf))
        in_a_row = max(1, int(min((work.tasks - left) / _WAVES_APART, left) / max(width, tasks)))
        self._left[work.job] -= tasks * in_a_row
        self._starts.setdefault(work.job, self._now)
        self._add(RunningWork("", work.job, work.owner, work.nodes, work.cores, work.seconds * in_a_row), tasks)
        return True

    def _add(self, work: RunningWork, tasks: int) -> None:
        heapq.heappush(self._waves, _Wave(self._run_clock + work.seconds, next(self._serial), work, tasks))
        self._hold(work, tasks)

    def _hold(self, work: RunningWork, tasks: int) -> None:
        self._running[work.job] += tasks
        self._by_owner[work.owner] += tasks * work.cores
        self._by_nodes[work.nodes] += tasks * work.cores
        self._used = self._used + tasks * work.cores if self._waves else 0.0

    def _advance(self, until: float, cores: float) -> None:
        """Let time pass until the next tasks have ended, or until the given time."""
        duty = min(1.0, cores / self._used) if self._used else 1.0
        reach = self._run_clock + (until - self._now) * duty
        if not (self._waves and duty and self._waves[0].finish <= reach):
            self._now, self._run_clock = until, reach
            return
        last = min(reach, self._waves[0].finish * (1 + _TOLERANCE))
        while self._waves and self._waves[0].finish <= last:
            wave = heapq.heappop(self._waves)
            self._now += (wave.finish - self._run_clock) / duty
            self._run_clock = wave.finish
            self._end(wave)

    def _end(self, wave: _Wave) -> None:
        job = wave.work.job
        self._hold(wave.work, -wave.tasks)
        if wave.work.id not in ("", job):
            self._note_end(wave.work.id)
        if self._left.get(job):
            if job in self._throttled:
                self._join_line(self._throttled.pop(job))
        elif not self._running[job] and job not in self._backlog.partial:
            self._note_end(job)

    def _note_end(self, id: str) -> None:
        self._ends[id] = self._now
        for place in self._dependants.pop(id, ()):
            work = self._backlog.waiting[place]
            self._awaited[work.job].remove(id)
            if not self._awaited[work.job]:
                heapq.heappush(self._due, (work.not_before, place))


class TimeEstimator:
    """Adds estimates to views. They are made only when someone looks, on that thread, and kept for a while."""

    def __init__(self, backlog: Callable[[], Backlog]) -> None:
        self._backlog = backlog
        self._estimates = Estimates({}, {})
        self._version: object = None
        self._rested = self._expires = -math.inf
        self._lock = threading.Lock()

    def annotate(self, views: list[JobView], version: object) -> list[JobView]:
        """Return the views with their estimates. `version` changes whenever the queue or the outlook does."""
        if all(view.state in ENDED for view in views):
            return views
        starts, ends = self._current(version)
        return [view if view.state in ENDED else _with_estimates(view, starts, ends) for view in views]

    def _current(self, version: object) -> Estimates:
        with self._lock:
            now = time.monotonic()
            if now >= self._expires or (now >= self._rested and version != self._version):
                began = time.thread_time()
                self._estimates, self._version = estimate(self._backlog()), version
                self._rested = now + _REST_FACTOR * (time.thread_time() - began)
                self._expires = max(self._rested, now + _MAX_AGE_SECONDS)
            return self._estimates


def _with_estimates(view: JobView, starts: Mapping[str, float], ends: Mapping[str, float]) -> JobView:
    id = view.id.partition("_")[0] if view.state == "waiting" else view.id
    start, end = starts.get(id) if view.state == "waiting" else None, ends.get(id)
    if view.cause == "held" or (start is None and end is None):
        return view
    return view._replace(estimated_start=start, estimated_end=end)
