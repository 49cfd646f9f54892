"""The batch script of a job that wattherd submits. It gives the task what the built-in engine's agent would.

Each job's script names the copy of this code that wrote its job.json, so queued jobs are not affected by an upgrade.
"""

from __future__ import annotations

import ctypes
import json
import os
import pwd
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from wattherd_scheduler.agent import batch, launch
from wattherd_scheduler.agent.attempt import TIMED_OUT, AttemptEnd, exited
from wattherd_scheduler.agent.checkpoint import CheckpointFolder
from wattherd_scheduler.agent.function import WORKER_SCRIPT, encode_call, encode_function, read_end, worker_died
from wattherd_scheduler.protocol.framing import Decoder, Frame
from wattherd_scheduler.system.accounts import Account
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.throttle.proc import read_proc, send, stat, with_descendants
from wattherd_scheduler.util import archive
from wattherd_scheduler.util.files import atomic_writer, write_atomically

VERSION = 1
_TICK_SECONDS = 0.02
_SET_CHILD_SUBREAPER = 36
_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGURG)
_SUBMITTERS = ("SLURM_SUBMIT_DIR", "SLURM_SUBMIT_HOST")
"""Slurm would describe the host, which ran sbatch, in these."""
_NEVER_SECONDS = 1e9
"""The runner asks for each checkpoint itself, since only it knows for how long the task has been awake."""


class ExitReport(NamedTuple):
    """How a task ended. The runner writes it as a JSON object to the task's `.end` file."""

    code: int
    why: str
    failures: int


class TaskSpec(NamedTuple):
    """One entry under "tasks" in job.json: an array's item and its input file, or a chunk's start and stop."""

    text: str | None = None
    input: tuple[str, str, bool] | None = None
    units: tuple[int, int] | None = None


def main() -> None:
    folder = Path(sys.argv[2])
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that `_terminated` waits for orphans too
    job = json.loads((folder / "job.json").read_bytes())
    place = folder if job["node_count"] > 1 else None  # every node must see the inputs and the checkpoint
    with tempfile.TemporaryDirectory(prefix="wattherd-", dir=place) as scratch:
        code = BatchTask(folder, job, Path(scratch)).run()
    sys.exit(code)


def _task_pids() -> list[int]:
    """Return the task's living processes. Those whose parents have ended have become the runner's children."""
    return [pid for pid in with_descendants(os.getpid())[1:] if stat(pid)[:1] not in ([], [b"Z"])]


def _is_tracked_by_cgroup() -> bool:
    """Say whether Slurm has proctrack/cgroup, which signals only the batch script. Its other plugins signal all."""
    groups = (line.split(b":", 2) for line in read_proc(os.getpid(), "cgroup").splitlines())
    return any(controller in (b"freezer", b"") and b"/step_batch" in path for _, controller, path in groups)


def _terminate(process: subprocess.Popen[bytes], grace_seconds: float) -> None:
    """Send SIGTERM to all the task's processes, and kill those that outlive the grace."""
    last = time.monotonic() + grace_seconds
    send(_task_pids(), signal.SIGTERM)
    while _task_pids() and time.monotonic() < last:
        time.sleep(_TICK_SECONDS)
    send(_task_pids(), signal.SIGKILL)
    process.wait()


