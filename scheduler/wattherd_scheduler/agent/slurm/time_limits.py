"""While the host is gone, a job's first node gives it back the time for which it sleeps."""

from __future__ import annotations

import contextlib
import math
import re
import subprocess
from collections.abc import Mapping, Sequence

from wattherd_scheduler.agent.slurm.processes import environment
from wattherd_scheduler.throttle.marks import spawning

AHEAD_SECONDS = 300
"""So much sleep is given in advance, which keeps the calls to Slurm few."""
_CALL_SECONDS = 30


def reprieve(scontrol: str, jobs: Mapping[int, tuple[Sequence[int], float]], granted: dict[int, int]) -> None:
    """`jobs` has each job's processes and seconds asleep. `granted` has its minutes so far, and is kept up to date."""
    for id, (pids, asleep) in jobs.items():
        label = _label(pids) if asleep > granted.get(id, 0) * 60 else None
        if label:
            minutes = math.ceil((asleep + AHEAD_SECONDS) / 60) - granted.get(id, 0)
            if _extend(scontrol, label, minutes):
                granted[id] = granted.get(id, 0) + minutes


def _label(pids: Sequence[int]) -> str | None:
    """The job as `scontrol` names it, if this is its first node."""
    for variables in map(environment, pids):
        if variables.get("SLURM_NODEID") == "0":
            task = variables.get("SLURM_ARRAY_TASK_ID")
            label = f"{variables.get('SLURM_ARRAY_JOB_ID')}_{task}" if task else variables.get("SLURM_JOB_ID", "")
            return label if re.fullmatch("[0-9]{1,10}(_[0-9]{1,10})?", label) else None
    return None


def _extend(scontrol: str, label: str, minutes: int) -> bool:
    """False if Slurm gave no answer. It refuses a job that has no limit, which needs no second try."""
    command = [scontrol, "update", f"JobId={label}", f"TimeLimit+={minutes}"]
    with contextlib.suppress(OSError):
        with spawning:
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        try:
            return not re.search(b"contact|timed out", process.communicate(timeout=_CALL_SECONDS)[0])
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
    return False
