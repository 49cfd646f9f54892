"""A network card's Wake-on-LAN setting, through the call that ethtool uses.

A copy of this file runs by itself at boot, as `wake_on_lan.py MAC`, so it imports only the standard library.
"""

from __future__ import annotations

import array
import errno
import socket
import struct
import sys
from pathlib import Path

if sys.platform != "win32":  # commands on a laptop load this module too
    import fcntl

CARDS = Path("/sys/class/net")
SIOCETHTOOL, ETHTOOL_GWOL, ETHTOOL_SWOL = 0x8946, 5, 6
WAKE_MAGIC = 1 << 5
_WOLINFO = struct.Struct("III8x")
"""The command, the modes that the card supports, and those that are on."""


def state(card: str) -> str:
    """Return "on", "off", "unsupported", or "unknown" where this account may not ask."""
    try:
        supported, modes = _ethtool(card, ETHTOOL_GWOL)
    except OSError as error:
        return "unknown" if error.errno == errno.EPERM else "unsupported"
    return "on" if modes & WAKE_MAGIC else "off" if supported & WAKE_MAGIC else "unsupported"


def modes(card: str) -> int:
    """Return the bits of the events that wake the machine."""
    return _ethtool(card, ETHTOOL_GWOL)[1]


def set_modes(card: str, bits: int) -> None:
    _ethtool(card, ETHTOOL_SWOL, bits)


def card_with(mac: str) -> str | None:
    """Return the name of the card with this address. A bridge that has taken it over is not the card."""
    names = [path.parent.name for path in CARDS.glob("*/address") if path.read_text().strip() == mac]
    return min(names, key=lambda name: not (CARDS / name / "device").exists(), default=None)


def _ethtool(card: str, command: int, bits: int = 0) -> tuple[int, int]:
    info = array.array("B", _WOLINFO.pack(command, 0, bits))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, SIOCETHTOOL, struct.pack("16sP16x", card.encode(), info.buffer_info()[0]))
    _, supported, enabled = _WOLINFO.unpack(info.tobytes())
    return supported, enabled


if __name__ == "__main__":
    set_modes(card_with(sys.argv[1]) or sys.exit(f"no network card has the address {sys.argv[1]}"), WAKE_MAGIC)
