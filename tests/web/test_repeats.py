"""A repeated request acts once."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.web.standin import Web
from tests.web.test_pages import PAGES

PAUSE = {"kind": "pause", "minutes": "60", "once": "a key"}


def test_every_form_that_posts_has_its_own_key(web, manager):
    web.accounts.add("ada", "user")
    manager.post("/overrides", PAUSE)
    manager.post("/jobs", {"command": "true"})
    pages = "".join(manager.get(path).text for path in (*PAGES, "/report", "/report/exports", "/sign-in"))
    forms = re.findall(r'<form[^>]*method="post".*?</form>', pages, re.DOTALL)
    keys = {re.search(r'name="once" value="(\w+)"', form)[1] for form in forms}
    assert len(keys) == len(forms) > 20


def test_a_repeat_gets_the_first_reply_and_a_changed_form_is_no_repeat(web, manager):
    replies = [manager.post("/overrides", PAUSE, follow=False) for _ in range(2)]
    assert ([reply.location for reply in replies], len(web.host.overrides)) == (["/overrides"] * 2, 1)
    assert manager.get("/overrides").text.count("Set: pause control") == 1
    manager.post("/overrides", {**PAUSE, "minutes": "15"})
    web.as_("manager", "bea").post("/overrides", PAUSE)
    assert len(web.host.overrides) == 3


def test_a_repeat_waits_for_the_first(web, manager, monkeypatch):
    add, entered, go_on = web.host.add_override, threading.Event(), threading.Event()
    monkeypatch.setattr(web.host, "add_override", lambda each: (entered.set(), go_on.wait(30), add(each))[-1])
    fields = {**PAUSE, "csrf": manager.csrf()}
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(manager.client.post, "/overrides", data=fields) for _ in range(4)]
        assert entered.wait(30)
        go_on.set()
    assert ([each.result().status_code for each in replies], len(web.host.overrides)) == ([303] * 4, 1)


def test_a_repeat_after_a_restart_is_told_so(web, manager, tmp_path):
    manager.post("/overrides", PAUSE)
    restarted = Web(tmp_path)
    again = restarted.stranger()
    again.client.set_cookie("wattherd_session", manager.client.get_cookie("wattherd_session").value)
    assert "has been done once" in again.post("/overrides", PAUSE).text
    assert not restarted.host.overrides


def test_a_repeat_of_a_new_password_is_not_signed_out_by_the_first(web, manager):
    old = manager.client.get_cookie("wattherd_session").value
    fields = {"csrf": manager.csrf(), "once": "a key", "password": "x" * 12, "again": "x" * 12}
    for _ in range(2):
        manager.client.set_cookie("wattherd_session", old)
        assert manager.client.post("/account/password", data=fields).location == "/account"
    assert manager.get("/api/me").json["has_password"]
    assert web.accounts.database.read("SELECT * FROM requests") == []


def test_a_secret_is_shown_to_its_session_alone(web, manager):
    reply = manager.post("/account/tokens", {"label": "laptop"})
    assert 'value="wh_' in reply.text
    assert 'value="wh_' not in web.as_("manager").get(reply.request.full_path).text


def test_the_api_takes_an_idempotency_key(web, manager):
    def add(key):
        headers = {"X-CSRF-Token": manager.csrf(), "Idempotency-Key": key}
        return manager.client.post("/api/overrides", json={"kind": "pause", "minutes": 5}, headers=headers).json["id"]

    assert [add(key) for key in "aab"] == [1, 1, 2]
