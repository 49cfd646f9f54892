"""Uses each route and each `--json` command of a real host. The release and today's code take the same tour."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.helpers import until
from tests.released.lab import TODAY, Lab, site_with_board
from tests.released.observer import Observer
from tests.released.pages import describe_pages
from tests.released.schemas import describe_routes
from tests.released.seed import seed_data
from tests.released.side_tour import LOAD, take_side_tour

MORE_TABLES = """
[[limits]]
watts = 2500
window_minutes = 30

[tariff]
currency = "EUR"
price_per_kwh = 0.2
carbon_g_per_kwh = 300

[alerts]
webhook_url = "{webhook}"

[[pools]]
name = "cloud"
regions = ["eu-west-1"]
types = ["c7g.large"]
max_usd_per_day = 5
max_usd_per_month = 50
stop_command = "true"
endpoint_url = "http://127.0.0.1:9"
metadata_url = "http://127.0.0.1:9"
"""
FUNCTIONS = """
from wattherd import Executor
with Executor() as cluster:
    one, several = cluster.submit(abs, -1), cluster.submit_all(abs, [-1, -2])
    assert (one.result(), several.result()) == (1, [1, 2])
    print(one.id, several.id)
"""


@contextlib.contextmanager
def webhook(messages):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def take_tour(folder, python=TODAY):
    """Return the records by name."""
    messages = []
    with webhook(messages) as url, ThreadPoolExecutor(1) as pool:
        lab = Lab(folder / "live", site_with_board() + MORE_TABLES.format(webhook=url), python)
        seed_data(lab.data)
        see, side = Observer(lab), Observer(Lab(folder / "side", "", python))
        with contextlib.closing(side.lab), lab, lab.board() as board_log:
            beside = pool.submit(take_side_tour, side)
            _present(see)
            tokens = _people(see)
            _jobs(see)
            _overrides(see)
            _boards(see, board_log)
            _rules(see)
            _history(see)
            see.api("POST /api/alerts/test")
            see.api("GET /api/alerts")
            see.note("webhook", messages[-1])
            see.note("a refusal", json.loads(lab.request("GET", "/api/jobs/999").body))
            routes = describe_routes(lab.api("GET", "/api/openapi.json")) | describe_pages(lab, tokens)
            _revocations(see)
            beside.result()
    return {"routes": routes, "json-fields": see.fields | side.fields, "text-formats": see.texts}


def _present(see):
    see.api("GET /healthz")
    see.api("POST /api/nodes/{}/hold", "pc[1-2]", body={"state": "on"})
    see.lab.await_reply("/api/status", lambda status: all(node["state"] == "running" for node in status["nodes"][:2]))
    assert see.api("GET /api/status")["cloud"]["instances"]
    see.cli("status")
    see.api("GET /api/meters")


def _people(see):
    roles = ("viewer", "user", "manager")
    see.cli("user add", "manager1", "--role", "manager")
    for role in roles[:2]:
        see.api("POST /api/users", body={"name": f"{role}1", "role": role})
    tokens = {role: see.cli("user token", f"{role}1")["token"] for role in roles}
    see.api("GET /api/me", token=tokens["user"])
    for label in ("first", "second"):
        see.api("POST /api/tokens", body={"label": label}, token=tokens["user"])
    numbers = {token["label"]: token["id"] for token in see.api("GET /api/tokens")}
    see.cli("user list")
    see.api("DELETE /api/tokens/{}", numbers["first"])
    see.cli("user revoke", numbers["second"])
    see.cli("user link", "manager1")
    for name in ("ada", "bob"):
        see.api("POST /api/users", body={"name": name, "role": "viewer"})
    see.api("GET /api/users")
    see.api("PUT /api/users/{}", "ada", body={"role": "user"})
    see.api("POST /api/users/{}/reset", "ada")
    see.api("DELETE /api/users/{}", "ada")
    see.cli("user role", "bob", "user")
    see.cli("user reset", "bob")
    see.cli("user remove", "bob")
    return tokens


def _jobs(see):
    lab = see.lab

    def submit(*command, **needs):
        return see.api("POST /api/jobs", body={"command": command, "nodes": "pc[1-2]", **needs})["id"]

    key = see.api("POST /api/jobs/files", body=b"an input", media="application/octet-stream")["key"]
    plain = submit("env", checkpoint=True, prepare="true", inputs=[{"name": "in", "key": key}], outputs=["in"])
    array, divisible = submit("sh", "-c", "env", items=[{"number": 3, "text": "three"}]), submit("env", units=1)
    failed, running = submit("false"), submit("sleep", "600")
    waiting = [submit("true", after_ok=[running]) for _ in range(5)]
    functions = lab.run("-c", FUNCTIONS).split()
    states = {plain: "done", array: "done", divisible: "done", failed: "failed", running: "running"}
    for id, state in (states | {waiting[0]: "waiting"}).items():
        lab.await_job(id, state)
    see.api("POST /api/jobs/{}/cancel", waiting[1])
    see.api("POST /api/jobs/cancel", body={"ids": [waiting[2]]})
    see.cli("cancel", waiting[3])
    lab.await_job(waiting[3], "cancelled")
    for job in see.api("GET /api/jobs")["jobs"]:
        see.api("GET /api/jobs/{}", job["id"])
    see.api("GET /api/jobs/{}/log", plain)
    see.variables("a command", plain)
    for kind, id in (("an array's task", array), ("a range of units", divisible)):
        see.variables(kind, see.api("GET /api/jobs/{}/tasks", id)["jobs"][0]["id"])
    see.api("POST /api/jobs/results", body={"seen": {id.partition("_")[0]: 0 for id in functions}})
    calls = {"python": "3.11", "functions": [{"function": "AA=="}], "after_ok": [running]}
    see.api("POST /api/jobs/calls", body=calls)
    see.cli("jobs")
    see.cli("jobs", array)
    see.cli("logs", array)
    see.cli("logs", plain)
    see.cli("wait", plain)
    see.cli("submit", "--", "true")
    see.cli("submit --wait", "--", "true")


def _overrides(see):
    cap = see.api("POST /api/overrides", body={"kind": "cap", "watts": "2 kW", "minutes": 5, "note": "a note"})
    see.cli("node on", "pc2")
    see.cli("node off", "pc3")
    see.api("GET /api/overrides")
    see.api("GET /api/status")
    see.cli("status")
    see.metrics()
    see.api("DELETE /api/overrides/{}", cap["id"])
    see.cli("node auto", "pc3")


def _boards(see, board_log):
    see.lab.await_reply("/api/boards/rack1/log", bool)
    see.api("GET /api/boards")
    for route in ("", "/log", "/setup"):
        see.api(f"GET /api/boards/{{}}{route}", "rack1")
    for command in ("config", "log"):
        see.cli(f"board {command}", "rack1")
    see.cli("board check", "rack1", status=None)
    see.note("wattherd board emulate --json", json.loads(until(board_log.read_text, "a log line").splitlines()[0]))


def _rules(see):
    rules = see.api("GET /api/rules")
    limit = {"watts": 2600, "window_minutes": 30, "days": "Mon-Fri", "from": "08:00", "to": "20:00", "name": "day"}
    change = {"limits": [*rules["limits"], limit], "bands": [{"up_to_watts": 5000, "nodes": 3}]}
    see.api("PUT /api/rules", body={"revision": rules["revision"], **change})
    see.api("GET /api/rules")
    rules = see.api("POST /api/changes/{}/undo", see.api("GET /api/changes")[0]["id"])
    _await_result(see, "/api/previews", see.api("POST /api/previews", body={"revision": rules["revision"], **change}))


def _await_result(see, path, started):
    """The work runs at a low priority, and so gives way to every other test."""
    ended = see.lab.await_reply(f"{path}/{started['id']}", lambda each: each["state"] in ("done", "failed"), 600)
    assert ended["state"] == "done", ended["error"]
    see.note(f"GET {path}/{{}}", ended)


def _history(see):
    for path in ("history", "history/energy", "decisions", "audit", "report"):
        see.api(f"GET /api/{path}")
    see.fields["GET /api/report"][".ways.night.cost_per_work"].add("null")  # as it is by day
    see.lab.await_reply("/api/history/peaks?window_minutes=0", bool)
    see.api("GET /api/history/peaks", query="window_minutes=0")
    see.csv("/api/history.csv")
    see.csv("/api/decisions.csv")
    form = f'--x\r\nContent-Disposition: form-data; name="load"; filename="load.csv"\r\n\r\n{LOAD}\r\n--x--\r\n'
    upload = see.api("POST /api/reports/upload", body=form, media="multipart/form-data; boundary=x")
    _await_result(see, "/api/reports", upload)
    see.api("POST /api/reports/sweep")
    see.cli("backup", "backup.zip")
    see.cli("restore", "backup.zip", "--data", "restored", "--site", "restored.toml")


def _revocations(see):
    see.cli("board revoke", "rack1")
    see.lab.await_reply("/api/status", lambda status: status["alarms"])
    see.api("GET /api/status")
    see.cli("status")
    see.api("POST /api/boards/{}/key", "rack1", body={"chip": "01"})
    see.api("DELETE /api/boards/{}/key", "rack1")
