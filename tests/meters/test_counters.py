"""The energy counters of the meters that the host reads."""

import contextlib
import dataclasses
import os
import time

import pytest
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.helpers import free_port, until
from tests.meters.codec_checks import telegram
from tests.meters.test_wired import PATIENT, pty, serving
from wattherd.common.clock import Clock
from wattherd.meters import Poller
from wattherd.rpc.status_publisher import StatusPublisher
from wattherd.server.events import EventQueue
from wattherd.site.meters import Meter


def devices():
    def device(unit, kind, values):
        return SimDevice(unit, [SimData(at, values=value, datatype=kind) for at, value in values.items()])

    words = DataType.REGISTERS
    return [
        device(
            1,
            DataType.FLOAT32,
            {0x0C: [1.0] * 3, 0x34: 1.0, 0x48: [812.5, 7.25], 0x15A: [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]},
        ),
        device(2, words, {0x12: [1, 0] * 3, 0x28: [1, 0], 0x34: [2, 1], 0x40: [3, 0, 4, 0, 5, 0], 0x4E: [6, 0]}),
        device(3, words, {0: [2300, 0, 0, 1, 0, 0x86A0, 1, 500, 100, 0]}),
        device(4, DataType.UINT64, {0x5000: [2**33, 5], 0x5460: [1, 2, 3, 4, 5, 6], 0x5B14: [1, 1]}),
        device(5, DataType.INT64, {0x0BED: [0, 0], 0x0C83: [2**33, 5], 0x0DBD: [1, 2, 3]}),
        device(6, DataType.FLOAT32, {0x34: 1.0}),
    ]


UNLISTED = {"register_address": 3, "type": "uint16", "words": "low-first", "id": 3, "scale": -0.1}
MODBUS = [
    ({"model": "sdm120"}, 812_500),
    ({"model": "sdm630", "scale": 40.0}, 32_500_000),
    ({"model": "sdm630", "scale": -2.0}, 14_500),
    ({"model": "sdm630", "phase": 2}, 2000),
    ({"model": "sdm630", "phase": 3, "scale": -1.0}, 6000),
    ({"model": "em340", "id": 2}, 6_553_800),
    ({"model": "em340", "id": 2, "phase": 3}, 500),
    ({"model": "em340", "id": 2, "scale": -1.0}, 600),
    ({"model": "em340", "id": 2, "phase": 3, "scale": -1.0}, None),
    ({"model": "pzem-004t", "id": 3}, 100_000),
    ({"model": "pzem-004t", "id": 3, "scale": -1.0}, None),
    ({"model": "abb-b23", "id": 4}, 10 * 2**33),
    ({"model": "abb-b23", "id": 4, "phase": 1, "scale": -1.0}, 40),
    ({"model": "iem3000", "id": 5}, 2**33),
    ({"model": "iem3000", "id": 5, "phase": 2, "scale": 0.1}, 0.2),
    ({"model": "sdm630", "id": 6}, None),
    (UNLISTED, None),
    (UNLISTED | {"energy_register_address": 5, "energy_type": "uint32", "energy_scale": 0.01}, 1000),
]


def counter(opened):
    """The counter that comes with a reading, which must not fail."""
    assert opened.read() is not None
    return opened.energy_wh


def test_modbus(meter):
    port = free_port()
    with serving(ModbusTcpServer, devices, address=("127.0.0.1", port)):
        read = [counter(meter("modbus", address=f"127.0.0.1:{port}", **keys, **PATIENT)) for keys, _ in MODBUS]
    assert read == [energy_wh for _, energy_wh in MODBUS]


def test_p1(meter):
    power = [b"1-0:1.7.0(01.500*kW)", b"1-0:21.7.0(00.500*kW)"]
    tariffs = [b"1-0:%s(%s*kWh)" % pair for pair in ((b"1.8.1", b"000812.001"), (b"1.8.2", b"000100.002"))]
    sent = telegram(*power, *tariffs, b"1-0:2.8.0(000007.000*kWh)")
    with pty() as (far, name):
        opened = [meter("p1", port=name, **keys) for keys in ({}, {"scale": -2.0}, {"phase": 1})]
        for one in opened:
            until(lambda one=one: os.write(far, sent) and one.read())
            one.close()
    assert [one.energy_wh for one in opened] == [912_003, 14_000, None]


