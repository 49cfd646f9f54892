import contextlib
import json
import os
import sqlite3
import threading
import zipfile

import pytest

from tests.helpers import until
from tests.host.rig import SITE, Rig
from wattherd.errors import UserError
from wattherd.store import backup
from wattherd.store.backup import MANIFEST, back_up
from wattherd.store.history import History
from wattherd_scheduler.builtin.store.queue import QueueStore


@pytest.fixture
def data(tmp_path):
    data = tmp_path / "data"
    QueueStore(data / "jobs").database.close()
    with contextlib.closing(sqlite3.connect(data / "history.db")) as db, db:
        db.execute("CREATE TABLE readings AS SELECT 1 AS watts")
    (data / "memory.json").write_text("old")
    return data


@pytest.fixture
def saved(tmp_path, data):
    back_up(data, None, tmp_path / "saved.zip")
    return tmp_path / "saved.zip"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.endswith(("-shm", "-wal")))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_a_backup_of_a_running_host_brings_back_its_jobs_history_people_and_overrides(tmp_path):
    waits = "test -e go || sleep 600; echo again"
    with Rig(tmp_path, SITE) as rig:
        done = rig.wattherd("submit", "--wait", "--", "echo", "first").stdout.split()[0]
        running = rig.wattherd("submit", "--wrap", waits).stdout.strip()
        until(lambda: rig.client.get(f"/api/jobs/{running}")["state"] == "running")
        rig.client.post("/api/overrides", {"kind": "cap", "watts": 900, "minutes": 60})
        rig.client.post("/api/users", {"name": "ada", "role": "user"})
        readings = until(lambda: list(History(rig.data).readings(0, 4e9)))
        taken = rig.wattherd("backup", "lab.zip", "--json")
        assert json.loads(taken.stdout)["site"] == "site.toml", taken.stderr
        assert (tmp_path / "lab.zip").stat().st_mode & 0o777 == 0o600
        later = rig.client.post("/api/jobs", {"command": ["sleep", "600"]})["id"]
        until(lambda: rig.client.get(f"/api/jobs/{later}")["state"] == "running")

        rig.stop()
        site = rig.site_path.read_text()
        rig.site_path.unlink()
        (rig.data / "jobs" / "queue.sqlite").write_text("damaged " * 1000)
        (tmp_path / "go").touch()
        said = rig.wattherd("restore", "lab.zip").stdout
        [aside] = rig.data.glob("before-restore-*")
        assert aside.name in said
        assert (aside / "jobs" / "queue.sqlite").read_text() == "damaged " * 1000
        assert rig.site_path.read_text() == site

        rig.start()
        assert rig.client.get(f"/api/jobs/{done}/log")["text"] == "first\n"
        assert rig.wattherd("wait", running).returncode == 0
        assert [each["watts"] for each in rig.status()["overrides"]] == [900]
        assert "ada" in json.dumps(rig.client.get("/api/users"))
        assert set(readings) <= set(History(rig.data).readings(0, 4e9))
        assert int(rig.client.post("/api/jobs", {"command": ["true"]})["id"]) > int(later)
        rig.until(lambda status: not any(node["busy"] for node in status["nodes"]), "the later job to be forgotten")


def test_every_checkpoint_that_the_saved_queue_names_is_in_the_backup(tmp_path, data):
    """The engine writes a new checkpoint, commits its name, and removes the old one, at any moment of a backup."""
    ended = threading.Event()

    def engine():
        with contextlib.closing(sqlite3.connect(data / backup.QUEUE, timeout=60, isolation_level=None)) as db:
            number = 0
            while not ended.wait(0.001):
                number += 1
                (data / "jobs" / f"{number}.state").write_text("state")
                db.execute("REPLACE INTO nodes VALUES ('checkpoint', ?)", (f"{number}.state",))
                (data / "jobs" / f"{number - 1}.state").unlink(missing_ok=True)

    thread = threading.Thread(target=engine)
    thread.start()
    try:
        until(lambda: not (data / "jobs" / "1.state").exists() and list((data / "jobs").glob("*.state")))
        for _ in range(10):
            back_up(data, None, tmp_path / "saved.zip")
            with zipfile.ZipFile(tmp_path / "saved.zip") as archive:
                copy = archive.extract("data/jobs/queue.sqlite", tmp_path / "out")
                with contextlib.closing(sqlite3.connect(copy)) as db:
                    [(name,)] = db.execute("SELECT facts FROM nodes")
                    assert archive.read(f"data/jobs/{name}") == b"state"
    finally:
        ended.set()
        thread.join()
    assert not (data / backup.STAGE).exists()


