"""The host without its processes, on a clock that the test sets. The controller, site file and history are real."""

import re
import time

import jinja2

from wattherd.control import Controller, Observation
from wattherd.model.overrides import check, override_orders, release_holds, settle_holds
from wattherd.model.snapshot import Incident, MeterState, Snapshot
from wattherd.site import read_site
from wattherd.store.history import History
from wattherd.web import create_app
from wattherd.web.auth.accounts import Accounts
from wattherd_scheduler.api.jobs import JobView, NoSuchJob

NOON = 1_772_625_600.0
"""Wednesday 4 March 2026, 12:00 UTC."""
SITE = """\
# The lab on the second floor.
[site]
name = "Materials lab"
timezone = "Europe/Paris"

[[meters]]
name = "office"
measures = "office"

# From the contract of 2024.
[[limits]]
watts = 6000  # the billed peak
window_minutes = 30

[[bands]]
up_to_watts = 5800
nodes = 12

# Twelve old desktops.
[[nodes]]
name = "pc[01-12]"
idle_watts = 100
full_watts = 300
"""


class Queue:
    """Takes jobs, and runs none."""

    def __init__(self):
        self.jobs, self.logs = {}, {}

    def submit(self, requests):
        (request,), id = requests, str(len(self.jobs) + 1)
        blank = JobView(**{**dict.fromkeys(JobView._fields), **JobView._field_defaults})
        blank = blank._replace(submitted=time.time(), run_seconds=0, energy_wh=0, notes=())
        given = {key: getattr(request, key) for key in ("owner", "name", "command", "cores")}
        self.jobs[id] = blank._replace(id=id, state="waiting", why="", restarts=0, **given)
        return [id]

    def get(self, id):
        if id not in self.jobs:
            raise NoSuchJob(f"there is no job {id}")
        return self.jobs[id]

    def find(self, owner, states, before, limit):
        found = [job for job in reversed(self.jobs.values()) if owner in (None, job.owner)]
        return [job for job in found if job.state in (states or [job.state]) and int(job.id) < int(before or 1e9)][
            :limit
        ]

    def counts(self):
        return {"waiting": len(self.jobs), "running": 0}

    def log(self, id, offset, _):
        return self.logs.get(id, b"")[offset : offset + 2**20], False

    def cancel(self, id, _):
        self.jobs[id] = self.jobs[id]._replace(state="cancelled")
        return self.jobs[id]


class StandIn:
    def __init__(self, folder, site=SITE):
        self.data, self.path = folder / "data", folder / "site.toml"
        self.data.mkdir(parents=True, exist_ok=True)
        self.path.write_text(site)
        self.history, self.jobs = History(self.data), Queue()
        self.time, self.turning, self.notes, self.overrides, self.boards = NOON, True, [], {}, ()
        self.alarms, self.cloud = {}, None
        self.reload()

    def reload(self):
        self.site = read_site(self.path)
        self._controller = Controller(self.site)
        self.measure(2000)

    def measure(self, watts, running=()):
        orders = override_orders(self.overrides.values(), self.site, self.time)
        self._controller.decide(
            Observation(self.time, {"office": watts}, dict.fromkeys(running, "running"), None, orders)
        )
        self.status = self._controller.status()

    def now(self):
        return self.time

    def healthy(self):
        return self.turning

    def audit(self, who, what):
        self.notes.append((who, what))

    def add_override(self, override):
        check(override, self.site, self.time)
        added = override._replace(id=max(self.overrides, default=0) + 1)
        self.overrides = {each.id: each for each in settle_holds([*self.overrides.values(), added], self.time)[0]}
        return added

    def end_override(self, id, who):
        del self.overrides[id]

    def replace_holds(self, nodes, who, hold):
        remaining, _ = release_holds(self.overrides.values(), set(nodes), self.time)
        self.overrides = {each.id: each for each in remaining}
        return hold and self.add_override(hold)

    def snapshot(self):
        overrides = tuple(self.overrides.values())
        kinds = {each.kind for each in overrides if each.active(self.time)}
        alarms = tuple(Incident(key, text, NOON) for key, text in self.alarms.items())
        meters = (MeterState("office", "office", self.status.office_watts, self.time, "", 0),)
        flags = ("pause" in kinds, "dry_run" in kinds, False)
        return Snapshot(self.status, alarms, overrides, *flags, meters, self.boards, {}, self.cloud)


class Visitor:
    """A browser without the browser."""

    def __init__(self, app):
        self.client = app.test_client()

    def get(self, path, **options):
        return self.client.get(path, **options)

    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("/sign-in").text)[1]

    def post(self, path, fields=(), follow=True, **options):
        return self.client.post(path, data={"csrf": self.csrf(), **dict(fields)}, follow_redirects=follow, **options)

    def api(self, method, path, body=None):
        return self.client.open(path, method=method, json=body, headers={"X-CSRF-Token": self.csrf()})


class Compiled(jinja2.BytecodeCache):
    """Spares each test the compiling of the templates."""

    def __init__(self):
        self.code = {}

    def load_bytecode(self, bucket):
        bucket.code = self.code.get(bucket.key)

    def dump_bytecode(self, bucket):
        self.code[bucket.key] = bucket.code


class Web:
    compiled = Compiled()

    def __init__(self, folder, site=SITE):
        self.host = StandIn(folder, site)
        self.app = create_app(self.host, self.host.data, "lab-host:8080")
        self.app.jinja_env.bytecode_cache = self.compiled
        self.accounts = Accounts(self.host.data)

    def stranger(self):
        return Visitor(self.app)

    def as_(self, role, name=None):
        name = name or role
        if name not in [user.name for user in self.accounts.users()]:
            self.accounts.add(name, role)
        visitor = self.stranger()
        visitor.get(f"/sign-in/{self.accounts.issue(name, 'link')}")
        return visitor
