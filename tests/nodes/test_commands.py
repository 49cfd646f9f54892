"""`wattherd node`, as a person uses it."""

import json
import re
import shlex
import subprocess

import pytest

from tests.helpers import need, until, wattherd
from tests.nodes.host import Host
from tests.nodes.sites import METER, NODES
from wattherd.site import read_site
from wattherd_scheduler.system.agent_dir import AgentDir

UNIT = "/etc/systemd/system/wattherd-agent-pc1.service"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["off", "pc[1-"], "NAME "),
        (["on", "pc1", "--hours", "nan"], "--hours must be above 0"),
        (["calibrate", "pc3"], 'has no node pc3; did you mean "pc'),
        (["remove", "pc3"], "has no node pc3"),
        (["add", "a,b", "--address", "127.0.0.1"], "give one for each"),
        (["install", "pc1"], "pc1 is not reached over SSH"),
    ],
)
def test_bad_input_gets_one_plain_message(tmp_path, arguments, words):
    (tmp_path / "site.toml").write_text(METER + NODES)
    done = wattherd("node", *arguments, cwd=tmp_path, env={"WATTHERD_URL": "http://127.0.0.1:1"})
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


@pytest.mark.ssh
def test_calibration_finds_a_nodes_watts_and_writes_them(lab):
    pc = lab.node("pc1")

    def plug():
        return 3.5 if pc.state == "off" else 88 if (lab.shared / "hot").exists() else 47

    mains = '[[meters]]\nname = "mains"\nmeasures = "office"\ndriver = "command"\ncommand = ["echo", "100"]\n'
    with Host(lab, mains + lab.site_table([pc]) + "# the old desktop\n", measures="nodes") as host:
        host.meter.watts = plug
        host.hold("pc1", "on")
        host.await_state("pc1", "running")
        load = "touch /srv/shared/hot; sleep 600"
        found = json.loads(host.run("node", "calibrate", "pc1", "--seconds=0.6", "--load", load, "--write", "--json"))
        group = read_site(host.site_path).groups[0]
        assert (group.off_watts, group.idle_watts, group.full_watts) == (3.5, 47, 88)
        assert (group.boot_seconds, group.stop_seconds) == (found["boot_seconds"], found["stop_seconds"])
        assert "# the old desktop" in host.site_path.read_text()
        assert [override["state"] for override in host.status()["overrides"]] == ["on"]
        assert [job["state"] for job in host.client.get("/api/jobs")["jobs"]] == ["cancelled"]


@pytest.mark.ssh
def test_many_nodes_are_calibrated_in_turn_and_their_table_gets_the_median(lab):
    pcs = {lab.node("pc1"): 0, lab.node("pc2"): 10}

    def plug():
        on = [extra for pc, extra in pcs.items() if pc.state != "off"]
        return 4 + sum(50 + extra + 40 * (lab.shared / "hot").exists() for extra in on)

    mains = '[[meters]]\nname = "mains"\nmeasures = "office"\ndriver = "command"\ncommand = ["echo", "100"]\n'
    with Host(lab, mains + lab.site_table(list(pcs)), measures="nodes") as host:
        host.meter.watts = plug
        load = "trap 'rm /srv/shared/hot' TERM; touch /srv/shared/hot; sleep 600 & wait"
        assert "add --yes" in host.wattherd("node", "calibrate", "pc[1-2]", input="").stderr
        found = json.loads(
            host.run("node", "calibrate", "pc[1-2]", "--seconds=0.6", "--load", load, "--write", "--json")
        )
        assert [(each["name"], each["idle_watts"]) for each in found] == [("pc1", 52), ("pc2", 62)]
        group = read_site(host.site_path).groups[0]
        assert (group.off_watts, group.idle_watts, group.full_watts) == (2, 57, 97)


@pytest.mark.ssh
def test_an_installed_agent_is_started_by_its_unit_and_by_nothing_else(lab):
    pc = lab.node("pc1").boot()

    with Host(lab, lab.site_table([pc], boot_seconds=0)) as host:
        host.await_state("pc1", "running")
        assert "pc1 does not run systemd" in host.wattherd("node", "install", "pc1").stderr
        pc.shell("mkdir -p /run/systemd/system")
        assert host.run("node", "install", "pc1") == f"pc1 runs the agent from {UNIT}\n"
        assert pc.systemctl_calls == ["daemon-reload", "enable --now wattherd-agent-pc1.service"]
        assert pc.shell(f"{need('systemd-analyze')} verify {UNIT} 2>&1") == ""

        # What systemd would do with it.
        pc.shell(f"mkdir -p /etc/systemd/system/multi-user.target.wants; ln -s {UNIT} /etc/systemd/system/multi-*/")
        line = re.search("ExecStart=(.*)", pc.shell(f"cat {UNIT}").replace("\\\n", " "))[1]
        words = [word.replace("$$", "$") for word in shlex.split(line)]
        home = AgentDir(pc.disk / "wattherd-agent" / "pc1")
        over_ssh = home.pid()
        with subprocess.Popen(pc.command(f"echo $$ > /run/service.pid; exec {shlex.join(words)}")):
            try:
                assert host.finish(host.submit("true"))["state"] == "done"
                assert home.pid() == over_ssh
                pc.shell(f"kill {over_ssh}")
                until(lambda: home.pid() == int(pc.shell("cat /run/service.pid")), "the service to take over")
                host.hold("pc1", "on")
                assert host.finish(host.submit("true"))["state"] == "done"
                pc.shell(f"kill -9 {home.pid()}")
                until(lambda: "see systemctl status" in host.node("pc1")["reason"], "the cause to be shown")
                assert home.pid() is None
            finally:
                pc.cut_power()
