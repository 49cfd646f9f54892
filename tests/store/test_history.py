import dataclasses
import datetime
import itertools
import random
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.store.fill import DAY, SITE, fill
from wattherd.site.limits import Limit
from wattherd.site.settings import Settings
from wattherd.store.aggregates import WindowSpec
from wattherd.store.history import History
from wattherd.store.recorder import MAX_ROWS, Recorder
from wattherd.store.records import AuditRecord, DecisionRecord, ReadingRecord, Sample

T0 = 1_780_000_200 // DAY * DAY


def steady(start, seconds, office, cluster=0.0, step=10):
    return [Sample(time, step, office, cluster, 3000.0, 2, 6000.0, 1.5) for time in range(start, start + seconds, step)]


def site_with(*limits, **keys):
    return dataclasses.replace(SITE, limits=tuple(Limit(watts=1, **each) for each in limits), settings=Settings(**keys))


@pytest.fixture
def recorder(tmp_path):
    recorder = Recorder(tmp_path)
    yield recorder
    recorder.close()


@pytest.fixture
def history(tmp_path, recorder):
    return History(tmp_path)


def test_the_highest_window_is_found_with_and_without_control(recorder, history):
    recorder.write([*steady(T0, 1800, 1000, 4000), *steady(T0 + 1800, 1800, 4500, 100)], SITE)
    peaks = history.peaks(T0, T0 + DAY, 30)
    assert peaks == ((T0, 5000), (T0 + 1800, 7500), (T0 + 1800, 4500))
    assert history.peaks(T0, T0 + DAY, 60).building == (T0, 4800)
    assert history.peaks(T0 + 1800, T0 + DAY, 30).building == (T0 + 1800, 4600)
    assert history.peaks(T0 + 3600, T0 + DAY, 30) is None


def test_a_window_under_way_never_shows_a_peak_that_it_will_not_have(recorder, history):
    recorder.write(steady(T0, 900, 8000), SITE)
    assert history.peaks(T0, T0 + DAY, 30).building.watts == 4000
    recorder.write(steady(T0 + 900, 900, -2000), SITE)
    assert history.peaks(T0, T0 + DAY, 30).building.watts == 3000


def test_windows_follow_the_wall_clock_of_the_site(recorder, history):
    india = site_with(timezone="Asia/Kolkata")
    recorder.write([*steady(T0, 1800, 0), *steady(T0 + 1800, 3600, 700), *steady(T0 + 5400, 1800, 0)], india)
    assert history.peaks(T0, T0 + DAY, 60).building == (T0 + 1800, 700)


def test_the_day_on_which_clocks_go_back_has_25_hours(recorder, history):
    zone = ZoneInfo("Europe/Berlin")
    start, end = (int(datetime.datetime(2024, 10, day, tzinfo=zone).timestamp()) for day in (27, 28))
    site = site_with({"window_minutes": 1440}, timezone="Europe/Berlin")
    for hour in range(start, end, 3600):
        recorder.write(steady(hour, 3600, 1000, step=600), site)
    assert history.energy(start, end).office_kwh == pytest.approx(25)
    assert len(history.series(start, end, 25)) == 25
    assert history.peaks(start, end, 1440).building == (start, pytest.approx(1000))


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_peaks_and_energy_match_a_count_by_the_second_however_samples_arrive(tmp_path_factory, seed):
    chance, data = random.Random(seed), tmp_path_factory.mktemp("data")
    site = site_with({"window_minutes": 5, "rolling": True}, {"window_minutes": 2.5})
    samples, seconds = [], []
    while len(seconds) < 4000:
        length, watts = chance.randint(1, 200), chance.randint(1, 9000) * (chance.random() > 0.1)
        samples += [Sample(T0 + len(seconds), length, watts, 0, 0)] if watts else []
        seconds += [watts] * length
    chance.shuffle(samples)
    recorder = Recorder(data)
    for first in range(0, len(samples), 7):
        recorder.write(samples[first : first + 7], site)
    recorder.close()
    history = History(data)
    for length, stride in ((300, 1), (150, 150), (900, 900), (1, 1)):
        highest = max(sum(seconds[at : at + length]) / length for at in range(0, len(seconds), stride))
        peaks = history.peaks(T0 - DAY, T0 + DAY, length / 60 if length > 1 else 0, rolling=length == 300)
        assert peaks.building.watts == pytest.approx(highest)
    start, end = sorted(chance.sample(range(4000), 2))
    assert history.energy(T0 + start, T0 + end).office_kwh == pytest.approx(sum(seconds[start:end]) / 3.6e6)


