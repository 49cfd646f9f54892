"""The real firmware's board on virtual chips, with a Modbus meter that may lie."""

import math
import struct

from tests.whole.network import Datagrams
from wattherd_firmware.board import BoardLoop
from wattherd_firmware.hardware import ONLINE
from wattherd_firmware.meters.common import crc16

NAME, PORT, HOST_PORT = "rack1", 7412, 7411
COUNTER_REGISTER = 0x48


class Rack:
    """To the board it is the `Port`, and the meter's serial line."""

    state = ONLINE

    def __init__(self, world, key):
        self.world, self.memory = world, memoryview(bytearray(8192))
        self.lie = None
        """Takes the true watts, and gives what the meter says or None."""
        self.is_plausible = self.has_shown_export = False
        self._config = {"name": NAME, "key": key, "host": ["192.0.2.1", HOST_PORT]}
        self._watts, self._read_until, self._counter_kwh = [], 0, 0.0
        self._reply = None
        self.boot()

    def boot(self):
        self.world.network.maker, self._booted = NAME, self.world.now
        self._udp = Datagrams()
        self._udp.bind(("", PORT))
        self.board = BoardLoop(self, self._config, f"{self.world.scratch}/")

    def turn(self, watts, seconds):
        self._watts.append(watts)
        self._step = seconds
        for _ in range(2 if self.board else 0):
            self.board.tick()

    def now(self):
        return round((self.world.now - self._booted) * 1000)

    def address(self, numbers, port):
        return numbers, port

    def own_address(self):
        return "192.0.2.2"

    def send(self, data, address):
        self._udp.sendto(data, address)

    def receive(self):
        return self._udp.waiting.popleft() if self._udp.waiting else None

    def port(self, _):
        return self

    def write(self, request):
        """A reading is the mean since the last, both so late as the meter is. The counter adds up what was said."""
        late = round(self.world.plan.delay / self._step)
        until = max(0, len(self._watts) - late)
        span = self._watts[self._read_until : until]
        watts = sum(span) / len(span) if span else self._watts[0]
        said = self.lie(watts) if self.lie else watts
        counted = said if said is not None and math.isfinite(said) else watts
        counter_kwh = self._counter_kwh + max(0.0, counted) * len(span) * self._step / 3.6e6
        if request[3] == COUNTER_REGISTER:
            self._answer(counter_kwh)
            return
        self._read_until, self._counter_kwh = until, counter_kwh
        if self.lie and self.is_plausible and counted < watts:
            self.world.checks.hide(watts - max(0.0, counted), len(span), late)
        if said is not None:
            self.has_shown_export |= said < 0
            self._answer(said)

    def _answer(self, value):
        frame = b"\x01\x04\x04" + struct.pack(">f", value)
        self._reply = frame + struct.pack("<H", crc16(frame, 0xFFFF))

    def read(self):
        reply, self._reply = self._reply, None
        return reply

    def poll_link(self, *_):
        pass

    led = release_meters = poll_link
