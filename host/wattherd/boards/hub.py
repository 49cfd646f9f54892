"""The host's end of the boards' protocol: one thread and a UDP socket for all boards."""

import contextlib
import ipaddress
import logging
import selectors
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wattherd.boards import logs
from wattherd.boards.health import SILENT_SECONDS, alarms_of, board_health, meter_error_text
from wattherd.boards.keys import keys_for
from wattherd.boards.session import BoardSession, BoardUpdates
from wattherd.boards.tables import build_tables
from wattherd.control.messages import Alarm, Status
from wattherd.errors import UserError
from wattherd.model.interfaces import BoardHealth, Commit, Inbox
from wattherd.site import Site
from wattherd.site.boards import Board
from wattherd_firmware import protocol
from wattherd_firmware.protocol import Message, Refused
from wattherd_firmware.schemas import HALT, WAKE

GATHER_SECONDS = 0.05
"""The thread rests so long between rounds."""
BATCH_SECONDS_A_BOARD = 0.00125
LONGEST_BATCH_SECONDS = 0.25
"""Each batch of readings turns the control loop, whose cost grows with the site. So a large site gets fewer."""
DATAGRAMS_A_ROUND = 2000
RECEIVE_BUFFER_BYTES = 1 << 20
HEALTH_SECONDS = 1.0
STALL_SECONDS = 10.0
UNHEARD_SECONDS = 30.0
PEAK_SECONDS = 60.0
"""A new office peak changes the safe counts at most so often."""

Address = tuple[str, int]
log = logging.getLogger(__name__)


def _listen_addresses(boards: Sequence[Board]) -> dict[str, Address]:
    """A port that only boards on this machine use is not opened to the network."""
    wide = {b.host_port for b in boards if not (b.host and ipaddress.IPv4Address(b.host).is_loopback)}
    return {b.name: ("0.0.0.0" if b.host_port in wide else str(b.host), b.host_port) for b in boards}


