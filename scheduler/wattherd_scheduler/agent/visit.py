"""The node's side of a visit: one request for setting up, checking or clearing a machine, with no agent."""

from __future__ import annotations

import json
import sys
from typing import Any

from wattherd_scheduler.agent.trial import try_jobs
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.installation import Installation
from wattherd_scheduler.system.inventory import take_inventory
from wattherd_scheduler.system.machine import ANSWER_MARK
from wattherd_scheduler.system.policy import NodePolicy

CHANGES = ("describe", "add_key", "add_account", "enable_wake_on_lan", "end_agent", "remove")


def answer(request: str, node: str, folder: str, details: dict[str, Any]) -> object:
    """Carry out "inventory", "try_jobs", or one of the methods of `Installation`."""
    if request == "inventory":
        return take_inventory(**details)._asdict()
    if request == "try_jobs":
        return try_jobs(node, details["owners"], NodePolicy.from_json(details["policy"]), folder, details["shared"])
    assert request in CHANGES
    return getattr(Installation(node, folder), request)(**details)


def main() -> None:
    """Read the arguments of `answer` as a line of JSON, and print the answer as one."""
    reply: dict[str, object]
    try:
        reply = {"answer": answer(**json.loads(sys.stdin.buffer.readline()))}
    except NodeError as error:
        reply = {"refusal": str(error)}
    except OSError as error:
        reply = {"refusal": f"could not use {error.filename or 'its network card'} ({error.strerror})"}
    print(ANSWER_MARK + json.dumps(reply))
