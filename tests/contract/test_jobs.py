"""What researchers see of their jobs, whichever engine runs them."""

import json
import signal
import sys
import urllib.request

import pytest

from tests.helpers import ROOT, until
from wattherd import Executor
from wattherd.client.http import Client
from wattherd.errors import UserError


def submit(rig, *command, client=None, **fields):
    return (client or rig.client).post("/api/jobs", {"command": command, "folder": "/", **fields})["id"]


def ended(rig, id):
    return until(lambda: (job := rig.client.get(f"/api/jobs/{id}", {"wait": 20}))["ended"] and job, f"job {id} to end")


def log(rig, id):
    return rig.client.get(f"/api/jobs/{id}/log", {"wait": 1})["text"]


def test_a_job_runs_in_the_callers_folder_and_environment_and_gives_its_status(run, tmp_path):
    script = 'pwd; echo "$COLOUR $WATTHERD_JOB_ID $WATTHERD_NODE $WATTHERD_RESTART_COUNT" >&2; exit 3'
    id = run("submit", "-w", "pc2", "sh", "-c", script, env={"COLOUR": "a, b\nc"}).stdout.strip()
    job = json.loads(run("wait", id, "--json", status=3).stdout)
    assert (job["state"], job["owner"], job["name"], job["node"], job["exit_code"]) == (
        "failed",
        "host",
        "sh",
        "pc2",
        3,
    )
    assert run("logs", id).stdout == f"{tmp_path}\na, b\nc {id} pc2 0\n"


def test_a_running_job_is_listed_shown_on_the_page_and_cancelled_with_its_dependant(rig, run):
    first = submit(rig, "sh", "-c", "echo begun; sleep 600", name="<b>slow|one")
    second, third = submit(rig, "true", after_ok=[first]), submit(rig, "true", after_any=[first])
    until(lambda: log(rig, first) == "begun\n" and rig.client.get(f"/api/jobs/{first}")["state"] == "running")
    until(lambda: f"job {first}" in rig.client.get(f"/api/jobs/{second}")["why"])
    rows = {line.split()[0]: line for line in run("jobs").stdout.splitlines()}
    assert "running" in rows[first]
    assert "waiting" in rows[second]
    for path in ("/jobs", f"/jobs/{first}"):
        request = urllib.request.Request(rig.url + path, headers={"Authorization": f"Bearer {rig.tokens['ada']}"})
        with urllib.request.urlopen(request, timeout=60) as page:
            assert "&lt;b&gt;slow|one" in page.read().decode()
    assert run("cancel", first).stdout == f"Job {first} is cancelled.\n"
    assert [ended(rig, id)["state"] for id in (first, second, third)] == ["cancelled", "cancelled", "done"]
    assert ended(rig, first)["exit_code"] == 143
    assert ended(rig, submit(rig, "true", after_ok=[first]))["state"] == "cancelled"


def test_an_array_numbers_its_tasks_and_exits_with_the_worst_status(rig, run):
    done = run("submit", "-f", "-a", "0-4:2", "--wrap", "echo {} $WATTHERD_ARRAY_INDEX; exit {}", status=4)
    assert done.stdout == "0 0\n2 2\n4 4\n"
    id = done.stderr.split()[0]
    assert ended(rig, id)["tasks"] == {"done": 1, "failed": 2}
    failed = rig.client.get(f"/api/jobs/{id}/tasks", {"state": "failed"})["jobs"]
    assert [(task["id"], task["exit_code"]) for task in failed] == [(f"{id}_2", 2), (f"{id}_4", 4)]


def test_one_task_of_an_array_is_cancelled_alone(rig):
    id = submit(rig, "sleep", items=[{"number": n, "text": "600"} for n in (1, 2, 3)], at_once=1)
    assert rig.client.post(f"/api/jobs/{id}_3/cancel")["state"] == "cancelled"
    until(lambda: rig.client.get(f"/api/jobs/{id}")["tasks"] == {"running": 1, "waiting": 1, "cancelled": 1})
    assert rig.client.post(f"/api/jobs/{id}/cancel")["tasks"] == {"cancelled": 3}


