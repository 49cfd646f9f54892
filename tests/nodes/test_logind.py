"""People at their desks, on a node with logind. The tools and the bus are real, and logind is a stand-in."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import jeepney
import pytest

from tests.helpers import need, until
from tests.nodes.host import Host
from tests.nodes.lab import PYTHON, SHARED_FOLDER
from tests.nodes.sites import site_of
from wattherd.nodes.specs import policy, ssh_node
from wattherd_scheduler.system.errors import InUseError

pytestmark = pytest.mark.ssh
LIST = "systemd-inhibit --list --no-legend --no-pager"


@contextlib.contextmanager
def running(pc, script):
    """It has printed its first line, and ends with its input or with the node."""
    with subprocess.Popen(pc.command(script), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield


@pytest.fixture
def pc(lab):
    need("dbus-daemon")
    node = lab.node("pc1").boot()
    (node.disk / "sessions.json").write_text("{}")
    # The node has a /tmp and a /home of its own, so it may not see this checkout.
    shutil.copytree(Path(jeepney.__file__).parent, node.disk / "logind" / "jeepney")
    shutil.copy(Path(__file__).with_name("logind.py"), node.disk / "logind")
    with running(node, f"{PYTHON} -Es /var/lib/logind/logind.py"):
        yield node
        node.cut_power()


def ask(lab, pc, question, **keys):
    site = site_of(lab.site_table([pc], **keys))
    return ssh_node(site.nodes["pc1"], site).ask(question, policy(site.nodes["pc1"], site).to_json())


def test_a_login_with_no_tty_and_the_inhibitors_of_others_keep_the_node_on(lab, pc):
    with lab.log_in(pc, "ann"):
        leader, terminal = pc.shell("who -u | awk '{print $(NF-1), $2}'").split()
        sessions = {"7": {"Name": "ann", "Leader": int(leader)}, "8": {"Name": "root", "Leader": 99999}}
        (pc.disk / "sessions.json").write_text(json.dumps(sessions))
        with pytest.raises(InUseError, match=f"ann is logged in at {terminal}"):
            until(lambda: ask(lab, pc, "may_stop"), "her shell")
        pc.shell(f"touch -a -d '2 hours ago' /dev/{terminal}")
        assert ask(lab, pc, "may_stop", login_idle_minutes=60) == {}

    def inhibited(words):
        return running(pc, f"systemd-inhibit {words} sh -c 'echo held; cat'")

    (pc.disk / "sessions.json").write_text("{}")
    with inhibited("--what=sleep:shutdown --mode=delay"), inhibited("--what=handle-lid-switch"):
        assert ask(lab, pc, "may_stop") == {}
        refused = pytest.raises(InUseError, match=r"APT keeps it on \(an upgrade is running\)")
        with inhibited("--what=shutdown --who=APT --why='an upgrade is running'"), refused:
            ask(lab, pc, "power_off")
    [note] = ask(lab, pc, "describe")["logind_trouble"]
    assert ("RemoveIPC=no" in note, pc.state) == (True, "on")


def test_the_node_cannot_suspend_itself_under_a_job_but_the_host_can_suspend_it(lab, pc):
    # As from systemd 257 on, root's own suspend is refused while an inhibitor blocks it.
    stop = f"! {LIST} | grep block && /run/lab/press suspend"
    with Host(lab, lab.site_table([pc], suspend=True, stop_command=stop)) as host:
        host.run("submit", "-D", SHARED_FOLDER, "--wrap", "sleep 600")
        until(lambda: "Jobs are running" in pc.shell(f"COLUMNS=200 {LIST}"), "the inhibitor")
        host.meter.watts = 990
        until(lambda: pc.state == "suspended", "the node to be shed")
