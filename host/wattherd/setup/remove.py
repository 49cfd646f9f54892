"""The steps of `wattherd node remove`: reach the nodes, take them out of the site file, and clear their machines."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from wattherd.client.http import Client
from wattherd.common.formatting import duration, some
from wattherd.errors import UserError
from wattherd.nodes.direct import wake_and_wait
from wattherd.nodes.holds import await_state, hold, poll_status, running_host, why_not_switching
from wattherd.nodes.local import local_nodes
from wattherd.nodes.specs import ssh_node
from wattherd.nodes.visits import visitor
from wattherd.setup import host_key
from wattherd.setup.parallel import on_each
from wattherd.setup.starter import parse_unfinished
from wattherd.setup.tables import without_nodes
from wattherd.site import Node, Site, parse_site
from wattherd.site.edit import rewrite
from wattherd.site.read import read_text
from wattherd_scheduler.ssh import Unreachable
from wattherd_scheduler.ssh.known_hosts import host_label
from wattherd_scheduler.ssh.session import private_key
from wattherd_scheduler.transport.local import LocalNode

RELOAD_SECONDS, WAKE_SECONDS = 30.0, 900.0
LET_GO_SECONDS = 1.5
"""A host that has dropped a node closes its connection within this long."""


class Removal:
    """Removes nodes from a site. One that cannot be reached stays in it, and its error is in `errors`.

    With `every_key`, the host's key goes even where `node add` did not put it. Only `apply` changes anything.
    """

    def __init__(self, site: Site, data: Path, nodes: Sequence[Node], every_key: bool) -> None:
        self._site, self._data, self._nodes = site, data, {node.name: node for node in nodes}
        self._every_key = every_key
        self._host = running_host(data)
        self.errors: dict[str, Exception] = {}
        self._found: dict[str, dict[str, Any]] = {}
        self._off: list[str] = []
        self.is_last = site.nodes.keys() <= self._nodes.keys()
        parse_unfinished(without_nodes(read_text(site.path), site, self._nodes), site.path)
        if self.is_last and self._host:
            raise UserError("a host cannot run with no node; stop it first, and then run this again")

    def survey(self) -> dict[str, list[str]]:
        """Look at the machines, and return what will be done to each, as words that follow "wattherd will"."""
        remote = {name: node for name, node in self._nodes.items() if node.group.driver == "ssh"}
        self._found = on_each(remote, self._describe, self.errors)
        for name, error in list(self.errors.items()):
            if isinstance(error, Unreachable) and (remote[name].mac or remote[name].group.is_switched_on_by_host):
                self._off.append(name)
                del self.errors[name]
        changes = {name: ["end the agent"] for name, node in self._nodes.items() if node.group.driver == "local"}
        changes |= {name: ["switch it on, and take off all that wattherd put there"] for name in self._off}
        return changes | {name: self._changes(found) for name, found in self._found.items()}

    def apply(self, say: Callable[[str], None]) -> list[str]:
        """Carry out what `survey` found, and return the nodes that have left the site file."""
        if self._off:
            say(f"Switching {some(self._off)} on…")
            self._wake()
            self._found |= on_each({name: self._nodes[name] for name in self._off}, self._describe, self.errors)
        busy = {name: self._nodes[name] for name, found in self._found.items() if found["is_busy"]}
        on_each(busy, lambda node: visitor(node, self._site, self._data).ask("end_agent"), self.errors)
        leaving = [name for name in self._nodes if name not in self.errors]
        if leaving:
            self._leave_site(leaving)
        on_each({name: self._nodes[name] for name in leaving if name in self._found}, self._clear, self.errors)
        agents = local_nodes(self._site, self._data)
        on_each({name: agents[name] for name in leaving if name in agents}, LocalNode.stop, self.errors)
        self._forget_host_keys(leaving)
        return leaving

    def _describe(self, node: Node) -> dict[str, Any]:
        return dict(visitor(node, self._site, self._data).ask("describe", public_keys=self._public_keys(node)))

    def _clear(self, node: Node) -> None:
        keys = self._public_keys(node) if self._every_key else []
        visitor(node, self._site, self._data).ask("remove", public_keys=keys)

    def _public_keys(self, node: Node) -> list[str]:
        if key := ssh_node(node, self._site).login.key:
            return [host_key.public_text(private_key(key))]
        texts = (path.read_text(errors="replace") for path in Path("~/.ssh").expanduser().glob("id_*.pub"))
        return [text for text in texts if len(text.split()) > 1]

    def _changes(self, found: Mapping[str, Any]) -> list[str]:
        account, home = found["account"] or ("", "")
        changes = {
            "end the tasks that run there, which go on elsewhere": found["is_busy"],
            "remove the agent's service": found["has_service"],
            f"end the agent, and delete its files in {found['folder']}": found["folder"],
            "put Wake-on-LAN back as it was": found["wake_on_lan"],
            f"delete the account {account}, and {home} with all that is in it": account,
            "take the host's key out of authorized_keys": found["added_key"] or self._every_key,
            "leave the key that was in authorized_keys before; --key takes it out": found["other_key"]
            and not self._every_key,
        }
        return [words for words, is_due in changes.items() if is_due]

    def _wake(self) -> None:
        """Wake the nodes that are off: by the host, within its limits, if it is in control."""
        if self._host and not why_not_switching(self._host.get("/api/status")):
            hold(self._host, ",".join(self._off), "on", 2 * WAKE_SECONDS / 60)
            with contextlib.suppress(UserError):  # the next visit tells which did not come up
                await_state(self._host, self._off, "running", WAKE_SECONDS)
        else:
            wake_and_wait(self._site, self._off)

    def _leave_site(self, names: Sequence[str]) -> None:
        """Take the nodes out of the site file, and wait until no host would start an agent there again."""
        path = self._site.path
        rewrite(path, lambda text: without_nodes(text, parse_site(text, path), names), parse_unfinished)
        if self._host:
            _await_reload(self._host, names)

    def _forget_host_keys(self, names: Sequence[str]) -> None:
        nodes = [self._nodes[name] for name in names if self._nodes[name].group.known_hosts == host_key.KNOWN_HOSTS]
        if labels := [host_label(node.address, node.group.ssh_port) for node in nodes]:
            host_key.record_host_keys(self._site.path.absolute().parent / host_key.KNOWN_HOSTS, dict.fromkeys(labels))


def _await_reload(host: Client, names: Sequence[str]) -> None:
    for status in poll_status(host, RELOAD_SECONDS):
        if not any(node["name"] in names for node in status["nodes"]):
            time.sleep(LET_GO_SECONDS)
            return
    cure = "see wattherd status, and then add and remove them again"
    raise UserError(f"the host still has {some(names)} after {duration(RELOAD_SECONDS)}, so their agents stay; {cure}")
