"""The settings of one node that concern its machine. The host writes them, and the node reads them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from wattherd_scheduler.hardware.device import WattRange
from wattherd_scheduler.system.errors import NodeError

VERSION = 1


class NodePolicy(NamedTuple):
    """What the site allows on one node. The names are keys in JSON, on the wire and on the node's disk."""

    accounts: Mapping[str, str] = {}
    """The account for each owner's jobs. "*" stands for every other owner."""
    allow_root: bool = False
    local: bool = False
    """Whether the node is only a process on the host's machine."""
    secrets: Sequence[str] = ()
    """Files of the host that a job must not read, should the node see them."""
    stop_command: str = ""
    host_marks: Sequence[str] = ()
    """What `power.machine_marks` gives on the host."""
    criu: str = "criu"
    login_idle_seconds: float | None = None
    foreign_cores: float = 0.5
    gpus: int = 0
    limited: str = ""
    """What may be given a power limit: "gpu", "cpu" or nothing."""
    cpu_watts: Sequence[float] = ()
    """The lowest and highest limit of the processors, if the site file states both."""
    govern: Sequence[str] = ()

    @property
    def limits_cards(self) -> bool:
        return self.limited == "gpu"

    @property
    def limits_processors(self) -> bool:
        return self.limited == "cpu"

    @property
    def stated_cpu_range(self) -> WattRange | None:
        return WattRange(*self.cpu_watts) if len(set(self.cpu_watts)) == 2 else None

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **self._asdict(), "accounts": dict(self.accounts)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> NodePolicy:
        """Read a policy. With no settings, jobs run under the agent's own account, and the machine is left alone."""
        if not data:
            return cls(local=True, allow_root=True, criu="")
        if data.get("version", VERSION) > VERSION:
            raise NodeError("was given settings by a newer wattherd; run wattherd node install again")
        return cls(**{key: data[key] for key in cls._fields if key in data})
