"""An agent's folder, and the finding, starting and ending of the agent that lives in it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from wattherd_scheduler.throttle.marks import has_jobs
from wattherd_scheduler.util.files import write_atomically

if sys.platform != "win32":  # commands on a laptop load this module too
    import fcntl

SETTINGS_VERSION = 1
_MAX_LOG_BYTES = 1 << 20
_START_SECONDS = 30.0
_STOP_SECONDS = 20.0


def _peer_pid(client: socket.socket) -> int:
    return client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # the first field of the credentials


class AgentDir:
    """One agent's folder. Jobs' accounts may pass through `folder` and `work`, and see nothing of `private`."""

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
        """Return the stored settings. The host sends them at each connection, so a damaged file is only ignored."""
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
        """Lock the folder for this agent until the returned file is closed, or return None if another has it."""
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
        """Return the process id of the agent that holds the lock, if one does."""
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

    def await_claim(self, process: subprocess.Popen[bytes]) -> None:
        """Wait until an agent that is starting holds the folder's lock, or has ended."""
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline and process.poll() is None and not self.pid():
            time.sleep(0.01)

    def await_agent(self, process: subprocess.Popen[bytes] | None) -> socket.socket:
        """Connect to an agent that is starting, as `process` or, with None, as a service."""
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline and (process is None or process.poll() is None or self.pid()):
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                client = self.connect()
                if _peer_pid(client) == self.pid():  # an agent that is ending listens a moment longer than it locks
                    return client
                client.close()
            time.sleep(0.01)
        last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"it did not start ({last_line}); its log is {self.log}")

    def replace(self, launch: Callable[[], subprocess.Popen[bytes]] | None, only_if_idle: bool) -> bool:
        """End the agent, wait for its successor, and return True. Without `launch`, systemd starts the successor.

        With `only_if_idle`, return False instead if a task has a process or a folder, which is seen without the agent's
        help. The old agent leaves its results on the disk for the new one.
        """
        if pid := self.pid():
            if only_if_idle and (has_jobs(pid) or any(self.work.iterdir())):
                return False
            self.stop()
            self.await_agent(launch() if launch else None).close()
        return True

    def trim_log(self) -> None:
        """Keep the newer half of a long log."""
        with contextlib.suppress(OSError):
            if self.log.stat().st_size > _MAX_LOG_BYTES:
                with self.log.open("rb") as log:
                    log.seek(-_MAX_LOG_BYTES // 2, os.SEEK_END)
                    self.log.write_bytes(log.read())

    def stop(self) -> None:
        """End the agent and wait for that, killing it if it takes too long."""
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
        """Yield a path to the socket that leads through a descriptor, since such a path may have only 107 bytes."""
        folder = os.open(self.private, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{folder}/agent.sock"
        finally:
            os.close(folder)
