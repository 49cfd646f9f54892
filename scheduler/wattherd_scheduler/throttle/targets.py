"""Finding the cgroup of work that wattherd did not start: a systemd unit, a container, or a cgroup by its path."""

from __future__ import annotations

import os
import subprocess

from wattherd_scheduler.throttle import cgroups, marks
from wattherd_scheduler.throttle.throttle import ThrottleError
from wattherd_scheduler.util.commands import run_command
from wattherd_scheduler.util.target_names import CONTAINER, EXAMPLES, PATH, UNIT

_CGROUP_MOUNTS = "/sys/fs/cgroup/"
_ASK_SECONDS = 10.0


def find_cgroup(name: str) -> str | None:
    """Return the folder of a target's cgroup, or None while it is not running. It may take seconds.

    Raises ThrottleError if there is no such target, or if holding it would hold this process too.
    """
    if container := CONTAINER.fullmatch(name):
        pid = _ask(name, container[1], "container", "inspect", "--format={{.State.Pid}}", container[2])
        folders = [cgroups.folder_of(kind, pid) for kind in cgroups.FREEZERS if pid.isdigit()]
    elif UNIT.fullmatch(name):
        folders = _folders_at(_control_group(name))
    elif PATH.fullmatch(name):
        folders = [name] if name.startswith(_CGROUP_MOUNTS) else _folders_at(name)
    else:
        raise ThrottleError(f"{name[:80]!r} is not {EXAMPLES}")
    found = [folder for folder in folders if folder and os.path.exists(f"{folder}/cgroup.procs")]
    others = [folder for folder in found if not {1, os.getpid()} & set(cgroups.pids_in(folder))]
    if found and not others:
        raise ThrottleError(f"{name} holds wattherd itself or the whole system; name a part of it")
    return next((folder for folder in others if cgroups.pids_in(folder)), others[0] if others else None)


def _control_group(unit: str) -> str:
    """Return the unit's path among the cgroups. Without root, only the user's own units can be held."""
    scope = "--user" if os.geteuid() else "--system"
    said = _ask(unit, "systemctl", scope, "show", "--property=LoadState,ControlGroup", unit)
    facts = dict(line.partition("=")[::2] for line in said.splitlines())
    if facts.get("LoadState") == "not-found" and not unit.endswith(".scope"):  # a scope exists only while it runs
        cure = "a unit of the system needs root" if os.geteuid() else "systemctl list-units lists them"
        raise ThrottleError(f"there is no unit {unit}; {cure}")
    return facts.get("ControlGroup", "")


def _folders_at(path: str) -> list[str | None]:
    """Return where the path would be in version 2, under version 1's freezer, and under systemd's own version 1."""
    mounts = cgroups.read_mounts()
    entries = (("cgroup2", f"0::{path}"), ("cgroup1", f"0:freezer:{path}"))
    folders = [cgroups.own_folder(kind, entry, mounts) for kind, entry in entries] if path else []
    return [*folders, f"{_CGROUP_MOUNTS}systemd{path}"] if path else []


def _ask(name: str, *command: str) -> str:
    try:
        done = run_command(command, _ASK_SECONDS, start_lock=marks.spawning)
    except OSError as error:
        raise ThrottleError(f"{name} cannot be found without {command[0]} ({error.strerror})") from None
    except subprocess.TimeoutExpired:
        raise ThrottleError(f"{name} cannot be found, since {command[0]} does not answer") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[:200]
        raise ThrottleError(f"{name} cannot be found; {command[0]} says: {said}")
    return done.stdout.decode(errors="replace").strip()
