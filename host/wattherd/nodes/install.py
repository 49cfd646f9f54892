"""Setting the agent up as a systemd service."""

from pathlib import Path

from wattherd.errors import UserError
from wattherd.nodes.specs import agent_settings, ssh_node
from wattherd.site import Node, Site
from wattherd_scheduler.ssh import Unreachable
from wattherd_scheduler.system.errors import NodeError


def install(node: Node, site: Site, data: Path) -> str:
    """Returns the unit's path on the node. The agent is left its settings, so that it can report to a board."""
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
