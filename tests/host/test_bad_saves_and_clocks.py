"""A site file that is half written lifts no limit, and a wrong clock deletes nothing."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import until
from tests.host.test_reload import QUIET, Bench
from tests.scheduler.cluster import Cluster
from wattherd.control.messages import Orders
from wattherd.model.overrides import Override
from wattherd.server import loop, reload
from wattherd.server.overrides import OverrideStore
from wattherd.site import SiteError, parse_site
from wattherd.site.changes import describe_changes, looks_cut_short
from wattherd.store.folder import LAST_RUN
from wattherd.tariffs.usage import UsageTracker
from wattherd_scheduler.builtin.store.queue import QueueStore

DAY = 86400
LIMIT = "[[limits]]\nwatts = 1000\n"
LIMIT_LAST = f"{QUIET.replace(LIMIT, '')}\n{LIMIT}window_minutes = 15\n"


@pytest.fixture
def bench(tmp_path):
    (tmp_path / LAST_RUN).mkdir()
    bench = Bench(tmp_path)
    bench.audit = []
    bench.loop.audit = lambda who, what: bench.audit.append(what)
    with contextlib.closing(bench.drivers):
        yield bench


def turning(bench, *calls):
    """Make the calls while the loop turns, and return the alarms' texts."""
    with ThreadPoolExecutor(1) as pool:
        for made in [pool.submit(call) for call in calls]:
            until(lambda made=made: bench.step() or made.done())
            made.result()
    bench.step()
    return " ".join(alarm.text for alarm in bench.snapshot.alarms)


def save(bench, text):
    bench.path.write_text(text)
    return turning(bench, *[bench.process._reloader.tick] * 2)


def test_no_start_of_a_file_passes_with_less_of_its_limit():
    whole, refused = parse_site(LIMIT_LAST), 0
    for length in range(len(LIMIT_LAST)):
        with contextlib.suppress(SiteError):
            cut = parse_site(LIMIT_LAST[:length])
            assert looks_cut_short(LIMIT_LAST, whole, LIMIT_LAST[:length], cut) == (cut != whole)
            refused += cut != whole
    assert refused > 10


def test_a_file_that_is_cut_short_is_refused_also_at_a_restart_and_a_meant_change_is_told(bench, tmp_path):
    assert save(bench, LIMIT_LAST) == ""
    cut = LIMIT_LAST.partition("[[limits]]")[0]
    assert "cut short, by which the 1 kW limit on 15-minute means was removed" in save(bench, cut)
    assert bench.loop.site.limits
    assert reload.site_to_start_on(parse_site(cut, bench.path), tmp_path) == bench.loop.site
    assert "nothing holds the nodes back" in save(bench, cut + "# no limit\n")
    assert bench.audit[-1].endswith("outside the page: the 1 kW limit on 15-minute means was removed")
    assert save(bench, LIMIT_LAST) == ""


def test_a_change_is_described_with_the_values_of_limits_and_of_nothing_else():
    changed = QUIET.replace("watts = 1000", "watts = 10").replace(":9/", ":9/?key=secret").replace("1-2", "1-3")
    assert describe_changes(parse_site(QUIET), parse_site(changed)) == (
        "url of [[meters]] no. 1 changed, watts of [[limits]] no. 1 went from 1000 to 10,"
        " name of [[nodes]] no. 1 changed"
    )


def test_a_pipe_or_a_restless_file_raises_an_alarm_and_the_next_good_file_is_taken(bench, monkeypatch):
    tick = bench.process._reloader.tick
    bench.path.unlink()
    os.mkfifo(bench.path)
    assert "not a plain file" in turning(bench, tick)
    bench.path.unlink()
    monkeypatch.setattr(reload, "RESTLESS_SECONDS", 0.0)
    for watts in (2000, 3000):
        bench.path.write_text(QUIET.replace("watts = 1000", f"watts = {watts}"))
        alarms = turning(bench, tick)
    assert "keeps changing" in alarms
    bench.path.write_text(bench.path.read_text())  # the same text, written again, has settled
    assert (turning(bench, tick), bench.loop.site.limits[0].watts) == ("", 3000)


def test_an_override_comes_back_with_the_right_time_also_after_a_restart(bench, tmp_path):
    store = bench.process._overrides
    turning(bench, lambda: store.add(Override("cap", "ada", bench.time + 10 * DAY, watts=100)))
    before = bench.loop.overrides
    bench.time += 365 * DAY
    turning(bench, store.tick)
    assert bench.loop.overrides == ()
    bench.time -= 365 * DAY
    turning(bench, OverrideStore(bench.loop, tmp_path).tick)
    assert bench.loop.overrides == before


def test_a_cap_stays_in_force_when_the_clock_is_set_back_and_a_planned_one_waits_again(bench):
    store = bench.process._overrides
    turning(bench, lambda: store.add(Override("cap", "ada", bench.time + DAY, watts=100)))
    turning(bench, lambda: store.add(Override("cap", "ada", bench.time + DAY, bench.time + 600, watts=50)))
    for jump, in_force in ((0, [100]), (900, [100, 50]), (-7200, [100])):
        bench.step(jump)
        assert [each.watts for each in bench.snapshot.overrides if each.active(bench.time)] == in_force


def test_a_start_a_year_ahead_deletes_no_job_and_neither_does_a_job_from_a_year_behind(tmp_path):
    with Cluster(tmp_path, {"a": {}}) as cluster:
        for _ in range(2):
            cluster.jobs.cancel(cluster.submit("true"), "ada")
        now = cluster.engine.loop.now()
    for shift in (365 * DAY, 365 * DAY, 0):
        store = QueueStore(tmp_path / "queue")
        with contextlib.closing(store.database):
            store.database.writer.execute("UPDATE jobs SET submitted = 1, ended = 2 WHERE number = 2")
            store.purge(30, now + shift)
            assert store.database.writer.execute("SELECT count(*) FROM jobs").fetchone()[0] == 2


def test_the_months_peak_outlasts_a_jump_of_the_clock():
    usage, noon = UsageTracker(parse_site(QUIET)), 20_010 * DAY + DAY // 2
    for second in range(0, 3600, 30):
        usage.record(noon + second, 5000, 0)
    peak = usage.free_peak_watts
    for now in (noon + 400 * DAY, noon + 3600):
        usage.record(now, 100, 0)
    assert usage.free_peak_watts == peak > 4000


def test_a_node_on_its_way_off_runs_no_faster_than_those_that_stay(bench):
    bench.step()
    status = bench.snapshot.status
    running = status._replace(nodes=tuple(node._replace(state="running", duty=0.9) for node in status.nodes))
    first, second = running.nodes
    shed = status._replace(nodes=(first._replace(state="pending", heading="down"), second._replace(duty=0.2)))
    assert loop._leaving_duties(running, shed, Orders()) == {"pc1": 0.2}
    assert loop._leaving_duties(running, shed, Orders(holds={"pc1": "off"})) == {}
