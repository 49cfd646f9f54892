"""The steps of `wattherd node add`: greet the machines, look at them, and then change them and the site file."""

import contextlib
import dataclasses
import ipaddress
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.nodes.specs import ROOT_FOLDER, USER_FOLDER, agent_settings, ssh_node
from wattherd.setup import host_key
from wattherd.setup.parallel import on_each
from wattherd.setup.proposal import AddOptions, Proposal, SurveyedMachine, propose
from wattherd.setup.starter import parse_unfinished, without_example_nodes
from wattherd.setup.tables import NodeEntry, with_nodes
from wattherd.site import Site, SiteError, hostlist, parse_site
from wattherd.site.edit import rewrite
from wattherd.site.nodes import PER_NODE_KEYS
from wattherd.site.read import read_text
from wattherd_scheduler.ssh import Login
from wattherd_scheduler.ssh.known_hosts import host_label
from wattherd_scheduler.ssh.session import Greeting, LoginRefused, greet
from wattherd_scheduler.ssh.visit import Visitor
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.inventory import Inventory
from wattherd_scheduler.system.power import machine_marks

MAX_MACHINES = 1000


class Added(NamedTuple):
    """A machine that was set up, with what the user should know of it."""

    entry: NodeEntry
    notes: list[str]


class Addition:
    """Adds machines to a site. One that fails at a step is left out of the later ones, and its error is in `errors`.

    Only `apply` changes anything. Until then, host keys are kept in the folder `scratch`.
    """

    def __init__(self, site_path: Path, options: AddOptions, scratch: Path) -> None:
        self._path, self._folder, self._options = site_path, site_path.absolute().parent, options
        self._known_hosts = scratch / "known_hosts"
        text = read_text(site_path)
        parse_unfinished(text, site_path)
        self._text = without_example_nodes(text)
        self.replaces_example = self._text != text
        self.site = parse_unfinished(self._text, site_path)
        self._nodes = self.site.nodes if tomllib.loads(self._text).get("nodes") else {}
        self._greetings: dict[str, Greeting] = {}
        self._machines: dict[str, SurveyedMachine] = {}
        self.errors: dict[str, Exception] = {}
        self.present: list[str] = []
        """The machines that the site has already."""

    def greet(self, addresses: Mapping[str, str]) -> dict[str, Greeting]:
        """Fetch the host key of each machine, given as its name and its address."""
        if len(addresses) > MAX_MACHINES:
            raise UserError(f"NAME lists {len(addresses):,} machines; add at most {MAX_MACHINES:,} at a time")
        self.present = [name for name in addresses if name in self._nodes]
        new = {name: address for name, address in addresses.items() if name not in self._nodes}
        taken = {(node.address, node.group.ssh_port): name for name, node in self._nodes.items()}
        for name, greeting in on_each(new, self._greet, self.errors).items():
            other = taken.setdefault((greeting.address, self._options.port), name)
            if other == name:
                self._greetings[name] = greeting
            elif other in self._nodes and name == greeting.address:
                self.present.append(other)
            else:
                self.errors[name] = NodeError(f"is at {greeting.address}, as {other} is; add each machine once")
        return self._greetings

    def survey(self) -> dict[str, SurveyedMachine]:
        """Trust the host keys, and log in to look at each machine. One that was named by its address gets its name."""
        keys = {self._label(each.address): each.host_key for each in self._greetings.values()}
        host_key.record_host_keys(self._known_hosts, keys)
        found = on_each({name: name for name in self._greetings}, self._take_inventory, self.errors)
        hostnames = [each.hostname.partition(".")[0] for each in found.values()]
        for (name, inventory), hostname in zip(found.items(), hostnames, strict=True):
            is_free = hostnames.count(hostname) == 1 and hostname not in {*self._nodes, *self._greetings, "localhost"}
            known_as = hostname if _is_address(name) and is_free and hostlist.NAME.fullmatch(hostname) else name
            greeting = self._greetings[known_as] = self._greetings.pop(name)
            self._machines[known_as] = SurveyedMachine(known_as, greeting.address, greeting.own_address, inventory)
        return self._machines

    def propose(self) -> list[Proposal]:
        """Return what is to be done. Raise UserError if the site file would not take it."""
        groups = [node.group for node in self._nodes.values()]
        speed = sum(group.speed for group in groups) / sum(group.cores for group in groups) if groups else 1.0
        options = self._options._replace(account=None) if self.site.settings.engine == "slurm" else self._options
        if len(self._machines) > 1 and (single := sorted(options.keys.keys() & PER_NODE_KEYS)):
            raise UserError(f"--set {single[0]} is for one node; add the nodes one by one")
        proposals = [propose(machine, options, machine_marks(), speed) for machine in self._machines.values()]
        self._site_with([each.entry for each in proposals])
        return proposals

    def apply(self, proposals: Sequence[Proposal], data: Path) -> list[Added]:
        """Change the machines, and write those for which it worked into the site file."""
        public_key = host_key.ensure_key(self._folder) if any(each.adds_key for each in proposals) else ""
        by_name = {each.entry.name: each for each in proposals}
        keys = {self._label(self._greetings[name].address): self._greetings[name].host_key for name in by_name}
        host_key.record_host_keys(self._folder / host_key.KNOWN_HOSTS, keys)
        added = on_each(by_name, lambda proposal: self._apply(proposal, public_key, data), self.errors)
        if added:
            try:
                self.site = rewrite(self._path, lambda text: with_nodes(text, [each.entry for each in added.values()]))
            except UserError as error:
                raise UserError(f"{error}. {some(list(added))} stay set up; run this again to write them") from None
        return list(added.values())

    def _greet(self, address: str) -> Greeting:
        """Fetch a host key. The site's file and the user's may each know it, by the machine's name or its address."""
        greeting = greet(Login(address, self._options.port))
        others = [Login(greeting.address, self._options.port)] if greeting.address != address else []
        if (own_file := self._folder / host_key.KNOWN_HOSTS).exists():
            others.append(Login(greeting.address, self._options.port, known_hosts=own_file))
        known = [each for each in (greeting, *map(greet, others)) if each.is_known]
        return known[0] if known else greeting

    def _label(self, address: str) -> str:
        return host_label(address, self._options.port)

    def _visitor(self, name: str) -> Visitor:
        """Return the way in that the person at the keyboard has."""
        options = self._options
        key = Path(options.ssh_key) if options.ssh_key else None
        login = Login(
            self._greetings[name].address, options.port, options.user, key, self._known_hosts, options.password
        )
        usual = ROOT_FOLDER if options.sudo or options.user == "root" else USER_FOLDER
        return Visitor(name, options.keys.get("agent_folder", usual), login, options.python, options.sudo)

    def _take_inventory(self, name: str) -> Inventory:
        address, account = self._greetings[name].address, self._options.account or ""
        try:
            return Inventory(**self._visitor(name).ask("inventory", address=address, account=account))
        except LoginRefused:
            tried = self._options.ssh_key or "any key of ssh-agent or ~/.ssh"
            tried += "" if self._options.password is None else ", or with the password"
            cure = "add --password, or --user NAME --sudo for an account that may become root"
            raise LoginRefused(f"does not let {self._options.user} in with {tried}; {cure}") from None

    def _site_with(self, entries: Sequence[NodeEntry]) -> Site:
        try:
            return parse_site(with_nodes(self._text, entries), self._path) if entries else self.site
        except SiteError as error:
            faults = dict.fromkeys(f"{fault.location.key} {fault.text}" for fault in error.located)
            raise UserError(
                f"nothing was changed, since {self._path} would have a fault: {'; '.join(faults)}"
            ) from None

    def _apply(self, proposal: Proposal, public_key: str, data: Path) -> Added:
        """Make one machine's changes. If one fails, those before it are undone."""
        visitor = self._visitor(proposal.entry.name)
        try:
            added = self._authorize(visitor, proposal.entry, public_key if proposal.adds_key else None)
            if proposal.new_account:
                visitor.ask("add_account", name=proposal.new_account)
            if proposal.enables_wake_on_lan:
                visitor.ask("enable_wake_on_lan", mac=self._machines[visitor.node].inventory.mac)
            if proposal.installs_service:
                site = self._site_with([added.entry])
                node = site.nodes[visitor.node]
                ssh_node(node, site).ask("install", agent_settings(node, site, data))
        except (OSError, NodeError):
            with contextlib.suppress(OSError, NodeError):
                visitor.ask("remove", public_keys=[])
            raise
        return added

    def _authorize(self, visitor: Visitor, entry: NodeEntry, public_key: str | None) -> Added:
        """Give the machine the host's key, if any, and see that the host gets in as the site file will have it."""
        if public_key:
            visitor.ask("add_key", public_key=public_key)
        if self._lets_host_in(visitor, entry):
            return Added(entry, [])
        entry = entry._replace(keys={key: value for key, value in entry.keys.items() if key != "ssh_key"})
        if public_key and self._lets_host_in(visitor, entry):
            visitor.ask("remove", public_keys=[])
            cause = "takes no key from ~/.ssh/authorized_keys, so the host logs in with your own key"
            return Added(entry, [f"{cause}; name that with ssh_key if the host runs under another account"])
        cure = "check PermitRootLogin, AllowUsers and AuthorizedKeysFile in its sshd_config"
        raise NodeError(f"does not let the host in as {entry.keys.get('ssh_user', 'root')} with a key; {cure}")

    def _lets_host_in(self, visitor: Visitor, entry: NodeEntry) -> bool:
        site = self._site_with([entry])
        login = ssh_node(site.nodes[entry.name], site).login
        try:
            dataclasses.replace(visitor, login=login, sudo=False).ask("describe", public_keys=[])
        except LoginRefused:
            return False
        return True


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
