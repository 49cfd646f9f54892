"""A node that is reached over SSH: the engine's transport, and single questions that need no agent."""

import contextlib
import hashlib
import inspect
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wattherd_scheduler.agent.cli import EXIT_BUSY, EXIT_NO_AGENT
from wattherd_scheduler.api.nodes import AgentGone
from wattherd_scheduler.protocol.channel import Stream
from wattherd_scheduler.ssh import bootstrap
from wattherd_scheduler.ssh.session import Login, SshSession, printable
from wattherd_scheduler.system import machine, service
from wattherd_scheduler.system.errors import InUseError, NodeError
from wattherd_scheduler.transport import bundle

START_SECONDS = 60.0
ANSWER_SECONDS = 120.0

# One plain line, so that any login shell passes it on. It reads no further than the line with the bootstrap.
LOADER = 'exec(eval(open(0,"rb",0,closefd=False).readline()))'
RUN_MODULE = "import sys; sys.path.insert(0, sys.argv[1]); from {} import main; main()"


class NoAnswer(OSError):
    """The question went out, and no answer came. A shutdown that works looks like this."""


@dataclass(frozen=True)
class SshNode:
    """One node's transport. It raises OSError and NodeError, with messages that follow the node's name."""

    name: str
    login: Login
    folder: str
    """The folder on the node that holds the zipapp, and the agent's own folder under the node's name."""
    python: str = "python3"

    def connect(self) -> Stream:
        """Return a stream to the agent, which is launched if none runs, unless it is a systemd service."""
        return _Relay(self._run_agent("attach"), self.name)

    def replace_agent(self, only_if_idle: bool) -> bool:
        session = self._run_agent("replace", "--if-idle") if only_if_idle else self._run_agent("replace")
        with contextlib.closing(session), session.deadline(ANSWER_SECONDS, "replace its agent"):
            while session.recv(1 << 16):
                pass
            status, said = session.ending()
        if status not in (0, EXIT_BUSY):
            raise OSError(said or "broke off the SSH connection")
        return status == 0

    def ask(self, question: str, settings: Mapping[str, Any], seconds: float = ANSWER_SECONDS) -> dict[str, Any]:
        """Return what `Machine.answer` says on the node."""
        asked = {"question": question, "settings": settings, "details": {"node": self.name, "folder": self.folder}}
        with contextlib.closing(self.run_module(machine.__name__)) as session:
            try:
                with session.deadline(seconds, "answer"):
                    session.sendall(json.dumps(asked).encode() + b"\n")
                    line = session.read_after(machine.ANSWER_MARK.encode())
            except TimeoutError as error:
                raise NoAnswer(str(error)) from None
            if line is None:
                status, said = session.ending()
                if status == 1:
                    raise OSError(f"failed to answer ({said})")
                raise NoAnswer("broke off the SSH connection before it answered")
        try:
            reply = json.loads(line)
            if "refusal" in reply:
                raise (InUseError if reply.get("in_use") else NodeError)(printable(str(reply["refusal"])))
            return dict(reply["answer"])
        except (ValueError, TypeError, KeyError):
            raise OSError("gave an answer that cannot be read") from None

    def run_module(self, module: str, words: Sequence[str] = ()) -> SshSession:
        """Run the `main` of one of the zipapp's modules, which finds the words from `sys.argv[2]` on."""
        return self._run(["-ISc", RUN_MODULE.format(module), "@ZIPAPP", *words])

    def _run_agent(self, *words: str) -> SshSession:
        place = ["--node", self.name, "--folder", f"@FOLDER/{self.name}"]
        return self._run(["-IS", "@ZIPAPP", *words, *place], with_service=["--no-launch"])

    def _run(self, arguments: Sequence[str], with_service: Sequence[str] = ()) -> SshSession:
        """Put the zipapp on the node if it is not there, and run Python with these arguments."""
        zipapp = bundle.zipapp()
        order = {
            "folder": self.folder,
            "hash": hashlib.sha256(zipapp).hexdigest(),
            "size": len(zipapp),
            "arguments": arguments,
            "service": service.enabled_link(self.name),
            "arguments_with_service": with_service,
        }
        command = shlex.join(["exec", "env", f"WATTHERD_NODE={self.name}", self.python, "-ISc", LOADER])
        session = SshSession(self.login, command)
        try:
            with session.deadline(START_SECONDS, "start Python"):
                with contextlib.suppress(OSError):  # if Python is not there, what follows says so
                    session.sendall(f"{inspect.getsource(bootstrap)!a}\n{json.dumps(order)}\n".encode())
                while (said := session.read_after(bootstrap.MARK.encode())) == b"send":
                    session.sendall(zipapp)
            if said != b"go":
                raise OSError(printable(said.decode(errors="replace")) if said else self._explain_failure(session))
        except BaseException:
            session.close()
            raise
        return session

    def _explain_failure(self, session: SshSession) -> str:
        status, said = session.ending()
        if status is None:
            return "broke off the SSH connection"
        cure = "install Python 3.8 or later there, or set python in [[nodes]]"
        return f"has no {self.python}; {cure}" if status == 127 else f"could not run {self.python} ({said}); {cure}"


class _Relay:
    """The stream to an agent. When it ends badly, the error says why."""

    def __init__(self, session: SshSession, node: str) -> None:
        self._session, self._node = session, node
        self.sendall, self.shutdown, self.close = session.sendall, session.shutdown, session.close

    def recv(self, size: int, /) -> bytes:
        if data := self._session.recv(size):
            return data
        status, said = self._session.ending()
        if status == EXIT_NO_AGENT:
            raise AgentGone(f"has no agent running; see systemctl status {service.unit_name(self._node)} there")
        if status:
            raise OSError(f"has an agent that failed ({said or f'status {status}'})")
        return b""
