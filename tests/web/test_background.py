"""The runner that previews and reports share, with real child processes."""

import os
import time
from pathlib import Path

import pytest

from tests.helpers import ROOT, until
from wattherd.errors import UserError
from wattherd.web.background import BackgroundRunner, RunKind


def work(task: str, progress) -> float:
    progress(0.5)
    while task == "endless":
        time.sleep(0.05)
        progress(0.5)
    if task == "refused":
        raise UserError("no such thing")
    if task == "crash":
        os._exit(1)
    return float(task)


RUN_KIND = RunKind("trial", work, max_seconds=120, timeout_cure="", max_unfinished=1, max_finished=2)


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setattr(work, "__module__", f"tests.web.{Path(__file__).stem}")
    return BackgroundRunner(RUN_KIND)


def finished(run):
    until(lambda: run.is_finished)
    return run.latest


def test_a_newer_run_takes_the_place_of_the_same_persons_and_others_wait_for_room(runner):
    cleaned = []
    first = runner.start("ada", "endless", lambda: cleaned.append("first"))
    until(lambda: first.latest.progress == 0.5)
    with pytest.raises(UserError, match="try again later"):
        runner.start("bob", "1")
    assert finished(runner.start("ada", "inf")).result == float("inf")
    assert (first.latest.error, cleaned) == ("A newer trial took its place.", ["first"])


def test_a_failure_has_its_cause_and_only_the_last_results_are_kept(runner):
    assert finished(runner.start("ada", "refused")).error == "no such thing"
    assert "stopped before its end" in finished(runner.start("ada", "crash")).error
    for task in ("1", "2"):
        assert finished(runner.start("ada", task)).state == "done"
    assert [run.task for run in runner.recent()] == ["2", "1", "crash"]
