"""Backs up the data folder and the site file into one zip file, and restores them or starts a part afresh.

The host may run during a backup. A restore touches nothing until it has checked all, and deletes nothing.
"""

import contextlib
import errno
import json
import os
import re
import shutil
import sqlite3
import tempfile
import time
import uuid
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from wattherd import __version__
from wattherd.client.http import URL_FILE
from wattherd.common.formatting import some
from wattherd.common.locks import try_lock
from wattherd.errors import UserError
from wattherd.store import folder, schema
from wattherd.store.folder import AGENTS, DATABASE_SUFFIXES, DRAFT, LAST_RUN, QUEUE, SET_ASIDE
from wattherd.store.inventory import FolderInventory
from wattherd_scheduler.util.database import JOURNAL_SUFFIXES, connect
from wattherd_scheduler.util.files import atomic_writer

VERSION = 1
MANIFEST, SITE, DATA = "wattherd-backup.json", "site.toml", "data"
"""These are the names in the zip file."""
STAGE = ".backup"
LEFT_OUT = (Path(URL_FILE), Path(AGENTS), Path(LAST_RUN), Path("jobs", "spool"))
"""These describe one run of the host, and mean nothing to a later one."""
LOCK_SECONDS = 30.0
SPARE_SITE = "site-from-backup.toml"
MAX_SMALL_BYTES = 16_000_000
"""This bounds the manifest and the site file, which are read into memory."""
SKIPPED_JOB_IDS = 100_000
UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, sqlite3.Error)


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
            _stage(data) as stage,
            _scratch_folder(target) as scratch,
            atomic_writer(target, mode=0o600) as draft,
            zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
        ):
            archive.writestr(MANIFEST, json.dumps({"version": VERSION, "wattherd": __version__, "time": time.time()}))
            if site:
                archive.write(site, SITE)
            for path, source in _snapshot(data, stage, scratch / "database"):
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
        if not try_lock(descriptor, 0):
            raise UserError(f"another backup of {data} is under way; wait for it to end")
        stack.callback(shutil.rmtree, stage, ignore_errors=True)
        yield Path(tempfile.mkdtemp(dir=stage))


@contextlib.contextmanager
def _scratch_folder(target: Path) -> Iterator[Path]:
    """Give a folder beside the target, after removing what killed backups to the same target have left there."""
    leftover = re.compile(rf"\.{re.escape(target.name)}\.\w{{8}}|\.{re.escape(target.name[:50])}\.[0-9a-f]{{12}}\.part")
    for path in [path for path in target.parent.iterdir() if leftover.fullmatch(path.name)]:
        if path.is_file() and path.suffix == ".part":
            path.unlink()
        elif path.is_dir() and all(each.name.startswith("database") for each in path.iterdir()):
            shutil.rmtree(path)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
        yield Path(scratch)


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
            if path in LEFT_OUT or entry.name.startswith((".", *SET_ASIDE)) or entry.name.endswith(JOURNAL_SUFFIXES):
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


class RestoreResult(NamedTuple):
    """What `restore` did. The fields are the keys of `restore --json`."""

    taken: float
    """When the backup was made."""
    parts: list[str]
    set_aside: str | None
    """The folder that now holds what was replaced."""
    site: str | None
    """Where the backup's site file was written, unless it is the same as the present one."""


def restore(source: Path, data: Path, site: Path, only: Collection[str] = ()) -> RestoreResult:
    """Replace the data folder's content with the backup's, or `only` these files and folders at its top."""
    with _opened(source) as archive:
        taken, members = _backup_time(archive, source), _members(archive, source, only)
        site_text = _read_small(archive, SITE) if SITE in archive.namelist() and not only else None
        with folder.locked(data, "stop it first"):
            shutil.rmtree(data / DRAFT, ignore_errors=True)
            try:
                _unpack(archive, members, data / DRAFT)
                parts = sorted(path.name for path in (data / DRAFT).iterdir())
                aside = _swap(data, parts, site, whole=not only)
                if only:
                    FolderInventory(data).forget(parts)
                else:
                    shutil.rmtree(data / LAST_RUN, ignore_errors=True)
            finally:
                shutil.rmtree(data / DRAFT, ignore_errors=True)
            written = _restore_site(site_text, site, data) if site_text else None
    return RestoreResult(taken, parts, str(aside) if aside else None, str(written) if written else None)


@contextlib.contextmanager
def _opened(source: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source) as archive:
            yield archive
    except UNREADABLE as error:
        raise UserError(
            f"{source} is damaged or not a backup ({error}), and nothing was changed; use another"
        ) from None
    except OSError as error:
        cure = "check the name, the owner and the room on the disk"
        raise UserError(f"cannot restore: {error.filename or source}: {error.strerror}; {cure}") from None


