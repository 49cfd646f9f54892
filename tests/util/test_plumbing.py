"""Atomic writes, back-off, and commands with a deadline."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.helpers import until
from wattherd_scheduler.util.backoff import backoff_delay
from wattherd_scheduler.util.commands import OutputTooLargeError, run_command
from wattherd_scheduler.util.files import atomic_writer, write_atomically


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "state"
    write_atomically(path, b"old")

    def write_half():
        with atomic_writer(path) as file:
            file.write(b"half")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_a_file_gets_its_mode_or_keeps_the_one_it_has(tmp_path):
    path = tmp_path / "state"
    write_atomically(path, b"", mode=0o640, keep_permissions=True)
    write_atomically(path, b"", mode=0o600, keep_permissions=True)
    assert path.stat().st_mode & 0o777 == 0o640
    write_atomically(path, b"", mode=0o600)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("durable", "expected"), [(False, [False]), (True, [False, True])])
def test_a_durable_write_syncs_the_folder_after_the_file(tmp_path, monkeypatch, durable, expected):
    is_folder = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: is_folder.append(os.path.isdir(descriptor)))
    write_atomically(tmp_path / "state", b"new", durable=durable)
    assert is_folder == expected


def test_the_delay_doubles_up_to_its_ceiling():
    assert [backoff_delay(n, 30, 200) for n in (-1, 0, 1, 2, 3, 10**6)] == [30, 30, 60, 120, 200, 200]


def test_a_command_reads_and_prints_more_than_a_pipe_holds():
    text = os.urandom(1 << 20)
    done = run_command(["sh", "-c", "cat; echo oops >&2; exit 3"], 30, stdin=text)
    assert (done.returncode, done.stdout, done.stderr) == (3, text, b"oops\n")
    assert run_command(["true"], 30, stdin=text).returncode == 0


def test_a_late_command_is_killed_with_its_children(tmp_path):
    with pytest.raises(subprocess.TimeoutExpired):
        run_command(["sh", "-c", "sleep 60 & echo $! > pid; wait"], 2, cwd=tmp_path)
    command_line = Path("/proc", (tmp_path / "pid").read_text().strip(), "cmdline")
    until(lambda: not command_line.exists() or not command_line.read_bytes())


def test_endless_output_is_refused():
    with pytest.raises(OutputTooLargeError):
        run_command(["yes"], 30, max_output_bytes=1000)


def test_with_an_output_file_a_background_program_does_not_hold_the_command_up(tmp_path):
    began = time.monotonic()
    with (tmp_path / "output").open("wb") as output:
        assert run_command(["sh", "-c", "sleep 5 & echo started"], 4, output=output).returncode == 0
    assert time.monotonic() - began < 4
    assert (tmp_path / "output").read_text() == "started\n"
