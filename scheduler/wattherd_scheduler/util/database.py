"""Opens SQLite files, and brings older ones up to date.

A file's version is the number of migrations that it has had. A change of format appends a migration and edits none.
Every failure is a `sqlite3.Error`, which the caller words for its own file with the help of `is_damaged`.
"""

import contextlib
import sqlite3
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

Migration = str | Callable[[sqlite3.Connection], object]
"""SQL statements with semicolons between them, or a function. Neither may begin or commit a transaction."""
BUSY_SECONDS = 2.0
MAX_IDLE_WAL_BYTES = 16_000_000
JOURNAL_SUFFIXES = ("-wal", "-shm", "-journal")
_WAL_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24


class DatabaseDamaged(sqlite3.DatabaseError):
    """The file fails SQLite's check, or belongs to another program."""


class DatabaseTooNew(sqlite3.DatabaseError):
    """A newer wattherd wrote the file. The message is whole: it names the file and the cure."""


def is_damaged(error: Exception) -> bool:
    """Return whether the error is in the file itself, and not a lock, a full disk or a want of permission."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, DatabaseDamaged) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def has_lost_commits(path: Path) -> bool:
    """Return whether the write-ahead log is shorter than its index says, which SQLite passes over in silence.

    The next connection rebuilds the index. No connection of this process may be open, since it would lose its locks.
    The formats are those of sqlite.org/walformat.html.
    """
    index = _head(path.with_name(f"{path.name}-shm"), 40)
    if len(index) < 40 or not index[12]:
        return False
    page_bytes, frames = struct.unpack_from("=HI", index, 14)
    wal = path.with_name(f"{path.name}-wal")
    header = _head(wal, _WAL_HEADER_BYTES)
    if len(header) < _WAL_HEADER_BYTES:
        return bool(frames)
    is_same_log = header[16:24] == index[32:40]  # after a power cut, the index may be that of an earlier log
    return is_same_log and wal.stat().st_size < _WAL_HEADER_BYTES + frames * (_FRAME_HEADER_BYTES + page_bytes)


def is_cut_short(path: Path) -> bool:
    """Return whether the file is shorter than its header says. As above, no connection of this process may be open."""
    header = _head(path, 32)
    return len(header) < 32 or path.stat().st_size < int.from_bytes(header[16:18], "big") * int.from_bytes(
        header[28:], "big"
    )


def _head(path: Path, size: int) -> bytes:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(size)
    return b""


def connect(
    path: Path, mode: Literal["ro", "rw", "rwc"] = "rw", busy_seconds: float = BUSY_SECONDS
) -> sqlite3.Connection:
    """Return a connection that commits each statement by itself, and that threads may use in turn."""
    uri = f"{path.resolve().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, timeout=busy_seconds, isolation_level=None, check_same_thread=False, uri=True)


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    """Run the block as one transaction. The write lock comes first, so that a second writer never fails halfway."""
    db.execute("BEGIN IMMEDIATE")
    try:
        yield db
        db.commit()
    finally:
        db.rollback()


def read_version(db: sqlite3.Connection, path: Path, latest: int, application_id: int = 0) -> int:
    """Return the file's version, which is 0 for a new file. Raise for one that this wattherd must not touch."""
    version, owner, has_tables = db.execute(
        "SELECT *, EXISTS (SELECT 1 FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    is_ours = owner == application_id if version else not has_tables
    if not is_ours:
        raise DatabaseDamaged("it is another program's database")
    if version > latest:
        raise DatabaseTooNew(
            f"{path} was written by a newer wattherd (it has version {version}, and this one reads {latest});"
            " upgrade wattherd"
        )
    return int(version)


def inspect_db(path: Path, latest: int, application_id: int = 0, verify: bool = True) -> None:
    """Raise if the file exists and cannot be used, without changing it. To `verify` it is to read all of it."""
    if not path.exists():
        return
    with contextlib.closing(connect(path, "ro")) as db:
        read_version(db, path, latest, application_id)
        if verify and (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise DatabaseDamaged(verdict.splitlines()[-1])


def open_db(
    path: Path,
    migrations: Sequence[Migration],
    *,
    synchronous: Literal["FULL", "NORMAL"] = "FULL",
    busy_seconds: float = BUSY_SECONDS,
    application_id: int = 0,
    verify: bool = True,
) -> sqlite3.Connection:
    """Open the file for writing, in WAL mode, and apply in one transaction the migrations that it has not had.

    A new file, and its folder, are private to their owner. A file that is damaged or too new is left as it is.
    """
    inspect_db(path, len(migrations), application_id, verify)
    with contextlib.suppress(OSError):  # SQLite meets the same error, and names it
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600, exist_ok=False)
    db = connect(path, "rwc", busy_seconds)
    try:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute(f"PRAGMA synchronous = {synchronous}")
        db.execute(f"PRAGMA journal_size_limit = {MAX_IDLE_WAL_BYTES}")
        if read_version(db, path, len(migrations), application_id) < len(migrations):
            with transaction(db):
                # Another process may have migrated the file while this one waited for the lock.
                for migration in migrations[read_version(db, path, len(migrations), application_id) :]:
                    _apply(db, migration)
                db.execute(f"PRAGMA application_id = {application_id}")
                db.execute(f"PRAGMA user_version = {len(migrations)}")
    except BaseException:
        db.close()
        raise
    return db


def _apply(db: sqlite3.Connection, migration: Migration) -> None:
    if isinstance(migration, str):
        for statement in migration.split(";"):  # executescript would commit
            db.execute(statement)
    else:
        migration(db)
