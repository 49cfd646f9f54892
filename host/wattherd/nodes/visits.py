"""Visits to a site's nodes, which need no agent and leave no file behind."""

from pathlib import Path

from wattherd.nodes.specs import local_folder, ssh_node
from wattherd.site import Node, Site
from wattherd_scheduler.ssh.visit import Visitor


def visitor(node: Node, site: Site, data: Path) -> Visitor:
    if node.group.driver != "ssh":
        return Visitor(node.name, str(local_folder(node, data).parent), None)
    remote = ssh_node(node, site)
    return Visitor(node.name, remote.folder, remote.login, remote.python)
