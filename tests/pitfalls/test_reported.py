"""Failures that people have reported of other systems, with their own figures, where no part's tests have them."""

import contextlib
import sqlite3
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.control.building import Building, make_site
from tests.meters.codec_checks import sealed
from tests.tariffs import lab
from tests.web.standin import Web
from wattherd.control import Orders
from wattherd.meters.wiring import wire_config
from wattherd.tariffs.feeds import open_source
from wattherd_firmware.meters.modbus import PowerQuery

BIG = {"name": "big", "off_watts": 0, "idle_watts": 7000, "full_watts": 7360}


@pytest.mark.parametrize("window_minutes", [0, 15])
def test_a_load_that_the_meter_shows_before_its_own_status_does_is_started_once(window_minutes):
    """The node's own meter says 0 W for a minute after the building's has seen it."""
    meters = [{"name": "mains", "measures": "building"}, {"name": "own", "measures": "nodes"}]
    building = Building(make_site([{"watts": 10_000, "window_minutes": window_minutes}], [BIG], meters))

    def late(readings):
        is_late = building.starts["big"] and building.time <= building.starts["big"][0] + 60
        return readings | {"own": 0.0} if is_late else readings

    building.tamper = late
    building.run(10, 94)
    assert building.readings["mains"] == 7454
    assert (building.wakes, building.stops) == (["big"], [])


def test_a_readings_age_runs_from_the_last_read_that_succeeded(rig):
    def after(errors):
        return rig.until(lambda status: status["meters"][0]["errors"] >= errors)["meters"][0]

    before = rig.until(lambda status: status["meters"][0]["last_contact"])["meters"][0]
    rig.meter.watts = None
    failing = after(before["errors"] + 2)
    assert after(failing["errors"] + 2)["last_contact"] == failing["last_contact"]
    rig.meter.watts = 100
    rig.until(lambda status: status["meters"][0]["last_contact"] > failing["last_contact"])


def test_a_node_that_will_not_stop_keeps_its_watts_from_the_others():
    """The office's meter cannot see that it is still on."""
    nodes = [{"name": "n[1-2]", "idle_watts": 300}]
    building = Building(make_site([{"watts": 1000}], nodes, [{"name": "office", "measures": "office"}])).run(10, 500)
    (stuck,) = building.running
    building.orders = Orders(holds={stuck: "off"})
    building.step(500)
    building.arrivals.clear()
    assert (building.run(10, 500).wakes, max(building.totals) <= 1000) == ([stuck], True)


def test_a_node_that_never_comes_up_is_tried_ever_more_seldom_and_stays_reported():
    building = Building(make_site([{"watts": 2000}], [{"name": "n"}], sample_seconds=120))
    building.deaf = {"n"}
    first_day = len(building.run(24 * 60, 500).wakes)
    assert 3 < first_day <= 10
    assert len(building.run(24 * 60, 500).wakes) - first_day <= 4
    assert "n does not wake" in building.alarms["node:n"]


@pytest.mark.parametrize(
    ("type", "words", "data", "watts"),
    [
        ("int16", "high-first", "ffdc", -36),
        ("uint16", "high-first", "ffdc", 65_500),
        ("int32", "high-first", "ffffffdc", -36),
        ("int32", "low-first", "ffdcffff", -36),
        ("uint32", "low-first", "ffdc0000", 65_500),
    ],
)
def test_the_site_file_says_whether_a_register_is_signed(type, words, data, watts):
    keys = {"driver": "modbus", "port": "/dev/ttyUSB0", "register_address": 0, "type": type, "words": words}
    (meter,) = make_site(meters=[{"name": "mains", "measures": "building", **keys}], limits=[{"watts": 1}]).meters
    reply = sealed(struct.pack("BBB", 1, 4, len(data) // 2) + bytes.fromhex(data))
    assert PowerQuery(wire_config(meter)).rtu_value(reply) == watts


@pytest.mark.parametrize(
    ("day", "next_day", "count"), [("2024-10-27", "2024-10-28", 100), ("2024-03-31", "2024-04-01", 92)]
)
def test_a_file_of_quarter_hours_on_the_wall_clock_keeps_each_of_a_clock_change(tmp_path, day, next_day, count):
    hours = [0, 1, 2, 2, *range(3, 24)] if count == 100 else [0, 1, *range(3, 24)]
    times = [f"{day} {hour:02}:{minute:02}" for hour in hours for minute in (0, 15, 30, 45)]
    (tmp_path / "prices.csv").write_text("time,price\n" + "".join(f"{time},{n}\n" for n, time in enumerate(times)))
    site = lab.site(f'[[feeds]]\ndriver = "file"\npath = "{tmp_path}/prices.csv"\ngives = "price"\nper = "kWh"\n')
    feed = open_source(site.feeds[0], site, tmp_path)
    feed.refresh(lab.at(day), lab.at(next_day))
    assert feed.slots.between(lab.at(day), lab.at(next_day)).values.tolist() == list(range(count))


def test_a_request_that_writes_waits_for_another_writer_and_both_land(tmp_path):
    web = Web(tmp_path)
    manager, began = web.as_("manager"), threading.Event()

    def add_user():
        def note(statement):
            if statement.startswith("BEGIN"):
                began.set()

        for connection in web.app.extensions["wattherd"].accounts._db._idle:
            connection.set_trace_callback(note)
        return manager.api("POST", "/api/users", {"name": "ada", "role": "user"})

    with contextlib.closing(sqlite3.connect(web.host.data / "accounts.db")) as other, ThreadPoolExecutor(1) as pool:
        other.execute("BEGIN IMMEDIATE")
        other.execute("INSERT INTO users (name, role) VALUES ('bob', 'viewer')")
        answer = pool.submit(add_user)
        assert began.wait(60)
        other.commit()
        assert answer.result().status_code == 201
    assert {"ada", "bob"} <= {user.name for user in web.accounts.users()}
