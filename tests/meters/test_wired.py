"""The host's wired meters, over real ptys and sockets. The Modbus meters are pymodbus's server."""

import asyncio
import contextlib
import json
import os
import select
import socket
import struct
import subprocess
import threading
import tty
from concurrent.futures import ThreadPoolExecutor

import pytest
from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.helpers import ROOT, free_port, need, until
from tests.meters.codec_checks import float_reply, telegram
from wattherd.meters import NoReading, wire_config
from wattherd.site.meters import Meter
from wattherd_firmware.meters import open_readers

PATIENT = {"timeout_seconds": 20.0}


def devices():
    def at(address, values, kind):
        return SimData(address, values=values, datatype=kind)

    return [
        SimDevice(1, [at(0x0C, [100.0, 200.0, 300.0], DataType.FLOAT32), at(0x34, -2500.0, DataType.FLOAT32)]),
        SimDevice(2, [at(0x28, [0x1DC0, 0xFFFE], DataType.REGISTERS)]),
        SimDevice(3, [at(0, [2300, 0, 0, 0x1F80, 1, 0, 0, 500, 100, 0], DataType.REGISTERS)]),
        SimDevice(4, [at(7, -36, DataType.INT16), at(0x5B14, 1234567, DataType.INT32)]),
    ]


CASES = [
    ({"model": "sdm630"}, -2500),
    ({"model": "sdm630", "phase": 2}, 200),
    ({"model": "em340", "id": 2}, -12345.6),
    ({"model": "pzem-004t", "id": 3}, 7360),
    ({"model": "abb-b23", "id": 4, "baud": 9600, "parity": "none"}, 12345.67),
    ({"register_address": 7, "type": "int16", "function": 3, "id": 4, "scale": 10.0}, -360),
]


@contextlib.contextmanager
def serving(kind, devices=devices, **options):
    async def start():
        server = kind(devices(), **options)
        await server.serve_forever(background=True)
        return server

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    server = asyncio.run_coroutine_threadsafe(start(), loop).result(30)
    yield
    asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result(30)
    loop.call_soon_threadsafe(loop.stop)
    thread.join(30)
    loop.close()


@contextlib.contextmanager
def pty():
    """The far end, and the name of the near one."""
    far, near = os.openpty()
    tty.setraw(near)
    yield far, os.ttyname(near)
    os.close(far)
    os.close(near)


@pytest.fixture
def wire():
    with pty() as ends:
        yield ends


@pytest.fixture
def bus(wire):
    """A port with pymodbus's meters at the other end of the cable."""
    over = threading.Event()

    def cable(a, b):
        while not over.is_set():
            for end in select.select([a, b], [], [], 0.02)[0]:
                os.write(a + b - end, os.read(end, 512))

    with pty() as (far, name), serving(ModbusSerialServer, port=name, baudrate=9600):
        thread = threading.Thread(target=cable, args=(wire[0], far))
        thread.start()
        yield wire[1]
        over.set()
        thread.join()


def outcome(opened):
    try:
        return opened.read()
    except NoReading as missing:
        return str(missing)


def test_several_meters_take_turns_on_one_bus(meter, bus):
    opened = [meter("modbus", port=bus, **keys, **PATIENT) for keys, _ in CASES]
    with ThreadPoolExecutor(len(opened)) as threads:
        assert list(threads.map(outcome, opened)) == pytest.approx([watts for _, watts in CASES])
    assert "check the model" in outcome(meter("modbus", port=bus, model="sdm630", id=2, **PATIENT))


def test_the_boards_reader_against_the_same_server(bus):
    class Wiring:
        def port(self, config):
            return port

    specs = [
        Meter(name=f"m{n}", measures="office", driver="modbus", board="b", port="rs485", **keys, **PATIENT)
        for n, (keys, _) in enumerate(CASES)
    ]
    read, clock = [], iter(range(0, 10**6, 15))
    with open(os.open(bus, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY), "r+b", buffering=0) as port:
        (reader,) = open_readers([wire_config(spec) for spec in specs], Wiring(), 60000)
        until(lambda: reader.poll(next(clock), lambda _, watts, __: read.append(watts)) or len(read) == len(CASES))
    assert read == pytest.approx([watts for _, watts in CASES])


