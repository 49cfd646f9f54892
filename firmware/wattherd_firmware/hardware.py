"""The hardware: network, serial ports, pulse inputs, LED and watchdog. `machine` and `network` are used only here."""

import select
import socket

from wattherd_firmware.backlog import ROW_BYTES
from wattherd_firmware.meters.common import TICKS, since
from wattherd_firmware.protocol import MAX_BYTES
from wattherd_firmware.stream import TcpStream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

NO_LINK, NO_ADDRESS, ONLINE = 0, 1, 2
WATCHDOG_MS = 8000
BACKLOG_ROWS = 1440
LINK_POLL_MS = 250
DHCP_MS = 30_000
NIC_RESET_MS = 600_000
"""After so long without a datagram the Ethernet chip is set up again: it may hang, or be on another network."""
SETTLE_MS = 15
"""Edges that follow each other faster are one slow or bouncing edge. The pause between two pulses is twice as long."""


class Serial:
    def __init__(self, uart: "Any", enable: "Any") -> None:
        self._uart, self._enable = uart, enable

    def read(self) -> "bytes | None":
        """Return what has arrived. With no size, a UART would go on reading for as long as a telegram lasts."""
        waiting = self._uart.any()
        data: bytes | None = self._uart.read(waiting) if waiting else None
        return data

    def write(self, data: bytes) -> None:
        if not self._enable:
            self._uart.write(data)
            return
        self._enable.value(1)
        try:
            self._uart.write(data)
            self._uart.flush()
        finally:
            self._enable.value(0)


class PulseInput:
    """Counts the edge that ends a quiet high level, and no other.

    An ESP32 has no Schmitt triggers, so an optocoupler's slow release fires falling edges too. The handler may run
    after a short pulse is over, so the level that it finds cannot tell it whether to count.
    """

    def __init__(self, pin: "Any", ticks: "Callable[[], int]", pulse: "Callable[[int], None]") -> None:
        self._pin, self._ticks, self._pulse = pin, ticks, pulse
        self._was_high, self._last_edge = pin.value(), ticks() - SETTLE_MS
        pin.irq(handler=self._edge, trigger=pin.IRQ_FALLING | pin.IRQ_RISING)

    def _edge(self, _: object) -> None:
        now = self._ticks()
        if self._was_high and since(now, self._last_edge) >= SETTLE_MS:
            self._pulse(now)
        self._was_high, self._last_edge = self._pin.value(), now


