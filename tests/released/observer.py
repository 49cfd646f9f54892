"""Takes down the fields of what a host and its commands give."""

import csv
import json
import re
from collections import defaultdict

from tests.released.schemas import route_name

JSON_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}
JSON_TYPES |= {list: "array", dict: "object"}
NODE_NAME = re.compile(r"pc\d")


def json_fields(value, path=""):
    """Yield the path and the type of every value. `*` stands for a node's name, and `.` for the whole."""
    yield path or ".", JSON_TYPES[type(value)]
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from json_fields(inner, f"{path}.{'*' if NODE_NAME.fullmatch(key) else key}")
    for inner in value if isinstance(value, list) else ():
        yield from json_fields(inner, f"{path}[]")


class Observer:
    """`fields` is the record of JSON, and `texts` that of the other formats."""

    def __init__(self, lab):
        self.lab, self.fields, self.texts = lab, {}, {}

    def note(self, subject, value):
        items = self.fields.setdefault(subject, defaultdict(set))
        for path, kind in json_fields(value):
            items[path].add(kind)
        return value

    def api(self, route, *parameters, query="", body=None, **options):
        """Call a route, such as "GET /api/jobs/{}", and note its reply."""
        method, path = route.split()
        path = path.format(*parameters) + (f"?{query}" if query else "")
        return self.note(route_name(*route.split()), self.lab.api(method, path, body, **options))

    def cli(self, command, *arguments, **options):
        """Run a command with --json, and note its output."""
        output = self.lab.cli(*command.split(), "--json", *arguments, **options)
        return self.note(f"wattherd {command} --json", json.loads(output))

    def csv(self, path):
        header = next(csv.reader(self.lab.request("GET", path).body.decode("utf-8-sig").splitlines()))
        self.texts[f"GET {path}"] = {f"column {place}": {name} for place, name in enumerate(header, 1)}

    def metrics(self):
        text = self.lab.request("GET", "/metrics").body.decode()
        items = self.texts.setdefault("GET /metrics", defaultdict(set))
        for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", text, re.MULTILINE):
            items[name].add(kind)
        for name, labels in re.findall(r"^(\w+)(\S*\{.*\})? ", text, re.MULTILINE):
            items[name].add("{" + ",".join(sorted(re.findall(r'(\w+)="[^"]*"', labels))) + "}")

    def variables(self, kind, id):
        """Note what a job that ran `env` was given. The values of paths and of its node change from run to run."""
        found = re.findall(r"^(WATTHERD_\w+)=(.*)", self.lab.api("GET", f"/api/jobs/{id}/log")["text"], re.MULTILINE)
        self.texts[f"environment of {kind}"] = {
            name: set() if value.startswith("/") or NODE_NAME.fullmatch(value) else {value} for name, value in found
        }
