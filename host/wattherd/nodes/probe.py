"""Trying a node, for `wattherd check`."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from wattherd.common.formatting import count
from wattherd.nodes.bmc import bmc_power_state
from wattherd.nodes.hardware_findings import hardware_faults, hardware_notes, hardware_summary
from wattherd.nodes.specs import policy, ssh_node
from wattherd.site import Node, Site
from wattherd_scheduler.ssh import Unreachable
from wattherd_scheduler.system import Machine
from wattherd_scheduler.system.errors import IS_HOST, NodeError


class Finding(NamedTuple):
    """What a probe found out about a node. Every text follows the node's name."""

    answers: bool
    summary: str
    python: str | None = None
    criu: bool | None = None
    faults: tuple[str, ...] = ()
    """What must be mended. A node that may simply be off has none for that."""
    notes: tuple[str, ...] = ()


def probe_node(node: Node, site: Site) -> Finding:
    """Ask a node about itself, without waking it or starting an agent. It takes seconds, and is thread-safe."""
    if node.group.driver is None:
        return Finding(False, 'has no driver; add driver = "ssh" or "local" to run jobs on it')
    faults = tuple(_switch_errors(node, site))
    try:
        facts = _describe(node, site)
    except Unreachable as error:
        if node.group.always_on:
            return Finding(False, "does not answer", faults=(*faults, f"{error}, though it is always_on"))
        return Finding(False, f"{error}; it may be off", faults=faults)
    except (OSError, NodeError) as error:
        return Finding(False, "cannot be used", faults=(*faults, str(error)))
    criu = not facts["criu_trouble"]
    summary = f"answers: Python {facts['python']}, {facts['arch']}, {count(facts['cores'], 'core')}, "
    summary += f"{facts['memory_gb']:g} GB, " + ("CRIU works" if criu else "no CRIU")
    summary = ", ".join([summary, *hardware_summary(node.group, facts)])
    faults += (*_errors(node, facts), *_bmc_mismatch(node, site), *hardware_faults(node.group, facts))
    notes = (*_notes(node, site, facts), *hardware_notes(node.group, facts))
    return Finding(True, summary, facts["python"], criu, faults, notes)


def _describe(node: Node, site: Site) -> Mapping[str, Any]:
    settings = policy(node, site).to_json()
    if node.group.driver == "ssh":
        return ssh_node(node, site).ask("describe", settings)
    machine = Machine()
    machine.configure(settings)
    return machine.answer("describe", {})


def _switch_errors(node: Node, site: Site) -> Iterator[str]:
    if node.group.driver == "ssh" and not (node.mac or node.group.is_switched_on_by_host or node.group.always_on):
        yield "cannot be woken; give it mac, bmc, on_command or always_on = true"
    try:
        if node.group.bmc:
            bmc_power_state(node, site)
    except OSError as error:
        yield str(error)


def _bmc_mismatch(node: Node, site: Site) -> Iterator[str]:
    """Yield a fault if the node answers while its BMC says that it is off, as that BMC is another machine's."""
    with contextlib.suppress(OSError):
        if node.group.bmc and bmc_power_state(node, site) == "Off":
            yield "answers, but its BMC says that it is off; check that bmc lists the addresses in the nodes' order"


def _errors(node: Node, facts: Mapping[str, Any]) -> Iterator[str]:
    yield from facts["account_trouble"]
    if node.group.driver != "ssh":
        return
    if facts["is_host"] and not node.group.always_on:
        yield IS_HOST
    if node.mac and node.mac not in facts["macs"]:
        cards = ", ".join(mac for mac in facts["macs"] if mac.strip("0:"))
        yield f"has no network card with the mac {node.mac}; it has {cards}"


def _notes(node: Node, site: Site, facts: Mapping[str, Any]) -> Iterator[str]:
    group = node.group
    if facts["criu_trouble"] and group.criu and site.settings.engine != "slurm":
        yield f"moves only jobs that checkpoint, since it {facts['criu_trouble']}"
    if not facts["root"]:
        yield "has an agent that is not root, so its jobs can read the agent's files"
    if group.driver != "ssh":
        return
    if group.cores != facts["cores"]:
        yield f"has {count(facts['cores'], 'core')}, and the site file says {group.cores}"
    if group.memory_gb and group.memory_gb > 1.1 * facts["memory_gb"]:
        yield f"has {facts['memory_gb']:g} GB of memory, and the site file says {group.memory_gb:g}"
    yield from facts.get("logind_trouble", ())
    if facts["person"]:
        yield f"will stay on while {facts['person']}"
