"""Makes a backup: the data folder and the site file in one zip file, whether the host runs or not."""

import contextlib
import errno
import json
import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from wattherd import __version__
from wattherd.client.http import URL_FILE
from wattherd.errors import UserError
from wattherd.store import folder, schema
from wattherd_scheduler.util.database import connect
from wattherd_scheduler.util.files import atomic_writer

VERSION = 1
MANIFEST, SITE, DATA = "wattherd-backup.json", "site.toml", "data"
"""These are the names in the zip file."""
QUEUE = Path("jobs", "queue.sqlite")
AGENTS, SET_ASIDE, STAGE = "agents", "before-restore-", ".backup"
LEFT_OUT = (Path(URL_FILE), Path(AGENTS), Path("jobs", "spool"))
"""These describe running processes, and mean nothing to a later host."""
DATABASE_SUFFIXES = (".db", ".sqlite")
JOURNAL_SUFFIXES = ("-wal", "-shm", "-journal")
LOCK_SECONDS = 30.0


class BackupResult(NamedTuple):
    """What `back_up` wrote. The fields are the keys of `backup --json`."""

    file: str
    bytes: int
    files: int
    site: str | None


def back_up(data: Path, site: Path | None, target: Path) -> BackupResult:
    """Write a backup to `target`. One that is there already is replaced only by a whole and sound one."""
    _check_paths(data, target)
    try:
        with (
            tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch,
            _stage(data) as stage,
            atomic_writer(target, mode=0o600) as draft,
            zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
        ):
            archive.writestr(MANIFEST, json.dumps({"version": VERSION, "wattherd": __version__, "time": time.time()}))
            if site:
                archive.write(site, SITE)
            for path, source in _snapshot(data, stage, Path(scratch, "database")):
                archive.write(source, DATA / path)
            files = len(archive.namelist()) - 1
    except OSError as error:
        cure = "free some space" if error.errno == errno.ENOSPC else "run this as the data folder's owner"
        raise UserError(f"no backup was made: {error.filename or target}: {error.strerror}; {cure}") from None
    return BackupResult(str(target), target.stat().st_size, files, str(site) if site else None)


def _check_paths(data: Path, target: Path) -> None:
    if not os.path.isdir(data) or not any(os.path.exists(data / name) for name in (schema.FILE, QUEUE.parent)):
        raise UserError(f"{data} is not a host's data folder; name the one that serve uses with --data")
    if not os.path.isdir(target.parent) or os.path.isdir(target):
        raise UserError(f"{target} cannot be written; name a file in a folder that exists, such as /backup/lab.zip")
    if target.resolve().is_relative_to(data.resolve()):
        raise UserError(f"{target} is inside the data folder; put the backup elsewhere, best on another disk")
    if os.path.exists(target) and not _is_backup(target):
        raise UserError(f"{target} exists and is not a wattherd backup, so it is left as it is; choose another name")


def _is_backup(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return MANIFEST in archive.namelist()
    return False


@contextlib.contextmanager
def _stage(data: Path) -> Iterator[Path]:
    """Give a folder for hard links, which keep a file that the host replaces or removes meanwhile."""
    stage = data / STAGE
    with contextlib.ExitStack() as stack:
        stage.mkdir(0o700, exist_ok=True)
        descriptor = os.open(stage, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        if not folder.try_lock(descriptor, 0):
            raise UserError(f"another backup of {data} is under way; wait for it to end")
        stack.callback(shutil.rmtree, stage, ignore_errors=True)
        yield Path(tempfile.mkdtemp(dir=stage))


def _snapshot(data: Path, stage: Path, scratch: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each file's place in the data folder, and where to read it until the next is asked for.

    The engine removes a checkpoint or an input only after a commit. So the links that are made while its queue is
    locked are of all the files that this state of the queue names. Most are made before, to keep the lock short.
    """
    links: dict[Path, Path] = {}
    _link(data, stage, links)
    with contextlib.ExitStack() as stack:
        databases = [path for path in _files(data) if path.suffix in DATABASE_SUFFIXES]
        with _write_locked(data / QUEUE):
            kept = _link(data, stage, links)
            views = {path: stack.enter_context(_view(data / path)) for path in databases}
        for path, view in views.items():
            _copy(view, data / path, scratch)
            yield path, scratch
            scratch.unlink()
    yield from ((path, links[path]) for path in kept)


def _files(data: Path, below: Path = Path()) -> Iterator[Path]:
    with contextlib.suppress(FileNotFoundError):
        for entry in list(os.scandir(data / below)):
            path = below / entry.name
            if path in LEFT_OUT or entry.name.startswith((".", SET_ASIDE)) or entry.name.endswith(JOURNAL_SUFFIXES):
                continue
            if entry.is_file():
                yield path
            elif entry.is_dir() and entry.name != "lost+found":
                yield from _files(data, path)


def _link(data: Path, stage: Path, links: dict[Path, Path]) -> list[Path]:
    """Add what is new to `links`, and return the plain files that there are now."""
    present = [path for path in _files(data) if path.suffix not in DATABASE_SUFFIXES]
    for path in present:
        if path not in links:
            link = stage / str(len(links))
            with contextlib.suppress(FileNotFoundError):
                try:
                    os.link(os.path.realpath(data / path), link)
                except OSError:  # on another file system, or on one with no hard links
                    shutil.copyfile(data / path, link)
                links[path] = link
    return [path for path in present if path in links]


@contextlib.contextmanager
def _write_locked(path: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if path.exists():
            with _backup_errors(path):
                writer = stack.enter_context(contextlib.closing(connect(path, "rw", LOCK_SECONDS)))
                writer.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def _view(path: Path) -> Iterator[sqlite3.Connection]:
    """Give the database as it is now, whatever is written later."""
    with contextlib.ExitStack() as stack:
        with _backup_errors(path):
            reader = stack.enter_context(contextlib.closing(connect(path, "ro", LOCK_SECONDS)))
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM sqlite_master").fetchone()
        yield reader


def _copy(view: sqlite3.Connection, path: Path, scratch: Path) -> None:
    with _backup_errors(path), contextlib.closing(sqlite3.connect(scratch)) as copy:
        copy.execute("PRAGMA synchronous = OFF")
        view.backup(copy)
        if (verdict := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])


@contextlib.contextmanager
def _backup_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        cure = "run this as the data folder's owner, with room on both disks and no other program holding the file"
        raise UserError(f"no backup was made: {path} cannot be copied ({error}); {cure}") from None
    except sqlite3.DatabaseError as error:
        cure = "restore it from an earlier backup, or move it away"
        raise UserError(f"no backup was made: {path} is damaged ({error}); {cure}") from None
