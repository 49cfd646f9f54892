"""Slurm's nodes and reservations, as `sinfo` and `scontrol` tell of them."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from wattherd_scheduler.slurm.parse import counts, given
from wattherd_scheduler.util.hostlist import expand

MARK = "wattherd: "
"""Begins every reason that wattherd gives."""
FIELDS = (
    *("NodeList", "PartitionName", "Available", "OverSubscribe", "StateComplete", "CPUsState", "Memory", "AllocMem"),
    *("Features", "Gres", "GresUsed", "Reason"),
)
_SLURMS_OWN = ("Not responding", "Node unexpectedly rebooted", "ResumeTimeout reached")
"""What Slurm says of a node that was merely off."""
_SUFFIXES = {"*": "not_responding", "~": "powered_down", "#": "powering_up", "%": "powering_down", "!": "power_down"}
_SUFFIXES |= {"$": "maintenance", "@": "reboot_requested", "^": "reboot_issued", "-": "planned"}
_SPELLINGS = {"alloc": "allocated", "mix": "mixed", "unk": "unknown", "futr": "future", "power": "powered_down"}
_SPELLINGS |= {"drained": "drain", "draining": "drain", "drng": "drain", "failing": "fail", "failg": "fail"}
_SPELLINGS |= {"comp": "completing", "maint": "maintenance", "resv": "reserved", "inval": "invalid_reg"}
_BASES = ("idle", "allocated", "mixed", "down", "unknown", "future", "error")
_ADMINS = frozenset({"fail", "maintenance", "reboot_requested", "reboot_issued", "invalid_reg"})
POWER = frozenset({"power_down", "powering_down", "powered_down", "powering_up"})


def parse_state(text: str) -> tuple[str, frozenset[str]]:
    """A base state and flags, from any version's spelling: `mix#`, `MIXED#+CLOUD`, `idle+drain+powered_down`."""
    words = [
        _SUFFIXES.get(word) or _SPELLINGS.get(word, word) for word in re.findall(r"[a-z_]+|[^a-z_+]", text.lower())
    ]
    base = next((word for word in words if word in _BASES), "idle")
    return base, frozenset(words) - {base}


class SlurmNode(NamedTuple):
    base: str
    flags: frozenset[str]
    reason: str = ""
    cpus: int = 1
    used_cpus: int = 0
    memory_mb: int = 0
    used_memory_mb: int = 0
    features: frozenset[str] = frozenset()
    gres: tuple[tuple[str, int], ...] = ()
    """Each resource under its name, and again under its name and type."""
    used_gres: tuple[tuple[str, int], ...] = ()
    partitions: frozenset[str] = frozenset()
    """Those that are up."""

    @property
    def is_ours(self) -> bool:
        return self.reason.startswith(MARK)

    @property
    def is_admins(self) -> bool:
        """A person or a health check has taken it out of service."""
        if self.flags & _ADMINS or self.base == "future":
            return True
        if self.is_ours or "drain" in self.flags:
            return not self.is_ours
        is_out = self.base == "down" or "powering_down" in self.flags
        return is_out and bool(self.reason) and not self.reason.startswith(_SLURMS_OWN)

    @property
    def answers(self) -> bool:
        """As far as slurmctld knows, its slurmd runs and it is not to be powered down."""
        return self.base not in ("unknown", "future") and "not_responding" not in self.flags and not self.flags & POWER

    @property
    def takes_jobs(self) -> bool:
        return self.answers and self.base != "down" and "drain" not in self.flags


class Reservation(NamedTuple):
    """One that is in force."""

    name: str
    nodes: frozenset[str]
    is_fixed: bool
    """Slurm would replace a drained node of any other."""


def parse_nodes(rows: Iterable[tuple[str, ...]]) -> tuple[dict[str, SlurmNode], frozenset[str]]:
    """The nodes, and the partitions that give each job whole nodes. Alike nodes share a row for each partition."""
    nodes: dict[str, SlurmNode] = {}
    joined: dict[tuple[frozenset[str], frozenset[str]], frozenset[str]] = {}
    exclusive = set()
    for names, partition, up, sharing, state, cpus, memory, used_memory, features, gres, used_gres, reason in rows:
        if not names:
            continue
        members = expand(names)
        used, _, _, total = (int(number) // len(members) for number in cpus.split("/"))
        partitions = frozenset([partition] if up in ("up", "drain") else ())
        exclusive |= {partition} if sharing == "EXCLUSIVE" else set()
        node = SlurmNode(
            *parse_state(state),
            "" if reason == "none" else given(reason),
            total,
            used,
            int(memory.rstrip("+")),
            int(used_memory),
            frozenset(filter(None, given(features).split(","))),
            counts(gres),
            counts(used_gres),
            partitions,
        )
        for name in members:
            if earlier := nodes.get(name):
                both = joined.setdefault((earlier.partitions, partitions), earlier.partitions | partitions)
                nodes[name] = node._replace(partitions=both)
            else:
                nodes[name] = node
    return nodes, frozenset(exclusive)


def reclaim(nodes: dict[str, SlurmNode], ours: Iterable[str]) -> None:
    """Slurm writes over the reason of a node that boots unannounced. These were wattherd's at the last look."""
    for name in ours:
        if (node := nodes.get(name)) and node.reason.startswith(_SLURMS_OWN):
            nodes[name] = node._replace(reason=MARK + node.reason)


def parse_reservations(text: str) -> tuple[Reservation, ...]:
    found = []
    for line in text.splitlines():
        fields: Mapping[str, str] = dict(re.findall(r"(?:^| )(\w+)=(\S*)", line))
        if fields.get("State") == "ACTIVE":
            names, flags = given(fields["Nodes"]), fields.get("Flags", "")
            is_fixed = "SPEC_NODES" in flags or "STATIC" in flags
            found.append(Reservation(fields["ReservationName"], frozenset(expand(names) if names else ()), is_fixed))
    return tuple(found)
