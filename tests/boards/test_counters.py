"""Energy counters on their way through a board, and the firmware of earlier releases, which has none.

Each file in samples/ is a released firmware: `git archive --format=zip RELEASE:firmware wattherd_firmware`.
"""

import contextlib
import json
import os
import zipfile
from pathlib import Path

import pytest

from tests.boards.desk import site_text
from tests.boards.test_hub import STATUS, TAG, Exchange
from tests.helpers import need, until
from wattherd.boards import flash
from wattherd.boards.admin import LocalAdmin
from wattherd.boards.check import diagnose
from wattherd.boards.emulate import emulated
from wattherd.boards.hub import BoardHub
from wattherd.boards.tables import build_tables
from wattherd.check import probes
from wattherd.common.clock import Clock
from wattherd.rpc.status_publisher import StatusPublisher
from wattherd.server.events import EventQueue
from wattherd.site import parse_site
from wattherd_firmware import schemas

RELEASED = sorted(Path(__file__).with_name("samples").glob("firmware-*.zip"))
TABLES = {
    "sdm": 'driver = "modbus"\nmodel = "sdm120"\nscale = 40',
    "abb": 'driver = "modbus"\nmodel = "abb-b23"\nid = 2\nbaud = 2400\nparity = "none"\nscale = -1',
    "p1": 'driver = "p1"',
}
PATIENT = {"sdm": "timeout_seconds = 5", "abb": "timeout_seconds = 5"}
METERS = "".join(
    f'[[meters]]\nname = "{name}"\nmeasures = "office"\nboard = "rack1"\n{keys}\n{PATIENT.get(name, "")}\n'
    for name, keys in TABLES.items()
)
WATTS = 36_000


@contextlib.contextmanager
def board_and_host(folder, monkeypatch):
    """Yields the hub, and a function that returns the control loop's next mail."""
    monkeypatch.setenv("PATH", os.path.dirname(need("micropython")), prepend=os.pathsep)
    site = parse_site(site_text(meters=METERS))
    mailbox = EventQueue(site, Clock(), StatusPublisher())
    with (
        emulated(LocalAdmin(site, folder), "rack1", {None: WATTS}, {}) as board,
        contextlib.closing(BoardHub(site, folder, mailbox)) as hub,
    ):

        def take():
            hub.follow(STATUS, False)
            return mailbox.take(0)

        assert board.interpreter == "MicroPython"
        until(lambda: take() and board.status()["table"] == build_tables(site)["rack1"].digest, "the host's table")
        yield hub, take


@pytest.mark.firmware
def test_counters_come_from_a_board_with_their_readings(tmp_path, monkeypatch):
    counters = {name: [] for name in TABLES}
    with board_and_host(tmp_path, monkeypatch) as (_, take):

        def risen():
            mail = take()
            for name, energy_wh in mail.energy_wh.items():
                assert mail.watts[name] == WATTS
                counters[name].append(energy_wh)
            return all(seen and seen[-1] - seen[0] >= 20 for seen in counters.values())

        until(risen, "each counter to rise")
    assert all(seen == sorted(seen) for seen in counters.values())
    # All three count the same 10 Wh a second, whatever their units and scales.
    latest = [seen[-1] for seen in counters.values()]
    assert max(latest) < 4 * min(latest)


@pytest.mark.firmware
@pytest.mark.parametrize("sample", RELEASED, ids=lambda path: path.stem)
def test_a_released_firmware_takes_todays_table_and_is_heard(tmp_path, monkeypatch, sample):
    with zipfile.ZipFile(sample) as archive:
        archive.extractall(tmp_path / "released")
    monkeypatch.setattr(flash, "SOURCE", tmp_path / "released" / flash.PACKAGE)
    watts = {}
    with board_and_host(tmp_path, monkeypatch) as (hub, take):
        until(lambda: watts.update(take().watts) or watts == dict.fromkeys(TABLES, WATTS), "every meter")
        health = until(lambda: (health := hub.boards()[0]).version and health, "the board's health")
    assert f"firmware-{health.version}" == sample.stem
    assert health.detail["refused_by_host"]["malformed"] == health.detail["refused_by_board"]["malformed"] == 0


def test_a_counter_goes_only_with_its_own_fresh_reading():
    exchange = Exchange()

    def tell(time, updates=None, **changes):
        return exchange.tell(updates, **{"clock": time, "meters": [[TAG, time, 50, "", 0]], **changes})

    updates = tell(100_000, energy=[[TAG, 812_345_678_901]])
    assert updates.energy_wh == {"office": 812_345_678.901}
    assert tell(100_000, energy=[[TAG, 1]]).energy_wh == {}
    assert tell(101_000, updates).energy_wh == {}
    assert tell(102_000, energy=[[TAG, 1]], table="another").energy_wh == {}
    assert tell(103_000, energy=[[TAG, 1]], clock=120_000).energy_wh == {}


def test_a_meter_whose_first_reading_is_yet_to_come_is_not_at_fault(monkeypatch):
    exchange = Exchange()
    for cause in ("waiting", "counting"):
        exchange.tell(meters=[[TAG, -1, 0, cause, 0]])
        assert exchange.health().errors == ()
        monkeypatch.setattr(probes, "probe_board", lambda *_: diagnose(exchange.health()))
        assert probes._board("rack1", None, None).result == "note"


def test_a_table_that_fits_only_without_counters_is_sent_without(monkeypatch):
    site = parse_site(site_text())
    monkeypatch.setattr(schemas, "MAX_TABLE_BYTES", len(build_tables(site)["rack1"].text) - 1)
    board_table = build_tables(site)["rack1"]
    assert board_table.fits
    assert "counter" not in json.loads(board_table.text)["meters"][0]
