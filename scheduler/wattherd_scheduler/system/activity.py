"""Whether this machine is in use by someone other than wattherd: by a login, an inhibitor or other programs."""

from __future__ import annotations

import os
import subprocess
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from wattherd_scheduler.system.logind import blocking_inhibitors
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.throttle.proc import all_pids, read_proc, stat
from wattherd_scheduler.util.commands import run_command
from wattherd_scheduler.util.text import one_line

LOGIND = "/run/systemd/sessions"
PROPERTIES = ("Name", "Class", "Type", "State", "TTY", "Leader", "Seat", "IdleHint", "IdleSinceHint")
USER_CLASSES = ("user", "user-early", "user-light", "user-early-light")
WINDOW_SECONDS = 30.0
KERNEL_THREAD = 0x00200000
PSEUDO_TERMINALS = 136
"""This is the major device number of all that is in /dev/pts."""
MARK = b"WATTHERD_NODE="
"""This is in the environment of every job and relay, so one that has left the agent's tree is still known."""


class UserSession(NamedTuple):
    name: str
    place: str
    last_input: float


def person_present(idle_seconds: float | None) -> str:
    """Return who is logged in, or an empty string. Someone who has been idle for `idle_seconds` does not count."""
    now = time.time()
    for login in _logins(now):
        if idle_seconds is None or now - login.last_input < idle_seconds:
            return f"{login.name} is logged in at {login.place}"
    return ""


def in_use_by(idle_seconds: float | None) -> str:
    """Return who is logged in, or which program has asked logind to keep the machine on, or an empty string."""
    return person_present(idle_seconds) or _inhibited_by()


def _inhibited_by() -> str:
    for each in blocking_inhibitors():
        if not each.is_ours and MARK not in read_proc(each.pid, "environ"):
            return one_line(f"{each.who[:60]} keeps it on ({each.why[:120]})")
    return ""


def _logins(now: float) -> Iterator[UserSession]:
    """Yield the logins. Newer systems keep them only in logind, and older ones only in utmp."""
    listing = _output("loginctl", "list-sessions", "--no-legend") if os.path.isdir(LOGIND) else ""
    sessions = [line.split()[0] for line in listing.splitlines() if line.strip()]
    if sessions:
        wanted = [f"--property={name}" for name in PROPERTIES]
        for session in sessions:  # one at a time, since one that has ended meanwhile would hide the rest
            yield from logind_logins(_output("loginctl", "show-session", *wanted, session), now)
        return
    for line in _output("who").splitlines():
        words = line.split()
        if len(words) > 1:
            yield UserSession(words[0], words[1], _last_input(words[1], now))


def logind_logins(text: str, now: float) -> Iterator[UserSession]:
    """Yield the people in the output of `loginctl show-session`. A command run over SSH is not one."""
    for block in text.split("\n\n"):
        session = dict(line.split("=", 1) for line in block.splitlines() if "=" in line)
        if session.get("Class") not in USER_CLASSES or session.get("State") == "closing":
            continue
        if session.get("Type") in ("x11", "wayland", "mir"):
            since = int(session.get("IdleSinceHint") or 0) / 1e6 if session.get("IdleHint") == "yes" else 0
            yield UserSession(session["Name"], "the desktop", since or now)
        elif session.get("TTY"):
            yield UserSession(session["Name"], session["TTY"], _last_input(session["TTY"], now))
        elif leader := int(session.get("Leader") or 0):
            for terminal in _terminals_under(leader):
                yield UserSession(session["Name"], terminal, _last_input(terminal, now))


