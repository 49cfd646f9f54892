"""The batch script of a job that wattherd submits. It gives the task what the built-in engine's agent would."""

from __future__ import annotations

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from wattherd_scheduler.agent.attempt import TIMED_OUT, AttemptEnd, exited
from wattherd_scheduler.agent.checkpoint import CheckpointFolder
from wattherd_scheduler.agent.launch import command_for, environment_of, explain_missing_folder, explain_start_error
from wattherd_scheduler.protocol.framing import Decoder, Frame
from wattherd_scheduler.system.accounts import Account
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.throttle.proc import send, with_descendants
from wattherd_scheduler.util import archive
from wattherd_scheduler.util.files import write_atomically

VERSION = 1
_TICK_SECONDS = 0.02
_WORKER = "import sys; sys.path.insert(0, sys.argv[1]); from wattherd_scheduler.agent.worker import main; main()"


class ExitReport(NamedTuple):
    """How a task ended. The runner writes it as a JSON object to the task's `.end` file."""

    code: int
    why: str
    failures: int


def main() -> None:
    folder = Path(sys.argv[2])
    with tempfile.TemporaryDirectory(prefix="wattherd-") as scratch:
        code = Task(folder, json.loads((folder / "job.json").read_bytes()), Path(scratch)).run()
    sys.exit(code)


