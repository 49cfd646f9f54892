"""An attempt at a command that runs in a terminal, for `wattherd shell` and `srun --pty`."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from wattherd_scheduler.agent.attempt import Attempt, AttemptEnd
from wattherd_scheduler.agent.command import CommandAttempt
from wattherd_scheduler.agent.gang.first import FirstAttempt
from wattherd_scheduler.agent.launch import Redirect, environment_of, start_process
from wattherd_scheduler.agent.pty import Pty
from wattherd_scheduler.protocol.terminal import TerminalReply, TerminalRequest
from wattherd_scheduler.throttle import Tree

ABANDONED_SECONDS = 600.0
"""A terminal that has had a host and no client for so long is hung up, so that it keeps no node on."""
_TIME_LIMIT_WARNING_SECONDS = 60.0
_HANG_UP_SECONDS = 1.0
_LAST_OUTPUT_SECONDS = 10.0
_LAST_WORDS_DUTY = 0.2
"""A terminal whose node is about to stop runs at this duty at least, so that its owner can save a file."""
_PORTABLE_VARIABLES = ("TERM", "COLORTERM", "LANG", "SLURM_")
"""The beginnings of the variables that make sense on the node when they come from a laptop."""


class TerminalAttempt(CommandAttempt):
    """Runs a command on a pseudo-terminal. Nothing that is typed or shown goes to the job's log."""

    pty: Pty | None = None
    _warned_of_stop = _warned_of_time_limit = False

    @property
    def can_save(self) -> bool:
        return False

    def begin(self, folder: str, variables: dict[str, str]) -> Tree:
        self.pty = Pty(self.job.fields["terminal"], self.account.uid)
        if not (os.path.isdir(folder) and os.path.isdir(self.job.fields["environment"].get("HOME", "/"))):
            folder = self._start_afresh(folder, self.pty)
        shells = (self.environment.get("SHELL", ""), "bash", "sh")
        variables["SHELL"] = next(filter(None, map(shutil.which, shells)), "/bin/sh")
        return super().begin(folder, variables)

    def step(self, ready: dict[int, int]) -> AttemptEnd | None:
        assert self.pty
        limit, used = self.job.fields["time_limit"], self.report.run_seconds
        is_near_limit = bool(limit and limit - used < min(_TIME_LIMIT_WARNING_SECONDS, limit / 2))
        if is_near_limit and not self._warned_of_time_limit:
            cure = f"wattherd update {self.order.task} --time gives it more"
            self.pty.notify(f"this terminal reaches its time limit in {limit - used:.0f} s; {cure}")
        self._warned_of_time_limit = is_near_limit
        if self.context.outbox.channel is None:
            self.pty.heard = time.monotonic()
        if time.monotonic() - self.pty.heard > ABANDONED_SECONDS:
            why = f"nobody was attached to its terminal for {ABANDONED_SECONDS / 60:.0f} min"
            return AttemptEnd("exited", 128 + signal.SIGHUP, why)
        return super().step(ready)

    def release(self, end: AttemptEnd) -> None:
        """Hang up first, since an interactive shell ignores SIGTERM."""
        assert self.tree
        self.tree.signal(signal.SIGHUP)
        self.tree.hold_at(1.0)
        last = time.monotonic() + _HANG_UP_SECONDS
        while self.tree.pids() and time.monotonic() < last:
            time.sleep(0.02)
        super().release(end)

    def finish(self, end: AttemptEnd, outputs: Path | None = None) -> None:
        if self.pty:
            if end.outcome == "exited" and self.deadline is None:
                self.pty.await_reader(self.pty.heard + _LAST_OUTPUT_SECONDS)
            self.pty.close()
        super().finish(end, outputs)

    def _launch(self, command: Sequence[str], folder: str, redirects: Sequence[Redirect], **options: Any) -> Tree:
        def start(words: Sequence[str], preexec_fn: Callable[[], None] | None, **options: Any) -> Tree:
            def prepare() -> None:
                assert self.pty
                self.pty.take_control()
                if preexec_fn:
                    preexec_fn()

            return self.context.throttle.start(words, preexec_fn=prepare, **options)

        options.update(stdout=subprocess.PIPE, start_new_session=True)
        tree: Tree = start_process(start, self.account, command, folder, self.job.fields, **options)
        return tree

    def _follow_eviction(self, tree: Tree) -> AttemptEnd | None:
        """Warn the owner, and leave them all of the node's grace."""
        assert self.pty
        deadline = self.deadline
        if deadline is None:
            self._warned_of_stop = False
        elif not self._warned_of_stop:
            self._warned_of_stop = self._is_unthrottled = True
            tree.hold_at(max(self.context.throttle.duty, _LAST_WORDS_DUTY))
            self.pty.notify(_stop_warning(self.context.name, deadline - time.monotonic(), self._freeze))
        if deadline and time.monotonic() < deadline:
            return None
        return AttemptEnd("evicted") if deadline and not self._freeze else super()._follow_eviction(tree)

    def _start_afresh(self, folder: str, pty: Pty) -> str:
        """Drop the environment of a machine that shares no files with this one, and return a folder that exists."""
        fields = {**self.job.fields, "environment": _portable(self.job.fields["environment"])}
        fresh = environment_of(fields, self.account, self.context.name)
        self.environment = self.context.cards.environment(fresh, self.cards)
        start = next(path for path in (folder, self.account.home, "/") if os.path.isdir(path))
        pty.notify(f"{self.context.name} does not share your files, so this starts in {start} with a new environment")
        return start


class GangTerminalAttempt(TerminalAttempt, FirstAttempt):
    """A terminal on the first of a job's several nodes, from which srun and mpiexec reach the others."""


def answer(attempt: Attempt | None, request: TerminalRequest) -> TerminalReply:
    """Serve a request for this attempt's terminal, which may take as long as the request allows."""
    pty = attempt.pty if isinstance(attempt, TerminalAttempt) and attempt.tree else None
    return pty.serve(request) if pty else TerminalReply(request.serial, "absent")


def _stop_warning(node: str, seconds: float, suspends: bool) -> str:
    if suspends:
        return f"{node} is suspended in {max(0.0, seconds):.0f} s; this terminal goes on when it wakes"
    return f"{node} stops in {max(0.0, seconds):.0f} s, which ends this terminal; save your work now"


def _portable(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_PORTABLE_VARIABLES)}
