"""Writes nodes into the text of a site file, and takes them out again. Nothing here touches a disk or a node."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import tomlkit

from wattherd.common.formatting import one_line, some
from wattherd.errors import UserError
from wattherd.setup.starter import without_example_nodes
from wattherd.site import Site, hostlist
from wattherd.site.edit import set_entries, set_keys
from wattherd.site.nodes import PER_NODE_KEYS
from wattherd_scheduler.util.hostlist import compress

FOUND = "# Found by wattherd node add: "


class NodeEntry(NamedTuple):
    """One node's keys, and what is to be said of it in a comment."""

    name: str
    keys: Mapping[str, Any]
    remark: str


def group_alike(nodes: Sequence[NodeEntry]) -> list[NodeEntry]:
    """Return one entry for each set of nodes that differ only in their addresses and by a little memory."""
    alike: dict[str, list[NodeEntry]] = defaultdict(list)
    for node in nodes:
        shared = {key: key in PER_NODE_KEYS or value for key, value in node.keys.items()}
        alike[repr((shared | {"memory_gb": round(shared.get("memory_gb", 0))}, node.remark))].append(node)
    return [_merge(members) for members in alike.values()]


def _merge(members: Sequence[NodeEntry]) -> NodeEntry:
    by_name = {node.name: node.keys for node in members}
    listed, keys = compress(by_name), dict(members[0].keys)
    for key in keys.keys() & PER_NODE_KEYS:
        keys[key] = [by_name[name][key] for name in hostlist.expand(listed)]
    if "memory_gb" in keys:
        keys["memory_gb"] = min(each["memory_gb"] for each in by_name.values())
    return NodeEntry(listed, keys, members[0].remark)


def with_nodes(text: str, nodes: Sequence[NodeEntry]) -> str:
    """Add tables for the nodes, in place of the example's."""
    text, groups = without_example_nodes(text), group_alike(nodes)
    old = tomllib.loads(text).get("nodes", [])
    new = [{"name": group.name, **{key: _inline(value) for key, value in group.keys.items()}} for group in groups]
    text = set_entries(text, "nodes", old, [*old, *new])
    for group in groups:
        heading = f'[[nodes]]\nname = "{group.name}"\n'
        text = text.replace(heading, f"{FOUND}{one_line(group.remark)}\n{heading}")
    return text


def table_text(group: NodeEntry) -> str:
    """Return the table as it will stand in the file."""
    keys = tomlkit.dumps({"name": group.name, **{key: _inline(value) for key, value in group.keys.items()}})
    return f"{FOUND}{one_line(group.remark)}\n[[nodes]]\n{keys}"


def _inline(value: object) -> object:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table


def without_nodes(text: str, site: Site, names: Collection[str]) -> str:
    """Take the nodes out of their tables, and out of the meters, limits and boards that name them."""
    is_last = site.nodes.keys() <= set(names)
    for table, models in (("meters", site.meters), ("limits", site.limits), ("boards", site.boards)):
        for index, listed in enumerate(model.nodes or () for model in models):
            kept = [name for name in listed if name not in names]
            if listed and not kept and table != "boards" and not is_last:
                cure = "without them it would stand for every node, so take that table out first"
                raise UserError(f"{site.path}: table {index + 1} of [[{table}]] names only {some(listed)}; {cure}")
            if len(kept) < len(listed):
                text = set_keys(text, table, index, {"nodes": compress(kept) or None})
    for index, group in reversed(list(enumerate(site.groups))):
        kept = [name for name in group.names if name not in names]
        if not kept:
            entries = tomllib.loads(text)["nodes"]
            text = set_entries(text, "nodes", entries, entries[:index] + entries[index + 1 :])
        elif len(kept) < len(group.names):
            listed_text = compress(kept)
            places = [group.names.index(name) for name in hostlist.expand(listed_text)]
            columns = {key: [values[n] for n in places] for key in PER_NODE_KEYS if (values := getattr(group, key))}
            text = set_keys(text, "nodes", index, {"name": listed_text, **columns})
    return re.sub(rf"(?m)^\n?{FOUND}.*\n(?!\[\[nodes\]\])", "", text)
