"""`wattherd serve` with real sshd and real wake packets, between network namespaces."""

import json
import signal
import subprocess

import psutil
import pytest

from tests.helpers import need, until
from tests.nodes.host import Host
from tests.nodes.lab import PYTHON, SHARED_FOLDER
from wattherd_scheduler.system.agent_dir import AgentDir

pytestmark = pytest.mark.ssh

WAIT = "echo begun on $WATTHERD_NODE; until [ -e enough ]; do sleep 0.05; done; echo ended"
COUNT = """
import os, socket, sys, time
sys.stdout.reconfigure(write_through=False)  # whole lines, also under PYTHONUNBUFFERED
secret = os.urandom(4).hex()
while not os.path.exists("enough"):
    print(secret, socket.gethostname(), time.monotonic(), flush=True)
    time.sleep(0.05)
"""


def test_work_wakes_nodes_and_a_busy_office_sheds_them_without_losing_it(lab):
    nodes = [lab.node("pc1"), lab.node("pc2")]
    with Host(lab, lab.site_table(nodes)) as host:
        host.until(lambda status: status["building_watts"])
        assert [node.events for node in nodes] == [[], []]

        script = 'echo "$(id -un) on $(hostname)"; until [ -e enough ]; do sleep 0.05; done'
        jobs = [host.run("submit", "-D", SHARED_FOLDER, "--wrap", script).strip() for _ in nodes]
        assert sorted(until(lambda job=job: host.output(job)) for job in jobs) == ["ann on pc1\n", "ann on pc2\n"]
        assert [node.events[:2] for node in nodes] == [["wake packet", "boot"]] * 2

        host.restart(signal.SIGKILL)
        host.until(lambda status: all(node["busy"] for node in status["nodes"]), "the jobs to be picked up")
        assert [host.output(job).count("ann on") for job in jobs] == [1, 1]

        host.meter.watts = 990
        host.until(lambda status: all(node["state"] == "stopped" for node in status["nodes"]), "both to be shed")
        assert [(node.state, node.events[-1]) for node in nodes] == [("off", "poweroff")] * 2

        (lab.shared / "enough").touch()
        host.meter.watts = 100
        host.hold("pc1", "on")
        assert [host.finish(job)["state"] for job in jobs] == ["done", "done"]
        assert [node.systemctl_calls for node in nodes] == [[], []]


def test_criu_moves_an_unmodified_program_there_and_back(lab):
    first, second = lab.node("pc1"), lab.node("pc2")
    with Host(lab, lab.site_table([first, second], criu=need("criu"), accounts=None), root=True) as host:
        host.hold("pc2", "off")
        job = host.submit(PYTHON, "-c", COUNT)
        host.await_output(job, "pc1")
        for old, new in ((first, second), (second, first)):
            until(lambda old=old: host.output(job).count(old.name) > 20, "its clock to pass that of a fresh boot")
            host.hold(new.name, "on")
            assert json.loads(host.run("node", "off", old.name, "--wait", "--json"))["nodes"][0]["state"] == "stopped"
            assert old.state == "off"
            until(lambda new=new: host.output(job).split()[-2] == new.name, f"the job to go on on {new.name}")
        (lab.shared / "enough").touch()
        assert host.finish(job)["state"] == "done"
        lines = [line.split() for line in host.output(job).splitlines() if len(line.split()) == 3]
        assert len({secret for secret, _, _ in lines}) == 1, host.output(job)
        clock = [float(seconds) for _, _, seconds in lines]
        assert clock == sorted(clock)


def test_a_job_that_cannot_move_sleeps_through_a_suspend(lab):
    pc = lab.node("pc1")
    with Host(lab, lab.site_table([pc], suspend=True)) as host:
        job = host.submit("sh", "-c", WAIT)
        host.await_output(job, "begun")
        assert "pc1 is stopped" in host.run("node", "off", "pc1", "--wait")
        assert pc.state == "suspended"
        (lab.shared / "enough").touch()
        assert "The controller decides for pc1" in host.run("node", "auto", "pc1")
        assert host.finish(job)["state"] == "done"
        assert host.output(job).count("begun") == 1
        assert [event for event in pc.events if event != "wake packet"] == ["boot", "suspend", "resume"]


def test_the_job_of_a_node_that_loses_power_runs_elsewhere(lab):
    first, second = lab.node("pc1"), lab.node("pc2")
    with Host(lab, "[scheduler]\nlost_seconds = 1\n" + lab.site_table([first, second])) as host:
        host.hold("pc2", "off")
        job = host.submit("sh", "-c", WAIT)
        host.await_output(job, "begun on pc1")
        first.cable(False)
        first.cut_power()
        host.hold("pc2", "auto")
        host.await_output(job, "begun on pc2")


def test_a_job_runs_as_its_owners_account_and_cannot_read_the_agents_secrets(lab):
    pc = lab.node("pc1")
    private = "/var/lib/wattherd-agent/pc1/private"
    with Host(lab, lab.site_table([pc], accounts={"host": "ann"})) as host:
        job = host.submit("sh", "-c", f"id; cat {private}/settings.json")
        assert host.finish(job)["state"] == "failed"
        assert "uid=61001(ann) gid=61001(ann) groups=61001(ann),61000(lab)" in host.output(job)
        assert "Permission denied" in host.output(job)
        assert AgentDir(pc.disk / "wattherd-agent" / "pc1").settings()["system"]["accounts"] == {"host": "ann"}

        host.write_site(host.site_path.read_text().replace('"host" = "ann"', '"host" = "root"'))
        until(lambda: '"root"' in pc.shell(f"cat {private}/settings.json"), "the agent to hear of it")
        assert "pc1 runs no job as root" in host.finish(host.submit("id"))["why"]


def test_a_person_or_foreign_load_keeps_a_node_on(lab):
    pc = lab.node("pc1").boot()
    with Host(lab, lab.site_table([pc], foreign_cores=0.02)) as host, lab.log_in(pc, "bob") as terminal:
        host.await_state("pc1", "running")
        until(lambda: "bob is logged in" in host.node("pc1")["reason"], "the login to be seen")
        assert "bob is logged in at pts/" in host.run("node", "off", "pc1")
        with subprocess.Popen(pc.command("exec sha256sum /dev/zero")) as foreign:
            load = psutil.Process(foreign.pid)
            until(lambda: sum(child.cpu_times().user for child in load.children()) > 1, "the load to show")
            terminal.kill()
            until(lambda: "sha256sum, which wattherd did not start" in host.node("pc1")["reason"], "the load")
            assert pc.events == ["boot"]
            pc.cut_power()
            foreign.wait(60)
