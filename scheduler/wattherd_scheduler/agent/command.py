"""An attempt at a command. It moves by its own checkpoint, or by CRIU, or not at all."""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from wattherd_scheduler.agent import batch
from wattherd_scheduler.agent.attempt import PREPARED, Attempt, AttemptEnd, exited
from wattherd_scheduler.agent.checkpoint import SETTLE_SECONDS, CheckpointFolder
from wattherd_scheduler.agent.launch import (
    TERM_SECONDS,
    Redirect,
    chown_tree,
    command_for,
    explain_missing_folder,
    spawn,
)
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.throttle import Tree
from wattherd_scheduler.util import archive

_PREPARED_FOLDER = ".prepared"
_REQUEUE_FILE = "requeue"
"""A batch script that writes to this file is begun again. It needs no token for that, and no way to the host."""
_STEPS_FILE = "steps"
"""In this file, `srun` counts the job's steps and shares out its cores."""
_ANSWER_SECONDS = 300.0
"""A command that has written nothing for so long after SIGUSR1 is no longer taken to be answering it."""


class CommandAttempt(Attempt):
    """Runs a command, after its --prepare step if it has one."""

    _process: subprocess.Popen[bytes]
    _pipe: IO[bytes]
    _pidfd: int | None = None
    _folder: CheckpointFolder | None = None
    _kept: Path | None = None
    """The folder that moves with the task."""
    _script_folder: Path | None = None
    _has_spawned = False
    _is_preparing = False
    _dump_failed = False
    _asked_to_leave = False

    @property
    def can_save(self) -> bool:
        """Say whether it can save. CRIU needs the same folder on the next node, so not a task's own folder."""
        can_dump = self.context.can_dump and self.job.fields["folder"] and not (self._kept or self._dump_failed)
        return bool(self._folder or (can_dump and not self.job.fields.get("resumes")))

    @property
    def is_saving(self) -> bool:
        """Say whether it is saving. A command in which no process handles SIGUSR1 is not."""
        return self.can_save and not (self._folder and self._asked_to_leave and self._folder.asked_at is None)

    def signal_to_stop(self, name: str, target: str) -> bool:
        if self._folder is None or self.was_told_to_stop:
            return super().signal_to_stop(name, target)
        self._folder.expect(self.report.run_seconds)
        if not (is_sent := super().signal_to_stop(name, target)):
            self._folder.asked_at = None
        return is_sent

    def begin(self, folder: str, variables: dict[str, str]) -> Tree:
        fields = self.job.fields
        self._is_preparing = bool(fields["prepare"]) and not (self._kept or self.checkpoint)
        if fields["checkpoint"] or fields["prepare"]:
            self._kept = kept = self._kept or self._lay_out_checkpoint()
            if fields["prepare"]:
                variables["WATTHERD_PREPARED_DIR"] = str(kept / _PREPARED_FOLDER)
            if fields["checkpoint"] and not self._is_preparing:
                variables["WATTHERD_CHECKPOINT_DIR"], self._folder = str(kept), CheckpointFolder(kept)
        script = self._write_script() if self.job.function else []
        if self._script_folder:
            variables["WATTHERD_REQUEUE_FILE"] = str(self._script_folder / _REQUEUE_FILE)
            variables["WATTHERD_STEPS_FILE"] = str(self._script_folder / _STEPS_FILE)
        is_image = (self.order.checkpoint or "").endswith(".image")
        tree = (self._restore(folder) if is_image else None) or self._spawn(folder, variables, script)
        os.set_blocking(self._pipe.fileno(), False)
        self.poll.register(self._pipe, select.POLLIN)
        with contextlib.suppress(AttributeError, OSError):  # before Python 3.9 or Linux 5.3, the next look finds it
            self._pidfd = os.pidfd_open(self._process.pid)
            self.poll.register(self._pidfd, select.POLLIN)
        return tree

    def step(self, ready: dict[int, int]) -> AttemptEnd | None:
        if self._pipe.fileno() in ready and self.output.read(self._pipe.fileno()) is False:
            self.poll.unregister(self._pipe)
        status = self._process.poll()
        if self._script_folder and (self._script_folder / _REQUEUE_FILE).stat().st_size:
            return AttemptEnd("requeued")
        if status is not None and self.was_told_to_stop and self._has_processes():
            return None  # a wrapper dies of the signal at once, while its program is still saving
        if self._folder:
            return self._manage_checkpoint(self._folder) if status is None else self._after_exit(self._folder, status)
        if status is not None:
            return self._after_preparing(status) if self._is_preparing else exited(status)
        return self._dump() if self.deadline and self.can_save else None

    def release(self, end: AttemptEnd) -> None:
        assert self.tree
        if self._process.poll() is None and (end.outcome in ("cancelled", "requeued") or end.final):
            self.terminate(self._pipe.fileno())
        self.tree.kill()
        for process in {self._process, self.tree.process}:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(TERM_SECONDS)
        self.output.drain(self._pipe.fileno())
        self._pipe.close()
        if self._pidfd is not None:
            os.close(self._pidfd)
            self._pidfd = None

    def finish(self, end: AttemptEnd, outputs: Path | None = None) -> None:
        if self._script_folder:
            shutil.rmtree(self._script_folder, ignore_errors=True)
        super().finish(end, outputs)

    def _has_processes(self) -> bool:
        """Say whether any process outlives the first, whose end no longer wakes the attempt."""
        assert self.tree
        if self._pidfd is not None:
            self.poll.unregister(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
        return bool(self.tree.pids())

    def _spawn(self, folder: str, variables: dict[str, str], script: list[str]) -> Tree:
        context, order, fields = self.context, self.order, self.job.fields
        command = command_for(fields["command"], order.text)
        if self._is_preparing:
            command = ["sh", "-c", fields["prepare"]]
        elif script:
            command[:1] = script
        environment, redirects = {**self.environment, **variables, "PWD": folder}, []
        if batch.uses_slurm_names(fields):
            slurms = self._slurm_variables()
            redirects = batch.redirects(fields, slurms, is_first_run=not (order.restarts or self._has_spawned))
            if fields.get("batch"):
                environment = {**batch.MPI_WITHOUT_SLURM, **environment, **slurms}
        options = {"env": environment, "low_priority": context.settings.low_priority}
        tree = self._launch(command, folder, redirects, **options)
        if not self._has_spawned and (note := batch.where_output_is(redirects, folder)):
            self.note(note)
        self._has_spawned = True
        assert tree.process.stdout
        self._process, self._pipe, self.pid = tree.process, tree.process.stdout, tree.process.pid
        return tree

    def _slurm_variables(self) -> dict[str, str]:
        context, order, fields = self.context, self.order, self.job.fields
        cores = context.settings.cores if fields.get("exclusive") else fields["cores"]
        return batch.slurm_variables(fields, order.number, order.restarts, self.account, context.name, cores)

    def _launch(self, command: Sequence[str], folder: str, redirects: Sequence[Redirect], **options: Any) -> Tree:
        return spawn(self.context.throttle, self.account, command, folder, self.job.fields, redirects, **options)

    def _write_script(self) -> list[str]:
        """Write the batch script's copy where every attempt at the task has it, so that CRIU finds it again."""
        folder = self._script_folder = self.context.home.work / f"job-{self.order.task}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(0o700)
        words = batch.write_script(self.job.function, folder, "WATTHERD_SHIMS" in self.environment)
        for name in (_REQUEUE_FILE, _STEPS_FILE):
            (folder / name).touch(0o600)
        for path in folder.iterdir() if self.account.uid != os.geteuid() else ():
            os.chown(path, self.account.uid, self.account.gid)
        folder.chmod(0o711)
        return words

    def _lay_out_checkpoint(self) -> Path:
        path = self.new_folder("checkpoint")
        if self.checkpoint:
            with self.checkpoint.open("rb") as file:
                archive.unpack(file, path)
        elif self._is_preparing:
            (path / _PREPARED_FOLDER).mkdir()
        chown_tree(self.account, path)
        return path

    def _after_preparing(self, status: int) -> AttemptEnd:
        """Save what --prepare made. Nothing is saved earlier, so an attempt with a checkpoint is a prepared one."""
        if status or self.was_told_to_stop:
            end = exited(status)
            return end._replace(why=f"its --prepare step {end.why or f'exited with {status}'}")
        assert self._kept
        try:
            self.send_checkpoint("folder", self.pack(self._kept, ["*"], self.account.uid)[0])
        except OSError as error:
            self.note(f"what was prepared could not be copied: {error}")
            return AttemptEnd("evicted") if self.deadline else PREPARED
        return AttemptEnd("evicted", saved=True) if self.deadline else PREPARED

    def _manage_checkpoint(self, folder: CheckpointFolder) -> AttemptEnd | None:
        assert self.tree
        now, is_leaving = self.report.run_seconds, self.deadline is not None
        if not is_leaving:
            self._asked_to_leave = False
        if folder.asked_at is None:
            if is_leaving or self.must_save or now - self.last_saved >= self.job.fields["checkpoint_seconds"]:
                folder.ask(self.tree.pids(), now)
                self._asked_to_leave = is_leaving
        elif folder.is_whole(self.tree.pids(), now):
            if self._save(folder) and is_leaving:
                return AttemptEnd("evicted", saved=True)
        elif now - folder.asked_at > (SETTLE_SECONDS if is_leaving and not self._asked_to_leave else _ANSWER_SECONDS):
            folder.give_up_if_silent()
        return None

    def _after_exit(self, folder: CheckpointFolder, status: int) -> AttemptEnd:
        """Judge the exit. A wrapper that was not signalled ends with its program, so its status speaks for all."""
        if folder.left_whole(status, self.report.run_seconds):
            return AttemptEnd("evicted", saved=self._save(folder))
        if status and self.deadline and folder.asked_at is not None and not self.was_told_to_stop:
            return AttemptEnd(
                "evicted", why=f"asked for a checkpoint and the command ended with {status}, so it is not used"
            )
        return exited(status)

    def _save(self, folder: CheckpointFolder) -> bool:
        began = time.monotonic()
        try:
            path = self.pack(folder.path, ["*"], self.account.uid)[0]
        except OSError as error:
            self.note(f"the checkpoint could not be copied: {error}")
            folder.asked_at, self.last_saved, self.must_save = None, self.report.run_seconds, False
            return False
        if not folder.is_unchanged():
            path.unlink()
            return False
        writing, folder.asked_at = self.report.run_seconds - (folder.asked_at or 0.0), None
        self.send_checkpoint("folder", path, cost=writing + time.monotonic() - began)
        return True

    def _dump(self) -> AttemptEnd | None:
        assert self.tree
        self.tree.hold_at(1.0)
        try:
            image = self.new_folder(f"image-{os.urandom(4).hex()}")
            self.context.machine.dump(self.pid, image, max(1.0, (self.deadline or 0) - time.monotonic()))
        except (NodeError, OSError) as error:
            self._dump_failed = True
            self.tree.hold_at(None)
            if self._process.poll() is None:
                self.note(f"{self.context.name} {error}")
            return None
        self.output.drain(self._pipe.fileno())
        try:
            self.send_checkpoint("image", self.pack(image, ["*"], None)[0])
        except OSError as error:
            return AttemptEnd("evicted", why=f"could not copy the saved process: {error}")
        return AttemptEnd("evicted", saved=True)

    def _restore(self, folder: str) -> Tree | None:
        """Restore a CRIU image, or return None if the command must begin again.

        The throttle holds only what it starts, so it is given a `sleep` that adopts the restored processes.
        """
        if not os.path.isdir(folder):
            raise NodeError(explain_missing_folder(folder))
        context, (reader, writer) = self.context, os.pipe()
        try:
            image = self.new_folder("image")
            with (self.checkpoint or image / "lost").open("rb") as file:
                archive.unpack(file, image)
            with context.throttle.spawning:
                self.pid, self._process = context.machine.restore(image, writer)
        except (NodeError, OSError) as error:
            os.close(reader)
            self.note(f"{context.name} {error}; the command starts from its beginning")
            self.order.seconds = 0.0
            return None
        finally:
            os.close(writer)
        self._pipe = open(reader, "rb", buffering=0)  # noqa: SIM115
        tree = context.throttle.start(["sleep", "infinity"], stdin=subprocess.DEVNULL, start_new_session=True)
        tree.adopt(self.pid)
        return tree