EMETERS = {"emeters": [{"power": 1, "total": total, "total_returned": 1} for total in (10.5, 20)]}
EM = {
    "em:0": {"total_act_power": 1, "b_act_power": 1},
    "emdata:0": {"total_act": 60, "total_act_ret": 6, "b_total_act_energy": 20, "b_total_act_ret_energy": 2},
}
EM1 = {"em1:0": {"act_power": 1}, "em1data:0": {"total_act_energy": 30, "total_act_ret_energy": 3}}
PM = {"pm1:0": {"apower": 1, "aenergy": {"total": 50}, "ret_aenergy": {"total": 8}}}


@pytest.mark.parametrize(
    ("generation", "status", "keys", "energy_wh"),
    [
        (1, EMETERS, {}, 30.5),
        (1, EMETERS, {"channel": 1, "scale": 2.0}, 40),
        (1, EMETERS, {"scale": -1.0}, 2),
        (1, {"emeters": [{"power": 1, "total": 5}, {"power": 1, "total": None}]}, {}, None),
        (1, {"meters": [{"power": 1, "total": 600}]}, {}, 10),
        (1, {"meters": [{"power": 1, "total": 600}]}, {"scale": -1.0}, None),
        (2, EM, {}, 60),
        (2, EM, {"phase": 2}, 20),
        (2, EM, {"phase": 2, "scale": -1.0}, 2),
        (2, {"em:0": EM["em:0"]}, {}, None),
        (2, EM1, {}, 30),
        (2, PM, {}, 42),
        (2, PM, {"scale": -1.0}, 8),
        (2, {"switch:0": {"apower": 1, "aenergy": {"total": 50}}}, {}, 50),
    ],
)
def test_shelly(meter, device, generation, status, keys, energy_wh):
    identity, path = ({"type": "SHEM"}, "/status") if generation == 1 else ({"gen": 2}, "/rpc/Shelly.GetStatus")
    device.routes |= {"/shelly": identity, path: status}
    assert counter(meter("shelly", url=device.url, **keys)) == energy_wh


def test_one_phases_export_offsets_anothers_import_on_a_shelly(meter, device):
    opened, read = meter("shelly", url=device.url), []
    for imported, exported in ((100, 50), (110, 54), (120, 90), (125, 90), (1, 0)):
        status = {"em:0": EM["em:0"], "emdata:0": {"total_act": imported, "total_act_ret": exported}}
        device.routes |= {"/shelly": {"gen": 2}, "/rpc/Shelly.GetStatus": status}
        read.append(counter(opened))
    assert read == [100, 106, 106, 111, 1]


@pytest.mark.parametrize(
    ("counters", "keys", "energy_wh"),
    [
        ({"import_kwh": 3.5, "import_t1_kwh": 1}, {}, 3500),
        ({"import_t1_kwh": 1, "import_t2_kwh": 2}, {}, 3000),
        ({"import_t1_kwh": 1, "import_t2_kwh": None}, {}, None),
        ({"import_kwh": 3.5, "export_kwh": 2}, {"scale": -1.0}, 2000),
        ({"import_kwh": 3.5}, {"phase": 1}, None),
        ({"import_kwh": 1e308}, {}, None),
    ],
)
def test_homewizard(meter, device, counters, keys, energy_wh):
    reply = {f"total_power_{key}": value for key, value in counters.items()}
    device.routes["/api/v1/data"] = reply | {"active_power_w": 1, "active_power_l1_w": 1}
    assert counter(meter("homewizard", url=device.url, **keys)) == energy_wh


def test_a_running_total_reaches_the_loop_as_a_counter_and_its_start_is_no_error(site, device):
    device.routes["/"] = lambda _: len(device.asked) / 1000
    spec = Meter(name="m", measures="building", driver="http", url=device.url, unit="kWh", scale=2.0)
    site = dataclasses.replace(site, meters=[spec], settings=site.settings.model_copy(update={"sample_seconds": 0.05}))
    mailbox = EventQueue(site, Clock(), StatusPublisher())
    with contextlib.closing(Poller(site, mailbox.polled_reading)) as poller:
        poller.start()
        mail = mailbox.take(time.monotonic() + 60)
    assert mail.watts["m"] > 0
    assert 6 <= mail.energy_wh["m"] <= 2 * len(device.asked)
    assert mailbox.meter_states({})[0][-2:] == ("", 0)


def test_a_counter_does_not_outlive_its_reading_in_the_mailbox(site):
    mailbox = EventQueue(site, Clock(), StatusPublisher())
    mailbox.readings({"a": 1, "b": 1}, {"a": 10, "b": 20})
    mailbox.readings({"a": 2})
    assert mailbox.take(0).energy_wh == {"b": 20}
