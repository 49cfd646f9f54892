"""Switches a node's power from the host: by Wake-on-LAN, or by a command such as ipmitool or curl."""

import contextlib
import ipaddress
import socket
import subprocess
import tempfile
from pathlib import Path

from wakeonlan import create_magic_packet

from wattherd.site import Node
from wattherd.site.nodes import PLACEHOLDER
from wattherd_scheduler.ssh.session import printable
from wattherd_scheduler.util.commands import run_command

BROADCAST = "255.255.255.255"
COMMAND_SECONDS = 60.0


def send_wake(node: Node) -> None:
    """Send the wake packet, which nothing acknowledges. Raise OSError, with words that follow the node's name."""
    group = node.group
    if node.mac is None:
        raise OSError("cannot be woken; give it mac or on_command in [[nodes]]")
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            if interface := group.wake_interface or _source_address(node):
                _bind_to(sender, interface)
            sender.sendto(create_magic_packet(node.mac), (group.wake_broadcast, group.wake_port))
    except OSError as error:
        way = f" by {group.wake_interface}" if group.wake_interface else ""
        cure = "check wake_broadcast and wake_interface in [[nodes]]"
        raise OSError(f"got no wake packet to {group.wake_broadcast}{way} ({error.strerror}); {cure}") from None


def _source_address(node: Node) -> str | None:
    """Return the host's address on the way to the node. A broadcast leaves by one card only, and this picks it."""
    if node.group.wake_broadcast == BROADCAST:
        with contextlib.suppress(OSError, UnicodeError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((node.address, node.group.ssh_port))  # sends nothing
            return str(probe.getsockname()[0])
    return None


def _bind_to(sender: socket.socket, interface: str) -> None:
    try:
        ipaddress.IPv4Address(interface)
    except ValueError:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
    else:
        sender.bind((interface, 0))


def run_switch_command(key: str, node: Node, folder: Path, seconds: float = COMMAND_SECONDS) -> None:
    """Run the node's `on_command` or `off_command`. Raise OSError, with words that follow the node's name.

    The site file allows nothing in the placeholders' values that a shell would act on.
    """
    command = PLACEHOLDER.sub(lambda found: str(getattr(node, found[1])), getattr(node.group, key))
    with tempfile.TemporaryFile() as output:
        try:
            status = run_command(["/bin/sh", "-c", command], seconds, cwd=folder, output=output).returncode
        except subprocess.TimeoutExpired:
            raise OSError(f"has an {key} that did not end within {seconds:g} s; try it in a shell") from None
        if status:
            output.seek(max(0, output.tell() - 300))
            last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
            said = f": {printable(last)}" if last else ""
            raise OSError(f"has an {key} that failed (status {status}{said}); try it in a shell")
