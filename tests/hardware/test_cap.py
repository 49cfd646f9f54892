"""`wattherd cap`: its shares and its budget as pure functions, and the command itself on the stand-in cards."""

import contextlib
import json
import math
import os
import signal
import subprocess
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.hardware.machine import NOT_SUPPORTED, number
from tests.helpers import WATTHERD, until, wattherd
from tests.host.rig import HttpMeter
from wattherd.cap.budget import MeterBudget, one_node_site
from wattherd.cap.share import Claim, share_budget, wanted_w
from wattherd_scheduler.hardware.device import WattRange

CARD, SMALL = WattRange(100, 400), WattRange(50, 200)
BUSY = Claim(CARD, math.inf)


@pytest.mark.parametrize(
    ("budget", "claims", "limits"),
    [
        (600, [BUSY, BUSY], [300, 300]),
        (450, [BUSY, Claim(SMALL, math.inf)], [300, 150]),
        (400, [BUSY, Claim(CARD, wanted_w(40, 400))], [350, 100]),
        (500, [BUSY, Claim(CARD, wanted_w(120, 400))], [350, 150]),
        (700, [BUSY, Claim(CARD, wanted_w(40, 400))], [400, 300]),
        (5000, [BUSY, Claim(CARD, 10)], [400, 400]),
        (0, [BUSY, BUSY], [100, 100]),
    ],
)
def test_a_budget_goes_to_the_devices_that_have_use_for_it(budget, claims, limits):
    assert share_budget(budget, claims) == limits


@given(st.floats(0, 3000), st.lists(st.builds(Claim, st.sampled_from([CARD, SMALL]), st.floats(0, 900)), max_size=8))
def test_limits_stay_in_range_and_what_is_wanted_under_them_fits_the_budget(budget, claims):
    pairs = list(zip(share_budget(budget, claims), claims, strict=True))
    assert all(claim.range.lowest <= limit <= claim.range.highest for limit, claim in pairs)
    fits = sum(min(limit, claim.wanted_w) for limit, claim in pairs) <= budget + 0.1
    assert fits or all(limit == claim.range.lowest for limit, claim in pairs)


@pytest.mark.parametrize("late_turns", [0, 6])
@pytest.mark.parametrize(("limit", "before", "after"), [(2000, 1000, 1500), (0, -1000, -500)])
def test_a_meters_budget_follows_the_other_load_and_does_not_swing(limit, before, after, late_turns):
    metered = MeterBudget(one_node_site(limit, 1600, {"driver": "http", "url": "http://127.0.0.1:9"}))
    draws, totals = deque([1600.0] * 2, maxlen=2), deque([1600.0 + before], maxlen=late_turns + 1)
    seen = []
    for turn in range(240):
        now = 1.8e9 + turn / 2
        metered.note_own(now, sum(draws) / 2)
        budget = metered.decide(now, None if turn % 2 else totals[0])
        draws.append(min(1600.0, budget.watts))
        metered.note_own(now, draws[-1])
        totals.append(draws[-1] + (before if turn < 120 else after))
        seen.append(totals[-1])
    for settled in (seen[30:120], seen[123 + late_turns :]):
        assert limit - 150 <= min(settled) <= max(settled) <= limit
    assert metered.decide(now + 120, None).watts == 0


@contextlib.contextmanager
def capping(machine, *flags):
    """Give the process, and a function that reads its states until one meets a condition."""
    command = [*WATTHERD, "cap", "--json", *flags]
    with subprocess.Popen(command, env=os.environ | machine.env, stdout=subprocess.PIPE) as process:
        try:
            yield process, lambda met: until(lambda: met(state := json.loads(process.stdout.readline())) and state)
        finally:
            process.kill()


@pytest.mark.hardware
def test_cards_and_processors_share_the_budget_and_all_is_put_back(machine):
    machine.add_nvidia().wanted_mw = machine.add_nvidia(limit=300).wanted_mw = 390_000
    laptop, hwmon, zone = machine.add_nvidia("Laptop GPU"), machine.add_amd(), machine.add_package()
    laptop.set_error = NOT_SUPPORTED
    with capping(machine, "--watts=600") as (process, state_when):
        state = state_when(lambda state: 500 < state["watts"] <= 600)
        assert [device["fault"] for device in state["devices"]] == [
            "",
            "",
            "has no power limit that can be set",
            "",
            "",
        ]
        assert machine.limits()[0] < 400
        assert number(hwmon / "power1_cap") < 300 * 10**6 > 2 * number(zone / "constraint_0_power_limit_uw")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        assert machine.limits() == [400, 300, 400]
    assert (number(hwmon / "power1_cap"), number(zone / "constraint_0_power_limit_uw")) == (300 * 10**6, 150 * 10**6)


@pytest.mark.hardware
def test_the_surplus_is_followed_and_kill_9_leaves_no_limit_behind(machine):
    card = machine.add_nvidia(limit=350)
    card.wanted_mw = 390_000
    with contextlib.closing(HttpMeter(lambda: card.limit - 250)) as meter:
        with capping(machine, "--surplus", "--meter", meter.url) as (_, state_when):
            state_when(lambda state: "the surplus is" in state["reason"] and 150 < card.limit <= 250)
        until(lambda: card.limit == 350, "the guard to put the limit back")


@pytest.mark.hardware
def test_a_machine_with_nothing_to_limit_and_a_wrong_meter_key_are_told_so(machine):
    assert "nothing on this machine takes a power limit" in wattherd("cap", "--watts=600").stderr
    machine.add_package()
    done = wattherd("cap", "--watts=600", "--meter=http://127.0.0.1:9", "--set=feild=watts")
    assert (done.returncode, "feild" in done.stderr) == (2, True), done.stderr
