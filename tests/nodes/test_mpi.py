"""Real MPICH and Open MPI on nodes that cannot log in to each other. benchmarks/gangs.py plays each fault alone."""

import pytest

from tests.nodes import mpi

pytestmark = pytest.mark.ssh
STEPS = 300
SLOW_UNTIL_THE_THIRD_RUN = "$([ $WATTHERD_RESTART_COUNT -lt 2 ] && echo 0.4 || echo 0)"


def test_the_example_gives_its_checksum_though_slowed_moved_and_crashed(lab, tmp_path):
    with mpi.Site.open(lab, cores=2) as site:
        host = site.host
        host.hold("pc4", "off")
        jobs = [site.submit(flavour, f"{STEPS} 0 {SLOW_UNTIL_THE_THIRD_RUN}") for flavour in mpi.FLAVOURS]
        assert [sorted(site.await_run(job, 1)) for job in jobs] == [["pc1", "pc2", "pc3"]] * 2
        assert site.nodes["pc3"].shell("ps -C mpich,openmpi -o user=").split() == ["ann", "ann"]
        site.throttle(["pc1", "pc2", "pc3"])
        site.rise(["pc1", "pc2", "pc3"])
        for name in ("pc2", "pc3", "pc4"):  # the controller would wait to see that the room lasts
            host.hold(name, "on")
        assert [sorted(site.await_run(job, 2)) for job in jobs] == [["pc2", "pc3", "pc4"]] * 2
        site.nodes["pc3"].cut_power()
        host.hold("pc1", "on")
        ends = [(host.finish(job), host.output(job)) for job in jobs]
    expected = mpi.checksum_of_one_rank(tmp_path / "alone", STEPS)
    for view, output in ends:
        assert (view["state"], view["restarts"], view["failures"]) == ("done", 2, 0), output
        assert (output.count("prepared"), output.count("began at"), output.count("resumed after")) == (1, 1, 2)
        assert mpi.checksum(output) == expected
