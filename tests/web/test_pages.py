"""What the pages and exports say."""

import csv
import datetime
import io
import json
import re
from zoneinfo import ZoneInfo

import pytest

from tests.helpers import ROOT
from tests.store.fill import fill
from tests.web.standin import NOON, SITE, Web
from wattherd.common.formatting import power
from wattherd.model.cloud_status import CloudStatus, InstanceStatus, PoolStatus
from wattherd.model.describe import why_work_waits
from wattherd.model.interfaces import BoardHealth
from wattherd.site.tariffs import DemandCharge
from wattherd.store.recorder import Recorder
from wattherd.store.records import AuditRecord, DecisionRecord, Sample
from wattherd.tariffs.peaks import PeakRule
from wattherd.web.api.history import safe_cell
from wattherd.web.pages.history import calendar_period

MARKUP = "<img src=x onerror=alert(1)>"
PAGES = ["/", "/limits", "/overrides", "/history", "/history/log", "/jobs", "/devices", "/account"]


def record(web, records):
    recorder = Recorder(web.host.data)
    recorder.write(records, web.host.site)
    recorder.close()


def rows(reply):
    return list(csv.DictReader(io.StringIO(reply.data.decode("utf-8-sig"))))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    fill(folder / "data", NOON, 2)
    return Web(folder).as_("viewer")


def test_the_verdict_and_what_needs_a_person_come_first(web, manager):
    words = re.sub(r"<[^>]*>", "", manager.get("/").text)
    assert re.search(r"Safe: within the limit\s+2 of 6 kW; 0 of 12 nodes running", words)
    web.host.alarms = {"node:pc07": "pc07 does not wake"}
    page = manager.get("/").text
    assert (
        page.index("pc07 does not wake") < page.index("needs attention") < page.index(">pc07<") < page.index(">pc01<")
    )
    web.host.time += 3600
    web.host.measure(9000)
    assert "Heading over the limit" in manager.get("/").text
    web.host.status = web.host.status._replace(building_watts=None, office_watts=None)
    assert "The load is unknown" in manager.get("/").text
    web.host.turning = False
    assert "Control has stopped" in manager.get("/").text
    assert web.stranger().get("/healthz").status_code == 503


def test_many_nodes_come_in_pages_and_can_be_searched(tmp_path):
    viewer = Web(tmp_path, SITE.replace("pc[01-12]", "pc[0001-1000]")).as_("viewer")
    names = [re.findall(r">(pc\d+)<", viewer.get(f"/?{query}").text) for query in ("", "page=99", "find=PC077")]
    assert [(found[0], len(found)) for found in names] == [("pc0001", 60), ("pc0961", 40), ("pc0770", 10)]


def test_the_huge_budget_of_a_windows_last_moment_is_not_shown(tmp_path):
    web = Web(tmp_path, SITE.replace("[[bands]]\nup_to_watts = 5800\nnodes = 12\n", ""))
    web.host.status = web.host.status._replace(budget_watts=486_400, reason="the limit leaves 486.4 kW")
    state = web.as_("viewer").get("/").text.partition('id="power"')[0]
    assert ("All it needs" in state, "486" in state) == (True, False)


def test_nodes_are_grouped_so_that_a_reason_is_said_once(web, manager):
    nodes = [node._replace(state="stopped", heading=None, reason="no work waits") for node in web.host.status.nodes]
    for n, duty in ((4, 0.25), (9, 0.5)):
        nodes[n] = nodes[n]._replace(state="running", duty=duty, reason="slowed: the cap")
    web.host.status = web.host.status._replace(nodes=tuple(nodes))
    found = re.findall(r"Slowed: the cap|No work waits|(?<=>)pc\d+(?=<)|\d+% duty", manager.get("/").text)
    assert found[:7] == ["Slowed: the cap", "pc05", "25% duty", "pc10", "50% duty", "No work waits", "pc01"]
    assert len(found) == 16


