"""The queue on disk, and what it refuses. No agent runs."""

import contextlib
import sqlite3
from functools import partial

import pytest

from tests.helpers import until
from wattherd_scheduler.api.job_service import QueueError
from wattherd_scheduler.api.jobs import File, Item, JobError, JobRequest, NoSuchJob, Unavailable
from wattherd_scheduler.builtin.engine import BuiltinEngine
from wattherd_scheduler.builtin.store import queue
from wattherd_scheduler.builtin.store.queue import QueueDatabase

NODES = {"a": {"cores": 4, "memory_mb": 1000, "arch": "x86_64"}, "b": {"resources": {"gpu": 1}, "arch": "x86_64"}}


def test_accepted_jobs_are_there_after_a_restart(make):
    cluster = make(NODES)
    first = cluster.submit("x", "\udcff", name="größe", priority=3, key="k", resources={"gpu": 1})
    array = cluster.submit("y", items=(Item(5), Item(2)), after_ok=(first,), owner="bob")
    cluster.jobs.cancel(f"{array}_2", "bob")
    before = cluster.jobs.find(), cluster.jobs.tasks(array)
    cluster.engine.close()
    cluster.open()
    assert (cluster.jobs.find(), cluster.jobs.tasks(array)) == before
    assert cluster.jobs.get(f"{array}_5").why == f"waits for job {first}"
    assert cluster.submit("x", key="k") == first
    assert cluster.jobs.counts() == {"waiting": 2, "running": 0}


def test_lists_are_filtered_and_paged(make):
    jobs = make(NODES).jobs
    jobs.submit([JobRequest(owner, ("x",), items=tuple(map(Item, range(5)))) for owner in ("ada", "bob", "ada", "ada")])
    jobs.cancel("3", "ada")
    assert [view.id for view in jobs.find("ada", limit=2)] == ["4", "3"]
    assert [view.id for view in jobs.find(states=["waiting"], before="4")] == ["2", "1"]
    assert [view.id for view in jobs.tasks("1", after="1_1", limit=2)] == ["1_2", "1_3"]
    assert [result.state for result in jobs.collect({"1": 0, "3": 3}, 0)] == ["cancelled"] * 2


REFUSED = {
    "no node has 5 cores; the most on one node is 4": {"cores": 5},
    "no node has 1 of fpga": {"resources": {"fpga": 1}},
    "no node has 2,000 MB": {"memory_mb": 2000, "nodes": ("a",)},
    "no node is riscv; there are x86_64": {"arch": "riscv"},
    "no one node has all": {"cores": 2, "resources": {"gpu": 1}},
    "has no node 'c'": {"nodes": ("c",)},
    "cores must be from 1": {"cores": 0},
    "time_limit must be": {"time_limit": float("nan")},
    "no job '77'": {"after_ok": ("77",)},
    "number twice": {"items": (Item(1), Item(1))},
    "NUL": {"environment": {"A": "\0"}},
    "not both": {"function": b"f"},
    "absolute path": {"folder": "here"},
    "inside the job's folder": {"outputs": ("../x",)},
    "not uploaded": {"inputs": (File("x", "../queue.sqlite"),)},
}


def test_a_bad_request_is_refused_with_its_cause_and_takes_its_batch_with_it(make):
    jobs = make(NODES).jobs
    for words, fields in REFUSED.items():
        with pytest.raises(JobError, match=words):
            jobs.submit([JobRequest("ada", ("x",)), JobRequest("ada", ("x",), **fields)])
    assert not jobs.find()
    for id in ("", "1", "1_", "-1", "9" * 30, "1; DROP TABLE jobs"):
        with pytest.raises(NoSuchJob):
            jobs.get(id)


def test_a_locked_queue_refuses_jobs_still_vacates_and_recovers(make, monkeypatch):
    monkeypatch.setattr(queue, "open_db", partial(queue.open_db, busy_seconds=0.01))
    cluster = make("a")
    cluster.wake()
    job = cluster.shell("echo; until [ -f go ]; do sleep 0.02; done")
    cluster.await_log(job, "\n")
    other = sqlite3.connect(cluster.folder / "queue/queue.sqlite", timeout=30)
    other.execute("BEGIN IMMEDIATE")
    with pytest.raises(Unavailable, match="has not accepted"):
        cluster.submit("x")
    (cluster.folder / "go").touch()
    cluster.vacate("a")
    until(lambda: "locked" in cluster.engine.alarms().get("jobs", ""))
    assert cluster.jobs.get(job).state == "running"
    other.close()
    assert cluster.wait(job).state == "done"
    assert len(cluster.jobs.find()) == 1


def test_old_jobs_are_forgotten_and_their_numbers_not_used_again(make):
    cluster = make(NODES, keep_days=0)
    cluster.jobs.cancel(cluster.submit("x"), "ada")
    cluster.engine.close()
    cluster.open()
    until(lambda: not cluster.jobs.find())
    assert cluster.submit("x") == "2"


def test_a_damaged_or_newer_queue_is_reported_and_left_alone(tmp_path):
    path = tmp_path / "queue.sqlite"
    with sqlite3.connect(path) as newer:
        newer.execute("PRAGMA user_version = 99")
    for words, content in (("newer wattherd", path.read_bytes()), ("is damaged", b"junk" * 999)):
        path.write_bytes(content)
        with pytest.raises(QueueError, match=words):
            BuiltinEngine(tmp_path, []).open(print)
        assert path.read_bytes() == content


def test_damage_in_old_logs_is_found_before_anything_is_written(tmp_path):
    path = tmp_path / "queue.sqlite"
    QueueDatabase(path).close()
    with contextlib.closing(sqlite3.connect(path)) as db:
        page = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'logs'").fetchone()[0]
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"junk" * 1024)
    content = path.read_bytes()
    with pytest.raises(QueueError, match="is damaged"):
        QueueDatabase(path)
    assert path.read_bytes() == content


def test_a_queue_that_is_out_of_reach_is_not_called_damaged(tmp_path):
    (tmp_path / "no folder").touch()
    with pytest.raises(QueueError, match=r"cannot be opened .* free some space"):
        QueueDatabase(tmp_path / "no folder" / "queue.sqlite")
