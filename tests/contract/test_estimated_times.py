"""Both engines estimate a job's start and end, and everyone may see them."""

import time

import pytest

from tests.helpers import until


def test_a_job_that_waits_for_its_time_has_estimates(rig, run):
    id = run("submit", "--resumes", "--begin", "now+2hours", "-t", "30", "--", "true").stdout.strip()
    until(lambda: rig.client.get(f"/api/jobs/{id}")["estimated_end"], "the estimate")
    job = rig.client.get(f"/api/jobs/{id}")
    assert job["estimated_start"] == pytest.approx(time.time() + 7200, abs=120)
    assert 0 < job["estimated_end"] - job["estimated_start"] <= 1801
    assert "estimated start " in run("jobs", env={"WATTHERD_TOKEN": rig.tokens["bob"]}).stdout
    run("cancel", id)
