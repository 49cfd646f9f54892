"""The messages that host, board and node exchange, as firmware/README.md describes them.

This runs under MicroPython, and under Python 3.8 in the node agent. It has no clock and no socket.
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
"""An initiator calls at least this often."""
RETRY_MS = 500
"""An initiator calls this often while it has had no answer."""
WINDOW = 8
"""An answer to a call older than this many calls is too late to obey."""
REFUSAL_CAUSES = ("malformed", "version", "stranger", "forged", "replayed")

_NUMBERS = ">8s8sIH"
_NUMBERS_BYTES = 22
_SIGNATURE_BYTES = 32
_LAST_NUMBER = 0x3FFFFFFF
_NO_TICKET = bytes(8)
_INNER_PAD = int.from_bytes(b"\x36" * 64, "big")
_OUTER_PAD = int.from_bytes(b"\x5c" * 64, "big")


class Refused(Exception):
    """A datagram must have no effect. The one argument is one of `REFUSAL_CAUSES`."""


def hmac(key: bytes, message: bytes) -> bytes:
    """Return the HMAC-SHA256 for a key of up to 64 bytes. MicroPython has no module for it."""
    block = int.from_bytes(key + bytes(64 - len(key)), "big")  # one XOR of long numbers is far quicker than a loop
    inner = sha256((block ^ _INNER_PAD).to_bytes(64, "big"))
    inner.update(message)
    return sha256((block ^ _OUTER_PAD).to_bytes(64, "big") + inner.digest()).digest()


def node_key(board_key: bytes, node: str) -> bytes:
    """Derive a node's key from its board's, so that none is ever sent to a board. A node can derive no other."""
    return hmac(board_key, b"node key " + node.encode())


def fits(value: "Any", shape: "Any") -> bool:
    """Return whether parsed JSON has a shape.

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
    """Return the parsed JSON. Raise `Refused` if it does not have the shape."""
    try:
        value = json.loads(text)
    except (ValueError, RuntimeError):
        raise Refused("malformed") from None
    if not fits(value, shape):
        raise Refused("malformed")
    return value


def pack(key: bytes, kind: int, name: str, numbers: "tuple[bytes, bytes, int, int]", body: "dict[str, Any]") -> bytes:
    """Build a signed datagram. `numbers` are the boot id, the ticket, the call's number and the answer's."""
    head = MAGIC + bytes((VERSION, kind, len(name))) + name.encode() + struct.pack(_NUMBERS, *numbers)
    data = head + json.dumps(body, separators=(",", ":")).encode()
    return data + hmac(key, data)


def claimed_name(data: bytes) -> str:
    """Return the unverified name in a datagram. Every version of the protocol keeps it in this place."""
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
        if len(data) < self._body_start + _SIGNATURE_BYTES or not self.name:
            raise Refused("malformed")
        self._data = data
        self.kind = data[3]
        self.boot, self.ticket, self.call, self.answer = struct.unpack_from(_NUMBERS, data, start)

    def open(self, key: bytes, shape: "Any") -> "dict[str, Any]":
        """Return the body. Raise `Refused` unless it was signed with this key and has the shape."""
        signature = hmac(key, self._data[:-_SIGNATURE_BYTES])
        # Hashing both with the key keeps the time of the comparison from telling how much of a guess was right.
        if sha256(key + signature).digest() != sha256(key + self._data[-_SIGNATURE_BYTES:]).digest():
            raise Refused("forged")
        body: dict[str, Any] = parse(self._data[self._body_start : -_SIGNATURE_BYTES], shape)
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

    def hear(self, message: Message, shape: "Any") -> "dict[str, Any]":
        """Return an answer's body. Raise `Refused` unless it is the newest, and to a recent call of this boot."""
        if message.name != self.name:
            raise Refused("stranger")
        body = message.open(self.key, shape)
        recent = self.calls - WINDOW < message.call <= self.calls
        if message.boot != self._boot or not recent or (message.call, message.answer) <= self._answered:
            raise Refused("replayed")
        self._answered, self._ticket = (message.call, message.answer), message.ticket
        return body


class Responder:
    """The side that answers. It believes an initiator only once that has shown a ticket that was never used before."""

    def __init__(self, name: str, key: bytes) -> None:
        self.name, self.key = name, key
        self.boot = self._ticket = self._past_boots = b""
        self._offer = os.urandom(8)
        self._call = self._answers = 0

    def admit(self, message: Message) -> bool:
        """Return whether an opened message is fresh. One that is not must be ignored, and gets a `greeting`."""
        if message.ticket == self._offer:
            if message.boot != self.boot:
                self._past_boots = self._past_boots[-56:] + self.boot
            self.boot, self._ticket, self._offer = message.boot, self._offer, os.urandom(8)
        elif message.call <= self._call if message.boot == self.boot else message.boot in self._past_boots:
            raise Refused("replayed")
        elif (message.boot, message.ticket) != (self.boot, self._ticket):
            return False
        self._call, self._answers = message.call, 0
        return True

    def greeting(self, message: Message, kind: int, body: "dict[str, Any]") -> bytes:
        """Build the answer that offers a new ticket to an initiator that is not yet believed."""
        return pack(self.key, kind, self.name, (message.boot, self._offer, message.call, 0), body)

    def answer(self, kind: int, body: "dict[str, Any]") -> bytes:
        """Build an answer to the last fresh call. There may be several, and each overrides those before it."""
        self._answers = min(self._answers + 1, 0xFFFF)
        return pack(self.key, kind, self.name, (self.boot, self._ticket, self._call, self._answers), body)
