"""One turn of the board's loop. Nothing in it waits."""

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
LINES_A_CALL = 3
ROWS_A_CALL = 18
DATAGRAMS_A_TURN = 8
GAP_MS = 100
"""The least time between two reports, unless the host has answered and more is waiting."""
TRIES_A_SAMPLE = 4
"""The host sheds load when two samples are missing, so a lost report is sent again well within one."""
BLINK_MS = 200
_LINK_WORDS = ("no link", "link, but no address", "online at ")


class BoardLoop:
    def __init__(self, port: "Hardware", config: "dict[str, Any]", folder: str = "") -> None:
        self._port, self._config = port, config
        self._now = self._born = self._host_heard = now = port.now()
        self._log: list[tuple[int, int, str]] = []
        self._lines = self._lines_had = self._epoch = 0
        self.refused = [0] * len(protocol.REFUSAL_CAUSES)
        key = unhexlify(config["key"])
        self._caller = Initiator(config["name"], key)
        self._host = port.address(*config["host"]) if "host" in config else None
        self._called = now - BEAT_MS
        self._more = self.alone = False
        self._link = NO_LINK
        self.herd = NodeSet(port, key, self.say)
        self.gauges = MeterSet(port, self.say)
        self._tables = TableStore(folder + storage.TABLE_FILE, self.say)
        self._adopt(self._tables.load())

    def say(self, text: str) -> None:
        """Add a line to the log, which lives in memory and goes to the host."""
        self._lines += 1
        # Nothing in it may need escaping, so that the size of a report has a bound.
        plain = bytes(c if 32 <= c < 127 and c not in (34, 92) else 39 for c in text.encode()[:LOG_WIDTH])
        self._log.append((self._lines, self._now, plain.decode()))
        if len(self._log) > LOG_LINES:
            self._log.pop(0)

    def turn(self) -> None:
        self._now = now = self._port.now()
        self._follow_link(now)
        for _ in range(DATAGRAMS_A_TURN):
            datagram = self._port.receive()
            if datagram is None:
                break
            self.hear(*datagram)
        self.gauges.poll(now)
        self.herd.turn(now)
        self._keep_bands(now)
        if self._host and self._call_is_due(now):
            self._call(now)
        self._tables.turn(now)
        self._blink(now)

    def hear(self, data: bytes, address: object) -> None:
        try:
            code = Message(data)
            if code.kind == protocol.BOOT:
                self.herd.hear(code, address, self._now)
            elif code.kind == protocol.POWER:
                self._obey(code, self._caller.hear(code, schemas.POWER))
            else:
                raise Refused("stranger")
        except Refused as refusal:
            self.refused[protocol.REFUSAL_CAUSES.index(refusal.args[0])] += 1

    def status(self) -> "dict[str, Any]":
        """For a technician on USB: a report, and what the host would know without being told."""
        status = self._report()
        status.update({key: self._config[key] for key in ("name", "host") if key in self._config})
        status.update(link=self._link, log=self._log)
        status.update(address=self._port.own_address(), answered=self._answered(), epoch=self._epoch)
        status.update(node_names=[node.link.name for node in self.herd.nodes])
        status.update(meter_names=[(gauge.tag, name) for name, gauge in self.gauges.by_name.items()])
        return status

    def _answered(self) -> bool:
        return self._caller.known and self._caller.unanswered < protocol.WINDOW

    def _adopt(self, table: "dict[str, Any]") -> None:
        """What is made here lives long. Made among garbage, it would leave the heap in small pieces."""
        self._patience, self._still = table["patience"], table["still"]
        self._retry = min(RETRY_MS, max(2 * GAP_MS, table["sample"] // TRIES_A_SAMPLE))
        gc.collect()
        self.gauges.adopt(table, self._now)
        gc.collect()
        self.herd.adopt(table, self._now)
        self._keeper = Fallback(self.herd, table["rules"], self._host is None)

    def _follow_link(self, now: int) -> None:
        self._port.look(now)
        if self._port.state != self._link:
            self._link = self._port.state
            self.say(_LINK_WORDS[self._link] + self._port.own_address())
        if self._link != ONLINE:
            self.herd.forget(now)

    def _keep_bands(self, now: int) -> None:
        if self.alone != (now - self._host_heard > self._patience):
            self.alone = not self.alone
            self.say(
                "the host is back" if not self.alone else "no host" + ("" if self._still else ": holding the bands")
            )
        powers = self.gauges.sample(now)
        if powers is not None:
            self._keeper.sample(powers, now, self.alone and not self._still)

    def _obey(self, code: Message, power: "dict[str, Any]") -> None:
        """Take a power code. That of a guest, who listens but is not in control, only tells the time."""
        self._epoch = power["time"] - self._now // 1000
        greeting = code.answer == 0
        self._more = self._more or greeting
        if power.get("guest"):
            return
        if not greeting:
            self._host_heard = self._now
            self._confirm(code.call, power)
        if "part" in power:
            table = self._tables.take(power.get("table", ""), *power["part"])
            self._more = True
            if table:
                self._adopt(table)
                self.say("has table " + self._tables.digest)
        if power.get("table") == self._tables.digest:
            for node, order in zip(self.herd.nodes, power.get("orders", "")):
                if order == schemas.WAKE:
                    self.herd.wake(node, self._now, "the host's order")
                elif order == schemas.HALT:
                    self.herd.stop(node, self._now, "the host's order")

    def _confirm(self, call: int, power: "dict[str, Any]") -> None:
        """Let go of what the host has had."""
        self._lines_had = power.get("log", self._lines_had)
        tag, through = power.get("kept", (-1, 0))
        for gauge in self.gauges.by_name.values():
            if 0 < gauge.sent_in <= call:
                gauge.owed = False
            if gauge.tag == tag:
                gauge.backlog.drop_through(through)
                self._more = self._more or len(gauge.backlog) > 0

    def _call_is_due(self, now: int) -> bool:
        waited, unanswered = now - self._called, self._caller.unanswered
        if self._more or waited >= BEAT_MS:
            return True
        if unanswered >= 4 * protocol.WINDOW:
            return False
        if self.gauges.changed or self.herd.changed:
            return waited >= GAP_MS
        return unanswered > 0 and waited >= self._retry

    def _call(self, now: int) -> None:
        report = self._report()
        counters = len(report["energy"])  # Each takes the room of a row, and all that of a line.
        for gauge in self.gauges.by_name.values():
            gauge.sent_in = gauge.sent_in or self._caller.calls + 1
            if len(gauge.backlog) and "kept" not in report:
                report["kept"] = (gauge.tag, gauge.backlog.oldest(ROWS_A_CALL - counters))
        if self._lines_had < self._lines and "kept" not in report:
            report["log"] = [line for line in self._log if line[0] > self._lines_had][: LINES_A_CALL - min(counters, 1)]
        self._port.send(self._caller.call(protocol.REPORT if self._caller.known else protocol.TIME, report), self._host)
        self._called = now
        self._more = self.gauges.changed = self.herd.changed = False

    def _report(self) -> "dict[str, Any]":
        gauges = self.gauges.by_name.values()
        return {
            "firmware": schemas.FIRMWARE,
            "clock": self._now,
            "up": (self._now - self._born) // 1000,
            "table": self._tables.digest,
            "want": self._tables.want,
            "nodes": self.herd.states(),
            "meters": [(g.tag, g.time if g.read else -1, g.power, g.cause, g.failures) for g in gauges],
            "energy": [(g.tag, g.energy_mwh) for g in gauges if g.energy_mwh is not None],
            "backlog": sum(len(gauge.backlog) for gauge in gauges),
            "refused": self.refused,
            "alone": self.alone,
            "heap": getattr(gc, "mem_free", int)(),
        }

    def _blink(self, now: int) -> None:
        """So many blinks and a pause for a fault; on, with a wink, when all is well."""
        step = now // BLINK_MS % 16
        if self._link != ONLINE:
            blinks = self._link + 1
        elif self._host and not self._answered():
            blinks = 3
        else:
            blinks = 4 if self.gauges.faulty else 0
        self._port.led(step < 2 * blinks and step % 2 == 0 if blinks else step > 0)