def test_a_limit_on_a_circuit_keeps_its_own_peaks(recorder, history):
    site = site_with({"window_minutes": 15, "meter": "mains"})
    readings = [ReadingRecord(T0 + n, "mains", 500 if n <= 900 else 200) for n in range(0, 1810, 10)]
    recorder.write([*readings, *steady(T0, 1800, 1000)], site)
    assert history.meter_peak("mains", T0, T0 + DAY, 15) == (T0, 500)
    assert list(history.readings(T0, T0 + 20, "mains")) == readings[:2]
    assert list(history.readings(T0, T0 + 20, "other")) == []


def test_time_counts_once_after_the_clock_is_set_back(recorder, history):
    recorder.write(steady(T0, 3600, 1000), SITE)
    recorder.write(steady(T0 + 1805, 3600, 1000), SITE)
    assert history.energy(T0, T0 + DAY).office_kwh == pytest.approx(1.5)
    assert history.peaks(T0, T0 + DAY, 30).building.watts == pytest.approx(1000)


def test_a_series_leaves_out_gaps_and_keeps_the_highest_reading(recorder, history):
    recorder.write([*steady(T0, 590, 1000, 500), *steady(T0 + 590, 10, 7000, 500), *steady(T0 + 1200, 600, 0)], SITE)
    points = history.series(T0, T0 + 1800, 6)
    assert [point.time - T0 for point in points] == [0, 300, 1200, 1500]
    assert points[1] == (T0 + 300, 300, 1200, 500, 3000, 2, 6000, 7500, 1.5)
    assert len(history.series(T0, T0 + 60, 60)) == 60
    assert history.series(T0, T0, 60) == []


