"""Opens the socket on which the host listens."""

import errno
import re
import socket
from typing import NamedTuple

from wattherd.errors import UserError

WILDCARDS = ("0.0.0.0", "::")


class Listener(NamedTuple):
    """A listening socket, with the host name that it was asked for."""

    name: str
    socket: socket.socket

    def url(self, wildcard: str = "127.0.0.1") -> str:
        """Return the page's URL. `wildcard` is the name to use if the host listens on every address."""
        name = wildcard if self.name in WILDCARDS else self.name
        return f"http://{f'[{name}]' if ':' in name else name}:{self.socket.getsockname()[1]}"


def parse_listen(text: str) -> tuple[str, int]:
    """Return the name and the port of HOST:PORT. Port 0 takes any free one, and a port alone is on loopback."""
    found = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", text.strip())
    if not found or int(found[3]) > 65535:
        raise UserError(f"--listen {text[:80]!r} is not HOST:PORT; write 127.0.0.1:8080, or 0.0.0.0:8080 for everyone")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def listen_on(text: str) -> Listener:
    name, port = parse_listen(text)
    family, both = (socket.AF_INET6, name == "::") if ":" in name else (socket.AF_INET, False)
    try:
        return Listener(name, socket.create_server((name, port), family=family, dualstack_ipv6=both))
    except (OSError, ValueError, TypeError) as error:
        causes = {
            errno.EADDRINUSE: "another program listens there; stop it, or choose another port",
            errno.EACCES: "only root may use a port below 1024; choose a higher one",
        }
        cause = causes.get(getattr(error, "errno", 0), "that is no address of this machine; give one that is")
        raise UserError(f"cannot listen on {text}: {cause}") from None
