"""An agent's folder, and the finding, starting and ending of the agent that lives in it."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from wattherd_scheduler.util.files import write_atomically

SETTINGS_VERSION = 1
_MOST_LOG_BYTES = 1 << 20
_STOP_SECONDS = 20.0


class AgentDir:
    """Jobs' accounts may pass through `folder` and `work`, and see nothing of `private`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.work = self.folder / "work"
        self.private = self.folder / "private"
        self.spool = self.private / "spool"
        self.kept = self.private / "kept"
        self.log = self.private / "agent.log"
        self.lock = self.private / "agent.lock"
        self._settings = self.private / "settings.json"

    def make(self) -> None:
        for folder in (self.folder, self.work, self.private, self.spool, self.kept):
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o711 if folder in (self.folder, self.work) else 0o700)

    def settings(self) -> dict[str, Any]:
        """What the host last said. It says it again at each connection, so a bad file is only ignored."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            stored = dict(json.loads(self._settings.read_bytes()))
            if stored.pop("version") == SETTINGS_VERSION:
                return stored
        return {}

    def save_settings(self, changes: dict[str, Any]) -> None:
        before = self.settings()
        if {**before, **changes} != before:
            write_atomically(self._settings, json.dumps({**before, **changes, "version": SETTINGS_VERSION}).encode())

    def claim(self) -> IO[str] | None:
        """Be this folder's one agent for as long as the file is open. None if another is."""
        file = self.lock.open("a+")
        for _ in range(10):  # `pid` holds the lock for a moment
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.truncate(0)
                print(os.getpid(), file=file, flush=True)
                return file
            time.sleep(0.02)
        file.close()
        return None

    def pid(self) -> int | None:
        with contextlib.suppress(FileNotFoundError), self.lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0) or None
        return None

    def listen(self) -> socket.socket:
        server = socket.socket(socket.AF_UNIX)
        with self._socket_path() as path:
            Path(path).unlink(missing_ok=True)
            server.bind(path)
        server.listen()
        return server

    def connect(self) -> socket.socket:
        with contextlib.ExitStack() as undo, self._socket_path() as path:
            client = undo.enter_context(socket.socket(socket.AF_UNIX))
            client.settimeout(5)
            client.connect(path)
            client.settimeout(None)
            undo.pop_all()
        return client

    def launch(self, program: Path, node: str) -> subprocess.Popen[bytes]:
        self.make()
        with self.log.open("ab") as log:
            command = [sys.executable, "-IS", str(program), "serve", f"--node={node}", f"--folder={self.folder}"]
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/", start_new_session=True
            )

    def trim_log(self) -> None:
        """Keep the newer half of a long log."""
        with contextlib.suppress(OSError):
            if self.log.stat().st_size > _MOST_LOG_BYTES:
                with self.log.open("rb") as log:
                    log.seek(-_MOST_LOG_BYTES // 2, os.SEEK_END)
                    self.log.write_bytes(log.read())

    def stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            pid, deadline = self.pid(), time.monotonic() + _STOP_SECONDS
            if pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
            while pid and self.pid() == pid and time.monotonic() < deadline:
                time.sleep(0.005)
            if self.pid() != pid or not pid:
                return

    @contextlib.contextmanager
    def _socket_path(self) -> Iterator[str]:
        """By way of a descriptor, since a socket's path may have only 107 bytes."""
        folder = os.open(self.private, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{folder}/agent.sock"
        finally:
            os.close(folder)
