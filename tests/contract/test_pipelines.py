"""Chains of jobs, and steering them once they are accepted, whichever engine runs them."""

import json

from tests.helpers import until


def submit(run, *arguments):
    return run("submit", *arguments).stdout.strip()


def job(rig, id):
    return rig.client.get(f"/api/jobs/{id}")


def test_a_held_job_can_be_changed_and_runs_once_it_is_released(rig, run):
    id = submit(run, "--begin", "tomorrow", "-t", "10", "true")
    until(lambda: job(rig, id)["cause"] == "begin", "the start time to show")
    run("hold", id)
    changed = json.loads(run("update", id, "--begin", "now", "-J", "renamed", "-t", "5", "--json").stdout)
    assert (changed["name"], changed["state"]) == ("renamed", "waiting")
    until(lambda: job(rig, id)["cause"] == "held", "the hold to show")
    assert "belongs to host" in run("release", id, status=2, env={"WATTHERD_TOKEN": rig.tokens["ada"]}).stderr
    run("release", id)
    run("wait", id)
    assert "has ended" in run("hold", id, status=2).stderr


def test_each_kind_of_dependency_starts_what_it_should(run, tmp_path):
    first = submit(run, "-H", "-J", "step", "-a", "1-2", "--wrap", "[ {} = 1 ]")
    follower = submit(run, "-d", f"aftercorr:{first}", "-a", "1-2", "touch", "followed-{}")
    rescue = submit(run, "-d", f"afternotok:{first}", "touch", "rescued")
    single = submit(run, "-d", "singleton", "-J", "step", "test", "-e", "released")
    assert "has no task 3" in run("submit", "-d", f"aftercorr:{first}", "-a", "1-3", "true", status=2).stderr
    (tmp_path / "released").touch()
    run("release", first)
    run("wait", rescue, single)
    run("wait", follower, status=143)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["followed-1", "released", "rescued"]


def test_requeue_runs_the_failed_task_again_and_revives_what_depended_on_it(rig, run, tmp_path):
    first = submit(run, "-H", "-a", "1-2", "--wrap", "echo {} >>ran; [ {} = 1 ] || [ -e mended ]")
    last = submit(run, "-d", f"afterok:{first}", "--wrap", "echo last >>ran")
    run("release", first)
    run("wait", last, status=143)
    (tmp_path / "mended").touch()
    assert json.loads(run("requeue", first, "--json").stdout) == {"tasks": {first: 1, last: 1}}
    run("wait", first, last)
    ran = (tmp_path / "ran").read_text().split()
    assert (sorted(ran[:2]), ran[2:]) == (["1", "2"], ["2", "last"])
