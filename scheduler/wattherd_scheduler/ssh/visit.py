"""A visit to a machine: one request, for which the agent's code is sent along and leaves no file behind."""

import contextlib
import json
import shlex
import sys
from dataclasses import dataclass
from typing import Any

from wattherd_scheduler.agent import visit
from wattherd_scheduler.ssh.node import ANSWER_SECONDS, LOADER
from wattherd_scheduler.ssh.session import Login, SshSession, printable
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.machine import ANSWER_MARK
from wattherd_scheduler.transport import bundle
from wattherd_scheduler.util.commands import run_command

# It parses on any Python 3, so that one that is too old can say so.
PROGRAM = """\
import os, sys, tempfile
if sys.version_info < (3, 8):
    sys.exit("it is Python " + sys.version.split()[0] + ", and 3.8 is the least")
os.chdir("/")
zipapp = tempfile.TemporaryFile()
zipapp.write(sys.stdin.buffer.read({size}))
zipapp.flush()
sys.path.insert(0, "/proc/%d/fd/%d" % (os.getpid(), zipapp.fileno()))
from {module} import main
main()
"""


@dataclass(frozen=True)
class Visitor:
    """Makes requests of `agent.visit`. It raises OSError and NodeError, with messages that follow the node's name."""

    node: str
    folder: str
    login: Login | None
    """With None, the machine is this one."""
    python: str = "python3"
    sudo: bool = False

    def ask(self, request: str, **details: object) -> Any:
        asked = {"request": request, "node": self.node, "folder": self.folder, "details": details}
        question = json.dumps(asked).encode() + b"\n"
        line = self._over_ssh(self.login, question) if self.login else _here(question)
        try:
            reply = json.loads(line)
            if "refusal" in reply:
                raise NodeError(printable(str(reply["refusal"])))
            return reply["answer"]
        except (ValueError, TypeError, KeyError):
            raise OSError("gave an answer that cannot be read") from None

    def _over_ssh(self, login: Login, question: bytes) -> bytes:
        zipapp = bundle.zipapp()
        program = PROGRAM.format(size=len(zipapp), module=visit.__name__)
        prefix, password = _sudo(login) if self.sudo else ([], b"")
        session = SshSession(login, shlex.join(["exec", *prefix, self.python, "-ISc", LOADER]))
        with contextlib.closing(session), session.deadline(ANSWER_SECONDS, "answer"):
            with contextlib.suppress(OSError):  # if Python is not there, what follows says so
                session.sendall(password + f"{program!a}\n".encode() + zipapp + question)
            if (line := session.read_after(ANSWER_MARK.encode())) is not None:
                return line
            status, said = session.ending()
        if status is None:
            raise OSError("broke off the SSH connection")
        cure = "it needs Python 3.8 or later, which python in [[nodes]] or --python can name"
        raise OSError(f"has no {self.python}; {cure}" if status == 127 else f"could not run {self.python} ({said})")


def _sudo(login: Login) -> tuple[list[str], bytes]:
    """Return the words that run a program as root, and what they read first. Try them, so that no input is misread."""
    ways = [(["sudo", "-H", "-n"], b"")]
    if login.password is not None:
        ways.append((["sudo", "-H", "-k", "-S", "-p", ""], login.password.encode() + b"\n"))
    for words, typed in ways:
        command = f"head -c {len(typed)} | {shlex.join(words)} echo {ANSWER_MARK}"
        with contextlib.closing(SshSession(login, command)) as session, session.deadline(ANSWER_SECONDS, "run sudo"):
            session.sendall(typed)
            if session.read_after(ANSWER_MARK.encode()) is not None:
                return words, typed
            said = session.ending()[1]
    cure = "check the password and the account" if login.password else "add --password if sudo asks for one"
    raise PermissionError(f"does not let {login.user} use sudo ({said}); {cure}")


def _here(question: bytes) -> bytes:
    done = run_command([sys.executable, "-c", f"from {visit.__name__} import main; main()"], 120, stdin=question)
    return done.stdout.rpartition(ANSWER_MARK.encode())[2]
