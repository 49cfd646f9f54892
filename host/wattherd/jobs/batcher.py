"""The Executor's threads: one takes calls to the host in batches, and a few bring the results back."""

import base64
import collections
import contextlib
import itertools
import threading
import time
import warnings
from dataclasses import dataclass, field
from typing import Any

from wattherd.client.jobs import JobClient, pause_after_empty_poll
from wattherd.jobs.futures import ArrayWatch, JobFuture, Receipt, Watch
from wattherd_scheduler.api.jobs import Result

MAX_BATCH_BYTES = 16_000_000
MAX_BATCH_CALLS = 10_000
MAX_BATCH_JOBS = 1000
MAX_POLLS = 4
"""A new job gets a long poll of its own, so that its result need not wait for a poll on older ones to end."""
POLL_SECONDS = 2
MAX_POLL_JOBS = 10_000


@dataclass
class CallGroup:
    """Calls of one function, which become one job."""

    function: bytes
    name: str
    generator: bool
    arguments: list[bytes]
    futures: list[JobFuture[Any]]
    whole: bool = False
    """Whether one future stands for all the calls."""
    sizes: list[float] = field(default_factory=list)
    units: int = 0
    receipt: Receipt = field(default_factory=Receipt)
    size: int = 0
    """The bytes of all `arguments`."""

    @property
    def is_array(self) -> bool:
        return not self.units and (self.whole or len(self.arguments) > 1)

    def body(self) -> dict[str, Any]:
        texts = [base64.b64encode(packed).decode() for packed in self.arguments]
        return {
            "name": self.name,
            "function": base64.b64encode(self.function).decode(),
            "generator": self.generator,
            "sizes": self.sizes,
            "units": self.units,
            **({"items": texts} if self.is_array else {"arguments": texts[0]}),
        }


