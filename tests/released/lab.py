"""A host of any version, with a board, used only through its commands and its HTTP routes."""

import contextlib
import http.client
import json
import subprocess
import sys
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.helpers import free_port, until
from tests.host.rig import Rig

TODAY = [sys.executable]
SITE = """\
[site]
name = "Test lab"
url = "http://localhost"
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
watts = 3000

[[nodes]]
name = "pc[1-3]"
cores = 2
off_watts = 0
idle_watts = 20
full_watts = 120
boot_seconds = 10
stop_seconds = 1
max_starts_per_day = 1000
driver = "local"
wake_broadcast = "127.0.0.1"
"""
BOARD = """
[[meters]]
name = "kitchen"
measures = "office"
driver = "modbus"
model = "sdm120"
board = "rack1"
timeout_seconds = 2

[[boards]]
name = "rack1"
nodes = "pc3"
host = "127.0.0.1"
port = {}
host_port = {}
"""


def site_with_board():
    return SITE + BOARD.format(free_port(), free_port())


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Lab(Rig):
    """`python` is the command of the Python whose wattherd is the host, and runs the commands."""

    def __init__(self, folder, site, python=TODAY):
        super().__init__(folder, site)
        self.use(python)

    def use(self, python):
        self.python, self.program = python, [*python, "-m", "wattherd"]

    @property
    def env(self):
        """Byte code is kept, since the tour starts Python some fifty times."""
        return super().env | {"XDG_CACHE_HOME": str(self.folder / "cache"), "PYTHONDONTWRITEBYTECODE": ""}

    @property
    def token(self):
        return (self.data / "token").read_text().strip()

    def request(self, method, path, body=None, token=None, media="application/json"):
        """Send a request with the host's own token, unless another is given, and follow no redirect."""
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {self.token if token is None else token}", "Content-Type": media}
        with contextlib.closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def api(self, method, path, body=None, **options):
        reply = self.request(method, path, body, **options)
        assert reply.status < 300, f"{method} {path}: {reply.status} {reply.body}"
        return json.loads(reply.body)

    def await_reply(self, path, condition, timeout=60):
        what = f"the awaited reply of {path}"
        return until(lambda: condition(reply := self.api("GET", path)) and reply, what, timeout)

    def await_job(self, id, state):
        job = self.await_reply(f"/api/jobs/{id}", lambda job: job["state"] == state or job["ended"])
        assert job["state"] == state, job
        return job

    def run(self, *arguments, python=None, token=None, status=0, input=""):
        """Run Python with these arguments against the host, and return what it prints."""
        env = self.env | ({"WATTHERD_TOKEN": token} if token else {})
        command = [*(python or self.python), *map(str, arguments)]
        done = subprocess.run(
            command, input=input, capture_output=True, text=True, env=env, cwd=self.folder, timeout=120
        )
        assert status is None or done.returncode == status, f"{arguments}: {done.stdout}{done.stderr}"
        return done.stdout

    def cli(self, *arguments, **options):
        return self.run("-m", "wattherd", *arguments, **options)

    @contextlib.contextmanager
    def board(self):
        """Run the firmware of the version in use, until the block ends. Gives the file of its log lines."""
        path = self.folder / "board.jsonl"
        command = [*self.program, "board", "emulate", "rack1", "--watts", "50", "--json"]
        with (
            path.open("w") as output,
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, env=self.env, cwd=self.folder) as board,
        ):
            try:
                self.await_board()
                yield path
            finally:
                board.terminate()

    def await_board(self):
        def is_read(meters):
            return any(meter["name"] == "kitchen" and meter["watts"] == 50 for meter in meters)

        self.await_reply("/api/meters", is_read)
