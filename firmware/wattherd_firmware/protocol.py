"""The codes that host, board and node exchange, as docs/board-protocol.md describes them.

Runs under MicroPython, and under Python 3.8 in the node agent. It has no clock and no socket.
"""

import json
import os
import struct
from hashlib import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1
MAGIC = b"WH"
MAX_BYTES = 1400
TIME, POWER, REPORT, BOOT, STOP, STAY = 1, 2, 3, 4, 5, 6

BEAT_MS = 2000
"""A caller speaks at least this often."""
RETRY_MS = 500
"""And this often while it has had no answer."""
WINDOW = 8
"""An answer to a call older than the last so many is too late to obey."""
REFUSAL_CAUSES = ("malformed", "version", "stranger", "forged", "replayed")

_NUMBERS = ">8s8sIH"
_NUMBERS_BYTES = 22
_SEAL_BYTES = 32
_LAST_NUMBER = 0x3FFFFFFF
_NO_TICKET = bytes(8)


class Refused(Exception):
    """A datagram that must have no effect. Its one argument is one of `REFUSAL_CAUSES`."""


def hmac(key: bytes, message: bytes) -> bytes:
    """HMAC-SHA256 for a key of up to 64 bytes. MicroPython has no module for it."""
    rest = 64 - len(key)
    inner = sha256(bytes([byte ^ 0x36 for byte in key]) + b"\x36" * rest)
    inner.update(message)
    return sha256(bytes([byte ^ 0x5C for byte in key]) + b"\x5c" * rest + inner.digest()).digest()


def node_key(board_key: bytes, node: str) -> bytes:
    """A board can work out its nodes' keys, so that none is ever sent to it. A node can work out no other."""
    return hmac(board_key, b"node key " + node.encode())


def fits(value: "Any", shape: "Any") -> bool:
    """Whether parsed JSON has a shape.

    A type stands for itself, a number for the whole numbers from 0 to it, `[shape]` for a list of any length, and a
    tuple for a list of just those. In a dict, a key that ends in "?" may be absent; keys beyond the shape are allowed.
    """
    if isinstance(shape, int):
        return type(value) is int and 0 <= value <= shape
    if isinstance(shape, list):
        return type(value) is list and all(fits(item, shape[0]) for item in value)
    if isinstance(shape, tuple):
        return type(value) is list and len(value) == len(shape) and all(map(fits, value, shape))
    if isinstance(shape, dict):
        return type(value) is dict and all(_has(value, key, shape[key]) for key in shape)
    return type(value) is shape and (shape is not int or abs(value) < 1 << 53)


def _has(value: "dict[str, Any]", key: str, shape: "Any") -> bool:
    name = key.rstrip("?")
    return fits(value[name], shape) if name in value else name != key


def parse(text: "str | bytes", shape: "Any") -> "Any":
    """JSON of that shape, or Refused."""
    try:
        value = json.loads(text)
    except (ValueError, RuntimeError):
        raise Refused("malformed") from None
    if not fits(value, shape):
        raise Refused("malformed")
    return value


def pack(key: bytes, kind: int, name: str, numbers: "tuple[bytes, bytes, int, int]", body: "dict[str, Any]") -> bytes:
    """`numbers` are the caller's boot id, the ticket, the call's number, and the number of the answer to that call."""
    head = MAGIC + bytes((VERSION, kind, len(name))) + name.encode() + struct.pack(_NUMBERS, *numbers)
    data = head + json.dumps(body, separators=(",", ":")).encode()
    return data + hmac(key, data)


def claimed_name(data: bytes) -> str:
    """Whom a datagram says that it concerns. Every version of the protocol keeps the name in this place."""
    name = data[5 : 5 + data[4]] if len(data) > 5 else b""
    return name.decode() if name and max(name) < 127 else ""


class Message:
    """A datagram taken apart. Nothing in it is to be trusted until `open` has returned."""

    def __init__(self, data: bytes) -> None:
        if not 5 <= len(data) <= MAX_BYTES or data[:2] != MAGIC:
            raise Refused("malformed")
        if data[2] != VERSION:
            raise Refused("version")
        start = 5 + data[4]
        self._body_start = start + _NUMBERS_BYTES
        self.name = claimed_name(data)
        if len(data) < self._body_start + _SEAL_BYTES or not self.name:
            raise Refused("malformed")
        self._data = data
        self.kind = data[3]
        self.boot, self.ticket, self.call, self.answer = struct.unpack_from(_NUMBERS, data, start)

    def open(self, key: bytes, shape: "Any") -> "dict[str, Any]":
        """The body, if the code was sealed with this key."""
        seal = hmac(key, self._data[:-_SEAL_BYTES])
        # Sealing both again keeps the time of the comparison from telling how much of a guess was right.
        if hmac(key, seal) != hmac(key, self._data[-_SEAL_BYTES:]):
            raise Refused("forged")
        body: dict[str, Any] = parse(self._data[self._body_start : -_SEAL_BYTES], shape)
        return body


class Initiator:
    """The side that speaks first: a board to its host, a node to its board."""

    def __init__(self, name: str, key: bytes) -> None:
        self.name, self.key = name, key
        self._begin()

    def _begin(self) -> None:
        self._boot, self._ticket = os.urandom(8), _NO_TICKET
        self.calls = 0
        self._answered = (0, 0)

    @property
    def known(self) -> bool:
        return self._ticket != _NO_TICKET

    @property
    def unanswered(self) -> int:
        return self.calls - self._answered[0]

    def call(self, kind: int, body: "dict[str, Any]") -> bytes:
        if self.calls == _LAST_NUMBER:
            self._begin()
        self.calls += 1
        return pack(self.key, kind, self.name, (self._boot, self._ticket, self.calls, 0), body)

    def hear(self, code: Message, shape: "Any") -> "dict[str, Any]":
        """The body of an answer that is newer than any before it, to one of the last calls of this boot."""
        if code.name != self.name:
            raise Refused("stranger")
        body = code.open(self.key, shape)
        recent = self.calls - WINDOW < code.call <= self.calls
        if code.boot != self._boot or not recent or (code.call, code.answer) <= self._answered:
            raise Refused("replayed")
        self._answered, self._ticket = (code.call, code.answer), code.ticket
        return body


class Responder:
    """The other side. It believes a caller only once that has shown a ticket which was never used before."""

    def __init__(self, name: str, key: bytes) -> None:
        self.name, self.key = name, key
        self.boot = self._ticket = self._past_boots = b""
        self._offer = os.urandom(8)
        self._call = self._answers = 0

    def admit(self, code: Message) -> bool:
        """Take an opened code. True if it is fresh; False if it is not to be believed, but gets a `greeting`."""
        if code.ticket == self._offer:
            if code.boot != self.boot:
                self._past_boots = self._past_boots[-56:] + self.boot
            self.boot, self._ticket, self._offer = code.boot, self._offer, os.urandom(8)
        elif code.call <= self._call if code.boot == self.boot else code.boot in self._past_boots:
            raise Refused("replayed")
        elif (code.boot, code.ticket) != (self.boot, self._ticket):
            return False
        self._call, self._answers = code.call, 0
        return True

    def greeting(self, code: Message, kind: int, body: "dict[str, Any]") -> bytes:
        return pack(self.key, kind, self.name, (code.boot, self._offer, code.call, 0), body)

    def answer(self, kind: int, body: "dict[str, Any]") -> bytes:
        """An answer to the last fresh call. There may be several, and each overrides those before it."""
        self._answers = min(self._answers + 1, 0xFFFF)
        return pack(self.key, kind, self.name, (self.boot, self._ticket, self._call, self._answers), body)
