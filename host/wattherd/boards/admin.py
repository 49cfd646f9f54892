"""What the technician's tools ask for, from a running host or else from a site file and a data folder."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote, urlsplit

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


class BoardAdmin(Protocol):
    hostname: str
    """Where this machine finds the host."""

    def setup(self, board: str) -> dict[str, Any]:
        """The `protocol`'s version, the board's `config` without a key, its `table`, and the site's `faults`."""

    def issue(self, board: str, chip: str, replace: bool) -> dict[str, Any]:
        """The `key` for this chip, and whether that `revoked` another's."""

    def revoke(self, board: str) -> None: ...

    def health(self, board: str) -> BoardHealth: ...

    def log(self, board: str) -> list[tuple[float, str]]: ...


def find_board(site: Site, name: str) -> Board:
    boards = {board.name: board for board in site.boards}
    if name not in boards:
        cure = suggest(name, boards, "boards") if boards else "add a [[boards]] table with that name"
        raise UserError(f"{site.path} has no board named {name[:70]!r}; {cure}")
    return boards[name]


class LocalAdmin:
    """With no host running. For `health`, it listens for boards itself, and gives them no orders."""

    hostname = keys.LOOPBACK

    def __init__(self, site: Site, data: Path) -> None:
        self._site, self._data = site, data
        self._hub: BoardHub | None = None

    def setup(self, board: str) -> dict[str, Any]:
        """Until a host gives it another table, only a standalone board switches nodes."""
        found = find_board(self._site, board)
        sheet = build_tables(self._site, still=not found.standalone)[board]
        if not sheet.fits:
            raise UserError(f"{self._site.path}: board {board}: {sheet.faults[-1]}")
        config = network_config(found)
        return {"protocol": protocol.VERSION, "config": config, "table": json.loads(sheet.text), "faults": sheet.faults}

    def issue(self, board: str, chip: str, replace: bool) -> dict[str, Any]:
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
    def __init__(self, client: Client) -> None:
        self._client = client
        self.hostname = urlsplit(client.url).hostname or ""

    def _path(self, board: str, rest: str = "") -> str:
        return f"/api/boards/{quote(board, safe='')}{rest}"

    def setup(self, board: str) -> dict[str, Any]:
        setup: dict[str, Any] = self._client.get(self._path(board, "/setup"))
        if setup["protocol"] != protocol.VERSION:
            raise UserError("the host speaks another version of the boards' protocol; install its wattherd here")
        return setup

    def issue(self, board: str, chip: str, replace: bool) -> dict[str, Any]:
        return dict(self._client.post(self._path(board, "/key"), {"chip": chip, "replace": replace}))

    def revoke(self, board: str) -> None:
        self._client.delete(self._path(board, "/key"))

    def health(self, board: str) -> BoardHealth:
        health = self._client.get(self._path(board))
        return BoardHealth(*(health[field] for field in BoardHealth._fields))

    def log(self, board: str) -> list[tuple[float, str]]:
        return [(line["time"], line["text"]) for line in self._client.get(self._path(board, "/log"))]


def running_host(data: Path) -> RemoteAdmin | None:
    """The host that serves this data folder, if it answers."""
    try:
        client = Client(url=(data / URL_FILE).read_text(), token=(data / "token").read_text(), data=data)
        client.get("/api/boards", timeout=5)
    except (OSError, HostUnreachable):
        return None
    return RemoteAdmin(client)


@contextlib.contextmanager
def open_admin(site_path: Path | None, data: Path | None) -> Iterator[BoardAdmin]:
    """With a host named, the site file is never used: a key made beside it would be one that the host does not know."""
    if site_path is None or os.environ.get("WATTHERD_URL"):
        yield RemoteAdmin(Client(data=data))
    elif host := running_host(data or Path(DEFAULT_DATA)):
        yield host
    else:
        with contextlib.closing(LocalAdmin(read_site(site_path), data or Path(DEFAULT_DATA))) as files:
            yield files
