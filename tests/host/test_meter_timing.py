"""What is said of a meter's timing."""

import json

import pytest

from tests.helpers import wattherd
from tests.host.rig import SITE
from wattherd.check.advice import site_warnings
from wattherd.control.messages import MeterFinding, MeterTiming
from wattherd.model.describe import describe_finding
from wattherd.site import parse_site

TEXT = SITE.replace("METER_URL", "http://127.0.0.1:9/").replace("sample_seconds = 0.2", "")
SLOW = MeterTiming(delay_seconds=19.7, refresh_seconds=60.2)


@pytest.mark.parametrize(
    ("finding", "words"),
    [
        ((SLOW, "learnt", False, 123), "a new value every 60 s, 20 s late (learnt); this costs the nodes about 120 W"),
        ((SLOW, "assumed"), "a new value every 60 s; its delay is not known (assumed: 20 s late)"),
        ((MeterTiming(), "assumed"), "its delay is not known"),
        ((MeterTiming(), "learnt", True), "prompt (learnt); windows are booked from its energy counter"),
        ((MeterTiming(average_seconds=30), "stated"), "averaged over 30 s (stated in the site file)"),
    ],
)
def test_the_words_tell_learnt_from_stated_and_assumed(finding, words):
    assert describe_finding(MeterFinding("mains", *finding)) == words


@pytest.mark.parametrize(
    ("window", "timing", "source", "words"),
    [
        (0, SLOW, "learnt", "can hide a jump of the load for 79.9 s, and the 1 kW limit on every reading can be"),
        (5, SLOW, "stated", "so the 1 kW limit on 5-minute means may be exceeded"),
        (15, SLOW, "learnt", None),
        (0, MeterTiming(delay_seconds=30), "assumed", None),
        (0, MeterTiming(), "learnt", None),
    ],
)
def test_a_meter_that_is_too_slow_for_a_limit_is_warned_of(window, timing, source, words):
    site = parse_site(TEXT.replace("watts = 1000", f"watts = 1000\nwindow_minutes = {window}"))
    warnings = site_warnings(site, [MeterFinding("office", timing, source)])
    assert [words in warning for warning in warnings] == [True] * bool(words)


def test_check_says_when_nothing_is_known(tmp_path):
    (tmp_path / "site.toml").write_text(TEXT)
    trials = json.loads(wattherd("check", "--json", "--data", "data", cwd=tmp_path).stdout)["trials"]
    unknown = "nothing is known yet, as no host has run on data"
    assert {"subject": "timing of office", "result": "note", "text": unknown} in trials


def test_check_gives_a_stated_timing_and_warns_of_it_before_any_host_has_run(tmp_path):
    (tmp_path / "site.toml").write_text(TEXT.replace("timeout_seconds = 5", "delay_seconds = 20"))
    printed = wattherd("check", "--data", "data", cwd=tmp_path).stdout
    assert "timing of office: 20 s late (stated in the site file)" in printed
    assert "Meter office (20 s late) can hide a jump of the load for 30 s" in printed
