"""Each node's way up and down, and the eviction of its jobs. Pure, and never waits for Slurm.

A node leaves in steps: it is drained; a look at Slurm shows that its jobs may be requeued; those that checkpoint are
signalled and given time; all are requeued; it is switched off. Each step has a deadline, so a silent slurmctld delays
none. What it has not been told by then, it is told when it is back.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from wattherd_scheduler.api.engine import NodeNews
from wattherd_scheduler.slurm.queue import ON_NODES, SlurmJob
from wattherd_scheduler.slurm.reconcile import DesiredState
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot

REGISTER_SECONDS = 180.0
"""How long a node's slurmd may take to register, once its agent answers."""
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1800.0, 6 * 3600.0
_LEFT_FOR_GOOD = ("PENDING", "CANCELLED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY")


@dataclass
class Departure:
    check_by: float
    save_seconds: float
    deadline: float
    done: list[Callable[[], None]]
    jobs: set[int] | None = None
    """None until they have been checked."""


class Eviction(NamedTuple):
    job: SlurmJob
    at: float
    """When its time to save is up."""


@dataclass
class ManagedNode:
    """What is known of one node."""

    is_rented: bool = False
    is_up: bool = False
    is_told: bool = False
    """The controller has been told that it runs. Of a node that it woke, that waits until Slurm can use it."""
    is_expected: bool = False
    is_linked: bool = False
    is_tried: bool = False
    """An attempt to reach its agent has ended."""
    since: float = -math.inf
    """When the link last came or went."""
    jobs: Mapping[int, float] = field(default_factory=dict)
    """The jobs that its agent sees, each with its seconds asleep."""
    newcomers: dict[int, float] = field(default_factory=dict)
    """When its agent first saw each job, until Slurm has been looked at since."""
    pinned: str = ""
    duty: float = 0.0
    reason: str = ""
    """Why it was last vacated, until it is up again."""
    leave: Departure | None = None
    is_empty: bool = False
    has_worked: bool = False
    """Slurm has taken it into service since it came up."""
    failures: int = 0
    aside_until: float = -math.inf


