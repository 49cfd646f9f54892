"""Notices the jobs that Slurm does not start where wattherd expects it to. It is pure.

Slurm weighs more than wattherd can read. Without this, such a job would wake the same kind of node for ever, or wait
for room on a running node that only seems to have some.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from wattherd_scheduler.slurm.demand import STALL_SECONDS
from wattherd_scheduler.slurm.matcher import Matcher, kind_of
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, Needs, SlurmJob, SlurmNode
from wattherd_scheduler.util.backoff import backoff_delay

FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 900.0, 6 * 3600.0


@dataclass
class _Stall:
    """What has been learnt of one job that did not start."""

    needs: Needs
    kinds: frozenset[SlurmNode] = frozenset()
    """A node of each of these kinds stood idle while the job waited."""
    retry_at: float = 0.0
    retries: int = 0
    tasks: int = 0
    idle_nodes: set[str] = field(default_factory=set)
    """These stood idle while so many tasks waited, and none of the tasks has started since."""


class StallWatch:
    """Follows the pending jobs from poll to poll."""

    def __init__(self) -> None:
        self._stalls: dict[int, _Stall] = {}
        self._waiting_since: dict[tuple[int, int], float] = {}
        self._placed_since: dict[tuple[int, int], float] = {}
        """These two are keyed by a job's id and its waiting tasks, so an array that gets on is timed afresh."""
        self._idle_since: dict[str, float] = {}

    def restart_clocks(self) -> None:
        """Forget how long all has waited, since a Slurm that was down could start nothing."""
        self._waiting_since, self._placed_since, self._idle_since = {}, {}, {}

    def barred_kinds(self, snapshot: ClusterSnapshot, now: float) -> dict[int, frozenset[SlurmNode]]:
        """Return each job that has stalled, with the kinds of node that it is not to wake for now."""
        for id, stall in list(self._stalls.items()):
            job = snapshot.by_id.get(id)
            if job is None or job.state != "PENDING" or job.needs != stall.needs:
                del self._stalls[id]
                continue
            if job.tasks != stall.tasks:
                stall.idle_nodes.clear()
            if stall.kinds and now >= stall.retry_at:
                stall.kinds, stall.retries = frozenset(), stall.retries + 1
        return {id: stall.kinds for id, stall in self._stalls.items()}

    def observe(self, snapshot: ClusterSnapshot, waiting: Collection[SlurmJob], matcher: Matcher, now: float) -> None:
        """Take in a poll, after `matcher` has placed the `waiting` jobs, which lack nothing but nodes."""
        self._idle_since = {name: self._idle_since.get(name, now) for name in matcher.idle()}
        self._waiting_since = _timed(waiting, self._waiting_since, now)
        self._placed_since = _timed((job for job in waiting if job.id in matcher.placed), self._placed_since, now)
        overdue = [key for key, since in self._placed_since.items() if now - since >= STALL_SECONDS]
        if not overdue:
            return
        long_idle = {name for name, since in self._idle_since.items() if now - since >= STALL_SECONDS}
        alike = defaultdict(list)
        for job in waiting:
            if now - self._waiting_since[job.id, job.tasks] >= STALL_SECONDS:
                alike[job.needs].append(job)
        for id, tasks in overdue:
            del self._placed_since[id, tasks]
            nodes = long_idle.intersection(matcher.names(matcher.placed[id]))
            kinds = {kind_of(snapshot.nodes[name]) for name in nodes}
            for job in alike.pop(snapshot.by_id[id].needs, ()):
                self._note(job, nodes, kinds, now)

    def passed_over(self) -> dict[int, list[str]]:
        """Return each job that still waits after nodes that seemed to suit it stood idle, with those nodes."""
        return {id: sorted(stall.idle_nodes) for id, stall in self._stalls.items() if stall.idle_nodes}

    def _note(self, job: SlurmJob, nodes: set[str], kinds: set[SlurmNode], now: float) -> None:
        stall = self._stalls.setdefault(job.id, _Stall(job.needs))
        stall.kinds, stall.tasks = stall.kinds | kinds, job.tasks
        stall.idle_nodes |= nodes
        stall.retry_at = now + backoff_delay(stall.retries, FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)


def _timed(
    jobs: Iterable[SlurmJob], before: Mapping[tuple[int, int], float], now: float
) -> dict[tuple[int, int], float]:
    return {key: before.get(key, now) for key in ((job.id, job.tasks) for job in jobs)}
