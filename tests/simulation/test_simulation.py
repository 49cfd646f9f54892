import json
import runpy
import shlex
import subprocess
import sys
from itertools import islice

import pytest

from tests.control.building import MONDAY, Building, make_site
from tests.helpers import ROOT, SHARED, WATTHERD, wattherd
from wattherd.errors import UserError
from wattherd.simulation import Load, simulate, summarise

SITE = make_site([{"watts": 3000, "window_minutes": 15}], [{"name": "n[01-10]", "stop_seconds": 18}])


def office(time):
    return 500 if time % 3600 < 2000 else 2200


def test_the_simulation_agrees_with_a_building_that_shares_no_code_with_it():
    times = [MONDAY + 10 * n for n in range(1081)]
    outcome = simulate(SITE, Load(times, [office(time) for time in times]))
    building, summary = Building(SITE), summarise(outcome)
    building.tamper = lambda readings: {name: round(watts, 3) for name, watts in readings.items()}
    building.run(180, office)
    assert (outcome.office + outcome.cluster).tolist() == pytest.approx(building.totals)
    assert summary.work == pytest.approx(building.work / 3600, abs=0.01)
    assert summary.peak_watts == pytest.approx(max(building.means(15)), abs=0.1)
    assert summary.uncontrolled_peak_watts == 2200 + 3000


def test_what_the_office_exceeds_alone_is_not_laid_to_the_nodes():
    (limit,) = summarise(simulate(SITE, Load([MONDAY], [3500], MONDAY + 3600))).limits
    assert (limit.windows, limit.office_windows_over, limit.windows_over) == (4, 4, 0)


@pytest.mark.parametrize(("seconds", "cause"), [(5, "too short"), (1e10, "the limit is")])
def test_a_load_of_no_or_absurd_length_is_refused(seconds, cause):
    with pytest.raises(UserError, match=cause):
        simulate(SITE, Load([MONDAY, MONDAY + seconds], [1, 1]))


def test_the_published_experiment_gives_what_its_figures_imply():
    example = runpy.run_path(str(ROOT / "examples/published/experiment.py"))
    result = example["experiment"](example["office_day"]((9, 12, 16, 19), 60, False))
    # Both nodes are off for 5.5 hours and one for 1.5 more, beside a PC that is on for 7 hours on average.
    assert result.reduction_pct == pytest.approx(100 * (31.2 - 3.78) * 6.25 / (31.2 * 24 + 60 * 7), abs=0.5)
    assert result.controller.peak_watts <= result.bands.peak_watts
    assert result.controller.work > result.bands.work


@pytest.mark.shared
def test_simulate_agrees_with_the_referee(tmp_path):
    site, load = SHARED / "cases/paris-desktops-15min.toml", tmp_path / "load.csv"
    with (SHARED / "data/loads/house-paris-1min.csv").open() as whole:
        load.write_text("".join(islice(whole, 600)))
    referee = [sys.executable, "-B", SHARED / "referee/referee.py", site, load]
    theirs = json.loads(subprocess.check_output([*referee, "--controller", shlex.join([*WATTHERD, "decide"])]))
    ours = json.loads(wattherd("simulate", "--site", site, "--load", load, "--json").stdout)
    assert ours["work_pct"] == pytest.approx(theirs["work_pct"], abs=1)
