"""A local node: an agent process on this machine. Waking launches it, and stopping only ends that process."""

import hashlib
import socket
import subprocess
import threading
from pathlib import Path

from wattherd_scheduler.api.nodes import AgentGone
from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.transport import bundle
from wattherd_scheduler.util.files import write_atomically


class LocalNode:
    """The node's transport and its switch."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self._home = AgentDir(folder)

    def connect(self) -> socket.socket:
        try:
            return self._home.connect()
        except (FileNotFoundError, ConnectionRefusedError):
            raise AgentGone(f"no agent runs in {self._home.folder}; its log is {self._home.log}") from None

    def replace_agent(self, only_if_idle: bool) -> bool:
        return self._home.replace(self._launch, only_if_idle)

    def wake(self) -> None:
        """Launch the agent, and return once `stop` would find it."""
        if not self.alive():
            self._home.await_claim(self._launch())

    def stop(self) -> None:
        """End the agent, and return when it and its tasks have ended."""
        self._home.stop()

    def alive(self) -> bool:
        return self.pid() is not None

    def pid(self) -> int | None:
        return self._home.pid()

    def _launch(self) -> subprocess.Popen[bytes]:
        content = bundle.zipapp()
        program = self._home.folder / f"agent-{hashlib.sha256(content).hexdigest()[:12]}.pyz"
        if not program.exists():
            self._home.make()
            for old in self._home.folder.glob("agent-*.pyz"):
                old.unlink(missing_ok=True)
            write_atomically(program, content, mode=0o644)
        process = self._home.launch(program, self.name)
        threading.Thread(target=process.wait, name=f"parent of {self.name}", daemon=True).start()
        return process
