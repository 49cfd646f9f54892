"""Decides, from what a machine is made of, what `wattherd node add` writes of it and does to it."""

import ipaddress
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from wattherd.common.formatting import count
from wattherd.nodes.guesses import guess_figures
from wattherd.setup import host_key
from wattherd.setup.tables import NodeEntry
from wattherd_scheduler.system.inventory import Inventory

DEFAULT_ACCOUNT = "wattherd-jobs"


class AddOptions(NamedTuple):
    """The flags of `wattherd node add`."""

    user: str = "root"
    port: int = 22
    sudo: bool = False
    password: str | None = None
    ssh_key: str | None = None
    """The full path of a key that the machines know already. With None, they are given the host's own."""
    python: str = "python3"
    account: str | None = DEFAULT_ACCOUNT
    """The account for jobs. With None, each owner's jobs run under the account of the same name."""
    wake_on_lan: bool = True
    service: bool = True
    keys: Mapping[str, Any] = {}
    """Keys of [[nodes]] that take the place of what is found."""


class SurveyedMachine(NamedTuple):
    """A machine that was logged in to."""

    name: str
    address: str
    host_address: str
    """The host's own address on the way to it."""
    inventory: Inventory


class Proposal(NamedTuple):
    """What is to be written of one machine, and done to it."""

    entry: NodeEntry
    adds_key: bool
    new_account: str | None
    enables_wake_on_lan: bool
    installs_service: bool

    @property
    def changes(self) -> list[str]:
        """Return what will be done to the machine, as words that follow "wattherd will"."""
        user = self.entry.keys.get("ssh_user", "root")
        changes = {
            f"let the host log in as {user}, with the key {host_key.KEY}": self.adds_key,
            f"create the account {self.new_account}, which runs the jobs": self.new_account,
            "turn on Wake-on-LAN, now and at each boot": self.enables_wake_on_lan,
            "install the agent as a service": self.installs_service,
        }
        return [words for words, is_due in changes.items() if is_due]


def propose(
    machine: SurveyedMachine, options: AddOptions, host_marks: Sequence[str], speed_per_core: float
) -> Proposal:
    """Return the proposal for one machine. One that could not be woken again is never to be switched off."""
    found = machine.inventory
    is_host = bool(set(found.marks) & set(host_marks))
    cause = "The host runs on it" if is_host else _why_not_switched(machine, options)
    user = "root" if options.sudo else options.user
    account = options.account if found.is_root else user
    keys = {
        "driver": "ssh",
        "address": machine.address,
        "mac": found.mac,
        "cores": found.cores,
        "memory_gb": max(0.1, math.floor(10 * found.memory_gb) / 10),
        "arch": found.arch,
        "gpus": len(found.gpus) or None,
        "speed": float(f"{speed_per_core * found.cores:.3g}"),
        **guess_figures(found),
        "always_on": bool(cause) or None,
        "accounts": account and {"*": account},
        "ssh_user": None if user == "root" else user,
        "ssh_port": None if options.port == 22 else options.port,
        "ssh_key": options.ssh_key or host_key.KEY,
        "known_hosts": host_key.KNOWN_HOSTS,
        "python": None if options.python == "python3" else options.python,
        **options.keys,
    }
    remark = f"{_hardware(found)}. The watts and times were guessed."
    remark += f" {cause}, so it stays on." if cause and keys["always_on"] else ""
    wakes_by_lan = options.wake_on_lan and not keys["always_on"] and keys.keys().isdisjoint({"on_command", "bmc"})
    return Proposal(
        NodeEntry(machine.name, {key: value for key, value in keys.items() if value is not None}, remark),
        adds_key=options.ssh_key is None,
        new_account=account if found.is_root and not found.has_account else None,
        enables_wake_on_lan=wakes_by_lan and found.wake_on_lan == "off",
        installs_service=options.service and found.is_root and found.has_systemd,
    )


def _why_not_switched(machine: SurveyedMachine, options: AddOptions) -> str:
    found, stated = machine.inventory, options.keys.keys()
    if not found.is_root and stated.isdisjoint({"stop_command", "off_command", "bmc"}):
        return "Only root can switch it off"
    if "on_command" in stated or "bmc" in stated:
        return ""
    if not found.mac or found.wake_on_lan == "unsupported":
        return "Its network card cannot wake it"
    if found.wake_on_lan == "off" and not options.wake_on_lan:
        return "Its Wake-on-LAN is off"
    is_near = found.network and ipaddress.ip_address(machine.host_address) in ipaddress.ip_network(found.network)
    return "" if is_near or "wake_broadcast" in stated else "The host's wake packets do not reach its network"


def _hardware(found: Inventory) -> str:
    models = [model for model, _ in found.gpus]
    cards = [f"{models.count(model)} × {model}" for model in dict.fromkeys(models)]
    return ", ".join([found.processor or count(found.cores, "core"), *cards])
