"""Today's host goes on from the release's data folder, with the release's agents, boards and clients."""

import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.helpers import until
from tests.released.lab import SITE, TODAY, Lab, site_with_board

pytestmark = pytest.mark.released

# Each job adds its name to the file `starts`, so one that runs twice shows.
RUNS_UNTIL = 'echo "$0" >> starts; echo before; until [ -e "$0.go" ]; do sleep 0.05; done; echo after; : > "$0.end"'
SUBMIT_FUNCTIONS = """
import json
from wattherd import Executor

def noted(name, value):
    with open("starts", "a") as starts:
        print(name, file=starts)
    return value

def count(state=None):
    yield 1, 0.5
    return noted("generator", "counted")

def fail():
    raise KeyError(noted("failure", "as planned"))

finished = Executor(nodes="pc2").submit(noted, "finished", {"a": 1})
finished.result()
cluster = Executor(nodes="pc1")
futures = [
    finished,
    cluster.submit(noted, "function", value=42),
    cluster.submit(count),
    cluster.submit_all(noted, ["first", "second"], [1, 2]),
    cluster.divide(lambda part: noted("range", list(part)), 1),
    cluster.submit(fail),
]
print(json.dumps([future.id for future in futures]))
"""
PRINT_RESULTS = """
import sys
from wattherd import Executor

for future in map(Executor().future, sys.argv[1:]):
    print(repr(future.exception() or future.result()))
"""
USE_EXECUTOR = """
import os
from wattherd import Executor, TaskFailed

def count(state=None):
    yield 1, 0.5
    return "counted"

with Executor() as cluster:
    print(list(cluster.map(abs, [-1, -2, -3], chunksize=2)), cluster.submit(count).result())
    print(cluster.submit_all(pow, [2, 3], [2, 2]).result(), sum(cluster.divide(sum, 10).result()))
    failed = cluster.submit(int, "x")
    print(type(failed.exception()).__name__, failed.status()["state"])
    print(isinstance(cluster.submit(os._exit, 3).exception(), TaskFailed))
"""


def agent_pid(lab, node):
    """An installed agent's systemd unit names this file too."""
    return int((lab.data / "agents" / node / "private" / "agent.lock").read_text())


def agent_program(lab, node):
    words = Path(f"/proc/{agent_pid(lab, node)}/cmdline").read_text().split("\0")
    return next(word for word in words if word.endswith(".pyz"))


def is_from(release, program):
    with zipfile.ZipFile(program) as archive:
        names = [name for name in archive.namelist() if name.startswith("wattherd_scheduler/") and name.endswith(".py")]
        return names and all(archive.read(name) == (release.tree / "scheduler" / name).read_bytes() for name in names)


