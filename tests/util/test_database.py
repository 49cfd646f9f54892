import sqlite3
from contextlib import closing

import pytest

from wattherd_scheduler.util.database import DatabaseTooNew, is_damaged, open_db

FIRST = "CREATE TABLE a (x); INSERT INTO a VALUES (1);"


def test_only_the_new_migrations_run_and_all_or_none(tmp_path):
    path = tmp_path / "new" / "a.db"
    open_db(path, [FIRST]).close()
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(sqlite3.OperationalError):
        open_db(path, [FIRST, "INSERT INTO a VALUES (2)", "nonsense"])
    with closing(open_db(path, [FIRST, lambda db: db.execute("INSERT INTO a VALUES (3)")])) as db:
        assert db.execute("SELECT x FROM a").fetchall() == [(1,), (3,)]
        assert db.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_newer_file_is_refused_and_not_called_damaged(tmp_path):
    open_db(tmp_path / "a.db", [FIRST, "SELECT 1"]).close()
    with pytest.raises(DatabaseTooNew, match="upgrade wattherd") as caught:
        open_db(tmp_path / "a.db", [FIRST])
    assert not is_damaged(caught.value)


@pytest.mark.parametrize("is_foreign", [False, True])
def test_a_damaged_or_foreign_file_is_left_as_it_is(tmp_path, is_foreign):
    path = tmp_path / "a.db"
    if is_foreign:
        with closing(sqlite3.connect(path)) as db:
            db.execute("CREATE TABLE theirs (x)")
    else:
        path.write_bytes(b"not a database" * 100)
    before = path.read_bytes()
    with pytest.raises(sqlite3.DatabaseError) as caught:
        open_db(path, [FIRST])
    assert is_damaged(caught.value)
    assert path.read_bytes() == before
