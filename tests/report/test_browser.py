"""From an upload to a printed page, in real Chromium."""

import os
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers import need
from tests.host.rig import Rig
from tests.report.study import JOBS, TARIFF, office_csv
from tests.tariffs.lab import SITE
from tests.web.test_browser import QUIET
from wattherd.web.auth.accounts import Accounts

pytestmark = pytest.mark.web
METER = 'measures = "office"\ndriver = "http"\nurl = "METER_URL"\nfield = "watts"'


def test_an_upload_becomes_a_report_that_fits_a_phone_and_one_sheet(tmp_path):
    program, faults = need("chromium"), []
    (tmp_path / "load.csv").write_text(office_csv())
    (tmp_path / "jobs.swf").write_text(JOBS)
    site = SITE.replace('measures = "office"', METER) + TARIFF
    with Rig(tmp_path, site, "--dry-run") as rig, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET, chromium_sandbox=os.geteuid() != 0)
        page = browser.new_page(base_url=rig.url, viewport={"width": 375, "height": 800})
        page.set_default_timeout(120_000)
        page.on("console", lambda said: faults.append(said.text))
        accounts = Accounts(rig.data)
        accounts.add("ada", "manager")
        page.goto(f"/sign-in/{accounts.issue('ada', 'link')}")
        page.get_by_role("link", name="Report").click()
        page.get_by_role("link", name="What if").click()
        page.get_by_label("Meter export").set_input_files(tmp_path / "load.csv")
        page.get_by_text("add a job list").click()
        page.get_by_label("Job list in SWF").set_input_files(tmp_path / "jobs.swf")
        page.get_by_role("button", name="Make the report").click()
        expect(page.get_by_role("heading", name="Assumptions")).to_be_visible(timeout=300_000)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        for paper in ("A4", "Letter"):
            assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1
        browser.close()
    assert faults == []
