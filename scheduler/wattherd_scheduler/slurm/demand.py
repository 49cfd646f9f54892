"""Turns Slurm's running and pending jobs into the `Demand` that the controller acts on. It is pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import NamedTuple

from wattherd_scheduler.api.engine import Demand, Want
from wattherd_scheduler.api.nodes import count_slots
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle
from wattherd_scheduler.slurm.parse import satisfies
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, Needs, SlurmJob, SlurmNode

SOON_SECONDS = 900.0
RESTART_SECONDS = 10.0
"""A requeue costs this much even for a job that checkpoints."""
PROMISE_SECONDS = 90.0
"""For so long, an idle node counts as busy with a job that Slurm should be about to start on it."""
MAX_WANTS = 64
"""There are at most so many wants of single-node jobs, and as many of wide ones. The rest are seen as these start."""
STARVING_SECONDS = 1800.0
"""A wide job that has waited so long has its missing nodes woken while others are still busy. Slurm keeps nodes for a
job only when enough are on, so narrow jobs could otherwise pass it for ever."""


class PendingWork(NamedTuple):
    """What the pending jobs asked for at the last poll."""

    wants: tuple[Want, ...] = ()
    promised: Mapping[str, float] = {}
    """A pending job has fitted each of these idle nodes since this time."""


def current_demand(lifecycle: NodeLifecycle, pending: PendingWork, asleep: Mapping[int, float], now: float) -> Demand:
    """Return the demand. While Slurm is silent nothing is woken, and the agents tell which nodes still have jobs."""
    busy, cost, pinned, ends_in = {}, {}, {}, {}
    gangs, claimed = set(), []
    for name, node in lifecycle.nodes.items():
        if not node.is_up or node.is_rented:
            if name in lifecycle.snapshot.on_node and lifecycle.is_claimed(name):
                claimed.append(Want((name,), 1))
            continue
        in_slurm, jobs = lifecycle.snapshot.nodes.get(name), lifecycle.jobs_on(name)
        if lifecycle.is_stale and node.is_connected:
            jobs = [job for job in jobs if job.id in node.jobs]
        if why := lifecycle.why_pinned(name):
            pinned[name] = why
        is_promised = not lifecycle.is_stale and now - pending.promised.get(name, -math.inf) < PROMISE_SECONDS
        if is_promised or (node.new_jobs and lifecycle.unknown_jobs(name)):
            busy[name] = 1.0
        elif jobs and in_slurm:
            busy[name] = max(1, in_slurm.used_cpus) / in_slurm.cpus
        if jobs:
            cost[name] = sum(_requeue_cost(job, asleep.get(job.id, 0.0)) for job in jobs)
            gangs |= {job.nodes for job in jobs if len(job.nodes) > 1}
            if (left := max(_seconds_left(job) for job in jobs)) < SOON_SECONDS:
                ends_in[name] = left
    wants = () if lifecycle.is_stale or lifecycle.is_released else (*claimed, *pending.wants)
    return Demand(wants, busy, cost, pinned, gangs=tuple(sorted(gangs)), ends_in=ends_in)


def _requeue_cost(job: SlurmJob, asleep: float) -> float:
    """Return the node-seconds that a requeue would lose, in steps, so that the demand does not change at every poll."""
    lost = 0.0 if job.checkpoints else max(0.0, job.used - asleep) // 10 * 10
    return (RESTART_SECONDS + lost) * len(job.nodes)


def _seconds_left(job: SlurmJob) -> float:
    return math.inf if job.limit is None else max(0, job.limit - job.used) // 10 * 10


def usable_nodes(lifecycle: NodeLifecycle, now: float) -> list[str]:
    """Return the site's nodes on which Slurm may be given work, now or once they are woken.

    Slurm ignores a node that registers while it counts it as powering down, so that is waited out.
    """
    return [
        name
        for name, node in lifecycle.nodes.items()
        if (in_slurm := lifecycle.snapshot.nodes.get(name))
        and not (node.is_rented or node.departure or in_slurm.is_admins or name in lifecycle.draining)
        and now >= node.retry_at
        and (node.is_up or node.is_expected or in_slurm.flags.isdisjoint(("power_down", "powering_down")))
    ]


def _slots(node: SlurmNode, needs: Needs, is_exclusive: bool) -> int:
    """Return how many such jobs the node has room for."""
    used = dict(node.used_gres)
    has = {name: count - used.get(name, 0) for name, count in node.gres}
    memory_mb = node.memory_mb - node.used_memory_mb if node.memory_mb > 1 else None  # Slurm shows 1 if not stated
    slots = count_slots(needs.cpus, needs.memory_mb, needs.gres, node.cpus - node.used_cpus, memory_mb, has)
    return min(slots, 0 if node.used_cpus else 1) if is_exclusive else slots


def _emptied(node: SlurmNode) -> SlurmNode:
    """Return the node's hardware and partitions, without its present state."""
    return SlurmNode(
        "", frozenset(), "", node.cpus, 0, node.memory_mb, 0, node.features, node.gres, (), node.partitions
    )


