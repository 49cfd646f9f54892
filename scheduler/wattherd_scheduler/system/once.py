"""Answers one question from the host, with no agent: a line of JSON in, and one out."""

from __future__ import annotations

import json
import sys

from wattherd_scheduler.system.interfaces import Refusal
from wattherd_scheduler.system.machine import Machine

MARK = "wattherd-answer:"


def main() -> None:
    asked = json.loads(sys.stdin.readline())
    machine = Machine()
    machine.configure(asked["settings"])
    reply: dict[str, object]
    try:
        reply = {"answer": machine.answer(asked["question"], asked["details"])}
    except Refusal as refusal:
        reply = {"refusal": str(refusal)}
    print(MARK + json.dumps(reply))
