"""Writing files so that a crash, a power cut or a full disk never leaves half of one."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def sync_path(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def atomic_writer(
    path: Path, *, mode: int | None = None, keep_permissions: bool = False, durable: bool = False
) -> Iterator[IO[bytes]]:
    """Open a draft that replaces `path` if the block ends without an error, and is removed otherwise.

    The file gets exactly `mode`, or without one what the umask allows. With `keep_permissions`, a file that exists
    keeps its own mode and owner instead. After a power cut `path` holds the old content or the new; with `durable` the
    folder is synced too, so that it is the new.
    """
    draft = path.with_name(f".{path.name[:50]}.{os.urandom(6).hex()}.part")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            _set_permissions(descriptor, path.stat() if keep_permissions and path.exists() else None, mode)
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    if durable and sys.platform != "win32":
        sync_path(path.parent)


def _set_permissions(descriptor: int, old: os.stat_result | None, mode: int | None) -> None:
    if sys.platform == "win32":  # there a file has its folder's
        return
    if old:
        os.fchmod(descriptor, old.st_mode & 0o777)
        with contextlib.suppress(PermissionError):
            os.fchown(descriptor, old.st_uid, old.st_gid)
    elif mode is not None:
        os.fchmod(descriptor, mode)


def write_atomically(
    path: Path, content: bytes, *, mode: int | None = None, keep_permissions: bool = False, durable: bool = False
) -> None:
    """Replace the file's content in one step. The options are those of `atomic_writer`."""
    with atomic_writer(path, mode=mode, keep_permissions=keep_permissions, durable=durable) as file:
        file.write(content)
