import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.meters.certificates import issue
from wattherd.meters import open_meter
from wattherd.site import Site
from wattherd.site.meters import Meter


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site.toml")


@pytest.fixture
def meter(site):
    """Opens a meter from the keys of its table."""
    with contextlib.ExitStack() as opened:

        def make(driver, **keys):
            spec = Meter(name="m", measures="building", driver=driver, **keys)
            assert not list(spec.faults())
            return opened.enter_context(contextlib.closing(open_meter(spec, site)))

        yield make


class Device(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        reply = self.server.routes.get(self.path)
        with contextlib.suppress(OSError):
            reply = reply(self) if callable(reply) else reply or self.answer(404)
            if reply is not None:
                self.answer(200, reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    do_POST = do_GET

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for header in (*headers, ("Content-Length", len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(certificate=None):
    """A web server on loopback. `routes` maps a path to a reply, or to a function of the request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Device) as server:
        server.routes, server.asked, server.over = {}, [], threading.Event()
        server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.path)
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.handle_error = lambda *_: None  # a client that rejects the certificate hangs up
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


@pytest.fixture
def device():
    with serving() as server:
        yield server


@pytest.fixture
def certificate(tmp_path):
    return issue(tmp_path)


@pytest.fixture
def secure_device(certificate):
    with serving(certificate) as server:
        yield server
