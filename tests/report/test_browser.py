"""History and the report in real Chromium. Each expected figure is worked out in a comment."""

import contextlib
import os
import re
import threading
import tomllib

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from tests.helpers import ROOT, need
from tests.host.rig import Rig
from tests.report.study import JOBS
from tests.tariffs.lab import SITE, at
from tests.web.standin import Web
from wattherd.site import parse_site
from wattherd.store.recorder import Recorder
from wattherd.store.records import Sample
from wattherd.web.auth.accounts import Accounts

pytestmark = pytest.mark.web
QUIET = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE_MS = 120_000
HALF_HOURS = SITE.replace("3000", "6000").replace("window_minutes = 15", "window_minutes = 30")
DEMAND = '[tariff]\ncurrency = "EUR"\n[tariff.demand]\nper_kw_month = 10\nwindow_minutes = 15\n'
QUARTERS = {
    "2026-02-10 14:00": 7410,  # with the next, a half hour of 6.4 kW
    "2026-02-10 14:15": 5390,
    "2026-02-18 10:15": 7010,  # across two half hours, so that only a rolling one has 7.01 kW
    "2026-02-18 10:30": 7010,
    "2026-03-01 23:00": 9000,  # a Sunday night
    "2026-03-03 09:00": 6200,
}
"""The building's draw, which is 3 kW at other times of these days. The cluster's part is 500 W throughout."""


