"""The life of an instance, event by event."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.cloud.world import HOUR, offer, pool
from wattherd.cloud import status
from wattherd.cloud.lifecycle import Ec2Failure, Lifecycle, ListedInstance
from wattherd.cloud.state import FILE, AccountRegion, CloudState, CloudStore

SPOT, PLACE = offer("spot", 0.36), AccountRegion("eu-west-1")


def ordered(now=0.0, zone=UTC, **keys):
    keeper = Lifecycle(CloudState(), [pool(**keys)], zone)
    instance = keeper.order("cloud1", "token", SPOT, "ann", now)
    keeper.orders.launch.clear()
    return keeper, instance


def running(now=0.0, **keys):
    keeper, instance = ordered(now, **keys)
    keeper.launched("token", "i-1")
    keeper.tend({}, {"cloud1"}, now)
    return keeper, instance


def test_a_launch_with_no_answer_is_asked_for_again_with_its_token_and_a_refusal_then_settles_nothing():
    keeper, instance = ordered()
    keeper.launch_failed("token", Ec2Failure("unknown", "timed out"), 30)
    keeper.tend({}, (), 41)
    keeper.launch_failed("token", Ec2Failure("throttled", "slow down"), 42)
    keeper.tend({}, (), 53)
    assert keeper.orders.launch == [instance, instance]
    keeper.tend({}, (), 200)
    assert not keeper.memory.instances
    keeper.listed(PLACE, [ListedInstance("i-1", "token")], 210)
    assert keeper.orders.end == [(PLACE, "i-1")]


def test_a_listing_finds_an_unanswered_launch_and_ends_its_double():
    keeper, instance = ordered()
    keeper.listed(PLACE, [ListedInstance("i-1", "token", "203.0.113.9", "10.0.0.9"), ListedInstance("i-2", "token")], 5)
    assert (instance.id, instance.address, keeper.orders.end) == ("i-1", "203.0.113.9", [(PLACE, "i-2")])


def test_a_new_instance_that_no_listing_shows_yet_is_not_taken_for_gone():
    keeper, _ = running()
    keeper.listed(PLACE, [], 60)
    assert keeper.memory.instances
    keeper.listed(PLACE, [], 400)
    assert not keeper.memory.instances


def test_an_instance_is_asked_to_end_until_ec2_agrees():
    keeper, instance = running()
    keeper.retire(instance, "no job needs it", 10)
    keeper.vacated("token", 11)
    for now in (11, 12, 22):
        keeper.tend({}, (), now)
    assert keeper.orders.end == [(PLACE, "i-1")] * 2
    keeper.ended("i-1", 23)
    assert (keeper.memory.instances, instance.usd) == ({}, pytest.approx(0.36 / 60))


def test_a_clock_that_is_set_back_delays_neither_the_charge_nor_the_end():
    keeper, instance = running(10 * HOUR)
    keeper.retire(instance, "no job needs it", 10 * HOUR)
    keeper.tend({}, {"cloud1"}, 8 * HOUR)
    keeper.tend({}, {"cloud1"}, 8 * HOUR + 100)
    assert (keeper.orders.end, instance.usd) == ([(PLACE, "i-1")], pytest.approx(0.01))


def test_a_revoked_instance_is_left_to_ec2_and_ended_if_it_outstays_its_notice():
    keeper, _ = running()
    keeper.notice("token", 120, 100)
    keeper.vacated("token", 105)
    keeper.tend({}, (), 220)
    assert not keeper.orders.end
    keeper.tend({}, (), 281)
    assert keeper.orders.end == [(PLACE, "i-1")]


def test_instances_that_do_not_boot_are_ended_and_their_pool_rests_with_an_alarm():
    keeper, instance = ordered()
    keeper.launched("token", "i-1")
    keeper.contact("token", "does not answer at 203.0.113.9 port 2222 (timed out)", False, 500)
    for now in (901, 902):
        keeper.tend({}, (), now)
    (alarm,) = status.alarms(keeper, {}, 902)
    assert "port 2222" in alarm.text
    assert "security group" in alarm.text
    assert keeper.orders.end == [(PLACE, "i-1")]
    assert keeper.memory.bar_on(instance.offer, 902)
    keeper.reconfigure([pool(ssh_port=2200)], UTC)
    assert not keeper.memory.bar_on(instance.offer, 902)


@pytest.mark.parametrize("pools", [[], [pool(max_instances=0)], [pool(max_usd_per_day=0.0)]])
def test_a_pool_that_is_removed_or_capped_lets_its_work_move_first(pools):
    keeper, instance = running()
    keeper.reconfigure(pools, UTC)
    keeper.tend({}, {"cloud1"}, 10)
    assert (keeper.orders.vacate, keeper.orders.end) == ([(instance, 90)], [])


def test_a_pool_that_is_over_a_lowered_cap_has_no_name_for_another_instance():
    keeper = Lifecycle(CloudState(), [pool(max_instances=9)], UTC)
    for number in range(5, 10):
        keeper.order(f"cloud{number}", f"token{number}", SPOT, "ann", 0)
    keeper.reconfigure([pool(max_instances=4)], UTC)
    assert keeper.purses(0)["cloud"].free_names == []


def test_an_instance_that_outlived_the_host_is_charged_until_its_lease_ran_out():
    keeper, instance = running()
    keeper.contact("token", "", True, 100)
    keeper.listed(PLACE, [], 48 * HOUR)
    assert instance.usd == pytest.approx(0.36 * (100 + 900 + 60) / HOUR)


def test_money_is_counted_by_the_sites_day_and_month():
    zone = ZoneInfo("Asia/Tokyo")
    start = datetime(2030, 1, 31, 23, 0, tzinfo=zone).timestamp()
    keeper, instance = running(start, zone=zone)
    keeper.memory.ledger.charge(instance, start + 3 * HOUR, zone)
    for day, usd in ((date(2030, 1, 31), 0.36), (date(2030, 2, 1), 0.72)):
        assert [bill.usd for bill in keeper.memory.ledger.spent("cloud", day)] == pytest.approx([usd, usd])


def test_the_memory_comes_back_whole_and_a_damaged_one_stops_launches_but_keeps_the_tag(tmp_path):
    keeper, _ = running()
    keeper.notice("token", 120, 100)
    keeper.tend({}, (), 110)
    shelf = CloudStore(tmp_path)
    assert shelf.save(keeper.memory)
    assert CloudStore(tmp_path).load(0) == keeper.memory
    (tmp_path / FILE).write_text((tmp_path / FILE).read_text().replace("0.36", "0.01"))
    again = CloudStore(tmp_path)
    memory = again.load(0)
    assert "damaged" in memory.bar_on(SPOT, HOUR).why
    assert (again.site_id, len(again.alarms())) == (shelf.site_id, 1)
