"""What the agent needs from its machine."""

from __future__ import annotations

import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class Refusal(Exception):
    """This node cannot do it. The words follow the node's name: "has no account named ada"."""


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


class System(Protocol):
    """The machine. But for `configure` and `account`, methods are called off the agent's loop and may take a while."""

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Take `NodeSpec.system`: at each connection, and at the start with the last that was given."""

    def account(self, owner: str) -> Account:
        """Whom this owner's tasks run as. Raises Refusal. The agent itself refuses root unless the site allows it."""

    def pinned(self, task_pids: Collection[int]) -> str | None:
        """Why the node must not be stopped now. Asked every few seconds. Each task's pid is its session's id."""

    def can_dump(self) -> bool:
        """Whether unmodified processes can move from and to this node."""

    def dump(self, pid: int, folder: Path, timeout: float) -> None:
        """Write the process tree into the empty `folder` and end it, or raise Refusal and leave it running.

        The tree is not throttled. `pid` leads its own session; its input is /dev/null, and its output and errors are
        one pipe to the agent.
        """

    def restore(self, folder: Path, output: int) -> tuple[int, subprocess.Popen[bytes]]:
        """Bring a dumped tree back with the pipe `output` in place of the old one, or raise Refusal.

        Returns the tree's first pid, and a child that ends when the tree does, with its status.
        """

    def answer(self, question: str, details: Mapping[str, Any]) -> Mapping[str, Any]:
        """Serve `SshNode.ask`, and a board's stop code with "power_off". JSON in and out. Raises Refusal."""
