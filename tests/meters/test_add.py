"""`wattherd meter add`, against pymodbus's server and the stand-ins of the other tests."""

import json
import os
import struct
import threading
from importlib import resources

import pytest
from click.testing import CliRunner
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.helpers import free_port
from tests.meters import bmc, test_sunspec
from tests.meters.codec_checks import telegram
from tests.meters.test_network import EM, DigestGuard
from tests.meters.test_wired import bus, serving, wire  # noqa: F401
from wattherd.cli import wattherd
from wattherd.errors import UserError
from wattherd.meters.discovery import wired
from wattherd.meters.discovery.address import ways_to
from wattherd.meters.discovery.search import Search
from wattherd.site import read_site
from wattherd_firmware.meters.models import MODELS, describe

EXAMPLE = resources.files("wattherd.site").joinpath("example.toml").read_text()
SHELLY = {"/shelly": {"gen": 2, "model": "SPEM-003CEBEU"}, "/rpc/Shelly.GetStatus": EM}
FORMATS = {"float32": ">f", "int32": ">i", "uint32": ">I", "uint16": ">H"}


@pytest.fixture
def site_file(tmp_path):
    (tmp_path / "site.toml").write_text(EXAMPLE)
    return tmp_path / "site.toml"


def add(site_file, *arguments, answers=None):
    command = ["meter", "add", *arguments, "--site", str(site_file), *([] if answers else ["--yes"])]
    return CliRunner().invoke(wattherd, command, input=answers, catch_exceptions=False)


def added(site_file, *arguments):
    result = json.loads(add(site_file, *arguments, "--json").stdout)
    assert result["meter"]["name"] in [meter.name for meter in read_site(site_file).meters]
    return result["meter"], result["watts"]


def test_the_first_meter_replaces_the_stand_in_and_the_comments_stay(site_file, device):
    device.routes |= SHELLY
    output = add(site_file, device.url.removeprefix("http://"), answers="y\n").output
    assert 'Found a Shelly "SPEM-003CEBEU"' in output
    assert "It reads 60 W" in output
    (meter,) = read_site(site_file).meters
    assert (meter.name, meter.measures, meter.driver, meter.url) == ("mains", "building", "shelly", device.url)
    lost = [line for line in EXAMPLE.splitlines() if line.partition("# ")[2] not in site_file.read_text()]
    assert [line for line in lost if "a stand-in that" not in line] == []
    with pytest.raises(UserError, match="has this meter already, as mains"):
        add(site_file, f"{device.url}/")
    assert "their watts will add up" in add(site_file, device.url, "--phase", "1").output
    assert [meter.name for meter in read_site(site_file).meters] == ["mains", "mains-2"]


@pytest.mark.parametrize(
    ("arguments", "answers", "message"),
    [
        ([], "n\n", "nothing was changed"),
        (["--phase", "4"], None, "phase must be"),
        (["--topic", "a"], None, "topic means nothing"),
        (["--nodes", "nosuch"], None, "nosuch"),
        (["--channel", "9"], None, "gives no reading"),
    ],
)
def test_the_file_is_left_alone_after_a_no_or_a_fault(site_file, device, arguments, answers, message):
    device.routes |= SHELLY
    with pytest.raises(UserError, match=message):
        add(site_file, device.url, *arguments, answers=answers)
    assert site_file.read_text() == EXAMPLE


@pytest.mark.parametrize(
    ("path", "reply", "given", "keys"),
    [
        ("/api/v1/data", {"active_power_w": 42}, "", {"driver": "homewizard"}),
        ("/cm?cmnd=Status%208", {"StatusSNS": {"ENERGY": {"Power": 42}}}, "", {"driver": "tasmota"}),
        ("/s?a=1", {"volts": 230, "grid": {"power": 42}}, "/s?a=1", {"driver": "http", "field": "grid.power"}),
        ("/", 42, "", {"driver": "http"}),
    ],
)
def test_web_devices(site_file, device, path, reply, given, keys):
    device.routes[path] = reply
    meter, watts = added(site_file, device.url + given)
    assert (meter | keys, watts) == (meter, 42)


