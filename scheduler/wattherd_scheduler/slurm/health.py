"""Runs the site's `health_command` for a node before Slurm is told to use it again.

Slurm ignores a failed prolog or epilog on a node that is drained already, and health checks leave such a node's reason
alone. So a fault that shows while wattherd has a node drained would be lost when wattherd resumes it.
"""

import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from wattherd_scheduler.slurm.reconcile import DesiredState, needs_resume
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot
from wattherd_scheduler.util.commands import run_command
from wattherd_scheduler.util.text import one_line

REASON_PREFIX = "health_command: "
"""This begins the reason of a node that failed. It is not wattherd's own prefix, so only a person resumes the node."""
TIMEOUT_SECONDS = 60.0
_MAX_AT_ONCE = 64
_TAIL_BYTES = 4096


class HealthChecks:
    """Runs the checks on threads of their own, and calls `on_done` after each."""

    def __init__(self, on_done: Callable[[], None]) -> None:
        self._on_done = on_done
        self._pool = ThreadPoolExecutor(_MAX_AT_ONCE, "health check")
        self._checks: dict[str, Future[str]] = {}

    def gate(
        self, command: str, snapshot: ClusterSnapshot, desired: Mapping[str, DesiredState]
    ) -> Mapping[str, DesiredState]:
        """Return the desired states, in which a node is resumed only once it has passed its check."""
        wanted = (name for name, each in desired.items() if each.state == "on" and name in snapshot.nodes)
        due = [name for name in wanted if needs_resume(snapshot.nodes[name])] if command else []
        self._checks = {name: self._checks.get(name) or self._start(command, name) for name in due}
        gated = dict(desired)
        for name, check in self._checks.items():
            if not check.done():
                del gated[name]
            elif fault := check.result():
                gated[name] = DesiredState("unhealthy", REASON_PREFIX + fault)
        return gated

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _start(self, command: str, name: str) -> Future[str]:
        check = self._pool.submit(_fault, command.replace("{name}", shlex.quote(name)))
        check.add_done_callback(lambda _: self._on_done())
        return check


def _fault(command: str) -> str:
    """Run the command, and return "" if it succeeds, or else the last line that it printed."""
    try:
        with tempfile.TemporaryFile() as output:
            status = run_command(["/bin/sh", "-c", command], TIMEOUT_SECONDS, output=output).returncode
            output.seek(max(0, output.tell() - _TAIL_BYTES))
            lines = output.read().decode(errors="replace").strip().splitlines()
    except subprocess.TimeoutExpired:
        return f"no answer within {TIMEOUT_SECONDS:g} s"
    except OSError as error:
        return f"could not be run ({error.strerror})"
    said = one_line(lines[-1][:150]) if lines else ""
    return (said or f"status {status}") if status else ""
