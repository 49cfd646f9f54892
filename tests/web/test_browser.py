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
        running.history_times = range(now - 7200, now, 10)
        yield running


@pytest.fixture
def visit(browser, rig):
    """Opens a browser as someone. A console error, or a request to another host, fails the test."""
    contexts, faults = [], []

    def open_as(role=None, expected=None, **options):
        contexts.append(
            browser.new_context(base_url=rig.url, **{"viewport": {"width": 1440, "height": 900}, **options})
        )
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


@pytest.fixture
def tidy(rig):
    """Puts the shared host back as it was."""
    text = rig.site_path.read_text()
    yield
    rig.meter.watts = 100
    for override in rig.client.get("/api/overrides"):
        rig.client.delete(f"/api/overrides/{override['id']}")
    active = rig.client.get("/api/jobs", {"state": "waiting,running"})["jobs"]
    rig.client.post("/api/jobs/cancel", {"ids": [job["id"] for job in active]})
    rig.write_site(text)
    rig.until(lambda status: [limit["name"] for limit in status["limits"]] == ["the 6 kW limit on every reading"])


def set_rules(rig, limits, bands=()):
    revision = rig.client.get("/api/rules")["revision"]
    rig.client.call("PUT", "/api/rules", {"revision": revision, "limits": limits, "bands": bands})


def watch(page, path):
    """Opens a page, and has it refresh itself often."""
    page.goto(path)
    page.evaluate("setInterval(() => document.dispatchEvent(new Event('visibilitychange')), 300)")


def double_tap(page, name):
    """Sends a form twice, as a second tap does while the first reply is on its way."""
    with page.expect_navigation():
        page.get_by_role("button", name=name).first.evaluate(
            """async (button) => {
                const body = new URLSearchParams(new FormData(button.form));
                await fetch(button.form.getAttribute("action"), {method: "POST", body, redirect: "manual"});
                setTimeout(() => button.click());
            }"""
        )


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
    expect(page.locator("#standing")).to_contain_text(re.compile(r"Keep the cluster under 150 W\s+until .*:00"))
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
        expect(page.locator("form[method=post]")).to_have_count(0)
    Accounts(rig.data).set_role("viewer", "manager")
    go(page, "Overrides")
    page.locator("#pause").wait_for()
    Accounts(rig.data).set_role("viewer", "viewer")
    press(page, "Pause")
    expect(page.get_by_role("main")).to_contain_text("That needs the role of manager, and yours is viewer")
    assert not rig.status()["paused"]


@pytest.mark.usefixtures("tidy")
def test_what_was_assumed_is_not_shown_as_measured(rig, visit):
    page = visit("viewer")
    set_rules(rig, [{"watts": 20_000, "window_minutes": 1440}])
    page.goto("/")
    now = time.time()
    stored = [fill.sample(moment, 10) for moment in rig.history_times if moment >= now - now % 86400]
    joules, since = sum(10 * (each.office + each.cluster) for each in stored), now - now % 86400
    since = max(since, rig.history_times[0])
    title, figure = page.locator("#state .figures > div").last.inner_text().splitlines()
    assert title == (time.strftime("Mean since %H:%M", time.gmtime(since)) if since % 86400 else "Mean so far")
    watts = float(figure.split()[0]) * (1000 if "kW" in figure else 1)
    assert 0.98 * joules / (now - since) <= watts <= 1.02 * joules / (now - since) + 100 + 2 * 120

    set_rules(rig, [{"watts": 1600, "window_minutes": 0.05}])
    rig.client.post("/api/overrides", {"kind": "pause", "minutes": 5})
    rig.meter.watts = 1830 - rig.until(lambda status: status["cluster_watts"] <= 2 * 20)["cluster_watts"]
    watch(page, "/")
    expect(page.locator("#state")).to_contain_text("will end at 1.83 kW")
    expect(page.locator("#verdict")).to_have_text("Heading over the limit, and not under control")


