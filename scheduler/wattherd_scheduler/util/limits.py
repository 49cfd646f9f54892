"""The umask and the soft limits, which travel from a submitter to the job as they do with sbatch."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")
UNLIMITED = -1


def current_umask() -> int:
    """Return the umask. Where it must be set to be read, a file that another thread makes meanwhile is private."""
    if sys.platform == "linux":
        with open("/proc/self/status", "rb") as status:
            return int(status.read().partition(b"\nUmask:")[2].split()[0], 8)
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def inherited() -> dict[str, object]:
    """Return this process's umask and soft limits as job options. Limits mean the same only on another Linux."""
    if sys.platform == "win32":
        return {}
    if sys.platform != "linux":
        return {"umask": current_umask()}
    import resource

    limits = {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in LIMITS}
    return {"umask": current_umask(), "limits": limits}


def limit_changes(wanted: Mapping[str, int]) -> dict[int, tuple[int, int]]:
    """Return the arguments of `setrlimit` for the soft limits that differ from ours. None passes its hard limit."""
    import resource

    changes = {}
    for name, soft in wanted.items():
        kind = getattr(resource, f"RLIMIT_{name}")
        own, hard = resource.getrlimit(kind)
        if hard != UNLIMITED and not 0 <= soft <= hard:
            soft = hard
        if soft != own:
            changes[kind] = soft, hard
    return changes
