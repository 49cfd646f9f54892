"""Tasks leave their nodes, and outlive hosts and agents."""

import os
import signal
import time

import pytest

from tests.helpers import until
from tests.scheduler.cluster import is_gone

COUNTER = """
dir=$WATTHERD_CHECKPOINT_DIR
count=$(($(cat "$dir/count" 2>/dev/null || echo 0) + 1))
trap '{}' USR1
echo "start $WATTHERD_RESTART_COUNT count $count"
while :; do sleep 1000 & wait; done
"""
SAVE = 'echo $count > "$dir/count"'


def move(cluster, job, grace=30.0):
    node = cluster.jobs.get(job).node
    cluster.vacate(node, grace)
    return node


@pytest.fixture
def pair(shared):
    yield shared
    for view in shared.jobs.find(states=["waiting", "running"]):
        shared.jobs.cancel(view.id, "ada")
    shared.wake()


def counting(state=0):
    print("from", state, os.environ["WATTHERD_NODE"])
    while not os.path.exists("enough"):
        state += 1
        print("at", state)
        yield state, 0.25
        time.sleep(0.02)
    os.unlink("enough")
    return state


def as_shipped(function):
    """A copy that is pickled whole, as a script's own functions are."""
    copy = type(function)(function.__code__, {"os": os, "time": time}, None, function.__defaults__)
    copy.__module__ = "__main__"
    return copy


def test_a_generator_goes_on_from_its_last_yield_even_at_duty_0(pair):
    job = pair.call(as_shipped(counting), checkpoint=True)
    pair.await_log(job, "at 2")
    pair.engine.set_duty({pair.jobs.get(job).node: 0.0}, 0.5)
    left = move(pair, job)
    until(lambda: pair.log(job).count("from") == 2)
    (pair.folder / "enough").touch()
    steps = pair.value(job)
    assert [int(line[3:]) for line in pair.log(job).splitlines() if line[:2] == "at"] == list(range(1, steps + 1))
    view = pair.jobs.get(job)
    assert (view.node != left, view.restarts, view.failures, view.notes) == (True, 1, 0, ())


def test_a_generator_that_is_stuck_in_a_step_goes_on_from_the_yield_before(pair):
    def stuck(state=None):
        if state is None:
            yield "saved", 0.5
            time.sleep(1000)
        return state

    job = pair.call(stuck, checkpoint=True)
    until(lambda: pair.jobs.get(job).progress == 0.5)
    move(pair, job, grace=1.0)
    assert pair.value(job) == "saved"


@pytest.mark.parametrize("handler", [f"{SAVE}; exit 0", f"{SAVE}; exit 85", f'{SAVE}; touch "$dir/.done"'])
def test_a_commands_checkpoint_moves_with_it(pair, handler):
    job = pair.shell(COUNTER.format(handler), checkpoint=True)
    pair.await_log(job, "start 0 count 1")
    move(pair, job)
    pair.await_log(job, "start 1 count 2")
    assert pair.jobs.get(job).failures == 0


@pytest.mark.parametrize("then", ["sleep 1000", "exit 1"])
def test_a_half_written_checkpoint_is_never_used(pair, then):
    handler = f'if [ $count = 1 ]; then {SAVE}; exit 0; fi; echo 666 > "$dir/count"; {then}'
    job = pair.shell(COUNTER.format(handler), checkpoint=True)
    pair.await_log(job, "start 0")
    pair.wake(move(pair, job))
    pair.await_log(job, "start 1")
    move(pair, job, grace=0.3)
    pair.await_log(job, "start 2 count 2")


def test_a_plain_task_is_left_to_finish_within_the_grace(pair):
    job = pair.shell("echo; sleep 0.2")
    pair.await_log(job, "\n")
    move(pair, job)
    assert (pair.jobs.get(job).state, pair.jobs.get(job).restarts) == ("done", 0)


