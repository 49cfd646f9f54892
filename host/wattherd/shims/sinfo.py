"""The look-alike of sinfo. All nodes are in one partition."""

import argparse
import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

from wattherd.client.http import Client
from wattherd.shims import columns
from wattherd.shims.columns import Field, Layout
from wattherd.shims.flags import Parser, parsed
from wattherd_scheduler.util.batch_names import DEFAULT_PARTITION
from wattherd_scheduler.util.hostlist import compress, expand

_SHORT_STATES = {"allocated": "alloc", "mixed": "mix"}


class SinfoNode(NamedTuple):
    """A node in Slurm's words."""

    name: str
    cores: int
    used_cores: int
    memory_mb: int
    gres: str
    state: str
    power: str
    """Slurm's mark for a node that is off (~), starting (#) or stopping (%)."""
    reason: str


def fetch_nodes(client: Client) -> list[SinfoNode]:
    statuses = {node["name"]: node for node in client.get("/api/status")["nodes"]}
    nodes = []
    for node in client.get("/api/capacity")["nodes"]:
        if status := statuses.get(node["name"]):
            used = round(status["busy"] * node["cores"])
            state = "idle" if not used else "allocated" if used == node["cores"] else "mixed"
            power = {"running": "", "stopped": "~"}.get(status["state"], "#" if status["heading"] == "up" else "%")
            gres = ",".join(f"{name}:{count}" for name, count in node["resources"].items()) or "(null)"
            nodes.append(
                SinfoNode(node["name"], node["cores"], used, node["memory_mb"], gres, state, power, status["reason"])
            )
    return nodes


def _node_counts(nodes: Sequence[SinfoNode]) -> str:
    busy = sum(bool(node.used_cores) for node in nodes)
    return f"{busy}/{len(nodes) - busy}"


def _core_counts(nodes: Sequence[SinfoNode]) -> str:
    used, total = sum(node.used_cores for node in nodes), sum(node.cores for node in nodes)
    return f"{used}/{total - used}/0/{total}"


def _short_state(node: SinfoNode) -> str:
    return _SHORT_STATES.get(node.state, node.state)


_OF_GROUPS: list[Field[Sequence[SinfoNode]]] = [
    Field("D", "Nodes", "NODES", len),
    Field("N", "NodeList", "NODELIST", lambda nodes: compress(node.name for node in nodes)),
    Field("A", "NodeAI", "NODES(A/I)", _node_counts),
    Field("F", "NodeAIOT", "NODES(A/I/O/T)", lambda nodes: f"{_node_counts(nodes)}/0/{len(nodes)}"),
    Field("C", "CPUsState", "CPUS(A/I/O/T)", _core_counts),
]
FIELDS: list[Field[Sequence[SinfoNode]]] = [
    *_OF_GROUPS,
    Field("P", "Partition", "PARTITION", lambda nodes: f"{DEFAULT_PARTITION}*"),
    Field("R", "PartitionName", "PARTITION", lambda nodes: DEFAULT_PARTITION),
    Field("a", "Available", "AVAIL", lambda nodes: "up"),
    Field("l", "Time", "TIMELIMIT", lambda nodes: "infinite"),
    Field("L", "DefaultTime", "DEFAULTTIME", lambda nodes: "n/a"),
    Field("f", "Features", "AVAIL_FEATURES", lambda nodes: "(null)"),
    Field("t", "StateCompact", "STATE", lambda nodes: _short_state(nodes[0]) + nodes[0].power),
    Field("T", "StateLong", "STATE", lambda nodes: nodes[0].state + nodes[0].power),
    Field("n", "NodeHost", "HOSTNAMES", lambda nodes: nodes[0].name),
    Field("c", "CPUs", "CPUS", lambda nodes: nodes[0].cores),
    Field("m", "Memory", "MEMORY", lambda nodes: nodes[0].memory_mb or "N/A"),
    Field("G", "Gres", "GRES", lambda nodes: nodes[0].gres),
    Field("E", "Reason", "REASON", lambda nodes: nodes[0].reason or "none"),
]


def main(arguments: list[str]) -> int:
    flags = _parser().read(arguments)
    nodes = _narrow(fetch_nodes(Client()), flags)
    letters = flags.format or _default_format(flags, nodes)
    layout = columns.by_names(flags.Format, FIELDS) if flags.Format else columns.by_letters(letters, FIELDS)
    groups = [[node] for node in nodes] if flags.Node else _groups(nodes, layout)
    heading = [] if flags.noheader else [*([time.ctime()] if flags.long else []), layout.heading()]
    print("".join(f"{line}\n" for line in itertools.chain(heading, map(layout.line, groups))), end="")
    return 0


def _parser() -> Parser:
    parser = Parser("sinfo", "List the nodes.")
    parser.add_argument("-n", "--nodes")
    parser.words("-t", "--states")
    parser.switch("-N", "--Node", help="list each node")
    parser.switch("-s", "--summarize")
    parser.switch("-l", "--long")
    parser.switch("-h", "--noheader")
    parser.add_argument("-o", "--format")
    parser.add_argument("-O", "--Format")
    parser.words("-p", "--partition", help="has no effect, since any name stands for the one partition")
    parser.switch("-a", "--all", "-e", "--exact", "-r", "--responding", "--local", "--noconvert", help="has no effect")
    return parser


def _narrow(nodes: list[SinfoNode], flags: argparse.Namespace) -> list[SinfoNode]:
    names, states = parsed("--nodes", flags.nodes, expand) if flags.nodes else (), {s.lower() for s in flags.states}
    named = (node for node in nodes if not names or node.name in names)
    return [node for node in named if not states or states & {"all", node.state, _short_state(node)}]


def _default_format(flags: argparse.Namespace, nodes: Sequence[SinfoNode]) -> str:
    if flags.Node:
        width = max([8, *(len(node.name) for node in nodes)])
        return f"%{width}N %.6D %.9P " + ("%.11T %.4c %.6m %E" if flags.long else "%6t")
    if flags.summarize:
        return "%9P %.5a %.10l %.16F %N"
    return "%9P %.5a %.10l %.6D %.11T %N" if flags.long else "%9P %.5a %.10l %.6D %.6t %N"


def _groups(nodes: Sequence[SinfoNode], layout: Layout[Sequence[SinfoNode]]) -> list[list[SinfoNode]]:
    """Put together the nodes that are alike in every column."""
    fields = [column.field for column in layout.columns if column.field not in _OF_GROUPS]
    groups: dict[tuple[object, ...], list[SinfoNode]] = {}
    for node in nodes:
        groups.setdefault(tuple(field.value([node]) for field in fields), []).append(node)
    return list(groups.values())