@pytest.mark.usefixtures("tidy")
def test_green_means_that_every_rule_is_met(rig, visit):
    page, dashboard = visit("manager"), visit("viewer")
    verdict = dashboard.locator("#verdict")
    rig.client.post("/api/nodes/pc[1-2]/hold", {"state": "on"})
    watch(dashboard, "/")
    expect(dashboard.locator("#state")).to_contain_text("2 of 2 nodes running")
    expect(verdict).to_have_text("Safe: within the limit")
    dashboard.locator("#state dt").first.select_text()

    page.goto("/overrides")
    page.get_by_label("Keep it under").fill("30 W")
    press(page, "Set the cap")
    expect(page.get_by_role("status")).to_contain_text(f"cannot be met: the cluster draws at least {2 * 20} W")
    expect(verdict).to_have_text("Over the cap")
    expect(dashboard.locator("#alarms")).to_contain_text("over manager's cap of 30 W")
    rig.meter.watts = 9000
    expect(verdict).to_have_text("Over the limit")
    assert dashboard.evaluate("getSelection().toString()") == "Office"

    rig.meter.watts = 100
    page.locator("#standing").get_by_role("button", name="keep the cluster").click()
    set_rules(rig, [], [{"up_to_watts": 50, "nodes": 2}])
    expect(verdict).to_have_text("Over the bands")
    expect(dashboard.locator("#state")).to_contain_text(re.compile(r"Cluster may use\s*No node"))
    set_rules(rig, [])
    expect(verdict).to_contain_text("No limit is set")

    for watts in (300, 400, 500):
        rig.client.post("/api/overrides", {"kind": "cap", "watts": watts, "minutes": 5})
    press(page, "Pause")
    for path in ("/", "/limits", "/overrides", "/history", "/report", "/jobs", "/usage", "/devices", "/account"):
        page.goto(path)
        expect(page.locator(".notice:visible").first).to_contain_text("No limit is enforced.")


@pytest.mark.usefixtures("tidy")
def test_others_see_only_that_a_job_exists(rig, visit):
    owner, other = visit("user"), visit("viewer")
    owner.goto("/jobs")
    owner.get_by_label("Command").fill("API_KEY=s3cr3t; sleep 600")
    owner.get_by_label("Folder on the node").fill("/s3cr3t")
    press(owner, "Submit")
    expect(owner.locator("#job")).to_contain_text("API_KEY=s3cr3t")
    job = "/jobs/" + owner.url.rpartition("/")[2]
    until(lambda: "/s3cr3t" in rig.client.get(f"/api{job}")["why"], "a node to miss the folder")
    token = {"Authorization": "Bearer " + Accounts(rig.data).issue("user", "token")}
    manager = visit("manager")
    manager.goto("/account")
    press(manager, "Reset password of user")
    manager.locator("#secret").wait_for()
    assert other.request.get("/api/me", headers=token).status == 401
    press(manager, "Remove user")
    expect(manager.get_by_role("status")).to_contain_text("Removed user")
    for page in (other, visit("user")):
        page.goto(job)
        for text in (page.content(), *(page.request.get(path).text() for path in ("/jobs", "/api/jobs"))):
            assert ("sleep" in text, "s3cr3t" in text) == (True, False)


@pytest.mark.usefixtures("tidy")
def test_a_repeated_request_acts_once(rig, visit):
    page, accounts = visit("manager"), Accounts(rig.data)
    page.goto("/overrides")
    double_tap(page, "Pause")
    assert len(rig.status()["overrides"]) == 1
    double_tap(page, "End now")
    expect(page.get_by_role("status")).to_have_text("The override has ended.")

    page.goto("/account")
    page.get_by_label("New user's name").fill("twice")
    double_tap(page, "Add")
    assert accounts.authenticate(page.locator("#secret").input_value().rpartition("/")[2], "invitation").name == "twice"
    press(page, "Reset password of twice")
    expect(page.get_by_text("Send this link to twice")).to_be_visible()
    until(lambda: "reset the password of twice" in rig.log)
    accounts.set_password("twice", PASSWORD)
    page.reload()
    assert accounts.check_password("twice", PASSWORD)
    page.get_by_label("What it is for").fill("once only")
    double_tap(page, "Make a token")
    page.reload()
    assert [token.label for token in accounts.tokens("manager")].count("once only") == 1


