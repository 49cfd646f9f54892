"""The MPI example on four instances of the stand-in for EC2, under both engines."""

import signal
import threading

import pytest

from tests.cloud import stencil
from tests.cloud.counter import lines
from tests.cloud.sites import SITES
from tests.helpers import until
from tests.nodes import mpi

pytestmark = pytest.mark.cloud
STEPS = 300
SLOW_AT_FIRST = "$(test $WATTHERD_RESTART_COUNT != 0 || echo 0.5)"


@pytest.mark.parametrize("engine", ["builtin", pytest.param("slurm", marks=pytest.mark.slurm)])
def test_a_gang_outlives_its_hosts_death_in_the_launch_and_a_revocation(lab, aws, engine):
    launched, killed = threading.Event(), threading.Event()
    aws.after_launch, aws.hidden = lambda: (launched.set(), killed.wait(120)), True
    with SITES[engine](lab, aws, max_instances=8, idle_seconds=20, revocations_per_hour=0.001) as host:
        job = stencil.submit(host, 0, STEPS, SLOW_AT_FIRST)
        assert launched.wait(60)
        host.stop(signal.SIGKILL)
        killed.set()
        host.start()
        until(lambda: len(aws.asked("RunInstances")) > 1, "the launch to be asked for again")
        aws.hidden = False
        stencil.await_line(host, job, "began at")
        assert len({asked["ClientToken"] for asked in aws.asked("RunInstances")}) == 1
        assert len(aws.alive()) == len(aws.machines) == 4

        aws.machines[2].metadata.give_notice()
        assert int(stencil.await_line(host, job, "resumed after")[3]) > 0
        aws.take_back(aws.machines[2])
        assert stencil.await_line(host, job, "checksum")[1] == mpi.checksum_of_one_rank(host.folder / "alone", STEPS)
        ended = until(lambda: (seen := host.client.get(f"/api/jobs/{job}"))["ended"] and seen, "the job to end")
        assert (ended["state"], ended["failures"], len(lines(host, job, "prepared"))) == ("done", 0, 1)
        assert [(machine.market, machine.zone) for machine in aws.machines] == [("spot", "eu-west-1a")] * 5
        host.write_site(host.site_path.read_text().replace("idle_seconds = 20", "idle_seconds = 0"))
        until(lambda: not aws.alive(), "the instances to be ended")
        first_minutes = 5 * 0.03 / 60
        until(lambda: host.client.get(f"/api/jobs/{job}")["cost_usd"] >= 0.999 * first_minutes, "the cost of all five")
