"""The job API from the client's side, riding out restarts of the host."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from wattherd.client.http import Client, HostRefused, HostUnreachable
from wattherd.errors import UserError

Job = dict[str, Any]
Reply = TypeVar("Reply")
ENDED = ("done", "failed", "cancelled")
PATIENCE_SECONDS = 3600.0
SLOW_SECONDS = 300.0
"""For a request that carries much data."""
WAIT_SECONDS = 15
PAGE = 1000


def is_text(value: str) -> bool:
    """False for a name or a value whose bytes were not UTF-8."""
    return value.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in value)


def environment() -> dict[str, str]:
    """The caller's, without the token: that stays off the nodes."""
    return {name: value for name, value in os.environ.items() if name != "WATTHERD_TOKEN" and is_text(name + value)}


def current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        raise UserError("the current folder no longer exists; change to one that does") from None


def new_key() -> str:
    """With a key, a submission can be sent again without running twice."""
    return os.urandom(16).hex()


class Remote:
    """A host that has never answered is given up at once. One that has is tried again for `patience` seconds."""

    def __init__(
        self,
        client: Client,
        patience: float = PATIENCE_SECONDS,
        tell: Callable[[str], None] = lambda _: None,
        known: bool = False,
    ) -> None:
        self.client = client
        self._patience, self._tell = patience, tell
        self._known = known

    def patiently(self, request: Callable[[], Reply]) -> Reply:
        deadline, pause = time.monotonic() + self._patience, 0.0
        while True:
            try:
                reply = request()
            except (HostUnreachable, HostRefused) as error:
                passing = isinstance(error, HostUnreachable) or error.status == 503
                if not (passing and self._known) or time.monotonic() + pause > deadline:
                    raise
                if not pause:
                    self._tell(f"{str(error).partition(';')[0]}; accepted jobs are safe, and this keeps trying")
                pause = min(2.0, pause * 2 + 0.05)
                time.sleep(pause)
            else:
                self._known = True
                return reply

    def greet(self) -> None:
        """Fail now if the address or the token is wrong, so that what follows can be patient."""
        self.get("", mine="true", limit=1)

    def get(self, path: str, **query: str | float | None) -> Any:
        return self.patiently(lambda: self.client.get(f"/api/jobs{path}", query))

    def post(self, path: str, body: object) -> Any:
        return self.patiently(lambda: self.client.post(f"/api/jobs{path}", body, SLOW_SECONDS))

    def download(self, path: str) -> bytes:
        return self.patiently(lambda: self.client.raw("GET", f"/api/jobs{path}", timeout=SLOW_SECONDS))

    def upload(self, content: bytes) -> bytes:
        return self.patiently(lambda: self.client.raw("POST", "/api/jobs/files", content, timeout=SLOW_SECONDS))

    def cancel(self, ids: Sequence[str]) -> list[Job]:
        pages = (ids[first : first + PAGE] for first in range(0, len(ids), PAGE))
        return [job for page in pages for job in self.post("/cancel", {"ids": page})["jobs"]]

    def tasks(self, id: str, states: Sequence[str] = (), limit: int | None = None) -> Iterator[Job]:
        return self._pages(f"/{id}/tasks", "after", limit, state=",".join(states))

    def jobs(self, states: Sequence[str], limit: int | None, **query: str | None) -> Iterator[Job]:
        return self._pages("", "before", limit, state=",".join(states), **query)

    def _pages(self, path: str, cursor: str, limit: int | None, **query: str | None) -> Iterator[Job]:
        while limit is None or limit > 0:
            size = min(PAGE, limit or PAGE)
            page = self.get(path, limit=size, **query)["jobs"]
            yield from page
            if len(page) < size:
                return
            query[cursor], limit = page[-1]["id"], limit and limit - size


def pace(began: float, had_news: bool) -> None:
    """A busy host answers a long poll at once. Do not ask it again straight away."""
    if not had_news:
        time.sleep(max(0.0, began + 0.5 - time.monotonic()))
