"""All that the host knows of one board. It has no clock and no socket."""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

from wattherd.boards.tables import BoardTable
from wattherd.common.formatting import one_line
from wattherd_firmware import protocol, schemas
from wattherd_firmware.protocol import Message, Refused, Responder
from wattherd_firmware.schemas import DOWN, HALT, NO_ORDER, OFF, ON, RUNNING, UNKNOWN, UP, WAKE

PART_BYTES = 550
"""The size of one part of a table, which fits a datagram even if every character must be escaped."""
ORDER_SECONDS = {WAKE: 30.0, HALT: 300.0}
CUT_OFF_SECONDS = 15.0
"""After so long a silence, the host may have lost the board's nodes too."""
FRESH_MS = 5000
"""A reading that is older when it arrives is history, and control does not see it."""
REMEMBERED_READINGS = 64
MAX_AGE_MS = 10**12
"""This is about 30 years. A report with an older time is damaged, and no calendar might hold that time."""


class BoardUpdates(NamedTuple):
    """What the boards' reports bring. Many reports may be gathered in one."""

    readings: dict[str, float]
    late: list[tuple[float, str, float]]
    """The readings that came too late for control, each as (age in seconds, meter, watts)."""
    stopped: list[str]
    lines: list[tuple[str, float, str]]
    """New lines of the log, each as (board, time, text)."""
    energy_wh: dict[str, float]
    """The energy counters that came with `readings`."""


