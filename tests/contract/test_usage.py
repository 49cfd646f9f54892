"""Tiers, and what a job is counted to, whichever engine runs it."""

import csv
import io
import json

import pytest

from tests.helpers import until
from wattherd import Executor


def test_a_manager_says_who_may_be_slowed_last(rig, run, tmp_path):
    ada = {"WATTHERD_TOKEN": rig.tokens["ada"]}
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH --qos=slowed-last\ntrue\n")
    assert "wattherd user tier ada slowed-last" in run("submit", "job.sh", env=ada, status=2).stderr
    id = run("submit", "-H", "--tier", "slowed-first", "true", env=ada).stdout.strip()
    assert rig.client.get(f"/api/jobs/{id}")["tier"] == "slowed-first"
    assert "ada may not use" in run("update", id, "--tier", "slowed-last", env=ada, status=2).stderr
    rig.client.call("PUT", "/api/users/ada/tier", {"tier": "slowed-last"})
    assert json.loads(run("update", id, "--tier", "slowed-last", "--json", env=ada).stdout)["tier"] == "slowed-last"
    rig.client.call("PUT", "/api/users/ada/tier", {"tier": "normal"})
    assert rig.client.post(f"/api/jobs/{id}/cancel")["tier"] == "slowed-last"


def test_the_executor_gives_its_calls_a_tier_and_an_account(rig, tmp_path):
    with Executor(rig.url, (rig.data / "token").read_text(), folder=tmp_path, tier="slowed-first", account="g") as pool:
        future = pool.submit(abs, -3)
        assert (future.result(60), future.status()["tier"], future.status()["account"]) == (3, "slowed-first", "g")


def test_the_lowest_tier_gives_way_and_its_use_is_counted_to_its_account(rig, run):
    def submit(node, **options):
        return rig.client.post("/api/jobs", {"command": ["sleep", "600"], "cores": 4, "nodes": node, **options})["id"]

    def duties(status):
        return [node["duty"] for node in status["nodes"]]

    def counted():
        rows = rig.client.get("/api/usage", {"account": "grant9"})["rows"]
        return next((row for row in rows if row["kind"] == "jobs" and row["kwh"] and row["core_hours"]), None)

    low, normal = submit("pc1", tier="slowed-first", account="grant9"), submit("pc2")
    until(lambda: all(rig.client.get(f"/api/jobs/{id}")["state"] == "running" for id in (low, normal)), "both to run")
    cap = rig.client.post("/api/overrides", {"kind": "cap", "watts": 180, "minutes": 5})
    try:
        rig.until(lambda status: duties(status) == [pytest.approx(0.4, abs=0.1), 1], "pc1 to give way")
        rig.client.post(f"/api/jobs/{normal}/update", {"tier": "slowed-first"})
        rig.client.post(f"/api/jobs/{low}/update", {"tier": "normal"})
        rig.until(lambda status: duties(status) == [1, pytest.approx(0.4, abs=0.1)], "pc2 to give way")
        until(counted, "the job to be booked")
    finally:
        rig.client.delete(f"/api/overrides/{cap['id']}")
        rig.client.post("/api/jobs/cancel", {"ids": [low, normal]})
    first = next(csv.DictReader(io.StringIO(run("usage", "-A", "grant9", "--csv").stdout.lstrip("\ufeff"))))
    assert (first["kind"], first["user"], first["account"]) == ("jobs", "host", "grant9")
    assert 0 < 3600 * float(first["core_hours"]) <= 4 * rig.client.get(f"/api/jobs/{low}")["run_seconds"] + 1
    assert "grant9" in run("usage").stdout
