import socket
import threading

import pytest

from tests.helpers import free_port
from wattherd.client.http import Client, HostRefused, HostUnreachable
from wattherd.errors import UserError


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    for name in ("WATTHERD_URL", "WATTHERD_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WATTHERD_DATA", str(tmp_path))


@pytest.fixture
def server():
    """`server(reply)` answers one request with those bytes, and gives its address and a list for the request."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer(reply, asked):
            with listener.accept()[0] as connection:
                asked.append(connection.recv(65536).decode())
                connection.sendall(reply)

        def start(reply):
            asked = []
            if reply is not None:
                threading.Thread(target=answer, args=(reply, asked), daemon=True).start()
            return f"127.0.0.1:{listener.getsockname()[1]}", asked

        yield start


def reply(status, body):
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def test_on_the_host_the_data_folder_gives_the_address_and_the_token(server, tmp_path):
    address, asked = server(reply(200, "[1]"))
    (tmp_path / "url").write_text(f"http://{address}\n")
    (tmp_path / "token").write_text("\ufeffsecret\r\n")
    assert Client().get("/api/x", {"a": "b c", "left_out": None}) == [1]
    assert asked[0].startswith("GET /api/x?a=b+c HTTP/1.1")
    assert "Authorization: Bearer secret\r\n" in asked[0]


def test_the_environment_comes_first_and_may_name_a_path_behind_a_proxy(server, tmp_path, monkeypatch):
    address, asked = server(reply(204, ""))
    (tmp_path / "token").write_text("local")
    monkeypatch.setenv("WATTHERD_URL", f"{address}/lab/")
    monkeypatch.setenv("WATTHERD_TOKEN", "mine")
    assert Client().delete("/api/x") is None
    assert asked[0].startswith("DELETE /lab/api/x ")
    assert "Bearer mine" in asked[0]


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (reply(401, "{}"), HostRefused, "needs a token.*set WATTHERD_TOKEN"),
        (reply(400, '{"error": "too \\u001b[2Jlarge"}'), HostRefused, r"^too  \[2Jlarge$"),
        (reply(200, "<html>"), HostRefused, "does not answer as a wattherd host"),
        (reply(302, ""), HostRefused, "HTTP 302"),
        (reply(413, "<html>"), HostRefused, "the proxy .* raise its limit"),
        (reply(502, "Bad gateway"), HostUnreachable, "try again"),
        (reply(200, "[1, 2, 3]")[:-3], HostUnreachable, "broke off"),
        (b"SSH-2.0-OpenSSH\r\n", HostUnreachable, "cannot reach"),
    ],
)
def test_each_wrong_answer_has_its_plain_error(server, answer, kind, words):
    with pytest.raises(kind, match=words):
        Client(server(answer)[0]).get("/api/status")


def test_a_silent_host_times_out_and_an_absent_one_names_the_cure(server):
    with pytest.raises(HostUnreachable, match=r"did not answer in 0\.05 s"):
        Client(server(None)[0]).get("/", timeout=0.05)
    with pytest.raises(HostUnreachable, match="start it with wattherd serve"):
        Client(f"127.0.0.1:{free_port()}").get("/")


@pytest.mark.parametrize("url", ["ftp://lab", "http://", "lab:port", "http://[::1", "http://a b", "http://a..b"])
def test_an_address_that_is_none_is_refused(url):
    with pytest.raises(UserError, match="set WATTHERD_URL"):
        Client(url)


def test_a_token_cannot_add_a_header():
    with pytest.raises(UserError, match="odd characters"):
        Client(token="a\r\nX: b")
