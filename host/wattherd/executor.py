"""Python functions on the cluster, through the interface of `concurrent.futures`."""

import concurrent.futures
import inspect
import itertools
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from wattherd.client.jobs import PATIENCE_SECONDS, JobClient, absolute_folder, current_environment
from wattherd.errors import UserError
from wattherd.jobs import values
from wattherd.jobs.batcher import Batcher, CallGroup
from wattherd.jobs.futures import ArrayWatch, JobFuture, Receipt, TaskFailed, Watch
from wattherd_scheduler.api.jobs import JOB_OPTIONS, MAX_TASKS
from wattherd_scheduler.protocol import serialization
from wattherd_scheduler.util import rlimits

__all__ = ["Executor", "JobFuture", "TaskFailed"]
T = TypeVar("T")
MAX_CALL_BYTES = 250_000_000
_SET_BY = ("any", "function")


class Executor(concurrent.futures.Executor):
    """Ships functions and their arguments to the nodes. Tasks outlive this process and restarts of the host.

    The keywords from `name` to `cloud` are those of `wattherd submit`, and hold for every task; times are
    seconds or text such as "2h". Tasks run in `folder`; with None, each gets an empty folder on its node.
    A `deadline` that is a number is in seconds since the epoch.
    Any other option of the job API that functions may have, such as `after_ok`, is a keyword too.
    A host that stops answering is tried again for `patience` seconds.

    A generator function can move between nodes. It yields `state, progress` and returns its result; after a move
    it is called again with the last state as `state=`.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        name: str = "",
        cores: int = 1,
        memory: int | str = 0,
        resources: Mapping[str, int] | None = None,
        arch: str = "",
        nodes: str = "",
        priority: int = 0,
        retries: int = 0,
        time_limit: float | str | None = None,
        deadline: float | str | None = None,
        expect: float | str | None = None,
        checkpoint_every: float | str | None = None,
        cloud: bool = False,
        folder: str | Path | None = ".",
        patience: float = PATIENCE_SECONDS,
        **more_options: Any,
    ) -> None:
        options = {
            "name": name,
            "cores": cores,
            "memory_mb": _parsed("memory", memory, values.megabytes),
            "resources": dict(resources or {}),
            "arch": arch,
            "nodes": nodes,
            "priority": priority,
            "retries": retries,
            "time_limit": _parsed("time_limit", time_limit, values.seconds),
            "deadline": _parsed("deadline", deadline, values.deadline),
            "expected_seconds": _parsed("expect", expect, values.seconds),
            "checkpoint_seconds": _parsed("checkpoint_every", checkpoint_every, values.seconds),
            "cloud": cloud,
            "folder": None if folder is None else absolute_folder(folder),
            "environment": current_environment(),
            **rlimits.inherited(),
            "python": f"{sys.version_info.major}.{sys.version_info.minor}",
            "interpreter": sys.executable,
            "import_path": [os.path.abspath(entry) for entry in sys.path],
        }
        for key in more_options:
            if key in options or key == "key" or key not in JOB_OPTIONS or JOB_OPTIONS[key].set_by not in _SET_BY:
                raise TypeError(f"Executor() got an unexpected keyword argument {key!r}")
        self._client = JobClient(url, token, patience=patience, on_outage=logging.getLogger(__name__).warning)
        self._client.ping()
        self._batcher = Batcher(self._client, options | more_options)
        self._closed = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> JobFuture[T]:  # type: ignore[override,unused-ignore]
        """Return a future at once. The call is pickled now, so later changes to its parts do not count."""
        return self._call(fn, [serialization.pack_arguments(args, kwargs)])[0]

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """Yield the results in order. If one raises, or the iterator is dropped half read, the rest are cancelled."""
        deadline = None if timeout is None else time.monotonic() + timeout
        if chunksize < 1:
            raise ValueError("chunksize must be 1 or more")
        rows = zip(*iterables, strict=False)
        if chunksize == 1 or inspect.isgeneratorfunction(fn):
            return _in_order(self._call(fn, [serialization.pack_arguments(row) for row in rows]), deadline)
        chunks = iter(lambda: list(itertools.islice(rows, chunksize)), [])
        packed = [serialization.pack_arguments((chunk,)) for chunk in chunks]
        futures = self._call(lambda chunk: [fn(*row) for row in chunk], packed, _name_of(fn))
        return (result for chunk in _in_order(futures, deadline) for result in chunk)

    def submit_all(
        self, fn: Callable[..., T], /, *iterables: Iterable[Any], sizes: Iterable[float] = ()
    ) -> JobFuture[list[T]]:
        """Submit the calls of `map` as one job, whose result is the list. With `sizes`, the largest start first."""
        arguments = [serialization.pack_arguments(row) for row in zip(*iterables, strict=False)]
        lengths = [float(size) for size in sizes]
        if not 1 <= len(arguments) <= MAX_TASKS:
            raise ValueError(f"a job has from 1 to {MAX_TASKS:,} tasks, not {len(arguments):,}")
        if lengths and len(lengths) != len(arguments):
            raise ValueError(f"there are {len(lengths):,} sizes for {len(arguments):,} tasks; give one for each")
        return self._send_whole(fn, arguments, sizes=lengths)

    def divide(self, fn: Callable[..., T], units: int, /, *args: Any, **kwargs: Any) -> JobFuture[list[T]]:
        """Call `fn(part, *args, **kwargs)` on ranges that together make `range(units)`, cut to suit each node.

        The result is the list of the parts' results, in order.
        """
        if units != int(units) or units < 1:
            raise ValueError(f"units must be a whole number, 1 or more, not {units}")
        return self._send_whole(fn, [serialization.pack_arguments(args, kwargs)], units=int(units))

    def future(self, id: str | int) -> JobFuture[Any]:
        """Pick up a job that any process of yours submitted. For a job of many tasks, the result is a list."""
        name = str(_parsed("id", str(id), values.job_id))
        view = self._client.job(name)
        if view.command:
            raise UserError(f"job {name} is a command, and has no result to pick up; use wattherd wait {name}")
        job, _, number = name.partition("_")
        self._client.collect({job: 10**15})  # fetches nothing, and is refused if the job is another person's
        future = self._batcher.new_future()
        future.receipt, future.number = Receipt(job), int(number) if number else None
        self._batcher.watch([(Watch if view.tasks is None else ArrayWatch)(job, [future], covers_job=False)])
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Hand every call to the host, even with `wait=False`. The calls then run without this process."""
        self._closed = True
        futures = self._batcher.unfinished()
        if cancel_futures:
            for future in futures:
                future.cancel()
            self._batcher.flush()
        if wait:
            concurrent.futures.wait(futures)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Wait for every task. Ctrl-C leaves at once, and the tasks go on."""
        self.shutdown(wait=kind is not KeyboardInterrupt)

    def _packed(self, fn: Callable[..., Any], size: int) -> bytes:
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if not callable(fn):
            raise TypeError(f"{fn!r:.80} is not a function; pass the function and its arguments apart: submit(f, x)")
        function = serialization.pack_function(fn)
        if len(function) + size > MAX_CALL_BYTES:
            cure = "put the data in a file that the nodes can read, and pass its name"
            raise UserError(f"a function and its arguments may take {MAX_CALL_BYTES // 10**6} MB at most; {cure}")
        return function

    def _call(self, fn: Callable[..., Any], arguments: list[bytes], name: str = "") -> list[JobFuture[Any]]:
        function = self._packed(fn, max(map(len, arguments), default=0))
        return self._batcher.call(function, name or _name_of(fn), inspect.isgeneratorfunction(fn), arguments)

    def _send_whole(self, fn: Callable[..., Any], arguments: list[bytes], **how: Any) -> JobFuture[Any]:
        function = self._packed(fn, sum(map(len, arguments)))
        group = CallGroup(function, _name_of(fn), inspect.isgeneratorfunction(fn), arguments, [], **how)
        return self._batcher.send_whole(group)


def _name_of(fn: Callable[..., Any]) -> str:
    return str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__))[:100]


def _parsed(key: str, given: object, parse: Callable[[str], object]) -> object:
    try:
        return parse(given) if isinstance(given, str) else given
    except ValueError as error:
        raise UserError(f"{key}: {given!r:.80} {error}") from None


def _in_order(futures: Sequence[JobFuture[T]], deadline: float | None) -> Iterator[T]:
    left = list(reversed(futures))
    del futures  # so that each result is freed once it has been handed on
    try:
        while left:
            result = left[-1].result(None if deadline is None else deadline - time.monotonic())
            left.pop()
            yield result
    finally:
        for future in left:
            future.cancel()
