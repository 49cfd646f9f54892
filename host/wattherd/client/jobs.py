"""The client of the host's job API, and what a submission takes from the process that makes it."""

import base64
import json
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wattherd.client.http import Client
from wattherd.errors import UserError
from wattherd_scheduler.api.jobs import JobView, Result

PATIENCE_SECONDS = 3600.0
"""How long those who wait for jobs keep trying a host that has stopped answering."""
_BULK_TIMEOUT_SECONDS = 300.0
_PAGE_SIZE = 1000
_REQUEUE_SIZE = 10_000
_MIN_POLL_SECONDS = 0.5


class JobClient(Client):
    """Has a method for each route under /api/jobs. With `wait`, the host holds its answer until there is news."""

    def ping(self) -> None:
        """Fail now if the address or the token is wrong, so that later requests may be tried again."""
        self.get("/api/jobs", {"mine": "true", "before": "1"})  # no job comes before it, so the host has no work

    def upload(self, content: bytes) -> str:
        """Send an input file, and return its key."""
        return str(json.loads(self.raw("POST", "/api/jobs/files", content, timeout=_BULK_TIMEOUT_SECONDS))["key"])

    def submit_command(self, body: Mapping[str, object]) -> str:
        return str(self._submit("/api/jobs", body)["id"])

    def submit_calls(self, body: Mapping[str, object]) -> list[str]:
        return list(self._submit("/api/jobs/calls", body)["ids"])

    def job(self, id: str, wait: float | None = None) -> JobView:
        return _view(self.get(f"/api/jobs/{id}", {"wait": wait}))

    def jobs(self, states: Sequence[str], limit: int | None, **query: str | None) -> Iterator[JobView]:
        """Yield whole jobs, newest first. `query` may have `mine`, `owner`, `search` or `with_failures`."""
        return self._pages("/api/jobs", "before", limit, state=",".join(states), **query)

    def tasks(self, id: str, states: Sequence[str] = (), limit: int | None = None) -> Iterator[JobView]:
        return self._pages(f"/api/jobs/{id}/tasks", "after", limit, state=",".join(states))

    def log(self, id: str, offset: int, wait: float) -> tuple[bytes, bool]:
        """Return a task's output from `offset`, and whether no more can follow."""
        reply = self.get(f"/api/jobs/{id}/log", {"offset": offset, "wait": wait})
        return base64.b64decode(reply["base64"]), reply["ended"]

    def collect(self, seen: Mapping[str, int], wait: float = 0) -> list[Result]:
        """Return how tasks have ended, past the first `seen[job]` of each job."""
        results = self.post("/api/jobs/results", {"seen": seen, "wait": wait}, _BULK_TIMEOUT_SECONDS)["results"]
        for each in results:
            each["value"] = None if each["value"] is None else base64.b64decode(each["value"])
        return [Result._make(map(each.get, Result._fields)) for each in results]

    def result(self, id: str) -> bytes:
        """Return the pickle that a task's function gave."""
        return self.raw("GET", f"/api/jobs/{id}/result", timeout=_BULK_TIMEOUT_SECONDS)

    def outputs(self, id: str) -> bytes:
        """Return a tar file of a task's outputs."""
        return self.raw("GET", f"/api/jobs/{id}/outputs", timeout=_BULK_TIMEOUT_SECONDS)

    def cancel(self, ids: Sequence[str]) -> list[JobView]:
        pages = (ids[first : first + _PAGE_SIZE] for first in range(0, len(ids), _PAGE_SIZE))
        replies = (self.post("/api/jobs/cancel", {"ids": page}, _BULK_TIMEOUT_SECONDS) for page in pages)
        return [_view(job) for reply in replies for job in reply["jobs"]]

    def update(self, id: str, changes: Mapping[str, object]) -> JobView:
        return _view(self.post(f"/api/jobs/{id}/update", changes))

    def requeue(self, ids: Sequence[str], running: bool = False) -> dict[str, int]:
        """Return how many tasks of each job wait again."""
        tasks: Counter[str] = Counter()
        for first in range(0, len(ids), _REQUEUE_SIZE):
            body = {"ids": ids[first : first + _REQUEUE_SIZE], "running": running}
            tasks.update(self.post("/api/jobs/requeue", body, _BULK_TIMEOUT_SECONDS)["tasks"])
        return dict(tasks)

    def _submit(self, path: str, body: Mapping[str, object]) -> Any:
        """Post a submission with a key, so that it can be sent again without running twice."""
        return self.post(path, {**body, "key": os.urandom(16).hex()}, _BULK_TIMEOUT_SECONDS)

    def _pages(self, path: str, cursor: str, limit: int | None, **query: str | None) -> Iterator[JobView]:
        while limit is None or limit > 0:
            size = min(_PAGE_SIZE, limit or _PAGE_SIZE)
            reply = self.get(path, {"limit": size, **query})
            page, searched_to = reply["jobs"], reply.get("searched_to")
            yield from map(_view, page)
            if len(page) < size and not searched_to:
                return
            query[cursor], limit = searched_to or page[-1]["id"], None if limit is None else limit - len(page)


def _view(job: dict[str, Any]) -> JobView:
    """Return a job from its JSON. Fields that only a newer host has are passed over."""
    job["command"], job["notes"] = tuple(job["command"]), tuple(job["notes"])
    return JobView._make(map(job.get, JobView._fields))


def pause_after_empty_poll(began: float) -> None:
    """Wait a little before the next long poll, since a busy host answers one at once."""
    time.sleep(max(0.0, began + _MIN_POLL_SECONDS - time.monotonic()))


def is_text(value: str) -> bool:
    """Return False for a name or a value whose bytes were not UTF-8."""
    return value.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in value)


def current_environment() -> dict[str, str]:
    """Return this process's environment without the token, which must stay off the nodes."""
    return {name: value for name, value in os.environ.items() if name != "WATTHERD_TOKEN" and is_text(name + value)}


def absolute_folder(folder: str | os.PathLike[str]) -> str:
    try:
        return os.path.normpath(os.path.join(os.getcwd(), folder))
    except OSError:
        raise UserError("the current folder no longer exists; change to one that does") from None
