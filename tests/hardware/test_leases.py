"""Each kind of device under its lease: the real binding over the stand-in for NVML, and a sysfs of files."""

import shutil
import subprocess
import sys

import pytest

from tests.hardware.machine import GPU_IS_LOST, NO_PERMISSION, NOT_SUPPORTED, VERSION_MISMATCH, number
from tests.helpers import until
from wattherd_scheduler.hardware.device import WattRange
from wattherd_scheduler.hardware.discovery import compute_cards, find_cards
from wattherd_scheduler.hardware.lease import restore_abandoned
from wattherd_scheduler.hardware.limits import LimitedDevice, Processors
from wattherd_scheduler.hardware.processors import find_packages

HOLDER = """
import sys
from wattherd_scheduler.hardware import discovery, lease
guard = lease.start_guard() if sys.argv[1] == "guarded" else None
for card in discovery.find_cards()[0]:
    lease.Lease(card).hold(150)
print(flush=True)
sys.stdin.read()
"""


def limited(index):
    return LimitedDevice(find_cards()[0][index], may_limit=True)


def test_cards_are_found_with_their_model_and_memory_and_a_display_card_is_passed_over(nvidia):
    nvidia.add_nvidia("NVIDIA T400", 2048)
    nvidia.add_amd(memory_mb=512)
    cards, faults = find_cards()
    found = [(card.model, card.memory_mb) for card in cards]
    assert (found[1:], faults) == ([("NVIDIA A100-SXM4-40GB", 40960), ("NVIDIA T400", 2048), ("AMD gfx90a", 512)], [])
    assert [card.index for card in compute_cards(cards, 2)] == [0, 1]
    assert len(compute_cards(cards, 4)) == 3


def test_no_card_is_looked_for_on_a_machine_that_shows_none(nvidia):
    shutil.rmtree(nvidia.sys / "bus")
    assert find_cards() == ([], [])


def test_a_driver_or_a_card_that_does_not_answer_is_named(nvidia):
    nvidia.cards[0].error = GPU_IS_LOST
    cards, (fault,) = find_cards()
    assert [card.index for card in cards] == [1]
    assert fault.startswith("GPU 0 is lost")
    nvidia.driver.init_error = VERSION_MISMATCH
    assert "different versions" in find_cards()[1][0]


def test_a_limit_stays_between_the_cards_lowest_and_the_administrators_and_is_put_back(nvidia):
    card, fake = limited(1), nvidia.cards[1]
    for watts, enforced in ((200, 200), (20, 100), (390, 300), (250, 250)):
        card.hold(watts, 0), card.read(0)
        assert (fake.limit, card.limit_watts, card.range) == (enforced, enforced, (100, 300))
    sets = fake.sets
    card.hold(250, 1), card.hold(250, 2)
    assert fake.sets == sets
    card.close()
    assert (fake.limit, fake.highest_set_mw, list(nvidia.records.glob("*.json"))) == (300, 300_000, [])


@pytest.mark.parametrize("turns_before", [1, 3])
def test_a_limit_is_set_again_after_a_reload_of_the_driver(nvidia, turns_before):
    card = limited(1)
    for now in range(turns_before):
        card.hold(200, now)
    nvidia.reload_driver()
    card.hold(200, 5), card.read(5)
    assert (nvidia.limits(), card.fault) == ([400, 200], "")
    card.close()
    assert nvidia.limits() == [400, 300]


@pytest.mark.parametrize(("theirs", "in_force"), [(150, 150), (350, 200)])
def test_a_limit_that_the_administrator_sets_meanwhile_is_the_new_highest(nvidia, theirs, in_force):
    card, fake = limited(1), nvidia.cards[1]
    card.hold(200, 0)
    fake.limit_mw = theirs * 1000
    card.hold(200, 1)
    assert (fake.limit, card.range.highest) == (in_force, theirs)
    card.close()
    assert fake.limit == theirs


def test_a_limit_that_a_bmc_enforces_bounds_the_range(nvidia):
    card, fake = limited(0), nvidia.cards[0]
    fake.bmc_mw = 250_000
    for watts, setting in ((None, 400), (250, 400), (200, 200), (250, 400)):
        card.hold(watts, 0)
        assert (card.range, fake.limit) == ((100, 250), setting)


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("set_error", NO_PERMISSION, "only from root"),
        ("set_error", NOT_SUPPORTED, "no power limit that can be set"),
        ("set_error", 999, "error 999"),
        ("ignores_limits", 1, "does not enforce it"),
        ("error", GPU_IS_LOST, "is lost"),
    ],
)
def test_a_card_that_takes_no_limit_has_no_range_until_it_does(nvidia, field, value, words):
    card = limited(0)
    setattr(nvidia.cards[0], field, value)
    card.hold(200, 0), card.read(0)
    assert card.range is None
    assert card.fault.startswith("GPU 0 ")
    assert words in card.fault
    setattr(nvidia.cards[0], field, 0)
    card.read(2), card.hold(200, 2)
    assert (card.range, card.fault, nvidia.cards[0].limit) == ((100, 400), "", 200)


