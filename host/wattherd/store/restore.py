"""Restores a backup. Nothing is touched until all of it has been read and found sound, and nothing is deleted."""

import contextlib
import json
import os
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

from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.store import folder
from wattherd.store.backup import AGENTS, DATA, JOURNAL_SUFFIXES, MANIFEST, QUEUE, SET_ASIDE, SITE, VERSION

DRAFT = ".restore"
SPARE_SITE = "site-from-backup.toml"
MAX_SMALL_BYTES = 16_000_000
"""This bounds the manifest and the site file, which are read into memory."""
SKIPPED_JOB_IDS = 100_000
UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, sqlite3.Error)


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
    # An old write-ahead log must go with its database, or SQLite would apply it to the restored one.
    names = {part + suffix for part in parts for suffix in ("", *JOURNAL_SUFFIXES)}
    if whole:
        names |= {path.name for path in data.iterdir() if _is_state(path) and path.resolve() != site.resolve()}
    old = [data / name for name in names if os.path.lexists(data / name)]
    aside = Path(tempfile.mkdtemp(dir=data, prefix=time.strftime(f"{SET_ASIDE}%Y-%m-%d-"))) if old else None
    if aside:
        _give_to_owner(aside, data)
        for path in old:
            path.rename(aside / path.name)
    for part in parts:
        (data / DRAFT / part).rename(data / part)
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
