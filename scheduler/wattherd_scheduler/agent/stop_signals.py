"""Which signals a task gets before it is ended for a stop, and when."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from wattherd_scheduler.agent.batch import warning_target
from wattherd_scheduler.agent.launch import TERM_SECONDS

_TERM_TO_ALL = ("TERM", "all")
_SUBMITIT_SIGNAL = ("USR2", "steps")
_SUBMITIT_LAST_SECONDS, _SUBMITIT_LAST_SHARE = 600.0, 0.2


def _would_end_for_good(job: Mapping[str, Any], age_seconds: float) -> bool:
    """Say whether the job would take its signal for the end of its time, and so record a failure.

    submitit does in the last ten minutes or the last fifth of the time limit, by the wall clock.
    """
    if (job["signal"], warning_target(job)) != _SUBMITIT_SIGNAL or not (limit := job["time_limit"]):
        return False
    return bool(limit - age_seconds <= max(_SUBMITIT_LAST_SECONDS, _SUBMITIT_LAST_SHARE * limit))


class StopSignals:
    """Sends the signal that the job named, and then SIGTERM. `send` says whether any process got a signal.

    A job that resumes from its own files is signalled at once, and one that names a time so long before the deadline.
    Any other has the first half of the grace in which to finish. `age_seconds` is the attempt's at the deadline.
    """

    def __init__(
        self, job: Mapping[str, Any], send: Callable[[str, str], bool], began: float, age_seconds: float
    ) -> None:
        self.is_sent = False
        """Whether a process has had a signal, so that the task's exit no longer says that it is done."""
        self.was_cut_short = False
        """Whether the task outlasted its own signal, and so was sent SIGTERM too."""
        self._job, self._send, self._began = job, send, began
        self._unsent = [_TERM_TO_ALL]
        wants_own = job.get("signal") and not _would_end_for_good(job, age_seconds)
        if wants_own and (own := (job["signal"], warning_target(job))) != _TERM_TO_ALL:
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
