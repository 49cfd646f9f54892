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
    return {"umask": current_umask(), "limits": {name: _own_limits(name)[0] for name in LIMITS}}


def _own_limits(name: str) -> tuple[int, int]:
    """Return the soft and the hard limit. From Python 3.15 on, `resource` has another number for no limit."""
    import resource

    limits = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))
    soft, hard = (UNLIMITED if limit == resource.RLIM_INFINITY else limit for limit in limits)
    return soft, hard


def limit_changes(wanted: Mapping[str, int]) -> dict[int, tuple[int, int]]:
    """Return the arguments of `setrlimit` for the soft limits that differ from ours. None passes its hard limit."""
    import resource

    changes = {}
    for name, soft in wanted.items():
        own, hard = _own_limits(name)
        if hard != UNLIMITED and not 0 <= soft <= hard:
            soft = hard
        if soft != own:
            soft, hard = (resource.RLIM_INFINITY if limit == UNLIMITED else limit for limit in (soft, hard))
            changes[getattr(resource, f"RLIMIT_{name}")] = soft, hard
    return changes
