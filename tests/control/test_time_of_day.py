"""What is known in advance: the load by time of day, planned caps, and a window's beginning from the history."""

import pytest

from tests.control.building import MONDAY, Building, make_site
from wattherd.control import Cap, Orders
from wattherd.control.messages import PastLoad, PlannedCap

BILL = {"watts": 4000, "window_minutes": 15}
DAY, HOUR = 86400, 3600


def cooled(time):
    """An office whose cooling takes it far past the limit from 08:00 to 12:00."""
    return 8000 if 8 * HOUR <= (time - MONDAY) % DAY < 12 * HOUR else 600


def last_week(until=MONDAY):
    return [PastLoad(time, 900, cooled(time), 50) for time in range(int(MONDAY) - 7 * DAY, int(until), 900)]


def test_an_office_that_passes_its_limit_each_morning_costs_no_work_at_night_and_meets_no_node():
    building = Building(make_site([BILL], sample_seconds=20)).run(24 * 60, cooled)
    assert building.means(15)[32] > 8100
    before = building.work
    building.restart()
    building.run(7 * 60, cooled)
    assert building.work - before > 0.99 * 10 * 7 * HOUR
    building.run(60, cooled)
    assert set(building.state.values()) == {"stopped"}
    assert max(building.means(15)[-4:]) <= 4004
    assert building.run(15, cooled).means(15)[-1] == 8050


@pytest.mark.parametrize("limit", [BILL, {"watts": 4000}], ids=["bill", "breaker"])
def test_the_time_of_day_can_be_learnt_from_the_past(limit):
    told, untold = (Building(make_site([limit]), start=MONDAY + 6 * HOUR) for _ in range(2))
    told.controller.backfill(last_week())
    for building in (told, untold):
        assert len(building.run(90, cooled).running) == 10
        building.run(45, cooled)
    assert max(told.totals[-90:]) == 8050 < 10_000 < max(untold.totals[-90:])


def test_a_weekend_that_is_known_to_be_quiet_stops_no_node():
    building = Building(make_site([BILL]), start=MONDAY - DAY + 7 * HOUR)
    past = [span._replace(start=span.start - 7 * DAY) for span in last_week()]
    building.controller.backfill([s._replace(office_watts=600) if s.start >= MONDAY - 9 * DAY else s for s in past])
    assert building.run(90, 600).stops == []


@pytest.mark.parametrize("cap_watts", [50, 700, 1500])
def test_a_planned_cap_is_met_at_its_start_and_costs_little_before(cap_watts):
    building, cap, start = Building(make_site([BILL])).run(30, 500), Cap(cap_watts, "the utility"), MONDAY + 2880
    building.orders = Orders(planned_caps=(PlannedCap(start, cap),))
    assert building.run(15, 500).cluster == 3000
    building.run(3, 500)
    building.orders = Orders(caps=(cap,))
    assert max(building.run(5, 500).totals[-30:]) <= 500 + cap_watts


def test_no_node_starts_that_a_planned_cap_would_stop_at_once():
    building = Building(make_site([BILL]))
    building.orders = Orders(planned_caps=(PlannedCap(MONDAY + 180, Cap(700, "the utility")),))
    assert len(building.run(2, 500).wakes) <= 2


def test_the_mean_of_a_window_that_was_joined_late_is_the_measured_one():
    building = Building(make_site([{"watts": 6000, "window_minutes": 30}]), start=MONDAY + 1200)
    building.orders = Orders(paused=True)
    (limit,) = building.run(2, 350).controller.status().limits
    assert (limit.mean_watts, limit.forecast_watts) == (pytest.approx(400), pytest.approx(400))
    assert limit.measured_since == MONDAY + 1200


@pytest.mark.parametrize("rolling", [False, True])
@pytest.mark.parametrize("first", [False, True])
def test_a_new_window_is_filled_from_the_history(first, rolling):
    building = Building(make_site([BILL | {"rolling": rolling}]), start=MONDAY + 600)
    building.orders = Orders(paused=True)
    if not first:
        building.step(950)
    building.controller.backfill([PastLoad(MONDAY + 10 * n, 10, 950, 50) for n in range(-90, 60)])
    (limit,) = building.run(1, 950).controller.status().limits
    assert (limit.mean_watts, limit.measured_since) == (pytest.approx(1000, rel=0.02), None)


def test_a_pause_forecasts_what_will_really_happen():
    building = Building(make_site([BILL])).run(60, 900)
    building.orders = Orders(paused=True)
    assert building.run(2, 1500).controller.status().limits[0].forecast_watts == pytest.approx(4500, abs=20)


def test_no_boot_reaches_into_a_window_that_the_office_could_fill_by_itself():
    def office(time):
        return 3000 if 690 <= time % 1800 < 1020 else 4300

    building = Building(make_site([BILL])).run(240, office)
    assert not [time for starts in building.starts.values() for time in starts if time % 900 > 900 - 60]
