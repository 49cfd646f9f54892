"""How soon small inputs that would take gigabytes are refused, by commands and a host with 1 GB of address space.

Then the host is asked for /healthz and a manager's first page while 2,000 requests are unfinished.

    python benchmarks/bad_inputs.py
"""

import contextlib
import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.helpers import WATTHERD, until
from tests.host.rig import SITE, Rig
from tests.meters.test_mqtt import Broker
from tests.web.test_http_server import UNFINISHED, connect
from wattherd.web.auth.accounts import Accounts

CAPPED = ("sh", "-c", 'ulimit -v 1000000; exec "$@"', "sh")
LONG_LIST = "p" * 99_000 + "[1-99999]"
NODES = '[[nodes]]\nname = "{}"\nidle_watts = 1\nfull_watts = 2\n'
CHECK = ("check", "--file-only", "--site")
FILES = {
    "A host list with a long prefix, in the site file": (CHECK, lambda: (SITE + NODES.format(LONG_LIST)).encode()),
    "A key of 30,000 parts": (CHECK, lambda: b"a." * 30_000 + b"a = 1\n"),
    "2,000 tables of 99,999 nodes": (CHECK, lambda: (SITE + NODES.format("g[1-99999]") * 2000).encode()),
    "gzip of 200 MB of line ends": (("load",), lambda: gzip.compress(b"\n" * 10**7) * 20),
    "gzip of 380 MB of rows": (("load",), lambda: gzip.compress(b"2024-01-20 00:00:00,1234.5\n" * 370_370) * 38),
}
REQUESTS = {
    "A host list with a long prefix, in a job": {"command": ["true"], "nodes": LONG_LIST},
    "A request of 300,000 bad items": {"command": ["true"], "items": [{}] * 300_000},
}
MQTT_METER = """
[[meters]]
name = "solar"
measures = "solar"
driver = "mqtt"
url = "{url}"
topic = "{topic}"
user = "me"
secret_file = "secret"
"""


def processor_seconds(rig):
    control = psutil.Process(rig.process.pid)
    return sum(sum(each.cpu_times()[:2]) for each in (control, *control.children()))


@contextlib.contextmanager
def timed(name, used):
    """Print the time that the block takes, and that which `used` counts."""
    began, before = time.monotonic(), used()
    yield
    print(f"{time.monotonic() - began:5.2f} s ({used() - before:4.2f} s of a core)  {name}")


def refuse_files(folder):
    for name, (words, make) in FILES.items():
        (folder / "input").write_bytes(make())
        with timed(name, lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])):
            done = subprocess.run([*CAPPED, *WATTHERD, *words, folder / "input"], capture_output=True, check=False)
        assert done.returncode == 2, done
        assert b"Traceback" not in done.stderr, done.stderr


def refuse_requests(rig, page):
    headers = {"Authorization": f"Bearer {(rig.data / 'token').read_text().strip()}"}
    for name, body in REQUESTS.items():
        content = json.dumps(body, separators=(",", ":"))
        with timed(name, lambda: processor_seconds(rig)):
            reply = page.post("/api/jobs", content=content, headers=headers)
        assert reply.status_code == 400, reply.text


def refuse_message(rig, broker):
    """The time counts from when the broker has the whole message."""
    until(lambda: broker.send("1") and all(meter["watts"] is not None for meter in rig.status()["meters"]))
    broker.send(b"1" * 250_000_000)
    with timed("An MQTT message of 250 MB", lambda: processor_seconds(rig)):
        until(lambda: "larger than 1 MB" in json.dumps(rig.status()), "the refusal")


def answer_under_load(rig, page):
    resource.setrlimit(resource.RLIMIT_NOFILE, (3000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    accounts = Accounts(rig.data)
    page.cookies["wattherd_session"] = accounts.issue(accounts.first_manager().name, "session")
    with contextlib.ExitStack() as held:
        for n in range(2000):
            held.enter_context(connect(rig, UNFINISHED[n % len(UNFINISHED)]))
        for path in ("/healthz", "/"):
            with timed(f"{path} behind 2,000 unfinished requests", lambda: processor_seconds(rig)):
                assert page.get(path).status_code == 200


def main():
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        refuse_files(folder)
        broker = Broker(folder)
        broker.start()
        stack.callback(broker.stop)
        (folder / "secret").write_text("right\n")
        rig = stack.enter_context(Rig(folder, SITE + MQTT_METER.format(**broker.keys), prefix=CAPPED, echo=False))
        no_reuse = httpx.Limits(max_keepalive_connections=0)
        page = stack.enter_context(httpx.Client(base_url=rig.url, timeout=60, trust_env=False, limits=no_reuse))
        refuse_requests(rig, page)
        refuse_message(rig, broker)
        answer_under_load(rig, page)
        assert "Traceback" not in rig.log, rig.log


if __name__ == "__main__":
    main()
