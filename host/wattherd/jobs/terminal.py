"""Joining this process's terminal to that of a job, through the host's API."""

import base64
import contextlib
import os
import queue
import re
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from wattherd.client.jobs import PATIENCE_SECONDS, JobClient
from wattherd.common.formatting import one_line
from wattherd.errors import UserError
from wattherd.jobs import show
from wattherd_scheduler.api.jobs import JobView

_STDIN, _STDOUT = 0, 1
_DEFAULT_SIZE = (24, 80)
_READ_BYTES = 32 << 10
_WAIT_SECONDS = 5.0
_MIN_POLL_SECONDS = 0.05
_REPEAT_SECONDS = 30.0
"""A state whose reason keeps changing is told again only after so long."""
_END_OF_FILE = b"\x04"
_END_OF_FILE_SECONDS = 1.0
"""The end of the input is typed again so often. A terminal forgets it when a line editor such as bash's takes over."""
_ESCAPE = re.compile(rb"\r~\.")
"""Enter, a tilde and a full stop end the job from this side, as they end an SSH session."""


class _Left(Exception):
    """The user has typed the escape."""


def window_size() -> tuple[int, int]:
    """Return the rows and the columns of this process's terminal."""
    for descriptor in (_STDOUT, _STDIN):
        with contextlib.suppress(OSError):
            if (size := os.get_terminal_size(descriptor)).lines:
                return size.lines, size.columns
    return _DEFAULT_SIZE


def attach(client: JobClient, id: str) -> int:
    """Be the job's terminal until it ends, and return its status. A signal that ends this process cancels the job."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    session = _Session(client, id)
    try:
        job = session.run()
    except (KeyboardInterrupt, BrokenPipeError, _Left):
        JobClient().post(f"/api/jobs/{id}/cancel", timeout=_WAIT_SECONDS)
        with contextlib.suppress(OSError):  # the window may be gone
            session.tell(f"job {id} was cancelled")
        return 128 + signal.SIGINT
    if job is None:
        session.tell(f"the terminal of job {id} has moved to another window")
        return 0
    if job.state == "cancelled" or job.cause or not session.has_opened:
        session.tell(show.ending(job))
    return job.exit_code or 0


class _Session:
    """One thread shows the output and another sends the keys, while the main one waits for either to end."""

    def __init__(self, client: JobClient, id: str) -> None:
        self.has_opened = False
        self._client, self._id, self._name = client, id, os.urandom(8).hex()
        self._is_raw = self._has_shown = False
        self._told, self._told_at = ("", ""), 0.0
        self._outcomes: queue.SimpleQueue[JobView | Exception | None] = queue.SimpleQueue()
        client.patience, client.on_outage = PATIENCE_SECONDS, self.tell

    def run(self) -> JobView | None:
        """Return the job when it has ended, or None if another client has taken its terminal."""
        while (answer := self._exchange(offset=0, wait=1.0))["state"] in ("waiting", "unreachable"):
            self._tell_state(answer)
            time.sleep(_MIN_POLL_SECONDS)
        if answer["state"] == "ended":
            return self._client.job(self._id, _WAIT_SECONDS)
        self.has_opened, self._told = True, ("open", "")
        if os.isatty(_STDIN):
            self.tell(f"job {self._id} has a terminal on {self._client.job(self._id).node}")
        resized, signalled = os.pipe()
        os.set_blocking(signalled, False)
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        with self._raw_mode():
            self._in_background(lambda: self._outcomes.put(self._show_output()))
            self._in_background(lambda: self._send_keys(resized))
            outcome = self._outcomes.get()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def tell(self, text: str) -> None:
        line = f"wattherd: {one_line(text)}"
        is_mid_line = self._has_shown and sys.stderr.isatty()
        sys.stderr.write(f"\r\n{line}\r\n" if self._is_raw or is_mid_line else f"{line}\n")
        sys.stderr.flush()

    def _exchange(self, **body: object) -> dict[str, Any]:
        return dict(self._client.post(f"/api/jobs/{self._id}/terminal", {"client": self._name, **body}, 60.0))

    def _in_background(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except (UserError, OSError, _Left) as error:
                self._outcomes.put(error)

        threading.Thread(target=guarded, daemon=True).start()

    def _show_output(self) -> JobView | None:
        offset = 0
        while True:
            began, answer = time.monotonic(), self._exchange(offset=offset, wait=_WAIT_SECONDS)
            if answer["state"] in ("ended", "taken"):
                return self._client.job(self._id, _WAIT_SECONDS) if answer["state"] == "ended" else None
            offset, data = answer["offset"], base64.b64decode(answer["base64"])
            if not data:
                self._tell_state(answer)
                time.sleep(max(0.0, began + _MIN_POLL_SECONDS - time.monotonic()))
            self._has_shown |= bool(data)
            while data:
                data = data[os.write(_STDOUT, data) :]

    def _send_keys(self, resized: int) -> None:
        """Read the keys here and send them from another thread, so that the escape works while the host is away."""
        unsent: queue.Queue[bytes] = queue.Queue(maxsize=1000)
        self._in_background(lambda: self._type(unsent))
        unsent.put(b"")
        recent = b"\r"
        while True:
            if resized in select.select([_STDIN, resized], [], [])[0]:
                os.read(resized, _READ_BYTES)
                unsent.put(b"")
                continue
            keys = os.read(_STDIN, _READ_BYTES)
            while not keys:
                unsent.put(_END_OF_FILE)
                time.sleep(_END_OF_FILE_SECONDS)
            recent = recent[-2:] + keys
            if self._is_raw and _ESCAPE.fullmatch(recent[-3:]):
                raise _Left
            unsent.put(keys)

    def _type(self, unsent: queue.Queue[bytes]) -> None:
        """Send the keys in order. Each request has the window's size too, so no keys stand for a new size."""
        typed, keys = 0, b""
        while True:
            keys = keys or unsent.get()
            while len(keys) < _READ_BYTES and not unsent.empty():
                keys += unsent.get()
            encoded = base64.b64encode(keys).decode()
            taken = self._exchange(typed=typed, base64=encoded, size=window_size(), wait=1.0)["typed"] - typed
            typed, keys = typed + taken, keys[taken:]
            if keys and not taken:
                time.sleep(_MIN_POLL_SECONDS)

    def _tell_state(self, answer: dict[str, Any]) -> None:
        state, why = answer["state"], answer["why"]
        is_news = state != self._told[0] or not self.has_opened or time.monotonic() - self._told_at > _REPEAT_SECONDS
        if state == "open":
            self._told = state, ""
        elif why and is_news and (state, why) != self._told and not (state == "waiting" and self.has_opened):
            self._told, self._told_at = (state, why), time.monotonic()
            self.tell(f"job {self._id} is queued: {why}" if state == "waiting" else why)

    @contextlib.contextmanager
    def _raw_mode(self) -> Iterator[None]:
        """Pass on every key as it is typed, Ctrl-C too."""
        import termios  # Windows has neither
        import tty

        if not os.isatty(_STDIN):
            yield
            return
        modes, self._is_raw = termios.tcgetattr(_STDIN), True
        tty.setraw(_STDIN, termios.TCSADRAIN)
        try:
            yield
        finally:
            self._is_raw = False
            with contextlib.suppress(termios.error):
                termios.tcsetattr(_STDIN, termios.TCSADRAIN, modes)
