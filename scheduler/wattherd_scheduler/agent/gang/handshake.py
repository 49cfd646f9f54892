"""TCP connections between a gang's nodes. Each end proves that it knows a secret, which is never sent."""

from __future__ import annotations

import hmac
import os
import socket

_NONCE_BYTES = 32
_HANDSHAKE_SECONDS = 10.0
_BACKLOG = 1024


def new_secret() -> str:
    return os.urandom(32).hex()


def listen(address: str) -> socket.socket:
    """Listen on a free port of every interface, or of loopback alone if `address`, the node's own, is there."""
    if address == "127.0.0.1":
        return socket.create_server((address, 0), backlog=_BACKLOG)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", 0), family=family, backlog=_BACKLOG, dualstack_ipv6=both)


def connect(address: str, port: int, secret: str, timeout: float | None = _HANDSHAKE_SECONDS) -> socket.socket:
    """Return a blocking connection to a listener that knows the secret, or raise OSError."""
    connection = socket.create_connection((address, port), timeout)
    _authenticate(connection, secret, b"caller", b"listener")
    return connection


def admit(connection: socket.socket, secret: str, timeout: float = _HANDSHAKE_SECONDS) -> None:
    """Close an accepted connection and raise OSError, unless its caller knows the secret."""
    connection.settimeout(timeout)
    _authenticate(connection, secret, b"listener", b"caller")


def _authenticate(connection: socket.socket, secret: str, own_role: bytes, other_role: bytes) -> None:
    try:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        own_nonce = os.urandom(_NONCE_BYTES)
        connection.sendall(own_nonce)
        other_nonce = _receive(connection, _NONCE_BYTES)
        connection.sendall(hmac.digest(secret.encode(), own_role + other_nonce + own_nonce, "sha256"))
        expected = hmac.digest(secret.encode(), other_role + own_nonce + other_nonce, "sha256")
        if not hmac.compare_digest(_receive(connection, len(expected)), expected):
            raise ConnectionError("the other end is not of this job")
        connection.settimeout(None)
    except OSError:
        connection.close()
        raise


def _receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        piece = connection.recv(size - len(data))
        if not piece:
            raise ConnectionError("the other end closed the connection")
        data += piece
    return data
