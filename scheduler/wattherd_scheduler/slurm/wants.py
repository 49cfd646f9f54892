"""From Slurm's pending jobs to the nodes that they could use. Pure.

A set of nodes is a number with a bit for each, and alike nodes are judged once, so the cost follows the kinds of nodes
and of jobs rather than their numbers.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress

from wattherd_scheduler.api.engine import Want
from wattherd_scheduler.slurm.nodes import SlurmNode
from wattherd_scheduler.slurm.parse import satisfies
from wattherd_scheduler.slurm.queue import Needs, SlurmJob
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot

MOST_WANTS = 64
"""Of narrow jobs, and as many of wide ones. The rest are seen when these have started."""
STARVING_SECONDS = 1800.0
"""A wide job that has waited so long has its missing nodes woken while others are still busy. Slurm keeps nodes for a
job only when enough are on, so narrow jobs could otherwise pass it for ever."""


def slots(node: SlurmNode, needs: Needs, is_exclusive: bool) -> int:
    """How many such jobs the node has room for."""
    used = dict(node.used_gres)
    has = {name: count - used.get(name, 0) for name, count in node.gres}
    room = [(node.cpus - node.used_cpus) // needs.cpus, *(has.get(name, 0) // count for name, count in needs.gres)]
    if needs.memory_mb and node.memory_mb > 1:  # 1 is Slurm's word for not stated
        room.append((node.memory_mb - node.used_memory_mb) // needs.memory_mb)
    return max(0, min(*room, 0 if node.used_cpus else 1) if is_exclusive else min(room))


def emptied(node: SlurmNode) -> SlurmNode:
    """The node as it is built, whatever it does now."""
    return SlurmNode(
        "", frozenset(), "", node.cpus, 0, node.memory_mb, 0, node.features, node.gres, (), node.partitions
    )


class Matcher:
    """`cores` has the site's count for each node that may be used, and `open_names` those that take jobs now."""

    def __init__(self, picture: ClusterSnapshot, cores: Mapping[str, int], open_names: Iterable[str]) -> None:
        self._picture, self._cores = picture, cores
        self._names = list(cores)
        self._bits = {name: 1 << place for place, name in enumerate(self._names)}
        alike: dict[SlurmNode, int] = defaultdict(int)
        for name, bit in self._bits.items():
            alike[picture.nodes[name]] |= bit
        self._kinds: dict[SlurmNode, int] = defaultdict(int)
        for node, mask in alike.items():
            self._kinds[emptied(node)] |= mask
        self._open = self._mask(open_names)
        self._room: dict[SlurmNode, int] = defaultdict(int)
        """The open nodes with a free core, by what is in use on them."""
        for node, mask in alike.items():
            if mask & self._open and node.used_cpus < node.cpus:
                self._room[node] = mask & self._open
        self._busy = self._mask(name for name in picture.on_node if name in cores)
        self._was_busy = self._busy
        self._reserved = {each.name: self._mask(each.nodes) for each in picture.reservations}
        self._able: dict[Needs, tuple[int, int]] = {}

    def wants(self, jobs: Iterable[tuple[SlurmJob, int]], now: float) -> tuple[Want, ...]:
        """For jobs in the order of their priority, each with how many of its tasks may start."""
        found: dict[tuple[int, int, int], int] = {}
        kept = Counter[bool]()
        is_first_starving = True
        for job, tasks in jobs:
            needs = job.needs
            mask, task_cores = self.able(needs)
            width, tasks = needs.width, (tasks - self._place(needs, mask, tasks) if mask else 0)
            if not tasks:
                continue
            if width > 1 and (free := (mask & ~self._busy).bit_count()) < width:
                if not (is_first_starving and now - job.submitted > STARVING_SECONDS and free):
                    continue
                width, tasks, is_first_starving = free, 1, False
            key = (mask & ~self._busy if needs.width > 1 else mask, task_cores, width)
            if key in found or kept[width > 1] < MOST_WANTS:
                kept[width > 1] += key not in found
                found[key] = found.get(key, 0) + tasks
        names = {mask: self.names(mask) for mask in {mask for mask, _, _ in found}}
        return tuple(Want(names[mask], n * width * cores, cores, width) for (mask, cores, width), n in found.items())

    def room(self, needs: Needs) -> int:
        """How many such jobs the open nodes could start."""
        mask, is_exclusive = self.able(needs)[0], self._is_exclusive(needs)
        return sum((members & mask).bit_count() * slots(n, needs, is_exclusive) for n, members in self._room.items())

    def promised(self) -> tuple[str, ...]:
        """After `wants`: the idle nodes on which Slurm is about to start a job."""
        return self.names(self._busy & ~self._was_busy)

    def able(self, needs: Needs) -> tuple[int, int]:
        """The nodes that could run such a job, if there are enough; and the site's cores that it takes on one."""
        if needs not in self._able:
            self._able[needs] = self._judge(needs)
        return self._able[needs]

    def names(self, mask: int) -> tuple[str, ...]:
        return tuple(compress(self._names, map("1".__eq__, f"{mask:b}"[::-1])))

    def _mask(self, names: Iterable[str]) -> int:
        return sum(self._bits.get(name, 0) for name in set(names))

    def _is_exclusive(self, needs: Needs) -> bool:
        return needs.is_exclusive or needs.partitions <= self._picture.exclusive

    def _judge(self, needs: Needs) -> tuple[int, int]:
        if needs.reservation:
            allowed = sum(self._reserved.get(name, 0) for name in set(needs.reservation.split(",")))
        else:
            allowed = ~self._mask(name for each in self._picture.reservations for name in each.nodes)
        allowed &= ~self._mask(needs.excluded)
        required = self._mask(needs.required)
        if len(needs.required) >= needs.width:
            allowed &= required
        mask, takes = 0, []
        for kind, members in self._kinds.items():
            members &= allowed
            if not members or kind.partitions.isdisjoint(needs.partitions):
                continue
            if (room := slots(kind, needs, self._is_exclusive(needs))) and satisfies(needs.constraint, kind.features):
                mask |= members
                takes.append(max(1, self._cores[self._names[members.bit_length() - 1]] // room))
        is_possible = mask.bit_count() >= needs.width and (mask & required).bit_count() == len(needs.required)
        return (mask, min(takes)) if is_possible else (0, 0)

    def _place(self, needs: Needs, mask: int, tasks: int) -> int:
        """How many of the tasks the open nodes have room for. Slurm is about to start those, so the room is used up."""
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
        fitting = [(n, m & mask) for n, m in self._room.items() if m & mask and slots(n, needs, is_exclusive)]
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


def startable(picture: ClusterSnapshot) -> list[tuple[SlurmJob, int]]:
    """The pending jobs that lack only nodes, by priority, each with how many of its tasks may start."""
    started = Counter(job.array for job in picture.running if job.array)
    at_once = {job.array: job.at_once for job in picture.jobs if job.at_once}
    found = []
    waiting = (job for job in picture.jobs if job.wants_nodes(picture.taken))
    for job in sorted(waiting, key=lambda job: (-job.priority, job.id)):
        tasks = min(job.tasks, at_once[job.array] - started[job.array]) if job.array in at_once else job.tasks
        if tasks > 0:
            started[job.array] += tasks
            found.append((job, tasks))
    return found
