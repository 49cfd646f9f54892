import pytest

from tests.control.building import MAINS, Building, make_site
from wattherd.control import Orders
from wattherd_scheduler.api.engine import Demand, Want

BILL = {"watts": 2000, "window_minutes": 15}
ROOMY = {"watts": 20_000, "window_minutes": 15}
UNEQUAL = [{"name": "old[1-5]", "speed": 1}, {"name": "new[1-4]", "speed": 3}]


def tasks(cores, usable=None, **more):
    """An engine with so many one-core tasks that never end."""

    def demand(building):
        left, busy, names = cores, {}, tuple(usable or building.site.nodes)
        for name in building.running:
            if name in names and left:
                busy[name] = min(4, left) / 4
                left -= min(4, left)
        return Demand((Want(names, left),) if left else (), busy, **more)

    return demand


def test_the_budget_goes_to_the_nodes_that_do_most_work_per_watt():
    building = Building(make_site([BILL], UNEQUAL)).run(60, 400)
    assert [building.duty[f"new{n}"] for n in range(1, 5)] == [1] * 4
    assert 1 <= sum(name.startswith("old") for name in building.running) <= 2
    assert len(building.run(30, 1000).running) == 3
    assert all(name.startswith("new") for name in building.running)


def test_measured_speeds_overrule_the_site_files():
    building = Building(make_site([BILL], UNEQUAL))
    building.demand = tasks(1000, speeds={"old1": 9.0})
    assert sum(name.startswith("old") for name in building.run(60, 400).running) == 5


def test_starts_are_staggered():
    building = Building(make_site([ROOMY], [{"name": "n[01-40]"}]))
    bursts = []
    for _ in range(60):
        building.step(500)
        bursts.append(len(building.decision.start))
    assert (max(bursts), sum(bursts)) == (4, 40)


def test_a_short_spike_is_taken_by_duty_alone():
    building = Building(make_site([{"watts": 4200}])).run(60, 800).run(0.5, 2400)
    assert 0 < building.duty["n01"] < 1
    assert building.run(30, 800).stops == []


def test_a_node_that_the_meter_already_shows_is_not_counted_twice():
    big = {"name": "big", "off_watts": 0, "idle_watts": 7000, "full_watts": 7360}
    building = Building(make_site([{"watts": 10_000}], [big])).run(10, 94)
    assert (building.wakes, building.stops, building.duty) == (["big"], [], {"big": 1})


def test_waiting_work_wakes_only_what_it_needs_and_idle_nodes_go_off():
    building = Building(make_site([ROOMY], UNEQUAL, idle_minutes=5))
    building.demand = tasks(0)
    assert building.run(10, 500).wakes == []
    building.demand = tasks(9)
    assert building.run(0.5, 500).wakes == ["new1", "new2", "new3"]
    assert len(building.run(30, 500).wakes) == 3
    building.demand = tasks(1)
    assert len(building.run(4, 500).running) == 3
    assert building.run(3, 500).running == ["new1"]


def test_only_nodes_that_the_work_can_use_are_woken():
    building = Building(make_site([BILL], UNEQUAL))
    building.demand = tasks(100, usable=["old2", "old4"])
    assert building.run(30, 400).running == ["old2", "old4"]


def test_a_partly_busy_node_is_not_throttled_for_power_that_it_does_not_draw():
    building = Building(make_site([{"watts": 1000}], [{"name": "n", "always_on": True}]))
    building.demand = tasks(1)
    assert building.run(30, 300).run(30, 780).duty == {"n": 1}


def test_always_on_nodes_are_throttled_and_never_stopped():
    site = make_site([BILL], [{"name": "head", "always_on": True, "speed": 0.1}, {"name": "n[1-4]"}])
    building = Building(site).run(30, 300).run(30, 2500)
    assert (building.running, building.duty["head"]) == (["head"], 0)


