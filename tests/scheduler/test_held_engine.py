"""Nodes come and go while the engine's thread is held up, as it is behind an array of a million tasks."""

import contextlib
import os
import signal
import threading

import pytest

from tests.helpers import until
from tests.scheduler.cluster import is_gone
from wattherd_scheduler.api.job_service import QueueError
from wattherd_scheduler.api.jobs import Unavailable
from wattherd_scheduler.builtin import loop
from wattherd_scheduler.builtin.store.queue import QueueStore


@contextlib.contextmanager
def held(cluster):
    """Hold the engine's thread, and its lock, inside one event."""
    began, released = threading.Event(), threading.Event()
    cluster.engine.loop.post(lambda now: (began.set(), released.wait()))
    assert began.wait(30)
    try:
        yield
    finally:
        released.set()


def running_job(cluster):
    job = cluster.shell('echo "pid $$"; test -e started || { touch started; exec sleep 600; }')
    cluster.await_log(job, "\n")
    return job, int(cluster.log(job).split()[1])


def test_a_node_is_vacated_stopped_and_woken_again_and_the_queue_then_catches_up(make):
    cluster = make("a")
    cluster.wake()
    job, pid = running_job(cluster)
    with held(cluster):
        assert cluster.jobs.counts() == {"waiting": 0, "running": 1}
        cluster.engine.set_duty({"a": 0.0}, 0.5)  # a paused task cannot finish, so it does not use the grace
        cluster.vacate("a", grace=600)
        until(lambda: is_gone(pid), "the task to leave its node")
        cluster.nodes["a"].stop()
        cluster.wake()
        cluster.states.clear()
    view = cluster.wait(job)
    assert (view.state, view.restarts) == ("done", 1)
    assert not cluster.states, "old news was told again"


def test_a_stop_has_its_own_deadline_and_a_lost_node_is_reported(make):
    cluster = make("ab")
    cluster.wake()
    with held(cluster):
        os.kill(cluster.nodes["a"].pid(), signal.SIGSTOP)
        cluster.vacate("a", grace=0.2)
        cluster.crash("b")
        until(lambda: cluster.states["b"] == "stopped", "news of the crash")


def test_leases_are_renewed(make, monkeypatch):
    cluster = make("a")
    cluster.wake()
    with held(cluster):
        renewed = threading.Event()
        monkeypatch.setattr(cluster.engine.loop.connections.by_node["a"], "renew_lease", renewed.set)
        assert renewed.wait(30)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_nodes_are_found_before_the_queue_is_loaded(make, monkeypatch, is_damaged):
    cluster = make("a")
    cluster.wake()
    job, pid = running_job(cluster)
    cluster.engine.close()
    released, restore = threading.Event(), QueueStore.restore

    def slow_restore(*arguments):
        released.wait()
        if is_damaged:
            raise QueueError("queue.sqlite is damaged")
        restore(*arguments)

    monkeypatch.setattr(QueueStore, "restore", slow_restore)
    monkeypatch.setattr(loop, "LOAD_WAIT_SECONDS", 0.0)
    try:
        cluster.open()
        until(lambda: cluster.states == {"a": "running"}, "the node to be found")
        assert cluster.engine.demand().busy == {"a": 1.0}, "it would be stopped as idle"
    finally:
        released.set()
    if is_damaged:
        until(lambda: "is damaged" in cluster.engine.alarms().get("jobs", ""), "the alarm")
        with pytest.raises(Unavailable, match="is damaged"):
            cluster.submit("true")
    else:
        until(lambda: cluster.engine.loop.state.nodes["a"].state == "up", "the queue to hear the agent")
        assert cluster.jobs.get(job).state == "running"
    assert not is_gone(pid)
