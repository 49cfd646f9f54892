"""The page and the API say only what is known."""

import contextlib

from tests.store import fill
from tests.web.standin import NOON, SITE, Web
from wattherd.control.messages import MeterFinding, MeterTiming
from wattherd.model.overrides import Override
from wattherd.store.recorder import Recorder


def set_limit(web, **figures):
    web.host.status = web.host.status._replace(limits=(web.host.status.limits[0]._replace(**figures),))


def test_a_mean_says_since_when_it_was_measured(web, manager):
    set_limit(web, mean_watts=400, measured_since=NOON + 1200)
    assert "<dt>Mean since 13:20</dt><dd>400 W</dd>" in manager.get("/").text
    assert manager.get("/api/status").json["limits"][0]["mean_title"] == "mean since 13:20"


def test_a_paused_site_can_be_heading_over(web, manager):
    web.host.add_override(Override("pause", "ada", NOON + 600))
    set_limit(web, forecast_watts=6500)
    assert "Heading over the limit, and not under control" in manager.get("/").text
    assert manager.get("/api/status").json["limits"][0]["verdict"] == "heading over the limit"


def test_a_meters_timing_is_on_devices_in_the_api_and_in_the_metrics(web, manager):
    learnt = MeterFinding("office", MeterTiming(20, 60), "learnt", reserve_watts=120)
    web.host.status = web.host.status._replace(meter_findings=(learnt, learnt._replace(name="b", source="assumed")))
    assert "a new value every 60 s, 20 s late (learnt); this costs" in manager.get("/devices").text
    found = manager.get("/api/status").json["meter_findings"][0]
    assert found["timing"] == {"delay_seconds": 20, "refresh_seconds": 60, "average_seconds": 0}
    delays = [line for line in manager.get("/metrics").text.splitlines() if line.startswith("wattherd_meter_delay")]
    assert delays == ['wattherd_meter_delay_seconds{meter="office"} 20.0']


def test_history_names_the_time_in_which_a_new_windows_peak_rests_on_minutes(tmp_path):
    web = Web(tmp_path, SITE.replace("window_minutes = 30", "window_minutes = 30\nrolling = true"))
    viewer = web.as_("viewer")
    with contextlib.closing(Recorder(web.host.data)) as recorder:
        recorder.write([fill.sample(time, 60) for time in range(int(NOON) - 7200, int(NOON), 60)], fill.SITE)
        assert "From 11:00 to 13:00 the windows are worked out from means of 60 s" in viewer.get("/history").text
        recorder.catch_up(web.host.site)
    page = viewer.get("/history").text
    assert ("worked out from means" in page, "With control" in page) == (False, True)
