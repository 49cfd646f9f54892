"""Gives the technician's tools a board's setup, key, health and log: from a running host, or else from its files."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from typing_extensions import TypedDict

from wattherd.boards import keys, logs
from wattherd.boards.hub import BoardHub
from wattherd.boards.tables import build_tables, network_config
from wattherd.client.http import DEFAULT_DATA, URL_FILE, Client, HostUnreachable
from wattherd.errors import UserError
from wattherd.model.interfaces import BoardHealth
from wattherd.site import Site, read_site
from wattherd.site.boards import Board
from wattherd.site.faults import suggest
from wattherd_firmware import protocol


class BoardSetup(TypedDict):
    """All that is flashed on a board, but for the firmware and the key."""

    protocol: int
    config: dict[str, Any]
    table: dict[str, Any]
    faults: list[str]
    """The errors in the site file that keep the board from working."""


class IssuedKey(TypedDict):
    """The key for one chip."""

    key: str
    revoked: bool
    """Whether another chip's key was revoked to make room for it."""


def find_board(site: Site, name: str) -> Board:
    boards = {board.name: board for board in site.boards}
    if name not in boards:
        cure = suggest(name, boards, "boards") if boards else "add a [[boards]] table with that name"
        raise UserError(f"{site.path} has no board named {name[:70]!r}; {cure}")
    return boards[name]


class LocalAdmin:
    """Works on the site file and the data folder. For `health`, it listens for boards, and gives no orders."""

    hostname = keys.LOOPBACK
    """Where this machine finds the host."""

    def __init__(self, site: Site, data: Path) -> None:
        self._site, self._data = site, data
        self._hub: BoardHub | None = None

    def setup(self, board: str) -> BoardSetup:
        """Return the board's setup. Until a host gives it another table, only a standalone board switches nodes."""
        found = find_board(self._site, board)
        table = build_tables(self._site, still=not found.standalone)[board]
        if not table.fits:
            raise UserError(f"{self._site.path}: board {board}: {table.errors[-1]}")
        config = network_config(found)
        return {
            "protocol": protocol.VERSION,
            "config": config,
            "table": json.loads(table.text),
            "faults": list(table.errors),
        }

    def issue(self, board: str, chip: str, replace: bool) -> IssuedKey:
        key, revoked = keys.issue(self._data, find_board(self._site, board).name, chip, replace)
        return {"key": key.secret, "revoked": revoked}

    def revoke(self, board: str) -> None:
        keys.revoke(self._data, find_board(self._site, board).name)

    def health(self, board: str) -> BoardHealth:
        find_board(self._site, board)
        self._hub = self._hub or BoardHub(self._site, self._data, None)
        return next(health for health in self._hub.boards() if health.name == board)

    def log(self, board: str) -> list[tuple[float, str]]:
        return logs.read(self._data, find_board(self._site, board).name)

    def close(self) -> None:
        if self._hub:
            self._hub.close()


class RemoteAdmin:
    """Does what `LocalAdmin` does, through a running host's API."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.hostname = urlsplit(client.url).hostname or ""

    def _path(self, board: str, rest: str = "") -> str:
        return f"/api/boards/{quote(board, safe='')}{rest}"

    def setup(self, board: str) -> BoardSetup:
        setup: BoardSetup = self._client.get(self._path(board, "/setup"))
        if setup["protocol"] != protocol.VERSION:
            raise UserError("the host speaks another version of the boards' protocol; install its wattherd here")
        return setup

    def issue(self, board: str, chip: str, replace: bool) -> IssuedKey:
        issued: IssuedKey = self._client.post(self._path(board, "/key"), {"chip": chip, "replace": replace})
        return issued

    def revoke(self, board: str) -> None:
        self._client.delete(self._path(board, "/key"))

    def health(self, board: str) -> BoardHealth:
        health = self._client.get(self._path(board))
        return BoardHealth(*(health[field] for field in BoardHealth._fields))

    def log(self, board: str) -> list[tuple[float, str]]:
        return [(line["time"], line["text"]) for line in self._client.get(self._path(board, "/log"))]


BoardAdmin = LocalAdmin | RemoteAdmin


def remote_admin(data: Path) -> RemoteAdmin | None:
    """Return the admin of the host that serves this data folder, or None if it does not answer."""
    try:
        client = Client(url=(data / URL_FILE).read_text(), token=(data / "token").read_text(), data=data)
        client.get("/api/boards", timeout=5)
    except (OSError, HostUnreachable):
        return None
    return RemoteAdmin(client)


@contextlib.contextmanager
def open_admin(site_path: Path | None, data: Path | None) -> Iterator[BoardAdmin]:
    """Use a host if one is named or runs, and else the files. A key made beside a host would be unknown to it."""
    if site_path is None or os.environ.get("WATTHERD_URL"):
        yield RemoteAdmin(Client(data=data))
    elif host := remote_admin(data or Path(DEFAULT_DATA)):
        yield host
    else:
        with contextlib.closing(LocalAdmin(read_site(site_path), data or Path(DEFAULT_DATA))) as files:
            yield files
