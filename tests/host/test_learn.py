"""Starting the load profile from a meter export."""

import json
import time
from datetime import datetime

import pytest

from tests.helpers import wattherd
from tests.host.rig import SITE
from tests.tariffs.lab import BERLIN, DAY, HOUR, at, csv
from wattherd.loads.profile import PROFILE_FILE, move_to_present, quarter_means
from wattherd.store.state_file import read_state


def hourly_export(first, last, watts):
    times = range(int(at(first)), int(at(last)), HOUR)
    return quarter_means(times, [watts(datetime.fromtimestamp(time, BERLIN)) for time in times], at(last), ())


def day_and_hour(wall):
    return 100 * wall.weekday() + wall.hour


def test_a_winter_export_keeps_its_weekdays_and_hours_over_a_change_of_clocks():
    now = at("2026-04-10 12:07")
    moved = move_to_present(hourly_export("2025-01-01", "2025-02-20", day_and_hour), now, BERLIN)
    rows = moved.quarters.rows()
    assert now - 29 * DAY < rows[0][0] < at("2026-03-29") < rows[-1][1] <= now
    assert all(watts == pytest.approx(day_and_hour(datetime.fromtimestamp(start, BERLIN))) for start, _, watts in rows)


def test_of_a_long_export_the_same_season_is_used():
    moved = move_to_present(hourly_export("2024-03-01", "2026-03-01", day_and_hour), at("2026-08-01"), BERLIN)
    assert (moved.weeks, moved.start, moved.end) == (52, at("2025-07-05"), at("2025-08-02"))


def test_a_recent_export_stays_where_it_is_and_a_future_one_is_of_no_use():
    export = hourly_export("2026-02-01", "2026-02-08", day_and_hour)
    assert move_to_present(export, at("2026-02-10"), BERLIN)[1:] == (0, at("2026-02-01"), at("2026-02-08"))
    assert move_to_present(export, at("2026-01-10"), BERLIN) is None


def test_a_gap_is_not_taken_as_load():
    quarters = quarter_means([0, 450, 2700], [100, 300, 50], 3600, [(900, 2700)])
    assert quarters.rows() == [(0, 900, 200), (2700, 3600, 50)]


def learn(folder, export, *flags):
    (folder / "site.toml").write_text(SITE.replace("METER_URL", "http://127.0.0.1:9/"))
    (folder / "export.csv").write_text(export)
    return wattherd("learn", "export.csv", "--data", "data", *flags, cwd=folder)


def test_the_command_says_what_it_read_used_and_moved(tmp_path):
    export = csv([400] * 48, "power (W)", time.time() // HOUR * HOUR - (26 * 7 + 4) * DAY)
    done = learn(tmp_path, export)
    for words in ("19.2 kWh drawn", "(2 days, mean 400 W)", "Moved    forward by 26 weeks"):
        assert words in done.stdout
    assert "26 from this time of year" in done.stderr
    assert json.loads(learn(tmp_path, export, "--json", "--scale", "2").stdout)["used"]["quarters"] == 192
    assert {round(watts) for _, _, watts in read_state(tmp_path / "data" / PROFILE_FILE)["quarters"]} == {800}


def test_an_export_of_whole_days_is_refused(tmp_path):
    done = learn(tmp_path, csv([400] * 10, "power (W)", at("2020-01-01"), DAY))
    assert (done.returncode, "hides the time of day" in done.stderr, (tmp_path / "data").exists()) == (2, True, False)