@pytest.fixture(scope="module")
def browser():
    program = need("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=QUIET, chromium_sandbox=os.geteuid() != 0)
        yield launched
        launched.close()


@contextlib.contextmanager
def signed_in(browser, url, data, width=1280):
    faults, accounts = [], Accounts(data)
    page = browser.new_page(base_url=url, viewport={"width": width, "height": 800})
    page.set_default_timeout(PATIENCE_MS)
    page.on("console", lambda said: faults.append(said.text))
    accounts.add("ada", "manager")
    page.goto(f"/sign-in/{accounts.issue('ada', 'link')}")
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def with_site(browser, tmp_path_factory):
    """Gives the page of a host with the history above, whose limit was 5.5 kW in February, under any site file."""
    web = Web(tmp_path_factory.mktemp("host"), HALF_HOURS)
    draws = {at(time): watts for time, watts in QUARTERS.items()}
    samples = [
        Sample(time, 900, draws.get(time, 3000) - 500, 500, 1000, 2, 5500 if time < at("2026-03-01") else 6000, 2)
        for day in {at(time[:10]) for time in QUARTERS}
        for time in (day + 900 * n for n in range(96))
    ]
    with contextlib.closing(Recorder(web.host.data)) as recorder:
        recorder.write(samples, parse_site(HALF_HOURS))
    server = make_server("127.0.0.1", 0, web.app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with signed_in(browser, f"http://127.0.0.1:{server.port}", web.host.data) as page:

        def under(text):
            web.host.path.write_text(text)
            web.host.reload()
            return page

        yield under
    server.shutdown()


def figure(within, title):
    return within.locator(f"dt:text-is('{title}') + dd")


@pytest.mark.parametrize(
    ("site", "window", "peak"),
    [
        (HALF_HOURS + '[[limits]]\nwatts = 4000\nwindow_minutes = 60\nfrom = "22:00"\nto = "06:00"', "30", "6.4 kW"),
        (HALF_HOURS + DEMAND, "15", "7.41 kW"),
        (HALF_HOURS + "rolling = true", "rolling 30", "7.01 kW"),
    ],
    ids=["a night limit", "a bill on quarters", "a window that has just begun to roll"],
)
def test_februarys_peak_is_the_bills_and_stands_beside_the_limit_of_its_time(with_site, site, window, peak):
    page = with_site(site)
    page.goto("/history?span=month&date=2026-02-10")
    expect(page.get_by_role("heading", name=f"The highest {window}-minute mean of February 2026")).to_be_visible()
    expect(figure(page, "With control")).to_have_text(peak)
    expect(page.locator("#peaks")).to_contain_text("passed the limit of that time, 5.5 kW")
    expect(page.locator("#peaks")).to_contain_text("Readings cover 2 days of the 28 days")
    page.goto("/report")
    page.get_by_role("link", name="The last bill").click()
    expect(figure(page, "Peak with control")).to_have_text(peak)
    expect(page.locator(".report")).to_contain_text("passed the limit of that time, 5.5 kW")
    # The limit's line lies between the grid's lines as 5.5 kW does.
    zero, two = (float(re.findall(r" ([\d.]+)H", page.inner_html(".r-power"))[n]) for n in (0, 1))
    heights = set(re.findall(r"[M ][\d.]+ ([\d.]+)", page.locator("path.r-limit").get_attribute("d")))
    assert [2000 * (zero - float(y)) / (zero - two) for y in heights] == [pytest.approx(5500, abs=5)]


def test_a_month_and_its_hours_are_the_bills(with_site):
    page = with_site(HALF_HOURS + DEMAND + 'first_day = 15\ndays = "Mon-Fri"\nfrom = "08:00"\nto = "20:00"')
    page.goto("/history")
    expect(page.get_by_role("heading", name="15-minute mean of 15 Feb – 14 Mar 2026")).to_be_visible()
    expect(figure(page, "With control")).to_have_text("7.01 kW")  # not Sunday's 9 kW, nor 7.41 kW of the bill before
    page.goto("/report")
    page.get_by_role("link", name="This bill").click()
    expect(figure(page, "Peak with control")).to_have_text("7.01 kW")
    expect(figure(page, "Demand charge saved")).to_have_text("60.00 EUR")  # 0.5 kW less, at 10 EUR for 12 months


def test_other_limits_vary_the_billed_limit_and_not_the_breaker_before_it(with_site):
    page = with_site(HALF_HOURS.replace("[[limits]]\n", '[[limits]]\nwatts = 15000\n[[limits]]\nname = "Contract"\n'))
    page.goto("/report?from=2026-03-03&to=2026-03-03")
    page.get_by_role("button", name="Try other limits").click()
    heading = page.locator(".r-answer h2")
    expect(heading).to_have_text(re.compile(r'Set the limit "Contract" to [\d.]+ kW on 30-minute means'))
    assert float(re.search(r"([\d.]+) kW", heading.inner_text())[1]) <= 4.1  # the office's own: (5.7 + 2.5) / 2
    page.get_by_role("button", name="Preview and apply this limit").click()
    expect(page.locator("main li")).to_have_text([re.compile(r"Change the limit of 6 kW on 30-minute means")])


def test_the_preview_follows_a_solar_rule(with_site):
    page = with_site(HALF_HOURS + '[[rules]]\nkind = "solar"\n')
    page.goto("/limits")
    page.get_by_label("At most", exact=True).fill("7 kW")
    page.get_by_role("button", name="Preview the change").click()
    expect(figure(page, "Work done")).to_have_text("0%")  # this office never exports


def test_one_run_on_the_template_answers_the_first_question(browser, tmp_path):
    """The export has 24 half hours: 22 of 1 kW, one of 2.5 kW and one of 3.88 kW, which is 14.19 kWh."""
    kilowatts = [1] * 14 + [2.5, 3.88] + [1] * 8
    rows = [f"2026-03-02 {n // 2:02}:{n % 2 * 30:02},{each / 40}" for n, each in enumerate(kilowatts)]
    (tmp_path / "load.csv").write_text("\n".join(["Meter multiplier: 40", "time,power (kW)", *rows]))
    (tmp_path / "jobs.swf").write_text(JOBS)
    template = (ROOT / "host/wattherd/site/example.toml").read_text()
    with Rig(tmp_path, template, "--dry-run") as rig, signed_in(browser, rig.url, rig.data, width=375) as page:
        page.get_by_role("link", name="Report").click()
        page.get_by_role("link", name="What if").click()
        page.get_by_role("link", name="Enter the tariff").click()
        for label, text in {"Currency": "EUR", "Price of a kWh": "0.25", "Demand charge for a kW": "12.5"}.items():
            page.get_by_label(label).fill(text)
        page.get_by_role("button", name="Save the tariff").click()
        page.get_by_label("Meter export").set_input_files(tmp_path / "load.csv")
        page.get_by_text("add a job list").click()
        page.get_by_label("Job list in SWF").set_input_files(tmp_path / "jobs.swf")
        page.get_by_role("button", name="Make the report").click()
        expect(page.locator(".r-read .r-warning")).to_contain_text(["give “Scale” in the form"])
        assert "--" not in page.inner_text(".report")
        for paper in ("A4", "Letter"):
            assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1

        page.get_by_label("Meter export").set_input_files(tmp_path / "load.csv")
        page.get_by_label("Scale").fill("40")
        page.get_by_role("button", name="Make the report").click()
        first, second = (page.locator(".report > section").nth(n) for n in (0, 1))
        expect(figure(first, "Energy drawn")).to_have_text("14.2 kWh")
        expect(figure(first, "Highest interval")).to_have_text("3.88 kW")
        expect(figure(first, "Period")).to_have_text("12 h")
        expect(first.locator("svg path.r-office")).to_be_visible()
        limit = re.fullmatch(r"Set the limit to ([\d.]+) kW on 30-minute means", second.locator("h2").inner_text())[1]
        # Eight nodes take 656 W, or 12.8 W when off, so at best 0.6432 kW × 12.5 EUR × 12 = 96.48 EUR is saved.
        assert 90 < float(figure(second, "Demand charge saved").inner_text().removesuffix(" EUR")) <= 96.48
        expect(figure(second, "Peak without")).to_have_text("4.54 kW")
        across = [float(dot.get_attribute("cx")) for dot in page.locator(".r-sweep circle").all()]
        assert (max(across) - min(across) > 170, page.evaluate("document.documentElement.scrollWidth")) == (True, 375)

        page.get_by_role("button", name="Preview and apply this limit").click()
        page.get_by_role("button", name="Save and apply").click()
        expect(page.get_by_label("At most", exact=True)).to_have_value(f"{limit} kW")
    saved = tomllib.loads((tmp_path / "site.toml").read_text())
    assert saved["limits"] == [{"watts": round(1000 * float(limit)), "window_minutes": 30}]
    assert saved["tariff"]["demand"] == {"per_kw_month": 12.5, "window_minutes": 30}