class Batcher:
    """Sends calls in batches, and polls for their results. Its threads run only while they have work.

    The calls that are made while one batch is under way make up the next.
    """

    def __init__(self, client: JobClient, options: dict[str, Any]) -> None:
        self._client, self._options = client, options
        self._lock = threading.Condition(threading.Lock())
        self._outbox: collections.deque[CallGroup] = collections.deque()
        self._open: dict[bytes, CallGroup] = {}
        self._cancelled: list[JobFuture[Any]] = []
        self._sending = False
        self._watches: set[Watch] = set()
        self._unpolled: collections.deque[Watch] = collections.deque()
        self._polls = 0

    def new_future(self) -> JobFuture[Any]:
        return JobFuture(self._client, self._cancel)

    def call(self, function: bytes, name: str, generator: bool, arguments: list[bytes]) -> list[JobFuture[Any]]:
        """Return a future for each call. The calls join other calls of the same function that have not left yet."""
        futures = [self.new_future() for _ in arguments]
        with self._lock:
            for packed, future in zip(arguments, futures, strict=True):
                group = self._open.get(function)
                if not group or len(group.futures) >= MAX_BATCH_CALLS or group.size + len(packed) > MAX_BATCH_BYTES:
                    group = self._open[function] = CallGroup(function, name, generator, [], [])
                    self._outbox.append(group)
                group.arguments.append(packed)
                group.futures.append(future)
                group.size += len(packed)
                future.receipt = group.receipt
            self._start_sending()
        return futures

    def send_whole(self, group: CallGroup) -> JobFuture[Any]:
        """Send the calls as a job of their own, and return one future for the list of their results."""
        future = self.new_future()
        future.receipt = group.receipt
        group.futures, group.whole, group.size = [future], True, sum(map(len, group.arguments))
        with self._lock:
            self._outbox.append(group)
            self._start_sending()
        return future

    def watch(self, watches: list[Watch]) -> None:
        with self._lock:
            self._watches.update(watches)
            self._unpolled.extend(watches)
            if self._polls < MAX_POLLS:
                with contextlib.suppress(RuntimeError):  # Python is exiting, and nobody waits for results
                    threading.Thread(target=self._poll, name="wattherd-results", daemon=True).start()
                    self._polls += 1

    def flush(self) -> None:
        """Wait until the host has answered every call and cancellation. Each request has its own time-out."""
        with self._lock:
            self._lock.wait_for(lambda: not self._sending)

    def unfinished(self) -> list[JobFuture[Any]]:
        self.flush()
        with self._lock:
            return [future for watch in self._watches for future in list(watch.futures.values())]

    def _cancel(self, future: JobFuture[Any]) -> None:
        with self._lock:
            self._cancelled.append(future)
            self._start_sending()

    def _start_sending(self) -> None:
        """Start the sending thread. It is no daemon, so a script that ends at once still delivers its calls."""
        if not self._sending:
            threading.Thread(target=self._send, name="wattherd-calls", daemon=False).start()
            self._sending = True

    def _send(self) -> None:
        while True:
            with self._lock:
                batch = self._next_batch()
                cancelled, self._cancelled = ([], self._cancelled) if batch else (self._cancelled, [])
                if not batch and not cancelled:
                    self._sending = False
                    self._lock.notify_all()
                    return
            if batch:
                self._submit(batch)
            else:
                self._send_cancellations(cancelled)

    def _next_batch(self) -> list[CallGroup]:
        batch: list[CallGroup] = []
        size = calls = 0
        while self._outbox and len(batch) < MAX_BATCH_JOBS and calls < MAX_BATCH_CALLS:
            size += self._outbox[0].size + len(self._outbox[0].function)
            if batch and size > MAX_BATCH_BYTES:
                break
            batch.append(group := self._outbox.popleft())
            calls += len(group.arguments)
            if self._open.get(group.function) is group:
                del self._open[group.function]
        return batch

    def _submit(self, batch: list[CallGroup]) -> None:
        try:
            ids = self._client.submit_calls({**self._options, "functions": [group.body() for group in batch]})
        except Exception as error:
            for group in batch:
                group.receipt.refusal = error
                group.receipt.given.set()
                for future in group.futures:
                    future.settle(None, error)
            return
        for id, group in zip(ids, batch, strict=True):
            for number, future in enumerate(group.futures if group.is_array and not group.whole else ()):
                future.number = number
            group.receipt.job = id
            group.receipt.given.set()
        self.watch([(ArrayWatch if each.whole else Watch)(each.receipt.job, each.futures) for each in batch])

    def _send_cancellations(self, futures: list[JobFuture[Any]]) -> None:
        """Cancel the tasks on the host. A job with no future left is cancelled whole, which is far quicker."""
        with self._lock:
            spent = {
                watch.job
                for watch in self._watches
                if watch.covers_job and all(future.done() for future in list(watch.futures.values()))
            }
        accepted = [future for future in futures if future.receipt.job]
        ids = dict.fromkeys(future.receipt.job if future.receipt.job in spent else future.id for future in accepted)
        try:
            self._client.cancel(list(ids))
        except Exception as error:
            warnings.warn(f"the host was not told to cancel {', '.join(list(ids)[:10])}: {error}", stacklevel=1)

    def _poll(self) -> None:
        mine: list[Watch] = []
        had_news = True
        while True:
            with self._lock:
                self._watches.difference_update(watch for watch in mine if not watch.futures)
                self._unpolled.extend(watch for watch in mine if watch.futures)
                mine = self._claim() if had_news or self._polls == 1 else []  # slow jobs come to share one poll
                if not mine:
                    self._polls -= 1
                    return
            try:
                had_news = self._collect(mine)
            except Exception as error:
                for watch in mine:
                    watch.fail(error)

    def _claim(self) -> list[Watch]:
        return [self._unpolled.popleft() for _ in range(min(MAX_POLL_JOBS, len(self._unpolled)))]

    def _collect(self, watches: list[Watch]) -> bool:
        seen: dict[str, int] = {}
        for watch in watches:  # two may be on one job
            seen[watch.job] = min(watch.seen, seen.get(watch.job, watch.seen))
        began = time.monotonic()
        results = self._client.collect(seen, POLL_SECONDS)
        news: dict[str, list[Result]] = {}
        for job, of_job in itertools.groupby(results, lambda result: result.job):
            news.setdefault(job, []).extend(of_job)
        for watch in watches:
            if watch.job in news or not results:
                watch.take(self._client, news.get(watch.job, [])[watch.seen - seen[watch.job] :])
        if not results:
            pause_after_empty_poll(began)
        return bool(results)
