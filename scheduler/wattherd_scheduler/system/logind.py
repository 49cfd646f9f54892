"""Asks logind about inhibitors and its settings, and keeps the machine from suspending itself under jobs."""

from __future__ import annotations

import contextlib
import json
import logging
import math
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from wattherd_scheduler.system.service import has_systemd
from wattherd_scheduler.throttle.marks import spawning
from wattherd_scheduler.throttle.proc import read_proc, send
from wattherd_scheduler.util.commands import run_command

log = logging.getLogger(__name__)
LINGER_SECONDS = 60.0
"""The inhibitor is kept for so long after the last task, and one that was refused or ended is taken again no sooner."""
_RELEASE_SECONDS = 2.0
_MANAGER = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
# It ends with its input, and so with the agent, however that ends.
_INHIBIT = ("systemd-inhibit", "--what=sleep", "--mode=block", "--who=wattherd", "--why=Jobs are running", "cat")


class Inhibitor(NamedTuple):
    """A row of logind's `ListInhibitors`."""

    what: str
    who: str
    why: str
    mode: str
    uid: int
    pid: int

    @property
    def is_ours(self) -> bool:
        return read_proc(self.pid, "cmdline").decode(errors="replace").split("\0")[:-1] == list(_INHIBIT)


def blocking_inhibitors() -> list[Inhibitor]:
    """Return the inhibitors that block a shutdown or a sleep. Those that only delay one are left to logind."""
    rows = (Inhibitor(*row) for row in (_ask("call", "ListInhibitors") or [[]])[0])
    return [row for row in rows if row.mode.startswith("block") and {"shutdown", "sleep"} & set(row.what.split(":"))]


def release_own_inhibitor() -> None:
    """End the agent's inhibitor, from any process. From systemd 257 on, it would stop even root's own suspend."""
    deadline = time.monotonic() + _RELEASE_SECONDS
    ours = {each.pid for each in blocking_inhibitors() if each.is_ours}
    send(ours, signal.SIGTERM)
    while ours and time.monotonic() < deadline:
        ours &= {each.pid for each in blocking_inhibitors()}


def setting_troubles(stop_command: str) -> Iterator[str]:
    """Yield what logind's settings do to the agent or its jobs, in words that follow the node's name."""
    if os.geteuid():
        question = {"systemctl poweroff": "CanPowerOff", "systemctl suspend": "CanSuspend"}.get(stop_command)
        if question and _ask("call", question) in (["challenge"], ["no"]):
            yield f"does not let its ssh_user run {stop_command}; add the polkit rule in docs/nodes.md"
        if _ask("get-property", "KillUserProcesses"):
            yield "ends the agent and its jobs with each SSH session; add ssh_user to KillExcludeUsers in logind.conf"
    if _ask("get-property", "RemoveIPC"):
        yield "removes a job's shared memory when its owner logs out there; write RemoveIPC=no in logind.conf"


def _ask(verb: str, member: str) -> Any:
    """Return a method's results or a property's value, or None if there is no logind or it gives no answer."""
    if not has_systemd():
        return None
    try:
        done = run_command(["busctl", "--json=short", verb, *_MANAGER, member], timeout=5, start_lock=spawning)
        return json.loads(done.stdout)["data"]
    except (OSError, subprocess.TimeoutExpired, ValueError):
        return None


class SleepInhibitor:
    """Holds a sleep inhibitor while there is work. GNOME suspends after 15 minutes, even at its login screen."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._needed_until = self._retry_at = -math.inf

    def update(self, has_work: bool, now: float) -> None:
        if has_work:
            self._needed_until = now + LINGER_SECONDS
        if self._process and self._process.poll() is not None:
            self._retry_at = now + LINGER_SECONDS
            self._release()
        elif now >= self._needed_until:
            self._release()
        elif has_work and not self._process and now >= self._retry_at and has_systemd():
            self._take(now)

    def _take(self, now: float) -> None:
        try:
            with spawning:
                self._process = subprocess.Popen(_INHIBIT, stdin=subprocess.PIPE, start_new_session=True)
        except OSError as error:
            log.warning("the machine cannot be kept from suspending itself: %s", error)
            self._retry_at = now + LINGER_SECONDS

    def _release(self) -> None:
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=_RELEASE_SECONDS)
            self._process = None
