"""Every job that has not ended, and each step in the life of its tasks."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

from wattherd_scheduler.api.jobs import ENDED, Cause, State
from wattherd_scheduler.api.nodes import Capacity, EngineOptions, Shape
from wattherd_scheduler.api.outlook import Outlook
from wattherd_scheduler.api.usage import Payer, Use
from wattherd_scheduler.builtin.core.dependencies import Dependencies
from wattherd_scheduler.builtin.core.model import Job, Member, Node, Order, Task, TaskQueue, TaskVerb
from wattherd_scheduler.builtin.core.run_times import RunTimes
from wattherd_scheduler.builtin.core.safe_nodes import raise_span, safe_among
from wattherd_scheduler.builtin.core.usage import add_use, new_use

_MAX_NOTES = 5
_WORST_FIRST: tuple[State, ...] = ("failed", "cancelled")


_order = attrgetter("order")


class ReadyJobs:
    """The jobs that have a task ready to start, by owner and shape, so that a long queue is never read through."""

    def __init__(self) -> None:
        self.by_owner: dict[str, dict[Shape, list[Job]]] = {}
        self._shapes: dict[Job, Shape] = {}

    def update(self, job: Job) -> None:
        """File the job where it belongs now."""
        shape = job.shape if job.is_ready else None
        before = self._shapes.get(job)
        if shape is before:
            return
        by_shape = self.by_owner.setdefault(job.request.owner, {})
        if before:
            del self._shapes[job], by_shape[before][bisect_left(by_shape[before], job.order, key=_order)]
            if not by_shape[before]:
                del by_shape[before]
        if shape:
            self._shapes[job] = shape
            insort(by_shape.setdefault(shape, []), job, key=_order)
        if not by_shape:
            del self.by_owner[job.request.owner]

    def first(self, owner: str) -> Job:
        return min((jobs[0] for jobs in self.by_owner[owner].values()), key=_order)

    def in_order(self, owner: str, full: set[Shape]) -> Iterator[Job]:
        """Yield the owner's jobs whose shapes are not `full`. Both may change between one job and the next."""
        last: Job | None = None
        while True:
            heads = []
            for shape, jobs in self.by_owner.get(owner, {}).items():
                at = bisect_right(jobs, last.order, key=_order) if last else 0
                if at < len(jobs) and shape not in full:
                    heads.append(jobs[at])
            if not heads:
                return
            last = min(heads, key=_order)
            yield last


