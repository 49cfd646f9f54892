"""How jobs share the nodes: wide jobs, draining, and duty among equals."""

from tests.control.building import Building, make_site
from wattherd_scheduler.api.engine import Demand, Want

UNEQUAL = [{"name": "old[1-3]", "speed": 1}, {"name": "new[1-2]", "speed": 3}]
ALL = ("old1", "old2", "old3", "new1", "new2")


def bill(watts):
    return [{"watts": watts, "window_minutes": 15}]


def wide(width):
    return Want(ALL, 4 * width, 4, width)


def running(names, **more):
    """An engine whose work is on these nodes, and waits for them while they are off."""

    def demand(building):
        off = tuple(name for name in names if name not in building.running)
        wants = (Want(off, 4 * len(off)),) if off else ()
        return Demand(wants, {name: 1.0 for name in names if name not in off}, **more)

    return demand


def test_a_wide_job_gets_all_its_nodes_thriftiest_first_and_keeps_them():
    building = Building(make_site(bill(3000), UNEQUAL, idle_minutes=1))
    building.demand = Demand((wide(3),))
    assert (building.run(20, 500).running, building.stops) == (["old1", "new1", "new2"], [])


def test_a_wide_job_that_does_not_fit_wakes_nothing_and_later_work_goes_ahead():
    building = Building(make_site(bill(1300), UNEQUAL))
    building.demand = Demand((wide(5),))
    assert building.run(20, 500).wakes == []
    building.demand = Demand((wide(5), wide(2)))
    assert building.run(20, 500).wakes == ["new1", "new2"]


def test_a_wide_job_with_a_node_that_cannot_start_wakes_nothing():
    building = Building(make_site(bill(9000), UNEQUAL))
    building.demand = Demand((wide(5),))
    building.orders = building.orders._replace(holds={"old2": "off"})
    assert building.run(10, 500).wakes == []


def test_the_nodes_of_one_job_have_one_duty_and_are_shed_together():
    names, gang = ("old1", "old2", "new1"), ("old1", "new1")
    building = Building(make_site([{"watts": 1500}], UNEQUAL))
    building.demand = running(names, gangs=(gang,), vacate_cost={"old1": 10, "new1": 10, "old2": 3600})
    building.run(30, 300).run(0.5, 850)
    assert 0.2 < building.duty["old1"] == building.duty["new1"] < 1
    assert building.run(0.5, 1310).stops[:2] == ["old1", "new1"]


def test_a_node_whose_work_ends_soon_is_drained_and_not_stopped():
    names = ("n1", "n2", "n3", "n4")
    building = Building(make_site(bill(2000), [{"name": "n[1-4]"}]))
    building.demand = running(names, vacate_cost=dict.fromkeys(names, 7200), ends_in={"n3": 600})
    building.run(30, 300).run(20, 1200)
    assert (building.controller.status().surplus, building.stops) == (("n3",), [])
    building.demand = running(("n1", "n2", "n4"), vacate_cost=dict.fromkeys(names, 7200))
    assert building.run(2, 1200).stops == ["n3"]


def test_equal_nodes_share_duty_and_no_busy_node_stands_still():
    nodes = [{"name": "a"}, {"name": "b", "always_on": True}, {"name": "slow", "always_on": True, "speed": 0.2}]
    building = Building(make_site([{"watts": 1300}], nodes)).run(60, 200).run(0.5, 750)
    assert 0.3 < building.duty["a"] == building.duty["b"] < 1
    assert building.duty["slow"] == 0.05
