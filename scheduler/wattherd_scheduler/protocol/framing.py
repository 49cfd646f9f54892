"""The frames that host, agent and worker exchange: two lengths, a JSON header, and opaque bytes."""

from __future__ import annotations

import json
import struct

TYPE_CHECKING = False  # a worker imports this at every start, and `typing` is slow to load
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

MAX_HEADER = 16 << 20
MAX_DATA = 256 << 20
_LENGTHS = struct.Struct(">II")
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class WireError(OSError):
    """The other end does not speak this protocol."""


class Frame:
    """A message as it travels: its kind, its JSON fields, its bytes, and the file that is sent ahead of it."""

    __slots__ = ("data", "fields", "file", "kind")

    def __init__(self, kind: str, fields: dict[str, Any] | None = None, data: bytes = b"", file: Path | None = None):
        self.kind = kind
        self.fields = fields or {}
        self.data = data
        self.file = file

    def __getitem__(self, key: str) -> Any:
        return self.fields[key]

    def encode(self) -> bytes:
        header = _to_json([self.kind, self.fields]).encode()
        return _LENGTHS.pack(len(header), len(self.data)) + header + self.data


class Decoder:
    """Cuts a stream of bytes into frames."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, received: bytes) -> list[Frame]:
        """Return the frames that these bytes complete."""
        buffer, at, frames = self._buffer, 0, []
        buffer += received
        while len(buffer) - at >= _LENGTHS.size:
            header, data = _LENGTHS.unpack_from(buffer, at)
            if header > MAX_HEADER or data > MAX_DATA:
                raise WireError(f"sent {bytes(buffer[at : at + 60])!r} in place of a message")
            middle = at + _LENGTHS.size + header
            if len(buffer) < middle + data:
                break
            try:
                kind, fields = json.loads(buffer[middle - header : middle].decode())
                frames.append(Frame(str(kind), dict(fields), bytes(buffer[middle : middle + data])))
            except (ValueError, TypeError, RecursionError):
                raise WireError("sent a damaged message") from None
            at = middle + data
        del buffer[:at]
        return frames
