"""Matches Slurm's pending jobs to the nodes that could run them. It is pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from itertools import compress
from operator import or_

from wattherd_scheduler.api.engine import Want
from wattherd_scheduler.api.nodes import count_slots
from wattherd_scheduler.slurm.parse import satisfies
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, Needs, SlurmJob, SlurmNode

MAX_WANTS = 64
"""There are at most so many wants of single-node jobs, and as many of wide ones. The rest are seen as these start."""
STARVING_SECONDS = 1800.0
"""A wide job that has waited so long has its missing nodes woken while others are still busy. Slurm keeps nodes for a
job only when enough are on, so narrow jobs could otherwise pass it for ever."""


def kind_of(node: SlurmNode) -> SlurmNode:
    """Return the node's hardware and partitions, without its present state."""
    return node._replace(base="", flags=frozenset(), reason="", used_cpus=0, used_memory_mb=0, used_gres=())


class Matcher:
    """Matches pending jobs to nodes. `cores` has the site's count for each usable node; `open_names` take jobs now.

    A job in `stalled` has failed to start where it seemed to fit. It keeps off the kinds of node given there, and only
    an idle node counts as room for it.

    A set of nodes is a mask with a bit for each, and alike nodes are judged once, so the cost follows the kinds of
    nodes and of jobs rather than their numbers.
    """

    def __init__(
        self,
        snapshot: ClusterSnapshot,
        cores: Mapping[str, int],
        open_names: Iterable[str],
        stalled: Mapping[int, frozenset[SlurmNode]] | None = None,
    ) -> None:
        self.placed: dict[int, int] = {}
        """`wants` has found room for these jobs on the open nodes. Each has the mask of all that could run it."""
        self._snapshot, self._cores, self._stalled = snapshot, cores, stalled or {}
        self._names = list(cores)
        self._bits = {name: 1 << place for place, name in enumerate(self._names)}
        alike: dict[SlurmNode, int] = defaultdict(int)
        for name, bit in self._bits.items():
            alike[snapshot.nodes[name]] |= bit
        self._kinds: dict[SlurmNode, int] = defaultdict(int)
        for node, mask in alike.items():
            self._kinds[kind_of(node)] |= mask
        self._open = self._mask(open_names)
        self._room: dict[SlurmNode, int] = defaultdict(int)
        """These are the open nodes with a free core, grouped by what is in use on them."""
        for node, mask in alike.items():
            if mask & self._open and node.used_cpus < node.cpus:
                self._room[node] = mask & self._open
        self._busy = self._mask(name for name in snapshot.on_node if name in cores)
        self._was_busy = self._busy
        held = sum(mask for node, mask in alike.items() if not node.flags.isdisjoint(("planned", "completing")))
        self._idle = self._open & ~self._busy & ~held
        self._widened: dict[Needs, Needs] = {}
        self._parts: list[set[int]] = []
        """These are the ids of each heterogeneous job's parts."""
        self._reserved = {each.name: self._mask(each.nodes) for each in snapshot.reservations}
        self._capable: dict[Needs, tuple[int, int]] = {}

    def wants(self, jobs: Iterable[tuple[SlurmJob, int]], now: float) -> tuple[Want, ...]:
        """Return the nodes wanted by these jobs, which come by priority, each with how many of its tasks may start."""
        found: dict[tuple[int, int, int], int] = {}  # tasks by mask, cores of a task, and width
        kept = Counter[str]()
        is_first_starving = True
        for job, tasks in self._with_parts_apart(jobs):
            needs = self._widen(job.needs)
            mask, task_cores = self._capable_for(job, needs)
            room = mask & self._idle if needs.is_private or job.id in self._stalled else mask
            width, placed = needs.width, self._place(needs, room, tasks)
            if placed:
                self.placed[job.id] = mask
            if not mask or not (tasks := tasks - placed):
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
        self._unplace_incomplete_jobs()
        names = {mask: self.names(mask) for mask in {mask for mask, _, _ in found}}
        return tuple(Want(names[mask], n * width * cores, cores, width) for (mask, cores, width), n in found.items())

    def room(self, needs: Needs) -> int:
        """Return how many such jobs the open nodes could start."""
        mask = self.capable(needs)[0]
        slots = [((members & mask).bit_count(), self._slots(node, needs)) for node, members in self._room.items()]
        if needs.width > 1:
            return sum(nodes for nodes, each in slots if each) // needs.width
        return sum(nodes * each for nodes, each in slots)

    def idle(self) -> tuple[str, ...]:
        """Return the open nodes that have no job, and that Slurm is not keeping for one."""
        return self.names(self._idle)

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

    def _slots(self, node: SlurmNode, needs: Needs) -> int:
        """Return how many such jobs the node has room for."""
        if node.disk_mb < needs.disk_mb:
            return 0
        cpus, limits = node.cpus, self._snapshot.max_cpus
        if limits:
            cpus = min(cpus, max((limits.get(name, cpus) for name in needs.partitions & node.partitions), default=0))
        used = dict(node.used_gres)
        has = {name: count - used.get(name, 0) for name, count in node.gres}
        memory_mb = node.memory_mb - node.used_memory_mb if node.memory_mb > 1 else None  # Slurm shows 1 if not stated
        slots = count_slots(needs.cpus, needs.memory_mb, needs.gres, max(0, cpus - node.used_cpus), memory_mb, has)
        return min(slots, 0 if node.used_cpus else 1) if self._is_exclusive(needs) else slots

    def _capable_for(self, job: SlurmJob, needs: Needs) -> tuple[int, int]:
        """Return what `capable` does, without the kinds of node on which this job has stalled."""
        mask, task_cores = self.capable(needs)
        if barred := self._stalled.get(job.id):
            mask &= ~sum(self._kinds.get(kind, 0) for kind in barred)
        return (mask, task_cores) if mask.bit_count() >= needs.width else (0, 0)

    @cached_property
    def _all_kinds(self) -> set[SlurmNode]:
        """Return the hardware of all of Slurm's nodes, usable or not."""
        return set(map(kind_of, set(self._snapshot.nodes.values())))

    def _widen(self, needs: Needs) -> Needs:
        """Spread a job over more nodes if none has its GPUs. Slurm counts a waiting job's nodes by its CPUs alone."""
        if needs.total_gres and needs not in self._widened:
            nodes = [dict(kind.gres) for kind in self._all_kinds if not kind.partitions.isdisjoint(needs.partitions)]
            width = needs.width
            for name, count in needs.total_gres:
                if most := max((gres.get(name, 0) for gres in nodes), default=0):
                    width = max(width, math.ceil(count / most))
            shares = dict(needs.gres) | {name: math.ceil(count / width) for name, count in needs.total_gres}
            cpus, memory_mb = (amount * needs.width // width for amount in (needs.cpus, needs.memory_mb))
            wider = needs._replace(width=width, cpus=max(1, cpus), memory_mb=memory_mb, gres=tuple(shares.items()))
            self._widened[needs] = wider if width > needs.width else needs
        return self._widened[needs] if needs.total_gres else needs

    def _with_parts_apart(self, jobs: Iterable[tuple[SlurmJob, int]]) -> Iterator[tuple[SlurmJob, int]]:
        """Yield the jobs, with nodes of its own for each part of a heterogeneous job, as Slurm's backfill wants it."""
        jobs, parts = list(jobs), defaultdict(list)
        for job, _ in jobs:
            if job.leader:
                parts[job.leader].append(job._replace(needs=self._widen(job.needs)._replace(is_exclusive=True)))
        for job, tasks in jobs:
            if not job.leader:
                yield job, tasks
            elif job.leader in parts:
                yield from ((part, 1) for part in self._merged(parts.pop(job.leader)))

    def _merged(self, parts: Sequence[SlurmJob]) -> list[SlurmJob]:
        """Return one wide job for all parts that suit the same nodes, the most particular first, or none at all."""
        merged: dict[int, SlurmJob] = {}
        for part in parts:
            mask = self._capable_for(part, part.needs)[0]
            if first := merged.get(mask):
                part = first._replace(needs=first.needs._replace(width=first.needs.width + part.needs.width))
            merged[mask] = part
        if 0 in merged or reduce(or_, merged).bit_count() < sum(part.needs.width for part in parts):
            return []
        self._parts.append({part.id for part in merged.values()})
        return [merged[mask] for mask in sorted(merged, key=int.bit_count)]

    def _unplace_incomplete_jobs(self) -> None:
        """Count no part of a heterogeneous job as placed unless all are, since Slurm starts them together."""
        for ids in self._parts:
            for id in ids if ids - self.placed.keys() else ():
                self.placed.pop(id, None)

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
            if (room := self._slots(kind, needs)) and satisfies(needs.constraint, kind.features):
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
        missing = needs.width
        fitting = [(n, m & mask) for n, m in self._room.items() if m & mask and self._slots(n, needs)]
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


def startable(snapshot: ClusterSnapshot, also: Collection[int] = ()) -> list[tuple[SlurmJob, int]]:
    """Return the jobs that lack only nodes or are in `also`, by priority, each with how many of its tasks may start."""
    started = Counter(job.array for job in snapshot.running if job.array)
    at_once = {job.array: job.at_once for job in snapshot.jobs if job.at_once}
    found = []
    waiting = (job for job in snapshot.jobs if job.wants_nodes(snapshot.taken) or job.id in also)
    for job in sorted(waiting, key=lambda job: (-job.priority, job.id)):
        tasks = min(job.tasks, at_once[job.array] - started[job.array]) if job.array in at_once else job.tasks
        if tasks > 0:
            started[job.array] += tasks
            found.append((job, tasks))
    return found
