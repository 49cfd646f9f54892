"""A background thread that repeats one step, and outlives the step's bugs."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)


def call_guarded(call: Callable[..., object], *arguments: object) -> None:
    """Make the call and log what it raises, so that one bad event or callback does not cost the others their turn."""
    try:
        call(*arguments)
    except Exception:
        log.exception("a call failed on the thread %r, which goes on", threading.current_thread().name)


class Worker:
    """Calls `step` over and over on a daemon thread, from `start` until `stop`.

    The first step comes `delay` seconds after the start. After each one the worker waits `interval` seconds, or as
    many as the step returned. A step that raises is logged, and the next comes after `retry` seconds, if that is given.
    A test can leave the worker unstarted, and call `step` itself.
    """

    def __init__(
        self,
        name: str,
        step: Callable[[], float | None],
        interval: float = 0.0,
        *,
        delay: float = 0.0,
        retry: float | None = None,
        on_error: Callable[[Exception], None] | None = None,
        on_stop: Callable[[], None] | None = None,
    ) -> None:
        """`on_error` is told of each exception once it is logged. `on_stop` runs on the thread, after the last step."""
        self.name, self.stopped = name, False
        self._step, self._on_error, self._on_stop = step, on_error, on_stop
        self._interval, self._delay, self._retry = interval, delay, interval if retry is None else retry
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def step(self) -> float:
        """Take one step on the calling thread, and return the seconds to wait before the next."""
        try:
            pause = self._step()
        except Exception as error:
            log.exception("%s failed, and will be tried again", self.name)
            if self._on_error:
                self._on_error(error)
            return self._retry
        return self._interval if pause is None else pause

    def wake(self) -> None:
        """Cut the present wait short, or the next one if a step is under way."""
        self._woken.set()

    def stop(self, timeout: float | None = 0.0) -> None:
        """Start no further step, and wait up to `timeout` seconds (None: for ever) for the thread to end."""
        self.stopped = True
        self._woken.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def _run(self) -> None:
        pause = self._delay
        while not self.stopped:
            self._woken.wait(pause)
            self._woken.clear()
            if not self.stopped:
                pause = self.step()
        if self._on_stop:
            self._on_stop()
