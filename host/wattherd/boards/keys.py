"""Each board's key, and which piece of hardware holds it, in one file of the data folder."""

import contextlib
import ipaddress
import json
import math
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from wattherd.common.locks import try_lock
from wattherd.errors import UserError
from wattherd.site import Site
from wattherd_firmware.protocol import fits, node_key
from wattherd_scheduler.util.files import write_atomically

FILE = "board-keys.json"
VERSION = 1
LOOPBACK = "127.0.0.1"
EMULATED = "emulated"
"""The chip of every emulated board. A real board takes its place without being asked twice."""


class BoardKey(NamedTuple):
    secret: str
    chip: str = ""
    """The id of the chip that the key was flashed on, or empty if it has not been flashed."""


def read_keys(data: Path) -> dict[str, BoardKey]:
    """Return the stored keys by board. A damaged file is an error, since starting afresh would lock every board out."""
    path = data / FILE
    damaged = UserError(f"{path} is damaged; restore it from a backup, or remove it and flash every board again")
    try:
        stored = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}); run this as the host's user") from None
    except (ValueError, RecursionError):
        raise damaged from None
    if fits(stored, {"version": int}) and stored["version"] > VERSION:
        raise UserError(
            f"{path} is of version {stored['version']}, and this wattherd reads {VERSION}; upgrade wattherd"
        )
    if not fits(stored, {"version": VERSION, "boards": {}}):
        raise damaged
    for entry in stored["boards"].values():
        if not fits(entry, {"secret": str, "chip": str}) or not re.fullmatch("[0-9a-f]{64}", entry["secret"]):
            raise damaged
    return {name: BoardKey(entry["secret"], entry["chip"]) for name, entry in stored["boards"].items()}


@contextlib.contextmanager
def _editing(data: Path) -> Iterator[dict[str, BoardKey]]:
    """Yield the keys under a lock, and then store them in one step, in a file that only its owner can read."""
    try:
        data.mkdir(parents=True, exist_ok=True, mode=0o700)
        with (data / f"{FILE}.lock").open("w") as lock:
            try_lock(lock.fileno(), math.inf)
            keys = read_keys(data)
            yield keys
            stored = {"version": VERSION, "boards": {name: key._asdict() for name, key in keys.items()}}
            write_atomically(data / FILE, json.dumps(stored).encode(), mode=0o600, durable=True)
    except OSError as error:
        raise UserError(f"cannot store the boards' keys in {data} ({error.strerror}); check the disk") from None


def _new_key(chip: str = "") -> BoardKey:
    return BoardKey(secrets.token_hex(32), chip)


def keys_for(data: Path, boards: Iterable[str]) -> dict[str, BoardKey]:
    """Return these boards' keys. A board that has none gets one."""
    names, keys = list(boards), read_keys(data)
    if not keys.keys() >= set(names):
        with _editing(data) as keys:
            keys.update({name: _new_key() for name in names if name not in keys})
    return {name: keys[name] for name in names}


def issue(data: Path, board: str, chip: str, replace: bool) -> tuple[BoardKey, bool]:
    """Return the key for this chip, and whether that revoked another's. The same chip gets the same key again."""
    with _editing(data) as keys:
        old = keys.get(board) or _new_key()
        revoked = old.chip not in ("", chip)
        if revoked and not (replace or old.chip == EMULATED):
            cure = f"to revoke that one's key and put this one in its place, run wattherd board replace {board}"
            if chip == EMULATED:
                cure = f"emulate a board of another name, or first run wattherd board revoke {board}"
            raise UserError(f"{board} is already another board (chip {old.chip}); {cure}")
        keys[board] = _new_key(chip) if revoked else old._replace(chip=chip)
    return keys[board], revoked


def revoke(data: Path, board: str) -> None:
    with _editing(data) as keys:
        keys[board] = _new_key()


def node_settings(site: Site, data: Path, node: str) -> dict[str, Any] | None:
    """Return what a node's agent needs to talk to its board, or None for a node on no board."""
    board = next((board for board in site.boards if node in board.nodes), None)
    if board is None:
        return None
    group = site.nodes[node].group
    if board.address:
        address = str(ipaddress.IPv4Interface(board.address).ip)
    else:
        address = LOOPBACK if group.driver == "local" else group.wake_broadcast
    secret = bytes.fromhex(keys_for(data, [board.name])[board.name].secret)
    return {"node": node, "key": node_key(secret, node).hex(), "address": address, "port": board.port}