def _listen(address: Address, same_port: Sequence[socket.socket]) -> socket.socket:
    """Return a bound socket. It shares the port with `same_port`, the hub's sockets that it is to replace."""
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        with contextlib.ExitStack() as sharing:
            for each in (udp, *same_port) if same_port else ():
                each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                sharing.callback(each.setsockopt, socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
            udp.bind(address)
    except OSError as error:
        udp.close()
        cure = "stop what uses it, or set host_port in [[boards]] and flash the boards again"
        raise UserError(f"cannot listen for boards on UDP port {address[1]} ({error.strerror}); {cure}") from None
    udp.setblocking(False)
    return udp


class BoardHub:
    """While `follow` is not being called, it answers as a guest, and so the boards hold their bands by themselves."""

    def __init__(self, site: Site, data: Path, inbox: Inbox | None) -> None:
        self._data, self._inbox = data, inbox
        self._lock = threading.Lock()
        self._selector = selectors.DefaultSelector()
        self._sockets: dict[Address, socket.socket] = {}
        self._contacts: dict[str, BoardSession] = {}
        self._hands_off = False
        self._peak: float | None = None
        self._in_control_until = self._examined = self._next_peak = self._next_batch = 0.0
        self._batch: dict[str, float] = {}
        self._batch_energy_wh: dict[str, float] = {}
        self._running: dict[str, float] = {}
        self._began = time.monotonic()
        self._closing = threading.Event()
        self._disk = ThreadPoolExecutor(1, "board logs")
        with contextlib.ExitStack() as rollback:
            self.prepare(site, rollback)()
            rollback.pop_all()
        self._thread = threading.Thread(target=self._run, name="boards", daemon=True)
        self._thread.start()

    def prepare(self, site: Site, rollback: contextlib.ExitStack) -> Commit:
        """Make the new boards' keys and bind the new ports. The old ports stay open until the commit."""
        keys = keys_for(self._data, (board.name for board in site.boards))
        made_for = (self._hands_off, self._peak)
        prepared = build_tables(site, *made_for)
        addresses = _listen_addresses(site.boards)
        opened = {}
        for address in set(addresses.values()) - self._sockets.keys():
            same_port = [udp for (_, port), udp in self._sockets.items() if port == address[1]]
            opened[address] = rollback.enter_context(contextlib.closing(_listen(address, same_port)))

        def commit() -> None:
            with self._lock:
                for address in self._sockets.keys() - addresses.values():
                    self._unbind(address)
                for address, udp in opened.items():
                    self._sockets[address] = udp
                    self._selector.register(udp, selectors.EVENT_READ)
                needed = (self._hands_off, self._peak)
                contacts = {}
                for name, sheet in (prepared if needed == made_for else build_tables(site, *needed)).items():
                    key = bytes.fromhex(keys[name].secret)
                    contact = contacts[name] = self._contacts.get(name) or BoardSession(name, key, sheet)
                    contact.rekey(key)
                    contact.sheet = sheet
                self._site, self._contacts, self._addresses = site, contacts, addresses
                self._contact_of = {node: contacts[board.name] for board in site.boards for node in board.nodes}
                self._examine(time.monotonic())

        return commit

    def _unbind(self, address: Address) -> None:
        self._selector.unregister(self._sockets[address])
        self._sockets.pop(address).close()

    def wake(self, node: str) -> None:
        self._order(node, WAKE)

    def stop(self, node: str) -> None:
        self._order(node, HALT)

    def _order(self, node: str, order: str) -> None:
        now = time.monotonic()
        with self._lock:
            self._running.pop(node, None)
            if (contact := self._contact_of.get(node)) and not self._hands_off:
                contact.order(node, order, now)
                if code := contact.urge(now, time.time()):
                    self._send(self._sockets[self._addresses[contact.name]], code, contact.address)

    def follow(self, status: Status, hands_off: bool) -> None:
        now = time.monotonic()
        with self._lock:
            new_peak = status.office_peak_watts != self._peak and now >= self._next_peak
            if new_peak or hands_off != self._hands_off:
                self._hands_off, self._peak, self._next_peak = hands_off, status.office_peak_watts, now + PEAK_SECONDS
                for name, sheet in build_tables(self._site, hands_off, self._peak).items():
                    self._contacts[name].sheet = sheet
                    if hands_off:
                        self._contacts[name].cancel_orders()
            self._running = {n.name: self._running.get(n.name, now) for n in status.nodes if n.state == "running"}
            self._in_control_until = now + STALL_SECONDS + 2 * self._site.settings.sample_seconds

    def boards(self) -> Sequence[BoardHealth]:
        return self._health

    def alarms(self) -> Sequence[Alarm]:
        return self._alarms

    def meter_errors(self) -> Mapping[str, tuple[str, int]]:
        return self._meter_errors

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=3)
        with self._lock:
            for address in list(self._sockets):
                self._unbind(address)
        self._selector.close()
        self._disk.shutdown(wait=False)

    def _run(self) -> None:
        while not self._closing.wait(GATHER_SECONDS):
            try:
                self._round()
            except Exception:
                log.exception("The boards' hub failed on a datagram, and goes on.")

    def _round(self) -> None:
        ready = self._selector.select(timeout=0 if self._batch else 0.25)
        now, news = time.monotonic(), BoardUpdates(self._batch, [], [], [], self._batch_energy_wh)
        with self._lock:
            in_control = self._inbox is not None and now < self._in_control_until
            for key, _ in ready:
                if isinstance(key.fileobj, socket.socket):
                    self._drain(key.fileobj, now, news if in_control else None)
            if now - self._examined >= HEALTH_SECONDS:
                self._examine(now)
        if self._inbox is not None:
            self._pass_on(news, self._inbox, now)

    def _pass_on(self, news: BoardUpdates, inbox: Inbox, now: float) -> None:
        if news.late:
            inbox.late_readings(news.late)
        if news.readings and now >= self._next_batch:
            longest = min(LONGEST_BATCH_SECONDS, self._site.settings.sample_seconds / 4)
            self._batch, self._batch_energy_wh = {}, {}
            self._next_batch = now + min(longest, BATCH_SECONDS_A_BOARD * len(self._contacts))
            inbox.readings(news.readings, news.energy_wh)
        for node in news.stopped:
            inbox.node_state(node, "stopped")
        if news.lines:
            self._disk.submit(logs.append, self._data, news.lines)

    def _drain(self, udp: socket.socket, now: float, news: BoardUpdates | None) -> None:
        wall = time.time()
        for _ in range(DATAGRAMS_A_ROUND):
            try:
                data, sender = udp.recvfrom(protocol.MAX_BYTES + 1)
            except OSError:
                return
            contact = self._contacts.get(protocol.claimed_name(data))
            if contact is None:
                continue
            try:
                code = Message(data)
                if code.kind not in (protocol.TIME, protocol.REPORT):
                    raise Refused("stranger")
                self._send(udp, contact.hear(code, sender, now, wall, news), sender)
            except Refused as refusal:
                contact.refuse(refusal.args[0], now)

    def _send(self, udp: socket.socket, code: bytes, address: Address) -> None:
        with contextlib.suppress(OSError):  # The board calls again.
            udp.sendto(code, address)

    def _examine(self, now: float) -> None:
        self._examined = now
        unheard = {node for node, since in self._running.items() if now - since > UNHEARD_SECONDS}
        health = tuple(board_health(self._contacts[board.name], board, now, unheard) for board in self._site.boards)
        settled = now - self._began > SILENT_SECONDS
        self._health = health
        self._alarms = [alarm for board in health if settled for alarm in alarms_of(board)]
        self._meter_errors = {
            name: (meter_error_text(meter["cause"]), meter["failures"])
            for board in health
            for name, meter in board.detail.get("meters", {}).items()
        }
