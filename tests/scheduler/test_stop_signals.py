"""A task that must be ended for a stop is signalled first, on real agents."""

import pytest

from wattherd_scheduler.agent.stop_signals import StopSignals
from wattherd_scheduler.api.jobs import JobError

WAIT = 'echo ready; [ "$WATTHERD_RESTART_COUNT" = 1 ] && exit; while :; do sleep 0.05 & wait; done'


@pytest.fixture
def pair(shared):
    yield shared
    shared.wake()


def stop(cluster, job, grace, duty=1.0):
    cluster.await_log(job, "ready")
    node = cluster.jobs.get(job).node
    cluster.engine.set_duty({node: duty}, 0.5)
    cluster.vacate(node, grace)
    return cluster.wait(job)


def times_of(job, grace, may_finish=True, has_steps=True, age=0):
    sent = []

    def send(name, target):
        sent.append((now, name, target))
        return target != "steps" or has_steps

    signals = StopSignals({"signal_seconds": 60, **job}, send, 0, age)
    for now in range(grace + 1):
        signals.send_due(now, grace, may_finish)
    return sent


def test_when_each_signal_comes():
    assert times_of({}, 20) == [(10, "TERM", "all")]
    assert times_of({}, 20, may_finish=False) == times_of({"resumes": True}, 20) == [(0, "TERM", "all")]
    assert times_of({"signal": "TERM", "signal_seconds": 120}, 20) == [(0, "TERM", "all")]
    assert times_of({"signal": "USR2", "signal_seconds": 15}, 20) == [(5, "USR2", "all"), (17, "TERM", "all")]
    no_steps = times_of({"signal": "TERM", "batch": True}, 20, has_steps=False)
    assert no_steps == [(0, "TERM", "steps"), (0, "TERM", "all")]


@pytest.mark.parametrize(
    ("limit", "age", "first"),
    [(300, 5, "TERM"), (3600, 5, "USR2"), (3600, 2900, "TERM"), (1800, 1250, "TERM"), (None, 5, "USR2")],
)
def test_submitit_gets_no_signal_that_it_would_take_for_the_end_of_its_time(limit, age, first):
    assert times_of({"signal": "USR2", "batch": True, "time_limit": limit}, 20, age=age)[0][1] == first


def test_a_handler_runs_even_at_duty_0_and_its_exit_with_0_does_not_end_the_job(pair):
    view = stop(pair, job := pair.shell(f"trap 'echo saved; exit 0' TERM; {WAIT}"), 30, duty=0.0)
    assert (view.state, view.restarts, view.failures, pair.log(job)) == ("done", 1, 0, "ready\nsaved\nready\n")


def test_a_program_may_finish_saving_after_its_wrapper_has_died(pair):
    program = f"trap 'sleep 0.2; echo saved; exit 1' TERM; {WAIT}"
    view = stop(pair, job := pair.submit("sh", "-c", 'sh -c "$0"; true', program, resumes=True), 30)
    assert (view.state, view.failures, view.notes, pair.log(job)) == ("done", 0, (), "ready\nsaved\nready\n")


def test_a_jobs_own_signal_comes_before_a_stop(pair):
    job = pair.shell(f"trap 'echo warned; exit 0' USR2; {WAIT}", signal="USR2", signal_seconds=120)
    assert (stop(pair, job, 30).restarts, pair.log(job)) == (1, "ready\nwarned\nready\n")


def test_a_checkpoint_that_is_written_at_sigterm_moves_with_the_task(pair):
    script = f"cd $WATTHERD_CHECKPOINT_DIR; cat n 2>/dev/null; trap 'echo 41 > n; exit 0' TERM; {WAIT}"
    job = pair.shell(script, checkpoint=True, signal="TERM")
    assert (stop(pair, job, 30).notes, pair.log(job)) == ((), "ready\n41\nready\n")


def test_a_task_that_ignores_its_signals_does_not_keep_its_node(pair):
    view = stop(pair, pair.shell(f"trap '' TERM; {WAIT}", resumes=True), 0.4)
    assert (view.state, view.restarts, len(view.notes)) == ("done", 1, 1)


def test_a_job_cannot_resume_from_a_folder_that_is_deleted(pair):
    with pytest.raises(JobError, match="use --checkpoint"):
        pair.shell("true", resumes=True, folder=None)
