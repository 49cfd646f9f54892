"""The state machine of each node under Slurm, and the eviction of its jobs. It is pure, and never waits for Slurm.

A node leaves in steps: it is drained; a poll of Slurm shows that its jobs may be requeued; those that checkpoint are
signalled and given time; all are requeued; it is switched off. Each step has a deadline, so a silent slurmctld delays
none. What Slurm has not been told by then, it is told when it is back.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from wattherd_scheduler.api.engine import NodeStateCallback
from wattherd_scheduler.slurm.reconcile import DesiredState
from wattherd_scheduler.slurm.snapshot import ON_NODES, ClusterSnapshot, SlurmJob
from wattherd_scheduler.util.backoff import backoff_delay

REGISTER_SECONDS = 180.0
"""A node's slurmd may take this long to register, once its agent answers."""
FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 1800.0, 6 * 3600.0
_NEEDS_NO_REQUEUE = ("PENDING", "CANCELLED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY")


@dataclass
class Departure:
    """The progress of a node that is being vacated."""

    check_by: float
    """Its jobs are checked by this time, even if Slurm does not show it as drained yet."""
    checkpoint_seconds: float
    deadline: float
    on_done: list[Callable[[], None]]
    jobs: set[int] | None = None
    """These jobs must leave it. This is None until they have been checked."""


class Eviction(NamedTuple):
    job: SlurmJob
    requeue_at: float


@dataclass
class ManagedNode:
    """What wattherd itself knows of a node, beside what Slurm shows of it."""

    is_rented: bool = False
    is_up: bool = False
    is_announced: bool = False
    """The controller has been told that it runs. For a node that was woken, that waits until Slurm can use it."""
    is_expected: bool = False
    is_connected: bool = False
    was_tried: bool = False
    """At least one attempt to reach its agent has ended."""
    since: float = -math.inf
    """Its agent last connected or disconnected at this time."""
    jobs: Mapping[int, float] = field(default_factory=dict)
    """Its agent sees these jobs, and each has slept for so many seconds."""
    new_jobs: dict[int, float] = field(default_factory=dict)
    """Its agent first saw these jobs at these times, and Slurm has not been polled since."""
    pinned: str = ""
    duty: float = 0.0
    stop_reason: str | None = None
    """This says why it was stopped, until it is up again. It is "" for a node that was found to be off."""
    departure: Departure | None = None
    is_vacated: bool = False
    was_in_service: bool = False
    """Slurm has taken it into service since it came up."""
    failures: int = 0
    retry_at: float = -math.inf
    """Its slurmd did not register, so no job wakes it before this time."""


