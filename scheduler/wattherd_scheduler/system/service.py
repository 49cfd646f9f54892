"""The agent as a systemd service."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.util.commands import run_command
from wattherd_scheduler.util.files import write_atomically

UNITS = "/etc/systemd/system"

# An agent that the host started over SSH keeps its jobs: the service waits for its lock, and takes over when it ends.
# The link to the zipapp is resolved first, because it changes under a running agent when the host is upgraded.
# KillMode=mixed lets the agent checkpoint its tasks before they are ended. Delegate gives it cgroups for the throttle.
UNIT = """\
# Written by wattherd node install.
[Unit]
Description=wattherd agent ({node})
Wants=network-online.target
After=network-online.target remote-fs.target nss-user-lookup.target
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh -c 'flock --shared {home.lock} true; \\
    exec "$$0" -IS "$$(readlink -f {home.folder.parent}/agent.pyz)" "$$@"' \\
    "{python}" serve --node {node} --folder {home.folder}
Restart=always
RestartSec=2
KillMode=mixed
TimeoutStopSec=45
OOMPolicy=continue
Delegate=yes

[Install]
WantedBy=multi-user.target
"""


def unit_name(node: str) -> str:
    return f"wattherd-agent-{node}.service"


def enabled_link(node: str) -> str:
    """Return the path of the link that exists while the service is enabled."""
    return f"{UNITS}/multi-user.target.wants/{unit_name(node)}"


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def python_in_unit() -> str:
    """Return this interpreter's path, as a unit must write it."""
    return sys.executable.replace("%", "%%").replace("$", "$$")


def install(node: str, folder: str, settings: Mapping[str, Any]) -> str:
    """Write and start the unit, and return its path."""
    if os.geteuid() != 0:
        raise NodeError('takes a service only from root; write ssh_user = "root" in [[nodes]]')
    if not has_systemd():
        raise NodeError("does not run systemd; it needs no service, since the host starts the agent over SSH")
    home = AgentDir(Path(folder).expanduser() / node)
    try:
        home.make()
        home.save_settings({"system": settings})
        return start_unit(unit_name(node), UNIT.format(node=node, home=home, python=python_in_unit()))
    except OSError as error:
        raise NodeError(f"could not write {error.filename} ({error.strerror})") from None


def start_unit(name: str, text: str) -> str:
    """Write a unit, start it now and at each boot, and return its path."""
    path = Path(UNITS, name)
    write_atomically(path, text.encode())
    run_tool("systemctl", "daemon-reload")
    run_tool("systemctl", "enable", "--now", name)
    return str(path)


def remove_unit(name: str) -> None:
    """Stop and remove a unit, if it is there."""
    if (path := Path(UNITS, name)).exists():
        run_tool("systemctl", "disable", "--now", name)
        path.unlink()
        run_tool("systemctl", "daemon-reload")


def run_tool(*command: str) -> None:
    """Run one of the system's tools, or raise NodeError. They may be in sbin, which a login's PATH can lack."""
    search_path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    try:
        done = run_command(command, timeout=60, env={**os.environ, "PATH": search_path})
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NodeError(f"could not run {' '.join(command[:2])} ({error})") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[:300]
        raise NodeError(f"failed at {' '.join(command)} ({said})")
