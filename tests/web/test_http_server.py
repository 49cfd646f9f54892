"""The web server under senders that never finish, and under requests that are built to be costly."""

import contextlib
import json
import os
import resource
import socket
import tracemalloc
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.helpers import until
from tests.host.rig import Rig
from wattherd.web.api import routing
from wattherd.web.auth.accounts import Accounts

UNFINISHED = [
    b"",
    b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX-Slow: ",
    b"POST /sign-in HTTP/1.1\r\nHost: localhost\r\nContent-Length: 900000\r\n\r\nname=",
    b"POST /api/jobs HTTP/1.1\r\nAuthorization: Bearer wrong\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nab",
]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """A host with systemd's usual limit on open files, and with 1 GB of address space for each process."""
    limits = 'ulimit -n 1024; ulimit -v 1000000; exec "$@"'
    with Rig(tmp_path_factory.mktemp("host"), prefix=("sh", "-c", limits, "sh")) as running:
        yield running


def connect(rig, first_bytes):
    connection = socket.create_connection(("127.0.0.1", urlsplit(rig.url).port), timeout=60)
    connection.sendall(first_bytes)
    return connection


def begin_upload(rig, size, sent):
    head = f"POST /api/jobs/files HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n"
    head += f"Authorization: Bearer {(rig.data / 'token').read_text().strip()}\r\n\r\n"
    return connect(rig, head.encode() + b"x" * sent)


def spooled_files(rig):
    (web,) = (child for child in psutil.Process(rig.process.pid).children() if "serve" in child.cmdline())
    found = []
    for link in Path(f"/proc/{web.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            found.append(os.readlink(link))
    return [path for path in found if path.startswith(str(rig.data / ".spool"))]


def test_a_manager_is_answered_while_2000_requests_from_the_same_address_are_unfinished(rig):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    accounts = Accounts(rig.data)
    session = {"wattherd_session": accounts.issue(accounts.first_manager().name, "session")}
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 3000), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        upload = stack.enter_context(begin_upload(rig, 2_000_000, 1_000_000))
        until(lambda: spooled_files(rig), "the upload to begin")
        for n in range(2000):
            stack.enter_context(connect(rig, UNFINISHED[n % len(UNFINISHED)]))
        with httpx.Client(base_url=rig.url, timeout=25, trust_env=False) as stranger:
            assert stranger.get("/healthz").json() == {"ok": True}
            stranger.cookies.update(session)
            assert "Test lab" in stranger.get("/").text
        assert rig.client.post("/api/overrides", {"kind": "cap", "watts": 100, "minutes": 1})["id"]
        upload.sendall(b"x" * 1_000_000)
        assert upload.recv(12) == b"HTTP/1.1 201", "a user's slow upload keeps its place"
    assert "Traceback" not in rig.log


def test_a_large_body_waits_in_the_data_folder_and_only_if_a_route_could_take_it(rig):
    with begin_upload(rig, 1_500_000_000, 20_000_000), connect(rig, UNFINISHED[2] + b"x" * 800_000):
        rig.status()
        assert spooled_files(rig) == []
        with begin_upload(rig, 2_000_000, 1_000_000):
            assert len(until(lambda: spooled_files(rig))) == 1
    until(lambda: not spooled_files(rig), "the file to be freed")


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/api/jobs", {"command": ["true"], "items": [{}] * 300_000}, "items no. 1.number is missing"),
        ("/api/jobs", {"command": [1] * 300_000}, "command no. 1 must be text"),
        ("/api/jobs", {"command": ["true"], "environment": dict.fromkeys(range(80_000), 1)}, "environment.0 must"),
        ("/api/jobs", {"command": ["true"], "items": [dict.fromkeys(range(8000), 1)]}, "8,001 keys"),
        ("/api/jobs/calls", {"python": "3.11", "functions": [{"items": [1] * 300_000}]}, "functions no. 1"),
        ("/api/jobs/cancel", {"ids": [1] * 300_000}, "ids no. 1 must be text"),
        ("/api/previews", {"revision": "", "limits": [{"days": [1] * 3000}], "bands": []}, "limits no. 1"),
    ],
    ids=range(7),
)
def test_a_request_of_many_bad_items_is_refused_at_the_first(manager, path, body, cause):
    document, headers = json.dumps(body, separators=(",", ":")), {"X-CSRF-Token": manager.csrf()}
    manager.client.post(path, data="{}", headers=headers)
    tracemalloc.start()
    try:
        reply = manager.client.post(path, data=document, headers=headers)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (reply.status_code, cause in reply.json["error"]) == (400, True), reply.json
    assert "no. 2" not in reply.json["error"]
    assert peak_bytes < 40e6


def test_values_are_counted_before_they_are_parsed_and_commas_in_text_are_not(manager, monkeypatch):
    monkeypatch.setattr(routing, "MAX_JSON_VALUES", 100)
    assert manager.api("POST", "/api/jobs", {"command": ["echo", '\\",[{' * 500]}).status_code == 201
    assert "more than 100 values" in manager.api("POST", "/api/jobs", {"command": ["x"] * 101}).json["error"]