@pytest.mark.parametrize("name", ["history.db", "jobs/queue.sqlite"])
def test_a_damaged_database_is_named_and_the_last_good_backup_stays(tmp_path, data, saved, name):
    whole = (data / name).read_bytes()
    (data / name).write_bytes(whole[:4096] + b"\xff" * (len(whole) - 4096))
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"{name} is damaged"):
        back_up(data, None, saved)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("target", "words"),
    [("site.toml", "not a wattherd backup"), ("data/b.zip", "inside the data"), ("no/b.zip", "folder that exists")],
)
def test_a_backup_goes_only_where_it_does_no_harm(tmp_path, data, target, words):
    (tmp_path / "site.toml").write_text(SITE)
    with pytest.raises(UserError, match=words):
        back_up(data, None, tmp_path / target)
    with pytest.raises(UserError, match="not a host's data folder"):
        back_up(tmp_path / "typo", None, tmp_path / "b.zip")


def test_one_part_is_restored_alone_and_its_old_log_goes_with_it(tmp_path, data, saved):
    (data / "history.db-wal").write_text("of the damaged file")
    (data / "memory.json").write_text("new")
    done = backup.restore(saved, data, tmp_path / "site.toml", ["history.db"])
    assert sorted(os.listdir(done.set_aside)) == ["history.db", "history.db-wal"]
    assert (data / "memory.json").read_text() == "new"
    with pytest.raises(UserError, match=r"has no histry\.db; for --only, choose from history\.db, jobs"):
        backup.restore(saved, data, tmp_path / "site.toml", ["histry.db"])


def test_a_site_file_that_has_changed_since_stays(tmp_path, data):
    site = tmp_path / "site.toml"
    site.write_text("then")
    back_up(data, site, tmp_path / "saved.zip")
    site.write_text("now")
    done = backup.restore(tmp_path / "saved.zip", data, site)
    assert (site.read_text(), (data / backup.SPARE_SITE).read_text()) == ("now", "then")
    assert done.site == str(data / backup.SPARE_SITE)


def test_nothing_is_restored_under_a_running_host(tmp_path, data, saved, monkeypatch):
    monkeypatch.setattr(backup.folder, "LOCK_SECONDS", 0)
    with backup.folder.locked(data, ""), pytest.raises(UserError, match=r"already running.*stop it first"):
        backup.restore(saved, data, tmp_path / "site.toml")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-200])


def flip_a_bit(path):
    with zipfile.ZipFile(path) as archive:
        place = archive.getinfo("data/jobs/queue.sqlite").header_offset + 200
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def holding(manifest, *names):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(MANIFEST, json.dumps(manifest))
            for name in names:
                archive.writestr(name, "x")

    return write


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (cut_short, "damaged or not a backup"),
        (flip_a_bit, "damaged or not a backup"),
        (holding([], "data/token"), "no usable wattherd-backup"),
        (holding({"version": 2, "time": 0}, "data/token"), "version 2.*upgrade wattherd"),
        (holding({"version": 1, "time": 0}, "data/../outside"), "holds the name"),
        (holding({"version": 1, "time": 0}, "data//outside"), "holds the name"),
        (holding({"version": 1, "time": 0}), "holds no data"),
    ],
)
def test_a_bad_backup_is_refused_and_changes_nothing(tmp_path, data, saved, spoil, words):
    spoil(saved)
    before = contents(tmp_path)
    with pytest.raises(UserError, match=words):
        backup.restore(saved, data, tmp_path / "site.toml")
    assert contents(tmp_path) == before
