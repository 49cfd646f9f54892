"""The report on the web page, with its real background process."""

import dataclasses
import io
import re
import tempfile

import pytest

from tests.helpers import until
from tests.report.study import JOBS, TARIFF, office_csv
from tests.store.fill import fill
from tests.tariffs.lab import SITE
from tests.web.standin import NOON, Web
from wattherd.control.messages import MeterFinding, MeterTiming
from wattherd.loads import LoadOptions, parse_load
from wattherd.report import build
from wattherd.simulation import Load
from wattherd.site import parse_site
from wattherd.web.api import reports
from wattherd.web.api.reports import UploadQuery
from wattherd.web.previews import compare


@pytest.fixture
def web(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return Web(tmp_path, SITE + TARIFF)


def upload(visitor, text, name="load.csv", **fields):
    return visitor.post("/report/exports", {"load": (io.BytesIO(text.encode()), name), **fields}, follow=False).location


def ended(visitor, address):
    path = address.replace("/report/exports", "/api/reports")
    return until(lambda: (study := visitor.get(path).json)["state"] in ("done", "failed") and study, "the report", 300)


def test_a_large_upload_gives_the_report_and_leaves_no_file(web, tmp_path):
    user, text = web.as_("user"), office_csv().replace("watts", "value") + "\n" * 1_100_000
    address = upload(user, text, "../<b>.csv", unit="W", jobs=(io.BytesIO(JOBS.encode()), "jobs.swf"))
    result = ended(user, address)["result"]
    assert (result["office"]["peak_watts"], result["ways"]["always_on"]["waits"]["jobs"]) == (3000, 2)
    for page in (web.as_("viewer").get(address), user.get(f"{address}?download")):
        assert re.search(r"(Set the limit to|Keep the limit at) \d", page.text)
        assert "is from &lt;b&gt;.csv" in page.text
    assert "attachment" in page.headers["Content-Disposition"]
    until(lambda: not list((tmp_path / "tmp").iterdir()), "the upload to be removed")


def test_a_file_that_is_no_export_gets_its_cause_and_a_newer_one_replaces_an_older(web):
    user = web.as_("user")
    first, second = upload(user, office_csv()), upload(user, "Dear customer", "letter.txt")
    assert "A newer report" in ended(user, first)["error"]
    assert ended(user, second)["error"].startswith("letter.txt: ")
    assert "Try again" in user.get(second).text


def test_an_upload_is_read_in_the_encoding_that_the_form_names(web):
    user, data = web.as_("user"), "time,Wartość brutto €\n2024-01-01 00:00,1\n".encode("cp1250")
    form = {"load": (io.BytesIO(data), "load.csv"), "encoding": "cp1250"}
    assert '"Wartość brutto €"' in ended(user, user.post("/report/exports", form, follow=False).location)["error"]


def test_a_wrong_form_is_refused_at_once(web, monkeypatch):
    user = web.as_("user")
    assert "choose a file" in user.post("/report/exports").text
    for fields, cause in (({"unit": "hp"}, "must be one of"), ({"timezone": "Berlin"}, "Europe/Berlin")):
        assert cause in user.get(upload(user, office_csv(), **fields)).text
    monkeypatch.setattr(reports, "MAX_UPLOAD_BYTES", 100)
    assert user.post("/report/exports", {"load": (io.BytesIO(b"x" * 200), "a")}).status_code == 413
    assert user.get("/report/exports/none").status_code == 404


def test_an_upload_plays_the_learnt_meter_and_the_forms_fields(web):
    web.host.status = web.host.status._replace(meter_findings=(MeterFinding("office", MeterTiming(20, 90), "learnt"),))
    user = web.as_("user")
    assert "a delay of 20 s, no averaging (learnt by the host)" in user.get("/report/exports").text
    (meter,) = ended(user, upload(user, office_csv(), meter_delay="45", meter_refresh=""))["result"]["meters"]
    assert (meter["delay_seconds"], meter["refresh_seconds"]) == (45, 90)
    assert list(meter["sources"].values()).count("learnt") == 2
    assert "600" in user.get(upload(user, office_csv(), meter_delay="601")).text


@pytest.mark.parametrize("more", ['[[rules]]\nkind = "solar"\nimport_watts = 1500\n', "follow_bill = true\n"])
def test_the_preview_and_the_report_give_the_same_answer(tmp_path, more):
    plain, site = (parse_site(SITE.replace("3000", "2000") + text) for text in ("", more))
    recording = parse_load(office_csv().encode(), "load.csv", site.settings.zone, LoadOptions())
    findings = (MeterFinding("office", MeterTiming(60), "learnt"),)
    summary = build.simulated(site, recording, "", build.ReportOptions(meter_findings=findings), tmp_path).summary
    load = Load(recording.times, recording.watts, recording.end)
    preview = compare(plain, site, load, findings, tmp_path, lambda _: None)
    (score,) = summary.limits
    assert preview.after.work == summary.always_on_work_pct / 100 != preview.before.work
    assert (preview.after.peak_watts, preview.after.nodes_over, preview.after.office_over) == (
        summary.peak_watts,
        score.windows_over,
        score.office_windows_over,
    )
    assert "a delay of 60 s" in preview.notes[0]


def save_tariff(manager, **fields):
    revision = re.search(r'name="revision" value="(\w+)"', manager.get("/report/tariff").text)[1]
    form = {"revision": revision, "currency": "EUR", "charge": "12.5", "window_minutes": "30", "first_day": "1"}
    return manager.post("/report/tariff", form | {"days": list(range(7))} | fields).text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[tariff.demand]  # from the bill\nper_kw_year = 90\nratchet = 0.5\n",
        '[tariff]\ncarbon_g_per_kwh = 400\nprice_per_kwh = 2\n[[tariff.periods]]\ndays = "Sun"\nprice_per_kwh = 1\n',
        "[tariff]\ndemand = { per_kw_month = 3, ratchet = 0.5 }\n",
        "[tariff]\ndemand.per_kw_month = 3\n[[bands]]\nup_to_watts = 1\nnodes = 1\n",
    ],
)
def test_the_tariff_form_sets_its_keys_and_keeps_all_else(tmp_path, text):
    web = Web(tmp_path, SITE + text)
    before = web.host.site
    assert "The tariff is saved" in save_tariff(
        web.as_("manager"), price_per_kwh="0.25", days=[0, 1, 2, 3, 4], to="20:00"
    )
    tariff, demand = web.host.site.tariff, web.host.site.tariff.demand
    assert (tariff.currency, tariff.price_per_kwh, demand.per_kw_month, demand.per_kw_year) == ("EUR", 0.25, 12.5, None)
    assert (demand.window_minutes, demand.hours_words) == (30, "Mon-Fri from 00:00 to 20:00")
    assert (web.host.site.limits, web.host.site.bands) == (before.limits, before.bands)
    kept = ("# from the bill", "ratchet = 0.5", "carbon_g_per_kwh = 400", 'days = "Sun"')
    assert [line in web.host.path.read_text() for line in kept] == [line in text for line in kept]
    assert "changed the tariff" in web.host.notes[-1][1]


