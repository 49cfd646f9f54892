"""Stopping or suspending this machine."""

from __future__ import annotations

import hashlib
import socket
import subprocess
import tempfile

from wattherd_scheduler.system.activity import in_use_by
from wattherd_scheduler.system.errors import IS_HOST, InUseError, NodeError
from wattherd_scheduler.system.logind import release_own_inhibitor
from wattherd_scheduler.system.policy import NodePolicy

COMMAND_SECONDS = 3.0
"""A stop command that is still running after so long is taken to be working, and is left alone."""


def machine_marks() -> tuple[str, ...]:
    """Return two marks that tell this machine from others.

    The boot id is the same in every container and namespace of one kernel. The second mark outlasts a reboot; the name
    is part of it since machines cloned from one disk share their machine id.
    """
    lasting = hashlib.sha256(f"{_first_line('/etc/machine-id')} {socket.gethostname()}".encode()).hexdigest()
    return _first_line("/proc/sys/kernel/random/boot_id"), lasting


def may_be_host(policy: NodePolicy) -> bool:
    """Return whether the host may be running on this machine. In doubt, it may."""
    return policy.local or not policy.host_marks or bool(set(machine_marks()) & set(policy.host_marks))


def check_stop(policy: NodePolicy) -> None:
    """Raise `NodeError` if this machine must not go off now, by whatever switch."""
    if may_be_host(policy):
        raise NodeError(IS_HOST)
    if cause := in_use_by(policy.login_idle_seconds):
        raise InUseError(f"is in use: {cause}")


def stop(policy: NodePolicy) -> None:
    """Run the stop command. Only the node's silence shows that it worked."""
    check_stop(policy)
    if not policy.stop_command:
        raise NodeError("has no stop command")
    release_own_inhibitor()
    with tempfile.TemporaryFile() as output:
        command = subprocess.Popen(
            policy.stop_command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = command.wait(COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            return
        if 0 < status < 128:  # a shutdown may well end its own command with a signal
            output.seek(0)
            said = " ".join(output.read(400).decode(errors="replace").split()) or f"status {status}"
            raise NodeError(f"has a stop command that failed ({said}); correct stop_command in [[nodes]]")


def _first_line(path: str) -> str:
    try:
        with open(path) as file:
            return file.readline().strip()
    except OSError:
        return ""
