"""Writing a file so that a crash or a full disk leaves the old one whole, and seeing that one has changed."""

import contextlib
import os
import tempfile
from pathlib import Path


def file_stamp(path: Path) -> object:
    """Return a value that changes whenever the file does."""
    try:
        found = path.stat()
    except OSError as error:
        return error.errno
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def replace_file(path: Path, content: bytes, private: bool = False) -> None:
    """A file that exists keeps its owner and mode, unless `private`. A new one is for its owner alone."""
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(handle, "wb") as file:
            file.write(content)
            file.flush()
            if path.exists() and not private:
                old = path.stat()
                os.fchmod(handle, old.st_mode & 0o777)
                with contextlib.suppress(PermissionError):
                    os.fchown(handle, old.st_uid, old.st_gid)
            os.fsync(handle)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)
