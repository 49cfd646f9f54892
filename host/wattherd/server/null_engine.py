"""The engine of a host that was started with --dry-run. It reaches no node, and takes no job."""

from collections.abc import Mapping, Sequence
from typing import NoReturn

from wattherd_scheduler.api.cloud import CloudJob
from wattherd_scheduler.api.engine import DeadlineJob, Demand, Engine
from wattherd_scheduler.api.jobs import JobError, JobView


class NullJobs:
    """Lists no jobs, and refuses every other request."""

    def find(self, *_: object, **__: object) -> list[JobView]:
        return []

    def counts(self) -> Mapping[str, int]:
        return {"waiting": 0, "running": 0}

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise JobError("the host was started with --dry-run, and runs no jobs; start it without that")

    submit = put_file = get = tasks = wait = collect = result = log = outputs = cancel = _refuse


class NullEngine(Engine):
    """Ignores every order. It never reports a node as vacated, so none is switched off."""

    def __init__(self) -> None:
        self.jobs = NullJobs()

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    open = close = reconfigure = expect = vacate = drain = set_duty = account = limit_concurrency = _ignore
    rent = steer = save = move = _ignore

    def demand(self) -> Demand:
        return Demand()

    def deadline_jobs(self) -> Sequence[DeadlineJob]:
        return ()

    def cloud_jobs(self) -> Sequence[CloudJob]:
        return ()

    def rented_up(self) -> frozenset[str]:
        return frozenset()

    def node_errors(self) -> Mapping[str, str]:
        return {}

    def alarms(self) -> Mapping[str, str]:
        return {}
