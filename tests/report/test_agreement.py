"""Now, History, the report and the preview agree with each other, and with a bill worked out from the samples."""

import contextlib
import html
import math
import re
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tariffs.lab import SITE
from tests.web.standin import Web
from wattherd.common.formatting import power
from wattherd.loads import Recording
from wattherd.report import build
from wattherd.server.recording import Sampler
from wattherd.simulation import Load
from wattherd.store.recorder import Recorder
from wattherd.web.previews import compare

HOURS = {
    "": lambda wall: True,
    'days = "Mon-Fri"\n': lambda wall: wall.weekday() < 5,
    'from = "23:00"\nto = "01:30"\n': lambda wall: wall.hour in (23, 0) or (wall.hour, wall.minute < 30) == (1, True),
}
WINDOWS = st.tuples(st.sampled_from([5, 10, 15, 30, 60]), st.booleans())
LIMITS = st.lists(
    st.tuples(st.sampled_from([2500, 4000, 9000]), WINDOWS | st.just((0, False)), st.sampled_from(list(HOURS))),
    min_size=1,
    max_size=3,
)
TARIFFS = st.tuples(WINDOWS, st.sampled_from(list(HOURS)), st.sampled_from([1, 15, 16]))
LOADS = st.lists(st.tuples(st.integers(8, 40), st.integers(300, 8000)), min_size=8, max_size=12)
"""Minutes and watts, one after the other."""
ZONES = st.sampled_from(["Europe/Berlin", "Asia/Kolkata", "America/New_York"])


def site_text(zone, limits, tariff=None):
    text = SITE[: SITE.index("[[limits]]")].replace("Europe/Berlin", zone)
    for watts, (minutes, rolling), hours in limits:
        text += f"[[limits]]\nwatts = {watts}\nwindow_minutes = {minutes}\nrolling = {str(rolling).lower()}\n{hours}"
    if tariff:
        (minutes, rolling), hours, first_day = tariff
        text += f"[tariff.demand]\nper_kw_month = 10\nfirst_day = {first_day}\n{hours}"
        text += f"window_minutes = {minutes}\nrolling = {str(rolling).lower()}\n"
    return text


def run_host(host, recorder, loads):
    """Give the real controller a reading a minute, and record them as the host does."""
    sampler, samples = Sampler(), []
    for minutes, watts in loads:
        for _ in range(minutes):
            host.time += 60
            host.measure(watts)
            samples.append(sampler.step(host.site, host.status, None, True))
    recorder.write(samples, host.site)
    return samples


def billed_peak(samples, zone, tariff, first, following, watts):
    """The highest window that begins on the bill and in its hours, minute by minute."""
    (minutes, rolling), hours, _ = tariff
    by_time, means = {sample.time: watts(sample) for sample in samples}, []
    for start in range(int(min(by_time)) - 3600, int(max(by_time)) + 60, 60):
        wall, times = datetime.fromtimestamp(start, zone), [start + 60 * n for n in range(minutes)]
        begins = (rolling or wall.minute % minutes == 0) and first <= wall.date() < following and HOURS[hours](wall)
        if begins and any(time in by_time for time in times):
            means.append(sum(by_time.get(time, 0) for time in times) / minutes)
    return max(means, default=None)


def shown(page, title):
    found = re.search(rf"<dt[^>]*>{title}</dt>\s*<dd>([^<]*)", page)
    return found and html.unescape(found[1])


