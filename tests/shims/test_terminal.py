"""`wattherd shell` and `srun --pty`, used from a real terminal."""

import os
import signal
import termios

import pytest

from tests.helpers import WATTHERD, until
from tests.host.rig import SITE, Rig
from tests.shims.window import Window
from wattherd.client.http import Client, HostRefused
from wattherd.web.auth.accounts import Accounts
from wattherd_scheduler.agent.pty import Pty
from wattherd_scheduler.protocol.terminal import TerminalRequest

BASH = ("bash", "--norc", "--noprofile")
LOOP = "while :; do sleep 0.05; done"
OPENED = r"job (\d+) has a terminal on (pc\d)"


def shell(rig, folder, *words, **variables):
    return Window([*WATTHERD, "shell", *words], cwd=folder, env={**rig.env, "TERM": "dumb", **variables})


def test_it_has_the_size_the_keys_and_the_status_of_a_terminal(rig, tmp_path):
    with Window([rig.slurm.bin / "srun", "-c2", "--pty", *BASH], cwd=tmp_path, env=rig.slurm.env) as window:
        id = window.expect(OPENED)[1]
        window.type("echo $PWD $SLURM_CPUS_PER_TASK $(stty size </dev/tty)\r")
        window.expect(f"{tmp_path} 2 30 100")
        window.type(f"sh -c 'trap \"stty size\" WINCH; echo be$((0))gun; {LOOP}'\r")
        window.expect("be0gun")
        window.resize(41, 133)
        window.expect("41 133")
        window.type("\x03")
        window.expect(r"\^C")
        window.type("echo status $?; seq 30000; exit 7\r")
        window.expect("status 130")
        assert window.status() == 7
        assert "".join(f"{n}\r\n" for n in range(1, 30001)) in window.shown
        assert termios.tcgetattr(window.slave) == window.modes
    assert rig.client.get(f"/api/jobs/{id}/log")["text"] == ""
    assert "wattherd shell" in rig.wattherd("requeue", id).stderr


def test_a_terminal_may_span_nodes_and_take_its_input_from_a_pipe(rig, tmp_path):
    done = rig.slurm("srun", "-N2", "--pty", "sh", input="srun printenv SLURMD_NODENAME | sort\n", cwd=tmp_path)
    assert "pc1\npc2\n" in done.stdout


@pytest.mark.parametrize("keys", ["echo $((6 * 7))\n", "echo $((6 * 7))\nsleep 0.5\n"])
def test_a_line_editor_that_starts_after_the_input_has_ended_sees_the_end(rig, tmp_path, keys):
    done = rig.wattherd("shell", "sh", "-c", "sleep 0.5; exec bash --norc", input=keys, cwd=tmp_path)
    assert done.returncode == 0
    assert "42" in done.stdout


def test_only_its_owner_attaches_and_takes_it_from_the_other_window(rig, tmp_path):
    accounts = Accounts(rig.data)
    accounts.add("boss", "manager")
    with shell(rig, tmp_path, HOME="/Users/ada", LAPTOP="yes") as first:
        id = first.expect(OPENED)[1]
        first.expect("does not share your files")
        first.type("word=kept$LAPTOP; echo $word.\r")
        first.expect(r"kept\.")
        with pytest.raises(HostRefused, match="Only its owner can"):
            Client(rig.url, accounts.issue("boss", "token")).post(f"/api/jobs/{id}/terminal", {"client": "x"})
        with shell(rig, tmp_path, "--attach", id) as second:
            second.expect(OPENED)
            first.expect("moved to another window")
            second.type(f"sh -c 'trap \"touch hung-up; exit\" HUP; echo $0.; {LOOP}' $word\r")
            second.expect(r"kept\.")
            second.type("\r~.")
            second.expect(f"job {id} was cancelled")
    until((tmp_path / "hung-up").exists, "the hang-up")


@pytest.mark.service
def test_it_waits_for_power_outlives_its_host_and_is_warned_of_its_nodes_stop(tmp_path):
    with Rig(tmp_path, SITE.replace("pc[1-2]", "pc1")) as rig:
        rig.client.post("/api/nodes/pc1/hold", {"state": "off"})
        with shell(rig, tmp_path, *BASH) as window:
            window.expect(r"job 1 is queued: pc1: .*off")
            rig.wattherd("node", "auto", "pc1")
            window.expect(OPENED)
            rig.stop(signal.SIGKILL)
            window.type("echo once >>typed; echo $((6*7))\r")
            window.expect("keeps trying")
            rig.start()
            window.expect(r"\b42\r")
            rig.until(lambda status: status["nodes"][0]["state"] == "running")
            rig.client.post("/api/nodes/pc1/hold", {"state": "off"})
            window.expect(r"pc1 stops in \d+ s")
            window.type("echo saved >>typed\r")
            window.expect("pc1 was stopped")
            assert window.status() == 1
    assert (tmp_path / "typed").read_text() == "once\nsaved\n"


def test_a_request_that_is_sent_twice_types_once_and_skips_no_output():
    pty = Pty((24, 80), os.geteuid())

    def ask(typed, offset, data=b""):
        return pty.serve(TerminalRequest("1", 0, 0, "ada", typed, offset, None, 5.0, data))

    assert [ask(0, None, b"a").typed, ask(0, None, b"a").typed] == [1, 1]
    assert [ask(0, 0).data, ask(0, 0).data] == [b"a", b"a"]
    assert ask(0, None, b"ab").typed == 2
    assert ask(0, 1).data == b"b"
    pty.close()
