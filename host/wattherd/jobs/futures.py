"""A future for work on the cluster, and how the results of a job's tasks reach their futures."""

import base64
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

from wattherd.errors import UserError
from wattherd.jobs.remote import ENDED, Job, Remote
from wattherd_scheduler.protocol import serialization

T = TypeVar("T")
Outcome = dict[str, Any]


class TaskFailed(Exception):
    """The task ended with no answer from its function: it crashed, ran out of time, or could not start."""

    def __init__(self, id: str, exit_code: int, why: str) -> None:
        super().__init__(id, exit_code, why)
        self.id, self.exit_code, self.why = id, exit_code, why

    def __str__(self) -> str:
        return f"job {self.id} failed with status {self.exit_code}" + f": {self.why}" * bool(self.why)


class Receipt:
    """The host's answer to one submission, which all its futures share."""

    def __init__(self, job: str = "") -> None:
        self.job = job
        self.refusal: BaseException | None = None
        self.given = threading.Event()
        if job:
            self.given.set()


class JobFuture(Future[T]):
    """`cancel` also ends a task that has started, so `running()` is never true; `status()` tells."""

    def __init__(self, remote: Remote, on_cancel: Callable[["JobFuture[T]"], None]) -> None:
        super().__init__()
        self.receipt: Receipt
        self.number: int | None = None
        self._remote, self._on_cancel = remote, on_cancel

    @property
    def id(self) -> str:
        """For `Executor.future` and the job commands. Reading it waits until the job is on the host's disk."""
        self.receipt.given.wait()  # the submission has its own time-out
        if self.receipt.refusal:
            raise self.receipt.refusal
        return self.receipt.job if self.number is None else f"{self.receipt.job}_{self.number}"

    def status(self) -> Job:
        """What `wattherd jobs ID --json` gives: `state`, `why`, `progress`, `energy_wh`, `node` and more."""
        job: Job = self._remote.get(f"/{self.id}")
        return job

    def cancel(self) -> bool:
        if self.mark_cancelled():
            self._on_cancel(self)
        return self.cancelled()

    def mark_cancelled(self) -> bool:
        """Cancel it on this side alone. False if it had ended."""
        if self.done() or not super().cancel():
            return False
        with contextlib.suppress(RuntimeError):
            self.set_running_or_notify_cancel()  # wakes `wait` and `as_completed`
        return True

    def settle(self, value: T | None, error: BaseException | None) -> None:
        with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
            if error is None:
                self.set_result(value)  # type: ignore[arg-type]
            else:
                self.set_exception(error)


def _opened(remote: Remote, outcome: Outcome) -> tuple[Any, BaseException | None]:
    """What the function returned, or what is to be raised in its place."""
    try:
        value = outcome["value"]
        packed = remote.download(f"/{outcome['id']}/result") if value is None else base64.b64decode(value)
        if packed:
            return serialization.unpack_result(packed), None
    except BaseException as error:  # the function may have raised SystemExit
        return None, error
    if outcome["state"] == "done":
        return None, None
    failure = TaskFailed(outcome["id"], outcome["exit_code"], outcome["why"])
    if "has no folder" in failure.why:
        failure.add_note("A function that needs no files can run anywhere: use Executor(folder=None).")
    return None, failure


class Watch:
    """One job whose tasks each have a future."""

    def __init__(self, job: str, futures: list[JobFuture[Any]], ours: bool = True) -> None:
        self.job = job
        self.ours = ours
        """Whether these futures stand for all the job's tasks."""
        self.seen = 0
        self.futures = {future.number: future for future in futures}

    def take(self, remote: Remote, outcomes: list[Outcome]) -> None:
        self.seen += len(outcomes)
        for outcome in outcomes:
            if future := self.futures.get(outcome["number"]):
                if outcome["state"] == "cancelled":
                    future.mark_cancelled()
                elif not future.done():
                    future.settle(*_opened(remote, outcome))
                del self.futures[outcome["number"]]

    def fail(self, error: BaseException) -> None:
        while self.futures:
            self.futures.popitem()[1].settle(None, error)


class Gathering(Watch):
    """One job with one future, for the list of all its tasks' results."""

    def __init__(self, job: str, futures: list[JobFuture[Any]], ours: bool = True) -> None:
        super().__init__(job, futures, ours)
        self._outcomes: list[Outcome] = []

    def take(self, remote: Remote, outcomes: list[Outcome]) -> None:
        self._outcomes += outcomes
        self.seen += len(outcomes)
        job = remote.get(f"/{self.job}")
        if job["state"] in ENDED and self.seen >= sum(job["tasks"].values()):
            self._finish(remote, job, self.futures[None])
            self.futures.clear()

    def _finish(self, remote: Remote, job: Job, future: JobFuture[Any]) -> None:
        ordered = sorted(self._outcomes, key=lambda outcome: outcome["number"])
        failed = next((outcome for outcome in ordered if outcome["state"] == "failed"), None)
        if failed:
            future.settle(*_opened(remote, failed))
        elif job["state"] != "done" or any(outcome["state"] != "done" for outcome in ordered):
            future.mark_cancelled()
        else:
            opened = [_opened(remote, outcome) for outcome in ordered]
            errors = (error for _, error in opened if error is not None)
            future.settle([value for value, _ in opened], next(errors, None))


def require_own(remote: Remote, id: str) -> Job:
    """The job, if its results are the caller's to have."""
    job: Job = remote.get(f"/{id}")
    if job["command"]:
        raise UserError(f"job {id} is a command, and has no result to pick up; use wattherd wait {id}")
    remote.post("/results", {"seen": {id.partition("_")[0]: 10**15}})
    return job
