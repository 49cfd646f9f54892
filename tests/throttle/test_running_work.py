"""`wattherd throttle` on work that it did not start. Every process and cgroup here is the test's own."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.helpers import WATTHERD, until, wattherd
from tests.throttle.rig import asleep, cgroup_of
from tests.throttle.service import FREEZERS, Service
from wattherd_scheduler.throttle import ThrottleError, marks
from wattherd_scheduler.throttle.attach import attached
from wattherd_scheduler.throttle.governor import ForeignCgroup, Governor
from wattherd_scheduler.throttle.targets import find_cgroup
from wattherd_scheduler.util.target_names import is_target


@pytest.fixture
def shell():
    """A shell with a child, which starts another for each line that it is sent."""
    script = "sleep 600 & while read line; do sleep 600 & done"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as process:
        until(psutil.Process(process.pid).children, "the shell's child")
        yield process
        os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(params=FREEZERS)
def service(request, tmp_path, monkeypatch):
    with Service(request.param, tmp_path) as made:
        monkeypatch.setenv("PATH", made.path)
        yield made


def family(process):
    return [process.pid, *(child.pid for child in psutil.Process(process.pid).children())]


def test_a_running_tree_is_held_with_its_later_children_and_left_as_it_was(shell, mechanism):
    before = Path(f"/proc/{shell.pid}/cgroup").read_text()
    with attached(shell.pid, 0.05, mechanism) as pids:
        shell.stdin.write(b"\n")
        until(lambda: len(pids()) == 3, "the new child to be found")
        until(lambda: all(asleep(pid, mechanism) for pid in family(shell)), "all three to sleep")
        with pytest.raises(ThrottleError, match="held already"), attached(shell.pid, 0.5):
            pass
    assert len(family(shell)) == 3
    for pid in family(shell):
        assert not asleep(pid, mechanism)
        assert Path(f"/proc/{pid}/cgroup").read_text() == before
        assert resource.prlimit(pid, marks.RLIMIT_LOCKS)[0] == resource.RLIM_INFINITY


def test_a_process_stays_in_its_service_and_wakes_when_the_command_is_killed(service):
    pid, kind = service.process.pid, service.mechanism
    with subprocess.Popen([*WATTHERD, "throttle", "--duty=0.001", f"--mechanism={kind}", f"--pid={pid}"]) as command:
        until(lambda: asleep(pid, kind), "the process to sleep")
        assert service.folder in cgroup_of(pid, kind).parents
        command.kill()
    until(lambda: cgroup_of(pid, kind) == service.folder and not asleep(pid, kind), "the process to be let go")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_unit_is_held_until_the_command_ends_however_it_does(service, shell, ending):
    with subprocess.Popen([*WATTHERD, "throttle", "--duty=0.001", "--unit=render"], stderr=subprocess.PIPE) as command:
        assert b"Holding render.service" in command.stderr.readline()
        until(service.is_asleep, "the unit to sleep")
        assert not asleep(shell.pid, service.mechanism)
        command.send_signal(ending)
    until(lambda: not service.is_asleep(), "the unit to wake")
    assert command.returncode == (0 if ending == signal.SIGINT else -ending)


def test_every_way_of_naming_finds_the_cgroup(service):
    names = ["render.service", "docker:render", service.name, str(service.folder)]
    assert {find_cgroup(name) for name in names} == {str(service.folder)}
    assert find_cgroup("stopped.service") is find_cgroup("/no-such-cgroup") is None
    for name, words in (("typo.service", "no unit typo.service"), ("docker:typo", "No such container")):
        with pytest.raises(ThrottleError, match=words):
            find_cgroup(name)
    with pytest.raises(ThrottleError, match="holds wattherd itself"):
        find_cgroup(f"{service.folder.parent}/")


def test_a_cgroup_that_someone_else_froze_stays_frozen(service):
    theirs, ours = ForeignCgroup(str(service.folder)), ForeignCgroup(str(service.folder))
    theirs.switch(False), ours.switch(False), ours.switch(True)
    until(service.is_asleep, "it to be frozen still")


def test_a_target_that_is_no_longer_named_is_woken(service):
    with Governor(0.0) as governor:
        governor.govern([service.name, "typo.service"])
        until(service.is_asleep, "the cgroup to sleep")
        assert (governor.pids(), len(governor.faults)) == ([service.process.pid], 1)
        governor.govern([])
        assert not service.is_asleep()


def test_a_cgroup_with_no_freezer_is_held_by_signals(shell, tmp_path):
    (tmp_path / "cgroup.procs").write_text(f"{shell.pid}\n")
    cgroup = ForeignCgroup(str(tmp_path))
    cgroup.switch(False)
    until(lambda: asleep(shell.pid, "signals"), "the shell to stop")
    cgroup.switch(True)
    until(lambda: not asleep(shell.pid, "signals"), "the shell to go on")


@pytest.mark.parametrize("name", ["/", "/a/../..", "ollama", "-H.service", "docker:--help", "a.service\n/", ""])
def test_a_name_that_could_mean_anything_else_is_none(name):
    assert not is_target(name)


def test_a_process_that_is_gone_or_holds_the_command_itself_is_refused():
    with subprocess.Popen(["true"]) as ended:
        pass
    with pytest.raises(ThrottleError, match="there is no process"), attached(ended.pid, 1.0):
        pass
    with pytest.raises(ThrottleError, match="would stop itself"), attached(os.getpid(), 1.0):
        pass
    assert "in one way" in wattherd("throttle", "--duty=1", f"--pid={ended.pid}", "true").stderr
