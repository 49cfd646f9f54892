"""Running another program with a deadline."""

from __future__ import annotations

import contextlib
import os
import select
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

_EXIT_SECONDS = 0.05
"""A command that closes its output at the deadline still has this long to exit."""


class OutputTooLargeError(subprocess.SubprocessError):
    """The command printed more than `max_output_bytes`."""


def run_command(
    command: Sequence[str],
    timeout: float,
    *,
    stdin: bytes = b"",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    max_output_bytes: int | None = None,
    output: IO[bytes] | None = None,
    start_lock: AbstractContextManager[object] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run a command to its end, and return its exit status and what it printed.

    Unlike `subprocess.run`, this kills the command's children too when it gives up, so a pipeline cannot hang it.
    With `output`, both streams go to that file instead, so the command may leave a program running in the background.
    `start_lock` is held while the process is started.

    Raises OSError if the command cannot be started, `subprocess.TimeoutExpired` or `OutputTooLargeError`.
    """
    deadline = time.monotonic() + timeout
    with start_lock or contextlib.nullcontext():
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
            stdout=output or subprocess.PIPE,
            stderr=output or subprocess.PIPE,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )
    with process:
        try:
            stdout, stderr = _communicate(process, stdin, deadline, max_output_bytes)
            status = process.wait(max(deadline - time.monotonic(), _EXIT_SECONDS))
        except (TimeoutError, subprocess.TimeoutExpired):
            raise subprocess.TimeoutExpired(command, timeout) from None
        finally:
            if process.returncode is None:  # not reaped, so the group's id is still its own
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(command, status, stdout, stderr)


def _communicate(
    process: subprocess.Popen[bytes], stdin: bytes, deadline: float, max_bytes: int | None
) -> tuple[bytes, bytes]:
    """Feed the process its input, and return its output and its errors once it has closed both."""
    stdout, stderr, unsent = bytearray(), bytearray(), memoryview(stdin)
    with selectors.DefaultSelector() as selector:
        for pipe, received in ((process.stdout, stdout), (process.stderr, stderr)):
            if pipe:
                selector.register(pipe, selectors.EVENT_READ, received)
        if process.stdin:
            selector.register(process.stdin, selectors.EVENT_WRITE)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            for key, _ in selector.select(left):
                if process.stdin and key.fileobj is process.stdin:
                    unsent = _write_some(key.fd, unsent)
                    if not unsent:
                        selector.unregister(process.stdin)
                        process.stdin.close()
                elif data := os.read(key.fd, 65536):
                    key.data.extend(data)
                    if max_bytes is not None and len(key.data) > max_bytes:
                        raise OutputTooLargeError(f"printed more than {max_bytes} bytes")
                else:
                    selector.unregister(key.fileobj)
    return bytes(stdout), bytes(stderr)


def _write_some(pipe: int, data: memoryview) -> memoryview:
    """Write what a ready pipe takes without blocking, and return the rest, or nothing if its reader has gone."""
    try:
        return data[os.write(pipe, data[: select.PIPE_BUF]) :]
    except BrokenPipeError:
        return data[:0]
