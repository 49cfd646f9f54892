import sqlite3
from contextlib import closing

import pytest

from tests.helpers import until
from tests.store.fill import SITE, fill
from wattherd.store import schema
from wattherd.store.history import History
from wattherd.store.recorder import HistoryWriter, Recorder
from wattherd.store.records import AuditRecord, HistoryError, ReadingRecord

T0 = 1_780_000_000


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(schema, "BUSY_SECONDS", 0.05)
    monkeypatch.setattr("wattherd.store.recorder.RETRY_SECONDS", 0.02)


@pytest.fixture
def path(tmp_path):
    return tmp_path / schema.FILE


def run(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


def scribble(path):
    fill(path.parent, T0, 1)
    content = bytearray(path.read_bytes())
    content[-40_000:-20_000] = b"\xa5" * 20_000
    path.write_bytes(content)


def cut_short(path):
    fill(path.parent, T0, 1)
    path.write_bytes(path.read_bytes()[:50_000])


DAMAGE = [
    lambda path: path.write_text("no database\n" * 99),
    scribble,
    cut_short,
    lambda p: run(p, "CREATE TABLE t (a)"),
]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_reported_and_left_as_it_is(path, damage):
    damage(path)
    before = path.read_bytes()
    writing = HistoryWriter(path.parent, lambda: SITE)
    writing.put([AuditRecord(T0, "ada", "hello")])
    until(lambda: writing.error)
    writing.close(10)
    assert f"{path} is damaged" in writing.error
    assert path.read_bytes() == before


def test_a_newer_file_is_refused(path):
    Recorder(path.parent).close()
    run(path, "PRAGMA user_version = 99")
    for use in (Recorder, lambda data: History(data).audit()):
        with pytest.raises(HistoryError, match=r"version 99.*upgrade wattherd"):
            use(path.parent)


def test_an_older_file_takes_each_missing_step_or_none(path, monkeypatch):
    with closing(Recorder(path.parent)) as recorder:
        recorder.write([AuditRecord(T0, "ada", "kept")], SITE)
    first = schema.MIGRATIONS

    def add_column(db):
        db.execute("ALTER TABLE readings ADD COLUMN volts REAL")

    monkeypatch.setattr(schema, "MIGRATIONS", (*first, add_column, lambda db: db.execute("SELECT * FROM nowhere")))
    with pytest.raises(HistoryError):
        Recorder(path.parent)
    assert run(path, "PRAGMA user_version") == [(len(first),)]

    monkeypatch.setattr(schema, "MIGRATIONS", (*first, add_column))
    Recorder(path.parent).close()
    assert run(path, "SELECT count(volts) FROM readings") == [(0,)]
    assert run(path, "PRAGMA user_version") == [(len(first) + 1,)]
    assert History(path.parent).audit()[0].what == "kept"


def test_records_wait_while_another_program_holds_the_file_and_both_writes_land(path):
    Recorder(path.parent).close()
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        other.execute("INSERT INTO audit VALUES (1, 'other', 'first', NULL)")
        writing = HistoryWriter(path.parent, lambda: SITE)
        writing.put([AuditRecord(T0, "ada", "second")])
        assert "locked" in until(lambda: writing.error)
        assert History(path.parent).audit() == []
        other.execute("COMMIT")
    until(lambda: not writing.error)
    writing.close(10)
    assert [note.what for note in History(path.parent).audit()] == ["second", "first"]


def test_a_full_disk_keeps_the_newest_records_and_every_note(path, monkeypatch):
    monkeypatch.setattr("wattherd.store.recorder.MAX_WAITING", 4000)
    room = [1]
    write = Recorder.write

    def cramped(self, *arguments):
        self._db.execute(f"PRAGMA max_page_count = {room[0]}")
        write(self, *arguments)

    monkeypatch.setattr(Recorder, "write", cramped)
    writing = HistoryWriter(path.parent, lambda: SITE)
    writing.put([AuditRecord(T0, "ada", "kept"), *(ReadingRecord(T0 + n, "mains", n) for n in range(1000))])
    assert "free some space" in until(lambda: writing.error)
    for first in range(1000, 20_000, 1000):
        writing.put(ReadingRecord(T0 + n, "mains", n) for n in range(first, first + 1000))
    room[0] = 10**6
    until(lambda: not writing.error)
    writing.close(10)
    history = History(path.parent)
    readings = list(history.readings(0, 2 * T0))
    assert 2000 <= len(readings) <= 8000
    assert readings[-1].watts == 19_999
    assert history.audit()[0].what == "kept"


def test_a_question_before_the_first_start_gets_a_plain_answer(path):
    with pytest.raises(HistoryError, match="no history yet"):
        History(path.parent).energy(0, T0)
    assert not path.exists()
