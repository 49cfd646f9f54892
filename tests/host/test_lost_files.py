"""No file of the data folder is lost in silence, and a part can be started afresh on purpose."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.helpers import free_port, until, wattherd
from tests.host.rig import Rig
from tests.store.make_sample import BOARD_PORTS, SAMPLES
from wattherd.errors import UserError
from wattherd.store import backup
from wattherd.store.folder import LAST_SITE
from wattherd.store.inventory import FILE, OTHERS_FILE, FolderInventory, Listing
from wattherd.store.state_file import read_model

HARMS = {
    "emptied": lambda path: os.truncate(path, 0),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "removed": Path.unlink,
}


def holds_nothing(path):
    """The agents' working folders, the address, the spare room and SQLite's index of its log are made anew."""
    return path.parts[0] in ("agents", "url", ".reserve") or path.name.endswith("-shm")


def copy(data, target):
    return shutil.copytree(data, target, ignore=shutil.ignore_patterns("agents", ".reserve"))


def files_of(data):
    paths = sorted(path.relative_to(data) for path in data.rglob("*") if path.is_file() and path.stat().st_size)
    return [path for path in paths if not holds_nothing(path)]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return used_folders(tmp_path_factory.mktemp("lost"))


def used_folders(home):
    """The folder of a real host that went on from a stored sample: after kill -9, and after an orderly stop."""
    backup.restore(SAMPLES / "2.zip", home / "data", home / "site.toml")
    site = (home / "site.toml").read_text()
    for port in BOARD_PORTS:
        site = site.replace(str(port), str(free_port()))
    rig = Rig(home, site)
    rig.meter.watts = 5000  # so that the sample's jobs go on waiting, with their checkpoint and input
    with rig:
        job = int(rig.client.post("/api/jobs", {"command": ["true"]})["id"])
        until(lambda: read_model(rig.data / FILE, Listing).last_job == job)
        until(lambda: {str(LAST_SITE), str(OTHERS_FILE)} <= read_model(rig.data / FILE, Listing).sizes.keys())
        web = next(child for child in psutil.Process(rig.process.pid).children() if "serve" in child.cmdline())
        rig.process.send_signal(signal.SIGSTOP)
        web.kill()
        rig.stop(signal.SIGKILL)
        killed = copy(rig.data, home / "killed")
        rig.start()
        rig.stop()
        return {"killed": killed, "stopped": copy(rig.data, home / "stopped"), "site": site}


def complaint(data):
    """What the start's check says of a folder."""
    inventory = FolderInventory(data)
    try:
        inventory.check()
    except UserError as error:
        return str(error)
    return " ".join(alarm.text for alarm in inventory.alarms())


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("after", ["stopped", "killed"])
def test_each_lost_file_is_named(folders, tmp_path, after, harm):
    whole = folders[after]
    assert complaint(copy(whole, tmp_path / "whole")) == ""
    paths = files_of(whole)
    assert {"queue.sqlite", "accounts.db", "token", "cloud.json", "-1.tar"} <= {path.name for path in paths}
    assert {"inputs", "checkpoints", "board-logs"} <= {path.parent.name for path in paths}
    assert (Path("jobs/queue.sqlite-wal") in paths) == (after == "killed")
    if (after, harm) == ("killed", "removed"):  # the host may have just removed it, and a job that names it is refused
        paths = [path for path in paths if path.parent.name != "uploads"]
    for number, path in enumerate(paths):
        data = copy(whole, tmp_path / str(number))
        HARMS[harm](data / path)
        for start in ("first", "second"):
            assert path.name.removesuffix("-wal") in complaint(data), (
                f"{path} was {harm}, and the {start} start is silent"
            )


