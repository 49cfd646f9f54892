"""Writes the host's files in one step, and notices when one has changed."""

from pathlib import Path

from wattherd_scheduler.util.files import write_atomically


def file_stamp(path: Path) -> object:
    """Return a value that changes whenever the file does."""
    try:
        found = path.stat()
    except OSError as error:
        return error.errno
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def replace_file(path: Path, content: bytes, private: bool = False) -> None:
    """Write a file in one step. It is for its owner alone, but one that exists keeps its mode unless `private`."""
    write_atomically(path, content, mode=0o600, keep_permissions=not private)
