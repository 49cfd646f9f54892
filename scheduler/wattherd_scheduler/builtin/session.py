"""Turns an agent's messages into the scheduler's events, and the scheduler's orders into messages."""

import json
import logging

from wattherd_scheduler.builtin.core import gangs
from wattherd_scheduler.builtin.core.model import Job, Node, Order, Task
from wattherd_scheduler.builtin.core.scheduler import Scheduler
from wattherd_scheduler.builtin.store.queue import QueueStore
from wattherd_scheduler.protocol import messages
from wattherd_scheduler.protocol.channel import Channel
from wattherd_scheduler.protocol.gang import Introduce, Listening
from wattherd_scheduler.protocol.hardware import HardwareReport
from wattherd_scheduler.protocol.messages import Hello, Message
from wattherd_scheduler.transport.connection import AgentConnection, Disconnected, IncompatibleAgent, NoAgent

log = logging.getLogger(__name__)
_CHECKPOINT_KINDS = ("state", "folder", "image")
_LINK_BYTES_PER_SECOND = 100e6
"""A checkpoint's way to the host is reckoned at the speed of gigabit Ethernet."""
_LOG_ATTEMPTS = 10
"""A task's log holds at most so many attempts' full allowance."""
INCOMPATIBLE_SECONDS = 150.0
"""The tasks of an agent that cannot be used are left to it for so long after each sign of life."""


class AgentSessions:
    """The sessions with all the agents that have said hello. Only the engine's thread may use them."""

    def __init__(self, scheduler: Scheduler, store: QueueStore) -> None:
        self._scheduler = scheduler
        self._nodes = scheduler.state.nodes
        self._store = store
        self._sessions: dict[str, AgentSession] = {}

    def receive(
        self,
        connection: AgentConnection,
        is_current: bool,
        channel: Channel | None,
        messages: list[Message],
        now: float,
    ) -> None:
        """Apply what came from a connection. One that is not current belongs to a node that has left the site."""
        name = connection.spec.name
        node = self._nodes[name] if is_current else None
        for message in messages:
            if isinstance(message, Disconnected):
                self._end_session(name, channel, now)
            elif node and isinstance(message, NoAgent):
                self._scheduler.agent_gone(node, now)
            elif node and isinstance(message, IncompatibleAgent):
                self._scheduler.keep_waiting(node, INCOMPATIBLE_SECONDS, now)
            elif node and channel:
                if isinstance(message, Hello):
                    self._sessions[name] = AgentSession(connection, channel, node, self._scheduler, self._store)
                session = self._sessions.get(name)
                if session and session.channel is channel:
                    session.receive(message, now)
            if message.file:
                message.file.unlink(missing_ok=True)

    def replace_outdated_agents(self, now: float) -> None:
        """Replace each outdated agent that has no task. Its node counts as disconnected at once, so it gets none."""
        for name, session in [each for each in self._sessions.items() if each[1].connection.is_outdated]:
            node, connection = self._nodes.get(name), session.connection
            is_idle = node and node.state == "up" and not node.used_cores
            if is_idle and session.channel is connection.channel and not connection.spec.rented:
                self._end_session(name, session.channel, now)
                connection.replace_agent()

    def take_orders(self) -> None:
        """Make the messages for the scheduler's orders. They wait for `flush`."""
        state = self._scheduler.state
        orders, state.orders = state.orders, []
        for order in orders:
            if session := self._sessions.get(order.node):
                session.carry_out(order)
        for session in self._sessions.values():
            session.add_arguments()

    def unsent_tasks(self) -> set[tuple[str, str]]:
        """Return the node and the id of each task whose start waits for `flush`."""
        return {(name, id) for name, session in self._sessions.items() for id in session.unsent_tasks()}

    def flush(self, ended: list[Job]) -> None:
        for session in self._sessions.values():
            session.flush(ended)

    def _end_session(self, name: str, channel: Channel | None, now: float) -> None:
        session = self._sessions.get(name)
        if session and session.channel is channel:
            del self._sessions[name]
            if name in self._nodes:
                self._scheduler.agent_disconnected(self._nodes[name], now)


