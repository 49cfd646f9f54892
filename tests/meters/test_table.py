"""The [[meters]] table, and its page."""

import json

import pytest

from tests.helpers import ROOT
from wattherd.meters import wire_config
from wattherd.site import SiteError, parse_site
from wattherd.site.meters import DRIVER_KEYS, Meter
from wattherd_firmware.meters.common import CAUSES
from wattherd_firmware.meters.models import MODELS

REST = '[[nodes]]\nname = "a"\nidle_watts = 1\nfull_watts = 2\n[[boards]]\nname = "b"\n'


def site_with(*tables):
    meters = [
        f'[[meters]]\nname = "m{n}"\nmeasures = "building"\n'
        + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for n, table in enumerate(tables)
    ]
    return parse_site("".join(meters) + REST)


ON_BOARD = {"driver": "modbus", "board": "b"}


@pytest.mark.parametrize(
    ("tables", "fault"),
    [
        ([{"driver": "http"}], "url is missing"),
        ([{"driver": "http", "url": "meter.example"}], "must be a whole address"),
        ([{"driver": "http", "url": "file://host/etc"}], "must begin with http://"),
        ([{"driver": "http", "url": "http://me:hunter2@meter.example"}], "keep it out of the site file"),
        ([{"driver": "http", "url": "http://meter.example/cm?password=hunter2"}], "keep it out of the site file"),
        ([{"driver": "shelly", "url": "http://meter.example", "topic": "a"}], "topic means nothing"),
        ([{"driver": "shelly", "url": "http://meter.example", "board": "b"}], "board cannot read"),
        ([{"driver": "modbus", "model": "sdm120"}], "port is missing"),
        ([ON_BOARD | {"model": "sdm12"}], 'did you mean "sdm120"'),
        ([ON_BOARD | {"model": "sdm120", "phase": 2}], "needs a three-phase model"),
        ([ON_BOARD | {"register_address": 3}], "type is missing"),
        (
            [ON_BOARD | {"register_address": 3, "type": "int16", "energy_register_address": 9}],
            "energy_scale is missing",
        ),
        ([ON_BOARD | {"model": "sdm120", "energy_scale": 1}], "energy_scale is given by the model"),
        ([ON_BOARD | {"model": "sdm120", "port": "/dev/ttyUSB0"}], "write rs485 or ttl"),
        ([ON_BOARD | {"model": "sdm120"}, ON_BOARD | {"model": "sdm630", "id": 2}], "baud or parity differs"),
        ([ON_BOARD | {"model": "pzem-004t"}, {"driver": "p1", "board": "b"}], "which meter m0 takes"),
    ],
)
def test_a_fault_is_named(tables, fault):
    with pytest.raises(SiteError, match=fault) as raised:
        site_with(*tables)
    assert "hunter2" not in str(raised.value)


def test_a_board_gets_the_factory_line_unless_the_table_says_otherwise():
    site = site_with(ON_BOARD | {"model": "ABB-B23", "parity": "none"}, {"driver": "p1", "board": "b", "dsmr": 2.2})
    abb, p1 = (json.loads(json.dumps(wire_config(meter))) for meter in site.meters)
    assert [abb[key] for key in ("port", "baud", "parity", "register")] == ["rs485", 19200, "N", 0x5B14]
    assert [p1[key] for key in ("port", "baud", "bits", "parity")] == ["ttl", 9600, 7, "E"]


def test_the_page_has_every_key_driver_model_and_cause():
    page = (ROOT / "docs" / "meters.md").read_text()
    assert [word for word in (*Meter.model_fields, *DRIVER_KEYS, *MODELS, *CAUSES) if f"`{word}`" not in page] == []
