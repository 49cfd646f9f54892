"""A gang's attempt on a node other than its first: it holds the room, runs the ranks, and answers the first node."""

from __future__ import annotations

import contextlib
import os
import queue
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from wattherd_scheduler.agent import batch, checkpoint
from wattherd_scheduler.agent.attempt import AgentContext, AgentJob, Attempt, AttemptEnd
from wattherd_scheduler.agent.cards import SELECTORS
from wattherd_scheduler.agent.cli import ZIPAPP
from wattherd_scheduler.agent.gang import handshake, remote_shell, variables
from wattherd_scheduler.agent.gang.folder import GangFolder
from wattherd_scheduler.agent.gang.link import Link, PeerLost
from wattherd_scheduler.agent.launch import TERM_SECONDS, chown_tree, spawn
from wattherd_scheduler.protocol import gang
from wattherd_scheduler.protocol.messages import Ending, Message, RunTask, Signal
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.throttle import Tree
from wattherd_scheduler.throttle.proc import send
from wattherd_scheduler.util import archive

_AWAIT_SECONDS = 120.0
_LOOK_SECONDS = 0.05
_CLOCK_SAMPLES = 25
_OWN_VARIABLES = ("WATTHERD_NODE", "USER", "LOGNAME", "HOME", *SELECTORS, *variables.of_node("", 0))