class NodeLifecycle:
    """Follows every node. Callbacks are gathered in `callbacks`, for the caller to make outside its lock."""

    def __init__(self, on_node_state: NodeStateCallback, lost_seconds: float, checkpoint_seconds: float | None) -> None:
        self.on_node_state, self.lost_seconds, self.checkpoint_seconds = on_node_state, lost_seconds, checkpoint_seconds
        self.nodes: dict[str, ManagedNode] = {}
        self.snapshot = ClusterSnapshot()
        self.is_stale = True
        """The last poll of Slurm failed, so the snapshot is old."""
        self.is_released = False
        self.draining: frozenset[str] = frozenset()
        self.ended_instances: set[str] = set()
        self.evictions: dict[int, Eviction] = {}
        self.checkpointing: dict[int, float] = {}
        """These jobs are writing a checkpoint, and each has until this time."""
        self.checkpointed_at: dict[tuple[int, int], float] = {}
        """Each run of a job, by id and restarts, had lasted so long when it was last asked for a checkpoint."""
        self.callbacks: list[Callable[[], None]] = []

    def agent_connected(self, name: str, now: float) -> None:
        node = self.nodes[name]
        node.is_connected, node.was_tried, node.since = True, True, now
        if not node.departure and not node.is_up:
            self._set_up(name, announce=not node.is_expected)

    def agent_disconnected(self, name: str, now: float, is_gone: bool) -> None:
        """Note that the agent cannot be reached. With `is_gone`, the machine answers and has no agent."""
        node = self.nodes[name]
        node.since = now if node.is_connected else node.since
        node.is_connected, node.was_tried, node.jobs = False, True, {}
        if is_gone and not node.is_rented:
            node.stop_reason = node.stop_reason or ""
            if node.is_up:
                self._set_down(name)

    def agent_stopping(self, name: str, reason: str) -> None:
        """Note a stop that the host did not order. If the node goes too, Slurm requeues its jobs on missing it."""
        self.nodes[name].stop_reason = reason
        self._set_down(name)

    def agent_reported(self, name: str, jobs: Mapping[int, float], now: float) -> None:
        node = self.nodes[name]
        node.new_jobs |= dict.fromkeys(jobs.keys() - node.jobs.keys(), now)
        node.jobs = jobs

    def expect(self, name: str) -> None:
        node = self.nodes[name]
        if node.is_up or (node.departure and node.is_connected):
            self._set_up(name)
        node.departure, node.is_expected = None, not node.is_up

    def vacate(self, name: str, reason: str, grace_seconds: float, done: Callable[[], None], now: float) -> None:
        node = self.nodes[name]
        checkpoint_seconds = grace_seconds / 2 if self.checkpoint_seconds is None else self.checkpoint_seconds
        deadline = now + max(grace_seconds, checkpoint_seconds + grace_seconds / 2)
        node.departure = node.departure or Departure(now + grace_seconds / 4, checkpoint_seconds, deadline, [])
        node.departure.on_done.append(done)
        node.is_up, node.stop_reason = False, reason

    def evict(self, job: SlurmJob, checkpoint_seconds: float, now: float) -> None:
        if job.id not in self.evictions:
            self.evictions[job.id] = Eviction(job, now + checkpoint_seconds if job.checkpoints else now)
            self.checkpoint(job, checkpoint_seconds, now)

    def checkpoint(self, job: SlurmJob, seconds: float, now: float) -> None:
        if job.checkpoints:
            self.checkpointing.setdefault(job.id, now + seconds)
            self.checkpointed_at[job.id, job.restarts] = job.used

    def update(self, snapshot: ClusterSnapshot, began: float = math.inf) -> None:
        """Take a new snapshot, from a poll that `began` at that time, and drop the evictions that are over."""
        for node in self.nodes.values():
            if node.new_jobs:
                node.new_jobs = {id: seen for id, seen in node.new_jobs.items() if seen >= began}
        self.snapshot, self.is_stale = snapshot, False
        self.checkpointed_at = {run: used for run, used in self.checkpointed_at.items() if run[0] in snapshot.by_id}
        for id, (job, _) in list(self.evictions.items()):
            seen = snapshot.by_id.get(id)
            # A job that ends while it is asked for a checkpoint has stopped in answer, whatever its status. But
            # wattherd's own batch script starts such a command again, and ends well only when the work is done.
            may_stop_in_answer = job.checkpoints and "wattherd" not in job.tags
            has_finished = seen is not None and seen.state == "COMPLETED" and not may_stop_in_answer
            if seen is None or has_finished or seen.restarts != job.restarts or seen.state in _NEEDS_NO_REQUEUE:
                del self.evictions[id]

    def tick(self, now: float) -> None:
        self.checkpointing = {id: end for id, end in self.checkpointing.items() if end > now}
        for job in (job for name in self.ended_instances for job in self.jobs_on(name) if job.may_requeue):
            self.evictions.setdefault(job.id, Eviction(job, now))
        for name, node in self.nodes.items():
            if node.departure:
                self._depart(name, node, node.departure, now)
            elif node.is_connected:
                self._await_slurmd(name, node, now)
            elif node.was_tried and node.stop_reason is None:
                self._follow_without_agent(name, node, now)

    def requeues(self, now: float) -> list[str]:
        """Return the jobs that Slurm is now to requeue. One that is completing is asked for when it has ended."""
        due = (self.snapshot.by_id.get(id) for id, eviction in self.evictions.items() if now >= eviction.requeue_at)
        return [job.label for job in due if job and job.state != "COMPLETING"]

    def desired_states(self) -> dict[str, DesiredState]:
        """Return the state that Slurm should show for each node. Those left out are to stay as they are."""
        on, draining = DesiredState("on"), DesiredState("drained", "its jobs end soon, and then it goes off")
        found = dict.fromkeys(self.ended_instances, DesiredState("off", "off: its instance has ended", True))
        for name, node in self.nodes.items():
            is_new_instance = node.is_rented and node.stop_reason is None
            if node.is_up and name in self.draining:
                found[name] = draining
            elif node.is_up and node.is_connected:
                found[name] = on
            elif node.was_tried and not (node.is_up or self.is_released or is_new_instance or self.is_claimed(name)):
                may_have_power = node.departure or node.is_connected or node.is_expected
                reason = f"off: {node.stop_reason}" if node.stop_reason else ""
                found[name] = DesiredState("drained" if may_have_power else "off", reason, node.is_vacated)
        return found

    def is_claimed(self, name: str) -> bool:
        """Return whether Slurm gave the node, while it was off and not drained, a job that a drain would end."""
        return any(job.state == "CONFIGURING" and not job.may_requeue for job in self.jobs_on(name))

    def why_pinned(self, name: str) -> str:
        """Return why the node must not be stopped, or "" if it may be."""
        node, in_slurm = self.nodes[name], self.snapshot.nodes.get(name)
        if self.is_released:
            return "handed back to Slurm"
        if in_slurm and in_slurm.is_admins:
            return f"an administrator has taken it out of Slurm's service ({in_slurm.reason or 'maintenance'})"
        if held := [each.name for each in self.snapshot.reservations if name in each.nodes and not each.is_fixed]:
            return f"Slurm would take it out of the reservation {held[0]}"
        if not node.is_connected:
            return "its agent does not answer"
        if node.new_jobs and self.unknown_jobs(name):
            return "it has a job that is not known yet"
        return node.pinned or why_not_evictable(self.jobs_on(name))

    def jobs_on(self, name: str) -> list[SlurmJob]:
        return self.snapshot.on_node.get(name, [])

    def unknown_jobs(self, name: str) -> set[int]:
        """Return the jobs that the node runs, and that have started since the last poll of Slurm."""
        node = self.nodes[name]
        return (node.new_jobs.keys() & node.jobs.keys()) - {job.id for job in self.jobs_on(name)}

    def seconds_asleep(self) -> dict[int, float]:
        """Return for how long each job has slept, on the node where it slept most."""
        found: dict[int, float] = {}
        for node in self.nodes.values():
            for id, seconds in node.jobs.items():
                found[id] = max(seconds, found.get(id, 0.0))
        return found

    def _set_up(self, name: str, announce: bool = True) -> None:
        node = self.nodes[name]
        node.is_up, node.departure, node.stop_reason = True, None, None
        node.is_announced = node.is_expected = node.is_vacated = node.was_in_service = False
        if announce:
            self._announce(name)

    def _announce(self, name: str) -> None:
        node = self.nodes[name]
        if not node.is_announced and not node.is_rented:
            self.callbacks.append(partial(self.on_node_state, name, "running"))
        node.is_announced = True

    def _set_down(self, name: str) -> None:
        node = self.nodes[name]
        node.is_up, node.duty = False, 0.0
        if not node.is_rented:
            self.callbacks.append(partial(self.on_node_state, name, "stopped"))

    def _follow_without_agent(self, name: str, node: ManagedNode, now: float) -> None:
        """Count a node as up while its slurmd answers: it draws power, even if its agent cannot be reached."""
        in_slurm = None if self.is_stale else self.snapshot.nodes.get(name)
        if in_slurm and in_slurm.answers and not in_slurm.is_ours:
            if not node.is_up:
                self._set_up(name)
        elif node.is_up and (in_slurm or now > node.since + self.lost_seconds):
            self._set_down(name)

    def _await_slurmd(self, name: str, node: ManagedNode, now: float) -> None:
        in_slurm = self.snapshot.nodes.get(name)
        if not node.is_up or node.was_in_service:
            return
        if self.is_stale or in_slurm is None:
            self._announce(name)
        elif in_slurm.takes_jobs or in_slurm.is_admins:
            self._announce(name)
            node.was_in_service, node.failures, node.retry_at = True, 0, -math.inf
        elif now > max(node.since + REGISTER_SECONDS, node.retry_at):
            node.retry_at = now + backoff_delay(node.failures, FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
            node.failures += 1
            self._announce(name)

    def _depart(self, name: str, node: ManagedNode, departure: Departure, now: float) -> None:
        in_slurm = self.snapshot.nodes.get(name)
        if departure.jobs is None:
            is_drained = not self.is_stale and (in_slurm is None or "drain" in in_slurm.flags or in_slurm.is_admins)
            if not is_drained and now < departure.check_by:
                return
            if node.is_connected and not node.is_rented and self.why_pinned(name):
                self._set_up(name)
                return
            departure.jobs = {job.id for job in self.jobs_on(name)}
            for job in self.jobs_on(name):
                if job.may_requeue:
                    self.evict(job, departure.checkpoint_seconds, now)
        is_saved = departure.jobs.isdisjoint(self.checkpointing)
        is_cleared = departure.jobs.isdisjoint(self.evictions) and not node.jobs
        if now >= departure.deadline or is_cleared or (self.is_stale and is_saved):
            self.callbacks += departure.on_done
            node.departure, node.is_vacated, node.duty = None, True, 0.0


def why_not_evictable(jobs: Iterable[SlurmJob]) -> str:
    """Return why one of these jobs may not be evicted, or "" if all may be."""
    for job in jobs:
        if not job.may_requeue or job.leader:
            return f"job {job.label} cannot be requeued"
        if job.state in ON_NODES - {"RUNNING", "CONFIGURING", "SIGNALING"}:
            return f"job {job.label} is {job.state.lower().replace('_', ' ')}"
    return ""
