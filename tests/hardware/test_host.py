"""A real host, agent and job: the office moves the cards' limits, and no death leaves a limit behind."""

import os
import signal
import subprocess

import pytest

from tests.hardware.lab import GPU_SITE, ORIGINAL, QUIET, RISEN, SAFE, two_cards, work_on
from tests.hardware.machine import NO_PERMISSION, number
from tests.helpers import WATTHERD, until
from tests.host.rig import SITE, Rig
from tests.slurm.cluster import VERSIONS
from tests.slurm.lab import lab, processes, until_slurm
from tests.throttle.service import FREEZERS, Service
from wattherd.nodes.local import local_nodes
from wattherd.site import read_site

pytestmark = pytest.mark.hardware


@pytest.fixture
def cards(tmp_path, monkeypatch):
    machine = two_cards(tmp_path)
    for name, value in machine.env.items():
        monkeypatch.setenv(name, value)
    return machine


def kill_agent(rig):
    (agent,) = local_nodes(read_site(rig.site_path), rig.data).values()
    os.kill(agent.pid(), signal.SIGKILL)


def is_limited(machine):
    first, second = machine.limits()
    return SAFE[0] < first == second < min(ORIGINAL)


def start_job(rig, machine):
    id = rig.wattherd("submit", "--gpus", 2, "--wrap", "echo $$; exec sleep 600").stdout.strip()
    pid = int(until(lambda: rig.wattherd("logs", id).stdout, "the job to start"))
    work_on(machine, pid)
    return id, pid


def test_a_rise_of_the_office_lowers_the_limits_and_each_death_leaves_a_safe_or_the_original_one(cards, tmp_path):
    with Rig(tmp_path, GPU_SITE) as rig:
        id, pid = start_job(rig, cards)
        until(lambda: all(each["watts"] > 300 for each in rig.client.get("/api/hardware")), "the cards' draw")
        assert cards.limits() == ORIGINAL
        rig.meter.watts = RISEN
        rig.until(lambda status: is_limited(cards) and status["nodes"][0]["duty"] == 1, "limits in place of duty")
        job = rig.client.get(f"/api/jobs/{id}")
        assert (job["state"], job["restarts"], os.path.exists(f"/proc/{pid}")) == ("running", 0, True)

        until(lambda: all(each["limit_watts"] < 380 for each in rig.client.get("/api/hardware")), "the read-back")
        assert b'wattherd_gpu_limit_watts{gpu="1",node="gpu1"}' in rig.client.raw("GET", "/metrics")
        assert b"gpu1 GPU 1" in rig.client.raw("GET", "/")

        rig.stop(signal.SIGKILL)
        until(lambda: cards.limits() == SAFE, "the safe limits")
        rig.start()
        until(lambda: is_limited(cards), "the new host's limits")
        rig.stop(signal.SIGKILL)
        until(lambda: cards.limits() == SAFE, "the safe limits")
        kill_agent(rig)
        until(lambda: cards.limits() == ORIGINAL, "the original limits")

    with subprocess.Popen([*WATTHERD, "cap", "--watts=500"], stdout=subprocess.DEVNULL) as cap:
        try:
            until(lambda: sum(cards.limits()) <= 500, "cap's limits")
        finally:
            cap.kill()
    until(lambda: cards.limits() == ORIGINAL, "the original limits")
    assert [card.highest_set_mw / 1000 for card in cards.cards] == ORIGINAL


def test_duty_takes_over_from_a_card_that_refuses_and_the_site_can_turn_limits_off(cards, tmp_path):
    with Rig(tmp_path, GPU_SITE) as rig:
        start_job(rig, cards)
        rig.meter.watts = RISEN
        until(lambda: is_limited(cards), "the limits to fall")
        rig.write_site(GPU_SITE + "power_limits = false\n")
        rig.until(lambda status: cards.limits() == ORIGINAL and 0 < status["nodes"][0]["duty"] < 1, "duty alone")
        cards.cards[1].set_error = NO_PERMISSION
        rig.write_site(GPU_SITE)
        until(lambda: any("only from root" in each["fault"] for each in rig.client.get("/api/hardware")), "the fault")
        rig.until(lambda status: cards.limits() == ORIGINAL and 0 < status["nodes"][0]["duty"] < 1, "duty alone")


def test_a_node_without_cards_has_its_processors_limited(machine, tmp_path):
    limit = machine.add_package(rated=100, long_term=100) / "constraint_0_power_limit_uw"
    with Rig(tmp_path, SITE.replace("pc[1-2]", "pc1") + "cpu_max_watts = 90\nalways_on = true\n") as rig:
        until(lambda: limit.read_text() == f"{90 * 10**6}\n", "the site's highest limit")
        rig.stop(signal.SIGKILL)
        until(lambda: limit.read_text() == f"{30 * 10**6}\n", "the safe limit")
    assert number(limit) == 100 * 10**6


@pytest.mark.parametrize("mechanism", FREEZERS[:1])
def test_a_node_with_only_governed_work_is_woken_kept_on_and_slowed(mechanism, tmp_path, monkeypatch):
    site = SITE.replace("pc[1-2]", "pc1").replace("[site]", "[site]\nidle_minutes = 0.001")
    with Service(mechanism, tmp_path) as service:
        monkeypatch.setenv("PATH", service.path)
        with Rig(tmp_path, site + 'govern = ["render.service", "typo.service"]\n') as rig:
            status = rig.until(lambda status: status["nodes"][0]["duty"] == 1 and status["alarms"], "the node to run")
            assert "there is no unit typo.service" in status["alarms"][0]["text"]
            assert status["nodes"][0]["busy"] > 0
            rig.meter.watts = 975
            until(service.is_asleep, "the service to follow the duty")
            assert rig.status()["nodes"][0]["starts_today"] == 1
            rig.stop(signal.SIGKILL)
            until(service.is_asleep, "the service to follow the fallback duty")
            kill_agent(rig)
            until(lambda: not service.is_asleep(), "the service to be woken")


@pytest.mark.slurm
def test_under_slurm_the_limits_follow_and_a_job_is_charged_for_its_cards(cards, tmp_path):
    partition = "PartitionName=all Nodes=gpu1 Default=YES\n"
    with lab(VERSIONS[0], tmp_path, GPU_SITE, {"gpu1": "CPUs=2 RealMemory=1000"}, partition) as rig:
        rig.meter.watts = QUIET
        id = rig.slurm.sbatch("--exclusive", "--wrap", "sleep 600")
        work_on(cards, min(pid for _, _, pid in until_slurm(lambda: processes(rig.slurm, id), "the job to start")))
        until(lambda: [each["task"] for each in rig.client.get("/api/hardware")] == [id, id], "the job on its cards")
        rig.meter.watts = RISEN
        until(lambda: is_limited(cards), "the limits to fall")
        until(lambda: rig.client.get(f"/api/jobs/{id}")["energy_wh"] > 0, "the job's energy")
        assert rig.wattherd("slurm", "release").returncode == 0
        until(lambda: cards.limits() == ORIGINAL, "the limits to be put back")