@pytest.mark.firmware
def test_the_boards_client_under_micropython_over_a_pty_and_tcp(bus):
    cases, port = [*CASES, ({"model": "sdm630", "id": 2}, "refused")], free_port()
    specs = [
        Meter(name=f"{key}{n}", measures="office", driver="modbus", board="b", **{key: wire}, **keys, **PATIENT)
        for key, wire in (("port", "rs485"), ("address", f"127.0.0.1:{port}"))
        for n, (keys, _) in enumerate(cases)
    ]
    command = [need("micropython"), "-X", "heapsize=160k", ROOT / "tests" / "meters" / "on_micropython.py"]
    with (
        serving(ModbusTcpServer, address=("127.0.0.1", port)),
        open(os.open(bus, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY), "rb") as line,
    ):
        printed = subprocess.check_output(
            [*command, str(line.fileno())],
            input=json.dumps([wire_config(spec) for spec in specs]).encode() + b"\n",
            env=os.environ | {"MICROPYPATH": f"{ROOT / 'firmware'}:.frozen"},
            pass_fds=[line.fileno()],
            timeout=120,
        )
    assert json.loads(printed) == ["micropython", [pytest.approx([result] * 2) for _, result in cases * 2]]


def test_modbus_tcp_across_a_restart_of_the_server(meter):
    port = free_port()
    opened = [meter("modbus", address=f"127.0.0.1:{port}", **keys, **PATIENT) for keys, _ in CASES]
    assert "cannot be reached" in outcome(opened[0])
    for _ in range(2):
        with serving(ModbusTcpServer, address=("127.0.0.1", port)):
            assert [one.read() for one in opened] == pytest.approx([watts for _, watts in CASES])


def test_a_tcp_reply_that_comes_late_is_never_the_next_answer(meter):
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as threads:
        server.settimeout(30)
        keys = {"address": f"127.0.0.1:{server.getsockname()[1]}", "model": "sdm630"}
        assert "no reply comes" in outcome(meter("modbus", **keys, timeout_seconds=0.3))
        server.accept()[0].close()
        second = threads.submit(meter("modbus", **keys, phase=1, **PATIENT).read)
        with server.accept()[0] as connection:
            (number,) = struct.unpack(">H", connection.recv(12)[:2])
            for reply, watts in ((number - 1, 7.0), (number, 8.0)):
                connection.sendall(struct.pack(">HHHBBBf", reply, 0, 7, 1, 4, 4, watts))
            refusal = struct.pack(">HHBBB", 0, 3, 1, 0x84, 2)
            connection.sendall(connection.recv(12)[:2] + refusal)  # of the counter
            assert second.result(30) == 8


def test_a_silent_bus_and_a_bad_checksum(meter, wire):
    opened = meter("modbus", port=wire[1], model="sdm120", timeout_seconds=0.05)
    assert "A and B are swapped" in outcome(opened)

    def answered_badly():
        with ThreadPoolExecutor(1) as threads:
            os.read(wire[0], 100)
            result = threads.submit(outcome, opened)
            select.select([wire[0]], [], [], 30)
            os.write(wire[0], float_reply(1, 5)[:-2] + b"??")
            return "checksum is wrong" in result.result(30)

    assert until(answered_badly)


@pytest.mark.parametrize(
    ("driver", "keys"), [("modbus", {"model": "sdm120"}), ("p1", {}), ("s0", {"pulses_per_kwh": 1.0})]
)
def test_an_adapter_that_is_not_plugged_in(meter, tmp_path, driver, keys):
    opened = meter(driver, port=str(tmp_path / "ttyUSB0"), **keys)
    assert until(lambda: "no such port" in str(outcome(opened)))


def test_the_phases_of_one_p1_port_and_each_telegram_only_once(meter, wire):
    total, phase = meter("p1", port=wire[1]), meter("p1", port=wire[1], phase=3)
    assert (total.read(), phase.read()) == (None, None)
    sent = telegram(b"1-0:1.7.0(01.500*kW)", b"1-0:61.7.0(00.000*kW)", b"1-0:62.7.0(00.250*kW)")
    assert until(lambda: os.write(wire[0], sent) and total.read()) == 1500
    assert phase.read() == -250
    assert until(lambda: total.read() is None)


def test_a_p1_gateway_that_hangs_up_is_called_again(meter, monkeypatch):
    monkeypatch.setattr("wattherd.meters.wired.RETRY_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        opened = meter("p1", address=f"127.0.0.1:{server.getsockname()[1]}")
        outcome(opened)
        server.accept()[0].close()
        with server.accept()[0] as connection:
            assert until(lambda: connection.send(telegram(b"1-0:1.7.0(7*W)")) and outcome(opened) == 7)


def test_s0_pulses_on_a_serial_port(meter, wire):
    opened = meter("s0", port=wire[1], pulses_per_kwh=1000.0)
    assert "must rise twice" in outcome(opened)
    watts = until(lambda: os.write(wire[0], b"\0") and isinstance(read := outcome(opened), float) and read)
    assert 0 < watts <= 3.6e6 / 45
