"""Real CRIU, on processes of the test's own."""

import os
import signal
import subprocess

import pytest

from tests.helpers import need, until
from tests.nodes.lab import PYTHON
from wattherd_scheduler.system import Machine, criu
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.policy import NodePolicy

pytestmark = pytest.mark.ssh

COUNTER = """
import os, sys, time
secret, n = os.urandom(4).hex(), 0
while not os.path.exists("enough"):
    n += 1
    print(secret, n, time.monotonic(), flush=True)
    time.sleep(0.01)
"""


@pytest.fixture
def policy():
    if os.geteuid():
        pytest.skip("needs root, for CRIU")
    return NodePolicy(criu=need("criu"), allow_root=True)


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*command):
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **quiet))
        return started[-1]

    yield start
    (tmp_path / "enough").touch()
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


def test_a_tree_goes_on_where_it_was_after_each_of_three_moves(tmp_path, policy, start):
    keeper = start("sh", "-c", f'"{PYTHON}" -c "$0" | cat; exit 7', COUNTER)
    pid, output, lines = keeper.pid, keeper.stdout, []
    for move in range(3):
        lines.append(output.readline())
        if move == 1:
            os.killpg(pid, signal.SIGSTOP)  # as the throttle may have left it
        (image := tmp_path / f"image{move}").mkdir()
        criu.dump(pid, str(image), policy, 60)
        keeper.wait(60)
        with output:
            lines += output.readlines()
        reader, writer = os.pipe()
        pid, keeper = criu.restore(str(image), writer, policy, 60)
        os.close(writer)
        output = os.fdopen(reader, "rb")
        assert os.getsid(pid) == pid
    lines.append(output.readline())
    (tmp_path / "enough").touch()
    assert keeper.wait(60) == 7
    output.close()
    lines = b"".join(lines).splitlines()  # a move can fall in the middle of a line
    secrets, numbers, clocks = zip(*(line.split() for line in lines), strict=True)
    assert len(set(secrets)) == 1
    assert list(map(int, numbers)) == list(range(1, len(lines) + 1))
    assert sorted(clocks, key=float) == list(clocks)


def test_a_restored_trees_namespace_outlasts_the_dump_that_ends_the_tree(tmp_path, policy, start):
    """A shell stands in for CRIU, which enters the namespace and has work left after it has killed the tree."""
    first = start("sleep", "600")
    criu.dump(first.pid, str(tmp_path), policy, 60)
    first.wait(60)
    with open(os.devnull, "wb") as sink:
        pid, keeper = criu.restore(str(tmp_path), sink.fileno(), policy, 60)
    enter = ["nsenter", f"--target={pid}", "--pid", "--mount", "sh", "-c", "echo in; read -r _; sh -c 'echo out'"]
    with subprocess.Popen(enter, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guest:
        guest.stdout.readline()
        os.kill(pid, signal.SIGKILL)
        until(lambda: not os.path.exists(f"/proc/{pid}"), "the tree to end")
        with pytest.raises(subprocess.TimeoutExpired):
            keeper.wait(0.2)
        assert guest.communicate(b"\n", timeout=60)[0] == b"out\n"
    assert keeper.wait(60) == 128 + signal.SIGKILL


def test_a_process_that_cannot_be_saved_runs_on(tmp_path, policy, start):
    connected = (
        "import socket\ns = socket.create_server(('127.0.0.1', 0))\nc = socket.create_connection(s.getsockname())"
    )
    job = start(PYTHON, "-c", connected + COUNTER)
    job.stdout.readline()
    with pytest.raises(NodeError, match="could not save the process with CRIU"):
        criu.dump(job.pid, str(tmp_path), policy, 60)
    with pytest.raises(NodeError, match="incomplete"):
        criu.restore(str(tmp_path), 1, policy, 60)
    (tmp_path / "enough").touch()
    assert job.wait(60) == 0


def test_a_file_that_the_new_node_lacks_is_named(tmp_path, policy, start):
    job = start("sh", "-c", "exec 3> results.txt; echo ready; exec sleep 600")
    job.stdout.readline()
    criu.dump(job.pid, str(tmp_path), policy, 60)
    (tmp_path / "results.txt").unlink()
    with pytest.raises(NodeError, match=r"could not restore.*results\.txt"):
        criu.restore(str(tmp_path), job.stdout.fileno(), policy, 60)


def test_killing_the_keeper_ends_the_tree(tmp_path, policy, start):
    job = start("sh", "-c", "echo ready; sleep 600")
    job.stdout.readline()
    criu.dump(job.pid, str(tmp_path), policy, 60)
    reader, writer = os.pipe()
    pid, keeper = criu.restore(str(tmp_path), writer, policy, 60)
    keeper.kill()
    keeper.wait()
    until(lambda: not os.path.exists(f"/proc/{pid}"), "the tree to end")
    os.close(reader)
    os.close(writer)


def test_a_machine_knows_by_trying_whether_it_can_move_processes(policy):
    machine = Machine()
    for program, works in (
        (policy.criu, True),
        ("true", False),
        ("false", False),
        ("no-such-criu", False),
        ("", False),
    ):
        machine.configure(policy._replace(criu=program).to_json())
        assert machine.can_dump() is works, program
