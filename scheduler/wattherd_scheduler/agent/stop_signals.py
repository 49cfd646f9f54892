"""Which signals a task gets before it is ended for a stop, and when."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from wattherd_scheduler.agent.batch import warning_target
from wattherd_scheduler.agent.launch import TERM_SECONDS

_TERM_TO_ALL = ("TERM", "all")


class StopSignals:
    """Sends the signal that the job named, and then SIGTERM. `send` says whether any process got a signal.

    A job that resumes from its own files is signalled at once, and one that names a time so long before the deadline.
    Any other has the first half of the grace in which to finish.
    """

    def __init__(self, job: Mapping[str, Any], send: Callable[[str, str], bool], began: float) -> None:
        self.is_sent = False
        """Whether a process has had a signal, so that the task's exit no longer says that it is done."""
        self.was_cut_short = False
        """Whether the task outlasted its own signal, and so was sent SIGTERM too."""
        self._job, self._send, self._began = job, send, began
        self._unsent = [_TERM_TO_ALL]
        if job.get("signal") and (own := (job["signal"], warning_target(job))) != _TERM_TO_ALL:
            self._unsent.insert(0, own)

    def send_due(self, now: float, deadline: float, may_finish: bool) -> None:
        while self._unsent and now >= self._next_time(deadline, may_finish):
            self.was_cut_short = self.is_sent
            self.is_sent |= self._send(*self._unsent.pop(0))

    def _next_time(self, deadline: float, may_finish: bool) -> float:
        grace = deadline - self._began
        if self.is_sent:
            return deadline - min(TERM_SECONDS, grace / 5)
        if self._job.get("resumes") or not may_finish:
            return self._began
        warning = self._job["signal_seconds"] if self._job.get("signal") else 0.0
        return deadline - max(warning, grace / 2)
