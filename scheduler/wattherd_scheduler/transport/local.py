"""A local node: an agent process on this machine. Waking launches it, and stopping only ends that process."""

import hashlib
import socket
import threading
from pathlib import Path

from wattherd_scheduler.api.nodes import AgentGone
from wattherd_scheduler.protocol.channel import fresh_path
from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.transport import bundle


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

    def wake(self) -> None:
        if not self.alive():
            process = self._home.launch(self._program(), self.name)
            threading.Thread(target=process.wait, name=f"parent of {self.name}", daemon=True).start()

    def stop(self) -> None:
        """Returns when the agent and its tasks have ended."""
        self._home.stop()

    def alive(self) -> bool:
        return self.pid() is not None

    def pid(self) -> int | None:
        return self._home.pid()

    def _program(self) -> Path:
        content = bundle.zipapp()
        path = self._home.folder / f"agent-{hashlib.sha256(content).hexdigest()[:12]}.pyz"
        if not path.exists():
            self._home.make()
            for old in self._home.folder.glob("agent-*.pyz"):
                old.unlink()
            partial = fresh_path(self._home.folder)
            partial.write_bytes(content)
            partial.chmod(0o644)
            partial.replace(path)
        return path
