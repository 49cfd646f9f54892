"""Writes to the audit log from outside the host, whether or not it runs."""

from contextlib import closing
from pathlib import Path

from wattherd.store import schema
from wattherd.store.records import AuditRecord
from wattherd_scheduler.util import database


def append_audit(data: Path, record: AuditRecord) -> None:
    """Add one line, or raise HistoryError. The file is neither made nor brought up to date, which only a host does."""
    path = data / schema.FILE
    schema.check_version(path)
    with schema.history_errors(path), closing(database.connect(path, "rw", schema.BUSY_SECONDS)) as db:
        db.execute("INSERT INTO audit (time, who, what) VALUES (?, ?, ?)", (record.time, record.who, record.what))
