"""Previews of new rules. Each runs in a process of its own at a low priority, one at a time."""

import logging
import secrets
import threading
from typing import Any, NamedTuple

from wattherd.rpc.control_client import ControlClient
from wattherd.store.records import Point
from wattherd.web import background
from wattherd.web.rules import Rules, differences

WEEK = 7 * 86400
KEPT = 20


class Figures(NamedTuple):
    peak_watts: float
    """The building's highest window mean."""
    work: float
    """As a share of what the nodes would do if they never stopped or slowed."""
    starts: int
    over: int
    """How many windows, or readings, went over a limit."""
    nodes_over: int
    """How many did so through the nodes' doing, which is the report's `windows_over`."""
    office_over: int
    """In how many the office and standby alone were over, which is the report's `office_windows_over`."""


class Result(NamedTuple):
    start: float
    end: float
    window_minutes: float
    before: Figures
    after: Figures
    points: list[Point]
    """The week under the new rules."""
    meters: list[dict[str, Any]]
    """How each meter was played, as in the report's JSON."""
    notes: list[str]
    """The same in words, and any warning about prices or carbon."""


class Preview(NamedTuple):
    id: str
    who: str
    revision: str
    """That of the rules which the new ones were made from."""
    rules: Rules
    changes: list[str]
    state: background.State = "waiting"
    progress: float = 0.0
    result: Result | None = None
    error: str = ""


class Previews:
    def __init__(self, host: ControlClient) -> None:
        self._host = host
        self._all: dict[str, Preview] = {}
        self._lock, self._turn = threading.Lock(), threading.Lock()

    def get(self, key: str) -> Preview | None:
        return self._all.get(key)

    def start(self, who: str, before: Rules, after: Rules, texts: tuple[str, str]) -> Preview:
        """`texts` are the site file's, before and after. An unfinished preview of the same person gives way."""
        preview = Preview(secrets.token_hex(8), who, before.revision, after, differences(before, after, done=False))
        with self._lock:
            earlier = [old.id for old in self._all.values() if old.who == who]
            self._all = dict([*self._all.items(), (preview.id, preview)][-KEPT:])
        for key in earlier:
            self._update(key, state="failed", error="A newer preview took its place.")
        threading.Thread(target=self._run, args=(preview.id, texts), name="preview", daemon=True).start()
        return preview

    def _update(self, key: str, **fields: Any) -> bool:
        """False if the preview has ended, or is no longer kept."""
        with self._lock:
            going = key in self._all and self._all[key].state in background.UNFINISHED
            if going:
                self._all[key] = self._all[key]._replace(**fields)
            return going

    def _run(self, key: str, texts: tuple[str, str]) -> None:
        with self._turn:
            try:
                if self._update(key, state="running"):
                    self._replay(key, texts)
            except (OSError, ValueError):
                logging.getLogger(__name__).exception("a preview failed")
            self._update(key, state="failed", error="The replay stopped before its end; see the host's log.")

    def _replay(self, key: str, texts: tuple[str, str]) -> None:
        host, end = self._host, self._host.now()
        task = {"data": str(host.data), "path": str(host.site.path), "texts": texts, "start": end - WEEK, "end": end}
        task["meter_findings"] = host.snapshot().status.meter_findings

        def hear(**news: Any) -> bool:
            if "result" in news:
                news["result"] = _result(*news["result"])
            return self._update(key, **news)

        background.follow("wattherd.web.replay", task, hear)


def _result(start: float, end: float, minutes: float, before: Any, after: Any, points: Any, *rest: Any) -> Result:
    """From the lists that JSON made of it."""
    return Result(start, end, minutes, Figures(*before), Figures(*after), list(map(Point._make, points)), *rest)