def test_only_one_holder_limits_a_card(nvidia):
    first, second = limited(0), limited(0)
    first.hold(200, 0), second.hold(150, 0), restore_abandoned()
    assert nvidia.cards[0].limit == 200
    assert "another wattherd" in second.fault


@pytest.mark.parametrize("how", ["guarded", "alone"])
def test_after_kill_9_the_guard_or_the_next_start_puts_the_limits_back(nvidia, how):
    with subprocess.Popen([sys.executable, "-c", HOLDER, how], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert nvidia.limits() == [150, 150]
        holder.kill()
    if how == "alone":
        nvidia.cards[0].limit_mw = 180_000  # an administrator's change since is kept
        restore_abandoned()
    until(lambda: nvidia.limits() == [180 if how == "alone" else 400, 300], "the limits to be put back")


def test_the_draw_comes_from_the_energy_counter_or_else_from_readings(nvidia):
    old, new = limited(0), limited(1)
    nvidia.cards[0].energy_error, nvidia.cards[0].wanted_mw, nvidia.cards[1].idle_mw = NOT_SUPPORTED, 250_000, 0
    old.read(0), new.read(0)
    nvidia.cards[0].wanted_mw, nvidia.cards[1].microjoules = 150_000, 90 * 10**6
    old.read(0.5), new.read(0.5)
    assert (old.watts, new.watts) == (200, 180)
    nvidia.reload_driver()
    new.read(1)
    assert new.watts == 0


def test_an_amd_card_is_limited_through_hwmon(machine):
    machine.add_amd()
    hwmon = machine.add_amd()
    card = limited(1)
    card.hold(200.7, 0), card.read(0)
    assert (card.range, card.watts, number(hwmon / "power1_cap")) == ((120, 300), 20, 200 * 10**6)
    assert card.device.variables([1]) == {"ROCR_VISIBLE_DEVICES": "1"}
    hwmon = hwmon.rename(hwmon.with_name("hwmon7"))  # as after a reload of the driver
    shutil.copy(hwmon / "power1_cap_default", hwmon / "power1_cap")
    card.hold(200.7, 1), card.hold(200.7, 2)
    assert number(hwmon / "power1_cap") == 200 * 10**6
    card.close()
    assert number(hwmon / "power1_cap") == 300 * 10**6


def rapl_limits(zone):
    return [number(zone / f"constraint_{n}_power_limit_uw") / 10**6 for n in (0, 1)]


def test_rapl_shares_a_limit_among_the_packages_and_puts_both_constraints_back(machine):
    zones = [machine.add_package(), machine.add_package(long_term=4095, short_term=4095)]
    processors = Processors(find_packages(), may_limit=True)
    processors.hold(None, 0), processors.hold(200, 0)
    assert (processors.range, [rapl_limits(zone) for zone in zones]) == ((90, 300), [[100, 100]] * 2)
    processors.close()
    assert [rapl_limits(zone) for zone in zones] == [[150, 180], [4095, 4095]]


def test_rapls_counter_may_wrap(machine):
    zone, processors = machine.add_package(), Processors(find_packages(), may_limit=False)
    (zone / "energy_uj").write_text(str(number(zone / "max_energy_range_uj") - 30 * 10**6))
    processors.read(0)
    (zone / "energy_uj").write_text(str(50 * 10**6))
    processors.read(1)
    assert processors.watts == pytest.approx(80)


def test_a_locked_package_is_named_and_no_other_is_limited(machine):
    free, locked = machine.add_package(), machine.add_package()
    (locked / "enabled").write_text("0\n")
    processors = Processors(find_packages(), may_limit=True)
    processors.hold(200, 0), processors.hold(200, 0)
    assert (processors.range, rapl_limits(free)) == (None, [150, 180])
    assert processors.limited[1].fault == "processor package-1 has RAPL switched off or locked by the firmware"


def test_without_rapl_a_stated_range_is_mapped_onto_the_clock(machine):
    machine.add_package(rated=0)
    clocks = [machine.add_clock(), machine.add_clock(scaling_available_frequencies="3600000 2000000 800000")]
    assert Processors(find_packages(), may_limit=True).limited == []
    processors = Processors(find_packages(), True, WattRange(40, 140))
    processors.hold(None, 0), processors.hold(92, 0)
    assert [number(clock / "scaling_max_freq") for clock in clocks] == [2_200_000, 2_000_000]
    (clocks[0] / "scaling_max_freq").write_text("3000000")
    processors.close()
    assert [number(clock / "scaling_max_freq") for clock in clocks] == [3_000_000, 3_600_000]
