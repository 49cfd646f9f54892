"""The [[boards]] table."""

import contextlib
import ipaddress
from typing import Annotated

from pydantic import AfterValidator, Field

from wattherd.site.table import Faults, Name, Names, Port, Table
from wattherd_firmware.schemas import MAX_NODES

HOST_PORT = 7411
BOARD_PORT = 7412


def ipv4_address(text: str) -> str:
    try:
        return str(ipaddress.IPv4Address(text))
    except ValueError:
        raise ValueError('must be an IPv4 address such as "192.168.1.10"; a board looks up no names') from None


def _with_mask(text: str) -> str:
    with contextlib.suppress(ValueError):
        if "/" in text:
            return str(ipaddress.IPv4Interface(text))
    raise ValueError('must be an IPv4 address with its prefix length, such as "192.168.1.50/24"; leave it out for DHCP')


Ipv4Address = Annotated[str, AfterValidator(ipv4_address)]


class Board(Table):
    name: Name
    nodes: Names = ()
    address: Annotated[str, AfterValidator(_with_mask)] | None = None
    gateway: Ipv4Address | None = None
    port: Port = BOARD_PORT
    host: Ipv4Address | None = None
    host_port: Port = HOST_PORT
    host_timeout_seconds: float = Field(default=30.0, ge=3, le=3600)
    safe_nodes: int | None = Field(default=None, ge=0, le=MAX_NODES)
    standalone: bool = False

    def faults(self) -> Faults:
        if len(self.nodes) > MAX_NODES:
            yield "nodes", f"lists {len(self.nodes):,}, and a board takes {MAX_NODES}; share them among more boards"
        if self.safe_nodes and self.safe_nodes > len(self.nodes):
            yield "safe_nodes", f"is more than the board has; give at most {len(self.nodes)}"
        if self.standalone and self.host:
            yield "host", "cannot be given for a standalone board; take out one of the two"
        network = ipaddress.IPv4Interface(self.address).network if self.address else None
        if self.gateway and not network:
            yield "gateway", "comes from DHCP unless address is given; add address, or take it out"
        elif self.gateway and network and ipaddress.IPv4Address(self.gateway) not in network:
            yield "gateway", f"is outside the board's network, {network}; give the router on that network"
        elif self.host and network and not self.gateway and ipaddress.IPv4Address(self.host) not in network:
            yield "gateway", f"is missing, and the host is outside the board's network, {network}; give its router"