def test_cloud_costs_show_on_the_pages_and_in_the_metrics(web, manager):
    assert "Cloud" not in manager.get("/").text
    pool = PoolStatus("burst", 5, 0, 4, today_usd=1.2, month_usd=14.1, month_saved_usd=22.4, reason="work waits")
    rented = InstanceStatus("cloud1", "burst", "pending", "up", "", "c6i.large", "", "spot", 0.0312, 0.42, (), "job 1")
    web.host.cloud = CloudStatus("1 cloud instance", 0.0312, 1.2, 14.1, 22.4, (pool,), (rented,))
    shown = r"1 cloud instance.*\$1.20 of \$5.00.*\$14.10<.*cloud1.*Starting.*c6i.large, spot<.*\$0.031.*\$0.42"
    assert re.search(shown, manager.get("/").text, re.DOTALL)
    assert 'wattherd_cloud_hourly_usd{pool="burst"} 0.0312\n' in manager.get("/metrics").text
    manager.post("/jobs", {"command": "true"})
    web.host.jobs.jobs["1"] = web.host.jobs.jobs["1"]._replace(cost_usd=0.42, saved_usd=1.1)
    for path in ("/jobs", "/jobs/1"):
        assert "Cloud cost $0.42, saved $1.10 against on-demand." in manager.get(path).text


def test_users_text_stays_text_everywhere(tmp_path):
    web = Web(tmp_path, SITE.replace("Materials lab", MARKUP).replace("[[limits]]", f'[[limits]]\nname = "{MARKUP}"'))
    manager = web.as_("manager")
    manager.post("/jobs", {"command": MARKUP, "name": MARKUP})
    manager.post("/overrides", {"kind": "pause", "minutes": 5, "note": MARKUP})
    manager.post("/account/tokens", {"label": MARKUP})
    web.host.jobs.logs["1"], web.host.alarms = b"</pre>" + MARKUP.encode(), {"x": MARKUP}
    web.host.boards = (BoardHealth("rack", 1, MARKUP, MARKUP, (MARKUP,)),)
    record(web, [DecisionRecord(NOON - 5, "start", "pc01", "", MARKUP), AuditRecord(NOON, "ada", MARKUP)])
    for path in (*PAGES, "/jobs/1", f"/history?node={MARKUP}", f"/jobs/{MARKUP}"):
        page = manager.get(path).text
        assert ("&lt;img" in page, "<img" in page) == (True, False), path
    assert manager.get("/jobs/1/log.txt").mimetype == "text/plain"


@pytest.mark.parametrize("size", [10, 2**20, 2**20 + 7, 5 * 2**20 + 123_456])
def test_a_long_log_shows_its_end(web, manager, size):
    manager.post("/jobs", {"command": "true"})
    web.host.jobs.logs["1"] = log = b"." * size + b"\n10%\r\x1b[32m100%\x1b[0m\r\nthe end \xff"
    page = manager.get("/jobs/1").text
    assert "..\n100%\nthe end \ufffd</pre>" in page
    assert len(page) < 70_000
    assert manager.get("/jobs/1/log.txt").data == log


def test_pages_work_with_no_history_and_refuse_bad_queries(web):
    viewer = web.as_("viewer")
    assert [viewer.get(path).status_code for path in PAGES if path != "/history/log"] == [200] * 7
    for query in (
        "/history?date=0001-01-01",
        "/history?span=x",
        "/api/history?start=nan",
        "/api/audit?before=" + "9" * 30,
    ):
        assert viewer.get(query).status_code == 400, query


