"""Real processes, under each mechanism that this machine has."""

import ast
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.helpers import need, until
from tests.throttle.rig import asleep, cgroup_of, gone
from wattherd_scheduler import throttle as package
from wattherd_scheduler.throttle import Throttle, ThrottleError, cgroups, proc

DAEMON = "(env -i setsid sh -c 'echo $$; exec sleep 600' &)"
"""Leaves its parent, its session and its environment behind."""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "start_new_session": True}


@pytest.fixture
def throttle(mechanism):
    with Throttle(mechanism=mechanism) as made:
        yield made


@pytest.fixture
def start(throttle):
    trees = []

    def start(script, **options):
        trees.append(throttle.start(["sh", "-c", script], **PIPES, **options))
        return trees[-1]

    yield start
    for tree in trees:
        tree.kill()
        tree.process.kill()
        tree.process.communicate(timeout=60)


def said(tree):
    return int(tree.process.stdout.readline())


def test_signals_pause_the_ranks_and_not_open_mpis_launcher():
    launcher = [need("mpiexec.openmpi"), "--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo", "-n", "1"]
    with Throttle(mechanism="signals", kill_orphans=True) as throttle:
        tree = throttle.start([*launcher, "sh", "-c", "echo $$; read go"], stderr=subprocess.STDOUT, **PIPES)
        rank = said(tree)
        tree.hold_at(0.0)
        until(lambda: asleep(rank, "signals"))
        assert not asleep(tree.process.pid, "signals")
        tree.hold_at(1.0)
        assert tree.process.communicate(b"\n", timeout=60)[0] == b""
        tree.kill()


def test_daemons_and_late_born_children_sleep_and_wake_with_the_job(throttle, start, mechanism):
    tree = start(f"{DAEMON}; read go; {DAEMON}; read go")
    pids = [tree.process.pid, said(tree)]
    throttle.set_duty(0)
    until(lambda: all(asleep(pid, mechanism) for pid in pids))
    throttle.set_duty(1)
    tree.process.stdin.write(b"\n")
    pids.append(said(tree))
    throttle.set_duty(0)
    until(lambda: all(asleep(pid, mechanism) for pid in pids))
    throttle.set_duty(1)
    until(lambda: not any(asleep(pid, mechanism) for pid in pids))
    until(lambda: sorted(tree.pids()) == sorted(pids))


def test_a_job_at_a_duty_sleeps_and_wakes_by_turns(throttle, start, mechanism):
    throttle.set_duty(0.5)
    pid = start("read go").process.pid
    for wanted in (True, False, True):
        until(lambda wanted=wanted: asleep(pid, mechanism) == wanted)


def test_sleep_is_not_run_time_and_a_job_may_have_its_own_duty(throttle, start, mechanism):
    throttle.set_duty(0)
    sleeper, worker = start("read go"), start("read go")
    until(lambda: asleep(sleeper.process.pid, mechanism) and asleep(worker.process.pid, mechanism))
    sleeper.pids()  # waits for the pacer to finish with it
    before = sleeper.run_seconds(), worker.run_seconds()
    worker.hold_at(1)
    until(lambda: worker.run_seconds() > before[1] + 0.05)
    assert sleeper.run_seconds() == before[0]
    assert not asleep(worker.process.pid, mechanism)
    worker.hold_at(None)
    until(lambda: asleep(worker.process.pid, mechanism))


@pytest.mark.parametrize("duty", [0, 1])
def test_kill_ends_the_whole_tree_and_no_other(start, duty):
    tree, other = start(f"{DAEMON}; read go"), start(f"{DAEMON}; read go")
    daemon, other_daemon = said(tree), said(other)
    tree.hold_at(duty)
    tree.kill()
    assert tree.process.wait(60) == -signal.SIGKILL
    until(lambda: gone(daemon))
    assert not gone(other_daemon)
    assert other.process.poll() is None


def test_a_tree_that_forks_without_end_is_killed(start):
    tree = start("for i in 1 2 3; do (echo 1; while :; do (sleep 600 &); done) & done; read go")
    said(tree)
    tree.kill()
    until(lambda: not tree.pids())


def test_a_child_wakes_though_its_parent_died_in_the_pause(throttle, start, mechanism):
    tree = start(f"{DAEMON}; read go")
    daemon = said(tree)
    tree.hold_at(0)
    until(lambda: asleep(daemon, mechanism))
    tree.process.kill()
    throttle.close()
    assert not asleep(daemon, mechanism)
    os.kill(daemon, signal.SIGKILL)


def test_a_job_with_threads_hears_a_signal_once(throttle):
    script = "import threading; threading.Thread(target=threading.Event().wait).start(); print(1, flush=True)"
    tree = throttle.start([sys.executable, "-Sc", script], **PIPES)
    said(tree)
    assert tree.pids() == [tree.process.pid]
    tree.signal(signal.SIGUSR1)
    assert tree.process.wait(60) == -signal.SIGUSR1