def test_devices_that_say_nothing_without_their_secret(site_file, device, monkeypatch):
    monkeypatch.setenv("SECRET", "abc")
    device.routes["/cm?cmnd=Status%208"] = lambda request: request.answer(401)
    device.routes["/cm?user=admin&password=abc&cmnd=Status%208"] = {"StatusSNS": {"ENERGY": {"Power": 42}}}
    with pytest.raises(UserError, match="wants a login"):
        add(site_file, device.url)
    assert added(site_file, device.url, "--secret-env", "SECRET")[0]["driver"] == "tasmota"
    device.routes = {"/api/states": lambda request: request.answer(401), "/manifest.json": {"name": "Home Assistant"}}
    device.routes["/api/states/sensor.grid"] = {"state": "1.5", "attributes": {"unit_of_measurement": "kW"}}
    with pytest.raises(UserError, match="this is Home Assistant; name the sensor with --entity"):
        add(site_file, device.url)
    assert added(site_file, device.url, "--entity", "sensor.grid", "--secret-env", "SECRET")[1] == 1500


def test_json_with_several_powers_is_not_guessed_at(site_file, device):
    device.routes["/"] = {"power": 1, "reactive_power": 2}
    with pytest.raises(UserError, match=r'"power", "reactive_power"; say where the watts are with --field'):
        add(site_file, device.url)
    assert added(site_file, device.url, "--field", "power", "--unit", "kW")[1] == 1000


def test_the_two_clamps_of_a_shelly_em_are_pointed_out(site_file, device):
    device.routes |= {"/shelly": {"type": "SHEM"}, "/status": {"emeters": [{"power": 900}, {"power": -2500}]}}
    assert "added up: 900 W, -2.5 kW. If they measure different things" in add(site_file, device.url).output


def test_a_new_shelly_is_followed_to_https_and_gets_its_password_only_once_trusted(
    site_file, device, secure_device, certificate, monkeypatch
):
    monkeypatch.setenv("SHELLY", "s3 cret&")
    device.routes["/"] = lambda request: request.answer(307, headers=[("Location", secure_device.url)])
    secure_device.routes |= SHELLY | {"/rpc/Shelly.GetStatus": DigestGuard(EM)}
    with pytest.raises(UserError, match="nothing was changed"):
        add(site_file, device.url, "--secret-env", "SHELLY", answers="n\n")
    assert secure_device.asked == []
    meter, watts = added(site_file, device.url, "--secret-env", "SHELLY")
    assert (meter["url"], meter["fingerprint"], watts) == (secure_device.url, certificate.fingerprint, 60)


def test_a_redirect_to_another_host_is_not_followed(site_file, device, secure_device):
    elsewhere = secure_device.url.replace("127.0.0.1", "localhost")
    device.routes["/"] = lambda request: request.answer(307, headers=[("Location", elsewhere)])
    with pytest.raises(UserError, match="no redirect is followed"):
        add(site_file, device.url)


def test_a_bmc_is_added_beside_the_stand_in(site_file, secure_device):
    bmc.FakeBmc(secure_device)
    (site_file.parent / "password").write_text(bmc.PASSWORD)
    meter, watts = added(
        site_file, secure_device.url, "--nodes", "pc01", "--user", bmc.USER, "--secret-file", "password"
    )
    assert (meter["driver"], meter["measures"], watts) == ("redfish", "nodes", 344)
    assert len(read_site(site_file).meters) == 2


