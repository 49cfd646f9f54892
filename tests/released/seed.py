"""A data folder in the release's formats, with what a short run cannot come by."""

import contextlib
import shutil
import sqlite3
import time

from tests.released.record_files import FOLDER

HOUR = 3600
STEP_SECONDS = {"samples": 60, "minutes": 60, "quarters": 900}
MEANS = {"office": 900, "cluster": 140, "uncontrolled": 260, "running": 2, "limit_watts": 2500, "work": 1}


def seed_data(data):
    """Leave a cloud instance whose launch stays unanswered however long the tour takes, and an hour of history."""
    data.mkdir()
    shutil.copy(FOLDER / "cloud.json", data)
    end = int(time.time() - HOUR / 4) // HOUR * HOUR  # the gap after it gives the report a warning
    with contextlib.closing(sqlite3.connect(data / "history.db")) as db, db:
        db.executescript((FOLDER / "history.sql").read_text())
        for table, step in STEP_SECONDS.items():
            for start in range(end - HOUR, end, step):
                row = {"time": start, "seconds": step, **MEANS} | ({} if table == "samples" else {"top": 1040})
                db.execute(
                    f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()]
                )
