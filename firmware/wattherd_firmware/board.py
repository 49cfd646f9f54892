"""The board's loop, which joins its meters, its nodes and its link to the host. Nothing in it waits."""

import gc
from binascii import unhexlify

from wattherd_firmware import protocol, schemas, storage
from wattherd_firmware.bands import Fallback
from wattherd_firmware.hardware import NO_LINK, ONLINE
from wattherd_firmware.nodes import NodeSet
from wattherd_firmware.protocol import BEAT_MS, RETRY_MS, Initiator, Message, Refused
from wattherd_firmware.readings import MeterSet
from wattherd_firmware.table import TableStore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wattherd_firmware.hardware import Hardware

LOG_LINES = 32
LOG_WIDTH = 100
LINES_PER_CALL = 3
ROWS_PER_CALL = 18
DATAGRAMS_PER_TICK = 8
GAP_MS = 100
"""The shortest time between two reports, unless the host has answered and more is waiting."""
TRIES_PER_SAMPLE = 4
"""The host sheds load when two samples are missing, so a lost report is sent again well within one."""
BLINK_MS = 200
_LINK_WORDS = ("no link", "link, but no address", "online at ")


class BoardLoop:
    def __init__(self, hardware: "Hardware", config: "dict[str, Any]", folder: str = "") -> None:
        self._hardware, self._config = hardware, config
        self._now = self._booted = self._host_heard = now = hardware.now()
        self._log_lines: list[tuple[int, int, str]] = []
        self._lines = self._lines_confirmed = self._epoch = 0
        self.refused = [0] * len(protocol.REFUSAL_CAUSES)
        key = unhexlify(config["key"])
        self._initiator = Initiator(config["name"], key)
        self._host = hardware.address(*config["host"]) if "host" in config else None
        self._called = now - BEAT_MS
        self._more = self.alone = False
        self._link = NO_LINK
        self.node_set = NodeSet(hardware, key, self.log)
        self.meters = MeterSet(hardware, self.log)
        self._tables = TableStore(folder + storage.TABLE_FILE, self.log)
        self._set_table(self._tables.load())

    def log(self, text: str) -> None:
        """Add a line to the log, which lives in memory and goes to the host."""
        self._lines += 1
        # Nothing in it may need escaping, so that the size of a report has a bound.
        plain = bytes(c if 32 <= c < 127 and c not in (34, 92) else 39 for c in text.encode()[:LOG_WIDTH])
        self._log_lines.append((self._lines, self._now, plain.decode()))
        if len(self._log_lines) > LOG_LINES:
            self._log_lines.pop(0)

    def tick(self) -> None:
        self._now = now = self._hardware.now()
        self._follow_link(now)
        for _ in range(DATAGRAMS_PER_TICK):
            datagram = self._hardware.receive()
            if datagram is None:
                break
            self.hear(*datagram)
        self.meters.poll(now)
        self.node_set.tick(now)
        self._hold_bands(now)
        if self._host and self._call_is_due(now):
            self._call(now)
        self._tables.tick(now)
        self._blink(now)

    def hear(self, data: bytes, address: object) -> None:
        """Handle a datagram from a node or from the host, or count it as refused."""
        try:
            message = Message(data)
            if message.kind == protocol.BOOT:
                self.node_set.hear(message, address, self._now)
            elif message.kind == protocol.POWER:
                self._obey(message, self._initiator.hear(message, schemas.POWER))
            else:
                raise Refused("stranger")
        except Refused as refusal:
            self.refused[protocol.REFUSAL_CAUSES.index(refusal.args[0])] += 1

    def status(self) -> "dict[str, Any]":
        """Return a report for a technician on USB, with what the host would know without being told."""
        status = self._report()
        status.update({key: self._config[key] for key in ("name", "host") if key in self._config})
        status.update(link=self._link, log=self._log_lines)
        status.update(address=self._hardware.own_address(), answered=self._answered(), epoch=self._epoch)
        status.update(node_names=[node.link.name for node in self.node_set.nodes])
        status.update(meter_names=[(meter.tag, name) for name, meter in self.meters.by_name.items()])
        return status

    def _answered(self) -> bool:
        return self._initiator.known and self._initiator.unanswered < protocol.WINDOW

    def _set_table(self, table: "dict[str, Any]") -> None:
        """Put a table into effect. Garbage is collected first, or long-lived objects would fragment the heap."""
        self._host_timeout, self._still = table["patience"], table["still"]
        self._retry = min(RETRY_MS, max(2 * GAP_MS, table["sample"] // TRIES_PER_SAMPLE))
        gc.collect()
        self.meters.set_table(table, self._now)
        gc.collect()
        self.node_set.set_table(table, self._now)
        self._fallback = Fallback(self.node_set, table["rules"], self._host is None)

    def _follow_link(self, now: int) -> None:
        self._hardware.poll_link(now)
        if self._hardware.state != self._link:
            self._link = self._hardware.state
            self.log(_LINK_WORDS[self._link] + self._hardware.own_address())
        if self._link != ONLINE:
            self.node_set.forget(now)

    def _hold_bands(self, now: int) -> None:
        if self.alone != (now - self._host_heard > self._host_timeout):
            self.alone = not self.alone
            self.log(
                "the host is back" if not self.alone else "no host" + ("" if self._still else ": holding the bands")
            )
        powers = self.meters.sample(now)
        if powers is not None:
            self._fallback.sample(powers, now, self.alone and not self._still)

    def _obey(self, message: Message, power: "dict[str, Any]") -> None:
        """Act on a power message. That of a guest, who listens but is not in control, only tells the time."""
        self._epoch = power["time"] - self._now // 1000
        greeting = message.answer == 0
        self._more = self._more or greeting
        if power.get("guest"):
            return
        if not greeting:
            self._host_heard = self._now
            self._confirm(message.call, power)
        if "part" in power:
            table = self._tables.take(power.get("table", ""), *power["part"])
            self._more = True
            if table:
                self._set_table(table)
                self.log("has table " + self._tables.digest)
        if power.get("table") == self._tables.digest:
            for node, order in zip(self.node_set.nodes, power.get("orders", "")):
                if order == schemas.WAKE:
                    self.node_set.wake(node, self._now, "the host's order")
                elif order == schemas.HALT:
                    self.node_set.stop(node, self._now, "the host's order")

    def _confirm(self, call: int, power: "dict[str, Any]") -> None:
        """Drop the log lines and readings that the host has confirmed."""
        self._lines_confirmed = power.get("log", self._lines_confirmed)
        tag, through = power.get("kept", (-1, 0))
        for meter in self.meters.by_name.values():
            if 0 < meter.sent_in <= call:
                meter.unconfirmed = False
            if meter.tag == tag:
                meter.backlog.drop_through(through)
                self._more = self._more or len(meter.backlog) > 0

    def _call_is_due(self, now: int) -> bool:
        waited, unanswered = now - self._called, self._initiator.unanswered
        if self._more or waited >= BEAT_MS:
            return True
        if unanswered >= 4 * protocol.WINDOW:
            return False
        if self.meters.changed or self.node_set.changed:
            return waited >= GAP_MS
        return unanswered > 0 and waited >= self._retry

    def _call(self, now: int) -> None:
        report = self._report()
        counters = len(report["energy"])  # Each takes the room of a row, and all that of a line.
        for meter in self.meters.by_name.values():
            meter.sent_in = meter.sent_in or self._initiator.calls + 1
            if len(meter.backlog) and "kept" not in report:
                report["kept"] = (meter.tag, meter.backlog.oldest(ROWS_PER_CALL - counters))
        if self._lines_confirmed < self._lines and "kept" not in report:
            report["log"] = [line for line in self._log_lines if line[0] > self._lines_confirmed][
                : LINES_PER_CALL - min(counters, 1)
            ]
        self._hardware.send(
            self._initiator.call(protocol.REPORT if self._initiator.known else protocol.TIME, report), self._host
        )
        self._called = now
        self._more = self.meters.changed = self.node_set.changed = False

    def _report(self) -> "dict[str, Any]":
        meters = self.meters.by_name.values()
        return {
            "firmware": schemas.FIRMWARE,
            "clock": self._now,
            "up": (self._now - self._booted) // 1000,
            "table": self._tables.digest,
            "want": self._tables.want,
            "nodes": self.node_set.states(),
            "meters": [(g.tag, g.time if g.read else -1, g.power, g.cause, g.failures) for g in meters],
            "energy": [(g.tag, g.energy_mwh) for g in meters if g.energy_mwh is not None],
            "backlog": sum(len(meter.backlog) for meter in meters),
            "refused": self.refused,
            "alone": self.alone,
            "heap": getattr(gc, "mem_free", int)(),
        }

    def _blink(self, now: int) -> None:
        """Show an error as a number of blinks and a pause. When all is well the LED is on, with a wink."""
        step = now // BLINK_MS % 16
        if self._link != ONLINE:
            blinks = self._link + 1
        elif self._host and not self._answered():
            blinks = 3
        else:
            blinks = 4 if self.meters.has_error else 0
        self._hardware.led(step < 2 * blinks and step % 2 == 0 if blinks else step > 0)
