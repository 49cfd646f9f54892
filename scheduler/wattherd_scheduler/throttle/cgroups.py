"""The freezer of cgroups version 2 and version 1."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple


class Freezer(NamedTuple):
    file: str
    frozen: bytes
    thawed: bytes


FREEZERS = {"cgroup2": Freezer("cgroup.freeze", b"1", b"0"), "cgroup1": Freezer("freezer.state", b"FROZEN", b"THAWED")}


def write(path: str, data: bytes) -> None:
    file = os.open(path, os.O_WRONLY)
    try:
        os.write(file, data)
    finally:
        os.close(file)


def own_folder(mechanism: str, cgroups: str, mounts: str) -> str | None:
    """Return where a process's cgroup is mounted, from the text of its /proc files `cgroup` and `mountinfo`."""
    kind, controller = ("cgroup2", "") if mechanism == "cgroup2" else ("cgroup", "freezer")
    entries = [line.split(":", 2) for line in cgroups.splitlines()]
    paths = [path for _, controllers, path in entries if controller in controllers.split(",")]
    for line in mounts.splitlines():
        place, _, source = (part.split() for part in line.partition(" - "))
        if paths and source[0] == kind and (not controller or controller in source[-1].split(",")):
            inside = os.path.relpath(paths[0], place[3])
            if not inside.startswith(".."):
                return os.path.normpath(os.path.join(place[4], inside))
    return None


def folder_of(mechanism: str, pid: int | str = "self") -> str | None:
    """Return the folder of a process's cgroup, or None if the process is gone or no such hierarchy is mounted."""
    try:
        with open(f"/proc/{pid}/cgroup") as cgroups:
            return own_folder(mechanism, cgroups.read(), read_mounts())
    except OSError:
        return None


def read_mounts() -> str:
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        return mounts.read()


def pids_in(top: str) -> list[int]:
    """Return the processes of a cgroup and of those inside it."""
    found: list[int] = []
    for folder, _, _ in os.walk(top):
        with contextlib.suppress(OSError), open(f"{folder}/cgroup.procs") as file:
            found += [pid for pid in map(int, file) if pid]  # 0 stands for a process of another namespace
    return found


class Cgroup:
    """A cgroup of our own making, inside the one that its processes came from, so that its limits still hold."""

    def __init__(self, folder: str, freezer: Freezer, home: str) -> None:
        os.mkdir(folder)
        self.folder = folder
        self.freezer = freezer
        self._home = home

    @classmethod
    def create(cls, mechanism: str, name: str, pid: int | str = "self") -> Cgroup | None:
        """Make a cgroup inside that of a process, or return None where this kind cannot be had."""
        try:
            home = folder_of(mechanism, pid)
            if home is None or not os.access(f"{home}/cgroup.procs", os.W_OK):
                return None
            cgroup = cls(f"{home}/{name}", FREEZERS[mechanism], home)
        except OSError:
            return None
        if os.path.exists(f"{cgroup.folder}/{cgroup.freezer.file}"):
            if mechanism == "cgroup1":
                # The kernel patches its own code whenever the first such cgroup freezes or the last one thaws.
                with contextlib.suppress(OSError):
                    cgroup.child("empty").freeze(True)
            return cgroup
        cgroup.remove()
        return None

    def child(self, name: str) -> Cgroup:
        return Cgroup(f"{self.folder}/{name}", self.freezer, self._home)

    def add(self, pid: int) -> None:
        write(f"{self.folder}/cgroup.procs", b"%d" % pid)

    def freeze(self, frozen: bool) -> None:
        write(f"{self.folder}/{self.freezer.file}", self.freezer.frozen if frozen else self.freezer.thawed)

    def pids(self) -> list[int]:
        return pids_in(self.folder)

    def remove(self) -> bool:
        """Move whatever is still inside back to where it came from, and remove this. Return False while it is busy."""
        for pid in self.pids():
            with contextlib.suppress(OSError):
                write(f"{self._home}/cgroup.procs", b"%d" % pid)
        for folder, _, _ in os.walk(self.folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        return not os.path.exists(self.folder)
