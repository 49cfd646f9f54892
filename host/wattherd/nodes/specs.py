"""Turns the site file's nodes into what the engine and the agents need, and installs an agent as a service."""

import os
from pathlib import Path

from wattherd.boards.keys import node_settings
from wattherd.client.http import TOKEN_FILE
from wattherd.errors import UserError
from wattherd.site import Node, Site
from wattherd.site.nodes import NodeGroup
from wattherd_scheduler.api.nodes import NodeSpec, Transport
from wattherd_scheduler.ssh import Login, SshNode, Unreachable
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.system.power import machine_marks
from wattherd_scheduler.transport.local import LocalNode

ROOT_FOLDER = "/var/lib/wattherd-agent"
USER_FOLDER = "~/.wattherd-agent"
NEVER_SHED = 1e18


def node_specs(site: Site, data: Path) -> list[NodeSpec]:
    """Return every node that has a driver. Call it again after the site file or a board has changed."""
    return [_spec(node, site, data) for node in site.nodes.values() if node.group.driver]


def local_folder(node: Node, data: Path) -> Path:
    return Path(node.group.agent_folder or data.absolute() / "agents") / node.name


def ssh_node(node: Node, site: Site) -> SshNode:
    group = node.group
    login = Login(
        node.address, group.ssh_port, group.ssh_user, _file(group.ssh_key, site), _file(group.known_hosts, site)
    )
    folder = group.agent_folder or (ROOT_FOLDER if group.ssh_user == "root" else USER_FOLDER)
    return SshNode(node.name, login, folder, group.python)


def policy(node: Node, site: Site, data: Path | None = None) -> NodePolicy:
    """Return what the node's agent may do on its machine."""
    group = node.group
    local = group.driver != "ssh"
    usual = "systemctl suspend" if group.suspend else "systemctl poweroff"
    stop_command = group.stop_command or ("" if group.off_command else usual)
    secrets = [_file(group.ssh_key, site), data / TOKEN_FILE if data else None]
    return NodePolicy(
        accounts=group.accounts,
        allow_root=site.settings.allow_root_jobs,
        local=local,
        secrets=[str(path.absolute()) for path in secrets if path],
        stop_command="" if local or group.always_on else stop_command,
        host_marks=machine_marks(),
        criu=group.criu,
        login_idle_seconds=None if group.login_idle_minutes is None else group.login_idle_minutes * 60,
        foreign_cores=group.foreign_cores,
        gpus=group.cards,
        limited=_limited(group),
        cpu_watts=[group.cpu_min_watts, group.cpu_max_watts] if group.cpu_min_watts and group.cpu_max_watts else [],
        govern=list(group.govern),
    )


def _limited(group: NodeGroup) -> str:
    """Return what may be given a power limit. A local node's processors are the host's, so the site must ask for it."""
    if not group.power_limits:
        return ""
    if group.cards:
        return "gpu"
    return "cpu" if not group.low_priority and (group.driver == "ssh" or group.cpu_max_watts) else ""


def agent_settings(node: Node, site: Site, data: Path) -> dict[str, object]:
    """Return all that the agent is told about its machine, which includes the node's key."""
    return {**policy(node, site, data).to_json(), "board": node_settings(site, data, node.name)}


def _spec(node: Node, site: Site, data: Path) -> NodeSpec:
    group = node.group
    remote = group.driver == "ssh"
    transport: Transport = ssh_node(node, site) if remote else LocalNode(node.name, local_folder(node, data))
    return NodeSpec(
        node.name,
        transport,
        cores=group.cores,
        speed=group.speed,
        memory_mb=round((group.memory_gb or 0) * 1024),
        resources=group.all_resources,
        arch=group.arch or "",
        group=group.names[0],
        keep=NEVER_SHED if group.always_on else group.speed / group.full_watts,
        suspends=group.suspend and remote,
        always_on=group.always_on,
        grace_seconds=group.grace_seconds,
        low_priority=group.low_priority,
        system=agent_settings(node, site, data),
        peer_address=node.address if remote else "127.0.0.1",
    )


def _file(name: str | None, site: Site) -> Path | None:
    return site.path.absolute().parent / os.path.expanduser(name) if name else None


def install(node: Node, site: Site, data: Path) -> str:
    """Install the agent as a systemd service, and return the unit's path. It keeps its settings, to reach a board."""
    if node.group.driver != "ssh":
        raise UserError(f'{node.name} is not reached over SSH; only a node with driver = "ssh" takes a service')
    if any(node.name in board.nodes for board in site.boards) and not data.is_dir():
        raise UserError(
            f"{node.name} needs its board's key, and there is no {data}; name the host's folder with --data"
        )
    settings = agent_settings(node, site, data)
    try:
        return str(ssh_node(node, site).ask("install", settings)["unit"])
    except Unreachable as error:
        raise UserError(f"{node.name} {error}; switch it on first, as with wattherd node on {node.name}") from None
    except (OSError, NodeError) as error:
        raise UserError(f"{node.name} {error}") from None
