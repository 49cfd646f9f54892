import os
import subprocess
import sys
from collections import Counter
from unittest import mock

import pytest

from tests.helpers import ROOT
from tests.whole.plants import PLANTS
from tests.whole.seeds import play, tally

MENDED = (17, 74, 77, 145, 158, 180, 202, 211, 251, 864, 877, 880, 1291, 1641, 1953, 2941, 3604, 4394, 4555, 4920)
MENDED += (7284, 7413, 7630, 7725, 7801)
"""Each of these seeds has shown a fault."""


def test_all_holds_and_most_windows_are_checked():
    """So few seeds vary too much for the 90% that a long run must reach."""
    failures, counts = zip(*map(tally, range(8)), strict=True)
    assert not any(failures), failures
    assert all(count["jobs"] for count in counts)
    total = sum(counts, Counter())
    assert total["checked"] >= 0.8 * total["windows"] > 0


@pytest.mark.parametrize("seed", MENDED)
def test_a_mended_fault_stays_mended(seed):
    assert play(seed)[0] is None


def test_a_seed_replays_exactly_in_another_process():
    command = [sys.executable, "-m", "tests.whole", "--replay", "8"]
    story = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": "7"}, text=True)
    assert story.splitlines() == [*play(8)[1].story.lines, "All held."]


@pytest.mark.parametrize("plant", PLANTS)
def test_a_planted_bug_is_found(plant):
    """The seed that shows it must pass without it."""
    where, what, words, world, likely = PLANTS[plant]

    def shows(seed):
        with mock.patch.multiple(where, **what):
            failure, _ = play(seed, **world)
        return words in (failure or "") and play(seed, **world)[0] is None

    assert any(map(shows, (likely, *range(100))))
