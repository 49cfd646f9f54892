"""Who gets in, and who may do what."""

import re
import sqlite3
import time

import pytest

from tests.web.standin import SITE, Web
from wattherd.errors import UserError
from wattherd.web import sign_in_link
from wattherd.web.auth.access import role_of
from wattherd.web.auth.accounts import FAILURE_PERIOD_SECONDS, ROLES, Accounts, LoginLimiter

OPEN = {"/healthz", "/sign-in", "/sign-in/<secret>", "/welcome/<secret>"}
OWN_BUSINESS = ("/sign-out", "/account/", "/api/tokens")
PASSWORD = "four plain words here"


def routes(app):
    for rule in app.url_map.iter_rules():
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            yield rule.rule, method, re.sub(r"<[^>]+>", "1", rule.rule), role_of(app.view_functions[rule.endpoint])


def test_every_route_has_a_role_and_enforces_it(web):
    visitors = {role: web.as_(role) for role in ROLES}
    walked = list(routes(web.app))
    assert len(walked) > 60
    assert {rule for rule, _, _, role in walked if role == "anyone"} == OPEN
    for rule, method, path, role in walked:
        if rule in OPEN:
            continue
        assert role in ROLES, f"{method} {rule} has no role"
        refusal = web.stranger().client.open(path, method=method)
        expected = (401, "") if rule.startswith(("/api/", "/metrics")) else (303, "/sign-in")
        assert (refusal.status_code, (refusal.location or "").partition("?")[0]) == expected, rule
        for lower in ROLES[: ROLES.index(role)]:
            reply = visitors[lower].api(method, path)
            assert (reply.status_code, "needs the role" in reply.text) == (403, True), f"{lower}: {method} {rule}"
        if method != "GET":
            reply = visitors["manager"].client.open(path, method=method)
            assert (reply.status_code, "out of date" in reply.text) == (403, True), f"no CSRF check: {method} {rule}"


def test_a_viewer_can_change_nothing_but_their_own_account(web):
    writable = {rule for rule, method, _, role in routes(web.app) if method != "GET" and role == "viewer"}
    writable -= {"/api/jobs/queue"}  # it only lists, and is a POST for the sake of long lists of ids
    assert all(rule.startswith(OWN_BUSINESS) for rule in writable), writable


def test_a_route_that_forgets_its_role_is_closed(web):
    web.app.add_url_rule("/forgotten", view_func=lambda: "secret")
    assert web.as_("manager").get("/forgotten").status_code == 403


def test_a_stranger_learns_nothing(web):
    for path in ("/sign-in", "/healthz", "/api/nothing", "/nothing"):
        assert "Materials" not in web.stranger().get(path, follow_redirects=True).text
    assert web.stranger().get("/api/nothing").status_code == 401


def test_the_first_link_works_once_and_is_printed_until_there_is_a_password(web):
    link, first, second = sign_in_link(web.host.data, ""), web.stranger(), web.stranger()
    assert "Choose a password" in first.get(link, follow_redirects=True).text
    assert "has been used" in second.get(link).text
    assert second.get("/api/me").status_code == 401
    assert sign_in_link(web.host.data, "")
    first.post("/account/password", {"password": PASSWORD, "again": PASSWORD})
    me = {"name": "manager", "role": "manager", "has_password": True, "since": 0, "top_tier": False}
    assert first.get("/api/me").json == me
    assert sign_in_link(web.host.data, "") is None
    assert "not your present" in first.post("/account/password", {"password": "x" * 12, "again": "x" * 12}).text


def test_links_and_sessions_end(web, manager, monkeypatch):
    link, now = sign_in_link(web.host.data, ""), time.time()
    monkeypatch.setattr(time, "time", lambda: now + 31 * 86400)
    assert web.stranger().get(link).status_code == 401
    assert manager.get("/api/me").status_code == 401


def test_a_manager_invites_resets_and_removes(web, manager):
    link = re.search(
        r'value="http://localhost(/welcome/[^"]+)"', manager.post("/users", {"name": "Ada", "role": "user"}).text
    )[1]
    ada = web.stranger()
    assert "Welcome, ada" in web.stranger().get(link).text, "looking at an invitation does not use it up"
    assert "10 to 200" in ada.post(link, {"password": "short", "again": "short"}).text
    assert "differ" in ada.post(link, {"password": PASSWORD, "again": "other"}).text
    ada.post(link, {"password": PASSWORD, "again": PASSWORD})
    assert ada.get("/api/me").json["role"] == "user"
    assert web.stranger().get(link).status_code == 401
    manager.post("/users/ada/role", {"role": "viewer"})
    assert ada.get("/api/me").json["role"] == "viewer"
    token = ada.api("POST", "/api/tokens").json["token"]
    manager.post("/users/ada/reset")
    assert ada.get("/api/me").status_code == 401
    assert ada.post("/sign-in", {"name": "ada", "password": PASSWORD}).status_code == 401
    manager.post("/users/ada/remove")
    assert web.accounts.authenticate(token, "token") is None
    assert "only manager" in manager.api("DELETE", "/api/users/manager").json["error"]
    assert ("manager", "reset the password of ada") in web.host.notes


@pytest.mark.parametrize("name", ["", "host", "a b", "<b>", "../x", "x" * 33, "-rf"])
def test_bad_user_names_are_refused(tmp_path, name):
    with pytest.raises(UserError):
        Accounts(tmp_path).add(name, "user")


