"""The page in real Chromium, on a real host with real nodes and jobs."""

import contextlib
import os
import re
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers import ROOT, need, until
from tests.host.rig import SITE, Rig
from tests.store import fill
from wattherd.store.recorder import Recorder
from wattherd.web.auth.accounts import Accounts

pytestmark = pytest.mark.web
PASSWORD = "four plain words here"
PATIENCE_MS = 120_000
AXE = ROOT / ".tools" / "axe-core" / "axe.min.js"
QUIET = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    program = need("chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=QUIET, chromium_sandbox=os.geteuid() != 0)
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def rig(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    (folder / "data").mkdir()
    now = int(time.time())
    with contextlib.closing(Recorder(folder / "data")) as recorder:  # two hours, so that a preview is soon done
        recorder.write([fill.sample(moment, 10) for moment in range(now - 7200, now, 10)], fill.SITE)
    with Rig(folder, "# Our lab.\n" + SITE.replace("watts = 1000", "watts = 6000  # the contract")) as running:
        yield running


@pytest.fixture
def visit(browser, rig):
    """Opens a browser as someone. A console error, or a request to another host, fails the test."""
    contexts, faults = [], []

    def open_as(role=None, expected=None):
        contexts.append(browser.new_context(base_url=rig.url, viewport={"width": 1440, "height": 900}))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda said: (expected and re.search(expected, said.text)) or faults.append(said.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith((rig.url, "data:")) or faults.append(sent.url))
        page.on("dialog", lambda question: question.accept())
        if role:
            accounts = Accounts(rig.data)
            if role not in [user.name for user in accounts.users()]:
                accounts.add(role, role)
            page.goto(f"/sign-in/{accounts.issue(role, 'link')}")
        return page

    yield open_as
    for context in contexts:
        context.close()
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def go(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()


def tab_to(page, name):
    """Presses Tab until the control of that name has the focus, which must show at every step."""
    look = """() => {
        const e = document.activeElement;
        return [(e.labels?.[0] ?? e).textContent.trim(), getComputedStyle(e).outlineStyle, e.type];
    }"""
    for _ in range(80):
        page.keyboard.press("Tab")
        text, outline, kind = page.evaluate(look)
        assert outline != "none" or kind in ("time", "date"), f"the focus does not show on {text[:40]}"
        if text.startswith(name):
            return
    pytest.fail(f"Tab never reached {name}")


def test_from_the_printed_link_to_signing_in_with_a_password(rig, visit):
    page = visit()
    page.goto(until(lambda: re.search(r"http\S+/sign-in/\S+", rig.log))[0])
    expect(page.get_by_role("region", name="State")).to_contain_text("of 6 kW; 0 of 2 nodes running")
    page.get_by_role("link", name="Choose a password").click()
    page.get_by_label("New password").fill(PASSWORD)
    page.get_by_label("The same again").fill(PASSWORD)
    press(page, "Save the password")
    expect(page.get_by_role("status")).to_contain_text("sign in as manager")
    press(page, "Sign out")
    page.wait_for_url("**/sign-in")
    page.goto("/history")
    page.get_by_label("Name").fill("manager")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("History")


def test_a_band_is_previewed_and_saved_and_a_node_stops(rig, visit, request):
    jobs = [rig.client.post("/api/jobs", {"command": ["sleep", "600"]})["id"] for _ in range(2)]
    request.addfinalizer(lambda: rig.client.post("/api/jobs/cancel", {"ids": jobs}))
    dashboard, page, before = visit("viewer"), visit("manager"), rig.site_path.read_text()
    expect(dashboard.get_by_role("region", name="State")).to_contain_text("2 of 2 nodes running")
    go(page, "Limits")
    press(page, "Add a band")
    page.get_by_label("Office up to").fill("6,5 kW")
    page.get_by_label("Nodes at most").fill("1")
    press(page, "Preview the change")
    expect(page.get_by_text("Add a band of 1 node with the office up to 6.5 kW")).to_be_visible()
    expect(page.locator("#replay")).to_contain_text(re.compile(r"Work done\s*[1-5]\d%\s*\d+% before"))
    assert rig.site_path.read_text() == before
    press(page, "Save and apply")
    expect(dashboard.locator(".group").filter(has_text="Stopped")).to_contain_text("band")
    expect(dashboard.get_by_role("region", name="State")).to_contain_text("1 of 2 nodes running")
    assert rig.site_path.read_text().replace("\n[[bands]]\nup_to_watts = 6500\nnodes = 1\n", "") == before
    press(page, "Undo")
    expect(page.get_by_role("status")).to_contain_text("Undone")
    assert rig.site_path.read_text() == before


def test_an_override_is_set_and_ended_by_keyboard_alone(rig, visit):
    page = visit("manager")
    tab_to(page, "Overrides")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    tab_to(page, "Keep it under")
    page.keyboard.type("0,15 kW")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("#standing")).to_contain_text(re.compile(r"Keep the cluster under 150 W\s+until .*17:00"))
    rig.until(lambda status: status["budget_watts"] == 150)
    tab_to(page, "End now")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("The override has ended")
    assert rig.status()["overrides"] == []
    go(page, "Now")
    page.locator("#plot").press("ArrowLeft")
    expect(page.locator(".readout")).to_contain_text(re.compile(r"Office: .*Cluster: ", re.DOTALL))


def test_a_job_is_submitted_followed_and_cancelled(rig, visit):
    page = visit("manager")
    go(page, "Jobs")
    page.get_by_label("Command").fill('echo "<b>$((6 * 7))</b>"\nsleep 600')
    page.get_by_label("Name").fill("<i>scan</i>")
    press(page, "Submit")
    expect(page.get_by_role("region", name="Output")).to_have_text("<b>42</b>")
    expect(page.get_by_role("heading", name="<i>scan</i>")).to_contain_text("Running")
    press(page, "Cancel")
    expect(page.get_by_role("heading", name="<i>scan</i>")).to_contain_text("Cancelled")
    assert rig.client.get(f"/api/jobs/{page.url.rpartition('/')[2]}")["state"] == "cancelled"


def test_a_viewer_is_offered_nothing_and_is_refused_all_the_same(rig, visit):
    page = visit("viewer", expected="status of 403")
    for name in ("Limits", "Overrides", "Jobs"):
        go(page, name)
        expect(page.get_by_role("heading", level=1)).to_contain_text(name)
        expect(page.get_by_role("button")).to_have_count(0)
    Accounts(rig.data).set_role("viewer", "manager")
    go(page, "Overrides")
    page.locator("#pause").wait_for()
    Accounts(rig.data).set_role("viewer", "viewer")
    press(page, "Pause")
    expect(page.get_by_role("main")).to_contain_text("That needs the role of manager, and yours is viewer")
    assert not rig.status()["paused"]


def test_guessers_behind_a_proxy_are_told_apart(rig, visit):
    page = visit()
    page.goto("/sign-in")
    form = {"csrf": page.locator("[name=csrf]").input_value(), "name": "nobody", "password": "a guess"}

    def guess(address):
        return page.request.post("/sign-in", form=form, headers={"X-Forwarded-For": address}, timeout=0).status

    assert [guess(f"192.0.2.{n}, 192.0.2.99") for n in range(6)] == [401] * 5 + [429]
    assert guess("192.0.2.100") == 401


def test_a_page_that_loses_the_host_says_so(visit):
    page = visit("viewer", expected="ERR_INTERNET_DISCONNECTED")
    for offline in (True, False):
        page.context.set_offline(offline)
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        expect(page.get_by_text("The host does not answer")).to_be_visible(visible=offline)


def test_every_page_passes_axe_and_fits_at_both_widths_in_both_schemes(rig, visit):
    if not AXE.exists():
        pytest.skip("needs axe-core; .ci/run installs it")
    page, now = visit("manager"), time.time()
    job = rig.client.post("/api/jobs", {"command": ["echo", "x" * 300], "name": "y" * 100})["id"]
    rig.client.get(f"/api/jobs/{job}", {"wait": 20})
    rig.client.post("/api/users", {"name": "ada", "role": "user"})
    preview = rig.client.post("/api/previews", {**rig.client.get("/api/rules"), "limits": [{"watts": 5000}]})["id"]
    added = [
        rig.client.post("/api/overrides", {"minutes": 60, **fields})["id"]
        for fields in ({"kind": "dry_run"}, {"kind": "cap", "watts": 200}, {"kind": "pause", "start": now + 600})
    ]
    rig.meter.watts = None
    rig.until(lambda status: status["alarms"])
    until(lambda: rig.client.get(f"/api/previews/{preview}")["result"], "the preview", 300)
    paths = ["/", "/limits", f"/limits/preview/{preview}", "/overrides", "/history", "/history?span=month"]
    paths += ["/history/log", "/jobs", f"/jobs/{job}", "/devices", "/account", "/sign-in", "/report", "/report/exports"]
    found = []
    for path in paths:
        page.goto(path)
        page.evaluate(AXE.read_text() + "; document.body.dataset.seconds = 600; swap = () => {}; 0")
        for width, scheme in ((1440, "light"), (375, "dark"), (375, "light"), (1440, "dark")):
            page.set_viewport_size({"width": width, "height": 900})
            page.emulate_media(color_scheme=scheme)
            broken = page.evaluate("axe.run({preload: false, resultTypes: ['violations']}).then(r => r.violations)")
            found += [(path, width, scheme, each["id"], each["nodes"][0]["html"]) for each in broken]
            if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                found.append((path, width, "is wider than the screen"))
    rig.meter.watts = 100
    for number in added:
        rig.client.delete(f"/api/overrides/{number}")
    assert found == []
