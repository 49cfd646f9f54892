"""A gang's own folder. It has one path on all the nodes, since MPI tells every rank the paths of the first."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

from wattherd_scheduler.agent.checkpoint import scan
from wattherd_scheduler.agent.cli import ZIPAPP
from wattherd_scheduler.agent.gang import remote_shell
from wattherd_scheduler.agent.gang.variables import RSH
from wattherd_scheduler.system.accounts import Account
from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.system.errors import NodeError

NODES_FILE = "nodes.json"
_PARENT = Path("/var/tmp")
_NAME = re.compile(r"wattherd-gang-[0-9a-f]{24}")


def new_name() -> str:
    return f"wattherd-gang-{os.urandom(12).hex()}"


class GangFolder:
    """The folder on this node. Of agents that share a machine, the first makes it, fills it and answers for it."""

    def __init__(self, name: str, home: AgentDir) -> None:
        if not _NAME.fullmatch(name):
            raise NodeError(f"was asked to make the folder {name[:100]!r}, which is no gang's")
        self.path, self._record = _PARENT / name, home.work / name
        self._laid_out: dict[str, dict[str, Sequence[int]]] = {}
        try:
            self.path.mkdir(0o700)
        except FileExistsError:
            status = self.path.lstat()
            if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
                raise NodeError(f"has another account's {self.path}") from None
            self.is_own = False
        else:
            self.is_own = True
            self._record.touch()
            self.path.chmod(0o711)

    def make(self, part: str) -> Path:
        """Make a folder within it for the job's account, which cannot swap it for a link."""
        (self.path / part).mkdir(0o700)
        return self.path / part

    def write(self, name: str, text: str, account: Account, mode: int = 0o600) -> None:
        """Write a file that only the job's account may read."""
        (self.path / name).touch(mode)
        (self.path / name).write_text(text)
        if account.uid != os.geteuid():
            os.chown(self.path / name, account.uid, account.gid)

    def write_remote_shell(self, account: Account) -> None:
        """Write the program that stands in for ssh. Open MPI looks for it on every node, and uses the first one's."""
        words = remote_shell.command(sys.executable, str(ZIPAPP), "call", str(self.path / NODES_FILE))
        self.write(RSH, f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n', account, 0o700)

    def note_laid_out(self, part: str) -> None:
        """Remember the files that all nodes begin with, so that only what the ranks change need be collected."""
        self._laid_out[part] = scan(self.path / part)

    def has(self, part: str) -> bool:
        return part in self._laid_out

    def compare(self, part: str) -> tuple[set[str], list[str]]:
        """Return the names of the files that are as they were laid out, and of those that have been deleted."""
        top, before, now = self.path / part, self._laid_out.get(part, {}), scan(self.path / part)
        unchanged = {os.path.relpath(path, top) for path, status in before.items() if now.get(path) == status}
        return unchanged, [os.path.relpath(path, top) for path in before if path not in now]

    def remove(self) -> None:
        if self.is_own:
            shutil.rmtree(self.path, ignore_errors=True)
            self._record.unlink(missing_ok=True)


def remove_leftovers(home: AgentDir) -> None:
    """Remove the folders that an earlier agent made and did not live to remove."""
    for record in home.work.glob("wattherd-gang-*"):
        shutil.rmtree(_PARENT / record.name, ignore_errors=True)