def test_tokens_are_their_owners_and_can_be_revoked(web):
    ada, bob = web.as_("user", "ada"), web.as_("user", "bob")
    headers = {"Authorization": "Bearer " + ada.api("POST", "/api/tokens", {"label": "laptop"}).json["token"]}
    (token,) = ada.get("/api/tokens").json
    assert bob.get("/api/tokens").json == []
    assert bob.api("DELETE", f"/api/tokens/{token['id']}").status_code == 400
    assert web.stranger().get("/api/me", headers=headers).json["name"] == "ada"
    assert web.stranger().client.post("/account/password", headers=headers).status_code == 403
    ada.post(f"/account/tokens/{token['id']}/revoke")
    assert web.stranger().get("/api/me", headers=headers).status_code == 401


def test_secrets_are_stored_hashed_in_private_files(web):
    web.accounts.add("ada", "user")
    web.accounts.set_password("ada", PASSWORD)
    token = web.accounts.issue("ada", "token")
    files = list(web.host.data.iterdir())
    stored = b"".join(path.read_bytes() for path in files)
    assert b"scrypt:" in stored
    assert PASSWORD.encode() not in stored
    assert token.encode() not in stored
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_the_hosts_token_lasts_until_its_file_is_removed(tmp_path):
    accounts = Accounts(tmp_path)
    first = accounts.ensure_host_token()
    assert Accounts(tmp_path).ensure_host_token() == first == (tmp_path / "token").read_text().strip()
    (tmp_path / "token").unlink()
    assert accounts.authenticate(accounts.ensure_host_token(), "token").role == "manager"
    assert accounts.authenticate(first, "token") is None


def test_newer_or_damaged_accounts_are_refused_and_left_alone(tmp_path):
    path = tmp_path / "accounts.db"
    sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(UserError, match="has version 99"):
        Accounts(tmp_path)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(UserError, match="is damaged"):
        Accounts(tmp_path)
    assert path.read_bytes() == b"not a database" * 100


def test_sign_in_is_throttled_and_stays_on_this_site(web):
    web.accounts.add("ada", "user")
    web.accounts.set_password("ada", PASSWORD)
    right, visitor = {"name": " Ada ", "password": PASSWORD}, web.stranger()
    assert visitor.client.post("/sign-in", data=right).status_code == 403, "the form has a CSRF token too"
    for asked, given in (("/history?span=week", "/history?span=week"), ("//elsewhere.invalid", "/"), ("/\\x", "/")):
        assert visitor.post("/sign-in", right, follow=False, query_string={"next": asked}).location == given
    stolen = visitor.client.get_cookie("wattherd_session").value
    visitor.post("/sign-out")
    assert web.accounts.authenticate(stolen, "session") is None
    codes = [visitor.post("/sign-in", {"name": "ada", "password": "wrong"}).status_code for _ in range(6)]
    assert codes == [401] * 5 + [429]
    assert int(visitor.post("/sign-in", right).headers["Retry-After"]) > 0


def test_one_guesser_cannot_lock_a_name_and_many_are_stopped():
    throttle = LoginLimiter()
    assert sum(not throttle.attempt(0, "a", "ada") for _ in range(100)) == 5
    assert not throttle.attempt(1, "b", "ada")
    assert sum(not throttle.attempt(2, f"c{n}", "ada") for n in range(100)) == 24
    assert sum(not throttle.attempt(3, "d", f"name{n}") for n in range(100)) == 30
    assert not throttle.attempt(FAILURE_PERIOD_SECONDS + 3, "a", "ada")


def test_the_host_header_is_checked(tmp_path):
    web = Web(tmp_path, SITE.replace("[site]", '[site]\nurl = "https://power.example.org"'))
    for name in ("127.0.0.1:8080", "[::1]:8080", "LOCALHOST", "lab-host:8080", "power.example.org", "192.0.2.7"):
        assert web.stranger().get("/healthz", headers={"Host": name}).status_code == 200, name
    for name in ("elsewhere.invalid", "localhost.elsewhere.invalid", "127.0.0.1.elsewhere.invalid", "[", "a b"):
        assert web.stranger().get("/sign-in", headers={"Host": name}).status_code == 400, name
    cookie = (
        web.stranger().get(sign_in_link(web.host.data, ""), headers={"Host": "power.example.org"}).headers["Set-Cookie"]
    )
    assert all(flag in cookie for flag in ("Secure", "HttpOnly", "SameSite=Lax"))


def test_a_form_from_another_site_or_session_is_refused(web, manager):
    fields = {"kind": "pause", "minutes": "60"}
    assert manager.post("/overrides", fields, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert manager.post("/overrides", {**fields, "csrf": web.as_("viewer").csrf()}).status_code == 403
    assert not web.host.overrides


def test_the_content_security_policy_allows_nothing_foreign_or_inline(web, manager):
    for reply in (manager.get("/"), web.stranger().get("/sign-in"), manager.get("/nothing")):
        policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'; script-src 'self';")
        assert not re.search(r"unsafe|\*|https?:", policy)


def test_a_user_touches_only_their_own_jobs(web, manager):
    ada, bob = web.as_("user", "ada"), web.as_("user", "bob")
    ada.post("/jobs", {"command": "run --key hush", "name": "scan"})
    web.host.jobs.logs["1"] = b"private output"
    seen = bob.get("/jobs/1").text + bob.get("/jobs").text
    assert "scan" in seen
    assert not re.search("hush|private output|/cancel", seen)
    assert bob.get("/jobs/1/log.txt").status_code == bob.post("/jobs/1/cancel").status_code == 403
    assert "private output" in ada.get("/jobs/1").text
    manager.post("/jobs/1/cancel")
    assert web.host.jobs.get("1").state == "cancelled"