def test_pinned_nodes_stay_and_the_cheapest_to_vacate_go_first():
    building = Building(make_site([{"watts": 2000}], [{"name": "n[1-4]"}]))
    building.demand = tasks(16, vacate_cost={"n1": 7200, "n3": 600}, pinned={"n2": "a person is logged in"})
    building.run(30, 300).run(5, 2500)
    assert (building.stops, building.running) == (["n4", "n3", "n1"], ["n2"])
    assert building.controller.status().nodes[1].reason.startswith("a person is logged in")


def test_a_long_task_is_slowed_and_not_stopped_while_the_budget_allows():
    building = Building(make_site([BILL], [{"name": "n[1-4]"}]))
    building.demand = tasks(16, vacate_cost=dict.fromkeys(building.site.nodes, 72_000))
    building.run(30, 300).run(120, 1200)
    assert building.stops == []
    assert max(building.means(15)) <= 2002


def test_holds_overrule_the_work():
    building = Building(make_site([ROOMY], [{"name": "n[1-3]"}], idle_minutes=1))
    building.demand = tasks(4)
    assert building.run(10, 500).running == ["n1"]
    building.orders = Orders(holds={"n1": "off", "n3": "on"})
    building.demand = tasks(0)
    assert building.run(10, 500).running == ["n3"]


def test_a_pause_holds_every_state_and_duty_even_through_a_restart():
    building = Building(make_site([BILL])).run(40, 600)
    before = dict(building.state), dict(building.duty)
    building.orders = Orders(paused=True)
    building.run(10, 3000).restart()
    building.run(10, 100)
    assert (building.state, building.duty) == before
    assert "paused" in building.decision.reason


def test_a_lost_wake_is_sent_again():
    building = Building(make_site([ROOMY], [{"name": "n", "max_starts_per_day": 1}]))
    building.deaf = {"n"}
    building.run(1, 500).deaf.clear()
    assert (building.run(3, 500).wakes, building.running) == (["n", "n"], ["n"])


def test_a_dead_node_is_set_aside_reported_replaced_and_tried_again():
    building = Building(make_site([{"watts": 1000}], [{"name": "best", "speed": 2}, {"name": "spare"}]))
    building.deaf = {"best"}
    building.run(20, 600)
    assert (building.wakes.count("best"), building.running) == (3, ["spare"])
    assert "best does not wake" in building.alarms["node:best"]
    building.deaf.clear()
    assert building.run(60, 600).running == ["best"]
    assert building.alarms == {}


def test_a_node_that_will_not_stop_is_reported():
    building = Building(make_site([ROOMY], [{"name": "n"}])).run(5, 500)
    building.orders = Orders(holds={"n": "off"})
    building.step(500)
    building.arrivals.clear()
    assert "still on" in building.run(5, 500).alarms["node:n"]


def test_a_crashed_node_comes_back_until_its_starts_are_used_up():
    building = Building(make_site([ROOMY], [{"name": "n", "max_starts_per_day": 2}], sample_seconds=60))
    for _ in range(2):
        building.run(10, 500).crash("n")
    building.restart()
    assert building.run(23 * 60, 500).running == []
    assert "used its 2 starts" in building.controller.status().nodes[0].reason
    assert building.run(60, 500).running == ["n"]


def steps(time):
    return 300 if time % 1200 < 600 else 1300


@pytest.mark.parametrize("meters", [[MAINS], [{"name": "o", "measures": "office"}, {"name": "r", "measures": "nodes"}]])
def test_real_watts_are_learnt_and_remembered(meters):
    building = Building(make_site([{"watts": 2500}], meters=meters), real_watts=1.3).run(300, steps)
    building.restart()
    building.run(5, 300)
    status = building.controller.status()
    assert sum(node.watts for node in status.nodes) == pytest.approx(building.cluster, rel=0.06)
    assert status.office_watts == pytest.approx(300, abs=130)


def test_the_fallback_duty_fits_the_offices_peak_and_is_never_zero():
    building = Building(make_site([{"watts": 5000}], office_max_watts=3000)).run(30, 500)
    count, duty = len(building.running), building.controller.status().fallback_duty
    assert 3000 + count * (100 + 200 * duty) <= 5000
    assert Building(make_site([BILL])).run(30, 1900).run(60, 100).controller.status().fallback_duty == 0.05
