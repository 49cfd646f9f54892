"""The cloud under real Slurm. Each instance starts its own slurmd from the pool's `setup`."""

import pytest

from tests.cloud.counter import await_start, last_saved, lines, submit_counter
from tests.cloud.sites import slurm_site
from tests.helpers import until
from tests.slurm.lab import until_slurm

pytestmark = [pytest.mark.cloud, pytest.mark.slurm]


def await_agent(host, name):
    """Slurm may start a job before the agent answers, and only the agent can ask it for a checkpoint."""
    host.until(lambda status: (name, "running") in [(i["name"], i["state"]) for i in status["cloud"]["instances"]])


def test_a_slurm_job_bursts_moves_on_a_notice_and_comes_home(lab, aws):
    with slurm_site(lab, aws, max_instances=2, idle_seconds=20, revocations_per_hour=0.001) as host:
        stays = host.slurm.sbatch("--wrap", "true")
        job = submit_counter(host, lab.shared / "enough")
        assert await_start(host, job, 1) == ("cloud1", 0)
        await_agent(host, "cloud1")

        aws.machines[0].metadata.give_notice()
        assert await_start(host, job, 2) == ("cloud2", last_saved(host, job))
        await_agent(host, "cloud2")
        aws.take_back(aws.machines[0])
        assert host.slurm.job(stays) == "PENDING"

        host.meter.watts = 100
        assert await_start(host, job, 3) == ("pc1", last_saved(host, job))
        (lab.shared / "enough").touch()
        until_slurm(lambda: host.client.get(f"/api/jobs/{job}")["state"] == "done", "the job to end")
        until(lambda: not aws.alive(), "the last instance to be ended")
        assert (len(aws.machines), len(lines(host, job, "preparing"))) == (2, 1)
        assert host.client.get(f"/api/jobs/{job}")["cost_usd"] > 0
