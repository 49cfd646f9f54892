"""Holds nodes on or off through a running host, and follows their state."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from wattherd.client.http import URL_FILE, Client
from wattherd.common.formatting import duration
from wattherd.common.locks import try_lock
from wattherd.errors import UserError

POLL_SECONDS = 0.2
START_SECONDS = 30.0
"""A host that is starting has written its address within this long."""
StatusReply = dict[str, Any]
"""The reply of /api/status."""


def hold(client: Client, nodes: str, state: Literal["on", "off", "auto"], minutes: float) -> Any:
    """Hold the nodes in that state, and return the override, or None for "auto"."""
    return client.post(f"/api/nodes/{quote(nodes, safe='')}/hold", {"state": state, "minutes": minutes})


def poll_status(client: Client, seconds: float) -> Iterator[StatusReply]:
    """Yield the host's status again and again, for that many seconds."""
    deadline = time.monotonic() + seconds
    while True:
        yield client.get("/api/status")
        if time.monotonic() > deadline:
            return
        time.sleep(POLL_SECONDS)


def nodes_in(status: StatusReply, names: Sequence[str]) -> list[dict[str, Any]]:
    wanted = set(names)
    return [node for node in status["nodes"] if node["name"] in wanted]


def await_state(client: Client, names: Sequence[str], state: str, seconds: float) -> StatusReply:
    """Return the first status in which all the nodes have that state."""
    late: list[dict[str, Any]] = []
    for status in poll_status(client, seconds):
        if not (late := [node for node in nodes_in(status, names) if node["state"] != state]):
            return status
    cause = explain_state(status, late[0])
    raise UserError(f"{late[0]['name']} is not {state} after {duration(seconds)} ({cause}); see wattherd status")


def explain_state(status: StatusReply, node: dict[str, Any]) -> str:
    """Return why the node is as it is: its alarm, or else the controller's reason."""
    alarms = (alarm["text"] for alarm in status["alarms"] if alarm["key"].endswith(f":{node['name']}"))
    return str(next(alarms, node["reason"] or status["reason"])).rstrip(".")


def why_not_switching(status: StatusReply) -> str:
    """Return why the host switches nothing now, or an empty string if it does switch."""
    return "the host is in a dry run" if status["dry_run"] else "control is paused" if status["paused"] else ""


def running_host(data: Path) -> Client | None:
    """Return a client of the host that runs on this data folder, or None if none does."""
    if not is_served(data):
        return None
    deadline = time.monotonic() + START_SECONDS
    while not (data / URL_FILE).exists() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return Client(data=data)


@contextlib.contextmanager
def restoring_hold(client: Client, name: str) -> Iterator[None]:
    """Hold the node afterwards as it is held now."""
    status = client.get("/api/status")
    now = status["time"]
    held = [o for o in status["overrides"] if o["kind"] == "hold" and name in o["nodes"] and o["start"] <= now]
    try:
        yield
    finally:
        with contextlib.suppress(UserError):  # each hold ends by itself too
            left = (held[-1]["end"] - client.get("/api/status")["time"]) / 60 if held else 0
            hold(client, name, held[-1]["state"] if left > 0 else "auto", max(left, 0.01))


def is_served(data: Path) -> bool:
    """Return whether a host holds the data folder's lock."""
    try:
        folder = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise UserError(f"{data} cannot be read ({error.strerror}); run this as the host's account") from None
    try:
        return not try_lock(folder, 0.0)
    finally:
        os.close(folder)
