"""A board's surroundings on a virtual clock: its chips, a meter, a LAN, a host and nodes. Runs under MicroPython."""

import gc
import json
import random
import struct
from array import array

from wattherd_firmware import protocol, schemas, storage
from wattherd_firmware.board import BoardLoop
from wattherd_firmware.hardware import Hardware
from wattherd_firmware.meters.common import crc16
from wattherd_firmware.pins import BOARDS
from wattherd_firmware.protocol import Initiator, Message, Refused, Responder

KEY = bytes(range(32))
HOST = ("10.0.0.1", 7411)
WAKE = ("10.0.0.255", 9)
CONFIG = {"name": "rack1", "key": KEY.hex(), "model": "w5500-evb-pico", "port": 7412, "host": list(HOST)}
METER = {"tag": 7, "name": "office", "driver": "modbus", "port": "rs485", "id": 1, "function": 4, "register": 12}
METER.update(type="float32", words="high-first", factor=1, baud=2400, bits=8, parity="N", stop_bits=1)


def table(nodes=3, **changes):
    """The published bands: two nodes up to 600 W, and one up to 900 W."""
    rule = {"meters": [[7, 1]], "nodes": list(range(nodes)), "less": [], "busy": False, "safe": 1}
    rule["bands"] = [[6000, 2], [9000, 1]]
    rule.update(changes.pop("rule", {}))
    made = {"sample": 1000, "patience": 30_000, "still": False, "meters": [METER], "rules": [rule]}
    made["kinds"] = [[20, 600, 1000, 10_000, 4000, 12, WAKE[0], WAKE[1]]]
    made["nodes"] = [[f"pc{n}", f"0277000000{n:02x}", 0, True] for n in range(nodes)]
    made.update(changes)
    return json.dumps(made)


class Pin:
    OUT, IN, PULL_UP, IRQ_FALLING, IRQ_RISING = 1, 0, 2, 4, 8
    levels = {}  # noqa: RUF012
    handlers = {}  # noqa: RUF012

    def __init__(self, number, mode=None, pull=None, value=None):
        self.number = number

    def value(self, level=None):
        if level is not None:
            Pin.levels[self.number] = level
        return Pin.levels.get(self.number, 1)

    def irq(self, handler, trigger):
        Pin.handlers[self.number] = handler, trigger

    @staticmethod
    def drive(number, levels, late=False):
        """Take an input through some levels. A handler is scheduled, and if `late` it runs only after the last."""
        handler, trigger = Pin.handlers[number]
        edges = 0
        for level in levels:
            Pin.levels[number] = level
            edges += bool(trigger & (Pin.IRQ_RISING if level else Pin.IRQ_FALLING))
            while edges and not late:
                edges -= 1
                handler(None)
        for _ in range(edges):
            handler(None)


class Nic:
    """After a reset the link takes `slow` ms, and DHCP that was begun without a cable never ends."""

    def __init__(self, world, statuses):
        self.world, self.statuses = world, statuses
        self.cable = self.server = True
        self.slow = self.since = self.resets = 0
        self.leased = self.fixed = None

    def active(self, on):
        self.resets += on
        self.since, self.leased, self.fixed = self.world.now, on and self.cable and self.server, None

    def linked(self):
        return self.cable and self.world.now - self.since >= self.slow

    def status(self):
        return self.statuses[self.linked()]

    def isconnected(self):
        return bool(self.linked() and (self.leased or self.fixed))

    def ifconfig(self, fixed=None):
        if fixed and fixed[3] == "0.0.0.0" and self.world.is_esp32:
            raise RuntimeError("Wifi Unknown Error 0x5001")  # ESP-IDF refuses that name server
        self.fixed = fixed or self.fixed
        return self.fixed or ("10.0.0.50",)


class Meter:
    """An SDM120 behind a transceiver, which passes a request only while DE is high. None watts is silence."""

    INV_RX = 2

    def __init__(self, enable):
        self.watts, self.reply, self.enable, self.opened = 100.0, None, enable, {}

    def __call__(self, number, **settings):
        self.opened[number] = settings
        return self

    def write(self, request):
        pass

    def flush(self):
        if Pin.levels[self.enable] and self.watts is not None:
            frame = b"\x01\x04\x04" + struct.pack(">f", self.watts)
            self.reply = frame + struct.pack("<H", crc16(frame, 0xFFFF))

    def any(self):
        return len(self.reply or b"")

    def read(self, size=None):
        assert size == self.any(), "a UART waits for more than has come, for as long as bytes keep coming"
        reply, self.reply = self.reply, None
        return None if reply and Pin.levels[self.enable] else reply


