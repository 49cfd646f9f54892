"""Waking, throttling and requeueing, with real Slurm."""

import json
import os
import signal
import subprocess

import pytest

from tests.helpers import ROOT, need, until
from tests.slurm.cluster import VERSIONS
from tests.slurm.lab import processes, until_slurm

pytestmark = pytest.mark.slurm
OLD, NEW = VERSIONS
SUNSHINE = -5000
"""An office that exports, after which the controller is quick to trust that there is room again."""
EXAMPLES = ROOT / "examples" / "slurm"
# Slow until it is requeued, so that it cannot end early on any machine.
PACE = 'export STEP_SECONDS=$([ "${SLURM_RESTART_COUNT:-0}" = 0 ] && echo 0.2 || echo 0); '
OFF = {"pc1": "drain~", "pc2": "drain~", "big1": "drain~"}


def running(rig):
    return {node["name"]: node["duty"] for node in rig.status()["nodes"] if node["state"] != "stopped"}


def all_off(rig):
    until_slurm(lambda: rig.slurm.states() == OFF and not running(rig), "every node to be off")


def output(rig, job):
    path = rig.slurm.folder / f"slurm-{job}.out"
    return path.read_text() if path.exists() else ""


def is_asleep(rig, job):
    states = [state for (_, name, _), state in processes(rig.slurm, job).items() if name != "srun"]
    return bool(states) and set(states) <= {"T", "Z"}


def throttle_then_requeue(rig, job, nodes, office_watts):
    """With `office_watts`, the nodes fit at part of their duty."""
    slurm = rig.slurm
    until(lambda: "running on" in output(rig, job), "the job to start", 90)
    assert running(rig).keys() == nodes
    rig.meter.watts = office_watts
    until(lambda: all(0 < duty < 1 for duty in running(rig).values()), "part duty")
    until(lambda: is_asleep(rig, job), "the job to sleep on all of its nodes at once")
    until(lambda: not is_asleep(rig, job), "the job to wake")
    assert (slurm.job(job), slurm.job(job, "RestartCnt")) == ("RUNNING", "0")
    until(lambda: "slowed to" in rig.client.get(f"/api/jobs/{job}")["why"], "the owner to be told")

    rig.meter.watts = 995
    all_off(rig)
    assert (slurm.job(job), slurm.job(job, "RestartCnt")) == ("PENDING", "1")
    assert "wattherd: off: " in slurm.run("sinfo", "-R", "-o", "%E", "-n", ",".join(nodes))

    rig.meter.watts = SUNSHINE
    ended = json.loads(rig.wattherd("wait", job, "--json").stdout)
    assert (ended["state"], ended["restarts"], ended["failures"]) == ("done", 1, 0)
    assert ended["energy_wh"] > 0
    log = rig.wattherd("logs", job).stdout
    assert int(log.partition("resumed after step ")[2].split()[0]) > 0
    return log


@pytest.mark.parametrize("version", VERSIONS)
def test_sbatch_wakes_the_thriftiest_node_and_the_job_survives_a_busy_office(rig):
    all_off(rig)
    job = rig.slurm.sbatch("--comment=checkpoint", "--wrap", f"{PACE} exec {EXAMPLES}/resume.sh 300")
    node = until(lambda: set(running(rig)), "a wake")
    assert node in ({"pc1"}, {"pc2"})
    assert "the sum of the first 300 squares is 9045050" in throttle_then_requeue(rig, job, node, 880)


