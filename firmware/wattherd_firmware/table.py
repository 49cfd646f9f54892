"""The table that the host gives a board: its nodes, meters and bands. It comes in parts, and is kept on the flash."""

import gc
import os
from binascii import unhexlify

from wattherd_firmware import schemas, storage
from wattherd_firmware.protocol import Refused, parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SAVE_EVERY_MS = 600_000
SAVES_AT_ONCE = 6


def read_table(text: str) -> "dict[str, Any]":
    """Parse a table. Raise `Refused` unless it is whole and every reference in it holds."""
    table: dict[str, Any] = parse(text, schemas.TABLE)
    nodes, tags = table["nodes"], [meter["tag"] for meter in table["meters"]]
    try:
        valid = all(len(unhexlify(mac)) in (0, 6) and kind < len(table["kinds"]) for _, mac, kind, _ in nodes)
    except ValueError:
        valid = False
    for rule in table["rules"]:
        valid = valid and all(n < len(nodes) for n in rule["nodes"] + rule["less"])
        valid = valid and all(meter in tags for meter, _ in rule["meters"])
    if not valid or len(nodes) > schemas.MAX_NODES or len(tags) > schemas.MAX_METERS:
        raise Refused("malformed")
    return table


def empty_table() -> "dict[str, Any]":
    return {"sample": 10_000, "patience": 30_000, "still": True, "kinds": [], "nodes": [], "meters": [], "rules": []}


class TableStore:
    def __init__(self, path: str, log: "Callable[[str], None]") -> None:
        self._path, self._log = path, log
        self.digest = ""
        self._coming = self._text = self._unsaved = ""
        self._saves_refilled = 0

    def load(self) -> "dict[str, Any]":
        """Return the stored table. A damaged one is set aside, and nothing is switched until a new one comes."""
        try:
            text = storage.load(self._path)
            if text is not None:
                table = read_table(text)
                self.digest = storage.digest(text)
                return table
        except (storage.DamagedFile, Refused):
            self._log("the stored table cannot be read, and was set aside")
            os.rename(self._path, self._path + ".bad")
        return empty_table()

    @property
    def want(self) -> int:
        """Return the offset at which the next part should begin."""
        return len(self._text)

    def take(self, digest: str, size: int, offset: int, text: str) -> "dict[str, Any] | None":
        """Add a part, and return the table if that completes it."""
        if digest != self._coming:
            self._coming, self._text = digest, ""
        if digest == self.digest or offset != self.want:
            return None
        self._text += text
        if self.want < size:
            return None
        whole, self._text = self._text, ""
        if storage.digest(whole) != digest:
            raise Refused("malformed")
        gc.collect()
        table = read_table(whole)
        self.digest, self._unsaved = digest, whole
        return table

    def tick(self, now: int) -> None:
        """Store a new table, but no more often than the flash can bear for decades."""
        if self._unsaved and self._saves_refilled - now < SAVE_EVERY_MS * (SAVES_AT_ONCE - 1) + 1:
            self._saves_refilled = max(self._saves_refilled, now) + SAVE_EVERY_MS
            try:
                storage.save(self._path, self._unsaved)
                self._unsaved = ""
            except OSError as error:
                self._log(f"cannot store the table: {error}")