def test_pruning_bounds_the_file_and_loses_no_peak(tmp_path, recorder, history):
    most = {**MAX_ROWS, "samples": 10, "minutes": 1000, "readings": 50, "duties": 5, "switches": 7, "audit": 3}
    recorder.write([*steady(T0, 600, 1000), *steady(T0 + 600, 10, 91_000), *steady(T0 + 610, 1190, 1000)], SITE)
    for day in range(1, 7):
        time = T0 + day * DAY
        recorder.write(steady(time, DAY // 4, 900, step=600), SITE)
        recorder.write([ReadingRecord(time + n, "mains", 1) for n in range(100)], SITE)
        recorder.write(
            [DecisionRecord(time + n, "stop" if n % 2 else "duty", "pc01" * (n % 2), "", "") for n in range(40)], SITE
        )
        recorder.write([AuditRecord(time, "ada", "did something")], SITE)
        recorder.prune(most)
    end = T0 + 7 * DAY
    assert history.office_load(T0, T0 + DAY) == ([], [])
    assert history.peaks(T0, end, 30).building == (T0, 1500)
    assert history.peaks(T0, end, 0).building == (T0 + 600, 91_000)
    assert history.totals([T0, T0 + DAY])[0].top == 91_000
    assert [len(list(rows)) for rows in (history.readings(0, end), history.decisions(0, end), history.audit())] == [
        50,
        12,
        3,
    ]

    recorder.write(steady(T0, 10, 5), SITE)
    assert history.peaks(T0, end, 30).building == (T0, 1500), "a sample from a wrong clock replaced a rolled-up window"


def test_the_office_load_comes_as_sampled_and_from_minutes_before_that(recorder, history):
    recorder.write([*steady(T0, 120, 700), *steady(T0 + 4 * DAY, 30, 900)], SITE)
    recorder.prune({"samples": 3})
    later = [T0 + 4 * DAY + n for n in (0, 10, 20)]
    assert history.office_load(T0, T0 + 7 * DAY) == ([T0, T0 + 60, *later], [700, 700, 900, 900, 900])


def test_decisions_come_newest_first_in_pages_that_miss_none(tmp_path):
    fill(tmp_path, T0, 1)
    history = History(tmp_path)
    whole = history.decisions(0, T0, limit=10_000)
    assert len(whole) == 576
    assert whole[0].time > whole[-1].time
    paged = history.decisions(0, T0, limit=7)
    while page := history.decisions(0, T0, before_id=paged[-1].id, limit=7):
        paged += page
    assert paged == whole
    assert history.decisions(0, T0, limit=999, node="pc03") == [entry for entry in whole if entry.node == "pc03"]
    assert history.decisions(0, T0, limit=999, switches_only=True) == [entry for entry in whole if entry.node]


def test_the_audit_log_keeps_text_as_text(recorder, history):
    recorder.write([AuditRecord(T0, "ada", "'); DROP TABLE audit; -- \udcff"), AuditRecord(T0, "bob", "second")], SITE)
    newest, oldest = history.audit()
    assert (newest.who, oldest.what) == ("bob", "'); DROP TABLE audit; -- ?")
    assert history.audit(before_id=newest.id) == [oldest]


@pytest.mark.parametrize("step", [60, 900])
def test_even_steps_in_one_query_are_the_same_as_one_by_one(recorder, history, step):
    recorder.write([*steady(T0, 630, 1000), *steady(T0 + 2000, 1600, 2500, 300)], SITE)
    edges = range(T0, T0 + 3601, step)
    uneven = history.totals([T0 - 1, *edges])
    assert history.totals(edges) == [pytest.approx(point) for point in uneven]
    assert {point.office for point in uneven} == {1000, 2500}


def test_the_past_load_is_coarse_then_fine_and_counts_each_second_once(recorder, history, monkeypatch):
    recorder.write(steady(T0 + 5, 3 * 3600, 400, 100), SITE)
    end = T0 + 5 + 3 * 3600
    for most_samples, lengths in [(5000, {900, 10}), (50, {900, 60, 10})]:
        monkeypatch.setattr("wattherd.store.history.MAX_PAST_SAMPLES", most_samples)
        past = history.past_load(T0, end - 1800, end)
        assert sum(span.seconds for span in past) == 3 * 3600
        assert all(a.start + a.seconds <= b.start for a, b in itertools.pairwise(past))
        assert {span.seconds for span in past} == lengths | {895, 5}
        assert {(span.office_watts, span.cluster_watts) for span in past} == {(400, 100)}


@pytest.mark.parametrize("window", [{"window_minutes": 30, "rolling": True}, {"window_minutes": 120}])
def test_the_peaks_of_a_new_window_are_worked_out_from_what_is_stored(recorder, history, window):
    spike, end, site = T0 + 3600 - 900, T0 + 3 * DAY, site_with(window)
    recorder.write([*steady(spike, 1800, 7000), *steady(spike + 1800, end - spike - 1800, 0, step=300)], SITE)
    shape = (window["window_minutes"], window.get("rolling", False))
    before = history.windows(T0, end, WindowSpec(*shape), site.settings.zone)
    assert before.coarse == ((spike, end, 60) if shape[1] else None)
    while recorder.catch_up(site):
        pass
    after = history.windows(T0, end, WindowSpec(*shape), site.settings.zone)
    assert (after.coarse, after.peaks().building) == (None, pytest.approx(before.peaks().building))
    assert history.peaks(T0, end, *shape).building.watts == pytest.approx(7000 * 30 / window["window_minutes"])


def test_a_new_window_rests_on_quarters_where_the_minutes_are_gone_and_says_so(recorder, history):
    recorder.write([*steady(T0, 900, 1000), *steady(T0 + 900, 1800, 7000), *steady(T0 + 2700, 4500, 1000)], SITE)
    recorder.prune({"minutes": 30})
    found = history.windows(T0, T0 + DAY, WindowSpec(30, True), SITE.settings.zone)
    assert (found.peaks().building, found.coarse) == ((T0 + 900, 7000), (T0, T0 + 5400, 900))


def test_the_limit_of_a_span_is_the_one_that_held_throughout(recorder, history):
    limits = [5500] * 20 + [6000] * 20 + [None] * 20
    recorder.write([Sample(T0 + 60 * n, 60, 1, 1, 1, 0, watts) for n, watts in enumerate(limits)], SITE)
    spans = [(T0 + 60 * first, T0 + 60 * last) for first, last in ((0, 15), (15, 30), (30, 45), (25, 25), (90, 99))]
    assert history.limits_during(spans) == [5500, 6000, None, 6000, None]


def test_a_circuit_meter_that_speaks_once_a_minute_has_peaks(recorder, history):
    readings = [ReadingRecord(T0 + n * 60, "rack", 2000) for n in range(16)]
    recorder.write([*readings, *steady(T0, 900, 400)], site_with({"meter": "rack", "window_minutes": 15}))
    assert history.meter_peak("rack", T0, T0 + 900, 15).watts == pytest.approx(2000)
