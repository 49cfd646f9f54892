"""A battery that holds the grid meter at 500 W, whatever the building draws."""

import pytest

from tests.control.building import MAINS, Building, make_site, restless
from wattherd.site import SiteError

BATTERY = {"name": "battery", "measures": "battery"}
BILL = {"watts": 3000, "window_minutes": 15}


def holding_flat(readings):
    return {"mains": 500.0, "battery": 500 - readings["mains"]} if readings else {}


def test_the_discharge_is_not_taken_for_room():
    plain = Building(make_site([BILL])).run(90, restless(high=2000))
    building = Building(make_site([BILL], meters=[MAINS, BATTERY]))
    building.tamper = holding_flat
    building.run(90, restless(high=2000))
    assert max(building.means(15)) <= 3000 * 1.001
    assert building.work == pytest.approx(plain.work, rel=0.02)
    status = building.controller.status()
    assert status.building_watts == pytest.approx(500)
    assert status.building_watts + status.discharge_watts == pytest.approx(building.totals[-2])
    assert status.alarms == ()


def test_charging_is_load():
    building = Building(make_site([BILL], meters=[MAINS, BATTERY]))
    building.tamper = lambda readings: readings and {"mains": readings["mains"] + 1000, "battery": 1000}
    assert 1800 < building.run(60, 800).means(15)[-1] <= 2000 * 1.001


def test_a_silent_battery_raises_an_alarm_and_keeps_its_last_discharge():
    building = Building(make_site([BILL], meters=[MAINS, BATTERY]))
    building.tamper = lambda readings: readings and {"mains": readings["mains"] - 700, "battery": -700}
    building.run(15, 800)
    building.tamper = lambda readings: {"mains": readings["mains"] - 700}
    assert max(building.run(30, 800).means(15)) <= 3000 * 1.001
    assert "A discharge of 700 W is assumed" in building.alarms["meter:battery"]


def test_a_battery_needs_the_meter_at_the_grid_and_takes_no_limit():
    with pytest.raises(SiteError, match='add that, with measures = "building"'):
        make_site([BILL], meters=[{"name": "office", "measures": "office"}, BATTERY])
    with pytest.raises(SiteError, match="names a battery meter"):
        make_site([BILL | {"meter": "battery"}], meters=[MAINS, BATTERY])