@pytest.mark.parametrize("version", VERSIONS)
def test_an_mpi_job_gets_both_nodes_or_none_and_survives_a_busy_office(rig, tmp_path):
    subprocess.run([need("mpicc.mpich"), "-o", tmp_path / "sum", EXAMPLES / "resume_mpi.c"], check=True)
    all_off(rig)
    rig.slurm.run("scontrol", "update", "NodeName=pc2", "State=DRAIN", "Reason=new disk")
    assert rig.wattherd("jobs", "999").returncode == 2  # has the host look at Slurm afresh
    ranks = f"UCX_TLS=tcp,self UCX_NET_DEVICES=lo MPIR_CVAR_NOLOCAL=1 srun --mpi=pmi2 {tmp_path}/sum 600"
    job = rig.slurm.sbatch("-N2", "-psmall", "--comment=checkpoint", "--wrap", PACE + ranks)
    until(lambda: rig.client.get(f"/api/jobs/{job}")["why"], "the host to see the job wait")
    assert not running(rig)
    rig.slurm.run("scontrol", "update", "NodeName=pc2", "State=RESUME")
    assert "the sum of the first 600 squares is 72180100" in throttle_then_requeue(rig, job, {"pc1", "pc2"}, 790)


@pytest.mark.parametrize("version", [NEW])
def test_only_jobs_that_could_start_wake_nodes_and_only_nodes_that_suit_them(rig):
    all_off(rig)
    slurm, starts = rig.slurm, lambda: {node["name"]: node["starts_today"] for node in rig.status()["nodes"]}
    before = starts()
    held = slurm.sbatch("--hold", "-psmall", "--wrap", "true")
    slurm.sbatch(f"--dependency=afterok:{held}", "-psmall", "--wrap", "true")
    slurm.sbatch("--begin=now+1hour", "-psmall", "--wrap", "true")
    jobs = [slurm.sbatch(need, "--wrap", "true") for need in ("--constraint=fast", "--gres=fpga:2", "--mem=4G", "-c2")]
    until_slurm(lambda: all(slurm.job(job) == "COMPLETED" for job in jobs), "the jobs that need the big node")
    after = starts()
    assert (after["pc1"], after["pc2"]) == (before["pc1"], before["pc2"])
    assert rig.client.get(f"/api/jobs/{held}")["why"].startswith("is held")
    parts = slurm.sbatch("-psmall", "-n1", ":", "-psmall", "-n1", "--wrap", "true")
    until_slurm(lambda: set(slurm.job(parts).split()) == {"COMPLETED"}, "a heterogeneous job")


@pytest.mark.parametrize("version", [OLD])
def test_a_job_that_forbids_requeueing_sleeps_and_gets_the_time_back(rig):
    slurm = rig.slurm
    job = slurm.sbatch("--no-requeue", "--time=1", "--uid=65534", "--gid=65534", "-o/dev/null", "--wrap", "sleep 600")
    until(lambda: processes(slurm, job), "the job to start", 90)
    rig.meter.watts = 995
    until(lambda: set(running(rig).values()) == {0} and is_asleep(rig, job), "the job to sleep")
    until_slurm(lambda: slurm.job(job, "TimeLimit") != "1:00", "a longer time limit")
    rig.until(lambda status: any(f"job {job} cannot be requeued" in node["reason"] for node in status["nodes"]))
    assert slurm.job(job) == "RUNNING"
    rig.meter.watts = 100
    until(lambda: set(processes(slurm, job).values()) == {"S"}, "the job to wake")


@pytest.mark.parametrize("version", [NEW])
def test_an_administrators_word_stands(rig):
    all_off(rig)
    slurm = rig.slurm
    slurm.run("scontrol", "update", "NodeName=pc1", "State=DRAIN", "Reason=new disk")
    slurm.run("scontrol", "update", "NodeName=big1", "State=DOWN", "Reason=fan")
    slurm.run("scontrol", "create", "reservation=class", "start=now", "duration=9", "nodes=pc2", "users=root")
    outside = slurm.sbatch("--wrap", "true")
    inside = slurm.sbatch("--reservation=class", "--wrap", "true")
    until_slurm(lambda: slurm.job(inside) == "COMPLETED", "the reservation's job")
    until(lambda: not running(rig), "every node to be off")
    assert slurm.job(outside) == "PENDING"
    assert {"pc1 new disk", "big1 fan"} <= set(slurm.run("sinfo", "-hR", "-o", "%N %E").splitlines())
    assert "Nodes=pc2 " in slurm.run("scontrol", "show", "reservation")


