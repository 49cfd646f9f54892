"""A future for work on the cluster, and how the results of a job's tasks reach their futures."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

from wattherd.client.jobs import JobClient
from wattherd_scheduler.api.jobs import CANNOT_RUN, ENDED, JobView, Result
from wattherd_scheduler.protocol import serialization

T = TypeVar("T")


class TaskFailed(Exception):
    """The task ended with no answer from its function: it crashed, ran out of time, or could not start."""

    def __init__(self, id: str, exit_code: int, why: str) -> None:
        super().__init__(id, exit_code, why)
        self.id, self.exit_code, self.why = id, exit_code, why

    def __str__(self) -> str:
        return f"job {self.id} failed with status {self.exit_code}" + (f": {self.why}" if self.why else "")


class Receipt:
    """The host's answer to one submission, which all its futures share."""

    def __init__(self, job: str = "") -> None:
        self.job = job
        self.refusal: BaseException | None = None
        self.given = threading.Event()
        if job:
            self.given.set()


class JobFuture(Future[T]):
    """The future result of a task, or of a whole job.

    `cancel` also ends a task that has started, so `running()` is never true. Ask `status()` instead.
    """

    def __init__(self, remote: JobClient, on_cancel: Callable[["JobFuture[T]"], None]) -> None:
        super().__init__()
        self.receipt: Receipt
        self.number: int | None = None
        self._client, self._on_cancel = remote, on_cancel

    @property
    def id(self) -> str:
        """Return the id for `Executor.future` and the job commands. This waits until the host has stored the job."""
        self.receipt.given.wait()  # the submission has its own time-out
        if self.receipt.refusal:
            raise self.receipt.refusal
        return self.receipt.job if self.number is None else f"{self.receipt.job}_{self.number}"

    def status(self) -> dict[str, Any]:
        """Return what `wattherd jobs ID --json` gives: `state`, `why`, `progress`, `energy_wh`, `node` and more."""
        return dict(self._client.get(f"/api/jobs/{self.id}"))

    def cancel(self) -> bool:
        if self.mark_cancelled():
            self._on_cancel(self)
        return self.cancelled()

    def mark_cancelled(self) -> bool:
        """Cancel the future without telling the host. Return False if it had ended."""
        if self.done() or not super().cancel():
            return False
        with contextlib.suppress(RuntimeError):
            self.set_running_or_notify_cancel()  # wakes `wait` and `as_completed`
        return True

    def settle(self, value: T | None, error: BaseException | None) -> None:
        """Set the error, or the value if there is no error."""
        with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
            if error is None:
                self.set_result(value)  # type: ignore[arg-type]
            else:
                self.set_exception(error)


def _unpack(client: JobClient, result: Result) -> tuple[Any, BaseException | None]:
    """Return the function's value and None, or None and the error to raise in its place."""
    try:
        if packed := client.result(result.id) if result.value is None else result.value:
            return serialization.unpack_result(packed), None
    except BaseException as error:  # the function may have raised SystemExit
        return None, error
    if result.state == "done":
        return None, None
    failure = TaskFailed(result.id, result.exit_code, result.why)
    if result.exit_code == CANNOT_RUN:
        failure.add_note("If the nodes lack your folder and the function needs no files, use Executor(folder=None).")
    return None, failure


class Watch:
    """Passes the results of one job's tasks to their futures, of which each task has its own."""

    def __init__(self, job: str, futures: list[JobFuture[Any]], covers_job: bool = True) -> None:
        self.job = job
        self.covers_job = covers_job
        """Whether these futures stand for all the job's tasks."""
        self.seen = 0
        """How many of the job's results have been taken."""
        self.futures = {future.number: future for future in futures}

    def take(self, client: JobClient, results: list[Result]) -> None:
        self.seen += len(results)
        for result in results:
            if future := self.futures.get(result.number):
                if result.state == "cancelled":
                    future.mark_cancelled()
                elif not future.done():
                    future.settle(*_unpack(client, result))
                del self.futures[result.number]

    def fail(self, error: BaseException) -> None:
        while self.futures:
            self.futures.popitem()[1].settle(None, error)


class ArrayWatch(Watch):
    """Gathers the results of all of a job's tasks into a list, for the job's one future."""

    def __init__(self, job: str, futures: list[JobFuture[Any]], covers_job: bool = True) -> None:
        super().__init__(job, futures, covers_job)
        self._results: list[Result] = []

    def take(self, client: JobClient, results: list[Result]) -> None:
        self._results += results
        self.seen += len(results)
        job = client.job(self.job)
        if job.state in ENDED and self.seen >= sum((job.tasks or {}).values()):
            self._finish(client, job, self.futures[None])
            self.futures.clear()

    def _finish(self, client: JobClient, job: JobView, future: JobFuture[Any]) -> None:
        ordered = sorted(self._results, key=lambda result: result.number or 0)
        failed = next((result for result in ordered if result.state == "failed"), None)
        if failed:
            future.settle(*_unpack(client, failed))
        elif job.state != "done" or any(result.state != "done" for result in ordered):
            future.mark_cancelled()
        else:
            opened = [_unpack(client, result) for result in ordered]
            errors = (error for _, error in opened if error is not None)
            future.settle([value for value, _ in opened], next(errors, None))
