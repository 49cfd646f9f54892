"""Looking at processes through /proc, and signalling them. Any of them may end at any moment."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable


def read_proc(pid: int, name: str) -> bytes:
    """Return a file from the process's folder, or nothing if the process is gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def stat(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat from the state on, or nothing if the process is gone."""
    return read_proc(pid, "stat").rpartition(b")")[2].split()


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def with_descendants(root: int) -> list[int]:
    """Return a process and its descendants, parents before their children."""
    parents = {pid: int(fields[1]) for pid in all_pids() for fields in [stat(pid)] if fields}
    found = [root]
    for pid in found:
        found.extend(child for child, parent in parents.items() if parent == pid)
    return found


def program(pid: int) -> str:
    """Return the name of the file that the process runs, or nothing if that cannot be seen."""
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return ""


def handles(pid: int, number: int) -> bool:
    """Return whether the process has a handler for this signal."""
    lines = read_proc(pid, "status").splitlines()
    return any(int(line[7:], 16) >> (number - 1) & 1 for line in lines if line.startswith(b"SigCgt:"))


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
