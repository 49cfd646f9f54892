import contextlib
import logging
import socket
import ssl
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.helpers import free_port
from wattherd.common.http import HttpTimeout, HttpUnreachable, Login, ReplyTooLarge, UnsupportedLogin, fetch

OK = b"HTTP/1.0 200 OK\r\n\r\n"


@contextlib.contextmanager
def server(*replies, drip=b"", tls=None):
    """Serve one connection for each reply, and yield the URL and the requests. `drip` repeats after the last."""
    requests = []

    def serve():
        with contextlib.suppress(OSError):
            for n, reply in enumerate(replies, 1):
                plain = listener.accept()[0]
                with tls.wrap_socket(plain, server_side=True) if tls else plain as connection:
                    requests.append(connection.recv(65536))
                    while requests[-1].startswith(b"POST") and requests[-1].endswith(b"\r\n\r\n"):
                        requests[-1] += connection.recv(65536)
                    connection.sendall(reply)
                    while drip and n == len(replies):
                        connection.sendall(drip)
                        time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"{'https' if tls else 'http'}://localhost:{listener.getsockname()[1]}/secret", requests


@pytest.fixture
def tls(tmp_path):
    """A server's context, whose self-signed certificate is in tmp_path / "pem"."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")
    return context


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nX-Slow: ", OK], ids=["headers", "body"])
def test_the_deadline_holds_against_a_server_that_drips(start, secure, tls, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "pem"))
    with server(start, drip=b"1", tls=tls if secure else None) as (url, _), pytest.raises(HttpTimeout):
        fetch(url, timeout=0.3, max_bytes=10**6)


def test_certificates_are_checked_against_the_systems_store(tls, tmp_path, monkeypatch):
    with server(OK, tls=tls) as (url, _), pytest.raises(HttpUnreachable, match="certificate verify failed"):
        fetch(url, timeout=10, max_bytes=10)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "pem"))
    with server(b"HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\n7", tls=tls) as (url, _):
        assert fetch(url, timeout=10, max_bytes=10)[:2] == (200, b"7")


def test_a_body_past_the_limit_is_refused_unless_only_the_status_is_wanted():
    with server(OK + b"1" * 11, OK, drip=b"1") as (url, requests):
        with pytest.raises(ReplyTooLarge):
            fetch(url, timeout=10, max_bytes=10)
        assert fetch(url, timeout=10, max_bytes=None, body=b"news")[:2] == (200, b"")
    assert requests[1].startswith(b"POST /secret ")
    assert requests[1].endswith(b"\r\n\r\nnews")


def test_the_url_goes_to_no_proxy_redirect_log_or_error(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    nowhere = f"http://127.0.0.1:{free_port()}/secret"
    monkeypatch.setenv("http_proxy", nowhere)
    monkeypatch.setenv("no_proxy", "")
    with server(f"HTTP/1.0 302 Found\r\nLocation: {nowhere}\r\n\r\n".encode()) as (url, _):
        assert fetch(url, timeout=10, max_bytes=10).status == 302
    with pytest.raises(HttpUnreachable, match=r"^Connection refused$"):
        fetch(nowhere, timeout=10, max_bytes=10)
    assert "secret" not in caplog.text


@pytest.mark.parametrize("challenge", ["x", 'realm="r"', 'realm="r", nonce="n", algorithm=ROT13'])
def test_a_digest_challenge_that_cannot_be_met_gets_no_password(challenge):
    reply = f"HTTP/1.0 401 No\r\nWWW-Authenticate: Digest {challenge}\r\n\r\n".encode()
    with server(reply) as (url, requests), pytest.raises(UnsupportedLogin):
        fetch(url, timeout=10, max_bytes=10, login=Login("admin", "password"))
    assert b"Authorization" not in requests[0]


def test_httpx_is_not_imported_before_a_request():
    code = "import sys, wattherd.common.http, wattherd.meters; print('httpx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
