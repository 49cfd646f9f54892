"""Submits the demo's array job as a researcher would, and sums its results."""

import base64
import functools
import math
import sys

from wattherd.client.http import Client
from wattherd.demo import darts
from wattherd.site import Site
from wattherd_scheduler.protocol import serialization

TASKS_PER_SECOND = 30
"""This is more than the nodes can do, so that work waits all day."""


class PiJob:
    """The job that estimates π. Making one submits it."""

    def __init__(self, client: Client, site: Site, seconds: float) -> None:
        self._client = client
        self._ended = self.tasks = self._hits = 0
        speeds = {name: node.group.speed for name, node in site.nodes.items()}
        seeds = range(100 + int(seconds * TASKS_PER_SECOND))
        function = {
            "function": _base64(serialization.pack_function(functools.partial(darts.throw, speeds=speeds))),
            "items": [_base64(serialization.pack_arguments([seed])) for seed in seeds],
        }
        python = {"python": "{}.{}".format(*sys.version_info), "interpreter": sys.executable, "import_path": sys.path}
        [self._id] = client.post("/api/jobs/calls", {"name": "pi", "functions": [function], **python})["ids"]

    @property
    def darts(self) -> int:
        return self.tasks * darts.DARTS

    @property
    def pi(self) -> float | None:
        return 4 * self._hits / self.darts if self.tasks else None

    @property
    def error(self) -> float | None:
        """Return the estimate's standard error."""
        return math.sqrt(self.pi * (4 - self.pi) / self.darts) if self.pi else None

    def collect(self) -> None:
        """Add the results that have come since the last call."""
        for result in self._client.post("/api/jobs/results", {"seen": {self._id: self._ended}})["results"]:
            self._ended += 1
            if result["state"] == "done":
                self.tasks += 1
                self._hits += serialization.unpack_result(base64.b64decode(result["value"]))

    def cancel(self) -> None:
        self._client.post(f"/api/jobs/{self._id}/cancel")


def _base64(packed: bytes) -> str:
    return base64.b64encode(packed).decode()