class Hardware:
    """The chip. `pins` is an entry of `pins.BOARDS`; `machine`, `network` and `time` are modules or stand-ins."""

    def __init__(self, pins: "dict[str, Any]", machine: "Any", network: "Any", time: "Any") -> None:
        self.machine, self._network, self.time, self._pins = machine, network, time, pins
        self.led = machine.Pin(pins["led"], machine.Pin.OUT).value
        self.memory = memoryview(bytearray(BACKLOG_ROWS * ROW_BYTES))
        """The room for the readings that the host has not had. It is taken first, while the heap is in one piece."""
        self._streams: list[TcpStream] = []
        self._ticks: int = time.ticks_ms() & TICKS
        self._now: int = self._ticks
        self.state = NO_LINK
        self._polled = self._dhcp_began = self._heard = self._now

    def now(self) -> int:
        """Return milliseconds that never wrap, and agree with `ticks_ms` in their low 30 bits."""
        ticks: int = self.time.ticks_ms() & TICKS
        self._now += (ticks - self._ticks) & TICKS
        self._ticks = ticks
        return self._now

    def connect(self, config: "dict[str, Any]") -> None:
        """Start the network. It comes up in its own time."""
        driver, wires = self._pins["ethernet"]
        pin, network = self.machine.Pin, self._network
        if driver == "LAN":
            named = {name: pin(number) for name, number in wires.items()}
            self._nic = network.LAN(phy_type=network.PHY_LAN8720, phy_addr=0, ref_clk_mode=pin.OUT, **named)
        else:
            self._nic = network.WIZNET5K()
        self._fixed = config.get("address")
        self._start_nic()
        self._udp_port: int = config["port"]
        self._socket = self._open_socket(self._udp_port)

    def _open_socket(self, port: int) -> "Any":
        udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        udp.bind(self.address("0.0.0.0", port))
        udp.setblocking(False)
        self._poll = select.poll()
        self._poll.register(udp, select.POLLIN)
        return udp

    def _has_datagram(self) -> bool:
        return bool(self._poll.poll(0))

    def _start_nic(self) -> None:
        self._nic.active(True)
        if self._fixed:
            # On a W5500, an address that is set with ipconfig() reads back, yet does nothing.
            own, mask, gateway = self._fixed
            # The board asks no name server, but an ESP32 refuses 0.0.0.0 as one, and there may be no gateway.
            self._nic.ifconfig((own, mask, gateway, own))
        self._dhcp_began = self._heard = self._now

    def poll_link(self, now: int) -> None:
        """Follow the cable and the address. DHCP that began before the link came up is begun again."""
        if now - self._polled < LINK_POLL_MS:
            return
        self._polled = now
        linked = self._nic.status() in self._pins["linked"]
        self.state = NO_LINK if not linked else ONLINE if self._nic.isconnected() else NO_ADDRESS
        if self.state != NO_ADDRESS:
            self._dhcp_began = now
        if now - self._dhcp_began > DHCP_MS or now - self._heard > NIC_RESET_MS:
            self._nic.active(False)
            self._start_nic()

    def own_address(self) -> str:
        return str(self._nic.ifconfig()[0]) if self.state == ONLINE else ""

    def address(self, numbers: str, port: int) -> "Any":
        """Return the socket address for a numeric IP address. Looking up a name would block."""
        return socket.getaddrinfo(numbers, port)[0][-1]

    def send(self, data: bytes, address: "Any") -> None:
        try:
            self._socket.sendto(data, address)
        except OSError:
            return  # As good as lost on the way, and whatever matters is sent again.

    def receive(self) -> "tuple[bytes, Any] | None":
        if not self._has_datagram():  # each `recvfrom` allocates a whole datagram, even if none waits
            return None
        try:
            datagram: tuple[bytes, Any] = self._socket.recvfrom(MAX_BYTES + 1)
        except OSError:
            return None
        if datagram[0]:
            self._heard = self._now
        elif self._pins["ethernet"][0] == "LAN":
            # An ESP32 takes an empty datagram for the end of a stream, and that socket never gives another.
            self._socket.close()
            self._socket = self._open_socket(self._udp_port)
        return datagram

    def port(self, config: "dict[str, Any]") -> "Serial | TcpStream":
        """Open the serial socket that a meter is wired to, or a connection to its address."""
        if "address" in config:
            self._streams.append(TcpStream(self.address(*config["address"]), self.now))
            return self._streams[-1]
        wires, uart, pin = self._pins["uarts"][config["port"]], self.machine.UART, self.machine.Pin
        p1 = config["driver"] == "p1"
        opened = uart(
            wires["id"],
            baudrate=config["baud"],
            bits=config["bits"],
            parity={"N": None, "E": 0, "O": 1}[config["parity"]],
            stop=config["stop_bits"],
            tx=pin(wires["tx"]),
            rx=pin(wires["rx"]),
            rxbuf=4096 if p1 else 256,
            invert=uart.INV_RX if p1 else 0,
            timeout=0,
        )
        return Serial(opened, pin(wires["de"], pin.OUT, value=0) if "de" in wires else None)

    def watch(self, config: "dict[str, Any]", pulse: "Callable[[int], None]") -> None:
        pin = self.machine.Pin
        PulseInput(pin(self._pins["s0"][config["port"]], pin.IN, pin.PULL_UP), self.time.ticks_ms, pulse)

    def release_meters(self) -> None:
        """Close the meters' connections. A board has few sockets, and cannot wait for the collector to free them."""
        while self._streams:
            self._streams.pop().close()
