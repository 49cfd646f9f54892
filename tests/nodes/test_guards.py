"""What keeps a node on. Every stop command here only makes a file."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.helpers import until
from wattherd_scheduler.system import Machine, logind, power
from wattherd_scheduler.system.activity import ProcessSample, UserSession, foreign_processes, load_cause, logind_logins
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.policy import NodePolicy

BOOT, LASTING = power.machine_marks()


def machine(**policy):
    made = Machine()
    made.configure(NodePolicy(**policy).to_json())
    return made


@pytest.mark.parametrize(
    "policy",
    [
        {"host_marks": [BOOT, "a container has another name"]},
        {"host_marks": ["it has rebooted since it was told", LASTING]},
        {"host_marks": []},
        {"host_marks": ["far", "away"], "local": True},
    ],
)
def test_the_hosts_own_machine_is_never_stopped(tmp_path, policy):
    own = machine(stop_command=f"touch {tmp_path}/stopped", **policy)
    for question in ("may_stop", "power_off"):
        with pytest.raises(NodeError, match="the machine that the host runs on"):
            own.answer(question, {})
    assert not (tmp_path / "stopped").exists()


def test_the_hosts_own_machine_is_not_even_vacated():
    assert machine(host_marks=[BOOT]).pinned([]) == "the host runs on it"
    assert machine(local=True).pinned([]) is None


def test_an_agent_that_was_told_nothing_stops_nothing():
    with pytest.raises(NodeError):
        Machine().answer("power_off", {})


def test_another_machine_runs_its_stop_command(tmp_path, monkeypatch):
    monkeypatch.setattr(power, "in_use_by", lambda _: "")
    monkeypatch.setattr(power, "release_own_inhibitor", lambda: None)
    machine(host_marks=["far"], stop_command=f"touch {tmp_path}/stopped").answer("power_off", {})
    assert (tmp_path / "stopped").exists()
    with pytest.raises(NodeError, match=r"failed \(Access denied\)"):
        machine(host_marks=["far"], stop_command="echo Access denied >&2; exit 1").answer("power_off", {})


def test_logind_sessions_of_people_are_told_from_the_rest():
    sessions = [
        "Name=gdm\nTTY=tty1\nType=wayland\nClass=greeter\nState=active",
        "Name=root\nType=tty\nClass=user\nState=active",
        "Name=root\nTTY=\nType=unspecified\nClass=manager-early\nState=active",
        "Name=eve\nTTY=pts/99\nType=tty\nClass=user\nState=closing",
        "Name=ann\nTTY=tty2\nType=wayland\nClass=user\nState=active\nIdleHint=yes\nIdleSinceHint=400000000",
        "Name=bob\nTTY=pts/9999\nType=tty\nClass=user\nState=active\nIdleHint=no\nIdleSinceHint=0\n",
    ]
    found = list(logind_logins("\n\n".join(sessions), now=1000))
    assert found == [UserSession("ann", "the desktop", 400), UserSession("bob", "pts/9999", 1000)]


def seconds(**used):
    """A shell that is process 10, and its child that is 11."""
    pids = {"bash": (10, 1), "matlab": (11, 10)}
    return {pids[name][0]: ProcessSample(name, pids[name][1], 10, time) for name, time in used.items()}


@pytest.mark.parametrize(
    ("before", "after", "culprit"),
    [
        (seconds(bash=1, matlab=500), seconds(bash=1, matlab=529), "matlab"),
        (seconds(bash=1), seconds(bash=1, matlab=20), "matlab"),
        (seconds(bash=1), seconds(bash=28), "bash"),  # many short children, as under make
        (seconds(bash=1, matlab=500), seconds(bash=1, matlab=503), ""),
        (seconds(bash=1, matlab=500), seconds(bash=502), ""),  # an old child has ended, and its time is the shell's
        ({}, {}, ""),
    ],
)
def test_foreign_load_is_what_others_used_lately(before, after, culprit):
    assert load_cause(before, after, 30, 0.5).partition(",")[0] == culprit


def test_a_jobs_processes_are_not_foreign_however_they_have_strayed():
    def start(**environment):
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True, env=environment)

    with start() as stranger, start() as in_session, start(WATTHERD_NODE="pc1") as marked:
        started = {stranger.pid, in_session.pid, marked.pid}
        until(lambda: Path(f"/proc/{marked.pid}/environ").read_bytes(), "the program to be loaded")
        assert foreign_processes(agent=-1, sessions=[in_session.pid]).keys() & started == {stranger.pid}
        assert not foreign_processes(agent=os.getpid(), sessions=[]).keys() & started


def test_a_question_from_a_newer_host_is_refused():
    with pytest.raises(NodeError, match="has an agent too old"):
        machine().answer("riddle", {})


def test_what_logind_denies_an_agent_that_is_not_root_is_told(monkeypatch):
    answers = {"CanPowerOff": ["challenge"], "CanSuspend": ["yes"], "KillUserProcesses": True, "RemoveIPC": False}
    monkeypatch.setattr(logind, "_ask", lambda verb, member: answers[member])
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    polkit, killed = logind.setting_troubles("systemctl poweroff")
    assert ("polkit rule" in polkit, "KillExcludeUsers" in killed) == (True, True)
    assert list(logind.setting_troubles("systemctl suspend")) == [killed]


def test_the_inhibitor_outlasts_a_gap_between_tasks_and_no_more(monkeypatch, tmp_path):
    held = tmp_path / "held"
    monkeypatch.setattr(logind, "has_systemd", lambda: True)
    monkeypatch.setattr(logind, "_INHIBIT", ("sh", "-c", f"touch {held}; cat; rm {held}"))
    inhibitor = logind.SleepInhibitor()
    inhibitor.update(True, now=0)
    until(held.exists)
    inhibitor.update(False, now=logind.LINGER_SECONDS - 1)
    assert held.exists()
    inhibitor.update(False, now=logind.LINGER_SECONDS)
    assert not held.exists()
