"""A person's say over nodes, through a running host."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal
from urllib.parse import quote

from wattherd.client.http import Client
from wattherd.common.formatting import duration
from wattherd.errors import UserError

POLL_SECONDS = 0.2
StatusReply = dict[str, Any]
"""What /api/status gives."""


def hold(client: Client, nodes: str, state: Literal["on", "off", "auto"], minutes: float) -> Any:
    """Returns the override, or None for "auto"."""
    return client.post(f"/api/nodes/{quote(nodes, safe='')}/hold", {"state": state, "minutes": minutes})


def poll_status(client: Client, seconds: float) -> Iterator[StatusReply]:
    """The host's status again and again, for so long."""
    deadline = time.monotonic() + seconds
    while True:
        yield client.get("/api/status")
        if time.monotonic() > deadline:
            return
        time.sleep(POLL_SECONDS)


def nodes_in(report: StatusReply, names: Sequence[str]) -> list[dict[str, Any]]:
    wanted = set(names)
    return [node for node in report["nodes"] if node["name"] in wanted]


def await_state(client: Client, names: Sequence[str], state: str, seconds: float) -> StatusReply:
    """The first report in which they all have that state."""
    late: list[dict[str, Any]] = []
    for report in poll_status(client, seconds):
        if not (late := [node for node in nodes_in(report, names) if node["state"] != state]):
            return report
    cause = why(report, late[0])
    raise UserError(f"{late[0]['name']} is not {state} after {duration(seconds)} ({cause}); see wattherd status")


def why(report: StatusReply, node: dict[str, Any]) -> str:
    alarms = (alarm["text"] for alarm in report["alarms"] if alarm["key"].endswith(f":{node['name']}"))
    return str(next(alarms, node["reason"] or report["reason"])).rstrip(".")


def why_not_switching(report: StatusReply) -> str:
    """Why the host switches nothing now, if that is so."""
    return "the host is in a dry run" if report["dry_run"] else "control is paused" if report["paused"] else ""
