"""Proves that a node which answers can be woken again, and that each owner's jobs start on it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from wattherd.common.formatting import some
from wattherd.nodes.specs import policy
from wattherd.nodes.visits import visitor
from wattherd.site import Node, Site
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.inventory import Inventory

Line = tuple[Literal["ok", "failed", "note"], str]
"""A result, and words that follow the node's name."""
HOST_OWNER = "host"


def prove_node(node: Node, site: Site, data: Path, users: Sequence[str]) -> list[Line]:
    """Compare the machine with its table, and run a job for the host's token, each user, and each of `accounts`."""
    lines: list[Line] = []
    owners = list(dict.fromkeys([HOST_OWNER, *users, *node.group.accounts]))
    visit = visitor(node, site, data)
    try:
        if node.group.driver == "ssh":
            lines += compare(node, Inventory(**visit.ask("inventory", address=node.address, account="")))
        if site.settings.engine == "builtin":
            settings = policy(node, site, data).to_json()
            lines += judge_jobs(node, visit.ask("try_jobs", owners=owners, policy=settings, shared=str(Path.cwd())))
    except (OSError, NodeError) as error:
        lines.append(("failed", str(error)))
    return lines


def compare(node: Node, found: Inventory) -> Iterator[Line]:
    """Yield what the machine has otherwise than its table says, or than waking it needs."""
    group = node.group
    if group.arch and group.arch != found.arch:
        yield "failed", f"is {found.arch}, and the site file says {group.arch}; correct arch"
    if node.mac and node.mac == found.mac and not (group.always_on or group.is_switched_on_by_host):
        if found.wake_on_lan == "off":
            cure = f"run ethtool -s {found.network_card} wol g there, and keep that across boots"
            yield "failed", f"has Wake-on-LAN turned off, so it would not wake again; {cure}"
        elif found.wake_on_lan == "unsupported":
            yield "note", "has a network card that reports no Wake-on-LAN; try it with wattherd check --cycle NODE"


def judge_jobs(node: Node, trials: Sequence[Mapping[str, str]]) -> Iterator[Line]:
    """Yield a line for each account and each error. Local nodes are for trials, so there an error is only a note."""
    owners = defaultdict(list)
    for trial in trials:
        name = "any other owner" if trial["owner"] == "*" else trial["owner"]
        owners[trial["account"], trial["error"], trial["shared_error"]].append(name)
    for (account, error, shared_error), names in owners.items():
        if error:
            result: Literal["failed", "note"] = "failed" if node.group.driver == "ssh" else "note"
            yield result, f"fails the jobs of {some(names)}: it {error}"
            continue
        yield "ok", f"runs the jobs of {some(names)} as {account}"
        if shared_error:
            yield "note", f"fails jobs that are submitted from this folder without --chdir or --send: it {shared_error}"