@pytest.mark.usefixtures("tidy")
def test_back_reload_and_a_restart_lose_nothing_that_was_typed(rig, visit):
    page = visit("manager", expected="ERR_CONNECTION|ERR_EMPTY|status of 503")
    page.goto("/overrides")
    page.get_by_label("Keep it under").fill("4,500 kW")
    page.get_by_label("Hold it").select_option("on")
    page.reload()
    expect(page.get_by_label("Hold it")).to_have_value("on")
    press(page, "Set the cap")
    expect(page.get_by_role("alert")).to_contain_text("write 4.5 kW or 4500 kW")
    go(page, "Limits")
    page.go_back()
    expect(page.get_by_label("Keep it under")).to_have_value("4,500 kW")

    go(page, "Limits")
    page.get_by_label("At most").fill("5,5 kW")
    page.get_by_label("Sun").uncheck()
    page.reload()
    press(page, "Add a band")
    page.get_by_label("Office up to").fill("3 kW")
    page.get_by_label("Nodes at most").fill("1")
    press(page, "Preview the change")
    page.wait_for_url("**/preview/*")
    page.go_back()
    expect(page.get_by_label("Office up to")).to_have_value("3 kW")
    page.go_forward()
    rig.restart()
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.get_by_text("That preview is gone")).to_be_visible()
    expect(page.get_by_label("At most", exact=True)).to_have_value("5,5 kW")
    expect(page.get_by_label("Sun")).not_to_be_checked()
    press(page, "Discard")
    expect(page.get_by_label("At most", exact=True)).to_have_value("6 kW")


@pytest.mark.usefixtures("tidy")
def test_the_reasons_are_the_reasons(rig, visit):
    page = visit("manager")
    rig.client.post("/api/nodes/pc2/hold", {"state": "on"})
    rig.until(lambda status: status["nodes"][1]["state"] == "running")
    page.goto("/overrides?nodes=pc2")
    press(page, re.compile("^Hold$"))
    expect(page.locator("#standing .notice")).to_have_text([re.compile("Hold pc2 off")])
    end = time.gmtime(rig.status()["overrides"][0]["end"])
    reason = f"eld off by manager until {end.tm_mday} {time.strftime('%b %H:%M', end)}"
    body = {"command": ["true"], "nodes": "pc2", "items": [{"number": n} for n in range(3)]}
    watch(page, f"/jobs/{rig.client.post('/api/jobs', body)['id']}")
    expect(page.locator("#job")).to_contain_text(reason)
    set_rules(rig, [{"watts": 200}])
    rig.until(lambda status: status["reason_code"] == "limit")
    page.reload()
    assert reason in page.locator("#job").inner_text(), "a tight limit is not why this job waits"
    page.locator("#job").get_by_role("button", name="Cancel").click()
    expect(page.locator("#job")).to_contain_text(re.compile(r"Cancelled.*\D0%", re.DOTALL))
    page.goto("/history?node=PC2&switches=1")
    expect(page.locator("#decisions tbody tr").first).to_contain_text(reason)


@pytest.mark.usefixtures("tidy")
def test_a_failed_task_is_one_click_from_its_array(rig, visit):
    script = 'echo "task $0" | tee out; [ $0 = 1 ] && exit 3; [ $0 = 2 ] && sleep 600; true'
    items = [{"number": n, "text": str(n)} for n in range(3)]
    body = {"command": ["sh", "-c", script], "items": items, "name": "Sweep of angles", "outputs": ["out"]}
    array, page = rig.client.post("/api/jobs", body)["id"], visit("manager")
    until(lambda: rig.client.get(f"/api/jobs/{array}")["tasks"] == {"done": 1, "failed": 1, "running": 1})
    listed = rig.wattherd("jobs", "--with-failures", "--search", "angles").stdout.splitlines()[1:]
    assert [line.split()[0] for line in listed] == [array]
    page.goto("/jobs")
    page.get_by_role("navigation", name="Jobs to show").get_by_role("link", name="Failed").click()
    page.get_by_label("Find a job").fill("ANGLES sweep")
    press(page, "Find")
    expect(page.locator("#job-list tbody tr")).to_have_text([re.compile(r"Sweep of angles.*Running", re.DOTALL)])
    page.get_by_role("link", name="1 failed").click()
    expect(page.locator("#output tbody th")).to_have_text([f"{array}_1 · Sweep of angles"])
    page.goto(f"/jobs/{array}")
    with page.expect_download() as download:
        page.get_by_role("link", name=f"Files of job {array}_0").click()
    assert b"task 0\n" in download.value.path().read_bytes()
    page.get_by_role("link", name=f"Task {array}_1").click()
    expect(page.get_by_role("region", name="Output")).to_have_text("task 1")
    page.get_by_role("link", name=f"array {array}").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job {array}")