def near(text, watts):
    return text in (power(watts - 0.06), power(watts + 0.06))


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(ZONES, LIMITS, LIMITS, TARIFFS, LOADS, st.booleans())
def test_every_shared_figure_agrees(tmp_path_factory, zone_name, old_limits, limits, tariff, loads, tariff_is_new):
    """The history crosses from Sunday 15 February into Monday, and the limits are changed halfway."""
    zone, half = ZoneInfo(zone_name), len(loads) // 2
    web = Web(tmp_path_factory.mktemp("site"), site_text(zone_name, old_limits, None if tariff_is_new else tariff))
    host = web.host
    host.time = start = datetime(2026, 2, 15, 22, tzinfo=zone).timestamp()
    host.reload()
    with contextlib.closing(Recorder(host.data)) as recorder:
        samples = run_host(host, recorder, loads[:half])
        host.path.write_text(site_text(zone_name, limits, tariff))
        host.reload()
        samples += run_host(host, recorder, loads[half:])
    viewer, today = web.as_("viewer"), datetime.fromtimestamp(host.time, zone).date()

    # History and the report, on the present bill.
    first = date(2026, 2 if today.day >= tariff[2] else 1, tariff[2])
    following = first.replace(month=first.month + 1)
    history = viewer.get("/history?span=month").text
    days = f"from={first}&to={following - timedelta(days=1)}"
    report, report_page = viewer.get(f"/api/report?{days}").json, viewer.get(f"/report?{days}").text
    building, free, office = (
        billed_peak(samples, zone, tariff, first, following, watts)
        for watts in (lambda s: s.office + s.cluster, lambda s: s.office + s.uncontrolled, lambda s: s.office)
    )
    if building is None:
        assert (shown(history, "With control"), report.get("limits_held")) == (None, None)
    elif "ways" in report:
        ours, always_on = report["ways"]["wattherd"], report["ways"]["always_on"]
        figures = (ours["peak_watts"], always_on["peak_watts"], report["office"]["peak_watts"])
        assert figures == pytest.approx((building, free, office), abs=0.06)
        titles = ("With control", "Without control", "The office alone")
        assert all(map(near, (shown(history, title) for title in titles), (building, free, office)))
        assert near(shown(report_page, "Peak with control"), building)
        assert always_on["demand_cost_per_year"] == pytest.approx(12 * 10 * (free - office) / 1000, abs=0.02)
        then = report["limits_held"]["limit_at_peak_watts"]
        assert ("No limit applied then" if then is None else f"The limit then was {power(then)}") in history
        peak_start = report["limits_held"]["peak_time"]
        held = {each.limit_watts for each in samples if peak_start <= each.time < peak_start + 60 * tariff[0][0]}
        assert then == (None if None in held else max(held))
        kwh = sum(each.office for each in samples if datetime.fromtimestamp(each.time, zone).date() >= first) / 60_000
        assert report["office"]["kwh"] == pytest.approx(kwh, abs=0.006)
        assert near(shown(history, "Office").removesuffix("h"), 1000 * kwh)

    # Now and History, on the last reading and the limit in force.
    now, (last,) = viewer.get("/").text, viewer.get(f"/api/history?start={host.time - 60}&points=1").json
    assert shown(now, "Office") == power(last["office"]) == power(loads[-1][1])
    if last["limit_watts"] is not None:
        assert f"of {power(last['limit_watts'])}" in now
    for limit in host.status.limits:
        if limit.active and limit.ends and limit.mean_watts is not None:
            since = limit.measured_since or limit.ends - 60 * limit.window_minutes
            for point in host.history.totals([since, host.time]):
                assert limit.mean_watts == pytest.approx(point.office + point.cluster, abs=1)

    # The preview and a report on the same load.
    times, watts = host.history.office_load(start, host.time)
    preview = compare(host.site, host.site, Load(times, watts, host.time), (), host.data, lambda _: None)
    recording = Recording(times, watts, host.time, 60, 0, 0, math.inf, (), zone, "", ())
    replay = build.simulated(host.site, recording, "", build.ReportOptions(), host.data)
    assert preview.after.peak_watts == replay.ways["wattherd"].peak_watts == replay.summary.peak_watts
    assert preview.after.work == pytest.approx(replay.ways["wattherd"].work / replay.ways["always_on"].work, abs=0.005)
    assert preview.after.nodes_over == sum(score.windows_over for score in replay.summary.limits)
    assert f"The highest {preview.peak_words.partition(' (')[0]} of" in history