def _terminals_under(leader: int) -> list[str]:
    """Return the terminals of a session's processes, but for those of wattherd's jobs.

    logind knows no terminal for an SSH login where there is no utmp, as on Debian 13, nor for a shared connection.
    """
    children = defaultdict(list)
    for pid in all_pids():
        if fields := stat(pid):
            children[int(fields[1])].append((pid, int(fields[4])))
    parents, devices = [leader], set()
    for parent in parents:
        for pid, device in children.pop(parent, ()):
            if MARK not in read_proc(pid, "environ"):
                parents.append(pid)
                devices.add(device & 0xFFFFFFFF)
    return [f"pts/{os.minor(device)}" for device in sorted(devices) if os.major(device) == PSEUDO_TERMINALS]


def _last_input(terminal: str, now: float) -> float:
    try:
        return os.stat(os.path.join("/dev", terminal)).st_atime
    except OSError:
        return now


def _output(*command: str) -> str:
    try:
        done = run_command(command, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")


class ProcessSample(NamedTuple):
    name: str
    parent: int
    session: int
    seconds: float
    """Its CPU time, with that of the children that it has reaped."""


class ActivityMonitor:
    """Watches logins and CPU use. Call `cause` every few seconds, on a thread that may wait for logind."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, dict[int, ProcessSample]]] = deque()

    def cause(self, policy: NodePolicy, sessions: Collection[int]) -> str:
        """Return why the node must stay on, or an empty string."""
        self._samples.append((time.monotonic(), foreign_processes(os.getpid(), sessions)))
        while len(self._samples) > 2 and self._samples[-1][0] - self._samples[1][0] >= WINDOW_SECONDS:
            self._samples.popleft()
        (start, before), (end, after) = self._samples[0], self._samples[-1]
        # A short burst, as at boot, is spread over a third of the window at least.
        seconds = max(end - start, WINDOW_SECONDS / 3)
        return in_use_by(policy.login_idle_seconds) or load_cause(before, after, seconds, policy.foreign_cores)


def load_cause(
    before: Mapping[int, ProcessSample], after: Mapping[int, ProcessSample], seconds: float, max_cores: float
) -> str:
    """Return which program keeps the node busy, if those between the two samples used `max_cores` or more."""
    used = {pid: now.seconds - (before[pid].seconds if pid in before else 0.0) for pid, now in after.items()}
    for pid in before.keys() - after.keys():  # its time is now its reaper's, and was counted before
        reaper = before[pid].parent
        while reaper in before and reaper not in after:
            reaper = before[reaper].parent
        if reaper in used:
            used[reaper] = max(0.0, used[reaper] - before[pid].seconds)
    cores = sum(max(0.0, value) for value in used.values()) / seconds
    if cores < max_cores:
        return ""
    busiest = after[max(used, key=used.__getitem__)].name
    return f"{busiest}, which wattherd did not start, is using the processor"


def foreign_processes(agent: int, sessions: Collection[int]) -> dict[int, ProcessSample]:
    """Return all processes but the kernel's, init, sshd, the agent with its jobs, and the agent's relays."""
    processes = dict(_processes())
    ours = {0: False, agent: True}

    def descends(pid: int) -> bool:
        line = []
        while pid not in ours and pid in processes and pid not in line:
            line.append(pid)
            pid = processes[pid].parent
        ours.update(dict.fromkeys(line, ours.get(pid, False)))
        return ours.get(pid, False)

    return {
        pid: process
        for pid, process in processes.items()
        if not (pid == 1 or descends(pid) or process.session in sessions or process.name.startswith("sshd"))
        and MARK not in read_proc(pid, "environ")
    }


def _processes() -> Iterator[tuple[int, ProcessSample]]:
    tick = os.sysconf("SC_CLK_TCK")
    for pid in all_pids():
        head, _, tail = read_proc(pid, "stat").rpartition(b") ")
        fields = tail.split()
        if fields and not int(fields[6]) & KERNEL_THREAD:
            name = "".join(c if c.isprintable() else "?" for c in head.partition(b"(")[2].decode(errors="replace"))
            yield pid, ProcessSample(name, int(fields[1]), int(fields[3]), sum(map(int, fields[11:15])) / tick)