class BatchTask:
    """Runs one task with its retries. `job` holds `JobRequest.for_node`, and its files are in `folder`."""

    def __init__(self, folder: Path, job: dict[str, Any], scratch: Path) -> None:
        self._folder, self._job, self._scratch = folder, job, scratch
        self._number = int(os.environ.get("SLURM_ARRAY_TASK_ID", -1))
        self._task = TaskSpec(**job["tasks"][str(self._number)])
        self._save_requested = False
        self._saved_at = self._awake = 0.0
        self._is_first_run, self._is_warned = "SLURM_RESTART_COUNT" not in os.environ, False
        self._process: subprocess.Popen[bytes] | None = None
        person = pwd.getpwuid(os.geteuid())
        self._account = Account(person.pw_name, person.pw_uid, person.pw_gid, (), person.pw_dir)
        for number in _PASSED_ON:
            signal.signal(number, self._pass_on)
        if job["checkpoint"] or not job["command"]:
            signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_save_requested", True))
        signal.signal(signal.SIGTERM, self._terminated)

    def run(self) -> int:
        node, failures = os.environ["SLURMD_NODENAME"], 0
        self._file("end").unlink(missing_ok=True)
        while True:
            try:
                end = self._attempt(node, failures)
            except NodeError as error:
                end = AttemptEnd("exited", 127, f"{node} {error}", final=True)
            if end.exit_code:
                failures += 1
            if not end.exit_code or end.final or failures > self._job["retries"]:
                break
        if end.result:
            write_atomically(self._file("result"), end.result)
        report = ExitReport(end.exit_code, end.why, failures)
        write_atomically(self._file("end"), json.dumps(report._asdict()).encode())
        return end.exit_code

    def _pass_on(self, number: int, _: object) -> None:
        """Give the command a signal that Slurm meant for the batch script."""
        if self._process:
            self._process.send_signal(number)

    def _terminated(self, *_: object) -> None:
        """See that the task has SIGTERM too, and wait for it. Exiting first would take it from Slurm's sight."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if _is_tracked_by_cgroup():
            send(_task_pids(), signal.SIGTERM)
        try:
            while True:
                os.wait()
        except ChildProcessError:
            sys.exit(128 + signal.SIGTERM)

    def _file(self, kind: str) -> Path:
        return self._folder / f"{self._number}.{kind}"

    def _attempt(self, node: str, failures: int) -> AttemptEnd:
        own = Path(tempfile.mkdtemp(dir=self._scratch))
        cwd = self._job["folder"] or self._copy_inputs(own / "task")
        if not os.path.isdir(cwd):
            raise NodeError(launch.explain_missing_folder(cwd))
        variables = self._variables(failures)
        environment = {**self._environment(node), **variables, "PWD": cwd}
        self._awake = self._saved_at = 0.0
        self._is_warned = False
        if self._job["command"]:
            end = self._run_command(cwd, environment, own / "kept")
        else:
            end = self._run_function(cwd, environment, variables)
        if self._job["outputs"]:
            for pattern in sorted(self._pack(Path(cwd), "tar", self._job["outputs"])):
                print(f"[wattherd: the task wrote no file named {pattern}]", flush=True)
        return end

    def _variables(self, failures: int) -> dict[str, str]:
        job = os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ["SLURM_JOB_ID"]
        task = job if self._number < 0 else f"{job}_{self._number}"
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0)) + failures
        return launch.task_variables(job, task, restarts, self._number, self._task.text, self._task.units)

    def _environment(self, node: str) -> dict[str, str]:
        """Return the submitter's environment, with Slurm's variables for this run in place of any in it."""
        theirs = launch.environment_of(self._job, self._account, node)
        slurms = {name: value for name, value in os.environ.items() if name not in ("PATH", "HOME", "LD_LIBRARY_PATH")}
        slurms.update((name, theirs[name]) for name in _SUBMITTERS if name in theirs)
        return {**{name: value for name, value in theirs.items() if not name.startswith("SLURM")}, **slurms}

    def _copy_inputs(self, folder: Path) -> str:
        folder.mkdir()
        for name, key, is_executable in filter(None, (*self._job["inputs"], self._task.input)):
            launch.copy_input(self._folder / f"{key}.input", folder / name, is_executable)
        return str(folder)

    def _pack(self, folder: Path, kind: str, patterns: list[str]) -> set[str]:
        with atomic_writer(self._file(kind)) as file:
            return archive.pack(folder, file, patterns)

    def _tick(self, process: subprocess.Popen[bytes]) -> AttemptEnd | None:
        """Wait a tick, and enforce the time limit. The runner sleeps with the task, so a long tick counts as one."""
        began = time.monotonic()
        time.sleep(_TICK_SECONDS)
        self._awake += min(time.monotonic() - began, 1.25 * _TICK_SECONDS)
        limit = self._job["time_limit"]
        if not self._is_warned and batch.is_warning_due(self._job, self._awake):
            self._is_warned, target = True, batch.warning_target(self._job)
            if target != "steps":  # Slurm signals those
                batch.send_signal(self._job["signal"], target, process.pid, with_descendants(process.pid))
        if not limit or self._awake <= limit:
            return None
        _terminate(process, launch.grace_of(self._job))
        return AttemptEnd("exited", TIMED_OUT, f"reached its time limit of {limit:g} s of run time", final=True)

    def _must_save(self) -> bool:
        is_due = self._save_requested or self._awake - self._saved_at >= self._job["checkpoint_seconds"]
        if is_due:
            self._save_requested, self._saved_at = False, self._awake
        return is_due

    def _run_command(self, cwd: str, environment: dict[str, str], kept: Path) -> AttemptEnd:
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
                self._saved_at = self._awake
        command = launch.command_for(job["command"], self._task.text)
        if (self._folder / "script").exists():
            command[:1] = batch.write_script((self._folder / "script").read_bytes(), kept.parent)
        if job["checkpoint"]:
            environment["WATTHERD_CHECKPOINT_DIR"] = str(kept)
        while True:
            saves = CheckpointFolder(kept, through_launchers=True) if job["checkpoint"] else None
            end = self._watch(command, cwd, environment, saves)
            if not end.saved:
                return end

    def _watch(
        self, command: list[str], cwd: str, environment: dict[str, str], saves: CheckpointFolder | None
    ) -> AttemptEnd:
        redirects = batch.redirects(self._job, os.environ, self._is_first_run)
        process = self._process = self._start(command, cwd, redirects, env=environment)
        if self._is_first_run and (note := batch.where_output_is(redirects, cwd)):
            print(f"[wattherd: {note}]", flush=True)
        self._is_first_run = False
        while process.poll() is None:
            if saves and self._must_save():
                saves.ask(with_descendants(process.pid), self._awake)
            elif saves and saves.asked_at is not None and saves.is_whole(with_descendants(process.pid), self._awake):
                self._store_checkpoint(saves)
            if end := self._tick(process):
                return end
        if saves and saves.left_whole(process.returncode, self._awake):
            self._store_checkpoint(saves)
            return AttemptEnd("evicted", saved=True)
        return exited(process.returncode)

    def _start(
        self, command: list[str], cwd: str, redirects: list[launch.Redirect], **options: Any
    ) -> subprocess.Popen[bytes]:
        process: subprocess.Popen[bytes] = launch.start_process(
            subprocess.Popen, self._account, command, cwd, self._job, redirects, **options
        )
        return process

    def _store_checkpoint(self, saves: CheckpointFolder) -> None:
        self._pack(saves.path, "saving", ["*"])
        if saves.is_unchanged():
            self._file("saving").replace(self._file("saved"))
            saves.asked_at = None

    def _run_function(self, cwd: str, environment: dict[str, str], variables: dict[str, str]) -> AttemptEnd:
        if self._job["python"] not in ("", "{}.{}".format(*sys.version_info)):
            raise NodeError(f"has no Python {self._job['python']}; install it there")
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-c", WORKER_SCRIPT, sys.argv[1], str(theirs.fileno())]
            process = self._start(command, ".", [], env=environment, pass_fds=[theirs.fileno()])
            theirs.close()
            function, saved = (self._folder / "function").read_bytes(), self._file("saved")
            files = (self._file("arguments"), self._folder / "arguments")
            arguments = next((path.read_bytes() for path in files if path.exists()), b"")
            ours.sendall(encode_function(function, [cwd, *self._job["import_path"]], _NEVER_SECONDS))
            ours.sendall(encode_call(cwd, variables, self._task.units, arguments, saved if saved.exists() else None))
            end = self._await_result(ours, process)
        process.wait()
        return end

    def _await_result(self, channel: socket.socket, process: subprocess.Popen[bytes]) -> AttemptEnd:
        decoder = Decoder()
        while True:
            try:
                if self._job["checkpoint"] and self._must_save():
                    channel.sendall(Frame("save").encode())
                received = channel.recv(1 << 20, socket.MSG_DONTWAIT)
            except BlockingIOError:
                if end := self._tick(process):
                    return end
                continue
            except ConnectionError:
                received = b""
            if not received:
                return worker_died(process.wait())
            for frame in decoder.feed(received):
                if frame.kind == "saved":
                    write_atomically(self._file("saved"), frame.data)
                elif end := read_end(frame):
                    if end.outcome == "refused":
                        raise NodeError(end.why)
                    return end