@pytest.mark.usefixtures("tidy")
def test_a_long_log_stands_still_for_its_reader(rig, visit, tmp_path):
    script = f"seq 20000; until [ -e {tmp_path}/go ]; do sleep 0.1; done; seq 20001 22000; sleep 600"
    page = visit("manager")
    watch(page, f"/jobs/{rig.client.post('/api/jobs', {'command': ['sh', '-c', script]})['id']}")
    log = page.get_by_role("region", name="Output")
    expect(log).to_contain_text("20000")
    before = log.evaluate("(log) => { log.scrollTo(0, 500); return log.textContent }")
    (tmp_path / "go").touch()
    expect(page.get_by_text("Newer output waits")).to_be_visible()
    assert log.evaluate("(log) => [log.scrollTop, log.textContent]") == [500, before]
    log.evaluate("(log) => log.scrollTo(0, 1e9)")
    expect(log).to_contain_text("22000")


@pytest.mark.usefixtures("tidy")
def test_on_a_phone_a_tap_reads_the_chart_and_every_button_is_on_the_screen(rig, visit):
    page = visit("manager", viewport={"width": 375, "height": 800}, has_touch=True)
    set_rules(rig, [{"watts": 7000}])
    watch(page, "/?span=10m")
    expect(page.locator("#plot text.limit")).to_have_text("Limit 7 kW")
    page.locator("#plot").tap(position={"x": 30, "y": 100})
    with page.expect_response("**/?span=10m"):
        expect(page.locator(".readout")).to_contain_text("Office: ")
    expect(page.locator(".readout")).to_contain_text("Limit: 6 kW")
    Accounts(rig.data).issue("manager", "token", "W" * 80)
    page.goto("/account")
    for width in (375, 1440):
        page.set_viewport_size({"width": width, "height": 800})
        for button in page.get_by_role("button", name="Revoke").all():
            assert button.evaluate(
                "(e) => e.getBoundingClientRect().right <= e.closest('.card').getBoundingClientRect().right"
            )
    page.get_by_label("New user's name").fill("not a name")
    press(page, "Add")
    expect(page.get_by_role("alert")).to_contain_text("A user name starts with a letter")
    expect(page.get_by_label("New user's name")).to_have_value("not a name")


@pytest.mark.usefixtures("tidy")
def test_the_queue_fits_its_card_and_its_notes_stay_readable_at_every_width(rig, visit):
    page = visit("manager")
    failed = rig.client.post("/api/jobs", {"command": ["false"], "items": [{"number": 1}, {"number": 2}]})["id"]
    rig.client.get(f"/api/jobs/{failed}", {"wait": 20})
    rig.client.post("/api/jobs", {"command": ["true"], "name": "a sweep of the second sample", "hold": True})
    page.goto("/jobs")
    page.evaluate("refresh = async () => {}; 0")
    for width in (375, 768, 1150, 1366, 1440):
        page.set_viewport_size({"width": width, "height": 900})
        queue, cancel, note = (page.locator(each).first.bounding_box() for each in ("#job-list", "td button", ".why"))
        assert (cancel["x"] + cancel["width"] <= queue["x"] + queue["width"] + 1, note["width"] > 150) == (True, True)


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


def test_every_page_passes_axe_and_fits_at_every_width_in_both_schemes(rig, visit):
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
    paths += ["/usage"]
    paths += ["/history/log", "/jobs", f"/jobs/{job}", "/devices", "/account", "/sign-in", "/report", "/report/exports"]
    found = []
    for path in paths:
        page.goto(path)
        page.evaluate(AXE.read_text() + "; document.body.dataset.seconds = 600; refresh = async () => {}; 0")
        for width, scheme in ((1440, "light"), (375, "dark"), (375, "light"), (1440, "dark")):
            page.set_viewport_size({"width": width, "height": 900})
            page.emulate_media(color_scheme=scheme)
            broken = page.evaluate("axe.run({preload: false, resultTypes: ['violations']}).then(r => r.violations)")
            found += [(path, width, scheme, each["id"], each["nodes"][0]["html"]) for each in broken]
        for width in (375, 768, 1024, 1366, 1440):
            page.set_viewport_size({"width": width, "height": 900})
            if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                found.append((path, width, "is wider than the screen"))
    rig.meter.watts = 100
    for number in added:
        rig.client.delete(f"/api/overrides/{number}")
    assert found == []
