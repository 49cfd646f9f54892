"""The queue's files: uploads, and each job's inputs, checkpoints and outputs. No name here comes from outside."""

import contextlib
import os
import re
import shutil
from pathlib import Path

from wattherd_scheduler.api.jobs import File, JobError
from wattherd_scheduler.protocol.channel import MAX_FILE, fresh_path
from wattherd_scheduler.util.files import sync_path

_UPLOAD_SECONDS = 86400


class JobFiles:
    """The folders for uploads, for files in transit, and for each job."""

    def __init__(self, folder: Path) -> None:
        self.spool = folder / "spool"
        self._uploads = folder / "uploads"
        self._jobs = folder / "jobs"
        shutil.rmtree(self.spool, ignore_errors=True)
        for part in (self.spool, self._uploads, self._jobs):
            part.mkdir(exist_ok=True)

    def upload(self, source: Path) -> str:
        """Store a file and return its key, which is random, so that only the uploader can name the file."""
        if source.stat().st_size > MAX_FILE:
            raise JobError(f"an input file may hold {MAX_FILE >> 30} GB at most; put it on a shared file system")
        path = fresh_path(self.spool)
        try:
            shutil.copyfile(source, path)
            sync_path(path)
            path.rename(self._uploads / path.name)
        finally:
            path.unlink(missing_ok=True)
        return path.name

    def size(self, file: File) -> int:
        with contextlib.suppress(FileNotFoundError):
            if re.fullmatch("[0-9a-f]{24}", file.key):
                return (self._uploads / file.key).stat().st_size
        raise JobError(f"the input file {file.name} was not uploaded within the last day; submit the job again")

    def uploaded(self, key: str) -> Path:
        """Return the path of an upload whose key `size` has accepted."""
        return self._uploads / key

    def claim(self, job: int, keys: set[str]) -> None:
        """Make these uploads the job's inputs."""
        folder = self._make(job, "inputs")
        for key in keys:
            with contextlib.suppress(FileExistsError):
                os.link(self._uploads / key, folder / key)
        sync_path(folder)

    def input(self, job: int, key: str) -> Path:
        return self._jobs / str(job) / "inputs" / key

    def checkpoint(self, job: int, name: str) -> Path:
        return self._jobs / str(job) / "checkpoints" / name

    def outputs(self, job: int, number: int) -> Path:
        return self._jobs / str(job) / "outputs" / f"{number}.tar"

    def keep(self, spooled: Path, job: int, target: Path) -> None:
        """Move a file, whose content is synced already, to its place."""
        self._make(job, target.parent.name)
        spooled.replace(target)
        sync_path(target.parent)

    def job_ended(self, job: int, may_run_again: bool = False) -> None:
        if (self._jobs / str(job)).exists():
            for part in ("checkpoints",) if may_run_again else ("inputs", "checkpoints"):
                shutil.rmtree(self._jobs / str(job) / part, ignore_errors=True)

    def purge(self, jobs: list[int], now: float) -> None:
        for job in jobs:
            shutil.rmtree(self._jobs / str(job), ignore_errors=True)
        for path in self._uploads.iterdir():
            if path.stat().st_mtime < now - _UPLOAD_SECONDS:
                path.unlink()

    def _make(self, job: int, part: str) -> Path:
        folder = self._jobs / str(job) / part
        if not folder.exists():
            folder.mkdir(parents=True)
            sync_path(folder.parent)
            sync_path(self._jobs)
        return folder
