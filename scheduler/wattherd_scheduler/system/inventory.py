"""What a machine is made of, for writing it into a site file. Nothing here changes the machine."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import platform
import socket
import struct
import sys
from pathlib import Path
from typing import NamedTuple

from wattherd_scheduler.hardware.device import read_text
from wattherd_scheduler.hardware.processors import find_packages
from wattherd_scheduler.hardware.survey import describe_hardware
from wattherd_scheduler.system import service, wake_on_lan
from wattherd_scheduler.system.accounts import look_up
from wattherd_scheduler.system.machine import memory_bytes
from wattherd_scheduler.system.power import machine_marks

if sys.platform != "win32":  # commands on a laptop load this module too
    import fcntl

SIOCGIFADDR, SIOCGIFNETMASK = 0x8915, 0x891B
MIN_GPU_MB = 1000


class Inventory(NamedTuple):
    """One machine. The names are keys in JSON."""

    hostname: str
    python: str
    arch: str
    processor: str
    processor_watts: float
    """The sum of the processors' long-term power limits, or 0 where they are not known."""
    cores: int
    memory_gb: float
    gpus: list[tuple[str, float]]
    """Each graphics card's model, and its power limit in watts or 0."""
    network_card: str | None
    """The network card by which the host reaches the machine."""
    mac: str | None
    network: str | None
    """That card's IPv4 network, such as "192.168.1.0/24"."""
    wake_on_lan: str
    """What `wake_on_lan.state` gives for the card."""
    is_root: bool
    has_systemd: bool
    has_account: bool
    marks: list[str]
    """What `power.machine_marks` gives."""


def take_inventory(address: str, account: str) -> Inventory:
    """Look at this machine, which the host reaches at `address` and whose jobs are to run as `account`."""
    interface, network = _interface_at(address)
    card = interface and _card_below(interface)
    return Inventory(
        hostname=socket.gethostname(),
        python=platform.python_version(),
        arch=platform.machine(),
        processor=_processor(),
        processor_watts=sum(package.rated_watts for package in find_packages()),
        cores=len(os.sched_getaffinity(0)),
        memory_gb=memory_bytes() / 2**30,
        gpus=_gpus(),
        network_card=card,
        mac=card and _mac(card),
        network=network,
        wake_on_lan=wake_on_lan.state(card) if card else "unsupported",
        is_root=os.geteuid() == 0,
        has_systemd=service.has_systemd(),
        has_account=look_up(account) is not None,
        marks=list(machine_marks()),
    )


def _interface_at(address: str) -> tuple[str | None, str | None]:
    """Return the interface with this address and its network. Behind NAT or on IPv6, it is the default route's."""
    found = {name: each for _, name in socket.if_nameindex() if (each := _ipv4(name))}
    routes = (line.split() for line in read_text(Path("/proc/net/route")).splitlines())
    candidates = [name for name, each in found.items() if str(each.ip) == address]
    candidates += [route[0] for route in routes if route[1] == "00000000" and route[0] in found]
    return (candidates[0], str(found[candidates[0]].network)) if candidates else (None, None)


def _ipv4(interface: str) -> ipaddress.IPv4Interface | None:
    request = struct.pack("16s24x", interface.encode())
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        address, mask = (fcntl.ioctl(handle, call, request)[20:24] for call in (SIOCGIFADDR, SIOCGIFNETMASK))
        return ipaddress.IPv4Interface(f"{socket.inet_ntoa(address)}/{socket.inet_ntoa(mask)}")
    return None


def _card_below(interface: str) -> str:
    """Return the real card under a bridge, a bond or a VLAN."""
    lower = sorted(path.name.partition("_")[2] for path in (wake_on_lan.CARDS / interface).glob("lower_*"))
    real = (card for card in map(_card_below, lower) if (wake_on_lan.CARDS / card / "device").exists())
    return next(real, interface)


def _mac(card: str) -> str | None:
    address = read_text(wake_on_lan.CARDS / card / "address")
    return address if len(address) == 17 and address.strip("0:") else None


def _gpus() -> list[tuple[str, float]]:
    """Return the cards that can compute. The small share of memory of a processor's own graphics does not count."""
    cards = describe_hardware(0, limit_cards=False, limit_processors=False, stated=None)["cards"]
    return [(card["model"], card["limit_watts"] or 0) for card in cards if not 0 < card["memory_mb"] < MIN_GPU_MB]


def _processor() -> str:
    pairs = (line.partition(":") for line in read_text(Path("/proc/cpuinfo")).splitlines())
    return next((" ".join(value.split()) for key, _, value in pairs if key.strip() in ("model name", "Model")), "")
