"""One attempt at a task, from its folders to its report. Commands and functions differ in how they save their work."""

from __future__ import annotations

import contextlib
import logging
import os
import select
import shutil
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from wattherd_scheduler.agent import batch
from wattherd_scheduler.agent.cards import CardPool
from wattherd_scheduler.agent.launch import (
    TERM_SECONDS,
    chown_tree,
    copy_input,
    environment_of,
    grace_of,
    task_variables,
)
from wattherd_scheduler.agent.outbox import Outbox, OutputLimiter
from wattherd_scheduler.agent.stop_signals import StopSignals
from wattherd_scheduler.protocol.channel import MAX_FILE, fresh_path
from wattherd_scheduler.protocol.messages import Checkpoint, Ended, Ending, RunTask, Settings
from wattherd_scheduler.system import Machine
from wattherd_scheduler.system.accounts import Account
from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.throttle import Throttle, Tree
from wattherd_scheduler.throttle.cgroups import write
from wattherd_scheduler.throttle.proc import read_proc
from wattherd_scheduler.util import archive

log = logging.getLogger(__name__)
TIMED_OUT, KILLED = 124, 137
_SHUTDOWN_EXITS = (128 + signal.SIGTERM, 128 + signal.SIGHUP)
_SHUTDOWN_SECONDS = 0.5
"""logind ends a session's processes all at once. A task that such a signal ends so near the agent has not failed."""
_WATCH_SECONDS = 0.1
_MEMORY_CHECK_SECONDS = 0.5


@dataclass
class AgentContext:
    """What all attempts on a node share."""

    name: str
    home: AgentDir
    throttle: Throttle
    machine: Machine
    outbox: Outbox
    settings: Settings = field(default_factory=Settings)
    can_dump: bool = False
    cards: CardPool = field(default_factory=CardPool)
    speed: float = 1.0
    """The share of full speed that the power limit is reckoned to leave."""
    is_ending: threading.Event = field(default_factory=threading.Event)
    """Set when the agent has been told to end."""


@dataclass(eq=False)
class AgentJob:
    """A job as the host described it."""

    fields: dict[str, Any]
    """The options of `JobRequest` that are marked `for_node`, by name."""
    function: bytes
    """The pickled function or, for a command, the copy of its batch script if it has one."""
    files: dict[str, Path]
    is_over: bool = False
    identity: tuple[Account, dict[str, str]] | None = None
    """Its account and environment, once they have been worked out."""

    def identify(self, context: AgentContext) -> tuple[Account, dict[str, str]]:
        """Return the account and the environment that the job runs with, or raise NodeError."""
        if self.identity is None:
            account = context.machine.account(self.fields["owner"])
            self.identity = account, environment_of(self.fields, account, context.name)
        if self.identity[0].uid == 0 and not context.settings.allow_root:
            cure = "map its owner to an account, or set allow_root_jobs = true under [site]"
            raise NodeError(f"would run the job as root; {cure}")
        return self.identity


class AttemptEnd(NamedTuple):
    """How an attempt ended: the fields of the protocol's `Ending` but for the run time, and a function's result."""

    outcome: str
    exit_code: int = 0
    why: str = ""
    saved: bool = False
    final: bool = False
    result: bytes = b""


PREPARED = AttemptEnd("prepared")
"""Marks the end of the --prepare step, after which the attempt goes on with its command."""


def exited(status: int) -> AttemptEnd:
    """Return the end of an attempt whose process has this `Popen.returncode`."""
    if status >= 0:
        return AttemptEnd("exited", status)
    hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
    return AttemptEnd("exited", 128 - status, f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}")