def modbus_meter(unit, model, pad):
    """A meter with 230 V and 600 W. With `pad` it answers 0 for every other register, and otherwise refuses."""
    config, entry, registers = describe(model), MODELS[model], {}
    values = [(*entry["volts"], 230), (config["register"], config["type"], config["factor"], 600)]
    values += [(register, config["type"], config["factor"], 200) for register in entry.get("phases", ())]
    for register, kind, factor, value in values:
        packed = struct.pack(FORMATS[kind], value / factor if kind == "float32" else round(value / factor))
        words = struct.unpack(f">{len(packed) // 2}H", packed)[:: -1 if config["words"] == "low-first" else 1]
        registers |= dict(enumerate(words, register))
    if pad or "block" in config:
        spread = [registers.get(register, 0) for register in range(max(100, max(registers) + 1))]
        return SimDevice(unit, [SimData(0, values=spread, datatype=DataType.REGISTERS)])
    return SimDevice(unit, [SimData(at, values=[word], datatype=DataType.REGISTERS) for at, word in registers.items()])


@pytest.fixture(scope="module")
def gateway():
    def devices():
        meters = [modbus_meter(10 + n, model, False) for n, model in enumerate(MODELS)]
        return meters + [modbus_meter(100 + n, model, True) for n, model in enumerate(MODELS)] + test_sunspec.devices()

    port = free_port()
    with serving(ModbusTcpServer, devices, address=("127.0.0.1", port)):
        yield f"127.0.0.1:{port}"


@pytest.mark.parametrize("first_id", [10, 100], ids=["refusing", "padding"])
def test_each_modbus_model_is_known_by_its_registers(site, gateway, first_id):
    for unit, model in enumerate(MODELS, first_id):
        stated = {"name": "m", "measures": "building", "id": unit, "timeout_seconds": 20.0}
        found = wired.find_modbus({"address": gateway}, Search(site, stated, print, print))
        assert found.keys["model"] == model or f"{model} for" in found.notes[0]


def test_modbus_and_sunspec_over_tcp(site_file, gateway):
    eltako = 10 + list(MODELS).index("dsz15dzmod")
    meter, watts = added(site_file, gateway, "--id", str(eltako))
    assert (meter["model"], meter["id"], watts) == ("dsz15dzmod", eltako, 600)
    meter, watts = added(site_file, gateway, "--id", "1")
    assert (meter["driver"], watts) == ("sunspec", 59000)
    with pytest.raises(UserError, match="a Modbus device answers, but not as a known model"):
        add(site_file, gateway, "--id", "5")


def test_a_meter_on_a_serial_port(site_file, bus):  # noqa: F811
    meter, watts = added(site_file, bus, "--id", "3")
    assert (meter["model"], meter["port"], meter["baud"], watts) == ("pzem-004t", bus, 9600, 7360)


def test_a_p1_port_is_listened_to_when_no_modbus_meter_answers(site_file, wire):  # noqa: F811
    def send():
        while not over.wait(0.1):
            os.write(wire[0], telegram(b"1-0:1.7.0(01.500*kW)", b"1-0:2.7.0(00.000*kW)"))

    over = threading.Event()
    (sender := threading.Thread(target=send)).start()
    try:
        meter, watts = added(site_file, wire[1], "--baud", "115200", "--parity", "none")
    finally:
        over.set()
        sender.join()
    assert (meter["driver"], watts) == ("p1", 1500)


def test_a_missing_port_and_a_closed_one_say_what_was_tried(site_file, tmp_path):
    with pytest.raises(UserError, match="there is no such port"):
        add(site_file, str(tmp_path / "ttyUSB9"), "--id", "1")
    with pytest.raises(UserError, match=r"no known meter answers .*\n  HTTP: .* cannot be reached"):
        add(site_file, f"http://127.0.0.1:{free_port()}")


def test_only_the_given_host_is_tried(site):
    def protocols(address, **stated):
        return list(ways_to(address, Search(site, stated, print, print)))

    assert protocols("meter.example") == ["HTTP", "HTTPS", "Modbus TCP", "SNMP"]
    assert protocols("[::1]:23")[-1] == "P1"
    assert protocols("meter.example", model="sdm630") == ["Modbus TCP"]
    for address in ("", "me:secret@meter.example", "ftp://meter.example", "a b", "meter.example:99999"):
        with pytest.raises(UserError, match="the address"):
            protocols(address)
