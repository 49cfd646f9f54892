"""The web process: the page, the API, the alerts and the history's writer."""

import contextlib
import logging
import multiprocessing
import socket
import sqlite3
import threading
import time
from collections.abc import Iterable, Mapping
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from waitress.server import BaseWSGIServer, create_server

from wattherd.alerts import Notifier
from wattherd.client.http import URL_FILE
from wattherd.common.address import Listener
from wattherd.errors import UserError
from wattherd.model.describe import summarize_status
from wattherd.rpc.control_client import ControlClient
from wattherd.server.systemd import SystemdNotifier
from wattherd.web import create_app, sign_in_link
from wattherd.web.auth import access
from wattherd.web.auth.accounts import Accounts
from wattherd.web.upload_limit import limited_channel_class
from wattherd_scheduler.util.files import write_atomically

THREADS = 64
"""Each `wait` and each followed log holds one."""
MAX_CONNECTIONS = 500
MAX_BODY_BYTES = 2 << 30
RETRY_SECONDS = 5.0
log = logging.getLogger(__name__)


def run_web_process(host: ControlClient, listener: Listener, systemd: SystemdNotifier) -> None:
    """Serve until the control process has ended, in whatever way, or the web server has failed."""
    with contextlib.closing(host):
        if not host.wait_until_ready():
            return
        with contextlib.closing(Notifier(host, host.data)) as notifier:
            notifier.start()
            page = _RetryingApp(host, listener, notifier)
            server = threading.Thread(target=_serve, args=(page, listener), name="web", daemon=True)
            server.start()
            while server.is_alive() and not host.closed.wait(0.2):
                if systemd.is_due() and page.tried and host.healthy():
                    systemd.notify(summarize_status(host.site, host.snapshot()))
            for child in multiprocessing.active_children():
                child.kill()


def _serve(page: "_RetryingApp", listener: Listener) -> None:
    if not page.start():
        threading.Thread(target=page.keep_trying, name="page", daemon=True).start()
    page.tried = True
    server = create_server(
        page,
        sockets=[listener.socket],
        threads=THREADS,
        connection_limit=MAX_CONNECTIONS,
        max_request_body_size=MAX_BODY_BYTES,
        asyncore_use_poll=True,
        ident="wattherd",
        trusted_proxy="127.0.0.1",  # so that guessers behind a proxy for TLS are told apart
        trusted_proxy_headers={"x-forwarded-for"},
    )
    assert isinstance(server, BaseWSGIServer)
    server.channel_class = limited_channel_class(page.may_upload)
    server.run()


class _RetryingApp:
    """The web application. While a full disk or damaged accounts keep it from starting, it answers 503."""

    def __init__(self, host: ControlClient, listener: Listener, notifier: Notifier) -> None:
        self._host, self._listener, self._notifier = host, listener, notifier
        self._app: WSGIApplication = _not_started
        self._accounts: Accounts | None = None
        self._error = ""
        self.tried = False

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return self._app(environ, start_response)

    def may_upload(self, headers: Mapping[str, str]) -> bool:
        return self._accounts is not None and access.may_upload(self._accounts, headers)

    def start(self) -> bool:
        """Try to create the application, and return whether that worked."""
        listen = self._listener.url().removeprefix("http://")
        try:
            app = create_app(self._host, self._host.data, listen=listen, notifier=self._notifier)
        except (UserError, OSError, sqlite3.Error) as error:
            if str(error) != self._error:
                log.error("The page cannot start, and control goes on: %s", error)
            self._error = str(error)
            return False
        self._accounts, self._app = app.extensions["wattherd"].accounts, app
        _announce(self._host, self._listener)
        return True

    def keep_trying(self) -> None:
        while not self.start():
            time.sleep(RETRY_SECONDS)


def _not_started(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    start_response("503 Service Unavailable", [("Content-Type", "application/json")])
    return [b'{"error": "The page cannot start, and control goes on. The log of the host has the cause."}']


def _announce(host: ControlClient, listener: Listener) -> None:
    """Print the page's address, and leave it in the data folder for commands on the host."""
    url = host.site.settings.url or listener.url(wildcard=socket.gethostname())
    try:
        link = sign_in_link(host.data, url)
        print(f"The page is at {url}" + (f"\nSign in with this one-time link: {link}" if link else ""), flush=True)
        write_atomically(host.data / URL_FILE, f"{listener.url()}\n".encode(), mode=0o600, keep_permissions=True)
    except (UserError, OSError, sqlite3.Error) as error:
        log.warning("The page is at %s, but the data folder cannot be written: %s", url, error)