class Attempt(ABC):
    """One run of a task on this node.

    `run` has a thread to itself. `save`, `evict`, `stay` and `cancel` are called from others, and only set flags.
    """

    account: Account
    environment: dict[str, str]
    poll: select.poll

    def __init__(self, context: AgentContext, job: AgentJob, order: RunTask, checkpoint: Path | None) -> None:
        self.context, self.job, self.order, self.checkpoint = context, job, order, checkpoint
        self.report = context.outbox.open(order.key)
        self.output = OutputLimiter(context.settings.log_bytes, lambda data: context.outbox.log(self.report, data))
        self.arrived = time.monotonic()
        self.settled = threading.Event()
        """Set when the attempt has ended, or is frozen."""
        self.tree: Tree | None = None
        self.pid = 0
        self.cards: tuple[int, ...] = ()
        """The indexes of the cards that it has been handed."""
        self.progress: float | None = None
        self.is_frozen = False
        self.deadline: float | None = None
        """When the attempt must be off the node, if it is being evicted."""
        self.watch_seconds = _WATCH_SECONDS
        self.last_saved = 0.0
        self.must_save = False
        self._freeze = self._may_finish = self._is_cancelled = self._is_unthrottled = self._is_warned = False
        self._keeps_duty = False
        self._stop_signals: StopSignals | None = None
        self._clocked = 0.0
        self._memory_checked = self.arrived
        self._own_folder: Path | None = None
        self._wakeup: tuple[int, int] | None = None
        self._wakeup_lock = threading.Lock()

    @abstractmethod
    def begin(self, folder: str, variables: dict[str, str]) -> Tree:
        """Start the process, from the checkpoint if there is one."""

    @abstractmethod
    def step(self, ready: dict[int, int]) -> AttemptEnd | None:
        """Serve the descriptors that are ready, and save the work if it is due or there is a `deadline`."""

    @abstractmethod
    def release(self, end: AttemptEnd) -> None:
        """End the process, or keep it for another task."""

    def flush_state(self) -> None:  # noqa: B027
        """Send whatever state has not been sent yet, since the process is about to be ended or frozen."""

    @property
    def can_save(self) -> bool:
        return bool(self.job.fields["checkpoint"])

    @property
    def is_saving(self) -> bool:
        """Say whether it is saving by its own means, which a signal to stop would cut short."""
        return self.can_save

    @property
    def was_told_to_stop(self) -> bool:
        return bool(self._stop_signals and self._stop_signals.is_sent)

    def signal_to_stop(self, name: str, target: str) -> bool:
        return self.send_signal(name, target)

    def save(self) -> None:
        self.must_save = True
        self._wake()

    def evict(self, deadline: float, freeze: bool, may_finish: bool, keeps_duty: bool = False) -> None:
        """Leave the node by the deadline. With `may_finish`, a task that cannot save may use the time to finish."""
        self._freeze = freeze and not (self.job.fields.get("resumes") or self.was_told_to_stop)
        self._may_finish, self._keeps_duty = may_finish, keeps_duty
        self.deadline = min(deadline, self.deadline or deadline)
        self._wake()

    def stay(self) -> None:
        """Call off an eviction, unless the task has been told to stop already."""
        if not self.was_told_to_stop:
            self.deadline = None
            self._wake()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._wake()

    def send_signal(self, name: str, target: str) -> bool:
        """Signal the task's processes, and say whether there were any."""
        return bool(self.tree and not self.tree.ended and batch.send_signal(name, target, self.pid, self.tree.pids()))

    def terminate(self, output: int) -> None:
        """Send SIGTERM to every process, and wait until all have ended, the grace is over or the node must stop.

        They run at full speed for the first seconds only, so that a long grace does not lift the power limit.
        """
        assert self.tree
        began, is_unthrottled = time.monotonic(), True
        last = began + grace_of(self.job.fields)
        self.tree.signal(signal.SIGTERM)
        self.tree.hold_at(1.0)
        while self.tree.pids() and (now := time.monotonic()) < min(last, self.deadline or last):
            if is_unthrottled and now > began + TERM_SECONDS:
                is_unthrottled = False
                self.tree.hold_at(None)
            self.output.drain(output)
            time.sleep(min(0.1, 0.002 + (now - began) / 10))

    def run(self) -> None:
        outputs = None
        try:
            end = self._after_stop_signals(self._supervise())
            if end.exit_code in _SHUTDOWN_EXITS and not end.final and self.context.is_ending.wait(_SHUTDOWN_SECONDS):
                end = AttemptEnd("evicted", why="was shut down")
            if end.outcome == "exited" and self.job.fields["outputs"]:
                end, outputs = self._pack_outputs(end)
        except NodeError as error:
            end = AttemptEnd("refused", why=str(error))
        except Exception as error:  # a full disk, say: another node may do better
            log.exception("task %s could not be run", self.report.key.task)
            end = AttemptEnd("refused", why=f"could not run it: {error}")
        self.finish(end, outputs)

    def finish(self, end: AttemptEnd, outputs: Path | None = None) -> None:
        self.output.close()
        ending = Ending(end.outcome, end.exit_code, end.why, self.report.run_seconds, end.saved, end.final)
        self.context.outbox.record(self.report, Ended(*self.report.key, ending, end.result, outputs))
        self.is_frozen = False
        self.settled.set()
        for file in (self.checkpoint, self.order.file):
            if file:
                file.unlink(missing_ok=True)
        if self._own_folder:
            shutil.rmtree(self._own_folder, ignore_errors=True)

    def new_folder(self, name: str) -> Path:
        """Make a folder for the task alone. Its parent stays the agent's, so the task cannot swap it for a link."""
        if not self._own_folder:
            self._own_folder = fresh_path(self.context.home.work)
            self._own_folder.mkdir()
            self._own_folder.chmod(0o711)
        (self._own_folder / name).mkdir(0o700)
        return self._own_folder / name

    def pack(
        self, folder: Path, patterns: Sequence[str], owner: int | None, skipped: Collection[str] = ()
    ) -> tuple[Path, set[str]]:
        path = fresh_path(self.context.home.spool)
        try:
            with path.open("wb") as file:
                unmatched = archive.pack(folder, file, patterns, owner, MAX_FILE, skipped)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path, unmatched

    def send_checkpoint(self, kind: str, file: Path, cost: float | None = None) -> None:
        self.last_saved, self.must_save = self.report.run_seconds, False
        seconds = self.order.seconds + self.last_saved
        self.context.outbox.record(self.report, Checkpoint(*self.report.key, kind, seconds, self.progress, file, cost))

    def note(self, text: str) -> None:
        """Add a line to the task's log."""
        self.context.outbox.log(self.report, f"[wattherd: {text}]\n".encode(errors="replace"))

    def _wake(self) -> None:
        with self._wakeup_lock:
            if self._wakeup:
                os.write(self._wakeup[1], b"!")

    def _supervise(self) -> AttemptEnd:
        self.account, environment = self.job.identify(self.context)
        self.environment = self.context.cards.environment(environment, self.cards)
        folder, end = self.job.fields["folder"] or str(self._lay_out_inputs()), PREPARED
        while end is PREPARED:
            self.poll = select.poll()
            self.tree = self.begin(folder, self._variables())
            end = self._follow_process(self.tree)
        return end

    def _after_stop_signals(self, end: AttemptEnd) -> AttemptEnd:
        """Take an exit that follows a signal to stop as an eviction: a program that has saved often exits with 0."""
        signals = self._stop_signals
        if not (signals and signals.is_sent) or end.outcome != "exited" or end.final:
            return end
        return AttemptEnd("evicted", saved=bool(self.job.fields.get("resumes")) and not signals.was_cut_short)

    def _follow_process(self, tree: Tree) -> AttemptEnd:
        self._clocked = tree.run_seconds()
        end: AttemptEnd | None = None
        try:
            while end is None:
                end = self._watch(tree) or self._wait_and_step(tree)
            return end
        finally:
            self._count_run_time(tree)
            if self._is_unthrottled or self.is_frozen:
                tree.hold_at(None)
            self.release(end or AttemptEnd("refused"))
            with self._wakeup_lock:
                for descriptor in self._wakeup or ():
                    os.close(descriptor)
                self._wakeup = None

    def _count_run_time(self, tree: Tree) -> None:
        """Count the time that it has been awake. On a node with cards, only tasks that have one are under a limit."""
        speed = self.context.speed if self.cards or not self.context.cards.count else 1.0
        before, self._clocked = self._clocked, tree.run_seconds()
        self.report.run_seconds += (self._clocked - before) * speed

    def _wait_and_step(self, tree: Tree) -> AttemptEnd | None:
        """Wait for an event and serve it. Most short tasks end in the first wait, and never need the wake-up pipe."""
        ready = dict(self.poll.poll(self.watch_seconds * 1000 if self._wakeup else 2))
        if self._wakeup and self._wakeup[0] in ready:
            os.read(self._wakeup[0], 4096)
        self._count_run_time(tree)
        end = self.step(ready)
        if not end and not self._wakeup:
            self._wakeup = os.pipe()
            self.poll.register(self._wakeup[0], select.POLLIN)
        return end

    def _watch(self, tree: Tree) -> AttemptEnd | None:
        if self._is_cancelled:
            return AttemptEnd("cancelled")
        limit = self.job.fields["time_limit"]
        if limit and self.order.seconds + self.report.run_seconds > limit:
            return AttemptEnd("exited", TIMED_OUT, f"reached its time limit of {limit:g} s of run time", final=True)
        if not self._is_warned and batch.is_warning_due(self.job.fields, self.order.seconds + self.report.run_seconds):
            self._is_warned = True
            self.send_signal(self.job.fields["signal"], batch.warning_target(self.job.fields))
        return self._check_memory(tree) or self._follow_eviction(tree)

    def _check_memory(self, tree: Tree) -> AttemptEnd | None:
        if time.monotonic() - self._memory_checked > _MEMORY_CHECK_SECONDS:
            self._memory_checked = time.monotonic()
            used, allowed = _memory_mb(tree.pids(), self.job.fields["memory_mb"]), self.job.fields["memory_mb"]
            if used > allowed:
                return AttemptEnd(
                    "exited", KILLED, f"used {used} MB of memory, and had asked for {allowed} MB", final=True
                )
        return None

    def _follow_eviction(self, tree: Tree) -> AttemptEnd | None:
        deadline = self.deadline
        if deadline is None:
            self._stop_signals = self._stop_signals if self.was_told_to_stop else None
            if self._is_unthrottled or self.is_frozen:
                self._is_unthrottled = self.is_frozen = False
                self.settled.clear()
                tree.hold_at(None)
            return None
        if self.is_frozen and self._freeze:
            return None
        now, can_finish = time.monotonic(), self._may_finish and self.context.throttle.duty > 0
        must_end = not self._freeze or self.order.stop is not None
        if must_end and (self.was_told_to_stop or not self.is_saving):
            if not self._stop_signals:
                self._stop_signals = StopSignals(self.job.fields, self.signal_to_stop, now, deadline - self.arrived)
            self._stop_signals.send_due(now, deadline, can_finish)
        is_leaving = self.can_save or self.was_told_to_stop
        if is_leaving and not (self._is_unthrottled or self._keeps_duty):
            self._is_unthrottled, self.watch_seconds = True, 0.0
            tree.hold_at(1.0)
        elif self._is_unthrottled:
            self.watch_seconds = 0.01
        if now < deadline and (is_leaving or can_finish):
            return None
        self.flush_state()
        if must_end:
            return AttemptEnd("evicted")
        tree.hold_at(0.0)
        self.is_frozen, self.watch_seconds = True, _WATCH_SECONDS
        self.settled.set()
        return None

    def _variables(self) -> dict[str, str]:
        order = self.order
        units = (order.number, order.stop) if order.stop is not None else None
        return task_variables(order.job, order.task, order.restarts, order.number, order.text, units)

    def _lay_out_inputs(self) -> Path:
        folder = self.new_folder("task")
        inputs = [(name, self.job.files.get(key), mode) for name, key, mode in self.job.fields["inputs"]]
        if self.order.input:
            inputs.append((self.order.input[0], self.order.file, self.order.input[2]))
        for name, source, is_executable in inputs:
            if source is None:
                raise NodeError(f"was not sent the input file {name}, which the host has lost")
            copy_input(source, folder / name, is_executable)
        chown_tree(self.account, folder)
        return folder

    def _pack_outputs(self, end: AttemptEnd) -> tuple[AttemptEnd, Path | None]:
        assert self._own_folder
        try:
            path, unmatched = self.pack(self._own_folder / "task", self.job.fields["outputs"], self.account.uid)
        except OSError as error:
            return AttemptEnd(
                "exited", end.exit_code or 1, end.why or f"its outputs could not be packed: {error}"
            ), None
        if unmatched:
            self.note(f"the task wrote no file named {', '.join(sorted(unmatched))}")
        return end, path


def _memory_mb(pids: list[int], limit_mb: int) -> int:
    """Return the processes' memory if there is a limit, and make them the kernel's first choice to kill."""
    for pid in pids:
        with contextlib.suppress(OSError):
            write(f"/proc/{pid}/oom_score_adj", b"500")
    if not limit_mb:
        return 0
    resident = sum(_kilobytes(pid, "status", b"RssAnon:") for pid in pids) >> 10
    if resident <= limit_mb or len(pids) == 1:
        return resident
    return sum(_kilobytes(pid, "smaps_rollup", b"Pss_Anon:") for pid in pids) >> 10  # slower, and counts shared once


def _kilobytes(pid: int, file: str, label: bytes) -> int:
    words = read_proc(pid, file).partition(label)[2].split(None, 1)
    return int(words[0]) if words else 0
