"""Finds Slurm's own programs among the node's processes."""

from __future__ import annotations

import contextlib
import os
import re
import signal

from wattherd_scheduler.throttle.proc import all_pids, handles, read_proc, send, stat


def is_slurms(pid: int, program: str) -> bool:
    """Return whether the process is this program of Slurm's. Only root's file counts, so no job can pose as it."""
    try:
        name = os.path.basename(os.readlink(f"/proc/{pid}/exe")).split(" ")[0]
        return name in (program, f"{program}-wlm") and os.stat(f"/proc/{pid}/exe").st_uid == 0
    except OSError:
        return False


def have_slurmd_register(pid_file: str, node: str) -> None:
    """Make slurmd reload. It registers only then or at its start, and slurmctld calls no node that it thinks off."""
    send((pid for pid in find_slurmd(pid_file, node) if handles(pid, signal.SIGHUP)), signal.SIGHUP)


def find_slurmd(pid_file: str, node: str) -> list[int]:
    """Return the node's slurmd. With `--systemd`, as in the stock unit of Slurm 23.11 and later, it has no pid file."""
    with contextlib.suppress(OSError, ValueError), open(pid_file) as file:
        pid = int(file.read(20))
        if is_slurms(pid, "slurmd"):
            return [pid]
    found = [pid for pid in all_pids() if is_slurms(pid, "slurmd") and _serves(pid, node)]
    return [pid for pid in found for fields in [stat(pid)] if fields and int(fields[1]) not in found]


def _serves(pid: int, node: str) -> bool:
    """Return whether this slurmd is the node's, and not that of a container or of another node on the machine."""
    named = re.search(rb"\0-[a-zA-Z]*?N\0?([^\0]+)", read_proc(pid, "cmdline"))
    try:
        is_here = os.path.samefile(f"/proc/{pid}/ns/pid", "/proc/self/ns/pid")
    except OSError:
        return False
    return is_here and (not named or named[1] == node.encode())