def test_history_shows_each_span_with_the_months_peak(recorded):
    peaks = recorded.get(f"/api/history/peaks?start={NOON - 3 * 86400}&window_minutes=30").json
    assert peaks["building"]["watts"] == pytest.approx(5880)
    for span, title in {
        "day": "Wed 4 Mar 2026",
        "week": "2 Mar – 8 Mar 2026",
        "month": "March 2026",
        "year": "2026",
    }.items():
        page = recorded.get(f"/history?span={span}").text
        assert f"<b>{title}</b>" in page
        assert "Limit 6 kW" in page
        assert "With control</dt><dd>5.88 kW" in page
        assert f"Without control</dt><dd>{power(peaks['uncontrolled']['watts'])}" in page
    assert "Nothing was measured" in recorded.get("/history?date=2020-01-01").text


def test_every_decision_can_be_reached(recorded):
    exported = rows(recorded.get(f"/api/decisions.csv?start={NOON - 2 * 86400}"))
    assert len(exported) == 2 * 2 * 288
    older = re.search(r'href="([^"#]+)#decisions">Older', recorded.get("/history").text)[1]
    assert exported[30]["time"][11:19] == re.search(r'class="time">([\d:]+)<', recorded.get(older).text)[1]


def test_the_power_export_has_one_row_for_each_window(recorded):
    exported = rows(recorded.get(f"/api/history.csv?start={NOON - 86400 + 100}&step_minutes=30"))
    assert (len(exported), exported[0]["time"]) == (48, "2026-03-03T13:00:00+01:00")
    assert max(float(row["building_watts"]) for row in exported) == 5880


def test_the_charts_label_has_the_present_limit(web, manager):
    record(web, [Sample(NOON - ago, 10, 400, 900, 900, limit_watts=5000) for ago in range(3000, 0, -10)])
    assert re.findall(r">(Limit \d kW)</text>", manager.get("/?span=24h").text) == ["Limit 6 kW"]


def test_a_gap_in_the_readings_is_a_gap_in_the_chart(web, manager):
    record(web, [Sample(NOON - ago, 10, -400, 900, 900) for ago in (*range(3000, 2000, -10), *range(1000, 0, -10))])
    page = manager.get("/?span=1h").text
    assert re.search(r'class="office area"[^>]* d="([^"]+)"', page)[1].count("M") == 2
    assert ">-1 kW</text>" in page


def test_the_days_on_which_clocks_change_have_23_and_25_hours():
    for day, hours in ((datetime.date(2024, 3, 31), 23), (datetime.date(2024, 10, 27), 25)):
        start, end = calendar_period("day", day, PeakRule(DemandCharge(), ZoneInfo("Europe/Berlin"))).edges
        assert end - start == hours * 3600


def test_no_cell_is_a_formula(web, manager):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1", "a;=1", 'a;"=1', "a\n=1", "\uff1d1"]
    record(web, [DecisionRecord(NOON - 5, "start", text, text, text) for text in texts])
    reply = manager.get("/api/decisions.csv")
    assert len(rows(reply)) == len(texts)
    for separator in ",;\t":
        cells = [each for line in csv.reader(io.StringIO(reply.text), delimiter=separator) for each in line]
        assert not [each for each in cells if each.strip(' "').startswith(tuple("=+-@\uff1d"))]
    assert safe_cell(-36.04) == -36


def test_metrics_are_well_formed_and_leave_out_the_unknown(tmp_path):
    web = Web(tmp_path, SITE.replace("[[limits]]", "[[limits]]\nname = 'a\\b'"))
    viewer = web.as_("viewer")
    lines = [line for line in viewer.get("/metrics").text.splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r'wattherd_\w+(\{(\w+="([^"\\]|\\[\\"n])*",?)+\})? -?[\d.e+]+', line) for line in lines)
    known = {"wattherd_office_watts 2000.0", "wattherd_control_up 1.0", 'wattherd_tasks{state="waiting"} 0.0'}
    assert known <= set(lines)
    web.host.status = web.host.status._replace(office_watts=None)
    assert "\nwattherd_office_watts " not in viewer.get("/metrics").text


