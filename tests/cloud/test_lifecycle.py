"""The life of an instance, event by event."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.cloud.world import HOUR, offer, pool
from wattherd.cloud.ec2 import _listed
from wattherd.cloud.lifecycle import Ec2Error, Lifecycle, ListedInstance
from wattherd.cloud.service import pool_alarms
from wattherd.cloud.state import FILE, AccountRegion, CloudState, CloudStore

SPOT, PLACE = offer("spot", 0.36), AccountRegion("eu-west-1")


def ordered(now=0.0, zone=UTC, **keys):
    lifecycle = Lifecycle(CloudState(), [pool(**keys)], zone)
    (instance,) = lifecycle.request_launch(["cloud1"], "token", SPOT, "ann", now)
    lifecycle.orders.launch.clear()
    return lifecycle, instance


def running(now=0.0, **keys):
    lifecycle, instance = ordered(now, **keys)
    lifecycle.launched("token", "i-1")
    lifecycle.tick({}, {"cloud1"}, now)
    return lifecycle, instance


def test_a_launch_with_no_answer_is_asked_for_again_with_its_token_and_a_refusal_then_settles_nothing():
    lifecycle, instance = ordered()
    lifecycle.launch_failed("token", Ec2Error("unknown", "timed out"), 30)
    lifecycle.tick({}, (), 41)
    assert lifecycle.orders.launch.pop() is instance
    lifecycle.launch_failed("token", Ec2Error("throttled", "slow down"), 42)
    lifecycle.tick({}, (), 53)
    assert lifecycle.orders.launch == [instance]
    lifecycle.tick({}, (), 200)
    assert not lifecycle.state.instances
    lifecycle.listed(PLACE, [ListedInstance("i-1", "token")], 210)
    assert lifecycle.orders.end == [(PLACE, "i-1")]


def test_a_listing_finds_an_unanswered_launch_and_ends_its_double():
    lifecycle, instance = ordered()
    lifecycle.listed(
        PLACE, [ListedInstance("i-1", "token", "203.0.113.9", "10.0.0.9"), ListedInstance("i-2", "token")], 5
    )
    assert (instance.id, instance.address, lifecycle.orders.end) == ("i-1", "203.0.113.9", [(PLACE, "i-2")])


def test_a_new_instance_that_no_listing_shows_yet_is_not_taken_for_gone():
    lifecycle, _ = running()
    lifecycle.listed(PLACE, [], 60)
    assert lifecycle.state.instances
    lifecycle.listed(PLACE, [], 400)
    assert not lifecycle.state.instances


def test_an_instance_is_asked_to_end_until_ec2_agrees():
    lifecycle, instance = running()
    lifecycle.retire(instance, "no job needs it", 10)
    lifecycle.vacated("token", 11)
    for now in (11, 12, 22):
        lifecycle.tick({}, (), now)
    assert lifecycle.orders.end == [(PLACE, "i-1")] * 2
    lifecycle.ended("i-1", 23)
    assert (lifecycle.state.instances, instance.usd) == ({}, pytest.approx(0.36 / 60))


def test_a_clock_that_is_set_back_delays_neither_the_charge_nor_the_end():
    lifecycle, instance = running(10 * HOUR)
    lifecycle.retire(instance, "no job needs it", 10 * HOUR)
    lifecycle.tick({}, {"cloud1"}, 8 * HOUR)
    lifecycle.tick({}, {"cloud1"}, 8 * HOUR + 100)
    assert (lifecycle.orders.end, instance.usd) == ([(PLACE, "i-1")], pytest.approx(0.01))


def test_a_revoked_instance_is_left_to_ec2_and_ended_if_it_outstays_its_notice():
    lifecycle, _ = running()
    lifecycle.revocation_notice("token", 120, 100)
    lifecycle.vacated("token", 105)
    lifecycle.tick({}, (), 220)
    assert not lifecycle.orders.end
    lifecycle.tick({}, (), 281)
    assert lifecycle.orders.end == [(PLACE, "i-1")]


def test_instances_that_do_not_boot_are_ended_and_their_pool_rests_with_an_alarm():
    lifecycle, instance = ordered()
    lifecycle.launched("token", "i-1")
    lifecycle.contact("token", "does not answer at 203.0.113.9 port 2222 (timed out)", False, 500)
    for now in (901, 902):
        lifecycle.tick({}, (), now)
    (alarm,) = pool_alarms(lifecycle, {}, 902)
    assert "port 2222" in alarm.text
    assert "security group" in alarm.text
    assert lifecycle.orders.end == [(PLACE, "i-1")]
    assert lifecycle.state.backoff_for(instance.offer, 902)
    lifecycle.reconfigure([pool(ssh_port=2200)], UTC)
    assert not lifecycle.state.backoff_for(instance.offer, 902)


def ended_by_ec2(lifecycle, code, now):
    lifecycle.request_launch(["cloud1"], "token", SPOT, "ann", now)
    lifecycle.launched("token", "i-1")
    reason = {"Code": code, "Message": f"{code}: its own words"}
    row = _listed({"InstanceId": "i-1", "State": {"Name": "terminated"}, "StateReason": reason}, {})
    lifecycle.listed(PLACE, [row], now)


@pytest.mark.parametrize(
    ("code", "paused", "said"),
    [
        ("Server.InsufficientInstanceCapacity", 1, ""),
        ("Server.InternalError", 1, ""),
        ("Client.VolumeLimitExceeded", 2, "(Client.VolumeLimitExceeded: its own words); ask AWS for a higher EBS"),
        ("Client.InternalError", 2, "KMS"),
        ("Client.InstanceInitiatedShutdown", 3, "check the pool's image, setup"),
    ],
)
def test_ec2s_reason_for_ending_a_launch_is_told_and_pauses_only_what_it_concerns(code, paused, said):
    lifecycle = Lifecycle(CloudState(), [pool()], UTC)
    ended_by_ec2(lifecycle, code, 0)
    offers = [SPOT, offer("spot", 0.4, "eu-west-1b"), offer("spot", 0.4, "eu-north-1a")]
    assert [each for each in offers if lifecycle.state.backoff_for(each, 1)] == offers[:paused]
    assert [said in alarm.text for alarm in pool_alarms(lifecycle, {}, 1)] == [True] * bool(said)


def test_the_pause_grows_while_ec2_accepts_launches_and_ends_them():
    lifecycle = Lifecycle(CloudState(), [pool()], UTC)
    for now in (0, 100, 300):
        ended_by_ec2(lifecycle, "Client.InternalError", now)
    assert lifecycle.state.backoff_for(SPOT, 300).until == 540
    lifecycle.request_launch(["cloud1"], "token", SPOT, "ann", 600)
    lifecycle.launched("token", "i-2")
    lifecycle.tick({}, {"cloud1"}, 660)
    assert not lifecycle.state.bars


@pytest.mark.parametrize("pools", [[], [pool(max_instances=0)], [pool(max_usd_per_day=0.0)]])
def test_a_pool_that_is_removed_or_capped_lets_its_work_move_first(pools):
    lifecycle, instance = running()
    lifecycle.reconfigure(pools, UTC)
    lifecycle.tick({}, {"cloud1"}, 10)
    assert (lifecycle.orders.vacate, lifecycle.orders.end) == ([(instance, 90)], [])


def test_a_pool_that_is_over_a_lowered_cap_has_no_name_for_another_instance():
    lifecycle = Lifecycle(CloudState(), [pool(max_instances=9)], UTC)
    for number in range(5, 10):
        lifecycle.request_launch([f"cloud{number}"], f"token{number}", SPOT, "ann", 0)
    lifecycle.reconfigure([pool(max_instances=4)], UTC)
    assert lifecycle.budgets(0)["cloud"].free_names == []


def test_an_instance_that_outlived_the_host_is_charged_until_its_lease_ran_out():
    lifecycle, instance = running()
    lifecycle.contact("token", "", True, 100)
    lifecycle.listed(PLACE, [], 48 * HOUR)
    assert instance.usd == pytest.approx(0.36 * (100 + 900 + 60) / HOUR)


def test_money_is_counted_by_the_sites_day_and_month():
    zone = ZoneInfo("Asia/Tokyo")
    start = datetime(2030, 1, 31, 23, 0, tzinfo=zone).timestamp()
    lifecycle, instance = running(start, zone=zone)
    lifecycle.state.ledger.charge(instance, start + 3 * HOUR, zone)
    for day, usd in ((date(2030, 1, 31), 0.36), (date(2030, 2, 1), 0.72)):
        assert [bill.usd for bill in lifecycle.state.ledger.spent("cloud", day)] == pytest.approx([usd, usd])


def test_the_memory_comes_back_whole_and_a_damaged_one_stops_launches_but_keeps_the_tag(tmp_path):
    lifecycle, _ = running()
    lifecycle.revocation_notice("token", 120, 100)
    lifecycle.tick({}, (), 110)
    store = CloudStore(tmp_path)
    assert store.save(lifecycle.state)
    assert CloudStore(tmp_path).load(0) == lifecycle.state
    (tmp_path / FILE).write_text((tmp_path / FILE).read_text().replace("0.36", "0.01"))
    again = CloudStore(tmp_path)
    state = again.load(0)
    assert "damaged" in state.backoff_for(SPOT, HOUR).why
    assert (again.site_id, len(again.alarms())) == (store.site_id, 1)
