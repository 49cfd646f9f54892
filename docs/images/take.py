"""Takes the manual's pictures: the first page near the end of the demo's day, and a report. It needs Chromium.

python docs/images/take.py
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from wattherd.demo import office, play

SECONDS = 240
TAKEN_AT = re.compile(r", (1[7-9]|2\d):")
QUIET = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
SITE = """\
site = { name = "Materials lab", sample_seconds = 60 }
meters = [{ name = "mains", measures = "office" }]
limits = [{ watts = 6000, window_minutes = 30 }]
nodes = [{ name = "pc[01-24]", idle_watts = 60, full_watts = 130 }]
tariff = { currency = "EUR", price_per_kwh = 0.25, demand = { per_kw_month = 12.5, window_minutes = 30 } }
"""


def take_now(browser):
    with play.day(SECONDS, "127.0.0.1:0") as day:
        page = browser.new_page(viewport={"width": 1440, "height": 1240})
        page.goto(day.link())
        expect(page.locator("#clock")).to_contain_text(TAKEN_AT, timeout=1000 * SECONDS)
        page.screenshot(path=Path(__file__).with_name("now.png"))


def two_weeks():
    """Yield the rows of an export of the demo's office, which stays shut at weekends."""
    generator = random.Random(1)
    for quarter in range(14 * 96):
        time = MONDAY + timedelta(minutes=15 * quarter)
        watts = office.office_watts(time.timestamp() if time.weekday() < 5 else 0, generator)
        yield f"{time.isoformat()},{watts:.0f}\n"


def take_report(browser, folder):
    (folder / "site.toml").write_text(SITE)
    (folder / "export.csv").write_text("time,watts\n" + "".join(two_weeks()))
    report = ["report", "--load", "export.csv", "-o", "report.html"]
    subprocess.run([sys.executable, "-m", "wattherd", *report], cwd=folder, check=True)
    page = browser.new_page(viewport={"width": 1100, "height": 968})
    page.goto((folder / "report.html").as_uri())
    page.screenshot(path=Path(__file__).with_name("report.png"))


def main():
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        program, sandbox = shutil.which("chromium"), os.geteuid() != 0
        browser = playwright.chromium.launch(executable_path=program, args=QUIET, chromium_sandbox=sandbox)
        take_report(browser, Path(folder))
        take_now(browser)


if __name__ == "__main__":
    main()