class Host:
    def __init__(self, text):
        self.link, self.text, self.orders, self.up = Responder("rack1", KEY), text, "", True
        self.report, self.kinds, self.readings = None, set(), None

    def record(self, since, seconds):
        """Keep the reading of each of these seconds, or -1 for one that never comes."""
        self.since, self.readings = since, array("i", (-1 for _ in range(seconds)))

    def hear(self, data):
        message = Message(data)
        self.kinds.add(message.kind)
        report = message.open(KEY, schemas.REPORT)
        power = {"time": 1_800_000_000, "table": storage.digest(self.text)}
        if report["table"] != power["table"]:
            power["part"] = (len(self.text), report["want"], self.text[report["want"] :][:500])
        if not self.link.admit(message):
            return self.link.greeting(message, protocol.POWER, power)
        self.report, power["orders"] = report, self.orders
        if "kept" in report:
            power["kept"] = (report["kept"][0], report["kept"][1][-1][0])
        if "log" in report:
            power["log"] = report["log"][-1][0]
        if self.readings is not None:
            for time, tenths in report.get("kept", (0, []))[1] + [report["meters"][0][1:3]]:
                if 0 <= time - self.since < 1000 * len(self.readings):
                    self.readings[(time - self.since) // 1000] = tenths
        return self.link.answer(protocol.POWER, power)


class Node:
    """Boots in 5 s and stops in 2."""

    def __init__(self, name, number):
        self.name, self.packet = name, b"\xff" * 6 + bytes((2, 0x77, 0, 0, 0, number)) * 16
        self.caller = self.boots = self.ends = None
        self.called = self.starts = 0
        self.deaf = self.stubborn = self.failed = False

    def boot(self):
        self.caller, self.boots, self.ends = Initiator(self.name, protocol.node_key(KEY, self.name)), None, None
        self.starts += 1

    def turn(self, world):
        if self.boots and world.now >= self.boots:
            self.boot()
        if self.ends and world.now >= self.ends:
            self.caller = self.ends = None
        if self.caller and world.now - self.called >= (500 if self.caller.unanswered or self.ends else 2000):
            self.called = world.now
            body = {"stopping": bool(self.ends), "failed": self.failed}
            world.to_board(self.caller.call(protocol.BOOT, body), self.name)

    def hear(self, data, now):
        if data == self.packet and not (self.caller or self.boots or self.deaf):
            self.boots = now + 5000
        elif data[:2] == b"WH" and self.caller:
            message = Message(data)
            self.caller.hear(message, {})
            self.failed = self.stubborn and message.kind == protocol.STOP
            if message.kind == protocol.STOP and not (self.ends or self.stubborn):
                self.ends = now + 2000


class VirtualPort(Hardware):
    def address(self, numbers, port):
        return (numbers, port)

    def _open_socket(self, port):
        self.machine.has_ended = False
        return self.machine

    def _has_datagram(self):
        return bool(self.machine.queue)


class World:
    """It is the board's `machine`, `network`, `time` and socket."""

    Pin, PHY_LAN8720 = Pin, 0

    def __init__(self, text=None, nodes=3, start=1000, loss=0.0, **config):
        self.now, self.loss = start, loss
        self.config = dict(CONFIG, **config)
        if self.config["host"] is None:
            del self.config["host"]
            storage.save(storage.TABLE_FILE, text or table(nodes))
        self.pins = BOARDS[self.config["model"]]
        self.is_esp32 = "olimex" in self.config["model"]
        self.nic = Nic(self, (4, 5) if self.is_esp32 else (0, 2))
        self.meter = self.UART = Meter(self.pins["uarts"]["rs485"]["de"])
        self.host = Host(text or table(nodes))
        self.nodes = [Node(f"pc{n}", n) for n in range(nodes)]
        self.queue, self.tap = [], None
        self.port = VirtualPort(self.pins, self, self, self)
        self.boot()

    def boot(self):
        self.board = None
        gc.collect()
        self.port.connect(self.config)
        self.board = BoardLoop(self.port, self.config)

    def WIZNET5K(self):
        return self.nic

    def LAN(self, **settings):
        self.lan = settings
        return self.nic

    def ticks_ms(self):
        return self.now & 0x3FFFFFFF

    def copies(self):
        """How often a datagram arrives. One in ten of the rest is doubled."""
        if not self.nic.isconnected():
            return 0
        return 1 if not self.loss else 0 if random.random() < self.loss else 1 + (random.random() < 0.1)

    def to_board(self, data, sender):
        """A Pico's socket holds four datagrams. With loss, they are also shuffled."""
        if self.tap is not None:
            self.tap.append((data, sender))
        for _ in range(self.copies()):
            if len(self.queue) < 4:
                self.queue.insert(random.randint(0, len(self.queue)) if self.loss else 4, (data, sender))

    def recvfrom(self, size):
        """On an ESP32, a socket that has given no bytes once gives none for ever."""
        if self.has_ended:
            return b"", None
        assert self.queue, "a read that finds nothing still allocates a datagram"
        self.has_ended = self.is_esp32 and not self.queue[0][0]
        return self.queue.pop(0)

    def close(self):
        self.queue.clear()

    def sendto(self, data, address):
        assert len(data) <= protocol.MAX_BYTES
        for _ in range(self.copies()):
            try:
                if address == HOST and self.host.up:
                    self.to_board(self.host.hear(data), HOST)
                for node in self.nodes:
                    if address in (WAKE, node.name):
                        node.hear(data, self.now)
            except Refused as refusal:
                if refusal.args[0] != "replayed":
                    raise

    def run(self, seconds, step=50):
        for _ in range(int(seconds * 1000) // step):
            self.now += step
            for node in self.nodes:
                node.turn(self)
            self.board.tick()
        return self

    def order(self, orders, seconds):
        self.host.orders = orders
        self.run(seconds)
        self.host.orders = ""

    def states(self):
        return self.board.node_set.states()

    def on(self):
        return sum(1 for node in self.nodes if node.caller)

    def said(self, words):
        return any(words in line[2] for line in self.board.status()["log"])

    def blinks(self):
        """How often the LED goes on in one cycle, and for how many of its 16 steps."""
        levels = [bool(self.run(0.2) and Pin.levels[self.pins["led"]]) for _ in range(16)]
        return sum(levels[n] and not levels[n - 1] for n in range(16)), sum(levels)


def running(nodes=3, **settings):
    """A world in which every node is up, and known to be."""
    world = World(nodes=nodes, **settings)
    for n, node in enumerate(world.nodes):
        node.boot()
        node.called = world.now - n * 2000 // nodes
    return world.run(8)


def raises(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")