def test_a_wrong_or_stale_tariff_is_refused_by_its_field_and_stays_typed(web):
    manager, text = web.as_("manager"), web.host.path.read_text()
    for fields, words in (
        ({"first_day": "31"}, "“A bill begins on day” "),
        ({"price_per_kwh": "nan"}, "Price of a kWh: write a plain number"),
        ({"days": []}, "tick at least one"),
        ({"revision": "old"}, "has changed since"),
    ):
        page = save_tariff(manager, **fields)
        assert (words in page, 'value="12.5"' in page, web.host.path.read_text()) == (True, True, text)
    assert web.as_("user").post("/report/tariff").status_code == 403


def test_the_form_has_a_field_for_every_option_of_the_reader(web):
    names = {field.name.replace("columns", "column") for field in dataclasses.fields(LoadOptions)} | {"timezone"}
    page = web.as_("user").get("/report/exports").text
    assert {name for name in names if f'name="{name}"' not in page or name not in UploadQuery.model_fields} == set()


def test_a_real_period(web):
    viewer = web.as_("viewer")
    assert "Upload a meter export" in viewer.get("/report").text
    fill(web.host.data, NOON, 1)
    page = viewer.get("/report?from=2026-03-03&to=2026-03-04").text
    assert all(words in page for words in ("measured", "Demand charge saved", "Night timetable"))
    assert viewer.get("/api/report").json["ways"]["wattherd"]["peak_watts"] == pytest.approx(5880)
    assert "<style>" in viewer.get("/report.html").text
    assert viewer.get("/report?from=yesterday").status_code == 400
    user = web.as_("user")
    assert 'name="meter_refresh"' in user.get("/report").text
    address = user.post("/report/sweep", {"from": "2026-03-04", "meter_refresh": "120"}, follow=False).location
    assert len(ended(user, address)["result"]["sweep"]["trials"]) > 5
    assert "For the other limits only. Meter office: played with a new value every 2 min" in user.get(address).text