def _read_small(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MAX_SMALL_BYTES:
        raise zipfile.BadZipFile(f"its {name} is larger than {MAX_SMALL_BYTES // 1_000_000} MB")
    return archive.read(name)


def _backup_time(archive: zipfile.ZipFile, source: Path) -> float:
    try:
        manifest = json.loads(_read_small(archive, MANIFEST))
        if manifest["version"] > VERSION:
            newer = f"is of version {manifest['version']}, and this wattherd reads {VERSION}"
            raise UserError(f"{source} {newer}; upgrade wattherd")
        return time.mktime(time.localtime(manifest["time"]))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise zipfile.BadZipFile(f"it has no usable {MANIFEST}") from None


def _members(archive: zipfile.ZipFile, source: Path, only: Collection[str]) -> dict[Path, zipfile.ZipInfo]:
    members = {}
    for member in archive.infolist():
        top, *parts = member.filename.split("/")
        if top == DATA and not member.is_dir():
            if not parts or any(not part or part.startswith(".") for part in parts) or parts[0] == AGENTS:
                raise zipfile.BadZipFile(f"it holds the name {member.filename[:80]!r}")
            members[Path(*parts)] = member
    if not members:
        raise zipfile.BadZipFile("it holds no data")
    tops = sorted({path.parts[0] for path in members})
    if unknown := [name[:60] for name in only if name not in tops]:
        raise UserError(f"{source} has no {some(unknown)}; for --only, choose from {some(tops, 20)}")
    return {path: member for path, member in members.items() if not only or path.parts[0] in only}


def _unpack(archive: zipfile.ZipFile, members: dict[Path, zipfile.ZipInfo], draft: Path) -> None:
    """Unpack the files into `draft`, which also checks each one's checksum."""
    size, free = sum(member.file_size for member in members.values()), shutil.disk_usage(draft.parent).free
    if size > free:
        raise UserError(f"the backup needs {size / 1e6:,.0f} MB, and {draft.parent} has {free / 1e6:,.0f}; free more")
    draft.mkdir(0o700)
    for path, member in members.items():
        (draft / path).parent.mkdir(parents=True, exist_ok=True)
        with archive.open(member) as packed, (draft / path).open("wb") as file:
            shutil.copyfileobj(packed, file)
            file.flush()
            os.fsync(file.fileno())
    if QUEUE in members:
        _renew_queue_id(draft / QUEUE)
    for path in draft.rglob("*"):
        _give_to_owner(path, draft.parent)


def _give_to_owner(path: Path, parent: Path) -> None:
    """Make the file private to the owner of `parent`, also when root restores."""
    path.chmod(0o700 if path.is_dir() else 0o600)
    if os.geteuid() == 0:
        owner = parent.stat()
        os.chown(path, owner.st_uid, owner.st_gid)


def _renew_queue_id(queue: Path) -> None:
    """Give the queue a new id, under which agents forget all that they hold, and skip some job ids.

    Agents and people know of jobs that came after the backup, and must not take a new job for one of those.
    """
    with contextlib.closing(sqlite3.connect(queue)) as db, db:
        db.execute("UPDATE queue SET id = ?", (uuid.uuid4().hex,))
        last = db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'jobs'").fetchone()[0]
        db.execute("DELETE FROM sqlite_sequence WHERE name = 'jobs'")
        db.execute("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", (last + SKIPPED_JOB_IDS,))


def _swap(data: Path, parts: list[str], site: Path, whole: bool) -> Path | None:
    """Move the unpacked parts into place, and return the folder into which the old ones went."""
    names = set(parts)
    if whole:
        names |= {path.name for path in data.iterdir() if _is_state(path) and path.resolve() != site.resolve()}
    aside = _set_aside(data, names, SET_ASIDE[0])
    for part in parts:
        (data / DRAFT / part).rename(data / part)
    return aside


def _set_aside(data: Path, parts: Collection[str], prefix: str) -> Path | None:
    """Move those of these parts that exist into a new folder, and return it."""
    # An old write-ahead log must go with its database, or SQLite would apply it to the next one.
    names = {part + suffix for part in parts for suffix in ("", *JOURNAL_SUFFIXES)}
    old = [data / name for name in names if os.path.lexists(data / name)]
    if not old:
        return None
    aside = Path(tempfile.mkdtemp(dir=data, prefix=time.strftime(f"{prefix}%Y-%m-%d-")))
    _give_to_owner(aside, data)
    for path in old:
        path.rename(aside / path.name)
    return aside


def reset(data: Path, parts: Collection[str]) -> Path | None:
    """Have the host start without these files and folders, and return the folder into which their remains went."""
    if not data.is_dir():
        raise UserError(f"{data} is not a host's data folder; name the one that serve uses with --data")
    with folder.locked(data, "stop it first"):
        try:
            inventory = FolderInventory(data)
            known = sorted((inventory.parts() | {path.name for path in data.iterdir() if _is_state(path)}) - {LAST_RUN})
            known = [name for name in known if not name.endswith(JOURNAL_SUFFIXES)]
            if unknown := [part[:60] for part in parts if part not in known]:
                raise UserError(f"{data} has no {some(unknown)}; choose from {some(known, 20) or 'nothing'}")
            aside = _set_aside(data, parts, SET_ASIDE[1])
            inventory.forget(parts)
        except OSError as error:
            raise UserError(f"cannot reset: {error.filename}: {error.strerror}; check its owner and the disk") from None
    return aside


def _is_state(path: Path) -> bool:
    """Return whether this is the host's. Whatever else someone keeps in the folder stays where it is."""
    return path.name == QUEUE.parts[0] or path.name.endswith((".json", ".db", *JOURNAL_SUFFIXES))


def _restore_site(text: bytes, site: Path, data: Path) -> Path | None:
    """Write the site file and return where. One that is there stays, since it may hold a newer and lower limit."""
    with contextlib.suppress(OSError):
        if os.path.exists(site) and site.read_bytes() == text:
            return None
        with site.open("xb") as file:
            file.write(text)
        _give_to_owner(site, site.absolute().parent)
        site.chmod(0o644)
        return site
    (data / SPARE_SITE).write_bytes(text)
    _give_to_owner(data / SPARE_SITE, data)
    return data / SPARE_SITE
