"""The host's end of the boards' protocol: one thread and a UDP socket for all boards."""

import contextlib
import ipaddress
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
from wattherd_scheduler.util.worker import Worker, call_guarded

GATHER_SECONDS = 0.05
"""The thread rests this long between steps."""
BATCH_SECONDS_PER_BOARD = 0.00125
MAX_BATCH_SECONDS = 0.25
"""Each batch of readings turns the control loop, whose cost grows with the site. So a large site gets fewer."""
DATAGRAMS_PER_STEP = 2000
RECEIVE_BUFFER_BYTES = 1 << 20
HEALTH_SECONDS = 1.0
STALL_SECONDS = 10.0
UNHEARD_SECONDS = 30.0
PEAK_SECONDS = 60.0
"""A new office peak changes the safe counts at most this often."""

Address = tuple[str, int]


def _listen_addresses(boards: Sequence[Board]) -> dict[str, Address]:
    """Return where to listen for each board. A port that only boards on this machine use stays on loopback."""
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
    """The switch of the boards' nodes, and the source of their meters' readings.

    While `follow` is not being called, it answers as a guest, and so the boards hold their bands by themselves.
    """

    def __init__(self, site: Site, data: Path, inbox: Inbox | None) -> None:
        self._data, self._inbox = data, inbox
        self._lock = threading.Lock()
        self._selector = selectors.DefaultSelector()
        self._sockets: dict[Address, socket.socket] = {}
        self._sessions: dict[str, BoardSession] = {}
        self._dry_run = False
        self._peak: float | None = None
        self._in_control_until = self._health_updated = self._next_peak = self._next_batch = 0.0
        self._batch: dict[str, float] = {}
        self._batch_energy_wh: dict[str, float] = {}
        self._running: dict[str, float] = {}
        self._began = time.monotonic()
        self._disk = ThreadPoolExecutor(1, "board logs")
        with contextlib.ExitStack() as rollback:
            self.prepare(site, rollback)()
            rollback.pop_all()
        self._worker = Worker("boards", self.step, GATHER_SECONDS, delay=GATHER_SECONDS)
        self._worker.start()

    def prepare(self, site: Site, rollback: contextlib.ExitStack) -> Commit:
        """Make the new boards' keys and bind the new ports. The old ports stay open until the commit."""
        keys = keys_for(self._data, (board.name for board in site.boards))
        made_for = (self._dry_run, self._peak)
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
                needed = (self._dry_run, self._peak)
                sessions = {}
                for name, table in (prepared if needed == made_for else build_tables(site, *needed)).items():
                    key = bytes.fromhex(keys[name].secret)
                    session = sessions[name] = self._sessions.get(name) or BoardSession(name, key, table)
                    session.rekey(key)
                    session.table = table
                self._site, self._sessions, self._addresses = site, sessions, addresses
                self._session_of = {node: sessions[board.name] for board in site.boards for node in board.nodes}
                self._update_health(time.monotonic())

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
            if (session := self._session_of.get(node)) and not self._dry_run:
                session.order(node, order, now)
                if message := session.push_orders(now, time.time()):
                    self._send(self._sockets[self._addresses[session.name]], message, session.address)

    def follow(self, status: Status, dry_run: bool) -> None:
        """Take the controller's state after a turn of the loop. In a dry run, no board may switch."""
        now = time.monotonic()
        with self._lock:
            new_peak = status.office_peak_watts != self._peak and now >= self._next_peak
            if new_peak or dry_run != self._dry_run:
                self._dry_run, self._peak, self._next_peak = dry_run, status.office_peak_watts, now + PEAK_SECONDS
                for name, table in build_tables(self._site, dry_run, self._peak).items():
                    self._sessions[name].table = table
                    if dry_run:
                        self._sessions[name].cancel_orders()
            self._running = {n.name: self._running.get(n.name, now) for n in status.nodes if n.state == "running"}
            self._in_control_until = now + STALL_SECONDS + 2 * self._site.settings.sample_seconds

    def take_found(self, status: Status) -> list[str]:
        """Return, once, the stopped nodes that have come on by themselves, or were only cut off."""
        with self._lock:
            if not (found := {node for session in self._sessions.values() for node in session.found}):
                return []
            stopping = {node.name for node in status.nodes if node.heading == "down"}
            for session in self._sessions.values():
                session.found &= stopping
        return [node.name for node in status.nodes if node.name in found and node.state == "stopped"]

    def boards(self) -> Sequence[BoardHealth]:
        return self._health

    def alarms(self) -> Sequence[Alarm]:
        return self._alarms

    def meter_errors(self) -> Mapping[str, tuple[str, int]]:
        """Return, for each board's meter, why its last read failed (or "") and how many reads have."""
        return self._meter_errors

    def close(self) -> None:
        self._worker.stop(timeout=3)
        with self._lock:
            for address in list(self._sockets):
                self._unbind(address)
        self._selector.close()
        self._disk.shutdown(wait=False)

    def step(self) -> None:
        """Answer the datagrams that have come, and pass on what they bring."""
        ready = self._selector.select(timeout=0 if self._batch else 0.25)
        now, updates = time.monotonic(), BoardUpdates(self._batch, [], [], [], self._batch_energy_wh)
        with self._lock:
            in_control = self._inbox is not None and now < self._in_control_until
            for key, _ in ready:
                if isinstance(key.fileobj, socket.socket):
                    self._drain(key.fileobj, now, updates if in_control else None)
            if now - self._health_updated >= HEALTH_SECONDS:
                self._update_health(now)
        if self._inbox is not None:
            self._pass_on(updates, self._inbox, now)

    def _pass_on(self, updates: BoardUpdates, inbox: Inbox, now: float) -> None:
        if updates.late:
            inbox.late_readings(updates.late)
        if updates.readings and now >= self._next_batch:
            longest = min(MAX_BATCH_SECONDS, self._site.settings.sample_seconds / 4)
            self._batch, self._batch_energy_wh = {}, {}
            self._next_batch = now + min(longest, BATCH_SECONDS_PER_BOARD * len(self._sessions))
            inbox.readings(updates.readings, updates.energy_wh)
        for node in updates.stopped:
            inbox.news(node, "stopped")
        if updates.lines:
            self._disk.submit(call_guarded, logs.append, self._data, updates.lines)

    def _drain(self, udp: socket.socket, now: float, updates: BoardUpdates | None) -> None:
        wall = time.time()
        for _ in range(DATAGRAMS_PER_STEP):
            try:
                data, sender = udp.recvfrom(protocol.MAX_BYTES + 1)
            except OSError:
                return
            session = self._sessions.get(protocol.claimed_name(data))
            if session is None:
                continue
            try:
                message = Message(data)
                if message.kind not in (protocol.TIME, protocol.REPORT):
                    raise Refused("stranger")
                self._send(udp, session.hear(message, sender, now, wall, updates), sender)
            except Refused as refusal:
                session.refuse(refusal.args[0], now)

    def _send(self, udp: socket.socket, message: bytes, address: Address) -> None:
        with contextlib.suppress(OSError):  # The board calls again.
            udp.sendto(message, address)

    def _update_health(self, now: float) -> None:
        self._health_updated = now
        unheard = {node for node, since in self._running.items() if now - since > UNHEARD_SECONDS}
        health = tuple(board_health(self._sessions[board.name], board, now, unheard) for board in self._site.boards)
        settled = now - self._began > SILENT_SECONDS
        self._health = health
        self._alarms = [alarm for board in health if settled for alarm in alarms_of(board)]
        self._meter_errors = {
            name: (meter_error_text(meter["cause"]), meter["failures"])
            for board in health
            for name, meter in board.detail.get("meters", {}).items()
        }
