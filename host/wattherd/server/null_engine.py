"""The engine of a host that was started with --dry-run. It reaches no node, and takes no job."""

from collections.abc import Callable, Mapping
from typing import NoReturn

from wattherd_scheduler.api.jobs import JobError, JobView


class NoJobs:
    def find(self, *_: object, **__: object) -> list[JobView]:
        return []

    def counts(self) -> Mapping[str, int]:
        return {"waiting": 0, "running": 0}

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        def refuse(*_: object, **__: object) -> NoReturn:
            raise JobError("the host was started with --dry-run, and runs no jobs; start it without that")

        return refuse