class SchedulerState:
    """The scheduler's nodes, jobs and tasks, with what has changed since the last commit."""

    def __init__(self, options: EngineOptions) -> None:
        self.options = options
        self.nodes: dict[str, Node] = {}
        self.jobs: dict[int, Job] = {}
        self.deadline_jobs: dict[int, Job] = {}
        """The jobs that have a deadline."""
        self.cloud_jobs: dict[int, Job] = {}
        """The jobs that may run on cloud nodes."""
        self.tasks: dict[str, Task] = {}
        self.ready_jobs = ReadyJobs()
        self.cores_in_use: Counter[str] = Counter()
        self.orders: list[Order] = []
        """What the engine is to carry out after the next commit."""
        self.changed_jobs: set[Job] = set()
        self.changed_tasks: set[Task] = set()
        self.changed_requests: set[Job] = set()
        self.new_usage: dict[Payer, Use] = {}
        self.dependencies = Dependencies(self)
        self.outlook = Outlook()
        self.unavailable: Mapping[str, str] = {}
        """Why each node is off that is off for a cause other than power, such as a hold."""
        self.ranked_at = 0.0
        """When the nodes were last given their spells."""
        self.run_times = RunTimes()
        self._eligible: dict[Shape, list[Node]] = {}

    def eligible_nodes(self, shape: Shape) -> list[Node]:
        """Return the nodes that could run a task of this shape, whatever their state."""
        if shape not in self._eligible:
            if len(self._eligible) > 1000:
                self._eligible.clear()
            self._eligible[shape] = [node for node in self.nodes.values() if node.could_run(shape)]
        return self._eligible[shape]

    def safe_nodes(self, shape: Shape) -> list[Node]:
        """Return the eligible nodes that are likely to stay on for long enough."""
        return safe_among(self.eligible_nodes(shape), shape, self.ranked_at)

    @property
    def home_nodes(self) -> list[Node]:
        return [node for node in self.nodes.values() if not node.spec.rented]

    def node_of(self, task: Task) -> Node:
        """Return the node of a running task."""
        return self.nodes[task.node or ""]

    def order(self, verb: TaskVerb, task: Task, grace_seconds: float = 0.0) -> None:
        """Add an order for the task's present attempt."""
        self.orders.append(Order(verb, task.node or "", task.id, task.attempt, grace_seconds))

    def nodes_changed(self) -> None:
        """Take note that nodes have come or gone, or that more is known of their hardware."""
        for node in self.nodes.values():
            node.capacity = Capacity.of(node.spec, node.found_memory_mb, node.found_arch, node.found_cards)
        self._eligible.clear()

    def add(self, job: Job, tasks: Sequence[Task], ended: Mapping[str, State], now: float) -> None:
        """Take in a new or restored job. `ended` has those of its dependencies that are over."""
        self.jobs[job.number] = job
        raise_span(job, self.run_times.longest(job))
        if job.request.deadline:
            self.deadline_jobs[job.number] = job
        if job.request.cloud:
            self.cloud_jobs[job.number] = job
        self.dependencies.enter_name(job)
        self.add_tasks(job, tasks, ended, now)
        if job.state not in ENDED:
            self.dependencies.add(job, ended, now)
        self.ready_jobs.update(job)

    def add_tasks(self, job: Job, tasks: Sequence[Task], ended: Mapping[str, State], now: float) -> None:
        """Take in more tasks of a job that has not ended."""
        self.tasks.update((task.id, task) for task in tasks)
        waiting = [task for task in tasks if task.state == "waiting"]
        free = self.dependencies.park(job, waiting)
        job.quarantined += [task for task in free if self._is_quarantined(task)]
        job.queue = TaskQueue([*job.queue.tasks, *(task for task in free if not self._is_quarantined(task))])
        for task in tasks:
            if task.state == "running" and task.node in self.nodes:
                self._assign(task, self.nodes[task.node], now)
                self._assign_peers(task, now)
            elif task.state == "running":
                task.restarts += 1
                self.requeue(task)
        self.dependencies.cancel_orphans(job, waiting, ended, now)
        self.ready_jobs.update(job)

    def cut(self, job: Job, units: int) -> Task:
        """Make the next units of divisible work into a task."""
        task = Task(job, job.cut, float(units))
        job.cut += units
        job.counts["waiting"] = job.counts.get("waiting", 0) + 1
        self.tasks[task.id] = task
        return task

    def start(self, task: Task, node: Node, now: float, peers: Sequence[Node] = ()) -> None:
        """Begin an attempt on the node and, for a gang, on its `peers` too."""
        task.attempt += 1
        task.log_start, task.counted_seconds = task.log_size, 0.0
        self.resume(task, node, now)
        if node.free_cores < 0:
            node.ahead[task.id] = task
        self.order("run", task)
        if peers:
            task.peers, task.peer_loss = tuple(peer.name for peer in peers), ""
            self._assign_peers(task, now)
            self.orders += [Order("run", name, task.id, task.attempt) for name in task.peers]

    def resume(self, task: Task, node: Node, now: float) -> None:
        """Count a waiting task as running on this node."""
        job = task.job
        self._leave_queue(task)
        self._assign(task, node, now)
        task.node, task.why = node.name, ""
        task.started = now if task.started is None else task.started
        job.started = now if job.started is None else job.started
        self._set_state(task, "running")

    def readopt(self, task: Task, node: Node, now: float) -> None:
        """Take back a task that was given up for lost and still runs, and clear the loss from its record."""
        job = task.job
        if task.notes:
            job.notes = tuple(note for note in job.notes if note != f"task {task.id}: {task.notes[-1]}")
        task.crashes, task.notes = max(0, task.crashes - 1), task.notes[:-1]
        task.restarts, job.restarts = max(0, task.restarts - 1), max(0, job.restarts - 1)
        self.resume(task, node, now)

    def release(self, task: Task, now: float, run_seconds: float | None = None) -> float:
        """Free a running task's room, charge it, and return the attempt's run time. `requeue` or `finish` follows."""
        job, node = task.job, self.node_of(task)
        node.advance(now)
        seconds = node.run_clock - task.run_mark if run_seconds is None else run_seconds
        self.charge(task, node, run_seconds)
        for member in task.members:
            self.release_member(member, now)
        task.run_seconds += seconds
        job.run_seconds += seconds
        del node.tasks[task.id], job.running[task.id]
        node.hold(job.shape, task.cores, -1)
        self.cores_in_use[job.request.owner] -= task.cores
        if node.ahead:
            begun = node.ahead.pop(task.id, None) or node.ahead.pop(next(iter(node.ahead)))
            begun.run_mark = begun.saved_mark = node.run_clock
        return seconds

    def release_member(self, member: Member, now: float) -> None:
        """Free a gang's room on one of its other nodes, and have its ranks there ended."""
        task, node = member.task, member.node
        self._charge_member(member, now)
        task.members = tuple(each for each in task.members if each is not member)
        del node.members[task.id]
        node.hold(task.job.shape, member.cores, -1)
        self.cores_in_use[task.job.request.owner] -= member.cores
        self.orders.append(Order("kill", node.name, task.id, task.attempt))

    def charge_running(self, now: float) -> None:
        for node in self.nodes.values():
            node.advance(now)
            for task in node.tasks.values():
                self.charge(task, node)

    def charge(self, task: Task, node: Node, run_seconds: float | None = None) -> None:
        """Add what a running task has used since it was last charged. `run_seconds` is its agent's figure, if any."""
        for member in task.members:
            self._charge_member(member, node.clocked)
        joules = (node.joule_clock - task.joule_mark) * task.cores + task.card_joules
        add_use(self.new_usage, task, new_use(task, node, joules, run_seconds))
        task.joule_mark, task.card_joules = node.joule_clock, 0.0
        task.joules += joules
        task.job.joules += joules
        self.changed_tasks.add(task)
        self.changed_jobs.add(task.job)

    def requeue(self, task: Task) -> None:
        if task.rests_until:
            task.job.parked[task.number] = task
        elif self._is_quarantined(task):
            task.job.quarantined.append(task)
        else:
            task.job.queue.add(task)
        self._set_state(task, "waiting")

    def restart(self, task: Task) -> None:
        task.restarts += 1
        task.job.restarts += 1
        self.requeue(task)

    def finish(self, task: Task, state: State, exit_code: int, why: str, now: float, cause: Cause = "") -> None:
        """Record the end of a task that holds no room and is in no queue."""
        job = task.job
        task.rank = job.ended_tasks
        task.ended, task.exit_code, task.why, task.cause = now, exit_code, why, cause
        job.exit_code = max(job.exit_code, exit_code)
        if state == "done":
            task.progress = 1.0
            job.units_done += int(task.size) if job.request.units else 0
        elif not job.why:
            job.why = f"task {task.id}: {why}" if job.is_array and state == "failed" else why
        del self.tasks[task.id]
        self._set_state(task, state)
        if job.is_array:
            self.dependencies.task_ended(task)
        self._close_if_over(job, now)

    def end_task(self, task: Task, state: State, exit_code: int, why: str, now: float, cause: Cause = "") -> None:
        """End a task that waits or runs."""
        if task.state == "running":
            self.release(task, now)
            self.order("kill", task)
        else:
            self._leave_queue(task)
        self.finish(task, state, exit_code, why, now, cause)

    def end_job(self, job: Job, state: State, exit_code: int, why: str, now: float, cause: Cause = "") -> None:
        if job.state in ENDED:
            return
        job.why = job.why or why
        job.queue.per_node = None
        if job.uncut:
            self.finish(self.cut(job, job.uncut), state, exit_code, why, now, cause)
        for task in [*job.running.values(), *job.quarantined, *reversed(job.queue.tasks), *job.parked.values()]:
            self.end_task(task, state, exit_code, why, now, cause)

    def note(self, task: Task, text: str) -> None:
        """Add a note for the owner to the task, and to its job if that is an array."""
        task.notes = (*(note for note in task.notes if note != text), text)[-_MAX_NOTES:]
        job, text = task.job, f"task {task.id}: {text}"
        job.notes = (*(note for note in job.notes if note != text), text)[-_MAX_NOTES:] if job.is_array else ()

    def _is_quarantined(self, task: Task) -> bool:
        return task.crashes >= max(1, self.options.max_crashes - 1)

    def _leave_queue(self, task: Task) -> None:
        job = task.job
        if task.number in job.parked:
            del job.parked[task.number]
        elif not job.queue.discard(task) and task in job.quarantined:
            job.quarantined.remove(task)

    def _assign(self, task: Task, node: Node, now: float) -> None:
        job = task.job
        node.advance(now)
        task.cores = self._cores_on(node, task)
        task.run_mark = task.saved_mark = node.run_clock
        task.joule_mark, task.save_asked, task.leave_asked = node.joule_clock, None, None
        task.is_asked, task.rests_until = False, 0.0
        node.tasks[task.id] = job.running[task.id] = task
        node.hold(job.shape, task.cores)
        self.cores_in_use[job.request.owner] += task.cores

    def _assign_peers(self, task: Task, now: float) -> None:
        for node in filter(None, map(self.nodes.get, task.peers)):
            node.advance(now)
            member = node.members[task.id] = Member(task, node, self._cores_on(node, task), node.joule_clock)
            task.members += (member,)
            node.hold(task.job.shape, member.cores)
            self.cores_in_use[task.job.request.owner] += member.cores

    def _cores_on(self, node: Node, task: Task) -> int:
        shape = task.job.shape
        return node.spec.cores if shape.is_exclusive or self._is_quarantined(task) else shape.cores

    def _charge_member(self, member: Member, now: float) -> None:
        member.node.advance(now)
        joules = (member.node.joule_clock - member.joule_mark) * member.cores
        member.joule_mark = member.node.joule_clock
        add_use(self.new_usage, member.task, Use(joules=joules))
        member.task.joules += joules
        member.task.job.joules += joules

    def _set_state(self, task: Task, state: State) -> None:
        job = task.job
        job.counts[task.state] -= 1
        job.counts[state] = job.counts.get(state, 0) + 1
        task.state = state
        job.state = "running" if job.running else "waiting"
        self.changed_tasks.add(task)
        self.changed_jobs.add(job)
        self.ready_jobs.update(job)

    def _close_if_over(self, job: Job, now: float) -> None:
        if job.uncut or job.counts.get("waiting") or job.counts.get("running"):
            return
        job.state = next((state for state in _WORST_FIRST if job.counts.get(state)), "done")
        job.ended = now
        del self.jobs[job.number]
        self.deadline_jobs.pop(job.number, None)
        self.cloud_jobs.pop(job.number, None)
        self.dependencies.job_ended(job, now)