class MemberAttempt(Attempt):
    """Its one process is the server of the remote shell, so the ranks are throttled, counted and ended as any task."""

    _link: Link | None = None
    _gang_folder: GangFolder | None = None
    _sent: Path | None = None
    """The file of the last answer, which is deleted at the next request."""
    _failure: Ending | None = None

    def __init__(self, context: AgentContext, job: AgentJob, order: RunTask) -> None:
        super().__init__(context, job, order, None)
        assert order.gang
        self._nodes = order.gang
        self._place = [name for name, _ in order.gang].index(context.name)
        self._secret = handshake.new_secret()
        self._clock_offsets: deque[float] = deque(maxlen=_CLOCK_SAMPLES)

    def begin(self, folder: str, task_variables: dict[str, str]) -> Tree:
        assert self._link
        secret = handshake.new_secret()
        own = {**self.environment, **variables.of_node(self.context.name, self._place)}
        with handshake.listen(self._nodes[self._place][1]) as server:
            command = remote_shell.command(sys.executable, str(ZIPAPP), "serve", str(server.fileno()), *_OWN_VARIABLES)
            options: dict[str, Any] = {"env": {**own, remote_shell.SECRET_VARIABLE: secret}}
            options.update(low_priority=self.context.settings.low_priority, pass_fds=[server.fileno()])
            tree = spawn(self.context.throttle, self.account, command, folder, self.job.fields, **options)
            self._link.send(gang.Joined(server.getsockname()[1], secret))
        assert tree.process.stdout
        self._pipe, self.pid = tree.process.stdout, tree.process.pid
        os.set_blocking(self._pipe.fileno(), False)
        self.poll.register(self._pipe, select.POLLIN)
        return tree

    def step(self, ready: dict[int, int]) -> AttemptEnd | None:
        assert self._link
        if self._pipe.fileno() in ready and self.output.read(self._pipe.fileno()) is False:
            return AttemptEnd("evicted", why="lost the process that starts its ranks")
        while not self._link.inbox.empty():
            self._serve(self._link, self._link.inbox.get())
        return AttemptEnd("evicted") if self._link.is_lost else None

    def release(self, end: AttemptEnd) -> None:
        assert self.tree
        assert self._link
        if end.final:
            self._failure = Ending(end.outcome, end.exit_code, end.why, final=True)
            self._link.send_pace()
        if end.final or end.outcome == "cancelled":
            self.terminate(self._pipe.fileno())
        self.tree.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.tree.process.wait(TERM_SECONDS)
        self._pipe.close()

    def finish(self, end: AttemptEnd, outputs: Path | None = None) -> None:
        if self._link:
            self._link.close()
        if self._sent:
            self._sent.unlink(missing_ok=True)
        super().finish(end, outputs)
        if self._gang_folder:
            self._gang_folder.remove()

    def evict(self, deadline: float, freeze: bool, may_finish: bool, keeps_duty: bool = False) -> None:
        super().evict(deadline, False, may_finish, keeps_duty)
        if self._link:
            self._link.send_pace()

    def new_folder(self, name: str) -> Path:
        assert self._gang_folder
        return self._gang_folder.make(name)

    def _supervise(self) -> AttemptEnd:
        account, _ = self.job.identify(self.context)
        connection = self._await_first_node()
        if connection is None:
            return AttemptEnd("returned")
        spool = self.context.home.spool
        self._link = Link(self._nodes[0][0], connection, spool, self._own_pace, self._take_pace, self._wake)
        try:
            join = self._link.receive()
        except PeerLost:
            return AttemptEnd("returned")
        assert isinstance(join, gang.Join)
        self._gang_folder = GangFolder(join.folder, self.context.home)
        if self._gang_folder.is_own:
            self._gang_folder.write_remote_shell(account)
        return super()._supervise()

    def _await_first_node(self) -> socket.socket | None:
        """Return the first node's connection. The port is open only until then."""
        admitted: queue.SimpleQueue[socket.socket] = queue.SimpleQueue()

        def admit(connection: socket.socket) -> None:
            with contextlib.suppress(OSError):
                handshake.admit(connection, self._secret)
                admitted.put(connection)

        with handshake.listen(self._nodes[self._place][1]) as server:
            server.settimeout(_LOOK_SECONDS)
            listening = gang.Listening(*self.report.key, server.getsockname()[1], self._secret)
            self.context.outbox.record(self.report, listening)
            while admitted.empty():
                if self._is_cancelled or self.deadline or time.monotonic() > self.arrived + _AWAIT_SECONDS:
                    return None
                with contextlib.suppress(OSError):
                    threading.Thread(target=admit, args=(server.accept()[0],), daemon=True).start()
        return admitted.get()

    def _lay_out_inputs(self) -> Path:
        assert self._gang_folder
        if self._gang_folder.is_own:
            super()._lay_out_inputs()
            self._gang_folder.note_laid_out("task")
        return self._gang_folder.path

    def _pack_outputs(self, end: AttemptEnd) -> tuple[AttemptEnd, Path | None]:
        """Pack nothing, since the first node collects the outputs."""
        return end, None

    def _watch(self, tree: Tree) -> AttemptEnd | None:
        """Watch only the memory and the node's own deadline. The first node sees to the time limit and to saving."""
        if self._is_cancelled:
            return AttemptEnd("cancelled")
        if (deadline := self.deadline) and time.monotonic() >= deadline:
            return AttemptEnd("evicted")
        return self._check_memory(tree)

    def _own_pace(self) -> gang.Pace:
        now, deadline = time.monotonic(), self.deadline
        leave_in = None if deadline is None else max(0.0, deadline - now)
        return gang.Pace(now, self.context.throttle.duty, None, leave_in, self._may_finish, self._failure)

    def _take_pace(self, pace: gang.Pace) -> None:
        """Follow the first node's duty and clock. The message that was quickest on its way tells the clock best."""
        self._clock_offsets.append(time.monotonic() - pace.clock)
        if (tree := self.tree) and not self._is_cancelled:
            tree.align(min(self._clock_offsets), pace.duty)
            if pace.held_at != tree.own_duty:
                tree.hold_at(pace.held_at)

    def _ranks(self) -> list[int]:
        assert self.tree
        return [pid for pid in self.tree.pids() if pid != self.pid]

    def _serve(self, link: Link, request: Message) -> None:
        if isinstance(request, Signal):
            batch.send_signal(request.name, request.target, self.pid, self._ranks())
        elif isinstance(request, gang.AskToSave):
            send(checkpoint.listeners(self._ranks()), signal.SIGUSR1)
        else:
            if self._sent:
                self._sent.unlink(missing_ok=True)
            answer = self._answer(request)
            self._sent = answer.file
            link.send(answer)

    def _answer(self, request: Message) -> Message:
        if isinstance(request, gang.Collect):
            return self._collect(request)
        if isinstance(request, gang.Spread):
            self._lay_out_checkpoint(request)
        return self._survey(isinstance(request, gang.Survey) and request.clears_marker)

    def _lay_out_checkpoint(self, request: gang.Spread) -> None:
        assert self._gang_folder
        if request.file is None:
            raise NodeError("was not sent the checkpoint")
        with request.file.open("rb") as file:
            request.file.unlink()
            if self._gang_folder.is_own:
                archive.unpack(file, path := self.new_folder("checkpoint"))
                chown_tree(self.account, path)
                self._gang_folder.note_laid_out("checkpoint")

    def _survey(self, clears_marker: bool) -> gang.Surveyed:
        assert self._gang_folder
        path, ranks = self._gang_folder.path / "checkpoint", self._ranks()
        has_folder = self._gang_folder.has("checkpoint")
        if has_folder and clears_marker:
            with contextlib.suppress(OSError):
                (path / checkpoint.DONE).unlink()
        return gang.Surveyed(
            files=checkpoint.scan(path) if has_folder else {},
            is_writing=checkpoint.is_written_in(path, ranks),
            has_listeners=bool(checkpoint.listeners(ranks)),
            is_ending=self.context.is_ending.is_set(),
        )

    def _collect(self, request: gang.Collect) -> gang.Collected:
        folder = self._gang_folder
        if not (folder and folder.has(request.part)):
            return gang.Collected(unmatched=request.patterns)
        unchanged, deleted = folder.compare(request.part)
        try:
            file, unmatched = self.pack(folder.path / request.part, request.patterns, self.account.uid, unchanged)
        except OSError as error:
            return gang.Collected(error=str(error))
        return gang.Collected(deleted, sorted(unmatched), file=file)
