"""Folders as tar files. Packing follows no link, and unpacking never leaves the folder."""

from __future__ import annotations

import math
import os
import shutil
import stat
import tarfile
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

MAX_ENTRIES = 1_000_000
_BUFFER = 1 << 20


class ArchiveError(OSError):
    pass


def pack(
    folder: Path,
    target: IO[bytes],
    patterns: Sequence[str] = ("*",),
    owner: int | None = None,
    max_bytes: float = math.inf,
    skipped: Collection[str] = (),
) -> set[str]:
    """Pack what the patterns name, with all that is in it, and return the patterns that named nothing.

    With an `owner`, other accounts' files are left out: root packs them, and a hard link could lead anywhere.
    A file that would take it past `max_bytes` raises ArchiveError before it is copied. The files that `skipped` names
    count as found, and are left out.
    """
    wanted = {pattern: [part for part in pattern.split("/") if part not in ("", ".")] for pattern in patterns}
    unmatched = set(patterns)
    with tarfile.open(fileobj=target, mode="w") as tar:
        for top, folders, files, descriptor in os.fwalk(folder):
            for name in sorted(folders + files):
                path = (Path(top) / name).relative_to(folder)
                matched = {pattern for pattern, parts in wanted.items() if _matches(path.parts, parts)}
                unmatched -= matched
                if matched and str(path) not in skipped:
                    _add(tar, str(path), name, descriptor, owner, max_bytes)
    _check_size(tar.offset + tarfile.RECORDSIZE, max_bytes)
    return unmatched


def unpack(source: IO[bytes], folder: Path) -> list[Path]:
    """Unpack an archive into the folder and return the files that were written, or raise ArchiveError."""
    written = []
    try:
        with tarfile.open(fileobj=source, mode="r|", bufsize=_BUFFER) as tar:
            for count, entry in enumerate(tar):
                if count >= MAX_ENTRIES or not _stays_inside(entry.name) or entry.issparse():
                    raise ArchiveError(f"the archive holds {entry.name[:200]!r}, which does not belong in its folder")
                if _extract(tar, entry, folder / entry.name):
                    written.append(folder / entry.name)
    except tarfile.TarError as error:
        raise ArchiveError(f"the archive is damaged ({error})") from None
    return written


def _check_size(size: int, max_bytes: float) -> None:
    if size > max_bytes:
        raise ArchiveError(f"the files come to more than {max_bytes / 2**30:g} GB, the limit")


def _stays_inside(name: str) -> bool:
    return bool(name) and not name.startswith("/") and ".." not in name.split("/")


def _matches(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """Return whether the pattern names the path or a folder above it."""
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return _matches(path, pattern[1:]) or _matches(path[1:], pattern)
    return (path[0] == pattern[0] or fnmatchcase(path[0], pattern[0])) and _matches(path[1:], pattern[1:])


def _add(tar: tarfile.TarFile, path: str, name: str, folder: int, owner: int | None, max_bytes: float) -> None:
    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    entry = tarfile.TarInfo(path)
    entry.mode, entry.mtime = status.st_mode & 0o777, int(status.st_mtime)
    if stat.S_ISDIR(status.st_mode):
        entry.type = tarfile.DIRTYPE
        tar.addfile(entry)
    elif stat.S_ISLNK(status.st_mode):
        entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(name, dir_fd=folder)
        tar.addfile(entry)
    elif stat.S_ISREG(status.st_mode):
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and owner in (None, status.st_uid):
                entry.size = status.st_size
                _check_size(tar.offset + entry.size, max_bytes)
                tar.addfile(entry, file)


def _extract(tar: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> bool:
    """Extract one entry, and return whether it made a file. A link that could lead out of the folder is left out."""
    if entry.isdir():
        path.mkdir(parents=True, exist_ok=True)
    if not (entry.isfile() or (entry.issym() and _stays_inside(entry.linkname))):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        if entry.issym():
            partial.symlink_to(entry.linkname)
        else:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.mode & 0o777 | 0o600), "wb") as file:
                shutil.copyfileobj(tar.extractfile(entry), file, _BUFFER)  # type: ignore[arg-type]
            os.utime(partial, (entry.mtime, entry.mtime))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return True
