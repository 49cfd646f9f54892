"""The host's log: one plain line for each event, on standard error."""

import contextlib
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator

MAX_WAITING = 10_000
PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class _LineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Begin with the time and the level, or for the journal, which has the time, with each line's priority."""
        lines = super().format(record).split("\n")
        if _goes_to_journal():
            return "\n".join(f"<{PRIORITIES.get(record.levelno, 2)}>{line}" for line in lines)
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower():7} " + "\n    ".join(lines)

    def formatMessage(self, record: logging.LogRecord) -> str:
        """Escape what is not printable, so that users' text cannot forge a line or steer the terminal."""
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in record.message)


def _goes_to_journal() -> bool:
    with contextlib.suppress(OSError):
        stream = os.fstat(sys.stderr.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    return False


class _BackgroundHandler(logging.Handler):
    """Writes on its own thread, and drops lines before it would let a stuck terminal or pipe hold up control."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() < MAX_WAITING:
            self._lines.put(self.format(record))

    def finish(self) -> None:
        self._lines.put(None)
        self._thread.join(timeout=1.0)

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            # Not through sys.stderr, whose lock a stuck write would hold when Python exits.
            with contextlib.suppress(OSError), open(sys.stderr.fileno(), "wb", buffering=0, closefd=False) as stream:
                stream.write(f"{line}\n".encode(errors="replace"))


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    name = failure.thread.name if failure.thread else "unknown"
    logging.getLogger(__name__).error("the thread %r has ended with an error", name, exc_info=failure.exc_value)


@contextlib.contextmanager
def logged(verbose: bool) -> Iterator[None]:
    """Write the log to standard error while the block runs, with the error of any thread that dies."""
    handler = _BackgroundHandler()
    handler.setFormatter(_LineFormatter())
    logging.getLogger().addHandler(handler)
    for package in ("wattherd", "wattherd_scheduler"):
        logging.getLogger(package).setLevel(logging.DEBUG if verbose else logging.INFO)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    logging.getLogger("paramiko").setLevel(logging.WARNING if verbose else logging.CRITICAL)
    excepthook, threading.excepthook = threading.excepthook, _log_thread_failure
    try:
        yield
    finally:
        threading.excepthook = excepthook
        logging.getLogger().removeHandler(handler)
        handler.finish()
