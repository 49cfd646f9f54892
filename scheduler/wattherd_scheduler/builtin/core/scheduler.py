"""The pure scheduler, which takes events and gives orders.

After any events, the engine calls `settle`, stores what has changed, and carries out `state.orders`.
"""

from collections.abc import Collection, Mapping, Sequence

from wattherd_scheduler.api.jobs import CANCELLED, CANNOT_RUN, Cause
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec, Shape
from wattherd_scheduler.builtin.core import gangs, planners
from wattherd_scheduler.builtin.core.gang_groups import gang_groups
from wattherd_scheduler.builtin.core.model import Job, Member, Node, Order, Task
from wattherd_scheduler.builtin.core.moves import find_stragglers, order_standbys
from wattherd_scheduler.builtin.core.placement import PlacementPass
from wattherd_scheduler.builtin.core.saving import Saving
from wattherd_scheduler.builtin.core.speeds import Speeds
from wattherd_scheduler.builtin.core.state import SchedulerState
from wattherd_scheduler.protocol.messages import Ending

TIMED_OUT, KILLED = 124, 137
EXPECT_SECONDS = 900.0
_MOVE_GRACE_SECONDS = 30.0
_STANDBY_SECONDS = 0.5


class Scheduler:
    """Has a method for each event. The time is passed in, and nothing here touches a socket or a disk."""

    def __init__(self, specs: Sequence[NodeSpec], options: EngineOptions) -> None:
        self.state = SchedulerState(options)
        self.nodes_unsaved = False
        """Whether something new about a node has yet to be stored."""
        self.saving = Saving(self.state)
        self._speeds = Speeds()
        self._last_served: dict[str, float] = {}
        """When each owner last had a task started."""
        self._next_standby = 0.0
        self.configure(specs, options, 0.0)

    def configure(self, specs: Sequence[NodeSpec], options: EngineOptions, now: float) -> None:
        state = self.state
        state.options = options
        for name in sorted(state.nodes.keys() - {spec.name for spec in specs}):
            for task in state.nodes[name].tasks.values():
                state.order("kill", task)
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
        """Give the nodes of restored tasks a while to show that they still run them."""
        for node in self.state.nodes.values():
            if node.members or (node.tasks and node.deadline <= now):
                node.state, node.deadline = "away", now + self.state.options.lost_seconds

    def settle(self, now: float) -> None:
        """Start every task that can start now."""
        self.state.dependencies.release(now)
        if self._speeds.has_first_news:
            self.nodes_unsaved |= self._speeds.learn(self.state.nodes.values())
        PlacementPass(self.state, self._last_served, now).run()

    def tick(self, now: float) -> None:
        """Do what is due with time: give up on silent nodes, learn speeds, and move stragglers."""
        state = self.state
        for node in state.nodes.values():
            node.advance(now)
            if now >= node.deadline:
                self._give_up_on(node, now)
        planners.expire_limits(state, now)
        self.saving.tick(now)
        self.nodes_unsaved |= self._speeds.learn(state.nodes.values())
        if now >= self._next_standby:
            self._next_standby = now + _STANDBY_SECONDS
            order_standbys(state, now)
        for task in find_stragglers(state, now):
            task.hurried = True
            state.order("evict", task, _MOVE_GRACE_SECONDS if task.job.request.checkpoint else 0.0)

    def cancel(self, id: str, by: str, now: float) -> None:
        why = f"cancelled by {by}"
        task = self.state.tasks.get(id)
        if task and not task.job.request.units:
            self.state.end_task(task, "cancelled", CANCELLED, why, now)
        elif task:  # divisible work is of no use with a chunk missing
            self.state.end_job(task.job, "cancelled", CANCELLED, why, now)
        elif id.isdigit() and (job := self.state.jobs.get(int(id))):
            self.state.end_job(job, "cancelled", CANCELLED, why, now)

    def set_duty(self, duty: Mapping[str, float], now: float) -> None:
        for name in duty.keys() & self.state.nodes.keys():
            self.state.nodes[name].advance(now)
            self.state.nodes[name].duty = duty[name]

    def set_watts(self, watts: Mapping[str, float], now: float) -> None:
        for node in self.state.nodes.values():
            node.advance(now)
            node.watts = watts.get(node.name, 0.0)

    def set_card_watts(self, node: Node, watts: dict[str, float], now: float) -> None:
        """Take what each task's cards draw."""
        node.advance(now)
        node.card_watts = watts

    def expect(self, node: Node, now: float) -> None:
        """Take note that the node is being woken."""
        node.expected_until = now + EXPECT_SECONDS
        node.announced = False

    def agent_connected(
        self, node: Node, attempts: Collection[tuple[str, int, float]], agent_started: float, now: float
    ) -> None:
        """Reconcile the node's tasks with the attempts that its agent holds, each as id, number and run time."""
        state = self.state
        held = {(id, attempt) for id, attempt, _ in attempts}
        node.advance(now)
        gangs.reconcile(state, node, held, now)
        for missing in [task for task in node.tasks.values() if (task.id, task.attempt) not in held]:
            if agent_started < (missing.started or 0):  # this agent would know it, had it arrived
                self.ended(missing, Ending("returned"), now)
            else:
                self._lose(missing, f"{node.name} crashed or was restarted", now)
        for id, attempt, run_seconds in attempts:
            if gangs.current_member(node, id, attempt):
                continue
            task = state.tasks.get(id)
            if task is None or (task.node, task.attempt) != (node.name, attempt):
                state.orders.append(Order("kill", node.name, id, attempt))
                continue
            if task.state == "waiting":
                state.readopt(task, node, now)
            task.run_mark = task.saved_mark = node.run_clock - run_seconds
        gangs.repeat_orders(state, node)
        node.expected_until, node.standby = 0.0, {}
        if node.state == "leaving":
            state.orders.append(Order("vacate", node.name, seconds=node.deadline - now))
            return
        node.state = "up"
        self.saving.node_up(node)
        if not node.announced:
            node.announced = True
            state.orders.append(Order("running", node.name))

    def set_hardware(self, node: Node, memory_mb: int, arch: str, now: float) -> None:
        """Take the memory and architecture that an agent found, and fail the jobs that now suit no node."""
        if (node.found_memory_mb, node.found_arch) != (memory_mb, arch):
            node.found_memory_mb, node.found_arch = memory_mb, arch
            self._note_hardware()
            why = f"no node has the memory and architecture that it asks for; {node.name} is {arch}"
            self._fail_unfit_jobs(f"{why} with {node.memory_mb} MB", now)

    def set_cards(self, node: Node, models: Sequence[str], missing: int, now: float) -> None:
        """Take the cards that an agent found. While some are missing, their jobs wait for them and do not fail."""
        node.missing_cards = missing
        if not missing and tuple(models) != node.found_cards:
            node.found_cards = tuple(models)
            self._note_hardware()
            has = ", ".join(sorted(set(models)))
            self._fail_unfit_jobs(f"no node has the cards that it asks for; {node.name} has {has}", now)

    def _note_hardware(self) -> None:
        self.nodes_unsaved = True
        self.state.nodes_changed()

    def _fail_unfit_jobs(self, why: str, now: float) -> None:
        groups = [jobs for by_shape in self.state.ready_jobs.by_owner.values() for jobs in by_shape.values()]
        unfit = [job for jobs in groups if not self._can_ever_run(jobs[0].shape) for job in jobs]
        for job in [job for job in unfit if not job.request.cloud]:
            self.state.end_job(job, "failed", CANNOT_RUN, why, now)

    def _can_ever_run(self, shape: Shape) -> bool:
        nodes = self.state.eligible_nodes(shape)
        return bool(gang_groups(shape, nodes) if shape.width > 1 else nodes)

    def agent_disconnected(self, node: Node, now: float) -> None:
        if node.state == "up":
            node.state, node.deadline = "away", now + self.state.options.lost_seconds

    def keep_waiting(self, node: Node, seconds: float, now: float) -> None:
        """Leave a disconnected node its tasks for at least so much longer, since it is known to be running them."""
        if node.state == "away":
            node.deadline = max(node.deadline, now + seconds)

    def agent_gone(self, node: Node, now: float) -> None:
        """Give up the tasks of a node that answers and has no agent."""
        if node.state != "off":
            self._give_up_on(node, now)

    def vacate(self, node: Node, reason: str, grace_seconds: float, now: float) -> None:
        node.expected_until = 0.0
        if node.state == "off":
            node.announced = False
            self.state.orders.append(Order("vacated", node.name))
            return
        node.deadline = min(node.deadline, now + grace_seconds) if node.state == "leaving" else now + grace_seconds
        node.state, node.reason, node.announced = "leaving", reason, False
        self.saving.node_leaving(node, now)
        self.state.orders.append(Order("vacate", node.name, seconds=node.deadline - now))

    def leaving(self, node: Node, reason: str, grace_seconds: float, now: float) -> None:
        """Take note that the node is stopping of its own accord, or by its board's."""
        if node.state == "up":
            node.state, node.reason, node.deadline = "leaving", reason, now + grace_seconds
            self.saving.node_leaving(node, now)

    def vacated(self, node: Node, frozen: Collection[str], now: float) -> None:
        """Take a leaving node's tasks back, except those that are frozen on it, and count it as off."""
        if node.state == "leaving":
            self._take_back(node, f"was stopped ({node.reason})", now, keep=frozen)
            self._switch_off(node, now)
            self.state.orders.append(Order("vacated", node.name))

    def current_task(self, node: Node, id: str, attempt: int) -> Task | None:
        """Return the node's task of this id, or None if the attempt has been given up."""
        task = node.tasks.get(id)
        return task if task and task.attempt == attempt else None

    def saved(self, task: Task, checkpoint: str, run_seconds: float, now: float, cost: float | None = None) -> None:
        """Record a task's new checkpoint, which took `cost` seconds if that is known."""
        node = self.state.node_of(task)
        node.advance(now)
        task.saved_gain += (run_seconds - task.saved_seconds) * (node.speed - 1)
        task.checkpoint, task.saved_seconds, task.saved_mark, task.crashes = checkpoint, run_seconds, node.run_clock, 0
        self.saving.saved(task, cost, now)
        self.state.changed_tasks.add(task)

    def ended(self, task: Task, ending: Ending, now: float) -> None:
        """Finish or requeue a task, according to how its attempt ended."""
        state, node = self.state, self.state.node_of(task)
        peer_loss = task.peers and gangs.what_broke(task)
        seconds = state.release(task, now, ending.run_seconds)
        task.attempt += 1  # should the agent say all this again, it is not heard
        must_restart, task.must_restart = task.must_restart or ending.outcome == "requeued", False
        if must_restart:
            task.saved_seconds = 0.0  # its time limit begins anew
            state.restart(task)
        elif ending.outcome == "exited":
            if task.job.request.limits and "batch" not in node.features:
                state.note(task, f"{node.name} had an older agent, which did not pass on the umask and the limits")
            self._exited(task, node, ending, now)
        elif ending.outcome == "refused":
            self._refused(task, node, ending.why, now)
        elif ending.outcome == "returned":
            task.job.runtime.seconds = None
            task.node = None
            state.requeue(task)
        elif not self._fail_if_not_requeued(task, peer_loss or _why_evicted(node, ending), now):
            if ending.why and not peer_loss:
                state.note(task, f"{node.name} {ending.why}")
            if ending.saved:
                self.saving.left_saved(task, node, seconds, now)
            elif peer_loss or node.state != "up" or task.leave_asked is not None:
                self.saving.lost(task, node, peer_loss or _what_stopped(node), seconds, now)
            if task.job.request.checkpoint:
                task.hurried = False  # it loses nothing by another move
            state.restart(task)

    def member_ended(self, member: Member, ending: Ending, now: float) -> None:
        """Take note that a gang has left one of its other nodes. Its first node says how the attempt has ended."""
        gangs.lose_member(self.state, member, "", now)
        if ending.outcome == "refused":
            self._bar(member.task.job, member.node, ending.why, now)

    def _exited(self, task: Task, node: Node, ending: Ending, now: float) -> None:
        state, job = self.state, task.job
        if ending.exit_code == 0:
            if not task.checkpoint:
                self._speeds.record(task, node, ending.run_seconds)
            seconds = max(task.run_seconds, 1e-6)
            state.run_times.record(job, task.saved_seconds + ending.run_seconds)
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
            self._fail(task, ending.exit_code, why, now, _cause_of(ending))

    def _fail_if_not_requeued(self, task: Task, what: str, now: float) -> bool:
        """Fail a task that has lost its node, if it must not begin again. Return whether it was failed."""
        if task.job.request.requeue or (
            task.checkpoint and (task.job.request.checkpoint or not task.job.request.prepare)
        ):
            return False
        rest = "and it was submitted with --no-requeue; wattherd requeue runs it again"
        self._fail(task, 1, what if task.job.request.terminal else f"{what}, {rest}", now, "node")
        return True

    def _fail(self, task: Task, exit_code: int, why: str, now: float, cause: Cause = "") -> None:
        self.state.finish(task, "failed", exit_code, why, now, cause)
        if task.job.request.units:
            self.state.end_job(task.job, "cancelled", exit_code, f"chunk {task.id} failed", now)

    def _refused(self, task: Task, node: Node, why: str, now: float) -> None:
        """Try a task on other nodes after this one could not start it."""
        task.node = None
        self.state.requeue(task)
        self._bar(task.job, node, why, now)

    def _bar(self, job: Job, node: Node, why: str, now: float) -> None:
        """Keep a job off a node that could not start it, and wake no node that is like this one."""
        state = self.state
        job.refusal_reason = f"{node.name} {why}"
        alike = (n for n in state.nodes.values() if n.state == "off" and n.spec.group == node.spec.group)
        job.shape = job.shape._replace(barred=job.shape.barred | {node.name, *(n.name for n in alike)})
        state.ready_jobs.update(job)
        if not (node.spec.rented or self._can_ever_run(job.shape._replace(home=True))):
            state.end_job(job, "failed", CANNOT_RUN, job.refusal_reason, now)

    def _give_up_on(self, node: Node, now: float) -> None:
        if node.state == "leaving":
            self.vacated(node, (), now)
        elif node.state == "away":
            gangs.lose_members(self.state, node, "crashed or was cut off", now)
            while node.tasks:
                self._lose(next(iter(node.tasks.values())), f"{node.name} crashed or was cut off", now)
            self._switch_off(node, now)
        elif node.state == "off" and node.tasks:
            self._take_back(node, f"stayed suspended for {self.state.options.frozen_hours:g} hours", now)

    def _switch_off(self, node: Node, now: float) -> None:
        node.advance(now)
        node.state, node.duty, node.pinned, node.missing_cards = "off", 0.0, "", 0
        node.deadline = now + self.state.options.frozen_hours * 3600 if node.tasks else 0.0
        if node.tasks:
            self.nodes_unsaved = True
        if node.announced:
            node.announced = False
            self.state.orders.append(Order("stopped", node.name))

    def _take_back(self, node: Node, what: str, now: float, keep: Collection[str] = ()) -> None:
        gangs.lose_members(self.state, node, what, now)
        for task in [task for task in node.tasks.values() if task.id not in keep]:
            if task.state == "running":  # the failure of a chunk ends the others
                seconds = self.state.release(task, now)
                if not self._fail_if_not_requeued(task, f"{node.name} {what}", now):
                    self.saving.lost(task, node, f"{node.name} {what}", seconds, now)
                    self.state.restart(task)

    def _lose(self, task: Task, what: str, now: float) -> None:
        """Restart a task whose node died. The crash counts against it only if this host saw the node running."""
        if task.state != "running":
            return
        state, node, job = self.state, self.state.node_of(task), task.job
        was_alone = task.cores == node.spec.cores
        seconds = state.release(task, now)
        if node.announced:
            task.crashes += 1
        if node.announced and was_alone and task.crashes >= state.options.max_crashes:
            self._fail_poison_task(task, job, node, now)
        elif not self._fail_if_not_requeued(task, what, now):
            self.saving.lost(task, node, what, seconds, now, is_stop=False)
            state.restart(task)

    def _fail_poison_task(self, task: Task, job: Job, node: Node, now: float) -> None:
        """Fail a task that keeps crashing its node, and cancel its job if it is the second such."""
        why = f"its node died under it {task.crashes} times, the last time {node.name} with no other task"
        self._fail(task, KILLED, f"{why}; if it uses much memory, submit it with a memory limit", now, "node")
        job.poison_count += 1
        if job.poison_count >= 2:
            self.state.end_job(job, "cancelled", KILLED, "other tasks of this job killed their nodes", now)


def _why_evicted(node: Node, ending: Ending) -> str:
    has_own_cause = ending.why and node.state == "up"
    return f"{node.name} {ending.why}" if has_own_cause else _what_stopped(node)


def _what_stopped(node: Node) -> str:
    return f"{node.name} was about to be stopped" if node.state == "up" else f"{node.name} was stopped ({node.reason})"


def _cause_of(ending: Ending) -> Cause:
    """Return what ended a failed attempt. A command's own exit, with whatever status, comes with no `why`."""
    if ending.final:
        return "time_limit" if ending.exit_code == TIMED_OUT else "memory"
    return "signal" if ending.why and ending.exit_code > 128 else ""
