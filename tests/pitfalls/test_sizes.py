"""What is too large is refused before it costs the host or a node its disk or its memory."""

import http.client
import os
import socket
import struct

import psutil
import pytest

from tests.helpers import until
from tests.scheduler.cluster import Cluster
from wattherd.web.auth.accounts import Accounts
from wattherd_scheduler.protocol import channel, framing

HUGE = f"truncate -s {channel.MAX_FILE + 1} huge"
"""A file that takes no room until it is copied."""
MEGABYTE = b"x" * 1_000_000


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), {"a": {}}) as cluster:
        cluster.wake()
        yield cluster


def largest_temporary_file(rig):
    sizes = [0]
    for process in [host := psutil.Process(rig.process.pid), *host.children()]:
        for entry in os.scandir(f"/proc/{process.pid}/fd"):
            try:
                status = entry.stat()
            except FileNotFoundError:
                continue
            sizes.append(status.st_size if status.st_nlink == 0 else 0)
    return max(sizes)


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(
    ("role", "path", "status"),
    [
        (None, "/api/jobs/files", 401),
        (None, "/sign-in", 413),
        ("viewer", "/api/jobs/files", 403),
        ("user", "/api/jobs/files", 201),
    ],
)
def test_only_a_user_gets_a_large_body_onto_the_hosts_disk(rig, role, path, status, is_chunked):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    headers |= {} if is_chunked else {"Content-Length": 21 * len(MEGABYTE)}
    if role:
        accounts, name = Accounts(rig.data), f"{role}{is_chunked:d}"
        accounts.add(name, role)
        headers["Authorization"] = f"Bearer {accounts.issue(name, 'token')}"
    stored = []

    def body():
        yield from [MEGABYTE] * 20  # more than the sockets hold, so the host has taken most of it
        stored.append(largest_temporary_file(rig))
        yield MEGABYTE

    connection = http.client.HTTPConnection(rig.url.removeprefix("http://"), timeout=60)
    connection.request("POST", path, body(), headers)
    assert connection.getresponse().status == status
    connection.close()
    assert (stored[0] > len(MEGABYTE)) == (role == "user")
    until(lambda: largest_temporary_file(rig) <= len(MEGABYTE))


def test_outputs_past_the_limit_fail_their_task_at_once(cluster):
    view = cluster.wait(cluster.shell(HUGE, folder=None, outputs=("huge",)))
    assert (view.state, "more than 64 GB" in view.why) == ("failed", True)


def test_a_checkpoint_past_the_limit_is_left_and_its_task_goes_on(cluster):
    script = f"""cd "$WATTHERD_CHECKPOINT_DIR"; trap '{HUGE}; : > .done' USR1; while :; do sleep 0.05; done"""
    job = cluster.shell(script, checkpoint=True, checkpoint_seconds=1)
    cluster.await_log(job, "more than 64 GB")
    assert (cluster.jobs.get(job).state, cluster.jobs.get(job).restarts) == ("running", 0)
    cluster.jobs.cancel(job, "ada")


@pytest.mark.parametrize("lengths", [(framing.MAX_HEADER + 1, 0), (2, framing.MAX_DATA + 1)])
def test_a_message_is_refused_by_its_stated_length(lengths):
    with pytest.raises(framing.WireError):
        framing.Decoder().feed(struct.pack(">II", *lengths))


def test_a_file_that_never_ends_breaks_the_link_and_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "MAX_FILE", 1000)
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(framing.Frame("piece", data=b"x" * 600).encode() * 2)
        with pytest.raises(framing.WireError, match="sent a file of more than"):
            channel.Channel(ours, tmp_path).read(print)
    assert list(tmp_path.iterdir()) == []