def test_what_a_host_removes_just_before_it_is_killed_is_no_loss(folders, tmp_path):
    data = copy(folders["killed"], tmp_path / "data")
    with contextlib.closing(sqlite3.connect(data / "jobs/queue.sqlite")) as queue, queue:
        queue.execute("DELETE FROM jobs WHERE number = 1")
        queue.execute("UPDATE tasks SET checkpoint = '' WHERE job = 2")
        queue.execute("UPDATE jobs SET ended = 1 WHERE number = 3")
    for folder in ("1/outputs", "2/checkpoints", "3/inputs", "../uploads"):
        shutil.rmtree(data / "jobs/jobs" / folder)
    assert complaint(data) == ""


def test_a_job_does_not_run_on_what_is_left_of_its_input(folders, tmp_path):
    data = copy(folders["killed"], tmp_path / "data")
    HARMS["halved"](next(data.glob("jobs/jobs/3/inputs/*")))
    with Rig(tmp_path, folders["site"]) as rig:
        assert "input file in, which the host has lost" in rig.wattherd("wait", "3").stderr


def test_a_queue_whose_log_and_its_index_are_both_gone_is_refused(folders, tmp_path):
    data = copy(folders["killed"], tmp_path / "data")
    for suffix in ("-wal", "-shm"):
        (data / f"jobs/queue.sqlite{suffix}").unlink()
    assert "wattherd reset jobs" in complaint(data)


@pytest.mark.parametrize("harm", ["emptied", "removed"])
def test_a_folder_from_before_the_list_shows_that_it_had_a_queue(folders, tmp_path, harm):
    data = copy(folders["stopped"], tmp_path / "data")
    shutil.rmtree(data / FILE.parent)
    (data / "jobs/slurm.db").unlink()
    assert complaint(copy(data, tmp_path / "whole")) == ""
    HARMS[harm](data / "jobs/queue.sqlite")
    assert "queue.sqlite is" in complaint(data)


def test_a_restore_mends_a_loss_and_what_killed_ones_left_is_removed(folders, tmp_path):
    data = copy(folders["stopped"], tmp_path / "data")
    (tmp_path / ".lab.zip.k1ll3d_0").mkdir()
    for name in (".lab.zip.k1ll3d_0/database", ".lab.zip.0123456789ab.part", ".lab.zip.mine"):
        (tmp_path / name).touch()
    backup.back_up(data, None, tmp_path / "lab.zip")
    assert [path.name for path in tmp_path.glob(".*")] == [".lab.zip.mine"]
    shutil.rmtree(data / "jobs")
    (data / "accounts.db").unlink()
    backup.restore(tmp_path / "lab.zip", data, tmp_path / "site.toml", ["jobs"])
    assert "restore --only accounts.db" in complaint(data)
    backup.restore(tmp_path / "lab.zip", data, tmp_path / "site.toml", ["accounts.db"])
    assert complaint(data) == ""


def test_a_host_refuses_a_lost_queue_until_it_is_reset_and_raises_alarms_for_the_rest(folders, tmp_path):
    data = copy(folders["stopped"], tmp_path / "data")
    for name in ("jobs/queue.sqlite", "accounts.db"):
        os.truncate(data / name, 0)
    rig = Rig(tmp_path, folders["site"])
    refused = subprocess.run(rig.command, env=rig.env, capture_output=True, text=True, timeout=60, check=False)
    assert (refused.returncode, "queue.sqlite is empty" in refused.stderr) == (2, True)
    with pytest.raises(UserError, match=r"has no \.\./x; choose from accounts\.db"):
        backup.reset(data, ["../x"])
    assert "before-reset-" in wattherd("reset", "--data", data, "jobs").stdout
    assert list(data.glob("before-reset-*/jobs/jobs/1/outputs/*"))
    with rig:
        assert "lost:accounts.db" in [alarm["key"] for alarm in rig.status()["alarms"]]
        until(lambda: "jobs/queue.sqlite" in read_model(data / FILE, Listing).sizes)
        (data / "jobs/queue.sqlite").unlink()
        rig.until(lambda status: "removed:jobs/queue.sqlite" in [alarm["key"] for alarm in status["alarms"]])
    assert "queue.sqlite is missing" in complaint(data)