class NodeLifecycle:
    """Callbacks are gathered in `calls`, for the caller to make outside its lock."""

    def __init__(self, news: NodeNews, lost_seconds: float, save_seconds: float | None) -> None:
        self.lost_seconds, self.save_seconds = lost_seconds, save_seconds
        self.berths: dict[str, ManagedNode] = {}
        self.picture = ClusterSnapshot()
        self.is_away = True
        """The last look at Slurm failed, so the picture is old."""
        self.is_released = False
        self.surplus: frozenset[str] = frozenset()
        self.returned: set[str] = set()
        """Rented nodes that have gone."""
        self.evictions: dict[int, Eviction] = {}
        self.saves: dict[int, float] = {}
        """Jobs that are writing a checkpoint, each with the end of its time for that."""
        self.saved: dict[tuple[int, int], float] = {}
        """How long each run of a job, by id and restarts, had lasted when it was last asked to save."""
        self.calls: list[Callable[[], None]] = []
        self._news = news

    def hello(self, name: str, now: float) -> None:
        berth = self.berths[name]
        berth.is_linked, berth.is_tried, berth.since = True, True, now
        if not berth.leave and not berth.is_up:
            self._up(name, tell=not berth.is_expected)

    def unlinked(self, name: str, now: float, is_gone: bool) -> None:
        """`is_gone`: the machine answers, and has no agent."""
        berth = self.berths[name]
        berth.since = now if berth.is_linked else berth.since
        berth.is_linked, berth.is_tried, berth.jobs = False, True, {}
        if is_gone and not berth.is_rented:
            berth.reason = berth.reason or "off"
            if berth.is_up:
                self._down(name)

    def expect(self, name: str) -> None:
        berth = self.berths[name]
        if berth.is_up or (berth.leave and berth.is_linked):
            self._up(name)
        berth.leave, berth.is_expected = None, not berth.is_up

    def vacate(self, name: str, reason: str, grace_seconds: float, done: Callable[[], None], now: float) -> None:
        berth = self.berths[name]
        save_seconds = grace_seconds / 2 if self.save_seconds is None else self.save_seconds
        deadline = now + max(grace_seconds, save_seconds + grace_seconds / 2)
        berth.leave = berth.leave or Departure(now + grace_seconds / 4, save_seconds, deadline, [])
        berth.leave.done.append(done)
        berth.is_up, berth.reason = False, reason

    def stopping(self, name: str, reason: str) -> None:
        """The agent is ending at another's word. If its node goes too, Slurm requeues the jobs when it misses it."""
        self.berths[name].reason = reason
        self._down(name)

    def evict(self, job: SlurmJob, save_seconds: float, now: float) -> None:
        if job.id not in self.evictions:
            self.evictions[job.id] = Eviction(job, now + save_seconds * job.saves)
            self.save(job, save_seconds, now)

    def save(self, job: SlurmJob, seconds: float, now: float) -> None:
        if job.saves:
            self.saves.setdefault(job.id, now + seconds)
            self.saved[job.id, job.restarts] = job.used

    def report(self, name: str, jobs: Mapping[int, float], now: float) -> None:
        berth = self.berths[name]
        berth.newcomers |= dict.fromkeys(jobs.keys() - berth.jobs.keys(), now)
        berth.jobs = jobs

    def see(self, picture: ClusterSnapshot, began: float = math.inf) -> None:
        for berth in self.berths.values():
            if berth.newcomers:
                berth.newcomers = {id: seen for id, seen in berth.newcomers.items() if seen >= began}
        self.picture, self.is_away = picture, False
        self.saved = {run: used for run, used in self.saved.items() if run[0] in picture.by_id}
        for id, (job, _) in list(self.evictions.items()):
            seen = picture.by_id.get(id)
            # A job that ends while it is asked to save has stopped in answer, whatever its status.
            has_finished = seen is not None and seen.state == "COMPLETED" and not job.saves
            if seen is None or has_finished or seen.restarts != job.restarts or seen.state in _LEFT_FOR_GOOD:
                del self.evictions[id]

    def advance(self, now: float) -> None:
        self.saves = {id: end for id, end in self.saves.items() if end > now}
        for job in (job for name in self.returned for job in self.jobs_on(name) if job.may_requeue):
            self.evictions.setdefault(job.id, Eviction(job, now))
        for name, berth in self.berths.items():
            if berth.leave:
                self._leave(name, berth, berth.leave, now)
            elif berth.is_linked:
                self._watch_slurmd(name, berth, now)
            elif berth.is_tried and not berth.reason:
                self._judge_silent(name, berth, now)

    def requeues(self, now: float) -> list[str]:
        """The jobs that Slurm is now to requeue. One that is completing is asked for when it has ended."""
        due = (self.picture.by_id.get(id) for id, eviction in self.evictions.items() if now >= eviction.at)
        return [job.label for job in due if job and job.state != "COMPLETING"]

    def wishes(self) -> dict[str, DesiredState]:
        on, found = (
            DesiredState("on"),
            dict.fromkeys(self.returned, DesiredState("off", "off: its instance has ended", True)),
        )
        for name, berth in self.berths.items():
            if berth.is_up and (berth.is_linked or name in self.surplus):
                found[name] = (
                    DesiredState("closed", "its jobs end soon, and then it goes off") if name in self.surplus else on
                )
            elif berth.is_tried and not (berth.is_up or self.is_released or (berth.is_rented and not berth.reason)):
                if self.is_claimed(name):
                    continue
                is_going = berth.leave or berth.is_linked or berth.is_expected
                reason = "" if berth.reason in ("", "off") else f"off: {berth.reason}"
                found[name] = DesiredState("closed" if is_going else "off", reason, berth.is_empty)
        return found

    def is_claimed(self, name: str) -> bool:
        """Slurm gave a job to the node while it was off and not yet drained again, and a drain would end that job."""
        return any(job.state == "CONFIGURING" and not job.may_requeue for job in self.jobs_on(name))

    def why_pinned(self, name: str) -> str:
        berth, node = self.berths[name], self.picture.nodes.get(name)
        if self.is_released:
            return "handed back to Slurm"
        if node and node.is_admins:
            return f"an administrator has taken it out of Slurm's service ({node.reason or 'maintenance'})"
        if held := [each.name for each in self.picture.reservations if name in each.nodes and not each.is_fixed]:
            return f"Slurm would take it out of the reservation {held[0]}"
        if not berth.is_linked:
            return "its agent does not answer"
        if berth.newcomers and self.strangers(name):
            return "it has a job that is not known yet"
        return berth.pinned or why_kept(self.jobs_on(name))

    def jobs_on(self, name: str) -> list[SlurmJob]:
        return self.picture.on_node.get(name, [])

    def strangers(self, name: str) -> set[int]:
        """Jobs that the node runs, and that have started since the last look at Slurm."""
        berth = self.berths[name]
        return (berth.newcomers.keys() & berth.jobs.keys()) - {job.id for job in self.jobs_on(name)}

    def _up(self, name: str, tell: bool = True) -> None:
        berth = self.berths[name]
        berth.is_up, berth.leave, berth.reason = True, None, ""
        berth.is_told = berth.is_expected = berth.is_empty = berth.has_worked = False
        if tell:
            self._tell(name)

    def _tell(self, name: str) -> None:
        berth = self.berths[name]
        if not berth.is_told and not berth.is_rented:
            self.calls.append(partial(self._news, name, "running"))
        berth.is_told = True

    def _down(self, name: str) -> None:
        berth = self.berths[name]
        berth.is_up, berth.duty = False, 0.0
        if not berth.is_rented:
            self.calls.append(partial(self._news, name, "stopped"))

    def _judge_silent(self, name: str, berth: ManagedNode, now: float) -> None:
        """A node whose slurmd answers is on and draws power, even if its agent cannot be reached."""
        node = None if self.is_away else self.picture.nodes.get(name)
        if node and node.answers and not node.is_ours:
            if not berth.is_up:
                self._up(name)
        elif berth.is_up and (node or now > berth.since + self.lost_seconds):
            self._down(name)

    def _watch_slurmd(self, name: str, berth: ManagedNode, now: float) -> None:
        node = self.picture.nodes.get(name)
        if not berth.is_up or berth.has_worked:
            return
        if self.is_away or node is None:
            self._tell(name)
        elif node.takes_jobs or node.is_admins:
            self._tell(name)
            berth.has_worked, berth.failures, berth.aside_until = True, 0, -math.inf
        elif now > max(berth.since + REGISTER_SECONDS, berth.aside_until):
            berth.aside_until = now + min(FIRST_RETRY_SECONDS * 2 ** min(berth.failures, 10), LAST_RETRY_SECONDS)
            berth.failures += 1
            self._tell(name)

    def _leave(self, name: str, berth: ManagedNode, leave: Departure, now: float) -> None:
        node = self.picture.nodes.get(name)
        if leave.jobs is None:
            is_sealed = not self.is_away and (node is None or "drain" in node.flags or node.is_admins)
            if not is_sealed and now < leave.check_by:
                return
            jobs = self.jobs_on(name)
            if berth.is_linked and not berth.is_rented and self.why_pinned(name):
                self._up(name)
                return
            leave.jobs = {job.id for job in jobs}
            for job in jobs:
                if job.may_requeue:
                    self.evict(job, leave.save_seconds, now)
        is_saved = leave.jobs.isdisjoint(self.saves)
        is_cleared = leave.jobs.isdisjoint(self.evictions) and not berth.jobs
        if now >= leave.deadline or is_cleared or (self.is_away and is_saved):
            self.calls += leave.done
            berth.leave, berth.is_empty, berth.duty = None, True, 0.0


def why_kept(jobs: Iterable[SlurmJob]) -> str:
    """Why these jobs may not be evicted, if they may not."""
    for job in jobs:
        if not job.may_requeue or job.leader:
            return f"job {job.label} cannot be requeued"
        if job.state in ON_NODES - {"RUNNING", "CONFIGURING", "SIGNALING"}:
            return f"job {job.label} is {job.state.lower().replace('_', ' ')}"
    return ""
