"""SunSpec devices on pymodbus's server. The offsets are those of the SunSpec Alliance's models."""

import contextlib
import struct

import pytest
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.helpers import free_port
from tests.meters.test_wired import PATIENT, outcome, serving
from wattherd.meters import open_meter
from wattherd.site.meters import Meter


def words(layout, *values):
    packed = struct.pack(layout, *values)
    return list(struct.unpack(f">{len(packed) // 2}H", packed))


def model(number, length, offset=2, values=()):
    registers = [number, length] + [0] * length
    registers[offset : offset + len(values)] = values
    return registers


def sunspec(unit, *models, base=40000, end=(0xFFFF, 0)):
    registers = [*words("4s", b"SunS"), *model(1, 66), *(register for each in models for register in each), *end]
    return SimDevice(unit, [SimData(base, values=registers, datatype=DataType.REGISTERS)])


def scaled_meter(*values):
    return model(203, 105, 18, words(">5h", *values))


FLOAT_METER = model(213, 124, 28, words(">4f", -1500.5, -500, -400, -600.5))


def devices():
    inverter = model(103, 50, 14, words(">2h", 31234, -1))
    return [
        sunspec(1, inverter, model(160, 48), model(1, 65), scaled_meter(5900, 100, 2800, 3000, 1), FLOAT_METER),
        sunspec(2, FLOAT_METER, base=50000, end=()),
        sunspec(3, scaled_meter(-0x8000, 1, 1, 1, 0), scaled_meter(5, 1, 1, 1, -0x8000), base=0),
        sunspec(4, inverter),
        SimDevice(5, [SimData(0, values=[1, 2, 3], datatype=DataType.REGISTERS)]),
    ]


@pytest.fixture(scope="module")
def address():
    port = free_port()
    with serving(ModbusTcpServer, devices, address=("127.0.0.1", port)):
        yield f"127.0.0.1:{port}"


@pytest.mark.parametrize(
    ("keys", "watts"),
    [
        ({}, 59000),
        ({"phase": 2, "scale": -1.0}, -28000),
        ({"channel": 1}, -1500.5),
        ({"measures": "solar"}, 3123.4),
        ({"id": 2, "phase": 3}, -600.5),
    ],
)
def test_the_chain_is_walked_and_the_watts_are_scaled(site, address, keys, watts):
    spec = Meter(**{"name": "m", "measures": "building", "driver": "sunspec", "address": address} | keys | PATIENT)
    with contextlib.closing(open_meter(spec, site)) as opened:
        assert [opened.read(), opened.read()] == pytest.approx([watts, watts])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"id": 3}, "has no value"),
        ({"id": 3, "channel": 1}, "has no value"),
        ({"id": 3, "channel": 2}, "has 2 meters"),
        ({"id": 4}, 'for an inverter, write measures = "solar"'),
        ({"id": 5}, "no SunSpec registers"),
    ],
)
def test_what_is_no_reading_has_a_cause(meter, address, keys, cause):
    assert cause in outcome(meter("sunspec", address=address, **keys, **PATIENT))


def test_a_model_that_moves_is_found_again(meter):
    port = free_port()
    opened = meter("sunspec", address=f"127.0.0.1:{port}", **PATIENT)
    for chain, watts in (([scaled_meter(7, 0, 0, 0, 0)], 7), ([FLOAT_METER], -1500.5)):
        with serving(ModbusTcpServer, lambda chain=chain: [sunspec(1, *chain)], address=("127.0.0.1", port)):
            assert opened.read() == watts
