"""The host as a system's service: its unit, its watchdog, its log, a full disk, and the shell's completion."""

import json
import logging
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.helpers import need, until, wattherd
from tests.host.rig import SITE, Rig
from wattherd.common.logs import logged
from wattherd.rpc import control_client
from wattherd.server import systemd
from wattherd.store import folder

NOBODY = 65534


def setting(unit, name):
    [value] = [line.partition("=")[2] for line in unit.splitlines() if line.startswith(f"{name}=")]
    return value


@pytest.mark.service
@pytest.mark.parametrize("data", ["/var/lib/wattherd", '/srv/lab 100% "$HOME"\\data'])
def test_systemd_accepts_the_unit_and_reads_each_path_as_it_was_given(tmp_path, data):
    unit = tmp_path / "wattherd.service"
    unit.write_text(wattherd("service", "--data", data, "--listen", "[::]:8080").stdout)
    verify = [need("systemd-analyze"), "verify", "--man=no", "--recursive-errors=no", unit]
    done = subprocess.run(verify, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    debug = {**os.environ, "SYSTEMD_LOG_LEVEL": "debug"}
    dump = subprocess.run(verify, capture_output=True, text=True, env=debug, check=True).stdout
    read = dict(line.strip().partition(": ")[::2] for line in dump.splitlines())
    assert (read["User"], read["Type"], read["WatchdogSec"]) == ("wattherd", "notify", "30s")
    command = shlex.split(read["Command Line"].replace("\\$\\$", "$"))
    assert command[-4:] == ["--data", data, "--listen", "[::]:8080"]


@pytest.mark.parametrize("flags", [("--user", "a\nUser=root"), ("--listen", "everyone")])
def test_no_unit_is_printed_that_could_not_start(flags):
    done = wattherd("service", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert flags[0] in done.stderr


@pytest.fixture
def ordinary():
    """A folder of an ordinary user, and the command that runs Python as that user."""
    with tempfile.TemporaryDirectory() as name:
        if os.geteuid():
            yield Path(name), [sys.executable]
            return
        os.chown(name, NOBODY, NOBODY)
        prefix = [need("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--no-new-privs", "env"]
        prefix.append(
            "PYTHONPATH=" + os.pathsep.join(path for path in sys.path if not path.startswith(sys.base_prefix))
        )
        for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
            if not subprocess.run([*prefix, python, "-c", "import wattherd.cli"], capture_output=True).returncode:
                yield Path(name), [*prefix, python]
                return
        pytest.skip("needs a Python and a checkout that an ordinary user can read")


@pytest.mark.service
def test_an_ordinary_users_host_feeds_the_watchdog_only_while_control_turns(ordinary):
    home, python = ordinary
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(home / "notify"))
        (home / "notify").chmod(0o666)
        manager.settimeout(60)
        rig = Rig(home, SITE, prefix=["env", f"NOTIFY_SOCKET={home / 'notify'}", "WATCHDOG_USEC=400000"])
        rig.site_path.chmod(0o644)
        unit = json.loads(rig.wattherd("service", "--site", rig.site_path, "--data", rig.data, "--json").stdout)["unit"]
        assert shlex.split(setting(unit, "ExecStart"))[1:-1] == [str(word) for word in rig.command[1:-1]]
        rig.program = [*python, "-m", "wattherd"]
        with rig:
            ready, watchdog, status = manager.recv(4096).decode().split("\n")
            assert (ready, watchdog) == ("READY=1", "WATCHDOG=1")
            assert status.endswith("0 of 2 nodes running")
            job = rig.wattherd("submit", "--follow", "--", "sh", "-c", "id -u", cwd=home)
            assert job.stdout.split()[-1] == str(home.stat().st_uid), job.stderr
            control = psutil.Process(rig.process.pid)
            agents = [child for child in control.children() if "--listen" not in child.cmdline()]
            assert agents
            assert not any("NOTIFY_SOCKET" in agent.environ() for agent in agents)

            control.suspend()
            try:
                manager.settimeout(2)
                until(lambda: not hears(manager), "the watchdog to go hungry", 4 * control_client.HEALTHY_SECONDS)
            finally:
                control.resume()
            until(lambda: hears(manager), "the watchdog to be fed again")


def hears(manager):
    try:
        return manager.recv(4096)
    except TimeoutError:
        return None


def test_a_manager_on_an_abstract_socket_is_told_and_one_that_is_gone_does_no_harm(monkeypatch):
    name = f"wattherd-test-{os.getpid()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    manager = systemd.SystemdNotifier()
    assert "NOTIFY_SOCKET" not in os.environ
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        assert manager.is_due()
        manager.notify("all is well")
        assert listener.recv(4096).endswith(b"STATUS=all is well")
    manager.notify("nobody hears this")
    assert not systemd.SystemdNotifier().is_due()


def test_the_journal_gets_a_priority_for_each_line_and_no_second_time(capfd, monkeypatch):
    stream = os.fstat(sys.stderr.fileno())
    monkeypatch.setenv("JOURNAL_STREAM", f"{stream.st_dev}:{stream.st_ino}")
    with logged(verbose=False):
        logging.getLogger("wattherd.test").warning("The meter is silent.")
        logging.getLogger("wattherd.test").error("It broke.", exc_info=ValueError("why"))
    assert capfd.readouterr().err.splitlines() == ["<4>The meter is silent.", "<3>It broke.", "<3>ValueError: why"]


def test_only_what_a_crash_left_half_written_is_swept(tmp_path):
    kept = {".bashrc", ".git", "token", "memory.json", ".site.toml.swp"}
    drafts = (".token.abcdefgh", ".url.0123456789ab.part")
    for name in (*kept, folder.RESERVE, ".upload-k3j_x9ab", ".memory.json.0a1b2c3d", *drafts):
        (tmp_path / name).touch()
    folder.sweep(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == kept


@pytest.mark.parametrize(("total", "free", "is_low"), [(8e9, 3e8, True), (8e9, 5e8, False), (4e12, 2e9, False)])
def test_a_disk_that_runs_low_is_an_alarm(tmp_path, monkeypatch, total, free, is_low):
    monkeypatch.setattr(folder.shutil, "disk_usage", lambda _: (total, total - free, free))
    watch = folder.DiskMonitor(tmp_path)
    watch.tick()
    assert [f"has {free / 1e6:.0f} MB left" in alarm.text for alarm in watch.alarms()] == [True] * is_low


@pytest.mark.parametrize(("typed", "offered"), [("ba", "backup"), ("serve --dr", "--dry-run")])
def test_bash_completes_commands_and_options(typed, offered):
    script = f"""
        eval "$(wattherd completion bash)"
        COMP_WORDS=(wattherd {typed}) COMP_CWORD={len(typed.split())}
        _wattherd_completion wattherd
        echo "${{COMPREPLY[@]}}"
    """
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=env).stdout.split() == [offered]