class Matcher:
    """Matches pending jobs to nodes. `cores` has the site's count for each usable node; `open_names` take jobs now.

    A set of nodes is a mask with a bit for each, and alike nodes are judged once, so the cost follows the kinds of
    nodes and of jobs rather than their numbers.
    """

    def __init__(self, snapshot: ClusterSnapshot, cores: Mapping[str, int], open_names: Iterable[str]) -> None:
        self._snapshot, self._cores = snapshot, cores
        self._names = list(cores)
        self._bits = {name: 1 << place for place, name in enumerate(self._names)}
        alike: dict[SlurmNode, int] = defaultdict(int)
        for name, bit in self._bits.items():
            alike[snapshot.nodes[name]] |= bit
        self._kinds: dict[SlurmNode, int] = defaultdict(int)
        for node, mask in alike.items():
            self._kinds[_emptied(node)] |= mask
        self._open = self._mask(open_names)
        self._room: dict[SlurmNode, int] = defaultdict(int)
        """These are the open nodes with a free core, grouped by what is in use on them."""
        for node, mask in alike.items():
            if mask & self._open and node.used_cpus < node.cpus:
                self._room[node] = mask & self._open
        self._busy = self._mask(name for name in snapshot.on_node if name in cores)
        self._was_busy = self._busy
        self._reserved = {each.name: self._mask(each.nodes) for each in snapshot.reservations}
        self._capable: dict[Needs, tuple[int, int]] = {}

    def wants(self, jobs: Iterable[tuple[SlurmJob, int]], now: float) -> tuple[Want, ...]:
        """Return the nodes wanted by these jobs, which come by priority, each with how many of its tasks may start."""
        found: dict[tuple[int, int, int], int] = {}  # tasks by mask, cores of a task, and width
        kept = Counter[str]()
        is_first_starving = True
        for job, tasks in jobs:
            needs = job.needs
            mask, task_cores = self.capable(needs)
            width, tasks = needs.width, tasks - self._place(needs, mask, tasks)
            if not mask or not tasks:
                continue
            if width > 1 and (free := (mask & ~self._busy).bit_count()) < width:
                if not (is_first_starving and now - job.submitted > STARVING_SECONDS and free):
                    continue
                width, tasks, is_first_starving = free, 1, False
            key = (mask & ~self._busy if needs.width > 1 else mask, task_cores, width)
            kind = "wide" if width > 1 else "narrow"
            if key in found:
                found[key] += tasks
            elif kept[kind] < MAX_WANTS:
                kept[kind] += 1
                found[key] = tasks
        names = {mask: self.names(mask) for mask in {mask for mask, _, _ in found}}
        return tuple(Want(names[mask], n * width * cores, cores, width) for (mask, cores, width), n in found.items())

    def room(self, needs: Needs) -> int:
        """Return how many such jobs the open nodes could start."""
        mask, is_exclusive = self.capable(needs)[0], self._is_exclusive(needs)
        return sum((members & mask).bit_count() * _slots(n, needs, is_exclusive) for n, members in self._room.items())

    def promised(self) -> tuple[str, ...]:
        """Return the idle nodes on which, as `wants` has found, Slurm is about to start a job."""
        return self.names(self._busy & ~self._was_busy)

    def capable(self, needs: Needs) -> tuple[int, int]:
        """Return the mask of nodes that could run such a job (0 if too few), and the site's cores it takes on one."""
        if needs not in self._capable:
            self._capable[needs] = self._find_capable(needs)
        return self._capable[needs]

    def names(self, mask: int) -> tuple[str, ...]:
        return tuple(compress(self._names, (bit == "1" for bit in reversed(f"{mask:b}"))))

    def _mask(self, names: Iterable[str]) -> int:
        return sum(self._bits.get(name, 0) for name in set(names))

    def _is_exclusive(self, needs: Needs) -> bool:
        return needs.is_exclusive or needs.partitions <= self._snapshot.exclusive

    def _find_capable(self, needs: Needs) -> tuple[int, int]:
        if needs.reservation:
            allowed = sum(self._reserved.get(name, 0) for name in set(needs.reservation.split(",")))
        else:
            allowed = ~self._mask(name for each in self._snapshot.reservations for name in each.nodes)
        allowed &= ~self._mask(needs.excluded)
        required = self._mask(needs.required)
        if len(needs.required) >= needs.width:
            allowed &= required
        mask, takes = 0, []
        for kind, members in self._kinds.items():
            members &= allowed
            if not members or kind.partitions.isdisjoint(needs.partitions):
                continue
            if (room := _slots(kind, needs, self._is_exclusive(needs))) and satisfies(needs.constraint, kind.features):
                mask |= members
                takes.append(max(1, self._cores[self._names[members.bit_length() - 1]] // room))
        is_possible = mask.bit_count() >= needs.width and (mask & required).bit_count() == len(needs.required)
        return (mask, min(takes)) if is_possible else (0, 0)

    def _place(self, needs: Needs, mask: int, tasks: int) -> int:
        """Return how many of the tasks fit on the open nodes, and use that room up: Slurm is about to start them."""
        placed = 0
        while placed < tasks and mask & self._open:
            chosen = list(self._choose(needs, mask))
            if len(chosen) < needs.width:
                break
            for node, bit in chosen:
                self._take(node, bit, needs)
            placed += 1
        return placed

    def _choose(self, needs: Needs, mask: int) -> Iterator[tuple[SlurmNode, int]]:
        is_exclusive, missing = self._is_exclusive(needs), needs.width
        fitting = [(n, m & mask) for n, m in self._room.items() if m & mask and _slots(n, needs, is_exclusive)]
        if sum(members.bit_count() for _, members in fitting) < missing:
            return
        for node, members in fitting:
            while members and missing:
                bit = members & -members
                members, missing = members ^ bit, missing - 1
                yield node, bit

    def _take(self, node: SlurmNode, bit: int, needs: Needs) -> None:
        self._room[node] ^= bit
        if not self._room[node]:
            del self._room[node]
        self._busy |= bit
        cpus = node.cpus if self._is_exclusive(needs) else node.used_cpus + needs.cpus
        if cpus < node.cpus:
            gres = tuple(sorted((Counter(dict(node.used_gres)) + Counter(dict(needs.gres))).items()))
            memory_mb = node.used_memory_mb + needs.memory_mb
            self._room[node._replace(used_cpus=cpus, used_memory_mb=memory_mb, used_gres=gres)] |= bit


def startable(snapshot: ClusterSnapshot) -> list[tuple[SlurmJob, int]]:
    """Return the pending jobs that lack only nodes, by priority, each with how many of its tasks may start."""
    started = Counter(job.array for job in snapshot.running if job.array)
    at_once = {job.array: job.at_once for job in snapshot.jobs if job.at_once}
    found = []
    waiting = (job for job in snapshot.jobs if job.wants_nodes(snapshot.taken))
    for job in sorted(waiting, key=lambda job: (-job.priority, job.id)):
        tasks = min(job.tasks, at_once[job.array] - started[job.array]) if job.array in at_once else job.tasks
        if tasks > 0:
            started[job.array] += tasks
            found.append((job, tasks))
    return found