def test_low_priority_reaches_every_process(start):
    tree = start(f"{DAEMON}; read go", low_priority=True)
    assert [psutil.Process(pid).nice() for pid in (said(tree), tree.process.pid)] == [19, 19]


def test_low_priority_holds_before_the_program_can_fork(start):
    tree = start("read go", low_priority=True, preexec_fn=lambda: os.write(1, b"%d\n" % os.nice(0)))
    assert said(tree) == 19


def test_a_process_born_elsewhere_can_be_adopted(start, mechanism):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        tree = start("read go")
        tree.hold_at(0)
        assert not asleep(stranger.pid, mechanism)
        tree.adopt(stranger.pid)
        until(lambda: asleep(stranger.pid, mechanism))
        tree.kill()
        assert stranger.wait(60) == -signal.SIGKILL


def test_the_jobs_of_a_throttle_within_a_job_belong_to_it(start):
    inner = "from wattherd_scheduler.throttle import *; t = Throttle(1, 'signals').start(['sleep', '600'])"
    tree = start(f'{sys.executable} -c "{inner}; print(t.process.pid, flush=True); input()"')
    pid = said(tree)
    tree.kill()
    until(lambda: gone(pid))


OWNER = f"""
import sys
from wattherd_scheduler.throttle import Throttle
throttle = Throttle(1, sys.argv[1], kill_orphans=sys.argv[2] == "kill")
tree = throttle.start(["sh", "-c", {DAEMON!r}])
input()
tree.hold_at(0)
input()
"""


@pytest.mark.parametrize("orphans", ["wake", "kill"])
def test_nothing_stays_frozen_when_the_throttles_whole_group_is_killed(mechanism, orphans):
    with subprocess.Popen([sys.executable, "-c", OWNER, mechanism, orphans], **PIPES) as owner:
        daemon = int(owner.stdout.readline())
        owner.stdin.write(b"\n")
        until(lambda: asleep(daemon, mechanism))
        folder = mechanism != "signals" and cgroup_of(daemon, mechanism).parent
        os.killpg(owner.pid, signal.SIGKILL)
        if orphans == "wake":
            until(lambda: not asleep(daemon, mechanism))
            until(lambda: not folder or not folder.exists())
            assert not gone(daemon)
            os.kill(daemon, signal.SIGKILL)
        until(lambda: gone(daemon))


def test_a_guard_that_is_killed_is_replaced():
    def guards():
        shells = (each.info for each in psutil.process_iter(["pid", "environ"]))
        return {shell["pid"] for shell in shells if (shell["environ"] or {}).get("MARKS", "").startswith(prefix)}

    with Throttle(mechanism="signals") as throttle:
        prefix = f"{throttle._prefix}["
        (first,) = guards()
        os.kill(first, signal.SIGKILL)
        until(lambda: guards() - {first})
    until(lambda: not guards())


def test_a_command_that_cannot_start_leaves_no_mark_on_the_caller(throttle):
    before = proc.read_proc(os.getpid(), "limits")
    with pytest.raises(FileNotFoundError):
        throttle.start(["/no/such/program"])
    assert proc.read_proc(os.getpid(), "limits") == before


def test_without_a_cgroup_signals_are_used_unless_a_cgroup_was_asked_for(monkeypatch):
    monkeypatch.setattr(cgroups, "own_folder", lambda *_: None)
    with Throttle() as throttle:
        assert throttle.mechanism == "signals"
    with pytest.raises(ThrottleError, match="cgroup2 cannot be had"):
        Throttle(mechanism="cgroup2")


@pytest.mark.parametrize(
    ("mechanism", "own", "root", "expected"),
    [
        ("cgroup2", "0::/user.slice/a.scope", "/", "/sys/fs/cgroup/user.slice/a.scope"),
        ("cgroup2", "0::/docker/abc", "/docker/abc", "/sys/fs/cgroup"),
        ("cgroup2", "0::/other", "/docker/abc", None),
        ("cgroup1", "0::/a", "/", None),
        ("cgroup1", "7:cpu:/x\n6:freezer:/a", "/", "/v1/freezer/a"),
    ],
)
def test_the_own_cgroup_is_found_under_its_mount(mechanism, own, root, expected):
    mounts = (
        "30 25 0:27 / /v1/cpu rw - cgroup cgroup rw,cpu\n"
        "31 25 0:28 / /v1/freezer rw shared:4 - cgroup cgroup rw,freezer\n"
        f"32 25 0:29 {root} /sys/fs/cgroup rw - cgroup2 none rw\n"
    )
    assert cgroups.own_folder(mechanism, own, mounts) == expected


def test_the_package_suits_a_nodes_bare_python():
    own = (package.__name__, "wattherd_scheduler.util")
    for path in Path(package.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                assert name.split(".")[0] in sys.stdlib_module_names or name.startswith(own)
