"""A real `wattherd serve` with local nodes and an HTTP meter on loopback, for the tests of every part.

with Rig(tmp_path) as rig:
    rig.meter.watts = 300  # the office's load
    rig.wattherd("submit", "--", "sleep", "600")
    rig.until(lambda status: status["nodes"][0]["state"] == "running")
"""

import json
import os
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.helpers import NO_AWS, WATTHERD, until, wattherd
from wattherd.client.http import URL_FILE, Client
from wattherd.nodes.local import local_nodes
from wattherd.site import SiteError, read_site
from wattherd_scheduler.util.files import write_atomically

METER_URL = "METER_URL"
"""In a site's text, this stands for the address of the rig's meter, whose field is "watts"."""
SITE = """\
[site]
name = "Test lab"
sample_seconds = 0.2
allow_root_jobs = true

[[meters]]
name = "office"
measures = "office"
driver = "http"
url = "METER_URL"
field = "watts"
timeout_seconds = 5

[[limits]]
watts = 1000

[[nodes]]
name = "pc[1-2]"
cores = 1
off_watts = 0
idle_watts = 20
full_watts = 120
boot_seconds = 1
stop_seconds = 1
max_starts_per_day = 1000
driver = "local"
"""


class HttpMeter:
    """`watts` is a number, a function that gives one, or None for a meter that answers with an error."""

    def __init__(self, watts=100.0):
        self.watts = watts
        meter = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                watts = meter.watts() if callable(meter.watts) else meter.watts
                body = json.dumps({"watts": watts}).encode()
                self.send_response(500 if watts is None else 200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Rig:
    """Leaving the `with` block ends the host and every local agent. A restart keeps the address.

    `flags` go to `serve`, and `prefix` before it. With `echo` its log is printed at the end, for a test that fails.
    """

    def __init__(self, folder, site=SITE, *flags, prefix=(), echo=True):
        self.folder, self.data, self.site_path = folder, folder / "data", folder / "site.toml"
        self.flags, self.prefix, self._echo = flags, prefix, echo
        self.program = WATTHERD
        self.meter = HttpMeter()
        self.process = self.url = self.client = None
        self._agents = {}
        folder.mkdir(parents=True, exist_ok=True)
        self.write_site(site)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def write_site(self, text):
        write_atomically(
            self.site_path, text.replace(METER_URL, self.meter.url).encode(), mode=0o600, keep_permissions=True
        )
        self._note_agents()

    def _note_agents(self):
        try:
            self._agents.update(local_nodes(read_site(self.site_path), self.data))
        except SiteError:
            return

    @property
    def command(self):
        listen = (self.url or "http://127.0.0.1:0").removeprefix("http://")
        return [*self.program, "serve", "--site", self.site_path, "--data", self.data, "--listen", listen, *self.flags]

    @property
    def env(self):
        """The environment in which commands find this host."""
        clean = {key: value for key, value in os.environ.items() if not key.startswith("WATTHERD_")}
        return {**NO_AWS, **clean, "WATTHERD_DATA": str(self.data), **({"WATTHERD_URL": self.url} if self.url else {})}

    @property
    def log(self):
        """All that the host has printed, over every start."""
        return (self.folder / "serve.log").read_text()

    def launch(self):
        """Start the host, and do not wait for it."""
        with (self.folder / "serve.log").open("a") as log:
            self.process = subprocess.Popen(
                [*self.prefix, *self.command], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env
            )

    def start(self):
        url_file = self.data / URL_FILE
        url_file.unlink(missing_ok=True)
        self.launch()
        until(lambda: url_file.exists() or self.process.poll() is not None, "the host to listen")
        assert self.process.poll() is None, self.log
        self.url = url_file.read_text().strip()
        self.client = Client(self.url, (self.data / "token").read_text())

    def stop(self, how=signal.SIGTERM):
        """End the host, and return its exit status. The agents go on."""
        self.process.send_signal(how)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        self.start()

    def close(self):
        try:
            if self.process:
                self.stop()
                print(self.log * self._echo, end="")
        finally:
            self._note_agents()
            for agent in self._agents.values():
                agent.stop()
            self.meter.close()

    def status(self):
        return self.client.get("/api/status")

    def until(self, condition, what="the host's status"):
        """Wait until `condition(status)` holds, and return that status."""
        return until(lambda: condition(status := self.status()) and status, what)

    def wattherd(self, *arguments, **options):
        """Run a command against this host."""
        return wattherd(*arguments, **{"env": self.env, "cwd": self.folder, **options})
