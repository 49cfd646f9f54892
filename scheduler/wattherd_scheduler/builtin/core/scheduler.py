"""Events in, orders out. After any events, call `settle`, store what has changed, and carry out the orders."""

from collections.abc import Collection, Mapping, Sequence

from wattherd_scheduler.api.jobs import CANNOT_RUN
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.builtin.core import deadlines
from wattherd_scheduler.builtin.core.model import Ending, Job, Node, Order, Task
from wattherd_scheduler.builtin.core.placement import PlacementPass
from wattherd_scheduler.builtin.core.speeds import Speeds
from wattherd_scheduler.builtin.core.standby import order_standbys
from wattherd_scheduler.builtin.core.state import CANCELLED, SchedulerState
from wattherd_scheduler.builtin.core.stragglers import stragglers

KILLED = 137
EXPECT_SECONDS = 900.0
_MOVE_GRACE_SECONDS = 30.0
_STANDBY_SECONDS = 0.5
_HOW_TO_CHECKPOINT = {
    True: "To keep its work, submit it with --checkpoint and have it save into $WATTHERD_CHECKPOINT_DIR on SIGUSR1.",
    False: "To keep its work, make the function a generator that yields its state and progress.",
}


class Scheduler:
    def __init__(self, specs: Sequence[NodeSpec], options: EngineOptions) -> None:
        self.state = SchedulerState(options)
        self.nodes_unsaved = False
        """Something about a node is new, and worth storing."""
        self._speeds = Speeds()
        self._served: dict[str, float] = {}
        self._next_standby = 0.0
        self.configure(specs, options, 0.0)

    def configure(self, specs: Sequence[NodeSpec], options: EngineOptions, now: float) -> None:
        state = self.state
        state.options = options
        for name in sorted(state.nodes.keys() - {spec.name for spec in specs}):
            for task in state.nodes[name].tasks.values():
                state.orders.append(Order("kill", name, task.id, task.attempt))
            what = "was ended" if state.nodes[name].spec.rented else "was taken out of the site file"
            self._take_back(state.nodes[name], what, now)
            del state.nodes[name]
        for spec in specs:
            node = state.nodes.setdefault(spec.name, Node(spec))
            if spec.speed != node.spec.speed:
                node.speed, node.evidence = spec.speed, 0.0
            node.spec = spec
        state.nodes_changed()

    def restored(self, now: float) -> None:
        """The stored jobs are in the state. Their nodes have a while to show that they still run them."""
        for node in self.state.nodes.values():
            if node.tasks and node.deadline <= now:
                node.state, node.deadline = "away", now + self.state.options.lost_seconds

    def settle(self, now: float) -> None:
        self.state.release_dependants(now)
        PlacementPass(self.state, self._served, now).run()

    def tick(self, now: float) -> None:
        state = self.state
        for node in state.nodes.values():
            node.advance(now)
            if now >= node.deadline:
                self._lapse(node, now)
        deadlines.lapse(state, now)
        self.nodes_unsaved |= self._speeds.learn(state.nodes.values())
        if now >= self._next_standby:
            self._next_standby = now + _STANDBY_SECONDS
            order_standbys(state, now)
        for task in stragglers(state, now):
            task.hurried = True
            grace = _MOVE_GRACE_SECONDS if task.job.request.checkpoint else 0.0
            state.orders.append(Order("evict", task.node or "", task.id, task.attempt, grace))

    def cancel(self, id: str, by: str, now: float) -> None:
        why = f"cancelled by {by}"
        task = self.state.tasks.get(id)
        if task and not task.job.request.units:
            self.state.end_task(task, "cancelled", CANCELLED, why, now)
        elif job := task.job if task else self.state.jobs.get(int(id)) if id.isdigit() else None:
            self.state.end_job(job, "cancelled", CANCELLED, why, now)

    def set_duty(self, duty: Mapping[str, float], now: float) -> None:
        for name in duty.keys() & self.state.nodes.keys():
            self.state.nodes[name].advance(now)
            self.state.nodes[name].duty = duty[name]

    def set_watts(self, watts: Mapping[str, float], now: float) -> None:
        for node in self.state.nodes.values():
            node.advance(now)
            node.watts = watts.get(node.name, 0.0)

    def expect(self, node: Node, now: float) -> None:
        node.expected_until = now + EXPECT_SECONDS
        node.announced = False

    def agent_connected(
        self, node: Node, attempts: Collection[tuple[str, int, float]], born: float, now: float
    ) -> None:
        """An agent that began at `born` has named the attempts that it holds, running or ended, with run times."""
        state = self.state
        held = {(id, attempt) for id, attempt, _ in attempts}
        node.advance(now)
        for missing in [task for task in node.tasks.values() if (task.id, task.attempt) not in held]:
            if born < (missing.started or 0):  # this agent would know it, had it arrived
                self.ended(missing, Ending("returned"), now)
            else:
                self._lose(missing, f"{node.name} crashed or was restarted", now)
        for id, attempt, run_seconds in attempts:
            task = state.tasks.get(id)
            if task is None or (task.node, task.attempt) != (node.name, attempt):
                state.orders.append(Order("kill", node.name, id, attempt))
                continue
            if task.state == "waiting":
                state.readopt(task, node, now)
            task.run_mark = task.saved_mark = node.run_clock - run_seconds
        node.expected_until, node.standby = 0.0, {}
        if node.state == "leaving":
            state.orders.append(Order("vacate", node.name, seconds=node.deadline - now))
            return
        node.state = "up"
        if not node.announced:
            node.announced = True
            state.orders.append(Order("running", node.name))

    def set_hardware(self, node: Node, memory_mb: int, arch: str, now: float) -> None:
        """Take what an agent found. Jobs that only this node might have suited may now suit none."""
        if (node.found_memory_mb, node.found_arch) != (memory_mb, arch):
            node.found_memory_mb, node.found_arch, self.nodes_unsaved = memory_mb, arch, True
            self.state.nodes_changed()
            lanes = [lane for owned in self.state.ready_jobs.lanes.values() for lane in owned.values()]
            unfit = [job for lane in lanes if not self.state.eligible_nodes(lane[0].shape) for job in lane]
            for job in [job for job in unfit if not job.request.cloud]:
                why = f"no node has the memory and architecture that it asks for; {node.name} is {arch}"
                self.state.end_job(job, "failed", CANNOT_RUN, f"{why} with {node.memory_mb} MB", now)

    def agent_disconnected(self, node: Node, now: float) -> None:
        if node.state == "up":
            node.state, node.deadline = "away", now + self.state.options.lost_seconds

    def agent_gone(self, node: Node, now: float) -> None:
        """The node has no agent."""
        if node.state != "off":
            self._lapse(node, now)

    def vacate(self, node: Node, reason: str, grace_seconds: float, now: float) -> None:
        node.expected_until = 0.0
        if node.state == "off":
            node.announced = False
            self.state.orders.append(Order("vacated", node.name))
            return
        node.deadline = min(node.deadline, now + grace_seconds) if node.state == "leaving" else now + grace_seconds
        node.state, node.reason, node.announced = "leaving", reason, False
        self.state.orders.append(Order("vacate", node.name, seconds=node.deadline - now))

    def leaving(self, node: Node, reason: str, grace_seconds: float, now: float) -> None:
        """The node stops of its own accord, or by its board's."""
        if node.state == "up":
            node.state, node.reason, node.deadline = "leaving", reason, now + grace_seconds

    def vacated(self, node: Node, frozen: Collection[str], now: float) -> None:
        if node.state == "leaving":
            self._take_back(node, f"was stopped ({node.reason})", now, but=frozen)
            self._switch_off(node, now)
            self.state.orders.append(Order("vacated", node.name))

    def current_task(self, node: Node, id: str, attempt: int) -> Task | None:
        """The task, unless the word comes from an attempt that has been given up."""
        task = node.tasks.get(id)
        return task if task and task.attempt == attempt else None

    def saved(self, task: Task, checkpoint: str, run_seconds: float, now: float) -> None:
        node = self.state.nodes[task.node or ""]
        node.advance(now)
        task.saved_gain += (run_seconds - task.saved_seconds) * (node.speed - 1)
        task.checkpoint, task.saved_seconds, task.saved_mark, task.crashes = checkpoint, run_seconds, node.run_clock, 0
        if task.save_asked is not None:
            task.job.checkpoint_cost, task.save_asked = now - task.save_asked, None
        self.state.changed_tasks.add(task)

    def ended(self, task: Task, ending: Ending, now: float) -> None:
        state, node = self.state, self.state.nodes[task.node or ""]
        seconds = state.release(task, now, ending.run_seconds)
        task.attempt += 1  # should the agent say all this again, it is not heard
        if ending.outcome == "exited":
            self._exited(task, node, ending, now)
        elif ending.outcome == "refused":
            self._refused(task, node, ending.why, now)
        elif ending.outcome == "returned":
            task.job.runtime.seconds = None
            task.node = None
            state.requeue(task)
        else:
            if ending.why:
                state.note(task, f"{node.name} {ending.why}")
            elif node.state != "up" and not ending.saved:
                self._explain_loss(task, f"{node.name} was stopped ({node.reason})", seconds)
            task.hurried &= not task.job.request.checkpoint
            state.restart(task)

    def _exited(self, task: Task, node: Node, ending: Ending, now: float) -> None:
        state, job = self.state, task.job
        if ending.exit_code == 0:
            if not task.checkpoint:
                self._speeds.record(task, node, ending.run_seconds)
            seconds = max(task.run_seconds, 1e-6)
            job.runtime.seconds = 0.8 * (job.runtime.seconds or seconds) + 0.2 * seconds
            node.last_runtime = job.runtime
            state.finish(task, "done", 0, "", now)
            return
        task.failures += 1
        job.failures += 1
        why = ending.why or f"exited with {ending.exit_code}"
        if task.failures <= job.request.retries and not ending.final:
            state.note(task, f"{why} on {node.name}; retry {task.failures} of {job.request.retries}")
            state.restart(task)
        else:
            self._fail(task, ending.exit_code, why, now)

    def _fail(self, task: Task, exit_code: int, why: str, now: float) -> None:
        self.state.finish(task, "failed", exit_code, why, now)
        if task.job.request.units:
            self.state.end_job(task.job, "cancelled", exit_code, f"chunk {task.id} failed", now)

    def _refused(self, task: Task, node: Node, why: str, now: float) -> None:
        """Other nodes are tried, but none is woken that is like this one."""
        state, job = self.state, task.job
        job.refusal_reason = f"{node.name} {why}"
        alike = (n for n in state.nodes.values() if n.state == "off" and n.spec.group == node.spec.group)
        job.shape = job.shape._replace(barred=job.shape.barred | {node.name, *(n.name for n in alike)})
        task.node = None
        state.requeue(task)
        if not (node.spec.rented or state.eligible_nodes(job.shape._replace(home=True))):
            state.end_job(job, "failed", CANNOT_RUN, job.refusal_reason, now)

    def _lapse(self, node: Node, now: float) -> None:
        if node.state == "leaving":
            self.vacated(node, (), now)
        elif node.state == "away":
            while node.tasks:
                self._lose(next(iter(node.tasks.values())), f"{node.name} crashed or was cut off", now)
            self._switch_off(node, now)
        elif node.state == "off" and node.tasks:
            self._take_back(node, f"stayed suspended for {self.state.options.frozen_hours:g} hours", now)

    def _switch_off(self, node: Node, now: float) -> None:
        node.advance(now)
        node.state, node.duty, node.pinned = "off", 0.0, ""
        node.deadline = now + self.state.options.frozen_hours * 3600 if node.tasks else 0.0
        self.nodes_unsaved |= bool(node.tasks)
        if node.announced:
            node.announced = False
            self.state.orders.append(Order("stopped", node.name))

    def _take_back(self, node: Node, what: str, now: float, but: Collection[str] = ()) -> None:
        for task in [task for task in node.tasks.values() if task.id not in but]:
            self._explain_loss(task, f"{node.name} {what}", self.state.release(task, now))
            self.state.restart(task)

    def _lose(self, task: Task, what: str, now: float) -> None:
        """Only a node that died while this host watched it counts against a task."""
        if task.state != "running":
            return
        state, node, job = self.state, self.state.nodes[task.node or ""], task.job
        was_alone = task.cores == node.spec.cores
        seconds = state.release(task, now)
        task.crashes += node.announced
        if node.announced and was_alone and task.crashes >= state.options.max_crashes:
            self._fail_poison_task(task, job, node, now)
        else:
            self._explain_loss(task, what, seconds)
            state.restart(task)

    def _fail_poison_task(self, task: Task, job: Job, node: Node, now: float) -> None:
        why = f"its node died under it {task.crashes} times, the last time {node.name} with no other task"
        self._fail(task, KILLED, f"{why}; if it uses much memory, submit it with a memory limit", now)
        job.poison_count += 1
        if job.poison_count >= 2:
            self.state.end_job(job, "cancelled", KILLED, "other tasks of this job killed their nodes", now)

    def _explain_loss(self, task: Task, what: str, seconds: float) -> None:
        request = task.job.request
        if task.checkpoint and (request.checkpoint or not request.prepare):
            self.state.note(task, f"{what}. It goes on from its last checkpoint, and no retry is used.")
            return
        cure = (
            "It had written no whole checkpoint." if request.checkpoint else _HOW_TO_CHECKPOINT[bool(request.command)]
        )
        lost = f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
        self.state.note(task, f"{what}, and {lost} of work were lost. It starts again, and no retry is used. {cure}")
