"""A board's state in words, for the page, the alarms and the technician."""

from collections.abc import Iterator, Mapping, Set
from enum import StrEnum
from typing import Any

from wattherd.boards.session import BoardSession, printable
from wattherd.common.formatting import some
from wattherd.control.messages import Alarm
from wattherd.model.interfaces import BoardDetail, BoardHealth, BoardReport
from wattherd.site.boards import Board
from wattherd_firmware import protocol, schemas
from wattherd_firmware.meters.common import CAUSES, PENDING

SILENT_SECONDS = 15.0


class BoardNodeState(StrEnum):
    """A node's state as its board sees it. The values are part of the API."""

    UNKNOWN = "unknown"
    STOPPED = "stopped"
    WAKING = "waking"
    RUNNING = "running"
    STOPPING = "stopping"
    WAKE_FAILED = "did not wake"
    STOP_FAILED = "did not stop"
    UNHEARD = "not heard"


STATES = {
    schemas.STOPPED: BoardNodeState.STOPPED,
    schemas.UP: BoardNodeState.WAKING,
    schemas.RUNNING: BoardNodeState.RUNNING,
    schemas.DOWN: BoardNodeState.STOPPING,
    schemas.ASLEEP: BoardNodeState.WAKE_FAILED,
    schemas.STUCK: BoardNodeState.STOP_FAILED,
}
REFUSALS = {
    "forged": "messages arrive under its name with a wrong key; flash it again, or unplug the board that it replaced",
    "version": "messages arrive in another version of the protocol; flash it again with the host's version of wattherd",
}
NODE_CURES: dict[str, str] = {
    BoardNodeState.WAKE_FAILED: "check the MAC address, Wake-on-LAN in the BIOS and in the system, "
    "and that the agent starts",
    BoardNodeState.STOP_FAILED: "someone may be logged in at it, or its stop command failed; see the agent's log",
    BoardNodeState.UNHEARD: "it is up, but its boot messages do not reach the board; "
    "check that both are on one network segment, and that no firewall drops the board's UDP port",
}


def cause_text(cause: str) -> str:
    if cause == "waiting":
        return "it has not been read yet; wait for one sample"
    return CAUSES.get(cause, printable(cause))


def meter_error_text(cause: str) -> str:
    """Put a meter's error into words. It has none if it reads, or if its first reading is yet to come."""
    return cause_text(cause) if cause and cause not in PENDING else ""


def describe_report(report: Mapping[str, Any], meters: Mapping[int, str], states: Mapping[str, str]) -> BoardReport:
    """Return what a report says, with names in place of numbers."""
    return {
        "up_seconds": report["up"],
        "free_bytes": report["heap"],
        "kept_readings": report["backlog"],
        "refused_by_board": dict(zip(protocol.REFUSAL_CAUSES, report["refused"], strict=False)),
        "meters": {
            meters[tag]: {"watts": None if cause else power / 10, "cause": printable(cause), "failures": failures}
            for tag, _, power, cause, failures in report["meters"]
            if tag in meters
        },
        "nodes": {node: STATES.get(state, BoardNodeState.UNKNOWN).value for node, state in states.items()},
    }


def board_health(session: BoardSession, board: Board, now: float, unheard: Set[str]) -> BoardHealth:
    """Return the board's state. `unheard` are the nodes that the host has known to be running for a while."""
    refusal = session.last_refusal
    detail: BoardDetail = {
        "standalone": board.standalone,
        "host_port": board.host_port,
        "refusal": refusal[1] if refusal and now - refusal[0] < SILENT_SECONDS else "",
        "refused_by_host": dict(session.refused),
        "faults": list(session.table.errors),
    }
    if session.report:
        detail = {**detail, **describe_report(session.report, session.table.meters, session.states)}
        detail["awaits_table"] = session.awaits_table
        for node, state in session.states.items():
            if state in schemas.OFF and node in unheard:
                detail["nodes"][node] = BoardNodeState.UNHEARD.value
    silent = None if session.heard is None else round(now - session.heard, 1)
    health = BoardHealth(
        board.name, silent, printable(session.report.get("firmware", "")), session.address[0], (), detail
    )
    errors = {name: meter_error_text(meter["cause"]) for name, meter in detail.get("meters", {}).items()}
    meters = [f"meter {name}: {error}" for name, error in errors.items() if error]
    return health._replace(errors=(*(text for _, text in _errors(health)), *meters))


def is_silent(health: BoardHealth) -> bool:
    return health.silent_seconds is None or health.silent_seconds > SILENT_SECONDS


def _errors(health: BoardHealth) -> Iterator[tuple[str, str]]:
    detail = health.detail
    for error in detail["faults"]:
        yield "site", error
    if detail["refusal"]:
        yield "key", REFUSALS[detail["refusal"]]
    elif is_silent(health) and not detail["standalone"]:
        yield "silent", f"it is not heard; run wattherd board check {health.name}"
    for state, cure in NODE_CURES.items() if not is_silent(health) else ():
        if nodes := [node for node, its in detail["nodes"].items() if its == state]:
            yield state, f"{some(nodes)} {state}: {cure}"


def alarms_of(health: BoardHealth) -> Iterator[Alarm]:
    """Yield the board's alarms. The controller raises its own for a silent meter."""
    for kind, text in _errors(health):
        yield Alarm(f"board:{health.name}:{kind}", f"Board {health.name}: {text}.")