def test_the_docs_list_every_api_route_with_its_role_and_every_metric(web, manager):
    docs, paths = (ROOT / "docs" / "reference.md").read_text(), manager.get("/api/openapi.json").json["paths"]
    routes = {(verb.upper(), path, each["x-role"]) for path in paths for verb, each in paths[path].items()}
    assert set(re.findall(r"^\| `([A-Z]+) (/\S+)` \| (\w+) \|", docs, re.MULTILINE)) == routes
    listed = re.findall(r"`(\w+)`(?=[^|]*\|$)", docs.partition("| Labels |")[2], re.MULTILINE)
    assert set(listed) == set(re.findall(r"# TYPE wattherd_(\w+)", manager.get("/metrics").text))


def test_openapi_describes_every_api_route(web, manager):
    described = manager.get("/api/openapi.json").json
    for rule in web.app.url_map.iter_rules():
        if rule.rule.startswith("/api/"):
            path = re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule.rule)
            for method in rule.methods - {"HEAD", "OPTIONS"}:
                assert described["paths"][path][method.lower()]["summary"]
    used = set(re.findall(r'#/components/schemas/(\w+)"', json.dumps(described)))
    assert used <= set(described["components"]["schemas"])
    assert set(described["components"]["schemas"]["MeterState"]["properties"]) == set(
        manager.get("/api/meters").json[0]
    )


def test_openapi_describes_empty_replies_lists_in_queries_and_files(manager):
    paths = manager.get("/api/openapi.json").json["paths"]
    reply = paths["/api/nodes/{nodes}/hold"]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
    assert manager.api("POST", "/api/nodes/pc01/hold", {"state": "auto"}).json == {}
    assert reply["anyOf"][1] == {"type": "object", "maxProperties": 0}
    assert [each["name"] for each in paths["/api/jobs"]["get"]["parameters"] if "explode" in each] == ["state"]
    for path, media in (
        ("/api/jobs/files", "application/octet-stream"),
        ("/api/reports/upload", "multipart/form-data"),
    ):
        assert list(paths[path]["post"]["requestBody"]["content"]) == [media]


def test_openapi_has_every_field_of_the_status(manager):
    manager.api("POST", "/api/overrides", {"kind": "pause", "minutes": 5})
    schemas, status = manager.get("/api/openapi.json").json["components"]["schemas"], manager.get("/api/status").json
    assert set(schemas["StatusReply"]["required"]) == set(status)
    for key in ("limits", "nodes", "overrides", "meters", "meter_findings"):
        name = schemas["StatusReply"]["properties"][key]["items"]["$ref"].rpartition("/")[2]
        assert set(schemas[name]["required"]) == set(status[key][0]), key
    report = schemas["ReportReply"]
    assert ("work_pct" in report["properties"], "work_pct" in report["required"]) == (True, False)


@pytest.mark.parametrize(("code", "is_at_limit"), [("limit", True), ("bands", True), ("cap", False), ("room", False)])
def test_the_code_and_not_the_words_say_that_the_building_is_at_its_limit(web, code, is_at_limit):
    reason = "" if is_at_limit else f"a band and {web.host.status.limits[0].name}"
    nodes = tuple(node._replace(reason=reason) for node in web.host.status.nodes)
    status = web.host.status._replace(reason=reason, reason_code=code, budget_watts=500, nodes=nodes)
    assert why_work_waits(web.host.site, status).startswith("the building is at its limit") == is_at_limit


def test_bad_requests_get_a_sentence(manager):
    headers = {"X-CSRF-Token": manager.csrf()}
    for body, status, cause in (
        (b"{", 400, "invalid json"),
        (b'{"kind": "pause", "minuts": 5}', 400, 'did you mean "minutes"'),
        (b'{"kind": "cap", "minutes": 5, "watts": "5 kWh"}', 400, "amount of energy"),
        (b" " * 1_000_001, 413, "1,000,000 bytes"),
    ):
        reply = manager.client.post("/api/overrides", data=body, headers=headers)
        assert (reply.status_code, cause in reply.json["error"]) == (status, True), reply.json