class Task:
    def __init__(self, folder: Path, job: dict[str, Any], scratch: Path) -> None:
        self._folder, self._job, self._scratch = folder, job, scratch
        self._number = int(os.environ.get("SLURM_ARRAY_TASK_ID", -1))
        self._task = job["tasks"][str(self._number)]
        self._is_asked = False
        self._saved_at = self._awake = 0.0
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_is_asked", True))
        signal.signal(signal.SIGTERM, self._terminated)

    def run(self) -> int:
        node, failures = os.environ["SLURMD_NODENAME"], 0
        self._file("end").unlink(missing_ok=True)
        while True:
            try:
                end = self._attempt(node, failures)
            except NodeError as refusal:
                end = AttemptEnd("exited", 127, f"{node} {refusal}", final=True)
            failures += bool(end.exit_code)
            if not end.exit_code or end.final or failures > self._job["retries"]:
                break
        if end.result:
            write_atomically(self._file("result"), end.result)
        report = ExitReport(end.exit_code, end.why, failures)
        write_atomically(self._file("end"), json.dumps(report._asdict()).encode())
        return end.exit_code

    def _terminated(self, *_: object) -> None:
        """Slurm has signalled the command too. Leaving first would take it from Slurm's sight."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            while True:
                os.wait()
        except ChildProcessError:
            sys.exit(128 + signal.SIGTERM)

    def _file(self, kind: str) -> Path:
        return self._folder / f"{self._number}.{kind}"

    def _attempt(self, node: str, failures: int) -> AttemptEnd:
        own = Path(tempfile.mkdtemp(dir=self._scratch))
        cwd = self._job["folder"] or self._lay_out(own / "task")
        if not os.path.isdir(cwd):
            raise NodeError(explain_missing_folder(cwd))
        environment = self._environment(node, failures)
        environment["PWD"], self._awake, self._saved_at = cwd, 0.0, 0.0
        end = self._command(cwd, environment, own / "kept") if self._job["command"] else self._call(cwd, environment)
        if self._job["outputs"]:
            for pattern in sorted(self._pack(Path(cwd), "tar", self._job["outputs"])):
                print(f"[wattherd: the task wrote no file named {pattern}]", flush=True)
        return end

    def _environment(self, node: str, failures: int) -> dict[str, str]:
        person = pwd.getpwuid(os.geteuid())
        account = Account(person.pw_name, person.pw_uid, person.pw_gid, (), person.pw_dir)
        theirs = environment_of(self._job, account, node)
        slurms = {name: value for name, value in os.environ.items() if name not in ("PATH", "HOME", "LD_LIBRARY_PATH")}
        job = os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ["SLURM_JOB_ID"]
        values = {"JOB_ID": job, "TASK_ID": job if self._number < 0 else f"{job}_{self._number}"}
        values["RESTART_COUNT"] = str(int(os.environ.get("SLURM_RESTART_COUNT", 0)) + failures)
        if "units" in self._task:
            values.update(START=self._task["units"][0], STOP=self._task["units"][1])
        elif self._number >= 0:
            values.update(ARRAY_INDEX=str(self._number), ITEM=self._task["text"])
        ours = {f"WATTHERD_{name}": str(value) for name, value in values.items() if value is not None}
        return {**{name: value for name, value in theirs.items() if not name.startswith("SLURM")}, **slurms, **ours}

    def _lay_out(self, folder: Path) -> str:
        folder.mkdir()
        for name, key, is_executable in filter(None, (*self._job["inputs"], self._task.get("input"))):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._folder / f"{key}.input", folder / name)
            (folder / name).chmod(0o755 if is_executable else 0o644)
        return str(folder)

    def _pack(self, folder: Path, kind: str, patterns: list[str]) -> set[str]:
        with self._file("part").open("wb") as file:
            unmatched = archive.pack(folder, file, patterns)
            file.flush()
            os.fsync(file.fileno())
        self._file("part").replace(self._file(kind))
        return unmatched

    def _tick(self, process: subprocess.Popen[bytes]) -> AttemptEnd | None:
        """The runner sleeps when the task does, so a tick that was interrupted counts for no more than a whole one."""
        began = time.monotonic()
        time.sleep(_TICK_SECONDS)
        self._awake += min(time.monotonic() - began, 1.25 * _TICK_SECONDS)
        limit = self._job["time_limit"]
        if not limit or self._awake <= limit:
            return None
        send(with_descendants(process.pid), signal.SIGKILL)
        process.wait()
        return AttemptEnd("exited", TIMED_OUT, f"reached its time limit of {limit:g} s of run time", final=True)

    def _must_save(self) -> bool:
        is_due = self._is_asked or self._awake - self._saved_at >= self._job["checkpoint_seconds"]
        if is_due:
            self._is_asked, self._saved_at = False, self._awake
        return is_due

    def _command(self, cwd: str, environment: dict[str, str], kept: Path) -> AttemptEnd:
        job = self._job
        kept.mkdir()
        if self._file("saved").exists():
            with self._file("saved").open("rb") as file:
                archive.unpack(file, kept)
        if job["prepare"]:
            environment["WATTHERD_PREPARED_DIR"] = str(kept / ".prepared")
            if not self._file("saved").exists():
                (kept / ".prepared").mkdir()
                end = self._watch(["/bin/sh", "-c", job["prepare"]], cwd, environment, None)
                if end.exit_code:
                    return end._replace(why=end.why or "the step that prepares it failed")
                self._pack(kept, "saved", ["*"])
        command = command_for(job["command"], self._task.get("text"))
        if job["checkpoint"]:
            environment["WATTHERD_CHECKPOINT_DIR"] = str(kept)
        while True:
            end = self._watch(command, cwd, environment, CheckpointFolder(kept) if job["checkpoint"] else None)
            if not end.saved:
                return end

    def _watch(
        self, command: list[str], cwd: str, environment: dict[str, str], saves: CheckpointFolder | None
    ) -> AttemptEnd:
        try:
            process = subprocess.Popen(command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL)
        except OSError as error:
            raise NodeError(explain_start_error(error, command[0], cwd, environment["PATH"])) from None
        while process.poll() is None:
            if saves and self._must_save():
                saves.ask(with_descendants(process.pid), self._awake)
            elif saves and saves.asked_at is not None and saves.is_whole(with_descendants(process.pid), self._awake):
                self._keep(saves)
            end = self._tick(process)
            if end:
                return end
        if saves and saves.left_whole(process.returncode, self._awake):
            self._keep(saves)
            return AttemptEnd("evicted", saved=True)
        return exited(process.returncode)

    def _keep(self, saves: CheckpointFolder) -> None:
        self._pack(saves.path, "saving", ["*"])
        if saves.is_unchanged():
            self._file("saving").replace(self._file("saved"))
            saves.asked_at = None

    def _call(self, cwd: str, environment: dict[str, str]) -> AttemptEnd:
        if self._job["python"] not in ("", "{}.{}".format(*sys.version_info)):
            raise NodeError(f"has no Python {self._job['python']}; install it there")
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-c", _WORKER, sys.argv[1], str(theirs.fileno())]
            process = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
            theirs.close()
            fields = {"import_path": self._job["import_path"], "variables": (), "seconds": 1e9}
            call = {"folder": cwd, "variables": {}, "units": self._task.get("units")}
            arguments = [path for path in (self._file("arguments"), self._folder / "arguments") if path.exists()]
            ours.sendall(Frame("function", fields, (self._folder / "function").read_bytes()).encode())
            if self._file("saved").exists():
                ours.sendall(Frame("state", data=self._file("saved").read_bytes()).encode())
            ours.sendall(Frame("call", call, arguments[0].read_bytes() if arguments else b"").encode())
            end = self._converse(ours, process)
        process.wait()
        return end

    def _converse(self, channel: socket.socket, process: subprocess.Popen[bytes]) -> AttemptEnd:
        decoder = Decoder()
        while True:
            try:
                if self._job["checkpoint"] and self._must_save():
                    channel.sendall(Frame("save").encode())
                received = channel.recv(1 << 20, socket.MSG_DONTWAIT)
            except BlockingIOError:
                end = self._tick(process)
                if end:
                    return end
                continue
            except ConnectionError:
                received = b""
            if not received:
                end = exited(process.wait() or 1)
                return end._replace(why=f"its Python process {end.why or f'exited with {process.returncode}'}")
            for message in decoder.feed(received):
                if message.kind == "saved":
                    write_atomically(self._file("saved"), message.data)
                elif message.kind == "lack":
                    raise NodeError(f"has no Python module {message.fields.get('module')}; install it there")
                elif message.kind == "result":
                    why = str(message.fields.get("error", ""))
                    return AttemptEnd("exited", 1 if why else 0, why, result=message.data)