def test_todays_host_takes_over_from_a_killed_release_and_every_job_ends_once(tmp_path, release):
    with Lab(tmp_path, site_with_board(), release.python) as lab, lab.board():
        lab.api("POST", "/api/users", {"name": "ada", "role": "user"})
        token = lab.cli("user", "token", "ada").strip()
        lab.api("POST", "/api/nodes/pc[1-2]/hold", {"state": "on"})
        lab.api("POST", "/api/overrides", {"kind": "cap", "watts": 2000, "minutes": 60, "note": "from before"})

        def submit(node, script, name):
            job = {"command": ["sh", "-c", script, name], "nodes": node, "cores": 2, "folder": str(tmp_path)}
            return lab.api("POST", "/api/jobs", job, token=token)["id"]

        def await_output(id):
            lab.await_reply(f"/api/jobs/{id}/log", lambda log: log["text"])

        await_output(running := submit("pc1", RUNS_UNTIL, "running"))
        waiting = submit("pc1", 'echo "$0" | tee -a starts; exit 3', "waiting")
        functions = json.loads(lab.run("-c", SUBMIT_FUNCTIONS, token=token))
        await_output(unattended := submit("pc2", RUNS_UNTIL, "unattended"))
        assert {lab.api("GET", f"/api/jobs/{id}")["state"] for id in (waiting, *functions[1:])} == {"waiting"}
        assert is_from(release, agent_program(lab, "pc1"))
        agent, overrides = agent_pid(lab, "pc1"), lab.api("GET", "/api/overrides")

        lab.stop(signal.SIGKILL)
        (tmp_path / "unattended.go").touch()
        until((tmp_path / "unattended.end").exists, "a job to end while no host runs")
        lab.use(TODAY)
        lab.start()

        me = lab.api("GET", "/api/me", token=token)
        assert (me["name"], me["role"]) == ("ada", "user")
        kept = lab.api("GET", "/api/overrides")
        assert [{key: now[key] for key in before} for before, now in zip(overrides, kept, strict=True)] == overrides
        lab.await_job(unattended, "done")
        lab.await_reply("/api/status", lambda status: status["nodes"][0]["busy"])
        assert (lab.api("GET", f"/api/jobs/{running}")["state"], agent_pid(lab, "pc1")) == ("running", agent)

        (tmp_path / "running.go").touch()
        results = lab.run("-c", PRINT_RESULTS, *functions, token=token).splitlines()
        assert results == ["{'a': 1}", "42", "'counted'", "[1, 2]", "[[0]]", "KeyError('as planned')"]
        for id, state, exit_code, output in (
            (running, "done", 0, "before\nafter\n"),
            (unattended, "done", 0, "before\nafter\n"),
            (waiting, "failed", 3, "waiting\n"),
        ):
            job = lab.await_job(id, state)
            assert (job["owner"], job["exit_code"], job["restarts"]) == ("ada", exit_code, 0)
            assert lab.api("GET", f"/api/jobs/{id}/log")["text"] == output
        names = "failure finished first function generator range running second unattended waiting"
        assert " ".join(sorted((tmp_path / "starts").read_text().split())) == names

        lab.await_board()
        lab.api("POST", "/api/nodes/pc3/hold", {"state": "on"})
        lab.await_reply("/api/boards/rack1", lambda board: board["detail"].get("nodes", {}).get("pc3") == "running")
        lab.api("POST", "/api/nodes/pc3/hold", {"state": "off"})
        lab.await_reply("/api/status", lambda status: status["nodes"][2]["state"] == "stopped")
        assert "Traceback" not in lab.log


def test_the_released_commands_and_executor_work_with_todays_host(tmp_path, release):
    with Lab(tmp_path, SITE) as lab:

        def old(*arguments, **options):
            return lab.cli(*arguments, python=release.python, token=lab.token, **options)

        assert "pc1 is running" in old("node", "on", "pc1", "--wait")
        (tmp_path / "in").write_text("an input\n")
        array = old(
            "submit", "--array=1-2", "--send=in", "--fetch=out", "--wrap", "echo {} | cat in - | tee out"
        ).strip()
        old("wait", array, "--into", "fetched")
        assert (tmp_path / "fetched" / "2" / "out").read_text() == old("logs", f"{array}_2") == "an input\n2\n"
        assert old("submit", "--follow", "--wrap", "echo followed; exit 3", status=3).endswith("followed\n")
        endless = old("submit", "--name", "endless", "--", "sleep", "600").strip()
        assert "endless" in old("jobs")
        assert "sleep 600" in old("jobs", endless)
        old("cancel", endless)
        lab.await_job(endless, "cancelled")
        assert "pc1" in old("status")
        printed = lab.run("-c", USE_EXECUTOR, python=release.python, token=lab.token)
        assert printed.splitlines() == ["[1, 2, 3] counted", "[4, 9] 45", "ValueError failed", "True"]


def test_todays_agent_starts_as_the_released_systemd_unit_starts_it(tmp_path):
    """The unit stays on the node, and the host puts each new agent behind the link that it names."""
    with Lab(tmp_path, SITE) as lab:
        lab.api("POST", "/api/nodes/pc1/hold", {"state": "on"})
        lab.await_reply("/api/status", lambda status: status["nodes"][0]["state"] == "running")
        folder = lab.data / "agents" / "pc2"
        command = [sys.executable, "-IS", agent_program(lab, "pc1"), "serve", "--node", "pc2", "--folder", folder]
        with subprocess.Popen(command, cwd="/") as agent:
            try:
                lock = folder / "private" / "agent.lock"
                until(lambda: lock.exists() and lock.read_text(), "the agent to take its lock")
                job = lab.api("POST", "/api/jobs", {"command": ["true"], "nodes": "pc2"})
                assert lab.await_job(job["id"], "done")["node"] == "pc2"
                assert agent_pid(lab, "pc2") == agent.pid
            finally:
                agent.terminate()