def test_inputs_go_out_and_outputs_come_back(run, tmp_path):
    for name, text in {"a.txt": "one", "b c.txt": "two", "loud": '#!/bin/sh\ntr a-z A-Z < "$1" > out.up'}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "loud").chmod(0o755)
    id = run("submit", "--each", "*.txt", "--fetch", "out.*", "loud").stdout.strip()
    run("wait", id)
    assert [(tmp_path / f"wattherd-{id}/{n}/out.up").read_text() for n in (1, 2)] == ["ONE", "TWO"]


def test_jobs_end_with_the_status_and_the_words_of_their_fate(rig, tmp_path):
    primes = ROOT / "examples/jobs/count_primes.py"
    ids = {
        "retried": submit(rig, "sh", "-c", "test -e once || { touch once; exit 1; }", folder=str(tmp_path), retries=1),
        "slow": submit(rig, "sleep", "600", time_limit=0.5),
        "killed": submit(rig, "sh", "-c", "kill -SEGV $$"),
        "missing": submit(rig, "no-such-program"),
        "prepared": submit(
            rig, "sh", "-c", "exit $(cat $WATTHERD_PREPARED_DIR/n)", prepare="echo 5 >$WATTHERD_PREPARED_DIR/n"
        ),
        "saving": submit(rig, sys.executable, str(primes), "1000", checkpoint=True),
    }
    jobs = {name: ended(rig, id) for name, id in ids.items()}
    assert [job["exit_code"] for job in jobs.values()] == [0, 124, 128 + signal.SIGSEGV, 127, 5, 0]
    assert jobs["retried"]["failures"] == 1
    assert "time limit" in jobs["slow"]["why"]
    assert "has no program no-such-program" in jobs["missing"]["why"]
    assert "168 primes below 1000" in log(rig, ids["saving"])


def test_a_job_runs_under_its_owners_account_and_is_no_one_elses(rig):
    ada, bob = (Client(rig.url, rig.tokens[name]) for name in ("ada", "bob"))
    id = submit(rig, "id", "-un", client=bob, key="once")
    assert submit(rig, "id", "-un", client=bob, key="once") == id
    assert ended(rig, id)["owner"] == "bob"
    assert bob.get(f"/api/jobs/{id}/log")["text"] == "nobody\n"
    with pytest.raises(UserError, match="belongs to bob"):
        ada.get(f"/api/jobs/{id}/log")
    assert [job["id"] for job in bob.get("/api/jobs", {"mine": "true"})["jobs"]] == [id]


def test_functions_give_their_values_and_their_exceptions(rig):
    def steps(last, state=0):
        for state in range(state, last):  # noqa: B020
            yield state, state / last
        return "finished"

    with Executor(rig.url, rig.tokens["ada"], folder="/") as cluster:
        futures = [cluster.submit_all(pow, [2, 3], [3, 2]), cluster.submit(steps, 3), cluster.divide(list, 3)]
        failing = cluster.submit(divmod, 1, 0)
        assert [future.result(90) for future in futures[:2]] == [[8, 9], "finished"]
        assert [n for part in futures[2].result(90) for n in part] == [0, 1, 2]
        assert isinstance(failing.exception(90), ZeroDivisionError)


def test_what_cannot_be_met_is_refused_with_its_cause(rig):
    with pytest.raises(UserError, match="no node has 64 cores"):
        submit(rig, "true", cores=64)
    with pytest.raises(UserError, match="there is no job '999999'"):
        rig.client.get("/api/jobs/999999")


def test_a_job_outlives_a_killed_host(rig, tmp_path):
    id = submit(rig, "sh", "-c", "echo begun; until test -e go; do sleep 0.1; done; exit 7", folder=str(tmp_path))
    until(lambda: log(rig, id))
    rig.stop(signal.SIGKILL)
    (tmp_path / "go").touch()
    rig.start()
    assert ended(rig, id)["exit_code"] == 7
    assert log(rig, id) == "begun\n"