def test_a_plain_task_that_outlasts_the_grace_runs_again_elsewhere(pair):
    job = pair.shell('echo $$; [ "$WATTHERD_RESTART_COUNT" = 1 ] || sleep 1000')
    pair.await_log(job, "\n")
    move(pair, job, grace=0.2)
    view = pair.wait(job)
    assert (view.state, view.failures, "--checkpoint" in view.notes[0]) == ("done", 0, True)
    until(lambda: is_gone(pair.log(job).split()[0]))


def test_a_plain_task_is_frozen_on_a_node_that_suspends(make):
    cluster = make({"a": {"suspends": True}})
    cluster.wake()
    job = cluster.shell("echo begun; until [ -f go ]; do sleep 0.02; done")
    cluster.await_log(job, "begun")
    cluster.vacate("a", grace=1.0)
    (cluster.folder / "go").touch()
    assert cluster.jobs.wait(job, 0.2).why.startswith("frozen while a is suspended")
    cluster.engine.close()
    cluster.open()
    cluster.wake()
    assert (cluster.wait(job).restarts, cluster.log(job)) == (0, "begun\n")


def test_a_periodic_checkpoint_covers_a_crash_and_no_process_survives_it(make):
    cluster = make()
    cluster.wake()
    script = "echo $$\n" + COUNTER.format(f'{SAVE}; touch "$dir/.done"')
    job = cluster.shell(script, checkpoint=True, checkpoint_seconds=0.05)
    until(lambda: list(cluster.folder.glob("queue/jobs/1/checkpoints/*")))
    node = cluster.jobs.get(job).node
    cluster.crash(node)
    cluster.await_log(job, "start 1 count 2")
    assert cluster.states[node] == "stopped"
    until(lambda: is_gone(cluster.log(job).split()[0]))


def test_with_no_host_a_task_goes_on_at_the_fallback_and_its_result_outlasts_the_agent(make):
    cluster = make("a")
    cluster.wake()
    job = cluster.shell("echo begun; until [ -f go ]; do sleep 0.02; done; echo $$ > ended; echo over; exit 4")
    cluster.await_log(job, "begun")
    cluster.engine.set_duty({"a": 0.0}, 0.5)
    cluster.engine.close()
    (cluster.folder / "go").touch()
    until(lambda: (cluster.folder / "ended").exists() and (cluster.folder / "ended").read_text())
    until(lambda: is_gone((cluster.folder / "ended").read_text()))
    cluster.nodes["a"].stop()
    cluster.open()
    cluster.wake()
    view = cluster.wait(job)
    assert (view.exit_code, view.restarts, cluster.log(job)) == (4, 0, "begun\nover\n")
    until(lambda: not list(cluster.folder.glob("a/private/kept/*")))


def test_a_hang_up_saves_the_tasks_and_one_that_the_shutdown_ends_first_has_not_failed(make):
    cluster = make({"a": {"cores": 2}, "b": {"cores": 2}})
    cluster.wake("a")
    saving = cluster.shell(COUNTER.format(f"{SAVE}; exit 0"), checkpoint=True)
    plain = cluster.shell('echo "$$ run $WATTHERD_RESTART_COUNT"; exec sleep 1000', retries=0)
    cluster.await_log(saving, "start 0")
    cluster.await_log(plain, "run 0")
    agent = cluster.nodes["a"].pid()
    os.kill(int(cluster.log(plain).split()[0]), signal.SIGHUP)
    os.kill(agent, signal.SIGHUP)
    cluster.wake("b")
    cluster.await_log(saving, "start 1 count 2")
    cluster.await_log(plain, "run 1")
    assert cluster.jobs.get(plain).failures == 0


def test_an_agent_that_is_told_to_end_hands_its_tasks_over(make):
    cluster = make()
    cluster.wake()
    job = cluster.shell(COUNTER.format(f"{SAVE}; exit 0"), checkpoint=True)
    cluster.await_log(job, "start 0")
    cluster.nodes[cluster.jobs.get(job).node].stop()
    cluster.await_log(job, "start 1 count 2")