@pytest.mark.parametrize(("version", "fault"), [(NEW, "frozen"), (OLD, "dead")])
def test_the_limit_is_held_without_slurmctld_and_the_job_is_not_lost(rig, fault):
    slurm = rig.slurm
    job = slurm.sbatch("-psmall", "--comment=checkpoint", "--wrap", f"{PACE} exec {EXAMPLES}/resume.sh 300")
    until(lambda: "running on" in output(rig, job), "the job to start", 90)
    until(lambda: rig.client.get(f"/api/jobs/{job}")["state"] == "running", "the host to know of it")
    slurm.controller.send_signal(signal.SIGSTOP) if fault == "frozen" else slurm.stop_controller()
    try:
        rig.meter.watts = 880
        until(lambda: is_asleep(rig, job), "the job to sleep")
        rig.meter.watts = 995
        until(lambda: not running(rig) and not processes(slurm, job), "every node to be off")
    finally:
        slurm.controller.send_signal(signal.SIGCONT) if fault == "frozen" else slurm.start_controller()
    rig.meter.watts = SUNSHINE
    assert rig.wattherd("wait", job).returncode == 0
    assert "resumed after step" in output(rig, job)
    assert "is 9045050" in output(rig, job)


@pytest.mark.parametrize("version", [NEW])
def test_without_the_host_jobs_run_at_the_fallback_duty_and_get_their_time_back(rig):
    slurm = rig.slurm
    job = slurm.sbatch("-psmall", "--no-requeue", "--time=50", "--wrap", "setsid sleep 600 & env -i sleep 600")
    until(lambda: processes(slurm, job), "the job to start", 90)
    rig.meter.watts = 995
    known = rig.until(lambda status: status["fallback_duty"] < 1)["time"]
    rig.until(lambda status: status["time"] > known)  # a sample later, the agent has it too
    until(lambda: set(running(rig).values()) == {0} and is_asleep(rig, job), "the job to sleep")
    rig.stop(signal.SIGKILL)
    try:
        until(lambda: not is_asleep(rig, job), "the job to wake")
        until(lambda: is_asleep(rig, job), "the job to sleep again")
        until_slurm(lambda: slurm.job(job, "TimeLimit") == "56:00", "a longer time limit")
    finally:
        rig.start()
    until(lambda: set(running(rig).values()) == {0}, "the host to find the node")
    assert (slurm.job(job), slurm.job(job, "TimeLimit")) == ("RUNNING", "56:00")
    until(lambda: is_asleep(rig, job), "the job to sleep")
    [node] = running(rig)
    slurm.keep_on.add(node)
    os.kill(rig.agents[node].pid(), signal.SIGKILL)
    until(lambda: set(processes(slurm, job).values()) == {"S"}, "the dead agent's guard to wake the job")


@pytest.mark.parametrize(("version", "host"), [(OLD, "running"), (NEW, "stopped")])
def test_one_command_hands_every_node_back(rig, host):
    rig.meter.watts = 995
    all_off(rig)
    if host == "stopped":
        rig.stop()
    try:
        done = rig.wattherd("slurm", "release", "--json")
        assert done.returncode == 0, done.stderr
        assert sorted(json.loads(done.stdout)["woken"]) == sorted(OFF)
        assert set(rig.slurm.states().values()) == {"idle"}
        job = rig.slurm.sbatch("-N3", "--wrap", "srun true")
        until_slurm(lambda: rig.slurm.job(job) == "COMPLETED", "a job on every node")
    finally:
        assert "takes the nodes again" in rig.wattherd("slurm", "take").stdout
        if host == "stopped":
            rig.start()
    until(lambda: not any(agent.alive() for agent in rig.agents.values()), "the host to take over")
