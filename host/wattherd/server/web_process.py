"""The web process: the page, the API, the alerts and the history's writer."""

import contextlib
import logging
import multiprocessing
import shutil
import socket
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from wattherd.alerts import Notifier
from wattherd.alerts.job_mail import JobMailer
from wattherd.client.http import URL_FILE
from wattherd.common.address import Listener
from wattherd.errors import UserError
from wattherd.model.describe import summarize_status
from wattherd.mqtt.bridge import MqttBridge
from wattherd.rpc.control_client import ControlClient
from wattherd.server.systemd import SystemdNotifier
from wattherd.web import create_app, sign_in_link
from wattherd.web.auth import access
from wattherd.web.auth.accounts import Accounts, User
from wattherd.web.http_server import HttpServer
from wattherd_scheduler.util.files import write_atomically

SPOOL_FOLDER = ".spool"
RETRY_SECONDS = 5.0
log = logging.getLogger(__name__)


def run_web_process(host: ControlClient, listener: Listener, systemd: SystemdNotifier) -> None:
    """Serve until the control process has ended, in whatever way, or the web server has failed."""
    with contextlib.closing(host):
        if not host.wait_until_ready():
            return
        _spool_in(host.data)
        with contextlib.closing(Notifier(host, host.data)) as notifier, contextlib.closing(MqttBridge(host)) as bridge:
            notifier.start()
            bridge.start()
            JobMailer(host).start()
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
    HttpServer(page, listener.socket, page.authenticate).run()


def _spool_in(data: Path) -> None:
    """Keep this process's temporary files, such as uploads, on the data folder's disk, since /tmp may be memory."""
    spool = data / SPOOL_FOLDER
    shutil.rmtree(spool, ignore_errors=True)
    try:
        spool.mkdir(mode=0o700, exist_ok=True)
        tempfile.tempdir = str(spool)
    except OSError as error:
        log.warning("%s cannot be made (%s), so uploads pass through the system's folder", spool, error.strerror)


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

    def authenticate(self, headers: Mapping[str, str]) -> User | None:
        """Return the sender. If the accounts cannot be read, the application says so when it tries."""
        with contextlib.suppress(sqlite3.Error):
            return access.sender_of(self._accounts, headers) if self._accounts else None
        return None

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