class BoardSession:
    def __init__(self, name: str, key: bytes, table: BoardTable) -> None:
        self.name, self.table = name, table
        self.link = Responder(name, key)
        self.refused = dict.fromkeys(protocol.REFUSAL_CAUSES, 0)
        self.last_refusal: tuple[float, str] | None = None
        self.heard: float | None = None
        self.address = ("", 0)
        self.report: dict[str, Any] = {}
        self.states: dict[str, str] = {}
        self.found: set[str] = set()
        """The nodes that the board hears unwoken, after it took them to be off or was itself cut off from the host."""
        self.awaits_table = False
        self._orders: dict[str, tuple[str, float]] = {}
        self._halts_under_way: dict[str, tuple[str, float]] = {}
        """The board has acted on these orders. It forgets them if it restarts before their nodes have heard."""
        self._seen_up: set[str] = set()
        self._going: set[str] = set()
        self._boot = b""
        self._lines = 0
        self._live: dict[int, collections.deque[int]] = {}
        self._late: dict[int, int] = {}

    def rekey(self, key: bytes) -> None:
        if key != self.link.key:
            self.link, self.heard, self.report, self.states = Responder(self.name, key), None, {}, {}

    def order(self, node: str, order: str, now: float) -> None:
        """Send the order with every power message until the board reports that it has acted, or until it lapses."""
        self._orders[node] = (order, now + ORDER_SECONDS[order])
        if order == WAKE:
            self._halts_under_way.pop(node, None)
            self._going.discard(node)
            self._seen_up.discard(node)

    def cancel_orders(self) -> None:
        self._orders.clear()
        self._halts_under_way.clear()

    def refuse(self, cause: str, now: float) -> None:
        self.refused[cause] += 1
        if cause in ("forged", "version"):
            self.last_refusal = (now, cause)

    def hear(
        self, message: Message, sender: tuple[str, int], now: float, wall: float, updates: BoardUpdates | None
    ) -> bytes:
        """Take a time message or a report, and return the answer. With no `updates` to add to, the host is a guest."""
        report = message.open(self.link.key, schemas.REPORT)
        _check_times(report)
        if not self.link.admit(message):
            return self.link.greeting(message, protocol.POWER, self._power_body(report, now, wall, updates is None))
        if self.link.boot != self._boot:
            self._boot, self._lines, self._live, self._late = self.link.boot, 0, {}, {}
        was_cut_off = self.heard is not None and now - self.heard > CUT_OFF_SECONDS
        self.heard, self.address, self.report = now, sender, report
        self.awaits_table = updates is not None and report["table"] != self.table.digest
        were_off = {node for node, state in self.states.items() if state in OFF or was_cut_off}
        self.states = {} if self.awaits_table else dict(zip(self.table.nodes, report["nodes"], strict=False))
        self.found = {node for node in self.found | were_off if self.states.get(node, UNKNOWN) in ON}
        if updates is not None:
            self._take_readings(report, updates)
            self._take_states(updates)
            self._take_log(report, wall, updates)
        power = self._power_body(report, now, wall, updates is None)
        if updates is not None and report.get("kept", (0, ()))[1]:
            power["kept"] = (report["kept"][0], report["kept"][1][-1][0])
        return self.link.answer(protocol.POWER, power)

    def push_orders(self, now: float, wall: float) -> bytes | None:
        """Return a further answer to the last report, so that a new order need not wait for the next."""
        return (
            self.link.answer(protocol.POWER, self._power_body(self.report, now, wall, False)) if self.report else None
        )

    def _power_body(self, report: Mapping[str, Any], now: float, wall: float, guest: bool) -> dict[str, Any]:
        if guest:
            return {"time": int(wall), "guest": True}
        table = self.table
        power = {"time": int(wall), "table": table.digest, "log": self._lines}
        if report["table"] != table.digest and table.fits and not report["backlog"]:
            start = report["want"] if report["want"] < len(table.text) else 0
            power["part"] = (len(table.text), start, table.text[start : start + PART_BYTES])
        self._orders = {node: order for node, order in self._orders.items() if now < order[1]}
        if self._orders:
            power["orders"] = "".join(self._orders.get(node, (NO_ORDER,))[0] for node in table.nodes)
        return power

    def _take_readings(self, report: Mapping[str, Any], updates: BoardUpdates) -> None:
        """Pass each reading on once, though it comes again whenever its confirmation was lost."""
        clock, names = report["clock"], self.table.meters
        tag, rows = report.get("kept", (0, ()))
        for time, power in rows if tag in names else ():
            if time > self._late.get(tag, -1) and time not in self._live.get(tag, ()):
                self._late[tag] = time
                updates.late.append(((clock - time) / 1000, names[tag], power / 10))
        # A board with another table may be reading another counter, or scaling it otherwise.
        energy_mwh = {} if self.awaits_table else dict(report.get("energy", ()))
        for tag, time, power, _, _ in report["meters"]:
            if tag not in names or time < 0:
                continue
            live = self._live.setdefault(tag, collections.deque(maxlen=REMEMBERED_READINGS))
            if live and time <= live[-1]:
                continue
            if clock - time <= FRESH_MS:
                if live and names[tag] in updates.readings:  # Overtaken before control saw it.
                    updates.late.append(((clock - live[-1]) / 1000, names[tag], updates.readings[names[tag]]))
                updates.readings[names[tag]] = power / 10
                updates.energy_wh.pop(names[tag], None)
                if tag in energy_mwh:
                    updates.energy_wh[names[tag]] = energy_mwh[tag] / 1000
            else:
                updates.late.append(((clock - time) / 1000, names[tag], power / 10))
            live.append(time)

    def _take_states(self, updates: BoardUpdates) -> None:
        """Follow the nodes' states. A silent node counts as off only if it was heard before, as it may be on."""
        for node, state in self.states.items():
            self._follow_halt(node, state)
            order = self._orders.get(node, (NO_ORDER,))[0]
            if state in ON + DOWN:
                self._seen_up.add(node)
            has_stopped = state in OFF and node in self._seen_up
            obeyed = state in UP + ON if order == WAKE else state == DOWN or has_stopped
            if obeyed:
                self._orders.pop(node, None)
            if state == DOWN:
                self._going.add(node)
            elif state in ON:
                self._going.discard(node)
            elif has_stopped and (order == HALT or node in self._going):
                updates.stopped.append(node)
                self._going.discard(node)
                self._seen_up.discard(node)

    def _follow_halt(self, node: str, state: str) -> None:
        """Give an order to stop again, if its node runs on after the board had acted."""
        if state == DOWN and (order := self._orders.get(node)) and order[0] == HALT:
            self._halts_under_way[node] = order
        elif state not in DOWN + UNKNOWN and (order := self._halts_under_way.pop(node, None)) and state == RUNNING:
            self._orders[node] = order

    def _take_log(self, report: Mapping[str, Any], wall: float, updates: BoardUpdates) -> None:
        for number, time, text in report.get("log", ()):
            if number > self._lines:
                self._lines = number
                updates.lines.append((self.name, wall - (report["clock"] - time) / 1000, printable(text)))


def _check_times(report: Mapping[str, Any]) -> None:
    times = [row[1] for row in (*report["meters"], *report.get("log", ()))]
    times += [time for time, _ in report.get("kept", (0, ()))[1]]
    if any(abs(report["clock"] - time) > MAX_AGE_MS for time in times):
        raise Refused("malformed")


def printable(text: str) -> str:
    """Return a board's words, made fit for a terminal."""
    return one_line(text[:200])