class AgentSession:
    """The exchange over one channel, from the agent's hello on."""

    def __init__(
        self, connection: AgentConnection, channel: Channel, node: Node, scheduler: Scheduler, store: QueueStore
    ) -> None:
        self.channel = channel
        self.connection = connection
        self._node = node
        self._scheduler = scheduler
        self._store = store
        self._has_failed = False
        self._unsent: list[Message] = []
        self._calls: dict[int, list[messages.RunTask]] = {}
        """The unsent messages that have yet to get their function's arguments, by job."""
        self._described_jobs: set[int] = set()
        self._droppable: list[tuple[str, int]] = []

    def receive(self, message: Message, now: float) -> None:
        """Apply a message. If that fails, ignore the rest and disconnect, so that the agent sends them all again."""
        if self._has_failed:
            return
        try:
            self._apply(message, now)
            if self._node.members:
                self._apply_to_member(message, now)
        except (KeyError, TypeError, ValueError, OverflowError, OSError) as error:
            log.warning("%s: cannot take its %r message", self._node.name, message.KIND, exc_info=True)
            self.connection.error = f"a message from its agent could not be taken: {error!r}"
            self._has_failed = True
            self.channel.close()

    def carry_out(self, order: Order) -> None:
        """Make the messages of an order for a task. `AgentConnections` carries out those for whole nodes."""
        if order.verb == "run":
            if task := self._scheduler.current_task(self._node, order.task, order.attempt):
                self._run(task)
            elif member := gangs.current_member(self._node, order.task, order.attempt):
                self._run(member.task)
        elif order.verb == "introduce":
            if task := self._scheduler.current_task(self._node, order.task, order.attempt):
                members = [member for member in task.members if member.port]
                self._unsent += [Introduce(task.id, task.attempt, m.node.name, m.port, m.secret) for m in members]
        elif order.verb == "kill":
            self._droppable.append((order.task, order.attempt))
        elif order.verb in ("evict", "notice"):
            keeps_duty = True if order.verb == "notice" else None
            self._unsent.append(messages.Evict(order.task, order.attempt, order.seconds, keeps_duty))
        elif order.verb == "save":
            self._unsent.append(messages.Save(order.task, order.attempt, order.seconds))
        elif order.verb == "signal":
            self._unsent.append(messages.Signal(order.task, order.attempt, *order.signal))
        elif order.verb == "describe":
            self._describe_again(int(order.task))
        elif order.verb == "standby" and (job := self._scheduler.state.jobs.get(int(order.task))):
            self._describe(job)
            self._unsent.append(messages.Standby(job.number))

    def add_arguments(self) -> None:
        """Give the new calls their arguments, with one query for each job."""
        for job, calls in list(self._calls.items()):
            for call, data in zip(calls, self._store.arguments(job, [call.number for call in calls]), strict=True):
                call.data = data
            del self._calls[job]

    def unsent_tasks(self) -> list[str]:
        return [message.task for message in self._unsent if isinstance(message, messages.RunTask)]

    def flush(self, ended: list[Job]) -> None:
        """Send what waited for the commit, and let the agent forget what is now on the host's disk."""
        unsent, self._unsent = self._unsent, []
        jobs = [job.number for job in ended if job.number in self._described_jobs]
        if self._droppable or jobs:
            unsent.append(messages.Drop(self._droppable, jobs))
            self._droppable = []
            self._described_jobs.difference_update(jobs)
        if unsent:
            self.channel.send(unsent)

    def _run(self, task: Task) -> None:
        job, files = task.job, self._store.files
        self._describe(job)
        checkpoint = task.checkpoint if task.node == self._node.name else ""  # a gang's first node passes it on
        if checkpoint:
            self._unsent.append(messages.JobFile(checkpoint, files.checkpoint(job.number, checkpoint)))
        message = messages.RunTask(
            *(task.id, task.attempt, job.number, task.number, task.restarts, task.saved_seconds, task.text, task.input),
            stop=task.number + int(task.size) if job.request.units else None,
            checkpoint=checkpoint or None,
            file=files.input(job.number, task.input.key) if task.input else None,
        )
        if not job.request.command:
            self._calls.setdefault(job.number, []).append(message)
        if task.peers:
            nodes = self._scheduler.state.nodes
            names = (task.node or "", *task.peers)
            message.gang = [(name, nodes[name].spec.peer_address if name in nodes else "") for name in names]
        self._unsent.append(message)

    def _describe_again(self, number: int) -> None:
        """Send a job's changed options, if the agent has the old ones."""
        job = self._scheduler.state.jobs.get(number)
        if job and (number in self._described_jobs or any(task.job is job for task in self._node.all_tasks)):
            self._described_jobs.discard(number)
            self._describe(job)

    def _describe(self, job: Job) -> None:
        """Send a job's options, input files and function, unless the agent has them already."""
        if job.number in self._described_jobs:
            return
        environment, function = self._store.payload(job)
        fields = job.request.for_node(self.connection.options.checkpoint_seconds)
        fields |= {"job": job.number, "environment": json.loads(environment)}
        for key in {file.key for file in job.request.inputs}:
            self._unsent.append(messages.JobFile(key, self._store.files.input(job.number, key)))
        self._unsent.append(messages.DescribeJob(fields, function))
        self._described_jobs.add(job.number)

    def _apply(self, message: Message, now: float) -> None:
        scheduler, node = self._scheduler, self._node
        match message:
            case messages.Ended():
                if task := scheduler.current_task(node, message.task, message.attempt):
                    self._end(task, message, now)
                self._droppable.append(message.key)
            case messages.Log() if task := scheduler.current_task(node, message.task, message.attempt):
                self._add_log(task, message)
            case messages.Checkpoint() if task := scheduler.current_task(node, message.task, message.attempt):
                self._keep_checkpoint(task, message, now)
            case messages.Heartbeat():
                node.pinned, node.can_dump = message.pinned, message.can_dump
                for id, attempt, progress in message.progress:
                    if task := scheduler.current_task(node, id, attempt):
                        task.progress = progress
            case HardwareReport():
                scheduler.set_card_watts(node, message.watts_by_holder(), now)
                scheduler.set_cards(node, [card.model for card in message.cards], message.missing_cards, now)
            case messages.Hello():
                self._take_features(message)
                scheduler.agent_connected(node, message.attempts, now - message.age, now)
                scheduler.set_hardware(node, message.memory_mb, message.arch, now)
                scheduler.set_duty({node.name: self.connection.duty}, now)
            case messages.Leaving():
                scheduler.leaving(node, message.reason, message.grace, now)
            case messages.Vacated():
                scheduler.vacated(node, set(message.frozen), now)

    def _apply_to_member(self, message: Message, now: float) -> None:
        match message:
            case messages.Ended() if member := gangs.current_member(self._node, *message.key):
                self._scheduler.member_ended(member, message.ending, now)
            case Listening() if member := gangs.current_member(self._node, *message.key):
                gangs.listening(self._scheduler.state, member, message.port, message.secret)

    def _take_features(self, hello: Hello) -> None:
        """Note what the agent can do, and send it the jobs that may have been changed while it was away."""
        self._node.features = frozenset(hello.features)
        for job in {task.job for task in self._node.tasks.values() if "steering" in task.job.shape.features}:
            self._describe(job)

    def _add_log(self, task: Task, message: messages.Log) -> None:
        """Store the part of the output that the host does not have yet."""
        data = message.data[max(0, task.log_size - task.log_start - message.offset) :]
        if data and task.log_size < _LOG_ATTEMPTS * self.connection.options.log_mb * (1 << 20):
            self._store.add_log(task, data)
            self._scheduler.state.changed_tasks.add(task)

    def _keep_checkpoint(self, task: Task, message: messages.Checkpoint, now: float) -> None:
        if message.file and message.kind in _CHECKPOINT_KINDS:
            files, name = self._store.files, f"{message.file.name}.{message.kind}"
            size = message.file.stat().st_size
            files.keep(message.file, task.job.number, files.checkpoint(task.job.number, name))
            self._store.supersede_checkpoint(task)
            cost = message.cost and message.cost + size / _LINK_BYTES_PER_SECOND
            self._scheduler.saved(task, name, message.seconds, now, None if self._node.spec.rented else cost)
            if message.progress is not None:
                task.progress = message.progress

    def _end(self, task: Task, message: messages.Ended, now: float) -> None:
        if message.file:
            files = self._store.files
            files.keep(message.file, task.job.number, files.outputs(task.job.number, task.number))
            task.has_outputs = True
        self._scheduler.ended(task, message.ending, now)
        if task.ended is not None:
            self._store.supersede_checkpoint(task)
            if message.data:
                self._store.add_result(task, message.data)
