"""Others see only that a job exists, and nothing of a person outlives a reset or passes on with their name."""

import contextlib
import sqlite3

import pytest

from wattherd.jobs.names import public_name
from wattherd.jobs.submission import with_item
from wattherd.web import job_search
from wattherd.web.auth.accounts import MIGRATIONS, Accounts
from wattherd_scheduler.util.database import open_db

PASSWORD = "four plain words here"
LINES = {
    "API_KEY=s3cr3t; python3 fit.py --token s3cr3t": "python3",
    "API_KEY='a s3cr3t' B=\"c s3cr3t\" ./bin/fit {} --and-a-line-that-is-longer-than-sixty-characters": "fit",
    "export KEY=s3cr3t && cd /s3cr3t &&\n# s3cr3t\nmake all": "make",
    "KEY=$(echo s3cr3t) fit": "sh",
    "KEY=a\\ s3cr3t fit": "sh",
    'KEY="$(a s3cr3t)" fit': "sh",
    "KEY=s3cr3t": "sh",
    "curl -u ada:s3cr3t '{}' and-so-on-to-39{} more": "curl",
    "https://ada:s3cr3t@example.org/x": "sh",
}


@pytest.mark.parametrize(("line", "program"), LINES.items())
def test_a_name_that_any_release_made_from_a_shell_line_is_the_programs(line, program):
    from_page, wrapped, array = ("/bin/sh", "-c", line), ("sh", "-c", line), ("sh", "-c", with_item(line), "sh", "{}")
    made = [(" ".join(line.split())[:60], from_page), (line[:40], wrapped), (line[:40], array), ("", wrapped)]
    assert [public_name(name, command) for name, command in made] == [program] * 4
    assert [public_name(name, command) for name, command in (("c", array), ("my scan", wrapped))] == ["c", "my scan"]


def test_an_assignment_in_the_place_of_a_program_is_no_name():
    assert public_name("KEY=s3cr3t", ("KEY=s3cr3t", "fit", "s3cr3t")) == "fit"
    assert public_name("", ("KEY=a s3cr3t", "fit")) == "sh"
    assert public_name("fit.py", ("python3", "fit.py")) == "fit.py"


def test_a_stored_jobs_name_and_reason_tell_others_nothing_and_neither_does_a_search(web, manager):
    ada, viewer, line = web.as_("user", "ada"), web.as_("viewer"), "API_KEY=s3cr3t; fit"
    ada.post("/jobs", {"command": line})
    jobs = web.host.jobs.jobs
    assert jobs["1"].name == "fit"
    jobs["1"] = jobs["1"]._replace(name=line, why="pc01 has no folder /home/ada/s3cr3t; pc02 is starting")
    for path in ("/jobs", "/jobs/1", "/api/jobs", "/api/jobs/1"):
        assert ("fit" in viewer.get(path).text, "s3cr3t" in viewer.get(path).text) == (True, False), path
        assert all("/home/ada/s3cr3t" in each.get(path).text for each in (ada, manager)), path
    found = [len(each.get("/api/jobs?search=S3CR").json["jobs"]) for each in (viewer, ada, manager)]
    assert found == [0, 1, 1]


def test_a_search_that_gives_up_says_where_to_go_on(web, manager, monkeypatch):
    monkeypatch.setattr(job_search, "PAGE_JOBS", 2)
    monkeypatch.setattr(job_search, "MAX_SCANNED_JOBS", 4)
    for name in ("scan one", *"abcd", "scan two"):
        manager.api("POST", "/api/jobs", {"command": ["true"], "name": name})
    first = manager.get("/api/jobs?search=scan").json
    assert ([job["id"] for job in first["jobs"]], first["searched_to"]) == (["6"], "3")
    assert "Search older jobs" in manager.get("/jobs?search=scan").text
    rest = manager.get("/api/jobs?search=scan&before=3").json
    assert ([job["id"] for job in rest["jobs"]], rest["searched_to"]) == (["1"], None)


def test_a_name_that_is_used_again_inherits_no_job_and_no_key(web, manager, monkeypatch):
    submit, keys = web.host.jobs.submit, []
    monkeypatch.setattr(web.host.jobs, "submit", lambda requests: keys.append(requests[0].key) or submit(requests))
    body = {"command": ["fit", "s3cr3t"], "key": "nightly"}
    web.as_("user", "ada").api("POST", "/api/jobs", body)
    manager.post("/users/ada/remove")
    ada = web.as_("user", "ada")
    assert "s3cr3t" not in ada.get("/jobs/1").text + ada.get("/api/jobs").text
    assert ada.get("/api/jobs?mine=1").json["jobs"] == []
    for method, path in (("GET", "log"), ("GET", "outputs"), ("GET", "result"), ("POST", "cancel")):
        assert "an earlier user called ada" in ada.api(method, f"/api/jobs/1/{path}").json["error"]
    ada.api("POST", "/api/jobs", body)
    assert keys[0] != keys[1]
    assert [job["command"] for job in ada.get("/api/jobs?mine=1").json["jobs"]] == [["fit", "s3cr3t"]]


def test_after_an_upgrade_users_keep_their_jobs_and_new_names_get_none_from_before(tmp_path):
    with contextlib.closing(open_db(tmp_path / "accounts.db", MIGRATIONS[:1])) as db:
        db.execute("INSERT INTO users VALUES ('ada', 'user', NULL)")
        (before,) = sqlite3.connect(":memory:").execute("SELECT CAST(strftime('%s') AS REAL)").fetchone()
    accounts = Accounts(tmp_path)
    assert (accounts.user("ada").since, accounts.add("bob", "user").since >= before) == (0, True)


def test_a_reset_ends_tokens_and_the_lockout(web, manager):
    web.accounts.add("ada", "user")
    web.accounts.set_password("ada", PASSWORD)
    token, visitor = web.accounts.issue("ada", "token"), web.stranger()
    codes = [visitor.post("/sign-in", {"name": "ada", "password": "wrong"}).status_code for _ in range(6)]
    assert codes[-1] == 429
    manager.post("/users/ada/reset")
    assert visitor.get("/api/me", headers={"Authorization": f"Bearer {token}"}).status_code == 401
    web.accounts.set_password("ada", "another few words")
    assert visitor.post("/sign-in", {"name": "ada", "password": "another few words"}, follow=False).status_code == 303
