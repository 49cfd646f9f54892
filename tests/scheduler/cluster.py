"""The built-in engine with real local agents, driven as the host would drive it."""

import os
import signal
import sys
import threading
from dataclasses import replace

import psutil

from tests.helpers import until
from wattherd_scheduler.api.jobs import Item, JobRequest
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.builtin.engine import BuiltinEngine
from wattherd_scheduler.protocol import serialization
from wattherd_scheduler.transport.local import LocalNode

PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"


class Cluster:
    def __init__(self, folder, nodes, **options):
        """`nodes` has each node's name, and what its NodeSpec should have."""
        self.folder = folder
        self.nodes = {name: LocalNode(name, folder / name) for name in nodes}
        self.specs = [NodeSpec(name, self.nodes[name], **spec) for name, spec in nodes.items()]
        self.options = replace(EngineOptions(allow_root_jobs=True), **options)
        self.open()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.engine.close()
        for name in self.nodes:
            self.crash(name)

    def open(self):
        self.states = {}
        self.engine = BuiltinEngine(self.folder / "queue", self.specs, self.options)
        self.engine.open(self.states.__setitem__)
        self.jobs = self.engine.jobs

    def wake(self, *names, duty=1.0):
        names = names or list(self.nodes)
        for name in names:
            self.states.pop(name, None)
            self.nodes[name].wake()
            self.engine.expect(name)
        until(lambda: all(self.states.get(name) == "running" for name in names), f"{names} to come up")
        self.engine.set_duty(dict.fromkeys(names, duty), 0.5)

    def vacate(self, name, grace=30.0):
        done = threading.Event()
        self.engine.vacate(name, "the building is at its limit", grace, done.set)
        assert done.wait(grace + 30)

    def crash(self, name):
        if pid := self.nodes[name].pid():
            os.kill(pid, signal.SIGKILL)
            until(lambda: self.nodes[name].pid() != pid, "the agent to die")

    def submit(self, *command, **fields):
        fields = {"owner": "ada", "folder": str(self.folder), **fields}
        return self.jobs.submit([JobRequest(command=command, **fields)])[0]

    def shell(self, script, **fields):
        return self.submit("sh", "-c", script, **fields)

    def call(self, function, *args, **fields):
        fields = {"python": PYTHON, "interpreter": sys.executable, **fields}
        return self.submit(
            function=serialization.pack_function(function), arguments=serialization.pack_arguments(args), **fields
        )

    def map(self, function, values, **fields):
        items = tuple(Item(n, arguments=serialization.pack_arguments([value])) for n, value in enumerate(values))
        return self.call(function, items=items, **fields)

    def wait(self, id):
        view = self.jobs.wait(id, 60)
        assert view.ended, view
        return view

    def value(self, id):
        self.wait(id)
        return serialization.unpack_result(self.jobs.result(id))

    def values(self, id):
        self.wait(id)
        results = sorted(self.jobs.collect({id: 0}, 0, limit=10_000), key=lambda result: result.number)
        return [serialization.unpack_result(result.value) for result in results]

    def log(self, id):
        return self.jobs.log(id)[0].decode()

    def await_log(self, id, text):
        until(lambda: text in self.log(id), f"{text!r} in the log")


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
